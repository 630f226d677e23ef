"""Orders and cuts for the rows of table files, whose groups can only be read from front to back."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property

import numpy as np

from rayimg.sources.entries import Entries, Packing
from rayimg.table import columns

WINDOW_BYTES = 1 << 30  # `shuffle` mixes this much at a time
LANES = 16  # and draws it from at least this many groups, if there are as many
_MOST_PIECES = 16  # that a large group is cut into, since each piece is reached by reading all before it
_LARGE_GROUP = 256 << 20
_window: ContextVar[int | None] = ContextVar("window", default=None)


@contextmanager
def mixing(window_bytes: int | None) -> Iterator[None]:
    """Shuffle by windows of another size, as the epoch of an earlier release's Loader state needs."""
    token = _window.set(window_bytes)
    try:
        yield
    finally:
        _window.reset(token)


class RowPlaces:
    """Where each entry lies. Those that are not read with their group have the group -1."""

    def __init__(self, files: Entries, is_grouped: np.ndarray | None = None) -> None:
        self._files = files
        self.is_grouped = files.packed_as(Packing.ROW) if is_grouped is None else is_grouped
        self.rows, self.sizes = files.numbers("offset"), files.numbers("size")

    @cached_property
    def file_numbers(self) -> np.ndarray:
        return self._files.location_numbers()

    @cached_property
    def groups(self) -> np.ndarray:
        """Numbered from 0 across all the files."""
        groups, chosen = np.full(len(self.rows), -1), self.is_grouped
        keys = self.file_numbers[chosen] << 32 | self._files.numbers("group")[chosen]
        groups[chosen] = np.unique(keys, return_inverse=True)[1]
        return groups

    def permutation(self, random: np.random.RandomState) -> np.ndarray:
        """The groups are dealt into lanes. A window takes the next rows of each lane, and shuffles them."""
        places = np.flatnonzero(self.is_grouped)
        ranks = random.permutation(self.groups.max() + 1)[self.groups[places]]
        order = np.lexsort((self.rows[places], ranks, ranks % LANES))
        places, lanes = places[order], ranks[order] % LANES
        sizes = self.sizes[places] + 1
        totals = np.bincount(lanes, sizes)
        shares = (sizes.cumsum() - sizes - (totals.cumsum() - totals)[lanes]) / totals[lanes]
        count = int(sizes.sum()) // (_window.get() or WINDOW_BYTES) + 1
        windows = random.randint(count, size=len(self.rows))
        windows[places] = shares * count
        mixed = random.permutation(len(windows))
        return mixed[np.argsort(windows[mixed], kind="stable")]

    def edges(self, within_groups: bool) -> np.ndarray:
        """The places where a cut parts no group or, `within_groups`, sends no group's reader back."""
        count, places = len(self.rows), np.flatnonzero(self.is_grouped)
        places = places[np.lexsort((self.rows[places], self.groups[places]))]
        early, late = places[:-1], places[1:]
        is_tied = self.groups[early] == self.groups[late]
        if within_groups:
            is_tied &= late < early
        low, high = np.minimum(early, late)[is_tied], np.maximum(early, late)[is_tied]
        spanning = np.bincount(low + 1, minlength=count + 1) - np.bincount(high + 1, minlength=count + 1)
        return np.flatnonzero(spanning.cumsum() == 0)

    def aligned(self, cuts: list[int]) -> list[int]:
        """`cuts` moved to the edges of groups that are near, and thinned out inside very large groups."""
        edges, given = self.edges(within_groups=False), np.array(cuts)
        after = edges.searchsorted(inner := given[1:-1]).clip(1)
        low, high = edges[after - 1], edges[after]
        nearest = np.where(inner - low < high - inner, low, high)
        is_near = 2 * abs(nearest - inner) <= np.minimum(np.diff(given)[:-1], np.diff(given)[1:])
        ends = columns.offsets(self.sizes)
        is_large = ~is_near & (ends[high] - ends[low] > _LARGE_GROUP)
        pieces = after * _MOST_PIECES + (inner - low) * _MOST_PIECES // (high - low)
        is_spare = is_large & (np.diff(pieces, prepend=-1) == 0)
        return sorted({cuts[0], *np.where(is_near, nearest, inner)[~is_spare].tolist(), cuts[-1]})
