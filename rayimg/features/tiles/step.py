"""The step that turns each picture into its tiles."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.core import assemble
from rayimg.core.assemble import Column
from rayimg.core.samples import Files, Input, SampleTable
from rayimg.core.steps import Context, Step
from rayimg.crops import Tiles
from rayimg.errors import BadFile, Error, Unusable, redact, reworded, warn
from rayimg.features.tiles import listed
from rayimg.features.tiles.cutting import CutSpec
from rayimg.features.tiles.dicom_slides import SlideFiles, Slides, files_beside
from rayimg.features.tiles.grid import Grid, lay_grid
from rayimg.features.tiles.inputs import KNOWN, Repeated, Windows
from rayimg.features.tiles.order import BAND_BYTES
from rayimg.features.tiles.survey import Survey, survey
from rayimg.options import Options
from rayimg.sources.entries import Entries
from rayimg.sources.listing.listing import Listing
from rayimg.table import columns
from rayimg.table.regions import region_column

MOST_ROWS = 20_000_000  # of one call, since each is listed before any is read
_PICTURES = ("image", "mask")  # the inputs that are cut


class CutTiles(Step):
    def __init__(self, tiles: Tiles, options: Options) -> None:
        self._tiles, self._options = tiles, options
        fields = [listed.region_field(tiles), *[pa.field("tissue", pa.float64())] * bool(tiles.tissue)]
        self.columns = [Column(field, assemble.listed) for field in fields]

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        regions = listed.regions(table)
        if regions is not None:
            return self._reload(table, regions, context)
        surveys = self._surveys(table, context, bool(self._tiles.tissue))
        if any(surveys["image"].parts):
            leaders = SlideFiles(surveys["image"].parts.tolist()).leaders()
            table, surveys = self._join(table, surveys, leaders, context, bool(self._tiles.tissue), False)
        grids = self._grids(surveys)
        regions, shares, counts = self._choose(grids, surveys["image"], table)
        owners = np.repeat(np.arange(len(table)), counts)
        inputs = self._inputs(table, surveys, owners, regions)
        carried = None if table.carried is None else columns.take(table.carried, owners)
        return self._with_columns(
            replace(table, columns=columns.take(table.columns, owners), inputs=inputs, carried=carried),
            regions,
            shares,
        )

    def _choose(
        self, grids: list[Grid | None], found: Survey, table: SampleTable
    ) -> tuple[np.ndarray, np.ndarray, list[int]]:
        """The regions that are kept, their shares of tissue, and how many each picture has."""
        regions, shares, counts = [np.empty((0, 4))], [np.empty(0)], []
        path_bytes = pc.binary_length(table.columns["path"]).to_pylist()
        rows = text = 0
        for grid, tissue, length in zip(grids, found.tissue, path_bytes, strict=True):
            if grid is None:  # one bad row
                regions.append(np.full((1, 4), np.nan))
                shares.append(np.full(1, np.nan))
            elif tissue is None:
                regions.append(grid.regions(np.arange(grid.tiles)))
            else:
                kept = np.flatnonzero((own := _shares(tissue)) >= self._tiles.tissue)
                regions.append(grid.regions(kept))
                shares.append(own[kept])
            counts.append(len(regions[-1]))
            rows, text = rows + counts[-1], text + counts[-1] * (length or 0)
            if rows > MOST_ROWS or text >= 1 << 31:
                raise Error(
                    f"{table.source} gives more tiles than one call lists: {MOST_ROWS:,}, or 2 GiB of their "
                    "paths. Pass fewer pictures at a time, or raise the tiles' size, stride, mpp or tissue."
                )
        if small := [index for index, grid in enumerate(grids) if grid and not grid.tiles]:
            warn(
                f"No rows came from {len(small):,} of the pictures, such as "
                f"{redact(table.name_of(small[0]))}, which is smaller than a tile. "
                'Tiles(edge="pad") keeps them.'
            )
        return np.concatenate(regions), np.concatenate(shares), counts

    def _reload(self, table: SampleTable, regions: np.ndarray, context: Context) -> SampleTable:
        """A row of the table is a tile already."""
        cut = replace(table, inputs={name: part for name, part in table.inputs.items() if name in _PICTURES})
        firsts, owners = listed.pictures(cut)
        pictures, shares = replace(cut, carried=None).take(firsts), listed.tissue(table)
        judges = bool(self._tiles.tissue) and shares is None
        surveys = self._surveys(pictures, context, judges)
        if any(surveys["image"].parts):  # a row names only the first of its slide's files
            everyone = np.arange(len(pictures))
            pictures, surveys = self._join(
                pictures, surveys, everyone, context, judges, bool(self._tiles.mpp)
            )
        grids = self._grids(surveys)
        if shares is None:
            shares = np.full(len(table), np.nan)
        by_picture = columns.places_by_key(owners)
        for grid, rows, tissue in zip(grids, by_picture, surveys["image"].tissue, strict=False):
            if grid and self._tiles.mpp:
                listed.check_spans(regions[rows], grid.span, table.name_of(rows[0]))
            if grid and tissue is not None:
                shares[rows] = np.append(_shares(tissue), np.nan)[grid.numbers(regions[rows])]
        inputs = {**table.inputs, **self._inputs(pictures, surveys, owners, regions)}
        table = replace(table, columns=listed.with_shared_ids(table.columns, owners), inputs=inputs)
        return self._with_columns(table, regions, shares)

    def _surveys(self, table: SampleTable, context: Context, tissue: bool) -> dict[str, Survey]:
        codec, sha256 = context.spec.codec, "sha256" in self._options.hashes
        surveys = {"image": survey(table, "image", codec, context, sha256, self._tiles if tissue else None)}
        for pairing in context.spec.pairings:
            if pairing.name in _PICTURES:
                surveys[pairing.name] = survey(
                    table, pairing.name, pairing.codec(codec), context, False, None
                )
        return surveys

    def _join(
        self,
        table: SampleTable,
        surveys: dict[str, Survey],
        leaders: np.ndarray,
        context: Context,
        tissue: bool,
        seeks_levels: bool,
    ) -> tuple[SampleTable, dict[str, Survey]]:
        """The `leaders`, each DICOM slide with all its files. Missing ones are sought beside it."""
        files, parts, codec = table.inputs["image"].files, surveys["image"].parts.tolist(), context.spec.codec
        slides = SlideFiles(parts)
        lacking = [
            row for row in leaders.tolist() if parts[row] and (seeks_levels or slides.lacks_parts(row))
        ]
        if lacking and len(beside := files_beside(files.take(np.array(lacking)), self._options)):
            others = SampleTable(Listing.unlabelled(beside, "", None).columns, {"image": Files(beside)})
            parts += survey(others, "image", codec, context, False, None).parts.tolist()
            files, slides = Entries.concat([files, beside]), SlideFiles(parts)
        members = [slides.members(row) for row in leaders.tolist()]
        joined = Slides(files.take(np.concatenate(members)), np.array([len(one) for one in members]))
        table = table.take(leaders)
        table = replace(table, inputs={**table.inputs, "image": joined})
        surveys = {name: found.take(leaders) for name, found in surveys.items()}
        image = surveys["image"]
        rows = np.flatnonzero([bool(part) for part in image.parts])
        if len(rows):
            again = survey(table.take(rows), "image", codec, context, False, self._tiles if tissue else None)
            image.facts[rows], image.faults[rows], image.tissue[rows] = (
                again.facts,
                again.faults,
                again.tissue,
            )
        return table, surveys

    def _grids(self, surveys: dict[str, Survey]) -> list[Grid | None]:
        """None for a bad picture, whose fault is then in its survey."""
        (facts, faults, *_), mask = surveys["image"], surveys.get("mask")
        grids: list[Grid | None] = []
        sides = facts[["height", "width"]].tolist()
        for index, ((height, width), (down, across)) in enumerate(
            zip(sides, facts["mpp"].tolist(), strict=True)
        ):
            grid = None
            faults[index] = faults[index] or (mask and _mask_fault(mask, index, height, width))
            if not faults[index]:
                try:
                    grid = lay_grid(self._tiles, height, width, (down, across) if down else None)
                except BadFile as fault:
                    faults[index] = reworded(fault, str(fault))
            grids.append(grid)
        return grids

    def _inputs(
        self, table: SampleTable, surveys: dict[str, Survey], owners: np.ndarray, regions: np.ndarray
    ) -> dict[str, Input]:
        tiles, options, image = self._tiles, self._options, surveys["image"]
        known = np.zeros(len(table), KNOWN)
        known["picture"] = _sides(image)
        known["fault"], known["sha256"] = image.faults, image.sha256
        for name in ("weight", "strip_bytes"):
            known[name] = sum(found.facts[name] for found in surveys.values())
        # A band is never thinner than a strip, nor than a few tiles.
        strips = [np.where(one.facts["strips"], one.facts["strips"], 1 << 31) for one in surveys.values()]
        most = np.min([*strips, image.facts["height"] // (2 * tiles.size[0])], 0)
        known["bands"] = np.minimum(known["strip_bytes"] // BAND_BYTES, most).clip(1)
        mode = None if options.mode == "P" else options.mode
        spec = CutSpec(
            tiles.size,
            tiles.stride or tiles.size,
            options.interpolation,
            mode,
            options.background,
        )
        inputs: dict[str, Input] = {}
        for name, part in table.inputs.items():
            if name not in surveys:
                inputs[name] = Repeated(part.files, part, known, owners)
                continue
            own = known.copy()
            own["own"], own["version"] = _sides(surveys[name]), surveys[name].facts["version"]
            cut = spec if name == "image" else CutSpec(spec.size, spec.stride, "nearest", is_mask=True)
            inputs[name] = Windows(part.files, part, own, owners, regions, cut)
        return inputs

    def _with_columns(self, table: SampleTable, regions: np.ndarray, shares: np.ndarray) -> SampleTable:
        added = table.columns.append_column("region", region_column(np.nan_to_num(regions)))
        if self._tiles.tissue:
            buffers = [columns.validity(~np.isnan(shares)), pa.py_buffer(np.ascontiguousarray(shares))]
            added = added.append_column("tissue", pa.Array.from_buffers(pa.float64(), len(shares), buffers))
        return replace(table, columns=added)


def _shares(tissue: bytes) -> np.ndarray:
    return np.frombuffer(tissue, np.float32).astype(np.float64).round(6)


def _sides(found: Survey) -> np.ndarray:
    return np.stack([found.facts["height"], found.facts["width"]], 1)


def _mask_fault(mask: Survey, index: int, height: int, width: int) -> BadFile | None:
    rows, columns = mask.facts[["height", "width"]][index].tolist()
    # Each side of the smaller of the two may have been rounded either way.
    if mask.faults[index] or abs(rows * width - columns * height) < max(height + width, rows + columns):
        return mask.faults[index]
    return Unusable(
        f"its mask is {columns}×{rows}, and the upright picture is {width}×{height}; "
        "save the mask with the picture's aspect"
    )
