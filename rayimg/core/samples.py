"""The unit of work. A sample gives one row, from its listed columns and its named inputs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Self

import numpy as np
import pyarrow as pa

from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import Picture
from rayimg.core.plan import Plan, Planner
from rayimg.errors import BadFile
from rayimg.formats.codec import CodecSpec
from rayimg.sources.entries import Entries
from rayimg.sources.tables.rows import RowPlaces
from rayimg.table import columns

_NO_OTHERS: Mapping[str, Sample] = MappingProxyType({})


@dataclass(frozen=True)
class Input(ABC):
    """One named input of many samples: references to bytes, and how those make each sample's picture.

    A step that gives a sample several files, or a window into one, keeps that mapping in a subclass.
    """

    files: Entries

    @abstractmethod
    def take(self, indices: np.ndarray) -> Self:
        """A compact copy with the samples at `indices`."""

    @abstractmethod
    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        """A picture for each sample, in order and in chunks."""

    def by_sample(self, amounts: np.ndarray) -> np.ndarray:
        """Each sample's share of an amount, such as bytes, that is known for each file."""
        return amounts

    def permutation(self, random: np.random.RandomState, count: int) -> np.ndarray:
        """A shuffled order. Override this where samples that are stored together should be read together."""
        return random.permutation(count)


class Files(Input):
    """A whole file for each sample."""

    def take(self, indices: np.ndarray) -> Self:
        return replace(self, files=self.files.take(indices))

    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        return reader.pictures(self.files)

    def permutation(self, random: np.random.RandomState, count: int) -> np.ndarray:
        places = RowPlaces(self.files)
        return places.permutation(random) if places.is_grouped.any() else random.permutation(count)


@dataclass(frozen=True)
class SampleTable:
    """Samples before anything is read, in Arrow columns so that millions stay small and travel cheaply."""

    columns: pa.Table  # id, path, label, label_id, and what the steps add
    inputs: Mapping[str, Input]  # "image" first
    carried: pa.Table | None = None  # a source table's own columns
    source: str = ""  # for messages
    classes: tuple[str, ...] = ()  # the labels, in the order of their ids

    def __len__(self) -> int:
        return len(self.columns)

    def name_of(self, index: int) -> str:
        """A sample's path for messages, or its row where it has none."""
        path, number = (self.columns[name][index].as_py() for name in ("path", "id"))
        return path or f"{self.source}, " + (f"row {index} of a block" if number is None else f"row {number}")

    def files(self) -> Entries:
        return Entries.concat([part.files for part in self.inputs.values()])

    def map_files(self, change: Callable[[Entries], Entries]) -> SampleTable:
        inputs = {name: replace(part, files=change(part.files)) for name, part in self.inputs.items()}
        return replace(self, inputs=inputs)

    def take(self, indices: np.ndarray) -> SampleTable:
        """A copy of some samples. A mere slice would pickle with all the others."""
        inputs = {name: part.take(indices) for name, part in self.inputs.items()}
        carried = None if self.carried is None else columns.take(self.carried, indices)
        return replace(self, columns=columns.take(self.columns, indices), inputs=inputs, carried=carried)

    def permutation(self, seed: int, epoch: int = 0) -> np.ndarray:
        # RandomState, unlike Generator, promises the same numbers in every NumPy release.
        seeds = np.random.SeedSequence(seed, spawn_key=(epoch,) if epoch else ())
        return self.inputs["image"].permutation(np.random.RandomState(np.random.PCG64(seeds)), len(self))


class Sample:
    """One sample between the header stage and its row."""

    __slots__ = ("fault", "image", "index", "others", "plan", "stored", "warning")

    def __init__(self, index: int, image: Picture, plan: Plan, fault: BadFile | None = None) -> None:
        self.index = index  # in its SampleTable
        self.image, self.plan, self.fault = image, plan, fault
        self.others: Mapping[str, Sample] = _NO_OTHERS  # its other inputs, each with a plan of its own
        self.stored: np.ndarray | None = None  # the image as decoded, kept where two products need it
        self.warning: str | None = None  # from decoding

    def release(self) -> None:
        self.stored = None
        self.image.release()
        if self.others:
            for other in self.others.values():
                other.release()


class Pairing(ABC):
    """How an input other than the image joins its sample."""

    name: str
    role = ""  # its key in `Sample.others`, if that is not its name
    only_for: str | None = None  # the one column that needs it, if it changes no other

    def for_pass(self, table: SampleTable) -> Self:
        """The pairing that plans the samples of this table."""
        return self

    def codec(self, spec: CodecSpec) -> CodecSpec:
        """How its files are read, given how the image's are."""
        return spec

    @abstractmethod
    def plan(self, sample: Sample, picture: Picture, planner: Planner) -> Plan:
        """A `BadFile` from here makes the sample bad."""
