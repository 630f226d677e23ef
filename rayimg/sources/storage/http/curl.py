"""This module carries all of a process's requests by libcurl, on a few threads that share its connections.

A request that waits costs no thread. One would be too few: it waits for the GIL at each part of each reply.
"""

from __future__ import annotations

import heapq
import itertools
import os
import selectors
import socket
import sys
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from functools import partial
from typing import Generic, NamedTuple

import pycurl

from rayimg.errors import MachineError, Unusable, check_machine, redact
from rayimg.sources.storage.http.exchange import PROXY_REFUSAL, Exchange, Result, Task
from rayimg.sources.storage.http.hosts import Turns
from rayimg.sources.storage.http.settings import Settings
from rayimg.sources.storage.retries import CONNECTIONS

_LOOPS = 4
_CHUNK = 16  # tasks that go to one loop together
_MOST_REQUESTS = 1024
_MOST_SOCKETS = 2048  # the others are kept open for their hosts' next requests
_IDLE_SECONDS = 5  # after which the thread ends and its connections close
_TICK_SECONDS = 0.1  # between looks at the clocks
# Unlike epoll, poll takes no system call, and so no hand-over of the GIL, to watch a socket.
Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_NOT_TRANSIENT = (
    pycurl.E_URL_MALFORMAT,
    pycurl.E_SSL_CERTPROBLEM,
    pycurl.E_SSL_CACERT,
    pycurl.E_SSL_CACERT_BADFILE,
)


class _Call(Generic[Result]):
    """It is what one caller of `submit` waits for."""

    def __init__(self, settings: Settings, count: int) -> None:
        self.settings, self._count = settings, count
        self.future: Future[list[Result]] = Future()
        self._results: dict[int, Result] = {}

    def give(self, number: int, result: Result) -> None:
        self._results[number] = result
        if len(results := self._results) == self._count:
            self._results = {}
            with suppress(InvalidStateError):  # cancelled meanwhile
                self.future.set_result([results[number] for number in range(self._count)])

    def fail(self, error: BaseException) -> None:
        try:
            check_machine(error)
        except MachineError as shortage:
            error = shortage
        with suppress(InvalidStateError):
            self.future.set_exception(error)


class _Job(NamedTuple):
    call: _Call
    number: int
    task: Task


# By process. A child keeps its parent's loops unused, since closing them would close the connections.
_loops: dict[int, dict[int, _Loop]] = {}
_locks: dict[int, threading.Lock] = {}


def submit(
    tasks: Sequence[Task[Result]], settings: Settings, origins: Sequence[str] = ()
) -> Future[list[Result]]:
    """Run the tasks side by side, until they end or the future is cancelled.

    A task whose origin is given, and rare, goes to the loop that may have a connection to it already.
    """
    call: _Call[Result] = _Call(settings, len(tasks))
    counts = Counter(origins)
    groups: dict[int, list[_Job]] = defaultdict(list)
    others: list[_Job] = []
    for number, task in enumerate(tasks):
        is_rare = origins and counts[origins[number]] * 2 * _LOOPS <= len(tasks)
        (groups[hash(origins[number]) % _LOOPS] if is_rare else others).append(_Job(call, number, task))
    try:
        with _locks.setdefault(pid := os.getpid(), threading.Lock()):
            loops = _loops.setdefault(pid, {})
            for place, jobs in groups.items():
                (loops.get(place) or _Loop(place, loops)).submit(jobs)
            for start in range(0, len(others), _CHUNK):
                place = min(range(_LOOPS), key=lambda place: loops[place].load if place in loops else 0)
                (loops.get(place) or _Loop(place, loops)).submit(others[start : start + _CHUNK])
    except (OSError, MemoryError) as error:
        call.fail(error)
    if not tasks:
        call.future.set_result([])
    return call.future


