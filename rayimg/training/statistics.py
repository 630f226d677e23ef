"""The mean and standard deviation of each channel of a whole picture, taken before it is cut or padded."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import isfinite, sqrt

import numpy as np
import pyarrow as pa

from rayimg.core.pictures import Picture
from rayimg.core.products import TransformFault, ValueProduct
from rayimg.core.render import in_mode
from rayimg.core.samples import Sample
from rayimg.errors import check_machine

Statistics = Sequence[tuple[float, float]]  # each channel's mean and standard deviation

_CHUNK_VOXELS = 1 << 16  # these stay in the cache from one pass to the next
_SLIDE_PIXELS = 16 << 20  # a larger picture that is read by region is judged by about so many
_CANCELLED = 1e-7  # of the mean's square: a variance below this has lost its digits


def measure(channel: np.ndarray, clip: Sequence[float] | None, nonzero: bool) -> tuple[float, float]:
    """Give the mean and the standard deviation of the finite values, in one pass where that is exact."""
    count, total, squares = 0, 0.0, 0.0
    for stored, values in _chunks(channel, clip, nonzero):
        count += int(np.count_nonzero((values if clip else stored) != 0)) if nonzero else len(values)
        total += float(np.einsum("i->", values))
        squares += float(np.einsum("i,i->", values, values))
    if not count:
        return 0.0, 0.0
    mean = total / count
    if isfinite(squares) and (variance := squares / count - mean * mean) > _CANCELLED * mean * mean:
        return mean, sqrt(variance)
    # Distances from one of the values are exactly 0 for a flat channel.
    first, count, total, squares = None, 0, 0.0, 0.0
    for _, values in _chunks(channel, clip, nonzero):
        if len(kept := values[np.isfinite(values) & ((values != 0) | (not nonzero))]):
            first = float(kept[0]) if first is None else first
            kept -= first
            count, total, squares = count + len(kept), total + kept.sum(), squares + np.square(kept).sum()
    if first is None:
        return 0.0, 0.0
    return float(first + total / count), sqrt(max(0, squares / count - (total / count) ** 2))


def _chunks(
    channel: np.ndarray, clip: Sequence[float] | None, nonzero: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Give pieces in the order of memory, each as it is stored and as clipped float64 that the next
    reuses.
    """
    forwards = np.flip(channel, tuple(axis for axis, step in enumerate(channel.strides) if step < 0))
    ordered = forwards.transpose(np.argsort(forwards.strides)[::-1])
    voxels = ordered.reshape(-1)  # a view, of planar and of interleaved channels alike
    room = np.empty(min(len(voxels), _CHUNK_VOXELS))
    for start in range(0, len(voxels), _CHUNK_VOXELS):
        stored = voxels[start : start + _CHUNK_VOXELS]
        values = room[: len(stored)]
        values[...] = stored
        if clip:
            values.clip(clip[0], clip[1], out=values)
            if nonzero and not clip[0] <= 0 <= clip[1]:
                values[stored == 0] = 0
        yield stored, values


@dataclass(frozen=True)
class Measure:
    """Measures a whole picture in the units that it has after the user's `transform`."""

    function: Callable[[np.ndarray], Statistics]
    transform: Callable[[np.ndarray], np.ndarray] | None

    def __call__(self, picture: np.ndarray) -> Statistics:
        if self.transform:
            try:
                picture = np.atleast_3d(self.transform(np.array(picture, order="C")))
            except Exception as error:
                check_machine(error)
                raise TransformFault(
                    f"`transform` raised {type(error).__name__} on the whole picture, "
                    f"which Normalize measures: {error}"
                ) from error
        return self.function(picture)


class Measured(ValueProduct[None]):
    """Runs before the products that render a sample, and leaves them the pixels that it has decoded."""

    def value(self, sample: Sample) -> None:
        spec = sample.plan.spec
        assert spec.measure
        known = sample.statistics or sample.image.measured(spec)
        sample.statistics = known or spec.measure(in_mode(sample, _whole(sample)))

    def column(self, values: list[None]) -> pa.Array:
        raise TypeError("statistics are no column")


def _whole(sample: Sample) -> np.ndarray:
    picture, plan = sample.image, sample.plan
    height, width = picture.header.shape[-3:-1]
    if picture.header.by_region and plan.placement and not plan.regrid and height * width > _SLIDE_PIXELS:
        return picture.decode_level(sqrt(height * width / _SLIDE_PIXELS), False).pixels
    sample.stored = picture.decode() if sample.stored is None else sample.stored
    if not plan.regrid:
        return sample.stored
    whole = plan.regrid(picture, sample.stored, None)
    sample.plan = replace(plan, regrid=partial(_handed_over, [whole]))
    return whole


def _handed_over(
    held: list[np.ndarray], picture: Picture, stored: np.ndarray | None, out: np.ndarray | None
) -> np.ndarray:
    """Give the voxels away, since the plan lives as long as its whole batch."""
    if out is None:
        return held.pop()
    out[...] = held.pop()
    return out
