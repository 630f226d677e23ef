"""Add a note to a schema, without which `to_pandas` would round large integers and drop our marks."""

import json
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

_MARK = b"rayimg.exact"
_NULLABLE = {pa.int64(): "Int64", pa.uint64(): "UInt64"}


def would_round(column: pa.Array | pa.ChunkedArray) -> bool:
    """Say whether a column has a null beside an integer that a float cannot hold."""
    if column.type not in _NULLABLE or not 0 < column.null_count < len(column):
        return False
    return max(map(abs, pc.min_max(column).as_py().values())) > 1 << 53


def marked_as_large(field: pa.Field) -> pa.Field:
    """Mark the field of a carried column that pandas would round, for `exact_in_pandas`."""
    return field.with_metadata({**(field.metadata or {}), _MARK: b"1"})


def any_would_round(column: pa.Array | pa.ChunkedArray) -> bool:
    if isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(
        column.type
    ):
        return any_would_round(pc.list_flatten(column))
    if pa.types.is_struct(column.type):
        return any(map(any_would_round, column.flatten()))
    return would_round(column)


def _pandas_type(kind: pa.DataType) -> str | None:
    if pa.types.is_nested(kind):
        with suppress(ImportError):  # then there is no pandas to round them
            from rayimg.table.image_pandas import ExactDtype

            return ExactDtype.name
    return _NULLABLE.get(kind)


def exact_in_pandas(schema: pa.Schema) -> pa.Schema:
    """Have pandas take `phash` and the marked columns as nullable integers. Others keep NumPy's types.

    The fields' marks go into the frame's `attrs`.
    """
    described = [
        {
            "name": field.name,
            "field_name": field.name,
            "pandas_type": str(field.type),
            "numpy_type": name,
            "metadata": None,
        }
        for field in schema
        if (field.name == "phash" or _MARK in (field.metadata or ())) and (name := _pandas_type(field.type))
    ]
    marks = {field.name: own for field in schema if (own := _marks(field))}
    if not (described or marks):
        return schema
    attributes = {"rayimg": marks} if marks else {}
    note = {"index_columns": [], "column_indexes": [], "columns": described, "attributes": attributes}
    return schema.with_metadata({**(schema.metadata or {}), b"pandas": json.dumps(note)})


def _marks(field: pa.Field) -> dict[str, str]:
    pairs = (field.metadata or {}).items()
    return {
        key.decode(): value.decode() for key, value in pairs if key.startswith(b"rayimg") and key != _MARK
    }
