"""An exchange is one request and its reply."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Generator
from typing import TypeVar

from rayimg.errors import Unusable
from rayimg.formats.file import HEAD_BYTES
from rayimg.sources.storage.http.hosts import Host
from rayimg.sources.storage.http.settings import Settings
from rayimg.sources.storage.request import PrefetchBudget

Result = TypeVar("Result")

PROXY_REFUSAL = "the proxy answered 407; put a user and password in its URL"
_CONTENT_RANGE = re.compile(r"bytes[ =]*(?:(\d+)-\d+|\*) */ *(?:(\d+)|\*)", re.IGNORECASE)
_LONGEST_UNWANTED = 1 << 16  # reading this much of a body that is not wanted keeps the connection open
_PATIENCE = 4  # time-outs that any reply may take; a longer one must keep up these bytes a second:
_SLOWEST_SIZED, _SLOWEST_UNSIZED = 1 << 10, 1 << 20


class Claim:
    """It says how far one file may be kept, which grows while there is room."""

    __slots__ = ("budget", "stop")

    def __init__(self, budget: PrefetchBudget) -> None:
        self.budget, self.stop = budget, HEAD_BYTES

    def extend(self, stop: int) -> bool:
        if fits := self.budget.promise(stop - self.stop):
            self.stop = stop
        return fits


class Exchange:
    """libcurl's loop adds the header `lines`, calls `write` with the body, and sets `failure` if it must.

    Only the file's bytes from `start` to `stop` are kept: in `parts`, unless `keep` is replaced.
    """

    def __init__(
        self, host: Host, path: str, headers: dict[str, str], start: int, stop: int, max_bytes: int
    ) -> None:
        self.host, self.url, self.headers, self.method = host, host.origin + path, headers, "GET"
        self.start, self.stop, self._max_bytes = start, stop, max_bytes
        self.lines: list[bytes] = []
        self.parts: list[bytes] = []
        self.keep: Callable[[bytes], object] = self.parts.append
        self.claim: Claim | None = None  # if it cannot grow, `stop` is brought forward
        self.failure: Exception | None = None  # a ConnectionError or TimeoutError is worth another try
        self.status = 0
        self.fields: dict[bytes, bytes] = {}
        self.size: int | None = None  # of the whole file
        self.offset: int | None = None  # of the body in the file; None if it is of no use
        self.received = 0
        self.is_encoded_range = False  # it counts packed bytes, so it is of no use
        self.is_cut_off = False  # by us, since the rest was not needed
        self._progress, self._started, self._last_progress = 0, 0.0, 0.0

    @property
    def seconds(self) -> float:
        """Give the time since it was sent, give or take a look at the clock."""
        return time.monotonic() - self._started if self._started else 0

    def is_hopeless(self) -> bool:
        """Set `failure` if its host is not worth waiting for."""
        if self.host.is_silent and not self.lines:
            self.failure = TimeoutError("every request to it has timed out")
        return self.failure is not None

    def field(self, name: bytes) -> str:
        return value.strip().decode("utf-8", "surrogateescape") if (value := self.fields.get(name)) else ""

    def header(self, name: str) -> str:
        return self.field(name.encode())

    def read_headers(self) -> None:
        for line in self.lines:
            if line.startswith(b"HTTP/"):  # a "100 Continue" or "103 Early Hints" may come first
                self.status, self.fields = int(line.split()[1]), {}
            else:
                name, _, value = line.partition(b":")
                self.fields[name.lower()] = value
        if self.status:
            self.host.answered()
        is_encoded = self.field(b"content-encoding").lower() in ("gzip", "x-gzip", "deflate", "br", "zstd")
        self.is_encoded_range = is_encoded and self.status == 206
        if self.status == 200:
            length = self.fields.get(b"content-length", b"").strip()
            self.offset, self.size = 0, int(length) if length.isdigit() and not is_encoded else None
        elif not is_encoded and (span := _CONTENT_RANGE.match(self.field(b"content-range"))):
            self.size = int(span[2]) if span[2] else None
            if self.status == 206 and span[1] and int(span[1]) <= self.start:  # a cache may round outwards
                self.offset = int(span[1])

    def write(self, data: bytes) -> int | None:
        """Take a part of the body. Give 0 to end the transfer, as libcurl expects."""
        if not self.status:
            self.read_headers()
        self.received += len(data)
        if self.offset is None:
            self.is_cut_off = self.received > _LONGEST_UNWANTED
            return 0 if self.is_cut_off else None
        end = self.offset + self.received
        first = end - len(data)
        if (claim := self.claim) and claim.stop < min(end, self.stop):
            is_too_large = (self.size or 0) > self._max_bytes  # so it will be refused, or read by region
            if is_too_large or not claim.extend(min(self.stop, self.size or 2 * end)):
                self.stop = claim.stop
        if end > self.start and first < self.stop:
            try:
                self.keep(data[max(0, self.start - first) : self.stop - first])
            except (OSError, MemoryError) as error:
                self.failure = error
        if self.size is not None or self.status == 206:
            self.is_cut_off = end >= self.stop + _LONGEST_UNWANTED
        elif end > self._max_bytes:
            self.failure = Unusable(
                f"the server gives no length and has sent more than max_image_bytes={self._max_bytes:,}; "
                "raise that option, or download the file"
            )
        return 0 if self.is_cut_off or self.failure else None

    def taken(self) -> bytes:
        """Give the bytes that were kept since the last call."""
        data = b"".join(self.parts)
        self.parts.clear()
        return data

    def check_clock(self, settings: Settings) -> None:
        """Set `failure` if the reply has stalled or seems endless. The carrier calls this often."""
        now, progress = time.monotonic(), 1 + len(self.lines) + self.received
        self._started = self._started or now
        if progress != self._progress:
            self._progress, self._last_progress = progress, now
        slowest = _SLOWEST_UNSIZED if self.size is None and self.status == 200 else _SLOWEST_SIZED
        if self.is_hopeless():
            return
        if now - self._last_progress > settings.stall_seconds:
            self.failure = TimeoutError(f"the server sent nothing for {settings.stall_seconds:g} s")
        elif now - self._started > settings.total_seconds:
            self.failure = TimeoutError(f"the server took over {settings.total_seconds:g} s")
        elif now - self._started > _PATIENCE * settings.stall_seconds + self.received / slowest:
            self.failure = Unusable(
                f"the server's reply had not ended after {now - self._started:.0f} s; "
                "raise timeout in storage_options, or download the file"
            )


# A task yields each exchange that it needs carried out, or a number of seconds to wait.
Task = Generator[Exchange | float, None, Result]
