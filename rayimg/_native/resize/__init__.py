"""Cropping, resizing, flipping, reordering and normalising, in one pass."""

import struct

import numpy as np

from rayimg._native.library import address, function

Normalize = tuple[np.ndarray, np.ndarray]  # a float32 scale and offset for each channel

# These three are in the order of resize.h.
FILTERS = {"nearest": 0, "bilinear": 1, "bicubic": 2}
_TYPES = {np.dtype(code): number for number, code in enumerate("BbHhIifd")}
_FAULTS = ("the channels do not match", "the box must lie inside the picture", "that needs another dtype")
_FLOAT32 = np.dtype(np.float32)
_THUMBNAIL = 1024  # pixels, which cost less than handing the GIL over

_job = struct.Struct("P6nP6n4d2Pn2i2?0n").pack
_resize, _resize_small = (function("rayimg_resize", "i", None, holds_gil) for holds_gil in (False, True))


def addresses_of(normalize: Normalize, channels: int) -> tuple[int, int]:
    for values in normalize:
        if values.dtype != _FLOAT32 or values.size != channels or not values.flags.contiguous:
            raise ValueError("`normalize` needs a float32 scale and offset for each channel")
    return address(normalize[0]), address(normalize[1])


def resize_slice(
    array: np.ndarray,
    out: np.ndarray,
    box: tuple[float, float, float, float],
    interpolation: str,
    flip: bool = False,
    alpha: bool = False,
    normalize: Normalize | None = None,
) -> None:
    """Fill `out` from `box` of `array`. Both are (H, W, C), with any strides."""
    shape, dtype = out.shape, array.dtype
    if array.ndim != 3 or len(shape) != 3:
        raise ValueError("the arrays must be (H, W, C)")
    if out.dtype != (dtype if normalize is None else _FLOAT32) or not out.flags.writeable:
        raise ValueError(f"`out` is read-only or has the wrong dtype, {out.dtype}")
    job = _job(
        *(address(array), *array.shape, *array.strides, address(out), *shape, *out.strides, *box),
        *((0, 0) if normalize is None else addresses_of(normalize, shape[2])),
        *(dtype.itemsize, _TYPES.get(dtype, len(_TYPES)), FILTERS[interpolation], flip, alpha),
    )
    is_small = box[2] * box[3] <= _THUMBNAIL and shape[0] * shape[1] <= _THUMBNAIL
    if fault := (_resize_small if is_small else _resize)(job):
        raise MemoryError if fault == 1 else ValueError(_FAULTS[fault - 2])
