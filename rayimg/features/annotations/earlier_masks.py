"""A mask that an earlier read has resized or cropped, moved from that read's pixels to this one's."""

from collections.abc import Generator
from contextlib import closing
from copy import copy
from dataclasses import replace
from math import prod
from typing import Self

import numpy as np

from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import FilePicture, Picture
from rayimg.core.plan import Plan, Planner
from rayimg.core.samples import Files, Sample, SampleTable
from rayimg.errors import Unusable
from rayimg.features.annotations.frames import REREAD, Frame, View, earlier_regions, view_of
from rayimg.features.annotations.masks import MaskPairing
from rayimg.pixels.crop import Box, Placement

_SLACK = 1e-3  # of a pixel


class _KeptPicture(FilePicture):
    __slots__ = ()

    def release(self) -> None:
        """All the tiles of a picture share this mask, so no one of them may let it go."""


class SharedMasks(Files):
    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        with closing(super().open(reader)) as chunks:
            for chunk in chunks:
                yield [
                    _KeptPicture(one.file, one.codec, one.header) if isinstance(one, FilePicture) else one
                    for one in chunk
                ]


class EarlierMaskPairing(MaskPairing):
    def __init__(self, role: str, frame: Frame) -> None:
        super().__init__(may_be_null=True)
        # Tiles are cut from the input "mask" as if it covered the whole picture, which this one may not.
        self.name, self.role, self._frame = f"earlier {role}", role, frame
        self._regions = np.empty((0, 4))

    def for_pass(self, table: SampleTable) -> Self:
        bound = copy(self)
        bound._regions = earlier_regions(table.columns)
        return bound

    def fitted(self, sample: Sample, mask: Picture, planner: Planner) -> Plan:
        frame, spec, picture = self._frame, planner.spec, sample.image.file_header
        grid = picture.shape[:-1]
        if len(grid) > 2 and (frame.orient or frame.resample or spec.orient or spec.resample):
            from rayimg.features.volumes.plan import plan_volume

            volume = plan_volume(picture, frame.orient, frame.resample)
            grid, geometry = volume.shape[:-1], volume.geometry
            if (frame.orient, frame.resample) != (spec.orient, spec.resample):
                is_placed = geometry and geometry.spacing and geometry.origin
                if frame.size or not is_placed or mask.header.shape[-4:-1] != grid[-3:]:
                    raise self._unfit()
                return self.on_grid(sample, replace(mask.header, geometry=geometry), mask.name, planner)
        old = frame.view(grid[-2:], self._regions[sample.index])
        shape, dtype = mask.header.shape, mask.header.dtype
        canvas = frame.size if frame.size and frame.fit == "pad" else old.size[::-1]
        if shape[-3:-1] != canvas or shape[:-3] not in (grid[:-2], grid[-3:-2]):
            raise self._unfit()
        sides = sample.plan.layout[0][-3], sample.plan.layout[0][-2]
        placement = sample.plan.placement or Placement(Box(0, 0, *sides), sides, sides)
        new = View.of(grid[-2:], None, sample.plan.placement) if len(grid) > 2 else view_of(sample)
        placement = placement._replace(box=self._shown(old, new), flip=old.flip[0] != new.flip[0])
        shape = (*shape[:-3], *sides, shape[-1])
        nbytes = prod(shape) * dtype.itemsize
        return Plan(self.nearest, (shape, dtype), nbytes, mask.header.nbytes, placement=placement)

    def _shown(self, old: View, new: View) -> Box:
        """The part of the earlier mask that the new result shows."""
        first = (np.subtract(new.origin, old.origin)) * old.scale
        last = first + np.divide(new.size, new.scale) * old.scale
        if (first < -_SLACK).any() or (last > np.add(old.size, _SLACK)).any():
            raise self._unfit()
        first, last = first.clip(0), last.clip(None, old.size)
        left, top = np.where(old.flip, old.size - last, first) + old.margin
        width, height = last - first
        return Box(*(round(float(value), 6) for value in (top, left, height, width)))

    def _unfit(self) -> Unusable:
        return Unusable(
            f"an earlier read cropped or resampled its column {self.role!r}, which does not cover this "
            f"result; pass the earlier options, {REREAD}"
        )
