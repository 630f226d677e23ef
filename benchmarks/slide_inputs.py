"""A slide of real tissue at any size, as an Aperio SVS in 256-pixel JPEG tiles.

    python -m benchmarks.slide_inputs SOURCE.svs OUT.svs SIDE [TISSUE_SHARE]

A patch of tissue and a patch of glass from the source each repeat across their part of the slide. So a few
hundred tiles are encoded, and every level is a true reduction of the one above.
"""

import sys
from functools import cache

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

TILE = 256
_PATCH = 512  # mirrored both ways, it repeats without a seam every 1,024 pixels
_PERIOD = 2 * _PATCH


def _patches(source):
    """The source's most stained patch and its emptiest, each mirrored into a pattern that repeats."""
    pixels = tifffile.imread(source, key=0)
    stained = np.ptp(pixels[::8, ::8], axis=2) > 20
    views = np.lib.stride_tricks.sliding_window_view(stained, (_PATCH // 8, _PATCH // 8))[::4, ::4]
    shares = views[:-1, :-1].mean((2, 3))
    for place in (shares.argmin(), shares.argmax()):
        top, left = 32 * np.array(np.unravel_index(place, shares.shape))
        patch = pixels[top : top + _PATCH, left : left + _PATCH]
        yield Image.fromarray(np.pad(patch, ((0, _PATCH), (0, _PATCH), (0, 0)), "symmetric"))


def tissue_cells(side, share):
    """Which squares of 1,024 pixels are tissue: the `share` of them that lie nearest the centre."""
    count = -(-side // _PERIOD)
    rows, columns = np.indices((count, count)) - (count - 1) / 2
    rank = np.hypot(rows, columns).ravel().argsort(kind="stable").argsort()
    return (rank < round(share * count * count)).reshape(count, count)


def _tiles(patches, cells, side, downsample, quality):
    period = _PERIOD // downsample
    small = np.stack([np.asarray(patch.reduce(downsample)) for patch in patches])
    span = max(1, TILE // period)  # cells to a tile's side
    cells = np.pad(cells, (0, span)).astype(np.uint8)

    @cache
    def encoded(kinds, top, left):
        blocks = small[np.frombuffer(kinds, np.uint8).reshape(span, span)]
        picture = blocks.swapaxes(1, 2).reshape(span * period, span * period, 3)
        tile = np.ascontiguousarray(picture[top : top + TILE, left : left + TILE])
        return imagecodecs.jpeg8_encode(tile, level=quality, subsampling="420")

    starts = [divmod(start, period) for start in range(0, side, TILE)]
    for row, top in starts:
        for column, left in starts:
            yield encoded(cells[row : row + span, column : column + span].tobytes(), top, left)


def write_slide(source, path, side, tissue=1.0, mpp=0.5, quality=70):
    """Each level is a quarter of the last, down to 2,048 pixels or fewer."""
    patches, cells = list(_patches(source)), tissue_cells(side, tissue)
    description = f"Aperio Image Library\n{side}x{side} ({TILE}x{TILE}) JPEG/RGB Q={quality}|MPP = {mpp}"
    with tifffile.TiffWriter(path, bigtiff=side > 60_000) as writer:
        for downsample in (1, 4, 16, 64, 256):
            size = side // downsample
            writer.write(
                _tiles(patches, cells, size, downsample, quality),
                shape=(size, size, 3),
                dtype=np.uint8,
                tile=(TILE, TILE),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                description=description,
                metadata=None,
            )
            if downsample == 1:  # readers take an SVS's second page for its thumbnail
                kinds = np.array([np.asarray(patch).mean((0, 1)) for patch in patches], np.uint8)
                thumbnail = np.asarray(Image.fromarray(kinds[cells.astype(int)]).resize((TILE, TILE)))
                writer.write(thumbnail, compression="jpeg", description=description, metadata=None)
            if size <= 2048:
                break
    return path


if __name__ == "__main__":
    write_slide(sys.argv[1], sys.argv[2], int(sys.argv[3]), *map(float, sys.argv[4:]))
