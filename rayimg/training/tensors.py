"""A batch's pixels as one channels-first array, which the decoding threads write in a single pass."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Sequence
from math import prod

import numpy as np
import pyarrow as pa

from rayimg._native.library import address
from rayimg._native.resize import Normalize
from rayimg.core.products import Output, Product, Transformed
from rayimg.core.render import needs_conversion, render, render_into
from rayimg.core.render_chunks import Rooms, decode_ahead, render_ahead, render_chunk, takes_chunks
from rayimg.core.samples import InputType, Sample
from rayimg.errors import BadFile, Error, Unusable, redact
from rayimg.pixels.crop import Box
from rayimg.pixels.resize import resize_into
from rayimg.table.arrays import Layout, common_type, way_to_stack
from rayimg.training.normalize import Scaling

_UINT8, _FLOAT32 = np.dtype(np.uint8), np.dtype(np.float32)
_SPARE_BUFFERS = 3
NO_MASK = "it has no mask; give it one, or leave it out"


class Stack(Output):
    """One batch's array. It is allocated by the first sample to arrive, whose shape the others must have."""

    def __init__(self, product: Tensor, samples: Sequence[Sample]) -> None:
        self._product, self.samples, self._lock = product, samples, threading.Lock()
        self._layout: Layout | None = None
        self._stacked = self._by_sample = np.empty(0)
        self._channel_axis = 0  # of one sample
        self._odd: dict[int, np.ndarray] = {}  # the pixels of samples whose type is not the first one's
        self.rendered: dict[int, np.ndarray] = {}  # pictures that wait for the user's function

    def fill_together(self, start: int, stop: int) -> Iterable[int]:
        return self._product.write_together(self, start, stop)

    def fill(self, place: int, sample: Sample) -> None:
        self._product.write(self, place, sample)

    def room(self, place: int, layout: Layout, views: int = 0) -> np.ndarray:
        """Where a sample's pixels go, with the channels last. `views` axes stay in front of the channels."""
        if layout != self._layout:
            with self._lock:
                if self._layout is None:
                    (*sides, channels), dtype = layout
                    shape = (len(self.samples), *sides[:views], channels, *sides[views:])
                    self._stacked = self._product.allocate(shape, dtype)
                    self._channel_axis = views
                    self._by_sample, self._layout = np.moveaxis(self._stacked, 1 + views, -1), layout
            if layout[0] != self._layout[0]:
                raise unlike(self.samples[place], layout, self._layout)
            if layout != self._layout:
                self._odd[place] = np.empty_like(self._by_sample[place], layout[1])
                return self._odd[place]
        return self._by_sample[place]

    def rooms(self, start: int, stop: int, shape: tuple[int, ...], normalize: Normalize | None) -> Rooms:
        """The places from `start` to `stop`, for 8-bit pictures of `shape`. `room` has been called."""
        rooms = self._by_sample[start:stop]
        fits = (shape, _UINT8) if self._layout == (shape, _FLOAT32 if normalize else _UINT8) else None
        first, step, strides = address(rooms), rooms.strides[0], rooms.strides[1:]
        addresses = range(first, first + step * len(rooms), step)
        return Rooms(
            addresses, rooms.__getitem__, lambda layout: strides if layout == fits else None, normalize
        )

    def stacked(self, places: Sequence[int]) -> np.ndarray:
        stacked = self._stacked if len(places) == len(self.samples) else self._stacked[list(places)]
        if not (odd := {row: self._odd[at] for row, at in enumerate(places) if at in self._odd}):
            return stacked
        dtypes = {one.dtype for one in odd.values()} | ({stacked.dtype} if len(odd) < len(places) else set())
        are_measured = self._product.are_measured([self.samples[at] for at in places])
        if (common := common_type(dtypes, are_measured)) is None:
            row, pixels = next(iter(odd.items()))
            other = next(one for one in dtypes if one != pixels.dtype)
            raise unlike(self.samples[places[row]], (pixels.shape, pixels.dtype), (pixels.shape, other))
        widened = np.empty(stacked.shape, common)
        for row in range(len(places)):
            widened[row] = np.moveaxis(odd[row], -1, self._channel_axis) if row in odd else stacked[row]
        return widened

    def array(self, places: Sequence[int]) -> pa.Array:
        raise TypeError("a stack is no column")


