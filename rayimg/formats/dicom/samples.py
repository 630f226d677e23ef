"""Correcting the samples of one frame: unused bits and colour."""

import numpy as np

from rayimg.formats.dicom.header import Stored

_YBR_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)
_PARTIAL_TO_FULL = np.array([255 / 219, 255 / 224, 255 / 224], np.float32)


def keep_bits(values: np.ndarray, dtype: np.dtype, bits: int, low_bit: int = 0) -> np.ndarray:
    """`bits` bits of each value, as `dtype`. The others may hold overlays or junk, and not the sign."""
    if values.dtype != dtype:
        values = values.view(dtype) if values.itemsize == dtype.itemsize else values.astype(dtype)
    spare = dtype.itemsize * 8 - bits
    if not spare:
        return values
    if dtype.kind == "u" and not low_bit:
        return values & ((1 << bits) - 1)
    values = values << (spare - low_bit)
    values >>= spare
    return values


def ybr_to_rgb(frame: np.ndarray, stored: Stored) -> np.ndarray:
    middle = 1 << stored.bits - 1
    centred = frame - np.array([0, middle, middle], np.float32)
    if stored.photometric.startswith("YBR_PARTIAL"):
        centred[..., 0] -= middle / 8
        centred *= _PARTIAL_TO_FULL
    rgb = centred @ _YBR_TO_RGB
    rgb += 0.5
    return rgb.clip(0, 2 * middle - 1, out=rgb).astype(frame.dtype)
