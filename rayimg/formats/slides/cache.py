"""Stored tiles that several runs of windows share, so that each is fetched and decoded once."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence

import numpy as np

from rayimg.errors import BadFile
from rayimg.formats.slides.pyramid import Bytes, StoredTiles


class Slot:
    """One stored tile on its way. Whichever thread needs it first fetches and decodes it."""

    __slots__ = ("content", "decoding", "fetch", "tile")

    def __init__(self, tile: int) -> None:
        self.tile = tile
        self.fetch: Callable[[], None] | None = None  # fills `content`, along with its neighbours'
        self.decoding = threading.Lock()
        self.content: Sequence[Bytes] | np.ndarray | BadFile | None = None


class TileCache:
    """The newest tiles of any slides, up to `max_bytes` of pixels. Share one between all threads.

    The default holds a row of 256-pixel colour tiles across 130,000 pixels, for the next row of windows.
    """

    def __init__(self, max_bytes: int = 96 << 20) -> None:
        self.max_bytes = max_bytes
        self.nbytes = 0
        self._slots: OrderedDict[tuple[StoredTiles, int], Slot] = OrderedDict()
        self._lock = threading.Lock()

    def claim(self, stored: StoredTiles, keep: dict[int, bool]) -> tuple[dict[int, Slot], list[Slot]]:
        """A slot for each tile of `keep`, and those that are new, which the caller must give a `fetch`."""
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
