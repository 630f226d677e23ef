"""Objects that are stored with a Content-Encoding, as `gsutil cp -Z` leaves them.

Their listed size and their ranges count the packed bytes, so each is fetched whole and then unpacked.
"""

from __future__ import annotations

import asyncio
import gzip
import io
import re
import zlib
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from typing import Any

from rayimg.errors import BadFile, Unusable, check_size
from rayimg.sources.storage.request import Part, Request, make_version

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
    """The latest of them, so that the many ranges of one archive or table share a download."""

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
        source = (
            _from_s3
            if hasattr(fs, "_call_s3")
            else _from_azure
            if hasattr(fs, "service_client")
            else _from_gcs
        )
        packed = bytearray()
        async with aclosing(source(fs, path)) as pieces:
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


async def _from_s3(fs: Any, path: str) -> AsyncGenerator[bytes]:
    reply = await fs._call_s3("get_object", **s3_object(fs, path))
    with closing(reply["Body"]) as body:
        while piece := await body.read(_STEP):
            yield piece


def s3_object(fs: Any, path: str) -> dict[str, str]:
    bucket, key, version_id = fs.split_path(path)
    return {"Bucket": bucket, "Key": key} | ({"VersionId": version_id} if version_id else {})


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
