"""This module lists a ZIP from its central directory, under the names that its maker meant."""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import IO, TYPE_CHECKING

from rayimg.errors import BadFile, Unusable
from rayimg.formats.file import File
from rayimg.sources import names
from rayimg.sources.archives.members import Archive, Listed, ZipEntry

if TYPE_CHECKING:
    from zipfile import ZipInfo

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


def zip_entries(file: File, archive: Archive, keeps_data: bool) -> Iterator[Listed]:
    import zipfile

    stream = file.open()
    if _is_split(stream, file.size):
        raise Unusable(SPLIT)
    with zipfile.ZipFile(stream) as index:
        members = index.infolist()
    path, location, version = archive
    for member in members:
        name = names.member_name(_name(member))
        if name.endswith("/") or not name:
            continue
        size, offset, packed = member.file_size & ~(-1 << 62), member.header_offset, member.compress_size
        place = version, offset, packed, member.CRC
        entry = ZipEntry(
            f"zip://{name}::{path}", location, size, 0, name, *place, None, 0, 0, member.compress_type
        )
        if member.flag_bits & _ENCRYPTED:
            yield entry.failed("it is encrypted; unpack the ZIP with its password first")
        elif not (0 <= offset <= file.size - packed and member.file_size < 1 << 62):
            fault = BadFile("the ZIP's index is damaged: the member lies outside the archive")
            yield replace(entry, offset=0).failed(fault)
        elif keeps_data:
            yield replace(entry, data=file.read_range(offset, entry.start_in(file) - offset + packed))
        else:
            yield entry


def zip_names(file: File) -> list[str]:
    """Give the name of each member, and of each folder, which ends in a slash."""
    import zipfile

    with zipfile.ZipFile(file.open()) as index:
        return list(map(_name, index.infolist()))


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
    """Give the name in Info-ZIP's extra field, unless its checksum shows a later renaming."""
    start = 0
    while start + 4 <= len(extra):
        kind, length = struct.unpack_from("<2H", extra, start)
        field, start = extra[start + 4 : start + 4 + length], start + 4 + length
        if kind == _UNICODE_PATH and field[:5] == struct.pack("<BI", 1, zlib.crc32(stored)):
            with suppress(UnicodeError):
                return field[5:].decode()
    return None
