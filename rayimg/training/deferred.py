"""The epochs of pictures that are cut into samples only when their turn comes, as a pile of slides is."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import count

import numpy as np

from rayimg.core.samples import SampleTable
from rayimg.errors import Error
from rayimg.job import Job
from rayimg.training.epochs import Epochs, Run, Setting, Spares
from rayimg.training.listed import fingerprint, images_of
from rayimg.training.order import Batching, random_state, refuse_too_few
from rayimg.training.streamed_tables import joined

_MIXED_PICTURES = 16


class DeferredEpochs(Epochs):
    """Each rank goes round pictures of its own. Ranks share one only if there are too few."""

    def __init__(self, job: Job, batching: Batching, rank: int, seed: int | None, epoch_rows: int) -> None:
        assert job.deferred
        self._job, self._deferred, self._batching = job, job.deferred, batching
        self._rank, self._seed, self._epoch_rows = rank, seed, epoch_rows
        refuse_too_few(batching, epoch_rows)

    def __len__(self) -> int:
        return self._batching.count(self._epoch_rows)

    def __str__(self) -> str:
        return f"{len(self._deferred.pictures):,} pictures, in {len(self):,} batches for this rank"

    def settings(self) -> dict[str, Setting]:
        return {"dataset": self._fingerprint, "parts": f"deferred {self._job.options.tiles}"}

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self._deferred.pictures)

    def runs(self, epoch: int, first: int) -> Iterator[Run]:
        size, ranks = self._batching.batch_size, self._batching.ranks
        total, done = int(self._batching.lengths(self._epoch_rows).sum()) // ranks, 0
        with closing(self._tables(epoch)) as tables:
            for samples in _in_whole_batches(tables, size, total):
                skipped = min(len(samples), max(0, first * size - done))
                places, done = np.arange(done + skipped, done + len(samples)), done + len(samples)
                if len(places):
                    wanted = samples.take(np.arange(skipped, len(samples))) if skipped else samples
                    yield Run(wanted, places * ranks + self._rank, partial(_spares, samples))

    def _tables(self, epoch: int) -> Generator[SampleTable]:
        pictures, ranks, seed = self._deferred.pictures, self._batching.ranks, self._seed
        owner, share = self._rank % len(pictures), self._rank // len(pictures)
        sharers, random = len(range(owner, ranks, len(pictures))), random_state(seed or 0, epoch)
        own = (np.arange(len(pictures)) if seed is None else random.permutation(len(pictures)))[owner::ranks]
        for lap in count():
            order = own if seed is None or not lap else random.permutation(own)
            dealt, given = replace(self._deferred, pictures=pictures.take(order)), 0
            with closing(
                dealt.tables(self._job.storage(), least=1 if seed is None else _MIXED_PICTURES)
            ) as made:
                for table in (images_of(replace(self._job, samples=one)) for one in made):
                    rows = np.arange(len(table))
                    rows = (
                        rows
                        if seed is None or not len(rows)
                        else table.inputs["image"].permutation(random, len(rows))
                    )
                    if len(rows := rows[share::sharers]):
                        given += len(rows)
                        yield table.take(rows)
            if not given:
                raise Error(
                    f"The pictures that rank {self._rank} has of {pictures.source} give no rows. Drop "
                    "`epoch_rows`, so that the rows of all the pictures are shared out."
                )


def _in_whole_batches(tables: Iterator[SampleTable], size: int, total: int) -> Iterator[SampleTable]:
    """Give `total` samples. A batch that spans tables comes alone, since it opens their pictures again."""
    held: list[SampleTable] = []
    for table in tables:
        used = 0
        while total and (left := len(table) - used):
            lacking = min(size, total) - sum(map(len, held))
            is_alone = bool(held) or left < lacking
            step = min(left, lacking) if is_alone else total if left >= total else left - left % size
            held.append(table.take(np.arange(used, used := used + step)))
            if step >= lacking:
                samples, held = joined(held), []
                total -= len(samples)
                yield samples
        if not total:
            return


def _spares(table: SampleTable, batch: slice) -> Spares:
    return Spares(table, [np.arange(len(table))], np.empty(0, np.int64))
