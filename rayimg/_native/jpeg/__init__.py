"""The lockstep JPEG decoder, which jpeg.h describes. What it leaves undone goes to libjpeg-turbo."""

import ctypes
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rayimg._native.library import SIMD_NAMES, Targets, address, function, pointers, simd

_LONGEST_HUFFMAN_TABLE = 16 + 256

# Both take the start of a file and its length.
frame_fields = function("rayimg_jpeg_frame", "q", None, holds_gil=True)
exif_start = function("rayimg_jpeg_exif", "i", None, holds_gil=True)

_tiles = struct.Struct("P6n").pack
_decode = function("rayimg_decode_jpegs", "v", "P")
_decode_tiles = function("rayimg_decode_jpeg_tiles", "v", "PnPPPP")
_walk = function("rayimg_walk_jpeg", "n", "PnPinP")


def has_lockstep() -> bool:
    return simd() >= SIMD_NAMES.index("AVX2")


def decode_jpegs(files: Sequence[bytes], stored: Sequence[bytes], targets: Targets) -> np.ndarray:
    """Decode a chunk of files into their targets, and say which were done."""
    return targets.fill(_decode, files, stored)


def decode_tiles(
    tiles: Sequence[bytes | memoryview],
    outs: Sequence[np.ndarray],
    shape: tuple[int, ...],
    factor: int = 1,
    tables: bytes = b"",
    is_rgb: bool | None = None,
) -> list[bool]:
    """Decode JPEGs of one `shape`, made `factor` times smaller, and say which were done.

    `tables` is a stream that is read before each. `is_rgb` overrules what they say of their colours.
    """
    size = -(-shape[0] // factor) * -(-shape[1] // factor) * shape[2]
    if len(outs) != len(tiles) or any(out.nbytes != size or not out.flags.carray for out in outs):
        raise ValueError("a tile does not fit its place")
    count, colours, held = len(tiles), (None, True, False).index(is_rgb), bytearray(tables)
    sizes, done = np.fromiter(map(len, tiles), np.intp, count), np.zeros(count, bool)
    _decode_tiles(
        _tiles(address(held), len(held), *shape, factor, colours),
        count,
        pointers([tile if isinstance(tile, bytes) else address(tile) for tile in tiles]),
        address(sizes),
        pointers(list(map(address, outs))),
        address(done),
    )
    return done.tolist()


class Walked(NamedTuple):
    length: int  # of the bytes that hold the units
    more_units: bool  # the rest is whole units too, as when the codes fall back into step after damage


def walk(coded: bytes, tables: Sequence[bytes], units: int) -> Walked | None:
    """Pass over the codes of `units` units; None if they are not as an encoder writes them.

    `tables` has a DC and an AC table for each block of a unit, as files store them.
    """
    data, more_units = coded.replace(b"\xff\0", b"\xff"), ctypes.c_bool()
    padded = pointers([table.ljust(_LONGEST_HUFFMAN_TABLE, b"\0") for table in tables])
    length = _walk(data, len(data), padded, len(tables), units, ctypes.byref(more_units))
    return None if length < 0 else Walked(length + data.count(0xFF, 0, length), more_units.value)
