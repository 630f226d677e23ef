"""Running a job on Ray: the driver lists and cuts partitions, and each worker reads its partitions."""

import secrets
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rayimg.core.deferred import Expand, Stretch
from rayimg.core.partitioning import (
    ROW_BYTES,
    Costs,
    Partition,
    Streamed,
    Tabulate,
    Workers,
    estimate,
    header_costs,
    listed_partitions,
)
from rayimg.core.policy import ErrorPolicy
from rayimg.core.reading import record_batches
from rayimg.core.samples import SampleTable
from rayimg.core.spec import Spec
from rayimg.core.steps import Result, Survey
from rayimg.core.streamed import Run, partitions, row_costs
from rayimg.errors import Error, redact
from rayimg.job import Job, LocalEngine, Source, local_storage, prepare
from rayimg.options import Options
from rayimg.ray import dataset as engine
from rayimg.ray.access import Access, ReadOn
from rayimg.ray.cluster import WorkerPlan, may_grow, node_cpus, plan_workers
from rayimg.ray.replay import ReplayPolicy
from rayimg.ray.retries import Outcomes
from rayimg.ray.start import warm_up, warm_up_nodes
from rayimg.sources.archives.compressed_tar import MemberLoader
from rayimg.sources.entries import Entries, FileEntry
from rayimg.sources.storage.storage import Storage
from rayimg.table.image import pixel_bytes
from rayimg.threads import WAITING_THREADS, Pool

_WORTH_AN_ACTOR = 24 << 30  # of work for each CPU: half a minute, against some seconds to start one
_WORTH_THE_CLUSTER = 1000  # headers, on a single machine
_WORTH_THE_NODES = 32  # files to map, where there are several nodes
_BATCH_ROWS = 4096
_BLOCK_MARGIN = 1.25  # Ray joins blocks that are under its target, and cuts those past 1.5 times it


_Part = Partition | Run | Stretch


