"""Write the rows as numbered shards, each of which appears whole or not at all."""

from __future__ import annotations

import secrets
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import count, groupby
from typing import Any

import pyarrow as pa

from rayimg.results import rows as results
from rayimg.saving.encoding import Run
from rayimg.saving.packs.classes import shards_in
from rayimg.saving.packs.kind import Cutter, Shards
from rayimg.saving.packs.parquet import ParquetShards
from rayimg.saving.packs.rows import Packer
from rayimg.saving.packs.tar import TarShards
from rayimg.table import columns


class _SourceFailed(BaseException):
    """Carries a failure of the rows past the folder, which would report it as a failure to write."""


def save_packs(run: Run, kind: str, most_rows: int) -> pa.Table:
    folder, earlier = run.folder, shards_in(run.folder, kind)
    make = ParquetShards if kind == "parquet" else TarShards
    shards = make(folder, list(earlier), run.encoding.format, most_rows)
    token = secrets.token_hex(4)  # two runs at once may count to the same number
    stems = (f"shard-{number:05}-{token}" for number in count(max(earlier.values(), default=-1) + 1))
    rows: dict[str, int] = {}
    try:
        with closing(_fitted(run, shards)) as found:
            for are_rows, some in groupby(found, lambda one: isinstance(one, pa.RecordBatch)):
                cutter = Cutter(some)
                while are_rows and (shard := cutter.shard(most_rows)):
                    with folder.create(name := f"{(stem := next(stems))}.{kind}") as stream:
                        shards.write(stream, stem, shard)
                    rows[name] = cutter.rows
                for draft in () if are_rows else some:
                    folder.rename(draft.name, name := f"{next(stems)}.{kind}")
                    rows[name] = draft.rows
                    shards.classes.seen |= dict.fromkeys(draft.labels)
    except _SourceFailed as failure:
        (error,) = failure.args
        raise error from error.__cause__
    shards.report()
    paths = columns.strings(list(map(folder.path, rows)))
    return pa.Table.from_arrays([paths, columns.numbers(list(rows.values()))], ["path", "rows"])


def _fitted(run: Run, shards: Shards) -> Generator[Any]:
    """Give the rows that this process is to write, and the drafts of those that workers have written."""
    try:
        found: Iterator[Any] | None = None
        if results.is_dataset(run.images):
            from rayimg.saving.packs.cluster import on_workers

            found = on_workers(run, shards)
        if found is None:
            # Naming a frame's columns makes one that does not fit Arrow an error, where it would be left out.
            wanted = None if results.is_dataset(run.images) else results.column_names(run.images)
            found = filter(len, run.map(Packer(run.encoding), wanted))
            if held := shards.first_batches(found):
                shards.settle(held, run.images)
            while held:
                yield shards.fit(held.pop(0))
        yield from (shards.fit(one) if isinstance(one, pa.RecordBatch) else one for one in found)
    except Exception as error:
        raise _SourceFailed(error) from None
