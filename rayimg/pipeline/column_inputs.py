"""An input from a column of the source table."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from rayimg.errors import Error
from rayimg.pipeline.carried import bulky_cells
from rayimg.pipeline.samples import Files, Input, SampleTable
from rayimg.pipeline.steps import Context
from rayimg.sources.cells import is_embedded
from rayimg.sources.held import held_entries


def column_input(table: SampleTable, name: str, context: Context) -> tuple[SampleTable, Input] | None:
    """The table, less the column if it holds pictures, and the input. None if there is no such column."""
    present = [] if table.carried is None else table.carried.column_names
    if name == "label" and "source_label" in present:  # where the listing put masks of that name
        name = "source_label"
    if table.carried is None or name not in present:
        return None
    column, listing, resolve = table.carried[name], context.listing, context.lister.entries
    kind = listing.bulky[name].field.type if name in listing.bulky else column.type
    if is_embedded(kind):
        rest = replace(table, carried=table.carried.drop_columns(name))
        if name in listing.bulky:
            return rest, Files(bulky_cells(table.carried, name, listing))
        return rest, Files(held_entries(column, np.arange(len(table)), listing.root, resolve))
    if name in listing.bulky or pa.types.is_nested(kind):
        raise Error(f"The column {name!r} holds {kind}, not paths, bytes or pixels.")
    return table, Files(resolve(column, listing.root))
