"""Look at the first rows."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.api import stream
from rayimg.checks import whole_number
from rayimg.errors import Error, redact
from rayimg.features.tiles.grid import Tiles
from rayimg.formats.codec import CodecSpec, unless_bad
from rayimg.formats.file import File
from rayimg.formats.registry import Codecs
from rayimg.inspect.sheet import ContactSheet, Figure, Legend
from rayimg.inspect.thumbnail import annotated_thumbnail, side_by_side
from rayimg.results import rows as results
from rayimg.results.cells import PIXEL_COLUMNS, file_name, pixels, printable, public, texts, values
from rayimg.results.meaning import MEANING_COLUMNS, Meaning, Meanings
from rayimg.results.source_files import SourceFiles
from rayimg.sources.tables.cells import takeable
from rayimg.table.arrays import arrays, masks_of
from rayimg.table.image import image_column
from rayimg.table.schema import KIND_KEY, PATH_CHANNELS

_Part = tuple[Any, ...]  # a row's array, error, photometric and nodata
MOST_FIGURES = 2000
_SOURCE_COLUMNS = ("path", "paths", "label", "box_labels")
_CHANNEL_COLUMNS = ("paths", PATH_CHANNELS, "series_uid")  # by which a row of several files is read again
_SLIDE = "rayimg slide"  # a column with the region of each slide that is shown whole
_LONGEST_NOTE = 2000
_LONGEST_SIDE = 512  # of a region or a slide that is read
_SLIDE_PIXELS = 1 << 26
_KEPT = (
    "rayimg caption "  # before a column's name, so that reading carries it rather than works it out afresh
)


def show(images: Any, n: int = 24, *, caption: str | Sequence[str] | None = None) -> ContactSheet:
    """Make a contact sheet of the first `n` rows, at most 2,000. It displays in a notebook.

    `images` is the result of `load`, `read`, `stream` or `scan`, or a frame made from one. Rows that hold no
    pixels are read from their `path`. `caption` names a column, or several, to write under each image.

    >>> sheet = rayimg.show(rayimg.scan("photos", shuffle=0), n=12, caption="file_bytes")
    >>> sheet.save("sheet.html")  # or a .png

    Masks and boxes are drawn over their images. After a Ray `map`, the boxes' column must be named `boxes`.
    Deep and float pixels are stretched to their own range, and no-data is black. A volume shows its middle
    slice, or the one with most mask, and up to eight channels side by side. A bad row shows its reason.
    """
    n = min(whole_number("n", n), MOST_FIGURES + 1)
    captions = [] if caption is None else [caption] if isinstance(caption, str) else caption
    if not isinstance(captions, list | tuple) or not all(isinstance(name, str) for name in captions):
        raise Error(f"caption must be a column's name, or a list of them, not {caption!r}.")
    results.require_columns(images, captions, "rayimg.show, for caption=,")
    present = results.column_names(images)
    if present is None or any(name in present for name in PIXEL_COLUMNS):
        head = results.head(images, n)
        sources, prefix = [] if head is None else [(head, False)], ""
    else:
        results.require_columns(images, ["path"], "rayimg.show, given no pixels,")
        sources, prefix = _read(results.head(images, n), captions), _KEPT
    figures: list[Figure] = []
    for rows, is_shrunk in sources:
        for part in results.map_batches(rows, partial(_figures, captions, prefix, is_shrunk)):
            figures += part
    if len(figures) > MOST_FIGURES:
        raise Error(f"A contact sheet holds at most {MOST_FIGURES:,} images. Pass a smaller n.")
    return ContactSheet(figures)


def _read(rows: Any, captions: Sequence[str]) -> list[tuple[pa.Table | pa.RecordBatchReader, bool]]:
    """Read runs of rows here, as workers may not see the files, and say whether each is shrunk."""
    tables: list[pa.Table] = []
    regions: list[tuple[float, ...] | None] = []
    flips: list[Any] = []
    are_slides: list[bool] = []
    for batch in filter(len, results.record_batches(rows)):
        wanted = (*_SOURCE_COLUMNS, *_channel_columns(batch.schema))
        columns = {name: batch[name] for name in wanted if name in batch.schema.names}
        slides = dicom_slide_regions(batch)
        if any(slides):  # they are cut as regions, so the TIFF slides among them are too
            sizes = zip(_are_slides(batch), values(batch, "width"), values(batch, "height"), strict=True)
            slides = [
                (0.0, 0.0, float(width), float(height)) if is_large else slide
                for slide, (is_large, width, height) in zip(slides, sizes, strict=True)
            ]
        columns[_SLIDE] = pa.array(slides, pa.list_(pa.float64()))
        listed = list(map(results.region_of, values(batch, "region")))
        is_deep = any(len(region or ()) == 6 for region in listed)  # the table itself reloads those tiles
        regions += slides if is_deep else [one or slide for one, slide in zip(listed, slides, strict=True)]
        flips += values(batch, "flipped")
        boxes = _boxes_column(batch)
        if boxes in batch.schema.names and not any(regions):  # a crop's are in pixels of an unknown size
            columns["boxes"] = batch[boxes]
        are_slides += [False] * len(batch) if "boxes" in columns else _are_slides(batch)
        columns |= {_KEPT + name: pa.array(_notes(batch, name), pa.string()) for name in captions}
        table = takeable(pa.table(columns))
        if "boxes" in columns:  # its mark says which pixels it is measured in
            field = table.field("boxes").with_metadata(batch.field(boxes).metadata or {})
            table = table.set_column(table.column_names.index("boxes"), field, table["boxes"])
        tables.append(table.append_column(batch.field("region"), batch["region"]) if is_deep else table)
    if not tables:
        return []
    table = pa.concat_tables(tables, promote_options="permissive")
    if any(regions):
        return [(_cut_regions(table, regions, flips), False)]
    runs = groupby(range(len(table)), are_slides.__getitem__)
    return [(_stream(table.take(list(run)), is_slide), is_slide) for is_slide, run in runs]


def _channel_columns(schema: pa.Schema) -> list[str]:
    return [name for name in _CHANNEL_COLUMNS if name in schema.names and PATH_CHANNELS in schema.names]


def _are_slides(batch: pa.RecordBatch) -> list[bool]:
    """Say whether each row is a TIFF so large that only a small level of it should be read."""
    facts = zip(*(values(batch, name) for name in ("format", "depth", "height", "width")), strict=True)
    return [
        (format, depth) == ("tiff", 1) and (height or 0) * (width or 0) > _SLIDE_PIXELS
        for format, depth, height, width in facts
    ]


def _stream(source: pa.Table, shrinks: bool = False) -> pa.RecordBatchReader:
    if shrinks:
        size = _LONGEST_SIDE, _LONGEST_SIDE
        return stream(source, 8, size=size, fit="inside", on_error="record", progress=False)
    return stream(source, 8, on_error="record", progress=False)


def _cut_regions(table: pa.Table, regions: list[tuple[float, ...] | None], flips: list[Any]) -> pa.Table:
    """Read tiles or crops. Those of one size are read together, so that a picture is opened once."""
    parts: list[_Part] = [(None, None, None, None)] * len(table)
    by_size: dict[tuple[int, int], list[int]] = {}
    whole: list[int] = []
    for row, region in enumerate(regions):
        size = _shown_size(region)
        (whole if size is None else by_size.setdefault(size, [])).append(row)
    paths = table.select(["path", *_channel_columns(table.schema)])
    for size, rows in by_size.items():
        source = paths.take(rows).append_column("region", pa.array([regions[row] for row in rows]))
        unread = set(rows)
        source = source.append_column("row", pa.array(rows))
        for batch in stream(source, tiles=Tiles(size), on_error="record", progress=False):
            for row, part, depth in zip(
                values(batch, "row"), _parts(batch), values(batch, "depth"), strict=True
            ):
                if (depth or 1) == 1:  # the crop of a volume is no tile
                    parts[row] = part
                    unread.remove(row)
        whole += unread
    for row in whole:
        for array, *rest in [part for batch in _stream(paths.slice(row, 1)) for part in _parts(batch)][:1]:
            if array is not None and (region := regions[row]):
                left, top, right, bottom = (max(0, round(edge)) for edge in region)
                array = array[..., top:bottom, left:right, :].copy()
            parts[row] = array, *rest
    images = [
        np.flip(array, -2) if array is not None and flip is True else array
        for (array, *_), flip in zip(parts, flips, strict=True)
    ]
    for place, name in enumerate(("error", *MEANING_COLUMNS), 1):
        table = table.append_column(name, pa.array([part[place] for part in parts]))
    return table.append_column("image", image_column(images))


def _parts(batch: pa.RecordBatch) -> list[_Part]:
    meanings = (values(batch, name) for name in MEANING_COLUMNS)
    return [(*part, *meaning) for part, *meaning in zip(pixels(batch), *meanings, strict=True)]


def _pictures(batch: pa.RecordBatch) -> tuple[list[tuple[np.ndarray | None, str | None]], list[Any]]:
    """Give `pixels`, with a DICOM slide whole in place of its frames, and each such slide's region."""
    found, slides = list(pixels(batch)), values(batch, _SLIDE)
    stored = [values(batch, name) for name in ("depth", "height", "width")]
    for row, region in enumerate(dicom_slide_regions(batch)):
        frames = found[row][0]
        if region and frames is not None and frames.shape[:-1] == tuple(sides[row] for sides in stored):
            whole = _cut_regions(pa.table(batch.select(["path"]).slice(row, 1)), [region], [None])
            if (array := arrays(whole["image"])[0]) is not None and array.shape[-1] == frames.shape[-1]:
                found[row], slides[row] = (array, None), region
    return found, slides


