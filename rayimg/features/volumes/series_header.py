"""DICOM slices as volumes: the header of a stack of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rayimg.errors import BadFile
from rayimg.features.volumes.facts import FACTS, has_slices, pack_facts
from rayimg.features.volumes.grouping import find_stacks
from rayimg.formats.dicom.describe import as_segmentation, choose_frames
from rayimg.formats.dicom.display import covering
from rayimg.formats.dicom.header import DicomHeader
from rayimg.formats.dicom.stored import nodata_value
from rayimg.formats.geometry import from_positions, same_plane
from rayimg.formats.header import Geometry, Header
from rayimg.formats.samples import float_type, integer_type


def part_header(header: Header, frames: Sequence[int] | None) -> Header:
    """The header of one file's part in a volume: these frames, counted from 0, or else all that it has.

    All its frames ascend along their normal if they make one volume, and otherwise stay as they are stored.
    """
    if not isinstance(header, DicomHeader):
        if frames:
            raise BadFile("it is not DICOM, so its frames cannot be chosen by number")
        return header
    if frames is None and len(header.slices) > 1:
        facts = np.frombuffer(pack_facts(header) or b"", FACTS)
        stacks = list(find_stacks(facts)) if len(set(facts["key"].tolist())) == 1 else []
        frames = stacks[0].tolist() if len(stacks) == 1 else None
    return choose_frames(header, frames) if frames else header


def series_header(parts: Sequence[Header]) -> Header:
    """The header of these parts stacked in this order. A lone file that gives no slices keeps its own."""
    first = parts[0]
    if len(parts) == 1 and not (has_slices(first) and _stacks(first)):
        return first
    headers = [part for part in parts if isinstance(part, DicomHeader) and _stacks(part)]
    for number, part in enumerate(parts, 1):
        if not _stacks(part):
            raise BadFile(f"file {number} of its paths is not a single DICOM slice; give it a row of its own")
        if part.shape[-3:] != first.shape[-3:]:
            raise BadFile(f"slice {number} is {part.shape} and the first is {first.shape}; split its paths")
    planes: list[Geometry | None] = []
    for header in headers:
        planes += [each.plane for each in header.slices] or [header.geometry]
    geometry, warning = _stacked_geometry(planes)
    if headers[0].is_segmentation:
        geometry, warning = as_segmentation(geometry, warning)
    modality = tuple(
        step for header in headers for step in header.modality * (depth(header) // len(header.modality))
    )
    if all(isinstance(step, tuple) and step == modality[0] for step in modality):
        modality = modality[:1]
    dtype = _common_type(headers)
    bits = [header.bits for header in headers]
    paddings = {header.padding for header in headers} - {None}
    padding = paddings.pop() if len(paddings) == 1 else None
    return replace(
        headers[0],
        shape=(len(planes), *first.shape[-3:]),
        dtype=dtype,
        modality=modality,
        slices=(),
        frame_tags=None,
        padding=padding,
        view=covering([header.view for header in headers]),
        nodata=nodata_value(padding, modality, headers[0].rescaled, dtype),
        bits=max(filter(None, bits)) if all(bits) and dtype.kind == "u" else None,
        geometry=geometry,
        warning=warning or next((header.warning for header in headers if header.warning), None),
    )


def depth(part: Header) -> int:
    """How many slices a part adds to its volume."""
    return part.shape[0] if len(part.shape) > 3 else 1


def _stacks(part: Header) -> bool:
    return isinstance(part, DicomHeader) and (len(part.shape) == 3 or part.chosen is not None)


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


def _common_type(headers: Sequence[DicomHeader]) -> np.dtype:
    """By the values that the slices can take: NumPy's own rule would double a mix of int16 and uint16."""
    dtypes = {header.dtype for header in headers}
    if len(dtypes) == 1:
        return dtypes.pop()
    ends = [end for header in headers for end in header.value_range or (0, 0)]
    if floats := [dtype for dtype in dtypes if dtype.kind == "f"]:
        return np.result_type(*floats, float_type(min(ends), max(ends)))
    return integer_type(min(ends), max(ends), max(dtype.itemsize for dtype in dtypes))
