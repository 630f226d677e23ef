"""The step for `Tiles` of three numbers, which lie on a volume's grid after `orient` and `resample`."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rayimg.core import assemble
from rayimg.core.assemble import Column
from rayimg.core.pictures import Picture
from rayimg.core.plan import Planner, PlanSpec
from rayimg.core.samples import SampleTable
from rayimg.core.spec import Spec
from rayimg.core.steps import Context, Step, TooManySamples
from rayimg.errors import BadFile, Error, redact, warn
from rayimg.features.tiles import listed
from rayimg.features.tiles.grid import Tiles, check_count
from rayimg.features.tiles.inputs import Shared, repeated, shared_inputs
from rayimg.features.tiles.patches import Locate, PatchCutting, sides_to_cut
from rayimg.features.tiles.step import MOST_ROWS
from rayimg.formats.header import Geometry
from rayimg.options import Options
from rayimg.pixels.patches import PatchGrid
from rayimg.sources.storage.request import changed
from rayimg.table.columns import edges_of, region_column


class _Planned(NamedTuple):
    """A volume after `orient` and `resample`. A bad one has zeros."""

    sides: tuple[int, ...] = (0, 0, 0)
    nbytes: int = 0
    geometry: Geometry | None = None


def _planned(spec: PlanSpec, picture: Picture) -> _Planned:
    if picture.fault:
        return _Planned()
    try:
        plan = Planner(spec, lambda function, items: list(map(function, items))).plan(picture.header)
        sides = sides_to_cut(plan.layout[0], (1, 1, 1))
    except BadFile:  # it comes again when the row is read
        return _Planned()
    return _Planned(sides, plan.nbytes, plan.geometry and replace(plan.geometry, positions=None))


def _grid(tiles: Tiles, sides: tuple[int, ...]) -> PatchGrid:
    grid = PatchGrid(sides, tiles.size, tiles.stride, tiles.edge)
    check_count(grid.count)
    return grid


@dataclass(frozen=True, kw_only=True)
class _AtRegions(PatchCutting):
    tiles: Tiles

    def locator(self, table: SampleTable, spec: Spec) -> Locate:
        image, edges = table.inputs["image"], edges_of(table.columns["region"])
        assert isinstance(image, Shared)

        def locate(rows: np.ndarray, sides: tuple[int, ...], mask: object) -> np.ndarray:
            if tuple(image.known["sides"][image.owners[rows[0]]]) != sides:
                raise changed()
            if (is_empty := ~edges[rows].any(axis=1)).all():
                _grid(self.tiles, sides)  # it may be refused for its number of tiles
            return np.where(is_empty[:, None], sides, edges[rows, 2::-1]).astype(np.int64)

        return locate


class CutVolumes(Step):
    counts_rows = multiplies = True

    def __init__(self, tiles: Tiles, options: Options) -> None:
        self._tiles, self._options = tiles, options

    def extend(self, spec: Spec) -> Spec:
        tiles, plan = self._tiles, spec.plan
        cutting = _AtRegions(tiles.size, "sha256" in self._options.hashes, plan.size, plan.fit, tiles=tiles)
        frame = {**spec.frame, "tile": tiles.size}
        spec = replace(spec, plan=replace(plan, size=None), cutting=cutting, frame=frame, unit="tiles")
        return spec.adding(Column(listed.region_field(tiles, self._options), assemble.listed))

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        regions = listed.regions(table, 3)
        if regions is not None:
            return self._reload(table, regions, context)
        found = context.survey(table, partial(_planned, context.spec.plan))
        each, rows = [], 0
        for one in found:
            each.append(self._regions(one.sides))
            if (rows := rows + len(each[-1])) > MOST_ROWS:
                raise TooManySamples(
                    f"{table.source} gives more tiles than one call lists, {MOST_ROWS:,}. Pass fewer "
                    "volumes at a time, or raise the tiles' size or stride."
                )
        if small := [index for index, one in enumerate(each) if not len(one)]:
            warn(
                f"No rows came from {len(small):,} volumes, such as {redact(table.name_of(small[0]))}, "
                'which is smaller than a tile. Tiles(edge="shift") keeps them.'
            )
        owners = np.repeat(np.arange(len(table)), np.array(list(map(len, each)), np.int64))
        table = repeated(table, owners, _shared(table, owners, found))
        return _with_regions(table, np.concatenate([np.empty((0, 6)), *each]))

    def _regions(self, sides: tuple[int, ...]) -> np.ndarray:
        """A bad volume has one row of zeros."""
        try:
            grid = _grid(self._tiles, sides)
        except BadFile:
            return np.zeros((1, 6))
        corners = grid.corners(0, grid.count)[:, ::-1]
        return np.hstack([corners, corners + self._tiles.size[::-1]]) if any(sides) else np.zeros((1, 6))

    def _reload(self, table: SampleTable, regions: np.ndarray, context: Context) -> SampleTable:
        """A row of the table is a tile already."""
        kinds = context.spec.input_types
        names = ["image", *(kind.name for kind in kinds if kind.covers_image)]
        cut = replace(table, inputs={name: table.inputs[name] for name in names})
        firsts, owners = listed.pictures(cut)
        pictures = replace(cut, carried=None).take(firsts)
        is_wrong = (regions[:, :2:-1] - regions[:, 2::-1] != self._tiles.size) | (regions[:, :3] % 1 != 0)
        if len(wrong := np.flatnonzero(is_wrong.any(axis=1) & ~np.isnan(regions[:, 0]))):
            raise Error(
                f"{redact(table.name_of(wrong[0]))}: its region {regions[wrong[0]].tolist()} is no tile of "
                f"{self._tiles.size} whole voxels. Pass the `tiles` that the table was made with, or drop "
                "the column `region` to cut the volumes anew."
            )
        found = context.survey(pictures, partial(_planned, context.spec.plan))
        listed.check_grids(context.listing, firsts, [one.geometry for one in found], self._options)
        inputs = {**table.inputs, **_shared(pictures, owners, found)}
        table = replace(table, columns=listed.with_shared_ids(table.columns, owners), inputs=inputs)
        return _with_regions(table, np.nan_to_num(regions))


def _shared(pictures: SampleTable, owners: np.ndarray, found: list[_Planned]) -> dict[str, Shared]:
    sides = np.array([one.sides for one in found], np.int64).reshape(-1, 3)
    return shared_inputs(pictures, owners, np.array([one.nbytes for one in found], np.int64), sides)


def _with_regions(table: SampleTable, regions: np.ndarray) -> SampleTable:
    column: pa.Array = region_column(regions)
    return replace(table, columns=table.columns.append_column("region", column))
