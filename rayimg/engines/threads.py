"""A thread pool that keeps order, bounds its look-ahead and stops promptly."""

from __future__ import annotations

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cpus() -> int:
    """The CPUs that this process may use, given its affinity and its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no cgroup, or a quota of "max"
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        count = min(count, math.ceil(int(quota) / int(period)))
    return count


class Pool:
    """Threads for one job, used in a `with`. None outlives the job, so a later fork is safe."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or usable_cpus()
        self.stopped = False  # long tasks poll this
        self._executor = ThreadPoolExecutor(self.threads, thread_name_prefix="rayimg")

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self.stopped = True
        # Waiting after a failure would hold up Ctrl-C, and the collector may close a job from its own thread.
        self._executor.shutdown(wait=failure is None, cancel_futures=True)

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        return self._executor.submit(function, *arguments)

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
