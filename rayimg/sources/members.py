"""Reading archive members by their entries: no index, no shared position, nothing extracted."""

from __future__ import annotations

import posixpath
import tempfile
import threading
import zlib
from collections import Counter
from typing import Any

from rayimg.errors import BadFile
from rayimg.sources.archives import TAR, ZIP_HEADER_BYTES, Indexer, open_tar, zip_data_start
from rayimg.sources.file import HEAD_BYTES, File
from rayimg.sources.listing import Entry
from rayimg.sources.storage import Request, Storage, unwrap

_STORED, _DEFLATE, _BZIP2, _LZMA = 0, 8, 12, 14
_ZIP_EXTRAS_BYTES = 128  # a guess; a header with more costs a second read
_PARKED_IN_MEMORY = 64 << 20


def span(entry: Any, length: int) -> Request:
    """The request for a member's first `length` packed bytes, with a ZIP's local header before them."""
    header = 0 if entry.method < 0 else ZIP_HEADER_BYTES + 3 * len(entry.member) + _ZIP_EXTRAS_BYTES
    return Request(entry.location, entry.offset, header + min(length, entry.packed_size))


class Member(File):
    """`first` is the reply to `span`, or as much as is at hand."""

    __slots__ = ("_entry", "_indexer", "_start", "_storage", "_whole")

    def __init__(self, entry: Any, first: bytes, storage: Storage, indexer: Indexer, length: int) -> None:
        self.name, self.size = entry.member, entry.size
        self._entry, self._storage, self._indexer = entry, storage, indexer
        self._whole: bytes | None = None
        skip = 0
        if entry.method >= 0:
            if not first.startswith(b"PK\3\4"):
                raise BadFile("the ZIP is damaged: the member is not where its index says")
            skip = zip_data_start(first)
        self._start = entry.offset + skip
        packed = first[skip : skip + entry.packed_size]
        if len(packed) < min(length, entry.packed_size):
            packed = self._packed(0, min(length, entry.packed_size))
        if len(packed) == entry.packed_size and self.size <= length:
            self.head = _unpack(packed, entry)
        elif entry.method <= _STORED:
            self.head = packed
        else:  # bzip2 gives nothing until it has a whole block
            packed = self._packed(0, min(1 << 20, entry.packed_size)) if entry.method == _BZIP2 else packed
            self.head = _unpack_start(packed, entry.method, min(HEAD_BYTES, self.size))

    def release(self) -> None:
        self._whole = None

    def _packed(self, start: int, stop: int) -> bytes:
        entry = self._entry
        if entry.data is not None:
            data = entry.data[self._start - entry.offset :][start:stop]
        elif entry.method < TAR:
            data = TarReader(self._storage, entry.location).read(entry)[start:stop]
        else:
            data, _ = unwrap(
                self._storage.fetch([Request(entry.location, self._start + start, stop - start)])[0]
            )
        if len(data) < stop - start:
            raise BadFile("its archive is cut short")
        return data

    def _fetch(self, start: int, stop: int) -> bytes:
        if self._whole is None:
            if self._entry.method <= _STORED and stop - start < self.size:
                return self._packed(start, stop)
            self._indexer.check_size(self.size)
            self._whole = _unpack(self._packed(0, self._entry.packed_size), self._entry)
        return self._whole[start:stop]

    def _sibling(self, name: str) -> File:
        name = posixpath.join(posixpath.dirname(self.name), name)
        entry = self._indexer.by_name(self._entry.location).get(name)
        if entry is None:
            raise FileNotFoundError(name)
        if entry.fault:
            raise BadFile(f"its data file cannot be read: {entry.fault}")
        self._indexer.check_size(entry.size or 0)
        if entry.method is not None and entry.method < TAR:
            first = TarReader(self._storage, self._entry.location).read(entry)
            entry = entry._replace(data=first)
        else:
            first, _ = unwrap(self._storage.fetch([span(entry, HEAD_BYTES)])[0])
        return Member(entry, first, self._storage, self._indexer, HEAD_BYTES)


def _unpack(packed: bytes, entry: Any) -> bytes:
    if entry.method < 0:
        return packed
    import imagecodecs  # libdeflate: inflates twice, and sums ten times, as fast as zlib

    if entry.method == _STORED:
        data: Any = packed
    elif entry.method == _DEFLATE and entry.size:
        try:
            data = imagecodecs.deflate_decode(packed, raw=True, out=entry.size)
        except RuntimeError:
            raise BadFile("the ZIP member is damaged: it does not inflate to its stated size") from None
    else:
        data = _unpack_start(packed, entry.method, entry.size + 1)
    if len(data) != entry.size or imagecodecs.deflate_crc32(data) != entry.crc:
        raise BadFile("the ZIP member fails its checksum")
    return data


def _unpack_start(packed: bytes, method: int, length: int) -> bytes:
    """At most `length` bytes, however far the data would expand."""
    import bz2
    import lzma

    try:
        if method == _DEFLATE:
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, max(length, 1))
        if method == _BZIP2:
            return bz2.BZ2Decompressor().decompress(packed, length)
        if method == _LZMA:  # a ZIP's five bytes of settings, then "size unknown", make a .lzma header
            stream = packed[4:9] + b"\xff" * 8 + packed[9:]
            return lzma.LZMADecompressor(lzma.FORMAT_ALONE, memlimit=1 << 30).decompress(stream, length)
    except (zlib.error, lzma.LZMAError, OSError) as error:
        raise BadFile(f"the ZIP member is damaged ({error})") from None
    raise BadFile(f"its ZIP compression (method {method}) is not supported; zip it again with plain deflate")


class TarReader:
    """Gives a compressed tar's members in any order from one pass, front to back.

    `wanted` counts the requests to come for each (offset, size). Members met before their turn are parked:
    in memory, and past that in an unnamed temporary file.
    """

    def __init__(
        self, storage: Storage, location: str, wanted: Counter[tuple[int, int]] | None = None
    ) -> None:
        self._storage, self._location = storage, location
        self._wanted = wanted or Counter()
        self._ahead = sorted(self._wanted, reverse=True)
        self._parked: dict[int, int] = {}
        self._stream: Any = None
        self._parking: Any = None
        self._lock = threading.Lock()

    def read(self, entry: Entry) -> bytes:
        offset, size = key = entry.offset or 0, entry.size or 0
        with self._lock:
            self._wanted[key] -= 1
            while self._ahead and self._ahead[-1] <= key:
                if self._wanted[passed := self._ahead.pop()] > 0:
                    self._park(*passed)
            if offset in self._parked:
                self._parking.seek(self._parked[offset])
                data = self._parking.read(size)
            else:
                data = self._advance(offset, size)
            if self._wanted[key] <= 0:
                del self._wanted[key]
            if not self._wanted:
                self._close()
            return data

    def _advance(self, offset: int, size: int) -> bytes:
        self._stream = self._stream or open_tar(self._storage.open(self._location))
        self._stream.seek(offset)
        return self._stream.read(size)

    def _park(self, offset: int, size: int) -> None:
        data = self._advance(offset, size)
        self._parking = self._parking or tempfile.SpooledTemporaryFile(_PARKED_IN_MEMORY)  # noqa: SIM115
        self._parking.seek(0, 2)
        self._parked[offset] = self._parking.tell()
        self._parking.write(data)

    def _close(self) -> None:
        if self._parking:
            self._parking.close()
        self._stream = self._parking = None
        self._parked = {}
