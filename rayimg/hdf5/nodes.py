"""Make and grow the nodes that every store has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import h5py
import numpy as np

from rayimg.errors import Error
from rayimg.hdf5.axes import AxisOrder
from rayimg.hdf5.contents import VERSION_ATTRIBUTE, Contents
from rayimg.hdf5.encode import Encoder, Packed, cast
from rayimg.hdf5.filters import load_plugins
from rayimg.hdf5.labels import LABEL_DTYPE

_LARGEST_CHUNK = 2**32 - 2**24  # HDF5 counts a chunk's bytes in 32 bits, and deflate may add a few
_CHUNK_ROWS = 512
_CHUNK_BYTES = 16 << 10
_TEXT_WIDTH = 32


def create_patches(file: h5py.File, name: str, encoder: Encoder, packed: Packed) -> None:
    rank = len(packed.shape) + ("C" in (encoder.layout or "C"))
    layout = AxisOrder.for_rank(encoder.path, encoder.layout, rank)
    patch = layout.to_stored(np.broadcast_to(packed.dtype.type(0), (1, *packed.shape)))[0]
    if patch.nbytes > _LARGEST_CHUNK:
        raise Error(
            f"{encoder.path}: a patch of {patch.nbytes:,} bytes is past HDF5's 4 GB. Pass a smaller patch=."
        )
    data = file.create_dataset(
        name,
        shape=layout.with_rows(patch.shape, 0),
        maxshape=layout.with_rows(patch.shape, None),
        chunks=layout.with_rows(patch.shape, 1),
        dtype=packed.dtype,
        shuffle=encoder.shuffle,
        compression=encoder.level if encoder.deflate else None,
    )
    data.attrs["layout"] = np.bytes_(layout.axes)


def check_appendable(contents: Contents) -> None:
    path, data = contents.path, contents.data
    for node in (data, contents.labels):
        if node is None:
            continue
        axis = contents.layout.row_axis if node is data else _growing_axis(node)
        if not node.ndim or node.maxshape[axis] is not None:
            raise Error(
                f"{path}: {node.name} has a fixed size, so it cannot be appended to. Write a new store."
            )
        load_plugins(path, node)
    if not contents.is_ours and (
        taken := [n for n in ("paths", "path_index", "corner") if n in contents.file]
    ):
        raise Error(f"{path} has a /{taken[0]} of its own, which appending would change. Write a new store.")
    contents.read_mean()  # refuses a /mean that is something else


class Nodes:
    """A store's nodes. Those that another program left out or left short are filled in."""

    def __init__(self, contents: Contents) -> None:
        self._contents, self._file = contents, contents.file
        self._is_plain = contents.plain_filters() is not None
        if not contents.is_ours:
            contents.data.attrs["layout"] = np.bytes_(contents.layout.axes)
            self._file.attrs[VERSION_ATTRIBUTE] = np.int32(1)
        self._labels = self._column("labels", ())
        self._path_index = self._column("path_index", ())
        self._corner = self._column("corner", (4,))
        self._mean = contents.mean
        if self._mean is None or self._mean.dtype != np.float64 or self._mean.chunks:
            shape = contents.stored_shape if self._mean is None else self._mean.shape
            self._file.pop("mean", None)
            self._mean = self._file.create_dataset("mean", shape, np.float64)
        for name in ("classes", "paths"):
            if name not in self._file:
                create_text(self._file, name)
        self.path_count = len(self._file["paths"])
        if contents.labelled < contents.rows:
            self.write_labels(contents.labelled, np.full(contents.rows - contents.labelled, -1))

    def write_patches(self, start: int, packed: Packed) -> None:
        if self._is_plain:
            write_chunks(self._contents, start, packed.chunks)
        else:  # another program's chunks or filters
            write_through_hdf5(self._contents, start, np.frombuffer(b"".join(packed.chunks), packed.dtype))

    def write_labels(self, start: int, labels: np.ndarray) -> None:
        node = self._labels
        values = cast(labels, node.dtype, f"{self._contents.path}: a label")
        axis = _growing_axis(node)
        write_at(node, axis, start, values.reshape([-1 if i == axis else 1 for i in range(node.ndim)]))

    def write_origins(
        self, start: int, path_index: np.ndarray, corners: np.ndarray, paths: list[str]
    ) -> None:
        write_at(self._path_index, 0, start, path_index)
        write_at(self._corner, 0, start, corners)
        write_text(self._file["paths"], self.path_count, [path.encode() for path in paths])
        self.path_count += len(paths)

    def write_classes(self, names: list[str]) -> None:
        node = self._file["classes"]
        if not isinstance(node, h5py.Dataset) or not h5py.check_string_dtype(node.dtype):
            raise Error(
                f"{self._contents.path}: /classes is not text, so names cannot be added. Pass integers."
            )
        if node.maxshape != (None,) or node.dtype.kind != "S":
            del self._file["classes"]
            node = create_text(self._file, "classes")
        write_text(node, 0, [name.encode() for name in names])

    def write_mean(self, mean: np.ndarray, rows: int) -> None:
        """Write the mean, and give every patch its row of origins, which are −1 where none was written."""
        assert self._mean is not None
        self._mean.id.write(h5py.h5s.ALL, h5py.h5s.ALL, mean)
        self._mean.attrs.modify("rows", np.float64(rows))  # a float, for R's sake
        self._path_index.id.set_extent((rows,))
        self._corner.id.set_extent((rows, 4))

    def _column(self, name: str, row: tuple[int, ...]) -> h5py.Dataset:
        return (
            self._file[name] if name in self._file else create_numbers(self._file, name, row, LABEL_DTYPE, -1)
        )


