"""This module lists a web server's folders by their index pages, and downloads whole files."""

from __future__ import annotations

import sys
from contextlib import suppress
from html.parser import HTMLParser
from typing import BinaryIO
from urllib.parse import quote, unquote, urljoin

from rayimg.errors import BadFile, Unusable
from rayimg.sources import names
from rayimg.sources.storage import local
from rayimg.sources.storage.http.client import Client, refusal
from rayimg.sources.storage.http.exchange import Exchange, Task
from rayimg.sources.storage.request import UnlistedPage

_DEEPEST = 32  # a server may follow links without end
_LARGEST_PAGE = 256 << 20
_ABSENT = (404, 410)


def list_files(client: Client, url: str, depth: int | None) -> list[tuple[str, str, int | None]]:
    """Give the files that index pages link to. All the pages of one level are fetched side by side."""
    files: dict[str, str] = {}
    folders = [""]
    for _ in range(min(depth or sys.maxsize, _DEEPEST + 1)):
        pages = zip(folders, client.run([_page(client, names.join(url, f)) for f in folders]), strict=True)
        folders = []
        for folder, page in pages:
            if isinstance(page, Exchange) and page.status == 200:
                links = [folder + link for link in _links(page)]
                folders += [link for link in links if link.endswith("/")]
                files |= {unquote(link): link for link in links if not link.endswith("/")}
            elif folder:  # listed as a file, so that it becomes a bad row with the server's answer
                files[unquote(folder[:-1])] = folder
            elif isinstance(page, BadFile) or page.status not in _ABSENT:
                cause = page if isinstance(page, BadFile) else refusal(page.status)
                raise UnlistedPage(url, f"it cannot be listed: {cause}")
    return [(name, names.join(url, link), None) for name, link in sorted(files.items())]


def _page(client: Client, url: str) -> Task[Exchange | BadFile]:
    try:
        page = yield from client.get(url, 0, _LARGEST_PAGE)
        if (page.size or page.received) > _LARGEST_PAGE:
            raise Unusable("its index page is over 256 MiB; give a list of URLs")
        return page
    except BadFile as error:
        return error


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.targets += [value.strip() for name, value in attrs if tag == "a" and name == "href" and value]


def _links(page: Exchange) -> list[str]:
    """Give the escaped names of the files and folders that lie directly in the page's folder."""
    anchors = _Anchors()
    anchors.feed(b"".join(page.parts).decode("utf-8", "surrogateescape"))
    base = urljoin(page.url, ".")
    found = {}
    for target in anchors.targets:
        with suppress(ValueError):  # not a URL
            link = urljoin(page.url, target)
            folder, _, name = link.removesuffix("/").rpartition("/")
            is_inside = unquote(folder + "/") == unquote(base) and unquote(name) not in ("", ".", "..")
            if is_inside and "?" not in link and "#" not in link:
                end = "/" if link.endswith("/") else ""
                found[unquote(name) + end] = name + end
    return list(found.values())


class Location(local.RemoteLocation):
    def __init__(self, client: Client, url: str) -> None:
        self._client = client
        self.path, mark, query = url.partition("?")
        self._query = mark + query

    def version(self, name: str = "") -> object:
        reply = self._get(name, 0, "HEAD")
        if reply.status != 200 and reply.status not in _ABSENT:  # a signature may cover GET alone
            reply = self._get(name, 0)
        if reply.status in (403, *_ABSENT):
            return None
        marks = [_sound(reply).field(key) for key in (b"etag", b"last-modified")]
        return local.stored_version(reply.size, list(filter(None, marks)))

    def versions(self, names: list[str]) -> list[object]:
        return []  # a request for each would cost as much as fetching them

    def read(self, name: str) -> bytes:
        return b"".join(_sound(self._get(name, sys.maxsize)).parts)

    def download(self, name: str, path: str) -> None:
        with open(path, "wb") as file:
            _sound(self._get(name, sys.maxsize, to=file))

    def _get(self, name: str, stop: int, method: str = "GET", to: BinaryIO | None = None) -> Exchange:
        url = self._join(quote(name)) + self._query
        return self._client.run([self._client.get(url, 0, stop, method=method, to=to)])[0]


def _sound(reply: Exchange) -> Exchange:
    if reply.status in _ABSENT:
        raise FileNotFoundError(2, "No such file")
    if reply.status != 200:
        raise refusal(reply.status)
    return reply
