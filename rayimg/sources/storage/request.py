"""A request asks a disk or a server for a range of a file, and a reply holds that range or a failure.

A file's version is an int64: its size in the high half, and in the low half a hash of its times or ETag.
A low half of zero means that only the size is known, or that only the size is to be compared.
"""

import threading
import zlib
from typing import NamedTuple

from rayimg.errors import BadFile, Error, Unusable, redact

ANY_VERSION = -1  # matches all, but asks for the version even where learning it costs a request
UNKNOWN_SIZE = -1  # of a file that is streamed from a server that does not state its length
_LOW_HALF = (1 << 32) - 1
_PRIME = 4_294_967_291


class Request(NamedTuple):
    location: str
    start: int
    length: int
    size: int | None = None  # of the whole file, if known, which may save asking
    version: int | None = None  # any other makes the reply a BadFile


class Part(NamedTuple):
    data: bytes  # fewer than were asked for at the end of the file
    size: int  # of the whole file
    version: int


Reply = Part | BadFile | OSError


class Absent(Unusable):
    """A server says that it has no such file."""


class UnlistedPage(Error):
    """A web server's index page cannot be fetched. The arguments are its URL and the cause."""

    def __init__(self, url: str, cause: str) -> None:
        super().__init__(redact(url), cause)

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.args[1]}."


def is_absent(reply: object) -> bool:
    cause = getattr(reply, "__cause__", None)
    return isinstance(reply, Absent | FileNotFoundError) or isinstance(cause, FileNotFoundError)


def unwrap(reply: Reply) -> Part:
    if isinstance(reply, Exception):
        raise reply
    return reply


def make_version(size: int, mark: int | str | None) -> int:
    """`mark` is whatever changes with the content. local_heads.c does the same sum."""
    number = zlib.crc32(mark.encode()) if isinstance(mark, str) else mark
    return size % (1 << 31) << 32 | (0 if number is None else number % (1 << 64) % _PRIME + 1)


def size_only(version: int) -> int:
    return version & ~_LOW_HALF


def changed() -> BadFile:
    return Unusable("it changed while it was being read, or since it was listed; read it again")


def checked(reply: Reply, expected: int | None) -> Reply:
    """Give `reply`, unless it came from another version of the file."""
    if isinstance(reply, Exception) or expected in (None, ANY_VERSION, reply.version):
        return reply
    assert expected is not None
    return (
        reply if size_only(expected) == reply.version or expected == size_only(reply.version) else changed()
    )


class PrefetchBudget:
    """It counts replies and their bytes. One may grow past a file's head only while all fit in `most`."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self.held = 0  # by replies that have ended
        self.ended = 0
        self.usual_size = 0  # of the latest replies
        self._promised = self._sound = 0

    def promise(self, size: int) -> bool:
        """Say whether a reply may grow by `size`."""
        with self._lock:
            if fits := self.held + self._promised + size <= self._most:
                self._promised += size
        return fits

    def end(self, promised: int, size: int) -> None:
        """A request has ended and holds `size` bytes, none if it failed."""
        with self._lock:
            self._promised -= promised
            self.held += size
            self.ended += 1
            if size:
                self._sound += 1
                self.usual_size += (max(size, promised) - self.usual_size) // min(self._sound, 32)

    def release(self, size: int) -> None:
        with self._lock:
            self.held -= size
