"""Stopping a `read` that would outgrow this machine, before the system kills the process without a word."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from rayimg.errors import MachineError

_CHECK_EVERY = 64 << 20


def within_memory(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """`batches`, for a caller who keeps them all."""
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
    """What Linux and the container's limit leave, counting cached files as free. Elsewhere it is unknown."""
    free = float("inf")
    with suppress(OSError):
        kilobytes = re.findall(r"^(?:MemAvailable|SwapFree): +(\d+)", Path("/proc/meminfo").read_text(), re.M)
        free = 1024 * sum(map(int, kilobytes)) or free
    with suppress(OSError, ValueError):  # no cgroup, or a limit of "max"
        group = Path("/sys/fs/cgroup")
        used = re.findall(r"^(?:anon|shmem) (\d+)", (group / "memory.stat").read_text(), re.M)
        free = min(free, int((group / "memory.max").read_text()) - sum(map(int, used)))
    return free
