"""A small actor on the driver's node, which workers ask for what only that node has or remembers."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

Result = TypeVar("Result")


@dataclass
class Record:
    """Of a shard that has begun and not ended."""

    tries: int = 0
    suspect: str | None = None  # the item that it was last trying alone


class _Clerk:
    def __init__(self, set_up: Callable[[], object] | None) -> None:
        self._records: dict[Hashable, Record] = {}
        if set_up:
            set_up()

    def call(self, function: Callable[..., Any], arguments: tuple) -> Any:
        return function(*arguments)

    def begin(self, key: Hashable) -> Record:
        record = self._records.setdefault(key, Record())
        record.tries += 1
        return record

    def suspect(self, key: Hashable, item: str | None) -> None:
        self._records.setdefault(key, Record()).suspect = item

    def end(self, key: Hashable) -> None:
        self._records.pop(key, None)


_ClerkActor: Any = ray.remote(_Clerk)
# It takes no CPU, so it also runs on a head that offers none.
_SETTINGS = {"num_cpus": 0, "max_concurrency": 128, "max_restarts": -1, "max_task_retries": 3}


class Desk:
    """The actor, after `set_up` has run in it. It ends once nothing refers to it."""

    def __init__(self, set_up: Callable[[], object] | None = None) -> None:
        self._node = ray.get_runtime_context().get_node_id()
        here = NodeAffinitySchedulingStrategy(self._node, soft=False)
        self._clerk = _ClerkActor.options(scheduling_strategy=here, **_SETTINGS).remote(set_up)

    @property
    def is_on_this_node(self) -> bool:
        return self._node == ray.get_runtime_context().get_node_id()

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(*arguments)`, run on the driver's node."""
        return ray.get(self._clerk.call.remote(function, arguments))

    def begin(self, key: Hashable) -> Record:
        return ray.get(self._clerk.begin.remote(key))

    def suspect(self, key: Hashable, item: str | None) -> None:
        ray.get(self._clerk.suspect.remote(key, item))

    def end(self, key: Hashable) -> None:
        self._clerk.end.remote(key)


def shared_desk() -> Desk:
    """One for all of this process's jobs, since starting it takes a second."""
    context = ray.get_runtime_context()
    return _desk_of(context.get_node_id(), context.get_job_id())


@lru_cache(1)
def _desk_of(node: str, job: str) -> Desk:
    return Desk()
