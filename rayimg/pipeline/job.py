"""A job's preparation, and running it on threads in this process."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from rayimg.errors import warn
from rayimg.options import Options, with_series
from rayimg.pipeline.shard import read_shard
from rayimg.pipeline.tally import Tally
from rayimg.progress import progress_bar
from rayimg.sources.lister import list_source, no_images
from rayimg.sources.listing import Listing
from rayimg.sources.storage import Storage
from rayimg.table.schema import is_carried, table_schema

HeaderPass = Callable[[Listing, Options], Iterable[pa.RecordBatch]]
_BATCH_BYTES = 96 << 20
_ROW_BYTES = 384 << 10  # so that a larger batch_size may also hold more


@dataclass(frozen=True)
class Job:
    listing: Listing
    options: Options
    schema: pa.Schema


def facts_here(listing: Listing, options: Options) -> Iterator[pa.RecordBatch]:
    from rayimg.pipeline.series import read_facts

    with progress_bar(options.progress, len(listing), "headers") as advance:
        for batch in read_facts(listing, options, Storage(options.storage_options)):
            advance(len(batch))
            yield batch


def prepare(source: Any, options: Options, header_pass: HeaderPass = facts_here) -> Job:
    """List the source, find its series and shuffle it."""
    table_schema(options)  # a misspelt tag fails before the listing
    listing = list_source(source, options)
    if listing.has_series:
        options = with_series(options)
    elif options.series:
        from rayimg.pipeline.series import find_series

        listing = find_series(listing, header_pass(listing, options))
    schema = table_schema(options)
    if listing.carried is not None:
        fields = [field for field in listing.carried.schema if is_carried(field, schema)]
        carried = listing.carried.select([field.name for field in fields]) if fields else None
        listing, schema = replace(listing, carried=carried), pa.schema([*schema, *fields])
    if options.shuffle is not None:
        listing = listing.shuffled(options.shuffle)
    return Job(listing, options, schema)


def run_here(job: Job, batch_rows: int) -> Iterator[pa.RecordBatch]:
    listing, options = job.listing, job.options
    tally, storage = Tally(listing, options.on_error), Storage(options.storage_options)
    with progress_bar(options.progress, len(listing), "files") as advance:
        limits = batch_rows, batch_bytes(batch_rows)
        yield from read_shard(listing, options, job.schema, storage, tally, *limits, advance)
    if not tally.saw_images:
        raise no_images(listing.source)
    tally.report(warn)


def batch_bytes(rows: int) -> int:
    return max(_BATCH_BYTES, rows * _ROW_BYTES)


def even_out(batches: Iterator[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Top short batches up to `rows` rows, unless they are large in bytes. Full ones pass uncopied."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        while len(batch):
            room = rows - sum(map(len, held))
            held.append(batch.slice(0, room))
            batch = batch.slice(len(held[-1]))
            if len(held[-1]) == room or 2 * sum(part.nbytes for part in held) > batch_bytes(rows):
                yield held.pop() if len(held) == 1 else pa.concat_batches(held)
                held = []
        del batch
    if held:
        yield pa.concat_batches(held) if len(held) > 1 else held[0]
