"""What a worker does with a shard: unpack it, count its tries, and run it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import pyarrow as pa
import ray
from ray.exceptions import RaySystemError, UserCodeException

from rayimg.engines.ray_desk import Desk
from rayimg.errors import Error

# Ray itself would try without end. A machine may fail once or twice by chance, so those tries are plain.
_PLAIN_TRIES = 2
_MOST_TRIES = 5


class WorkerError(Error, UserCodeException):
    """Ray takes any other kind of exception for a bug of its own, and tells the user to report it."""


def entry_point(key: Hashable, name: str, parcels: list[ray.ObjectRef]) -> Callable[[], Iterator[pa.Table]]:
    """A function that unpickles even where rayimg is missing: Ray retries for ever what does not."""
    from rayimg import __version__ as wanted

    def read_shard() -> Iterator[pa.Table]:
        try:
            import rayimg
            from rayimg.engines.ray_worker import work

            problem = rayimg.__version__ != wanted and f"it has version {rayimg.__version__}"
        except ImportError as error:
            problem = str(error)
        if problem:
            raise type("MissingPackage", (ImportError, UserCodeException), {})(
                f"The worker at {ray.util.get_node_ip_address()} cannot run rayimg ({problem}). "
                f"Install rayimg {wanted} on every node: run `pip install .` in a copy of its checkout."
            )
        return work(key, name, parcels)

    return read_shard


def work(key: Hashable, name: str, parcels: list[ray.ObjectRef]) -> Iterator[pa.Table]:
    try:
        (desk, schema), (run, one_by_one), *inputs = _unpack(parcels)
        try:
            _check_tries(desk, key, name, one_by_one and (lambda: one_by_one(*inputs)))
            is_empty = True
            for block in run(*inputs):
                is_empty = False
                yield block if isinstance(block, pa.Table) else pa.Table.from_batches([block])
                del block
            if is_empty:
                yield pa.Table.from_batches([], schema)
        finally:
            desk.end(key)
    except Error as error:
        raise WorkerError(str(error)) from error.__cause__


def _unpack(parcels: list[ray.ObjectRef]) -> list[Any]:
    try:
        return ray.get(parcels)
    except RaySystemError as error:
        raise Error(
            f"The worker at {ray.util.get_node_ip_address()} cannot unpickle its work "
            f"({error.client_exc}). Install on every node whatever `transform` imports, "
            "or send it along with ray.init(runtime_env=...)."
        ) from None


def _check_tries(
    desk: Desk, key: Hashable, name: str, one_by_one: Callable[[], Iterable[str]] | None
) -> None:
    """Refuse a shard whose earlier tries all ended in the death of their process."""
    record = desk.begin(key)
    if record.suspect or record.tries > _MOST_TRIES:
        raise Error(
            f"{record.suspect or name}: the worker's process died each of the {record.tries - 1} times that "
            "this was read, by a crash or for lack of memory. Leave it out, or give the nodes more memory."
        )
    if record.tries == _PLAIN_TRIES + 1 and one_by_one:
        for item in one_by_one():
            desk.suspect(key, item)
        desk.suspect(key, None)
