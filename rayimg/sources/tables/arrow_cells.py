"""The cells of one column of an uncompressed Arrow file, in any order."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.formats.file import File
from rayimg.sources.storage.request import changed
from rayimg.sources.tables import cells
from rayimg.sources.tables.arrow_layout import Layout
from rayimg.sources.tables.cells import Cell, Cells


class StoredPixels:
    """An array that is read only when it is decoded, so that it is still in the cache when it is resized."""

    __slots__ = ("_file", "_place", "_strides", "dtype", "flags", "nbytes", "shape")

    def __init__(self, file: File, place: int, hollow: np.ndarray) -> None:
        self._file, self._place, self._strides = file, place, hollow.strides
        self.shape, self.dtype, self.nbytes, self.flags = (
            hollow.shape,
            hollow.dtype,
            hollow.nbytes,
            hollow.flags,
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        data = self._file.read_range(self._place, self.nbytes)
        return np.ndarray(self.shape, self.dtype, data, 0, self._strides)


class StoredCells(Cells):
    def __init__(self, layout: Layout, name: str) -> None:
        super().__init__(
            pa.chunked_array([one[name] for one in layout.batches], layout.schema.field(name).type)
        )
        self._layout = layout

    def _read(self, found: list[Any]) -> list[Cell]:
        """Cells of bytes are found first, and then read with one opening of the file."""
        if tuple not in map(type, found):
            return found
        with open(self._layout.file.name, "rb", 0) as file:
            number = file.fileno()
            values = [os.pread(number, *one) if type(one) is tuple else one for one in found]
        self._layout.file.read_range(0, 1)  # this raises if the file is no longer the one that was listed
        if any(type(one) is tuple and len(value) < one[0] for one, value in zip(found, values, strict=True)):
            raise changed()
        return values

    def _slice(self, chunk: pa.Array, row: int) -> pa.Array:
        return self._layout.rows(chunk, row, row + 1)

    def _getter(self, chunk: pa.Array) -> Callable[[int], Any]:
        layout, file = self._layout, self._layout.file

        def get_whole(row: int) -> Cell:
            return cells.getter(layout.rows(chunk, row, row + 1))(0)

        if not _is_flat(chunk.type):
            return get_whole
        outline = layout.rows(chunk, 0, len(chunk), leave_values=True)
        if cells.is_encoded(chunk.type):
            data, paths = cells.bytes_and_paths(outline)
            return _bytes_getter(layout, data, paths)
        hollow_of = cells.getter(outline)

        if isinstance(stack := getattr(hollow_of, "__self__", None), np.ndarray):  # the rows are alike
            first, like = layout.place_of(stack.ctypes.data), stack[0]
            if first is not None:
                return lambda row: StoredPixels(file, first + row * like.nbytes, like)

        def get_pixels(row: int) -> Any:
            if not isinstance(hollow := hollow_of(row), np.ndarray):
                return hollow
            place = layout.place_of(hollow.__array_interface__["data"][0])
            return get_whole(row) if place is None else StoredPixels(file, place, hollow)

        return get_pixels


def _bytes_getter(layout: Layout, data: pa.Array, paths: pa.Array) -> Callable[[int], Any]:
    """Make a function from a row to the size and place of its bytes, or to a cell that needs no read."""
    buffer_of = cells.buffer_getter(data)

    def get(row: int) -> Any:
        if (buffer := buffer_of(row)) is None:
            return paths[row].as_py() or None
        place = layout.place_of(buffer.address)
        return buffer.to_pybytes() if place is None else (buffer.size, place)

    if data.type == pa.binary_view() or data.null_count or not (sizes := cells.lengths(data)).any():
        return get
    if (first := layout.place_of(data.buffers()[2].address)) is None:  # a dictionary's, which are in memory
        return get
    places = sizes.cumsum() - sizes + first
    return lambda row: (sizes.item(row), places.item(row))


def _is_flat(kind: pa.DataType, in_list: bool = False) -> bool:
    """Say whether each cell is one run of bytes, which a few numbers for each row describe."""
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    if pa.types.is_boolean(kind) or pa.types.is_fixed_size_binary(kind) or (is_list and in_list):
        return False
    return all(_is_flat(kind.field(at).type, in_list or is_list) for at in range(kind.num_fields))
