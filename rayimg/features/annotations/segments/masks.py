"""The input of masks that are drawn from a DICOM SEG or RTSTRUCT onto their volume's own grid."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import NO_HEADER, Picture, Unreadable
from rayimg.core.plan import Planner
from rayimg.core.samples import Input, Sample
from rayimg.errors import BadFile, as_bad_file
from rayimg.features.annotations.masks import Mask
from rayimg.features.annotations.segments.files import Segmentation
from rayimg.features.volumes.grid import volume_shape
from rayimg.formats.file import File
from rayimg.formats.header import Header
from rayimg.sources.entries import Entries, Entry

Drawn = tuple[Entry, Segmentation | None]  # with no segmentation, the entry's fault says why


@dataclass(frozen=True)
class DrawnMasks(Input[Picture | None]):
    """`files` and `found` have an item for each sample that has a mask."""

    found: tuple[Segmentation | None, ...]
    present: np.ndarray
    wanted: tuple[str, ...]  # the option `mask_names`

    @classmethod
    def of(cls, masks: Sequence[Drawn | None], wanted: tuple[str, ...]) -> Self:
        given = [mask for mask in masks if mask]
        present = np.array([mask is not None for mask in masks], bool)
        return cls(Entries.of([entry for entry, _ in given]), tuple(one for _, one in given), present, wanted)

    def take(self, indices: np.ndarray) -> Self:
        present = self.present[indices]
        places = np.searchsorted(np.flatnonzero(self.present), indices[present])
        found = tuple(self.found[at] for at in places.tolist())
        return type(self)(self.files.take(places), found, present, self.wanted)

    def open(self, reader: HeaderReader) -> Generator[list[Picture | None]]:
        with closing(reader.map(self.files, lambda file: file, _unreadable)) as chunks:
            masks = zip(chain.from_iterable(chunks), self.found, strict=True)
            for present in self.present.tolist():
                file, found = next(masks) if present else (None, None)
                if isinstance(file, File):
                    assert found
                    yield [_Drawing(file, found, self.wanted, reader.spec.max_bytes)]
                else:
                    yield [file]


def _unreadable(fault: BadFile, name: str) -> File | Picture:
    return Unreadable(fault, name=name)


class _Drawing(Picture):
    def __init__(self, file: File, found: Segmentation, wanted: Sequence[str], limit: int) -> None:
        self._file, self._found, self._limit = file, found, limit
        self._numbering = found.numbering(wanted)
        self.file_bytes, self.held_bytes = file.size, len(file.head)
        self.header = self._volume = NO_HEADER

    @property
    def name(self) -> str:
        return self._file.name

    def place_on(self, volumes: Sequence[Header]) -> None:
        """It is drawn on the channel that it refers to. On the first it follows voxel for voxel."""
        own = (volume for volume in volumes if volume.series_uid in self._found.series_uids)
        self._volume = volume = next(own, volumes[0])
        shape, dtype = (*volume_shape(volume.shape), 1), self._numbering.numbers.dtype
        self.header = Header(
            "dicom", shape, dtype, geometry=None if volume is volumes[0] else volume.geometry
        )

    def decode(self) -> np.ndarray:
        try:
            return self._found.labels(self._file, self._volume, self._numbering, self._limit)
        except Exception as error:
            raise as_bad_file(error)  # noqa: B904 - it carries its cause

    def release(self) -> None:
        self._file = File(self.name, b"", 0)


class DrawnMask(Mask):
    def join(self, sample: Sample, mask: Picture | None, planner: Planner) -> Sample | None:
        if isinstance(mask, _Drawing):
            mask.place_on(sample.image.part_headers)
        return super().join(sample, mask, planner)
