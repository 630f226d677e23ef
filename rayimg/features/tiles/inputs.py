"""The inputs of samples that are tiles. Each wraps an input that has a sample for each picture."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np

from rayimg.core.cropping import count_repeats
from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import Picture, Unreadable
from rayimg.core.samples import Input, SampleTable
from rayimg.errors import BadFile, reworded
from rayimg.features.tiles import order
from rayimg.features.tiles.cutting import CutSpec, Cutter
from rayimg.features.tiles.planes import Plane, open_planes
from rayimg.formats.dicom.slide_parts import is_whole, missing_parts
from rayimg.formats.slides.regions import RegionRun, TileCache
from rayimg.sources.opening import REMOTE_CHUNKS
from rayimg.sources.storage.request import Part, changed, checked
from rayimg.table.columns import places_by_key, take
from rayimg.threads import Pool

# What is known of each picture since it was indexed. `weight` counts all of a sample's inputs.
KNOWN = np.dtype(
    [("picture", "i8", 2), ("own", "i8", 2), ("fault", "O"), ("sha256", "O")]
    + [(name, "i8") for name in ("version", "weight", "strip_bytes", "bands")]
)
_RUN_TILES = 64  # that are fetched together
_SCATTERED_RUN_TILES = 4  # a server gets a request for each, so more runs put more in flight
_SCAN_TILES = 1024
_SHARED_ROWS = 4  # of a chunk, so that few pictures are opened before their turn
_MIXED_PICTURES = 4  # at least, however large they are
_MOVED_PICTURES = 8  # at most, by which a cut between partitions moves

Opened = TypeVar("Opened")


@dataclass(frozen=True)
class ByPicture(Input[Any]):
    pictures: Input
    known: np.ndarray
    owners: np.ndarray  # each tile's picture

    def take(self, indices: np.ndarray) -> Self:
        used, owners = np.unique(self.owners[indices], return_inverse=True)
        pictures = self._pictures(used)
        return replace(self, files=pictures.files, pictures=pictures, known=self.known[used], owners=owners)

    def by_sample(self, amounts: np.ndarray) -> np.ndarray:
        return self.pictures.by_sample(amounts)[self.owners] / np.bincount(self.owners)[self.owners]

    def visits(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the pictures in the order in which to open them, and which opening each row uses."""
        return order.visits(self.owners, self.known["weight"])

    def _pictures(self, indices: np.ndarray) -> Input:
        pictures = replace(self.pictures, files=self.files)
        return pictures if np.array_equal(indices, np.arange(len(self.known))) else pictures.take(indices)

    def _chunks(
        self,
        open_pictures: Callable[[Input], Generator[list[Any]]],
        prepare: Callable[[Any, np.void], Opened],
        cut: Callable[[Opened, np.ndarray], list[Any]],
        length: int,
    ) -> Generator[list[Any]]:
        """Each picture is opened and prepared once, cut for its rows in each chunk, and then let go."""
        owners, visits = self.visits()
        uses_left = np.bincount(visits).tolist()
        opened: dict[int, Opened] = {}
        with closing(open_pictures(self._pictures(owners))) as chunks:
            pictures = _drained(chunks)
            for start in range(0, len(visits), length):
                # Visits are numbered in the order of opening.
                groups = places_by_key(visits[start : start + length])
                tiles: list[Picture] = []
                for rows in (places + start for places in groups):
                    visit = int(visits[rows[0]])
                    if visit not in opened:
                        opened[visit] = prepare(next(pictures), self.known[owners[visit]])
                    uses_left[visit] -= len(rows)
                    tiles += cut(opened[visit] if uses_left[visit] else opened.pop(visit), rows)
                yield list(map(tiles.__getitem__, np.argsort(np.concatenate(groups)).tolist()))


def _drained(chunks: Iterator[list[Picture]]) -> Iterator[Picture]:
    for chunk in chunks:
        chunk.reverse()
        while chunk:
            yield chunk.pop()


class Repeated(ByPicture):
    """The same for all the tiles of a picture, as a sidecar is."""

    chunk_rows = _SCAN_TILES

    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        return self._chunks(
            lambda pictures: pictures.open(reader),
            lambda picture, known: picture,
            lambda picture, rows: [picture] * len(rows),
            self.chunk_rows,
        )


