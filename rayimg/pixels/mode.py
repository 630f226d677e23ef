"""Convert any pixels to 8-bit RGB, RGBA or grey."""

from typing import Literal

import numpy as np

from rayimg.errors import Unusable

CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}
Background = tuple[int, int, int] | Literal[False] | None

_WHITE = (255, 255, 255)


def convert(
    array: np.ndarray,
    mode: str,
    bits: int | None = None,
    *,
    window: tuple[float, float] | None = None,
    background: Background = None,
    nodata: float | None = None,
    photometric: str | None = None,
    premultiplied: bool = False,
) -> np.ndarray:
    """Convert (..., H, W, C) to uint8 in `mode`. With no `photometric`, 2 or 4 channels end in alpha.

    RGB and L lay the picture on `background`: white for None, while False drops alpha. A second or fourth
    band that is not alpha is left out.
    """
    channels = array.shape[-1]
    if channels > 4 or array.dtype.kind == "c":
        raise Unusable(
            f"mode={mode!r} has no meaning for {channels} channels of {array.dtype}; "
            "drop `mode`, and choose channels with `transform`"
        )
    has_alpha = channels > 1 and (photometric.endswith("+alpha") if photometric else channels != 3)
    colors = 1 if channels - has_alpha < 3 else 3
    is_inverted = bool(photometric and photometric.startswith("inverted"))
    alpha = _alpha(array[..., -1], bits) if has_alpha else None
    is_plain = array.dtype == np.uint8 and bits in (None, 8) and window is None and nodata is None
    is_plain = is_plain and not (is_inverted or premultiplied)
    if is_plain and channels == CHANNELS[mode] and has_alpha == (mode == "RGBA"):
        return array
    blends = alpha is not None and mode != "RGBA" and background is not False and alpha.min() < 255
    if is_plain and not blends and mode == "L" and colors == 3:
        return _luma(array)  # with any fourth channel, since a view without it is slow to copy
    if is_plain and blends and channels == 4:
        color = _laid_on(array, background or _WHITE)
    else:
        color = to_uint8(array[..., :colors], bits, window=window, nodata=nodata)
        if is_inverted:
            color = 255 - color if nodata is None else (255 - color) * (array[..., :colors] != nodata)
        if premultiplied and alpha is not None:
            color = _unmultiplied(color, alpha)
        if blends and alpha is not None:
            color = np.broadcast_to(color, (*alpha.shape, 3))
            color, colors = _laid_on(np.concatenate([color, alpha[..., None]], -1), background or _WHITE), 3
    if mode == "L":
        return color if colors == 1 else _luma(color)
    if mode == "RGB" and colors == 3 and color.flags.c_contiguous:
        return color
    out = np.empty((*array.shape[:-1], CHANNELS[mode]), np.uint8)
    for channel in range(3):  # a plane at a time is several times faster than broadcasting
        out[..., channel] = color[..., channel % colors]
    if mode == "RGBA":
        out[..., 3] = 255 if alpha is None else alpha
    return out


def to_uint8(
    array: np.ndarray,
    bits: int | None = None,
    *,
    window: tuple[float, float] | None = None,
    nodata: float | None = None,
) -> np.ndarray:
    """Scale by `window`; else unsigned integers by their depth, and signed and float data by their own range.

    A pixel whose channels all hold `nodata` comes out as 0. In signed and float data, which are measurements
    rather than colours, so does each such sample.
    """
    missing = None if nodata is None else array == nodata  # NaN equals nothing, but is left out below
    if array.dtype.kind != "u":
        out = _scaled(array, *(window or own_range(array, missing)))
    elif window or array.dtype != np.uint8 or bits not in (None, 8):
        out = _scaled(array, *(window or (0, 2 ** (bits or 8 * array.itemsize) - 1)))
    else:
        out = array
    if missing is None:
        return out
    return out * ~(missing.all(axis=-1, keepdims=True) if array.dtype.kind == "u" else missing)


def own_range(array: np.ndarray, missing: np.ndarray | None) -> tuple[float, float]:
    values = array if missing is None else array[~missing]
    if values.size and np.isfinite(ends := (float(values.min()), float(values.max()))).all():
        return ends
    values = values[np.isfinite(values)]
    return (float(values.min()), float(values.max())) if values.size else (0, 0)


def _alpha(plane: np.ndarray, bits: int | None) -> np.ndarray:
    if plane.dtype.kind == "u":
        return to_uint8(plane, bits)
    return _scaled(plane, 0, 1 if plane.dtype.kind == "f" else np.iinfo(plane.dtype).max)


def _scaled(array: np.ndarray, low: float, high: float) -> np.ndarray:
    if array.ndim > 3:  # keeps the float copy to one slice
        return np.stack([_scaled(part, low, high) for part in array])
    with np.errstate(invalid="ignore", over="ignore"):
        values = np.subtract(array, low, dtype=np.float64)
        values *= 255 / (high - low) if high > low else 0
    np.fmax(np.rint(values, out=values), 0, out=values)  # this turns NaN into 0 too
    return np.minimum(values, 255, out=values).astype(np.uint8)


def _laid_on(rgba: np.ndarray, background: tuple[int, int, int]) -> np.ndarray:
    from PIL import Image

    rows = Image.fromarray(rgba.reshape(-1, *rgba.shape[-2:]))
    canvas = Image.new("RGB", rows.size, tuple(background))
    canvas.paste(rows, mask=rows)
    return np.asarray(canvas).reshape(*rgba.shape[:-1], 3)


def _unmultiplied(color: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    opacity = np.maximum(alpha, 1)[..., None]
    return np.minimum(color * np.uint16(255) // opacity, 255).astype(np.uint8)


def _luma(rgb: np.ndarray) -> np.ndarray:
    from PIL import Image

    rows = Image.fromarray(rgb.reshape(-1, *rgb.shape[-2:]))
    return np.asarray(rows.convert("L")).reshape(*rgb.shape[:-1], 1)
