"""Where the tiles of a picture or volume lie, and cutting them out of an array."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Edge = Literal["drop", "pad", "shift"]
EDGES = ("drop", "pad", "shift")
_NOISE = 1e-9


def count_tiles(side: int, span: float, step: float, edge: str) -> int:
    """Count the tiles along one axis."""
    if edge == "drop":
        return max(0, math.floor((side - span) / step + _NOISE) + 1)
    return max(1, min(math.ceil((side - span) / step - _NOISE) + 1, math.ceil(side / step - _NOISE)))


def tile_starts(numbers: np.ndarray, side: int, span: float, step: float, edge: str) -> np.ndarray:
    """Say where the tiles with these numbers begin along one axis."""
    return np.minimum(numbers * step, max(0, side - span)) if edge == "shift" else numbers * step


class PatchGrid:
    """The patches of a picture with these `sides`, numbered row by row.

    The patch covers the last axes. Any ahead of those are walked one step at a time, so (h, w) cuts each
    slice of a volume.
    """

    def __init__(
        self, sides: Sequence[int], patch: Sequence[int], stride: Sequence[int] | None, edge: str = "drop"
    ) -> None:
        outer = (1,) * (len(sides) - len(patch))
        self.extent, self._edge = (*outer, *patch), edge
        self._axes = list(zip(sides, self.extent, (*outer, *(stride or patch)), strict=True))
        self._counts = [count_tiles(*axis, edge) if min(axis) else 0 for axis in self._axes]
        self.count = math.prod(self._counts)

    @property
    def is_padded(self) -> bool:
        """Say whether the last patch reaches beyond the picture."""
        last = self.corners(max(0, self.count - 1), self.count)
        return bool((last + self.extent > [side for side, *_ in self._axes]).any())

    def corners(self, start: int, stop: int) -> np.ndarray:
        """Say where those patches begin: a row each, with an index for every axis."""
        if start == stop:
            return np.zeros((0, len(self._axes)), np.intp)
        numbers = zip(np.unravel_index(np.arange(start, stop), self._counts), self._axes, strict=True)
        return np.stack([tile_starts(own, *axis, self._edge) for own, axis in numbers], axis=1)


def overhangs(array: np.ndarray, corners: np.ndarray, size: Sequence[int]) -> bool:
    """Say whether any of these patches needs padding."""
    return bool((corners < 0).any() or (corners + size > array.shape[-1 - len(size) : -1]).any())


def overlap(sides: Sequence[int], corner: Sequence[int], size: Sequence[int]) -> tuple[Any, Any]:
    """Index what a picture and a patch share: along the last axes of the picture, and of the patch."""
    axes = [
        (at, max(0, at), max(0, at, min(side, at + length)))
        for side, at, length in zip(sides, corner, size, strict=True)
    ]
    in_picture = [slice(start, stop) for _, start, stop in axes]
    return (..., *in_picture), (..., *(slice(start - at, stop - at) for at, start, stop in axes))


def least_pixel(array: np.ndarray, is_colour: bool) -> np.ndarray:
    """Give what pads medical data. Each channel has its own units, but the padding of colours is grey."""
    if is_colour:
        return np.asarray(np.nanmin(array))
    return np.array([np.fmin.reduce(channel, axis=None) for channel in np.moveaxis(array, -1, 0)])


def window(array: np.ndarray, corner: Sequence[int], size: Sequence[int], fill: object = 0) -> np.ndarray:
    """Give the part of `array` at `corner` of the axes before its channels. It is a view unless padded."""
    in_array, in_window = overlap(array.shape[-1 - len(size) : -1], corner, size)
    part = array[*in_array, :]
    if part.shape[-1 - len(size) : -1] == tuple(size):
        return part
    out = np.empty_like(array, shape=(*array.shape[: -1 - len(size)], *size, array.shape[-1]))
    out[...] = fill
    out[*in_window, :] = part
    return out


def stacked_windows(
    array: np.ndarray, corners: np.ndarray, size: Sequence[int], fill: object = 0
) -> np.ndarray:
    """Give many windows as one array. `corners` and `size` have a number for each axis but the channels."""
    if not len(corners):  # the array may be smaller than a window
        return np.zeros((0, *size, array.shape[-1]), array.dtype)
    if len(corners) == 1:
        return window(array, corners[0].tolist(), size, fill)[None]
    if overhangs(array, corners, size):
        return np.stack([window(array, corner, size, fill) for corner in corners.tolist()])
    return sliding_window_view(array, (*size, array.shape[-1]))[tuple(corners.T)][:, 0]
