"""The plan stage: what the options will make of a picture, worked out from its header alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from rayimg.core.options import Interpolation, Mode
from rayimg.core.pictures import Picture
from rayimg.errors import Unusable, check_size
from rayimg.formats.header import Geometry, Header
from rayimg.formats.samples import is_in_mode
from rayimg.pixels.crop import Fit, Placement, RandomFit, place
from rayimg.pixels.mode import CHANNELS, Background
from rayimg.table.arrays import Layout

Share = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]  # spreads work over a job's threads
# Gives a picture's pixels on another grid. It takes them as decoded if they are, and where to put them if
# known.
Regrid = Callable[[Picture, np.ndarray | None, np.ndarray | None], np.ndarray]

_UINT8 = np.dtype(np.uint8)


@dataclass(frozen=True, slots=True)
class PlanSpec:
    max_bytes: int
    mode: Mode | None = None  # never "P", which is the codec's business
    window: tuple[float, float] | None = None
    background: Background = None
    size: tuple[int, ...] | None = None  # with a depth first, if that is resized too
    fit: Fit = "stretch"
    interpolation: Interpolation | None = None
    has_pixels: bool = True  # else the result is only described
    epoch: int = 0
    padding: int | None = None  # the value around the picture, if not the background
    regrid: Callable[[Header, Share], Regridded] | None = (
        None  # plans a move to another grid, if a step has one
    )
    measure: Callable[[np.ndarray], Any] | None = None  # takes statistics of a picture before it is cut
    measured: tuple[str, ...] = ()  # the columns that are measured in the result's pixels


class Regridded(NamedTuple):
    shape: tuple[int, ...]
    geometry: Geometry | None
    fill: Regrid | None  # None if no voxel moves


class Meaning(NamedTuple):
    """What the values of a result mean."""

    photometric: str
    nodata: float | None = None


_IN_MODE = {"L": Meaning("gray"), "RGB": Meaning("rgb"), "RGBA": Meaning("rgb+alpha")}


@dataclass(slots=True)
class Plan:
    """The operations come in this order. Each is None or False where it would change nothing."""

    spec: PlanSpec
    layout: Layout  # of the result, before any `transform`
    nbytes: int = 0
    cost: int = 0  # of decoding, in bytes of pixels
    geometry: Geometry | None = None  # before the placement
    regrid: Regrid | None = None
    converts: bool = False
    placement: Placement | None = None
    as_stored: bool = False  # so the decoder can write straight into the batch
    meaning: Meaning | None = None

    def placed(self, placement: Placement) -> Plan:
        """The plan with another part shown. This runs for each sample, where `replace` would be slow."""
        return Plan(
            self.spec,
            self.layout,
            self.nbytes,
            self.cost,
            self.geometry,
            self.regrid,
            self.converts,
            placement,
            False,
            self.meaning,
        )


NO_PLAN = Plan(PlanSpec(0), ((), _UINT8))


class Planner:
    """Plans once for all the pictures that are alike.

    `share` spreads a large picture's work over the threads.
    """

    def __init__(self, spec: PlanSpec, share: Share) -> None:
        self.spec, self.share = spec, share
        self._alike: Callable[..., Plan] = lru_cache(4096)(partial(_plan_plain, spec, share))

    def plan(self, header: Header) -> Plan:
        if header.geometry or header.medical or header.nodata is not None or header.by_region:
            return _plan(self.spec, self.share, header)
        return self._alike(header.shape, header.dtype, header.bits, header.photometric, header.premultiplied)


def _plan_plain(
    spec: PlanSpec,
    share: Share,
    shape: tuple[int, ...],
    dtype: np.dtype,
    bits: int | None,
    photometric: str,
    premultiplied: bool,
) -> Plan:
    header = Header("", shape, dtype, bits=bits, photometric=photometric, premultiplied=premultiplied)
    return _plan(spec, share, header)


def _plan(spec: PlanSpec, share: Share, header: Header) -> Plan:
    if not header.by_region:
        check_size(header.nbytes, spec.max_bytes, "the decoded image")
    shape, dtype, geometry = header.shape, header.dtype, header.geometry
    regrid, converts, placement = None, False, None
    if spec.regrid:
        shape, geometry, regrid = spec.regrid(header, share)
        check_size(prod(shape) * dtype.itemsize, spec.max_bytes, "the resampled picture")
    if spec.mode:
        is_plain = dtype == _UINT8 and not (header.medical or header.bits or spec.window)
        converts = not is_plain or header.nodata is not None or not is_in_mode(header, spec.mode)
        shape, dtype = (*shape[:-1], CHANNELS[spec.mode]), _UINT8
    if spec.size and (spec.size != shape[-1 - len(spec.size) : -1] or not isinstance(spec.fit, str)):
        if len(shape) <= len(spec.size):
            raise Unusable("it is a 2-D picture, and `size` has three numbers; give two, or add series=True")
        # A random crop is drawn later, for each sample, out of the whole picture that this one shows.
        fit = "stretch" if isinstance(spec.fit, RandomFit) else spec.fit
        placement = place(shape[-3], shape[-2], spec.size, fit, (1, *shape)[-4])
        shape = placement.shape_of(shape)
    nbytes = prod(shape) * dtype.itemsize
    if not header.by_region:
        check_size(nbytes, spec.max_bytes, "the converted image")
    elif spec.has_pixels and nbytes > spec.max_bytes:
        raise Unusable(
            f"the decoded image is {nbytes:,} bytes, more than max_image_bytes={spec.max_bytes:,}; "
            "read it with `tiles` or a smaller `size`, or raise that option"
        )
    meaning = _IN_MODE[spec.mode] if spec.mode else Meaning(header.photometric, header.nodata)
    cost, as_stored = max(nbytes, header.nbytes), not (regrid or converts or placement)
    return Plan(spec, (shape, dtype), nbytes, cost, geometry, regrid, converts, placement, as_stored, meaning)
