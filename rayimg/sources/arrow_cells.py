"""The cells of one column of an uncompressed Arrow file, in any order."""

from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.sources import cells
from rayimg.sources.arrow_layout import Layout
from rayimg.sources.cells import Cell, Cells, Getter
from rayimg.sources.file import File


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

    def _slice(self, chunk: pa.Array, row: int) -> pa.Array:
        return self._layout.rows(chunk, row, row + 1)

    def _getter(self, chunk: pa.Array) -> Getter:
        layout, file = self._layout, self._layout.file

        def get_whole(row: int) -> Cell:
            return cells.getter(layout.rows(chunk, row, row + 1))(0)

        if not _is_flat(chunk.type):
            return get_whole
        outline = layout.rows(chunk, 0, len(chunk), leave_values=True)
        if cells.is_encoded(chunk.type):
            data, paths = cells.bytes_and_paths(outline)
            buffer_of = cells.buffer_getter(data)

            def get_bytes(row: int) -> Cell:
                if (buffer := buffer_of(row)) is None:
                    return paths[row].as_py() or None
                place = layout.place_of(buffer.address)
                return buffer.to_pybytes() if place is None else file.read_range(place, buffer.size)

            return get_bytes
        hollow_of = cells.getter(outline)

        def get_pixels(row: int) -> Any:
            if not isinstance(hollow := hollow_of(row), np.ndarray):
                return hollow
            place = layout.place_of(hollow.__array_interface__["data"][0])
            return get_whole(row) if place is None else StoredPixels(file, place, hollow)

        return get_pixels


def _is_flat(kind: pa.DataType, in_list: bool = False) -> bool:
    """Say whether each cell is one run of bytes, which a few numbers for each row describe."""
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    if pa.types.is_boolean(kind) or pa.types.is_fixed_size_binary(kind) or (is_list and in_list):
        return False
    return all(_is_flat(kind.field(at).type, in_list or is_list) for at in range(kind.num_fields))
