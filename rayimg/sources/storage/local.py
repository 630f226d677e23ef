"""Files on the local disk: read with as few system calls as possible, and written atomically."""

import os
import secrets
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from io import FileIO
from itertools import groupby
from typing import BinaryIO

from rayimg._native.files import read_heads, read_part
from rayimg.errors import BadFile, Unusable, as_bad_file, check_machine
from rayimg.formats.file import HEAD_BYTES, File
from rayimg.sources.storage.request import Part, Reply, Request, changed, checked, make_version, unwrap

_NOT_A_FILE = "it is a pipe or device; save it as a file"


class LocalFile(File):
    __slots__ = ()

    def _fetch(self, start: int, stop: int) -> bytes:
        if (data := read_part(self.name, start, stop - start, self.version)) is not None:
            return data
        return unwrap(checked(_read(self.name, [(start, stop - start)])[0], self.version)).data

    def _sibling(self, name: str) -> File:
        path = os.path.join(os.path.dirname(self.name), name)
        return LocalFile(path, *unwrap(_read(path, [(0, HEAD_BYTES)])[0]))


def open_all(paths: list[str]) -> list[File | Exception]:
    # The C reader does not say why it failed, so such a file is read again to learn the cause.
    return [
        LocalFile(path, head, size, version) if size >= 0 else _open(path)
        for path, head, size, version in zip(paths, *read_heads(paths, HEAD_BYTES), strict=True)
    ]


def _open(path: str) -> File | Exception:
    (reply,) = _read(path, [(0, HEAD_BYTES)])
    return reply if isinstance(reply, Exception) else LocalFile(path, *reply)


def fetch(requests: Iterable[Request]) -> Iterator[Reply]:
    for path, group in groupby(requests, lambda request: request.location):
        yield from _read(path, [(request.start, request.length) for request in group])


def _read(path: str, ranges: list[tuple[int, int]]) -> list[Reply]:
    try:
        with open(path, "rb", 0, opener=_open_without_waiting) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise Unusable(_NOT_A_FILE)
            size, version = status.st_size, _version(status)
            parts = [_read_exactly(file, start, min(length, size - start)) for start, length in ranges]
            if _version(os.fstat(file.fileno())) != version:
                raise changed()
            return [Part(data, size, version) for data in parts]
    except (BadFile, OSError, ValueError, MemoryError) as error:
        check_machine(error)
        return [error if isinstance(error, OSError) else as_bad_file(error)] * len(ranges)


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))  # a FIFO would wait for a writer


def _read_exactly(file: FileIO, start: int, length: int) -> bytes:
    parts = []
    if length > 0:
        file.seek(start)
    while length > 0:  # one call gives at most 2 GiB
        parts.append(part := file.read(length))
        if not part:
            raise changed()
        length -= len(part)
    return b"".join(parts)


def _version(status: os.stat_result) -> int:
    """No inode or device, which differ between nodes that share a disk. No tool can put ctime back."""
    return make_version(status.st_size, 31 * status.st_mtime_ns + status.st_ctime_ns)


class Location:
    """A file or folder. Names are relative to it; the empty name is the file itself."""

    def __init__(self, path: str) -> None:
        self.path = path

    def is_folder(self) -> bool:
        return os.path.isdir(self.path)

    def version(self, name: str = "") -> object:
        """It changes when the file does, and is None if there is none. Stored metadata holds its repr."""
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.stat(self._join(name))
            if not stat.S_ISREG(status.st_mode):
                raise Unusable(_NOT_A_FILE)
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return None

    def versions(self, names: list[str]) -> list[object]:
        return [self.version(name) for name in names]

    def read(self, name: str) -> bytes:
        return unwrap(_read(self._join(name), [(0, sys.maxsize)])[0]).data

    def on_disk(self, name: str = "") -> AbstractContextManager[str]:
        """A local path to the file."""
        return nullcontext(self._join(name))

    def _join(self, name: str) -> str:
        return f"{self.path.rstrip('/')}/{name}" if name else self.path


class RemoteLocation(Location):
    """One whose files are copied to the temporary folder while they are used."""

    def download(self, name: str, path: str) -> None:
        raise NotImplementedError

    @contextmanager
    def on_disk(self, name: str = "") -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix="rayimg-", ignore_cleanup_errors=True) as folder:
            self.download(name, copy := os.path.join(folder, "copy"))
            yield copy


def stored_version(size: object, marks: list[str]) -> list[str]:
    """A size alone proves nothing, so a remote file with no ETag or time counts as changed every time."""
    return [str(size), *(marks or [secrets.token_hex()])]


def temporary_name() -> str:
    return f".rayimg-{secrets.token_hex(8)}.tmp"


@contextmanager
def written_atomically(path: str, draft: str | None = None) -> Iterator[BinaryIO]:
    """Others see the whole file or none. Until then it is at `draft`, or hidden beside its place."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = draft or os.path.join(os.path.dirname(path), temporary_name())
    try:
        with open(draft, "wb") as file:
            yield file
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise
