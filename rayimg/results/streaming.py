"""What `stream` adds to a job's batches: an even size."""

from collections.abc import Iterator

import pyarrow as pa

from rayimg.job import Job
from rayimg.sources.streams import as_stream


def stream_of(job: Job, rows: int, most_bytes: int) -> pa.RecordBatchReader:
    return as_stream(job.spec.schema, lambda: even_out(job.run(rows), rows, most_bytes))


def even_out(batches: Iterator[pa.RecordBatch], rows: int, most_bytes: int) -> Iterator[pa.RecordBatch]:
    """Top short batches up to `rows` rows, unless they are large in bytes. Full ones pass uncopied."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        # Only a `transform` whose results suddenly grow makes a batch much too large.
        most_rows = (
            max(1, len(batch) * most_bytes // size) if (size := batch.nbytes) > 1.25 * most_bytes else rows
        )
        while len(batch):
            room = min(most_rows, rows - sum(map(len, held)))
            held.append(batch.slice(0, room))
            batch = batch.slice(len(held[-1]))
            if len(held[-1]) == room or 2 * sum(part.nbytes for part in held) > most_bytes:
                yield held.pop() if len(held) == 1 else pa.concat_batches(held)
                held = []
        del batch
    if held:
        yield pa.concat_batches(held) if len(held) > 1 else held[0]
