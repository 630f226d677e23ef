"""Files on the local disk, read with as few system calls as possible."""

import os

from rayimg.errors import BadFile
from rayimg.sources.file import HEAD_BYTES, File

_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class LocalFile(File):
    __slots__ = ()

    def __init__(self, path: str) -> None:
        descriptor = os.open(path, _READ_ONLY)
        try:
            self.head = head = os.read(descriptor, HEAD_BYTES)
            self.size = len(head) if len(head) < HEAD_BYTES else os.lseek(descriptor, 0, os.SEEK_END)
        finally:
            os.close(descriptor)
        self.name = path

    def _fetch(self, start: int, stop: int) -> bytes:
        with open(self.name, "rb") as stream:
            stream.seek(start)
            data = stream.read(stop - start)
        if len(data) != stop - start:
            raise BadFile("it shrank while it was being read")
        return data

    def _sibling(self, name: str) -> File:
        return LocalFile(os.path.join(os.path.dirname(self.name), name))
