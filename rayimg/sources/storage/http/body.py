"""This module reads one long reply as fast as its reader takes it, on the reader's own thread."""

from __future__ import annotations

import time
from collections.abc import Generator
from contextlib import closing
from functools import partial

import pycurl

from rayimg.sources.storage.http import curl
from rayimg.sources.storage.http.exchange import Exchange, Task
from rayimg.sources.storage.http.settings import Settings

_TICK_SECONDS = 0.1


def carry(task: Task[Exchange], settings: Settings) -> Generator[Exchange]:
    """Run a task up to the reply that it ends with. Give that reply each time that it may have more `parts`.

    Nothing is read from the socket meanwhile, so the server waits. A failure is left in the reply.
    """
    while True:
        try:
            step = next(task)
        except StopIteration as end:  # its reply is a refusal, or empty
            yield end.value
            return
        if not isinstance(step, Exchange):
            time.sleep(max(0, step))
        elif not step.is_hopeless():
            with closing(_transfer(step, settings)) as progress:
                if any(step.offset is not None and step.received for _ in progress):
                    step.host.served += 1
                    yield step
                    yield from (step for _ in progress)
                    yield step
                    return


def _transfer(exchange: Exchange, settings: Settings) -> Generator[None]:
    """Pause after each sign of progress. The clock stops then, since the reader may take any time."""
    with curl.Selector() as selector, closing(pycurl.CurlMulti()) as multi, closing(pycurl.Curl()) as handle:
        multi.setopt(pycurl.M_SOCKETFUNCTION, partial(curl.watch, selector))
        curl.configure(handle, settings)
        handle.setopt(pycurl.BUFFERSIZE, 1 << 20)
        curl.aim(handle, exchange, settings)
        multi.add_handle(handle)
        is_running, seen, since = True, 0, time.monotonic()
        while is_running:
            due = multi.timeout() / 1000
            ready = selector.select(_TICK_SECONDS if due < 0 else min(due, _TICK_SECONDS))
            for socket, events in [(key.fd, events) for key, events in ready] or [(pycurl.SOCKET_TIMEOUT, 0)]:
                is_running = bool(multi.socket_action(socket, events)[1])
            if seen != (seen := exchange.received + len(exchange.lines)):
                yield
                since = time.monotonic()
            elif is_running and time.monotonic() > since + settings.stall_seconds:
                exchange.failure = TimeoutError(f"the server sent nothing for {settings.stall_seconds:g} s")
                return
        failures = multi.info_read()[2]
        is_again = any(curl.note_failure(handle, exchange, code, message) for _, code, message in failures)
    if is_again:
        yield from _transfer(exchange, settings)