def _most_sockets() -> int:
    """Allow a quarter of the descriptors, since one that is connecting may take two or three."""
    if sys.platform == "win32":
        return CONNECTIONS
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MOST_SOCKETS if limit < 0 else min(_MOST_SOCKETS, limit // 4)


class _Loop:
    def __init__(self, place: int, loops: dict[int, _Loop]) -> None:
        self._selector = Selector()
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._selector.register(self._woken, selectors.EVENT_READ)
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, partial(watch, self._selector))
        self._inbox: deque[_Job] = deque()
        self._calls: set[_Call] = set()
        self._sleeping: list[tuple[float, int, _Job]] = []  # a heap
        self._order = itertools.count()
        self._turns: Turns[tuple[_Job, Exchange]] = Turns()
        self._active: dict[pycurl.Curl, tuple[_Job, Exchange]] = {}
        self._sockets = 0
        self._spare: list[tuple[pycurl.Curl, Settings]] = []
        threading.Thread(target=self._run, args=(place, loops), name="rayimg-http", daemon=True).start()
        loops[place] = self

    @property
    def load(self) -> int:
        return len(self._inbox) + self._turns.running + self._turns.waiting

    def submit(self, jobs: list[_Job]) -> None:
        self._calls.add(jobs[0].call)
        self._inbox += jobs
        if len(self._inbox) <= len(jobs):  # else it has been woken for those before
            with suppress(BlockingIOError):
                self._waker.send(b"!")

    def _run(self, place: int, loops: dict[int, _Loop]) -> None:
        lock = _locks[os.getpid()]
        with self._selector, self._woken, self._waker, closing(self._multi):
            try:
                last_busy = time.monotonic()
                while True:
                    self._work_until(time.monotonic() + _TICK_SECONDS)
                    with lock:
                        if self._calls:
                            last_busy = time.monotonic()
                        elif time.monotonic() > last_busy + _IDLE_SECONDS:
                            del loops[place]
                            return
                        ended = {call for call in self._calls if call.future.done()}
                        self._calls -= ended
                    self._drop({call for call in ended if call.future.cancelled() or call.future.exception()})
                    self._check_clocks()
            except BaseException as error:  # nobody must be left waiting
                with lock:
                    del loops[place]
                for call in self._calls:
                    call.fail(error)

    def _drop(self, calls: set[_Call]) -> None:
        if not calls:
            return
        self._take_inbox()
        self._turns.keep(lambda waiting: waiting[0].call not in calls)
        self._sleeping = sorted(sleeper for sleeper in self._sleeping if sleeper[2].call not in calls)
        for handle in [handle for handle, (job, _) in self._active.items() if job.call in calls]:
            self._release(handle)

    def _take_inbox(self) -> None:
        self._turns.slots_a_host = CONNECTIONS // _LOOPS
        if self._inbox and self._sockets != (most := max(1, _most_sockets() // _LOOPS)):
            self._sockets, self._turns.slots = most, min(most, _MOST_REQUESTS // _LOOPS)
            self._multi.setopt(pycurl.M_MAXCONNECTS, most)
            self._multi.setopt(pycurl.M_MAX_TOTAL_CONNECTIONS, most)  # idle ones are closed to make room
        while self._inbox and self._turns.slots:
            self._advance(self._inbox.popleft())

    def _work_until(self, deadline: float) -> None:
        while (now := time.monotonic()) < deadline:
            self._take_inbox()
            while self._sleeping and self._sleeping[0][0] <= now:
                self._advance(heapq.heappop(self._sleeping)[2])
            self._start_queued()
            due = self._multi.timeout() / 1000
            if due == 0:
                self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
            for key, events in self._selector.select(deadline - now if due < 0 else min(due, deadline - now)):
                if key.fileobj is self._woken:
                    self._woken.recv(4096)
                else:
                    self._multi.socket_action(key.fd, events)  # the two libraries number events alike
            _, finished, failed = self._multi.info_read()
            for handle in finished:
                self._finish(handle)
            for handle, code, message in failed:
                self._fail(handle, code, message)

    def _advance(self, job: _Job) -> None:
        try:
            step = next(job.task)
        except StopIteration as end:
            job.call.give(job.number, end.value)
        except Exception as error:
            job.call.fail(error)
        else:
            if not isinstance(step, Exchange):
                heapq.heappush(self._sleeping, (time.monotonic() + step, next(self._order), job))
            elif step.is_hopeless():
                self._advance(job)
            else:
                self._turns.add(step.host, (job, step))

    def _start_queued(self) -> None:
        for job, exchange in self._turns.due():
            if exchange.is_hopeless():
                self._turns.done(exchange.host)
                self._advance(job)
            else:
                self._start(job, exchange)

    def _start(self, job: _Job, exchange: Exchange) -> None:
        handle, settings = self._spare.pop() if self._spare else (pycurl.Curl(), None)
        if settings is not job.call.settings:
            configure(handle, job.call.settings)
        aim(handle, exchange, job.call.settings)
        self._active[handle] = job, exchange
        self._multi.add_handle(handle)

    def _release(self, handle: pycurl.Curl) -> tuple[_Job, Exchange]:
        job, exchange = self._active.pop(handle)
        self._multi.remove_handle(handle)
        handle.setopt(pycurl.WRITEFUNCTION, len)  # or it would keep the body alive
        self._spare.append((handle, job.call.settings))
        self._turns.done(exchange.host)
        return job, exchange

    def _finish(self, handle: pycurl.Curl) -> None:
        self._advance(self._release(handle)[0])

    def _fail(self, handle: pycurl.Curl, code: int, message: str) -> None:
        job, exchange = self._release(handle)
        if note_failure(handle, exchange, code, message):
            return self._turns.add(exchange.host, (job, exchange))
        self._advance(job)

    def _check_clocks(self) -> None:
        for handle, (job, exchange) in list(self._active.items()):
            exchange.check_clock(job.call.settings)
            if exchange.failure:
                self._finish(handle)


def watch(
    selector: selectors.BaseSelector, events: int, descriptor: int, multi: object, data: object
) -> None:
    if events in (pycurl.POLL_REMOVE, pycurl.POLL_NONE):
        with suppress(KeyError):
            selector.unregister(descriptor)
    else:
        try:
            selector.register(descriptor, events)
        except KeyError:
            selector.modify(descriptor, events)


def aim(handle: pycurl.Curl, exchange: Exchange, settings: Settings) -> None:
    handle.setopt(pycurl.URL, exchange.url.encode())
    if (proxy := settings.http_proxy) and settings.proxy is None:
        handle.setopt(pycurl.PROXY, proxy if exchange.url.startswith("http:") else None)
    handle.setopt(
        pycurl.HTTPHEADER, [f"{name.title()}: {text}".encode() for name, text in exchange.headers.items()]
    )
    handle.setopt(pycurl.NOBODY, exchange.method == "HEAD")
    handle.setopt(pycurl.HTTP_CONTENT_DECODING, not exchange.status)  # see `note_failure`
    handle.setopt(pycurl.HEADERFUNCTION, exchange.lines.append)
    handle.setopt(pycurl.WRITEFUNCTION, exchange.write)


def note_failure(handle: pycurl.Curl, exchange: Exchange, code: int, message: str) -> bool:
    """Set the exchange's `failure`, or say that it is to be sent again."""
    if code == pycurl.E_BAD_CONTENT_ENCODING and not exchange.received:
        exchange.read_headers()
        if exchange.size is not None:  # it names no compression, but something like "UTF-8"
            return True  # to be taken as it comes
    if not (exchange.failure or exchange.is_cut_off):
        is_refused = handle.getinfo(pycurl.HTTP_CONNECTCODE) == 407
        exchange.failure = Unusable(PROXY_REFUSAL) if is_refused else _failure(code, redact(message))
    return False


def _failure(code: int, message: str) -> Exception:
    try:
        socket.socket().close()  # libcurl does not say when the cause is a lack of descriptors
    except OSError as error:
        return error
    if code == pycurl.E_OUT_OF_MEMORY:
        return MemoryError()
    if code in _NOT_TRANSIENT:
        return Unusable(f"it cannot be fetched ({message}); check the URL and storage_options")
    return ConnectionError(message)


def configure(handle: pycurl.Curl, settings: Settings) -> None:
    handle.reset()
    handle.setopt(pycurl.ACCEPT_ENCODING, "identity")  # which also unpacks what comes compressed regardless
    handle.setopt(pycurl.PROTOCOLS, pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS)
    handle.setopt(pycurl.PATH_AS_IS, True)  # a signature covers the path as it was written
    handle.setopt(pycurl.NOSIGNAL, True)
    handle.setopt(pycurl.BUFFERSIZE, 1 << 17)
    handle.setopt(pycurl.SSL_VERIFYPEER, settings.verify)
    handle.setopt(pycurl.SSL_VERIFYHOST, 2 if settings.verify else 0)
    if settings.proxy is not None:
        handle.setopt(pycurl.PROXY, settings.proxy)
        handle.setopt(pycurl.NOPROXY, "")
    for name, value in settings.for_curl.items():
        handle.setopt(getattr(pycurl, name), value)
