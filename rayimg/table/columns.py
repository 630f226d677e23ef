"""Build Arrow arrays straight from buffers.

`pyarrow.array` imports pandas, which alone takes several times longer than reading a small folder.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.table.schema import region_type

Built = TypeVar("Built")
CLASSES_KEY = b"rayimg.classes"  # in a schema's metadata: the name of each label_id, as JSON


def shared_when_alike(build: Callable[[Sequence[Any]], Built]) -> Callable[[Sequence[Any]], Built]:
    """Reuse what `build` made of a list of equal values. Often a whole data set has one shape and format."""

    @lru_cache(4)
    def repeated(value: Any, count: int) -> Built:
        return build([value] * count)

    def build_or_reuse(values: Sequence[Any]) -> Built:
        alike = len(values) and values[-1] == values[0] and values.count(values[0]) == len(values)
        return repeated(values[0], len(values)) if alike else build(values)

    return build_or_reuse


def validity(present: np.ndarray) -> pa.Buffer | None:
    return None if present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))


def offsets(lengths: np.ndarray | Sequence[int], dtype: type = np.int64) -> np.ndarray:
    result: np.ndarray = np.zeros(len(lengths) + 1, dtype)
    np.cumsum(lengths, out=result[1:])
    return result


def numbers(values: np.ndarray | Sequence[float | None], dtype: type = np.int64) -> pa.Array:
    """Make an array of numbers. None becomes null."""
    mask = None
    try:
        array: np.ndarray = np.ascontiguousarray(values, dtype)
    except TypeError:
        mask = validity(np.array([value is not None for value in values]))
        array = np.array([value or 0 for value in values], dtype)
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), len(array), [mask, pa.py_buffer(array)])


def strings(values: Sequence[Any], large: bool = False) -> pa.Array:
    """Make an array of text. None becomes null, and a name's bytes that are not UTF-8 become escapes."""
    kind, width = (pa.large_string(), np.int64) if large else (pa.string(), np.int32)
    try:
        text = "".join(values)
    except TypeError:
        text = None
    if text is not None and text.isascii():
        return _variable(kind, width, None, values, text.encode())
    encoded = [value and printable(value).encode() for value in values]
    return binaries([b"" if value == "" else value for value in encoded], kind, width)


def joined(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def take(table: pa.Table, indices: np.ndarray) -> pa.Table:
    """Copy some rows. Arrow joins all chunks before it takes, so it is given only those in reach."""
    first, last = (indices.min(), indices.max()) if len(indices) else (0, 0)
    return table.slice(first, last + 1 - first).take(numbers(indices - first))


def printable(name: str) -> str:
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def binaries(
    values: Sequence[bytes | None], kind: pa.DataType | None = None, width: type = np.int64
) -> pa.Array:
    mask = validity(np.array([value is not None for value in values], bool))
    filled = [value or b"" for value in values]
    return _variable(kind or pa.large_binary(), width, mask, filled, b"".join(filled))


def _variable(
    kind: pa.DataType, width: type, mask: pa.Buffer | None, values: Sequence, data: bytes
) -> pa.Array:
    starts = offsets(np.fromiter(map(len, values), np.int64, len(values)), width)
    return pa.Array.from_buffers(kind, len(values), [mask, pa.py_buffer(starts), pa.py_buffer(data)])


def places_by_key(keys: np.ndarray) -> list[np.ndarray]:
    """Give the places of each distinct key, in their own order."""
    order = keys.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def as_mask(flags: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Convert Arrow's booleans to NumPy's, with null as False. `to_numpy` would import pandas."""
    mask = np.zeros(len(flags), bool)
    if len(flags):
        mask[np.asarray(np.from_dlpack(pc.indices_nonzero(flags)), np.intp)] = True
    return mask


def as_floats(values: pa.Array) -> np.ndarray:
    """Convert Arrow's floats to NumPy's, with NaN for a null."""
    found = np.full(len(values), np.nan)
    if values.null_count < len(values):
        found[as_mask(values.is_valid())] = np.from_dlpack(values.drop_null())
    return found


def region_column(edges: np.ndarray) -> pa.Array:
    """Make the column `region`. It has no nulls, which Arrow could not read back from Parquet."""
    values = numbers(edges.ravel(), np.float64)
    return pa.Array.from_buffers(region_type(edges.shape[1] // 2), len(edges), [None], children=[values])


def edges_of(column: pa.ChunkedArray) -> np.ndarray:
    """Read `region` as (rows, 4) or (rows, 6), with zeros for a null. Other rows raise Arrow's error."""
    present = column.drop_null()
    first = present[0].as_py() if len(present) else None
    count = len(first) if isinstance(first, list) else getattr(column.type, "list_size", 4)
    axes = 3 if count == 6 else 2
    edges = np.zeros((len(column), 2 * axes))
    values = as_floats(joined(present.cast(region_type(axes))).flatten())
    edges[as_mask(column.is_valid())] = values.reshape(-1, 2 * axes)
    return edges


def text_lists(rows: Sequence[Sequence[str | None] | None]) -> pa.Array:
    starts = offsets([len(row or ()) for row in rows], np.int32)
    present = validity(np.array([row is not None for row in rows]))
    values = strings([text for row in rows for text in row or ()])
    return pa.Array.from_buffers(
        pa.list_(pa.string()), len(rows), [present, pa.py_buffer(starts)], children=[values]
    )
