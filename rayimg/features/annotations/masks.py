"""A sample's mask: planned from its picture's plan, so that both go through the same crop, flip and grid."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np
import pyarrow as pa

from rayimg.core.assemble import Column, made
from rayimg.core.pictures import ABSENT, Picture
from rayimg.core.plan import NO_PLAN, Plan, Planner, PlanSpec, Regrid
from rayimg.core.products import BufferProduct, Pixels
from rayimg.core.samples import Pairing, Sample
from rayimg.errors import BadFile, Unusable, check_size, describe, redact, reworded
from rayimg.features.annotations.frames import marked_field
from rayimg.formats.codec import CodecSpec
from rayimg.formats.header import Header
from rayimg.sources.opening import NULL_CELL
from rayimg.table.image import IMAGE


class MaskPairing(Pairing):
    name = "mask"
    # A black background pads with 0, even where a medical picture is padded with its least value.
    nearest = PlanSpec(0, interpolation="nearest", background=(0, 0, 0))

    def __init__(self, may_be_null: bool = False) -> None:
        self._may_be_null = may_be_null

    def codec(self, spec: CodecSpec) -> CodecSpec:
        return replace(spec, indices=True, display=False, rescale=True, tags=())

    def plan(self, sample: Sample, mask: Picture, planner: Planner) -> Plan:
        if mask is ABSENT or (self._may_be_null and str(mask.fault) == NULL_CELL):
            return NO_PLAN
        if mask.fault:
            raise blamed(mask, mask.fault)
        if (mask.header.scenes > 1 and not mask.scene) or sample.image.is_unnamed_scene:
            raise Unusable(
                "it or its mask has several scenes; pair them in a table, with paths that end in #scene=N"
            )
        return self.fitted(sample, mask, planner)

    def fitted(self, sample: Sample, mask: Picture, planner: Planner) -> Plan:
        return self.on_grid(sample, mask.header, mask.name, planner)

    def on_grid(self, sample: Sample, header: Header, name: str, planner: Planner) -> Plan:
        """Plan a mask that covers its picture, or that has a geometry of its own."""
        picture, placement = sample.image.header, sample.plan.placement
        if not header.by_region:
            check_size(header.nbytes, planner.spec.max_bytes, "its decoded mask")
        regrid: Regrid | None = None
        if len(picture.shape) > 3:
            from rayimg.features.annotations.volume_masks import plan_mask
            from rayimg.features.volumes.plan import plan_volume

            volume = plan_volume(picture, planner.spec.orient, planner.spec.resample)
            matched = plan_mask(header.shape, header.geometry, volume)
            shape, regrid = matched.shape, partial(matched.apply, share=planner.share)
        elif header.shape[-3:-1] != picture.shape[:2] or prod(header.shape[:-3]) > 1:
            sizes = ["×".join(map(str, one.shape[-2::-1])) for one in (header, picture)]
            raise Unusable(
                f"its mask {redact(name)} is {sizes[0]}, and the upright picture is {sizes[1]}; "
                "save the mask at the picture's size"
            )
        else:
            shape, regrid = header.shape[-3:], _only_slice if len(header.shape) > 3 else None
        if header.dtype.kind == "f" and not header.by_region:
            regrid = partial(_whole_numbers, regrid)
        if placement:
            shape = (*shape[:-3], *placement.canvas, shape[-1])
        nbytes = prod(shape) * header.dtype.itemsize
        if planner.spec.has_pixels or not header.by_region:
            check_size(nbytes, planner.spec.max_bytes, "its resized mask")
        as_stored = not (regrid or placement)
        layout = shape, header.dtype
        return Plan(self.nearest, layout, nbytes, header.nbytes, None, regrid, False, placement, as_stored)


def _whole_numbers(then: Regrid | None, array: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Undo the rounding of a writer that scaled the classes to fit 8 or 16 bits, as nibabel does."""
    whole = np.rint(array)
    if np.abs(array - whole).max() <= min(0.49, np.abs(array).max() / 250):
        array = whole
    if then:
        return then(array, out)
    if out is not None:
        out[...] = array
    return array if out is None else out


def _only_slice(array: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    if out is None:
        return array.reshape(array.shape[-3:])
    out[...] = array.reshape(out.shape)
    return out


def blamed(mask: Picture, fault: Exception) -> BadFile:
    name = f" {redact(mask.name)}" if mask.name else ""
    return reworded(fault, f"its mask{name} cannot be used: {describe(fault)}")


_NO_MASK = Sample(0, ABSENT, NO_PLAN)


def mask_of(sample: Sample, role: str = "mask") -> Sample:
    return _NO_MASK if sample.fault else sample.others[role]


class MaskPixels(BufferProduct):
    _pixels = Pixels()

    def __init__(self, role: str) -> None:
        self._role = role

    def sizes(self, samples: Sequence[Sample]) -> list[int]:
        return self._pixels.sizes([mask_of(sample, self._role) for sample in samples])

    def write(self, sample: Sample, out: memoryview) -> None:
        mask = mask_of(sample, self._role)
        try:
            if mask.plan is not NO_PLAN:
                self._pixels.write(mask, out)
        except BadFile as fault:
            raise blamed(mask.image, fault) from fault.__cause__
        sample.warning = mask.image.header.warning

    def column(self, samples: Sequence[Sample], data: pa.Buffer, starts: np.ndarray) -> pa.Array:
        return self._pixels.column([mask_of(sample, self._role) for sample in samples], data, starts)


def mask_columns(has_pixels: bool, name: str = "mask") -> list[Column]:
    """A scan only checks that each mask is there and fits."""
    column = made(name, IMAGE, MaskPixels(name))._replace(field=marked_field(name, IMAGE, "mask"))
    return [column] if has_pixels else []
