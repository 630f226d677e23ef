"""Read TIFF and BigTIFF, as a picture or a stack for each scene.

tifffile reads on past damage, logs it, and leaves out or zeroes what it could not find. So the pages and
their strips are held to the file's size here first.
"""

import io
from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from tifffile import PHOTOMETRIC, TiffFile, TiffPage
from typing_extensions import override

from rayimg.formats.codec import Codec, LevelPixels
from rayimg.formats.file import File
from rayimg.formats.header import Detailed, Header
from rayimg.formats.pyramid import Pyramid
from rayimg.formats.reading import check_claim, cut_short
from rayimg.formats.slides.index import recent_or_opened
from rayimg.formats.slides.reduced import read_reduced
from rayimg.formats.tiff import file as tiff_file
from rayimg.formats.tiff import page as tiff_page
from rayimg.formats.tiff import segments as tiff_segments
from rayimg.formats.tiff.axes import Hyperstack, check_stains_have_a_mode, read_stack, stained_stack
from rayimg.formats.tiff.scale import microns_per_pixel
from rayimg.formats.tiff.scenes import Scene, find_scene
from rayimg.formats.tiff.slide import open_tiff
from rayimg.formats.tiff.tiles import APERIO_YCBCR
from rayimg.formats.vendors import refuse_vendor_tiff

_LARGE_BYTES = 64 << 20
_MICROSCOPE_MICRONS = 20  # a pixel; a document's are coarser


@dataclass(slots=True)
class _Pages:
    scene: int
    indices: list[int]
    stacked: int = 1  # planes that follow one another under the first page's header
    stack: Hyperstack | None = None  # their axes, with `series` or with stains
    stains: int = 1
    as_indices: bool = False


