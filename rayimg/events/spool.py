"""Put a stream of any length in time order, in bounded memory."""

import tempfile
from collections.abc import Iterator

import numpy as np

from rayimg.events.streams import is_sorted, join, ticks

RUN_BYTES = 1 << 23
BLOCK_BYTES = 1 << 16


class Spool:
    """Takes records in any order and gives them back sorted; equal times keep their order.

    Records wait in a nameless file, as blocks cut from sorted runs. Taking the blocks in order of their first
    times, no more than one block of each run is ever held back.
    """

    def __init__(self, folder: str, time_field: str) -> None:
        self.was_sorted = True
        self._field = time_field
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._run: list[np.ndarray] = []
        self._run_bytes = 0
        self._blocks: list[tuple[int, int, int]] = []  # first time, first row, rows
        self._rows = 0
        self._last_time: int | None = None

    def close(self) -> None:
        self._file.close()

    def add(self, records: np.ndarray) -> None:
        self._dtype = records.dtype
        self._run.append(records)
        self._run_bytes += records.nbytes + 256  # an array's own weight counts when each holds one sample
        if self._run_bytes >= RUN_BYTES:
            self._write_run()

    def in_order(self) -> Iterator[np.ndarray]:
        self._write_run()
        if not self.was_sorted:
            yield from self._merged()
            return
        step = max(1, RUN_BYTES // self._dtype.itemsize)
        for row in range(0, self._rows, step):
            yield self._read(row, min(step, self._rows - row))

    def _write_run(self) -> None:
        if not self._run:
            return
        records = join(self._run)
        self._run, self._run_bytes = [], 0
        times = records[self._field]
        if not is_sorted(times):
            self.was_sorted = False
            records = records.take(np.argsort(times, kind="stable"))
            times = records[self._field]
        if self._last_time is not None and times[0] < self._last_time:
            self.was_sorted = False
        self._last_time = times[-1]
        step = max(1, BLOCK_BYTES // records.itemsize)
        for row, first in zip(range(0, len(records), step), times[::step].tolist(), strict=True):
            self._blocks.append((first, self._rows + row, min(step, len(records) - row)))
        self._file.write(np.ascontiguousarray(records).view(np.uint8).data)
        self._rows += len(records)

    def _read(self, row: int, count: int) -> np.ndarray:
        records = np.empty(count, self._dtype)
        self._file.seek(row * records.itemsize)
        self._file.readinto(records.view(np.uint8).data)
        return records

    def _merged(self) -> Iterator[np.ndarray]:
        blocks = sorted(self._blocks)
        held, held_rows = np.empty(0, self._dtype), ticks([])
        step = max(1, RUN_BYTES // max(BLOCK_BYTES, self._dtype.itemsize))
        for start in range(0, len(blocks), step):
            batch = blocks[start : start + step]
            records = join([held, *(self._read(row, count) for _, row, count in batch)])
            rows = np.concatenate([held_rows, *(np.arange(row, row + count) for _, row, count in batch)])
            order = np.lexsort((rows, records[self._field]))
            records, rows = records.take(order), rows[order]
            ready = len(records)
            if start + step < len(blocks):
                next_time, next_row, _ = blocks[start + step]
                times = records[self._field]
                ready = int(((times < next_time) | ((times == next_time) & (rows < next_row))).sum())
            if ready:
                yield records[:ready]
            held, held_rows = records[ready:].copy(), rows[ready:].copy()
