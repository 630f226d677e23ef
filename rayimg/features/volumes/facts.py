"""The facts that place a slice in a volume, packed small, since a header pass gathers them for every file."""

import hashlib
import math
import struct
import zlib
from functools import lru_cache
from typing import TypeGuard

import numpy as np

from rayimg.formats.dicom.acquisition import MARK_COUNT
from rayimg.formats.dicom.header import DicomHeader
from rayimg.formats.header import Header

_DIMENSIONS = 6
# One record, as it is written and as it is read. It lives only for one call, between equal versions.
_PACK = struct.Struct(f"<16s8s8s?I3d8d3d4d{_DIMENSIONS}I{MARK_COUNT}I").pack
FACTS = np.dtype(
    [
        ("key", "V16"),  # slices that differ in this are never stacked
        ("series", "<u8"),
        ("uid", "<u8"),  # of the SOP instance; 0 for none
        ("alone", "?"),  # its file shares a volume with no other
        ("frame", "<u4"),
        ("position", "<f8", 3),
        ("plane", "<f8", 8),  # two direction vectors, then the logarithms of the pixel spacings
        ("instance", "<f8"),
        ("time", "<f8"),
        ("temporal", "<f8"),
        ("sequence", "<f8", 4),
        ("dimensions", "<u4", _DIMENSIONS),
        ("marks", "<u4", MARK_COUNT),
    ]
)
_NO_DIMENSIONS = (0,) * _DIMENSIONS


def has_slices(header: Header) -> TypeGuard[DicomHeader]:
    """Whether the file gives a volume, or part of one. Other files keep their own rows."""
    return isinstance(header, DicomHeader) and len(header.slices) > (0 if header.series_uid else 1)


def pack_facts(header: Header) -> bytes | None:
    """A record for each slice of a header read with `series=True`; None if the file keeps its own row."""
    if not has_slices(header):
        return None
    uid = header.instance_uid.strip(b" \0")
    alone = bool(header.stored.mosaic_side or header.is_segmentation or not header.series_uid)
    identity = (
        _series_key(header.series_uid) if header.series_uid else _digest(uid, 8),
        _digest(uid, 8) if uid else b"",
        alone,
    )
    common = header.series_uid, header.shape[-3:], header.stored.photometric == "MONOCHROME1"
    records = []
    for frame, each in enumerate(header.slices):
        plane, acquired = each.plane, each.acquired
        assert plane.origin and plane.direction
        dimensions = [int(index) if 0 <= index < 1 << 32 else 0 for index in acquired.dimensions]
        records.append(
            _PACK(
                _stack_key(common, acquired.always, plane.pixel_spacing is None),
                *identity,
                frame,
                *plane.origin,
                *plane.direction[0::3],
                *plane.direction[1::3],
                *map(math.log, plane.pixel_spacing or (1, 1)),
                *(acquired.instance, acquired.time, acquired.temporal, *acquired.sequence),
                *(*dimensions, *_NO_DIMENSIONS)[:_DIMENSIONS],
                *map(zlib.crc32, acquired.if_repeated),
            )
        )
    return b"".join(records)


@lru_cache(maxsize=256)
def _series_key(uid: str) -> bytes:
    return _digest(uid.encode(), 8)


@lru_cache(maxsize=256)
def _stack_key(*traits: object) -> bytes:
    return _digest(repr(traits).encode(), 16)


def _digest(data: bytes, size: int) -> bytes:
    return hashlib.blake2b(data, digest_size=size).digest()
