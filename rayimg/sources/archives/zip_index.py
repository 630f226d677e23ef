"""The entries of a ZIP, from its central directory, under the names that its maker meant."""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, TYPE_CHECKING

from rayimg.errors import Unusable
from rayimg.formats.file import File
from rayimg.sources import names
from rayimg.sources.entries import Entry

if TYPE_CHECKING:
    from zipfile import ZipInfo

HEADER_BYTES = 30
SPLIT = (
    "it is one part of a split ZIP; join the parts first, by `zip -s 0 NAME.zip --out joined.zip` "
    "(or by `cat`, if they are named .zip.001 and so on)"
)
_ENCRYPTED, _UTF8 = 1, 0x800  # flags
_UNICODE_PATH = 0x7075
_UNIX = 3
# Windows separates folders by backslashes. In Shift-JIS, GBK and Big5 that byte also ends many characters:
# it does after a high byte if the name has real slashes, and else where whole characters lead up to it.
_SEPARATOR_AMONG_SLASHES = re.compile(rb"(?<![\x80-\xff])\\")
_CHARACTERS_OR_SEPARATOR = re.compile(
    rb"((?<![A-Za-z\x80-\xff])(?:[\x81-\x9f\xe0-\xfc][\x40-\xfc])+|[\x80-\xff]\\\.)|\\"
)


def zip_entries(file: File, archive: Entry, keeps_data: bool) -> Iterator[Entry]:
    """`archive` has what all the entries share."""
    import zipfile

    stream = file.open()
    if _is_split(stream, file.size):
        raise Unusable(SPLIT)
    with zipfile.ZipFile(stream) as index:
        members = index.infolist()
    path, location, _, _, packing, version = archive[:6]
    for member in members:
        name = names.member_name(_name(member))
        if name.endswith("/") or not name:
            continue
        offset, packed, fault, data = member.header_offset, member.compress_size, None, None
        if member.flag_bits & _ENCRYPTED:
            fault = "it is encrypted; unpack the ZIP with its password first"
        elif not (0 <= offset <= file.size - packed and member.file_size < 1 << 62):
            offset, packed, fault = 0, 0, "the ZIP's index is damaged: the member lies outside the archive"
        elif keeps_data:
            data = file.read_range(offset, data_start(file.read_range(offset, HEADER_BYTES)) + packed)
        size, place = member.file_size & ~(-1 << 62), (offset, packed, member.compress_type, member.CRC)
        entry = Entry(f"zip://{name}::{path}", location, size, name, packing, version, *place, fault, data)
        yield entry._replace(damaged=1) if fault and not member.flag_bits & _ENCRYPTED else entry


def data_start(header: bytes) -> int:
    """How far a member's data lies past its local header, whose name and extras vary in length."""
    return HEADER_BYTES + int.from_bytes(header[26:28], "little") + int.from_bytes(header[28:30], "little")


def _is_split(stream: IO[bytes], size: int) -> bool:
    """The record that ends a ZIP gives the number of its own part, and ZIP64's the count of parts."""
    stream.seek(max(0, size - 4096))
    before, mark, record = stream.read().rpartition(b"PK\5\6")
    if not mark or len(record) != 18 + int.from_bytes(record[16:18], "little"):
        return False
    if before[-20:].startswith(b"PK\6\7"):
        return int.from_bytes(before[-4:], "little") > 1
    return record[:2] != b"\0\0"


def _name(member: ZipInfo) -> str:
    name = member.orig_filename.partition("\0")[0]
    if not member.flag_bits & _UTF8 and (b"up" in member.extra or not name.isascii()):
        stored = name.encode("cp437")
        try:
            name = _unicode_path(member.extra, stored) or stored.decode()  # a Mac does not flag its UTF-8
        except UnicodeError:  # a ZIP does not say which code page it is in
            if b"/" in stored:
                return _SEPARATOR_AMONG_SLASHES.sub(b"/", stored).decode("cp437")
            return _CHARACTERS_OR_SEPARATOR.sub(lambda match: match[1] or b"/", stored).decode("cp437")
    if "\\" in name and member.create_system == _UNIX:  # there an escape such as \xff is part of a name
        return re.sub(r"\\(?!x[89a-f][0-9a-f])", "/", name)
    return name.replace("\\", "/")


def _unicode_path(extra: bytes, stored: bytes) -> str | None:
    """The name in Info-ZIP's extra field, unless its checksum shows that the member was renamed since."""
    start = 0
    while start + 4 <= len(extra):
        kind, length = struct.unpack_from("<2H", extra, start)
        field, start = extra[start + 4 : start + 4 + length], start + 4 + length
        if kind == _UNICODE_PATH and field[:5] == struct.pack("<BI", 1, zlib.crc32(stored)):
            with suppress(UnicodeError):
                return field[5:].decode()
    return None
