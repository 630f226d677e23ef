"""The step that turns each picture into its tiles."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.core import assemble
from rayimg.core.assemble import Column
from rayimg.core.samples import UNREACHED, Files, Input, SampleTable
from rayimg.core.spec import Spec
from rayimg.core.steps import Context, Step, TooManySamples
from rayimg.errors import BadFile, Unusable, redact, reworded, warn
from rayimg.features.tiles import listed
from rayimg.features.tiles.cutting import CutSpec
from rayimg.features.tiles.dicom_slides import SlideFiles, Slides, files_beside
from rayimg.features.tiles.grid import Grid, Tiles, lay_grid
from rayimg.features.tiles.inputs import KNOWN, Repeated, Windows, repeated
from rayimg.features.tiles.order import BAND_BYTES
from rayimg.features.tiles.survey import Facts, survey
from rayimg.formats.registry import promises_image
from rayimg.options import Options
from rayimg.sources.entries import Entries
from rayimg.sources.names import is_named_as_other
from rayimg.table import columns
from rayimg.table.columns import region_column

MOST_ROWS = 20_000_000  # of a call that lists them all before it reads any
Surveys = dict[str, list[Facts]]  # for the image, and for each input that is cut with it


class CutTiles(Step):
    counts_rows = multiplies = True

    def __init__(self, tiles: Tiles, options: Options) -> None:
        self._tiles, self._options = tiles, options

    def extend(self, spec: Spec) -> Spec:
        tiles = self._tiles
        fields = [
            listed.region_field(tiles, self._options),
            *[pa.field("tissue", pa.float64())] * bool(tiles.tissue),
        ]
        spec = spec.with_codec(geometry=True) if tiles.mpp else spec
        spec = replace(spec, frame={**spec.frame, "tile": tiles.size}, unit="tiles")
        return spec.adding(*(Column(field, assemble.listed) for field in fields))

    def may_wait(self, table: SampleTable) -> bool:
        """The files of a DICOM slide may lie anywhere in the listing, so they are all surveyed first."""
        ends = pc.replace_substring_regex(
            table.columns["path"], r"(?s)^.*?((?:\.\w+){0,2})(?:\?[^#]*)?$", r"\1"
        )
        known = (end and (promises_image(end) or is_named_as_other(end)) for end in ends.unique().to_pylist())
        return listed.regions(table) is None and all(known)

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        regions = listed.regions(table)
        if regions is not None:
            return self._reload(table, regions, context)
        judged = self._tiles if self._tiles.tissue else None
        surveys = self._surveys(table, context, judged)
        if any(parts := [one.part for one in surveys["image"]]):
            table, surveys = self._join(table, surveys, SlideFiles(parts).leaders(), context, judged, False)
        is_unreached = any(isinstance(one.fault, Unusable) for found in surveys.values() for one in found)
        grids = self._grids(surveys)
        regions, shares, counts = self._choose(grids, surveys["image"], table, context.most_samples)
        small = [table.name_of(index) for index, grid in enumerate(grids) if grid and not grid.tiles]
        if context.is_deferred:
            reason = 'it is smaller than a tile, so it gave no rows; Tiles(edge="pad") keeps it'
            table = replace(table, notes=tuple((path, reason) for path in small))
            if is_unreached:
                table = replace(table, columns=table.columns.append_column(UNREACHED, pa.nulls(len(table))))
        elif small:
            warn(
                f"No rows came from {len(small):,} of the pictures, such as {redact(small[0])}, which is "
                'smaller than a tile. Tiles(edge="pad") keeps them.'
            )
        owners = np.repeat(np.arange(len(table)), counts)
        table = repeated(table, owners, self._inputs(table, surveys, owners, regions))
        return self._with_columns(table, regions, shares)

    def _choose(
        self, grids: list[Grid | None], found: list[Facts], table: SampleTable, most: int | None
    ) -> tuple[np.ndarray, np.ndarray, list[int]]:
        """The regions that are kept, their shares of tissue, and how many each picture has."""
        regions, shares, counts = [np.empty((0, 4))], [np.empty(0)], []
        path_bytes = pc.binary_length(table.columns["path"]).to_pylist()
        rows = text = 0
        for grid, (*_, tissue), length in zip(grids, found, path_bytes, strict=True):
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
            if rows > (most or MOST_ROWS) or text >= 1 << 31:
                raise TooManySamples(
                    f"{table.source} gives more tiles than one call lists: {MOST_ROWS:,}, or 2 GiB of their "
                    "paths. Pass fewer pictures at a time, or raise the tiles' size, stride, mpp or tissue."
                )
        return np.concatenate(regions), np.concatenate(shares), counts

    def _reload(self, table: SampleTable, regions: np.ndarray, context: Context) -> SampleTable:
        """A row of the table is a tile already."""
        names = ["image", *(kind.name for kind in context.spec.input_types if kind.covers_image)]
        cut = replace(table, inputs={name: table.inputs[name] for name in names})
        firsts, owners = listed.pictures(cut)
        pictures, shares = replace(cut, carried=None).take(firsts), listed.tissue(table)
        judges = self._tiles if self._tiles.tissue and shares is None else None
        surveys = self._surveys(pictures, context, judges)
        if any(one.part for one in surveys["image"]):  # a row names only the first of its slide's files
            everyone = np.arange(len(pictures))
            pictures, surveys = self._join(
                pictures, surveys, everyone, context, judges, bool(self._tiles.mpp)
            )
        grids = self._grids(surveys)
        if shares is None:
            shares = np.full(len(table), np.nan)
        by_picture = columns.places_by_key(owners)
        for grid, rows, (*_, tissue) in zip(grids, by_picture, surveys["image"], strict=False):
            if grid and self._tiles.mpp:
                listed.check_spans(regions[rows], grid.span, table.name_of(rows[0]))
            if grid and tissue is not None:
                shares[rows] = np.append(_shares(tissue), np.nan)[grid.numbers(regions[rows])]
        inputs = {**table.inputs, **self._inputs(pictures, surveys, owners, regions)}
        table = replace(table, columns=listed.with_shared_ids(table.columns, owners), inputs=inputs)
        return self._with_columns(table, regions, shares)

    def _surveys(self, table: SampleTable, context: Context, tissue: Tiles | None) -> Surveys:
        others = {
            kind.name: survey(table, context, kind) for kind in context.spec.input_types if kind.covers_image
        }
        return {"image": survey(table, context, None, "sha256" in self._options.hashes, tissue), **others}

    def _join(
        self,
        table: SampleTable,
        surveys: Surveys,
        leaders: np.ndarray,
        context: Context,
        tissue: Tiles | None,
        seeks_levels: bool,
    ) -> tuple[SampleTable, Surveys]:
        """Keep the `leaders`, each DICOM slide with all its files. Missing ones are sought beside it."""
        files, parts = table.inputs["image"].files, [one.part for one in surveys["image"]]
        slides = SlideFiles(parts)
        lacking = [
            row for row in leaders.tolist() if parts[row] and (seeks_levels or slides.lacks_parts(row))
        ]
        if lacking and len(beside := files_beside(files.take(np.array(lacking)), self._options)):
            parts += [one.part for one in survey(SampleTable.of_files(Files(beside)), context)]
            files, slides = Entries.concat([files, beside]), SlideFiles(parts)
        members = [slides.members(row) for row in leaders.tolist()]
        joined = Slides(files.take(np.concatenate(members)), np.array([len(one) for one in members]))
        table = table.take(leaders)
        table = replace(table, inputs={**table.inputs, "image": joined})
        surveys = {name: [found[row] for row in leaders.tolist()] for name, found in surveys.items()}
        image = surveys["image"]
        if len(rows := np.flatnonzero([bool(one.part) for one in image])):
            for row, again in zip(
                rows.tolist(), survey(table.take(rows), context, tissue=tissue), strict=True
            ):
                image[row] = again._replace(sha256=image[row].sha256)
        return table, surveys

    def _grids(self, surveys: Surveys) -> list[Grid | None]:
        """A bad picture has None, and its fault is put in its facts."""
        grids: list[Grid | None] = []
        for index, (image, *masks) in enumerate(zip(*surveys.values(), strict=True)):
            fault = image.fault or next(filter(None, (_mask_fault(mask, image) for mask in masks)), None)
            try:
                grids.append(None if fault else lay_grid(self._tiles, image.height, image.width, image.mpp))
            except BadFile as refusal:
                fault = reworded(refusal, str(refusal))
                grids.append(None)
            surveys["image"][index] = image._replace(fault=fault)
        return grids

    def _inputs(
        self, table: SampleTable, surveys: Surveys, owners: np.ndarray, regions: np.ndarray
    ) -> dict[str, Input]:
        tiles, options, image = self._tiles, self._options, surveys["image"]

        def each(name: str) -> np.ndarray:
            return np.array([[getattr(one, name) for one in found] for found in surveys.values()], np.int64)

        known = np.zeros(len(table), KNOWN)
        known["picture"] = _sides(image)
        known["fault"], known["sha256"] = [one.fault for one in image], [one.sha256 for one in image]
        known["weight"], known["strip_bytes"] = each("weight").sum(0), each("strip_bytes").sum(0)
        # A band is never thinner than a strip, nor than a few tiles.
        strips = np.where(each("strips"), each("strips"), 1 << 31).min(0)
        most = np.minimum(strips, known["picture"][:, 0] // (2 * tiles.size[0]))
        known["bands"] = np.minimum(known["strip_bytes"] // BAND_BYTES, most).clip(1)
        mode = None if options.mode == "P" else options.mode
        spec = CutSpec(
            tiles.size,
            tiles.stride or tiles.size,
            options.interpolation,
            mode,
            options.background,
        )
        of_masks = CutSpec(spec.size, spec.stride, "nearest", is_mask=True, mask_fill=options.mask_fill)
        inputs: dict[str, Input] = {}
        for name, part in table.inputs.items():
            if name not in surveys:
                inputs[name] = Repeated(part.files, part, known, owners)
                continue
            own = known.copy()
            own["own"], own["version"] = _sides(surveys[name]), [one.version for one in surveys[name]]
            cut = spec if name == "image" else of_masks
            inputs[name] = Windows(part.files, part, own, owners, regions, cut)
        return inputs

    def _with_columns(self, table: SampleTable, regions: np.ndarray, shares: np.ndarray) -> SampleTable:
        added = table.columns.append_column("region", region_column(np.nan_to_num(regions)))
        if self._tiles.tissue:
            buffers = [columns.validity(~np.isnan(shares)), pa.py_buffer(np.ascontiguousarray(shares))]
            added = added.append_column("tissue", pa.Array.from_buffers(pa.float64(), len(shares), buffers))
        return replace(table, columns=added)


def _shares(tissue: np.ndarray) -> np.ndarray:
    return tissue.astype(np.float64).round(6)


def _sides(found: list[Facts]) -> np.ndarray:
    return np.array([(one.height, one.width) for one in found], np.int64).reshape(-1, 2)


def _mask_fault(mask: Facts, image: Facts) -> BadFile | None:
    rows, columns, height, width = mask.height, mask.width, image.height, image.width
    # Each side of the smaller of the two may have been rounded either way.
    if mask.fault or abs(rows * width - columns * height) < max(height + width, rows + columns):
        return mask.fault
    return Unusable(
        f"its mask is {columns}×{rows}, and the upright picture is {width}×{height}; "
        "save the mask with the picture's aspect"
    )
