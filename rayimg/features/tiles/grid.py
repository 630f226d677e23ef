"""Where a picture's tiles lie."""

import math
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral
from typing import NamedTuple

import numpy as np

from rayimg import checks
from rayimg.errors import Error, Unusable
from rayimg.pixels.crop import checked_sides
from rayimg.pixels.patches import EDGES, Edge, count_tiles, tile_starts

MOST_TILES = 5_000_000  # of one picture
_MUCH_COARSER = 1.5

Pair = tuple[float, float]  # down and across


@dataclass(frozen=True)
class Tiles:
    """As `tiles`, this gives a row for each tile of each slide, large image or volume.

    >>> rows = rayimg.read("slides", tiles=rayimg.Tiles(256, mpp=0.5, tissue=0.5))
    >>> rows["region"][0].as_py()  # left, top, right and bottom, at full size
    [1024.0, 512.0, 1536.0, 1024.0]

    Args:
        size: A tile's (height, width) in its own pixels, or one number for both. Three numbers cut volumes
            by (depth, height, width), after `orient` and `resample`.
        stride: The distance between tiles, which is their size by default.
        mpp: Microns a pixel. Tiles are resized from the smallest level that is fine enough, or at most 5%
            coarser. By default they are at the file's own scale.
        tissue: The least share of a tile that must not be blank glass. It adds the column `tissue`.
        edge: What becomes of the partial tiles at the far edges. "drop" leaves them out, "pad" fills them
            with `background`, and "shift" moves them back inside.
    """

    __module__ = "rayimg"
    size: tuple[int, ...] = (256, 256)
    stride: tuple[int, ...] | None = None
    mpp: float | None = None
    tissue: float = 0.0
    edge: Edge = "drop"

    def __post_init__(self) -> None:
        checks.set_fields(self, size=checked_sides("Tiles' size", self.size))
        if (given := self.stride) is not None:
            each = (given,) * len(self.size) if isinstance(given, Integral) else given
            wanted = "a positive whole number, or one for each side of the tile"
            checks.set_fields(self, stride=checks.numbers(len(self.size), int, wanted)("Tiles' stride", each))
        if self.mpp is not None:
            wanted = "a positive number of microns"
            checks.set_fields(
                self, mpp=checks.number("Tiles' mpp", self.mpp, wanted, lambda mpp: 0 < mpp < math.inf)
            )
        checks.set_fields(
            self,
            tissue=checks.number("Tiles' tissue", self.tissue, "a share from 0 to 1", lambda p: 0 <= p <= 1),
            edge=checks.one_of(*EDGES)("Tiles' edge", self.edge),
        )
        if len(self.size) == 3 and (self.mpp or self.tissue):
            raise Error(
                "Tiles' mpp and tissue are for 2-D pictures. Give a volume its scale with `resample`."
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
        row, column = (
            edges[:, 0].searchsorted(np.nan_to_num(regions[:, axis]) - 0.01).clip(0, len(edges) - 1)
            for edges, axis in ((self.rows, 1), (self.columns, 0))
        )
        numbers = row * len(self.columns) + column
        return np.where((abs(self.regions(numbers) - regions) < 0.01).all(1), numbers, -1)


@lru_cache(16)
def lay_grid(tiles: Tiles, height: int, width: int, mpp: Pair | None) -> Grid:
    """`mpp` is the picture's own."""
    scale = _scale(tiles.mpp, mpp)
    span, step = (
        (size[0] * scale[0], size[1] * scale[1]) for size in (tiles.size, tiles.stride or tiles.size)
    )
    axes = list(zip((height, width), span, step, strict=True))
    counts = [count_tiles(*axis, tiles.edge) for axis in axes]
    check_count(counts[0] * counts[1])
    rows, columns = (
        np.add.outer(tile_starts(np.arange(count if all(counts) else 0), *axis, tiles.edge), (0, axis[1]))
        for count, axis in zip(counts, axes, strict=True)
    )
    return Grid(rows, columns, span, step)


def check_count(count: int) -> None:
    if count > MOST_TILES:
        raise Unusable(
            f"it would give {count:,} tiles, more than the limit of {MOST_TILES:,} a "
            "picture; raise the tiles' size, stride or mpp"
        )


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
