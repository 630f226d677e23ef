"""This module lists a bucket, with its prefixes side by side."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from itertools import chain
from typing import Any
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from fsspec import AbstractFileSystem
from fsspec.asyn import AsyncFileSystem, get_loop, sync

from rayimg.errors import Unusable
from rayimg.sources import names
from rayimg.sources.storage.stores.filesystems import (
    Result,
    call,
    filesystem,
    has_s3_calls,
    inner_path,
    retried,
)

Files = list[tuple[str, int | None]]  # path and size

_AT_ONCE = 128
_MOST_FOLDERS_A_PAGE = 16  # with more, a request for each folder would cost more than it saves
_MOST_FOLDERS = 2000  # the same, for stores whose pages we do not see
_KEY, _SIZE = re.compile(rb"<Key>([^<&]*)</Key>"), re.compile(rb"<Size>(\d+)</Size>")
_is_our_listing = ContextVar("is_our_listing", default=False)


def list_files(
    url: str, depth: int | None, options: Mapping[str, object]
) -> list[tuple[str, str, int | None]]:
    """List the files below a folder. Raise BadFile if it cannot be listed."""
    fs = filesystem(url, options)
    base = inner_path(fs, url).rstrip("/") + "/"
    fs.invalidate_cache()  # the filesystem is kept, and files may have been added since
    lister = _Lister(fs, url, options)
    is_direct = has_s3_calls(fs) and base != "/"
    try:
        found = sync(get_loop(), lister.s3 if is_direct else lister.folder, base, depth)
    except FileNotFoundError:
        return []
    base = base.lstrip("/")
    cut, folder = len(base), names.join(url, "")
    files = {
        inner[cut:]: size
        for path, size in found
        if (inner := path.lstrip("/")).startswith(base) and not path.endswith(("/", "_$folder$"))
    }
    return [(name, folder + name, files[name]) for name in sorted(files)]


class _Lister:
    def __init__(self, fs: Any, url: str, options: Mapping[str, object]) -> None:
        self._fs, self._url, self._options = fs, url, options
        self._turns = asyncio.Semaphore(_AT_ONCE if fs.async_impl else 8)
        # The generic `find` is a slow walk that hides errors. A store's own lists all that is below at once.
        self._has_find = type(fs).find is not AbstractFileSystem.find or fs.async_impl
        if fs.async_impl and type(fs)._find is AsyncFileSystem._find:
            self._has_find = False

    async def folder(self, path: str, depth: int | None) -> Files:
        entries = await self._ask(partial(call, self._fs, "ls", path, detail=True))
        named = [entry["name"].rstrip("/") + "/" for entry in entries if entry["type"] == "directory"]
        folders = [folder for folder in named if len(folder.strip("/")) > len(path.strip("/"))]
        if folders != named and self._has_find and not depth:  # it may stand for keys with "//" in them
            return await self._find(path)
        if depth == 1:
            return _files(entries)
        if depth or not self._has_find or len(folders) == 1:
            return _files(entries) + await _all(self.folder(one, depth and depth - 1) for one in folders)
        if len(folders) > _MOST_FOLDERS or (folders and not self._fs.async_impl):
            return await self._find(path)
        return _files(entries) + await _all(map(self._find, folders))

    async def _find(self, path: str) -> Files:
        found = await self._ask(partial(call, self._fs, "find", path, detail=True))
        # adlfs gives a list where a file has the folder's name.
        return _files(found.values()) if isinstance(found, dict) else await self.folder(path, 64)

    async def s3(self, path: str, depth: int | None) -> Files:
        """A prefix of many pages is split by its folders, if its first page shows them to be large."""
        bucket, _, prefix = path.partition("/")
        query = {"Bucket": bucket, "Prefix": prefix} | ({"Delimiter": "/"} if depth else {})
        page = await self._page(query)
        if page.get("IsTruncated") and not depth:
            below = [name[:cut] for name, _ in page["Files"] if (cut := name.find("/", len(path))) >= 0]
            if 2 * len(below) > len(page["Files"]) and len(set(below)) <= _MOST_FOLDERS_A_PAGE:
                page = await self._page(query := query | {"Delimiter": "/"})
        files, folders = page["Files"], page.get("CommonPrefixes", [])
        while page.get("IsTruncated"):
            page = await self._page(query | {"ContinuationToken": page["NextContinuationToken"]})
            files += page["Files"]
            folders += page.get("CommonPrefixes", [])
        paths = [f"{bucket}/{folder['Prefix']}" for folder in folders if depth != 1]
        return files + await _all(self.s3(one, depth and depth - 1) for one in paths)

    async def _page(self, query: dict[str, str]) -> dict[str, Any]:
        async def attempt() -> dict[str, Any]:
            await self._fs.set_session()
            events = (await self._fs.get_s3(query["Bucket"])).meta.events
            events.register("before-parse.s3.ListObjectsV2", _parse_keys, unique_id="rayimg")
            _is_our_listing.set(True)
            return await self._fs._call_s3("list_objects_v2", **query, **self._fs.req_kw)

        page = await self._ask(attempt)
        keys = page.get("Keys") or [(entry["Key"], entry["Size"]) for entry in page.get("Contents", [])]
        return page | {"Files": [(f"{query['Bucket']}/{key}", size) for key, size in keys]}

    async def _ask(self, attempt: Callable[[], Awaitable[Result]]) -> Result:
        async with self._turns:
            return await retried(attempt, self._url, self._options)


def _parse_keys(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object) -> None:
    """Take the keys out of a page before botocore parses it, which is many times slower."""
    if not _is_our_listing.get() or response_dict["status_code"] != 200:
        return
    body = response_dict["body"]
    keys, sizes = _KEY.findall(body), _SIZE.findall(body)
    pieces = body.split(b"</Contents>")
    if not len(keys) == len(sizes) == len(pieces) - 1 == body.count(b"<Contents>"):
        return  # such as for a key with &amp; in it, which is left to a real parser
    rest = response_dict["body"] = b"".join([piece.partition(b"<Contents>")[0] for piece in pieces])
    is_quoted = ElementTree.fromstring(rest).findtext("{*}EncodingType") == "url"
    texts = [key.decode() for key in keys]
    if is_quoted and (b"%" in body or b"+" in body):
        texts = list(map(unquote_plus, texts))
    customized_response_dict["Keys"] = list(zip(texts, map(int, sizes), strict=True))


def _files(entries: Iterable[Mapping[str, Any]]) -> Files:
    return [(entry["name"], entry.get("size")) for entry in entries if entry["type"] != "directory"]


async def _all(listings: Iterable[Awaitable[Files]]) -> Files:
    tasks = list(map(asyncio.ensure_future, listings))
    try:
        return list(chain.from_iterable(await asyncio.gather(*tasks)))
    except FileNotFoundError:  # which would otherwise read as if the whole source were absent
        raise Unusable("one of its folders vanished; list it again") from None
    finally:
        for task in tasks:
            task.cancel()