def write_chunks(contents: Contents, start: int, chunks: list[bytes]) -> None:
    """Append finished chunks to the patches."""
    layout, data, shape = contents.layout, contents.data, contents.stored_shape
    data.id.set_extent(layout.with_rows(shape, start + len(chunks)))
    corner, axis, write = [0] * (len(shape) + 1), layout.row_axis, data.id.write_direct_chunk
    for row, chunk in enumerate(chunks, start):
        corner[axis] = row
        write(tuple(corner), chunk)


def write_through_hdf5(contents: Contents, start: int, values: np.ndarray) -> None:
    """Append the patches' values, in stored order, and let HDF5 apply the node's chunks and filters."""
    axis = contents.layout.row_axis
    write_at(contents.data, axis, start, np.moveaxis(values.reshape(-1, *contents.stored_shape), 0, axis))


def _growing_axis(labels: h5py.Dataset) -> int:
    """Find the axis along which the labels grow. MATLAB's are a row or a column."""
    axes = [axis for axis, size in enumerate(labels.shape) if size != 1]
    axes += [axis for axis, size in enumerate(labels.maxshape) if size is None]
    return axes[0] if axes else 0


def create_numbers(group: h5py.Group, name: str, row: tuple[int, ...], dtype: Any, fill: Any) -> h5py.Dataset:
    row_bytes = np.dtype(dtype).itemsize * int(np.prod(row))
    chunks = (min(_CHUNK_ROWS, max(1, _CHUNK_BYTES // row_bytes)), *row)
    return group.create_dataset(name, (0, *row), dtype, maxshape=(None, *row), chunks=chunks, fillvalue=fill)


def create_text(group: h5py.Group, name: str, width: int = _TEXT_WIDTH) -> h5py.Dataset:
    """Make a node of text. Its width is fixed, since PyTables cannot read any other kind."""
    dtype, chunks = h5py.string_dtype("utf-8", width), (max(1, _CHUNK_BYTES // width),)
    return group.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=chunks, compression=6)


def write_at(node: h5py.Dataset, axis: int, start: int, values: np.ndarray) -> None:
    """Make `values` the node's last rows."""
    if stop := start + values.shape[axis]:
        node.resize(stop, axis)
    if values.size:
        node[(slice(None),) * axis + (slice(start, stop),)] = values


def write_text(node: h5py.Dataset, start: int, texts: Sequence[bytes]) -> h5py.Dataset:
    """Make `texts` the last rows. The width is fixed, so the node returned may be a new and wider one."""
    if not texts:
        return node
    longest = max(map(len, texts))
    if longest >= node.dtype.itemsize:
        group, name, kept = node.parent, node.name, min(start, len(node))
        del group[name]
        wider = create_text(group, name, max(longest + 1, 2 * node.dtype.itemsize))
        step = 64 * wider.chunks[0]
        for first in range(0, kept, step):
            write_at(wider, 0, first, node[first : min(first + step, kept)].astype(wider.dtype))
        node = wider
    step = 64 * node.chunks[0]  # one long text pads all the others
    for first in range(0, len(texts), step):
        write_at(node, 0, start + first, np.array(texts[first : first + step], node.dtype))
    return node
