"""The picture that one tile is."""

from __future__ import annotations

from math import ceil
from typing import TYPE_CHECKING

import numpy as np

from rayimg.errors import as_bad_file, reworded
from rayimg.formats.header import Header
from rayimg.formats.slides.windows import Fill
from rayimg.pipeline.pictures import Picture
from rayimg.pipeline.tiles.scenes import Run
from rayimg.pixels.mode import convert, to_mode
from rayimg.pixels.placement import Box
from rayimg.pixels.resize import resize_into

if TYPE_CHECKING:
    from rayimg.pipeline.tiles.cutting import Axis, Cutter

_SLACK = 0.001  # in pixels: what rounding adds to a box


class Tile(Picture):
    __slots__ = ("_cutter", "_file_header", "axes", "fault", "index", "run", "window")
    window: Box
    index: int

    def __init__(self, cutter: Cutter, window: Box, header: Header) -> None:
        self._cutter: Cutter | None = cutter
        self.run: Run | None = None
        self.axes: tuple[Axis, Axis] | None = None
        self.window, self.header, self._file_header = window, header, cutter.scene.header
        self.file_bytes, self.held_bytes, self.fault = cutter.scene.file_bytes, 0, None

    @property
    def name(self) -> str:
        return self._cutter.scene.name if self._cutter else ""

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
        """As the whole picture would be shown: by its range of values, not the tile's own."""
        assert self._cutter
        scene, spec, header = self._cutter.scene, self._cutter.spec, self.header
        assert spec.mode
        shown = scene.to_display(array, window)
        if shown is None and array.dtype.kind != "u":
            window = window or scene.value_range()
        shown = to_mode(array, header, spec.mode, window=window, background=spec.background, shown=shown)
        if (inside := self._inside()) is None:
            return shown
        padded = np.zeros_like(shown)
        if spec.background:
            padded[...] = convert(np.array([[spec.background]], np.uint8), spec.mode)
        padded[inside] = shown[inside]
        return padded

    def sha256(self) -> str:
        assert self._cutter
        return self._cutter.sha256

    def release(self) -> None:
        self._cutter = self.run = None