def _shown_size(region: tuple[float, ...] | None) -> tuple[int, int] | None:
    if region is None or min(sides := (region[3] - region[1], region[2] - region[0])) < 0.5:
        return None
    zoom = min(1, _LONGEST_SIDE / max(sides))
    return max(1, round(sides[0] * zoom)), max(1, round(sides[1] * zoom))


def _boxes_column(batch: pa.RecordBatch) -> str:
    """Name the column of boxes. Where Ray or pandas has lost its mark, only the usual name is known."""
    marked = (field.name for field in batch.schema if (field.metadata or {}).get(KIND_KEY) == b"boxes")
    return next(marked, "boxes")


def _notes(batch: pa.RecordBatch, name: str) -> list[str]:
    if name not in batch.schema.names:
        raise Error(f"The column {name!r} has values of mixed types. Make it text, to use it as a caption.")
    batch = public(batch.select([name]))
    if pa.types.is_floating(batch[name].type):
        return ["" if value is None else f"{value:g}" for value in values(batch, name)]
    return ["" if value is None else str(value)[:_LONGEST_NOTE] for value in values(batch, name)]


def _figures(captions: Sequence[str], prefix: str, is_shrunk: bool, batch: pa.RecordBatch) -> list[Figure]:
    others = (values(batch, name) for name in ("mask_names", _boxes_column(batch), "box_labels"))
    overlays = zip(masks_of(batch), *others, strict=True)
    notes = {name: _notes(batch, prefix + name) for name in captions}
    pictures, slides = _pictures(batch)
    rows = zip(texts(batch, "path"), texts(batch, "label"), pictures, overlays, strict=True)
    figures, meanings, joined = [], Meanings(batch), values(batch, PATH_CHANNELS)
    for row, (path, label, (array, error), overlay) in enumerate(rows):
        lines = (f"{name}: {cells[row]}" if len(notes) > 1 else cells[row] for name, cells in notes.items())
        layout, meaning = "", Meaning("gray") if array is None else meanings.of(row, array)
        if array is not None:
            shape = array.shape
            if is_shrunk:
                shape = (batch["height"][row].as_py(), batch["width"][row].as_py(), shape[-1])
            elif slide := slides[row]:
                shape = (round(slide[3]), round(slide[2]), shape[-1])
            layout = f"{'×'.join(map(str, shape))} {array.dtype}"
        names = dict.fromkeys(joined[row]) if isinstance(joined[row], list) else {}
        # The bands of one flat file are shown as colours, which they often are.
        is_split = meaning.kind == "bands" and array is not None and (len(names) > 1 or array.ndim > 3)
        draw = side_by_side if is_split else annotated_thumbnail
        drawn = draw(array, meaning, *overlay) if array is not None and array.size else (None, [])
        layout += f": {', '.join(map(str, names))}" * (is_split and len(names) > 1)
        figures.append(_figure(path or "", label or "", printable(layout), drawn, error, list(lines)))
    return figures


