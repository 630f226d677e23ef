"""Finding the files that make one DICOM slide, and the input that opens them together."""

import os
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

import numpy as np

from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import Picture, Unreadable
from rayimg.core.samples import Files, Input
from rayimg.errors import BadFile, Error, redact, reworded
from rayimg.features.tiles.planes import StoredPlane
from rayimg.formats.dicom.slide_parts import downsample, is_whole
from rayimg.formats.pyramid import SlidePart
from rayimg.options import Options
from rayimg.sources import names
from rayimg.sources.entries import Entries
from rayimg.sources.listing.lister import Lister, ListSpec

Parts = Sequence[SlidePart | None]  # by file; None for one that is no DICOM slide


class SlideFiles:
    """Tells which of some files belong together."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._by_slide: dict[str, list[tuple[int, SlidePart]]] = {}
        for index, part in enumerate(parts):
            if part and part.slide:
                self._by_slide.setdefault(part.slide, []).append((index, part))

    def leaders(self) -> np.ndarray:
        """The files that stand for a picture: all but smaller levels, later parts and photographs."""
        is_leader = np.ones(len(self._parts), bool)
        scanned = {part.series for part in self._parts if part and not part.is_photograph}
        for files in self._by_slide.values():
            for index, part in files:
                is_leader[index] = not (part.is_photograph and part.series in scanned) and not any(
                    (_is_same_level(part, other) and other.number < part.number)
                    or (not other.is_photograph and downsample(part, other))
                    for _, other in files
                )
        return np.flatnonzero(is_leader)

    def members(self, leader: int) -> list[int]:
        """The leader, the other files of its level, and of each smaller level that is surely its own."""
        full = self._parts[leader]
        if not (full and full.slide):
            return [leader]
        files = self._by_slide[full.slide]
        same = {part.number: index for index, part in files if _is_same_level(part, full)}
        members = [leader, *(index for number, index in same.items() if number != full.number)]
        # Focal planes may have files of their own, and then a level's size does not tell whose it is.
        planes = {part.instance for _, part in files if _size(part) == _size(full) and not part.is_photograph}
        smaller = sorted(
            (file for file in files if downsample(file[1], full)), key=lambda file: _size(file[1])
        )
        for _, level in groupby(smaller if len(planes) == 1 else (), lambda file: _size(file[1])):
            indices, parts = zip(*level, strict=True)
            if len({part.instance for part in parts}) == 1 and is_whole(parts):
                members += dict(zip((part.number for part in parts), indices, strict=True)).values()
        return members

    def lacks_parts(self, leader: int) -> bool:
        full = self._parts[leader]
        if not (full and full.concatenation):
            return False
        parts = [part for _, part in self._by_slide[full.slide] if _is_same_level(part, full)]
        return not (full.total and is_whole(parts))


def _size(part: SlidePart) -> tuple[int, int]:
    return part.height, part.width


def _is_same_level(part: SlidePart, other: SlidePart) -> bool:
    return bool(part.concatenation) and part.concatenation == other.concatenation


def files_beside(files: Entries, options: Options) -> Entries:
    """What lies in the same folders or archives. One that cannot be listed gives nothing."""
    places = {
        os.fsdecode(entry.location)
        if entry.member
        else names.parent(os.fsdecode(entry.location or entry.path))
        for entry in (() if files.has_cells else files)
    }
    spec = ListSpec(
        recurse=False,
        storage_options=options.storage_options,
        label_levels=0,
        max_bytes=options.max_image_bytes,
    )
    found = []
    for place in sorted(places):
        with suppress(Error):
            found.append(Lister(spec).list(place).files)
    return Entries.concat(found)


@dataclass(frozen=True)
class Slides(Input[Picture]):
    """Each sample has `counts` files in a row, of which the first is the one that its row names."""

    counts: np.ndarray

    def take(self, indices: np.ndarray) -> Self:
        counts = self.counts[indices]
        shifts = (np.cumsum(self.counts) - self.counts)[indices] - (np.cumsum(counts) - counts)
        return replace(
            self, files=self.files.take(np.repeat(shifts, counts) + np.arange(counts.sum())), counts=counts
        )

    def by_sample(self, amounts: np.ndarray) -> np.ndarray:
        return amounts[np.cumsum(self.counts) - self.counts]  # the smaller levels add little

    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        waiting: list[Picture] = []
        done, counts = 0, self.counts.tolist()
        with closing(Files(self.files).open(reader)) as chunks:
            for chunk in chunks:
                waiting += chunk
                chunk.clear()
                slides = []
                while done < len(counts) and counts[done] <= len(waiting):
                    slides.append(_joined(waiting[: counts[done]]))
                    del waiting[: counts[done]]
                    done += 1
                if slides:
                    yield slides


def _joined(pictures: list[Picture]) -> Picture:
    first = pictures[0]
    if not (isinstance(first, StoredPlane) and first.part):
        return first
    others = [one for one in pictures[1:] if isinstance(one, StoredPlane) and one.part]
    try:
        for one in pictures:
            if isinstance(one.fault, BadFile):
                raise reworded(one.fault, f"its slide's file {redact(one.name)} is bad: {one.fault}")
        return first.joined(others)
    except BadFile as fault:
        return Unreadable(fault, first.file_bytes, first.header, first.name)
