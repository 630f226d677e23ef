"""A store is a recording converted for slicing: one file, of which a slice reads only its own part.

    each stream's records, sorted and uncompressed | index (see codec.py) | the index's length (u64)

The index has the first time and the checksum of every block of records, so a read finds its blocks by
bisection and checks just those. No file stays open, so tracks are safe to share, fork and pickle.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from rayimg.events import codec
from rayimg.events.codec import Damaged
from rayimg.events.streams import Track, as_columns, join, ticks
from rayimg.table.columns import places_by_key

BLOCK_BYTES = 1 << 15


def write_stream(file: BinaryIO, chunks: Iterable[np.ndarray], columns: list[str] | None) -> dict[str, Any]:
    """Append sorted records and give their entry for the index. `columns` is None for events."""
    file.write(bytes(-file.tell() % 64))
    offset, count = file.tell(), 0
    time = "ts" if columns else "t"
    firsts, checksums = [], []
    for records, block_rows in _in_whole_blocks(chunks):
        data, block_bytes = np.ascontiguousarray(records).view(np.uint8), block_rows * records.itemsize
        firsts.append(ticks(records[time][::block_rows].copy()))
        checksums += [codec.checksum(data[at : at + block_bytes]) for at in range(0, len(data), block_bytes)]
        file.write(data.data)
        count += len(records)
        if len(records):
            last = ticks(records[time][-1:]).item()
    return {
        "offset": offset,
        "count": count,
        "like": np.empty(0, records.dtype),
        "columns": columns,
        "block_rows": block_rows,
        "firsts": np.concatenate(firsts),
        "last": last if count else None,
        "checksums": np.array(checksums, np.uint32),
    }


def _in_whole_blocks(chunks: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, int]]:
    rest: list[np.ndarray] = []
    for chunk in chunks:
        records = join([*rest, chunk])
        block_rows = max(1, BLOCK_BYTES // records.itemsize)
        whole = len(records) - len(records) % block_rows
        yield records[:whole], block_rows
        rest = [records[whole:]]
    yield rest[0], block_rows


def write_index(file: BinaryIO, streams: dict[str, Any], **facts: Any) -> dict[str, Any]:
    """Finish the file. The index's `digest` stands for the recording's content."""
    digest = hashlib.sha256()
    for name, entry in streams.items():
        digest.update(repr((name, entry["count"], entry["like"].dtype, entry["columns"])).encode())
        digest.update(entry["checksums"].tobytes())
    index = {"streams": streams, "digest": digest.hexdigest(), "data_bytes": file.tell(), **facts}
    encoded = codec.encode(index)
    file.write(encoded + len(encoded).to_bytes(8, "little"))
    return index


def read_index(path: str) -> dict[str, Any]:
    with codec.reading(path) as file:
        end = file.seek(-8, os.SEEK_END)
        length = int.from_bytes(file.read(8), "little")
        if length > min(end, end // 256 + (1 << 20)):
            raise Damaged
        file.seek(end - length)
        index = codec.decode(file.read(length))
    if not isinstance(index, dict) or index.get("data_bytes") != end - length:
        raise Damaged
    return index


@dataclass(eq=False)
class StoredTrack(Track):
    path: str
    offset: int
    count: int
    like: np.ndarray
    columns: list[str] | None
    block_rows: int
    firsts: np.ndarray
    last: int | None
    checksums: np.ndarray
    constants: dict[str, Any] = field(default_factory=dict)  # a dict's entries that are not per sample

    def __post_init__(self) -> None:
        self.is_events = self.columns is None
        self._field = "t" if self.is_events else "ts"
        self._checked_as: tuple[int, ...] | None = None

    def span(self) -> tuple[int, int]:
        return int(self.firsts[0]), self.last or 0

    def times_at(self, rows: np.ndarray) -> np.ndarray:
        times = np.empty(len(rows), np.int64)
        blocks, within = np.divmod(rows, self.block_rows)
        for group in places_by_key(blocks) if len(rows) else ():
            block = int(blocks[group[0]])
            times[group] = ticks(self._read(block, block + 1)[self._field][within[group]])
        return times

    def rows(self, start: int, stop: int) -> Any:
        block = start // self.block_rows
        records = self._read(block, -(-stop // self.block_rows))
        return self._as_stream(records[start - block * self.block_rows : stop - block * self.block_rows])

    def between(self, start: int, end: int) -> Any:
        # The block before the first that starts in the window may end in it.
        after_start, after_end = self.firsts.searchsorted((start, end)).tolist()
        records = self._read(max(after_start - 1, 0), after_end)
        head, tail = records[: self.block_rows], records[-self.block_rows :]
        before = np.count_nonzero(head[self._field] < start)
        beyond = np.count_nonzero(tail[self._field] >= end)
        return self._as_stream(records[before : len(records) - beyond])

    def whole(self) -> Any:
        """Map the whole stream, so that only what is touched is read. Writes stay in this mapping."""
        if not self.count:
            return self._as_stream(self.like.copy())
        with codec.reading(self.path) as file:
            status = os.fstat(file.fileno())
            if (version := (status.st_ino, status.st_size, status.st_ctime_ns)) != self._checked_as:
                step = max(1, (1 << 22) // (self.block_rows * self.like.itemsize))
                for block in range(0, len(self.checksums), step):
                    self._read(block, block + step)
                self._checked_as = version
            mapped = np.memmap(file, self.like.dtype, "c", self.offset, self.count)
        return self._as_stream(np.asarray(mapped), contiguous=False)

    def _as_stream(self, records: np.ndarray, contiguous: bool = True) -> Any:
        if self.columns is None:
            return records
        return as_columns(records, self.columns, contiguous) | self.constants

    def _read(self, first_block: int, end_block: int) -> np.ndarray:
        start, stop = (min(block * self.block_rows, self.count) for block in (first_block, end_block))
        records = np.empty(stop - start, self.like.dtype)
        data, block_bytes = records.view(np.uint8).data, self.block_rows * records.itemsize
        with codec.reading(self.path) as file:
            file.seek(self.offset + start * records.itemsize)
            if file.readinto(data) != len(data):
                raise Damaged
        found = [codec.checksum(data[at : at + block_bytes]) for at in range(0, len(data), block_bytes)]
        if found != self.checksums[first_block:end_block].tolist():
            raise Damaged
        return records
