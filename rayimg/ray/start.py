"""Getting a new Ray's processes ready while the driver lists, since each must first import Ray Data."""

import gc
import importlib
from contextlib import suppress
from functools import lru_cache

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayimg.ray.cluster import MOST_THREADS, node_cpus

_MOST_WAIT_SECONDS = 10

_warming: dict[tuple[str, str], list[ray.ObjectRef]] = {}  # by node and job; kept, or a failure is logged


def warm_up(module: str) -> None:
    """If Ray is up, have this node's workers import `module` now, and not once they have their tasks."""
    if not ray.is_initialized() or ray.util.client.ray.is_connected() or _here() in _warming:
        return
    node, job = _here()
    cpus = next(one["Resources"].get("CPU", 0) for one in ray.nodes() if one["NodeID"] == node)
    _warming[node, job] = _import_on([node] * (min(int(cpus), MOST_THREADS) - 1), module)
    _start_helpers()


def _here() -> tuple[str, str]:
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def warm_up_nodes(module: str) -> None:
    """Have a worker on every node import `module`, while a pass that is too small to reach them all runs.

    Otherwise the nodes that ran it would be well into the next pass before the others had begun.
    """
    if not ray.util.client.ray.is_connected():
        nodes = (one["NodeID"] for one in ray.nodes() if one["Alive"] and one["Resources"].get("CPU"))
        _warm_up_nodes(tuple(nodes), ray.get_runtime_context().get_job_id(), module)


@lru_cache(1)  # which also keeps the results, or a failure would be logged
def _warm_up_nodes(nodes: tuple[str, ...], job: str, module: str) -> list[ray.ObjectRef]:
    return _import_on(list(nodes), module)


def _import_on(nodes: list[str], module: str) -> list[ray.ObjectRef]:
    def imports() -> None:  # a closure, so that the worker need not import rayimg to unpickle it
        gc.disable()  # imports make no garbage, and the search for it takes a fifth of their time
        try:
            importlib.import_module(module)
            ray.data.DataContext.get_current()  # which imports more
        finally:
            gc.freeze()  # with the next line, this makes all objects old, which spares them a first search
            gc.unfreeze()
            gc.enable()

    task = ray.remote(imports)
    places = (NodeAffinitySchedulingStrategy(node, soft=False) for node in nodes)
    return [task.options(num_cpus=0, max_retries=0, scheduling_strategy=one).remote() for one in places]


def _start_helpers() -> None:
    """Ray Data starts these two actors just before the first task, and they would take the warm workers."""
    with suppress(ImportError):  # they are private to Ray, and only the start is slower without them
        from ray.data._internal.cluster_autoscaler import get_or_create_autoscaling_coordinator
        from ray.data._internal.stats import get_or_create_stats_actor

        get_or_create_autoscaling_coordinator()
        get_or_create_stats_actor()


def wait_until_warm() -> None:
    """A task that finds a single machine's workers busy would get a new process, which is slower still."""
    if (tasks := _warming.get(_here())) and len(node_cpus()) == 1:
        ray.wait(tasks, num_returns=len(tasks), timeout=_MOST_WAIT_SECONDS)
