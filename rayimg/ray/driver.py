"""A small actor on the driver's node, through which workers reach what only that node has."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar, TypeVarTuple

import ray
from ray.exceptions import RayActorError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayimg.errors import MachineError

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

# It takes no CPU, so it also runs on a head that offers none.
_SETTINGS = {"num_cpus": 0, "max_concurrency": 128, "max_restarts": -1, "max_task_retries": 3}
_TRIES = 3


class _Caller:
    def __init__(self, set_up: Callable[[], object] | None) -> None:
        if set_up:
            set_up()

    def call(self, function: Callable[..., object], arguments: tuple[object, ...]) -> object:
        return function(*arguments)


class DriverNode:
    """The actor, after `set_up` has run in it. It starts on first use, which a single machine never makes."""

    def __init__(self, set_up: Callable[[], object] | None = None) -> None:
        self._node, self._name = ray.get_runtime_context().get_node_id(), f"rayimg-{uuid.uuid4().hex}"
        self._actor: Any = None
        self._is_set_up = bool(set_up)
        if set_up:
            self.start(set_up)

    @property
    def is_this_node(self) -> bool:
        return self._node == ray.get_runtime_context().get_node_id()

    def start(self, set_up: Callable[[], object] | None = None) -> Any:
        """The actor ends with the process that starts it, so that had better be the driver."""
        if (actor := self._actor) is None:
            here = NodeAffinitySchedulingStrategy(self._node, soft=False)
            settings: dict[str, Any] = {"name": self._name, "get_if_exists": True, **_SETTINGS}
            actor = ray.remote(_Caller).options(scheduling_strategy=here, **settings).remote(set_up)
            self._actor = actor
        return actor

    def call(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        for _ in range(_TRIES):
            with suppress(RayActorError):
                try:
                    return ray.get(self.start().call.remote(function, arguments))
                except RayTaskError as wrapped:
                    raise wrapped.cause from wrapped
            if not self._is_set_up:  # a worker started it, and has ended
                self._actor = None
        raise MachineError(
            "The process that reads on the driver's node keeps dying. Give that node more memory."
        )


def driver_node() -> DriverNode:
    """One for all of this process's jobs, since starting it takes a second."""
    context = ray.get_runtime_context()
    return _driver_node(context.get_node_id(), context.get_job_id())


@lru_cache(1)
def _driver_node(node: str, job: str) -> DriverNode:
    return DriverNode()
