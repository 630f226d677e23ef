"""This module lists the parts of a streamed source ahead of their reader: in turn, or mixed."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import islice
from typing import NamedTuple, TypeVar
from weakref import WeakSet

import numpy as np

from rayimg.errors import Error
from rayimg.sources.listing.listing import Listing
from rayimg.sources.listing.parts import CHUNK_BYTES, Parts, held_bytes, joined, sliced, taken
from rayimg.sources.storage.storage import Storage
from rayimg.threads import Pool

Item = TypeVar("Item")
MIXED_PARTS = 16
_MIXED_BYTES = (128 << 20, 320 << 20)  # of a round, which is held three times over at most
_OPENED_AHEAD = (8, 32 << 20)  # the most parts, and how many bytes before it is wanted a part is opened
LEAST_ROWS = 256  # that repay applying the steps
_TABLE_BYTES = 48 << 20


def listings(
    parts: Parts, storage: Storage, rows: int, seed: int | None, skip: int = 0
) -> Generator[Listing]:
    """List all the parts, in chunks that end where batches of `rows` do. A `seed` mixes their rows.

    The first `skip` chunks of the first part are left out.
    """
    with Opener(parts, range(len(parts)), storage) as opener:
        if seed is None:
            chunks = islice((chunk for part in iter(opener.next, None) for chunk in part), skip, None)
            yield from regrouped(chunks, rows)
        else:
            mixed = (one.listing for one in Mixer(opener, (seed, 1)).rounds())
            yield from regrouped((some for listing in mixed for some in _cut(listing, rows)), rows)


def seeded(seed: int, *key: int) -> np.random.RandomState:
    # RandomState, unlike Generator, promises the same numbers in every NumPy release.
    return np.random.RandomState(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key)))


class OpenPart(Iterator[Listing]):
    """A part that is being listed. Its next chunk is always on its way."""

    def __init__(self, turn: int, chunks: Generator[Listing], nbytes: int, opener: Opener) -> None:
        self.turn = turn  # how many parts were opened before it
        self.given = 0  # chunks
        self._chunks, self._opener, self._pool = chunks, opener, opener.pool
        self._until_next = nbytes - _OPENED_AHEAD[1]  # the bytes to give before another part is opened
        self._coming: Future[Listing | None] = self._pool.submit(self._fetch)

    def _fetch(self) -> Listing | None:
        return next(filter(len, self._chunks), None)

    @property
    def has_ended(self) -> bool:
        return self._coming.result() is None

    def __next__(self) -> Listing:
        if (chunk := self._coming.result()) is None:
            raise StopIteration
        self._coming, self.given = self._pool.submit(self._fetch), self.given + 1
        if self._until_next > 0:
            self._until_next -= held_bytes(chunk)
            if self._until_next <= 0:
                self._opener.look_further()
        return chunk

    def close(self) -> None:
        self._coming.add_done_callback(lambda _: self._chunks.close())


class Opener:
    """Opens the parts at `places` in turn, each before it is wanted, so that nobody waits for a server."""

    def __init__(self, parts: Parts, places: Sequence[int], storage: Storage) -> None:
        self.parts, self._places, self._storage = parts, places, storage
        self.pool = Pool(2)
        self.turn = 0  # of the next part to be given
        self._ahead: deque[OpenPart] = deque()
        self._open: WeakSet[OpenPart] = WeakSet()

    def __enter__(self) -> Opener:
        return self

    def __exit__(self, *failure: object) -> None:
        self.pool.__exit__(GeneratorExit)  # without waiting for a server that is slow to answer
        for part in list(self._open):
            part.close()

    def open(self, turn: int) -> OpenPart:
        self.pool.width = len(self._open) + 2  # a thread for each part, and one for a mixer
        place = self._places[turn]
        part = OpenPart(turn, self.parts.listings(place, self._storage), int(self.parts.nbytes[place]), self)
        self._open.add(part)
        return part

    def look_ahead(self, least: int) -> None:
        most, most_bytes = _OPENED_AHEAD
        sizes = self.parts.nbytes[self._places[self.turn : self.turn + most]]
        wanted = max(least, int(sizes.cumsum().searchsorted(most_bytes)) + 1)
        for turn in range(self.turn + len(self._ahead), min(self.turn + wanted, len(self._places))):
            self._ahead.append(self.open(turn))

    def look_further(self) -> None:
        self.look_ahead(len(self._ahead) + 1)

    def next(self) -> OpenPart | None:
        self.look_ahead(1)
        if not self._ahead:
            return None
        self.turn += 1
        return self._ahead.popleft()


class Recipe(NamedTuple):
    """It tells, in plain numbers, what a round was made of and what the mixer did next."""

    number: int
    chunks: list[list[int]]  # of each: its part's turn, its number in that part, and its rows
    reading: list[list[int]]  # of each part that has more: its turn, and how many chunks it has given
    turn: int  # of the next part to be opened


class Round(NamedTuple):
    recipe: Recipe
    listing: Listing  # in its mixed order
    start: int = 0  # how many of its rows came before those, if it was resumed


class Mixer:
    """Takes chunks from several parts in turn, and shuffles their rows a round at a time, by the seed `key`.

    With no key, a round is one chunk as it is.
    """

    def __init__(self, opener: Opener, key: tuple[int, ...] | None) -> None:
        self._opener, self._key, self._number = opener, key, 0
        self._reading: deque[OpenPart] = deque()
        self._width, self._bytes = (MIXED_PARTS, _MIXED_BYTES) if key else (1, (0, 1))

    def rounds(self) -> Iterator[Round]:
        """Give each round while the next is made."""
        if not self._key:
            yield from iter(self._round, None)
            return
        coming = self._opener.pool.submit(self._round)
        while found := [*filter(None, [coming.result()])]:
            coming = self._opener.pool.submit(self._round)
            yield found.pop()

    def _round(self) -> Round | None:
        chunks: list[Listing] = []
        made_of, (least, most), weight, reading = [], self._bytes, 0, self._reading
        if len(reading) < self._width:
            self._opener.look_ahead(self._width - len(reading))
        while weight < least or (len(chunks) < self._width and weight < most):
            if len(reading) < self._width and (part := self._opener.next()):
                reading.appendleft(part)
            if not reading:
                break
            part = reading.popleft()
            if (chunk := next(part, None)) is not None:
                reading.append(part)
                chunks.append(chunk)
                made_of.append([part.turn, part.given - 1, len(chunk)])
                weight += held_bytes(chunk)
        if not chunks:
            return None
        self._reading = deque(part for part in reading if not part.has_ended)
        recipe = Recipe(
            self._number, made_of, [[one.turn, one.given] for one in self._reading], self._opener.turn
        )
        self._number += 1
        return Round(recipe, taken(joined(chunks), self._order(recipe)) if self._key else chunks[0])

    def _order(self, recipe: Recipe) -> np.ndarray:
        count = sum(rows for *_, rows in recipe.chunks)
        return seeded(*self._key, recipe.number).permutation(count) if self._key else np.arange(count)

    def resume(self, recipe: Recipe, start: int) -> Round:
        """Make a round again from its row `start` on. Only parts with rows still to give are fetched."""
        order, counts = self._order(recipe)[start:], np.array([rows for *_, rows in recipe.chunks])
        owners = counts.cumsum().searchsorted(order, "right")
        is_wanted = np.bincount(owners, minlength=len(counts)) > 0
        wanted = [recipe.chunks[at] for at in np.flatnonzero(is_wanted)]
        turns = dict.fromkeys(turn for turn, *_ in (*wanted, *recipe.reading))
        parts = {turn: self._opener.open(turn) for turn in turns}
        chunks = [self._chunk(parts[turn], number, rows) for turn, number, rows in wanted]
        for turn, given in recipe.reading:
            self._reading.append(part := parts[turn])
            deque(islice(part, given - part.given), 0)
        self._number, self._opener.turn = recipe.number + 1, recipe.turn
        if not chunks:
            return Round(recipe, self._opener.parts.empty, start)
        return Round(recipe, taken(joined(chunks), order - (counts * ~is_wanted).cumsum()[owners]), start)

    def _chunk(self, part: OpenPart, number: int, rows: int) -> Listing:
        chunk = next(islice(part, number - part.given, None), None)
        if chunk is None or len(chunk) != rows:
            raise Error(
                f"{self._opener.parts.empty.source} has changed or failed since the state was saved, so its "
                "place means nothing here. Try again, or choose an epoch with set_epoch."
            )
        return chunk


def _cut(listing: Listing, rows: int) -> Iterator[Listing]:
    step = max(1, min(rows * -(-LEAST_ROWS // rows), _TABLE_BYTES * len(listing) // held_bytes(listing)))
    for start in range(0, len(listing), step):
        yield sliced(listing, start, min(start + step, len(listing)))


def regrouped(chunks: Iterator[Listing], rows: int) -> Iterator[Listing]:
    """Join and cut chunks to whole batches, since a batch that spans two tables has to be copied.

    The first chunks go as they come, so that little is fetched before the first batch.
    """
    held: list[Listing] = []
    count = weight = done = 0
    failures: list[Error] = []
    for chunk in until_error(chunks, failures):
        if chunk.files.has_cells or any(one.cells.has_cells for one in chunk.bulky.values()):
            # A row left over would have its group read again, or keep the cells of all before it.
            yield from [joined(held), chunk] if held else [chunk]
            held, count, weight, done = [], 0, 0, done + count + len(chunk)
            continue
        held.append(chunk)
        count, weight = count + len(chunk), weight + held_bytes(chunk)
        whole = (done + count) // rows * rows - done
        if (
            (whole > 0 and (count >= LEAST_ROWS or weight > CHUNK_BYTES // 2))
            or done < 2 * rows
            or weight > _TABLE_BYTES
        ):
            listing, stop = joined(held), whole if whole > 0 else count
            held = [sliced(listing, stop, count)] * (stop < count)
            count, weight, done = count - stop, sum(map(held_bytes, held)), done + stop
            yield sliced(listing, 0, stop)
    if held:
        yield joined(held)
    if failures:
        raise failures[0]


def until_error(items: Iterable[Item], failures: list[Error]) -> Iterator[Item]:
    """End at an error and note it, for a caller that reads ahead and has yet to give what came before."""
    try:
        yield from items
    except Error as error:
        failures.append(error)
