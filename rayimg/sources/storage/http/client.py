"""The `Client` reads files over HTTP, with ranges, redirects and retries."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from email.message import Message
from http import HTTPStatus
from http.cookiejar import CookieJar
from io import BytesIO
from typing import BinaryIO
from urllib.parse import urljoin
from urllib.request import Request as CookieRequest
from urllib.response import addinfourl

from rayimg.errors import BadFile, Unusable
from rayimg.formats.file import HEAD_BYTES
from rayimg.sources.storage import retries
from rayimg.sources.storage.http import body, curl
from rayimg.sources.storage.http.exchange import PROXY_REFUSAL, Claim, Exchange, Result, Task
from rayimg.sources.storage.http.hosts import Hosts
from rayimg.sources.storage.http.settings import read_settings, split_url
from rayimg.sources.storage.request import (
    UNKNOWN_SIZE,
    Absent,
    Part,
    PrefetchBudget,
    Reply,
    Request,
    changed,
    make_version,
)

_REDIRECTS = (301, 302, 303, 307, 308)
_HARMLESS_HEADERS = ("user-agent", "accept", "accept-encoding", "accept-language", "cache-control", "range")
_ANY_LENGTH = 1 << 52
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Client:
    """It holds one job's settings, and what it has learnt about hosts. Many threads may share it."""

    def __init__(self, options: Mapping[str, object], max_bytes: int) -> None:
        self._settings, self.max_bytes = read_settings(options), max_bytes
        self.hosts = Hosts()

    def run(self, tasks: Sequence[Task[Result]]) -> list[Result]:
        results = curl.submit(tasks, self._settings)
        try:
            return results.result()
        finally:
            results.cancel()

    def fetch(self, requests: Sequence[Request]) -> list[Reply]:
        return self.run([self._read(request) for request in requests])

    def start(self, requests: Sequence[Request], budget: PrefetchBudget) -> Future[list[Reply]]:
        origins = ["".join(request.location.split("/", 3)[:3]) for request in requests]
        return curl.submit(
            [self._read_into(budget, request) for request in requests], self._settings, origins
        )

    def _read_into(self, budget: PrefetchBudget, request: Request) -> Task[Reply]:
        reply = yield from self._read(request, claim := Claim(budget))
        budget.end(claim.stop - HEAD_BYTES, len(reply.data) if isinstance(reply, Part) else 0)
        return reply

    def serves_ranges(self, url: str) -> bool:
        (reply,) = self.run([self.get(url, 1, 2, ranged=True)])
        return reply.status != 200 and not reply.is_encoded_range

    def _read(self, request: Request, claim: Claim | None = None) -> Task[Reply]:
        at, stop = request.start, request.start + max(request.length, 1)
        # A long first read from the start usually takes all. One with a version is of an archive's member.
        ranged = bool(at) or request.length <= HEAD_BYTES or request.version is not None
        parts: list[bytes] = []
        versions = set()
        try:
            while True:  # a server may send less than the range that was asked for
                reply = yield from self.get(request.location, at, stop, ranged, claim=claim)
                size = reply.size
                if ranged and (reply.is_encoded_range or (reply.status == 416 and at < (request.size or 0))):
                    ranged = False  # a range of a packed body cannot be unpacked, and may lie past its end
                    continue
                if reply.status == 416 and ranged:  # the file ends sooner, or is empty
                    size = min(at, request.size or 0) if size is None else size
                    if parts or size > at:
                        raise changed()
                    return Part(b"", size, make_version(size, None))
                if reply.status not in (200, 206):
                    raise refusal(reply.status)
                if size is None:
                    size = reply.received if reply.status == 200 else request.size
                data = b"".join(reply.parts)
                if reply.status == 206 and (size is None or not data):  # the whole file will tell its size
                    if not ranged:
                        raise Unusable(
                            "the server answered with another range than was asked for; download it"
                        )
                    ranged = False
                    continue
                assert size is not None
                versions.add(_version(reply, size))
                parts.append(data)
                at, ranged = at + len(data), True
                if len(versions) > 1:
                    raise changed()
                if at >= min(reply.stop, size) or reply.status == 200:
                    return Part(b"".join(parts)[: request.length], size, versions.pop())
        except BadFile as error:
            return type(error)(str(error))  # without the traceback, which would keep the bodies alive

    def pieces(self, url: str, start: int, stop: int) -> Generator[Part]:
        """Give one reply's bytes as they come, up to `stop` if that is known.

        A break is raised after them.
        """
        for ranged in (True, False) if start or stop != UNKNOWN_SIZE else (False,):
            task = self.get(url, start, _ANY_LENGTH if stop == UNKNOWN_SIZE else stop, ranged, is_long=True)
            with closing(body.carry(task, self._settings)) as progress:
                reply = next(progress)
                if ranged and (reply.status == 416 or (reply.status == 206 and reply.offset is None)):
                    continue  # the whole reply will tell whether the file is packed, shorter or empty
                if reply.status not in (200, 206):
                    raise refusal(reply.status)
                if reply.status == 200 and reply.received < reply.stop:  # the rest would cost all this again
                    reply.stop = _ANY_LENGTH
                size = UNKNOWN_SIZE if reply.size is None else reply.size
                version = _version(reply, max(size, 0))
                yield Part(reply.taken(), size, version)
                yield from (Part(reply.taken(), size, version) for _ in progress)
                if reply.failure:
                    raise reply.failure
                return

    def get(
        self,
        url: str,
        start: int,
        stop: int,
        ranged: bool = False,
        method: str = "GET",
        to: BinaryIO | None = None,
        claim: Claim | None = None,
        is_long: bool = False,
    ) -> Task[Exchange]:
        """Give the reply at the end of any redirects, tried again while it fails in a way that may pass."""
        origin, path, authorization = split_url(url)
        if self._settings.query:
            path += ("&" if "?" in path else "?") + self._settings.query
        headers = self._settings.headers | ({"range": f"bytes={start}-{stop - 1}"} if ranged else {})
        if authorization:
            headers.setdefault("authorization", authorization)

        def make(origin: str, path: str, headers: dict[str, str]) -> Exchange:
            most = _ANY_LENGTH if is_long else stop if to else max(self.max_bytes, HEAD_BYTES)
            if self._settings.logins and "authorization" not in headers:
                headers = headers | self._settings.login_for(origin)
            exchange = Exchange(self.hosts[origin], path, headers, start, stop, most)
            exchange.method, exchange.claim = method, claim
            if to:
                to.truncate(to.seek(0))
                exchange.keep = to.write
            return exchange

        host, waits, served, waited = self.hosts[origin], None, -1, 0.0
        while True:
            while host.paused_until and (wait := host.paused_until - time.monotonic()) > 0:
                yield wait
            reply = yield from self._follow(make, origin, path, headers)
            if (
                reply.is_encoded_range or not reply.failure
            ) and reply.status not in retries.TRANSIENT_STATUSES:
                host.served += 1
                return reply
            if reply.failure and not isinstance(reply.failure, ConnectionError | TimeoutError):
                raise reply.failure
            cause, timed_out = (
                str(reply.failure or _answer(reply.status)),
                isinstance(reply.failure, TimeoutError),
            )
            reply.host.failed(reply.url, reply.seconds, timed_out)
            if pause := retries.told_wait(reply.status, reply.header):
                # While other files get through, this one only awaits its turn, and uses up no try.
                is_moving, served = 0 <= served < host.served, host.served
                waited = pause + (0 if is_moving else waited)
                if waited > retries.LONGEST_WAIT:
                    raise retries.too_long(cause, pause)
                host.pause(pause)
                if is_moving:
                    continue
            waits = waits or iter(retries.waits()[1:])
            if (backoff := next(waits, None)) is None:
                raise retries.gave_up(cause)
            if reply.host.is_given_up:
                raise Unusable(f"its server has answered no request ({cause}); check the server")
            yield backoff - reply.seconds if timed_out else backoff  # a time-out was a wait already

    def _follow(
        self,
        make: Callable[[str, str, dict[str, str]], Exchange],
        named: str,
        path: str,
        headers: dict[str, str],
    ) -> Task[Exchange]:
        reply, cookies = make(named, path, headers), None
        for _ in range(self._settings.redirects + 1):
            yield reply
            if not reply.status:
                reply.read_headers()
            if reply.status not in _REDIRECTS or not self._settings.redirects or not reply.field(b"location"):
                return reply
            cookies = cookies or Cookies()
            cookies.take(reply)
            try:
                origin, path, authorization = split_url(urljoin(reply.url, reply.field(b"location")))
            except ValueError:
                raise Unusable("the server redirects it to an invalid URL; check the server") from None
            is_named = origin in (named, named.replace("http:", "https:", 1))  # any header may be a secret
            sent = {name: text for name, text in headers.items() if is_named or name in _HARMLESS_HEADERS}
            reply = make(origin, path, sent | ({"authorization": authorization} if authorization else {}))
            cookies.give(reply)
        raise Unusable(f"the server redirects it more than {self._settings.redirects} times; check the URL")


