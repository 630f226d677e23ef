"""Check that a TIFF page's strips or tiles are all there, and hold what the page claims."""

import re
from collections.abc import Iterable
from functools import partial
from math import prod

import numpy as np
from imagecodecs import jpeg_decode
from tifffile import COMPRESSION, TIFF, TiffPage

from rayimg.errors import BadFile, check_size
from rayimg.formats.file import File
from rayimg.formats.jpeg.lenient import decode_whole
from rayimg.formats.reading import DEFLATE_RATIO, cut_short

GDAL_NODATA = 42113
JPEG = (COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_JPEG_FRAME = re.compile(rb"\xff[\xc0-\xc3]\0[\x0b\x0e\x11\x14][\x02-\x10](..)(..)([\x01-\x04])", re.DOTALL)
# The most bytes of one channel that a stored byte can stand for. The other compressions have no useful bound.
_RATIOS: dict[int, int] = {
    COMPRESSION.NONE: 1,
    COMPRESSION.PACKBITS: 64,
    COMPRESSION.ADOBE_DEFLATE: DEFLATE_RATIO,
    COMPRESSION.DEFLATE: DEFLATE_RATIO,
    COMPRESSION.JPEG: 2048,
    COMPRESSION.LZW: 4096,
    COMPRESSION.LZMA: 8192,
    COMPRESSION.ZSTD: 32768,
}


def check_whole(file: File, page: TiffPage) -> None:
    expected = 1 if page.compression == COMPRESSION.OJPEG else prod(page.chunked)
    offsets, lengths = page.dataoffsets[:expected], page.databytecounts[:expected]
    if not all(isinstance(number, int) for number in (*offsets, *lengths, *page.chunks)):
        raise BadFile("its header is corrupt: the places of its strips or tiles are not numbers")
    if any(offset + length > file.size for offset, length in zip(offsets, lengths, strict=False)):
        raise cut_short(file)
    sparse = GDAL_NODATA in page.tags  # a map may leave out its empty tiles, and says what they stand for
    listed = len(offsets) == len(lengths) == expected or (len(offsets) == 1 and page.is_contiguous)
    if not listed or not (sparse or (all(offsets) and all(lengths))):
        raise BadFile("it is incomplete: some of its strips or tiles were never written")


def least_bytes(page: TiffPage) -> int:
    """Give the fewest bytes that the page's strips or tiles can take together."""
    if page.compression not in _RATIOS or not all(page.databytecounts):
        return 0
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 1
    return prod(page.shaped[1:4]) * bits // 8 // _RATIOS[page.compression]


def check_segment_sizes(page: TiffPage, data: bytes, limit: int) -> None:
    """Refuse a tile, or a JPEG stream in one, that claims far more than the page does."""
    check_size(prod(page.chunks) * np.dtype(page.dtype).itemsize, limit, "one of its tiles")
    if page.compression in JPEG:
        for offset, length in zip(page.dataoffsets, page.databytecounts, strict=False):
            if frame := _JPEG_FRAME.search(data, offset, offset + length):
                check_size(prod(map(int.from_bytes, frame.groups())), limit, "one of its tiles")
            if length and data.rfind(b"\xff\xd9", offset, offset + length) < 0:  # else filled with grey
                raise BadFile("one of its JPEG strips or tiles is cut short")


def segments_ending_in_grey(page: TiffPage, stored: np.ndarray) -> Iterable[int]:
    """List the segments that may be cut, which libjpeg fills with grey. To check all triples the time."""
    _, _, height, width, _ = stored.shape
    down, across = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
    rows = np.arange(down, height + down, down).clip(max=height) - 1
    columns = np.arange(across, width + across, across).clip(max=width) - 1
    corners = stored[:, :, rows[:, None], columns]
    return np.flatnonzero((corners == 2 ** (page.bitspersample - 1)).all(axis=-1)).tolist()


def check_jpeg_segments(page: TiffPage, data: bytes, indices: Iterable[int]) -> None:
    decode = partial(jpeg_decode, tables=page.jpegtables)
    for index in indices:
        if page.jpegheader is None and index < len(page.databytecounts) and page.databytecounts[index]:
            start = page.dataoffsets[index]
            decode_whole(data[start : start + page.databytecounts[index]], decode)


def check_ycbcr_segments(page: TiffPage, data: bytes) -> None:
    """Unpack each strip once beforehand, since libtiff carries on past one that it cannot unpack."""
    unpack = TIFF.DECOMPRESSORS[page.compression]
    room = 4 * prod(page.chunks) + 64  # subsampling rounds a strip up to whole blocks
    segments = zip(page.dataoffsets, page.databytecounts, strict=False)
    held = sum(len(unpack(data[offset : offset + length], out=room)) for offset, length in segments)
    sampling = page.subsampling or (2, 2)
    if not (isinstance(sampling, tuple) and all(factor in (1, 2, 4) for factor in sampling)):
        raise BadFile("its header is corrupt: its YCbCr subsampling is not 1, 2 or 4")
    block = prod(sampling)  # so many pixels share their two colour samples
    if held < page.imagelength * page.imagewidth * (block + 2) // block:
        raise BadFile("its strips or tiles are cut short or corrupt")
