"""The formats share these helpers for reading a header."""

import struct
from collections.abc import Iterator

from rayimg.errors import BadFile, Unusable, check_size
from rayimg.formats.file import File
from rayimg.formats.header import Header

DEFLATE_RATIO = 1032  # the most bytes that one deflated byte can stand for
_SMALL_CLAIM = 1 << 22


def cut_short(file: File) -> BadFile:
    return BadFile(f"it is cut short at {file.size:,} bytes; copy it again")


def no_such_scene(number: int, scenes: int) -> BadFile:
    return Unusable(
        f"it has no scene {number}, since it holds {scenes}; drop #scene from its path to read them all"
    )


def check_claim(header: Header, held: int, least: int, limit: int) -> None:
    """Refuse a header whose pixels need `least` bytes at the format's best compression, if fewer are held.

    That is before anything is allocated for them. Small claims are left to the decoder, which says more.
    """
    if held < least and header.nbytes > _SMALL_CLAIM:
        check_size(header.nbytes, limit, "the picture that it claims to hold")
        size = "×".join(map(str, header.shape[-2::-1]))
        raise BadFile(f"it is cut short or corrupt: {held:,} bytes cannot hold {size} pixels; copy it again")


def read_exactly(file: File, start: int, length: int) -> bytes:
    if start + length > file.size:
        raise cut_short(file)
    return file.read_range(start, length)


def unpack(file: File, fields: str, start: int) -> tuple:
    return struct.unpack(fields, read_exactly(file, start, struct.calcsize(fields)))


def picture_shape(height: int, width: int, channels: int) -> tuple[int, int, int]:
    if min(height, width, channels) < 1:
        raise BadFile(f"its header is corrupt: it claims {width}×{height} pixels of {channels} channels")
    return height, width, channels


def boxes(file: File, start: int, stop: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield each ISO box's type, and its content's start and stop, for JPEG 2000, JPEG XL and HEIF."""
    while start + 8 <= stop:
        size, kind = unpack(file, ">I4s", start)
        content = start + 8
        if size == 1:
            (size,) = unpack(file, ">Q", content)
            content += 8
        end = start + size if size else stop
        if end < content:
            raise BadFile(f"its header is corrupt at byte {start:,}")
        yield kind, content, end
        start = end
