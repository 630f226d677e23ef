"""Filling a volume from another, one axis independently of the next, in slabs that threads can share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from rayimg._native.voxels import BLENDED_TYPES, PICKED_SIZES, blend_voxels, pick_voxels
from rayimg.features.volumes.grid import TIE

Slab = tuple[tuple[int, ...], slice]  # a time point, and slices of the result
Share = Callable[[Callable[[Slab], None], Sequence[Slab]], object]

_SLAB_SLICES = 16  # of the source: enough to use most of a cache line where z is its fastest axis
_SLAB_VOXELS = 1 << 18  # fewer are not worth a task
_HALF = 0.5 - TIE


@dataclass(frozen=True)
class Blend:
    """For each new sample along an axis, the old ones on either side and the weight of the second."""

    below: np.ndarray
    above: np.ndarray
    weight: np.ndarray

    @classmethod
    def none(cls, count: int) -> Blend:
        return cls(np.arange(count), np.arange(count), np.zeros(count))

    @classmethod
    def at(cls, places: np.ndarray) -> Blend:
        """The new samples lie at these fractional indices of the old."""
        below = np.floor(places := places.round(6))
        return cls(below.astype(int), np.ceil(places).astype(int), places - below)

    @property
    def is_none(self) -> bool:
        return not self.weight.any() and np.array_equal(self.below, np.arange(len(self.below)))

    @property
    def nearest(self) -> np.ndarray:
        return np.where(self.weight < _HALF, self.below, self.above)


def in_turn(function: Callable[[Slab], None], slabs: Sequence[Slab]) -> None:
    """The `Share` of a caller with no pool."""
    for slab in slabs:
        function(slab)


def slabs(source_depth: int, shape: tuple[int, ...]) -> list[Slab]:
    """The parts in which to fill a result of `shape`."""
    depth = shape[-4]
    step = max(_SLAB_SLICES * depth // source_depth, _SLAB_VOXELS // prod(shape[-3:]), 1)
    return [(time, slice(z, z + step)) for time in np.ndindex(shape[:-4]) for z in range(0, depth, step)]


def fill_slabs(
    source: np.ndarray, out: np.ndarray, fill: Callable[[np.ndarray, np.ndarray, slice], None], share: Share
) -> None:
    """Call `fill(volume, target, slices)` for each slab of `out`. The target is contiguous."""
    source, out = (array[None] if array.ndim == 3 else array for array in (source, out))

    def run(slab: Slab) -> None:
        time, slices = slab
        target = out[time][slices]
        if target.flags.carray and target.dtype == source.dtype:
            fill(source[time], target, slices)
        else:
            fill(source[time], plain := np.empty(target.shape, source.dtype), slices)
            target[...] = plain

    share(run, slabs(source.shape[-4], out.shape))


def pick(source: np.ndarray, out: np.ndarray, indices: Sequence[np.ndarray], share: Share = in_turn) -> None:
    """`out[k, j, i] = source[z[k], y[j], x[i]]`, or 0 where any of the three `indices` is -1."""
    z, y, x = indices
    fill_slabs(source, out, lambda volume, target, slices: _pick(volume, target, z[slices], y, x), share)


def _pick(volume: np.ndarray, out: np.ndarray, z: np.ndarray, y: np.ndarray, x: np.ndarray) -> None:
    if volume.itemsize in PICKED_SIZES:
        pick_voxels(volume, out, (z, y, x))
    else:  # each byte of a wider sample is picked as a channel
        used = np.ascontiguousarray(volume[z]).view(np.uint8)
        pick_voxels(used, out.view(np.uint8), (np.where(z < 0, -1, np.arange(len(z))), y, x))


def interpolate(
    source: np.ndarray, out: np.ndarray, blends: Sequence[Blend], nodata: float | None, share: Share = in_turn
) -> None:
    """Blend linearly along y, x and z. Beside a `nodata` sample, the nearer of the two is taken whole."""
    z, y, x = blends

    def fill(volume: np.ndarray, target: np.ndarray, slices: slice) -> None:
        part = Blend(z.below[slices], z.above[slices], z.weight[slices])
        (_blend if source.dtype in BLENDED_TYPES else _blend_as_floats)(volume, target, part, y, x, nodata)

    fill_slabs(source, out, fill, share)


def _blend(volume: np.ndarray, out: np.ndarray, z: Blend, y: Blend, x: Blend, nodata: float | None) -> None:
    _, height, width, channels = volume.shape
    if volume.strides[2] < 0:  # cheaper to mirror the indices than the rows
        volume, x = volume[:, :, ::-1], Blend(width - 1 - x.below, width - 1 - x.above, x.weight)
    if not (volume[0, 0].flags.c_contiguous and volume.flags.aligned):
        used, places = np.unique(np.stack([z.below, z.above]), return_inverse=True)
        copy = np.empty((len(used), height, width, channels), volume.dtype)
        _pick(volume, copy, used, np.arange(height), np.arange(width))
        volume, z = copy, Blend(places[0], places[1], z.weight)
    below, above = (np.add.outer(index * channels, np.arange(channels)) for index in (x.below, x.above))
    axes = [
        (z.below, z.above, z.weight),
        (y.below, y.above, y.weight),
        (below, above, x.weight.repeat(channels)),
    ]
    blend_voxels(volume, out, axes, nodata, _HALF)


def _blend_as_floats(
    volume: np.ndarray, out: np.ndarray, z: Blend, y: Blend, x: Blend, nodata: float | None
) -> None:
    """Blend the rarer types. The two parts of a complex number are blended as channels."""
    exact = np.dtype(np.float32 if np.can_cast(volume.dtype, np.float32) else np.float64)
    whole = np.dtype(np.complex128) if volume.dtype.kind == "c" else exact
    used, places = np.unique(np.stack([z.below, z.above]), return_inverse=True)
    source, values = np.ascontiguousarray(volume[used], whole), np.empty(out.shape, whole)
    _blend(source.view(exact), values.view(exact), Blend(places[0], places[1], z.weight), y, x, nodata)
    out[...] = values if out.dtype.kind in "fc" else np.rint(values)
