"""A mask that an earlier read has resized or cropped, moved from that read's pixels to this one's."""

from collections.abc import Generator
from contextlib import closing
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
from rayimg.features.annotations.masks import Mask
from rayimg.formats.header import Header
from rayimg.options import Options
from rayimg.pixels.crop import Box, Placement

_SLACK = 1e-3  # of a pixel


class _KeptPicture(FilePicture):
    __slots__ = ()

    def release(self) -> None:
        """All the tiles of a picture share this mask, so no one of them may let it go."""


class SharedPictures(Files):
    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        with closing(super().open(reader)) as chunks:
            for chunk in chunks:
                yield [
                    _KeptPicture(one.file, one.codec, one.header) if isinstance(one, FilePicture) else one
                    for one in chunk
                ]


class EarlierMask(Mask):
    covers_image = False  # it may show only a part, so tiles are not cut from it but sampled

    def __init__(self, options: Options, name: str, frame: Frame) -> None:
        super().__init__(options, name, may_be_null=True)
        self._frame = frame
        self._regions = np.empty((0, 4))
        tile, fit = options.tiles and options.tiles.size, options.fit if options.size else "stretch"
        self._is_same = frame == Frame(options.size, fit, tile, options.orient, options.resample)
        self.is_patch = frame.is_deep and bool(frame.tile)

    def for_pass(self, table: SampleTable) -> Self:
        bound = super().for_pass(table)
        bound._regions = earlier_regions(table.columns)
        return bound

    def plan(self, sample: Sample, mask: Picture, header: Header, planner: Planner) -> Plan:
        frame, picture = self._frame, sample.image.file_header
        grid = picture.shape[:-1]
        if frame.is_deep:  # it serves only a read that does the same again
            size = frame.size or frame.tile or ()
            if not self._is_same or header.shape[-1 - len(size) : -1] != size:
                raise self._unfit()
            return Plan(
                self.nearest, (header.shape, header.dtype), header.nbytes, header.nbytes, as_stored=True
            )
        if len(grid) > 2 and (frame.orient or frame.resample or self.orient or self.resample):
            from rayimg.features.volumes.plan import plan_volume

            volume = plan_volume(picture, frame.orient, frame.resample)
            grid, geometry = volume.shape[:-1], volume.geometry
            if (frame.orient, frame.resample) != (self.orient, self.resample):
                is_placed = geometry and geometry.spacing and geometry.origin
                if frame.size or not is_placed or header.shape[-4:-1] != grid[-3:]:
                    raise self._unfit()
                return super().plan(sample, mask, replace(header, geometry=geometry), planner)
        old = frame.view(grid[-2:], self._regions[sample.index])
        shape, dtype = header.shape, header.dtype
        if shape[-3:-1] != frame.canvas(grid[-2:]) or shape[:-3] not in (grid[:-2], grid[-3:-2]):
            raise self._unfit()
        sides = sample.plan.layout[0][-3], sample.plan.layout[0][-2]
        placement = sample.plan.placement or Placement(Box(0, 0, *sides), sides, sides)
        new = View.of(grid[-2:], None, sample.plan.placement) if len(grid) > 2 else view_of(sample)
        placement = placement._replace(box=self._shown(old, new), flip=old.flip[0] != new.flip[0])
        shape = placement.shape_of(shape)
        nbytes = prod(shape) * dtype.itemsize
        return Plan(self.nearest, (shape, dtype), nbytes, header.nbytes, placement=placement)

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
            f"an earlier read cropped or resampled its column {self.name!r}, which does not cover this "
            f"result; pass the earlier options, {REREAD}"
        )
