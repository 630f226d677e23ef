"""What a format tells about a file without decoding it.

A format is a module with these functions, all called from many threads at once:

    read_header(file, options) -> Header     reads as little of the file as it can
    decode(file, header, options) -> array   exactly header.shape and header.dtype; any strides

and, where it can do better than the general path:

    decode_into(file, header, options, out)  the same pixels, into `out`, a flat writable memoryview
    to_display(array, header) -> array       uint8 as a viewer shows it, for `mode`

They raise `BadFile` with the cause, or `NotAnImage`. Any other exception also marks the file as bad, in
the library's own words. The caller has held the file's size and `header.nbytes` to `max_image_bytes`
before `decode`; a format bounds whatever else it allocates.
"""

from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

Vector = tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Geometry:
    """Voxel (x, y, z) lies at `origin + direction @ (spacing * index)`, in LPS millimetres."""

    spacing: Vector | None  # (x, y, z); None when no spacing is true
    origin: Vector | None
    direction: Vector | None  # nine numbers, row-major, unit columns
    positions: tuple[Vector, ...] | None = None  # each slice's origin, where slices have their own
    pixel_spacing: Vector | None = None  # (x, y), which stays true when uneven gaps void `spacing`


@dataclass(slots=True)
class Header:
    format: str
    shape: tuple[int, ...]  # (H, W, C), (D, H, W, C) or (T, D, H, W, C)
    dtype: np.dtype  # native byte order
    detail: Any = None  # the format's own notes for `decode`
    bits: int | None = None  # the declared depth of unsigned samples that do not span their dtype
    medical: bool = False  # padding takes the minimum, since 0 is water on a CT
    geometry: Geometry | None = None
    tags: dict[str, Any] | None = None  # the values of `options.tags`
    warning: str | None = None  # something that the user should know about this file, without its path
    nbytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.nbytes = prod(self.shape) * self.dtype.itemsize
