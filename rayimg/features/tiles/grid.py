"""Where a picture's tiles lie."""

import math
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, floor
from typing import Literal, NamedTuple

import numpy as np

from rayimg import checks
from rayimg.errors import Unusable
from rayimg.pixels.crop import checked_size

MOST_TILES = 5_000_000  # of one picture
_MUCH_COARSER = 1.5
_NOISE = 1e-9

Pair = tuple[float, float]  # down and across


@dataclass(frozen=True)
class Tiles:
    """A row for each tile of each 2-D picture. `size` and `stride` are (height, width), in the tile's pixels.

    `mpp` is the tiles' scale in microns a pixel. `tissue` is the least share of a tile that must not be
    blank glass. `edge="pad"` keeps the partial tiles at the right and bottom.
    """

    __module__ = "rayimg"
    size: tuple[int, int] = (256, 256)
    stride: tuple[int, int] | None = None
    mpp: float | None = None
    tissue: float = 0.0
    edge: Literal["drop", "pad"] = "drop"

    def __post_init__(self) -> None:
        if self.stride is not None:
            checks.set_fields(self, stride=checked_size("Tiles' stride", self.stride))
        if self.mpp is not None:
            wanted = "a positive number of microns"
            checks.set_fields(
                self, mpp=checks.number("Tiles' mpp", self.mpp, wanted, lambda mpp: 0 < mpp < math.inf)
            )
        checks.set_fields(
            self,
            size=checked_size("Tiles' size", self.size),
            tissue=checks.number("Tiles' tissue", self.tissue, "a share from 0 to 1", lambda p: 0 <= p <= 1),
            edge=checks.one_of("drop", "pad")("Tiles' edge", self.edge),
        )


class Grid(NamedTuple):
    """By pixel edges of the picture at full size."""

    rows: np.ndarray  # (R, 2): each one's top and bottom
    columns: np.ndarray  # (C, 2): each one's left and right
    span: Pair  # of a tile
    step: Pair

    @property
    def tiles(self) -> int:
        return len(self.rows) * len(self.columns)

    def regions(self, numbers: np.ndarray) -> np.ndarray:
        """Left, top, right and bottom of the tiles with these numbers, which run row by row."""
        row, column = np.divmod(numbers, max(1, len(self.columns)))
        return np.stack([self.columns[column], self.rows[row]], 2).reshape(-1, 4)

    def numbers(self, regions: np.ndarray) -> np.ndarray:
        """The number of the tile that each region is, or -1."""
        if not self.tiles:
            return np.full(len(regions), -1)
        places = np.rint(np.nan_to_num(regions[:, 1::-1]) / self.step)
        row, column = places.clip(0, (len(self.rows) - 1, len(self.columns) - 1)).astype(np.int64).T
        numbers = row * len(self.columns) + column
        return np.where((abs(self.regions(numbers) - regions) < 0.01).all(1), numbers, -1)


@lru_cache(16)
def lay_grid(tiles: Tiles, height: int, width: int, mpp: Pair | None) -> Grid:
    """`mpp` is the picture's own."""
    scale = _scale(tiles.mpp, mpp)
    span, step = (
        (size[0] * scale[0], size[1] * scale[1]) for size in (tiles.size, tiles.stride or tiles.size)
    )
    counts = [_count(*axis, tiles.edge) for axis in zip((height, width), span, step, strict=True)]
    if counts[0] * counts[1] > MOST_TILES:
        raise Unusable(
            f"it would give {counts[0] * counts[1]:,} tiles, more than the limit of {MOST_TILES:,} a "
            "picture; raise the tiles' size, stride or mpp"
        )
    rows, columns = (
        np.arange(count if all(counts) else 0)[:, None] * distance + (0, length)
        for count, distance, length in zip(counts, step, span, strict=True)
    )
    return Grid(rows, columns, span, step)


def _scale(wanted: float | None, own: Pair | None) -> Pair:
    """Full-size pixels to one of a tile's."""
    if wanted is None:
        return 1.0, 1.0
    if own is None:
        raise Unusable("it does not say how many microns a pixel is; leave out `mpp`")
    if max(own) > wanted * _MUCH_COARSER:
        raise Unusable(
            f"it has {max(own):.4g} microns a pixel, much coarser than mpp={wanted:g}; raise `mpp`"
        )
    return _snapped(wanted / own[0]), _snapped(wanted / own[1])


def _snapped(ratio: float) -> float:
    """A ratio that is whole but for rounding must leave the pixels as they are stored."""
    ratio = min(ratio, 2.0**31)
    return float(round(ratio)) if abs(ratio - round(ratio)) < 1e-7 else ratio


def _count(side: int, span: float, step: float, edge: str) -> int:
    if edge == "drop":
        return max(0, floor((side - span) / step + _NOISE) + 1)
    return max(1, min(ceil((side - span) / step - _NOISE) + 1, ceil(side / step - _NOISE)))
