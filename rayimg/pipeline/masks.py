"""A sample's mask: planned from its picture's plan, so that both go through the same crop, flip and grid."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np
import pyarrow as pa

from rayimg.errors import BadFile, check_size, describe, redact
from rayimg.formats.codec import CodecSpec
from rayimg.pipeline.assemble import Column, made
from rayimg.pipeline.pictures import ABSENT, Picture
from rayimg.pipeline.plan import NO_PLAN, Plan, Planner, PlanSpec, Regrid
from rayimg.pipeline.products import BufferProduct, Pixels
from rayimg.pipeline.samples import Pairing, Sample
from rayimg.table.image import IMAGE

# A black background pads with 0, even where a medical picture is padded with its least value.
_NEAREST = PlanSpec(0, interpolation="nearest", background=(0, 0, 0))


class MaskPairing(Pairing):
    name = "mask"

    def codec(self, spec: CodecSpec) -> CodecSpec:
        return replace(spec, indices=True, display=False, tags=())

    def plan(self, sample: Sample, mask: Picture, planner: Planner) -> Plan:
        if mask.fault:
            raise blamed(mask, mask.fault)
        if mask is ABSENT:
            return NO_PLAN
        header, picture, placement = mask.header, sample.image.header, sample.plan.placement
        if not header.by_region:
            check_size(header.nbytes, planner.spec.max_bytes, "its decoded mask")
        regrid: Regrid | None = None
        if len(picture.shape) > 3:
            from rayimg.medical.masks import plan_mask
            from rayimg.medical.volume_plan import plan_volume

            volume = plan_volume(picture, planner.spec.orient, planner.spec.resample)
            matched = plan_mask(header.shape, header.geometry, volume)
            shape, regrid = matched.shape, partial(matched.apply, share=planner.share)
        elif header.shape[-3:-1] != picture.shape[:2] or prod(header.shape[:-3]) > 1:
            sizes = ["×".join(map(str, one.shape[-2::-1])) for one in (header, picture)]
            raise BadFile(
                f"its mask {redact(mask.name)} is {sizes[0]}, and the upright picture is {sizes[1]}; "
                "save the mask at the picture's size"
            )
        else:
            shape, regrid = header.shape[-3:], _only_slice if len(header.shape) > 3 else None
        if placement:
            shape = (*shape[:-3], *placement.canvas, shape[-1])
        nbytes = prod(shape) * header.dtype.itemsize
        if planner.spec.has_pixels or not header.by_region:
            check_size(nbytes, planner.spec.max_bytes, "its resized mask")
        as_stored = not (regrid or placement)
        return Plan(
            _NEAREST, (shape, header.dtype), nbytes, header.nbytes, None, regrid, False, placement, as_stored
        )


def _only_slice(array: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    if out is None:
        return array.reshape(array.shape[-3:])
    out[...] = array.reshape(out.shape)
    return out


def blamed(mask: Picture, fault: Exception) -> BadFile:
    name = f" {redact(mask.name)}" if mask.name else ""
    return BadFile(f"its mask{name} cannot be used: {describe(fault)}")


_NO_MASK = Sample(0, ABSENT, NO_PLAN)


def mask_of(sample: Sample) -> Sample:
    return _NO_MASK if sample.fault else sample.others["mask"]


class MaskPixels(BufferProduct):
    _pixels = Pixels()

    def sizes(self, samples: Sequence[Sample]) -> list[int]:
        return self._pixels.sizes(list(map(mask_of, samples)))

    def write(self, sample: Sample, out: memoryview) -> None:
        mask = mask_of(sample)
        try:
            if mask.plan is not NO_PLAN:
                self._pixels.write(mask, out)
        except BadFile as fault:
            raise blamed(mask.image, fault) from fault.__cause__
        sample.warning = mask.image.header.warning

    def column(self, samples: Sequence[Sample], data: pa.Buffer, starts: np.ndarray) -> pa.Array:
        return self._pixels.column(list(map(mask_of, samples)), data, starts)


def mask_columns(has_pixels: bool) -> list[Column]:
    """A scan only checks that each mask is there and fits."""
    return [made("mask", IMAGE, MaskPixels())] if has_pixels else []
