"""This module sets up fsspec's filesystems so that our time-outs and tries hold for them."""

import asyncio
import os
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from types import MethodType
from typing import Any, TypeVar

import fsspec

from rayimg.errors import BadFile, Error, Unusable, redact, reworded
from rayimg.sources import names
from rayimg.sources.storage import retries
from rayimg.sources.storage.http.hosts import Hosts

Result = TypeVar("Result")

_CONNECT_SECONDS = 10

_filesystems: dict[tuple[int, str, str], Any] = {}
_hosts = Hosts()  # which remember the waits that buckets have asked for
_locks: dict[int, threading.Lock] = {}  # by process, since a fork may copy one that is held


def filesystem(url: str, options: Mapping[str, object]) -> Any:
    """Keep a filesystem for each server and process, so connections are reused but not across a fork."""
    origin = names.origin(url)
    key = os.getpid(), origin, repr(options)
    with _locks.setdefault(os.getpid(), threading.Lock()):
        if key not in _filesystems:
            _filesystems[key] = _make(origin, dict(options))
    return _filesystems[key]


def inner_path(fs: Any, url: str) -> str:
    """Give the name that `fs` knows a URL by, past any prefix such as simplecache::."""
    # fsspec documents this name, and those of the coroutines that `call` uses, despite their underscores.
    return fs._strip_protocol(url[names.origin(url).rfind("::") + 1 :].removeprefix(":"))


def has_s3_calls(fs: Any) -> bool:
    """Say whether S3 can be called directly. An s3fs that lacks these names is used like any other store."""
    return all(hasattr(fs, name) for name in ("_call_s3", "req_kw", "get_s3", "set_session"))


def _make(origin: str, options: dict[str, Any]) -> Any:
    protocol = origin.partition("://")[0]
    extra, make = _CLOUDS.get(protocol, (None, _plain))
    if extra:
        options.setdefault("use_listings_cache", False)  # a later call must see files added since
    try:
        return make(origin, options)
    except ImportError as error:
        hint = f"in rayimg's checkout, run pip install '.[{extra}]'" if extra else error
        raise Error(f"Reading {protocol}:// needs another package: {hint}") from None
    except Exception as error:
        cause = retries.blame(error, options)
        raise Error(f"{redact(origin)}: {cause}. Check the URL and storage_options.") from None


def _plain(origin: str, options: dict[str, Any]) -> Any:
    return fsspec.core.url_to_fs(origin, **options)[0]


# Each library's own tries multiply ours, so they are cut to the few that writing needs, which has no others.


def _s3(origin: str, options: dict[str, Any]) -> Any:
    client = {
        "max_pool_connections": retries.CONNECTIONS,
        "connect_timeout": _CONNECT_SECONDS,
        "read_timeout": retries.STALL_SECONDS,
        "retries": {"total_max_attempts": 3},
    }
    options["config_kwargs"] = client | options.get("config_kwargs", {})
    fs = _plain(origin, {"max_concurrency": 1} | options)  # otherwise a HEAD precedes each GET
    fs.retries = 1
    return fs


def _gcs(origin: str, options: dict[str, Any]) -> Any:
    import aiohttp
    import gcsfs

    stall = options.get("timeout") or retries.STALL_SECONDS
    if "timeout" not in (options.get("session_kwargs") or {}):
        options.setdefault("requests_timeout", aiohttp.ClientTimeout(sock_connect=stall, sock_read=stall))
    fs = _plain(origin, options)
    with suppress(AttributeError):  # gcsfs has no setting for its six tries, and may rename what is used here
        fs._request = MethodType(gcsfs.retry.retry_request(type(fs)._request.__wrapped__, retries=2), fs)
    return fs


def _azure(origin: str, options: dict[str, Any]) -> Any:
    fs = _plain(origin, options)
    # adlfs has no setting for tries, and passes its time-outs to only some of its requests.
    with suppress(AttributeError):  # with another inside, the library keeps its own
        waits = fs.service_client._pipeline._transport.connection_config
        waits.timeout = options.get("connection_timeout") or _CONNECT_SECONDS
        waits.read_timeout = options.get("read_timeout") or options.get("timeout") or retries.STALL_SECONDS
        policy = fs.service_client._config.retry_policy
        policy.total_retries, policy.increment_base = 1, 0.2
        policy.initial_backoff = policy.random_jitter_range = 0
    return fs


_CLOUDS: dict[str, tuple[str, Callable[[str, dict[str, Any]], Any]]] = {
    **dict.fromkeys(("s3", "s3a"), ("s3", _s3)),
    **dict.fromkeys(("gs", "gcs"), ("gcs", _gcs)),
    **dict.fromkeys(("az", "abfs", "abfss"), ("azure", _azure)),
}


async def call(fs: Any, method: str, *arguments: str, **keywords: object) -> Any:
    if fs.async_impl:
        return await getattr(fs, "_" + method)(*arguments, **keywords)
    return await asyncio.to_thread(getattr(fs, method), *arguments, **keywords)


async def retried(
    attempt: Callable[[], Awaitable[Result]], url: str, options: Mapping[str, object]
) -> Result:
    """Try until `attempt` succeeds. A wait that the bucket of `url` asks for holds all requests to it.

    It raises FileNotFoundError or BadFile, made anew since the library's own may hold credentials.
    """
    host, waited = _hosts[names.public(names.origin(url))], 0.0
    for wait in retries.waits():
        if wait:
            await asyncio.sleep(wait)
        while (pause := host.paused_until - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        try:
            return await attempt()
        except FileNotFoundError:
            raise FileNotFoundError(2, "No such file") from None
        except BadFile as error:
            raise reworded(error, str(error)) from None
        except Exception as error:
            cause, status = retries.blame(error, options), status_of(error)
            is_refused = 400 <= status < 500 and status not in retries.TRANSIENT_STATUSES
            is_refused |= isinstance(error, PermissionError | IsADirectoryError | ValueError)
            if is_refused or "Credentials" in cause:
                raise Unusable(f"it cannot be fetched ({cause}); check the URL and storage_options") from None
            pause = retries.told_wait(status, partial(_header, error))
            if (waited := waited + pause) > retries.LONGEST_WAIT:
                raise retries.too_long(f"the server refuses it ({cause})", pause) from None
            host.pause(pause)
    raise retries.gave_up(cause)


def _header(error: Exception, name: str) -> str:
    """Give a header of the reply behind a library's exception. gcsfs keeps none."""
    if isinstance(reply := getattr(error.__cause__, "response", None), dict):
        return reply.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get(name, "")
    return (getattr(getattr(error, "response", None), "headers", None) or {}).get(name, "")


def status_of(error: Exception) -> int:
    """Give the HTTP status behind a library's exception, or 0."""
    if type(error) is OSError and str(error).startswith("Forbidden"):  # as gcsfs says it
        return 403
    if isinstance(reply := getattr(error.__cause__, "response", None), dict):  # botocore's, below s3fs's
        is_late = reply.get("Error", {}).get("Code") == "RequestTimeout"  # which S3 sends as 400
        return 408 if is_late else reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    found = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "code", None)
    return found if isinstance(found, int) else 0
