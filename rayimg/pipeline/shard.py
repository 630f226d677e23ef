"""The one function that turns a listing, or a shard of it, into record batches. Both engines call it."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing

import pyarrow as pa

from rayimg.engines.threads import Pool
from rayimg.options import Options
from rayimg.pipeline.batch import Batch
from rayimg.pipeline.rows import Row, read_headers
from rayimg.pipeline.tally import Tally
from rayimg.sources.listing import Listing
from rayimg.sources.storage import Storage


def read_shard(
    listing: Listing,
    options: Options,
    schema: pa.Schema,
    storage: Storage,
    tally: Tally,
    batch_rows: int,
    batch_bytes: int,
    advance: Callable[[int], object] = lambda files: None,
) -> Iterator[pa.RecordBatch]:
    """Batches of at most `batch_rows` rows, and at most `batch_bytes` unless one row is larger."""
    with (
        Pool(options.threads) as pool,
        closing(read_headers(listing.files(), options, storage, pool)) as files,
    ):
        runs: Iterator[list[Row]] = files
        if listing.has_series:
            from rayimg.pipeline.series import join_slices

            runs = join_slices(files, listing, options)
        done = 0
        groups = _groups(map(tally.images, runs), options, batch_rows, batch_bytes)
        for batch in _in_flight((Batch(rows, options, pool) for rows in groups), pool.threads):
            batch.wait()
            advance(batch.rows[-1].index + 1 - done)
            done = batch.rows[-1].index + 1
            if rows := tally.settle(batch.rows):
                yield batch.record_batch(rows, listing, schema)
            del batch  # or its buffer would be held while the next is allocated


def _groups(
    runs: Iterator[list[Row]], options: Options, most_rows: int, most_bytes: int
) -> Iterator[list[Row]]:
    """A group weighs the bytes that it holds: the files as far as fetched, and the result."""
    is_decoded, is_encoded = options.pixels == "decoded", options.pixels == "encoded"
    group: list[Row] = []
    weight = 0
    for run in runs:
        for row in run:
            held = 0
            if row.file is not None:
                held = sum(len(part.file.head) for part in row.slices) if row.slices else len(row.file.head)
                result = row.plan.nbytes if is_decoded else row.size * is_encoded
                if result > held:
                    held = result
            if weight + held > most_bytes and group:
                yield group
                group, weight = [], 0
            group.append(row)
            weight += held
            if len(group) == most_rows:
                yield group
                group, weight = [], 0
    if group:
        yield group


def _in_flight(batches: Iterator[Batch], threads: int) -> Iterator[Batch]:
    """Each batch, once those behind it hold enough work to keep every thread busy meanwhile."""
    waiting: deque[Batch] = deque()
    runs = 0
    for batch in batches:
        waiting.append(batch)
        runs += len(batch.runs)
        del batch
        while waiting and (
            not waiting[0].runs or (len(waiting) > 1 and runs - len(waiting[0].runs) >= threads)
        ):
            runs -= len(waiting[0].runs)
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
