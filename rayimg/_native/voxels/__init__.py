"""Filling a contiguous volume of (D, H, W, C) from another. Every index is checked before any is used."""

import struct
from collections.abc import Sequence

import numpy as np

from rayimg._native.library import address, function, pointers

BLENDED_TYPES = frozenset(map(np.dtype, "bBhHiIfd"))
PICKED_SIZES = (1, 2, 4, 8)

_job = struct.Struct(3 * "3Pn" + "i2d").pack
_pick = function("rayimg_pick_voxels", "?", "PPnP")
_blend = function("rayimg_blend_voxels", "?", "PPiP")


def pick_voxels(source: np.ndarray, out: np.ndarray, indices: Sequence[np.ndarray]) -> None:
    """Fill `out` from these indices of `source` along z, y and x. An index of -1 gives 0."""
    _require(_fit_together(source, out) and source.itemsize in PICKED_SIZES and len(indices) == 3)
    tables = [_checked(index, out.shape[axis], -1, source.shape[axis]) for axis, index in enumerate(indices)]
    if not _pick(_volume(source), _volume(out), out.itemsize, pointers(list(map(address, tables)))):
        raise MemoryError


def blend_voxels(
    source: np.ndarray,
    out: np.ndarray,
    axes: Sequence[tuple[np.ndarray, ...]],
    nodata: float | None,
    half: float,
) -> None:
    """Blend linearly. Each of z, y and x is (below, above, weight), and x counts samples, not voxels."""
    _require(_fit_together(source, out) and source.dtype in BLENDED_TYPES and len(axes) == 3)
    _require(source[0, 0].flags.c_contiguous and source.flags.aligned)
    tables, fields = [], []
    for axis, (below, above, weight) in enumerate(axes):
        count, stop = (one.shape[axis] * (out.shape[3] if axis == 2 else 1) for one in (out, source))
        _require(weight.size == count)
        tables += [
            _checked(below, count, 0, stop),
            _checked(above, count, 0, stop),
            np.ascontiguousarray(weight, float),
        ]
        fields += [*map(address, tables[-3:]), count]
    job = _job(*fields, nodata is not None, nodata or 0, half)
    if not _blend(_volume(source), address(out), ord(source.dtype.char), job):
        raise MemoryError


def _fit_together(source: np.ndarray, out: np.ndarray) -> bool:
    is_alike = source.ndim == out.ndim == 4 and source.shape[3] == out.shape[3] and source.dtype == out.dtype
    return is_alike and source.size > 0 and out.size > 0 and out.flags.carray


def _checked(index: np.ndarray, count: int, lowest: int, stop: int) -> np.ndarray:
    index = np.ascontiguousarray(index, np.intp)
    _require(index.size == count and lowest <= index.min() and index.max() < stop)
    return index


def _require(condition: bool) -> None:
    if not condition:
        raise AssertionError("the volumes and the indices do not fit together")


def _volume(array: np.ndarray) -> bytes:
    return struct.pack("P8n", address(array), *array.shape, *array.strides)
