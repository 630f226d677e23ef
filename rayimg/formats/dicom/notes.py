"""What a DICOM header keeps for decoding, display and series assembly: its `Header.detail`."""

from dataclasses import dataclass

import numpy as np

from rayimg.formats.dicom.lookup import Lookup
from rayimg.formats.rescale import Range

Line = tuple[float, float]  # slope and intercept


@dataclass(slots=True)
class Stored:
    """Where the pixel data is, and how it is laid out."""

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


@dataclass(slots=True)
class Window:
    centre: float
    width: float
    function: str


@dataclass(slots=True)
class Acquired:
    """What tells apart the volumes under one series UID."""

    always: tuple[object, ...]  # slices that differ in these are never stacked
    if_repeated: tuple[bytes, ...]  # these may vary within a volume, so they only part slices in one place
    instance: float | None
    time: float | None


@dataclass(slots=True)
class Notes:
    stored: Stored
    palette: Lookup | None
    modality: tuple[Line | Lookup, ...]  # stored to real-world values: one for all frames, or one for each
    rescaled: bool  # whether `decode` applies `modality`
    value_range: Range | None  # of what `decode` gives, if that is integers
    view: Window | Lookup | None
    series_uid: str | None
    acquired: Acquired | None
