"""The nodes of format version 1: how they are made and how they grow."""

from __future__ import annotations

from collections.abc import Sequence

import h5py
import numpy as np

from rayimg.errors import Error
from rayimg.hdf5.contents import VERSION, VERSION_ATTRIBUTE, Contents
from rayimg.hdf5.encode import Encoder, Packed, cast
from rayimg.hdf5.filters import load_plugins
from rayimg.hdf5.labels import LABEL_DTYPE
from rayimg.hdf5.layout import Layout

_CHUNK_ROWS = 512
_TEXT_CHUNK_BYTES = 16 << 10
_LARGEST_CHUNK = 2**32 - 2**24  # HDF5 counts a chunk's bytes in 32 bits, and deflate may add a few


def create_data(file: h5py.File, encoder: Encoder, packed: Packed) -> None:
    rank = len(packed.shape) + ("C" in (encoder.layout or "C"))
    layout = Layout.for_rank(encoder.path, encoder.layout, rank)
    patch = layout.to_stored(np.broadcast_to(packed.dtype.type(0), (1, *packed.shape)))[0]
    if patch.nbytes > _LARGEST_CHUNK:
        raise Error(
            f"{encoder.path}: a patch of {patch.nbytes:,} bytes is past HDF5's 4 GB. Pass a smaller patch=."
        )
    data = file.create_dataset(
        "data",
        shape=layout.with_rows(patch.shape, 0),
        maxshape=layout.with_rows(patch.shape, None),
        chunks=layout.with_rows(patch.shape, 1),
        dtype=packed.dtype,
        shuffle=encoder.shuffle,
        compression=encoder.level if encoder.deflate else None,
    )
    data.attrs["layout"] = np.bytes_(layout.axes)
    file.attrs[VERSION_ATTRIBUTE] = np.int32(VERSION)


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
            self._file.attrs[VERSION_ATTRIBUTE] = np.int32(VERSION)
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
                _create_text(self._file, name, 32)
        self.path_count = len(self._file["paths"])
        if contents.labelled < contents.rows:
            self.write_labels(contents.labelled, np.full(contents.rows - contents.labelled, -1))

    def write_patches(self, start: int, packed: Packed) -> None:
        layout, data, shape = self._contents.layout, self._contents.data, self._contents.stored_shape
        stop = start + len(packed.chunks)
        data.id.set_extent(layout.with_rows(shape, stop))
        if self._is_plain:
            corner, axis, write = [0] * (len(shape) + 1), layout.row_axis, data.id.write_direct_chunk
            for row, chunk in enumerate(packed.chunks, start):
                corner[axis] = row
                write(tuple(corner), chunk)
        else:  # another program's chunks or filters, which HDF5 must apply
            patches = np.frombuffer(b"".join(packed.chunks), packed.dtype).reshape(-1, *shape)
            rows = layout.with_rows([slice(None)] * len(shape), slice(start, stop))
            data[rows] = np.moveaxis(patches, 0, layout.row_axis)

    def write_labels(self, start: int, labels: np.ndarray) -> None:
        node = self._labels
        values = cast(labels, node.dtype, f"{self._contents.path}: a label")
        axis = _growing_axis(node)
        _write_at(node, axis, start, values.reshape([-1 if i == axis else 1 for i in range(node.ndim)]))

    def write_origins(
        self, start: int, path_index: np.ndarray, corners: np.ndarray, paths: list[str]
    ) -> None:
        _write_at(self._path_index, 0, start, path_index)
        _write_at(self._corner, 0, start, corners)
        self._write_text("paths", self.path_count, paths)
        self.path_count += len(paths)

    def write_classes(self, names: list[str]) -> None:
        node = self._file["classes"]
        if not isinstance(node, h5py.Dataset) or not h5py.check_string_dtype(node.dtype):
            raise Error(
                f"{self._contents.path}: /classes is not text, so names cannot be added. Pass integers."
            )
        if node.maxshape != (None,) or node.dtype.kind != "S":
            del self._file["classes"]
            _create_text(self._file, "classes", 32)
        self._write_text("classes", 0, names)

    def write_mean(self, mean: np.ndarray, rows: int) -> None:
        """Also gives every patch its row of origins, which are −1 where none was written."""
        assert self._mean is not None
        self._mean.id.write(h5py.h5s.ALL, h5py.h5s.ALL, mean)
        self._mean.attrs.modify("rows", np.float64(rows))  # a float, for R's sake
        self._path_index.id.set_extent((rows,))
        self._corner.id.set_extent((rows, 4))

    def _column(self, name: str, row: tuple[int, ...]) -> h5py.Dataset:
        if name in self._file:
            return self._file[name]
        return self._file.create_dataset(
            name, (0, *row), LABEL_DTYPE, maxshape=(None, *row), chunks=(_CHUNK_ROWS, *row), fillvalue=-1
        )

    def _write_text(self, name: str, start: int, texts: Sequence[str]) -> None:
        if not texts:
            return
        encoded = [text.encode() for text in texts]
        node = self._file[name]
        longest = max(map(len, encoded))
        if longest >= node.dtype.itemsize:  # the width is fixed, so a longer text needs a new node
            del self._file[name]
            wider = _create_text(self._file, name, max(longest + 1, 2 * node.dtype.itemsize))
            step = 64 * wider.chunks[0]
            for first in range(0, start, step):
                _write_at(wider, 0, first, node[first : min(first + step, start)].astype(wider.dtype))
            node = wider
        _write_at(node, 0, start, np.array(encoded, node.dtype))


def _create_text(file: h5py.File, name: str, width: int) -> h5py.Dataset:
    """Of a fixed width, since PyTables cannot read any other kind."""
    dtype, chunks = h5py.string_dtype("utf-8", width), (max(1, _TEXT_CHUNK_BYTES // width),)
    return file.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=chunks, compression=6)


def _growing_axis(labels: h5py.Dataset) -> int:
    """MATLAB's labels are a row or a column."""
    axes = [axis for axis, size in enumerate(labels.shape) if size != 1]
    axes += [axis for axis, size in enumerate(labels.maxshape) if size is None]
    return axes[0] if axes else 0


def _write_at(node: h5py.Dataset, axis: int, start: int, values: np.ndarray) -> None:
    """Make `values` the node's last rows."""
    if stop := start + values.shape[axis]:
        node.resize(stop, axis)
    if values.size:
        node[(slice(None),) * axis + (slice(start, stop),)] = values
