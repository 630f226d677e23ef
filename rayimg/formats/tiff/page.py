"""Describe and decode one page of a TIFF."""

from dataclasses import dataclass
from math import copysign, inf, isclose, prod

import numpy as np
from imagecodecs import tiff_decode
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from rayimg.errors import BadFile, Unusable
from rayimg.formats import exif
from rayimg.formats.reading import picture_shape
from rayimg.formats.samples import cmyk_to_rgb, spread, stored_range
from rayimg.formats.tiff.segments import (
    GDAL_NODATA,
    JPEG,
    check_jpeg_segments,
    check_segment_sizes,
    check_ycbcr_segments,
    segments_ending_in_grey,
)

_PHOTOMETRIC, _ORIENTATION, _INK_SET = 262, 274, 332
SOFTWARE = "rayimg"
_AS_STORED = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.MASK)


@dataclass(frozen=True, slots=True)
class PageType:
    shape: tuple[int, ...]  # (D, H, W, C)
    dtype: np.dtype
    bits: int | None
    photometric: str
    premultiplied: bool


def describe(page: TiffPage, indices: bool = False) -> PageType:
    planes, depth, height, width, samples = page.shaped
    if not all(isinstance(number, int) for number in page.shaped) or depth < 1:
        raise BadFile("its header is corrupt: a page has no proper size")
    height, width, channels = picture_shape(height, width, planes * samples)
    if page.dtype is None or page.dtype.kind == "c":
        raise Unusable("its samples are complex or of an unknown type; save their parts as floats")
    dtype = np.dtype({"?": "u1", "e": "f4"}.get(page.dtype.char, page.dtype.char))
    bits = _bits(page) if dtype.kind == "u" and 8 < _bits(page) < 8 * dtype.itemsize else None
    if needs_libtiff(page) or page.photometric == PHOTOMETRIC.CIELAB:
        if dtype != np.uint8 or channels not in (1, 3) or depth > 1:
            raise Unusable("its YCbCr or Lab colours are not three 8-bit channels; save it as RGB")
    elif page.photometric == PHOTOMETRIC.PALETTE and indices:
        channels = 1
    elif page.photometric == PHOTOMETRIC.PALETTE:
        dtype, bits, channels = np.dtype("u1"), None, channels + 2
    elif _is_cmyk(page):
        channels -= 1
    elif page.photometric not in (*_AS_STORED, PHOTOMETRIC.YCBCR, PHOTOMETRIC.SEPARATED):
        name = getattr(page.photometric, "name", page.photometric)
        raise Unusable(f"its colours are of kind {name}, which rayimg cannot convert; save it as RGB")
    shape = depth, *exif.oriented_shape((height, width, channels), orientation_of(page))
    return PageType(shape, dtype, bits, *_meaning(page, channels, indices))


def _meaning(page: TiffPage, channels: int, indices: bool) -> tuple[str, bool]:
    """Give the header's `photometric` and `premultiplied`."""
    if page.photometric == PHOTOMETRIC.PALETTE and indices:
        return "indexed", False
    is_grey = page.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MASK)
    if page.photometric == PHOTOMETRIC.SEPARATED and not _is_cmyk(page):
        name, colours = "bands", channels
    elif is_grey or channels < 3:
        stays_inverted = _white_is_zero(page) and not _is_turned(page, indices)
        name, colours = "inverted" if stays_inverted else "gray", 1
    else:
        name, colours = "rgb", 3
    # Old programs wrote RGBA without saying what the fourth sample is.
    last = (page.extrasamples or [EXTRASAMPLE.UNASSALPHA if channels == 4 and colours == 3 else 0])[-1]
    has_alpha = channels > colours and last in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
    name = "bands" if channels - has_alpha > colours else name
    return name + "+alpha" * has_alpha, has_alpha and last == EXTRASAMPLE.ASSOCALPHA


def decode(page: TiffPage, index: int, data: bytes, limit: int, indices: bool = False) -> np.ndarray:
    """Decode the page as (D, H, W, C)."""
    check_segment_sizes(page, data, limit)
    if needs_libtiff(page):
        if page.compression in JPEG:
            check_jpeg_segments(page, data, range(prod(page.chunked)))
        return _by_libtiff(page, index, data)
    page.nodata = stored_nodata(page) or 0  # it fills the tiles that were never written
    stored = page.asarray(squeeze=False, maxworkers=1)
    if page.compression in JPEG:
        check_jpeg_segments(page, data, segments_ending_in_grey(page, stored))
    return convert(page, stored, indices)


def nodata(page: TiffPage, indices: bool = False) -> float | None:
    """Give the declared no-data value as `decode` gives it; None where that turns it into a colour."""
    value = stored_nodata(page)
    is_index = indices and page.photometric == PHOTOMETRIC.PALETTE
    if value is None or not (is_index or page.photometric in _AS_STORED):
        return None
    return convert(page, np.full((1,) * 5, value, page.dtype), indices).item()


def decode_stack(page: TiffPage, data: bytes, planes: int, indices: bool = False) -> np.ndarray:
    """This page and the planes that follow it with no headers of their own, as (D, H, W, C)."""
    stored = np.ndarray((planes, *page.shaped), page.dtype, data, page.dataoffsets[0])
    if not stored.dtype.newbyteorder(page.parent.byteorder).isnative:
        stored = stored.byteswap()
    return convert(page, stored.swapaxes(0, 1).reshape(page.shaped[0], -1, *page.shaped[2:]), indices)


