"""Open a file of a DICOM slide, which holds one level whose frames are its tiles."""

import re
from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
from typing_extensions import override

from rayimg.errors import BadFile, Unusable
from rayimg.formats.codec import CodecSpec
from rayimg.formats.dicom.container import open_image
from rayimg.formats.dicom.dataset import DataSet
from rayimg.formats.dicom.describe import header_of, read_header
from rayimg.formats.dicom.fragments import FrameIndex, joined_fragments
from rayimg.formats.dicom.frames import Frames
from rayimg.formats.dicom.header import DicomHeader
from rayimg.formats.dicom.pixels import fill
from rayimg.formats.dicom.slide_parts import several_planes
from rayimg.formats.file import File
from rayimg.formats.header import Header
from rayimg.formats.pyramid import (
    Bytes,
    Level,
    Pyramid,
    SlidePart,
    StoredTiles,
    blank_pixel,
    too_many_tiles,
)
from rayimg.formats.slides.index import IndexFile, recent_or_opened
from rayimg.formats.slides.jpeg_tiles import Colours, JpegTiles

_TOTAL_COLUMNS, _TOTAL_ROWS, _ORGANISATION = 0x00480006, 0x00480007, 0x00209311
_SHARED, _PER_FRAME, _PIXEL_MEASURES, _PIXEL_SPACING = 0x52009229, 0x52009230, 0x00289110, 0x00280030
_SLIDE_POSITION, _COLUMN, _ROW = 0x0048021A, 0x0048021E, 0x0048021F
_IMAGE_TYPE, _INSTANCE, _CONTAINER = 0x00080008, 0x00080018, 0x00400512
_OPTICAL_PATHS, _OPTICAL_PATH_ID = 0x00480105, 0x00480106
_CONCATENATION, _PART_NUMBER, _PARTS, _FRAME_OFFSET = 0x00209161, 0x00209162, 0x00209163, 0x00209228
_POSITION = re.compile(
    rb"H\0\x1e\x02(?:SL\x04\0|\x04\0\0\0)(....)H\0\x1f\x02(?:SL\x04\0|\x04\0\0\0)(....)", re.DOTALL
)
_BASELINE_JPEG = "1.2.840.10008.1.2.4.50"
_MOST_TILES = 1 << 22  # of a sparse slide's grid, which the file's size does not bound


def open_slide(file: File, spec: CodecSpec) -> tuple[Header, Pyramid] | None:
    pyramid = recent_or_opened(open_dicom, file, spec)
    if pyramid is None:
        return None
    header = pyramid.header("dicom")
    if spec.tags:
        header.tags = read_header(file, replace(spec, geometry=False)).tags
    return header, pyramid


