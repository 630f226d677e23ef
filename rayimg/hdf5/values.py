"""A table's columns as arrays that HDF5, PyTables and R can hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.credentials import column_without_secrets
from rayimg.errors import Error
from rayimg.sources.tables.cells import is_text

LONGEST_TEXT = 1 << 15  # bytes; every row of a column is as wide as its longest


@dataclass(frozen=True)
class Values:
    """One column, a row for each patch."""

    missing: np.ndarray  # which rows are null, or hold a null
    array: np.ndarray | None  # numbers, or objects that are UTF-8 bytes; None if nulls alone hide the type


def fill_value(dtype: np.dtype) -> Any:
    """What stands for a null."""
    return {"f": np.nan, "i": -1, "u": 0, "b": False}.get(dtype.kind, b"")


def check_names(columns: Any) -> tuple[str, ...]:
    if columns is None:
        return ()
    names = [columns] if isinstance(columns, str) else columns
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise Error(f'columns must be a list of column names, such as ["patient"], not {columns!r}.')
    for name in names:
        if name in ("image", "mask"):
            raise Error(f"The column {name!r} is cut into patches without being asked. Drop it from columns.")
        if name in ("", ".") or "/" in name or "\0" in name:
            raise Error(f"An HDF5 node cannot be named {name!r}. Rename that column.")
    return tuple(dict.fromkeys(names))


def to_values(column: pa.Array, counts: np.ndarray, what: str) -> Values:
    """Each row of `column`, as many times as `counts` says. `what` names it in messages."""
    cells = [
        cell for cell, count in zip(column_without_secrets(column).to_pylist(), counts, strict=True) if count
    ]
    rows = np.repeat(np.arange(len(cells)), counts[counts > 0])
    missing = np.array([cell is None for cell in cells], bool)
    kind, shape = _element_type(column.type)
    if not shape and is_text(kind):
        array = np.array([_encoded(cell or "", what) for cell in cells], object)
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        if missing.all() and None in shape:
            return Values(missing[rows], None)
        array = _numbers(cells, missing, np.dtype(kind.to_pandas_dtype()), shape, what)
    elif pa.types.is_null(kind):
        return Values(np.ones(len(rows), bool), None)
    else:
        raise Error(
            f"{what} is of type {column.type}. A store keeps numbers, booleans, text, and lists of numbers "
            "that are all of one length. Cast it to one of those."
        )
    return Values(missing[rows], array[rows])


def _element_type(kind: pa.DataType) -> tuple[pa.DataType, tuple[int | None, ...]]:
    """With the length of each level of lists, where the type gives it. pandas and Ray lose fixed lengths."""
    if pa.types.is_dictionary(kind):
        return _element_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType) and hasattr(kind.storage_type, "value_type"):  # a tensor
        return _element_type(kind.storage_type)[0], (None,)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(kind):
        element, shape = _element_type(kind.value_type)
        return element, (getattr(kind, "list_size", None), *shape)
    return kind, ()


def _encoded(text: str, what: str) -> bytes:
    data = text.encode()
    if b"\0" in data or len(data) >= LONGEST_TEXT:
        raise Error(
            f"{what} has a text, {text[:30]!r}, with a zero byte or of {LONGEST_TEXT:,} bytes or more. "
            "Shorten it, or leave the column out."
        )
    return data


def _numbers(cells: list[Any], missing: np.ndarray, dtype: np.dtype, shape: Any, what: str) -> np.ndarray:
    """Also marks in `missing` the lists that hold a null."""
    present = [np.array(cell, object) for cell in cells if cell is not None]
    shapes = {cell.shape for cell in present} or {shape}
    is_ragged = any(isinstance(value, list) for cell in present for value in cell.flat)
    if len(shapes) > 1 or is_ragged or 0 in (shape := shapes.pop()):
        raise Error(f"{what} has lists of unlike lengths, or empty ones. Pad them, or leave the column out.")
    objects = np.full((len(cells), *shape), None, object)
    if present:
        objects[~missing] = np.stack(present)
    nulls = np.equal(objects, np.array(None))
    missing |= nulls.any(axis=tuple(range(1, nulls.ndim)))
    objects[nulls] = fill_value(dtype)
    return objects.astype(dtype)
