"""An archive's index, as entries that say where each member lies, so that no reader needs it again."""

from __future__ import annotations

import io
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any

from rayimg.errors import BadFile, Error, check_size, describe, redact, warn
from rayimg.sources import names, tar
from rayimg.sources.file import File
from rayimg.sources.listing import Entry
from rayimg.sources.storage import Storage

if TYPE_CHECKING:
    from zipfile import ZipInfo

# Entry.method is one of these or, from 0 up, a ZIP's own number for its compression.
TAR, COMPRESSED_TAR = -1, -2
ZIP_HEADER_BYTES = 30
_STREAM_BUFFER = 4 << 20


class Indexer:
    """Indexes each archive once.

    A compressed tar must be inflated to be listed, so the first `keep_bytes` of such members are kept and
    need no second pass.
    """

    def __init__(self, storage: Storage, max_bytes: int, keep_bytes: int = 0) -> None:
        self._storage = storage
        self._max_bytes = max_bytes
        self._keep_bytes = keep_bytes
        self._by_name: dict[str, dict[str | None, Entry]] = {}

    def index(self, location: str) -> list[Entry]:
        """The members in code-point order, then a faulty entry for the archive if it is damaged."""
        entries: list[Entry] = []
        faults = []
        try:
            archive = self._open(location)
            is_zip = archive.head.startswith(b"PK") and not archive.head.startswith(b"ustar", 257)
            if is_zip or (archive.name.lower().endswith(".zip") and not compression(archive.head)):
                entries += self._zip_entries(archive, location)
            else:
                self._add_tar_entries(archive, location, entries)
        except Exception as error:  # zipfile, zlib, bz2 and lzma each have their own
            cause = describe(error)
            if not isinstance(error, Error | FileNotFoundError | PermissionError):
                cause = f"the archive is damaged or cut short ({cause})"
            faults.append(Entry(names.public(location), location, fault=cause))
        entries.sort(key=lambda entry: entry.member or "")
        return entries + faults

    def by_name(self, location: str) -> dict[str | None, Entry]:
        """The index for looking members up; the archive's own fault is under None."""
        if location not in self._by_name:
            self._by_name[location] = {entry.member: entry for entry in self.index(location)}
        return self._by_name[location]

    def check_size(self, size: int) -> None:
        check_size(size, self._max_bytes, "the archive member")

    def _open(self, location: str) -> File:
        archive: File = self._storage.open(location)
        if names.is_http(location) and len(archive.head) < archive.size and not self._storage.relay:
            from rayimg.sources import http, remote

            fs = remote.filesystem(location, self._storage.options)
            if not http.serves_ranges(fs, location):  # then each member would cost a download of its own
                if archive.size > self._max_bytes:
                    raise BadFile(
                        "its server gives no ranges and it exceeds max_image_bytes; download it first"
                    )
                return _Downloaded(archive.name, archive.read(), archive.size)
        return archive

    def _zip_entries(self, archive: File, location: str) -> Iterator[Entry]:
        import zipfile

        shown = "::" + names.public(location)
        with zipfile.ZipFile(archive.open()) as index:
            members = _last_of_each_name(index.infolist(), location)
        for name, member in members.items():
            if name.endswith("/") or not name:
                continue
            offset, packed, fault, data = member.header_offset, member.compress_size, None, None
            if member.flag_bits & 1:
                fault = "it is encrypted; unpack the ZIP with its password first"
            elif not (0 <= offset <= archive.size - packed and member.file_size < 1 << 62):
                offset, packed, fault = (
                    0,
                    0,
                    "the ZIP's index is damaged: the member lies outside the archive",
                )
            elif isinstance(archive, _Downloaded):
                data = archive.read_range(offset, zip_data_start(archive.read_range(offset, 30)) + packed)
            size, method = member.file_size & ~(-1 << 62), member.compress_type
            yield Entry(
                f"zip://{name}{shown}", location, size, name, method, offset, packed, member.CRC, fault, data
            )

    def _add_tar_entries(self, archive: File, location: str, entries: list[Entry]) -> None:
        """Adds to `entries` whatever precedes any damage."""
        shown = "::" + names.public(location)
        method = COMPRESSED_TAR if compression(archive.head) else TAR
        keeps_all = method == TAR and isinstance(archive, _Downloaded)
        found: dict[str, Entry] = {}  # a later member replaces an earlier one, as when unpacking
        links = []
        is_local = method == TAR and not (names.is_url(location) or self._storage.relay)
        try:
            with open(location, "rb") if is_local else open_tar(archive) as stream:
                for name, offset, size, link, sparse in tar.members(stream):
                    name = _clean(name)
                    if link is not None:
                        links.append((name, posixpath.normpath(posixpath.join("/", name, "..", link))[1:]))
                        continue
                    fault = "it is stored sparse; pack the tar without --sparse" if sparse else None
                    found.pop(name, None)
                    path = f"tar://{name}{shown}"
                    found[name] = Entry(path, location, size, name, method, offset, size, None, fault)
                    if keeps_all or (method != TAR and self._keeps(size)):
                        found[name] = found[name]._replace(data=stream.read(size))
                while method != TAR and stream.read(1 << 20):  # the checksum comes last
                    pass
        except Exception as error:
            if method != TAR:
                # Damage may lie in any member. After a cut, a sound header vouches for all but the last.
                fault = f"its archive is damaged or cut short ({describe(error)})"
                for name in list(found)[-1 if isinstance(error, EOFError) else 0 :]:
                    found[name] = found[name]._replace(fault=fault, data=None)
            raise
        finally:
            for name, target in links:
                lost = Entry("", location, fault=f"it is a link to {target}, which is not in the archive")
                if target in found or "." in name[-5:]:  # else most likely a link to a folder
                    found[name] = found.get(target, lost)._replace(path=f"tar://{name}{shown}", member=name)
            entries += found.values()

    def _keeps(self, size: int) -> bool:
        if size > min(self._keep_bytes, self._max_bytes):
            return False
        self._keep_bytes -= size
        return True


