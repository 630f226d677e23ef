"""Runs shards as a lazy Ray Dataset. Ray keeps the scheduling, retries, back-pressure and spilling."""

from __future__ import annotations

import copy
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import ray
from ray.data import ActorPoolStrategy, Dataset, Datasource, ReadTask, TaskPoolStrategy
from ray.data.block import BlockMetadata

from rayimg.engines.ray_cluster import Crew, block_bytes, choose_crew, connect, node_cpus
from rayimg.engines.ray_desk import shared_desk
from rayimg.engines.ray_worker import entry_point
from rayimg.errors import Error, describe

__all__ = ["Dataset", "Shard", "block_bytes", "blocks", "connect", "dataset", "map_blocks", "stow"]


@dataclass(frozen=True)
class Shard:
    """`run` is called on a worker. Ray resumes it after a fault, so it must yield the same blocks again."""

    run: Callable[..., Iterable[pa.RecordBatch | pa.Table]]
    rows: int | None = None  # only if exact: Ray trusts it
    nbytes: int | None = None  # an estimate of what it yields
    name: str = ""  # for messages
    inputs: tuple[ray.ObjectRef, ...] = ()  # from `stow`: the arguments of `run` and `one_by_one`
    one_by_one: Callable[..., Iterable[str]] | None = None  # yields each item's name, then tries it alone


def stow(value: object) -> ray.ObjectRef:
    """Put `value` in the object store, where workers fetch it from and where it may spill to disk."""
    try:
        return ray.put(value)
    except TypeError as error:
        cause = describe(error.__cause__ or error)  # Ray's own message shows the values, secrets too
        raise Error(
            f"The job cannot be sent to the workers ({cause}). `transform` and storage_options must pickle."
        ) from None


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
    crew = crew or choose_crew(node_cpus(), actors, 1, repays_actors=False)
    count = len(source.packed)
    compute: Any = TaskPoolStrategy()
    if crew.actors and crew.grows:
        compute = ActorPoolStrategy(min_size=1, max_size=count, initial_size=min(crew.actors, count))
    elif crew.actors:
        compute = ActorPoolStrategy(size=crew.actors)
    result = ray.data.read_datasource(source, num_cpus=crew.cpus, compute=compute, override_num_blocks=count)
    result.context.execution_options.preserve_order = True
    result.context.target_max_block_size = block_bytes()
    if progress is not None:
        result.context.enable_progress_bars = progress
    return result


def blocks(rows: Dataset) -> Iterator[pa.Table]:
    """Each block, brought here in order. A worker's refusal arrives without Ray's wrapping."""
    try:
        yield from rows.iter_batches(batch_size=None, batch_format="pyarrow")
    except ray.exceptions.RayTaskError as wrapped:
        cause: BaseException | None = wrapped.cause
        while cause is not None and not isinstance(cause, Error):
            cause = cause.__cause__
        if cause is None:
            raise
        raise Error(*cause.args) from None


def map_blocks(images: Dataset, function: Callable[[pa.Table], Iterable[Any]]) -> Iterator[Any]:
    """Whatever `function` yields for each block, worked out on the cluster and brought here in order."""

    def pack(block: pa.Table) -> Iterator[pa.Table]:
        for result in function(block):
            yield pa.table({"result": pa.array([ray.cloudpickle.dumps(result)], pa.large_binary())})

    results = images.map_batches(pack, batch_size=None, batch_format="pyarrow", zero_copy_batch=True)
    for block in blocks(results):
        for result in block["result"]:
            yield ray.cloudpickle.loads(result.as_buffer())  # made by `pack`, never read from a file


class _Shards(Datasource):
    def __init__(self, shards: Any, schema: pa.Schema, name: str) -> None:
        super().__init__()
        self._shards, self._schema, self._name = shards, schema, name
        self._is_projected = False

    @cached_property
    def packed(self) -> list[tuple[Shard, list[ray.ObjectRef]]]:
        """Each shard with its parcels. A function that shards share is stowed once."""
        shards = self._shards(self._schema) if callable(self._shards) else self._shards
        common = stow((shared_desk(), self._schema))
        functions = {id(shard.run): (shard.run, shard.one_by_one) for shard in shards}
        stowed = {key: stow(pair) for key, pair in functions.items()}
        return [(shard, [common, stowed[id(shard.run)], *shard.inputs]) for shard in shards]

    def get_name(self) -> str:
        return self._name

    def estimate_inmemory_data_size(self) -> int | None:
        return sum(shard.nbytes or 0 for shard, _ in self.packed) or None

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ReadTask]:
        execution = uuid.uuid4().hex
        return [
            _Task(
                entry_point((execution, index), shard.name or f"Shard {index} of {self._name}", parcels),
                BlockMetadata(
                    num_rows=shard.rows, size_bytes=shard.nbytes, input_files=None, exec_stats=None
                ),
                self._schema,
                per_task_row_limit,
            )
            for index, (shard, parcels) in enumerate(self.packed)
        ]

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
        vars(clone).pop("packed", None)
        # A block of no columns has no rows either, which would make count() 0.
        clone._schema = pa.schema(
            [self._schema.field(name) for name in projection_map or self._schema.names[:1]]
        )
        clone._is_projected = True
        return clone


class _Task(ReadTask):
    def __reduce__(self) -> tuple:
        """Travel without the schema, whose types a worker that lacks rayimg could not unpickle."""
        return ReadTask, (self.read_fn, self.metadata, None, self.per_task_row_limit)
