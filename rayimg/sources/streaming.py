"""This module lists the parts of a streamed source ahead of their reader: in turn, or mixed."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future

import numpy as np

from rayimg.sources.listing.listing import Listing
from rayimg.sources.parts import Parts, held_bytes, joined, sliced, taken
from rayimg.sources.storage.storage import Storage
from rayimg.threads import WAITING_THREADS, Pool

MIXED_PARTS = 16
_MIXED_BYTES = (128 << 20, 448 << 20)  # of a round. The one before it may still be held.
_OPENED_AHEAD = (8, 32 << 20)  # at most so many parts, while they come to so many bytes; always one
_TABLE_BYTES = 48 << 20


def listings(parts: Parts, storage: Storage, rows: int, seed: int | None) -> Generator[Listing]:
    """List all the parts, in chunks that end where batches of `rows` do. A `seed` mixes their rows."""
    with Opener(parts, range(len(parts)), storage) as opener:
        in_turn = (chunk for part in iter(opener.next, None) for chunk in part)
        yield from regrouped(in_turn if seed is None else _mixed(Mixer(opener), seed, rows), rows)


def seeded(seed: int, *key: int) -> np.random.RandomState:
    # RandomState, unlike Generator, promises the same numbers in every NumPy release.
    return np.random.RandomState(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key)))


class OpenPart(Iterator[Listing]):
    """A part that is being listed. Its next chunk is always on its way."""

    def __init__(self, turn: int, chunks: Generator[Listing], pool: Pool) -> None:
        self.turn = turn  # how many parts were opened before it
        self.given = 0  # chunks
        self._chunks, self._pool = chunks, pool
        self._coming: Future[Listing | None] = pool.submit(self._fetch)

    def _fetch(self) -> Listing | None:
        return next(filter(len, self._chunks), None)

    @property
    def has_ended(self) -> bool:
        return self._coming.result() is None

    def __next__(self) -> Listing:
        if (chunk := self._coming.result()) is None:
            raise StopIteration
        self._coming, self.given = self._pool.submit(self._fetch), self.given + 1
        return chunk

    def close(self) -> None:
        self._coming.add_done_callback(lambda _: self._chunks.close())


class Opener:
    """Opens the parts at `places` in turn, each before it is wanted, so that nobody waits for a server."""

    def __init__(self, parts: Parts, places: Iterable[int], storage: Storage, turn: int = 0) -> None:
        self._parts, self._places, self._storage = parts, enumerate(places, turn), storage
        self._pool = Pool(2 * WAITING_THREADS)
        self._ahead: deque[tuple[OpenPart, int]] = deque()
        self._open: list[OpenPart] = []
        self.turn = turn  # of the next part to be given

    def __enter__(self) -> Opener:
        return self

    def __exit__(self, *failure: object) -> None:
        for part in self._open:
            part.close()
        self._pool.__exit__(GeneratorExit)  # without waiting for a server that is slow to answer

    def open(self, turn: int, place: int) -> OpenPart:
        self._open = [one for one in self._open if one._chunks.gi_frame]  # type: ignore[attr-defined]
        self._open.append(OpenPart(turn, self._parts.listings(place, self._storage), self._pool))
        return self._open[-1]

    def look_ahead(self, least: int) -> None:
        most, most_bytes = _OPENED_AHEAD
        while len(self._ahead) < least or (
            len(self._ahead) < most and sum(size for _, size in self._ahead) < most_bytes
        ):
            if (coming := next(self._places, None)) is None:
                return
            self._ahead.append((self.open(*coming), int(self._parts.nbytes[coming[1]])))

    def next(self) -> OpenPart | None:
        self.look_ahead(2)
        if not self._ahead:
            return None
        self.turn += 1
        return self._ahead.popleft()[0]


class Mixer:
    """Takes chunks from several parts in turn, a round at a time. A round's rows are then shuffled."""

    def __init__(self, opener: Opener, reading: Iterable[OpenPart] = ()) -> None:
        self._opener, self.reading = opener, deque(reading)

    def round(self) -> list[tuple[int, int, Listing]]:
        """Give each chunk after its part's turn and its own number in that part. None are left at the end."""
        chunks: list[tuple[int, int, Listing]] = []
        (least, most), weight = _MIXED_BYTES, 0
        self._opener.look_ahead(MIXED_PARTS - len(self.reading))
        while weight < least or (len(chunks) < MIXED_PARTS and weight < most):
            if len(self.reading) < MIXED_PARTS and (part := self._opener.next()):
                self.reading.appendleft(part)
            if not self.reading:
                break
            part = self.reading.popleft()
            if (chunk := next(part, None)) is not None:
                self.reading.append(part)
                chunks.append((part.turn, part.given - 1, chunk))
                weight += held_bytes(chunk)
        return chunks


def _mixed(mixer: Mixer, seed: int, rows: int) -> Iterator[Listing]:
    for number, chunks in enumerate(iter(mixer.round, [])):
        listing = joined([chunk for *_, chunk in chunks])
        chunks.clear()
        yield from in_order(listing, seeded(seed, 1, number).permutation(len(listing)), rows)
        del listing


def in_order(listing: Listing, order: np.ndarray, rows: int) -> Iterator[Listing]:
    """Give the rows at `order`, some at a time."""
    step = max(1, min(rows * -(-256 // rows), _TABLE_BYTES * len(listing) // held_bytes(listing)))
    for start in range(0, len(order), step):
        yield taken(listing, order[start : start + step])


def regrouped(chunks: Iterator[Listing], rows: int) -> Iterator[Listing]:
    """Join and cut chunks to whole batches, since a batch that spans two tables has to be copied.

    The first chunks go as they come, so that little is fetched before the first batch.
    """
    held: list[Listing] = []
    count = weight = done = 0
    for chunk in chunks:
        held.append(chunk)
        count, weight = count + len(chunk), weight + held_bytes(chunk)
        whole = (done + count) // rows * rows - done
        if whole > 0 or done < 2 * rows or weight > _TABLE_BYTES:
            listing, stop = joined(held), whole if whole > 0 else count
            held = [sliced(listing, stop, count)] * (stop < count)
            count, weight, done = count - stop, sum(map(held_bytes, held)), done + stop
            yield sliced(listing, 0, stop)
    if held:
        yield joined(held)
