"""This module lists a table in memory, of paths or of pictures. No picture is copied or looked at."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.credentials import column_without_passwords
from rayimg.errors import Error
from rayimg.sources.entries import Entries
from rayimg.sources.listing import labels
from rayimg.sources.listing.listing import BulkyColumn, Listing, ListSpec
from rayimg.sources.listing.table_files import table_names
from rayimg.sources.tables import cells
from rayimg.sources.tables import in_memory as tables
from rayimg.table import columns
from rayimg.table.columns import as_mask
from rayimg.table.grids import grid_note

Resolve = Callable[[pa.ChunkedArray, str | None], Entries]  # from names and their root


def held_entries(
    column: pa.ChunkedArray,
    rows: np.ndarray,
    root: str | None,
    resolve: Resolve,
    shown: pa.Array | None = None,
) -> Entries:
    """Give an entry for each of `rows`. One with a path in place of its bytes is that file's.

    `shown` are the table's own paths for these rows, which outrank those in the cells.
    """
    paths, sizes = pa.nulls(len(rows), pa.string()), np.zeros(len(rows), np.int64)
    if len(rows) and cells.is_encoded(column.type):
        halves = [cells.bytes_and_paths(chunk) for chunk in column.chunks]
        sizes = np.concatenate([cells.lengths(data) for data, _ in halves])[rows]
        paths = pa.concat_arrays([names for _, names in halves]).take(columns.numbers(rows))
    public = column_without_passwords(paths if shown is None else pc.coalesce(shown, paths))
    files = Entries.of_cells(cells.Cells(column), rows, public, sizes.clip(0))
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
    return BulkyColumn(field, Entries.of_cells(cells.Cells(column), rows, no_paths, no_sizes))


def without_bulky(table: pa.Table) -> tuple[pa.Table, dict[str, BulkyColumn]]:
    """Give the table with only the places of its large cells, so that taking rows from it copies none."""
    bulky = {}
    for index, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
        if cells.is_bulky(field.type) and column.get_total_buffer_size() > cells.BULKY_BYTES * len(table):
            bulky[field.name] = held_column(field, column, np.arange(len(table)))
            table = table.set_column(index, field.name, columns.numbers(np.arange(len(table))))
    return table, bulky


# From paths, and whether their folders label them, to their listing and each file's row in the table.
ListPaths = Callable[[pa.ChunkedArray, bool], tuple[Listing, np.ndarray]]


def list_table(
    source: tables.SourceTable, spec: ListSpec, root: str | None, list_paths: ListPaths, resolve: Resolve
) -> Listing:
    table = tables.with_our_spelling(
        source.table, source.shown, (spec.column, spec.paired_column, spec.wanted_column)
    )
    column = tables.picture_column(table, spec.column) or _rows_of_files(table)
    if column is None:
        raise Error(f"{source.shown}: {tables.no_picture_column(table.schema, spec.column)}.")
    table = table if column == "label" else tables.without_picture_labels(table, spec.paired_column)
    noted = labels.noted_classes(source.table.schema)
    table, class_names = labels.with_class_names(table, labels.class_names(table.schema))
    rows = np.arange(len(table)) if source.order is None else source.order
    is_embedded, pictures = tables.holds_pictures(table.schema, column), table[column]
    if is_embedded and spec.cuts_regions:
        table = tables.without_used_regions(table)
    if not is_embedded and column != "path":
        table = tables.set_aside(table, "path")
    # Nulls take the pictures' place, since a table with no columns has no length.
    table = table.set_column(table.schema.get_field_index(column), column, pa.nulls(len(table)))
    table, bulky = without_bulky(table)
    table = tables.take(tables.standardise(table, by_kind=column != "path"), rows)
    if is_embedded:
        shown = columns.joined(table["path"]) if "path" in table.column_names else None
        files = held_entries(pictures, rows, root, resolve, shown)
        listing = Listing.unlabelled(files, source.shown, root)
    else:
        paths = tables.as_paths(pictures, f"{source.shown}: its column {column!r}")
        paths = paths if source.order is None else paths.take(columns.numbers(rows))
        listing, rows = list_paths(paths, "label" not in table.column_names)
        table = tables.take(table, rows)
    # Rows such as train.parquet#17 bring the columns that the table lacks.
    brought = listing.carried
    for field, values in () if brought is None else zip(brought.schema, brought.columns, strict=True):
        if (name := field.name) not in table.column_names:
            table = table.append_column(field, values)
            bulky |= {name: listing.bulky[name]} if name in listing.bulky else {}
    listing, table = replace(listing, bulky=bulky, has_own_pixels=is_embedded), table.drop_columns(column)
    listing = replace(listing, grid=grid_note(source.table.schema) if column == "image" else None)
    class_names = class_names or labels.if_true_of(table, noted)
    return labels.with_columns_of(table, listing, class_names, spec.classes, source.is_part)


def _rows_of_files(table: pa.Table) -> str | None:
    """A scan of table files has only `path`. Then `column` is meant for the files that it names."""
    has_paths = "path" in table.column_names and table["path"].type == pa.string()
    return "path" if has_paths and table_names(columns.joined(table["path"][:64]))[1].any() else None
