"""One page of a TIFF: what it gives, whether it is all there, and its pixels."""

import re
from dataclasses import dataclass
from math import prod

import numpy as np
from imagecodecs import tiff_decode
from tifffile import COMPRESSION, PHOTOMETRIC, TIFF, TiffPage

from rayimg.errors import BadFile, check_size
from rayimg.formats import exif
from rayimg.formats.reading import cut_short, picture_shape
from rayimg.formats.samples import cmyk_to_rgb, spread
from rayimg.options import Options
from rayimg.sources.file import File

_PHOTOMETRIC, _ORIENTATION, _INK_SET, _GDAL_NODATA = 262, 274, 332, 42113
_JPEG = (COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_AS_STORED = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.MASK)
_JPEG_FRAME = re.compile(rb"\xff[\xc0-\xc3]\0[\x0b\x0e\x11\x14][\x02-\x10](..)(..)([\x01-\x04])", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Kind:
    shape: tuple[int, ...]  # (D, H, W, C)
    dtype: np.dtype
    bits: int | None


def describe(page: TiffPage) -> Kind:
    planes, depth, height, width, samples = page.shaped
    if not all(isinstance(number, int) for number in page.shaped) or depth < 1:
        raise BadFile("its header is corrupt: a page has no proper size")
    height, width, channels = picture_shape(height, width, planes * samples)
    if page.dtype is None or page.dtype.kind == "c":
        raise BadFile("its samples are complex or of an unknown type; save them as integers or floats")
    dtype = np.dtype({"?": "u1", "e": "f4"}.get(page.dtype.char, page.dtype.char))
    bits = _bits(page) if dtype.kind == "u" and 8 < _bits(page) < 8 * dtype.itemsize else None
    if _needs_libtiff(page) or page.photometric == PHOTOMETRIC.CIELAB:
        if dtype != np.uint8 or channels not in (1, 3) or depth > 1:
            raise BadFile("its YCbCr or Lab colours are not three 8-bit channels; save it as RGB")
    elif page.photometric == PHOTOMETRIC.PALETTE:
        dtype, bits, channels = np.dtype("u1"), None, channels + 2
    elif _is_cmyk(page):
        channels -= 1
    elif page.photometric not in (*_AS_STORED, PHOTOMETRIC.YCBCR, PHOTOMETRIC.SEPARATED):
        name = getattr(page.photometric, "name", page.photometric)
        raise BadFile(f"its colours are of kind {name}, which rayimg cannot convert; save it as RGB")
    return Kind((depth, *exif.oriented_shape((height, width, channels), _orientation(page))), dtype, bits)


def is_like(page: TiffPage, kind: Kind) -> bool:
    """A page of another size is not judged: it may be of any kind."""
    return sorted(page.shaped[2:4]) == sorted(kind.shape[1:3]) and describe(page) == kind


def check_whole(file: File, page: TiffPage) -> None:
    expected = 1 if page.compression == COMPRESSION.OJPEG else prod(page.chunked)
    offsets, lengths = page.dataoffsets[:expected], page.databytecounts[:expected]
    if any(offset + length > file.size for offset, length in zip(offsets, lengths, strict=False)):
        raise cut_short(file)
    sparse = _GDAL_NODATA in page.tags  # a map may leave out its empty tiles, and says what they stand for
    listed = len(offsets) == len(lengths) == expected or (len(offsets) == 1 and page.is_contiguous)
    if not listed or not (sparse or (all(offsets) and all(lengths))):
        raise BadFile("it is incomplete: some of its strips or tiles were never written")


def decode(page: TiffPage, index: int, data: bytes, options: Options) -> np.ndarray:
    """The page as (D, H, W, C)."""
    _check_segment_sizes(page, data, options.max_image_bytes)
    if _needs_libtiff(page):
        return _by_libtiff(page, index, data)
    return _convert(page, page.asarray(squeeze=False, maxworkers=1))


def decode_stack(page: TiffPage, data: bytes, planes: int) -> np.ndarray:
    """This page and the planes that follow it with no headers of their own, as (D, H, W, C)."""
    stored = np.ndarray((planes, *page.shaped), page.dtype, data, page.dataoffsets[0])
    if not stored.dtype.newbyteorder(page.parent.byteorder).isnative:
        stored = stored.byteswap()
    return _convert(page, stored.swapaxes(0, 1).reshape(page.shaped[0], -1, *page.shaped[2:]))


def _bits(page: TiffPage) -> int:
    return page.bitspersample if isinstance(page.bitspersample, int) else 8  # tifffile widens 5-6-5 to 8


def _orientation(page: TiffPage) -> int:
    value = page.tags.valueof(_ORIENTATION, 1)
    return int(value) if isinstance(value, int) and 1 <= value <= 8 else 1


def _is_cmyk(page: TiffPage) -> bool:
    return (
        page.photometric == PHOTOMETRIC.SEPARATED
        and page.samplesperpixel >= 4
        and page.tags.valueof(_INK_SET, 1) == 1
    )


def _needs_libtiff(page: TiffPage) -> bool:
    """tifffile leaves these colours unconverted, or cannot read them."""
    if page.photometric == PHOTOMETRIC.YCBCR and page.samplesperpixel > 1:
        return page.compression not in _JPEG or page.shaped[0] > 1 or page.samplesperpixel > 3
    return page.compression == COMPRESSION.OJPEG


def _check_segment_sizes(page: TiffPage, data: bytes, limit: int) -> None:
    """A tile, or a JPEG stream in one, can claim far more than the page does."""
    check_size(prod(page.chunks) * np.dtype(page.dtype).itemsize, limit, "one of its tiles")
    if page.compression in _JPEG:
        for offset, length in zip(page.dataoffsets, page.databytecounts, strict=False):
            if frame := _JPEG_FRAME.search(data, offset, offset + length):
                check_size(prod(map(int.from_bytes, frame.groups())), limit, "one of its tiles")
            if (
                length and data.rfind(b"\xff\xd9", offset, offset + length) < 0
            ):  # it would be filled with grey
                raise BadFile("one of its JPEG strips or tiles is cut short")


def _by_libtiff(page: TiffPage, index: int, data: bytes) -> np.ndarray:
    if page.compression not in (*_JPEG, COMPRESSION.OJPEG):
        _check_ycbcr_segments(page, data)
    pixels = tiff_decode(data, index=index, asrgb=True)[..., : page.samplesperpixel]
    # libtiff has done the mirroring that the tag would mean without its quarter turn; undo that.
    orientation = _orientation(page)
    return exif.orient(exif.orient(pixels, (orientation - 1) % 4 + 1), orientation)[None]


def _check_ycbcr_segments(page: TiffPage, data: bytes) -> None:
    """libtiff carries on past a strip that it cannot unpack, so unpack each once before."""
    unpack = TIFF.DECOMPRESSORS[page.compression]
    room = 4 * prod(page.chunks) + 64  # subsampling rounds a strip up to whole blocks
    segments = zip(page.dataoffsets, page.databytecounts, strict=False)
    held = sum(len(unpack(data[offset : offset + length], out=room)) for offset, length in segments)
    block = prod(page.subsampling or (2, 2))  # so many pixels share their two colour samples
    if held < page.imagelength * page.imagewidth * (block + 2) // block:
        raise BadFile("its strips or tiles are cut short or corrupt")


def _convert(page: TiffPage, stored: np.ndarray) -> np.ndarray:
    """From tifffile's (planes, D, H, W, samples), where one of planes and samples is 1."""
    pixels = stored[0] if len(stored) == 1 else np.moveaxis(stored[..., 0], 0, -1)
    if pixels.dtype.char in "?e":
        pixels = pixels.astype(np.uint8 if pixels.dtype == bool else np.float32)
    unsigned = pixels.dtype.kind == "u"
    full = (1 << _bits(page)) - 1 if unsigned else 1
    if page.photometric == PHOTOMETRIC.PALETTE:
        pixels = _look_up(page, pixels, full)
    else:
        if _is_cmyk(page):
            pixels = cmyk_to_rgb(pixels, full)
        elif page.photometric == PHOTOMETRIC.CIELAB and pixels.shape[-1] == 3:
            pixels = _lab_to_rgb(pixels)
        elif _white_is_zero(page) and pixels.dtype.kind != "f":
            inverse = full - pixels[..., :1] if unsigned else ~pixels[..., :1]
            pixels = np.concatenate([inverse, pixels[..., 1:]], -1) if pixels.shape[-1] > 1 else inverse
        if unsigned and full < 255:
            pixels = spread(pixels, full)
    return exif.orient(pixels, _orientation(page))


def _lab_to_rgb(pixels: np.ndarray) -> np.ndarray:
    from PIL import Image

    size = pixels.shape[-2], prod(pixels.shape[:-2])
    return np.asarray(Image.frombytes("LAB", size, pixels.tobytes()).convert("RGB")).reshape(pixels.shape)


def _white_is_zero(page: TiffPage) -> bool:
    """tifffile assumes so where the tag is missing, which holds only for faxes."""
    return page.photometric == PHOTOMETRIC.MINISWHITE and (_PHOTOMETRIC in page.tags or _bits(page) == 1)


def _look_up(page: TiffPage, pixels: np.ndarray, full: int) -> np.ndarray:
    colours = page.colormap
    if (
        colours is None
        or colours.ndim != 2
        or pixels.dtype.kind != "u"
        or pixels[..., 0].max() >= colours.shape[1]
    ):
        raise BadFile("its palette is missing or corrupt")
    shift = 8 if colours.max() > 255 else 0  # old programs wrote 8-bit colours
    rgb = np.ascontiguousarray(colours.T >> shift, np.uint8)[pixels[..., 0]]
    return np.concatenate([rgb, spread(pixels[..., 1:], full)], -1) if pixels.shape[-1] > 1 else rgb
