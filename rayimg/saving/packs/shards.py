"""Cut the rows into shards, each of which appears whole or not at all."""

from __future__ import annotations

import secrets
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, count

import pyarrow as pa

from rayimg.results import rows as results
from rayimg.saving.encoding import Run
from rayimg.saving.packs.classes import shards_in
from rayimg.saving.packs.parquet import ParquetShards
from rayimg.saving.packs.rows import Packer
from rayimg.saving.packs.tar import TarShards
from rayimg.table import columns


class _SourceFailed(BaseException):
    """Carries a failure of the rows past the folder, which would report it as a failure to write."""


def save_packs(run: Run, kind: str, most_rows: int) -> pa.Table:
    earlier = shards_in(run.folder, kind)
    shards = ParquetShards(run, list(earlier)) if kind == "parquet" else TarShards(run, list(earlier))
    token = secrets.token_hex(4)  # two runs at once may count to the same number
    paths, rows = [], []
    with closing(_fitted(run, shards)) as batches:
        cutter = _Cutter(batches)
        try:
            for number in count(max(earlier.values(), default=-1) + 1):
                shard = cutter.shard(most_rows)
                if (first := next(shard, None)) is None:
                    break
                stem = f"shard-{number:05}-{token}"
                with run.folder.create(f"{stem}.{kind}") as stream:
                    shards.write(stream, stem, chain([first], shard))
                paths.append(run.folder.path(f"{stem}.{kind}"))
                rows.append(cutter.rows)
        except _SourceFailed as failure:
            (error,) = failure.args
            raise error from error.__cause__
    return pa.Table.from_arrays([columns.strings(paths), columns.numbers(rows)], ["path", "rows"])


def _fitted(run: Run, shards: ParquetShards | TarShards) -> Generator[pa.RecordBatch]:
    # Naming a frame's columns makes one that does not fit Arrow an error, where it would be left out.
    wanted = None if results.is_dataset(run.images) else results.column_names(run.images)
    try:
        yield from shards.fitted(filter(len, run.map(Packer(run.encoding), wanted)))
    except Exception as error:
        raise _SourceFailed(error) from None


class _Cutter:
    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches = batches
        self._left: pa.RecordBatch | None = None
        self.rows = 0  # of the latest shard

    def shard(self, most_rows: int) -> Iterator[pa.RecordBatch]:
        """Yield the next shard's rows. It ends as soon as it is full, without waiting for more."""
        self.rows = 0
        while self.rows < most_rows:
            batch = self._left = self._left or next(self._batches, None)
            if batch is None:
                return
            part = batch.slice(0, most_rows - self.rows)
            self._left = batch.slice(len(part))
            self.rows += len(part)
            yield part
