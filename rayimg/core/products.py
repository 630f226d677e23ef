"""What the decoding threads make of each sample: pixels, bytes and hashes. Each fills one column."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa

from rayimg.core.plan import NO_PLAN, Meaning, Plan
from rayimg.core.render import needs_conversion, render, render_into
from rayimg.core.render_chunks import Rooms, decode_ahead, render_ahead, render_chunk, verify_chunk
from rayimg.core.samples import Sample
from rayimg.errors import BadFile, Error, check_machine
from rayimg.table import columns
from rayimg.table.grids import has_channels_first, is_channels_first, keeps_grid
from rayimg.table.image import image_column, packed_column

Value = TypeVar("Value")
_UNKNOWN_RESULT_BYTES = 16 << 20  # keeps the first batches of a `transform` short


class TransformFault(BadFile):
    """The user's function failed on this file, which may itself be sound."""


class Output(ABC):
    """A product's room in one batch. Many threads fill it, each at other places."""

    @abstractmethod
    def fill(self, place: int, sample: Sample) -> None: ...

    def fill_together(self, start: int, stop: int) -> Iterable[int]:
        """Fill those places that can be filled in bulk, and give the others in order, for `fill`."""
        return range(start, stop)

    @abstractmethod
    def array(self, places: Sequence[int]) -> pa.Array:
        """The column for the samples at `places`, which has a null for each bad one."""


class Product(ABC):
    decodes = True
    is_last = False  # it gives the image, and so runs after the products that share the image's bytes
    is_unbounded = False  # it runs the user's code, whose cost may dwarf the rest

    def sizes(self, samples: Sequence[Sample]) -> list[int]:
        """The bytes that each sample's result will take."""
        return [0] * len(samples)

    @abstractmethod
    def start(self, samples: Sequence[Sample]) -> Output: ...


class BufferProduct(Product):
    """Results of known sizes, written side by side into one buffer, which then becomes the column."""

    @abstractmethod
    def write(self, sample: Sample, out: memoryview) -> None: ...

    @abstractmethod
    def column(self, samples: Sequence[Sample], data: pa.Buffer, starts: np.ndarray) -> pa.Array: ...

    def start(self, samples: Sequence[Sample]) -> Output:
        return _Buffer(self, samples)


class _Buffer(Output):
    def __init__(self, product: BufferProduct, samples: Sequence[Sample]) -> None:
        self._product, self._samples = product, samples
        self._offsets = columns.offsets(product.sizes(samples))
        self._starts = self._offsets.tolist()
        # Arrow's pool reuses memory, whose first touch would cost half as much as decoding into it.
        self._data = pa.allocate_buffer(self._starts[-1])
        self._view = memoryview(self._data).cast("B")

    def fill(self, place: int, sample: Sample) -> None:
        self._product.write(sample, self._view[self._starts[place] : self._starts[place + 1]])

    def array(self, places: Sequence[int]) -> pa.Array:
        samples, starts = self._samples, self._starts
        if len(places) == len(samples) and not any([sample.fault for sample in samples]):  # noqa: C419
            return self._product.column(samples, self._data, self._offsets)
        # Half-written pixels are not left behind.
        parts = [b"" if samples[at].fault else self._view[starts[at] : starts[at + 1]] for at in places]
        data, offsets = pa.py_buffer(b"".join(parts)), columns.offsets(list(map(len, parts)))
        return self._product.column([samples[at] for at in places], data, offsets)


class _PixelBuffer(_Buffer):
    def fill_together(self, start: int, stop: int) -> Iterable[int]:
        samples, starts = self._samples[start:stop], self._starts[start:stop]

        def room(at: int) -> np.ndarray:
            return np.ndarray(*samples[at].plan.layout, self._view, starts[at])

        left = render_chunk(samples, Rooms(self._offsets[start:stop] + self._data.address, room))
        return decode_ahead(self._samples, [start + at for at in left], needs_conversion)


class ValueProduct(Product, Generic[Value]):
    """Results that are Python values until the column is built."""

    reads_stored = False  # `value` needs the whole picture, and takes `Sample.stored` if that is there

    @abstractmethod
    def value(self, sample: Sample) -> Value: ...

    @abstractmethod
    def column(self, values: list[Value | None]) -> pa.Array: ...

    def start(self, samples: Sequence[Sample]) -> Output:
        return _Values(self, samples)


class _Values(Output, Generic[Value]):
    def __init__(self, product: ValueProduct[Value], samples: Sequence[Sample]) -> None:
        self._product, self._samples = product, samples
        self._values: list[Value | None] = [None] * len(samples)

    def fill_together(self, start: int, stop: int) -> Iterable[int]:
        places = range(start, stop)
        return decode_ahead(self._samples, places, lambda _: True) if self._product.reads_stored else places

    def fill(self, place: int, sample: Sample) -> None:
        self._values[place] = self._product.value(sample)

    def array(self, places: Sequence[int]) -> pa.Array:
        return self._product.column([self._values[place] for place in places])


