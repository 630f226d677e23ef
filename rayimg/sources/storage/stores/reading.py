"""This module fetches ranges and whole files from a store, with many requests in flight.

An object may be stored with a Content-Encoding, as `gsutil cp -Z` leaves it. Its listed size and its ranges
then count the packed bytes, so it is fetched whole and unpacked.
"""

from __future__ import annotations

import asyncio
import errno
import gzip
import io
import posixpath
import re
import zlib
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, closing
from functools import partial
from typing import Any

import fsspec
from fsspec.asyn import get_loop, sync

from rayimg.errors import BadFile, Error, Unusable, check_size
from rayimg.formats.file import HEAD_BYTES
from rayimg.sources import names
from rayimg.sources.storage import local
from rayimg.sources.storage.request import ANY_VERSION, Part, Reply, Request, make_version
from rayimg.sources.storage.stores.filesystems import (
    call,
    filesystem,
    has_s3_calls,
    inner_path,
    retried,
    status_of,
)

_GZIP = b"\x1f\x8b"
_KEPT_BYTES = 128 << 20
_STEP = 1 << 20


class IsEncoded(Exception):
    """A reply shows that the object is packed. `mark` is whatever changes with its content."""

    def __init__(self, mark: str | None) -> None:
        self.mark = mark


def is_gzip(encoding: object) -> bool:
    return isinstance(encoding, str) and re.search(r"(?i)\bgzip\b", encoding) is not None


class Unpacked:
    """It keeps the latest encoded objects, so that the ranges of an archive or table share a download."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._kept: dict[str, Part] = {}
        self._coming: dict[tuple[str, str | None], asyncio.Task[Part]] = {}

    def kept(self, request: Request) -> Part | None:
        whole = self._kept.get(request.location)
        return _range_of(whole, request) if whole and whole.version == request.version else None

    async def fetch(self, fs: Any, path: str, request: Request, mark: str | None) -> Part:
        if (key := (request.location, mark)) not in self._coming:
            self._coming[key] = asyncio.create_task(self._download(fs, path, mark))
        try:
            whole = await self._coming[key]
        finally:
            self._coming.pop(key, None)
        if request.length < whole.size:
            self._kept[request.location] = whole
            while len(self._kept) > 1 and sum(part.size for part in self._kept.values()) > _KEPT_BYTES:
                del self._kept[next(iter(self._kept))]
        return _range_of(whole, request)

    async def _download(self, fs: Any, path: str, mark: str | None) -> Part:
        packed = bytearray()
        async with aclosing(_stored_bytes(fs, path)) as pieces:
            async for piece in pieces:
                packed += piece
                check_size(len(packed), self._max_bytes, "the start of the gzip-encoded object")
        # A store may unpack it for us, and an upload may be labelled wrongly.
        data = await asyncio.to_thread(self._inflated, packed) if packed.startswith(_GZIP) else bytes(packed)
        return Part(data, len(data), make_version(len(data), mark))

    def _inflated(self, packed: bytearray) -> bytes:
        data = io.BytesIO()
        try:
            with gzip.open(io.BytesIO(packed)) as stream:
                while data.write(stream.read(_STEP)):
                    if data.tell() > self._max_bytes:
                        raise Unusable(
                            "it is stored with Content-Encoding: gzip, so it is read whole, and is over "
                            f"max_image_bytes={self._max_bytes:,}; raise that, or store it with no encoding"
                        )
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise BadFile(f"its gzip encoding is damaged ({error})") from None
        return data.getvalue()


def _range_of(whole: Part, request: Request) -> Part:
    return whole._replace(data=whole.data[request.start : request.start + request.length])


def _stored_bytes(fs: Any, path: str) -> AsyncGenerator[bytes]:
    if has_s3_calls(fs):
        return _from_s3(fs, path)
    if hasattr(fs, "service_client"):
        return _from_azure(fs, path)
    if hasattr(fs, "_get_headers") and hasattr(fs, "_get_params"):
        return _from_gcs(fs, path)
    raise Unusable("it is stored with Content-Encoding: gzip, which its library cannot give; store it plain")


async def _from_s3(fs: Any, path: str) -> AsyncGenerator[bytes]:
    reply = await fs._call_s3("get_object", **s3_object(fs, path))
    with closing(reply["Body"]) as body:
        while piece := await body.read(_STEP):
            yield piece


def s3_object(fs: Any, path: str) -> dict[str, str]:
    """Give the arguments that name an object. `req_kw` carries requester_pays."""
    bucket, key, version_id = fs.split_path(path)
    return {"Bucket": bucket, "Key": key, **fs.req_kw} | ({"VersionId": version_id} if version_id else {})


async def _from_gcs(fs: Any, path: str) -> AsyncGenerator[bytes]:
    """gcsfs's own read would unpack it with no limit."""
    from gcsfs.retry import validate_response

    asked = {"headers": fs._get_headers({"Accept-Encoding": "gzip"}), "params": fs._get_params({})}
    async with fs.session.get(
        fs.url(path), timeout=fs.requests_timeout, auto_decompress=False, **asked
    ) as reply:
        if reply.status != 200:
            validate_response(reply.status, await reply.read(), path)
        async for piece in reply.content.iter_any():
            yield piece


async def _from_azure(fs: Any, path: str) -> AsyncGenerator[bytes]:
    """adlfs's own read would try to unpack each of its ranges."""
    container, blob, version_id = fs.split_path(path)
    async with fs.service_client.get_blob_client(container=container, blob=blob) as client:
        stream = await client.download_blob(version_id=version_id, decompress=False)
        async for piece in stream.chunks():
            yield piece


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
            return await retried(partial(_fetch_object, fs, request, unpacked), request.location, options)
        except (BadFile, FileNotFoundError) as error:
            return type(error)(*error.args)  # without the context, which may hold credentials

    async def fetch_all() -> list[Reply]:
        return await asyncio.gather(*map(fetch_one, requests))

    return sync(get_loop(), fetch_all)


async def _fetch_object(fs: Any, request: Request, unpacked: Unpacked) -> Part:
    path = inner_path(fs, request.location)
    try:
        fetch_range = _fetch_from_s3 if has_s3_calls(fs) else _fetch_range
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
    """Fetch by one GET, which tells the size and ETag too. s3fs's `cat_file` drops both."""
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
        self._url, self._options = url, options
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
        return sync(get_loop(), retried, attempt, self._url, self._options)


def _marks(entry: Mapping[str, object]) -> list[str]:
    return [str(entry[key]) for key in _VERSION_KEYS.split() if entry.get(key) is not None]


def _version_in(entry: Mapping[str, object]) -> list[str]:
    return local.stored_version(entry.get("size"), _marks(entry))
