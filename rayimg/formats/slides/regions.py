"""Read runs of regions. Each stored tile is fetched and decoded once, for all that it touches."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence

import numpy as np

from rayimg.errors import BadFile, Unusable, as_bad_file, check_size
from rayimg.formats.file import File
from rayimg.formats.pyramid import Bytes, DamagedTile, Level, StoredTiles, UnusableTile
from rayimg.formats.slides.index import read_ranges

_GROUP_BYTES = 32 << 20  # the pixels of the stored tiles that are fetched together
Fill = float | np.ndarray
Stride = tuple[float, float]


class Slot:
    """Holds one stored tile on its way. Whichever thread needs it first fetches and decodes it."""

    __slots__ = ("content", "decode", "decoding", "fetch", "tile")

    def __init__(self, tile: int) -> None:
        self.tile = tile
        self.fetch: Callable[[], None] | None = None  # fills `content`, along with its neighbours'
        self.decode: Callable[[], None] | None = None  # may turn it to pixels, along with its neighbours'
        self.decoding = threading.Lock()
        self.content: Sequence[Bytes] | np.ndarray | BadFile | None = None


class TileCache:
    """The newest tiles of any slides, up to `max_bytes` of pixels. Share one between all threads.

    The default holds a row of 256-pixel colour tiles across 130,000 pixels, for the next row of regions.
    """

    def __init__(self, max_bytes: int = 96 << 20) -> None:
        self.max_bytes = max_bytes
        self.nbytes = 0
        self._slots: OrderedDict[tuple[StoredTiles, int], Slot] = OrderedDict()
        self._lock = threading.Lock()

    def claim(self, stored: StoredTiles, keep: dict[int, bool]) -> tuple[dict[int, Slot], list[Slot]]:
        """Give a slot for each tile of `keep`, and the new ones, which still need a `fetch`."""
        slots, new, size = {}, [], stored.nbytes
        with self._lock:
            for tile, kept in keep.items():
                slot = self._slots.pop((stored, tile), None)
                self.nbytes += size * (kept - (slot is not None))
                if slot is None:
                    new.append(slot := Slot(tile))
                slots[tile] = slot
                if kept:
                    self._slots[stored, tile] = slot
            # A tile larger than the cache, such as a picture in one strip, is the dearest to decode again.
            while self.nbytes > self.max_bytes and len(self._slots) > 1:
                (oldest, _), _ = self._slots.popitem(last=False)
                self.nbytes -= oldest.nbytes
        return slots, new

    def forget(self, stored: StoredTiles, tile: int) -> None:
        with self._lock:
            if self._slots.pop((stored, tile), None):
                self.nbytes -= stored.nbytes


def read_regions(
    file: File,
    level: Level,
    boxes: np.ndarray,
    out: np.ndarray | Sequence[np.ndarray],
    max_bytes: int,
    cache: TileCache | None = None,
    stride: Stride | None = None,
    fill: Fill = 0,
) -> dict[int, BadFile]:
    """Fill `out[i]` with `boxes[i]`, as `RegionRun` does. Gives the faults by region."""
    listed = np.asarray(boxes, np.int64).reshape(-1, 4).tolist()
    run = RegionRun(file, level, listed, max_bytes, cache or TileCache(0), stride)
    return {at: fault for at in range(len(listed)) if (fault := run.read(at, out[at], fill))}


class RegionRun:
    """Holds regions whose tiles are fetched together, when the first is read. Any thread may read any.

    A box is top, left, height and width, in whole pixels of `level`. Where runs are made row by row, `stride`
    is the regions' distance in those pixels. It tells which tiles no later region needs, so that they leave
    `cache` at once.
    """

    def __init__(
        self,
        file: File,
        level: Level,
        boxes: Sequence[Sequence[int]],
        max_bytes: int,
        cache: TileCache,
        stride: Stride | None = None,
    ) -> None:
        check_size(tile_bytes := level.tiles.nbytes, max_bytes, "one of its tiles")
        self._level, self._boxes, self._cache = level, boxes, cache
        keep: dict[int, bool] = {}
        touched = [_touched(level, box, stride, keep) for box in boxes]
        shared, new = cache.claim(level.tiles, keep)
        # A region that is one stored tile shares it with no other, and is decoded in place.
        self._slots = [
            [shared[tile] for tile in one] if isinstance(one, list) else Slot(one) for one in touched
        ]
        new += [slot for slot in self._slots if isinstance(slot, Slot)]
        step = max(1, _GROUP_BYTES // tile_bytes)
        self._fetches = [
            _Fetch(file, level, new[at : at + step], max_bytes) for at in range(0, len(new), step)
        ]
        if (company := level.tiles.company) > 1:
            for at in range(0, len(new), company):
                _Decode(level, new[at : at + company])
        self._file, self._max_bytes = file, max_bytes

    def fetch(self) -> None:
        """Get the bytes now, for a caller that has threads to spare for waiting."""
        for fetch in self._fetches:
            fetch()

    def read(self, region: int, out: np.ndarray, fill: Fill = 0) -> BadFile | None:
        """Fill `out`, with `fill` outside the level. After a fault it lacks the bad tiles."""
        level, slots = self._level, self._slots[region]
        top, left, height, width = box = self._boxes[region]
        if isinstance(slots, Slot):
            if out.flags.c_contiguous and out.dtype == level.tiles.dtype:
                return self._read_in_place(slots, out)
            slots = [slots]
        elif not slots:  # it was read before, and has let go of its tiles
            again: dict[int, bool] = {}
            _touched(level, box, (0, 0), again)
            slots = list(map(Slot, again))
        self._slots[region] = []
        bottom, right = min(top + height, level.height), min(left + width, level.width)
        if top < 0 or left < 0 or bottom - top < height or right - left < width:
            out[...] = fill
        (rows, columns, _), (origin_top, origin_left) = level.tiles.shape, level.origin
        fault = None
        while slots:
            slot = slots.pop()
            pixels = self._pixels(slot)
            if isinstance(pixels, BadFile):  # a failed fetch outranks damage, since it may pass
                fault = pixels if fault is None or isinstance(fault, DamagedTile) else fault
                continue
            row, column = divmod(slot.tile, level.grid[1])
            y, x = row * rows + origin_top, column * columns + origin_left
            y0, x0, y1, x1 = max(y, top, 0), max(x, left, 0), min(y + rows, bottom), min(x + columns, right)
            out[y0 - top : y1 - top, x0 - left : x1 - left] = pixels[y0 - y : y1 - y, x0 - x : x1 - x]
        return fault

    def _read_in_place(self, slot: Slot, out: np.ndarray) -> BadFile | None:
        content = self._content(slot)
        slot.content = None
        if isinstance(content, np.ndarray):
            out[...] = content
            return None
        return content if isinstance(content, BadFile) else self._decode(slot.tile, content, out)

    def _content(self, slot: Slot) -> Sequence[Bytes] | np.ndarray | BadFile:
        if fetch := slot.fetch:
            fetch()
        if decode := slot.decode:
            decode()
        if slot.content is None:  # it is read again, or the thread that claimed it has yet to plan the fetch
            _Fetch(self._file, self._level, [own := Slot(slot.tile)], self._max_bytes)()
            slot.content = own.content
        assert slot.content is not None
        return slot.content

    def _pixels(self, slot: Slot) -> np.ndarray | BadFile:
        stored = self._level.tiles
        with slot.decoding:
            content = self._content(slot)
            if not isinstance(content, np.ndarray | BadFile):
                pixels = np.empty(stored.shape, stored.dtype)
                slot.content = content = self._decode(slot.tile, content, pixels) or pixels
        if isinstance(content, BadFile):  # it may have been the server's, so a later run tries again
            self._cache.forget(stored, slot.tile)
        return content

    def _decode(self, tile: int, planes: Sequence[Bytes], out: np.ndarray) -> BadFile | None:
        try:
            self._level.tiles.decode_into(planes, tile, out)
        except Exception as error:
            fault = as_bad_file(error)
            kind = UnusableTile if isinstance(fault, Unusable) else DamagedTile
            return kind(f"its stored tile {tile:,} cannot be decoded: {fault}")
        return None


def _touched(
    level: Level, box: Sequence[int], stride: Stride | None, keep: dict[int, bool]
) -> list[int] | int:
    """Give the stored tiles under `box`, each noted in `keep`; or the one tile that is the region."""
    (rows, columns, _), (origin_top, origin_left) = level.tiles.shape, level.origin
    top, left, height, width = box
    y0, x0 = max(top, 0) - origin_top, max(left, 0) - origin_left
    y1, x1 = min(top + height, level.height) - origin_top, min(left + width, level.width) - origin_left
    is_tile = height == rows == y1 - y0 and width == columns == x1 - x0 and not (y0 % rows or x0 % columns)
    if is_tile and (stride is None or (stride[0] >= rows and stride[1] >= columns)):
        return y0 // rows * level.grid[1] + x0 // columns
    tiles: list[int] = []
    if y1 <= y0 or x1 <= x0:
        return tiles
    for row in range(y0 // rows, (y1 - 1) // rows + 1):
        below = stride is None or top + stride[0] < min((row + 1) * rows + origin_top, level.height)
        for column in range(x0 // columns, (x1 - 1) // columns + 1):
            tiles.append(tile := row * level.grid[1] + column)
            beside = stride is None or left + stride[1] < min(
                (column + 1) * columns + origin_left, level.width
            )
            keep[tile] = (below or beside) and keep.get(tile, True)
    return tiles


class _Decode:
    """Turns the bytes of some slots into pixels where it can, the first time that it is called."""

    def __init__(self, level: Level, slots: list[Slot]) -> None:
        self._stored, self._slots, self._lock = level.tiles, slots, threading.Lock()
        for slot in slots:
            slot.decode = self

    def __call__(self) -> None:
        with self._lock:
            for slot in self._slots:
                if fetch := slot.fetch:
                    fetch()
            coded = {slot: planes for slot in self._slots if isinstance(planes := slot.content, tuple)}
            for slot, pixels in zip(coded, self._stored.decode_together(list(coded.values())), strict=True):
                if pixels is not None:
                    slot.content = pixels
            for slot in self._slots:
                slot.decode = None
            self._slots = []


class _Fetch:
    """Gives some slots their bytes, the first time that it is called."""

    def __init__(self, file: File, level: Level, slots: list[Slot], max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._file, self._level, self._slots, self._lock = file, level, slots, threading.Lock()
        for slot in slots:
            slot.fetch = self

    def __call__(self) -> None:
        with self._lock:
            if self._slots:
                for slot, content in zip(self._slots, self._contents(), strict=True):
                    if slot.content is None:
                        slot.content = content
                    slot.fetch = None
                self._slots = []

    def _contents(self) -> list[Sequence[Bytes] | np.ndarray | BadFile]:
        stored, tiles = self._level.tiles, [slot.tile for slot in self._slots]
        offsets, lengths = (table[tiles] for table in stored.ranges(self._file))
        # No codec swells its input so much, and a damaged count must not cost a huge read.
        absurd = lengths > 4 * stored.nbytes + (1 << 22)
        found = read_ranges(self._file, offsets.ravel(), np.where(absurd, 0, lengths).ravel())
        for index in np.flatnonzero(absurd).tolist():
            found[index] = DamagedTile("its index is corrupt: a tile has far more bytes than pixels")
        contents: list = list(zip(*[iter(found)] * lengths.shape[1], strict=True))
        for index, part in enumerate(found):
            if isinstance(part, BadFile):
                contents[index // lengths.shape[1]] = part
        for index in np.flatnonzero(~lengths.any(1)).tolist():  # never scanned
            contents[index] = self._empty_tile(tiles[index])
        return contents

    def _empty_tile(self, tile: int) -> np.ndarray | BadFile:
        """Draw an empty tile from the larger level, if the level has one, and else as background."""
        level, larger = self._level, self._level.larger
        blank = np.broadcast_to(level.background, level.tiles.shape)
        if larger is None or level.origin != (0, 0) or blank.dtype != np.uint8 or blank.shape[2] != 3:
            return blank
        from PIL import Image

        size, ratio = np.array(blank.shape[:2]), np.divide(level.downsample, larger.downsample)
        corner, extent = np.rint([divmod(tile, level.grid[1]) * size * ratio, size * ratio]).astype(int)
        pixels = np.empty((*extent, 3), np.uint8)
        box = np.concatenate([corner, extent])
        faults = read_regions(self._file, larger, box, [pixels], self._max_bytes, fill=level.background)
        return faults.get(0) or np.asarray(
            Image.fromarray(pixels).resize(blank.shape[1::-1], Image.Resampling.BOX)
        )
