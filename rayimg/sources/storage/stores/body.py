"""This module reads an object of S3 by one long reply."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from functools import partial
from typing import Any

from fsspec.asyn import get_loop, sync

from rayimg.sources.storage import retries
from rayimg.sources.storage.request import Part, make_version
from rayimg.sources.storage.stores.filesystems import filesystem, has_s3_calls, inner_path, retried
from rayimg.sources.storage.stores.reading import is_gzip, s3_object

_PIECE_BYTES = 1 << 20


def pieces(url: str, start: int, options: Mapping[str, object]) -> Generator[Part]:
    """Give the object from `start` on, or nothing if it has to be fetched in another way."""
    if not has_s3_calls(fs := filesystem(url, options)):
        return
    span = {"Range": f"bytes={start}-"} if start else {}
    get = partial(fs._call_s3, "get_object", **span, **s3_object(fs, inner_path(fs, url)))
    reply = sync(get_loop(), retried, get, url, options)
    try:
        if is_gzip(reply.get("ContentEncoding")) or (start and "ContentRange" not in reply):
            return
        size, failure = start + reply["ContentLength"], None
        while start < size and not failure:
            data, failure = sync(get_loop(), _read, reply["Body"])
            start += len(data)
            yield Part(data, size, make_version(size, reply.get("ETag")))
        if start < size and failure:
            raise ConnectionError(retries.blame(failure, options))
    finally:
        get_loop().call_soon_threadsafe(reply["Body"].close)


async def _read(body: Any) -> tuple[bytes, Exception | None]:
    """Gather a piece here, since each call from another thread is slow."""
    parts: list[bytes] = []
    count = 0
    try:
        while count < _PIECE_BYTES:
            parts.append(await body.read(_PIECE_BYTES))
            if not parts[-1]:
                raise EOFError("the reply was cut short")
            count += len(parts[-1])
    except Exception as error:
        return b"".join(parts), error
    return b"".join(parts), None
