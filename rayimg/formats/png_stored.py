"""Finishing the rarer PNGs, whose rows we have inflated: libpng takes them as an uncompressed PNG."""

import struct
import zlib
from typing import Any

import numpy as np
from imagecodecs import SpngError, deflate_adler32, deflate_crc32, png_decode, spng_decode

Buffer = Any  # a memoryview, which imagecodecs takes though its annotations say otherwise

MOST_BYTES = 2_000_000_000  # the rows must fit one chunk

_BLOCK = 0xFFFF  # the most that one uncompressed block of a zlib stream holds
_END = b"\0\0\0\0IEND\xaeB`\x82"
_TAIL = bytes(4 + 16) + _END  # room for the CRC of the rows, and for a chunk that holds their Adler-32
_ZEROS = bytes(_BLOCK)
_join = bytearray().join
_block_header = struct.Struct("<?HH").pack


def chunk(kind: bytes, content: bytes) -> bytes:
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)


class StoredPng:
    """An uncompressed PNG with `size` bytes of filtered rows after `chunks`."""

    __slots__ = ("_blocks", "_head", "_rows", "size")

    def __init__(self, chunks: bytes, size: int) -> None:
        self.size = size
        self._blocks = blocks = -(-size // _BLOCK)
        first = min(size, _BLOCK)
        self._head = (
            chunks
            + (2 + 5 * blocks + size).to_bytes(4)
            + b"IDAT\x78\x01"
            + _block_header(blocks == 1, first, first ^ 0xFFFF)
        )
        start = len(self._head) + 5 * (blocks - 1)
        self._rows = slice(start, start + size)

    def allocate(self) -> tuple[memoryview, memoryview]:
        """The PNG, and the place in it where the caller is to put the rows."""
        if self._blocks == 1:
            png = memoryview(_join((self._head, _ZEROS[: self.size], _TAIL)))
        else:
            png = np.empty(self._rows.stop + len(_TAIL), np.uint8).data
            png[: len(self._head)], png[self._rows.stop :] = self._head, _TAIL
        return png, png[self._rows]

    def unfilter(self, png: Buffer, out: np.ndarray, suits_spng: bool) -> None:
        if self._blocks > 1:
            self._insert_block_headers(png)
        if suits_spng:
            try:
                spng_decode(png, out=out)  # it stops at the last row, so it needs no checksums
                return
            except SpngError:
                pass  # libpng decides, and names the fault
        self._add_checksums(png)
        png_decode(png, out=out)

    def _insert_block_headers(self, png: Buffer) -> None:
        """Move the rows back, a block at a time, to let each block's header in between."""
        source, target = self._rows.start, len(self._head)
        for remaining in range(self.size - _BLOCK, 0, -_BLOCK):
            png[target : target + _BLOCK] = png[source : source + _BLOCK]
            source, target = source + _BLOCK, target + _BLOCK + 5
            length = min(remaining, _BLOCK)
            png[target - 5 : target] = _block_header(length == remaining, length, length ^ 0xFFFF)

    def _add_checksums(self, png: Buffer) -> None:
        adler, stop = 1, self._rows.stop
        for start in range(len(self._head), stop, _BLOCK + 5):
            adler = deflate_adler32(png[start : min(start + _BLOCK, stop)], adler)
        png[stop : stop + 4] = deflate_crc32(png[len(self._head) - 11 : stop]).to_bytes(4)
        png[stop + 4 :] = chunk(b"IDAT", adler.to_bytes(4)) + _END
