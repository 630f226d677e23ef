"""The input of samples that are volumes: each a list of slices, which are files or frames of files."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import FilePicture, Picture, Unreadable
from rayimg.core.samples import Input
from rayimg.errors import BadFile, describe, redact, reworded
from rayimg.formats.header import Header
from rayimg.sources.entries import Entries
from rayimg.table import columns
from rayimg.threads import Pool

WHOLE = -1  # in place of a frame's number: all that the file has
_KEPT_FOR = 4  # samples. A file is opened again after that, so that a shuffled job does not hold them all.


@dataclass(frozen=True)
class Slices(Input[Picture]):
    """Sample i is made of the slices from `starts[i]` to `starts[i + 1]`.

    Slice j is frame `frames[j]` of `files[members[j]]`. The files come in the order of their first use.
    """

    members: np.ndarray
    frames: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, files: Entries, members: np.ndarray, frames: np.ndarray, starts: np.ndarray) -> Self:
        """From `files` in any order. Neighbouring samples that use frames of one file open it once."""
        first_use = np.arange(len(members))
        framed = np.flatnonzero(frames != WHOLE)
        samples = np.searchsorted(starts, framed, "right")
        recent: dict[int, tuple[int, int]] = {}
        for index, member, sample in zip(
            framed.tolist(), members[framed].tolist(), samples.tolist(), strict=True
        ):
            first, last_sample = recent.get(member, (index, sample))
            first_use[index] = first = first if sample - last_sample <= _KEPT_FOR else index
            recent[member] = first, sample
        is_first = first_use == np.arange(len(members))
        return cls(files.take(members[is_first]), (np.cumsum(is_first) - 1)[first_use], frames, starts)

    @classmethod
    def of_files(cls, files: Entries) -> Self:
        """Make a sample of each whole file."""
        return cls(files, np.arange(len(files)), np.full(len(files), WHOLE), np.arange(len(files) + 1))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        firsts = columns.offsets([len(part.files) for part in parts])
        return cls(
            Entries.concat([part.files for part in parts]),
            np.concatenate([part.members + first for part, first in zip(parts, firsts, strict=False)]),
            np.concatenate([part.frames for part in parts]),
            columns.offsets(np.concatenate([np.diff(part.starts) for part in parts])),
        )

    def names(self) -> pa.Array:
        """Give the path of each slice, with its frame's number if it is not a whole file."""
        paths = columns.joined(self.files.paths).take(columns.numbers(self.members))
        if (self.frames == WHOLE).all():
            return paths
        pairs = zip(paths.to_pylist(), self.frames.tolist(), strict=True)
        return columns.strings([path if at == WHOLE else f"{path}#frame={at + 1}" for path, at in pairs])

    def take(self, indices: np.ndarray) -> Self:
        counts = self.starts[indices + 1] - self.starts[indices]
        starts = columns.offsets(counts)
        places = np.repeat(self.starts[indices] - starts[:-1], counts) + np.arange(starts[-1])
        return self.of(self.files, self.members[places], self.frames[places], starts)

    def by_sample(self, amounts: np.ndarray) -> np.ndarray:
        return np.add.reduceat((amounts / np.bincount(self.members))[self.members], self.starts[:-1])

    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        uses_left = np.bincount(self.members).tolist()
        paths, opened = self.files.paths, {}
        with closing(reader.pictures(self.files)) as chunks:
            pictures = chain.from_iterable(chunks)
            for start, stop in pairwise(self.starts.tolist()):
                slices = zip(self.members[start:stop].tolist(), self.frames[start:stop].tolist(), strict=True)
                parts, held = [], 0
                for member, run in groupby(slices, itemgetter(0)):
                    frames = [frame for _, frame in run]
                    if member not in opened:
                        opened[member] = next(pictures)
                        held += opened[member].held_bytes
                    uses_left[member] -= len(frames)
                    picture = opened[member] if uses_left[member] else opened.pop(member)
                    parts.append(_Part(member, picture, None if frames[0] == WHOLE else frames))
                yield [_stacked(parts, paths, held, reader.pool)]


class _Part(NamedTuple):
    """What one file adds to a volume, in one run."""

    member: int
    picture: Picture
    frames: list[int] | None


