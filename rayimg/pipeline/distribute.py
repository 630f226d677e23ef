"""Running a job on Ray: the driver lists and cuts shards, and workers call the shard function."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.engines import ray as engine
from rayimg.engines.ray_cluster import Crew, choose_crew, node_cpus
from rayimg.errors import log, redact
from rayimg.options import Options
from rayimg.pipeline.access import Access
from rayimg.pipeline.costs import Costs, estimate, even_cuts, header_costs
from rayimg.pipeline.job import facts_here, prepare
from rayimg.pipeline.shard import read_shard
from rayimg.pipeline.tally import Tally
from rayimg.sources.listing import Listing
from rayimg.sources.opening import has_urls
from rayimg.sources.packed import between_archives, with_members
from rayimg.sources.storage import Storage
from rayimg.table.schema import GEOMETRY

_WORTH_AN_ACTOR = 24 << 30  # of work for each CPU: half a minute, against some seconds to start one
_WORTH_A_HEADER_PASS = 1000  # files, on a single machine
_BATCH_ROWS = 4096
_BLOCK_MARGIN = 1.25  # Ray joins blocks that are under its target, and cuts those past 1.5 times it


def load_on_ray(source: Any, options: Options, actors: int | None, read_on: str | None) -> engine.Dataset:
    job = prepare(source, options, partial(_facts, read_on))
    costs = estimate(job.listing, job.options)
    engine.connect()
    access, nodes = Access(job.listing, options, read_on, costs.large_file), node_cpus()
    # Headers are parsed under the GIL, so they want a process a CPU, not threads.
    repays_actors = options.reads_whole_files and costs.work.sum() > _WORTH_AN_ACTOR * sum(nodes)
    threads = options.threads or (None if options.reads_whole_files else 1)
    crew = choose_crew(nodes, actors, threads, repays_actors)
    parts = _parts(job.listing, costs, crew, options)
    # Fewer shards than CPUs, such as one large volume, may use those that would idle.
    spare = min(sum(nodes) // len(parts), min(nodes), 8)
    options = replace(job.options, threads=options.threads or max(crew.threads, spare))
    block_bytes = int(engine.block_bytes() * _BLOCK_MARGIN)

    def shards(schema: pa.Schema) -> list[engine.Shard]:
        reader = _Reader(_only_for(schema, options), schema, access, block_bytes)
        has_pixels = reader.pixel_column is not None
        return [
            engine.Shard(reader, None, nbytes if has_pixels else 200 * rows, name, (part,), reader.one_by_one)
            for part, name, rows, nbytes in parts
        ]

    return engine.dataset(shards, job.schema, "Images", crew=crew, progress=options.progress)


def _parts(listing: Listing, costs: Costs, crew: Crew, options: Options) -> list[tuple[Any, str, int, int]]:
    """For each shard: its stowed listing, a name, and its rows and likely bytes."""
    block_bytes = int(engine.block_bytes() * _BLOCK_MARGIN)
    cuts = even_cuts(costs, crew.slots, block_bytes, options.transform is not None, has_urls(listing.files()))
    whole_archives = between_archives(listing, cuts, least=2 * crew.slots)
    spans = list(pairwise(whole_archives or cuts))
    parts: Iterable[Listing] = (listing.cut(start, stop) for start, stop in spans)
    if not whole_archives:
        parts = with_members(listing, parts, Storage(options.storage_options), options.max_image_bytes)
    return [
        (engine.stow(part), _name(part), len(part), int(costs.nbytes[start:stop].sum()))
        for part, (start, stop) in zip(parts, spans, strict=True)
    ]


def _name(part: Listing) -> str:
    first, last = (redact(part.rows["path"][index].as_py()) for index in (0, len(part) - 1))
    return first if len(part) == 1 else f"The {len(part):,} files from {first} to {last}"


def _only_for(schema: pa.Schema, options: Options) -> Options:
    """The options less any work that neither the columns in `schema` nor the choice of rows depends on."""
    needs_faults = options.on_error == "skip" or (options.on_error == "record" and "error" in schema.names)
    needs_shapes = options.transform and {*GEOMETRY, "positions"} & set(schema.names)
    if needs_faults or needs_shapes:
        return options
    is_kept = {"decoded": "image", "encoded": "bytes", "none": None}[options.pixels] in schema.names
    hashes = tuple(name for name in options.hashes if name in schema.names)
    return replace(options, pixels=options.pixels if is_kept else "none", hashes=hashes)


@dataclass(frozen=True)
class _Reader:
    """What a worker does with its part of the listing."""

    options: Options
    schema: pa.Schema
    access: Access
    block_bytes: int

    @property
    def pixel_column(self) -> str | None:
        name = {"decoded": "image", "encoded": "bytes"}.get(self.options.pixels)
        return name if name in self.schema.names else None

    def __call__(self, part: Listing) -> Iterator[pa.Table]:
        tally = Tally(part, self.options.on_error)
        batches = self._batches(part, self.access.storage(part), tally)
        yield from steady_blocks(batches, self._row_bytes, self.block_bytes)
        tally.report(log.warning)

    def one_by_one(self, part: Listing) -> Iterator[str]:
        storage = self.access.storage(part)
        singles = (part.cut(index, index + 1) for index in range(len(part)))
        for single in with_members(part, singles, storage, self.options.max_image_bytes):
            yield _name(single)
            list(self._batches(single, storage, Tally(single, "record")))

    def _batches(self, part: Listing, storage: Storage, tally: Tally) -> Iterator[pa.RecordBatch]:
        return read_shard(part, self.options, self.schema, storage, tally, _BATCH_ROWS, self.block_bytes)

    def _row_bytes(self, batch: pa.RecordBatch) -> np.ndarray:
        if self.pixel_column is None:
            return np.zeros(len(batch), np.int64)
        column = batch[self.pixel_column]
        data = column.storage.field("data") if self.pixel_column == "image" else column
        return pc.binary_length(data).fill_null(0).to_numpy()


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


def _facts(read_on: str | None, listing: Listing, options: Options) -> Iterable[pa.RecordBatch]:
    """The header pass that finds the series."""
    from rayimg.pipeline.series import FACTS

    engine.connect()
    nodes = node_cpus()
    if len(nodes) == 1 and len(listing) < _WORTH_A_HEADER_PASS:
        return facts_here(listing, options)
    crew = choose_crew(nodes, None, options.threads or 1, repays_actors=False)
    options = replace(options, threads=crew.threads, transform=None)
    run = partial(_read_facts, options, Access(listing, options, read_on))
    parts = _parts(replace(listing, carried=None), header_costs(listing), crew, options)
    shards = [engine.Shard(run, rows, nbytes, name, (part,)) for part, name, rows, nbytes in parts]
    facts = engine.dataset(shards, FACTS, "Headers", crew=crew, progress=options.progress)
    return [batch for block in engine.blocks(facts) for batch in block.to_batches()]


def _read_facts(options: Options, access: Access, part: Listing) -> Iterator[pa.Table]:
    from rayimg.pipeline.series import FACTS, read_facts

    yield pa.Table.from_batches(read_facts(part, options, access.storage(part)), FACTS)
