"""What a worker does with a task: unpack it, count its tries, and run it."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import ray
from ray.exceptions import RaySystemError, UserCodeException
from ray.experimental.internal_kv import _internal_kv_exists, _internal_kv_put
from ray.util import get_node_ip_address

from rayimg.build import checkout
from rayimg.errors import Error, MachineError
from rayimg.ray.cluster import NAMESPACE
from rayimg.ray.retries import Tries


class WorkerError(Error, UserCodeException):
    """Ray takes any other kind of exception for a bug of its own, and tells the user to report it."""


def entry_point(
    key: str, failure_key: str, name: str, refs: list[ray.ObjectRef]
) -> Callable[[], Iterator[pa.Table]]:
    """A function that unpickles even where rayimg is missing: Ray retries for ever what does not.

    It names no package such as `ray`, for which each pickling would search all imported modules.
    """
    wanted = checkout()

    def read_task() -> Iterator[pa.Table]:
        is_retry = _internal_kv_exists(key, namespace=NAMESPACE)
        try:
            yield from start()
        except Exception as error:
            if is_retry:  # for `ray_reports.Watch`
                cause = str(error) if isinstance(error, UserCodeException) else f"{name}: {error!r}"
                _internal_kv_put(failure_key, f"{uuid.uuid4().hex} {cause}", namespace=NAMESPACE)
            raise

    def start() -> Iterator[pa.Table]:
        try:
            from rayimg.build import checkout
            from rayimg.ray.worker import work

            problem = checkout() != wanted and f"it has {checkout()}, and the driver has {wanted}"
        except ImportError as error:
            problem = str(error)
        if problem:
            raise type("MissingPackage", (ImportError, UserCodeException), {})(
                f"The worker at {get_node_ip_address()} cannot run rayimg ({problem}). "
                "Install the driver's rayimg on every node: run `pip install .` in a copy of its checkout."
            )
        return work(key, name, refs)

    return read_task


def work(key: str, name: str, refs: list[ray.ObjectRef]) -> Iterator[pa.Table]:
    try:
        schema, (run, one_by_one, replays, _formats), *inputs = _unpack(refs)
        tries = Tries.of(key, name)
        tries.begin(lambda: one_by_one(*inputs) if one_by_one else ())
        try:
            count = 0
            for block in run(*inputs, tries.outcomes) if replays else run(*inputs):
                if len(block):
                    tries.note_block(count, len(block))
                    count += 1
                    yield block if isinstance(block, pa.Table) else pa.Table.from_batches([block])
                del block
            tries.note_block(count, 0)
            if not count:
                yield pa.Table.from_batches([], schema)
        finally:
            tries.end()
    except MachineError as error:
        raise WorkerError(f"On the node at {get_node_ip_address()}: {error}") from error.__cause__
    except Error as error:
        raise WorkerError(str(error)) from error.__cause__


def _unpack(refs: list[ray.ObjectRef]) -> list[Any]:
    try:
        return [ray.get(one) if isinstance(one, ray.ObjectRef) else one for one in refs]
    except RaySystemError as error:
        raise Error(
            f"The worker at {get_node_ip_address()} cannot unpickle its work "
            f"({error.client_exc}). Install on every node whatever `transform` imports, "
            "or send it along with ray.init(runtime_env=...)."
        ) from None
