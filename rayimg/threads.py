"""A thread pool that keeps order, bounds its look-ahead and stops promptly."""

from __future__ import annotations

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from rayimg.errors import MachineError

Item = TypeVar("Item")
Result = TypeVar("Result")
LEAST_THREADS = 3  # that work under the GIL can use: it still has files to wait for
WAITING_THREADS = 16  # for work that mostly waits for a server
_MOST_THREADS = 32  # by default: more would wait for the GIL, however large the pictures
_IDLE_SECONDS = 0.2


def usable_cpus() -> int:
    """The CPUs that this process may use, given its affinity and its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no cgroup, or a quota of "max"
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        count = min(count, math.ceil(int(quota) / int(period)))
    return count


class Pool:
    """Threads for one job, used in a `with`.

    None outlives the job, so a later fork is safe. They also end when idle, because a `RecordBatchReader`
    does not tell its source that it was closed.
    """

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or min(usable_cpus(), _MOST_THREADS)
        self.width = self.threads  # how many run at once
        self._is_automatic = threads is None
        self.stopped = False  # long tasks poll this
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], object]] | None] = SimpleQueue()
        self._workers: set[threading.Thread] = set()
        self._hiring = threading.Lock()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self.stopped = True
        workers = list(self._workers)
        for _ in workers:
            self._tasks.put(None)
        # Waiting after a failure would hold up Ctrl-C, and the collector may close a job from its own thread.
        for worker in workers if failure is None else ():
            worker.join()

    def aim_for(self, useful: int) -> None:
        """Unless the user chose the number, run no more threads than the work at hand can keep busy."""
        if self._is_automatic:
            self.width = min(self.threads, useful)

    def submit(self, function: Callable[..., Result], *arguments: object) -> Future[Result]:
        future: Future[Result] = Future()
        if self.stopped:
            future.cancel()
            return future
        self._tasks.put((future, partial(function, *arguments)))
        with self._hiring:
            if len(self._workers) < self.width:
                worker = threading.Thread(target=self._work, name="rayimg")
                try:
                    worker.start()
                    self._workers.add(worker)
                except RuntimeError as error:  # no room for its stack, so make do with those that run
                    if not self._workers:
                        raise MachineError("This machine is out of memory or threads. Free some.") from error
        return future

    def _work(self) -> None:
        while True:
            task = None
            with suppress(Empty):
                task = self._tasks.get(timeout=_IDLE_SECONDS)
            if task:
                self._run(*task)
                if len(self._workers) <= self.width:
                    continue
            with self._hiring:
                if len(self._workers) > self.width or (not task and (self.stopped or self._tasks.empty())):
                    self._workers.remove(threading.current_thread())
                    return

    def _run(self, future: Future[Any], call: Callable[[], object]) -> None:
        if self.stopped:
            future.cancel()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        ahead: int | None = None,
        ahead_at_first: int | None = None,
    ) -> Iterator[Result]:
        """Results in order, with at most `ahead` items (twice the threads) taken early from `items`."""
        pending: deque[Future[Result]] = deque()
        ahead = ahead or 2 * self.threads
        most = ahead_at_first or ahead
        for item in items:
            pending.append(self.submit(function, item))
            if len(pending) > most:
                yield pending.popleft().result()
                most = ahead
        while pending:
            yield pending.popleft().result()

    def share(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`map` for use inside a task: the caller works too, so a busy pool cannot deadlock."""
        results: list[Any] = [None] * len(items)
        queue = deque(enumerate(items))

        def drain() -> None:
            while not self.stopped:
                try:
                    index, item = queue.popleft()
                except IndexError:
                    return
                try:
                    results[index] = function(item)
                except BaseException:
                    queue.clear()
                    raise
            raise CancelledError

        helpers = [self.submit(drain) for _ in range(min(self.threads, len(items)) - 1)]
        try:
            drain()
        finally:
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        return results
