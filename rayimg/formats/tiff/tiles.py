"""Read the strips or tiles of one TIFF page, or of one page for each channel."""

import struct
from collections.abc import Sequence
from math import prod

import numpy as np
from tifffile import PHOTOMETRIC, TiffPage
from typing_extensions import override

from rayimg.errors import BadFile, check_size
from rayimg.formats import exif
from rayimg.formats.codec import CodecSpec
from rayimg.formats.file import File
from rayimg.formats.jpeg.segments import CUT_SHORT, FRAMES, segments
from rayimg.formats.pyramid import Bytes, StoredTiles, too_many_tiles
from rayimg.formats.slides.jpeg_tiles import Colours, JpegTiles, check_scans
from rayimg.formats.tiff import page as tiff_page
from rayimg.formats.tiff.segments import JPEG

_JPEG_2000 = (33003, 33004, 33005, 34712)
APERIO_YCBCR = 33003
_CODESTREAM = b"\xff\x4f\xff\x51"
_PLACE_TAGS = (273, 279, 324, 325)
_STRIP_BYTES = 1 << 20


def is_readable_by_region(page: TiffPage) -> bool:
    return page.imagedepth == 1 and (_is_ycbcr_jpeg_2000(page) or not tiff_page.needs_libtiff(page))


class TiffTiles(StoredTiles):
    """tifffile decodes each segment, and the whole-page reader's own code converts it."""

    def __init__(self, pages: list[TiffPage], spec: CodecSpec, sparse: bool) -> None:
        self._page = page = pages[0]
        self._spec = spec
        self._stored_type = np.dtype(page.dtype)
        self._orientation = tiff_page.orientation_of(page)
        planes, _, self._height, self._width, samples = page.shaped
        self._size = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, self._width)
        if not all(isinstance(side, int) and side > 0 for side in self._size):
            raise BadFile("its header is corrupt: its strips or tiles have no proper size")
        self._raw = len(pages) == 1 and not page.is_tiled and _is_raw(page)
        if self._raw:  # one strip may hold the whole picture, so cut it anew
            rows = max(1, _STRIP_BYTES // (self._width * samples * self._stored_type.itemsize))
            self._size = min(rows, self._height), self._width
        self._grid = -(-self._height // self._size[0]), -(-self._width // self._size[1])
        tables = [self._raw_places(page) if self._raw else self._places(one, sparse) for one in pages]
        # Upright, as (rows, columns, planes). `_segments` says which stored segment each tile is.
        offsets, lengths = (self._upright(np.concatenate(table)) for table in zip(*tables, strict=True))
        self.grid = offsets.shape[0], offsets.shape[1]
        self._ranges = offsets.reshape(prod(self.grid), -1), lengths.reshape(prod(self.grid), -1)
        self._segments = self._upright(np.arange(prod(self._grid))).ravel()
        # These read the file when first asked for, and it will be closed by then.
        self._decoders = [(one.decode, one.jpegtables) for one in pages for _ in range(planes)]
        unwritten = np.full((len(self._decoders), 1, 1, samples), page.nodata, page.dtype)
        self.nodata_pixel = self._convert(unwritten)[0, 0]
        height, width, _ = exif.oriented_shape((*self._size, 1), self._orientation)
        self.shape, self.dtype = (height, width, len(self.nodata_pixel)), self.nodata_pixel.dtype

    @property
    def origin(self) -> tuple[int, int]:
        """Give the first tile's corner. Mirroring brings the last tiles' overhang to the front."""
        swap, flip_rows, flip_columns = exif.STEPS[self._orientation]
        down = self._height - self._grid[0] * self._size[0]
        across = self._width - self._grid[1] * self._size[1]
        down, across = (across, down) if swap else (down, across)
        return down * flip_rows, across * flip_columns

    def quickest(self) -> StoredTiles:
        page = self._page
        plain = (page.photometric, page.samplesperpixel) in (
            (PHOTOMETRIC.RGB, 3),
            (PHOTOMETRIC.YCBCR, 3),
            (PHOTOMETRIC.MINISBLACK, 1),
        )
        simple = len(self._decoders) == 1 and page.bitspersample == 8 and self._orientation == 1
        if page.compression in JPEG and plain and simple and self.dtype == np.uint8:
            return JpegTiles(self, page.jpegtables or b"", self._is_rgb)
        return self

    @override
    def ranges(self, file: File) -> tuple[np.ndarray, np.ndarray]:
        return self._ranges

    @override
    def fits(self, tile: int, height: int, width: int) -> bool:
        rows, columns = self._used(int(self._segments[tile]))
        return rows <= height <= self._size[0] and columns <= width <= self._size[1]

    @override
    def decode_into(self, planes: Sequence[Bytes], tile: int, out: np.ndarray) -> None:
        page, segment = self._page, int(self._segments[tile])
        parts = [self._decode_plane(bytes(data), plane, segment) for plane, data in enumerate(planes)]
        if len(parts) == 1 and parts[0].shape[:2] == self._size:
            stored = parts[0][None]
        else:
            stored = np.full((len(parts), *self._size, page.shaped[4]), page.nodata, page.dtype)
            for place, part in zip(stored, parts, strict=True):
                place[: len(part), : part.shape[1]] = part
        out[...] = self._convert(stored)

    def _decode_plane(self, data: bytes, plane: int, segment: int) -> np.ndarray:
        page = self._page
        if not data:  # only this plane was left out
            return np.empty((0, 0, page.shaped[4]), page.dtype)
        if self._raw:
            dtype = self._stored_type.newbyteorder(page.parent.byteorder)
            return (
                np.frombuffer(data, dtype)
                .reshape(-1, self._width, page.shaped[4])
                .astype(page.dtype, copy=False)
            )
        if page.compression in (*JPEG, *_JPEG_2000):
            check_size(_claimed_samples(data, page.compression), self._spec.max_bytes, "it")
        decode, tables = self._decoders[plane]
        if page.compression in JPEG and page.bitspersample == 8 and page.shaped[4] != 2:
            check_scans(data, tables or b"")
        pixels = np.asarray(decode(data, segment, jpegtables=tables)[0])[0]
        # OpenJPEG converts the colours itself where they are subsampled, or where a JP2 box names them.
        if _is_ycbcr_jpeg_2000(page) and data.startswith(_CODESTREAM) and data[46] == 1:
            pixels = _ycbcr_to_rgb(pixels)
        return pixels

    def _convert(self, stored: np.ndarray) -> np.ndarray:
        """Turn (planes, H, W, samples) into upright (H, W, C)."""
        return tiff_page.convert(self._page, stored[:, None], self._spec.indices)[0]

    def _is_rgb(self, colours: Colours) -> bool:
        """Say whether a tile's colours are stored as RGB, by tifffile's rule and then by libjpeg's."""
        if colours.jfif:
            return False
        if self._page.photometric == PHOTOMETRIC.RGB:
            return True
        return colours.names == b"RGB" if colours.adobe is None else colours.adobe == 0

    def _used(self, segment: int) -> tuple[int, int]:
        row, column = divmod(segment, self._grid[1])
        rows, columns = self._size
        return min(rows, self._height - row * rows), min(columns, self._width - column * columns)

    def _upright(self, table: np.ndarray) -> np.ndarray:
        return exif.orient(np.moveaxis(table.reshape(-1, *self._grid), 0, -1), self._orientation)

    def _places(self, page: TiffPage, sparse: bool) -> tuple[np.ndarray, np.ndarray]:
        count = prod(self._grid) * page.shaped[0]
        listed = min(len(page.dataoffsets), len(page.databytecounts))
        if listed < count:
            raise too_many_tiles(self._height, self._width, count, listed)
        try:
            offsets, lengths = (
                np.fromiter(table, np.int64, count) for table in (page.dataoffsets, page.databytecounts)
            )
        except (OverflowError, TypeError, ValueError):
            raise BadFile(
                "its header is corrupt: the places of its strips or tiles are not numbers"
            ) from None
        # A scanner skips empty tiles, but not all of them, and never strips.
        if not (sparse or lengths.all() or (page.is_tiled and lengths.any())):
            raise BadFile("it is incomplete: its strips or tiles were never written")
        offsets[(offsets == 0) & (lengths != 0)] = -1  # no tile lies in the header, so fail when it is read
        return offsets, lengths

    def _raw_places(self, page: TiffPage) -> tuple[np.ndarray, np.ndarray]:
        size, planes = page.parent.filehandle.size, page.shaped[0]
        if page.nbytes > 1000 * size:  # a file that is merely cut fails tile by tile
            raise too_many_tiles(self._height, self._width, self._grid[0], size // _STRIP_BYTES)
        row_bytes = page.nbytes // planes // self._height
        tops = np.arange(0, self._height, self._size[0])
        offsets = page.dataoffsets[0] + (np.arange(planes)[:, None] * self._height + tops) * row_bytes
        return offsets.ravel(), np.tile(np.diff(tops, append=self._height) * row_bytes, planes)


def drop_places(page: TiffPage) -> None:
    """Drop tifffile's offsets, which as Python objects take tens of megabytes for a large slide."""
    page.dataoffsets = page.databytecounts = ()
    for code in _PLACE_TAGS:
        if tag := page.tags.get(code):
            tag.value = ()


def _is_raw(page: TiffPage) -> bool:
    return (
        page.is_contiguous
        and page.predictor == page.fillorder == 1
        and page.bitspersample == 8 * np.dtype(page.dtype).itemsize
        and all(page.dataoffsets)
        and sum(page.databytecounts) >= page.nbytes
    )


def _is_ycbcr_jpeg_2000(page: TiffPage) -> bool:
    """Say whether the tiles are Aperio's YCbCr, which it tags as RGB."""
    is_ycbcr = page.compression == APERIO_YCBCR and page.photometric == PHOTOMETRIC.RGB
    return is_ycbcr and page.shaped[4] == 3 and page.dtype == np.uint8


def _claimed_samples(data: bytes, compression: int) -> int:
    """Count the samples that a codestream claims. Refuse a cut one, which the decoders would fill in."""
    if compression in JPEG:
        if b"\xff\xd9" not in data:
            raise BadFile(CUT_SHORT)
        start = next((start for marker, start, _ in segments(data) if marker in FRAMES), None)
        return 0 if start is None else prod(struct.unpack_from(">HHB", data, start + 5))
    if not data.rstrip(b"\0").endswith(b"\xff\xd9"):
        raise BadFile("the JPEG 2000 is cut short")
    right, bottom, left, top, samples = struct.unpack_from(">4I16xH", data, data.index(_CODESTREAM) + 8)
    return (right - left) * (bottom - top) * samples


def _ycbcr_to_rgb(pixels: np.ndarray) -> np.ndarray:
    from PIL import Image

    return np.asarray(Image.frombytes("YCbCr", pixels.shape[1::-1], pixels.tobytes()).convert("RGB"))
