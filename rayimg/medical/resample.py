"""Linear resampling of volumes to a new spacing, along their own axes.

The new grid starts at the first voxel's centre and ends at or before the last one's: nothing is extrapolated.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rayimg.errors import BadFile
from rayimg.formats.header import Geometry, Header, Vector
from rayimg.formats.placement import ROUNDING_MM, off_line, vector

_SLACK = 1e-3  # of a voxel, so that a rounded spacing does not cost the last slice
_MAX_LENGTH = 1 << 18


@dataclass(frozen=True)
class _Axis:
    """For each new sample, the old ones on either side and the weight of the second."""

    below: np.ndarray
    above: np.ndarray
    weight: np.ndarray

    def apply(self, values: np.ndarray, axis: int, dtype: type) -> np.ndarray:
        result: np.ndarray = values.take(self.below, axis).astype(dtype, copy=False)
        if self.weight.any():
            weight: np.ndarray = self.weight.astype(dtype).reshape(-1, *[1] * (values.ndim - axis - 1))
            result += (values.take(self.above, axis) - result) * weight
        return result


def resampled_layout(header: Header, spacing: Vector) -> tuple[tuple[int, ...], Geometry | None]:
    """The shape and geometry that `resample` gives. A 2-D picture is no volume, and keeps its own."""
    if len(header.shape) == 3:
        return header.shape, header.geometry
    geometry, centres = _voxel_centres(header)
    width, height, depth = (_count(np.ptp(old), new) for old, new in zip(centres, spacing, strict=True))
    origin, positions = geometry.origin, None
    if geometry.positions and geometry.direction:
        origin = geometry.positions[centres[2].argmin()]
        offsets = np.outer(np.arange(depth) * spacing[2], geometry.direction[2::3])
        positions = tuple(map(vector, offsets + origin))
    shape = (*header.shape[:-4], depth, height, width, header.shape[-1])
    return shape, Geometry(tuple(spacing), origin, geometry.direction, positions, tuple(spacing[:2]))


def resample(array: np.ndarray, header: Header, spacing: Vector) -> np.ndarray:
    """`array`, which has the header's voxels in any type and channels, on the grid of `resampled_layout`."""
    if len(header.shape) == 3:
        return array
    x, y, z = (_axis(old, new) for old, new in zip(_voxel_centres(header)[1], spacing, strict=True))
    out = np.empty(
        (*array.shape[:-4], len(z.below), len(y.below), len(x.below), array.shape[-1]), array.dtype
    )
    for time in np.ndindex(array.shape[:-4]):
        _resample_volume(out[time], array[time], x, y, z)
    return out


def _resample_volume(out: np.ndarray, volume: np.ndarray, x: _Axis, y: _Axis, z: _Axis) -> None:
    exact = np.float32 if np.can_cast(volume.dtype, np.float32) else np.float64

    @lru_cache(maxsize=2)
    def plane(index: int) -> np.ndarray:
        return x.apply(y.apply(volume[index], 0, exact), 1, exact)

    for target, below, above, weight in zip(
        out, z.below.tolist(), z.above.tolist(), z.weight.tolist(), strict=True
    ):
        values = plane(below)
        if weight:
            values = values + (plane(above) - values) * weight
        target[...] = values if out.dtype.kind == "f" else np.rint(values)


def _voxel_centres(header: Header) -> tuple[Geometry, list[np.ndarray]]:
    """The millimetres along x, y and z at which the voxels lie."""
    geometry = header.geometry
    in_plane = geometry and (geometry.spacing or geometry.pixel_spacing)
    if not geometry or not in_plane or not (geometry.spacing or (geometry.positions and geometry.direction)):
        raise BadFile(
            "it does not say how far apart its voxels are, so it cannot be resampled; drop resample="
        )
    depth, height, width = header.shape[-4:-1]
    if geometry.spacing:
        along = np.arange(depth) * geometry.spacing[2]
    else:
        points, axis = np.array(geometry.positions), np.array(geometry.direction)[2::3]
        along = (points - points[0]) @ axis
        if off_line(points - points[0], axis) > ROUNDING_MM or (np.diff(np.sort(along)) < 1e-4).any():
            raise BadFile(
                "its slices repeat a position or are not in line, so it cannot be resampled; drop resample="
            )
    return geometry, [np.arange(width) * in_plane[0], np.arange(height) * in_plane[1], along]


def _count(extent: float, spacing: float) -> int:
    if extent / spacing >= _MAX_LENGTH:
        raise BadFile(
            f"resampled to {spacing:g} mm it would be over {_MAX_LENGTH:,} voxels long; use a wider spacing"
        )
    return int(extent / spacing + _SLACK) + 1


def _axis(centres: np.ndarray, spacing: float) -> _Axis:
    order = centres.argsort()
    wanted = centres.min() + np.arange(_count(np.ptp(centres), spacing)) * spacing
    place = np.interp(wanted, centres[order], np.arange(len(centres))).round(6)
    below = np.floor(place)
    return _Axis(order[below.astype(int)], order[np.ceil(place).astype(int)], place - below)
