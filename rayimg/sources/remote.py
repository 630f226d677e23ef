"""Servers and buckets, through fsspec: many requests in flight, with time-outs and bounded retries."""

import asyncio
import os
import random
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import fsspec
from fsspec.asyn import sync

from rayimg.errors import BadFile, Error, redact
from rayimg.sources import http, names
from rayimg.sources.storage import Reply, Request

BACKOFF_SECONDS = (0.2, 0.8, 2.0)  # the waits between tries
_EXTRAS = {
    "s3": "s3",
    "s3a": "s3",
    "gs": "gcs",
    "gcs": "gcs",
    "az": "azure",
    "abfs": "azure",
    "abfss": "azure",
}
_S3_CLIENT = {
    "max_pool_connections": http.CONNECTIONS,
    "connect_timeout": 10,
    "read_timeout": http.STALL_SECONDS,
    "retries": {"total_max_attempts": 3},  # listing and writing have only these
}

_filesystems: dict[tuple[int, str, str], Any] = {}
_making = threading.Lock()


def filesystem(url: str, options: Mapping[str, Any]) -> Any:
    """One filesystem for each server and process, so that connections are reused but never across a fork."""
    origin = "http://" if names.is_http(url) else names.origin(url)
    key = os.getpid(), origin, repr(options)
    if key not in _filesystems:
        with _making:
            if key not in _filesystems:
                _filesystems[key] = _make_filesystem(origin, dict(options))
    return _filesystems[key]


def _renew_lock() -> None:
    global _making
    _making = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def _make_filesystem(origin: str, options: dict[str, Any]) -> Any:
    protocol = origin.partition("://")[0]
    if protocol == "http":
        return http.filesystem(options)
    if _EXTRAS.get(protocol) == "s3":
        options.setdefault("max_concurrency", 1)  # otherwise a HEAD precedes each GET
        options["config_kwargs"] = _S3_CLIENT | options.get("config_kwargs", {})
    if protocol in _EXTRAS:
        options.setdefault("use_listings_cache", False)  # a later call must see files added since
    try:
        fs = fsspec.core.url_to_fs(origin, **options)[0]
    except ImportError as error:
        hint = f"pip install 'rayimg[{_EXTRAS[protocol]}]'" if protocol in _EXTRAS else error
        raise Error(f"Reading {protocol}:// needs another package: {hint}") from None
    except Exception as error:
        cause = conceal(error, options)
        raise Error(f"{redact(origin)}: {cause}. Check the URL and storage_options.") from None
    if _EXTRAS.get(protocol) == "s3":
        fs.retries = 1  # its tries would multiply botocore's and ours, and a stalled server cost hours
    return fs


def inner_path(fs: Any, url: str) -> str:
    """The name that `fs` knows a URL by, past any prefix such as simplecache::."""
    return fs._strip_protocol(url[names.origin(url).rfind("::") + 1 :].removeprefix(":"))


def conceal(error: BaseException, options: Mapping[str, Any]) -> str:
    """A library's complaint, with every value of `options` that it may quote taken out."""
    text = redact(f"{type(error).__name__}: {error}".removesuffix(": "))
    pending = list(options.values())
    while pending:
        value = pending.pop()
        if isinstance(value, Mapping | list | tuple):
            pending += value.values() if isinstance(value, Mapping) else value
        elif isinstance(value, str) and len(value) > 3:
            text = text.replace(value, "…")
    return text


def fetch(requests: Sequence[Request], options: Mapping[str, Any]) -> list[Reply]:
    """Replies to requests that all go to one server."""
    replies: list[Any] = [None] * len(requests)
    if names.is_http(requests[0].location):
        from rayimg.sources import curl

        replies = curl.first_tries(requests, options)
        if all(isinstance(reply, tuple | BadFile) for reply in replies):
            return replies
    try:
        fs = filesystem(requests[0].location, options)
    except Error as error:
        return [error] * len(requests)

    async def fetch_all() -> list[Reply]:
        return await asyncio.gather(*map(partial(_fetch_with_retries, fs, options), requests, replies))

    return sync(fsspec.asyn.get_loop(), fetch_all)


async def _fetch_with_retries(
    fs: Any, options: Mapping[str, Any], request: Request, first: Reply | None
) -> Reply:
    """`first` is what came of a try already made."""
    if isinstance(first, tuple | BadFile):
        return first
    fetch_once = http.fetch if names.is_http(request.location) else _fetch_object
    for wait in BACKOFF_SECONDS if first else (0, *BACKOFF_SECONDS):
        if wait:
            await asyncio.sleep(wait * random.uniform(0.75, 1.25))
        try:
            return await fetch_once(fs, request)
        except FileNotFoundError:
            return FileNotFoundError(2, "No such file")
        except BadFile as error:
            return BadFile(str(error))  # a new one, since the traceback's context may hold credentials
        except Exception as error:
            cause = conceal(error, options)
            if isinstance(error, PermissionError | IsADirectoryError | ValueError) or "Credentials" in cause:
                return BadFile(f"it cannot be fetched ({cause}); check the URL and storage_options")
    return BadFile(f"{len(BACKOFF_SECONDS) + 1} tries to fetch it failed ({cause}); check the server")


async def _fetch_object(fs: Any, request: Request) -> tuple[bytes, int]:
    async def call(method: str, **arguments: int) -> Any:
        if fs.async_impl:
            return await getattr(fs, "_" + method)(path, **arguments)
        return await asyncio.to_thread(getattr(fs, method), path, **arguments)

    path = inner_path(fs, request.location)
    start, stop, size = request.start, request.start + request.length, request.size
    if size is not None and start >= size:
        return b"", size
    try:
        data = await call("cat_file", start=start, end=stop if size is None else min(stop, size))
    except (FileNotFoundError, PermissionError):
        raise
    except OSError:
        if size is None and await call("size") == 0:  # buckets refuse any range of an empty object
            return b"", 0
        raise
    if size is None:
        size = start + len(data) if len(data) < request.length else await call("size")
    if len(data) < min(stop, size) - start:
        raise OSError("the reply was cut short")
    return data, size
