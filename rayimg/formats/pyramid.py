"""A pyramid is a picture stored as tiles, at one or more resolutions. A strip is a full-width tile."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from rayimg.errors import BadFile, Unusable
from rayimg.formats.file import File
from rayimg.formats.header import Geometry, Header

Bytes = bytes | memoryview

# Scanners' scales are a few percent off their nominal ones: 0.504 is as good as 0.5.
_SAME_SCALE = 1.05


class DamagedTile(BadFile):
    """The fault is in the file's own bytes, so it will be the same on every try."""


class UnusableTile(DamagedTile, Unusable):
    """The tile may be sound, but is over a limit or of a kind that cannot be decoded."""


class SlidePart(NamedTuple):
    """Holds what one file of a DICOM slide says of its place in the whole."""

    series: str
    slide: str  # the same in all the levels of one picture; empty if nothing tells
    instance: str  # the same in all the files of one level
    height: int
    width: int
    tile_side: int
    mpp: tuple[float, float] | None
    is_photograph: bool  # a label, overview or thumbnail
    is_resampled: bool
    is_full: bool  # no tile is left out
    concatenation: str
    number: int  # in the concatenation, from 1
    total: int  # 0 if it does not say


class StoredTiles(ABC):
    """Knows where the tiles of one level lie in the file, and how to decode them. Threads share one."""

    shape: tuple[int, int, int]  # of one tile, upright
    dtype: np.dtype
    company = 1  # how many tiles are best decoded together

    @abstractmethod
    def ranges(self, file: File) -> tuple[np.ndarray, np.ndarray]:
        """Give offsets and lengths as (tiles, planes), row by row. A tile never scanned has length 0."""

    @abstractmethod
    def decode_into(self, planes: Sequence[Bytes], tile: int, out: np.ndarray) -> None:
        """Decode tile number `tile` into `out`, which is contiguous and has `shape`."""

    def decode_together(self, tiles: Sequence[Sequence[Bytes]]) -> list[np.ndarray | None]:
        """Decode up to `company` tiles at once. Those that give None go to `decode_into`."""
        return [None] * len(tiles)

    def fits(self, tile: int, height: int, width: int) -> bool:
        """Say whether a tile may be stored at this size. Some formats cut the last ones to the picture."""
        return (height, width) == self.shape[:2]

    def scaled(self, factor: int) -> "StoredTiles | None":
        """Give these tiles, 2, 4 or 8 times smaller, if that is quicker to decode."""
        return None

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Level:
    """Describes one resolution, upright."""

    height: int
    width: int
    downsample: tuple[float, float]  # full-size pixels to one of these, down and across
    grid: tuple[int, int]  # rows and columns of stored tiles
    tiles: StoredTiles
    background: np.ndarray  # the pixel that stands for what was never scanned
    origin: tuple[int, int] = (0, 0)  # top and left of the first tile; negative in a mirrored picture
    larger: "Level | None" = None  # if given, an empty tile is drawn from there


@dataclass(frozen=True, eq=False)
class Pyramid:
    """Holds no pixels and no open file, so it can be kept for as long as the file does not change."""

    levels: tuple[Level, ...]  # the largest first
    bits: int | None = None  # as in `Header`
    mpp: tuple[float, float] | None = None  # microns a full-size pixel, down and across
    nodata: float | None = None
    pages: int = 1  # more where each channel is a stain with a page of its own
    photometric: str = ""
    premultiplied: bool = False
    scenes: int = 1
    part: SlidePart | None = None  # if it is one file of a DICOM slide,
    held: np.ndarray | None = None  # and which of its level's tiles that file has

    @property
    def shape(self) -> tuple[int, int, int]:
        full = self.levels[0]
        return full.height, full.width, full.tiles.shape[2]

    @property
    def dtype(self) -> np.dtype:
        return self.levels[0].tiles.dtype

    @property
    def index_bytes(self) -> int:
        """Estimate how much memory it holds."""
        return (128 << 10) + 24 * sum(prod(level.grid) for level in self.levels)

    def header(self, format: str) -> Header:
        """Make the header of the full-size picture."""
        geometry = None
        if self.mpp:
            spacing = self.mpp[1] / 1000, self.mpp[0] / 1000
            geometry = Geometry((*spacing, 1.0), None, None, pixel_spacing=spacing)
        return Header(
            format,
            self.shape,
            self.dtype,
            bits=self.bits,
            photometric=self.photometric,
            premultiplied=self.premultiplied,
            scenes=self.scenes,
            geometry=geometry,
            nodata=self.nodata,
        )

    def level_for(self, downsample: float) -> Level:
        """Choose the smallest level that is fine enough for a result `downsample` times smaller."""
        fine = (level for level in self.levels[::-1] if max(level.downsample) <= downsample * _SAME_SCALE)
        return next(fine, self.levels[0])


def blank_pixel(channels: int, dtype: np.dtype) -> np.ndarray:
    """Give the pixel for what was never scanned: white in a colour slide, and else 0."""
    return np.full(channels, 255 if channels == 3 and dtype == np.uint8 else 0, dtype)


def too_many_tiles(height: int, width: int, claimed: int, held: int) -> BadFile:
    return BadFile(
        f"its header is corrupt: {width:,}×{height:,} pixels need {claimed:,} tiles, "
        f"but the file holds at most {held:,}"
    )


def whole_downsample(sides: Sequence[tuple[int, int]], ratio: float) -> tuple[float, float] | None:
    """Find a whole number near `ratio` that explains a level's rounded sides, given as (full, own) pairs."""
    for factor in (2 ** round(np.log2(ratio)), round(ratio)):
        if factor > 1 and all(abs(own - full / factor) < 1 for full, own in sides):
            return float(factor), float(factor)
    return None
