"""Running a job on Ray: the driver lists and cuts shards, and workers call the shard function."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from ray.data import Dataset

from rayimg.engines import ray as engine
from rayimg.engines.threads import Pool
from rayimg.errors import NotAnImage, log
from rayimg.options import Options
from rayimg.pipeline.job import facts_here, prepare
from rayimg.pipeline.rows import read_headers
from rayimg.pipeline.shard import read_shard
from rayimg.pipeline.tally import Tally
from rayimg.sources.lister import no_images
from rayimg.sources.listing import Listing
from rayimg.sources.storage import Storage

_SHARD_BYTES = 768 << 20
_SHARD_ROWS = 4096
_BATCH_ROWS = 1024
_WORTH_AN_ACTOR = 4 << 30


def load_on_ray(source: Any, options: Options, actors: int | None, read_on: str | None) -> Dataset:
    job = prepare(source, options, facts_here)
    row_bytes = _row_bytes(job.listing, job.options)
    engine.connect()
    crew = engine.choose_crew(actors, options.threads, row_bytes * len(job.listing) > _WORTH_AN_ACTOR)
    options = replace(job.options, threads=crew.threads)
    rows = max(
        1,
        min(
            _SHARD_ROWS,
            _SHARD_BYTES // row_bytes,
            -(-len(job.listing) // (2 * sum(engine.node_cpus() or [1]))),
        ),
    )
    cuts = [*range(0, len(job.listing), rows), len(job.listing)]
    parts = [job.listing.cut(start, stop) for start, stop in pairwise(cuts)]
    most_bytes = engine.block_bytes()

    def shards(schema: pa.Schema) -> list[engine.Shard]:
        narrowed = _only_for(schema, options)
        size = row_bytes if narrowed.pixels != "none" else 200
        return [
            engine.Shard(partial(_run, part, narrowed, schema, most_bytes), None, size * len(part))
            for part in parts
        ]

    return engine.dataset(shards, job.schema, "Images", crew=crew, progress=options.progress)


def _run(listing: Listing, options: Options, schema: pa.Schema, most_bytes: int) -> Iterator[pa.RecordBatch]:
    tally = Tally(listing, options.on_error)
    yield from read_shard(
        listing, options, schema, Storage(options.storage_options), tally, _BATCH_ROWS, most_bytes // 3
    )
    tally.report(log.warning)


def _only_for(schema: pa.Schema, options: Options) -> Options:
    """The options less any work that neither the columns in `schema` nor the choice of rows depends on."""
    needs_faults = options.on_error == "skip" or (options.on_error == "record" and "error" in schema.names)
    if needs_faults:
        return options
    is_kept = {"decoded": "image", "encoded": "bytes", "none": None}[options.pixels] in schema.names
    hashes = tuple(name for name in options.hashes if name in schema.names)
    return replace(options, pixels=options.pixels if is_kept else "none", hashes=hashes)


def _row_bytes(listing: Listing, options: Options) -> int:
    """About how many bytes a row decodes to, from its first few images."""
    sizes: list[int] = []
    files = listing.files()
    with Pool(options.threads) as pool:
        for rows in read_headers(
            files,
            replace(options, pixels="none", verify=False, hashes=()),
            Storage(options.storage_options),
            pool,
        ):
            sizes += [
                row.header.nbytes if row.header else 1
                for row in rows
                if not isinstance(row.error, NotAnImage)
            ]
            if sizes:
                return max(1, int(np.mean(sizes) * len(files) / len(listing)))
    raise no_images(listing.source)
