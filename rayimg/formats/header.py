"""What a format tells about a file without decoding it."""

import datetime
from dataclasses import KW_ONLY, dataclass, field
from math import prod
from typing import Generic, TypeVar

import numpy as np

from rayimg.errors import BadFile

Vector = tuple[float, ...]
TagItem = float | int | str | datetime.date | datetime.time | None
TagValue = TagItem | list[TagItem]
D = TypeVar("D")


class BadSlice(BadFile):
    """A bad file that still shows which series it belongs to."""

    series_uid: str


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
    _: KW_ONLY
    bits: int | None = None  # the declared depth of unsigned samples that do not span their dtype
    medical: bool = False  # padding takes the minimum, since 0 is water on a CT
    alpha: bool = True  # the last of 2 or 4 channels is opacity; set to False for other counts, or if medical
    geometry: Geometry | None = None
    nodata: float | None = None  # the declared no-data or padding value, in the units that `decode` gives
    series_uid: str | None = None
    tags: dict[str, TagValue] | None = None  # the values of `CodecSpec.tags`
    warning: str | None = None  # something that the user should know about this file, without its path
    by_region: bool = False  # `max_image_bytes` holds for what is decoded, not for the file or the picture
    nbytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.nbytes = prod(self.shape) * self.dtype.itemsize
        self.alpha = self.alpha and self.shape[-1] in (2, 4) and not self.medical


@dataclass(slots=True)
class Detailed(Header, Generic[D]):
    detail: D  # what the format's own codec needs to decode the file
