"""A batch's pictures as arrays of their own, which `augment` may write to and which need not be alike."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from rayimg.core.products import Output, Product, Transformed
from rayimg.core.render import needs_conversion, render_into
from rayimg.core.render_chunks import Rooms, decode_ahead, render_ahead, render_chunk
from rayimg.core.samples import Sample
from rayimg.table.columns import offsets

_ALIGNMENT = 64


class LoosePixels(Product):
    def __init__(self, transformed: Transformed | None) -> None:
        self._transformed, self.is_unbounded = transformed, transformed is not None

    def start(self, samples: Sequence[Sample]) -> Output:
        return _Transformed(samples, self._transformed) if self._transformed else _Rendered(samples)


class Loose(Output):
    images: dict[int, np.ndarray]  # by place

    def array(self, places: Sequence[int]) -> pa.Array:
        raise TypeError("loose arrays are no column")


class _Rendered(Loose):
    def __init__(self, samples: Sequence[Sample]) -> None:
        starts = offsets([one.plan.nbytes + -one.plan.nbytes % _ALIGNMENT for one in samples])
        # Arrow's pool reuses memory, whose first touch would cost half as much as decoding into it.
        data = pa.allocate_buffer(int(starts[-1]))
        self._samples, self._addresses, memory = samples, starts + data.address, np.frombuffer(data, np.uint8)
        self.images = {
            place: np.ndarray(*sample.plan.layout, memory, start)
            for place, (sample, start) in enumerate(zip(samples, starts.tolist(), strict=False))
            if not sample.fault
        }

    def fill_together(self, start: int, stop: int) -> Iterable[int]:
        samples, images = self._samples, self.images
        if not (places := [place for place in range(start, stop) if place in images]):
            return ()
        rooms = Rooms(self._addresses[places], lambda at: images[places[at]])
        left = render_chunk([samples[place] for place in places], rooms)
        return decode_ahead(samples, [places[at] for at in left], needs_conversion)

    def fill(self, place: int, sample: Sample) -> None:
        render_into(sample, self.images[place])


class _Transformed(Loose):
    def __init__(self, samples: Sequence[Sample], transformed: Transformed) -> None:
        self._samples, self._transformed, self.images = samples, transformed, {}

    def fill_together(self, start: int, stop: int) -> Iterable[int]:
        return render_ahead(self._samples, start, stop, self.images)

    def fill(self, place: int, sample: Sample) -> None:
        self.images[place] = np.atleast_3d(self._transformed.value(sample, self.images.get(place)))
