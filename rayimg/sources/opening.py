"""This module opens entries as files, in chunks that keep the source busy and the memory small."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator

import numpy as np

from rayimg.errors import BadFile, Error, Unusable, as_bad_file
from rayimg.formats.file import HEAD_BYTES, CellFile, File, PixelFile
from rayimg.sources import names
from rayimg.sources.archives.compressed_tar import MemberLoader
from rayimg.sources.archives.index import Indexer
from rayimg.sources.archives.members import CompressedTarEntry
from rayimg.sources.entries import CellEntry, Entries, Entry, FileEntry
from rayimg.sources.listing.resolve import Resolver, make_indexer
from rayimg.sources.listing.walk import Walker
from rayimg.sources.storage.local import open_all
from rayimg.sources.storage.request import Part
from rayimg.sources.storage.storage import Reply, Request, Storage, unwrap
from rayimg.sources.tables.arrow_file import StoredPixels
from rayimg.sources.tables.cells import Cell, Cells
from rayimg.sources.tables.rows import RowLoader

CHUNK_FILES = 128
REMOTE_CHUNKS = 16  # in flight at once
_REMOTE_CHUNK_FILES = 16
_CHUNK_BYTES = 4 << 20
_PREFETCH_BYTES = 16 << 20  # of one remote file; the rest is fetched when it is decoded
_LARGEST_GAP = 16 << 10  # between members that one request still covers


class Opener:
    """`whole` says that all of each file will be wanted, so a remote one is best fetched in one go."""

    def __init__(self, files: Entries, storage: Storage, max_bytes: int, whole: bool) -> None:
        self._files, self.storage = files, storage
        self._is_plain = files.are_local_files and not storage.relay
        self._is_held = not self._is_plain and bool(files.having("data").all())
        is_served = not self._is_held and files.has_urls
        self.is_remote = is_served or bool(storage.relay and not self._is_held)
        self._most = _REMOTE_CHUNK_FILES if is_served and not files.having("member").any() else CHUNK_FILES
        self.length = (
            min(_PREFETCH_BYTES, max(max_bytes, HEAD_BYTES)) if whole and self.is_remote else HEAD_BYTES
        )
        self._usual_size = storage.usual_size or _CHUNK_BYTES // 4  # until some files have been seen
        if not self._is_plain:
            self.indexer, self._members = Indexer(storage, max_bytes), MemberLoader(files, storage, max_bytes)

    def chunks(self, most: int) -> Iterator[Entries]:
        files, start, most = self._files, 0, min(most, self._most)
        if self._is_plain:
            yield from (files.slice(start, start + most) for start in range(0, len(files), most))
            return
        if self._is_held:
            yield from (
                files.slice(start, start + CHUNK_FILES) for start in range(0, len(files), CHUNK_FILES)
            )
            return
        sizes, is_held_whole = files.sizes(), files.are(CompressedTarEntry)
        while start < len(files):
            held = np.where(np.isnan(some := sizes[start : start + most]), self._usual_size, some)
            held = np.where(is_held_whole[start : start + most], held, np.minimum(held, self.length))
            stop = start + min(most, int(held.cumsum().searchsorted(_CHUNK_BYTES)) + 1)
            yield files.slice(start, stop)
            start = stop

    def open(self, chunk: Entries) -> list[File | BadFile]:
        """Give a file, or why there is none, for each entry. Safe to call from many threads."""
        if self._is_plain:
            files = open_all(chunk.paths.to_pylist())
            return [file if isinstance(file, File) else as_bad_file(file) for file in files]
        return self.open_entries(chunk)

    def open_entries(self, chunk: Iterable[Entry]) -> list[File | BadFile]:
        opened: list[File | BadFile] = []
        entries = self._members.load_all(chunk)
        requests = [entry.request(self.length, self.storage) for entry in entries]
        replies = iter(_fetch_joined(self.storage, [request for request in requests if request]))
        for entry, request in zip(entries, requests, strict=True):
            try:
                opened.append(entry.open(unwrap(next(replies)) if request else None, self))
            except (Error, OSError, ValueError) as error:
                opened.append(as_bad_file(error))
        if self.is_remote:
            largest = max((file.size for file in opened if isinstance(file, File)), default=0)
            self._usual_size = max(largest, self._usual_size // 8)
        return opened


def _fetch_joined(storage: Storage, requests: list[Request]) -> list[Reply]:
    """Fetch neighbours in one archive by one request."""
    spans: list[list] = []
    places = []
    for location, start, length, size, version in requests:
        last = spans[-1] if spans else None
        if (
            last
            and last[0] == location
            and last[4] == version
            and last[1] < start <= last[1] + last[2] + _LARGEST_GAP
        ):
            last[2] = max(last[2], start + length - last[1])
        else:
            spans.append(last := [location, start, length, size, version])
        places.append((len(spans) - 1, start - last[1], length))
    replies = storage.fetch([Request(*joined) for joined in spans])
    return [
        reply
        if isinstance(reply := replies[index], Exception)
        else Part(reply.data[skip : skip + length], reply.size, reply.version)
        for index, skip, length in places
    ]


_PIXELS = (np.ndarray, StoredPixels)
NULL_CELL = "its cell is null; fill it in or drop the row"


class CellOpener:
    """It opens entries of which some are cells.

    The others, and paths that stand in for bytes, are fetched.
    """

    def __init__(self, files: Entries, storage: Storage, max_bytes: int, whole: bool) -> None:
        self._files, self._storage = files, storage
        self._opener = Opener(files.take(np.flatnonzero(~files.are_cells)), storage, max_bytes, whole)
        walker = Walker(storage, lambda: make_indexer(storage, max_bytes, True), recurse=False, archives=True)
        self._resolver = Resolver(storage, walker, recurse=False)

    def chunks(self, most: int) -> Generator[tuple[Entries, list[Cell | Entry]]]:
        for first, values in RowLoader(self._files, self._storage, Cells.get).windows():
            for start in range(0, len(values), most):
                some = values[start : start + most]
                yield self._files.slice(first + start, first + start + len(some)), some

    def open(self, chunk: Entries, values: list[Cell | Entry]) -> list[File | BadFile]:
        """Give a file, or why there is none, for each cell. Many threads may call this at once."""
        if str in map(type, values):
            pairs = zip(chunk, values, strict=True)
            values = [self._named(value, cell) if isinstance(value, str) else value for cell, value in pairs]
        entries = [value for value in values if isinstance(value, Entry)]
        fetched = iter(self._opener.open_entries(entries) if entries else ())
        opened: list[File | BadFile] = []
        for path, value in zip(chunk.paths.to_pylist(), values, strict=True):
            if isinstance(value, bytes):
                opened.append(CellFile(path or "", value, len(value)))
            elif isinstance(value, _PIXELS):
                opened.append(PixelFile(value))
            else:
                opened.append(
                    value if isinstance(value, BadFile) else next(fetched) if value else Unusable(NULL_CELL)
                )
        return opened

    def _named(self, name: str, cell: Entry) -> Entry:
        assert isinstance(cell, CellEntry)
        root = cell.root or names.parent(cell.location)
        if names.split_member(name):
            found = self._resolver.resolve(name, root, ask_server=False)
            entries = [entry for group in found.groups for entry in group.entries]
            if len(entries) == 1 and isinstance(entries[0], Entry):
                return entries[0]
        location = names.absolute(name, root)
        return FileEntry(names.public(location), location)
