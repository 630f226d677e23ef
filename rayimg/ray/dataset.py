"""Runs tasks as a lazy Ray Dataset. Ray keeps the scheduling, retries, back-pressure and spilling."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import ray
from ray import ObjectRef
from ray.data import ActorPoolStrategy, Dataset, Datasource, ReadTask, TaskPoolStrategy
from ray.data.block import BlockMetadata

from rayimg.errors import Error, describe
from rayimg.formats.registry import ADDED
from rayimg.ray.cluster import WorkerPlan, actor_cpus, block_bytes, connect, node_cpus, plan_workers
from rayimg.ray.reports import expect, is_watched, post, watch
from rayimg.ray.retries import Runs
from rayimg.ray.start import wait_until_warm
from rayimg.ray.worker import entry_point

__all__ = [
    "Dataset",
    "ObjectRef",
    "Task",
    "block_bytes",
    "blocks",
    "connect",
    "dataset",
    "each_block",
    "known_schema",
    "map_blocks",
    "map_items",
    "packed",
    "post",
    "put",
    "results",
    "unpacked",
]

_RESULTS = pa.schema({"result": pa.large_binary()})


@dataclass(frozen=True)
class Task:
    """`run` is called on a worker. Ray resumes it after a fault, so it must yield the same blocks again."""

    run: Callable[..., Iterable[pa.RecordBatch | pa.Table]]
    rows: int | None = None  # only if exact: Ray trusts it
    nbytes: int | None = None  # an estimate of what it yields
    name: str = ""  # for messages
    inputs: tuple[Any, ...] = ()  # the arguments of `run` and `one_by_one`; large ones come from `put`
    one_by_one: Callable[..., Iterable[str]] | None = None  # yields each item's name, then tries it alone
    replays: bool = False  # `run` also takes the `Outcomes` of earlier tries, and adds to them


Tasks = Sequence[Task] | Callable[[pa.Schema, bool], Sequence[Task]]


def put(value: object) -> ObjectRef:
    """Put `value` in the object store, where workers fetch it from and where it may spill to disk."""
    try:
        return ray.put(value)
    except TypeError as error:
        cause = describe(error.__cause__ or error)  # Ray's own message shows the values, secrets too
        raise Error(
            f"The job cannot be sent to the workers ({cause}). `transform` and storage_options must pickle."
        ) from None


def dataset(
    tasks: Tasks,
    schema: pa.Schema,
    name: str,
    actors: int | None = None,
    workers: WorkerPlan | None = None,
    progress: bool | None = None,
    varies: bool = False,
) -> Dataset:
    """The tasks' rows, in order. Given as a function, `tasks` learns which columns are wanted.

    If it `varies`, the function is called again for each run, and told so.
    """
    source = _Tasks(tasks, schema, name, varies)
    workers = workers or plan_workers(node_cpus(), actors, 1, repays_actors=False)
    count = len(source.sent)
    compute: Any = TaskPoolStrategy()
    if workers.actors and workers.grows:
        compute = ActorPoolStrategy(min_size=1, max_size=count, initial_size=min(workers.actors, count))
    elif workers.actors:
        compute = ActorPoolStrategy(size=workers.actors)
    result = ray.data.read_datasource(
        source, num_cpus=workers.cpus, compute=compute, override_num_blocks=count
    )
    result.context.execution_options.preserve_order = True
    result.context.target_max_block_size = block_bytes()
    watch(result.context)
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
        yield from map(packed, function(block))

    return _brought(images.map_batches(pack, batch_size=None, batch_format="pyarrow", zero_copy_batch=True))


def each_block(
    rows: Dataset,
    function: Callable[[pa.Table], Iterable[pa.Table]],
    name: str,
    actors: int | None,
    cpus: int,
) -> Dataset:
    """A lazy step that puts what `function` yields in each block's place, in order."""

    def step(block: pa.Table) -> Iterator[pa.Table]:
        yield from function(block)

    class Step:
        __call__ = staticmethod(step)

    step.__name__ = Step.__name__ = name
    reserved = actor_cpus(node_cpus(), actors, cpus) if actors else cpus
    result = rows.map_batches(
        Step if actors else step,
        compute=ActorPoolStrategy(size=actors) if actors else None,
        num_cpus=None if reserved == 1 else reserved,  # a setting would stop Ray from fusing it with a read
        batch_size=None,
        batch_format="pyarrow",
        zero_copy_batch=True,
    )
    result.context.execution_options.preserve_order = True
    watch(result.context)
    return result


