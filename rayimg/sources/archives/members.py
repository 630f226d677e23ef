"""A member's entry says where it lies in its archive, so it is read with no index and no extracting."""

from __future__ import annotations

import posixpath
import threading
import zlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from rayimg.errors import BadFile, Unusable, reworded
from rayimg.formats.file import HEAD_BYTES, File
from rayimg.sources import names
from rayimg.sources.archives import repeats, tar
from rayimg.sources.entries import Entry, Failure
from rayimg.sources.storage.request import Part, Request, changed, checked, unwrap
from rayimg.sources.storage.storage import Storage

if TYPE_CHECKING:
    from rayimg.sources.archives.index import Indexer
    from rayimg.sources.opening import Opener

UNKNOWN_CRC = -1  # of a streamed tar's member whose header has passed
ZIP_HEADER_BYTES = 30
_ZIP_EXTRAS_BYTES = 128  # a guess; a header with more costs a second read
_STORED, _DEFLATE, _DEFLATE64, _BZIP2, _LZMA = 0, 8, 9, 12, 14  # a ZIP's methods


class Archive(NamedTuple):
    """All the members of an archive share this."""

    path: str
    location: str
    version: int = 0

    def failed(self, fault: BadFile | str) -> Failure:
        return Failure(self.path, self.location).failed(fault)


@dataclass(slots=True, unsafe_hash=True)
class Member(Entry):
    """It is a file in an archive. Each kind of archive says how its bytes are found and unpacked."""

    member: str = ""
    version: int = 0  # of the archive, when it was indexed
    offset: int = 0
    packed_size: int = 0
    crc: int = 0  # of a ZIP member's content, or of a tar member's header
    data: bytes | None = None  # its bytes from `offset` on, if they have been read already
    repeat: int = 0  # where names repeat in the archive: which of its name it is, from 1
    sample: int = 0  # and which of the samples with its key it belongs to, from 1

    @property
    def is_stored(self) -> bool:
        """Say whether its packed bytes are the file's own, so that any range of them can be read."""
        raise NotImplementedError

    def data_start(self, first: bytes) -> int:
        """Check the first bytes that were read for it, and give the place of its data among them."""
        raise NotImplementedError

    def start_in(self, archive: File) -> int:
        """Give the position of its packed bytes."""
        return self.offset

    def unpack(self, packed: bytes) -> bytes:
        """Give the whole file."""
        raise NotImplementedError

    def unpack_start(self, packed: bytes, length: int) -> bytes:
        """Give at most `length` bytes, however far the data would expand."""
        raise NotImplementedError

    def packed_for_head(self, length: int) -> int:
        """Say how many packed bytes to read, if `length` bytes are wanted."""
        return min(length, self.packed_size)

    def loaded(self, storage: Storage) -> Self:
        """Give it with its data, if no request can fetch that."""
        return self

    def open(self, reply: Part | None, opener: Opener) -> File:
        return _MemberFile(self, reply, opener.storage, opener.indexer, opener.length)


Listed = Member | Failure  # what an archive's index holds


@dataclass(slots=True, unsafe_hash=True)
class TarEntry(Member):
    """It lies in a plain tar, with its data at `offset`."""

    kind = 5
    pieces: bytes | None = None  # of a sparse file: `TarMember.pieces` as little-endian int64
    unlisted: int = 0  # files just before it, such as a shard's sidecars, that have ids but no entries

    @property
    def is_stored(self) -> bool:
        return not self.pieces

    def as_named(self) -> Self:
        return replace(self, named=1, unlisted=0)  # its neighbours were not named

    def request(self, length: int, storage: Storage) -> Request | None:
        if self.data is not None:
            return None
        length = tar.BLOCK + min(length, self.packed_size)
        return Request(self.location, self.offset - tar.BLOCK, length, None, storage.expect(self.version))

    def data_start(self, first: bytes) -> int:
        if self.data is not None:
            return 0
        # A version may be only a size, which tars round up.
        if self.crc not in (UNKNOWN_CRC, zlib.crc32(first[: tar.BLOCK])):
            raise changed()
        return tar.BLOCK

    def unpack(self, packed: bytes) -> bytes:
        return self.unpack_start(packed, self.size or 0) if self.pieces else packed

    def unpack_start(self, packed: bytes, length: int) -> bytes:
        data, used = bytearray(length), 0
        for start, count in np.frombuffer(self.pieces or b"", "<i8").reshape(-1, 2).tolist():
            piece = packed[used : used + max(0, min(count, length - start))]
            data[start : start + len(piece)] = piece
            used += count
        return bytes(data)


