"""Fetching byte ranges from disks and servers. Everything else in `sources` reads through this."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from rayimg.errors import BadFile
from rayimg.sources import names
from rayimg.sources.file import HEAD_BYTES, File


class Request(NamedTuple):
    location: str
    start: int
    length: int
    size: int | None = None  # of the whole file, if known, which may save asking


Reply = tuple[bytes, int] | Exception  # the bytes, fewer at the end of the file, and the file's size
Fetch = Callable[[Sequence[Request]], list[Reply]]


class Storage:
    """`relay`, if given, fetches in our place: from another machine, for one that cannot see the files.

    `usual_size` is a guess for files listed with no size, so that large ones are fetched few at a time.
    """

    def __init__(
        self,
        options: Mapping[str, Any] | None = None,
        relay: Fetch | None = None,
        usual_size: int | None = None,
    ) -> None:
        self.usual_size = usual_size
        self.options = dict(options or {})
        self.relay = relay

    def fetch(self, requests: Sequence[Request]) -> list[Reply]:
        """A reply for each request. Remote ones are all in flight at once."""
        if self.relay:
            return self.relay(requests) if requests else []
        replies: list[Reply] = []
        for origin, group in groupby(requests, lambda request: names.origin(request.location)):
            if origin:
                from rayimg.sources import remote

                replies += remote.fetch(list(group), self.options)
                continue
            for path, parts in groupby(group, lambda request: request.location):
                replies += _fetch_local(path, list(parts))
        return replies

    def open(self, location: str, size: int | None = None) -> StoredFile:
        return StoredFile(self, location, *unwrap(self.fetch([Request(location, 0, HEAD_BYTES, size)])[0]))


def unwrap(reply: Reply) -> tuple[bytes, int]:
    if isinstance(reply, Exception):
        raise reply
    return reply


def _fetch_local(path: str, requests: list[Request]) -> list[Reply]:
    try:
        with open(path, "rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            replies: list[Reply] = []
            for request in requests:
                stream.seek(min(request.start, size))
                replies.append((stream.read(max(0, min(request.length, size - request.start))), size))
            return replies
    except (OSError, ValueError) as error:
        return [error] * len(requests)


class StoredFile(File):
    __slots__ = ("_location", "_storage")

    def __init__(self, storage: Storage, location: str, head: bytes, size: int) -> None:
        super().__init__(names.plain_name(location), head, size)
        self._storage = storage
        self._location = location

    def _fetch(self, start: int, stop: int) -> bytes:
        known = self.head[start:stop]
        request = Request(self._location, start + len(known), stop - start - len(known), self.size)
        data, _ = unwrap(self._storage.fetch([request])[0])
        if len(data) != request.length:
            raise BadFile("it shrank while it was being read")
        return known + data

    def _sibling(self, name: str) -> File:
        return self._storage.open(names.join(names.parent(self._location), name))
