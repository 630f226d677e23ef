"""Runs shards as a lazy Ray Dataset. Ray keeps the scheduling, retries, back-pressure and spilling."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray
from ray.data import ActorPoolStrategy, Dataset, Datasource, ReadTask, TaskPoolStrategy
from ray.data.block import BlockMetadata

from rayimg.errors import Error, warn

_MOST_THREADS = 8  # in one process; past that the GIL begins to tell


@dataclass(frozen=True)
class Shard:
    run: Callable[[], Iterable[pa.RecordBatch]]  # pickled, and called on a worker
    rows: int | None = None  # only if exact: Ray trusts it
    nbytes: int | None = None  # an estimate of what it yields
    name: str = ""


@dataclass(frozen=True)
class Crew:
    """Who runs the shards: a pool of actors, or plain tasks if `actors` is None."""

    actors: int | None
    threads: int
    cpus: float  # that each reserves


def connect() -> None:
    """Join the Ray that is connected or running, else start one here."""
    if ray.is_initialized():
        return
    if os.environ.get("RAY_ADDRESS", "").startswith("ray://"):
        raise Error("Ray Data does not work over ray://. Run on the head node, or submit a job.")
    try:
        ray.init(address=os.environ.get("RAY_ADDRESS") or "auto")
    except ConnectionError:
        if os.environ.get("RAY_ADDRESS", "auto") != "auto":
            raise
        print("rayimg: no Ray is running, so starting a local one.", file=sys.stderr)
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        ray.init(address="local", include_dashboard=False)


def node_cpus() -> list[int]:
    """The CPUs of each living node that offers any."""
    offers = (int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"])
    return [cpus for cpus in offers if cpus]


def choose_crew(actors: int | None, threads: int | None, repays_actors: bool) -> Crew:
    nodes = node_cpus() or [1]
    total = sum(nodes)
    if actors is not None:
        if actors >= total:
            warn(
                f"actors={actors} leaves none of the cluster's {total} CPUs for a following map or write, "
                "which would hang. Use fewer actors, or leave the option out."
            )
        return Crew(
            actors, threads or max(1, min(total // actors, min(nodes), _MOST_THREADS)), min(1, total / actors)
        )
    width = min(min(nodes), _MOST_THREADS)
    if width < 2 or not repays_actors:
        return Crew(None, threads or 1, 1)
    # An actor holds its CPUs even when idle, so it reserves fewer than it uses, leaving some for the next step.
    return Crew(sum(cpus // width for cpus in nodes), threads or width, width * 3 // 4)


def dataset(
    shards: Sequence[Shard] | Callable[[pa.Schema], Sequence[Shard]],
    schema: pa.Schema,
    name: str,
    actors: int | None = None,
    crew: Crew | None = None,
    progress: bool | None = None,
) -> Dataset:
    """The shards' rows, in order. Given as a function, `shards` learns which columns are wanted."""
    source = _Shards(shards, schema, name)
    crew = crew or choose_crew(actors, 1, repays_actors=False)
    result = ray.data.read_datasource(
        source,
        num_cpus=crew.cpus,
        compute=ActorPoolStrategy(size=crew.actors) if crew.actors else TaskPoolStrategy(),
        override_num_blocks=len(source.get_read_tasks(1)),
    )
    result.context.execution_options.preserve_order = True
    if progress is not None:
        result.context.enable_progress_bars = progress
    return result


def block_bytes() -> int:
    """The size of batch that Ray passes on as a block without joining or cutting it."""
    return ray.data.DataContext.get_current().target_max_block_size or 128 << 20


def map_blocks(images: Dataset, function: Callable[[pa.Table], Iterable[Any]]) -> Iterator[Any]:
    """Whatever `function` yields for each block, worked out on the cluster and brought here in order."""

    def pack(block: pa.Table) -> Iterator[pa.Table]:
        for result in function(block):
            yield pa.table({"result": pa.array([ray.cloudpickle.dumps(result)], pa.large_binary())})

    results = images.map_batches(pack, batch_size=None, batch_format="pyarrow", zero_copy_batch=True)
    try:
        for block in results.iter_batches(batch_size=None, batch_format="pyarrow"):
            for result in block["result"]:
                yield ray.cloudpickle.loads(result.as_buffer())  # made by `pack`, never read from a file
    except ray.exceptions.RayTaskError as wrapped:
        cause: BaseException | None = wrapped.cause
        while cause is not None and not isinstance(cause, Error):
            cause = cause.__cause__
        if cause is None:
            raise
        raise Error(*cause.args) from None


class _Shards(Datasource):
    def __init__(self, shards: Any, schema: pa.Schema, name: str) -> None:
        super().__init__()
        self._shards, self._schema, self._name = shards, schema, name
        self._is_projected = False

    def get_name(self) -> str:
        return self._name

    def estimate_inmemory_data_size(self) -> int | None:
        return sum(task.metadata.size_bytes or 0 for task in self.get_read_tasks(1)) or None

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ReadTask]:
        shards = self._shards(self._schema) if callable(self._shards) else self._shards
        return [_task(shard, self._schema, per_task_row_limit) for shard in shards]

    def supports_projection_pushdown(self) -> bool:
        return callable(self._shards)

    def get_projection_map(self) -> dict[str, str] | None:
        return {name: name for name in self._schema.names} if self._is_projected else None

    def apply_projection(self, projection_map: dict[str, str] | None) -> _Shards:
        if projection_map is None:
            return self
        if unknown := [name for name in projection_map if name not in self._schema.names]:
            raise Error(f"There is no column {unknown[0]!r}, only {', '.join(self._schema.names)}.")
        clone = copy.copy(self)
        # A block of no columns has no rows either, which would make count() 0.
        clone._schema = pa.schema(
            [self._schema.field(name) for name in projection_map or self._schema.names[:1]]
        )
        clone._is_projected = True
        return clone


def _task(shard: Shard, schema: pa.Schema, row_limit: int | None) -> ReadTask:
    run = shard.run

    def read_shard() -> Iterator[pa.Table]:
        is_empty = True
        for batch in run():
            is_empty = False
            yield pa.Table.from_batches([batch])
        if is_empty:
            yield pa.Table.from_batches([], schema)

    metadata = BlockMetadata(num_rows=shard.rows, size_bytes=shard.nbytes, input_files=None, exec_stats=None)
    return ReadTask(read_shard, metadata, schema=schema, per_task_row_limit=row_limit)
