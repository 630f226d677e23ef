"""The formats see every file as a `File`, wherever it is stored."""

from __future__ import annotations

import io
import posixpath
from typing import BinaryIO

import numpy as np

from rayimg.errors import BadFile, Unusable, reworded

HEAD_BYTES = 1 << 16


class File:
    """Holds bytes in memory. Subclasses hold the first `HEAD_BYTES` and fetch the rest on demand.

    `head` is the whole file when `len(head) == size`. Keep none of what the methods return in a header:
    thousands of headers may be waiting for their turn.
    """

    __slots__ = ("head", "name", "size", "version")

    def __init__(self, name: str, head: bytes, size: int, version: int = 0) -> None:
        self.name = name  # ends in the file's own name, even in an archive or a URL with a query
        self.head = head
        self.size = size
        self.version = version  # of the stored file that `head` came from; later reads must find the same

    @property
    def shows_changes(self) -> bool:
        """Say whether `version` has more than the size in it. Its low half comes from a time or an ETag."""
        return bool(self.version & 0xFFFFFFFF)

    def read(self) -> bytes:
        """Read the whole file."""
        return self.head if len(self.head) == self.size else self._fetch(0, self.size)

    def load(self) -> bytes:
        """Read the whole file and keep it, for a caller that will need the bytes twice."""
        self.head = self.read()
        return self.head

    def read_range(self, start: int, length: int) -> bytes:
        """Read up to `length` bytes from `start`. There are fewer at the end of the file."""
        stop = min(start + length, self.size)
        return self.head[start:stop] if stop <= max(len(self.head), start) else self._fetch(start, stop)

    def open(self) -> BinaryIO:
        """Open a seekable stream that fetches only the parts that are read."""
        if len(self.head) == self.size:
            return io.BytesIO(self.head)
        return io.BufferedReader(_Stream(self), HEAD_BYTES)

    def sibling(self, relative: str) -> File:
        """Open the data file that a header names, which must lie beside or below it."""
        name = posixpath.normpath(relative.replace("\\", "/"))
        if name.startswith("/") or name.partition("/")[0] == ".." or ":" in name:
            raise Unusable(f"its data file {relative!r} is not beside or below it; move the data there")
        try:
            return self._sibling(name)
        except FileNotFoundError:
            raise Unusable(f"its data file {relative!r} is missing; put it beside the header") from None
        except BadFile as fault:
            raise reworded(fault, f"its data file {relative!r} is bad: {fault}") from None

    def release(self) -> None:
        """Forget whatever was kept beyond `head`."""

    def _fetch(self, start: int, stop: int) -> bytes:
        raise NotImplementedError

    def _sibling(self, name: str) -> File:
        raise FileNotFoundError(name)


class HeldFile(File):
    """An archive that cannot be read in ranges where it is stored, so its entries carry their bytes."""

    __slots__ = ()


class CellFile(File):
    """The bytes of a table's cell. Unlike a file that is met in a folder, it was meant to be a picture."""

    __slots__ = ()


class PixelFile(File):
    """A table's cell of decoded pixels."""

    __slots__ = ("array",)

    def __init__(self, array: np.ndarray) -> None:
        self.name, self.head, self.size, self.version, self.array = "", b"", array.nbytes, 0, array
        array.flags.writeable = False  # it is a view of the user's table

    def _fetch(self, start: int, stop: int) -> bytes:
        raise Unusable('it is decoded pixels, so it has no bytes for pixels="encoded" or sha256; drop that')


class _Stream(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = (0, self._position, self._file.size)[whence] + offset
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readall(self) -> bytes:
        return self._take(self._file.size)

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, length: int) -> bytes:
        data = self._file.read_range(self._position, length)
        self._position += len(data)
        return data
