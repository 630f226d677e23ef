"""Anti-aliased resizing of any dtype, and where each `fit` puts the picture."""

import threading
from functools import lru_cache
from typing import NamedTuple

import cykooz_resizer as simd
import numpy as np

from rayimg.errors import BadFile

_PIXEL_TYPES = {
    (np.dtype(dtype), channels): simd.PixelType[name + (f"x{channels}" if channels > 1 else "")]
    for dtype, name in (("uint8", "U8"), ("uint16", "U16"), ("float32", "F32"))
    for channels in (1, 2, 3, 4)
} | {(np.dtype("int32"), 1): simd.PixelType.I32}
_OTHER_SIGN = {"int8": "uint8", "int16": "uint16", "uint32": "int32"}
_per_thread = threading.local()


class Box(NamedTuple):
    """A part of a picture, by the edges of its pixels, which need not be whole."""

    top: float
    left: float
    height: float
    width: float


class Placement(NamedTuple):
    box: Box  # the part of the source that is shown
    size: tuple[int, int]  # what it is resized to
    canvas: tuple[int, int]  # the result, which is larger only when padding

    @property
    def scale(self) -> tuple[float, float]:
        """Source pixels to one pixel of the result, down and across."""
        return self.box.height / self.size[0], self.box.width / self.size[1]

    @property
    def margin(self) -> tuple[int, int]:
        return (self.canvas[0] - self.size[0]) // 2, (self.canvas[1] - self.size[1]) // 2


def place(height: int, width: int, size: tuple[int, int], fit: str) -> Placement:
    whole = Box(0, 0, height, width)
    if fit == "stretch":
        return Placement(whole, size, size)
    if fit == "crop":
        step = min(height / size[0], width / size[1])
        rows, columns = min(height, step * size[0]), min(width, step * size[1])
        return Placement(Box((height - rows) / 2, (width - columns) / 2, rows, columns), size, size)
    zoom = min(size[0] / height, size[1] / width)
    if fit == "inside":
        zoom = min(zoom, 1)
    inner = max(1, round(height * zoom)), max(1, round(width * zoom))
    return Placement(whole, inner, size if fit == "pad" else inner)


def pad(array: np.ndarray, placement: Placement, fill: float) -> np.ndarray:
    out = np.full((*array.shape[:-3], *placement.canvas, array.shape[-1]), fill, array.dtype)
    (top, left), (rows, columns) = placement.margin, placement.size
    out[..., top : top + rows, left : left + columns, :] = array
    return out


def resize(
    array: np.ndarray, size: tuple[int, int], box: Box | None = None, alpha: bool = False
) -> np.ndarray:
    """`box` of a (..., H, W, C) array at `size`, by slices. `alpha` weighs colours by the last channel."""
    *leading, height, width, channels = array.shape
    box = box or Box(0, 0, height, width)
    if size == box[2:] and box.top % 1 == box.left % 1 == 0:
        top, left = int(box.top), int(box.left)
        return array[..., top : top + size[0], left : left + size[1], :]
    if leading:
        out = np.empty((*leading, *size, channels), array.dtype)
        for index in np.ndindex(*leading):
            out[index] = resize(array[index], size, box, alpha)
        return out
    if pixel_type := _PIXEL_TYPES.get((array.dtype, channels)):
        return _convolve(array, pixel_type, size, box, alpha)
    if channels > 1:
        return np.dstack([resize(array[..., [channel]], size, box) for channel in range(channels)])
    if other := _OTHER_SIGN.get(array.dtype.name):  # flipping the top bit keeps order and distances
        top_bit = np.array(1 << (8 * array.itemsize - 1)).astype(other)
        return (resize(array.view(other) ^ top_bit, size, box) ^ top_bit).view(array.dtype)
    return _resize_wide(array, size, box)


def _resize_wide(array: np.ndarray, size: tuple[int, int], box: Box) -> np.ndarray:
    """64-bit data, as float32 steps from its own minimum, so that a large offset costs no detail."""
    if array.dtype.kind == "c":
        raise BadFile(f"{array.dtype} pixels cannot be resized; drop `size`")
    finite = array[np.isfinite(array)]
    low = float(finite.min()) if finite.size else 0.0
    span = (float(finite.max()) - low if finite.size else 0.0) or 1.0
    values = resize(((array - low) / span).astype(np.float32), size, box).astype(np.float64) * span + low
    return (values if array.dtype.kind == "f" else np.rint(values)).astype(array.dtype)


def _convolve(
    array: np.ndarray, kind: simd.PixelType, size: tuple[int, int], box: Box, alpha: bool
) -> np.ndarray:
    if not hasattr(_per_thread, "resizer"):
        _per_thread.resizer = simd.Resizer()
    height, width, channels = array.shape
    source = simd.ImageData(width, height, kind, array.tobytes())
    target = simd.ImageData(size[1], size[0], kind)
    top, rows = _safe_span(box.top, box.height, size[0])
    left, columns = _safe_span(box.left, box.width, size[1])
    box = Box(top, left, rows, columns)
    _per_thread.resizer.resize(source, target, _settings(box, array.itemsize == 1, alpha))
    return np.frombuffer(target.get_buffer(), array.dtype).reshape(*size, channels)


def _safe_span(start: float, length: float, count: int) -> tuple[float, float]:
    """The span pulled in by a millionth of a pixel at each end, unless it is copied as it is.

    The library refuses a span that rounding has pushed past the edge. Worse, it reads out of bounds when it
    enlarges and its first or last sample falls exactly on a pixel's centre, where bicubic weights are zero.
    """
    if length == count and start % 1 == 0:
        return start, length
    hair = 1e-6 * 2**0.5 * min(length, 1)  # irrational, so no ratio of sizes can undo it
    return start + hair, length - 2 * hair


@lru_cache(256)
def _settings(box: Box, is_8_bit: bool, alpha: bool) -> simd.ResizeOptions:
    # Bicubic keeps photos sharp. Deeper data is measurement, where its overshoot would invent values.
    kernel = simd.FilterType.catmull_rom if is_8_bit else simd.FilterType.bilinear
    crop = simd.CropBox(box.left, box.top, box.width, box.height)
    return simd.ResizeOptions(simd.ResizeAlg.convolution(kernel), use_alpha=alpha, crop_box=crop)
