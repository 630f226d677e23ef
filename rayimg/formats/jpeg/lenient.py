"""Decoding a JPEG with imagecodecs, which takes every kind but fills what is missing with grey."""

from collections.abc import Callable

import numpy as np

from rayimg.errors import BadFile
from rayimg.formats.jpeg.segments import (
    ARITHMETIC,
    CUT_SHORT,
    END,
    intervals,
    scans,
    segments,
    with_intervals,
)

_FILLER = bytes(range(254, -1, -1))  # no marker, and unlike the zeros that libjpeg makes up


def decode_whole(data: bytes, decode: Callable[[bytes], np.ndarray]) -> np.ndarray:
    """`decode(data)`, or `BadFile` if any of its scans ends early.

    Bytes added after a complete scan are never read. So if they change the pixels, the scan was cut.
    """
    found = list(scans(data))
    if not found or END not in (marker for marker, _, _ in segments(data)):
        raise BadFile(CUT_SHORT)
    cut = BadFile(f"{CUT_SHORT} or corrupt: its data ends before its pixels do")
    frame = found[0].frame
    if sum(len(scan.components) for scan in found) < data[frame + 9]:
        raise cut
    longer = [(scan, [part + _FILLER for part in intervals(data, scan)]) for scan in found]
    if any(0 < len(parts) * scan.interval < scan.units for scan, parts in longer):
        raise cut
    pixels = decode(data)
    if data[frame + 1] in ARITHMETIC:  # its encoder may leave out the last bytes
        return pixels
    if not np.array_equal(pixels, decode(with_intervals(data, longer))):
        raise cut
    return pixels
