"""This module reads compressed tars, where reaching a member means inflating all before it."""

import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import IO, TypeGuard

import numpy as np

from rayimg.errors import BadFile, MachineError, as_bad_file, check_machine, reworded
from rayimg.sources.archives.members import CompressedTarEntry
from rayimg.sources.archives.tar import open_tar
from rayimg.sources.entries import Entries, Entry
from rayimg.sources.storage.storage import Storage

_SPOOLED_IN_MEMORY = 64 << 20


def unread_members(files: Entries) -> np.ndarray:
    """Say for each file whether it must still be inflated from a compressed tar."""
    return files.are(CompressedTarEntry) & ~files.having("data")


def between_archives(files: Entries, cuts: list[int], least: int) -> list[int] | None:
    """Move `cuts` so that each compressed tar lies in one partition, if that leaves `least` of them."""
    places = np.flatnonzero(unread_members(files))
    if not len(places):
        return None
    codes = files.take(places).location_numbers()
    if np.any(np.diff(codes) < 0):  # shuffled
        return None
    changes = np.flatnonzero(np.diff(codes))
    firsts, lasts = places[np.r_[0, changes + 1]], places[np.r_[changes, -1]]
    archives = np.minimum(np.searchsorted(lasts, cuts), len(lasts) - 1)
    is_inside = (firsts[archives] < cuts) & (cuts <= lasts[archives])
    moved = np.unique(np.where(is_inside, lasts[archives] + 1, cuts)).tolist()
    return moved if len(moved) > least else None


class MemberLoader:
    """It gives the members in `all_files`, up to `limit` bytes each, by one pass over each compressed tar."""

    def __init__(self, all_files: Entries, storage: Storage, limit: int) -> None:
        self._limit = limit
        wanted: defaultdict[tuple[str, int], Counter[tuple[int, int]]] = defaultdict(Counter)
        if len(places := np.flatnonzero(unread_members(all_files))):
            for entry in filter(self._is_due, all_files.take(places)):
                wanted[entry.location, entry.version][entry.offset, entry.packed_size] += 1
        self._readers = {tar: _TarReader(storage, *tar, counts) for tar, counts in wanted.items()}

    def loaded(self, part: Entries) -> Entries:
        """Give `part` with its members' bytes."""
        return Entries.of(self.load_all(part)) if unread_members(part).any() else part

    def load_all(self, entries: Iterable[Entry]) -> list[Entry]:
        return list(map(self.load, entries) if self._readers else entries)

    def load(self, entry: Entry) -> Entry:
        if not self._is_due(entry):
            return entry
        reader = self._readers[entry.location, entry.version]
        try:
            return replace(entry, data=reader.read(entry.offset, entry.packed_size))
        except BadFile as error:
            return entry.failed(error)

    def _is_due(self, entry: Entry) -> TypeGuard[CompressedTarEntry]:
        return type(entry) is CompressedTarEntry and entry.data is None and entry.packed_size <= self._limit


class _TarReader:
    """`wanted` counts the requests to come for each (offset, size). Members met early wait in a spool."""

    def __init__(
        self, storage: Storage, location: str, version: int, wanted: Counter[tuple[int, int]]
    ) -> None:
        self._storage, self._location, self._version, self._wanted = storage, location, version, wanted
        self._ahead = sorted(wanted, reverse=True)
        self._stream: IO[bytes] | None = None
        self._fault: BadFile | None = None  # after one, the stream's position cannot be trusted
        self._spool = _Spool()
        self._lock = threading.Lock()

    def read(self, offset: int, size: int) -> bytes:
        key = offset, size
        with self._lock:
            self._wanted[key] -= 1
            try:
                while self._ahead and self._ahead[-1] <= key:
                    if self._wanted[passed := self._ahead.pop()] > 0:
                        self._spool.put(passed, self._inflate(*passed))
                data = self._spool.get(key)
                return self._inflate(offset, size) if data is None else data
            finally:
                if self._wanted[key] <= 0:
                    del self._wanted[key]
                if not self._wanted:
                    self._stream = None
                    self._spool.clear()

    def _inflate(self, offset: int, size: int) -> bytes:
        stream, self._stream = self._stream, None  # kept only after a sound read
        if self._fault:
            raise reworded(self._fault, str(self._fault))
        try:
            version = self._storage.expect(self._version)
            stream = stream or open_tar(self._storage.open(self._location, version=version))
            stream.seek(offset)
            data = stream.read(size)
        except Exception as error:  # zlib, bz2 and lzma each have their own
            fault = as_bad_file(error)
            self._fault = reworded(fault, str(fault))  # without the traceback, which would keep the stream
            raise reworded(fault, str(fault)) from error
        self._stream = stream
        return data


class _Spool:
    """It holds members in memory, and past a limit in an unnamed temporary file."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._offsets: dict[tuple[int, int], tuple[int, int]] = {}

    def put(self, key: tuple[int, int], data: bytes) -> None:
        with self._guarded() as file:
            self._offsets[key] = file.seek(0, 2), len(data)
            file.write(data)
            file.flush()

    def get(self, key: tuple[int, int]) -> bytes | None:
        if key not in self._offsets:
            return None
        with self._guarded() as file:
            offset, size = self._offsets[key]
            file.seek(offset)
            return file.read(size)

    def clear(self) -> None:
        file, self._file, self._offsets = self._file, None, {}
        with suppress(OSError):  # closing tries a failed write again
            if file:
                file.close()

    @contextmanager
    def _guarded(self) -> Iterator[IO[bytes]]:
        """A failed write may lose earlier ones too, so all are forgotten and must be inflated again."""
        try:
            self._file = self._file or tempfile.SpooledTemporaryFile(_SPOOLED_IN_MEMORY)  # noqa: SIM115
            yield self._file
        except (OSError, MemoryError) as error:
            self.clear()
            check_machine(error)
            raise MachineError(
                f"The temporary folder cannot be used ({error}). Free some disk space there, or set TMPDIR."
            ) from error
