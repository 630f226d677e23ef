"""This module orders and reads many cells. A table file's group can only be read from front to back."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np
import pyarrow as pa

from rayimg.errors import BadFile, as_bad_file, reworded
from rayimg.sources.entries import CellEntry, DirectCell, Entries, Entry
from rayimg.sources.storage.request import changed
from rayimg.sources.storage.storage import Storage
from rayimg.sources.tables import cells
from rayimg.sources.tables.cells import Cells
from rayimg.sources.tables.files import TableFile, open_table
from rayimg.table import columns
from rayimg.threads import Pool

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
    """It knows where each entry lies. Those that are not read with their group have the group -1."""

    def __init__(self, files: Entries, is_grouped: np.ndarray | None = None) -> None:
        self._files = files
        self.is_grouped = files.are_grouped if is_grouped is None else is_grouped
        self.rows, self.sizes = files.numbers("offset"), files.numbers("size")

    @cached_property
    def file_numbers(self) -> np.ndarray:
        return self._files.location_numbers()

    @cached_property
    def groups(self) -> np.ndarray:
        """Number the groups from 0 across all the files."""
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
        """Give the places where a cut parts no group or, `within_groups`, sends no group's reader back."""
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
        """Move `cuts` to the edges of groups that are near, and thin them out inside very large groups."""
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


Value = TypeVar("Value")
Unpack = Callable[[Cells, np.ndarray], list[Value]]

_STEP_BYTES, _STEP_ROWS = 4 << 20, 256  # of a window, where the order lets it be so small
_LOCAL_AHEAD, _REMOTE_AHEAD = 8 << 20, 64 << 20
_MOST_AHEAD = 32  # windows
_MOST_BEHIND = 128 << 20  # of one window that is still to be given when the next is begun
_OPEN_GROUPS = 2 * LANES


class _Window(NamedTuple):
    start: int
    stop: int
    tasks: list[tuple[np.ndarray, Future[list]]]  # the places that each fills


