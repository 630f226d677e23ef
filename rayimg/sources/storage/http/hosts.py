"""This module tracks whether each host answers and when it may be asked, and queues requests for it."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from rayimg.errors import log
from rayimg.sources.storage import retries

_WITNESSES = 8  # files that must fail before their host is blamed, since a few may be bad by themselves
_SILENT_SECONDS = 60  # at least, for which a host that has only ever timed out is not asked
_NOTICED_SECONDS = 10  # a longer pause would look like a hang


class Hosts(dict[str, "Host"]):
    """It holds each host under its origin."""

    any_answers = False

    def __missing__(self, origin: str) -> Host:
        return self.setdefault(origin, Host(origin, self))


class Host:
    """A host that has ever answered is never given up: each of its files gets all its tries."""

    def __init__(self, origin: str, hosts: Hosts) -> None:
        self.origin, self._hosts = origin, hosts
        self.has_answered = self.is_given_up = False
        self.paused_until = self._silent_until = 0.0
        self.served = 0  # requests that needed no further try
        self._failed: set[int] = set()  # hashes of URLs
        self._rounds = 0  # of failures, each begun after the last had ended
        self._first_failure = self._last_round = 0.0

    @property
    def is_silent(self) -> bool:
        return self.is_given_up and self._silent_until > time.monotonic()

    def share(self, slots: int) -> int:
        """Say how many of `slots` it may hold now. Until it answers, it leaves the other hosts their part."""
        if self.paused_until and self.paused_until > time.monotonic():
            return 0
        if self.has_answered:
            return slots
        return max(slots // len(self._hosts), _WITNESSES if self._failed else _WITNESSES // 2)

    def pause(self, seconds: float) -> None:
        now = time.monotonic()
        if seconds > _NOTICED_SECONDS and self.paused_until < now:
            log.warning("%s limits its requests, so rayimg waits %.0f s as it asks", self.origin, seconds)
        self.paused_until = max(self.paused_until, now + seconds)

    def answered(self) -> None:
        self.has_answered = self._hosts.any_answers = True
        self.is_given_up = False

    def failed(self, url: str, seconds: float, timed_out: bool) -> None:
        """Count a request that had no answer after `seconds`."""
        if self.has_answered or self.is_silent:
            return
        now = time.monotonic()
        self._first_failure = self._first_failure or now
        if len(self._failed) < _WITNESSES:
            self._failed.add(hash(url))
        if now - seconds >= self._last_round:
            self._rounds, self._last_round = self._rounds + 1, now
        is_witnessed, down_for = len(self._failed) >= _WITNESSES, now - self._first_failure
        waits = retries.BACKOFF_SECONDS
        if is_witnessed and self._hosts.any_answers:  # so neither the files nor our own network are at fault
            self.is_given_up |= self._rounds > 1 and down_for >= retries.LEAST_JITTER * sum(waits[:2])
        self.is_given_up |= self._rounds > len(waits) and down_for >= retries.LEAST_JITTER * sum(waits)
        if self.is_given_up and is_witnessed and timed_out:  # a refusal, unlike this, costs no waiting
            self._silent_until = now + max(_SILENT_SECONDS, 4 * down_for)


Item = TypeVar("Item")


class Turns(Generic[Item]):
    """Hosts take turns at `slots` connections, and none has more than `slots_a_host`."""

    def __init__(self) -> None:
        self.slots = self.slots_a_host = 0
        self.waiting = self.running = 0
        self._queues: dict[Host, deque[Item]] = {}
        self._order: deque[Host] = deque()
        self._freed: list[Host] = []
        self._busy: Counter[str] = Counter()  # by origin, so that the limit holds over all jobs

    def add(self, host: Host, item: Item) -> None:
        if host not in self._queues:
            self._queues[host] = deque()
            self._order.append(host)
        self._queues[host].append(item)
        self.waiting += 1

    def due(self) -> Iterator[Item]:
        """Give each request that may start now. Call `done` for each."""
        while self._freed:  # its connection is still open, and would be closed to make room for another's
            host = self._freed.pop()
            if self._queues.get(host) and self._has_slot(host, self.slots // len(self._queues)):
                yield self._take(host)
        full = []
        while self._order and self.running < self.slots:
            host = self._order.popleft()
            if not self._queues[host]:
                del self._queues[host]
            elif self._has_slot(host, self.slots):
                self._order.append(host)
                yield self._take(host)
            else:
                full.append(host)
        self._order += full

    def _has_slot(self, host: Host, most: int) -> bool:
        most = min(most, self.slots_a_host, host.share(self.slots))
        return self.running < self.slots and self._busy[host.origin] < most

    def _take(self, host: Host) -> Item:
        self._busy[host.origin] += 1
        self.waiting, self.running = self.waiting - 1, self.running + 1
        return self._queues[host].popleft()

    def done(self, host: Host) -> None:
        self.running -= 1
        self._busy[host.origin] -= 1
        if not self._busy[host.origin]:
            del self._busy[host.origin]
        if host.has_answered and 1 < len(self._queues) <= self.slots:  # with more, others would starve
            self._freed.append(host)

    def keep(self, is_wanted: Callable[[Item], bool]) -> None:
        queues = {host: deque(filter(is_wanted, queue)) for host, queue in self._queues.items()}
        self._queues = {host: queue for host, queue in queues.items() if queue}
        self._order, self.waiting = deque(self._queues), sum(map(len, queues.values()))