@dataclass(frozen=True)
class Shared(Repeated):
    """The whole picture for each of its patches, which are cut when it has been rendered."""

    most: int | None = None  # of the patches that one opening serves
    chunk_rows = _SHARED_ROWS

    def visits(self) -> tuple[np.ndarray, np.ndarray]:
        if self.most is None:
            return super().visits()
        # An epoch may go round a few pictures many times, and the patches of one round are enough to hold.
        count = len(self.known)
        rounds, owners = np.unique(count_repeats(self.owners) // self.most * count + self.owners, False, True)
        opened, visits = order.visits(owners, self.known["weight"][rounds % count])
        return rounds[opened] % count, visits

    def permutation(self, random: np.random.RandomState, count: int) -> np.ndarray:
        pictures = self.pictures.permutation(random, len(self.known))
        bands = np.ones(len(self.known), np.int64)
        return order.shuffled(random, pictures, self.owners, np.zeros(count), self.known["weight"], bands)

    def aligned(self, cuts: list[int]) -> list[int]:
        """No picture has patches on both sides of a cut, unless the rows are too scattered for that."""
        rows, last = np.arange(len(self.owners)), np.zeros(len(self.known), np.int64)
        np.maximum.at(last, self.owners, rows)
        free = np.append(0, np.flatnonzero(np.maximum.accumulate(last[self.owners]) == rows) + 1)
        nearest = free[((free[1:] + free[:-1]) / 2).searchsorted(cuts)]
        mixed = max(_MOVED_PICTURES, order.MIXED_BYTES // max(1, int(self.known["weight"].mean())))
        reach = mixed * int(np.bincount(self.owners).max())
        return sorted(set(np.where(abs(nearest - cuts) <= reach, nearest, cuts).tolist()))


def shared_inputs(
    pictures: SampleTable,
    owners: np.ndarray,
    weights: np.ndarray,
    sides: np.ndarray | int = 0,
    most: int | None = None,
) -> dict[str, Shared]:
    """Give each row its owner's inputs. `weights` are the bytes that are held of each picture."""
    known = np.zeros(len(pictures), [("weight", "i8"), ("sides", "i8", 3)])
    known["weight"], known["sides"] = weights.clip(1, order.MIXED_BYTES // _MIXED_PICTURES), sides
    return {name: Shared(part.files, part, known, owners, most) for name, part in pictures.inputs.items()}


def repeated(pictures: SampleTable, owners: np.ndarray, inputs: Mapping[str, Input]) -> SampleTable:
    """Give each row its owner's columns."""
    carried = None if pictures.carried is None else take(pictures.carried, owners)
    return replace(pictures, columns=take(pictures.columns, owners), inputs=inputs, carried=carried)


@dataclass(frozen=True)
class Windows(ByPicture):
    regions: np.ndarray  # (tiles, 4); NaN where the picture is bad
    spec: CutSpec

    def take(self, indices: np.ndarray) -> Self:
        return replace(super().take(indices), regions=self.regions[indices])

    def permutation(self, random: np.random.RandomState, count: int) -> np.ndarray:
        known, owners = self.known, self.owners
        depths = self.regions[:, 1] / np.maximum(known["picture"][owners, 0], 1)
        pictures = self.pictures.permutation(random, len(known))
        weights = known["weight"] + known["strip_bytes"]
        return order.shuffled(random, pictures, owners, depths, weights, known["bands"])

    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        in_order = self._is_in_order()
        mixes_strips = not in_order and self.known["strip_bytes"].any()
        cache = TileCache(order.MIXED_BYTES + 2 * order.BAND_BYTES) if mixes_strips else TileCache()
        is_remote = reader.whole and bool(reader.storage.relay or self.files.has_urls)
        length = _RUN_TILES if in_order or not is_remote else _SCATTERED_RUN_TILES

        def cut(cutter: Cutter | Picture, rows: np.ndarray) -> list[Picture]:
            if not isinstance(cutter, Cutter):
                return [cutter] * len(rows)
            tiles = cutter.describe(self.regions[rows])
            sound = [tile for tile in tiles if not tile.fault] if reader.whole else []
            for run in cutter.prepare(sound, cache, in_order):
                if waiting and isinstance(run, RegionRun):
                    waiting.submit(run.fetch)
            return list(tiles)

        with ExitStack() as stack:
            waiting = stack.enter_context(Pool(REMOTE_CHUNKS)) if is_remote else None
            yield from self._chunks(
                lambda pictures: open_planes(pictures, reader, reader.spec),
                lambda picture, known: self._cutter(picture, known, reader),
                cut,
                length if reader.whole else _SCAN_TILES,
            )

    def _is_in_order(self) -> bool:
        """Picture by picture, and row by row."""
        across, down = np.diff(self.regions[:, :2], axis=0).T
        moves = np.diff(self.owners) != 0
        is_back = ~moves & ((down < 0) | ((down == 0) & (across <= 0)))
        return int(moves.sum()) < len(self.known) and not is_back.any()

    def _cutter(self, picture: Picture, known: np.void, reader: HeaderReader) -> Cutter | Picture:
        if not isinstance(picture, Plane):
            return picture
        fault = known["fault"] and reworded(known["fault"], str(known["fault"]))
        if not fault and picture.part and not is_whole([picture.part]):  # as a mask may be
            fault = missing_parts()
        reply = checked(Part(b"", 0, picture.version), reader.storage.expect(int(known["version"])))
        if not fault and (
            isinstance(reply, BadFile) or known["own"].tolist() != [picture.height, picture.width]
        ):
            fault = changed()
        if fault:
            return Unreadable(fault, picture.file_bytes, picture.header, picture.name)
        return Cutter(picture, self.spec, known["picture"].tolist(), reader.spec.max_bytes, known["sha256"])
