"""Write the nodes that format version 2 adds: /masks, /columns and /missing."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import h5py
import imagecodecs
import numpy as np
import pyarrow as pa

from rayimg.credentials import column_without_secrets
from rayimg.errors import Error
from rayimg.hdf5.contents import Contents
from rayimg.hdf5.encode import Encoder, Packed, cast
from rayimg.hdf5.filters import DEFLATE
from rayimg.hdf5.nodes import (
    create_numbers,
    create_patches,
    create_text,
    write_at,
    write_chunks,
    write_text,
    write_through_hdf5,
)
from rayimg.sources.tables.cells import is_text

LONGEST_TEXT = 1 << 15  # bytes; every row of a column is as wide as its longest


@dataclass(frozen=True)
class Annotations:
    """Holds the masks and columns that come with some patches."""

    masks: Packed | None = None
    columns: dict[str, Values] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.masks is not None or bool(self.columns)


class AnnotationNodes:
    """A store has masks, and each of its columns, for every patch or for none."""

    def __init__(self, contents: Contents, encoder: Encoder, first: Annotations | None = None) -> None:
        """`first` is given for a store that is just being made, and decides what it has."""
        self._path, self._file, self._deflated = contents.path, contents.file, encoder.deflate
        if first is not None and first.masks is not None:
            create_patches(self._file, "masks", encoder.for_masks(), first.masks)
        is_annotated = contents.version == 2  # in any other store, nodes of these names are not ours
        self._masks = contents.masks() if is_annotated and "masks" in self._file else None
        self._is_plain = self._masks and self._masks.plain_filters() == (DEFLATE,) * self._deflated
        self._columns: dict[str, h5py.Dataset | None] = dict.fromkeys(first.columns if first else ())
        self._missing: dict[str, h5py.Dataset] = {}
        if is_annotated:
            self._columns |= self._nodes_in("columns", contents.rows)
            self._missing |= self._nodes_in("missing", contents.rows)

    def check(self, annotations: Annotations, what: str) -> None:
        has, gets = self._masks is not None, annotations.masks is not None
        if has != gets or set(annotations.columns) != set(self._columns):
            raise Error(
                f"{self._path} holds patches with {_described(has, self._columns)}, but {what} gives "
                f"{_described(gets, annotations.columns)}. All must agree: see the `mask` column and "
                "columns= of rayimg.hdf5.write, or write a new store. Nothing was added."
            )

    def write(self, start: int, annotations: Annotations, what: str) -> None:
        if annotations.masks is not None:
            self._write_masks(start, annotations.masks, f"{self._path}: the mask of {what}")
        for name, values in annotations.columns.items():
            self._write_column(start, name, values)

    def finish(self, rows: int) -> None:
        """Give every node its full length. Rows that were never written read as the fill value."""
        for name, node in self._columns.items():
            if node is None:  # it has only nulls, which show no type
                self._columns[name] = create_text(self._file.require_group("columns"), name)
        for node in (*self._columns.values(), *self._missing.values()):
            assert node is not None
            node.resize(rows, 0)

    def _nodes_in(self, group: str, rows: int) -> dict[str, h5py.Dataset]:
        nodes = dict(self._file.get(group, {}))
        for node in nodes.values():
            if (
                not isinstance(node, h5py.Dataset)
                or node.shape[:1] != (rows,)
                or node.maxshape[0] is not None
            ):
                raise Error(
                    f"{self._path}: {node.name} is not a growing array with a row for each of the {rows:,} "
                    "patches, so another program has changed the store. Mend that, or write a new store."
                )
        return nodes

    def _write_masks(self, start: int, packed: Packed, what: str) -> None:
        masks = self._masks
        assert masks is not None
        if packed.shape != masks.patch_shape:
            raise Error(
                f"{what} gives patches of shape {packed.shape}, not {masks.patch_shape} as the others."
            )
        if self._is_plain and packed.dtype == masks.data.dtype:
            write_chunks(masks, start, packed.chunks)
        else:  # a PNG's depth follows from its values, so one set of masks may have several types
            chunks = map(imagecodecs.deflate_decode, packed.chunks) if self._deflated else packed.chunks
            values = np.frombuffer(b"".join(chunks), packed.dtype)
            write_through_hdf5(masks, start, cast(values, masks.data.dtype, what))

    def _write_column(self, start: int, name: str, values: Values) -> None:
        array, missing, node = values.array, values.missing, self._columns[name]
        if array is not None and node is None:
            group = self._file.require_group("columns")
            if array.dtype == object:
                node = create_text(group, name)
            else:
                node = create_numbers(group, name, array.shape[1:], array.dtype, fill_value(array.dtype))
        if array is not None and node is not None and not _is_all_null(values):
            what = f"{self._path}: the column {name!r}"
            if (array.dtype == object) != (node.dtype.kind == "S") or array.shape[1:] != node.shape[1:]:
                raise Error(f"{what} holds {_kind(node)}, but gets {_kind(array)}. Nothing was added.")
            if array.dtype == object:
                node = write_text(node, start, array.tolist())
            else:
                array, missing = _converted(array, missing, node.dtype, what)
                write_at(node, 0, start, array)
        self._columns[name] = node
        if missing.any():
            if name not in self._missing:
                self._missing[name] = create_numbers(
                    self._file.require_group("missing"), name, (), bool, False
                )
            write_at(self._missing[name], 0, start, missing)


def _is_all_null(values: Values) -> bool:
    """Say whether no row has a value. A list that is marked as missing may still hold some numbers."""
    return values.array is not None and values.array.ndim == 1 and bool(values.missing.all())


def _converted(
    array: np.ndarray, missing: np.ndarray, dtype: np.dtype, what: str
) -> tuple[np.ndarray, np.ndarray]:
    """Convert values to the node's type, and refuse to change any."""
    if array.dtype == dtype:
        return array, missing
    # pandas and Ray turn integers into floats beside a null, and the null into NaN.
    nulls = np.isnan(array) & (dtype.kind != "f")
    nulls |= missing.reshape(-1, *[1] * (array.ndim - 1)) & (
        np.isnan(array) | (array == fill_value(array.dtype))
    )
    result = np.full(array.shape, fill_value(dtype), dtype)
    result[~nulls] = cast(array[~nulls], dtype, what)
    if not np.array_equal(result[~nulls], array[~nulls], equal_nan=True):
        raise Error(f"{what} holds {dtype}, to which its new values would be rounded. Cast them first.")
    return result, missing | nulls.reshape(len(array), -1).any(axis=1)


def _kind(values: np.ndarray | h5py.Dataset) -> str:
    name = "text" if values.dtype.kind in "OS" else values.dtype.name
    return f"lists of {'×'.join(map(str, values.shape[1:]))} {name}" if values.ndim > 1 else name


def _described(has_masks: bool, columns: Collection[str]) -> str:
    names = f"columns={sorted(columns)}" if columns else "no columns"
    return f"{'masks' if has_masks else 'no masks'} and {names}"


@dataclass(frozen=True)
class Values:
    """Holds one column, with a row for each patch."""

    missing: np.ndarray  # which rows are null, or hold a null
    array: np.ndarray | None  # numbers, or objects that are UTF-8 bytes; None if nulls alone hide the type


def fill_value(dtype: np.dtype) -> Any:
    """Give the value that stands for a null."""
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
    """Repeat each row of `column` as many times as `counts` says. `what` names it in messages."""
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
    """Give the type in the lists, and each level's fixed length. pandas and Ray lose those lengths."""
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
    """Stack the cells as numbers, and mark in `missing` the lists that hold a null."""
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
