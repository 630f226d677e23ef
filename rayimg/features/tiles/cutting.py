"""From a tile's region to its pixels: the level, the window to read there, the resize and the padding."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress
from math import ceil, floor
from typing import Any, NamedTuple

import numpy as np

from rayimg.core.options import Interpolation, Mode
from rayimg.core.pictures import Picture
from rayimg.core.plan import PlanSpec
from rayimg.errors import BadFile, Unusable, as_bad_file, check_size, reworded
from rayimg.features.tiles.planes import Plane, Resolution, Run
from rayimg.formats.header import Header
from rayimg.formats.samples import to_mode
from rayimg.formats.slides.regions import Fill, Stride, TileCache
from rayimg.pixels.crop import Box
from rayimg.pixels.mode import Background, convert
from rayimg.pixels.resize import resize_into

_FILTER_RADIUS = 2  # bicubic's, in the pixels of the coarser of source and result


@dataclass(frozen=True)
class CutSpec:
    size: tuple[int, ...]  # height and width
    stride: tuple[int, ...]
    interpolation: Interpolation | None = None
    mode: Mode | None = None
    background: Background = None
    is_mask: bool = False  # a smaller level may blend its classes, so only the largest is read
    mask_fill: int = 0


class Axis(NamedTuple):
    """One axis of a tile that must be resized."""

    start: int  # the window, in the level's pixels
    length: int
    offset: float  # what is shown of it
    extent: float
    inside: slice  # the tile's pixels whose centres lie in the picture


class Cutter:
    """Makes the tiles of one plane. `picture` is the (height, width) that regions refer to."""

    def __init__(
        self, plane: Plane, spec: CutSpec, picture: Sequence[int], max_bytes: int, sha256: str
    ) -> None:
        self.plane, self.spec, self.picture, self._max_bytes = plane, spec, picture, max_bytes
        self._zoom = plane.height / picture[0], plane.width / picture[1]  # a mask may have another scale
        self._header = replace(plain_header(plane.header), shape=(*spec.size, plane.channels), warning=None)
        self._by_span: dict[tuple[float, float], Header] = {}
        self._warning, self._held_bytes = plane.header.warning, plane.held_bytes
        self.sha256 = sha256
        self._measured: Any = None
        self._measuring = threading.Lock()

    def measured(self, spec: PlanSpec) -> Any:
        """Measure the whole plane, once for all of its tiles."""
        with self._measuring:
            if self._measured is None and spec.measure:
                pixels = self.plane.overview()
                self._measured = spec.measure(self.in_mode(pixels, spec.window) if spec.mode else pixels)
            return self._measured

    def in_mode(self, array: np.ndarray, window: tuple[float, float] | None) -> np.ndarray:
        """As the whole picture would be shown: by its range of values, not the array's own."""
        plane, spec = self.plane, self.spec
        assert spec.mode
        shown = plane.to_display(array, window)
        if shown is None and array.dtype.kind != "u":
            window = window or plane.value_range()
        return to_mode(array, self._header, spec.mode, window=window, background=spec.background, shown=shown)

    def describe(self, regions: np.ndarray) -> list[Tile]:
        """Tiles that know their headers. Regions are left, top, right and bottom."""
        corners, ends, (height, width) = regions[:, 1::-1], regions[:, :1:-1], self.picture
        windows = list(map(Box._make, np.hstack([corners, ends - corners]).tolist()))
        is_inside = ((corners < self.picture) & (ends > 0)).all(1)
        header, geometry = self._header, self._header.geometry
        are_alike = is_inside.all() and np.ptp(ends - corners, axis=0).max() < 1e-6
        if are_alike and geometry and not (geometry.origin or geometry.positions):  # all share one header
            header, geometry = self._placed_header(windows[0]), None
        tiles = [Tile(self, window, header) for window in windows]
        for index in np.flatnonzero(~is_inside).tolist():  # only a table's can be
            tiles[index].fault = Unusable(
                f"its region is empty, or lies outside its {width}×{height} pixels; "
                "drop the column `region` to cut it anew"
            )
        for tile in compress(tiles, np.ravel(is_inside)) if geometry else ():
            tile.header = self._placed_header(tile.window)
        if self._warning:
            tiles[0].header, self._warning = replace(tiles[0].header, warning=self._warning), None
        tiles[0].held_bytes, self._held_bytes = self._held_bytes, 0
        return tiles

    def _placed_header(self, window: Box) -> Header:
        from rayimg.features.volumes.geometry import resized

        span, geometry = _span(window.height, window.width), self._header.geometry
        assert geometry
        if span in self._by_span:
            return self._by_span[span]
        scale = span[0] * self._zoom[0] / self.spec.size[0], span[1] * self._zoom[1] / self.spec.size[1]
        header = replace(self._header, geometry=resized(geometry, scale, window[:2]))
        if not (geometry.origin or geometry.positions):
            self._by_span[span] = header
        return header

    def prepare(self, tiles: list[Tile], cache: TileCache, in_order: bool) -> list[Run]:
        """Let `tiles` be decoded. Those that are near one another share their fetches."""
        by_span: dict[tuple[float, float], list[Tile]] = {}
        for tile in tiles:
            by_span.setdefault(_span(*tile.window[2:]), []).append(tile)
        runs = []
        for span, alike in by_span.items():
            try:
                runs.append(self._run(alike, span, cache, in_order))
            except BadFile as fault:
                for tile in alike:
                    tile.fault = fault
        return runs

    def _run(self, tiles: list[Tile], span: tuple[float, float], cache: TileCache, in_order: bool) -> Run:
        plane, size, zoom = self.plane, self.spec.size, self._zoom
        shrink = span[0] * zoom[0] / size[0], span[1] * zoom[1] / size[1]
        at = plane.resolution(1 if self.spec.is_mask else min(shrink))
        down, across = zoom[0] / at.downsample[0], zoom[1] / at.downsample[1]
        steps = shrink[0] / at.downsample[0], shrink[1] / at.downsample[1]
        boxes = []
        for tile in tiles:
            top, left = tile.window[0] * down, tile.window[1] * across
            if steps == (1, 1) and not (top % 1 or left % 1):
                boxes.append((int(top), int(left), size[0], size[1]))
            else:
                tile.axes = rows, columns = (
                    self._axis(0, top, steps[0], at),
                    self._axis(1, left, steps[1], at),
                )
                boxes.append((rows.start, columns.start, rows.length, columns.length))
        pixel_bytes = plane.channels * plane.header.dtype.itemsize
        nbytes = max(box[2] * box[3] for box in boxes) * pixel_bytes
        check_size(nbytes, self._max_bytes, "the window of one tile")
        stride: Stride = self.spec.stride[0] * steps[0], self.spec.stride[1] * steps[1]
        run = plane.run(at, boxes, cache, stride if in_order else None)
        fetched = nbytes * (plane.file_bytes or 0) // plane.header.nbytes if at.level else 0
        for index, tile in enumerate(tiles):
            tile.run, tile.index = run, index
            tile.held_bytes += min(fetched, nbytes)
        return run

    def _axis(self, axis: int, edge: float, step: float, at: Resolution) -> Axis:
        size, side = self.spec.size[axis], (at.height, at.width)[axis]
        end = self.plane.header.shape[axis - 3] / at.downsample[axis]
        first = min(size - 1, max(0, ceil(-edge / step - 0.5)))
        stop = max(first + 1, min(size, ceil((end - edge) / step - 0.5)))
        low, high = edge + first * step, edge + stop * step
        reach = 0 if self.spec.interpolation == "nearest" else _FILTER_RADIUS * max(step, 1)
        start = min(side - 1, max(0, floor(low - reach)))
        length = max(1, min(side, ceil(high + reach)) - start)
        return Axis(start, length, low - start, high - low, slice(first, stop))

    def fill(self) -> Fill:
        """What pads a tile, as a stored pixel. `to_display` paints a background that is none."""
        header, spec = self.plane.header, self.spec
        if spec.is_mask:
            return spec.mask_fill
        if spec.background and spec.mode and header.dtype == np.uint8:
            colour = convert(np.array([[spec.background]], np.uint8), spec.mode)[0, 0]
            if len(colour) == self.plane.channels:
                return colour
        if header.nodata is not None:
            return header.nodata
        if header.medical and header.photometric == "bands" and not spec.mode:
            return self.plane.least_values()
        return self.plane.value_range()[0] if header.medical else 0  # 0 is water on a CT


