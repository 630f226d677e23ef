"""Consume in one way whatever `load`, `read` or `stream` gave."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from rayimg.checks import whole_number
from rayimg.errors import Error
from rayimg.formats.registry import ADDED
from rayimg.progress import progress_bar
from rayimg.sources.streams import all_batches
from rayimg.table.arrays import arrays
from rayimg.table.image import IMAGE, image_column
from rayimg.threads import Pool

Result = TypeVar("Result")
_PIECE_BYTES = 4 << 20


def is_dataset(images: object) -> bool:
    return type(images).__module__.startswith("ray.data") and hasattr(images, "map_batches")


def _is_pandas(images: object) -> bool:
    return hasattr(images, "iloc") and hasattr(images, "columns")


def _arrow(images: Any) -> pa.Table | pa.RecordBatchReader:
    if isinstance(images, pa.Table | pa.RecordBatchReader):
        return images
    if isinstance(images, pa.RecordBatch):
        return pa.Table.from_batches([images])
    if hasattr(images, "__arrow_c_stream__") and hasattr(images, "columns"):  # Polars, DuckDB
        return pa.RecordBatchReader.from_stream(images)
    raise Error(
        f"Expected the result of rayimg.load, read or stream, but got {type(images).__name__}. "
        "Read the images first, as in rayimg.read(folder)."
    )


def column_names(images: Any) -> list[str] | None:
    """List the columns, or give None for an empty Dataset, which may have no schema."""
    if is_dataset(images):
        return images.columns() or None
    return list(images.columns) if _is_pandas(images) else _arrow(images).schema.names


def require_columns(images: Any, names: Sequence[str], purpose: str) -> None:
    present = column_names(images)
    for name in names:
        if present is not None and name not in present:
            advice = ' Read the images with pixels="decoded", the default.' if name == "image" else ""
            raise Error(f"{purpose} needs the column {name!r}, which these rows lack.{advice}")


def region_of(cell: Any) -> tuple[float, ...] | None:
    """Read a cell as left, top, right and bottom, with a front and a back for a volume's.

    A bad row's zeros, or a user's text, give None.
    """
    if not isinstance(cell, list | np.ndarray) or len(cell) not in (4, 6):
        return None
    are_edges = all(isinstance(edge, float) and abs(edge) < 2**31 for edge in cell)
    return tuple(cell) if are_edges and any(cell) else None


def known_rows(images: Any) -> int | None:
    """Give the number of rows, where knowing it costs nothing."""
    return len(images) if isinstance(images, pa.Table | pa.RecordBatch) or _is_pandas(images) else None


def progress(images: Any, wanted: bool | None) -> AbstractContextManager[Callable[[int], object]]:
    """Make a bar of rows. A stream or a Dataset has its own, so by default it gets none."""
    rows = known_rows(images)
    return progress_bar(wanted if rows or wanted is not None else False, rows, "rows")


def record_batches(images: Any, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
    """Give the rows, with those of `columns` that they have."""
    if _is_pandas(images):
        yield from _frame_batches(images, columns)
        return
    batches: Iterable[pa.RecordBatch]
    if is_dataset(images):
        tables = images.iter_batches(batch_size=None, batch_format="pyarrow")
        batches = (batch for table in tables for batch in table.to_batches())
    elif isinstance(images := _arrow(images), pa.Table):
        batches = images.to_batches()
    else:
        batches = all_batches(images)
    for batch in batches:
        yield (
            batch
            if columns is None
            else batch.select([name for name in columns if name in batch.schema.names])
        )


def _frame_batches(frame: Any, columns: Sequence[str] | None) -> Iterator[pa.RecordBatch]:
    """Convert a frame a few rows at a time, since pixels are copied. Cells may be of any form."""
    names = [name for name in frame.columns if columns is None or name in columns]
    cells = {
        name: arrays(frame[name]) for name in names if name == "image" or _is_mask_column(name, frame[name])
    }
    others = {name: _from_pandas(frame[name], columns is not None) for name in names if name not in cells}
    table = pa.table({str(name): column for name, column in others.items() if column is not None})
    if not cells:
        yield from _with_marks(table, frame).to_batches()
        return
    sizes = np.sum([[0 if cell is None else cell.nbytes for cell in part] for part in cells.values()], axis=0)
    ends = np.cumsum(sizes) // (8 * _PIECE_BYTES)
    for start, stop in pairwise(sorted({0, *(np.flatnonzero(np.diff(ends)) + 1).tolist(), len(frame)})):
        part = dict(zip(table.column_names, table.slice(start, stop - start).columns, strict=True))
        pixels = {name: image_column(column[start:stop]) for name, column in cells.items()}
        yield from _with_marks(pa.table(part | pixels), frame).to_batches()


def _with_marks(table: pa.Table, frame: Any) -> pa.Table:
    """Put back the metadata of our fields, which a frame keeps in its `attrs`."""
    marks = frame.attrs.get("rayimg")
    if not isinstance(marks, dict):
        return table
    fields = [
        field.with_metadata(marks[field.name]) if field.name in marks else field for field in table.schema
    ]
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))


def _is_mask_column(name: str, column: Any) -> bool:
    if name != "mask":
        return False
    return str(column.dtype) == IMAGE.extension_name or any(
        set(cell) == {"data", "shape", "dtype"} if isinstance(cell, dict) else getattr(cell, "ndim", 0) > 1
        for cell in column
    )


def _from_pandas(column: Any, is_needed: bool) -> pa.Array | None:
    try:
        return _to_arrow(column)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        if is_needed:
            raise Error(
                f"The column {column.name!r} does not fit Arrow ({error}). Give it one type."
            ) from None
        return None  # a column of the user's own objects need not stop the pixels


def _to_arrow(column: Any) -> pa.Array:
    if column.name == "boxes" and column.dtype == object:  # Arrow takes no cell of two axes
        column = [cell.tolist() if getattr(cell, "ndim", 0) > 1 else cell for cell in column]
    try:
        return pa.array(column, from_pandas=True)
    except OverflowError:  # Python's integers are taken as signed, and a hash is not
        return pa.array(column, pa.uint64(), from_pandas=True)


def head(images: Any, count: int) -> Any:
    """Give the first rows, still on the cluster for a Dataset."""
    if is_dataset(images):
        return images.limit(count)
    if _is_pandas(images):
        return images.head(count)
    kept = []
    for batch in record_batches(images):
        kept.append(batch.slice(0, count))
        if not (count := count - len(kept[-1])):
            break
    return pa.Table.from_batches(kept) if kept else pa.table({})


def map_batches(
    images: Any,
    function: Callable[[pa.RecordBatch], Result],
    threads: int | None = None,
    columns: Sequence[str] | None = None,
) -> Iterator[Result]:
    """Map `function` over a few megabytes of rows at a time, in order, on threads or on the cluster."""
    threads = None if threads is None else whole_number("threads", threads)
    if is_dataset(images):
        from rayimg.ray.dataset import map_blocks

        # With `ADDED`, the workers can decode encoded rows of the user's own formats.
        def each(block: pa.Table, formats: object = ADDED) -> Iterator[Result]:
            return map(function, pieces(block, columns, 1))

        yield from map_blocks(images, each)
        return
    with Pool(threads) as pool:
        yield from pool.map(function, pieces(images, columns, pool.threads))


def pieces(images: Any, columns: Sequence[str] | None, least: int) -> Iterator[pa.RecordBatch]:
    for batch in record_batches(images, columns):
        try:
            weight = batch.nbytes
        except pa.ArrowTypeError:  # older pyarrow cannot weigh the string views that Polars gives
            weight = batch.get_total_buffer_size()
        rows = max(1, len(batch) // max(least, weight // _PIECE_BYTES))
        for start in range(0, len(batch), rows):
            yield batch.slice(start, rows)
