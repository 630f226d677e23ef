"""The inputs of samples whose channels are files or time points. Each wraps an input of plain pictures."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Self

import numpy as np

from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import Picture
from rayimg.core.samples import Input
from rayimg.features.channels.pictures import joined, with_time_as_channels
from rayimg.table import columns


@dataclass(frozen=True)
class JoinedFiles(Input[Picture]):
    """Sample i has the `parts` from `starts[i]` to `starts[i + 1]` as its channels."""

    parts: Input
    starts: np.ndarray
    names: np.ndarray  # for each sample, a tuple with the name of each part
    faults: np.ndarray  # for each sample, why it is bad whatever its files hold, or None

    def stored(self) -> tuple[Input, np.ndarray | None]:
        return self._parts(), self.starts

    def _parts(self) -> Input:
        """The caller may have changed `files` since `parts` were made."""
        return replace(self.parts, files=self.files)

    def take(self, indices: np.ndarray) -> Self:
        counts = self.starts[indices + 1] - self.starts[indices]
        starts = columns.offsets(counts)
        places = np.repeat(self.starts[indices] - starts[:-1], counts) + np.arange(starts[-1])
        parts = self._parts().take(places)
        return type(self)(parts.files, parts, starts, self.names[indices], self.faults[indices])

    def by_sample(self, amounts: np.ndarray) -> np.ndarray:
        return np.add.reduceat(self.parts.by_sample(amounts), self.starts[:-1])

    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        with closing(self._parts().open(reader)) as chunks:
            pictures = chain.from_iterable(chunks)
            for count, names, fault in zip(
                np.diff(self.starts).tolist(), self.names, self.faults, strict=True
            ):
                yield [joined(list(islice(pictures, count)), names, fault, reader.pool)]


@dataclass(frozen=True)
class TimePoints(Input[Picture]):
    pictures: Input

    def take(self, indices: np.ndarray) -> Self:
        pictures = replace(self.pictures, files=self.files).take(indices)
        return type(self)(pictures.files, pictures)

    def by_sample(self, amounts: np.ndarray) -> np.ndarray:
        return self.pictures.by_sample(amounts)

    def stored(self) -> tuple[Input, np.ndarray | None]:
        return replace(self.pictures, files=self.files).stored()

    def permutation(self, random: np.random.RandomState, count: int) -> np.ndarray:
        return self.pictures.permutation(random, count)

    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        with closing(replace(self.pictures, files=self.files).open(reader)) as chunks:
            for chunk in chunks:
                yield list(map(with_time_as_channels, chunk))
