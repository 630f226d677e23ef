"""A DICOM header keeps these records for decoding, display and the assembly of series."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rayimg.formats.dicom.lookup import Lookup
from rayimg.formats.header import Geometry, Header, TagValue
from rayimg.formats.samples import Range

Line = tuple[float, float]  # slope and intercept


@dataclass(slots=True)
class Stored:
    """Says where the pixel data is, and how it is laid out."""

    syntax: str
    start: int
    length: int | None  # None when encapsulated
    deflated_from: int | None
    big_endian: bool
    in_words: bool  # so that a big-endian file swaps even 8-bit samples
    frames: int
    shape: tuple[int, int, int]  # of one frame
    dtype: np.dtype
    bits_allocated: int
    bits: int
    low_bit: int
    planar: bool
    photometric: str
    gzipped: bool = False  # so `start` and `deflated_from` count in what the gzip file holds
    mosaic_side: int = 0  # tiles along each side, where the one frame is a mosaic to be unpacked
    extents: list[tuple[int, int]] | None = None  # of each compressed frame, once a decode has found them


@dataclass(slots=True)
class Window:
    centre: float
    width: float
    function: str


class Padding(NamedTuple):
    """Stored values from `value` to `limit`, in either order, are no measurements."""

    value: float
    limit: float


@dataclass(slots=True)
class Acquired:
    """Tells apart the volumes under one series UID, and orders them. An unknown number is NaN."""

    always: tuple[object, ...]  # slices that differ in these are never stacked
    if_repeated: tuple[bytes, ...]  # these may vary within a volume, so they only split slices at one place
    instance: float
    time: float  # in seconds
    temporal: float  # the number of its time point
    sequence: tuple[float, float, float, float]  # these order the volumes of one time, the first foremost
    dimensions: tuple[float, ...] = ()  # an enhanced frame's index along each of the file's dimensions


@dataclass(slots=True)
class Slice:
    """A frame, or a tile of a mosaic, that has a place in the patient."""

    plane: Geometry
    acquired: Acquired
    view: Window | Lookup | None


@dataclass(slots=True)
class DicomHeader(Header):
    stored: Stored
    palette: Lookup | None
    modality: tuple[Line | Lookup, ...]  # stored to real-world values: one for all frames, or one for each
    rescaled: bool  # whether `decode` applies `modality`
    value_range: Range | None  # of what `decode` gives, if that is integers
    view: Window | Lookup | None
    padding: Padding | None = None
    is_segmentation: bool = False
    # The rest is for `CodecSpec.volumes`.
    slices: tuple[Slice, ...] = ()  # one for each frame; none if the file cannot join a volume
    instance_uid: bytes = b""
    frame_tags: Callable[[int], dict[str, TagValue]] | None = None  # where `tags` differ from frame to frame
    chosen: tuple[int, ...] | None = None  # the frames to decode, where that is not all in stored order
