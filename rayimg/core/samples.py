"""The unit of work. A sample gives one row, from its listed columns and its named inputs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, Generic, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import Picture
from rayimg.core.plan import Plan, Planner
from rayimg.errors import BadFile, describe, redact, reworded
from rayimg.formats.codec import CodecSpec
from rayimg.sources.entries import Entries
from rayimg.sources.listing.labels import class_ids
from rayimg.sources.tables.rows import RowPlaces
from rayimg.table import columns

UNREACHED = "rayimg.unreached"  # a listed column of a table in which a file could not be opened just then
Value = TypeVar("Value")
_NO_OTHERS: Mapping[str, Any] = MappingProxyType({})


@dataclass(frozen=True)
class Input(ABC, Generic[Value]):
    """One named input of many samples: references to bytes, and how those make a value for each sample.

    A subclass may give a sample several files, or a window into one. It then overrides `take` and
    `by_sample`.
    """

    files: Entries

    @abstractmethod
    def open(self, reader: HeaderReader) -> Generator[list[Value]]:
        """Give a value for each sample, in order and in chunks."""

    def take(self, indices: np.ndarray) -> Self:
        """Copy the samples at `indices`."""
        return replace(self, files=self.files.take(indices))

    def stored(self) -> tuple[Input, np.ndarray | None]:
        """Give the pictures that the samples are made of and, if a sample has several, where each starts."""
        return self, None

    def file_by_file(self) -> Input:
        """Give the input that this one only rearranges, sample for sample, or else itself."""
        pictures, starts = self.stored()
        return pictures if starts is None else self

    def by_sample(self, amounts: np.ndarray) -> np.ndarray:
        """Each sample's share of an amount, such as bytes, that is known for each file."""
        return amounts

    def permutation(self, random: np.random.RandomState, count: int) -> np.ndarray:
        """A shuffled order. Override this where samples that are stored together should be read together."""
        return random.permutation(count)

    def aligned(self, cuts: list[int]) -> list[int]:
        """Move the cuts between partitions, where they would part samples that share their work."""
        return cuts


class Files(Input[Picture]):
    """Each sample's picture is a whole file."""

    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        return reader.pictures(self.files)

    def permutation(self, random: np.random.RandomState, count: int) -> np.ndarray:
        places = RowPlaces(self.files)
        return places.permutation(random) if places.is_grouped.any() else random.permutation(count)


class NoFiles(Input[None]):
    """The input of a type whose values are all in listed columns."""

    def take(self, indices: np.ndarray) -> Self:
        return self

    def open(self, reader: HeaderReader) -> Generator[list[None]]:
        while True:
            yield [None] * 1024


@dataclass(frozen=True)
class SampleTable:
    """Samples before anything is read, in Arrow columns so that millions stay small and travel cheaply."""

    columns: pa.Table  # id, path, label, label_id, and what the steps add
    inputs: Mapping[str, Input]  # "image" first
    carried: pa.Table | None = None  # a source table's own columns
    source: str = ""  # for messages
    classes: tuple[str, ...] = ()  # the labels, in the order of their ids
    notes: tuple[tuple[str, str], ...] = ()  # each path that gave no sample, and why, for the job's warning

    @classmethod
    def of_files(cls, image: Input) -> SampleTable:
        """Make a sample of each file, with no label."""
        listed = [columns.numbers(np.arange(len(image.files))), image.files.paths]
        return cls(pa.Table.from_arrays(listed, ["id", "path"]), {"image": image})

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

    def relabelled(self, before: SampleTable, classes: Sequence[str] | None) -> SampleTable:
        """Number the labels again, without those that only the samples dropped since `before` had."""
        labels = self.columns["label"]
        gone = set(before.columns["label"].unique().to_pylist()) - {None, *labels.unique().to_pylist()}
        if not gone and classes is None:
            return self
        ids = class_ids((name for name in self.classes if name not in gone), classes, self.source)
        numbers = pc.index_in(labels, columns.strings(list(ids))).cast(pa.int64())
        numbered = self.columns.drop_columns("label_id").append_column("label_id", numbers)
        return replace(self, columns=numbered, classes=tuple(ids))

    def permutation(self, seed: int, epoch: int = 0) -> np.ndarray:
        # RandomState, unlike Generator, promises the same numbers in every NumPy release.
        seeds = np.random.SeedSequence(seed, spawn_key=(epoch,) if epoch else ())
        return self.inputs["image"].permutation(np.random.RandomState(np.random.PCG64(seeds)), len(self))


class Sample:
    """One sample between the header stage and its row."""

    __slots__ = ("fault", "image", "index", "others", "plan", "statistics", "stored", "warning")

    def __init__(self, index: int, image: Picture, plan: Plan, fault: BadFile | None = None) -> None:
        self.index = index  # in its SampleTable
        self.image, self.plan, self.fault = image, plan, fault
        self.others: Mapping[str, Any] = _NO_OTHERS  # for each other input, what its type made of it
        self.stored: np.ndarray | None = None  # the image as decoded, kept where two products need it
        self.warning: str | None = None  # from decoding
        self.statistics: Any = None  # what the plan's `measure` made of the whole picture

    def release(self) -> None:
        self.stored = None
        self.image.release()
        if self.others:
            for other in self.others.values():
                if isinstance(other, Sample):
                    other.release()


class InputType(ABC, Generic[Value]):
    """Each input beside the image has a type, such as text or cell, which joins it to its sample."""

    name: str  # of the input
    only_for: str | None = None  # the one column that needs it, if it changes no other
    covers_image = False  # its values are pictures of the same scene, so a window of the image is one of them
    is_patch = False  # its values show only their own sample's patch, so they are not cut again

    def codec(self, spec: CodecSpec) -> CodecSpec:
        """Say how its files are read, given how the image's are."""
        return spec

    def for_pass(self, table: SampleTable) -> Self:
        """Prepare to join the samples of this table."""
        return self

    @abstractmethod
    def join(self, sample: Sample, value: Value, planner: Planner) -> object:
        """Make the record that the sample keeps in `others`. A `BadFile` from here makes the sample bad."""

    def kept_if_bad(self, value: Value) -> object:
        return None

    def blame(self, name: str, fault: Exception) -> BadFile:
        """Word the fault of one of its files as the sample's."""
        shown = f" {redact(name)}" if name else ""
        return reworded(fault, f"its {self.name}{shown} cannot be used: {describe(fault)}")
