"""Finding a Ray cluster, and deciding who on it does the work."""

from __future__ import annotations

import math
import os
import socket
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.experimental.internal_kv import (
    _internal_kv_del,
    _internal_kv_get,
    _internal_kv_list,
    _internal_kv_put,
)

from rayimg.errors import Error

NAMESPACE = "rayimg"  # in the key-value store
MOST_THREADS = 8  # in one process; more would mostly wait for the GIL
_ACTOR_CPUS = (3, 4, 5, 2, 7)  # what an actor may reserve, best first
_SMALLEST_BLOCK = 4 << 20
_MODEST_BLOCK = 64 << 20
_BLOCK_A_CPU = 16 << 20
# Ray does not tell how far its autoscaler may go, so a job is planned for a cluster this much larger.
_GROWTH = 4
_GROWN_CPUS = 16  # at least
_GROWN_CPUS_IF_EMPTY = 64


@dataclass(frozen=True)
class WorkerPlan:
    """Who runs the tasks: a pool of actors, or plain tasks if `actors` is None."""

    actors: int | None
    slots: int  # how many tasks run at once
    threads: int
    cpus: float = 1  # that each reserves
    grows: bool = False  # whether Ray may resize the pool
    future_slots: int = 0  # how many tasks may run at once, when more nodes have joined


def connect(**settings: Any) -> None:
    """Join the Ray that is connected or running, else start one here. `settings` are for `ray.init`."""
    address = os.environ.get("RAY_ADDRESS", "")
    if ray.util.client.ray.is_connected() or (address.startswith("ray://") and not ray.is_initialized()):
        raise Error("Ray Data does not work over ray://. Run on the head node, or submit a job.")
    if ray.is_initialized():
        return
    if address := address or _running_address():
        ray.init(address=address, **settings)
        return
    print("rayimg: no Ray is running, so starting a local one.", file=sys.stderr)
    start_here(**settings)


def start_here(**settings: Any) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Ray would keep each used block for up to a second, so new ones would go into fresh memory. Touching
    # that for the first time takes longer than decoding into it.
    os.environ.setdefault("RAY_free_objects_period_milliseconds", "0")
    ray.init(address="local", include_dashboard=False, **settings)


def _running_address() -> str:
    """What `ray start` noted, if it still answers. The note outlives a crash, and Ray would wait minutes."""
    usual = os.environ.get("TMPDIR", "/tmp") if sys.platform == "linux" else "/tmp"
    try:
        address = Path(os.environ.get("RAY_TMPDIR", usual), "ray", "ray_current_cluster").read_text().strip()
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError):
        return ""
    return address


def remember(key: str, value: bytes) -> None:
    """Keep a small value in the head's key-value store, which outlives any worker and needs no process."""
    _internal_kv_put(key, value, namespace=NAMESPACE)


def recall(key: str) -> bytes | None:
    return _internal_kv_get(key, namespace=NAMESPACE)


def keys_under(prefix: str) -> list[str]:
    return [key.decode() for key in _internal_kv_list(prefix, namespace=NAMESPACE)]


def forget(prefix: str) -> None:
    if ray.is_initialized():
        _internal_kv_del(prefix, del_by_prefix=True, namespace=NAMESPACE)


def _working_nodes() -> list[dict[str, Any]]:
    offers = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return [offer for offer in offers if offer.get("CPU", 0) >= 1]


def node_cpus() -> list[int]:
    """The CPUs of each living node that offers any. A cluster that has yet to grow has none."""
    return [int(offer["CPU"]) for offer in _working_nodes()]


def may_grow() -> bool:
    """Whether nodes are likely to join, which they are not where this process started Ray for itself."""
    node = ray._private.worker._global_node
    return not (node and node.is_head() and node_cpus())


def block_bytes() -> int:
    """The size of block to aim for: Ray's own target, or less for a small cluster or small object stores."""
    nodes = _working_nodes()
    # Ray Data uses half of a store, and each CPU has a few blocks on their way.
    room = [offer.get("object_store_memory", math.inf) / (8 * offer["CPU"]) for offer in nodes]
    # Large blocks spare the driver, which only many CPUs keep busy. Small ones touch less fresh memory.
    needed = max(_MODEST_BLOCK, _BLOCK_A_CPU * sum(offer["CPU"] for offer in nodes))
    target = ray.data.DataContext.get_current().target_max_block_size or 128 << 20
    return int(min(target, max(_SMALLEST_BLOCK, min([needed, *room]))))


def actor_cpus(nodes: list[int], actors: int, wanted: int = 1) -> float:
    """The CPUs that each actor reserves, such that some node always keeps one for the next step."""
    if not nodes or sum(nodes) > actors * wanted:
        return wanted
    return math.floor(100 * (sum(nodes) - len(nodes)) / actors) / 100 if sum(nodes) <= actors else 1


def plan_workers(
    nodes: list[int], actors: int | None, threads: int | None, repays_actors: bool, may_grow: bool = False
) -> WorkerPlan:
    """`nodes` gives the CPUs of each."""
    total = sum(nodes)
    if not nodes:  # tasks and actors of one CPU fit whatever joins, and waiting ones call the autoscaler
        return WorkerPlan(
            actors, actors or 1, threads or 2, future_slots=0 if actors else _GROWN_CPUS_IF_EMPTY
        )
    future_cpus = max(_GROWTH * total, _GROWN_CPUS) if may_grow else 0
    if actors is not None:
        share = max(1, min(total // actors, min(nodes), MOST_THREADS))
        return WorkerPlan(actors, actors, threads or share, actor_cpus(nodes, actors))
    # An actor holds its CPUs even when idle. So it reserves a number that leaves some node a remainder,
    # however far the pool grows, and runs enough threads to use that remainder too.
    cpus = next((n for n in _ACTOR_CPUS if n <= min(nodes) and any(node % n for node in nodes)), None)
    if repays_actors and cpus:
        count = sum(node // cpus for node in nodes)
        threads = threads or min(math.ceil(total / count), MOST_THREADS)
        return WorkerPlan(count, count, threads, cpus, grows=True, future_slots=future_cpus // cpus)
    # A second thread takes up the CPU that a neighbour leaves idle between its tasks.
    threads = threads or min(2, *nodes)
    if repays_actors and nodes == [2] and not may_grow:
        return WorkerPlan(2, 2, threads, 0.5)
    return WorkerPlan(None, total, threads, future_slots=future_cpus)
