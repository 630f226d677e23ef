"""The geometry of rows that were read with no columns for it, planned again from each file's header."""

import sys
from dataclasses import replace
from typing import cast

from rayimg.core.plan import Planner, PlanSpec
from rayimg.features.annotations.frames import Frame
from rayimg.features.volumes.geometry import mirrored, resized, result_geometry
from rayimg.features.volumes.regrid import Regridder
from rayimg.formats.header import Geometry, Header
from rayimg.pixels.crop import Fit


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
    if _slices(grid) != _slices(shape):
        return None
    if not (geometry and region):
        return geometry if grid[-3:-1] == shape[-3:-1] else None
    (left, top, right, bottom), (height, width) = region, shape[-3:-1]
    geometry = resized(geometry, ((bottom - top) / height, (right - left) / width), (top, left))
    return mirrored(geometry, width) if is_flipped else geometry


def _slices(shape: tuple[int, ...]) -> int:
    return shape[-4] if len(shape) > 3 else 1
