"""PNG's row filters and small samples, and whole chunks of small PNGs."""

import ctypes
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec

import numpy as np

from rayimg._native.library import Targets, address, function, pointers

_THUMBNAIL = 4096  # bytes, which cost less than handing the GIL over

_unfilter, _unfilter_small = (function("rayimg_unfilter_png", "i", "PPnni", holds) for holds in (False, True))
_unpack, _unpack_small = (function("rayimg_unpack_bits", "v", "PPnni", holds) for holds in (False, True))
_decode = function("rayimg_decode_pngs", "v", "PP")


def unfilter(rows: bytes | bytearray, out: memoryview, height: int, channels: int) -> bool:
    """Fill `out` with the pixels of these filtered rows. False if a row names an unknown filter."""
    size = out.nbytes
    length = size // height if height > 0 and _is_room(out) else 0
    if not (
        length
        and 1 <= channels <= 4
        and not length % channels
        and length * height == size == len(rows) - height
    ):
        raise ValueError("the rows do not fit the picture")
    source = rows if isinstance(rows, bytes) else address(rows)
    outcome = (_unfilter if size > _THUMBNAIL else _unfilter_small)(
        source, address(out), height, length, channels
    )
    if outcome < 0:
        raise MemoryError
    return outcome > 0


def unpack_bits(rows: memoryview, out: memoryview, height: int, depth: int) -> None:
    """Fill `out` with a byte for each sample of 1, 2 or 4 bits."""
    size = out.nbytes
    width = size // height if height > 0 and _is_room(out) and rows.c_contiguous else 0
    if not (
        width
        and depth in (1, 2, 4)
        and width * height == size
        and (width * depth + 7) // 8 * height == rows.nbytes
    ):
        raise ValueError("the rows do not fit the picture")
    (_unpack if size > 16 * _THUMBNAIL else _unpack_small)(address(rows), address(out), height, width, depth)


def decode_pngs(files: Sequence[bytes], stored: Sequence[bytes], targets: Targets) -> np.ndarray:
    """Decode 8-bit files with no palette or interlacing, and say which were done."""
    return (
        targets.fill(_decode, files, stored, libdeflate)
        if (libdeflate := _libdeflate())
        else np.zeros(len(files), bool)
    )


def _is_room(out: memoryview) -> bool:
    return out.c_contiguous and not out.readonly


@cache
def _libdeflate() -> ctypes.Array | None:
    """Find three public functions of the libdeflate that imagecodecs loads; None if it hides them."""
    try:
        spec = find_spec("imagecodecs._deflate")
        library = ctypes.CDLL(spec.origin if spec else None)
        found = [
            library[f"libdeflate_{name}"]
            for name in ("alloc_decompressor", "zlib_decompress", "free_decompressor")
        ]
    except (OSError, AttributeError):
        return None
    return pointers([ctypes.cast(one, ctypes.c_void_p).value or 0 for one in found])
