"""Any array as a small 8-bit RGB picture that is worth looking at."""

import numpy as np

from rayimg.pixels.crop import place
from rayimg.pixels.resize import resize
from rayimg.results.meaning import Meaning

SIDE = 160
_MOST_SAMPLES = 1 << 18  # for finding the range of values
_CHECKERS = np.where(np.add(*np.indices((SIDE, SIDE, 1))[:2] // 8) % 2, 204, 240)


def thumbnail(array: np.ndarray, meaning: Meaning) -> np.ndarray:
    """At most SIDE×SIDE. A volume gives its middle slice, and transparency shows as a checkerboard."""
    while array.ndim > 3:
        array = array[len(array) // 2]
    has_alpha = meaning.has_alpha
    colours = array[..., : 3 if array.shape[-1] - has_alpha >= 3 else 1]
    is_blank = None if meaning.nodata is None else colours == meaning.nodata
    picture = _visible(colours, is_blank, meaning.kind == "indexed")
    if meaning.is_inverted:
        picture = ~picture
    if is_blank is not None:
        picture = np.where(is_blank.all(-1, keepdims=True), np.uint8(0), picture)
    if has_alpha:
        opaque = np.iinfo(array.dtype).max if array.dtype.kind in "iu" else 1
        share = np.nan_to_num(array[..., -1].astype(np.float32) / opaque).clip(0, 1)
        picture = np.dstack([picture, np.rint(share * 255).astype(np.uint8)])
    picture = _fitted(picture, has_alpha)
    if has_alpha:
        opacity, behind = picture[..., -1:] / 255, _CHECKERS[: picture.shape[0], : picture.shape[1]]
        picture = np.rint(picture[..., :-1] * opacity + behind * (1 - opacity)).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(picture, (*picture.shape[:2], 3)))


def _visible(array: np.ndarray, is_blank: np.ndarray | None, is_indexed: bool) -> np.ndarray:
    """Photos stay as they are. Masks and deep data, which seldom fill their type, get the whole range."""
    if array.dtype == np.uint8:
        top = max(1, int(array.max()))
        return array * np.uint8(255 // top) if top == 1 or is_indexed else array
    values = np.abs(array) if array.dtype.kind == "c" else array.astype(np.result_type(array, np.float32))
    finite = values[np.isfinite(values) if is_blank is None else np.isfinite(values) & ~is_blank]
    if not finite.size:
        return np.zeros(array.shape, np.uint8)
    # A few hot pixels would otherwise leave the rest black. An odd step does not fall in with the rows.
    low, high = np.percentile(finite[:: finite.size // _MOST_SAMPLES | 1].astype(np.float64), (0.5, 99.5))
    if low == high:
        low, high = np.float64(finite.min()), np.float64(finite.max())
    if low == high:
        return np.full(array.shape, 128 if low else 0, np.uint8)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.rint(np.nan_to_num((values - low) * (255 / (high - low))).clip(0, 255)).astype(np.uint8)


def _fitted(picture: np.ndarray, has_alpha: bool) -> np.ndarray:
    height, width = picture.shape[:2]
    size = place(height, width, (SIDE, SIDE), "pad").size
    is_tiny = max(height, width) <= SIDE // 2  # which smoothing would hide
    return resize(picture, size, alpha=has_alpha, interpolation="nearest" if is_tiny else None)
