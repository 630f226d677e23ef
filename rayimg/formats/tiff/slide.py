"""Find the levels of a TIFF among its pages, which may also be masks, labels and other photographs."""

from dataclasses import replace
from itertools import groupby

from tifffile import TiffFile, TiffPage

from rayimg.formats import exif
from rayimg.formats.codec import CodecSpec
from rayimg.formats.file import File
from rayimg.formats.pyramid import Level, Pyramid, blank_pixel, whole_downsample
from rayimg.formats.slides.index import IndexFile
from rayimg.formats.tiff import file as tiff_file
from rayimg.formats.tiff import page as tiff_page
from rayimg.formats.tiff import scale
from rayimg.formats.tiff.axes import stained_stack
from rayimg.formats.tiff.scenes import Scene, find_scene, is_photograph
from rayimg.formats.tiff.segments import GDAL_NODATA
from rayimg.formats.tiff.tiles import TiffTiles, drop_places, is_readable_by_region
from rayimg.formats.vendors import refuse_vendor_file, refuse_vendor_tiff

_MOST_REDRAWN = 32  # pixels of a larger level to one of the next, for it to stand in for an empty tile


def open_tiff(file: File, spec: CodecSpec, scene: int = 1) -> Pyramid | None:
    """Read a TIFF's levels. A stack, or a rare picture that only decodes whole, gives None."""
    refuse_vendor_file(file)
    index = IndexFile(file)
    try:
        tiff_file.count_pages(index, 1)
        with tiff_file.open_file(index.open()) as tiff:
            refuse_vendor_tiff(tiff.pages.first)
            if tiff_file.is_camera_raw(tiff.pages.first):
                return None
            return _pyramid(tiff, *find_scene(index, tiff, scene, spec.indices), spec)
    finally:
        index.release()


def _pyramid(tiff: TiffFile, scene: Scene, scenes: int, spec: CodecSpec) -> Pyramid | None:
    first = tiff.pages[scene.pages[0]].aspage()
    if not is_readable_by_region(first):
        return None
    kind = tiff_page.describe(first, spec.indices)
    channels = [first] if len(scene.pages) == 1 else _stains(tiff, scene)
    if not channels or (scene.pages == [0] and tiff_file.stacked_planes(tiff) > 1):
        return None

    others = [tiff.pages[index].aspage() for index in scene.lesser]
    levels = [_level(channels, first, (1.0, 1.0), spec)]
    for pages in _smaller_pages(channels, others, scene):
        downsample = _downsample(pages[0], first, len(levels))
        if downsample and min(downsample) > max(levels[-1].downsample):
            # Aperio's encoder leaves some tiles of its smaller levels empty by mistake.
            is_redrawn = first.is_svs and max(downsample) <= _MOST_REDRAWN * min(levels[-1].downsample)
            level = _level(pages, first, downsample, spec)
            levels.append(replace(level, larger=levels[-1]) if is_redrawn else level)
    for page in others:
        drop_places(page)
    tiff.pages.cache = False
    mpp = scale.microns_per_pixel(first, scene.ome)
    return Pyramid(
        tuple(levels),
        kind.bits,
        mpp and _upright(mpp, first),
        tiff_page.nodata(first, spec.indices),
        len(channels),
        "bands" if len(channels) > 1 else kind.photometric,
        kind.premultiplied,
        scenes,
    )


def _stains(tiff: TiffFile, scene: Scene) -> list[TiffPage]:
    """Give the page of each stain, if the scene is one plane of fluorescence."""
    stack = stained_stack(tiff, scene)
    if not stack or stack.planes.size > stack.stains:
        return []
    pages = [tiff.pages[index].aspage() for index in stack.planes.ravel().tolist()]
    are_alike = all(page.hash == pages[0].hash for page in pages)
    return pages if are_alike and pages[0].samplesperpixel == 1 and pages[0].photometric == 1 else []


def _smaller_pages(channels: list[TiffPage], others: list[TiffPage], scene: Scene) -> list[list[TiffPage]]:
    """Give the pages that may be levels, the largest first, each with those of its other channels."""
    first = channels[0]
    if first.subifds:
        below = [[page.aspage() for page in channel.pages or ()] for channel in channels]
        found = [list(pages) for pages in zip(*below, strict=False)]
    elif scene.ome:  # its other pages belong to other images
        found = []
    elif len(channels) > 1:
        runs = (list(pages) for _, pages in groupby(others, lambda page: page.shaped))
        found = [pages for pages in runs if len(pages) == len(channels) and first.is_qpi]
    else:
        found = [[page] for page in others]
    found = [pages for pages in found if all(_can_be_level(page, first, pages[0]) for page in pages)]
    return sorted(found, key=lambda pages: -pages[0].imagewidth)


def _can_be_level(page: TiffPage, first: TiffPage, sibling: TiffPage) -> bool:
    return (
        not page.is_mask
        and not is_photograph(page, None, True)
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
    """Give how many times smaller the page is, whole if it can be, or None if it has another aspect."""
    sides = (first.imagelength, page.imagelength), (first.imagewidth, page.imagewidth)
    if first.is_philips:  # each level halves the last, and is padded to whole tiles
        padded = all(-1 < own - full / 2**place <= page.tilewidth for full, own in sides)
        return (2.0**place, 2.0**place) if padded else None
    longer, shorter = sorted(sides, reverse=True)
    ratio = longer[0] / longer[1]
    if factors := whole_downsample(sides, ratio):
        return factors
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
