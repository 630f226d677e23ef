"""Cropping, resizing, flipping, reordering and normalising, in one pass."""

import ctypes
import struct

import numpy as np

from rayimg._native.library import FILTERS, address, function

Normalize = tuple[np.ndarray, np.ndarray]  # a float32 scale and offset for each channel

# In the order of resize.h.
_FAULTS = (
    "the channels do not match",
    "the box must lie inside the picture",
    "an array has the wrong dtype",
    "the arrays must be (H, W, C), and `out` not read-only",
)
_FLOAT32 = np.dtype(np.float32)
_THUMBNAIL = 1024  # pixels, which cost less than handing the GIL over

_request = struct.Struct("2P4d2Pi2?0n").pack
_resize, _resize_small = (
    function("rayimg_resize_arrays", "i", None, holds_gil) for holds_gil in (False, True)
)
_content = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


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
    source, room = array.__array_struct__, out.__array_struct__  # these keep what C reads alive
    top, left, height, width = box
    scale, offset = (0, 0) if normalize is None else addresses_of(normalize, out.shape[-1])
    arrays = _content(source, None), _content(room, None)
    request = _request(
        arrays[0], arrays[1], top, left, height, width, scale, offset, FILTERS[interpolation], flip, alpha
    )
    if fault := (_resize if height * width > _THUMBNAIL or out.size > 4 * _THUMBNAIL else _resize_small)(
        request
    ):
        raise MemoryError if fault == 1 else ValueError(_FAULTS[fault - 2])