class RowLoader(Generic[Value]):
    """`unpack` is `Cells.get` or `Cells.slices`. An entry that is no cell is given as itself."""

    def __init__(self, files: Entries, storage: Storage, unpack: Unpack[Value]) -> None:
        self._files, self._storage, self._unpack = files, storage, unpack
        self._is_held, self._is_direct = files.are_held_cells, files.are(DirectCell)
        is_grouped = files.are_grouped
        if storage.relay:
            is_grouped, self._is_direct = is_grouped | self._is_direct, np.zeros(len(files), bool)
        self._is_other = ~(self._is_held | self._is_direct | is_grouped)
        self._where = RowPlaces(files, is_grouped)
        self._keys, self._numbers = files.numbers("version"), files.numbers("group")
        self._is_remote = bool(storage.relay) or files.has_urls
        self._columns: dict[int, Cells | BadFile] = {}
        self._readers: dict[int, tuple[_GroupReader, Future[list]]] = {}
        self._tables: dict[str, _Table] = {}

    def windows(self) -> Generator[tuple[int, list[Value | BadFile | Entry]]]:
        """Give runs of values, each with the place of its first."""
        where, ends = self._where, columns.offsets(self._where.sizes)
        ahead = (_REMOTE_AHEAD if self._is_remote else _LOCAL_AHEAD) * bool(where.is_grouped.any())
        last = np.zeros(where.groups.max(initial=0) + 1, np.int64)
        np.maximum.at(last, where.groups[where.is_grouped], np.flatnonzero(where.is_grouped))
        waiting: deque[_Window] = deque()
        ready: deque[tuple[int, list]] = deque()  # in short runs, so that a large window is freed as it goes
        with Pool(LANES if self._is_remote else 2) as pool:
            for start, stop in pairwise(self._cuts(ends)):
                waiting.append(_Window(start, stop, self._begin(start, stop, last, pool)))
                while ready:
                    yield ready.popleft()
                while waiting and (
                    ends[stop] - ends[waiting[0].stop] >= ahead
                    or ends[stop] - ends[waiting[0].start] > 2 * _MOST_BEHIND
                    or len(waiting) > _MOST_AHEAD
                    or stop == len(ends) - 1
                ):
                    ready += self._runs(waiting.popleft())
                    while ready and (
                        waiting or not 0 < ends[stop] - ends[ready[0][0]] <= _MOST_BEHIND * bool(ahead)
                    ):
                        yield ready.popleft()
            while ready:
                yield ready.popleft()

    def _runs(self, window: _Window) -> list[tuple[int, list]]:
        values = self._finish(window)
        for _, task in window.tasks:  # a reader that goes on holds its last task
            task.result().clear()
        return [(window.start + at, values[at : at + _STEP_ROWS]) for at in range(0, len(values), _STEP_ROWS)]

    def _cuts(self, ends: np.ndarray) -> Iterator[int]:
        """Windows end where no group will have to be read again, unless that would hold too much."""
        edges, count = self._where.edges(within_groups=True), len(ends) - 1
        yield (start := 0)
        while start < count:
            least = min(count, start + _STEP_ROWS, ends.searchsorted(ends[start] + _STEP_BYTES))
            most = ends.searchsorted(ends[start] + WINDOW_BYTES * 9 // 8)
            yield (start := int(min(edges[edges.searchsorted(least)], most)))

    def _begin(self, start: int, stop: int, last: np.ndarray, pool: Pool) -> list[tuple[np.ndarray, Future]]:
        where, tasks = self._where, []
        for places in _split(start + np.flatnonzero(where.is_grouped[start:stop]), where.groups):
            group, entry = int(where.groups[places[0]]), self._entry(places[0])
            reader, before = self._readers.pop(group, None) or (_GroupReader(self._table(entry), entry), None)
            tasks.append((places, pool.submit(reader.read, where.rows[places], self._unpack, before)))
            if last[group] >= stop:
                self._readers[group] = reader, tasks[-1][1]
                _trim(self._readers, _OPEN_GROUPS)
        return tasks

    def _finish(self, window: _Window) -> list[Value | BadFile | Entry]:
        start, stop, tasks = window
        parts = [(places, task.result()) for places, task in tasks]
        rows = self._where.rows
        for places in _split(start + np.flatnonzero(self._is_held[start:stop]), self._keys):
            parts.append((places, self._unpack(self._files.held[self._keys[places[0]]], rows[places])))
        if len(direct := start + np.flatnonzero(self._is_direct[start:stop])):
            parts += [
                (places, self._read_directly(places)) for places in _split(direct, self._where.file_numbers)
            ]
        if len(others := start + np.flatnonzero(self._is_other[start:stop])):
            parts.append((others, list(self._files.take(others))))
        if len(parts) == 1:
            return list(parts[0][1])
        values: list = [None] * (stop - start)
        for places, found in parts:
            for place, value in zip((places - start).tolist(), found, strict=True):
                values[place] = value
        return values

    def _read_directly(self, places: np.ndarray) -> list:
        if (code := self._where.file_numbers[places[0]]) not in self._columns:
            entry = self._entry(places[0])
            try:
                self._columns[code] = self._table(entry).open().direct(entry.column) or changed()
            except Exception as error:
                self._columns[code] = _fault(error)
        if isinstance(column := self._columns[code], BadFile):
            return [column] * len(places)
        try:
            return self._unpack(column, column.starts[self._numbers[places]] + self._where.rows[places])
        except (BadFile, OSError, pa.ArrowException) as error:
            if len(places) == 1:
                return [_fault(error)]
        return [value for one in places[:, None] for value in self._read_directly(one)]

    def _entry(self, place: int) -> CellEntry:
        return cast(CellEntry, next(iter(self._files.slice(place, place + 1))))

    def _table(self, entry: CellEntry) -> _Table:
        table = self._tables.pop(entry.location, None) or _Table(self._storage, entry)
        self._tables[entry.location] = table
        _trim(self._tables, _OPEN_GROUPS)
        return table


class CellHolder:
    """It reads cells that come in their stored order into memory, going through each group once."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._readers: dict[str, tuple[tuple[str, int], _GroupReader]] = {}  # by column

    def held(self, files: Entries) -> Entries:
        """Give the same entries, with each cell in memory or else its fault."""
        if not files.are_grouped.all() or not len(files):
            return files
        starts = np.flatnonzero(np.diff(files.numbers("group"), prepend=-1)).tolist()
        return Entries.concat(
            self._of_one_group(files.slice(*span)) for span in pairwise([*starts, len(files)])
        )

    def _of_one_group(self, files: Entries) -> Entries:
        entry = cast(CellEntry, next(iter(files.slice(0, 1))))
        group, known = (entry.location, entry.group), self._readers.get(entry.column)
        if not known or known[0] != group:
            known = self._readers[entry.column] = group, _GroupReader(_Table(self._storage, entry), entry)
        values = known[1].read(files.numbers("offset"), Cells.slices, None)
        sound = [value for value in values if not isinstance(value, BadFile)]  # faults come last
        bad = [one.failed(values[-1]) for one in files.slice(len(sound), len(files))]
        held = (
            [files.slice(0, len(sound)).holding(Cells(pa.chunked_array([pa.concat_arrays(sound)])))]
            if sound
            else []
        )
        return Entries.concat([*held, Entries.of(bad)])


def _split(places: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """Give the places of each key, in their order."""
    places = places[np.argsort(keys[places], kind="stable")]
    return np.split(places, np.flatnonzero(np.diff(keys[places])) + 1) if len(places) else []


def _trim(recent: dict, most: int) -> None:
    if len(recent) > most:
        del recent[next(iter(recent))]


def _fault(error: Exception) -> BadFile:
    fault = as_bad_file(error)
    return reworded(fault, f"its file cannot be read: {fault}")


class _Table:
    """The first thread that needs this file opens it."""

    def __init__(self, storage: Storage, entry: CellEntry) -> None:
        self._storage, self._entry, self._lock = storage, entry, threading.Lock()
        self._file: TableFile | None = None

    def open(self) -> TableFile:
        with self._lock:
            location, version = self._entry.location, self._storage.expect(self._entry.version)
            self._file = self._file or open_table(self._storage, location, version)
            return self._file


class _GroupReader:
    """It reads on through one group. It begins again only if it is asked for a row that it has passed."""

    def __init__(self, table: _Table, entry: CellEntry) -> None:
        self._table, self._entry = table, entry
        self._batches: Iterator[pa.Array] | None = None
        self._batch, self._start = pa.nulls(0), 0

    def read(self, rows: np.ndarray, unpack: Unpack[Value], before: Future | None) -> list[Value | BadFile]:
        if before:
            before.result()
        wanted, places = np.unique(rows, return_inverse=True)
        values: list[Value | BadFile] = []
        while len(values) < len(wanted):
            try:
                self._reach(wanted[len(values)])
                some = wanted[len(values) : wanted.searchsorted(self._start + len(self._batch))] - self._start
                # A view of a few rows would keep the whole batch in memory.
                batch = cells.take(self._batch, some) if 2 * len(some) < len(self._batch) else self._batch
            except Exception as error:
                self._batches = None
                values += [_fault(error)] * (len(wanted) - len(values))
                break
            values += unpack(
                Cells(pa.chunked_array([batch])), some if batch is self._batch else some.argsort()
            )
        return [values[place] for place in places.tolist()]

    def _reach(self, row: int) -> None:
        if self._batches is None or row < self._start:
            self._batches = self._table.open().batches(self._entry.column, self._entry.group)
            self._batch, self._start = pa.nulls(0), 0
        while row >= self._start + len(self._batch):
            self._start += len(self._batch)
            if (batch := next(self._batches, None)) is None:
                raise BadFile("it has fewer rows than its footer says")
            self._batch = batch
