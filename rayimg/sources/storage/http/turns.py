"""Requests that wait for a connection. Our own queue, since libcurl's would count the wait as a time-out."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from rayimg.sources.storage.http.hosts import Host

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
        """Each that may start now. Call `done` for each."""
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
