"""The order of an epoch, as plain numbers. It reads nothing, and follows from its arguments alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rayimg.errors import Error
from rayimg.sources.streaming import seeded

# Gives a shuffled order of some rows, or of all for None. A source may keep near what it stores together.
Mix = Callable[[np.ndarray | None, np.random.RandomState], np.ndarray]


class Steps(NamedTuple):
    """An epoch over all ranks. In each step, every rank takes one batch: each `ranks`-th row."""

    rows: np.ndarray
    lengths: np.ndarray  # of each step, which is a multiple of the ranks
    spares: np.ndarray  # every row that may stand in for a bad one, once


@dataclass(frozen=True)
class Batching:
    batch_size: int
    ranks: int = 1
    drop_last: bool = False

    def count(self, rows: int) -> int:
        """Say how many batches each rank makes of so many rows."""
        step = self.ranks * self.batch_size
        return rows // step if self.drop_last else -(-rows // step)

    def lengths(self, rows: int) -> np.ndarray:
        """Give the rows of each step. The last is rounded up, so that the ranks are even."""
        step = self.ranks * self.batch_size
        return np.minimum(step, rows + -rows % self.ranks - step * np.arange(self.count(rows)))


@dataclass(frozen=True, eq=False)
class Order:
    count: int  # of the source's rows
    batching: Batching
    seed: int | None = None
    epoch_rows: int | None = None
    weights: np.ndarray | None = None  # for each row; they need a seed
    buckets: np.ndarray | None = None  # each row's, numbered from 0
    groups: np.ndarray | None = None  # each row's shard or row group, numbered from 0

    def __len__(self) -> int:
        return sum(map(self.batching.count, self._totals()))

    def steps(self, epoch: int, mix: Mix) -> Steps:
        if not self.count:
            return Steps(*[np.empty(0, np.int64)] * 3)
        random = random_state(self.seed or 0, epoch)
        is_plain = self.weights is None and self.buckets is None
        if is_plain and self.groups is not None and 1 < self.batching.ranks <= self.groups.max() + 1:
            return self._own_groups(self.groups, random, mix)
        if self.buckets is None:
            total, lengths = self._totals()[0], self.batching.lengths(self._totals()[0])
            rows = self._rows(None, total, random, mix)
            return Steps(np.resize(rows[:total], lengths.sum()), lengths, self._spares(rows))
        if self.weights is None and self.epoch_rows is None:
            return self._whole_buckets(self.buckets, random, mix)
        return self._drawn_buckets(self.buckets, random, mix)

    def _totals(self) -> list[int]:
        """Give the rows of each part of the epoch that ends in a batch of its own."""
        if self.buckets is not None and self.weights is None and self.epoch_rows is None:
            return np.bincount(self.buckets).tolist()
        return [self.count and (self.epoch_rows or self.count)]

    def _rows(
        self, some: np.ndarray | None, total: int, random: np.random.RandomState, mix: Mix
    ) -> np.ndarray:
        """Give at least `total` of some rows: drawn by weight, or else in whole laps."""
        rows = np.arange(self.count) if some is None else some
        if self.weights is not None:
            drawn = rows[np.sort(_picks(self.weights[rows], random.random_sample(total)))]
            return drawn[mix(drawn, random)]
        laps = range(-(-total // len(rows)))
        return np.concatenate([rows if self.seed is None else rows[mix(some, random)] for _ in laps])

    def _spares(self, rows: np.ndarray) -> np.ndarray:
        return rows[: self.count] if self.weights is None else np.flatnonzero(self.weights)

    def _own_groups(self, groups: np.ndarray, random: np.random.RandomState, mix: Mix) -> Steps:
        """Deal out whole groups, so that a rank fetches only its own.

        Even shares may part one between two.
        """
        count, ranks = groups.max() + 1, self.batching.ranks
        turns = np.arange(count) if self.seed is None else random.permutation(count)
        dealt, lengths = np.argsort(turns[groups], kind="stable"), self.batching.lengths(self._totals()[0])
        each = lengths.sum() // ranks
        shares = [
            self._rows(np.sort(one), max(1, each), random, mix)[:each] for one in np.array_split(dealt, ranks)
        ]
        return Steps(np.stack(shares, 1).ravel(), lengths, dealt)

    def _whole_buckets(self, buckets: np.ndarray, random: np.random.RandomState, mix: Mix) -> Steps:
        """Cut each bucket into steps as a source of its own is. A step comes where one of its rows would."""
        order, steps = self._rows(None, self.count, random, mix), []
        for bucket in np.unique(buckets):
            turns = np.flatnonzero(buckets[order] == bucket)
            lengths = self.batching.lengths(len(turns))
            steps += np.split(np.resize(turns, lengths.sum()), lengths.cumsum())[:-1]
        # Only the last few rows of a step can be repeats, which would bring it forward.
        reach = [1 if self.seed is None else len(step) - self.batching.ranks + 1 for step in steps]
        keys = [
            step[int(share * most)]
            for step, most, share in zip(steps, reach, random.rand(len(steps)), strict=True)
        ]
        steps = [steps[at] for at in np.argsort(keys)]
        lengths = np.array(list(map(len, steps)), np.int64)
        return Steps(order[np.concatenate([order[:0], *steps])], lengths, order)

    def _drawn_buckets(self, buckets: np.ndarray, random: np.random.RandomState, mix: Mix) -> Steps:
        """Give each bucket its share of the steps, so that the epoch's length is the same whatever
        is drawn.
        """
        lengths = self.batching.lengths(self._totals()[0])
        count = len(lengths)
        shares = np.bincount(buckets, None if self.weights is None else self.weights / self.weights.max())
        if self.seed is None:
            chosen = _picks(shares, (np.arange(count) + 0.5) / max(1, count))
        else:
            chosen = _picks(shares, (random.permutation(count) + random.rand()) / max(1, count))
        wanted = chosen.repeat(lengths)
        rows = np.empty(len(wanted), np.int64)
        for bucket in np.unique(chosen):
            turns = np.flatnonzero(wanted == bucket)
            rows[turns] = self._rows(np.flatnonzero(buckets == bucket), len(turns), random, mix)[: len(turns)]
        return Steps(rows, lengths, self._spares(np.arange(self.count)))


def random_state(seed: int, epoch: int) -> np.random.RandomState:
    return seeded(seed, epoch) if epoch else seeded(seed)


def _picks(weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Give the item that holds each share, from 0 to 1, of the total weight. One of weight 0 holds none."""
    ends = np.cumsum(weights / weights.max())  # large ones could add up to infinity
    return np.minimum(ends.searchsorted(shares * ends[-1], "right"), np.flatnonzero(weights)[-1])


def refuse_too_few(batching: Batching, epoch_rows: int) -> None:
    if not batching.count(epoch_rows):
        raise Error(
            f"epoch_rows is {epoch_rows:,}, too few for one batch of {batching.batch_size} on each of "
            f"{batching.ranks} ranks. Lower batch_size, or drop drop_last=True."
        )
