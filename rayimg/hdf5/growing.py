"""Nodes that grow by rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import h5py
import numpy as np

_CHUNK_ROWS = 512
_CHUNK_BYTES = 16 << 10
_TEXT_WIDTH = 32


def create_numbers(group: h5py.Group, name: str, row: tuple[int, ...], dtype: Any, fill: Any) -> h5py.Dataset:
    row_bytes = np.dtype(dtype).itemsize * int(np.prod(row))
    chunks = (min(_CHUNK_ROWS, max(1, _CHUNK_BYTES // row_bytes)), *row)
    return group.create_dataset(name, (0, *row), dtype, maxshape=(None, *row), chunks=chunks, fillvalue=fill)


def create_text(group: h5py.Group, name: str, width: int = _TEXT_WIDTH) -> h5py.Dataset:
    """Of a fixed width, since PyTables cannot read any other kind."""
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