def _stacked(parts: list[_Part], paths: pa.ChunkedArray, held_bytes: int, pool: Pool) -> Picture:
    from rayimg.features.volumes.facts import has_slices
    from rayimg.features.volumes.series_header import part_header, series_header

    _, first, frames = parts[0]
    if len(parts) == 1 and (first.fault or not (frames or has_slices(first.header))):
        return first
    size = sum({part.member: part.picture.file_bytes or 0 for part in parts}.values())
    try:
        narrowed = []
        for member, picture, frames in parts:
            if not isinstance(picture, FilePicture):
                raise _bad_slice(paths, member, picture.fault)
            header = part_header(picture.header, frames)
            if header is not picture.header:  # other volumes may have the file too
                picture = FilePicture(picture.file, picture.codec, header)
            narrowed.append(_Part(member, picture, frames))
        volume = Stack(narrowed, paths, series_header([part.picture.header for part in narrowed]), pool)
    except BadFile as fault:
        return Unreadable(fault, size)
    volume.file_bytes, volume.held_bytes = size, held_bytes
    return volume


def _bad_slice(paths: pa.ChunkedArray, member: int, fault: Exception | None) -> BadFile:
    assert fault
    return reworded(fault, f"its slice {redact(paths[member].as_py())} is bad: {describe(fault)}")


class Stack(Picture):
    """A volume, from the slices in one or more files."""

    def __init__(self, parts: list[_Part], paths: pa.ChunkedArray, header: Header, pool: Pool) -> None:
        self._parts, self._paths, self._pool, self.header = parts, paths, pool, header
        first = parts[0].picture
        self._codec = first.codec if isinstance(first, FilePicture) else None

    def decode(self) -> np.ndarray:
        array = np.empty(self.header.shape, self.header.dtype)
        self.decode_into(array.data.cast("B"))
        return array

    def decode_into(self, out: memoryview) -> None:
        from rayimg.features.volumes.series_header import depth

        volume = np.ndarray(self.header.shape, self.header.dtype, out).reshape(-1, *self.header.shape[-3:])
        starts = columns.offsets([depth(part.picture.header) for part in self._parts]).tolist()
        self._pool.share(
            lambda number: self._decode_part(
                self._parts[number], volume[starts[number] : starts[number + 1]]
            ),
            range(len(self._parts)),
        )

    @property
    def has_a_file_a_slice(self) -> bool:
        return len(self.header.shape) == 4 and len(self._parts) == self.header.shape[0]

    @contextmanager
    def slice_reader(self) -> Iterator[Callable[[int, int], np.ndarray]]:
        """A function that decodes slices `start` to `stop`, for any thread. Needs `has_a_file_a_slice`."""
        locks, unread = [threading.Lock() for _ in self._parts], set(range(len(self._parts)))

        def read(start: int, stop: int) -> np.ndarray:
            out = np.empty((stop - start, *self.header.shape[1:]), self.header.dtype)
            for number in range(start, stop):
                with locks[number]:
                    self._decode_part(self._parts[number], out[number - start], keep=True)
                unread.discard(number)
            return out

        yield read
        # A bad slice makes a bad volume, even where a coarse grid passes it by.
        self._pool.share(lambda number: len(read(number, number + 1)), sorted(unread))

    def _decode_part(self, part: _Part, out: np.ndarray, keep: bool = False) -> None:
        picture = part.picture
        try:
            if picture.header.dtype == out.dtype:
                picture.decode_into(out.data.cast("B"))
            else:
                out[...] = picture.decode()
        except BadFile as fault:
            raise _bad_slice(self._paths, part.member, fault) from fault.__cause__
        if not keep:
            picture.release()
        elif isinstance(picture, FilePicture):
            picture.file.release()

    def to_display(self, array: np.ndarray, window: tuple[float, float] | None) -> np.ndarray | None:
        return self._codec.to_display(array, self.header, window) if self._codec else None

    def encoded(self) -> Sequence[bytes]:
        """With the numbers of any chosen frames, so that the volumes of one file have different hashes."""
        return [
            data
            for part in self._parts
            for data in (*part.picture.encoded(), np.array(part.frames or (), "<u4").tobytes())
        ]

    def release(self) -> None:
        self._parts = []
