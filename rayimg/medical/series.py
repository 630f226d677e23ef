"""DICOM slices as volumes: the facts that place a slice, and the header of a stack of them."""

import hashlib
import math
import struct
import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rayimg.errors import BadFile
from rayimg.formats.dicom.describe import REPEAT_TAGS
from rayimg.formats.dicom.notes import Notes
from rayimg.formats.header import Geometry, Header
from rayimg.formats.placement import from_positions, same_plane
from rayimg.formats.rescale import float_type, integer_type
from rayimg.medical.stacks import find_stacks

# One record, as it is written and as it is read. It lives only for one call, between equal versions.
_PACK = struct.Struct(f"<16s3d6d2ddd{len(REPEAT_TAGS)}I").pack
_FACTS = np.dtype(
    [
        ("key", "V16"),
        ("position", "<f8", 3),
        ("plane", "<f8", 8),  # two direction vectors, then the logarithms of the pixel spacings
        ("instance", "<f8"),
        ("time", "<f8"),
        ("marks", "<u4", len(REPEAT_TAGS)),
    ]
)


def series_uid(header: Header) -> str | None:
    return header.detail.series_uid if header.format == "dicom" else None


def slice_facts(header: Header) -> bytes | None:
    """What `group_slices` needs of a header read with `series=True`; None if the file keeps its own row."""
    geometry = header.geometry
    if not (_is_picture(header) and geometry and geometry.origin and geometry.direction):
        return None
    notes: Notes = header.detail
    if not (notes.series_uid and notes.acquired):
        return None
    key = repr((notes.series_uid, header.shape, notes.acquired.always, geometry.pixel_spacing is None))
    return _PACK(
        hashlib.blake2b(key.encode(), digest_size=16).digest(),
        *geometry.origin,
        *geometry.direction[0::3],
        *geometry.direction[1::3],
        *map(math.log, geometry.pixel_spacing or (1, 1)),
        math.nan if notes.acquired.instance is None else notes.acquired.instance,
        notes.acquired.time or 0,
        *map(zlib.crc32, notes.acquired.if_repeated),
    )


def group_slices(facts: Sequence[bytes | None]) -> list[list[int]]:
    """The indices of each volume, in slice order; volumes in the order of their first listed file."""
    groups: list[list[int]] = []
    by_key: dict[bytes, tuple[list[int], list[bytes]]] = {}
    for index, record in enumerate(facts):
        if record is None:
            groups.append([index])
        else:
            indices, records = by_key.setdefault(record[:16], ([], []))
            indices.append(index)
            records.append(record)
    for indices, records in by_key.values():
        if len(indices) == 1:
            groups.append(indices)
        else:
            stacks = find_stacks(np.frombuffer(b"".join(records), _FACTS))
            groups.extend([indices[index] for index in stack.tolist()] for stack in stacks)
    return sorted(groups, key=min)


def series_header(headers: Sequence[Header]) -> Header:
    """The header of these slices stacked in this order. A lone file that is no slice keeps its own."""
    first = headers[0]
    if len(headers) == 1 and slice_facts(first) is None:
        return first
    for number, header in enumerate(headers, 1):
        if not _is_picture(header):
            raise BadFile(f"file {number} of its paths is not a single DICOM slice; give it a row of its own")
        if header.shape != first.shape:
            raise BadFile(f"slice {number} is {header.shape} and the first is {first.shape}; split its paths")
    geometry, warning = _stacked_geometry([header.geometry for header in headers])
    notes: list[Notes] = [header.detail for header in headers]
    modality = tuple(note.modality[0] for note in notes)
    if all(isinstance(step, tuple) and step == modality[0] for step in modality):
        modality = modality[:1]
    dtype = _common_type(headers)
    depths = [header.bits for header in headers]
    return Header(
        "dicom",
        (len(headers), *first.shape),
        dtype,
        replace(notes[0], modality=modality, acquired=None),
        bits=max(filter(None, depths)) if all(depths) and dtype.kind == "u" else None,
        medical=True,
        geometry=geometry,
        tags=first.tags,
        warning=warning or next((header.warning for header in headers if header.warning), None),
    )


def _is_picture(header: Header) -> bool:
    return header.format == "dicom" and len(header.shape) == 3


def _stacked_geometry(slices: list[Geometry | None]) -> tuple[Geometry | None, str | None]:
    if len(slices) == 1:
        return slices[0], None
    placed = [geometry for geometry in slices if geometry and geometry.origin]
    if not placed:
        return None, None
    if len(placed) < len(slices):
        raise BadFile("only some of its slices have a position; split its paths")
    if not same_plane(placed):
        raise BadFile("its slices differ in orientation or pixel spacing; split its paths")
    return from_positions(placed[0], [geometry.origin for geometry in placed if geometry.origin])


def _common_type(headers: Sequence[Header]) -> np.dtype:
    """By the values that the slices can take: NumPy's own rule would double a mix of int16 and uint16."""
    dtypes = {header.dtype for header in headers}
    if len(dtypes) == 1:
        return dtypes.pop()
    ends = [end for header in headers for end in header.detail.value_range or (0, 0)]
    if floats := [dtype for dtype in dtypes if dtype.kind == "f"]:
        return np.result_type(*floats, float_type(min(ends), max(ends)))
    return integer_type(min(ends), max(ends), max(dtype.itemsize for dtype in dtypes))
