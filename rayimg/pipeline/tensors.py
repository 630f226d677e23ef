"""A batch's pixels as one channels-first array, which the decoding threads write in a single pass."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from math import prod

import numpy as np
import pyarrow as pa

from rayimg.errors import BadFile, Error, redact
from rayimg.pipeline.masks import blamed, mask_of
from rayimg.pipeline.plan import NO_PLAN
from rayimg.pipeline.products import Output, Product, Transformed
from rayimg.pipeline.render import Normalize, render, render_into
from rayimg.pipeline.samples import Sample
from rayimg.table.image import Layout

_FLOAT32 = np.dtype(np.float32)
_SPARE_BUFFERS = 3


class Stack(Output):
    """One batch's array. It is allocated by the first sample to arrive, whose shape the others must have."""

    def __init__(self, product: Tensor, samples: Sequence[Sample]) -> None:
        self._product, self.samples, self._lock = product, samples, threading.Lock()
        self._layout: Layout | None = None
        self._stacked = self._by_sample = np.empty(0)

    def fill(self, place: int, sample: Sample) -> None:
        self._product.write(self, place, sample)

    def room(self, place: int, layout: Layout) -> np.ndarray:
        """Where a sample's pixels go, as a view with the channels last."""
        if layout != self._layout:
            with self._lock:
                if self._layout is None:
                    (*sides, channels), dtype = layout
                    self._stacked = self._product.allocate((len(self.samples), channels, *sides), dtype)
                    self._by_sample, self._layout = np.moveaxis(self._stacked, 1, -1), layout
            if layout != self._layout:
                raise self._product.unlike(self.samples[place], layout, self._layout)
        return self._by_sample[place]

    def stacked(self, places: Sequence[int]) -> np.ndarray:
        return self._stacked if len(places) == len(self.samples) else self._stacked[list(places)]

    def array(self, places: Sequence[int]) -> pa.Array:
        raise TypeError("a stack is no column")


class Tensor(Product):
    """The images as (N, C, H, W), or (N, C, D, H, W). With `normalize`, uint8 pixels become float32."""

    def __init__(self, normalize: Normalize | None = None, transformed: Transformed | None = None) -> None:
        self._normalize, self._transformed = normalize, transformed
        self.is_unbounded = transformed is not None
        self._spare: list[np.ndarray] = []

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_spare": []}

    def start(self, samples: Sequence[Sample]) -> Stack:
        return Stack(self, samples)

    def write(self, stack: Stack, place: int, sample: Sample) -> None:
        normalize, layout = self._normalize, sample.plan.layout
        if self._transformed is None:
            render_into(
                sample, stack.room(place, self._normalized(layout) if normalize else layout), normalize
            )
            return
        image = np.atleast_3d(self._transformed.value(sample))
        layout = image.shape, image.dtype
        out = stack.room(place, self._normalized(layout) if normalize else layout)
        out[...] = image * normalize[0] + normalize[1] if normalize else image

    def _normalized(self, layout: Layout) -> Layout:
        assert self._normalize
        (shape, dtype), count = layout, len(self._normalize[0])
        if dtype.char != "B":
            raise Error(f'`normalize` needs uint8 pixels, not {dtype}. Add mode="RGB" or "L", or drop it.')
        if shape[-1] != count:
            raise Error(
                f"`normalize` has {count} values, but a picture has {shape[-1]} channels. "
                "Give a mean and a std for each channel, and a `mode` if the pictures differ."
            )
        return shape, _FLOAT32

    def unlike(self, sample: Sample, layout: Layout, others: Layout) -> Error:
        return Error(
            f"{redact(sample.image.name) or 'A picture'} gives {layout[0]} {layout[1]}, and another in its "
            f'batch {others[0]} {others[1]}, so they do not stack. Pass size=(height, width) and mode="RGB".'
        )

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """A batch's memory is reused once the caller drops it: a first touch costs as much as a resize."""
        nbytes = prod(shape) * dtype.itemsize
        memory = self._spare.pop() if self._spare else None
        if memory is None or len(memory) < nbytes:
            memory = np.empty(nbytes, np.uint8)
        flat = np.frombuffer(memory.data, dtype, prod(shape))  # every view of the batch keeps `flat` alive
        weakref.finalize(flat, _keep, self._spare, memory).atexit = False
        return flat.reshape(shape)


def _keep(spare: list[np.ndarray], memory: np.ndarray) -> None:
    if len(spare) < _SPARE_BUFFERS:
        spare.append(memory)


class MaskTensor(Tensor):
    """The masks as (N, 1, H, W), in a type that holds those of the whole batch."""

    def start(self, samples: Sequence[Sample]) -> Stack:
        plans = [mask.plan for mask in map(mask_of, samples) if mask.plan is not NO_PLAN]
        stack = Stack(self, samples)
        if plans:
            stack.room(0, (plans[0].layout[0], np.result_type(*{plan.layout[1] for plan in plans})))
        return stack

    def write(self, stack: Stack, place: int, sample: Sample) -> None:
        mask = mask_of(sample)
        if mask.plan is NO_PLAN:
            raise BadFile("it has no mask")
        (shape, dtype), common = mask.plan.layout, stack.stacked(range(len(stack.samples))).dtype
        if shape[-1] > 1:
            raise blamed(
                mask.image, BadFile(f"it has {shape[-1]} channels; save it as grey or with a palette")
            )
        out = stack.room(place, (shape, common))
        try:
            if dtype == common:
                render_into(mask, out)
            else:
                out[...] = render(mask)
        except BadFile as fault:
            raise blamed(mask.image, fault) from fault.__cause__
        sample.warning = mask.image.header.warning
