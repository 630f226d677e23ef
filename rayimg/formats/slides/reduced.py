"""Read a whole pyramid at a small size, in bounded memory."""

from dataclasses import replace
from math import isqrt

import numpy as np

from rayimg.errors import check_size
from rayimg.formats.codec import LevelPixels
from rayimg.formats.file import File
from rayimg.formats.pyramid import DamagedTile, Level, Pyramid
from rayimg.formats.slides.regions import TileCache, read_regions

_BLOCK_BYTES = 4 << 20
_MARGIN = 2  # quick reductions alias a little, so they leave this much for a proper filter


def read_reduced(
    file: File,
    pyramid: Pyramid,
    most: float,
    max_bytes: int,
    nearest: bool = False,
    damaged: float | None = None,
) -> LevelPixels:
    """Give the picture made up to `most` times smaller, from the smallest level that is large enough.

    Where that level is still far too large, it is averaged block by block. `nearest` takes stored values
    instead, as does a picture with a no-data value. A damaged tile is an error, unless `damaged` gives a
    value to show in its place.
    """
    height, width, _ = pyramid.shape
    # A level's size is rounded, so judge by size: one of exactly the size asked for must do.
    large = [one for one in pyramid.levels if one.height + 1 > height / most and one.width + 1 > width / most]
    level = (large or pyramid.levels[:1])[-1]
    rows, columns = float(level.height), float(level.width)
    spare = most / max(level.downsample) / _MARGIN
    nearest |= pyramid.nodata is not None
    for factor in () if nearest else (8, 4, 2):
        if factor <= spare and (smaller := _scaled(level, factor)):
            level, spare, rows, columns = smaller, spare / factor, rows / factor, columns / factor
            break
    factor = max(1, int(spare))
    return LevelPixels(
        _shrunk(file, level, factor, max_bytes, nearest, damaged), rows / factor, columns / factor
    )


def _scaled(level: Level, factor: int) -> Level | None:
    tiles = level.tiles.scaled(factor) if level.origin == (0, 0) else None
    if tiles is None:
        return None
    down, across = level.downsample
    height, width = -(-level.height // factor), -(-level.width // factor)
    return replace(
        level, height=height, width=width, downsample=(down * factor, across * factor), tiles=tiles
    )


def _shrunk(
    file: File, level: Level, factor: int, max_bytes: int, nearest: bool, damaged: float | None
) -> np.ndarray:
    (_, tile_width, channels), dtype = level.tiles.shape, level.tiles.dtype
    shape, pixel_bytes = (-(-level.height // factor), -(-level.width // factor)), channels * dtype.itemsize
    is_whole = factor == 1 and level.downsample == (1, 1)
    what = (
        "the whole picture, read without `tiles`," if is_whole else "its smallest level that is large enough"
    )
    check_size(shape[0] * shape[1] * pixel_bytes, max_bytes, what)
    down, across = level.height, level.width
    if factor > 1:
        area = min(_BLOCK_BYTES, max_bytes) // pixel_bytes
        across = -(-min(level.width, max(isqrt(area) * 4, tile_width)) // factor) * factor
        down = max(1, area // across // factor) * factor
    cache = TileCache()

    def read_block(top: int, left: int) -> np.ndarray:
        size = min(down, level.height - top), min(across, level.width - left)
        check_size(size[0] * size[1] * pixel_bytes, max_bytes, "a band of its pixels")
        block = np.empty((*size, channels), dtype)
        if damaged is not None:
            block.fill(damaged)
        box = np.array([top, left, *size])
        fault = read_regions(file, level, box, [block], max_bytes, cache, (down, across)).get(0)
        if fault and (damaged is None or not isinstance(fault, DamagedTile)):
            raise fault
        return block

    if factor == 1:
        return read_block(0, 0)
    out = np.empty((*shape, channels), dtype)
    for top in range(0, level.height, down):
        for left in range(0, level.width, across):
            small = (_centres if nearest else _means)(read_block(top, left), factor)
            out[top // factor :, left // factor :][: len(small), : small.shape[1]] = small
    return out


def _centres(block: np.ndarray, factor: int) -> np.ndarray:
    rows, columns = (np.minimum(np.arange(0, n, factor) + factor // 2, n - 1) for n in block.shape[:2])
    return block[rows][:, columns]


def _means(block: np.ndarray, factor: int) -> np.ndarray:
    if block.dtype == np.uint8 and block.shape[2] == 3:  # Pillow is several times quicker
        from PIL import Image

        return np.asarray(Image.fromarray(block).reduce(factor))
    sums = np.stack([block[top : top + factor].mean(0, np.float64) for top in range(0, len(block), factor)])
    lefts = np.arange(0, block.shape[1], factor)
    means = np.add.reduceat(sums, lefts, 1) / np.diff(lefts, append=block.shape[1])[:, None]
    return means if block.dtype.kind == "f" else np.rint(means)
