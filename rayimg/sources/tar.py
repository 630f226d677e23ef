"""Reading a tar's headers front to back.

The standard library's tarfile spends as long on each header as we spend decoding a small photo.
"""

import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from rayimg.errors import BadFile

_BLOCK = 512
_LARGEST_RECORD = 1 << 20  # of a long name, or of extended attributes
_PAX_FIELD = re.compile(rb"\d+ (path|linkpath|size|GNU\.sparse\.name)=([^\n]*)\n")
_FILES, _LINKS = (b"0", b"\0", b"7"), (b"1", b"2")


class TarMember(NamedTuple):
    name: str
    offset: int
    size: int
    link: str | None = None  # the target, from the archive's top if it begins with "/"
    sparse: bool = False


def members(stream: BinaryIO) -> Iterator[TarMember]:
    """The files and links. The caller may read each file's data from `stream` as it is yielded."""
    position = 0
    overrides: dict[bytes, bytes] = {}
    while True:
        stream.seek(position)
        block = stream.read(_BLOCK)
        if len(block) < _BLOCK:
            raise BadFile("the tar archive is cut short")
        if not block[0] and not block.strip(b"\0"):
            return
        if not _checks_out(block):
            raise BadFile(
                f"the tar archive is damaged at byte {position:,}" if position else "it is no archive"
            )
        kind, size = block[156:157], _number(block[124:136])
        position += _BLOCK
        if kind in b"xLK":
            if size > _LARGEST_RECORD:
                raise BadFile(f"the tar archive is damaged at byte {position:,}")
            record = stream.read(size)
            if kind == b"x":
                overrides.update(_PAX_FIELD.findall(record))
            else:
                overrides[b"path" if kind == b"L" else b"linkpath"] = record.rstrip(b"\0")
        else:
            if overrides.get(b"size", b"").isdigit():
                size = int(overrides[b"size"][:18])
            sparse_name = overrides.get(b"GNU.sparse.name")
            name = _text(sparse_name or overrides.get(b"path") or _name(block))
            if kind in _FILES or kind == b"S":
                yield TarMember(name, position, size, None, bool(sparse_name) or kind == b"S")
            elif kind in _LINKS:
                target = _text(overrides.get(b"linkpath") or block[157:257].partition(b"\0")[0])
                yield TarMember(name, position, 0, "/" + target if kind == b"1" else target)
            if kind in b"123456":  # links, devices and folders have no data, whatever size they give
                size = 0
            overrides = {}
        position += -(-size // _BLOCK) * _BLOCK


def _checks_out(block: bytes) -> bool:
    # Adler-32's low half is one more than the sum of the bytes; the checksum's own field counts as spaces.
    field = block[148:156]
    total = (zlib.adler32(block) & 0xFFFF) - 1 - sum(field) + 8 * ord(" ")
    try:
        return (total - int(field.partition(b"\0")[0], 8)) % 65521 == 0
    except ValueError:
        return False


def _number(field: bytes) -> int:
    try:
        value = (
            int.from_bytes(field[1:])
            if field[0] == 0x80
            else int(field.partition(b"\0")[0].strip() or b"0", 8)
        )
    except ValueError:
        value = -1
    if not 0 <= value < 1 << 62:
        raise BadFile("the tar archive is damaged: a member's size is no number")
    return value


def _name(block: bytes) -> bytes:
    name = block[:100].partition(b"\0")[0]
    has_prefix = block[345] and block.startswith(b"ustar\0", 257)
    return block[345:500].partition(b"\0")[0] + b"/" + name if has_prefix else name


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")
