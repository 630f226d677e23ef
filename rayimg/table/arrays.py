"""Convert between NumPy arrays and the cells of an image column, and stack them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from itertools import chain, combinations
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.errors import Error
from rayimg.table import columns

STORAGE = pa.struct(
    [("data", pa.large_binary()), ("shape", pa.large_list(pa.int32())), ("dtype", pa.large_string())]
)
Layout = tuple[tuple[int, ...], np.dtype]


@cache
def dtype_name(dtype: np.dtype) -> str:
    return dtype.name  # NumPy works the name out in Python each time


@lru_cache(64)
def _named_dtype(name: str) -> np.dtype:
    dtype = np.dtype(name)
    if dtype.kind not in "biufc":
        raise TypeError(f"{name} is not numeric")
    return dtype


def cell_view(data: Any, shape: Any, dtype: str) -> np.ndarray:
    try:
        array = np.frombuffer(data, _named_dtype(dtype)).reshape(shape)
    except (TypeError, ValueError) as error:
        raise Error(f"An image cell is damaged ({error}). Read its file again.") from error
    array.flags.writeable = False
    return array


def object_array(items: Sequence[np.ndarray | None]) -> np.ndarray:
    return np.fromiter(items, object, len(items))


def packed_storage(data: pa.Buffer, starts: np.ndarray, layouts: Sequence[Layout | None]) -> pa.Array:
    mask, shapes, dtypes = _layout_columns(layouts)
    pixels = pa.Array.from_buffers(pa.large_binary(), len(layouts), [None, pa.py_buffer(starts), data])
    storage = pa.Array.from_buffers(STORAGE, len(layouts), [mask], children=[pixels, shapes, dtypes])
    return storage


@columns.shared_when_alike
def _layout_columns(layouts: Sequence[Layout | None]) -> tuple[pa.Buffer | None, pa.Array, pa.Array]:
    count = len(layouts)
    shapes = [layout[0] if layout else () for layout in layouts]
    starts = columns.offsets(list(map(len, shapes)))
    extents = columns.numbers(np.fromiter(chain.from_iterable(shapes), np.int32), np.int32)
    return (
        columns.validity(np.fromiter(map(bool, layouts), bool, count)),
        pa.Array.from_buffers(STORAGE[1].type, count, [None, pa.py_buffer(starts)], children=[extents]),
        columns.strings([dtype_name(layout[1]) if layout else "" for layout in layouts], large=True),
    )


def image_storage(images: Sequence[np.ndarray | None]) -> pa.Array:
    starts = columns.offsets([0 if image is None else image.nbytes for image in images])
    data = pa.allocate_buffer(int(starts[-1]))
    layouts = [None if image is None else (image.shape, image.dtype.newbyteorder("=")) for image in images]
    for image, layout, start in zip(images, layouts, starts.tolist(), strict=False):
        if layout:
            np.ndarray(*layout, data, start)[...] = image
    return packed_storage(data, starts, layouts)


def arrays(column: Any, copy: bool = False) -> list[np.ndarray | None]:
    """List an image column's rows as arrays, with None for a null. They are read-only, unless `copy`.

    Use this where the images differ in size. The column may be from pyarrow, Ray, pandas, Polars or DuckDB.

    >>> images = rayimg.arrays(rayimg.read("photos")["image"])
    >>> len(images), images[0].ndim
    (48, 3)
    """
    images = [image for part in _parts(column) for image in _rows(part)]
    return [None if image is None else image.copy() for image in images] if copy else images


def to_numpy(column: Any, copy: bool = False) -> np.ndarray:
    """Stack an image column, whose rows must agree in shape, in a type that holds all their values.

    The column may be from pyarrow, Ray, pandas, Polars or DuckDB. The result may be a read-only view, unless
    `copy`.

    >>> rayimg.to_numpy(rayimg.read("photos", size=64, mode="RGB")["image"]).shape
    (48, 64, 64, 3)
    """
    parts = _parts(column)
    if len(parts) == 1 and isinstance(parts[0], pa.StructArray):
        stacked = stacked_view(parts[0])
        if stacked is not None:
            return stacked.copy() if copy else stacked
    rows = [image for part in parts for image in _rows(part)]
    images = [image for image in rows if image is not None]
    if len(images) < len(rows):
        raise Error('Some rows have no pixels. Drop those with an `error`, or read with on_error="skip".')
    kinds = list(dict.fromkeys((image.shape, image.dtype) for image in images))
    if len({shape for shape, _ in kinds}) > 1 or (kinds and common_type([one for _, one in kinds]) is None):
        first, second = next(pair for pair in combinations(kinds, 2) if way_to_stack(*pair))
        raise Error(
            f"The rows differ, such as {first[0]} {first[1]} and {second[0]} {second[1]}, so they do not "
            f"stack. Read them with {way_to_stack(first, second)}, or use rayimg.arrays for a list."
        )
    return np.stack(images) if images else np.empty((0, 0, 0, 0), np.uint8)


def _parts(column: Any) -> list[Any]:
    """Give the column as struct arrays of our storage, and sequences of cells in any other form."""
    if isinstance(column, pa.ChunkedArray):
        return [part for chunk in column.chunks if len(chunk) for part in _parts(chunk)]
    if isinstance(column, pa.ExtensionArray):
        if _is_storage(column.type.storage_type):
            return [column.storage]
        return [column.to_pylist() if column.null_count else column.to_numpy(zero_copy_only=False)]  # tensors
    if isinstance(column, pa.Array):
        if _is_storage(column.type):
            return [column]
        if column.null_count == len(column):
            return [[None] * len(column)]
    elif hasattr(column, "to_arrow") and not hasattr(column, "columns"):  # a Polars series
        return _parts(column.to_arrow())
    elif hasattr(column, "__len__") and not isinstance(column, str | dict) and not hasattr(column, "columns"):
        return [column]
    kind = getattr(column, "type", type(column).__name__)
    raise Error(f'Expected an image column, such as table["image"], but got {kind}.')


def has_masks(batch: pa.RecordBatch) -> bool:
    return "mask" in batch.schema.names and _holds_images(batch["mask"].type)


def masks_of(batch: pa.RecordBatch) -> Sequence[np.ndarray | None]:
    return arrays(batch["mask"]) if has_masks(batch) else [None] * len(batch)


def _holds_images(kind: pa.DataType) -> bool:
    """Say whether a column holds pixels, in our type or as tensors. A user's `mask` may hold names."""
    if isinstance(kind, pa.BaseExtensionType):
        return pa.types.is_nested(kind.storage_type) or kind.extension_name.startswith("ray.")
    return _is_storage(kind)