@lru_cache(256)
def _span(height: float, width: float) -> tuple[float, float]:
    """Without the noise of subtracting a region's edges. Rounding is slow, and few sizes occur."""
    return round(height, 6), round(width, 6)


def plain_header(header: Header) -> Header:
    """Without what only its codec needs."""
    names = ("bits", "medical", "photometric", "premultiplied", "geometry", "nodata", "series_uid", "tags")
    return Header(
        header.format, header.shape, header.dtype, **{name: getattr(header, name) for name in names}
    )


_SLACK = 0.001  # in pixels: what rounding adds to a box


class Tile(Picture):
    __slots__ = ("_cutter", "_file_header", "axes", "fault", "index", "run", "window")
    window: Box
    index: int

    def __init__(self, cutter: Cutter, window: Box, header: Header) -> None:
        self._cutter: Cutter | None = cutter
        self.run: Run | None = None
        self.axes: tuple[Axis, Axis] | None = None
        self.window, self.header, self._file_header = window, header, cutter.plane.header
        self.file_bytes, self.held_bytes, self.fault = cutter.plane.file_bytes, 0, None

    @property
    def name(self) -> str:
        return self._cutter.plane.name if self._cutter else ""

    @property
    def file_header(self) -> Header:
        return self._file_header

    def decode(self) -> np.ndarray:
        return self._cut(np.empty(self.header.shape, self.header.dtype))

    def decode_into(self, out: memoryview) -> None:
        self._cut(np.ndarray(self.header.shape, self.header.dtype, out))

    def _cut(self, out: np.ndarray) -> np.ndarray:
        cutter, header = self._cutter, self.header
        assert cutter
        is_padded = self._inside() is not None
        if self.axes is None:
            self._read(out, cutter.fill() if is_padded else 0)
            return out
        rows, columns = self.axes
        pixels = np.empty((rows.length, columns.length, header.shape[-1]), header.dtype)
        self._read(pixels, 0)
        if is_padded:
            out[...] = cutter.fill()
        # The last pixel that is shown may overhang the picture, and a level's size is rounded.
        short = [
            (max(0, ceil(-one.offset - _SLACK)), max(0, ceil(one.offset + one.extent - one.length - _SLACK)))
            for one in self.axes
        ]
        if short != [(0, 0), (0, 0)]:
            pixels = np.pad(pixels, (*short, (0, 0)), "edge")
        box = Box(rows.offset + short[0][0], columns.offset + short[1][0], rows.extent, columns.extent)
        alpha, shown = header.alpha and pixels.itemsize == 1, out[rows.inside, columns.inside]
        resize_into(pixels, shown, box, cutter.spec.interpolation, alpha=alpha, nodata=header.nodata)
        return out

    def _read(self, out: np.ndarray, fill: Fill) -> None:
        assert self.run
        try:
            fault = self.run.read(self.index, out, fill)
        except OSError as error:
            fault = as_bad_file(error)
        if fault:  # other windows may have it too, and each raising would add to its traceback
            raise reworded(fault, str(fault)) from fault.__cause__

    def _inside(self) -> tuple[slice, slice] | None:
        """The part that the picture covers, if not all."""
        height, width, _ = self.header.shape
        if self.axes:
            inside = self.axes[0].inside, self.axes[1].inside
            return None if inside == (slice(0, height), slice(0, width)) else inside
        assert self._cutter
        (top, left, rows, columns), (bottom, right) = self.window, self._cutter.picture
        if top >= 0 and left >= 0 and top + rows <= bottom and left + columns <= right:
            return None
        down, across = height / rows, width / columns
        return (
            slice(max(0, round(-top * down)), round((bottom - top) * down)),
            slice(max(0, round(-left * across)), round((right - left) * across)),
        )

    def to_display(self, array: np.ndarray, window: tuple[float, float] | None) -> np.ndarray | None:
        assert self._cutter
        spec, shown = self._cutter.spec, self._cutter.in_mode(array, window)
        assert spec.mode
        if (inside := self._inside()) is None:
            return shown
        padded = np.zeros_like(shown)
        if spec.background:
            padded[...] = convert(np.array([[spec.background]], np.uint8), spec.mode)
        padded[inside] = shown[inside]
        return padded

    def measured(self, spec: PlanSpec) -> Any:
        assert self._cutter
        return self._cutter.measured(spec)

    def sha256(self) -> str:
        assert self._cutter
        return self._cutter.sha256

    def release(self) -> None:
        self._cutter = self.run = None
