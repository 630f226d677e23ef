"""Any pixels to 8-bit RGB, RGBA or grey."""

import numpy as np

from rayimg.errors import BadFile

CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}


def convert(array: np.ndarray, mode: str, bits: int | None = None) -> np.ndarray:
    """A (..., H, W, C) array as uint8 in `mode`. Two or four channels end in alpha."""
    channels = array.shape[-1]
    if channels > 4 or array.dtype.kind == "c":
        raise BadFile(f"mode={mode!r} has no meaning for {channels} channels of {array.dtype}; drop `mode`")
    if channels == CHANNELS[mode] and array.dtype == np.uint8 and bits in (None, 8):
        return array
    colors = 1 if channels < 3 else 3
    color = to_uint8(array[..., :colors], bits)
    if mode == "L":
        return color if colors == 1 else _luma(color)
    out = np.empty((*array.shape[:-1], CHANNELS[mode]), np.uint8)
    for channel in range(3):  # a plane at a time is several times faster than broadcasting
        out[..., channel] = color[..., channel % colors]
    if mode == "RGBA":
        out[..., 3] = _alpha(array[..., -1], bits) if channels > colors else 255
    return out


def to_uint8(array: np.ndarray, bits: int | None = None) -> np.ndarray:
    """Unsigned integers are scaled by their declared depth, signed and float data by their own range."""
    if array.dtype == np.uint8 and bits in (None, 8):
        return array
    if array.dtype.kind == "u":
        return _scaled(array, 0, 2 ** (bits or 8 * array.itemsize) - 1)
    low, high = float(array.min()), float(array.max())
    if not np.isfinite(high - low):
        finite = array[np.isfinite(array)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    return _scaled(array, low, high)


def _alpha(plane: np.ndarray, bits: int | None) -> np.ndarray:
    if plane.dtype.kind == "u":
        return to_uint8(plane, bits)
    return _scaled(plane, 0, 1 if plane.dtype.kind == "f" else np.iinfo(plane.dtype).max)


def _scaled(array: np.ndarray, low: float, high: float) -> np.ndarray:
    if array.ndim > 3:  # keeps the float copy to one slice
        return np.stack([_scaled(part, low, high) for part in array])
    with np.errstate(invalid="ignore"):
        values = np.subtract(array, low, dtype=np.float64)
        values *= 255 / (high - low) if high > low else 0
    return np.nan_to_num(np.rint(values, out=values).clip(0, 255), copy=False).astype(np.uint8)


def _luma(rgb: np.ndarray) -> np.ndarray:
    from PIL import Image

    rows = Image.fromarray(rgb.reshape(-1, *rgb.shape[-2:]))
    return np.asarray(rows.convert("L")).reshape(*rgb.shape[:-1], 1)
