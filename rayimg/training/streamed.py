"""The epochs of a source that is listed while it is read. Each rank goes round parts of its own."""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, count, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from rayimg.core.cropping import with_other_crops
from rayimg.core.samples import Files, SampleTable
from rayimg.credentials import column_without_secrets
from rayimg.errors import Error
from rayimg.formats.registry import promises_image
from rayimg.job import Job
from rayimg.sources.listing.lister import no_images
from rayimg.sources.listing.listing import Listing
from rayimg.sources.listing.parts import sliced
from rayimg.sources.streaming import LEAST_ROWS, MIXED_PARTS, Mixer, Opener, Recipe, Round, seeded
from rayimg.training.epochs import Epochs, Run, Setting, Spares
from rayimg.training.order import Batching, refuse_too_few
from rayimg.training.shared import class_names, places_with_rows
from rayimg.training.streamed_tables import joined, part_of

_WAYS_OUT = "Give the length of an epoch as `epoch_rows`, or pass indexed=True to count the rows first."
_KEPT_MARKS = 4096  # far more batches than are ever read ahead
_BORROWING = (
    1 << 30
)  # the first lap of a rank whose own parts had no rows, and which goes round all the parts


class NoLength(Error, TypeError):
    """`list` and `tqdm` ask for a length, and go on without one only after a TypeError."""


class Mark(NamedTuple):
    """It is a place in a rank's epoch, from which to go on without the parts that are done."""

    lap: int
    recipe: Recipe  # of the round
    start: int  # the rows of the round that are being given
    stop: int
    skip: int  # how many of their samples this rank has given
    met: int  # the samples before them, counting those of the ranks that share the part


class _Piece(NamedTuple):
    samples: SampleTable
    mark: Mark
    is_one_for_one: bool  # each listed row gave one sample

    def after(self, given: int) -> Mark:
        mark = self.mark
        if self.is_one_for_one:
            return mark._replace(start=mark.start + given, met=mark.met + given)
        return mark._replace(skip=mark.skip + given)


def streamed_classes(job: Job) -> list[str]:
    if job.options.classes is None and job.streamed and not job.streamed.parts.knows_classes:
        raise Error(
            f"{job.samples.source} is streamed, so its classes are unknown. Name them with `classes`, or "
            "pass indexed=True to read all the labels first."
        )
    return class_names(job.samples)


