"""How a column comes in a batch: as one array, as a list of arrays, or as a list of Python's values."""

from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.table.arrays import arrays
from rayimg.table.columns import as_mask
from rayimg.table.pandas_note import would_round

Values = np.ndarray | list[Any]


def values_of(column: pa.Array) -> Values:
    """Give numbers, and fixed-size lists of them, as an array that may be written to. A null is NaN.

    Integers that a float would round come as a list, with None for a null.
    """
    if isinstance(tensor := column.type, pa.FixedShapeTensorType):
        if not isinstance(flat := values_of(column.storage), np.ndarray):
            return flat
        axes = [1 + axis for axis in tensor.permutation or range(len(tensor.shape))]
        return np.ascontiguousarray(flat.reshape(len(column), *tensor.shape).transpose(0, *axes))
    present, shape = column.drop_null(), [len(column) - column.null_count]
    while pa.types.is_fixed_size_list(present.type):
        shape.append(present.type.list_size)
        present = present.values.slice(present.offset * shape[-1], len(present) * shape[-1])
    kind = present.type
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        return column.to_pylist()
    if (column.null_count or present.null_count) and would_round(
        pa.concat_arrays([present, pa.nulls(1, kind)])
    ):
        return column.to_pylist()
    return _with_nulls(_numbers(present, np.nan).reshape(shape), column, np.nan)


def ids_of(column: pa.Array) -> np.ndarray:
    """Give whole numbers as int64, with −1 for a null."""
    return _numbers(column.cast(pa.int64()), -1)


def boxes_of(column: pa.Array) -> list[np.ndarray]:
    return _by_row(column.flatten().flatten().to_numpy().reshape(-1, 4).copy(), column)


def box_ids_of(column: pa.Array) -> list[np.ndarray]:
    return _by_row(ids_of(column.flatten()), column)


def box_masks_of(column: pa.Array) -> list[np.ndarray]:
    """Give masks that have a channel for each box as (n, H, W)."""
    return [np.moveaxis(np.asarray(one), -1, 0).copy() for one in arrays(column)]


def holds_box_ids(kind: pa.DataType) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    return is_list and (pa.types.is_integer(kind.value_type) or pa.types.is_null(kind.value_type))


def _by_row(items: np.ndarray, column: pa.Array) -> list[np.ndarray]:
    return np.split(items, column.value_lengths().fill_null(0).to_numpy().cumsum())[:-1]


def _numbers(column: pa.Array, null: float) -> np.ndarray:
    present = column.drop_null()
    values = as_mask(present) if pa.types.is_boolean(column.type) else np.from_dlpack(present)
    return _with_nulls(values.copy(), column, null)


def _with_nulls(values: np.ndarray, column: pa.Array, null: float) -> np.ndarray:
    if not column.null_count:
        return values
    filled = np.full((len(column), *values.shape[1:]), null)
    filled[as_mask(column.is_valid())] = values
    return filled
