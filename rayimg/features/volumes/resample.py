"""The grid that a volume gets at a new spacing, along its own axes.

It starts at the first voxel's centre, and its last voxel covers the last one's. Nothing is extrapolated: a
centre that lies beyond the old ones takes the value at the edge.
"""

import numpy as np

from rayimg.errors import Unusable
from rayimg.features.volumes.grid import Axis, Grid
from rayimg.features.volumes.interpolate import Blend
from rayimg.formats.geometry import vector
from rayimg.formats.header import Geometry, Vector

_SLACK = 1e-3  # of a voxel, so that a rounded spacing adds no slice
_MAX_LENGTH = 1 << 18


def resampled_grid(grid: Grid, spacing: Vector) -> Grid:
    if not all(axis.is_line for axis in grid.axes):
        raise Unusable(
            "its slices repeat a position or are not in line, so it cannot be resampled; "
            "use series=True if the file holds several volumes, or drop resample="
        )
    origin = grid.origin + sum(axis.offsets[axis.centres.argmin()] for axis in grid.axes)
    axes = tuple(
        Axis.even(axis.direction, _count(np.ptp(axis.centres), step), step)
        for axis, step in zip(grid.axes, spacing, strict=True)
    )
    return Grid(origin, axes, grid.placed)


def resampled_geometry(old: Geometry, grid: Grid, spacing: Vector) -> Geometry:
    """The geometry of `resampled_grid`, which knows no more than `old` did."""
    origin = old.origin and vector(grid.origin)
    positions = None
    if old.positions and old.direction:
        positions = tuple(map(vector, grid.origin + grid.axes[2].offsets))
    return Geometry(tuple(spacing), origin, old.direction, positions, tuple(spacing[:2]))


def blend_between(old: Axis, new: Axis) -> Blend:
    """How the voxels along an axis of `resampled_grid` follow from the old ones."""
    centres = old.centres
    order = centres.argsort()
    blend = Blend.at(np.interp(centres.min() + new.centres, centres[order], np.arange(len(centres))))
    return Blend(order[blend.below], order[blend.above], blend.weight)


def blend_back(old: Axis, new: Axis) -> Blend:
    """The reverse of `blend_between`. An old voxel beyond the new ones takes the nearest."""
    return Blend.at(np.interp(old.centres - old.centres.min(), new.centres, np.arange(len(new))))


def _count(extent: float, spacing: float) -> int:
    if extent / spacing >= _MAX_LENGTH:
        raise Unusable(
            f"resampled to {spacing:g} mm it would be over {_MAX_LENGTH:,} voxels long; use a wider spacing"
        )
    return int(extent / spacing + 0.5 - _SLACK) + 1
