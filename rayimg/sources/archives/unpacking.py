"""From a member's bytes as its archive stores them to the file's own."""

import threading
import zlib

import numpy as np

from rayimg.errors import BadFile, Unusable
from rayimg.sources.entries import ZIP, Entry

STORED, DEFLATE, DEFLATE64, BZIP2, LZMA = 0, 8, 9, 12, 14  # a ZIP's methods


class _Deflate64Input(threading.local):
    """inflate64 never frees an object that it is given, so each thread gives it the same few again.

    It has no limit on output either, and 1,024 bytes can expand to 30 MB.
    """

    def __init__(self) -> None:
        self.buffers = [bytearray(size) for size in (1024, 32, 1)]


_DEFLATE64_INPUT = _Deflate64Input()


def unpack(packed: bytes, entry: Entry) -> bytes:
    """The whole file. A ZIP's is held to its checksum."""
    size = entry.size or 0
    if entry.packing is not ZIP:
        return unpack_start(packed, entry, size) if entry.pieces else packed
    import imagecodecs  # libdeflate: inflates twice, and sums ten times, as fast as zlib

    if entry.zip_method == STORED:
        data = packed
    elif entry.zip_method == DEFLATE and size:
        try:
            data = bytes(imagecodecs.deflate_decode(packed, raw=True, out=size))
        except RuntimeError:
            raise BadFile("the ZIP member is damaged: it does not inflate to its stated size") from None
    else:
        data = unpack_start(packed, entry, size + 1)
    if len(data) != size or imagecodecs.deflate_crc32(data) != entry.crc:
        raise BadFile("the ZIP member fails its checksum")
    return data


def unpack_start(packed: bytes, entry: Entry, length: int) -> bytes:
    """At most `length` bytes, however far the data would expand."""
    import bz2
    import lzma

    if entry.pieces:
        return _with_holes(packed, entry.pieces, length)
    method = entry.zip_method
    try:
        if method == DEFLATE:
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, max(length, 1))
        if method == DEFLATE64:
            return _inflate64(packed, length)
        if method == BZIP2:
            return bz2.BZ2Decompressor().decompress(packed, length)
        if method == LZMA:  # a ZIP's five bytes of settings, then "size unknown", make a .lzma header
            stream = packed[4:9] + b"\xff" * 8 + packed[9:]
            return lzma.LZMADecompressor(lzma.FORMAT_ALONE, memlimit=1 << 30).decompress(stream, length)
    except (zlib.error, lzma.LZMAError, OSError, ValueError) as error:
        raise BadFile(f"the ZIP member is damaged ({error})") from None
    raise Unusable(f"its ZIP compression (method {method}) is not supported; zip it again with plain deflate")


def _inflate64(packed: bytes, length: int) -> bytes:
    import inflate64

    inflater, data, start = inflate64.Inflater(), bytearray(), 0
    for buffer in _DEFLATE64_INPUT.buffers:
        while (stop := start + len(buffer)) <= len(packed) and len(data) < length and not inflater.eof:
            buffer[:], start = packed[start:stop], stop
            data += inflater.inflate(buffer)
    return bytes(memoryview(data)[:length])


def _with_holes(packed: bytes, pieces: bytes, length: int) -> bytes:
    """A sparse file's first `length` bytes."""
    data, used = bytearray(length), 0
    for start, count in np.frombuffer(pieces, "<i8").reshape(-1, 2).tolist():
        piece = packed[used : used + max(0, min(count, length - start))]
        data[start : start + len(piece)] = piece
        used += count
    return bytes(data)
