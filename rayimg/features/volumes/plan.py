"""A volume after `orient` and `resample`: planned from its header, then applied to its voxels.

The two are planned together because uneven gaps that `orient` moves off the z axis fit no `Geometry`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from rayimg.errors import Error, Unusable
from rayimg.features.volumes.grid import Grid, grid_of, volume_shape
from rayimg.features.volumes.interpolate import Blend, Share, Slab, in_turn, interpolate, pick, slabs
from rayimg.features.volumes.orient import Turn, turn_towards
from rayimg.features.volumes.resample import blend_back, blend_between, resampled_geometry, resampled_grid
from rayimg.formats.dicom.header import DicomHeader
from rayimg.formats.header import Geometry, Header, Vector


@dataclass(frozen=True)
class VolumePlan:
    shape: tuple[int, ...]
    geometry: Geometry | None
    stored_shape: tuple[int, ...]
    stored_geometry: Geometry | None
    turn: Turn = field(default_factory=Turn)
    turned: Grid | None = None  # after `orient`; None if neither option applies
    resampled: Grid | None = None  # None if resampling moves no voxel

    @property
    def changes(self) -> bool:
        """Whether the voxels differ from the stored ones."""
        return self.resampled is not None or self.turn != Turn()

    def blends(self) -> list[Blend]:
        """For z, y and x: how the result follows from the turned volume."""
        if self.turned and self.resampled:
            return list(map(blend_between, self.turned.axes, self.resampled.axes))[::-1]
        return [Blend.none(count) for count in volume_shape(self.shape)]

    def blends_back(self) -> list[Blend]:
        """For z, y and x: how the turned volume follows from the resampled one."""
        assert self.turned and self.resampled
        return list(map(blend_back, self.turned.axes, self.resampled.axes))[::-1]

    def apply(
        self,
        array: np.ndarray,
        out: np.ndarray | None = None,
        *,
        interpolation: str = "bilinear",
        nodata: float | None = None,
        share: Share = in_turn,
    ) -> np.ndarray:
        """Lay out the stored voxels, of any type and channels. With no `out`, a turn alone is a view."""
        if self.changes:
            array = self.turn.view(array)
        if out is None:
            if self.resampled is None:
                return array
            out = np.empty((*self.shape[:-1], array.shape[-1]), array.dtype)
        _fill(array, out, self.blends(), interpolation, nodata, share)
        return out

    @property
    def keeps_slices(self) -> bool:
        """Whether this is a 3-D volume whose z stays z, so that `apply_to_slices` can be used."""
        return len(self.shape) == 4 and self.turn.axes[2] == 2

    def apply_to_slices(
        self,
        read: Callable[[int, int], np.ndarray],
        out: np.ndarray,
        *,
        interpolation: str = "bilinear",
        nodata: float | None = None,
        share: Share = in_turn,
    ) -> None:
        """`apply`, without ever holding the whole volume: `read(start, stop)` gives those stored slices."""
        (z, y, x), depth = self.blends(), self.stored_shape[0]

        def fill_slab(slab: Slab) -> None:
            below, above, weight = (table[slab[1]] for table in (z.below, z.above, z.weight))
            start, stop = int(min(below.min(), above.min())), int(max(below.max(), above.max())) + 1
            part = read(depth - stop, depth - start) if self.turn.flips[2] else read(start, stop)
            blends = [Blend(below - start, above - start, weight), y, x]
            _fill(self.turn.view(part), out[slab[1]], blends, interpolation, nodata, in_turn)

        share(fill_slab, slabs(depth, out.shape))


def _fill(
    source: np.ndarray, out: np.ndarray, blends: list[Blend], method: str, nodata: float | None, share: Share
) -> None:
    if method == "nearest" or not any(blend.weight.any() for blend in blends):
        pick(source, out, [blend.nearest for blend in blends], share)
    else:
        interpolate(source, out, blends, nodata, share)


def plan_volume(header: Header, orient: str | None, spacing: Vector | None) -> VolumePlan:
    """A 2-D picture is no volume, and keeps its own layout."""
    shape, geometry = header.shape, header.geometry
    if spacing and len(shape) == 3 and isinstance(header, DicomHeader) and geometry and geometry.origin:
        raise Error("`resample` is for volumes, and these DICOM files are single slices. Add series=True.")
    if len(shape) == 3 or not (orient or spacing):
        return VolumePlan(shape, geometry, shape, geometry)
    if isinstance(header, DicomHeader) and header.is_segmentation and not (geometry and geometry.spacing):
        raise Unusable(
            "it is a segmentation whose frames do not make one even volume, so it cannot be oriented or "
            "resampled alone; put it beside its series and pass series=True, masks=True"
        )
    grid, turn, resampled = grid_of(shape, geometry), Turn(), None
    if orient and not (grid and grid.placed):
        raise Unusable("it does not say how it lies in the patient, so it cannot be oriented; drop orient=")
    if not grid or not geometry:
        raise Unusable(
            "it does not say how far apart its voxels are, so it cannot be resampled; drop resample=, "
            "or add series=True if it is an OME-TIFF or ImageJ stack"
        )
    in_order = (np.diff(grid.axes[2].centres) > 0).all()
    if orient:
        if not (in_order or spacing):
            raise Unusable(
                "its slices repeat a position or are out of order, so it cannot be oriented; "
                "use series=True, or drop orient="
            )
        turn = turn_towards(orient, grid)
        if turn != Turn():
            grid = turn.grid(grid)
            geometry = turn.geometry(geometry, grid)
    if spacing:
        resampled = resampled_grid(grid, spacing)
        geometry = resampled_geometry(geometry, resampled, spacing)
    size = (resampled or grid).shape
    layout = VolumePlan(
        (*shape[:-4], *size, shape[-1]), geometry, shape, header.geometry, turn, grid, resampled
    )
    if resampled and size == grid.shape and all(blend.is_none for blend in layout.blends()):
        return replace(layout, resampled=None)
    return layout
