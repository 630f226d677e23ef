"""Read any node, including those that PyTables compressed in ways that h5py alone cannot undo."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import h5py
import imagecodecs
import numpy as np

from rayimg.errors import Error, check_machine, require

DEFLATE, SHUFFLE, FLETCHER32, BZIP2, BLOSC = 1, 2, 3, 307, 32001


def filters_of(node: h5py.Dataset) -> tuple[int, ...]:
    """List HDF5's numbers for the node's filters, in the order of writing."""
    properties = node.id.get_create_plist()
    return tuple(properties.get_filter(index)[0] for index in range(properties.get_nfilters()))


def load_plugins(path: str, node: h5py.Dataset) -> None:
    """Make sure that HDF5 itself has the node's filters."""
    if not _hdf5_has(filters_of(node)):
        require("hdf5plugin", "hdf5", f"{path}: the compression of {node.name}")
    if not _hdf5_has(filters_of(node)):
        raise Error(
            f"{path}: {node.name} has an HDF5 filter that is not installed (one of {filters_of(node)}). "
            "Convert the file with ptrepack --complib=zlib, or with h5repack."
        )


def read_rows(path: str, node: h5py.Dataset, axis: int = 0, rows: range | None = None) -> np.ndarray:
    """Give the whole node, or a range of `rows` along `axis`."""
    box = [range(size) for size in node.shape]
    if rows is not None:
        box[axis] = rows
    filters = filters_of(node)
    try:
        if not _hdf5_has(filters):
            if all(number in _UNDO for number in filters):  # spares the common cases 190 MB of plug-ins
                return _assemble(node, filters, box)
            load_plugins(path, node)
        return np.asarray(node[tuple(slice(span.start, span.stop) for span in box)])
    except (OSError, RuntimeError, ValueError) as error:
        check_machine(error)
        where = f" at row {rows.start}" if rows else ""
        raise Error(f"{path}: {node.name} is damaged{where} ({error}). Write the store again.") from error


def _hdf5_has(filters: tuple[int, ...]) -> bool:
    return all(map(h5py.h5z.filter_avail, filters))


def _assemble(node: h5py.Dataset, filters: tuple[int, ...], box: list[range]) -> np.ndarray:
    result = np.full([len(span) for span in box], node.fillvalue, node.dtype)
    chunks = node.chunks
    starts = [range(s.start - s.start % size, s.stop, size) for s, size in zip(box, chunks, strict=True)]
    for corner in itertools.product(*starts):
        try:
            skipped, data = node.id.read_direct_chunk(corner)
        except (OSError, RuntimeError):
            if node.id.get_chunk_info_by_coord(corner).byte_offset is None:  # never written
                continue
            raise
        for place, number in reversed(list(enumerate(filters))):
            if not skipped >> place & 1:
                data = _UNDO[number](data, node.dtype.itemsize)
        chunk = np.frombuffer(data, node.dtype, math.prod(chunks)).reshape(chunks)
        source, target = [], []
        for start, size, span in zip(corner, chunks, box, strict=True):
            low, high = max(start, span.start), min(start + size, span.stop)
            source.append(slice(low - start, high - start))
            target.append(slice(low - span.start, high - span.start))
        result[tuple(target)] = chunk[tuple(source)]
    return result


def _unshuffle(data: bytes, width: int) -> bytes:
    whole = len(data) - len(data) % width  # a checksum may follow the last number
    return np.frombuffer(data, np.uint8, whole).reshape(width, -1).T.tobytes() + data[whole:]


def _verify(data: bytes, width: int) -> bytes:
    if imagecodecs.h5checksum_fletcher32(data[:-4]) != int.from_bytes(data[-4:], "little"):
        raise ValueError("wrong checksum")
    return data[:-4]


_UNDO: dict[int, Callable[[bytes, int], Any]] = {
    SHUFFLE: _unshuffle,
    FLETCHER32: _verify,
    BZIP2: lambda data, width: imagecodecs.bz2_decode(data),
    BLOSC: lambda data, width: imagecodecs.blosc_decode(data),
}