class Tensor(Product):
    """The images as (N, C, H, W), or (N, C, D, H, W). With a `scaling`, they become float32."""

    def __init__(self, scaling: Scaling | None = None, transformed: Transformed | None = None) -> None:
        self._scaling, self._transformed = scaling, transformed
        self.always_has_rooms = scaling is None or scaling.is_always_a_line
        self.is_unbounded = transformed is not None
        self._spare: list[np.ndarray] = []

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_spare": []}

    def start(self, samples: Sequence[Sample]) -> Stack:
        return Stack(self, samples)

    def write_together(self, stack: Stack, start: int, stop: int) -> Iterable[int]:
        samples = stack.samples
        if self._transformed:
            return render_ahead(samples, start, stop, stack.rendered)
        if not (rooms := self.rooms(stack, start, chunk := samples[start:stop])):
            return range(start, stop)
        return decode_ahead(samples, [start + at for at in render_chunk(chunk, rooms)], needs_conversion)

    def rooms(self, stack: Stack, start: int, samples: Sequence[Sample]) -> Rooms | None:
        """Give the places from `start` on, if any of these samples can be rendered with others."""
        first = next((at for at, sample in enumerate(samples) if takes_chunks(sample)), None)
        if first is None:
            return None
        layout = samples[first].plan.layout
        line = self._scaling.line(layout) if self._scaling else None
        if self._scaling and not line:
            return None
        stack.room(start + first, (layout[0], _FLOAT32) if line else layout)
        return stack.rooms(start, start + len(samples), layout[0], line)

    def write(self, stack: Stack, place: int, sample: Sample) -> None:
        layout = sample.plan.layout
        if self._transformed:
            image = np.atleast_3d(self._transformed.value(sample, stack.rendered.pop(place, None)))
            self.put(stack, place, sample, image)
        elif self._scaling is None:
            render_into(sample, stack.room(place, layout))
        elif line := self._scaling.line(layout):
            render_into(sample, stack.room(place, (layout[0], _FLOAT32)), line)
        else:
            self.put(stack, place, sample, render(sample))

    def put(self, stack: Stack, place: int, sample: Sample, image: np.ndarray) -> None:
        """Write finished pixels, which have their channels last."""
        scaling, layout = self._scaling, (image.shape, image.dtype)
        normalize = scaling.line(layout) if scaling else None
        views = max(0, image.ndim - len(sample.plan.layout[0]))
        out = stack.room(place, (image.shape, _FLOAT32) if scaling else layout, views)
        if scaling and not normalize:
            scaling.apply(image, out, stack.samples[place].statistics)
        elif image.dtype == _UINT8 and image.ndim == 3 and image.size:  # several times faster than NumPy
            resize_into(image, out, Box(0, 0, *image.shape[:2]), "nearest", normalize=normalize)
        else:
            out[...] = image * normalize[0] + normalize[1] if normalize else image

    def are_measured(self, samples: Sequence[Sample]) -> bool:
        """Say whether the values mean the same in any type, as a scanner's units do."""
        return all(sample.image.header.medical for sample in samples)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """A batch's memory is reused once the caller drops it: a first touch costs as much as a resize."""
        nbytes = prod(shape) * dtype.itemsize
        memory = self._spare.pop() if self._spare else None
        if memory is None or len(memory) < nbytes:
            memory = np.empty(nbytes, np.uint8)
        flat = np.frombuffer(memory.data, dtype, prod(shape))  # every view of the batch keeps `flat` alive
        weakref.finalize(flat, _keep, self._spare, memory).atexit = False
        return flat.reshape(shape)


def unlike(sample: Sample, layout: Layout, others: Layout) -> Error:
    return Error(
        f"{redact(sample.image.name) or 'A picture'} gives {layout[0]} {layout[1]}, and another in its batch "
        f"{others[0]} {others[1]}, so they do not stack. Pass {way_to_stack(layout, others) or 'one type'}."
    )


def _keep(spare: list[np.ndarray], memory: np.ndarray) -> None:
    if len(spare) < _SPARE_BUFFERS:
        spare.append(memory)


def too_many_channels(channels: int) -> str:
    return f"it has {channels} channels; save it as grey or with a palette"


class MaskTensor(Tensor):
    """The masks as (N, 1, H, W), in a type that holds those of the whole batch."""

    def __init__(self, kind: InputType) -> None:
        super().__init__()
        self._kind = kind

    def are_measured(self, samples: Sequence[Sample]) -> bool:
        return True

    def write_together(self, stack: Stack, start: int, stop: int) -> Iterable[int]:
        return range(start, stop)

    def write(self, stack: Stack, place: int, sample: Sample) -> None:
        if not (mask := sample.others["mask"]):
            raise Unusable(NO_MASK)
        try:
            if (channels := mask.plan.layout[0][-1]) > 1:
                raise Unusable(too_many_channels(channels))
            render_into(mask, stack.room(place, mask.plan.layout))
        except BadFile as fault:
            raise self._kind.blame(mask.image.name, fault) from fault.__cause__
        sample.warning = mask.image.header.warning
