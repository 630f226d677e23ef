"""The image column in pandas: cells are NumPy arrays, and the frame goes back to Arrow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pandas.api.extensions import ExtensionArray, ExtensionDtype, register_extension_dtype, take
from pandas.api.indexers import check_array_indexer

from rayimg.table.image import ImageType, arrays, cell_array, image_column, object_array


@register_extension_dtype
class ImageDtype(ExtensionDtype):
    name = "rayimg.image"
    type = np.ndarray
    na_value = None

    @classmethod
    def construct_array_type(cls) -> Any:
        return ImageCells

    def __from_arrow__(self, column: pa.Array | pa.ChunkedArray) -> ImageCells:
        return ImageCells(object_array(arrays(column)))


class ImageCells(ExtensionArray):
    def __init__(self, cells: np.ndarray) -> None:
        self._cells = cells

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> ImageCells:
        return cls(object_array([cell_array(cell) for cell in scalars]))

    @classmethod
    def _concat_same_type(cls, parts: Sequence[ImageCells]) -> ImageCells:
        return cls(np.concatenate([part._cells for part in parts]))

    @property
    def dtype(self) -> ImageDtype:
        return ImageDtype()

    @property
    def nbytes(self) -> int:
        return sum(cell.nbytes for cell in self._cells if cell is not None)

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | np.integer):
            return self._cells[key]
        return ImageCells(self._cells[check_array_indexer(self, key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, int | np.integer):
            self._cells[key] = cell_array(value)
        else:
            cells = None if value is None else self._from_sequence(value)._cells
            self._cells[check_array_indexer(self, key)] = cells

    def __eq__(self, other: Any) -> np.ndarray:  # type: ignore[override]
        return np.array([np.array_equal(*pair) for pair in zip(self._cells, other, strict=True)], bool)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self._cells.copy()

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        column = image_column(self._cells.tolist())
        if type is None:
            return column
        if isinstance(type, ImageType):
            return pa.ExtensionArray.from_storage(type, column.storage.cast(type.storage_type))
        return column.storage.cast(type)

    def isna(self) -> np.ndarray:
        return np.array([cell is None for cell in self._cells], bool)

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> ImageCells:
        return self._from_sequence(take(self._cells, indices, allow_fill=allow_fill, fill_value=fill_value))

    def copy(self) -> ImageCells:
        return ImageCells(self._cells.copy())

    def _formatter(self, boxed: bool = False) -> Any:
        return lambda cell: "None" if cell is None else f"{'×'.join(map(str, cell.shape))} {cell.dtype}"