class _Downloaded(File):
    """An archive fetched whole, whose members' bytes the entries must therefore carry."""


def compression(head: bytes) -> str | None:
    kinds = {b"\x1f\x8b\x08": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}
    return next((kind for magic, kind in kinds.items() if head.startswith(magic)), None)


def open_tar(archive: File) -> Any:
    """The tar's plain bytes, as a stream that is cheap to move forward in."""
    kind = compression(archive.head)
    if kind is None:
        return archive.open()
    stream: IO[bytes] = io.BufferedReader(archive.open(), _STREAM_BUFFER)  # type: ignore[type-var]
    return __import__(kind).open(stream)


def zip_data_start(header: bytes) -> int:
    """How far a member's data lies past its local header, whose name and extras vary in length."""
    return (
        ZIP_HEADER_BYTES + int.from_bytes(header[26:28], "little") + int.from_bytes(header[28:30], "little")
    )


def _last_of_each_name(members: list[ZipInfo], location: str) -> dict[str, ZipInfo]:
    """As when unpacking. A row's path could not tell two of one name apart."""
    named = [(_zip_name(member), member) for member in members]
    last = dict(named)
    if hidden := [name for name, member in named if member.CRC != last[name].CRC]:
        warn(
            f"{redact(location)} holds different files under one name, such as {hidden[0]!r}. Only the last "
            f"of each is read, which leaves out {len(hidden):,}. Pack them again under names of their own."
        )
    return last


def _zip_name(member: ZipInfo) -> str:
    name = member.filename
    if not name.isascii() and not member.flag_bits & 0x800:
        with suppress(UnicodeError):  # a Mac writes UTF-8 without saying so
            name = name.encode("cp437").decode()
    return _clean(name.replace("\\", "/"))


def _clean(name: str) -> str:
    while name.startswith(("./", "/")):
        name = name.partition("/")[2]
    return name
