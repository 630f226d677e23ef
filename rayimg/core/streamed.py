"""Cutting a streamed source into tasks. The driver looks at its first rows, and at no other part."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from rayimg.core.partitioning import Costs, Listed, Streamed, Workers, estimate, most_tasks
from rayimg.core.spec import Spec
from rayimg.errors import Error, redact
from rayimg.sources.entries import Entries
from rayimg.sources.listing.parts import CHUNK_BYTES, Parts, held_bytes, joined, sliced
from rayimg.sources.storage.storage import Storage
from rayimg.sources.streaming import LEAST_ROWS, MIXED_PARTS

_LEAST_WORK = 64 << 20  # that repays a task
_HEAD_BYTES, _WORTH_A_HEAD = 18 << 20, 1 << 30
_ROWS_A_TASK = 16_000  # so many cost the driver under a microsecond each, and are worth a CPU of their own
_JUDGED_ROWS, _NAMED_FILES = 1024, 4
_MOST_TASKS = 256  # or eight a slot: each costs the driver a millisecond before the first row


@dataclass(frozen=True)
class Run:
    """Some parts that one task reads. The job's steps travel apart, since they may be large."""

    parts: Parts
    seed: int | None
    rows: int  # about
    nbytes: int  # about, of its result
    skip: int = 0

    @property
    def name(self) -> str:
        paths = self.parts.files.paths
        first, last = (redact(paths[at].as_py() or self.parts.empty.source) for at in (0, -1))
        return first if first == last else f"The {len(paths):,} parts from {first} to {last}"


def row_costs(streamed: Streamed, spec: Spec, storage: Storage) -> tuple[Costs, Entries]:
    """Give the cost of a listed row, with all the samples that it becomes, and some files that rows name."""
    listing = streamed.parts.first_rows(storage)
    listing = sliced(listing, 0, min(len(listing), _JUDGED_ROWS))
    named = listing.files.take(np.flatnonzero(listing.files.are_files)[:_NAMED_FILES])
    table = streamed.tabulate(listing, storage)
    try:
        work, nbytes, large_file = estimate(table, spec, storage)
    except Error:  # these rows hold no picture, though later ones may
        work, nbytes, large_file = np.zeros(0), np.zeros(0), None
    if not len(work):
        stored = streamed.parts.nbytes.sum() / max(1, streamed.parts.rows.sum())
        return Costs(np.array([10 * stored]), np.array([stored])), named
    listed = min(len(listing), len(table))
    return Costs(np.array([work.sum() / listed]), np.array([nbytes.sum() / listed]), large_file), named


def partitions(streamed: Streamed, row: Costs, workers: Workers, storage: Storage) -> Iterator[Listed | Run]:
    """Ray gives a task's first rows only once they fill a block, so the first few get tasks of their own."""
    parts = streamed.parts.divided(max(4 * workers.slots, workers.future_slots))
    streamed = replace(streamed, parts=parts)
    if streamed.seed is None and parts.nbytes.sum() > _WORTH_A_HEAD and parts.nbytes[0] > 2 * _HEAD_BYTES:
        parts, chunks = parts.holding(storage, _HEAD_BYTES + CHUNK_BYTES), []
        with closing(parts.listings(0, storage)) as found:
            for chunk in filter(len, found):
                chunks.append(chunk)
                if sum(map(len, chunks)) > LEAST_ROWS + 1 or sum(map(held_bytes, chunks)) > _HEAD_BYTES:
                    break
        table = streamed.tabulate(joined(chunks or [parts.empty]), storage)
        if len(table) <= sum(map(len, chunks)):  # else each row has become many, which are to be shared out
            streamed = replace(streamed, parts=parts, skip=len(chunks))
            cuts = np.unique(np.clip([0, 32, 64, min(LEAST_ROWS, len(table) - 1), len(table)], 0, len(table)))
            for start, stop in pairwise(cuts):
                yield Listed(table.take(np.arange(start, stop)), int((stop - start) * row.nbytes[0]))
    yield from runs(streamed, row, workers)


def runs(streamed: Streamed, row: Costs, workers: Workers) -> Iterator[Run]:
    parts, slots = streamed.parts, workers.slots
    if not len(parts):
        return
    done = np.cumsum(np.maximum(parts.rows, 1))
    work = float(done[-1] * row.work[0])
    count = min(
        max(slots, int(work // _LEAST_WORK)),
        max(most_tasks(work, slots), min(slots, int(done[-1]) // _ROWS_A_TASK)),
        max(_MOST_TASKS, 8 * slots, 4 * workers.future_slots),
    )
    if streamed.seed is not None:
        count = min(count, max(slots, len(parts) // MIXED_PARTS))
    count = min(count - count % slots if count > slots else count, len(parts))
    middles = done - np.maximum(parts.rows, 1) / 2
    cuts = sorted(
        {0, *np.searchsorted(middles, np.arange(1, count) * (done[-1] / count)).tolist(), len(parts)}
    )
    for start, stop in pairwise(cuts):
        rows = int(parts.rows[start:stop].sum())
        seed = None if streamed.seed is None else streamed.seed + (start << 64)
        yield Run(
            parts.take(np.arange(start, stop)),
            seed,
            rows,
            int(rows * row.nbytes[0]),
            0 if start else streamed.skip,
        )
