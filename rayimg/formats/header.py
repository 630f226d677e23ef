"""A `Header` is what a format tells about a file without decoding it."""

import datetime
from dataclasses import KW_ONLY, dataclass, field
from math import prod
from typing import Generic, TypeVar

import numpy as np

from rayimg.errors import BadFile, Unusable

Vector = tuple[float, ...]
TagItem = float | int | str | datetime.date | datetime.time | None
TagValue = TagItem | list[TagItem]
D = TypeVar("D")

_USUAL = {1: "gray", 2: "gray+alpha", 3: "rgb", 4: "rgb+alpha"}


class BadSlice(BadFile):
    """A bad file that still shows which series it belongs to."""

    series_uid: str


class UnusableSlice(BadSlice, Unusable):
    """The slice is sound, but cannot be used."""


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
    """A `Codec` describes a file with this: its format's name, and the shape and dtype of its pixels.

    A shape is (H, W, C), or (D, H, W, C) for a volume. `bits` is the depth of samples that do not span their
    dtype, `photometric` says what the values mean, and `nodata` is the value for no measurement.

    >>> rayimg.Header("raw12", (480, 640, 1), np.uint16, bits=12).nbytes
    614400
    """

    format: str
    shape: tuple[int, ...]  # (H, W, C), (D, H, W, C) or (T, D, H, W, C)
    dtype: np.dtype  # native byte order
    _: KW_ONLY
    bits: int | None = None  # the declared depth of unsigned samples that do not span their dtype
    medical: bool = False  # padding takes the minimum, since 0 is water on a CT
    # What the decoded values mean: gray, inverted, rgb, indexed or bands, and "+alpha" if the last channel is
    # opacity. Left empty, it is what such channels usually are.
    photometric: str = ""
    premultiplied: bool = False  # the colours are multiplied by their alpha already
    scenes: int = 1  # how many pictures the file holds; `Codec.read_scene` gives the others
    geometry: Geometry | None = None
    nodata: float | None = None  # the declared no-data or padding value, in the units that `decode` gives
    series_uid: str | None = None
    tags: dict[str, TagValue] | None = None  # the values of `CodecSpec.tags`
    warning: str | None = None  # something that the user should know about this file, without its path
    by_region: bool = False  # `max_image_bytes` holds for what is decoded, not for the file or the picture
    nbytes: int = field(init=False)
    alpha: bool = field(init=False)  # a resize must weigh the colours by the last channel

    def __post_init__(self) -> None:
        if len(self.shape) == 2:  # these steps spare a user's codec some ceremony
            self.shape = (*self.shape, 1)
        if not isinstance(self.dtype, np.dtype) or not self.dtype.isnative:
            self.dtype = np.dtype(self.dtype).newbyteorder("=")
        self.shape = tuple(self.shape)
        self.nbytes = prod(self.shape) * self.dtype.itemsize
        channels = self.shape[-1]
        if not self.photometric:
            is_colour = not self.medical or channels == 1 or (channels == 3 and self.dtype == np.uint8)
            self.photometric = _USUAL.get(channels, "bands") if is_colour else "bands"
        self.alpha = (
            channels in (2, 4)
            and self.photometric.endswith("+alpha")
            and not (self.premultiplied or self.medical)
        )


@dataclass(slots=True)
class Detailed(Header, Generic[D]):
    detail: D  # what the format's own codec needs to decode the file
