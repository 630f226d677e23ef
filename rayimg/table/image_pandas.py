"""Hold an image column in pandas, where its cells are NumPy arrays, and take it back to Arrow."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray, ExtensionDtype, register_extension_dtype, take
from pandas.api.indexers import check_array_indexer
from pandas.api.types import is_integer, is_list_like, is_scalar, pandas_dtype

from rayimg.errors import Error
from rayimg.table.arrays import STORAGE, arrays, cell_array, image_storage, object_array

_PANDAS_BOXES = (pd.Series, pd.Index, pd.DataFrame)


class _NotACell(Error, TypeError, ValueError):
    """pandas tries a value as a cell, and after a TypeError or ValueError goes on with another type."""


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


@register_extension_dtype
class ExactDtype(ExtensionDtype):
    """A schema names this for lists of large integers, and pandas then keeps them in Arrow, unrounded."""

    name = "object_"  # NumPy knows this name, so a Parquet file that names it opens without rayimg too
    type = object

    @classmethod
    def construct_array_type(cls) -> Any:
        return pd.arrays.ArrowExtensionArray

    def __from_arrow__(self, column: pa.Array | pa.ChunkedArray) -> Any:
        return pd.arrays.ArrowExtensionArray(column)


class ImageCells(ExtensionArray):
    _readonly = False  # pandas 2 lacks it

    def __init__(self, cells: np.ndarray) -> None:
        self._cells = cells

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> ImageCells:
        return cls(object_array([_cell(value) for value in scalars]))

    @classmethod
    def _from_scalars(cls, scalars: Any, *, dtype: Any) -> ImageCells:
        """The results of `map` and the like stay images only if they are: a tuple or a vector is not."""
        if not all(_is_picture(value) or _is_missing(value) for value in scalars):
            raise TypeError("not every value is an image")
        return cls._from_sequence(scalars)

    @classmethod
    def _from_factorized(cls, keys: np.ndarray, original: ImageCells) -> ImageCells:
        return cls(object_array([key and np.frombuffer(key[2], key[1]).reshape(key[0]) for key in keys]))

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
        if is_integer(key):
            return self._cells[key]
        cells = self._cells[self._indexer(key)]
        result = ImageCells(cells)
        result._readonly = self._readonly and cells.base is not None
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._readonly:
            raise ValueError("Cannot modify read-only array")
        if is_integer(key):
            self._cells[key] = _cell(value)
        else:
            self._cells[self._indexer(key)] = _cells(value)

    def __contains__(self, value: Any) -> bool:
        if value is None:
            return bool(self.isna().any())
        return _is_picture(value) and bool((self == value).any())

    def __eq__(self, other: Any) -> np.ndarray:  # type: ignore[override]
        if isinstance(other, _PANDAS_BOXES):
            return NotImplemented
        others = [other] * len(self) if _is_one(other) else other
        pairs = zip(self._cells, others, strict=True)
        return np.array([cell is not None and np.array_equal(cell, value) for cell, value in pairs], bool)

    def __ne__(self, other: Any) -> np.ndarray:  # type: ignore[override]
        return NotImplemented if isinstance(other, _PANDAS_BOXES) else ~(self == other)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        cells = self._cells.copy() if copy else self._cells.view()
        cells.flags.writeable = bool(copy) or not self._readonly
        return cells

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """`.apply(np.sqrt)` comes here rather than to `map`."""
        if method == "__call__" and len(inputs) == ufunc.nout == 1 and not options:
            return self._from_sequence([None if cell is None else ufunc(cell) for cell in self._cells])
        return super().__array_ufunc__(ufunc, method, *inputs, **options)

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        storage, type = image_storage(self._cells.tolist()), _arrow_type() if type is None else type
        if isinstance(type, pa.BaseExtensionType):
            return pa.ExtensionArray.from_storage(type, storage.cast(type.storage_type))
        return storage.cast(type)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        if pandas_dtype(dtype).kind in "SU":  # NumPy takes each cell for more rows
            return np.array(list(map(str, self._cells)), dtype)
        return super().astype(dtype, copy)

    def isna(self) -> np.ndarray:
        return np.array([cell is None for cell in self._cells], bool)

    def fillna(self, value: Any = None, limit: int | None = None, copy: bool = True, **options: Any) -> Any:
        if _is_picture(value):  # or pandas would take its rows for one value each
            value = ImageCells(np.repeat(_cells(value), len(self)))
        return super().fillna(value, limit=limit, copy=copy, **options)

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> ImageCells:
        places = take(np.arange(len(self)), indices, allow_fill=allow_fill, fill_value=-1)
        return ImageCells(np.concatenate([self._cells, object_array([_cell(fill_value)])])[places])

    def copy(self) -> ImageCells:
        return ImageCells(self._cells.copy())

    def unique(self) -> ImageCells:
        return self[~self.duplicated()]

    def duplicated(self, keep: Any = "first") -> np.ndarray:
        return pd.Series(self._values_for_argsort()).duplicated(keep).to_numpy()

    def isin(self, values: Any) -> np.ndarray:
        wanted = {_key(value) for value in values if value is None or _is_picture(value)}
        return np.array([_key(cell) in wanted for cell in self._cells], bool)

    def _putmask(self, mask: np.ndarray, value: Any) -> None:
        cells = _cells(value)
        if len(cells) not in (1, len(self)):
            raise ValueError(f"Length of values ({len(cells)}) does not match length of index ({len(self)})")
        self[mask] = ImageCells(np.broadcast_to(cells, len(self))[mask])

    def _where(self, mask: np.ndarray, value: Any) -> ImageCells:
        result = self.copy()
        result._putmask(~mask, value)
        return result

    def _values_for_factorize(self) -> tuple[np.ndarray, None]:
        return np.fromiter(map(_key, self._cells), object, len(self)), None

    def _values_for_argsort(self) -> np.ndarray:
        """Rank the cells by shape, type and bytes. The order means little, but grouping needs one."""
        return pd.factorize(self._values_for_factorize()[0], sort=True)[0]

    def _formatter(self, boxed: bool = False) -> Any:
        return lambda cell: "None" if cell is None else f"{'×'.join(map(str, cell.shape))} {cell.dtype}"

    def _indexer(self, key: Any) -> Any:
        if isinstance(key, tuple):  # pandas may index a column as if it had two axes
            keys = [part for part in key if part is not Ellipsis] or [slice(None)]
            if len(keys) > 1:
                raise IndexError("too many indices for array")
            key = keys[0]
        return check_array_indexer(self, key)


def _is_picture(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 1 and value.dtype.kind in "biufc"


def _is_missing(value: Any) -> bool:
    return is_scalar(value) and pd.isna(value)


def _is_one(value: Any) -> bool:
    """Say whether `value` is one cell for every row. Four axes or more may also be a stack, one a row."""
    return not is_list_like(value) or (_is_picture(value) and value.ndim < 4)


def _cell(value: Any) -> np.ndarray | None:
    try:
        return None if _is_missing(value) else cell_array(value)
    except (Error, KeyError) as error:
        raise _NotACell(f"An image column holds arrays of numbers, not a {type(value).__name__}.") from error


def _cells(value: Any) -> np.ndarray:
    return object_array([_cell(part) for part in ([value] if _is_one(value) else value)])


def _key(cell: np.ndarray | None) -> tuple[tuple[int, ...], str, bytes] | None:
    """Make a hashable key that is equal for equal cells."""
    return None if cell is None else (cell.shape, cell.dtype.str, cell.tobytes())


@cache
def _arrow_type() -> pa.DataType:
    """Look up the type that Arrow has registered under this dtype's name."""
    field = pa.field("", STORAGE, metadata={"ARROW:extension:name": ImageDtype.name})
    return pa.ipc.read_schema(pa.schema([field]).serialize())[0].type
