"""TIFF and BigTIFF: every page that is shaped like the first.

tifffile reads on past damage, logs it, and leaves out or zeroes what it could not find. So the pages and
their strips are held to the file's size here first.
"""

import io
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from tifffile import TiffFile, TiffPage
from typing_extensions import override

from rayimg.errors import BadFile
from rayimg.formats import tiff_file, tiff_page, tiff_segments
from rayimg.formats.codec import Codec, LevelPixels
from rayimg.formats.header import Detailed, Header
from rayimg.formats.reading import check_claim, cut_short
from rayimg.formats.slides.pyramid import Pyramid
from rayimg.formats.slides.recent import recent_or_opened
from rayimg.formats.slides.reduced import read_reduced
from rayimg.formats.slides.scale import microns_per_pixel
from rayimg.formats.slides.tiff import open_tiff
from rayimg.formats.slides.tiff_tiles import APERIO_YCBCR
from rayimg.formats.slides.vendors import refuse_vendor_tiff
from rayimg.formats.tiff_axes import Stack, check_stains_have_a_mode, read_stack
from rayimg.sources.file import File

_LARGE_BYTES = 64 << 20
_MICROSCOPE_MICRONS = 20  # a pixel; a document's are coarser


@dataclass(slots=True)
class _Pages:
    indices: list[int]
    stacked: int = 1  # planes that follow one another under the first page's header
    stack: Stack | None = None  # their axes, with `series`


