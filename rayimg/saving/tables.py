"""Write rows as Parquet, and fit new rows to the columns of earlier ones so that all open together."""

from collections.abc import Collection, Iterable
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import Error
from rayimg.results.cells import public
from rayimg.results.meaning import MEANING_COLUMNS
from rayimg.table.schema import FRAME_KEY, GRID_KEY

# A file has one of each for all its rows. With what a missing one stands for: Ray may have dropped a frame.
_MARKS = {FRAME_KEY: None, GRID_KEY: b"{}"}


def other_columns(place: str, difference: str) -> Error:
    return Error(
        f"{place} holds rows with other columns, so they would not open together: {difference}. "
        "Give these rows the same columns and types, or write them to another place."
    )


def check_names(new: Collection[str], old: Collection[str], place: str) -> None:
    """Refuse other columns. Older packs have no `MEANING_COLUMNS`, so either side may lack those."""
    sides = {"only the new rows have": (new, old), "the new rows lack": (old, new)}
    differences = [
        f"{words} {', '.join(names)}"
        for words, (these, those) in sides.items()
        if (names := [name for name in these if name not in those and name not in MEANING_COLUMNS])
    ]
    if differences:
        raise other_columns(place, ", and ".join(differences))


def conformed(batch: pa.RecordBatch, schema: pa.Schema, place: str) -> pa.RecordBatch:
    """Give the rows with the columns and types of `schema`. No value may change."""
    for field in batch.schema:
        old = (schema.field(field.name).metadata or {}) if field.name in schema.names else {}
        new = field.metadata or {}
        if any(key in old and new.get(key, absent or old[key]) != old[key] for key, absent in _MARKS.items()):
            raise other_columns(place, f"{field.name} was read with another size, fit or grid there")
    if batch.schema == schema:
        return batch
    check_names(batch.schema.names, schema.names, place)
    arrays = []
    for field in schema:
        column = batch[field.name] if field.name in batch.schema.names else pa.nulls(len(batch))
        if (cast := _cast(column, field.type)) is None:
            raise other_columns(place, f"{field.name} is {field.type} there, and {column.type} here")
        arrays.append(cast)
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array | None:
    if column.type == kind:
        return column
    if pa.types.is_floating(column.type) and pa.types.is_integer(kind):  # pandas makes NaN of their nulls
        column = pc.if_else(pc.is_nan(column), None, column)
    if column.null_count and pa.types.is_fixed_size_list(kind):  # Arrow could not read it back
        return None
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    new, old = leaf(column.type), leaf(kind)
    # Arrow checks these casts. It would turn a number into text, or round a float, without a word.
    is_number = pa.types.is_integer(new) or pa.types.is_floating(new)
    if new not in (old, pa.null()) and not (is_number and (pa.types.is_integer(old) or old == pa.float64())):
        return None
    try:
        return column.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def leaf(kind: pa.DataType) -> pa.DataType:
    """Give the type that lies inside all of a type's lists."""
    return leaf(kind.value_type) if hasattr(kind, "value_type") else kind


def write_parquet(stream: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> tuple[int, int]:
    """Write one Parquet file. Give the number of rows, and of those that have an `error`."""
    import pyarrow.parquet as pq

    rows = bad = 0
    # Dictionaries and statistics of pixels cost time and save nothing.
    small = [name for name in schema.names if name not in ("image", "bytes")]
    settings = {"compression": "zstd", "use_dictionary": small, "write_statistics": small}
    with pq.ParquetWriter(stream, schema, **settings) as writer:
        for batch in batches:
            writer.write_batch(public(batch))
            rows, bad = rows + len(batch), bad + len(batch) - batch["error"].null_count
    return rows, bad
