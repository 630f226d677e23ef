"""Entries for the pictures in a table that is in memory. None of them is copied or looked at."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.credentials import column_without_passwords
from rayimg.sources.entries import Entries, as_mask
from rayimg.sources.listing.listing import BulkyColumn
from rayimg.sources.tables import cells
from rayimg.table import columns

Resolve = Callable[[pa.ChunkedArray, str | None], Entries]  # from names and their root


def held_entries(
    column: pa.ChunkedArray,
    rows: np.ndarray,
    root: str | None,
    resolve: Resolve,
    shown: pa.Array | None = None,
) -> Entries:
    """An entry for each of `rows`. One with a path in place of its bytes is that file's.

    `shown` are the table's own paths for these rows, which outrank those in the cells.
    """
    paths, sizes = pa.nulls(len(rows), pa.string()), np.zeros(len(rows), np.int64)
    if len(rows) and cells.is_encoded(column.type):
        halves = [cells.bytes_and_paths(chunk) for chunk in column.chunks]
        sizes = np.concatenate([cells.lengths(data) for data, _ in halves])[rows]
        paths = pa.concat_arrays([names for _, names in halves]).take(columns.numbers(rows))
    public = column_without_passwords(paths if shown is None else pc.coalesce(shown, paths))
    files = Entries.of_cells(column, rows, public, sizes.clip(0))
    named = np.flatnonzero((sizes < 0) & as_mask(paths.is_valid()))
    if not len(named):
        return files
    found = resolve(pa.chunked_array([paths.take(columns.numbers(named))]), root)
    if len(named) == len(rows):
        return found
    chosen = np.arange(len(rows))
    chosen[named] = len(rows) + np.arange(len(named))
    return Entries.concat([files, found]).take(chosen)


def held_column(field: pa.Field, column: pa.ChunkedArray, rows: np.ndarray) -> BulkyColumn:
    no_paths, no_sizes = pa.nulls(len(rows), pa.string()), np.zeros(len(rows), np.int64)
    return BulkyColumn(field, Entries.of_cells(column, rows, no_paths, no_sizes))


def without_bulky(table: pa.Table) -> tuple[pa.Table, dict[str, BulkyColumn]]:
    """The table with only the places of its large cells, so that taking rows from it copies none."""
    bulky = {}
    for index, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
        if cells.is_bulky(field.type) and column.get_total_buffer_size() > cells.BULKY_BYTES * len(table):
            bulky[field.name] = held_column(field, column, np.arange(len(table)))
            table = table.set_column(index, field.name, columns.numbers(np.arange(len(table))))
    return table, bulky
