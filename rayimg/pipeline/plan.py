"""What the options will make of a file's pixels, worked out from its header alone."""

from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from rayimg.errors import check_size
from rayimg.formats.header import Geometry, Header
from rayimg.options import Options
from rayimg.pixels.mode import CHANNELS
from rayimg.table.image import Layout

if TYPE_CHECKING:
    from rayimg.pixels.resize import Placement

_UINT8 = np.dtype(np.uint8)
_MOST_PLANS = 4096


@dataclass(slots=True)
class Plan:
    layout: Layout  # of the result, before any `transform`
    nbytes: int
    cost: int  # of decoding, in bytes of pixels
    geometry: Geometry | None
    resamples: bool
    converts: bool
    placement: "Placement | None"
    as_stored: bool  # so the decoder can write straight into the batch


class Planner:
    """Plans once for all the files that are alike."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._plans: dict[tuple, Plan] = {}

    def plan(self, header: Header) -> Plan:
        if header.geometry or header.medical:
            return make_plan(header, self._options)
        key = header.shape, header.dtype, header.bits
        if (plan := self._plans.get(key)) is None:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            plan = self._plans[key] = make_plan(header, self._options)
        return plan


def make_plan(header: Header, options: Options) -> Plan:
    check_size(header.nbytes, options.max_image_bytes, "the decoded image")
    shape, dtype, geometry = header.shape, header.dtype, header.geometry
    resamples, converts, placement = False, False, None
    if options.resample:
        from rayimg.medical.resample import resampled_layout

        shape, geometry = resampled_layout(header, options.resample)
        resamples = (shape, geometry) != (header.shape, header.geometry)
        check_size(prod(shape) * dtype.itemsize, options.max_image_bytes, "the resampled volume")
    if options.mode:
        channels = CHANNELS[options.mode]
        converts = bool(header.medical or header.bits or dtype != _UINT8 or shape[-1] != channels)
        shape, dtype = (*shape[:-1], channels), _UINT8
    if options.size and options.size != shape[-3:-1]:
        from rayimg.pixels.resize import place

        placement = place(shape[-3], shape[-2], options.size, options.fit)
        shape = (*shape[:-3], *placement.canvas, shape[-1])
        geometry = geometry and _moved(geometry, placement)
    nbytes = prod(shape) * dtype.itemsize
    check_size(nbytes, options.max_image_bytes, "the converted image")
    as_stored = not (resamples or converts or placement or options.transform or "phash" in options.hashes)
    cost = max(nbytes, header.nbytes) if options.decodes else 0
    return Plan((shape, dtype), nbytes, cost, geometry, resamples, converts, placement, as_stored)


def _moved(geometry: Geometry, placement: "Placement") -> Geometry:
    from rayimg.medical.geometry import resized

    scale, margin = placement.scale, placement.margin
    offset = placement.box.top - margin[0] * scale[0], placement.box.left - margin[1] * scale[1]
    return resized(geometry, scale, offset)
