"""`Storage` lists and fetches from disks and servers. It imports a slow client only when a URL needs it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import cached_property
from typing import TYPE_CHECKING

from rayimg.errors import BadFile, Error, redact
from rayimg.formats.file import HEAD_BYTES, File
from rayimg.sources import names
from rayimg.sources.storage import local
from rayimg.sources.storage.request import (
    ANY_VERSION,
    PrefetchBudget,
    Reply,
    Request,
    changed,
    checked,
    is_absent,
    size_only,
    unwrap,
)
from rayimg.sources.storage.retries import GaveUp

if TYPE_CHECKING:
    from rayimg.sources.storage.http.client import Client
    from rayimg.sources.storage.stores.hub import Hub
    from rayimg.sources.storage.stores.reading import Unpacked

Replies = list[Reply]
Fetch = Callable[[Sequence[Request]], Iterable[Reply]]


class Storage:
    """`relay`, if given, fetches in our place: from another machine, for one that cannot see the files.

    `usual_size` is a guess for files listed with no size, so that large ones are fetched few at a time.
    `has_copies` says that this machine reads its own copies of the files that another one listed.
    `max_bytes` bounds a reply whose length the server does not state, and one that must be unpacked whole.
    """

    def __init__(
        self,
        options: Mapping[str, object] | None = None,
        relay: Callable[[Sequence[Request]], Replies] | None = None,
        usual_size: int | None = None,
        has_copies: bool = False,
        max_bytes: int = 2 << 30,
    ) -> None:
        self.options, self.relay, self.usual_size = dict(options or {}), relay, usual_size
        self.has_copies, self.max_bytes = has_copies, max_bytes

    def fetch(self, requests: Sequence[Request]) -> Replies:
        """Give a reply for each request. Remote ones are all in flight at once."""
        if self.relay:
            return self.relay(requests) if requests else []
        by_kind: dict[Fetch, list[int]] = {}
        for number, request in enumerate(requests):
            by_kind.setdefault(self._fetcher(request.location), []).append(number)
        replies: dict[int, Reply] = {}
        for kind, numbers in by_kind.items():
            replies.update(zip(numbers, kind([requests[number] for number in numbers]), strict=True))
        return [checked(replies[number], request.version) for number, request in enumerate(requests)]

    def start(self, requests: Sequence[Request], budget: PrefetchBudget) -> Future[Replies]:
        """Begin to fetch the starts of files on the web. With no room left, a reply is only a file's head."""
        return self.http.start(requests, budget)

    @property
    def hosts_met(self) -> int:
        return len(self.http.hosts)

    def _fetcher(self, location: str) -> Fetch:
        if not names.is_url(location):
            return local.fetch
        if location.startswith("hf://"):
            return self._hub.fetch
        return self.http.fetch if names.is_http(location) else self._stores

    def _stores(self, requests: Sequence[Request]) -> Replies:
        from rayimg.sources.storage.stores import reading

        return reading.fetch(requests, self.options, self._unpacked)

    @cached_property
    def _unpacked(self) -> Unpacked:
        from rayimg.sources.storage.stores.reading import Unpacked

        return Unpacked(self.max_bytes)

    @cached_property
    def http(self) -> Client:
        from rayimg.sources.storage.http.client import Client

        return Client(self.options, self.max_bytes)

    @cached_property
    def _hub(self) -> Hub:
        from rayimg.sources.storage.stores.hub import Hub

        return Hub(self.options, self.max_bytes)

    def open(
        self, location: str, size: int | None = None, version: int | None = None, length: int = HEAD_BYTES
    ) -> StoredFile:
        request = Request(location, 0, length, size, ANY_VERSION if version is None else version)
        return StoredFile(self, location, *unwrap(self.fetch([request])[0]))

    def lacks(self, locations: Sequence[str]) -> Sequence[bool]:
        """Say for each whether there is no such file. One that fails in another way may be there."""
        return [is_absent(reply) for reply in self.fetch([Request(one, 0, 1) for one in locations])]

    def expect(self, listed: int | None) -> int | None:
        """Say what to ask of a file that was listed as this version. A true copy shares only its size."""
        return size_only(listed) if self.has_copies and listed is not None else listed

    def serves_ranges(self, url: str) -> bool:
        """Say whether a web server can send a part of this file without all that comes before it."""
        return self.http.serves_ranges(url)

    def locate(self, location: str) -> local.Location:
        """Give a file or folder that is read whole, by libraries that need a path."""
        if "://" not in location:
            return local.Location(location)
        if names.is_http(location):
            from rayimg.sources.storage.http import folders

            return folders.Location(self.http, location)
        from rayimg.sources.storage.stores import reading

        return reading.Location(location, self.options)

    def list(self, url: str, depth: int | None = None) -> Sequence[tuple[str, str, int | None]]:
        """Give (relative name, URL, size if known) of each file below a remote folder, in order of name."""
        if names.is_http(url):
            from rayimg.sources.storage.http import folders

            return folders.list_files(self.http, url, depth)
        from rayimg.sources.storage.stores import listing

        try:
            if url.startswith("hf://") and not url.startswith("hf://buckets/"):
                return self._hub.list_files(url, depth)
            return listing.list_files(url, depth, self.options)
        except BadFile as error:
            # A name with no final slash may be one object, which takes no right to list.
            may_be_object = not url.endswith("/") and not isinstance(error, GaveUp)
            if may_be_object and not isinstance(self.fetch([Request(url, 0, 1)])[0], Exception):
                return []
            raise Error(f"{redact(url)}: it cannot be listed: {error}.") from None


class StoredFile(File):
    __slots__ = ("_location", "_storage")

    def __init__(self, storage: Storage, location: str, head: bytes, size: int, version: int) -> None:
        super().__init__(names.plain_name(names.public(location)), head, size, version)
        self._storage, self._location = storage, location

    def _fetch(self, start: int, stop: int) -> bytes:
        known = self.head[start:stop]
        start += len(known)
        request = Request(self._location, start, stop - start, self.size, self.version)
        data = unwrap(self._storage.fetch([request])[0]).data
        if len(data) != request.length:
            raise changed()
        return known + data

    def _sibling(self, name: str) -> File:
        return self._storage.open(names.join(names.parent(self._location), name))
