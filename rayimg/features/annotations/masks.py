"""The input type of masks. A mask is planned from its picture's plan, so both get the same crop and grid."""

from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from typing import Self

import numpy as np
import pyarrow as pa

from rayimg.core.assemble import made
from rayimg.core.pictures import Picture
from rayimg.core.plan import NO_PLAN, Plan, Planner, PlanSpec
from rayimg.core.products import BufferProduct, Pixels
from rayimg.core.samples import InputType, Sample, SampleTable, Value
from rayimg.core.scenes import split_samples
from rayimg.core.spec import Spec
from rayimg.errors import BadFile, Error, Unusable, check_size, redact
from rayimg.features.annotations.frames import marked_field
from rayimg.formats.codec import CodecSpec
from rayimg.formats.header import Header
from rayimg.options import Options
from rayimg.sources.opening import NULL_CELL
from rayimg.table.image import IMAGE, packed_column

Move = Callable[[np.ndarray, np.ndarray | None], np.ndarray]  # takes a mask to its picture's grid


class Annotation(InputType[Value]):
    """It belongs to one picture, so it cannot be given to each scene of a file."""

    def for_pass(self, table: SampleTable) -> Self:
        bound = copy(self)
        bound._split = split_samples(table)
        return bound

    def check_scene(self, sample: Sample, is_ambiguous: bool = False) -> None:
        if is_ambiguous or sample.image.is_unnamed_scene or sample.index in self._split:
            raise Unusable(
                f"it or its {self.name} has several scenes; "
                "pair them in a table, with paths that end in #scene=N"
            )

    _split: Collection[int] = ()


class Mask(Annotation[Picture | None]):
    """A sample keeps its mask as a sample of its own, or None if it has none."""

    covers_image = True
    by_box = False  # whether it has a channel for each box

    def __init__(self, options: Options, name: str = "mask", may_be_null: bool = False) -> None:
        self.name, self.orient, self.resample = name, options.orient, options.resample
        self._may_be_null, self._fill = may_be_null, options.mask_fill
        self.nearest = PlanSpec(0, interpolation="nearest", padding=self._fill)

    def added_to(self, spec: Spec, with_column: bool) -> Spec:
        """With no column, as in a scan, each mask is only checked to be there and to fit."""
        column = made(self.name, IMAGE, _MaskPixels(self))._replace(
            field=marked_field(self.name, IMAGE, "mask", self.by_box)
        )
        return spec.with_codec(geometry=True).adding(*[column] * with_column, input_type=self)

    def codec(self, spec: CodecSpec) -> CodecSpec:
        return replace(spec, indices=True, display=False, rescale=True, tags=())

    def join(self, sample: Sample, mask: Picture | None, planner: Planner) -> Sample | None:
        if mask is None or (self._may_be_null and str(mask.fault) == NULL_CELL):
            return None
        if mask.fault:
            raise self.blame(mask.name, mask.fault)
        self.check_scene(sample, mask.header.scenes > 1 and not mask.scene)
        plan = self.plan(sample, mask, mask.header, planner)
        if self._fill and not _holds(dtype := plan.layout[1], self._fill):
            raise Error(
                f"mask_fill={self._fill} does not fit the {dtype} of the mask "
                f"{redact(mask.name) or self.name}. Choose a value that does, such as 255 for uint8."
            )
        return Sample(sample.index, mask, plan)

    def plan(self, sample: Sample, mask: Picture, header: Header, planner: Planner) -> Plan:
        """Plan a mask that covers its picture, or that has a geometry of its own."""
        picture, placement = sample.image.header, sample.plan.placement
        if not header.by_region:
            check_size(header.nbytes, planner.spec.max_bytes, "its decoded mask")
        move: Move | None = None
        if len(picture.shape) > 3:
            from rayimg.features.annotations.volume_masks import plan_mask
            from rayimg.features.volumes.plan import plan_volume

            matched = plan_mask(
                header.shape, header.geometry, plan_volume(picture, self.orient, self.resample)
            )
            shape, move = matched.shape, partial(matched.apply, share=planner.share)
        elif header.shape[-3:-1] != picture.shape[:2] or prod(header.shape[:-3]) > 1:
            sizes = ["×".join(map(str, one.shape[-2::-1])) for one in (header, picture)]
            raise Unusable(
                f"its mask {redact(mask.name)} is {sizes[0]}, and the upright picture is {sizes[1]}; "
                "save the mask at the picture's size"
            )
        else:
            shape = header.shape[-3:]
        is_float = header.dtype.kind == "f" and not header.by_region
        regrid = partial(_regridded, move, is_float) if move or is_float or shape != header.shape else None
        if placement:
            shape = placement.shape_of(shape)
        nbytes = prod(shape) * header.dtype.itemsize
        if planner.spec.has_pixels or not header.by_region:
            check_size(nbytes, planner.spec.max_bytes, "its resized mask")
        as_stored = not (regrid or placement)
        return Plan(
            self.nearest,
            (shape, header.dtype),
            nbytes,
            header.nbytes,
            None,
            regrid,
            False,
            placement,
            as_stored,
        )

    def of(self, sample: Sample) -> Sample | None:
        return None if sample.fault else sample.others[self.name]


@lru_cache(64)
def _holds(dtype: np.dtype, value: int) -> bool:
    with np.errstate(over="ignore"):
        return abs(value) < 1 << 63 and np.array(value).astype(dtype).item() == value


def _regridded(
    move: Move | None, is_float: bool, mask: Picture, stored: np.ndarray | None, out: np.ndarray | None
) -> np.ndarray:
    array = mask.decode()
    if is_float:  # nibabel scales classes to fit 8 or 16 bits, so they come back slightly off
        whole = np.rint(array)
        array = whole if np.abs(array - whole).max() <= min(0.49, np.abs(array).max() / 250) else array
    if move:
        return move(array, out)
    if out is None:
        return array.reshape(array.shape[-3:])
    out[...] = array.reshape(out.shape)
    return out


class _MaskPixels(BufferProduct):
    def __init__(self, kind: Mask) -> None:
        self._kind, self._pixels = kind, Pixels()

    def _plans(self, samples: Sequence[Sample]) -> list[Plan]:
        return [mask.plan if mask else NO_PLAN for mask in map(self._kind.of, samples)]

    def sizes(self, samples: Sequence[Sample]) -> list[int]:
        return [plan.nbytes for plan in self._plans(samples)]

    def write(self, sample: Sample, out: memoryview) -> None:
        if (mask := self._kind.of(sample)) and mask.plan.nbytes:
            try:
                self._pixels.write(mask, out)
            except BadFile as fault:
                raise self._kind.blame(mask.image.name, fault) from fault.__cause__
            sample.warning = mask.image.header.warning

    def column(self, samples: Sequence[Sample], data: pa.Buffer, starts: np.ndarray) -> pa.Array:
        return packed_column(data, starts, list(map(self._layout, samples)))

    def _layout(self, sample: Sample) -> tuple[tuple[int, ...], np.dtype] | None:
        if mask := self._kind.of(sample):
            return mask.plan.layout
        if self._kind.by_box and not sample.fault:  # `save` writes no mask for a picture with no boxes
            return (*sample.plan.layout[0][-3:-1], 0), np.dtype(np.uint8)
        return None
