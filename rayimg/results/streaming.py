"""Even out the batches of `stream`, and stop a `read` that would outgrow this machine's memory."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from rayimg.errors import MachineError
from rayimg.job import Job
from rayimg.sources.streams import as_stream

_CHECK_EVERY = 64 << 20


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


def within_memory(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Pass batches on to a caller who keeps them all, and raise before the system would kill it."""
    held = checked = 0
    for batch in batches:
        yield batch
        held += (size := batch.get_total_buffer_size())
        if held - checked > _CHECK_EVERY:
            checked = held
            if free_bytes() < 2 * min(size, 256 << 20) + _CHECK_EVERY:
                raise MachineError(
                    f"This machine is out of memory after {held / 1e9:.1f} GB of rows. Use rayimg.stream, "
                    "which holds one batch at a time, or read with a smaller `size`."
                )


def free_bytes() -> float:
    """Measure what Linux and the container leave free, cached files included. Elsewhere it is infinite."""
    free = float("inf")
    with suppress(OSError):
        kilobytes = re.findall(r"^(?:MemAvailable|SwapFree): +(\d+)", Path("/proc/meminfo").read_text(), re.M)
        free = 1024 * sum(map(int, kilobytes)) or free
    with suppress(OSError, ValueError):  # no cgroup, or a limit of "max"
        group = Path("/sys/fs/cgroup")
        used = re.findall(r"^(?:anon|shmem) (\d+)", (group / "memory.stat").read_text(), re.M)
        free = min(free, int((group / "memory.max").read_text()) - sum(map(int, used)))
    return free
