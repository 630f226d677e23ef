"""What workers tell the driver beside their rows: warnings, and failures that Ray would drop."""

import json
import os
import threading
from collections.abc import Iterable

import ray
from ray.data import DataContext
from ray.data._internal.execution.execution_callback import ExecutionCallback
from ray.data.context import EXECUTION_CALLBACKS_ENV_VAR

from rayimg.errors import warn
from rayimg.notices import Notice, summed
from rayimg.ray.cluster import forget, keys_under, recall, remember
from rayimg.ray.worker import WorkerError

_starting = threading.local()


def _mailbox() -> str:
    return f"{ray.get_runtime_context().get_job_id()}/notices/"


def post(key: str, notices: Iterable[Notice]) -> None:
    """Leave warnings for the driver. They replace any under the same key, as a second try's should."""
    if notices := list(notices):
        remember(_mailbox() + key, json.dumps(notices).encode())


def expect(failure_key: str) -> None:
    """Have the execution that this thread is starting end if a failure appears under the key."""
    vars(_starting).setdefault("keys", []).append(failure_key)


class Watch(ExecutionCallback):
    """Ends a job when a retried task has failed, and gives the workers' warnings when a job ends.

    Ray drops what a retried task yields up to the place that it had reached, an exception too, and then takes
    the task for complete.
    """

    def before_execution_starts(self, executor: object) -> None:
        self._seen = {key: recall(key) for key in vars(_starting).pop("keys", ())}

    def on_execution_step(self, executor: object) -> None:
        for key, old in self._seen.items():
            if (failure := recall(key)) and failure != old:
                raise WorkerError(failure.decode().partition(" ")[2])

    def after_execution_succeeds(self, executor: object) -> None:
        notices = []
        for key in sorted(keys_under(_mailbox())) if ray.is_initialized() else ():
            notices += [Notice(*fields) for fields in json.loads(recall(key) or "[]")]
            forget(key)
        for notice in summed(notices):
            warn(str(notice))

    def after_execution_fails(self, executor: object, error: Exception) -> None:
        self.after_execution_succeeds(executor)


def watch(context: DataContext) -> None:
    """Have `Watch` follow every execution of a Dataset with this context, and all others in this process.

    `union`, `zip` and `join` run with the context of their left side, so only the environment reaches them.
    """
    name, listed = f"{__name__}.Watch", os.environ.get(EXECUTION_CALLBACKS_ENV_VAR, "")
    if name not in listed:
        os.environ[EXECUTION_CALLBACKS_ENV_VAR] = f"{listed},{name}".lstrip(",")

    class Deferred:
        """A local class pickles whole, and the context also travels to workers that may lack rayimg."""

        def __new__(cls) -> "Watch":  # type: ignore[misc]
            from rayimg.ray.reports import Watch

            return Watch()

    if not is_watched(context):
        context.custom_execution_callback_classes = [*context.custom_execution_callback_classes, Deferred]


def is_watched(context: DataContext) -> bool:
    return any(kind.__module__ == __name__ for kind in context.custom_execution_callback_classes)
