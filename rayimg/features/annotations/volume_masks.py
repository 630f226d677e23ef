"""A volume's mask, put on the grid that the volume has after `orient` and `resample`."""

from dataclasses import dataclass

import numpy as np

from rayimg.errors import Unusable
from rayimg.features.annotations.nearest import Mapping, Picking
from rayimg.features.volumes.grid import Grid, grid_of, volume_shape
from rayimg.features.volumes.interpolate import Share, in_turn
from rayimg.features.volumes.plan import VolumePlan
from rayimg.formats.header import Geometry


@dataclass(frozen=True)
class MaskPlan:
    shape: tuple[int, ...]  # with a time axis only if the mask has one
    sampling: Picking | Mapping

    def apply(self, mask: np.ndarray, out: np.ndarray | None = None, *, share: Share = in_turn) -> np.ndarray:
        if out is None:
            out = np.empty(self.shape, mask.dtype)
        self.sampling.fill(mask[None] if mask.ndim == 3 else mask, out, share)
        return out


def plan_mask(shape: tuple[int, ...], geometry: Geometry | None, layout: VolumePlan) -> MaskPlan:
    """Match a mask to its picture by geometry if both have that, and otherwise voxel for voxel."""
    if len(shape) > 4 and shape[:-4] != layout.shape[:-4]:
        raise Unusable(
            f"its mask has {shape[0]} time points, and it has {(1, 1, *layout.shape)[-5]}; "
            "give it a mask with as many, or a 3-D one"
        )
    result = (*shape[:-4], *layout.shape[-4:-1], shape[-1])
    nearest = [blend.nearest for blend in layout.blends()]
    mask, picture = grid_of(shape, geometry), layout.turned or grid_of(layout.shape, layout.geometry)
    by_index = volume_shape(shape) == volume_shape(layout.stored_shape) and _is_identity(geometry)
    if by_index or not (mask and mask.placed and picture and picture.placed):
        sizes = [" × ".join(map(str, volume_shape(each)[::-1])) for each in (shape, layout.stored_shape)]
        if sizes[0] != sizes[1]:
            raise Unusable(
                f"its mask is {sizes[0]} voxels and it is {sizes[1]}, and they do not both say where they "
                "lie; save the mask at the volume's size, or both with their geometry"
            )
        return MaskPlan(result, Picking(layout.turn, nearest))
    if not mask.axes[2].is_line:
        if (volume_shape(shape), geometry) == (volume_shape(layout.stored_shape), layout.stored_geometry):
            return MaskPlan(result, Picking(layout.turn, nearest))
        raise Unusable("its mask's slices repeat a position or are not in line; save the mask as one volume")

    mapping = Mapping.between(mask, picture)
    sampling = mapping.simplified()
    if not sampling.overlaps:
        raise Unusable(
            f"its mask does not overlap it: the mask is centred at {_centre(mask)} mm and the volume at "
            f"{_centre(picture)} mm. Check that they belong together, and that the mask kept its geometry"
        )
    if layout.resampled is None:
        return MaskPlan(result, sampling)
    if mapping.shares_voxels:  # then rounding in either file must not part a voxel from its label
        own = mapping.picking()
        return MaskPlan(result, Picking(own.turn, list(map(np.take, own.indices, nearest))))
    return MaskPlan(result, Mapping.between(mask, layout.resampled).simplified())


def _is_identity(geometry: Geometry | None) -> bool:
    """Whether this is what nibabel (in RAS) or SimpleITK (in LPS) writes for a bare array."""
    if not geometry or geometry.spacing != (1, 1, 1) or geometry.origin != (0, 0, 0):
        return False
    return geometry.direction in ((1, 0, 0, 0, 1, 0, 0, 0, 1), (-1, 0, 0, 0, -1, 0, 0, 0, 1))


def _centre(grid: Grid) -> str:
    point = grid.origin + sum(axis.offsets.mean(axis=0) for axis in grid.axes)
    return "({:.1f}, {:.1f}, {:.1f})".format(*point)