def _figure(
    path: str,
    label: str,
    layout: str,
    drawn: tuple[np.ndarray | None, Legend],
    error: str | None,
    notes: list[str],
) -> Figure:
    picture, legend = drawn
    return Figure(
        printable(redact(path)),
        (printable(label), printable(file_name(path)), layout),
        picture,
        printable(redact(error or "") or "it has no pixels"),
        tuple(printable(" ".join(redact(note).split())) for note in notes),
        legend,
    )


def dicom_slide_regions(batch: pa.RecordBatch) -> list[tuple[float, ...] | None]:
    """Give the region that covers each row's whole slide. None for a row that is no DICOM slide."""
    facts = zip(texts(batch, "path"), *(values(batch, name) for name in ("format", "depth")), strict=True)
    paths = [path if format == "dicom" and (depth or 1) > 1 else None for path, format, depth in facts]
    if not any(paths):
        return [None] * len(paths)
    files = map(SourceFiles().open, paths, values(batch, "file_bytes"))
    return [_region(file) if file else None for file in files]


def _region(file: File) -> tuple[float, ...] | None:
    with unless_bad():
        if slide := Codecs(CodecSpec()).identify(file).open_slide(file):
            return 0.0, 0.0, float(slide[0].shape[-2]), float(slide[0].shape[-3])
    return None