def known_schema(rows: Dataset) -> pa.Schema | None:
    """None if only running the Dataset would tell."""
    schema = rows.schema(fetch_if_missing=False)
    return schema.base_schema if schema and isinstance(schema.base_schema, pa.Schema) else None


def map_items(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    name: str,
    workers: WorkerPlan,
    progress: bool | None,
) -> Iterator[Any]:
    """`function` of each item, as a task of its own, brought here in order."""

    def run(item: Any) -> list[pa.Table]:
        return [packed(function(item))]

    return results([Task(run, rows=1, inputs=(put(item),)) for item in items], name, workers, progress)


def results(tasks: Sequence[Task], name: str, workers: WorkerPlan, progress: bool | None) -> Iterator[Any]:
    """Bring here, in order, what tasks have `packed`."""
    return _brought(dataset(tasks, _RESULTS, name, workers=workers, progress=progress))


def packed(result: object) -> pa.Table:
    return pa.table([[ray.cloudpickle.dumps(result)]], schema=_RESULTS)


def _brought(results: Dataset) -> Iterator[Any]:
    return (result for block in blocks(results) for result in unpacked(block))


def unpacked(block: pa.Table) -> Iterator[Any]:
    for result in block["result"] if len(block) else ():
        yield ray.cloudpickle.loads(result.as_buffer())  # made by `packed`, never read from a file


class _Tasks(Datasource):
    def __init__(self, tasks: Tasks, schema: pa.Schema, name: str, varies: bool) -> None:
        super().__init__()
        self._tasks, self._schema, self._name = tasks, schema, name
        self._is_projected, self._varies, self._is_running = False, varies, False
        self.runs = Runs()

    @cached_property
    def sent(self) -> list[tuple[Task, list[ObjectRef]]]:
        """Each task with its object references. A function that tasks share is put once."""
        tasks = self._tasks(self._schema, self._is_running) if callable(self._tasks) else self._tasks
        tasks = tasks or [Task(tuple, rows=0)]  # Ray learns the schema from a task
        common = put(self._schema)
        functions = {id(task.run): (task.run, task.one_by_one, task.replays) for task in tasks}
        shared = {key: put((*pair, ADDED)) for key, pair in functions.items()}
        return [(task, [common, shared[id(task.run)], *task.inputs]) for task in tasks]

    def get_name(self) -> str:
        return self._name

    def estimate_inmemory_data_size(self) -> int | None:
        return sum(task.nbytes or 0 for task, _ in self.sent) or None

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ReadTask]:
        if data_context is not None:  # Ray is about to run the tasks, and not only to count them
            if self._varies:
                vars(self).pop("sent", None)
                self._is_running = True
            wait_until_warm()
            expect(self.runs.failure_key)
            if not is_watched(data_context):  # it is the context of the left side of a union, zip or join
                data_context.execution_options.preserve_order = True
        run = self.runs.new()
        return [
            _ReadTask(
                entry_point(
                    f"{run}/{index}",
                    self.runs.failure_key,
                    task.name or f"Task {index} of {self._name}",
                    refs,
                ),
                BlockMetadata(num_rows=task.rows, size_bytes=task.nbytes, input_files=None, exec_stats=None),
                self._schema,
                per_task_row_limit,
            )
            for index, (task, refs) in enumerate(self.sent)
        ]

    def supports_projection_pushdown(self) -> bool:
        return callable(self._tasks)

    def get_projection_map(self) -> dict[str, str] | None:
        return {name: name for name in self._schema.names} if self._is_projected else None

    def apply_projection(self, projection_map: dict[str, str] | None) -> _Tasks:
        if projection_map is None:
            return self
        if unknown := [name for name in projection_map if name not in self._schema.names]:
            raise Error(f"There is no column {unknown[0]!r}, only {', '.join(self._schema.names)}.")
        clone = copy.copy(self)
        vars(clone).pop("sent", None)
        # A block of no columns has no rows either, which would make count() 0.
        clone._schema = pa.schema(
            [self._schema.field(name) for name in projection_map or self._schema.names[:1]]
        )
        clone._is_projected = True
        return clone


class _ReadTask(ReadTask):
    def __reduce__(self) -> tuple:
        """Travel without the schema, whose types a worker that lacks rayimg could not unpickle."""
        return ReadTask, (self.read_fn, self.metadata, None, self.per_task_row_limit)
