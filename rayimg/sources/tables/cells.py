"""A column's cells may hold pictures: as encoded bytes, as Hugging Face's struct, or as decoded pixels."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import BadFile
from rayimg.table import columns

Cell = bytes | np.ndarray | str | BadFile | None  # a string is the path that stands in for null bytes
Getter = Callable[[int], Cell]

BULKY_BYTES = 2 << 10  # a row, from which a column is not listed but read with the pictures
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
_TEXT = (pa.string(), pa.large_string(), pa.string_view())


def is_text(kind: pa.DataType) -> bool:
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in _TEXT


def is_encoded(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind) and _names(kind) in ({"bytes", "path"}, {"bytes"}):
        return kind.field("bytes").type in (*_BINARY, pa.null())
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in _BINARY or (
        pa.types.is_fixed_size_binary(kind)
    )


def is_decoded(kind: pa.DataType) -> bool:
    if pa.types.is_struct(storage := _storage(kind)):
        return _names(storage) in ({"data", "shape", "dtype"}, {"data", "shape"})
    return len(_tensor_shape(kind)) > 1


def is_embedded(kind: pa.DataType) -> bool:
    return is_encoded(kind) or is_decoded(kind)


def is_bulky(kind: pa.DataType) -> bool:
    """Say whether a column may hold pictures, or something as large."""
    if isinstance(kind, pa.BaseExtensionType) and is_decoded(kind):
        return True
    kind = _storage(kind)
    return kind in _BINARY or any(is_bulky(kind.field(at).type) for at in range(kind.num_fields))


def without_views(kind: pa.DataType) -> pa.DataType:
    """Give the nearest type that Arrow can take rows from. It cannot from the views that Polars gives."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(without_views(field.type)) for field in kind])
    if pa.types.is_large_list(kind):
        return pa.large_list(kind.value_field.with_type(without_views(kind.value_type)))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(kind.value_field.with_type(without_views(kind.value_type)), kind.list_size)
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, without_views(kind.value_type), kind.ordered)
    if isinstance(kind, pa.BaseExtensionType):
        return kind if (plain := without_views(kind.storage_type)) == kind.storage_type else plain
    return pa.large_string() if kind == _TEXT[2] else pa.large_binary() if kind == _BINARY[2] else kind


def takeable(table: pa.Table) -> pa.Table:
    """Give the table with each column in its type `without_views`."""
    if all(without_views(kind) == kind for kind in table.schema.types):
        return table
    fields = [field.with_type(without_views(field.type)) for field in table.schema]
    return table.cast(pa.schema(fields, table.schema.metadata))


