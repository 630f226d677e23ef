"""Look at the first rows."""

from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.api import stream
from rayimg.errors import Error, redact
from rayimg.options import whole_number
from rayimg.outputs.cells import PIXEL_COLUMNS, file_name, pixels, printable, texts
from rayimg.outputs.sheet import ContactSheet, Tile
from rayimg.outputs.thumbnail import thumbnail
from rayimg.table import results

MOST_TILES = 2000
_COLUMNS = (*PIXEL_COLUMNS, "path", "label", "error")
_SOURCE_COLUMNS = ("path", "paths", "label")


def show(images: Any, n: int = 24) -> ContactSheet:
    """A contact sheet of the first `n` rows. It displays in a notebook, and saves as PNG or HTML.

    `images` is the result of `load`, `read`, `stream` or `scan`, or a frame made from one. Rows that hold no
    pixels are read from their `path`. Read with `shuffle=0` to see a fair sample.
    """
    n = min(whole_number("n", n), MOST_TILES + 1)
    present = results.column_names(images)
    if present is None or any(name in present for name in PIXEL_COLUMNS):
        rows = results.head(images, n, _COLUMNS)
    else:
        results.require_columns(images, ["path"], "rayimg.show, given no pixels,")
        rows = _read(results.head(images, n, _SOURCE_COLUMNS))
    tiles = (
        [tile for some in results.map_batches(rows, _tiles, columns=_COLUMNS) for tile in some]
        if rows is not None
        else []
    )
    if len(tiles) > MOST_TILES:
        raise Error(f"A contact sheet holds at most {MOST_TILES:,} images. Pass a smaller n.")
    return ContactSheet(tiles)


def _read(rows: Any) -> pa.RecordBatchReader | None:
    """Here rather than on a cluster, whose workers may not see the files."""
    tables = [
        pa.Table.from_batches([batch])
        for batch in results.record_batches(rows, _SOURCE_COLUMNS)
        if len(batch)
    ]
    if not tables:
        return None
    return stream(
        pa.concat_tables(tables, promote_options="permissive"), 8, on_error="record", progress=False
    )


def _tiles(batch: pa.RecordBatch) -> list[Tile]:
    rows = zip(texts(batch, "path"), texts(batch, "label"), pixels(batch), strict=True)
    return [_tile(path or "", label or "", *content) for path, label, content in rows]


def _tile(path: str, label: str, array: np.ndarray | None, error: str | None) -> Tile:
    layout = "" if array is None else f"{'×'.join(map(str, array.shape))} {array.dtype}"
    picture = thumbnail(array) if array is not None and array.size else None
    captions = printable(label), printable(file_name(path)), layout
    return Tile(printable(redact(path)), captions, picture, printable(error or "it has no pixels"))