def stored_nodata(page: TiffPage) -> float | None:
    """Read GDAL_NODATA as a stored sample. Give None if it is absent, or no sample can have that value."""
    text, dtype = str(page.tags.valueof(GDAL_NODATA, "")).replace(",", "."), np.dtype(page.dtype)
    try:
        value = float(text)
    except ValueError:
        return None
    if dtype.kind == "f":
        most = float(np.finfo(dtype).max)
        if isclose(abs(value), most, rel_tol=1e-5):  # a usual choice, often written with too few digits
            return copysign(most, value)
        return None if most < abs(value) < inf else float(dtype.type(value))
    if not value.is_integer():
        return None
    whole = int(text) if text.lstrip("-").isdecimal() else int(value)  # a float cannot hold 64 bits
    low, high = stored_range(min(max(_bits(page), 1), 8 * dtype.itemsize), dtype.kind == "i")
    return whole if low <= whole <= high else None


def _bits(page: TiffPage) -> int:
    return page.bitspersample if isinstance(page.bitspersample, int) else 8  # tifffile widens 5-6-5 to 8


def orientation_of(page: TiffPage) -> int:
    value = page.tags.valueof(_ORIENTATION, 1)
    return int(value) if isinstance(value, int) and 1 <= value <= 8 else 1


def _is_cmyk(page: TiffPage) -> bool:
    return (
        page.photometric == PHOTOMETRIC.SEPARATED
        and page.samplesperpixel >= 4
        and page.tags.valueof(_INK_SET, 1) == 1
    )


def needs_libtiff(page: TiffPage) -> bool:
    """Say whether tifffile would leave these colours unconverted, or cannot read them."""
    if page.photometric == PHOTOMETRIC.YCBCR and page.samplesperpixel > 1:
        return page.compression not in JPEG or page.shaped[0] > 1 or page.samplesperpixel > 3
    return page.compression == COMPRESSION.OJPEG


def _by_libtiff(page: TiffPage, index: int, data: bytes) -> np.ndarray:
    if page.compression not in (*JPEG, COMPRESSION.OJPEG):
        check_ycbcr_segments(page, data)
    pixels = tiff_decode(data, index=index, asrgb=True)[..., : page.samplesperpixel]
    # libtiff has done the mirroring that the tag would mean without its quarter turn; undo that.
    orientation = orientation_of(page)
    return exif.orient(exif.orient(pixels, (orientation - 1) % 4 + 1), orientation)[None]


def convert(page: TiffPage, stored: np.ndarray, indices: bool = False) -> np.ndarray:
    """Convert tifffile's (planes, D, H, W, samples), where one of planes and samples is 1."""
    pixels = stored[0] if len(stored) == 1 else np.moveaxis(stored[..., 0], 0, -1)
    if pixels.dtype.char in "?e":
        pixels = pixels.astype(np.uint8 if pixels.dtype == bool else np.float32)
    unsigned = pixels.dtype.kind == "u"
    full = (1 << _bits(page)) - 1 if unsigned else 1
    if page.photometric == PHOTOMETRIC.PALETTE:
        pixels = pixels[..., :1] if indices else _look_up(page, pixels, full)
    else:
        if _is_cmyk(page):
            pixels = cmyk_to_rgb(pixels, full)
        elif page.photometric == PHOTOMETRIC.CIELAB and pixels.shape[-1] == 3:
            pixels = _lab_to_rgb(pixels)
        elif _is_turned(page, indices):
            inverse = full - pixels[..., :1] if unsigned else ~pixels[..., :1]
            pixels = np.concatenate([inverse, pixels[..., 1:]], -1) if pixels.shape[-1] > 1 else inverse
        if unsigned and full < 255 and not indices:
            pixels = spread(pixels, full)
    return exif.orient(pixels, orientation_of(page))


def _lab_to_rgb(pixels: np.ndarray) -> np.ndarray:
    from PIL import Image

    size = pixels.shape[-2], prod(pixels.shape[:-2])
    return np.asarray(Image.frombytes("LAB", size, pixels.tobytes()).convert("RGB")).reshape(pixels.shape)


def _white_is_zero(page: TiffPage) -> bool:
    """Say whether 0 is white. tifffile assumes so where the tag is missing, which holds only for faxes."""
    return page.photometric == PHOTOMETRIC.MINISWHITE and (_PHOTOMETRIC in page.tags or _bits(page) == 1)


def _is_turned(page: TiffPage, indices: bool) -> bool:
    """Say whether to make 0 black. What `save` wrote keeps its values, so that it reads back the same."""
    keeps = indices or np.dtype(page.dtype).kind == "f" or page.software == SOFTWARE
    return not keeps and _white_is_zero(page)


def _look_up(page: TiffPage, pixels: np.ndarray, full: int) -> np.ndarray:
    colours = page.colormap
    if (
        not isinstance(colours, np.ndarray)
        or colours.ndim != 2
        or pixels.dtype.kind != "u"
        or pixels[..., 0].max() >= colours.shape[1]
    ):
        raise BadFile("its palette is missing or corrupt")
    shift = 8 if colours.max() > 255 else 0  # old programs wrote 8-bit colours
    rgb = np.ascontiguousarray(colours.T >> shift, np.uint8)[pixels[..., 0]]
    return np.concatenate([rgb, spread(pixels[..., 1:], full)], -1) if pixels.shape[-1] > 1 else rgb
