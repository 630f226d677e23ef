"""A DICOM slide has a file for each level, or several that are concatenated. This makes them one picture."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
from typing_extensions import override

from rayimg.errors import Unusable
from rayimg.formats.file import File
from rayimg.formats.pyramid import Bytes, Level, Pyramid, SlidePart, StoredTiles, whole_downsample

_PADDING = 0.02  # a level may be this much larger than its scale explains


def downsample(part: SlidePart, full: SlidePart) -> tuple[float, float] | None:
    """Say how many times smaller `part` is, if it is a smaller level of `full`."""
    sides = (full.height, part.height), (full.width, part.width)
    if part.slide != full.slide or part.is_photograph or any(own > whole for whole, own in sides):
        return None
    by_size = full.height / part.height, full.width / part.width
    by_scale = (part.mpp[0] / full.mpp[0], part.mpp[1] / full.mpp[1]) if part.mpp and full.mpp else None
    if by_scale and max(by_scale) < 1.001 and not part.is_resampled:  # another region of the same glass
        return None
    if factors := whole_downsample(sides, max(by_size)):
        return factors
    if by_scale and min(by_scale) > 1.001:
        spare = [own - whole / factor for (whole, own), factor in zip(sides, by_scale, strict=True)]
        if all(-2 < extra < max(part.tile_side, _PADDING * part.width) for extra in spare):
            return by_scale
    has_aspect = min(by_size) > 1 and abs(part.height - full.height / by_size[1]) <= 2
    return by_size if has_aspect else None


def is_whole(parts: Sequence[SlidePart]) -> bool:
    """Say whether these are all the files of one level, as far as their numbers tell."""
    numbers = {part.number for part in parts}
    return not parts[0].concatenation or numbers == set(range(1, max(parts[0].total or 2, *numbers) + 1))


def missing_parts() -> Unusable:
    return Unusable("some of its slide's concatenated files are missing; put them all in one folder")


def several_planes() -> Unusable:
    return Unusable(
        "it has several focal planes, optical paths or segments, so it is no 2-D picture; "
        "read its frames without `tiles`"
    )


def join(files: Sequence[File], pyramids: Sequence[Pyramid]) -> tuple[File, Pyramid]:
    """Join the files of a slide into one file and one pyramid. The first is of the full size."""
    joined, full = _JoinedFile(files), pyramids[0].part
    assert full
    by_size: dict[tuple[int, int], list[int]] = {}
    for index, pyramid in enumerate(pyramids):
        by_size.setdefault(pyramid.shape[:2], []).append(index)
    levels: list[Level] = []
    for _, members in sorted(by_size.items(), reverse=True):
        own = [pyramids[index] for index in members]
        level, part = own[0].levels[0], own[0].part
        assert part
        tiles = _JoinedTiles([one.levels[0].tiles for one in own], _owners(own), joined, members)
        levels.append(replace(level, downsample=downsample(part, full) or (1.0, 1.0), tiles=tiles))
    return joined, replace(pyramids[0], levels=tuple(levels), part=None, held=None)


def _owners(pyramids: list[Pyramid]) -> np.ndarray:
    """Say which of a level's files holds each of its tiles."""
    parts = [one.part for one in pyramids if one.part]
    if len({(level.grid, level.origin, level.tiles.shape) for one in pyramids for level in one.levels}) > 1:
        raise Unusable(
            "the frames of its concatenated files lie on different grids; read them without `tiles`"
        )
    held = np.array([one.held for one in pyramids])
    if not is_whole(parts) or (parts[0].is_full and not held.any(0).all()):
        raise missing_parts()
    if held.sum(0).max() > 1:
        raise several_planes()
    return held.argmax(0)


class _JoinedFile(File):
    """Reads several files as if they lay end to end."""

    __slots__ = ("files", "starts")

    def __init__(self, files: Sequence[File]) -> None:
        self.files, self.starts = files, [0, *accumulate(file.size for file in files)]
        super().__init__(files[0].name, b"", self.starts[-1], files[0].version)

    @override
    def _fetch(self, start: int, stop: int) -> bytes:
        pieces = []
        while start < stop:
            index = bisect_right(self.starts, start) - 1
            end = min(stop, self.starts[index + 1])
            pieces.append(self.files[index].read_range(start - self.starts[index], end - start))
            start = end
        return b"".join(pieces)


class _JoinedTiles(StoredTiles):
    def __init__(
        self, parts: list[StoredTiles], owners: np.ndarray, file: _JoinedFile, members: list[int]
    ) -> None:
        self.shape, self.dtype = parts[0].shape, parts[0].dtype
        self._parts, self._owners, self._file, self._members = parts, owners, file, members
        self._ranges: tuple[np.ndarray, np.ndarray] | None = None

    @override
    def ranges(self, file: File) -> tuple[np.ndarray, np.ndarray]:
        if self._ranges is None:
            offsets, lengths = np.zeros((2, len(self._owners), 1), np.int64)
            for owner, (part, member) in enumerate(zip(self._parts, self._members, strict=True)):
                own, mine = self._file.files[member], self._owners == owner
                starts, counts = (table[mine] for table in part.ranges(own))
                offsets[mine] = starts + self._file.starts[member]
                # What lies past the end of a cut file must fail, and not come from the next.
                lengths[mine] = np.where((counts > 0) & (starts + counts > own.size), -1, counts)
            self._ranges = offsets, lengths
        return self._ranges

    @override
    def decode_into(self, planes: Sequence[Bytes], tile: int, out: np.ndarray) -> None:
        self._parts[self._owners[tile]].decode_into(planes, tile, out)

    @override
    def scaled(self, factor: int) -> StoredTiles | None:
        parts = [smaller for part in self._parts if (smaller := part.scaled(factor))]
        is_whole = len(parts) == len(self._parts)
        return _JoinedTiles(parts, self._owners, self._file, self._members) if is_whole else None
