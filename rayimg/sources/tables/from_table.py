"""The listing of a table that is in memory, whether it holds paths or the pictures themselves."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from rayimg.errors import Error
from rayimg.sources.listing.listing import Listing, ListSpec
from rayimg.sources.tables import held_cells as held
from rayimg.sources.tables import in_memory as tables
from rayimg.sources.tables import labels as table_labels
from rayimg.sources.tables.search import table_names
from rayimg.table import columns

# From paths, and whether their folders label them, to their listing and each file's row in the table.
ListPaths = Callable[[pa.ChunkedArray, bool], tuple[Listing, np.ndarray]]


def list_table(
    source: tables.SourceTable, spec: ListSpec, root: str | None, list_paths: ListPaths, resolve: held.Resolve
) -> Listing:
    table = tables.with_our_spelling(
        source.table, source.shown, (spec.column, spec.paired_column, spec.wanted_column)
    )
    column = tables.picture_column(table, spec.column) or _rows_of_files(table)
    if column is None:
        raise Error(f"{source.shown}: {tables.no_picture_column(table.schema, spec.column)}.")
    table = table if column == "label" else tables.without_label_masks(table, spec.paired_column)
    noted = table_labels.noted_classes(source.table.schema)
    table, class_names = table_labels.with_class_names(table, table_labels.class_names(table.schema))
    rows = np.arange(len(table)) if source.order is None else source.order
    is_embedded, pictures = tables.holds_pictures(table.schema, column), table[column]
    if is_embedded and spec.cuts_regions:
        table = tables.without_used_regions(table)
    if not is_embedded and column != "path":
        table = tables.set_aside(table, "path")
    # Nulls take the pictures' place, since a table with no columns has no length.
    table = table.set_column(table.schema.get_field_index(column), column, pa.nulls(len(table)))
    table, bulky = held.without_bulky(table)
    table = tables.take(tables.standardise(table, by_kind=column != "path"), rows)
    if is_embedded:
        shown = columns.joined(table["path"]) if "path" in table.column_names else None
        files = held.held_entries(pictures, rows, root, resolve, shown)
        listing = Listing.unlabelled(files, source.shown, root)
    else:
        paths = tables.as_paths(pictures, f"{source.shown}: its column {column!r}")
        paths = paths if source.order is None else paths.take(columns.numbers(rows))
        listing, rows = list_paths(paths, "label" not in table.column_names)
        table = tables.take(table, rows)
    # Rows such as train.parquet#17 bring the masks and boxes that the table lacks.
    brought = listing.carried
    for field, cells in () if brought is None else zip(brought.schema, brought.columns, strict=True):
        if (name := field.name) not in table.column_names:
            table = table.append_column(field, cells)
            bulky |= {name: listing.bulky[name]} if name in listing.bulky else {}
    listing, table = replace(listing, bulky=bulky, has_own_pixels=is_embedded), table.drop_columns(column)
    class_names = class_names or table_labels.if_true_of(table, noted)
    return table_labels.with_columns_of(table, listing, class_names, spec.classes, source.is_part)


def _rows_of_files(table: pa.Table) -> str | None:
    """A scan of table files has only `path`. Then `column` is meant for the files that it names."""
    has_paths = "path" in table.column_names and table["path"].type == pa.string()
    return "path" if has_paths and table_names(columns.joined(table["path"][:64]))[1].any() else None