class CompressedTarEntry(TarEntry):
    """It is reached only by inflating all before it, so a `MemberLoader` gives it its data."""

    __slots__ = ()
    kind = 6

    def request(self, length: int, storage: Storage) -> None:
        return None

    def loaded(self, storage: Storage) -> Self:
        if self.data is not None:
            return self
        with tar.open_tar(storage.open(self.location, version=self.version)) as stream:
            stream.seek(self.offset)
            return replace(self, data=stream.read(self.packed_size))

    def open(self, reply: Part | None, opener: Opener) -> File:
        if self.data is None:  # it was too large to load
            if names.is_named_as_other(self.member):
                return File(self.member, b"", 0)
            opener.indexer.check_size(max(self.size or 0, self.packed_size))
        return _MemberFile(self, reply, opener.storage, opener.indexer, opener.length)


@dataclass(slots=True, unsafe_hash=True)
class ZipEntry(Member):
    """It lies in a ZIP, with its local header at `offset`."""

    kind = 7
    method: int = _STORED

    @property
    def is_stored(self) -> bool:
        return self.method == _STORED

    def request(self, length: int, storage: Storage) -> Request | None:
        if self.data is not None:
            return None
        length = ZIP_HEADER_BYTES + 3 * len(self.member) + _ZIP_EXTRAS_BYTES + min(length, self.packed_size)
        return Request(self.location, self.offset, length, None, storage.expect(self.version))

    def data_start(self, first: bytes) -> int:
        if not first.startswith(b"PK\3\4"):
            raise BadFile("the ZIP is damaged: the member is not where its index says")
        return _header_length(first)

    def start_in(self, archive: File) -> int:
        return self.offset + _header_length(archive.read_range(self.offset, ZIP_HEADER_BYTES))

    def packed_for_head(self, length: int) -> int:
        # bzip2 gives nothing until it has a whole block.
        return min(max(length, 1 << 20) if self.method == _BZIP2 else length, self.packed_size)

    def unpack(self, packed: bytes) -> bytes:
        size = self.size or 0
        import imagecodecs  # libdeflate: inflates twice, and sums ten times, as fast as zlib

        if self.method == _STORED:
            data = packed
        elif self.method == _DEFLATE and size:
            try:
                data = bytes(imagecodecs.deflate_decode(packed, raw=True, out=size))
            except RuntimeError:
                raise BadFile("the ZIP member is damaged: it does not inflate to its stated size") from None
        else:
            data = self.unpack_start(packed, size + 1)
        if len(data) != size or imagecodecs.deflate_crc32(data) != self.crc:
            raise BadFile("the ZIP member fails its checksum")
        return data

    def unpack_start(self, packed: bytes, length: int) -> bytes:
        import bz2
        import lzma

        method = self.method
        try:
            if method == _DEFLATE:
                return zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, max(length, 1))
            if method == _DEFLATE64:
                return _inflate64(packed, length)
            if method == _BZIP2:
                return bz2.BZ2Decompressor().decompress(packed, length)
            if method == _LZMA:  # a ZIP's five bytes of settings, then "size unknown", make a .lzma header
                stream = packed[4:9] + b"\xff" * 8 + packed[9:]
                return lzma.LZMADecompressor(lzma.FORMAT_ALONE, memlimit=1 << 30).decompress(stream, length)
        except (zlib.error, lzma.LZMAError, OSError, ValueError) as error:
            raise BadFile(f"the ZIP member is damaged ({error})") from None
        raise Unusable(
            f"its ZIP compression (method {method}) is not supported; zip it again with plain deflate"
        )


