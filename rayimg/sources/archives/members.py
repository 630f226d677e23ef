"""Reading archive members by their entries: no index, no shared position, nothing extracted."""

from __future__ import annotations

import posixpath
import zlib

from rayimg.errors import BadFile, reworded
from rayimg.formats.file import HEAD_BYTES, File
from rayimg.sources.archives import repeats, tar, zip_index
from rayimg.sources.archives.index import Indexer
from rayimg.sources.archives.tar_index import open_tar
from rayimg.sources.archives.unpacking import BZIP2, STORED, unpack, unpack_start
from rayimg.sources.entries import COMPRESSED_TAR, ZIP, Entry
from rayimg.sources.storage.request import Part, Request, changed, checked, unwrap
from rayimg.sources.storage.storage import Storage

_ZIP_EXTRAS_BYTES = 128  # a guess; a header with more costs a second read


def span(entry: Entry, length: int, storage: Storage) -> Request:
    """The request for a member's header and its first `length` packed bytes."""
    if entry.packing is ZIP:
        start, header = entry.offset, zip_index.HEADER_BYTES + 3 * len(entry.member) + _ZIP_EXTRAS_BYTES
    else:
        start, header = entry.offset - tar.BLOCK, tar.BLOCK
    length = header + min(length, entry.packed_size)
    return Request(entry.location, start, length, None, storage.expect(entry.version))


class Member(File):
    """`reply` answers `span`. It is None for an entry that carries its data."""

    __slots__ = ("_entry", "_indexer", "_start", "_storage", "_whole")

    def __init__(
        self, entry: Entry, reply: Part | None, storage: Storage, indexer: Indexer, length: int
    ) -> None:
        self.name, self.size = entry.member, entry.size or 0
        first, self.version = (reply.data, reply.version) if reply else (entry.data or b"", entry.version)
        self._entry, self._storage, self._indexer = entry, storage, indexer
        self._whole: bytes | None = None
        self._start, skip = entry.offset, 0
        if entry.packing is ZIP:
            if not first.startswith(b"PK\3\4"):
                raise BadFile("the ZIP is damaged: the member is not where its index says")
            self._start += (skip := zip_index.data_start(first))
        elif reply:  # a version may be no more than a size, and tars are padded to round sizes
            skip = tar.BLOCK
            if zlib.crc32(first[:skip]) != entry.crc:
                raise changed()
        packed = first[skip : skip + entry.packed_size]
        if len(packed) < min(length, entry.packed_size):
            packed = self._packed(0, min(length, entry.packed_size))
        if len(packed) == entry.packed_size and self.size <= length:
            self.head = unpack(packed, entry)
        elif self._is_stored:
            self.head = packed
        else:
            if entry.zip_method == BZIP2:  # it gives nothing until it has a whole block
                packed = self._packed(0, min(1 << 20, entry.packed_size))
            self.head = unpack_start(packed, entry, min(HEAD_BYTES, self.size))

    @property
    def _is_stored(self) -> bool:
        return self._entry.zip_method == STORED and not self._entry.pieces

    def release(self) -> None:
        self._whole = None

    def _packed(self, start: int, stop: int) -> bytes:
        entry = self._entry
        if entry.data is not None:
            data = entry.data[self._start - entry.offset :][start:stop]
        else:
            request = Request(entry.location, self._start + start, stop - start, version=self.version)
            data = unwrap(self._storage.fetch([request])[0]).data
        if len(data) < stop - start:
            raise BadFile("its archive is cut short")
        return data

    def _fetch(self, start: int, stop: int) -> bytes:
        if self._whole is None:
            if self._is_stored and stop - start < self.size:
                return self._packed(start, stop)
            self._indexer.check_size(self.size)
            self._whole = unpack(self._packed(0, self._entry.packed_size), self._entry)
        return self._whole[start:stop]

    def _sibling(self, name: str) -> File:
        name, storage = posixpath.join(posixpath.dirname(self.name), name), self._storage
        index = self._indexer.by_name(self._entry.location, name)
        entry = index.get(repeats.index_key(name, self._entry.repeat or 1)) or index.get(name)
        if entry is None:
            raise FileNotFoundError(name)
        if entry.fault:
            raise reworded(entry.error(), f"its data file cannot be read: {entry.fault}")
        unwrap(
            checked(Part(b"", 0, entry.version), storage.expect(self.version))
        )  # this index is a later one
        self._indexer.check_size(entry.size or 0)
        if entry.data is None and entry.packing is COMPRESSED_TAR:
            with open_tar(storage.open(entry.location, version=entry.version)) as stream:
                stream.seek(entry.offset)
                entry = entry._replace(data=stream.read(entry.packed_size))
        reply = unwrap(storage.fetch([span(entry, HEAD_BYTES, storage)])[0]) if entry.data is None else None
        return Member(entry, reply, storage, self._indexer, HEAD_BYTES)
