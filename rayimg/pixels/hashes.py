"""Compute a perceptual hash: pictures that look alike differ in few of its 64 bits."""

import numpy as np
from PIL import Image

from rayimg.pixels.mode import convert

_COSINES = np.cos(np.pi / 32 * np.outer(np.arange(8), np.arange(32) + 0.5))


def phash(array: np.ndarray, bits: int | None = None, nodata: float | None = None) -> int:
    """Set a bit for each of the 8×8 lowest frequencies of a 32×32 grey copy that exceeds their median.

    Pillow makes the copy, so that an opaque 8-bit picture has the hash that the ImageHash library gives it.
    """
    while array.ndim > 3:
        array = array[len(array) // 2]
    grey = Image.fromarray(_grey(array, bits, nodata)).resize((32, 32), Image.Resampling.LANCZOS)
    frequencies = (_COSINES @ np.asarray(grey) @ _COSINES.T).round(6)  # or noise would hash a flat picture
    return int.from_bytes(np.packbits(frequencies > np.median(frequencies)).tobytes())


def _grey(array: np.ndarray, bits: int | None, nodata: float | None) -> np.ndarray:
    channels = array.shape[-1]
    colour = array[..., : 1 if channels < 3 else 3]
    if array.dtype != np.uint8 or bits or colour.max() == 1:
        # Deep data and masks seldom fill their type. Scaled by it, they would all be black, and so alike.
        if nodata is not None:
            colour = np.where(colour == nodata, np.nan, colour)
        colour = np.abs(colour) if array.dtype.kind == "c" else colour.astype(np.float32)
    grey = convert(colour, "L")[..., 0]
    if channels not in (2, 4) or array.dtype != np.uint8 or array[..., -1].min() == 255:
        return grey
    opacity = array[..., -1]  # an icon may be all in its transparency
    behind = 0 if grey.min(where=opacity > 0, initial=255) == 255 else 255
    return np.rint(behind + (grey - np.float32(behind)) * opacity / 255).astype(np.uint8)