def _version(reply: Exchange, size: int) -> int:
    mark = reply.field(b"etag").removeprefix("W/") or reply.field(b"last-modified")
    return make_version(size, ascii(mark) if mark else None)


def refusal(status: int) -> BadFile:
    if status == 407:
        return Unusable(PROXY_REFUSAL)
    advice = "pass credentials in storage_options" if status in (401, 403) else "check the URL"
    return (Absent if status in (404, 410) else Unusable)(f"{_answer(status)}; {advice}")


def _answer(status: int) -> str:
    return f"the server answered {status} {_PHRASES.get(status, '')}".rstrip()


class Cookies:
    def __init__(self) -> None:
        self._jar = CookieJar()

    def take(self, reply: Exchange) -> None:
        message = Message()
        for line in reply.lines:
            if line[:11].lower() == b"set-cookie:":
                message["Set-Cookie"] = line[11:].strip().decode("latin-1")
        response = addinfourl(BytesIO(), message, reply.url)
        self._jar.extract_cookies(response, CookieRequest(reply.url))  # type: ignore[arg-type]

    def give(self, exchange: Exchange) -> None:
        self._jar.add_cookie_header(request := CookieRequest(exchange.url))
        if cookies := request.get_header("Cookie"):
            exchange.headers["cookie"] = "; ".join(filter(None, (exchange.headers.get("cookie"), cookies)))