class StreamedEpochs(Epochs):
    def __init__(
        self, job: Job, batching: Batching, rank: int, seed: int | None, epoch_rows: int | None
    ) -> None:
        assert job.streamed
        self._job, self._tabulate = job, job.streamed.tabulate
        self._parts = job.streamed.parts.divided(batching.ranks * MIXED_PARTS).for_mixing()
        self._batching, self._rank, self._seed, self._epoch_rows = batching, rank, seed, epoch_rows
        self._marks: dict[tuple[int, int], Mark] = {}  # by epoch and the batches given
        self._ends: set[tuple[int, int]] = set()
        if batching.ranks > 1 and not epoch_rows:
            raise Error(
                f"{job.samples.source} is streamed, so the {batching.ranks} ranks of `world_size` would end "
                f"at different times. {_WAYS_OUT}"
            )
        if epoch_rows:
            refuse_too_few(batching, epoch_rows)

    def __len__(self) -> int:
        if not self._epoch_rows:
            raise NoLength(f"{self._job.samples.source} is streamed, so its length is unknown. {_WAYS_OUT}")
        return self._batching.count(self._epoch_rows)

    def __str__(self) -> str:
        batches = f", in {len(self):,} batches for this rank" if self._epoch_rows else ""
        return f"{len(self._parts):,} streamed parts{batches}"

    def is_over(self, epoch: int, given: int) -> bool:
        return given >= len(self) if self._epoch_rows else (epoch, given) in self._ends

    def settings(self) -> dict[str, Setting]:
        return {"dataset": self._fingerprint, "parts": "streamed"}

    @cached_property
    def _fingerprint(self) -> str:
        tiles = self._job.options.tiles
        paths = column_without_secrets(self._parts.files.paths).to_pylist()
        return hashlib.sha256(repr([paths, tiles and (tiles.size, tiles.mpp)]).encode()).hexdigest()[:32]

    def state(self, epoch: int, given: int) -> dict[str, Any]:
        mark = self._marks.get((epoch, given))
        plain = mark and [mark.lap, list(mark.recipe), *mark[2:]]
        return {"rank": self._rank, "mark": plain, "is_over": self.is_over(epoch, given)}

    def resume(self, state: Mapping[str, Any]) -> None:
        place = state["epoch"], state["batches"]
        if state.get("is_over"):
            self._ends.add(place)
        if state.get("rank") == self._rank and state.get("mark"):
            lap, recipe, *rest = state["mark"]
            self._marks[place] = Mark(lap, Recipe(*recipe), *rest)

    def runs(self, epoch: int, first: int) -> Iterator[Run]:
        """With no mark of this rank's own, the epoch so far is listed again."""
        if self.is_over(epoch, first):
            return
        mark, (size, ranks) = (
            self._marks.get((epoch, first)),
            (self._batching.batch_size, self._batching.ranks),
        )
        with closing(self._batches(epoch, first if mark else 0, mark)) as made:
            batches, ahead = islice(made, 0 if mark else first, None), deque[SampleTable]()

            def spares(own: SampleTable, later: list[SampleTable], _: slice) -> Spares:
                if not later and not ahead:
                    ahead.extend(islice(batches, 1))
                return self._spares(own, later or [*ahead])

            following: list[SampleTable] = []  # the batch after the latest, once that is known
            for number in count(first):
                if (samples := ahead.popleft() if ahead else next(batches, None)) is None:
                    return
                following.append(samples)
                following = []
                places = (number * size + np.arange(len(samples))) * ranks + self._rank
                yield Run(samples, places, partial(spares, samples, following))

    def _spares(self, own: SampleTable, following: list[SampleTable]) -> Spares:
        """A resumed pass has the same batch after this one, though it may lack those before."""
        tables = [*following, own, self._first_samples]
        groups = np.split(np.arange(sum(map(len, tables))), np.cumsum([len(one) for one in tables[:-1]]))
        return Spares(joined(tables), groups, np.empty(0, np.int64))

    @cached_property
    def _first_samples(self) -> SampleTable:
        table = self._samples(self._parts.first_rows(self._job.storage()))
        return table.take(np.arange(min(len(table), LEAST_ROWS)))

    def _batches(self, epoch: int, given: int, mark: Mark | None) -> Generator[SampleTable]:
        size, left = self._batching.batch_size, np.inf
        if self._epoch_rows:
            left = int(self._batching.lengths(self._epoch_rows).sum()) // self._batching.ranks - given * size
        held: list[SampleTable] = []

        def lacking() -> int:
            return size - sum(map(len, held))

        with closing(self._pieces(epoch, mark, lacking)) as pieces:
            for piece in pieces:
                table, used = piece.samples, 0
                while used < len(table):
                    stop = int(min(len(table), used + lacking(), used + left))
                    held.append(part_of(table, used, stop))
                    left, used = left - (stop - used), stop
                    if not (left and lacking()):
                        given, batch = given + 1, joined(held)
                        held.clear()
                        self._note(epoch, given, piece.after(used))
                        yield batch
                    if not left:
                        return
        is_kept = bool(held) and not self._batching.drop_last
        self._ends.add((epoch, given + is_kept))
        if is_kept:
            yield joined(held)

    def _note(self, epoch: int, given: int, mark: Mark) -> None:
        self._marks[epoch, given] = mark
        if len(self._marks) > _KEPT_MARKS:
            del self._marks[next(iter(self._marks))]

    def _pieces(self, epoch: int, mark: Mark | None, lacking: Callable[[], int]) -> Generator[_Piece]:
        """Give this rank's samples.

        Where it can, a piece ends with a batch, which `lacking` rows would fill.
        """
        parts, ranks, size = len(self._parts), self._batching.ranks, self._batching.batch_size
        owner, share = self._rank % parts, self._rank // parts
        sharers, met = len(range(owner, ranks, parts)), mark.met if mark else 0
        deal = np.arange(parts) if self._seed is None else seeded(self._seed, 0, epoch).permutation(parts)
        lap = mark.lap if mark else 0
        while True:
            key = None if self._seed is None else (self._seed, 1, epoch, owner, lap)
            own, is_empty = deal[owner::ranks] if lap < _BORROWING else np.roll(deal, -owner), mark is None
            own = seeded(*key).permutation(own) if key and lap else own
            with Opener(self._parts, own.tolist(), self._job.storage()) as opener:
                mixer = Mixer(opener, key)
                resumed: list[Round] = [mixer.resume(mark.recipe, mark.start)] if mark else []
                for recipe, listing, first in chain(resumed, mixer.rounds()):
                    start, end = first, first + len(listing)
                    while start < end:
                        stop = min(
                            end, start + lacking() + max(0, -(-(LEAST_ROWS - lacking()) // size)) * size
                        )
                        stop, skip = (mark.stop, mark.skip) if mark and mark.skip else (stop, 0)
                        table = self._samples(sliced(listing, start - first, stop - first))
                        total, mark = len(table), None
                        is_plain = total == stop - start and sharers == 1 and self._job.options.tiles is None
                        if not is_plain:
                            order = np.arange(total)
                            if key and total > stop - start:  # rows have become tiles or scenes
                                order = seeded(*key, recipe.number, start).permutation(total)
                            table = table.take(order[(share - met) % sharers :: sharers][skip:])
                        table = with_other_crops(table, np.full(len(table), lap + 1 << 32))
                        yield _Piece(table, Mark(lap, recipe, start, stop, skip, met), is_plain)
                        start, met, is_empty = stop, met + total, is_empty and not total
                    mark = None
            if is_empty and len(own) == parts and (self._epoch_rows or self._job.options.exclude is None):
                raise no_images(self._job.samples.source)
            if not self._epoch_rows:
                return
            lap = _BORROWING if is_empty else lap + 1

    def _samples(self, listing: Listing) -> SampleTable:
        """Give the samples that give rows. Only files that are not named as pictures are opened for that."""
        table = self._tabulate(listing, self._job.storage())
        if type(image := table.inputs["image"]) is not Files or not len(table):
            return table
        names = pc.coalesce(image.files.column("member"), image.files.paths).to_pylist()
        is_row = np.array([promises_image(name or "") for name in names])
        is_row |= image.files.are_cells | image.files.named() | image.files.having("fault")
        if len(doubtful := np.flatnonzero(~is_row)):
            job = replace(
                self._job, samples=table.take(doubtful), spec=replace(self._job.spec, on_error="record")
            )
            is_row[doubtful[places_with_rows(replace(job, options=job.options.changed(progress=False)))]] = (
                True
            )
        return table if is_row.all() else table.take(np.flatnonzero(is_row))
