"""Fetching ranges and whole files from a store, with many requests in flight."""

import asyncio
import errno
import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import fsspec
from fsspec.asyn import get_loop, sync

from rayimg.errors import BadFile, Error, Unusable
from rayimg.formats.file import HEAD_BYTES
from rayimg.sources import names
from rayimg.sources.storage import local
from rayimg.sources.storage.request import ANY_VERSION, Part, Reply, Request, make_version
from rayimg.sources.storage.stores.encoded import IsEncoded, Unpacked, is_gzip, s3_object
from rayimg.sources.storage.stores.filesystems import call, filesystem, inner_path, retried, status_of

_FAILED_TO_UNPACK = re.compile(r"(?i)decod|decompress|content-encoding")
_VERSION_KEYS = "ETag etag md5Hash generation Last-Modified LastModified last_modified mtime created CRC"


def fetch(requests: Sequence[Request], options: Mapping[str, object], unpacked: Unpacked) -> list[Reply]:
    filesystems: dict[str, Any] = {}
    for origin in {names.origin(request.location) for request in requests}:
        try:
            filesystems[origin] = filesystem(origin, options)
        except Error as error:
            filesystems[origin] = Unusable(str(error))

    async def fetch_one(request: Request) -> Reply:
        if isinstance(fs := filesystems[names.origin(request.location)], BadFile):
            return fs
        try:
            return await retried(partial(_fetch_object, fs, request, unpacked), options)
        except (BadFile, FileNotFoundError) as error:
            return type(error)(*error.args)  # without the context, which may hold credentials

    async def fetch_all() -> list[Reply]:
        return await asyncio.gather(*map(fetch_one, requests))

    return sync(get_loop(), fetch_all)


async def _fetch_object(fs: Any, request: Request, unpacked: Unpacked) -> Part:
    path = inner_path(fs, request.location)
    try:
        fetch_range = _fetch_from_s3 if hasattr(fs, "_call_s3") else _fetch_range
        return unpacked.kept(request) or await fetch_range(fs, path, request)
    except IsEncoded as found:
        return await unpacked.fetch(fs, path, request, found.mark)


async def _fetch_range(fs: Any, path: str, request: Request) -> Part:
    start, size = request.start, request.size
    # Other stores tell the version only in a request of its own, which a file that comes whole can spare.
    if request.version is None and not start and (request.length > (size or HEAD_BYTES)):
        data = await _read(fs, path, 0, request.length) if size != 0 else b""
        # The library unpacks a gzip-encoded object, so the start of one may come a little short.
        if len(data) < request.length and (
            len(data) == size or (size is None and len(data) < 0.99 * request.length)
        ):
            return Part(data, len(data), make_version(len(data), None))
    # A first read asks before, and a later one after, so that no change between the two goes unseen.
    is_first = request.version in (None, ANY_VERSION)
    info = await _info(fs, path) if is_first or size is None else {"size": size}
    if info.get("type") == "directory":
        raise FileNotFoundError(path)
    stop = min(start + request.length, info["size"])
    data = await _read(fs, path, start, stop) if stop > start else b""
    if not is_first:
        info = await _info(fs, path)
    if len(data) < min(stop, info["size"]) - start:
        raise OSError("the reply was cut short")
    return Part(data, info["size"], make_version(info["size"], " ".join(_marks(info)) or None))


async def _info(fs: Any, path: str) -> dict[str, Any]:
    # gcsfs's `info` also lists the name as a folder, which is a second request, and a dearer one.
    is_gcs_object = hasattr(fs, "_get_object") and not path.endswith("/")
    info = await call(fs, "get_object" if is_gcs_object else "info", path)
    if is_gzip(info.get("contentEncoding") or (info.get("content_settings") or {}).get("content_encoding")):
        raise IsEncoded(" ".join(_marks(info)) or None)
    return info


async def _read(fs: Any, path: str, start: int, stop: int) -> bytes:
    # The generic `cat_file` opens the file, which would read 5 MiB ahead.
    keywords = (
        {"cache_type": "none"}
        if type(fs).cat_file is fsspec.AbstractFileSystem.cat_file and not fs.async_impl
        else {}
    )
    try:
        return await call(fs, "cat_file", path, start=start, end=stop, **keywords)
    except Exception as error:
        if status_of(error) == 416:  # the range lies past the end, as any does in an empty object
            return b""
        if _FAILED_TO_UNPACK.search(f"{error!r} {error.__context__!r}"):
            await _info(fs, path)  # which raises if it is encoded
        raise


async def _fetch_from_s3(fs: Any, path: str, request: Request) -> Part:
    """One GET, which tells the size and ETag too. s3fs's `cat_file` drops both."""
    where = s3_object(fs, path)
    span = f"bytes={request.start}-{request.start + max(request.length, 1) - 1}"
    data = b""
    try:
        if request.size == 0 and request.version is None:
            return Part(data, 0, 0)
        reply = await fs._call_s3("get_object", Range=span, **where)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        reply = await fs._call_s3("head_object", **where)
        if request.start < reply["ContentLength"]:  # else the range was refused for lying past the end
            raise
    else:
        with closing(reply["Body"]) as body:
            data = await body.read()
        data = data[0 if "ContentRange" in reply else request.start :][: request.length]
    # S3 sends the stored bytes, which for a file that is named as gzip are the ones that were meant.
    if is_gzip(reply.get("ContentEncoding")) and not path.lower().endswith((".gz", ".tgz")):
        raise IsEncoded(reply.get("ETag"))
    size = int(reply.get("ContentRange", "").partition("/")[2] or reply["ContentLength"])
    if len(data) < min(request.length, size - request.start):
        raise OSError("the reply was cut short")
    return Part(data, size, make_version(size, reply.get("ETag")))


class Location(local.RemoteLocation):
    def __init__(self, url: str, options: Mapping[str, object]) -> None:
        self._options = options
        if "::" in url:  # in an archive or a cache; a kept instance would miss changes
            self._fs, self.path = fsspec.core.url_to_fs(url, **{**options, "skip_instance_cache": True})
        else:
            self._fs = filesystem(url, options)
            self.path = inner_path(self._fs, url)
        self._fs.invalidate_cache()

    def is_folder(self) -> bool:
        return bool(self._call("isdir", self.path))

    def version(self, name: str = "") -> object:
        try:
            return _version_in(self._call("info", self._join(name)))
        except FileNotFoundError:
            return None

    def versions(self, names: list[str]) -> list[object]:
        listed = {
            posixpath.join(folder, posixpath.basename(entry["name"])): _version_in(entry)
            for folder in set(map(posixpath.dirname, names))
            for entry in self._call("ls", self._join(folder), detail=True)
        }
        return [listed.get(name) for name in names]

    def read(self, name: str) -> bytes:
        return self._call("cat_file", self._join(name))

    def download(self, name: str, path: str) -> None:
        self._call("get_file", self._join(name), path)

    def _call(self, method: str, *arguments: str, **keywords: object) -> Any:
        attempt = partial(call, self._fs, method, *arguments, **keywords)
        return sync(get_loop(), retried, attempt, self._options)


def _marks(entry: Mapping[str, object]) -> list[str]:
    return [str(entry[key]) for key in _VERSION_KEYS.split() if entry.get(key) is not None]


def _version_in(entry: Mapping[str, object]) -> list[str]:
    return local.stored_version(entry.get("size"), _marks(entry))
