"""Find an EXIF orientation, and apply it."""

import struct

import numpy as np

_ORIENTATION_TAG = 0x0112
_INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}
# For each orientation: swap the axes, then flip the rows, then flip the columns.
STEPS = {
    1: (False, False, False),
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


def orientation(exif: bytes) -> int:
    """Find the orientation, 1 to 8. Cameras write all sorts, so what cannot be read means upright."""
    exif = exif.removeprefix(b"Exif\0\0")
    order = {b"II": "<", b"MM": ">"}.get(exif[:2])
    if order is None:
        return 1
    try:
        (start,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, start)
        for entry in range(start + 2, start + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", exif, entry)
            if tag == _ORIENTATION_TAG and kind in _INTEGER_TYPES:
                (value,) = struct.unpack_from(order + _INTEGER_TYPES[kind], exif, entry + 8)
                return value if value in STEPS else 1
    except struct.error:
        pass
    return 1


def oriented_shape(shape: tuple[int, ...], orientation: int) -> tuple[int, ...]:
    return (*shape[:-3], shape[-2], shape[-3], shape[-1]) if STEPS[orientation][0] else shape


def orient(array: np.ndarray, orientation: int) -> np.ndarray:
    """Give an upright view of a (..., H, W, C) array."""
    swap, flip_rows, flip_columns = STEPS[orientation]
    if swap:
        array = array.swapaxes(-3, -2)
    return array[..., :: -1 if flip_rows else 1, :: -1 if flip_columns else 1, :]
