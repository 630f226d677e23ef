"""A perceptual hash: pictures that look alike differ in few of its 64 bits."""

import numpy as np

from rayimg.pixels.mode import convert
from rayimg.pixels.resize import resize

_COSINES = np.cos(np.pi / 32 * np.outer(np.arange(8), np.arange(32) + 0.5))


def phash(array: np.ndarray, bits: int | None = None) -> int:
    """Which of the 8×8 lowest frequencies of a 32×32 grey copy exceed their median, first bit highest."""
    while array.ndim > 3:
        array = array[len(array) // 2]
    grey = resize(convert(array[..., :3], "L", bits), (32, 32))[..., 0]
    frequencies = (_COSINES @ grey @ _COSINES.T).round(6)  # or rounding noise would hash a flat picture
    return int.from_bytes(np.packbits(frequencies > np.median(frequencies)).tobytes())