def _storage(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _names(kind: pa.StructType) -> set[str]:
    return {field.name for field in kind}


def _tensor_shape(kind: pa.DataType) -> tuple[int, ...]:
    """Arrow's, Ray's and Hugging Face's tensor types state it, and Polars nests lists of fixed sizes."""
    if pa.types.is_fixed_size_list(kind):
        return (kind.list_size, *_tensor_shape(kind.value_type))
    return tuple(-1 if size is None else size for size in getattr(kind, "shape", ()))


class Cells:
    """It is a column in memory. Pixels are given as views of it."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self._chunks: list[pa.Array] = column.chunks
        self._type = column.type
        self._getters: dict[int, Getter] = {}
        self.starts = columns.offsets(list(map(len, self._chunks)))

    def __reduce__(self) -> tuple[type[Cells], tuple[pa.ChunkedArray]]:
        return Cells, (pa.chunked_array(self._chunks, self._type),)

    def get(self, rows: np.ndarray) -> list[Cell]:
        getters, (chunks, places) = self._getters, self._locate(rows)
        for chunk in set(numbers := chunks.tolist()) - getters.keys():
            getters[chunk] = self._getter(self._chunks[chunk])
        return self._read([getters[at](place) for at, place in zip(numbers, places.tolist(), strict=True)])

    def slices(self, rows: np.ndarray) -> list[pa.Array]:
        chunks, places = self._locate(rows)
        pairs = zip(chunks.tolist(), places.tolist(), strict=True)
        return [self._slice(self._chunks[at], place) for at, place in pairs]

    def take(self, rows: np.ndarray) -> Cells:
        """Give a copy of `rows`, which ascend."""
        chunks, places = self._locate(rows)
        used, firsts = np.unique(chunks, return_index=True)
        parts = zip(used, np.split(places, firsts[1:]), strict=False)
        taken = [take(self._chunks[chunk], some) for chunk, some in parts]
        return Cells(pa.chunked_array(taken, without_views(self._type)))

    def _getter(self, chunk: pa.Array) -> Getter:
        return getter(chunk)

    def _read(self, found: list[Cell]) -> list[Cell]:
        return found

    def _slice(self, chunk: pa.Array, row: int) -> pa.Array:
        return chunk.slice(row, 1)

    def _locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chunks = self.starts.searchsorted(rows, "right") - 1
        return chunks, rows - self.starts[chunks]


def take(array: pa.Array, places: np.ndarray) -> pa.Array:
    if (plain := without_views(array.type)) == array.type:
        return array.take(columns.numbers(places))
    return pa.concat_arrays([array.slice(place, 1).cast(plain) for place in places.tolist()])


def bytes_and_paths(array: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Give the two halves of an encoded column, each null where its cell is."""
    parts = {"bytes": array}
    if pa.types.is_struct(array.type):
        parts = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
    elif array.type not in _BINARY:
        parts["bytes"] = array.cast(without_views(array.type)).cast(pa.large_binary())
    return parts["bytes"], parts.get("path", pa.nulls(len(array))).cast(pa.string())


def lengths(data: pa.Array) -> np.ndarray:
    """Give the length of each cell of bytes, or -1 for a null, with no look at the bytes themselves."""
    if data.null_count == len(data):
        return np.full(len(data), -1)
    if data.type == pa.binary_view():  # each view is four 32-bit words, of which the length is the first
        found = np.frombuffer(data.buffers()[1], np.int32)[4 * data.offset :: 4][: len(data)].astype(np.int64)
    else:
        width = np.int32 if data.type == pa.binary() else np.int64
        found = np.diff(np.frombuffer(data.buffers()[1], width, data.offset + len(data) + 1))[data.offset :]
    if data.null_count:
        found[np.from_dlpack(pc.indices_nonzero(data.is_null())).astype(np.intp)] = -1
    return found.astype(np.int64)


def getter(array: pa.Array) -> Getter:
    """Give a function from a row of `array` to its cell."""
    if not is_encoded(array.type):
        return _pixel_getter(array)
    data, paths = bytes_and_paths(array)
    return lambda row: paths[row].as_py() or None if (cell := data[row].as_py()) is None else cell


def buffer_getter(data: pa.Array) -> Callable[[int], pa.Buffer | None]:
    """Make a function from a row of bytes to their place in memory. Arrow's scalars would copy them."""
    sizes = lengths(data)
    if data.null_count == len(data):
        return lambda row: None
    _, index, *values = data.buffers()
    if data.type != pa.binary_view():
        width = np.int32 if data.type == pa.binary() else np.int64
        starts = np.frombuffer(index, width, data.offset + len(data))[data.offset :]
        whole = values[0] or pa.py_buffer(b"")
        return lambda row: None if sizes[row] < 0 else whole.slice(starts[row], sizes[row])
    views = np.frombuffer(index, np.int32, 4 * (data.offset + len(data))).reshape(-1, 4)[data.offset :]

    def get(row: int) -> pa.Buffer | None:
        if sizes[row] <= 12:  # it is null, or lies in the view itself
            return data[row].as_buffer()
        return values[views[row, 2]].slice(views[row, 3], sizes[row])

    return get


def _pixel_getter(array: pa.Array) -> Getter:
    kind, count = array.type, len(array)
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    if not pa.types.is_struct(array.type):
        return _tensor_getter(array, _tensor_shape(kind), kind)
    parts = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
    data, shapes, dtypes = parts["data"], parts["shape"], parts.get("dtype")
    buffer_of = buffer_getter(data) if data.type in _BINARY else lambda row: None

    def get(row: int) -> Cell:
        if (buffer := buffer_of(row)) is None and not data[row].is_valid:
            return None
        try:
            if dtypes is None:
                return _in_order(_numbers(data[row].values).reshape(shapes[row].as_py()), kind)
            return np.frombuffer(buffer or b"", _dtype(dtypes[row])).reshape(shapes[row].as_py())
        except (TypeError, ValueError) as error:
            return BadFile(f"its cell of pixels is damaged ({error})")

    if dtypes is None or data.type not in _BINARY[:2] or not (_is_even(shapes) and _is_even(dtypes)):
        return get
    first = get(0)
    if not isinstance(first, np.ndarray) or (lengths(data) != first.nbytes).any():
        return get
    _, starts, values = data.buffers()
    start = np.frombuffer(starts, np.int32 if data.type == pa.binary() else np.int64, data.offset + 1)[-1]
    return np.ndarray((count, *first.shape), first.dtype, values, start).__getitem__


def _tensor_getter(array: pa.Array, shape: tuple[int, ...], kind: pa.DataType) -> Getter:
    def get(row: int) -> Cell:
        if not array[row].is_valid:
            return None
        try:
            return _in_order(_numbers(array[row].values).reshape(shape), kind)
        except (TypeError, ValueError) as error:
            return BadFile(f"its cell is no tensor of the shape {shape} ({error})")

    return get


def _is_even(array: pa.Array) -> bool:
    return array.slice(1).equals(array.slice(0, len(array) - 1))


def _dtype(name: pa.Scalar) -> np.dtype:
    if (dtype := np.dtype(name.as_py() or "")).kind not in "biufc":
        raise TypeError(f"{dtype} is not numeric")
    return dtype


def _numbers(values: pa.Array) -> np.ndarray:
    while pa.types.is_fixed_size_list(values.type) or pa.types.is_list(values.type):
        values = values.flatten()
    return np.from_dlpack(values.cast(pa.uint8()) if values.type == pa.bool_() else values)


def _in_order(pixels: np.ndarray, kind: pa.DataType) -> np.ndarray:
    """Give a tensor with its channels last. Arrow's may be stored with their axes in another order."""
    permutation, names = getattr(kind, "permutation", None), getattr(kind, "dim_names", None)
    pixels = pixels.transpose(permutation) if permutation else pixels
    first = names[permutation[0] if permutation else 0].lower() if names else ""
    if first in ("c", "channel", "channels"):
        return np.moveaxis(pixels, 0, -1)
    is_as_in_torch = not names and pixels.ndim > 2 and pixels.shape[0] <= 4 < pixels.shape[-1]
    return np.moveaxis(pixels, 0, -1) if is_as_in_torch else pixels
