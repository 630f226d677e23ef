"""This module fetches a list of URLs far ahead of its reader, so that the waits for dead ones overlap.

A request that waits holds no thread. Each chunk is opened as soon as it has come, and given out in order.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Generic, TypeVar

import numpy as np

from rayimg.errors import BadFile, as_bad_file
from rayimg.formats.file import HEAD_BYTES, File
from rayimg.sources import names
from rayimg.sources.archives.members import CompressedTarEntry
from rayimg.sources.entries import Entries, Entry, FileEntry
from rayimg.sources.opening import Opener
from rayimg.sources.storage.request import Part, PrefetchBudget, Reply, Request
from rayimg.sources.storage.storage import Storage, StoredFile

Result = TypeVar("Result")

AHEAD_BYTES = 256 << 20  # at twice this, replies are cut to their heads, and the rest is fetched later
_USUAL_AHEAD = 768  # files, which keep one server busy while a batch is decoded
_MOST_AHEAD = 32_768
_MOST_WAITING = 4096
_CHUNK_FILES, _CHUNK_BYTES = 32, 4 << 20
_POLL_SECONDS = 0.02


def is_web_list(files: Entries, storage: Storage) -> bool:
    """Say whether nearly all are files on the web. A scraped list has a few lines that are something else."""
    if storage.relay or not files.has_urls or files.are(CompressedTarEntry).any():
        return False
    some = files.take(np.linspace(0, len(files) - 1, min(len(files), 256), dtype=int))
    return sum(map(_is_on_web, some)) >= 0.95 * len(some)


def _is_on_web(entry: Entry) -> bool:
    return type(entry) is FileEntry and names.is_http(entry.location)


@dataclass
class _Chunk(Generic[Result]):
    files: Entries
    replies: Future[list[Reply]] | None = None
    held: int = 0
    result: Future[Result] = field(default_factory=Future)


class FetchAhead(Generic[Result]):
    """`submit` runs `read` of each chunk on a thread. `keeps` says that its result holds the files' bytes."""

    def __init__(
        self,
        opener: Opener,
        storage: Storage,
        read: Callable[[Entries, list[File | BadFile]], Result],
        submit: Callable[[Callable[[], None]], object],
        keeps: bool,
    ) -> None:
        self._opener, self._storage = opener, storage
        self._read, self._submit, self._keeps = read, submit, keeps
        self._budget, self._asked = PrefetchBudget(2 * AHEAD_BYTES), 0

    def map(self, files: Entries, threads: int) -> Generator[Result]:
        chunks: deque[_Chunk[Result]] = deque()
        entries, taken, given, ahead = iter(files), 0, 0, _USUAL_AHEAD
        most = max(1, min(_CHUNK_FILES, len(files) // threads))

        def top_up(ahead: int) -> None:
            nonlocal taken
            while taken < min(len(files), given + ahead) and (not chunks or self._has_room()):
                some = list(islice(entries, min(most, _CHUNK_BYTES // self._usual_size() + 1)))
                chunks.append(self._start(files.slice(taken, taken := taken + len(some)), some))

        try:
            while given < len(files):
                top_up(ahead)
                while not wait([chunks[0].result], _POLL_SECONDS).done:
                    top_up(_MOST_AHEAD)
                    ahead = max(ahead, taken - given)  # so that the next dead host is met as early
                given += len(chunks[0].files)
                self._budget.release(chunks[0].held)
                yield chunks.popleft().result.result()
        finally:
            for chunk in chunks:
                if replies := chunk.replies:
                    replies.cancel()

    def _usual_size(self) -> int:
        """Guess a file's size. One server may hold large scans, but the web at large holds small pictures."""
        guess = self._storage.usual_size or _CHUNK_BYTES // max(1, self._storage.hosts_met)
        size = self._budget.usual_size or max(guess, HEAD_BYTES)
        return size if self._keeps else min(size, HEAD_BYTES)

    def _has_room(self) -> bool:
        waiting = self._asked - self._budget.ended
        most = min(_MOST_WAITING, _USUAL_AHEAD + 8 * self._storage.hosts_met)
        return waiting < most and self._budget.held + waiting * self._usual_size() < AHEAD_BYTES

    def _start(self, files: Entries, entries: list[Entry]) -> _Chunk[Result]:
        length = self._opener.length
        requests = [entry.request(length, self._storage) if _is_on_web(entry) else None for entry in entries]
        wanted = [request for request in requests if request]
        self._asked += len(wanted)
        chunk: _Chunk[Result] = _Chunk(files, replies := self._storage.start(wanted, self._budget))

        def hand_over(replies: Future[list[Reply]]) -> None:
            chunk.replies = None
            try:
                if not replies.cancelled():
                    self._submit(partial(self._open, chunk, requests, replies.result()))
            except BaseException as error:
                chunk.result.set_exception(error)

        replies.add_done_callback(hand_over)
        return chunk

    def _open(self, chunk: _Chunk[Result], requests: list[Request | None], replies: list[Reply]) -> None:
        try:
            held = sum(len(reply.data) for reply in replies if isinstance(reply, Part))
            replies.reverse()  # and emptied, since a finished request may be remembered for a moment
            opened: list[File | BadFile] = []
            for at, request in enumerate(requests):
                if not request:
                    opened += self._opener.open(chunk.files.slice(at, at + 1))
                elif isinstance(reply := replies.pop(), Part):
                    opened.append(StoredFile(self._storage, request.location, *reply))
                else:
                    opened.append(as_bad_file(reply))
            result = self._read(chunk.files, opened)
            chunk.held = held if self._keeps else 0
            self._budget.release(held - chunk.held)
            chunk.result.set_result(result)
        except BaseException as error:
            chunk.result.set_exception(error)
