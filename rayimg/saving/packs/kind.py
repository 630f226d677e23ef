"""What each kind of shard must do, and how rows are cut into shards."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa

from rayimg.errors import redact
from rayimg.results.folder import Folder
from rayimg.saving.packs.classes import Classes


class Shards(ABC):
    """Once it is settled, it travels to the workers."""

    def __init__(self, folder: Folder, earlier: list[str], format: str, most_rows: int) -> None:
        self.folder, self.earlier, self.format, self.most_rows = folder, earlier, format, most_rows
        self.place, self.classes = redact(folder.path("")), Classes([], [])

    def first_batches(self, batches: Iterator[pa.RecordBatch]) -> list[pa.RecordBatch]:
        """Take as many as `settle` needs."""
        return [] if (first := next(batches, None)) is None else [first]

    @abstractmethod
    def settle(self, first: list[pa.RecordBatch], images: Any) -> None:
        """Take the columns and classes from the earlier shards and the first rows, or refuse those rows."""

    @abstractmethod
    def fit(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Give the rows the settled columns and class ids, or refuse them."""

    @abstractmethod
    def write(self, stream: BinaryIO, stem: str, batches: Iterator[pa.RecordBatch]) -> None: ...

    def report(self) -> None:  # noqa: B027 - only one kind has anything to say
        """Warn of what the shards could not hold."""


class Cutter:
    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches = batches
        self._left: pa.RecordBatch | None = None
        self.rows = 0  # of the latest shard

    def shard(self, most_rows: int) -> Iterator[pa.RecordBatch] | None:
        """Give the next shard's rows, if any are left."""
        first = next(rows := self._rows(most_rows), None)
        return None if first is None else chain([first], rows)

    def _rows(self, most_rows: int) -> Iterator[pa.RecordBatch]:
        """A shard ends as soon as it is full, without waiting for more."""
        self.rows = 0
        while self.rows < most_rows:
            batch = self._left = self._left or next(self._batches, None)
            if batch is None:
                return
            part = batch.slice(0, most_rows - self.rows)
            self._left = batch.slice(len(part))
            self.rows += len(part)
            yield part