def _is_storage(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and {field.name for field in kind} == {"data", "shape", "dtype"}


def _rows(part: Any) -> list[np.ndarray | None]:
    if not isinstance(part, pa.StructArray):
        return [cell_array(cell) for cell in part]
    data, starts, shapes, dtypes = _unpack(part)
    present = part.is_valid().to_pylist() if part.null_count else [True] * len(part)
    return [
        cell_view(data[start:stop], shape, dtype) if valid and dtype else None
        for start, stop, shape, dtype, valid in zip(starts, starts[1:], shapes, dtypes, present, strict=False)
    ]


def cell_array(cell: Any) -> np.ndarray | None:
    """Turn one cell into an array, in whatever form pandas, Ray or DuckDB hands it over."""
    if isinstance(cell, dict):
        return None if cell["data"] is None else cell_view(cell["data"], cell["shape"], cell["dtype"])
    if cell is None or type(cell).__name__ == "NAType" or (isinstance(cell, float) and cell != cell):
        return None
    array = np.asarray(cell)
    if array.dtype.kind not in "biufc" or not array.ndim:
        raise Error(f'Expected an image column, such as table["image"], but a cell is {type(cell).__name__}.')
    return array


def _unpack(storage: pa.StructArray) -> tuple[memoryview, list[int], list[Any], list[Any]]:
    data = storage.field("data")
    if data.type != pa.large_binary():
        data = data.cast(pa.large_binary())
    _, offsets, values = data.buffers()
    starts = np.frombuffer(offsets, np.int64, len(data) + 1, 8 * data.offset).tolist() if len(data) else [0]
    shapes, dtypes = storage.field("shape").to_pylist(), storage.field("dtype").to_pylist()
    return memoryview(values or b""), starts, shapes, dtypes


def stacked_view(storage: pa.StructArray) -> np.ndarray | None:
    count = len(storage)
    if storage.null_count or not count:
        return None
    data, starts, shapes, dtypes = _unpack(storage)
    if not dtypes[0] or shapes.count(shapes[0]) < count or dtypes.count(dtypes[0]) < count:
        return None
    if starts[1] - starts[0] != prod(shapes[0]) * np.dtype(dtypes[0]).itemsize:
        return None
    return cell_view(data[starts[0] : starts[-1]], (count, *shapes[0]), dtypes[0])


def common_type(dtypes: Collection[np.dtype], are_measured: bool = False) -> np.dtype | None:
    """Give the type that holds the values of all these, or None if they should not be mixed.

    Scanners store the same units in types that differ. But 8-bit pictures beside 16-bit or float ones have
    another white, unless the caller knows that all `are_measured`.
    """
    common = np.result_type(*dtypes)
    if len(set(dtypes)) == 1:
        return common
    would_round = common.kind in "fc" and any(one.kind in "iu" and one.itemsize == 8 for one in dtypes)
    has_other_whites = any(one.char in "B?" for one in dtypes) and not any(one.kind == "i" for one in dtypes)
    return None if would_round or (has_other_whites and not are_measured) else common


def way_to_stack(first: tuple[tuple[int, ...], np.dtype], second: tuple[tuple[int, ...], np.dtype]) -> str:
    """Advise on two arrays with their channels last. `mode` is offered only where it loses no depth."""
    (shape, dtype), (other_shape, other_dtype) = first, second
    ways = []
    shape, other_shape = (one if len(one) > 2 else (*one, 1) for one in (shape, other_shape))
    if shape[-3:-1] != other_shape[-3:-1]:
        ways.append("size=(height, width)")
    if shape[-1] != other_shape[-1] and dtype == other_dtype == np.uint8:
        ways.append('mode="RGB"')
    elif shape[-1] != other_shape[-1] or shape[:-3] != other_shape[:-3]:
        ways.append("a `transform` that gives all one shape")
    elif not ways and first[0] != second[0]:
        ways.append("a `transform` that gives all the same axes")
    if common_type({dtype, other_dtype}) is None:
        ways.append("a `transform` that gives all one type and scale")
    return " and ".join(ways)
