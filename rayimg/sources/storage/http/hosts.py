"""What one job has learnt about each host: whether it answers, and when it may be asked again."""

from __future__ import annotations

import time

from rayimg.errors import log
from rayimg.sources.storage import retries

_WITNESSES = 8  # files that must fail before their host is blamed, since a few may be bad by themselves
_SILENT_SECONDS = 60  # at least, for which a host that has only ever timed out is not asked
_NOTICED_SECONDS = 10  # a longer pause would look like a hang


class Hosts(dict[str, "Host"]):
    """By origin."""

    any_answers = False

    def __missing__(self, origin: str) -> Host:
        return self.setdefault(origin, Host(origin, self))


class Host:
    """One that has ever answered is never given up: each of its files gets all its tries."""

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
        """How many of `slots` it may hold now. Until it answers, it leaves the other hosts their part."""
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
