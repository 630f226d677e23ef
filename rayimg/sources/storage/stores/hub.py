"""This module reads the Hugging Face Hub. Its library locates each file, and our HTTP client does the rest.

The library's own requests would multiply our tries by six, and those that list have no time-out.
"""

import asyncio
import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote

from fsspec.asyn import get_loop, sync

from rayimg.errors import BadFile, Error, Unusable
from rayimg.sources import names
from rayimg.sources.storage.http.client import Client, refusal
from rayimg.sources.storage.http.exchange import Task
from rayimg.sources.storage.request import Reply, Request
from rayimg.sources.storage.stores.filesystems import filesystem, inner_path, retried

_LARGEST_PAGE = 256 << 20
_MOST_FOLDERS = 32  # that are listed side by side; more would use up the Hub's allowance of requests
_NEXT_PAGE = re.compile(r'<[^>?]*\?([^>]*)>\s*;\s*rel="?next')

Tree = list[dict[str, Any]]


class Hub:
    def __init__(self, options: Mapping[str, object], max_bytes: int) -> None:
        self._options, self._max_bytes = options, max_bytes

    @cached_property
    def _client(self) -> Client:
        from huggingface_hub.utils import build_hf_headers

        headers = build_hf_headers(token=filesystem("hf://", self._options).token, library_name="rayimg")
        timeout = {"timeout": self._options["timeout"]} if "timeout" in self._options else {}
        return Client({"headers": headers} | timeout, self._max_bytes)

    def fetch(self, requests: Sequence[Request]) -> list[Reply]:
        try:
            urls = sync(get_loop(), self._locate, filesystem("hf://", self._options), requests)
        except Error as error:
            return [Unusable(str(error))] * len(requests)
        located = zip(requests, urls, strict=True)
        replies = iter(
            self._client.fetch([one._replace(location=url) for one, url in located if isinstance(url, str)])
        )
        return [next(replies) if isinstance(url, str) else url for url in urls]

    async def _locate(self, fs: Any, requests: Sequence[Request]) -> list[str | BadFile | OSError]:
        urls: list[str | BadFile | OSError] = []
        for request in requests:  # in turn, since only the first of a repository asks the server
            attempt = partial(asyncio.to_thread, _web_address, fs, inner_path(fs, request.location))
            try:
                urls.append(await retried(attempt, request.location, self._options))
            except (BadFile, FileNotFoundError) as error:
                urls.append(type(error)(*error.args))  # without the context, which may hold credentials
        return urls

    def list_files(self, url: str, depth: int | None) -> list[tuple[str, str, int | None]]:
        """Give the files below a folder of a repository. Raises BadFile if any part cannot be listed."""
        fs = filesystem("hf://", self._options)
        attempt = partial(asyncio.to_thread, fs.resolve_path, inner_path(fs, url))
        try:
            found = sync(get_loop(), retried, attempt, url, self._options)
        except FileNotFoundError:
            return []
        api = f"{fs.endpoint}/api/{found.repo_type}s/{found.repo_id}/tree/{quote(found.revision, safe='')}"
        top = found.path_in_repo.strip("/")
        files: dict[str, int | None] = {}
        folders, level = [top], 0
        while folders and level != depth:
            tasks = [self._tree(api, one, one == top, depth is None, len(folders)) for one in folders]
            folders, level = [], level + 1
            for entries, is_whole in self._client.run(tasks):
                for entry in entries:
                    if entry["type"] != "directory":
                        files[entry["path"][len(top) :].lstrip("/")] = entry.get("size")
                    elif not is_whole:
                        folders.append(entry["path"])
        return [(name, names.join(url, name), size) for name, size in sorted(files.items())]

    def _tree(
        self, api: str, folder: str, is_top: bool, is_deep: bool, peers: int
    ) -> Task[tuple[Tree, bool]]:
        """Give a folder's entries, and whether they include all that is below it.

        Pages come only in turn, so a tree of many pages is split by its folders if it has few.
        """
        page = partial(self._page, api, folder, is_top)
        entries, query = yield from page(f"recursive={is_deep}")
        if is_deep and query:
            own, more = yield from page("recursive=False")
            if not more and peers * sum(entry["type"] == "directory" for entry in own) <= _MOST_FOLDERS:
                return own, False
        while query:
            further, query = yield from page(query)
            entries += further
        return entries, is_deep

    def _page(self, api: str, folder: str, is_top: bool, query: str) -> Task[tuple[Tree, str | None]]:
        """Give a page's entries, and the query for the next page."""
        url = f"{api}/{quote(folder, safe='')}".removesuffix("/")
        reply = yield from self._client.get(f"{url}?{query}", 0, _LARGEST_PAGE)
        if reply.status == 404 and is_top and query in ("recursive=True", "recursive=False"):
            return [], None  # it is a file, or nothing
        if reply.status != 200:
            raise Unusable(f"{'' if is_top else f'for {folder}, '}{refusal(reply.status)}")
        try:
            entries = json.loads(b"".join(reply.parts))
        except ValueError:
            entries = None
        if not isinstance(entries, list):
            raise Unusable("the server's reply is no list of files; check endpoint in storage_options")
        return entries, following[1] if (following := _NEXT_PAGE.search(reply.field(b"link"))) else None


def _web_address(fs: Any, path: str) -> str:
    from huggingface_hub import hf_hub_url

    found = fs.resolve_path(path)
    if not hasattr(found, "repo_id"):  # a bucket; for a repository this would list the file's folder
        return fs.url(path)
    return hf_hub_url(
        found.repo_id,
        found.path_in_repo,
        repo_type=found.repo_type,
        revision=found.revision,
        endpoint=fs.endpoint,
    )
