"""Read from a row's source what its file needs and no column holds, such as geometry and time step."""

import math
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from rayimg.core.plan import Planner, PlanSpec
from rayimg.features.annotations.frames import Frame
from rayimg.features.volumes.geometry import mirrored, resized, resliced, result_geometry
from rayimg.features.volumes.regrid import Regridder
from rayimg.formats.codec import CodecSpec, read_picture, unless_bad
from rayimg.formats.file import File
from rayimg.formats.header import Geometry, Header
from rayimg.formats.registry import Codecs
from rayimg.formats.volumes.nifti import read_fields
from rayimg.pixels.crop import Fit
from rayimg.results.source_files import SourceFiles
from rayimg.saving.nifti import ALIGNED, Reference
from rayimg.sources import names

UNKNOWN = Reference(ALIGNED, ALIGNED)  # to something unnamed; code 0 would make readers drop the geometry
_TIME_UNIT_BITS = 0x38
_SPACE_CODES = range(1, 6)


class Sources:
    """Opens the rows' source files. `options` are the destination's, so no other server is shown them."""

    def __init__(self, destination: str, options: Mapping[str, object] | None) -> None:
        self._origin = names.origin(names.public(destination))
        self._near, self._far = SourceFiles(options), SourceFiles()

    def open(self, path: str | None, file_bytes: object, is_needed: bool) -> File | None:
        """Open a source file. Another server is asked only for one that `is_needed`."""
        member = names.split_member(path or "")
        if names.origin(member[1] if member else path or "") in ("", self._origin):
            return self._near.open(path, file_bytes)
        return self._far.open(path, file_bytes) if is_needed else None


def _reference(fields: Any, times: int) -> Reference:
    sform, qform = (int(fields[name]) for name in ("sform_code", "qform_code"))
    code = sform if sform > 0 else qform  # of the transform that the geometry was read from
    code = code if code in _SPACE_CODES else ALIGNED
    # Our qform repeats the sform, so it keeps a code of its own only if the file's two agreed.
    fields["pixdim"][0] = -1 if fields["pixdim"][0] < 0 else 1
    fields["pixdim"][1:4] = np.abs(fields["pixdim"][1:4])
    agree = qform in _SPACE_CODES and np.allclose(fields.get_qform(), fields.get_sform(), atol=1e-3)
    reference = Reference(code, qform if agree else code)
    step, offset = float(fields["pixdim"][4]), float(fields["toffset"])
    if times != (fields["dim"][4] if fields["dim"][0] > 3 else 1) or not math.isfinite(step + offset):
        return reference  # a transform has changed the time axis
    unit = int(fields["xyzt_units"]) & _TIME_UNIT_BITS
    return reference._replace(time_step=step, time_offset=offset, time_unit=unit)


def planned_geometry(
    note: bytes | None, header: Header, shape: tuple[int, ...], region: tuple | None, is_flipped: bool
) -> Geometry | None:
    """Give None unless the file, with the options that `image` notes, has a grid of this shape."""
    frame = Frame.parse(note or b"{}")
    by_region = bool(frame.tile) or frame.fit == "region"
    if bool(region) != by_region:
        return None
    spec = PlanSpec(sys.maxsize, regrid=Regridder(frame.orient, frame.resample))
    spec = spec if by_region else replace(spec, size=frame.size, fit=cast(Fit, frame.fit))
    plan = Planner(spec, lambda function, items: list(map(function, items))).plan(header)
    geometry, grid = result_geometry(plan), plan.layout[0]
    if geometry and region and len(region) == 6:
        (left, top, front, right, bottom, back), depth = region, _slices(shape)
        geometry = resliced(geometry, (back - front) / depth, front, depth)
        region = left, top, right, bottom
        if frame.tile and frame.size and frame.fit != "stretch":
            return None
    elif _slices(grid) != _slices(shape):
        return None
    if not (geometry and region):
        return geometry if grid[-3:-1] == shape[-3:-1] else None
    (left, top, right, bottom), (height, width) = region, shape[-3:-1]
    geometry = resized(geometry, ((bottom - top) / height, (right - left) / width), (top, left))
    return mirrored(geometry, width) if is_flipped else geometry


def _slices(shape: tuple[int, ...]) -> int:
    return shape[-4] if len(shape) > 3 else 1


def header_of(file: File, is_tile: bool = False) -> Header | None:
    """Read the header with its geometry, or give None if the file is bad now."""
    with unless_bad():
        codec = Codecs(CodecSpec(geometry=True)).identify(file)
        slide = codec.open_slide(file) if is_tile else None
        return slide[0] if slide else codec.read_header(file)
    return None


def holds(file: File, array: np.ndarray) -> bool:
    with unless_bad():
        return np.array_equal(read_picture(file, CodecSpec())[1], array, equal_nan=array.dtype.kind == "f")
    return False


def reference_of(file: File, array: np.ndarray) -> Reference | None:
    """Give None if the file is no sound NIfTI file now."""
    with unless_bad():
        return _reference(read_fields(file), len(array) if array.ndim == 5 else 1)
    return None


def is_segmentation(file: File) -> bool:
    return getattr(header_of(file), "is_segmentation", False)