class Pixels(BufferProduct):
    is_last = True

    def start(self, samples: Sequence[Sample]) -> Output:
        return _PixelBuffer(self, samples)

    def sizes(self, samples: Sequence[Sample]) -> list[int]:
        return [sample.plan.nbytes for sample in samples]

    def write(self, sample: Sample, out: memoryview) -> None:
        if sample.plan.as_stored and sample.stored is None:
            sample.image.decode_into(out)
        else:
            shape, dtype = sample.plan.layout
            render_into(sample, np.ndarray(shape, dtype, out))

    def column(self, samples: Sequence[Sample], data: pa.Buffer, starts: np.ndarray) -> pa.Array:
        return packed_column(
            data, starts, [None if one.fault or one.plan is NO_PLAN else one.plan.layout for one in samples]
        )


class Encoded(BufferProduct):
    decodes, is_last = False, True

    def sizes(self, samples: Sequence[Sample]) -> list[int]:
        return [0 if sample.fault else sample.image.file_bytes or 0 for sample in samples]

    def write(self, sample: Sample, out: memoryview) -> None:
        (out[:],) = sample.image.encoded()

    def column(self, samples: Sequence[Sample], data: pa.Buffer, starts: np.ndarray) -> pa.Array:
        mask = columns.validity(np.array([not sample.fault for sample in samples]))
        return pa.Array.from_buffers(pa.large_binary(), len(samples), [mask, pa.py_buffer(starts), data])


@dataclass(eq=False)
class Transformed(ValueProduct[np.ndarray]):
    function: Callable[[np.ndarray], np.ndarray]
    is_unbounded = is_last = True
    _usual_bytes: int | None = None  # of the larger among its recent results

    def sizes(self, samples: Sequence[Sample]) -> list[int]:
        usual = _UNKNOWN_RESULT_BYTES if self._usual_bytes is None else self._usual_bytes
        return [max(sample.plan.nbytes, usual) for sample in samples]

    def start(self, samples: Sequence[Sample]) -> Output:
        return _TransformedValues(self, samples)

    def value(self, sample: Sample, rendered: np.ndarray | None = None) -> np.ndarray:
        array = np.require(render(sample), requirements=("C", "W")) if rendered is None else rendered
        try:
            result = self.function(array)
            image = np.asarray(result).copy()  # a transform may reuse its output
        except Exception as error:
            check_machine(error)
            raise TransformFault(f"`transform` raised {type(error).__name__}: {error}") from error
        if image.dtype.kind not in "biufc" or not image.ndim:
            raise TransformFault(f"`transform` must return an array of numbers, not {type(result).__name__}")
        plan, (shape, dtype) = sample.plan, sample.plan.layout
        if image.shape != shape or image.dtype != dtype:
            sample.plan = _after_transform(plan, image)
        self._usual_bytes = max(image.nbytes, (self._usual_bytes or 0) * 99 // 100)
        return image

    def column(self, values: list[np.ndarray | None]) -> pa.Array:
        return image_column(values)


class _TransformedValues(_Values[np.ndarray]):
    def __init__(self, product: Transformed, samples: Sequence[Sample]) -> None:
        super().__init__(product, samples)
        self._transform = product.value
        self._rendered: dict[int, np.ndarray] = {}

    def fill_together(self, start: int, stop: int) -> Iterable[int]:
        return render_ahead(self._samples, start, stop, self._rendered)

    def fill(self, place: int, sample: Sample) -> None:
        self._values[place] = self._transform(sample, self._rendered.pop(place, None))


def _after_transform(plan: Plan, image: np.ndarray) -> Plan:
    """What still holds of a plan, given that the user's function changed the array's shape or type."""
    (*sides, channels), dtype = plan.layout
    grid = tuple(sides)
    is_on_grid = keeps_grid(image.shape, grid)
    if plan.spec.measured and not is_on_grid:
        raise Error(
            f"`transform` turned a picture of {plan.layout[0]} into {image.shape}, which its column "
            f"{plan.spec.measured[0]!r} cannot follow. Resize and crop with `size` and `fit`, and keep "
            "`transform` to colours."
        )
    assert plan.meaning
    photometric, nodata = plan.meaning
    if image.shape == grid or image.ndim <= 2:
        now = 1
    else:
        is_one = image.ndim == len(grid) + 1  # and no stack of views
        first = (
            is_channels_first(image.shape, plan.layout[0])
            if is_one
            else has_channels_first(image.shape, grid)
        )
        now = image.shape[-len(grid) - 1 if first else -1]
    if now != channels:
        was_colour = photometric.startswith(("gray", "rgb"))
        usual = {1: "gray", 3: "rgb", 4: "rgb+alpha"} if was_colour else {1: "gray"}
        photometric = "inverted" if photometric == "inverted" and now in (1, 3) else usual.get(now, "bands")
    meaning = Meaning(photometric, nodata if image.dtype == dtype else None)
    return replace(plan, geometry=plan.geometry if is_on_grid else None, meaning=meaning)


class Verified(ValueProduct[None]):
    """Decodes only to find the faults."""

    def start(self, samples: Sequence[Sample]) -> Output:
        return _Verdicts(self, samples)

    def value(self, sample: Sample) -> None:
        sample.image.decode()

    def column(self, values: list[None]) -> pa.Array:
        return pa.nulls(len(values))


class _Verdicts(_Values[None]):
    def fill_together(self, start: int, stop: int) -> Iterable[int]:
        return [start + at for at in verify_chunk(self._samples[start:stop])]