def _header_length(header: bytes) -> int:
    """Measure a ZIP's local header, whose name and extras vary in length."""
    return (
        ZIP_HEADER_BYTES + int.from_bytes(header[26:28], "little") + int.from_bytes(header[28:30], "little")
    )


class _Deflate64Input(threading.local):
    """inflate64 never frees an object that it is given, so each thread gives it the same few again.

    It has no limit on output either, and 1,024 bytes can expand to 30 MB.
    """

    def __init__(self) -> None:
        self.buffers = [bytearray(size) for size in (1024, 32, 1)]


_DEFLATE64_INPUT = _Deflate64Input()


def _inflate64(packed: bytes, length: int) -> bytes:
    import inflate64

    inflater, data, start = inflate64.Inflater(), bytearray(), 0
    for buffer in _DEFLATE64_INPUT.buffers:
        while (stop := start + len(buffer)) <= len(packed) and len(data) < length and not inflater.eof:
            buffer[:], start = packed[start:stop], stop
            data += inflater.inflate(buffer)
    return bytes(memoryview(data)[:length])


class _MemberFile(File):
    """`reply` answers the entry's request. It is None for an entry that carries its data."""

    __slots__ = ("_entry", "_indexer", "_skip", "_storage", "_whole")

    def __init__(
        self, entry: Member, reply: Part | None, storage: Storage, indexer: Indexer, length: int
    ) -> None:
        self.name, self.size = entry.member, entry.size or 0
        first, self.version = (reply.data, reply.version) if reply else (entry.data or b"", entry.version)
        self._entry, self._storage, self._indexer = entry, storage, indexer
        self._whole: bytes | None = None
        self._skip = skip = entry.data_start(first)
        if first is entry.data and type(entry) is TarEntry and len(first) == self.size and not entry.pieces:
            self.head = first
            return
        packed = first[skip : skip + entry.packed_size]
        if len(packed) < entry.packed_size and len(packed) < (needed := entry.packed_for_head(length)):
            packed = self._packed(0, needed)
        if len(packed) == entry.packed_size and self.size <= length:
            self.head = entry.unpack(packed)
        else:
            self.head = packed if entry.is_stored else entry.unpack_start(packed, min(HEAD_BYTES, self.size))

    def release(self) -> None:
        self._whole = None

    def _packed(self, start: int, stop: int) -> bytes:
        entry, storage = self._entry, self._storage
        if header := entry.request(0, storage):
            request = Request(
                entry.location, header.start + self._skip + start, stop - start, None, self.version
            )
            data = unwrap(storage.fetch([request])[0]).data
        else:
            data = (entry.data or b"")[self._skip + start : self._skip + stop]
        if len(data) < stop - start:
            raise BadFile("its archive is cut short")
        return data

    def _fetch(self, start: int, stop: int) -> bytes:
        if self._whole is None:
            if self._entry.is_stored and stop - start < self.size:
                return self._packed(start, stop)
            self._indexer.check_size(self.size)
            self._whole = self._entry.unpack(self._packed(0, self._entry.packed_size))
        return self._whole[start:stop]

    def _sibling(self, name: str) -> File:
        name, storage = posixpath.join(posixpath.dirname(self.name), name), self._storage
        index = self._indexer.by_name(self._entry.location, name)
        entry = index.get(repeats.index_key(name, self._entry.repeat or 1)) or index.get(name)
        if entry is None:
            raise FileNotFoundError(name)
        if isinstance(entry, Failure):
            raise reworded(entry.error(), f"its data file cannot be read: {entry.fault}")
        unwrap(
            checked(Part(b"", 0, entry.version), storage.expect(self.version))
        )  # this index is a later one
        self._indexer.check_size(entry.size or 0)
        entry = entry.loaded(storage)
        request = entry.request(HEAD_BYTES, storage)
        reply = unwrap(storage.fetch([request])[0]) if request else None
        return _MemberFile(entry, reply, storage, self._indexer, HEAD_BYTES)
