"""A `Download` reads a file once, from front to back. It goes on where a connection broke."""

from __future__ import annotations

import time
from collections.abc import Generator
from contextlib import closing

from rayimg.sources import names
from rayimg.sources.storage import retries
from rayimg.sources.storage.request import (
    ANY_VERSION,
    UNKNOWN_SIZE,
    Part,
    Request,
    changed,
    checked,
    make_version,
    size_only,
    unwrap,
)
from rayimg.sources.storage.storage import Storage

# Sockets buffer tens of megabytes, which a look at the first batch of the first shard would waste.
_FIRST_REPLY = 40 << 20
_LOCAL_STEP, _REMOTE_STEP = 1 << 20, 8 << 20


class Download:
    """`head` is the start of the file, if that has been fetched already."""

    def __init__(self, storage: Storage, location: str, head: Part | None = None) -> None:
        self._storage, self._location, self._head = storage, location, head.data if head else b""
        self.size, self.version = head[1:] if head else (UNKNOWN_SIZE, ANY_VERSION)

    def pieces(self, start: int = 0, stop: int | None = None) -> Generator[bytes]:
        """Give the bytes from `start` on. A fault that outlasts the tries is raised after all before it."""
        for at in range(start, len(self._head), _LOCAL_STEP):
            yield self._head[at : at + _LOCAL_STEP]
        at, waits = max(start, len(self._head)), None
        while at < (stop or at + 1) and (self.size == UNKNOWN_SIZE or at < self.size):
            before = at
            try:
                with closing(self._reply(at, stop)) as parts:
                    for part in parts:
                        self._check(part)
                        at += len(part.data)
                        if part.data:
                            yield part.data
                        if stop and at >= stop:
                            return
                if self.size == UNKNOWN_SIZE:
                    mark = self.version ^ size_only(self.version)
                    self.size, self.version = at, size_only(make_version(at, None)) | mark
                elif at == before < self.size:
                    raise ConnectionError("the reply was cut short")
            except (ConnectionError, TimeoutError) as error:
                waits = iter(retries.waits()) if at > before or not waits else waits
                if (wait := next(waits, None)) is None:
                    raise retries.gave_up(str(error)) from None
                time.sleep(wait)

    def _check(self, part: Part) -> None:
        if UNKNOWN_SIZE not in (self.size, part.size):
            unwrap(checked(part, self._storage.expect(self.version)))
        elif (
            self.version != ANY_VERSION
            and size_only(self.version ^ part.version) != self.version ^ part.version
        ):
            raise changed()
        if part.size != UNKNOWN_SIZE or self.version == ANY_VERSION:
            self.size, self.version = part.size, part.version

    def _reply(self, start: int, stop: int | None) -> Generator[Part]:
        """Ask once. A store with no long replies gives one range."""
        storage, location = self._storage, self._location
        if names.is_http(location) and not storage.relay:
            if self._head and not stop and start < _FIRST_REPLY < self.size:
                stop = _FIRST_REPLY
            yield from storage.http.pieces(location, start, stop or (self.size if start else UNKNOWN_SIZE))
            return
        if names.is_url(location) and location.startswith("s3") and not (stop or storage.relay):
            from rayimg.sources.storage.stores import body

            with closing(body.pieces(location, start, storage.options)) as parts:
                if first := next(parts, None):
                    yield first
                    yield from parts
                    return
        step = _REMOTE_STEP if names.is_url(location) or storage.relay else _LOCAL_STEP
        size = None if self.size == UNKNOWN_SIZE else self.size
        version = self.version if size is None else storage.expect(self.version)
        yield unwrap(
            storage.fetch([Request(location, start, stop - start if stop else step, size, version)])[0]
        )
