"""Files on the local disk, read with as few system calls as possible."""

import os

from rayimg.errors import BadFile
from rayimg.sources.file import HEAD_BYTES, File

try:
    from rayimg.sources.local_heads import read_heads
except ImportError:  # not compiled
    read_heads = None

_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class LocalFile(File):
    __slots__ = ()

    def _fetch(self, start: int, stop: int) -> bytes:
        with open(self.name, "rb") as stream:
            stream.seek(start)
            data = stream.read(stop - start)
        if len(data) != stop - start:
            raise BadFile("it shrank while it was being read")
        return data

    def _sibling(self, name: str) -> File:
        return _open(os.path.join(os.path.dirname(self.name), name))


def open_all(paths: list[str]) -> list[File | Exception]:
    heads = read_heads(paths, HEAD_BYTES) if read_heads else [None] * len(paths)
    return [LocalFile(path, *head) if head else _try(path) for path, head in zip(paths, heads, strict=True)]


def _try(path: str) -> File | Exception:
    try:
        return _open(path)
    except (OSError, ValueError) as error:
        return error


def _open(path: str) -> File:
    descriptor = os.open(path, _READ_ONLY)
    try:
        head = os.read(descriptor, HEAD_BYTES)
        size = len(head) if len(head) < HEAD_BYTES else os.lseek(descriptor, 0, os.SEEK_END)
    finally:
        os.close(descriptor)
    return LocalFile(path, head, size)
