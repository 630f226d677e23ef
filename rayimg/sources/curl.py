"""The first try at whole files over HTTP, by libcurl.

aiohttp spends as long in Python on a request as a core does decoding a small photo, and holds the GIL all
that time. It still does whatever is out of the ordinary: ranges, retries, and fsspec's own options.
"""

import math
import os
import ssl
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pycurl

from rayimg.sources import http
from rayimg.sources.storage import Reply, Request

_PLAIN_OPTIONS = {"headers", "timeout"}
_SETTINGS = {
    pycurl.ACCEPT_ENCODING: "identity",
    pycurl.FOLLOWLOCATION: True,
    pycurl.MAXREDIRS: 10,
    pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
    pycurl.PATH_AS_IS: True,  # a signature covers the path as it was written
    pycurl.PROXY: "",  # as in aiohttp, the environment's is not used unasked
    pycurl.NOSIGNAL: True,
    pycurl.LOW_SPEED_LIMIT: 1,
    pycurl.USERAGENT: "rayimg",
}
# A file larger than was asked for, and a certificate that only Python's settings may vouch for.
_FOR_AIOHTTP = (
    pycurl.E_FILESIZE_EXCEEDED,
    pycurl.E_WRITE_ERROR,
    pycurl.E_SSL_CACERT,
    pycurl.E_SSL_CACERT_BADFILE,
)
_idle: defaultdict[int, list["_Session"]] = defaultdict(list)  # by process, so no connection crosses a fork


def first_tries(requests: Sequence[Request], options: Mapping[str, Any]) -> list[Any]:
    """A ConnectionError is worth another try. None means that the request is not one for libcurl."""
    stall = options.get("timeout", http.STALL_SECONDS)
    is_plain = options.keys() <= _PLAIN_OPTIONS and isinstance(stall, int | float)
    if not (is_plain and all(map(http.wants_whole_file, requests))):
        return [None] * len(requests)
    idle = _idle[os.getpid()]
    try:
        session = idle.pop()
    except IndexError:
        session = _Session()
    headers = [f"{name}: {value}".encode() for name, value in options.get("headers", {}).items()]
    replies = session.fetch(requests, headers, math.ceil(stall))
    idle.append(session)
    return replies


class _Body:
    def __init__(self, room: int) -> None:
        self.parts: list[bytes] = []
        self.room = room

    def write(self, part: bytes) -> int:
        self.parts.append(part)
        self.room -= len(part)
        return len(part) if self.room >= 0 else 0  # taking less stops the transfer


class _Session:
    """Some open connections, for one thread at a time."""

    def __init__(self) -> None:
        self._multi = pycurl.CurlMulti()
        self._handles: list[Any] = []
        trusted = ssl.get_default_verify_paths().cafile  # as for aiohttp; libcurl's wheel has its own idea
        self._settings = _SETTINGS | ({pycurl.CAINFO: trusted} if trusted else {})

    def fetch(self, requests: Sequence[Request], headers: list[bytes], stall: int) -> list[Reply | None]:
        while len(self._handles) < len(requests):
            self._handles.append(handle := pycurl.Curl())
            for option, value in self._settings.items():
                handle.setopt(option, value)
        transfers = [
            (handle, self._start(handle, request, headers, stall))
            for handle, request in zip(self._handles, requests, strict=False)
        ]
        while self._multi.perform()[1]:
            if not self._multi.select(0.05):
                time.sleep(0.001)  # it returns at once when there is no socket yet
        failures = {handle: code for handle, code, _ in self._multi.info_read()[2]}
        return [self._finish(handle, body, failures.get(handle)) for handle, body in transfers]

    def _start(self, handle: Any, request: Request, headers: list[bytes], stall: int) -> _Body:
        body = _Body(request.length)
        handle.setopt(pycurl.URL, http.escape(request.location))
        handle.setopt(pycurl.WRITEFUNCTION, body.write)
        handle.setopt(pycurl.MAXFILESIZE_LARGE, request.length)
        handle.setopt(pycurl.HTTPHEADER, headers or None)
        handle.setopt(pycurl.CONNECTTIMEOUT, stall)
        handle.setopt(pycurl.LOW_SPEED_TIME, stall)
        self._multi.add_handle(handle)
        return body

    def _finish(self, handle: Any, body: _Body, failure: int | None) -> Reply | None:
        self._multi.remove_handle(handle)
        status, data = handle.getinfo(pycurl.RESPONSE_CODE), b"".join(body.parts)
        body.parts.clear()  # the handle keeps hold of the body
        if failure in _FOR_AIOHTTP:
            return None
        if failure:
            return ConnectionError(failure)
        return (data, len(data)) if status == 200 else http.refusal(status)
