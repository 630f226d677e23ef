"""Read single patches. Undoing shuffle and deflate here is much faster than leaving it to HDF5."""

from __future__ import annotations

import math
import struct
from typing import Any

import imagecodecs
import numpy as np

from rayimg.hdf5.contents import Contents
from rayimg.hdf5.filters import DEFLATE, SHUFFLE, read_rows

_LARGEST_BLOSC_BLOCK = 512 << 20


class PatchReader:
    """Gives each patch as a new C-order array, (C, H, W) or (C, D, H, W), in native byte order."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self._id, self._layout, self._stored_shape = contents.data.id, contents.layout, contents.stored_shape
        self._order = self._layout.channels_first()
        self._shape = (contents.patch_shape[-1], *contents.patch_shape[:-1])
        self._dtype = contents.data.dtype.newbyteorder("=")
        self._size = math.prod(self._shape) * self._dtype.itemsize
        axis = self._layout.row_axis
        self._before, self._after = (0,) * axis, (0,) * (len(self._stored_shape) - axis)
        filters = contents.plain_filters()
        self._is_direct = filters not in (None, (SHUFFLE,)) and self._size <= _LARGEST_BLOSC_BLOCK
        self._is_deflated = DEFLATE in (filters or ())
        is_shuffled = self._is_direct and SHUFFLE in (filters or ()) and self._dtype.itemsize > 1
        self._header = _blosc_header(self._size, self._dtype.itemsize) if is_shuffled else b""

    def read(self, index: int) -> np.ndarray:
        if self._is_direct:
            try:
                skipped_filters, chunk = self._id.read_direct_chunk((*self._before, index, *self._after))
                if not skipped_filters:
                    raw = self._inflate(chunk) if self._is_deflated else chunk
                    return self.arrange(np.ndarray(self._stored_shape, self._dtype, raw)).copy()
            except (OSError, RuntimeError, TypeError, ValueError):
                pass  # never written, or damaged: HDF5 knows which
        contents = self.contents
        rows = read_rows(contents.path, contents.data, self._layout.row_axis, range(index, index + 1))
        return self.arrange(rows.reshape(self._stored_shape)).astype(self._dtype, order="C")

    def arrange(self, stored: np.ndarray) -> np.ndarray:
        return stored.transpose(self._order).reshape(self._shape)

    def _inflate(self, chunk: bytes) -> Any:
        if not self._header:
            return imagecodecs.deflate_decode(chunk, out=self._size)
        frame = bytearray(len(self._header) + self._size)
        frame[: len(self._header)] = self._header
        body: Any = memoryview(frame)[len(self._header) :]
        if len(imagecodecs.deflate_decode(chunk, out=body)) != self._size:
            raise ValueError("the chunk is short")
        return imagecodecs.blosc_decode(frame, numthreads=1)


def _blosc_header(size: int, width: int) -> bytes:
    """Makes the `size` bytes after it a Blosc frame of one block, shuffled but not compressed.

    Blosc's shuffle is HDF5's, and it undoes it with SIMD, several times faster than NumPy can.
    """
    version, codec_version, shuffled_and_unsplit, block_start = 2, 1, 0x11, 20
    fields = (width, size, size, block_start + 4 + size, block_start, size)
    return struct.pack("<4B5I", version, codec_version, shuffled_and_unsplit, *fields)
