"""Running a job on Ray: the driver lists and cuts shards, and each worker reads its shards."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rayimg.core.partitioning import ROW_BYTES, Costs, estimate, even_cuts, header_costs
from rayimg.core.policy import ErrorPolicy
from rayimg.core.samples import SampleTable
from rayimg.core.spec import Spec
from rayimg.core.steps import Result
from rayimg.errors import Error, redact
from rayimg.job import LocalEngine, local_storage, prepare, record_batches
from rayimg.options import Options, ReadOn, Source
from rayimg.ray import dataset as engine
from rayimg.ray.access import Access
from rayimg.ray.cluster import WorkerPlan, may_grow, node_cpus, plan_workers
from rayimg.ray.replay import ReplayPolicy, failing_again
from rayimg.ray.retries import Outcomes
from rayimg.ray.start import warm_up, warm_up_nodes
from rayimg.sources.archives.compressed_tar import MemberLoader, between_archives
from rayimg.sources.entries import Entries, Entry
from rayimg.sources.storage.storage import Storage
from rayimg.sources.tables.rows import RowPlaces
from rayimg.table.image import pixel_bytes
from rayimg.threads import WAITING_THREADS, Pool

_WORTH_AN_ACTOR = 24 << 30  # of work for each CPU: half a minute, against some seconds to start one
_WORTH_THE_CLUSTER = 1000  # headers, on a single machine
_WORTH_THE_NODES = 32  # files to map, where there are several nodes
_BATCH_ROWS = 4096
_BLOCK_MARGIN = 1.25  # Ray joins blocks that are under its target, and cuts those past 1.5 times it


def load_on_ray(
    source: Source, options: Options, actors: int | None, read_on: ReadOn | None
) -> engine.Dataset:
    warm_up(__name__)
    job = prepare(source, options, _RayEngine(options, read_on))
    costs = estimate(job.samples, job.spec, local_storage(options))
    engine.connect()
    warm_up(__name__)
    access, nodes = Access(job.samples.files(), options, read_on, costs.large_file), node_cpus()
    # Headers are parsed under the GIL, so they want a process a CPU, not threads.
    repays_actors = bool(job.spec.products) and costs.work.sum() > _WORTH_AN_ACTOR * sum(nodes)
    threads = options.threads or (None if job.spec.products else 1)
    workers = plan_workers(nodes, actors, threads, repays_actors, may_grow())
    parts = _parts(job.samples, job.spec, costs, workers, options)
    # Fewer shards than CPUs, such as one large volume, may use those that would idle.
    spare = min(sum(nodes) // max(1, len(parts)), *nodes, 8)
    spec = replace(job.spec, threads=options.threads or max(workers.threads, spare))

    def shards(schema: pa.Schema) -> list[engine.Shard]:
        return _shards(parts, _ShardReader(spec.only(schema.names), access, _block_bytes()))

    return engine.dataset(shards, spec.schema, "Images", workers=workers, progress=options.progress)


class _RayEngine(LocalEngine):
    def __init__(self, options: Options, read_on: ReadOn | None) -> None:
        super().__init__(options)
        self._read_on = read_on

    def read(self, table: SampleTable, spec: Spec) -> pa.Table:
        options, read_on = self.options, self._read_on
        engine.connect()
        nodes = node_cpus()
        if len(nodes) <= 1 and len(table) < _WORTH_THE_CLUSTER:
            return super().read(table, spec)
        workers = plan_workers(nodes, None, options.threads or 1, repays_actors=False, may_grow=may_grow())
        access = Access(table.files(), options, read_on)
        reader = _ShardReader(replace(spec, threads=workers.threads), access, _block_bytes(), warns=False)
        shards = _shards(_parts(table, spec, header_costs(len(table)), workers, options), reader)
        if len(shards) < len(nodes):
            warm_up_nodes(__name__)
        rows = engine.dataset(shards, spec.schema, "Headers", workers=workers, progress=options.progress)
        return pa.concat_tables([spec.schema.empty_table(), *engine.blocks(rows)])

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
    return Entries.of([Entry(location, location) for location in locations])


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


def _block_bytes() -> int:
    return int(engine.block_bytes() * _BLOCK_MARGIN)


class _Part(NamedTuple):
    samples: engine.ObjectRef
    name: str
    rows: int
    nbytes: int  # an estimate


def _parts(
    table: SampleTable, spec: Spec, costs: Costs, workers: WorkerPlan, options: Options
) -> list[_Part]:
    if not len(table):
        return []
    files, is_uncertain = table.files(), any(product.is_unbounded for product in spec.products)
    cuts = even_cuts(costs, workers.slots, _block_bytes(), is_uncertain, files.has_urls, workers.future_slots)
    if len(images := table.inputs["image"].files) == len(table) and images.has_cells:
        cuts = RowPlaces(images).aligned(cuts)
    whole_archives = between_archives(files, cuts, 2 * workers.slots) if len(files) == len(table) else None
    members = MemberLoader(files, local_storage(options), options.max_image_bytes)
    parts = []
    for start, stop in pairwise(whole_archives or cuts):
        part = table.take(np.arange(start, stop))
        if not whole_archives:  # or every worker would inflate a compressed tar from its start
            part = part.map_files(members.loaded)
        parts.append(_Part(engine.put(part), _name(part), len(part), int(costs.nbytes[start:stop].sum())))
    return parts


def _name(part: SampleTable) -> str:
    first, last = (redact(part.name_of(index)) for index in (0, len(part) - 1))
    return first if len(part) == 1 else f"The {len(part):,} files from {first} to {last}"


@dataclass(frozen=True)
class _ShardReader:
    """What a worker does with its samples."""

    spec: Spec
    access: Access
    block_bytes: int
    warns: bool = True
    job: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self, part: SampleTable, number: int, earlier: Outcomes) -> Iterator[pa.Table]:
        policy = ReplayPolicy(part, self.spec.on_error, earlier)
        batches = self._batches(failing_again(part, earlier), self.access.storage(part.files()), policy)
        yield from steady_blocks(batches, pixel_bytes, self.block_bytes)
        if self.warns:
            engine.post(f"{self.job}/{number:09}", policy.notices())

    def one_by_one(self, part: SampleTable, number: int) -> Iterator[str]:
        storage = self.access.storage(part.files())
        members = MemberLoader(part.files(), storage, self.spec.codec.max_bytes)
        for index in range(len(part)):
            single = part.take(np.array([index])).map_files(members.loaded)
            yield _name(single)
            list(self._batches(single, storage, ErrorPolicy(single, "record")))

    def _batches(self, part: SampleTable, storage: Storage, policy: ErrorPolicy) -> Iterator[pa.RecordBatch]:
        return record_batches(part, self.spec, storage, policy, _BATCH_ROWS, most_bytes=self.block_bytes)


def _shards(parts: list[_Part], reader: _ShardReader) -> list[engine.Shard]:
    has_pixels = any(column.needs for column in reader.spec.columns)
    return [
        engine.Shard(
            reader,
            None,
            nbytes if has_pixels else ROW_BYTES * rows,
            name,
            (part, number),
            reader.one_by_one,
            replays=True,
        )
        for number, (part, name, rows, nbytes) in enumerate(parts)
    ]


def steady_blocks(
    batches: Iterable[pa.RecordBatch], row_bytes: Callable[[pa.RecordBatch], np.ndarray], limit: int
) -> Iterator[pa.Table]:
    """Blocks whose ends follow from the rows alone, however the batches fell.

    After a fault Ray runs the shard again, perhaps on a node that fetches in another way, and drops as many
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