def open_dicom(file: File, spec: CodecSpec) -> Pyramid | None:
    """Read a slide's index, or give None for a DICOM file that is no slide."""
    index = IndexFile(file)
    found = open_image(index, spec.max_bytes)
    body = found.body
    height, width = (int(body.number(tag, b"UL") or 0) for tag in (_TOTAL_ROWS, _TOTAL_COLUMNS))
    if min(height, width) < 1:
        return None
    header = header_of(found, index, replace(spec, geometry=False, volumes=False, tags=()))
    stored = header.stored
    if stored.gzipped or stored.deflated_from is not None or stored.bits_allocated == 1:
        raise Unusable("a gzipped, deflated or 1-bit slide cannot be read by region; read it without `tiles`")
    if stored.frames * 8 > file.size:
        raise too_many_tiles(height, width, stored.frames, file.size // 8)
    place = (
        _full_grid
        if body.code(_ORGANISATION) == "TILED_FULL" or _PER_FRAME not in body.elements
        else _sparse_grid
    )
    frames, origin = place(body, height, width, header)
    tiles: StoredTiles = _DicomTiles(spec.max_bytes, header, FrameIndex(body, stored, frames.ravel()))
    if (
        stored.syntax == _BASELINE_JPEG
        and stored.length is None
        and (stored.shape[2], stored.bits_allocated) == (3, 8)
    ):
        tiles = _DicomJpegTiles(tiles, stored.photometric.startswith("YBR"))
    level = Level(
        height, width, (1.0, 1.0), frames.shape, tiles, blank_pixel(tiles.shape[2], tiles.dtype), origin
    )
    return Pyramid(
        (level,),
        header.bits,
        _microns_per_pixel(body),
        header.nodata,
        photometric=header.photometric,
        part=_part(body, header, level, place is _full_grid),
        held=frames.ravel() >= 0,
    )


def _full_grid(
    body: DataSet, height: int, width: int, header: DicomHeader
) -> tuple[np.ndarray, tuple[int, int]]:
    stored = header.stored
    grid = -(-height // stored.shape[0]), -(-width // stored.shape[1])
    if body.code(_CONCATENATION):  # it holds a run of its level's frames
        first = int(body.number(_FRAME_OFFSET, b"UL") or 0)
        if prod(grid) > _MOST_TILES:
            raise too_many_tiles(height, width, prod(grid), stored.frames)
        if first + stored.frames > prod(grid):
            raise several_planes()
        frames = np.arange(prod(grid)).reshape(grid) - first
        return np.where((frames >= 0) & (frames < stored.frames), frames, -1), (0, 0)
    if prod(grid) > stored.frames:
        raise too_many_tiles(height, width, prod(grid), stored.frames)
    if prod(grid) < stored.frames:
        raise several_planes()
    return np.arange(stored.frames).reshape(grid), (0, 0)


def _sparse_grid(
    body: DataSet, height: int, width: int, header: DicomHeader
) -> tuple[np.ndarray, tuple[int, int]]:
    """Give the frame at each place of the grid, or -1, and the grid's top and left."""
    size = np.array(header.stored.shape[:2])
    corners = _positions(body, header.stored.frames) - 1
    origin = -(-corners[0] % size)
    cells, off_grid = np.divmod(corners - origin, size)
    if off_grid.any():
        raise Unusable("its frames overlap or lie on no grid; convert it to a TILED_FULL slide")
    grid = (-((origin - (height, width)) // size)).tolist()
    if prod(grid) > _MOST_TILES:
        raise too_many_tiles(height, width, prod(grid), header.stored.frames)
    inside = np.flatnonzero(((cells >= 0) & (cells < grid)).all(1))
    frames = np.full(grid, -1)
    frames[cells[inside, 0], cells[inside, 1]] = inside
    if np.count_nonzero(frames >= 0) < len(inside):
        raise several_planes()
    return frames, (int(origin[0]), int(origin[1]))


def _positions(body: DataSet, count: int) -> np.ndarray:
    """Find each frame's row and column, from 1. A search is some thirty times quicker than parsing."""
    found = _POSITION.findall(body.raw(_PER_FRAME))
    if len(found) == count:
        return np.frombuffer(b"".join(map(b"".join, found)), "<i4").reshape(-1, 2)[:, ::-1].astype(np.int64)
    items = Frames(body, count).group(_SLIDE_POSITION)
    places = [item.vector(_ROW, 1, b"SL") + item.vector(_COLUMN, 1, b"SL") for item in items]
    if len(places) != count or any(len(place) != 2 for place in places):
        raise BadFile("it does not say where each of its frames lies in the slide")
    return np.array(places, np.int64)


def _part(body: DataSet, header: DicomHeader, level: Level, is_full: bool) -> SlidePart:
    series, concatenation = header.series_uid or "", body.code(_CONCATENATION)
    kinds = [kind.strip() for kind in body.code(_IMAGE_TYPE).split("\\")]
    # Each stain of a fluorescence slide may have levels of its own.
    paths = [item.code(_OPTICAL_PATH_ID) for item in body.items(_OPTICAL_PATHS)]
    slide = (series or concatenation, body.code(_CONTAINER), paths, header.shape[-1], header.dtype.str)
    return SlidePart(
        series,
        repr(slide) if slide[0] else "",
        concatenation or body.code(_INSTANCE),
        level.height,
        level.width,
        max(header.stored.shape[:2]),
        _microns_per_pixel(body),
        is_photograph=not {"LABEL", "OVERVIEW", "THUMBNAIL"}.isdisjoint(kinds),
        is_resampled="RESAMPLED" in kinds,
        is_full=is_full,
        concatenation=concatenation,
        number=body.unsigned(_PART_NUMBER, 1),
        total=body.unsigned(_PARTS),
    )


def _microns_per_pixel(body: DataSet) -> tuple[float, float] | None:
    shared = body.first_item(_SHARED)
    spacing = ((shared and shared.first_item(_PIXEL_MEASURES)) or body).vector(_PIXEL_SPACING, 2)
    return (
        (round(spacing[0] * 1000, 9), round(spacing[1] * 1000, 9)) if spacing and min(spacing) > 0 else None
    )


class _DicomTiles(StoredTiles):
    """Each frame is decoded as the pixel data of a file with one frame."""

    def __init__(self, limit: int, header: DicomHeader, index: FrameIndex) -> None:
        self.shape, self.dtype = (*header.stored.shape[:2], header.shape[-1]), header.dtype
        self._limit, self._header, self._index = limit, header, index

    @override
    def ranges(self, file: File) -> tuple[np.ndarray, np.ndarray]:
        return self._index.ranges(file)

    @override
    def decode_into(self, planes: Sequence[Bytes], tile: int, out: np.ndarray) -> None:
        header, data = self._header, bytes(planes[0])
        length = None if header.stored.length is None else len(data)
        step = header.modality[self._index.frames[tile] % len(header.modality)]
        stored = replace(header.stored, start=0, length=length, frames=1, extents=[(0, len(data))])
        header = replace(header, shape=self.shape, stored=stored, modality=(step,))
        fill(out, File("", data, len(data)), header, self._limit)


class _DicomJpegTiles(JpegTiles):
    def __init__(self, stored: StoredTiles, is_ybr: bool) -> None:
        def is_rgb(colours: Colours) -> bool:
            return colours.names.upper() == b"RGB" or not (is_ybr or colours.jfif or colours.subsampled)

        super().__init__(stored, b"", is_rgb)

    @override
    def _stream(self, planes: Sequence[Bytes]) -> Bytes:
        return joined_fragments(planes[0])
