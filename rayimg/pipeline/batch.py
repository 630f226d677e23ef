"""One record batch in the making: every thread decodes into its one buffer, then the columns are built."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg import columns
from rayimg.engines.threads import Pool
from rayimg.errors import describe
from rayimg.options import Options
from rayimg.pipeline.render import render_run
from rayimg.pipeline.rows import Row
from rayimg.sources.listing import Listing
from rayimg.table.image import dtype_name, image_column, packed_column
from rayimg.table.schema import GEOMETRY

# A run is long enough to repay handing it to a thread, and short enough that threads end together.
_RUN_BYTES = (1 << 18, 6 << 20)


class Batch:
    def __init__(self, rows: list[Row], options: Options, pool: Pool) -> None:
        self.rows, self._options = rows, options
        self.runs: list[Future[None]] = []
        if not options.reads_whole_files:
            return
        self._starts = columns.offsets(_lengths(rows, options))
        # Arrow's pool reuses memory, whose first touch would cost half as much as decoding into it.
        self._buffer = pa.allocate_buffer(int(self._starts[-1]))
        view, starts = memoryview(self._buffer).cast("B"), self._starts.tolist()
        for start, stop in pairwise(_cuts(rows, options, pool.threads)):
            self.runs.append(
                pool.submit(render_run, rows[start:stop], starts[start : stop + 1], view, options, pool)
            )

    def wait(self) -> None:
        for run in reversed(self.runs):  # the last one first, so that this thread wakes only once or twice
            run.result()

    def record_batch(self, rows: list[Row], listing: Listing, schema: pa.Schema) -> pa.RecordBatch:
        """The columns in `schema`, for `rows`: this batch's, less any that were dropped."""
        first, count = rows[0].index, len(rows)
        if rows[-1].index - first + 1 == count:
            choose: Callable[[Any], Any] = lambda column: column.slice(first, count)  # noqa: E731
        else:
            places = columns.numbers([row.index - first for row in rows])
            choose = lambda column: column.slice(first, rows[-1].index - first + 1).take(places)  # noqa: E731
        described = _header_columns(rows)
        arrays = []
        for field in schema:
            if field.name in described:
                array = described[field.name]
            elif field.name in ("id", "path", "label", "label_id"):
                array = _joined(choose(listing.rows[field.name]))
            elif listing.carried is not None and field.name in listing.carried.column_names:
                array = _joined(choose(listing.carried[field.name]))
            elif field.name in ("image", "bytes"):
                array = self._pixels(rows)
            elif field.name == "paths":
                slices = choose(listing.rows["slices"]).to_pylist()
                paths = [[entry["path"] for entry in entries] for entries in slices]
                is_dicom = [
                    len(names) > 1 or _value(row, "series_uid")
                    for row, names in zip(rows, paths, strict=True)
                ]
                array = pa.array(
                    [names if ours else None for names, ours in zip(paths, is_dicom, strict=True)], field.type
                )
            else:
                array = pa.array([_value(row, field.name) for row in rows], field.type)
            arrays.append(array)
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    def _pixels(self, rows: list[Row]) -> pa.Array:
        options = self._options
        if options.transform and options.pixels == "decoded":
            return image_column([None if row.error else row.image for row in rows])
        buffer, starts = self._buffer, self._starts
        lengths = _lengths(rows, options)
        if len(rows) < len(self.rows) or sum(lengths) < len(buffer):  # leave no half-written pixels behind
            spans = zip(self.rows, pairwise(starts.tolist()), strict=True)
            buffer = pa.py_buffer(
                b"".join(buffer[start:stop] for row, (start, stop) in spans if not row.error)
            )
            starts = columns.offsets(lengths)
        if options.pixels == "decoded":
            return packed_column(buffer, starts, [None if row.error else row.plan.layout for row in rows])
        mask = columns.validity(np.array([not row.error for row in rows]))
        return pa.Array.from_buffers(pa.large_binary(), len(rows), [mask, pa.py_buffer(starts), buffer])


def _lengths(rows: list[Row], options: Options) -> list[Any]:
    """How many bytes of the buffer each row takes."""
    if options.pixels == "encoded":
        return [0 if row.error else row.size for row in rows]
    if options.pixels == "decoded" and not options.transform:
        return [0 if row.error else row.plan.nbytes for row in rows]
    return [0] * len(rows)


def _cuts(rows: list[Row], options: Options, threads: int) -> list[int]:
    """Where to cut `rows` into runs of about equal work."""
    decodes = options.decodes
    done = np.cumsum([0 if row.error else row.size + row.plan.cost for row in rows])
    total = int(done[-1])
    if options.transform:  # its cost is unknown, and may dwarf the rest
        count = 2 * threads
    else:
        count = max(1, -(-total // _RUN_BYTES[1]), min(threads if decodes else 1, total // _RUN_BYTES[0]))
    ends = np.searchsorted(done, np.arange(1, min(count, len(rows))) * (total / min(count, len(rows)))) + 1
    return sorted({0, *ends.tolist(), len(rows)})


def _joined(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _header_columns(rows: list[Row]) -> dict[str, pa.Array]:
    headers = [row.header for row in rows]
    errors = [row.error and describe(row.error) for row in rows]
    return {
        **_described([header and (header.format, header.shape, header.dtype) for header in headers]),
        "file_bytes": columns.numbers([row.size for row in rows]),
        "error": columns.strings(errors) if any(errors) else pa.nulls(len(rows), pa.string()),
    }


@columns.shared_when_alike
def _described(headers: Sequence[tuple[str, tuple[int, ...], np.dtype] | None]) -> dict[str, pa.Array]:
    formats, shapes, dtypes = zip(*(header or (None, (0,) * 4, None) for header in headers), strict=True)
    sizes = {
        "width": [shape[-2] for shape in shapes],
        "height": [shape[-3] for shape in shapes],
        "depth": [shape[-4] if len(shape) > 3 else 1 for shape in shapes],
        "channels": [shape[-1] for shape in shapes],
    }
    described = {
        "format": columns.strings(formats),
        "dtype": columns.strings([None if dtype is None else dtype_name(dtype) for dtype in dtypes]),
    }
    for name, values in sizes.items():  # a refused header may claim more than the column holds
        described[name] = columns.numbers([size if 0 < size < 1 << 31 else None for size in values], np.int32)
    return described


def _value(row: Row, name: str) -> Any:
    """A hash, a part of the geometry, or a tag."""
    if name in ("sha256", "phash"):
        return getattr(row, name)
    if name in (*GEOMETRY, "positions"):
        return getattr(row.plan and row.plan.geometry, name, None) if _keeps_its_grid(row) else None
    if row.header is None:
        return None
    if name == "series_uid":
        from rayimg.medical.series import series_uid

        return series_uid(row.header)
    return (row.header.tags or {}).get(name)


def _keeps_its_grid(row: Row) -> bool:
    """A `transform` may change the channels. After any other change of shape the geometry would be false."""
    return row.image is None or row.plan.layout[0][:-1] in (row.image.shape, row.image.shape[:-1])
