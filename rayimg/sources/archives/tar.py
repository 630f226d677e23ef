"""Reading a tar's headers front to back.

The standard library's tarfile spends as long on each header as we spend decoding a small photo.
"""

import re
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from rayimg.errors import BadFile

BLOCK = 512
_LARGEST_RECORD = 1 << 20  # of a long name, of extended attributes, or of a sparse file's map
PAX_KEYS = re.compile(rb" (?:path|linkpath|size|GNU\.sparse\.\w+)=")
_FILES, _LINKS = (b"0", b"\0", b"7", b"S"), (b"1", b"2")
_SPARSE_MAP = b"GNU.sparse.map"


class TarMember(NamedTuple):
    name: str
    offset: int
    size: int  # of the data in the archive
    crc: int  # of the block before the data, which is usually the header
    link: str | None = None
    is_hard_link: bool = False  # its target starts from the archive's top, not from its own folder
    pieces: tuple[int, ...] = ()  # of a sparse file: offset and length of each, then the size and 0
    data: bytes | None = None


def members(stream: IO[bytes], keep: int = 0) -> Iterator[TarMember]:
    """The files and links. The caller may read each file's data from `stream` as it is yielded."""
    position = 0
    overrides: dict[bytes, bytes] = {}
    while True:
        stream.seek(position)
        block = _block(stream)
        if not block[0] and not block.strip(b"\0"):  # the end, unless another tar follows the padding
            while block and not block.strip(b"\0"):
                block = stream.read(BLOCK)
            if len(block) < BLOCK or not _checks_out(block):
                return
            position, overrides = stream.tell() - BLOCK, {}
        elif not _checks_out(block):
            raise _damaged(position) if position else BadFile("it is no archive")
        kind, size = block[156:157], _number(block[124:136])
        position += BLOCK
        if kind in b"xLK":
            if size > _LARGEST_RECORD:
                raise _damaged(position)
            record = stream.read(size)
            if kind != b"x":
                overrides[b"path" if kind == b"L" else b"linkpath"] = record.rstrip(b"\0")
            elif PAX_KEYS.search(record):
                overrides |= _pax_fields(record)
        else:
            if overrides.get(b"size", b"").isdigit():
                size = int(overrides[b"size"][:18])
            name = _text(overrides.get(b"GNU.sparse.name") or overrides.get(b"path") or _name(block))
            if kind in _FILES:
                pieces: tuple[int, ...] = ()
                if kind == b"S" or b"GNU.sparse.size" in overrides or b"GNU.sparse.realsize" in overrides:
                    pieces, block = _sparse_pieces(stream, block, overrides)
                    size -= 0 if kind == b"S" else stream.tell() - position  # pax counts its map as data
                    position = stream.tell()
                    _check_pieces(pieces, size, position)
                data = stream.read(size) if size < keep else None
                yield TarMember(name, position, size, zlib.crc32(block), pieces=pieces, data=data)
            elif kind in _LINKS:
                target = _text(overrides.get(b"linkpath") or block[157:257].partition(b"\0")[0])
                yield TarMember(name, position, 0, 0, target, kind == b"1")
            if kind in b"123456":  # links, devices and folders have no data, whatever size they give
                size = 0
            overrides = {}
        position += -(-size // BLOCK) * BLOCK


def _block(stream: IO[bytes]) -> bytes:
    if len(block := stream.read(BLOCK)) < BLOCK:
        raise BadFile("the tar archive is cut short")
    return block


def _damaged(position: int) -> BadFile:
    return BadFile(f"the tar archive is damaged at byte {position:,}")


def _pax_fields(record: bytes) -> dict[bytes, bytes]:
    """Each is "LENGTH KEY=VALUE\\n". The oldest sparse format repeats two keys, which become one map."""
    fields, numbers, start = {}, [], 0
    while (digits := record[start : start + 9].partition(b" ")[0]).isdigit() and int(digits):
        key, _, value = record[start + len(digits) + 1 : start + int(digits) - 1].partition(b"=")
        fields[key] = value
        if key in (b"GNU.sparse.offset", b"GNU.sparse.numbytes"):
            numbers.append(value)
        start += int(digits)
    return fields | {_SPARSE_MAP: b",".join(numbers)} if numbers else fields


def _sparse_pieces(
    stream: IO[bytes], block: bytes, fields: dict[bytes, bytes]
) -> tuple[tuple[int, ...], bytes]:
    """A sparse file's map, and the last block read. It leaves `stream` at the data."""
    if block[156:157] == b"S":
        size, table, has_more = _number(block[483:495]), bytearray(block[386:482]), block[482]
        while has_more and len(table) < _LARGEST_RECORD:
            block = _block(stream)
            table += block[:504]
            has_more = block[504]
        numbers = [_number(bytes(table[at : at + 12])) for at in range(0, len(table), 12) if table[at]]
        return (*numbers, size, 0), block
    if b"GNU.sparse.realsize" in fields:  # the map is lines before the data, the first of them a count
        text = bytearray(block := _block(stream))
        count, lines = _decimal(block.partition(b"\n")[0]), block.count(b"\n")
        while lines <= 2 * count and len(text) < _LARGEST_RECORD:
            text += (block := _block(stream))
            lines += block.count(b"\n")
        words = [*bytes(text).split(b"\n")[1 : 1 + 2 * count], fields[b"GNU.sparse.realsize"]]
    else:
        words = [*filter(None, fields.get(_SPARSE_MAP, b"").split(b",")), fields[b"GNU.sparse.size"]]
    return (*map(_decimal, words), 0), block


def _check_pieces(pieces: tuple[int, ...], size: int, position: int) -> None:
    starts, lengths = pieces[::2], pieces[1::2]
    overlaps = (
        start + length > after for start, length, after in zip(starts, lengths, starts[1:], strict=False)
    )
    if len(pieces) % 2 or sum(lengths) != size or any(overlaps):
        raise _damaged(position)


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


def _decimal(word: bytes) -> int:
    if not word.isdigit() or len(word) > 18:
        raise BadFile("the tar archive is damaged: a sparse member's map is not numbers")
    return int(word)


def _name(block: bytes) -> bytes:
    name = block[:100].partition(b"\0")[0]
    has_prefix = block[345] and block.startswith(b"ustar\0", 257)
    return block[345:500].partition(b"\0")[0] + b"/" + name if has_prefix else name


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")