def load_on_ray(
    source: Source, options: Options, actors: int | None, read_on: ReadOn | None
) -> engine.Dataset:
    warm_up(__name__)
    job = prepare(source, options, _RayEngine(options, read_on))
    source_parts, named = job.streamed and job.streamed.parts, Entries.of([])
    if job.streamed:
        costs, named = row_costs(job.streamed, job.spec, job.storage())
        files = job.streamed.parts.files
    elif job.deferred:
        costs, files = job.deferred.costs(job.spec, job.storage()), job.samples.files()
    else:
        costs, files = estimate(job.samples, job.spec, job.storage()), job.samples.files()
    work = costs.work.sum() * (source_parts.rows.sum() if source_parts else 1)
    engine.connect()
    warm_up(__name__)
    access, nodes = Access(files, options, read_on, costs.large_file), node_cpus()
    # Headers are parsed under the GIL, so they want a process a CPU, not threads.
    repays_actors = bool(job.spec.products) and work > _WORTH_AN_ACTOR * sum(nodes)
    # A streamed job's tasks are long already, and Ray fuses only tasks with the next step. From actors
    # every block of pixels would pass the driver.
    repays_actors = repays_actors and not job.streamed
    threads = options.threads or (None if job.spec.products else 1)
    workers = plan_workers(nodes, actors, threads, repays_actors, may_grow())
    parts = _put(_partitions(job, costs, _sized(workers)))
    # Fewer partitions than CPUs, such as one large volume, may use those that would idle.
    spare = min(sum(nodes) // max(1, len(parts)), *nodes, 8)
    spec = replace(job.spec, threads=options.threads or max(workers.threads, spare))

    def tasks(schema: pa.Schema, is_rerun: bool) -> list[engine.Task]:
        nonlocal parts
        if is_rerun:
            parts = _put(_partitions(job, costs, _sized(workers), secrets.randbits(63)))
        tabulate = job.streamed.tabulate if job.streamed else None
        expand = job.deferred.expand if job.deferred else None
        reader = _Reader(
            spec.only(schema.names), access, _sized(workers).block_bytes, tabulate, named, expand
        )
        has_pixels = any(column.needs for column in reader.spec.columns)
        return [
            engine.Task(
                reader,
                None,
                nbytes if has_pixels else ROW_BYTES * rows,
                name,
                (part, number),
                reader.one_by_one,
                True,
            )
            for number, (part, name, rows, nbytes) in enumerate(parts)
        ]

    return engine.dataset(
        tasks,
        spec.schema,
        "Images",
        workers=workers,
        progress=options.progress,
        varies=options.shuffle is True,
    )


def _partitions(job: Job, costs: Costs, workers: Workers, seed: int | None = None) -> Iterable[_Part]:
    """Cut the job, after shuffling it by any `seed`."""
    if job.streamed:
        streamed = job.streamed if seed is None else job.streamed.shuffled(seed)
        return partitions(streamed, costs, workers, job.storage())
    if job.deferred:
        return job.deferred.partitions(costs, workers)
    samples = job.samples
    if seed is not None:
        order = samples.permutation(seed)
        samples, costs = (
            samples.take(order),
            costs._replace(work=costs.work[order], nbytes=costs.nbytes[order]),
        )
    is_uncertain = any(product.is_unbounded for product in job.spec.products)
    return listed_partitions(samples, costs, workers, job.storage(), is_uncertain)


class _RayEngine(LocalEngine):
    def __init__(self, options: Options, read_on: ReadOn | None) -> None:
        super().__init__(options)
        self._read_on = read_on

    def survey(self, table: SampleTable, survey: Survey[Result]) -> list[Result]:
        options = self.options
        engine.connect()
        nodes = node_cpus()
        if len(nodes) <= 1 and len(table) < _WORTH_THE_CLUSTER:
            return super().survey(table, survey)
        workers = plan_workers(nodes, None, options.threads or 1, repays_actors=False, may_grow=may_grow())
        surveyor = _Surveyor(survey, Access(table.files(), options, self._read_on), workers.threads)
        parts = _put(
            listed_partitions(table, header_costs(len(table)), _sized(workers), local_storage(options))
        )
        if len(parts) < len(nodes):
            warm_up_nodes(__name__)
        tasks = [
            engine.Task(surveyor, 1, None, name, (part,), surveyor.one_by_one) for part, name, *_ in parts
        ]
        return list(chain.from_iterable(engine.results(tasks, "Headers", workers, options.progress)))

    def map(self, function: Callable[[Storage, str], Result], locations: Sequence[str]) -> Iterator[Result]:
        if len(locations) >= _WORTH_THE_NODES:
            engine.connect()
            nodes = node_cpus()
            if len(nodes) > 1 or len(locations) >= _WORTH_THE_CLUSTER:
                return self._map_on_workers(function, locations, nodes)
        return super().map(function, locations)

    def _map_on_workers(
        self, function: Callable[[Storage, str], Result], locations: Sequence[str], nodes: list[int]
    ) -> Iterator[Result]:
        workers = plan_workers(nodes, None, None, repays_actors=False, may_grow=may_grow())
        access = Access(_entries(locations), self.options, self._read_on)
        step = -(-len(locations) // max(4 * workers.slots, workers.future_slots))
        runs = [list(locations[start : start + step]) for start in range(0, len(locations), step)]
        each = partial(_map_locations, function, access, workers.threads)
        for results in engine.map_items(each, runs, "Files", workers, self.options.progress):
            for result in results:
                if isinstance(result, _Refusal):
                    raise result.error
                yield result


class _Refusal(NamedTuple):
    """Travels as a result, so that the caller gets the very error, at its place in the order."""

    error: Error | OSError


def _entries(locations: Sequence[str]) -> Entries:
    return Entries.of([FileEntry(location, location) for location in locations])


def _map_locations(
    function: Callable[[Storage, str], Result], access: Access, threads: int, locations: list[str]
) -> list[Result | _Refusal]:
    files = _entries(locations)
    storage = access.storage(files)

    def attempt(location: str) -> Result | _Refusal:
        try:
            return function(storage, location)
        except (Error, OSError) as error:
            return _Refusal(error)

    with Pool(WAITING_THREADS if files.has_urls else threads) as pool:
        return list(pool.map(attempt, locations))


def _sized(workers: WorkerPlan) -> Workers:
    return Workers(workers.slots, workers.future_slots, int(engine.block_bytes() * _BLOCK_MARGIN))


def _put(partitions: Iterable[_Part]) -> list[tuple[engine.ObjectRef, str, int, int]]:
    """Move each partition to the object store, and keep only its name and size here."""
    return [(engine.put(one), one.name, one.rows, one.nbytes) for one in partitions]


def _singly(tables: Iterable[SampleTable], storage: Storage) -> Iterator[SampleTable]:
    for table in tables:
        members = MemberLoader(table.files(), storage, storage.max_bytes)
        yield from (table.take(np.array([index])).map_files(members.loaded) for index in range(len(table)))


@dataclass(frozen=True)
class _Surveyor:
    survey: Survey
    access: Access
    threads: int

    def __call__(self, partition: Partition) -> list[pa.Table]:
        storage = self.access.storage(partition.files())
        found = [
            one
            for table in partition.tables(storage)
            for one in self.survey.run(table, storage, self.threads)
        ]
        return [engine.packed(found)]

    def one_by_one(self, partition: Partition) -> Iterator[str]:
        storage = self.access.storage(partition.files())
        for single in _singly(partition.tables(storage), storage):
            yield redact(single.name_of(0))
            list(self.survey.run(single, storage, 1))


@dataclass(frozen=True)
class _Reader:
    """What a worker does with a partition."""

    spec: Spec
    access: Access
    block_bytes: int
    tabulate: Tabulate | None = None  # of a streamed job
    named: Entries = field(default_factory=lambda: Entries.of([]))  # some of the files that its parts name
    expand: Expand | None = None  # of a deferred job
    job: str = field(default_factory=lambda: uuid.uuid4().hex)

    def _open(self, partition: _Part) -> tuple[Iterator[SampleTable], Storage]:
        if isinstance(partition, Partition):
            storage = self.access.storage(partition.files())
            return partition.tables(storage), storage
        if isinstance(partition, Stretch):
            assert self.expand
            storage = self.access.storage(partition.files())
            return partition.tables(self.expand, storage), storage
        assert self.tabulate
        storage = self.access.storage(Entries.concat([partition.parts.files, self.named]))
        streamed = Streamed(partition.parts, self.tabulate, partition.seed, partition.skip)
        return streamed.tables(storage, _BATCH_ROWS), storage

    def __call__(self, partition: _Part, number: int, earlier: Outcomes) -> Iterator[pa.Table]:
        policy, (tables, storage) = ReplayPolicy(self.spec.on_error, earlier), self._open(partition)
        batches = self._batches(policy.as_before(tables), storage, policy)
        yield from steady_blocks(batches, pixel_bytes, self.block_bytes)
        engine.post(f"{self.job}/{number:09}", policy.notices())

    def one_by_one(self, partition: _Part, number: int) -> Iterator[str]:
        tables, storage = self._open(partition)
        for single in _singly(tables, storage):
            yield redact(single.name_of(0))
            list(self._batches([single], storage, ErrorPolicy("record")))

    def _batches(
        self, tables: Iterable[SampleTable], storage: Storage, policy: ErrorPolicy
    ) -> Iterator[pa.RecordBatch]:
        return record_batches(tables, self.spec, storage, policy, _BATCH_ROWS, most_bytes=self.block_bytes)


def steady_blocks(
    batches: Iterable[pa.RecordBatch], row_bytes: Callable[[pa.RecordBatch], np.ndarray], limit: int
) -> Iterator[pa.Table]:
    """Blocks whose ends follow from the rows alone, however the batches fell.

    After a fault Ray runs the task again, perhaps on a node that fetches in another way, and drops as many
    blocks as it already has. Were the ends to move, rows would be lost or repeated.
    """
    held: list[pa.RecordBatch] = []
    weight = 0
    for batch in batches:
        sizes = row_bytes(batch)
        # A block ends where one more such row would not fit, which is also where a batch usually ends.
        while len(full := np.flatnonzero(weight + np.cumsum(sizes) + sizes > limit)):
            stop = int(full[0]) + 1
            yield pa.Table.from_batches([*held, batch.slice(0, stop)])
            batch, sizes, held, weight = batch.slice(stop), sizes[stop:], [], 0
        if len(batch):
            held.append(batch)
            weight += int(sizes.sum())
        del batch
    if held:
        yield pa.Table.from_batches(held)
