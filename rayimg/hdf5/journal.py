"""Change a file all at once or not at all.

HDF5 updates its indexes in place, so a kill or a full disk in mid-flush can lose rows that were
stored long ago. Here it writes through a `JournaledFile`. Bytes past the committed end go straight
to disk, where no reader looks. Changes before it wait in memory until `commit`, which appends the
bytes that they replace, makes the changes, and cuts that journal off again. A file that ends in a
journal was interrupted, and putting the bytes back gives the last commit exactly.
"""

from __future__ import annotations

import os
import signal
import struct
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_MAGIC = b"rayimg undo 1\n"
_ENTRY = struct.Struct("<QQ")  # offset and length, followed by the old bytes
_TRAILER = struct.Struct(f"<QQI{len(_MAGIC)}s")  # the file's old size, the entries' length and CRC-32
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGALRM", "SIGUSR1", "SIGUSR2")
_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


class Superblock(NamedTuple):
    version: int
    end: int  # of the HDF5 data; a killed writer may have left bytes after it


def read_superblock(fd: int) -> Superblock | None:
    """Read where the data ends, which the libraries do not tell. Give None if it is not HDF5."""
    location = 0
    while len(head := os.pread(fd, 64, location)) == 64:
        if head.startswith(_HDF5_SIGNATURE):
            version = head[8]
            width, first = (head[13], 24 + 4 * version) if version < 2 else (head[9], 12)
            base, _, end = (int.from_bytes(head[first + i * width :][:width], "little") for i in range(3))
            return Superblock(version, end - base + location)
        location = 2 * location or 512  # MATLAB puts a header of its own in front
    return None


def was_interrupted(path: str) -> bool:
    """Say whether the file seems to end in a journal."""
    with open(path, "rb", buffering=0) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(_MAGIC)))
        return file.read() == _MAGIC


def undo(fd: int) -> None:
    """Take back an interrupted commit, if there is one. The caller holds the lock."""
    end = os.fstat(fd).st_size - _TRAILER.size
    if end < 0:
        return
    old_size, length, checksum, magic = _TRAILER.unpack(os.pread(fd, _TRAILER.size, end))
    if magic != _MAGIC or old_size + length > end:
        return
    entries = memoryview(_read(fd, end - length, length))
    if zlib.crc32(entries) != checksum:
        return
    while entries:
        offset, length = _ENTRY.unpack_from(entries)
        old, entries = entries[_ENTRY.size :][:length], entries[_ENTRY.size + length :]
        if _read(fd, offset, length) != bytes(old):  # on a full disk, a needless write may fail
            _write(fd, offset, old)
    os.ftruncate(fd, old_size)


class JournaledFile:
    """The file object that h5py is given.

    HDF5 cannot close a file after a failed write, so writes never fail: the error is kept for
    `check`, and later bytes stay in memory until `roll_back`.
    """

    def __init__(self, fd: int, size: int) -> None:
        self._fd = fd
        self._committed = self._size = size
        self._position = 0
        self._held: dict[tuple[int, int], bytes] = {}  # by offset and length, oldest first
        self._failure: OSError | None = None
        self._on_disk = False  # whether anything may reach the disk: only between `begin` and its end

    def begin(self) -> None:
        os.ftruncate(self._fd, self._committed)  # drops what a killed writer left
        self._on_disk = True
        early, self._held = self._held, {}
        for (offset, _), data in early.items():  # what HDF5 wrote on opening
            self.seek(offset)
            self.write(data)

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def commit(self) -> None:
        self.check()
        fd, spans = self._fd, sorted(self._held)
        entries = b"".join(_ENTRY.pack(*span) + _read(fd, *span) for span in spans)
        trailer = _TRAILER.pack(self._committed, len(entries), zlib.crc32(entries), _MAGIC)
        end = max(os.fstat(fd).st_size, self._size)
        _write(fd, end, entries + trailer)
        # By offset, the superblock and the upper index nodes go first, which leaves the old rows
        # readable halfway. Changes that overlap must keep the order in which they were made.
        overlap = any(offset + length > following for (offset, length), (following, _) in pairwise(spans))
        for span in self._held if overlap else spans:
            _write(fd, span[0], self._held[span])
        self._on_disk = False
        os.ftruncate(fd, self._size)  # this is the moment of commit
        self._committed, self._held = self._size, {}

    def roll_back(self) -> None:
        """Return to the last commit. HDF5's view is then stale, so it may only close."""
        if self._on_disk:
            self._on_disk = False
            undo(self._fd)
            os.ftruncate(self._fd, self._committed)

    def _current(self, offset: int, length: int) -> bytearray:
        data = _read(self._fd, offset, length)
        for (start, size), held in self._held.items():
            low, high = max(start, offset), min(start + size, offset + length)
            if low < high:
                data[low - offset : high - offset] = memoryview(held)[low - start : high - start]
        return data

    # What h5py calls.

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (self._size if whence == os.SEEK_END else 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, length: int) -> bytes:
        self._position += length
        return bytes(self._current(self._position - length, length))

    def write(self, buffer: Any) -> int:
        data, offset = memoryview(buffer), self._position
        self._position += len(data)
        self._size = max(self._size, self._position)
        held = max(0, self._committed - offset)
        if not self._on_disk or self._failure:
            held = len(data)
        elif held < len(data):
            try:
                _write(self._fd, offset + held, data[held:])
            except OSError as error:
                self._failure, held = error, len(data)
        if held:
            span = (offset, min(held, len(data)))
            self._held.pop(span, None)
            self._held[span] = bytes(data[:held])
        return len(data)

    def truncate(self, size: int) -> int:
        self._size = size
        return size

    def flush(self) -> None:
        """Nothing counts before `commit`."""


def _read(fd: int, offset: int, length: int) -> bytearray:
    """Read bytes, with zeros past the end: HDF5 sets space aside before it fills it."""
    data = bytearray(length)
    rest = memoryview(data)
    while rest and (count := os.preadv(fd, [rest], offset)):
        rest, offset = rest[count:], offset + count
    return data


def _write(fd: int, offset: int, data: bytes | bytearray | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        count = os.pwrite(fd, rest, offset)
        rest, offset = rest[count:], offset + count


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Run Python's signal handlers after the block.

    HDF5 writes through Python code, and h5py may swallow what a handler raises there. The write
    would then be lost while the append went on to commit.
    """
    with ExitStack() as delivery, ExitStack() as restoration:
        if threading.current_thread() is threading.main_thread():  # handlers run nowhere else
            for number in _SIGNALS:
                if callable(handler := signal.getsignal(number)):
                    restoration.callback(signal.signal, number, handler)
                    signal.signal(number, lambda *details, later=handler: delivery.callback(later, *details))
        yield