class TiffCodec(Codec[Detailed[_Pages]]):
    has_large_files = True

    @override
    def read_header(self, file: File) -> Detailed[_Pages]:
        if tiff_file.is_named_as_raw(file):
            raise tiff_file.camera_raw()
        count = tiff_file.count_pages(file)
        with tiff_file.open_file(file.open()) as tiff:
            first = tiff.pages.first
            if tiff_file.is_camera_raw(first):
                raise tiff_file.camera_raw()
            refuse_vendor_tiff(first)
            kind = tiff_page.describe(first, self.spec.indices)
            return self._slide_header(file, first, count) or self._pages_header(file, tiff, count, kind)

    def _pages_header(
        self, file: File, tiff: TiffFile, count: int, kind: tiff_page.PageType
    ) -> Detailed[_Pages]:
        first = tiff.pages.first
        pages, left_out, held, least = _Pages([]), 0, 0, 0
        for index in range(count):
            page = tiff.pages[index].aspage()
            if index and page.is_mask:
                continue
            if index == 0 or tiff_page.is_like(page, kind, self.spec.indices):
                tiff_segments.check_whole(file, page)
                held, least = held + sum(page.databytecounts), least + tiff_segments.least_bytes(page)
                pages.indices.append(index)
            elif not page.is_reduced:
                left_out += 1
        warning = geometry = None
        if left_out:
            warning = (
                f"{left_out} of its {count} pages differ in shape or type from the first and are left out"
            )
        elif count == 1 and (planes := tiff_file.declared_planes(tiff)) > 1:
            room = (file.size - first.dataoffsets[0]) // first.nbytes if first.is_final else 1
            if 1 < room < planes:
                raise cut_short(file)
            if room > 1:
                pages.stacked = planes
            else:  # programs that split a stack leave its description on every piece
                warning = f"its description speaks of {planes} planes, but it holds one"
        depth = kind.shape[0] * len(pages.indices) * pages.stacked
        shape = (depth, *kind.shape[1:]) if depth > 1 else kind.shape[1:]
        if (
            self.spec.volumes
            and kind.shape[0] == 1
            and (stack := read_stack(tiff, max(count, pages.stacked)))
        ):
            if pages.stacked == 1 and not np.isin(stack.planes, pages.indices).all():
                raise BadFile("the planes of its stack differ in shape or type; drop series=True")
            pages.stack, geometry, warning = stack, stack.geometry, stack.warning
            shape = stack.shape(kind.shape[1:]) if stack.planes.size > 1 else kind.shape[1:]
        nodata = tiff_page.nodata(first, self.spec.indices)
        header = Detailed(
            "tiff",
            shape,
            kind.dtype,
            pages,
            bits=kind.bits,
            photometric=kind.photometric if shape[-1] == kind.shape[-1] else "bands",
            premultiplied=kind.premultiplied,
            geometry=geometry,
            warning=warning,
            nodata=nodata,
        )
        check_claim(header, max(held, file.size), least, self.spec.max_bytes)  # tiles may share their bytes
        return header

    def _slide_header(self, file: File, first: TiffPage, count: int) -> Detailed[_Pages] | None:
        """For a picture that is read by region, and so may be of any size."""
        is_large, is_over = first.nbytes > _LARGE_BYTES, max(first.nbytes, file.size) > self.spec.max_bytes
        is_slide = first.is_svs or first.compression == APERIO_YCBCR or (is_large and is_over)
        if first.is_tiled:
            mpp = microns_per_pixel(first)
            is_slide = is_slide or is_large or is_over or bool(mpp and max(mpp) < _MICROSCOPE_MICRONS)
        pyramid = (
            self._pyramid(file) if is_slide or (first.is_tiled and (count > 1 or first.subifds)) else None
        )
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
        if pyramid.pages > 1:  # a page for each stain comes as a stack, which has no true geometry
            own = replace(own, shape=(pyramid.pages, *own.shape[:2], 1), geometry=None)
        return Detailed(
            "tiff",
            own.shape,
            own.dtype,
            _Pages([]),
            bits=own.bits,
            photometric=own.photometric,
            premultiplied=own.premultiplied,
            geometry=own.geometry,
            nodata=own.nodata,
            by_region=True,
        )

    def _pyramid(self, file: File) -> Pyramid | None:
        return recent_or_opened(open_tiff, file, self.spec)

    @override
    def open_slide(self, file: File, scene: int = 1) -> tuple[Header, Pyramid] | None:
        pyramid = None if tiff_file.is_named_as_raw(file) else self._pyramid(file)
        return (pyramid.header("tiff"), pyramid) if pyramid else None

    @override
    def decode_level(self, file: File, header: Detailed[_Pages], most: float, nearest: bool) -> LevelPixels:
        pyramid = self._pyramid(file)
        assert pyramid
        if self.spec.indices:  # a smaller level may blend the classes of a mask
            pyramid = replace(pyramid, levels=pyramid.levels[:1])
        if nearest and len(pyramid.levels) == 1 and header.nbytes <= self.spec.max_bytes:
            most = 1  # so that the resize takes the very pixel under each centre
        pixels, height, width = read_reduced(file, pyramid, most, self.spec.max_bytes, nearest)
        return LevelPixels(
            np.moveaxis(pixels, -1, 0)[..., None] if pyramid.pages > 1 else pixels, height, width
        )

    @override
    def decode(self, file: File, header: Detailed[_Pages]) -> np.ndarray:
        if header.by_region:
            return self.decode_level(file, header, 1, False).pixels
        pages, data, limit, indices = header.detail, file.read(), self.spec.max_bytes, self.spec.indices
        with tiff_file.open_file(io.BytesIO(data)) as tiff:
            whole = None
            if pages.stacked > 1:
                whole = tiff_page.decode_stack(tiff.pages.first, data, pages.stacked, indices)

            def plane(index: int) -> np.ndarray:
                if whole is not None:
                    return whole[index]
                return tiff_page.decode(tiff.pages[index].aspage(), index, data, limit, indices)

            if not pages.stack and len(pages.indices) == 1:
                return (plane(0) if whole is None else whole).reshape(header.shape)
            pixels = np.empty(header.shape, header.dtype)
            for index, slot in _slots(pages, pixels):
                slot[...] = plane(index).reshape(slot.shape)
            return pixels

    @override
    def to_display(
        self, array: np.ndarray, header: Detailed[_Pages], window: tuple[float, float] | None = None
    ) -> np.ndarray | None:
        if stack := header.detail.stack:
            check_stains_have_a_mode(stack.planes.shape[2], array.shape[-1])
        return None


def _slots(pages: _Pages, pixels: np.ndarray) -> Iterable[tuple[int, np.ndarray]]:
    """Each page's index, with the part of `pixels` that it fills."""
    if pages.stack:
        return pages.stack.slots(pixels)
    return zip(pages.indices, np.split(pixels, len(pages.indices)), strict=True)
