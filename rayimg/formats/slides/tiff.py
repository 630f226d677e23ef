"""Finding the levels of a TIFF among its pages, which may also be masks, labels and other photographs."""

import re

import numpy as np
from tifffile import TiffFile, TiffPage

from rayimg.errors import BadFile
from rayimg.formats import exif, tiff_file, tiff_page
from rayimg.formats.codec import CodecSpec
from rayimg.formats.slides import scale
from rayimg.formats.slides.pyramid import Level, Pyramid, blank_pixel
from rayimg.formats.slides.ranges import IndexFile
from rayimg.formats.slides.tiff_tiles import TiffTiles, drop_places, is_readable_by_region
from rayimg.formats.slides.vendors import refuse_vendor_file, refuse_vendor_tiff
from rayimg.formats.tiff_segments import GDAL_NODATA
from rayimg.sources.file import File

_PHOTOGRAPH = re.compile(r"^(?:label|macro)\b|<ImageType>(?:Label|Overview|Thumbnail)<", re.I | re.MULTILINE)


def open_tiff(file: File, spec: CodecSpec) -> Pyramid | None:
    """None for a stack, and for the rare kinds of picture that can only be decoded whole."""
    refuse_vendor_file(file)
    index = IndexFile(file)
    try:
        count = tiff_file.count_pages(index)
        with tiff_file.open_file(index.open()) as tiff:
            return _pyramid(tiff, count, spec)
    finally:
        index.release()


def _pyramid(tiff: TiffFile, count: int, spec: CodecSpec) -> Pyramid | None:
    first = tiff.pages.first
    refuse_vendor_tiff(first)
    if not is_readable_by_region(first) or tiff_file.is_camera_raw(first):
        return None
    kind = tiff_page.describe(first, spec.indices)
    others = [page for index in range(1, count) if not (page := tiff.pages[index].aspage()).is_mask]
    if not all(isinstance(side, int) for page in others for side in page.shaped):
        raise BadFile("its header is corrupt: a page has no proper size")
    channels = [first, *(page for page in others if tiff_page.is_like(page, kind, spec.indices))]
    if len(channels) > 1 and not _are_channels(channels):
        return None
    if count == 1 and tiff_file.declared_planes(tiff) > 1:
        return None

    levels = [_level(channels, first, (1.0, 1.0), spec)]
    for pages in _smaller_pages(channels, others):
        downsample = _downsample(pages[0], first, len(levels))
        if downsample and min(downsample) > max(levels[-1].downsample):
            levels.append(_level(pages, first, downsample, spec))
    for page in others:
        drop_places(page)
    mpp = scale.microns_per_pixel(first)
    nodata = tiff_page.nodata(first, spec.indices)
    return Pyramid(
        tuple(levels),
        kind.bits,
        mpp and _upright(mpp, first),
        nodata,
        len(channels),
        "bands" if len(channels) > 1 else kind.photometric,
        kind.premultiplied,
    )


def _are_channels(pages: list[TiffPage]) -> bool:
    """An OME-TIFF of fluorescence has a page for each stain."""
    pixels = scale.ome_pixels(pages[0])
    sizes = [pixels.get(f"Size{axis}") for axis in "CZT"]
    return sizes == [str(len(pages)), "1", "1"] and all(
        page.hash == pages[0].hash and page.samplesperpixel == 1 and page.photometric == 1 for page in pages
    )


def _smaller_pages(channels: list[TiffPage], others: list[TiffPage]) -> list[list[TiffPage]]:
    """The pages that may be levels, the largest first, each with those of its other channels."""
    first = channels[0]
    if first.subifds:
        below = [[page.aspage() for page in channel.pages or ()] for channel in channels]
        found = [list(pages) for pages in zip(*below, strict=False)]
    elif len(channels) > 1 or first.is_ome:  # its other pages belong to other images
        found = []
    elif first.is_svs or first.is_philips or first.is_qpi:  # these flag photographs, and not always levels
        found = [[page] for page in others if page.is_tiled or (first.is_qpi and page.is_reduced)]
    else:
        found = [[page] for page in others if page.is_reduced]
    found = [pages for pages in found if all(_can_be_level(page, first, pages[0]) for page in pages)]
    return sorted(found, key=lambda pages: -pages[0].imagewidth)


def _can_be_level(page: TiffPage, first: TiffPage, sibling: TiffPage) -> bool:
    return (
        not page.is_mask
        and not _PHOTOGRAPH.search(page.description)
        and page.hash == sibling.hash
        and is_readable_by_region(page)
        and all(side > 0 for side in page.shaped)
        and _samples(page) == _samples(first)
        and tiff_page.orientation_of(page) == tiff_page.orientation_of(first)
    )


def _samples(page: TiffPage) -> tuple[object, ...]:
    photometric = 2 if page.photometric == 6 else page.photometric  # YCbCr comes as RGB
    return page.dtype, page.bitspersample, page.samplesperpixel, photometric


def _downsample(page: TiffPage, first: TiffPage, place: int) -> tuple[float, float] | None:
    """None if the page has another aspect. A whole number where that explains its rounded size."""
    sides = (first.imagelength, page.imagelength), (first.imagewidth, page.imagewidth)
    if first.is_philips:  # each level halves the last, and is padded to whole tiles
        padded = all(-1 < own - full / 2**place <= page.tilewidth for full, own in sides)
        return (2.0**place, 2.0**place) if padded else None
    longer, shorter = sorted(sides, reverse=True)
    ratio = longer[0] / longer[1]
    for factor in (2 ** round(np.log2(ratio)), round(ratio)):
        if factor > 1 and all(abs(own - full / factor) < 1 for full, own in sides):
            return float(factor), float(factor)
    if abs(shorter[1] - shorter[0] / ratio) > 2:
        return None
    return _upright((sides[0][0] / sides[0][1], sides[1][0] / sides[1][1]), first)


def _upright(pair: tuple[float, float], page: TiffPage) -> tuple[float, float]:
    return pair[::-1] if exif.STEPS[tiff_page.orientation_of(page)][0] else pair


def _level(pages: list[TiffPage], first: TiffPage, downsample: tuple[float, float], spec: CodecSpec) -> Level:
    is_map = GDAL_NODATA in first.tags or first.is_geotiff
    page = pages[0]
    page.nodata = tiff_page.stored_nodata(first) or 0
    tiles = TiffTiles(pages, spec, sparse=is_map)
    for one in pages:
        drop_places(one)
    height, width = page.imagelength, page.imagewidth
    if first.is_philips:
        height = min(height, int(-(-first.imagelength // downsample[0])))
        width = min(width, int(-(-first.imagewidth // downsample[1])))
    height, width, _ = exif.oriented_shape((height, width, 1), tiff_page.orientation_of(page))
    is_colour = page.photometric in (2, 6)  # not a palette's colours, nor three stains
    background = blank_pixel(tiles.shape[2], tiles.dtype) if is_colour and not is_map else tiles.nodata_pixel
    return Level(height, width, downsample, tiles.grid, tiles.quickest(), background, tiles.origin)
