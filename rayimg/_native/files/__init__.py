"""Reading local files. Any failure gives no bytes and no cause, so the caller reads that file again."""

import ctypes
import os
from itertools import pairwise

import numpy as np

from rayimg._native.library import address, function, pointers

_WORTH_RELEASING = 4096  # bytes of a mean head, whose copying takes longer than a call to make room for it

_read_heads = function("rayimg_read_heads", "P", "PnnP")
_copy_heads = function("rayimg_copy_heads", "v", "PnPP")
_free = function("rayimg_free", "v", "P")
_read_part = function("rayimg_read_part", "?", "PqnqP")
# Python's documented way to make bytes that C then fills, which spares a copy under the GIL.
_blank_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


def read_heads(paths: list[str], most: int) -> tuple[list[bytes], list[int], list[int]]:
    """Read up to `most` bytes of each file. Gives those, the files' sizes (-1 on failure) and versions."""
    if not paths:
        return [], [], []
    heads = np.empty((len(paths), 3), np.int64)
    if not (room := _read_heads(_joined(paths), len(paths), most, address(heads))):
        raise MemoryError
    try:
        ends, sizes, versions = heads.T.tolist()
        if ends[-1] < _WORTH_RELEASING * len(paths):
            held = ctypes.string_at(room, ends[-1])
            return [held[start:end] for start, end in pairwise([0, *ends])], sizes, versions
        copies = [_blank_bytes(None, end - start) for start, end in pairwise([0, *ends])]
        _copy_heads(room, len(paths), address(heads), pointers(copies))
        return copies, sizes, versions
    finally:
        _free(room)


def read_part(path: str, start: int, length: int, version: int) -> bytes | None:
    """Read those bytes of that version of a file that `read_heads` has read."""
    data = _blank_bytes(None, length)
    return data if _read_part(os.fsencode(path), start, length, version, data) else None


def _joined(paths: list[str]) -> bytes:
    """Join the paths with zeros. One that no file can have is left empty, so that it fails."""
    try:
        if (joined := os.fsencode("\0".join(paths))).count(0) == len(paths) - 1:
            return joined
    except UnicodeError:
        pass
    return b"\0".join(_joined([path]) for path in paths) if len(paths) > 1 else b""
