"""Turning stored samples into the pixels that rayimg gives."""

import numpy as np

from rayimg.errors import BadFile


def unsigned_type(bits: int) -> tuple[np.dtype, int | None]:
    """The dtype for unsigned samples of this depth, and what `Header.bits` is for them."""
    dtype = np.dtype(np.min_scalar_type((1 << bits) - 1))
    return dtype, bits if 8 < bits < 8 * dtype.itemsize else None


def spread(samples: np.ndarray, maximum: int) -> np.ndarray:
    """Samples over 0..maximum as uint8 over 0..255."""
    if 255 % maximum == 0:
        return np.multiply(samples, np.uint8(255 // maximum), dtype=np.uint8, casting="unsafe")
    return ((np.arange(maximum + 1) * 255 + maximum // 2) // maximum).astype(np.uint8)[samples]


def cmyk_to_rgb(inks: np.ndarray, full: float) -> np.ndarray:
    """`full` is the value of solid ink. Channels after the fourth, such as alpha, are kept."""
    whole = inks.dtype.kind != "f"
    paper = full - inks[..., :4].astype(f"u{min(2 * inks.itemsize, 8)}" if whole else inks.dtype)
    light = paper[..., :3] * paper[..., 3:]
    rgb = (light + full // 2) // full if whole else light / full
    return np.concatenate([rgb.astype(inks.dtype), inks[..., 4:]], axis=-1)


def match_header(pixels: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A library's pixels with a channel axis, held to what the header said."""
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.shape != shape or pixels.dtype != dtype:
        raise BadFile(
            f"it is corrupt: its header says {dtype} {shape}, but it holds {pixels.dtype} {pixels.shape}"
        )
    return pixels