class TiffCodec(Codec[Detailed[_Pages]]):
    has_large_files = True

    @override
    def read_header(self, file: File) -> Detailed[_Pages]:
        return self.read_scene(file, 1)

    @override
    def read_scene(self, file: File, number: int) -> Detailed[_Pages]:
        if tiff_file.is_named_as_raw(file):
            raise tiff_file.camera_raw()
        is_one_page = tiff_file.count_pages(file, 2) == 1 and number == 1
        with tiff_file.open_file(file.open()) as tiff:
            if tiff_file.is_camera_raw(tiff.pages.first):
                raise tiff_file.camera_raw()
            refuse_vendor_tiff(tiff.pages.first)
            first, scene, scenes = tiff.pages.first, Scene([0]), 1
            if not is_one_page or first.is_tiled or self.spec.volumes:  # else no description is needed
                scene, scenes = find_scene(file, tiff, number, self.spec.indices)
                first = tiff.pages[scene.pages[0]].aspage()
            kind = tiff_page.describe(first, self.spec.indices)
            header = self._slide_header(file, first, scene, number)
            header = header or self._pages_header(file, tiff, first, scene, number, kind)
            header.scenes = scenes
            return header

    def _pages_header(
        self, file: File, tiff: TiffFile, first: TiffPage, scene: Scene, number: int, kind: tiff_page.PageType
    ) -> Detailed[_Pages]:
        held = least = 0
        for index in scene.pages:
            page = first if index == scene.pages[0] else tiff.pages[index].aspage()
            tiff_segments.check_whole(file, page)
            held, least = held + sum(page.databytecounts), least + tiff_segments.least_bytes(page)
        stacked = tiff_file.stacked_planes(tiff) if scene.pages == [0] else 1
        pages = _Pages(number, scene.pages, stacked, as_indices=self.spec.indices)
        depth = kind.shape[0] * len(scene.pages) * stacked
        shape = (depth, *kind.shape[1:]) if depth > 1 else kind.shape[1:]
        warning = geometry = None
        if depth == 1 and number == 1 and (planes := tiff_file.declared_planes(tiff)) > 1:
            warning = f"its description speaks of {planes} planes, but it holds one"  # a piece, or cut short
        find_stack = read_stack if self.spec.volumes else stained_stack
        if kind.shape[0] == 1 and (stack := find_stack(tiff, scene, stacked)):
            pages.stack, pages.stains = stack, stack.stains
            if stack.stains > 1 and first.photometric == PHOTOMETRIC.PALETTE:  # it only tints the stain
                pages.as_indices, kind = True, tiff_page.describe(first, indices=True)
            shape = stack.shape(kind.shape[1:]) if stack.planes.size > 1 else kind.shape[1:]
            if self.spec.volumes:
                geometry, warning = stack.geometry, stack.warning or warning
            elif (depth := prod(shape[:-3])) > 1:  # time and depth share the axis of pages
                shape = (depth, *shape[-3:])
            else:
                shape, geometry = shape[-3:], stack.geometry
        header = Detailed(
            "tiff",
            shape,
            kind.dtype,
            pages,
            bits=kind.bits,
            photometric="bands" if pages.stains > 1 else kind.photometric,
            premultiplied=kind.premultiplied and pages.stains == 1,
            geometry=geometry,
            warning=warning,
            nodata=tiff_page.nodata(first, pages.as_indices),
        )
        check_claim(header, max(held, file.size), least, self.spec.max_bytes)  # tiles may share their bytes
        return header

    def _slide_header(
        self, file: File, first: TiffPage, scene: Scene, number: int
    ) -> Detailed[_Pages] | None:
        """Give a header only if the picture is read by region, and so may be of any size."""
        nbytes = first.nbytes * len(scene.pages)
        is_large, is_over = first.nbytes > _LARGE_BYTES, max(nbytes, file.size) > self.spec.max_bytes
        is_slide = first.is_svs or first.compression == APERIO_YCBCR or (is_large and is_over)
        if first.is_tiled:
            mpp = microns_per_pixel(first, scene.ome)
            is_slide = is_slide or is_large or is_over or bool(mpp and max(mpp) < _MICROSCOPE_MICRONS)
        may_have_levels = first.is_tiled and (scene.lesser or first.subifds)
        pyramid = self._pyramid(file, number) if is_slide or may_have_levels else None
        if (
            not pyramid
            or not (is_slide or len(pyramid.levels) > 1)
            or (self.spec.volumes and pyramid.pages > 1)
        ):
            return None
        for offsets, lengths in (level.tiles.ranges(file) for level in pyramid.levels):
            if ((lengths > 0) & (lengths > file.size - offsets)).any():
                raise cut_short(file)
        own = pyramid.header("tiff")
        return Detailed(
            "tiff",
            own.shape,
            own.dtype,
            _Pages(number, [], stains=pyramid.pages),
            bits=own.bits,
            photometric=own.photometric,
            premultiplied=own.premultiplied,
            geometry=own.geometry,
            nodata=own.nodata,
            by_region=True,
        )

    def _pyramid(self, file: File, scene: int) -> Pyramid | None:
        return recent_or_opened(open_tiff, file, self.spec, scene)

    @override
    def open_slide(self, file: File, scene: int = 1) -> tuple[Header, Pyramid] | None:
        pyramid = None if tiff_file.is_named_as_raw(file) else self._pyramid(file, scene)
        return (pyramid.header("tiff"), pyramid) if pyramid else None

    @override
    def decode_level(self, file: File, header: Detailed[_Pages], most: float, nearest: bool) -> LevelPixels:
        pyramid = self._pyramid(file, header.detail.scene)
        assert pyramid
        if self.spec.indices:  # a smaller level may blend the classes of a mask
            pyramid = replace(pyramid, levels=pyramid.levels[:1])
        if nearest and len(pyramid.levels) == 1 and header.nbytes <= self.spec.max_bytes:
            most = 1  # so that the resize takes the very pixel under each centre
        return read_reduced(file, pyramid, most, self.spec.max_bytes, nearest)

    @override
    def decode(self, file: File, header: Detailed[_Pages]) -> np.ndarray:
        if header.by_region:
            return self.decode_level(file, header, 1, False).pixels
        pages, limit, indices = header.detail, self.spec.max_bytes, header.detail.as_indices
        data = file.read() if header.scenes == 1 else b""  # one scene of many needs only its own pages
        with tiff_file.open_file(io.BytesIO(data) if data else file.open()) as tiff:
            whole = None
            if pages.stacked > 1:
                whole = tiff_page.decode_stack(tiff.pages.first, data, pages.stacked, indices)

            def plane(index: int) -> np.ndarray:
                nonlocal data
                if whole is not None:
                    return whole[index]
                page = tiff.pages[index].aspage()
                if not data and (page.compression in tiff_segments.JPEG or tiff_page.needs_libtiff(page)):
                    data = file.read()
                return tiff_page.decode(page, index, data, limit, indices)

            if not pages.stack and len(pages.indices) == 1:
                return (plane(pages.indices[0]) if whole is None else whole).reshape(header.shape)
            pixels = np.empty(header.shape, header.dtype)
            for index, slot in _slots(pages, pixels):
                slot[...] = plane(index).reshape(slot.shape)
            return pixels

    @override
    def to_display(
        self, array: np.ndarray, header: Detailed[_Pages], window: tuple[float, float] | None = None
    ) -> np.ndarray | None:
        check_stains_have_a_mode(header.detail.stains, array.shape[-1])
        return None


def _slots(pages: _Pages, pixels: np.ndarray) -> Iterable[tuple[int, np.ndarray]]:
    """Give each page's index, with the part of `pixels` that it fills."""
    if pages.stack:
        return pages.stack.slots(pixels)
    return zip(pages.indices, np.split(pixels, len(pages.indices)), strict=True)
