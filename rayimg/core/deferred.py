"""Samples that each become many, as slides become tiles, where that is done by whoever reads them."""

from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from math import ceil

import numpy as np

from rayimg.core.partitioning import Costs, Workers, estimate, file_sizes, most_tasks
from rayimg.core.samples import UNREACHED, SampleTable
from rayimg.core.spec import Spec
from rayimg.core.steps import TooManySamples
from rayimg.errors import Error, redact
from rayimg.sources.entries import Entries
from rayimg.sources.storage.storage import Storage
from rayimg.threads import Pool

FEW_PICTURES = 64  # are cut before the job, unless they give more than MOST_AT_ONCE
MOST_AT_ONCE = 1 << 19  # samples, unless one picture gives more
_USUAL_SAMPLES, _MOST_PICTURES = 1 << 14, 1024  # of a table
_PROBES = 3
_SAMPLE_WORK = 256 << 10  # about
_LEAST_WORK = 64 << 20  # that repays a task
_PARTITION_BLOCKS = 8  # rows leave in order, so a long partition holds up those behind it
_MOST_PARTITIONS = 1024  # or 16 a slot: each costs the driver a millisecond before the first row

Expand = Callable[[SampleTable, Storage, int | None], SampleTable]  # with a limit on the samples


@dataclass(frozen=True)
class Deferred:
    pictures: SampleTable
    expand: Expand

    def expanded(self, places: np.ndarray, storage: Storage) -> list[SampleTable]:
        """Give a table of these pictures' samples, or none if they are too many."""
        try:
            limit = MOST_AT_ONCE if len(places) > 1 else None
            return [self.expand(self.pictures.take(places), storage, limit)]
        except TooManySamples:
            if len(places) == 1:
                raise
            return []

    def tables(
        self, storage: Storage, start: int = 0, stop: int | None = None, least: int = 1
    ) -> Generator[SampleTable]:
        """Give the samples of some pictures. Those of the next few are made while these are read."""
        stop = len(self.pictures) if stop is None else stop

        def made(start: int, count: int) -> tuple[SampleTable, int]:
            count = min(count, stop - start)
            while not (tables := self.expanded(np.arange(start, start + count), storage)):
                count = max(1, count // 4)
            return tables[0], count

        with Pool(2) as pool:
            coming = pool.submit(made, start, least) if start < stop else None
            while coming:
                table, count = coming.result()
                start, fitting = start + count, count * _USUAL_SAMPLES // max(1, len(table))
                count = int(np.clip(fitting, min(least, 4 * count), min(4 * count, _MOST_PICTURES)))
                coming = pool.submit(made, start, count) if start < stop else None
                yield table

    def costs(self, spec: Spec, storage: Storage) -> Costs:
        """Give each picture's costs, as its file's size compares with those of a few."""
        image, count = self.pictures.inputs["image"], len(self.pictures)
        sizes = image.by_sample(file_sizes(image.files))
        sizes = np.ones(count) if np.isnan(sizes).any() else sizes + 1.0
        probed = np.unique(np.argsort(sizes)[np.linspace(count // 2, count - 1, _PROBES).astype(int)])
        totals, large_file = np.ones(2), None
        for place in probed:
            with suppress(Error):  # a bad picture is reported when its turn comes
                table = self.expanded(np.array([place]), storage)[0]
                work, nbytes, large_file = estimate(table, spec, storage)
                totals += work.sum(), nbytes.sum()
        work, nbytes = totals[:, None] * (sizes / sizes[probed].sum())
        return Costs(work, nbytes, large_file)

    def partitions(self, costs: Costs, workers: Workers) -> Iterator["Stretch"]:
        """Cut the work evenly. A cut falls inside a picture only if that is much of a partition."""
        slots, work, rows = workers.slots, costs.work.sum(), costs.work / _SAMPLE_WORK
        wanted = max(
            8 * slots, 4 * workers.future_slots, costs.nbytes.sum() / workers.block_bytes / _PARTITION_BLOCKS
        )
        limits = (max(slots, work // _LEAST_WORK), most_tasks(work, slots), max(_MOST_PARTITIONS, 16 * slots))
        count, places = int(min(wanted, *limits)), np.arange(len(rows) + 1)
        cuts = np.interp(np.arange(1, count) * (work / count), np.append(0, costs.work.cumsum()), places)
        is_small = costs.work[cuts.astype(int).clip(max=len(rows) - 1)] < work / count
        cuts = np.unique([0, *np.where(is_small, cuts.round(), cuts), len(rows)])
        amounts = [
            np.diff(np.interp(cuts, places, np.append(0, one.cumsum()))) for one in (rows, costs.nbytes)
        ]
        for (start, stop), own_rows, nbytes in zip(pairwise(cuts.tolist()), *amounts, strict=True):
            pictures = self.pictures.take(np.arange(int(start), ceil(stop)))
            yield Stretch(pictures, start % 1, stop % 1 or 1.0, int(own_rows), int(nbytes))


@dataclass(frozen=True)
class Stretch:
    """Some pictures that one task reads. The steps that cut them travel apart, since they may be large."""

    pictures: SampleTable
    start: float  # the share of the first picture's samples that earlier tasks read
    stop: float  # the share of the last one's that later tasks do not
    rows: int  # about
    nbytes: int  # about, of its result

    @property
    def name(self) -> str:
        first, last = (redact(self.pictures.name_of(at)) for at in (0, len(self.pictures) - 1))
        return first if first == last else f"The {len(self.pictures):,} files from {first} to {last}"

    def files(self) -> Entries:
        return self.pictures.files()

    def tables(self, expand: Expand, storage: Storage) -> Iterator[SampleTable]:
        deferred, last = Deferred(self.pictures, expand), len(self.pictures) - 1

        def share(place: int, start: float, stop: float) -> SampleTable:
            table = deferred.expanded(np.array([place]), storage)[0]
            if UNREACHED in table.columns.column_names:  # the other tasks may have had better luck
                return table
            some = table.take(np.arange(int(start * len(table)), int(stop * len(table))))
            return replace(some, notes=()) if start else some

        if self.start:
            yield share(0, self.start, 1.0 if last else self.stop)
        yield from deferred.tables(storage, bool(self.start), last + (self.stop == 1))
        if self.stop < 1 and (last or not self.start):
            yield share(last, 0.0, self.stop)
