"""The step that gives each picture the text of its sidecar files."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.core.assemble import Column, Rows
from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import ABSENT, Picture, StandIn, Unreadable
from rayimg.core.plan import NO_PLAN, Plan, Planner
from rayimg.core.samples import Files, Input, Pairing, Sample, SampleTable
from rayimg.core.steps import Context, Step
from rayimg.errors import Error, Unusable
from rayimg.features.annotations.mask_pairing import relabelled
from rayimg.features.sidecars.text import Text, labelled_by_cls, read_texts
from rayimg.formats.registry import promises_image
from rayimg.options import Options
from rayimg.sources.archives import sidecars
from rayimg.sources.archives.index import Indexer
from rayimg.sources.entries import Entries, Entry, Packing
from rayimg.table import columns

_NAME = "sidecars"
_CHUNK_SAMPLES = 128


class _Texts(StandIn):
    """The input of a sample whose sidecars were read with it."""

    __slots__ = ("texts",)

    def __init__(self, texts: dict[str, Text]) -> None:
        super().__init__()
        self.texts = texts


@dataclass(frozen=True)
class Sidecars(Input):
    """Those that are still to be read. The text of the others is in the table's columns."""

    suffixes: tuple[str, ...]
    places: np.ndarray  # in `files`, or -1, for each sample and suffix

    def take(self, indices: np.ndarray) -> Self:
        places = self.places[indices]
        files = self.files.take(places[places >= 0])
        places[places >= 0] = np.arange(len(files))
        return replace(self, files=files, places=places)

    def by_sample(self, amounts: np.ndarray) -> np.ndarray:
        return np.append(amounts, 0)[self.places].sum(axis=1)

    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        is_due = self.places >= 0
        suffixes = np.array(self.suffixes, object)[np.nonzero(is_due)[1]].tolist()
        with closing(read_texts(self.files.take(self.places[is_due]), suffixes, reader)) as chunks:
            texts = zip(suffixes, chain.from_iterable(chunks), strict=True)
            for start in range(0, len(is_due), _CHUNK_SAMPLES):
                counts = is_due[start : start + _CHUNK_SAMPLES].sum(axis=1).tolist()
                yield [_Texts(dict(next(texts) for _ in range(n))) if n else ABSENT for n in counts]


class _SidecarPairing(Pairing):
    name = _NAME

    def plan(self, sample: Sample, picture: Picture, planner: Planner) -> Plan:
        if picture is not ABSENT and isinstance(picture, _Texts):
            for suffix, text in picture.texts.items():
                if isinstance(text, Unreadable):
                    raise Unusable(f"its .{suffix} sidecar cannot be used: {text.fault}")
        return NO_PLAN


def _column(rows: Rows, field: pa.Field) -> pa.Array:
    known = rows.listed(field.name)
    inputs = [sample.others[_NAME].image for sample in rows.samples]
    if inputs.count(ABSENT) < len(inputs):
        texts = [one.texts.get(field.name) if isinstance(one, _Texts) else None for one in inputs]
        read = columns.strings([text if isinstance(text, str) else None for text in texts], large=True)
        known = pc.coalesce(read, known)
    return known.cast(field.type)


class PairSidecars(Step):
    pairings = (_SidecarPairing(),)

    def __init__(self, options: Options) -> None:
        self._options, self._suffixes = options, options.sidecars
        if images := [suffix for suffix in self._suffixes if promises_image(f".{suffix}")]:
            raise Error(f"sidecars are text, and {images[0]!r} names a picture. Pair pictures with `masks`.")
        self.columns = [Column(pa.field(suffix, pa.string()), _column) for suffix in self._suffixes]

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        pictures = _picture_files(table)
        plain_names = pc.coalesce(pictures.column("member"), pictures.paths)
        if (is_sidecar := sidecars.are_sidecars(plain_names, self._suffixes)).any():
            before, kept = table, np.flatnonzero(~is_sidecar)
            if not len(kept):
                raise Error(f"{table.source} holds sidecars but no images. Check the path and `recurse`.")
            table, pictures = table.take(kept), pictures.take(kept)
            if len(table.columns["label"].unique()) < len(before.columns["label"].unique()):
                table = relabelled(table, before, self._options)
        texts, unread = _find(pictures, self._suffixes, context.lister.resolver.indexer)
        if "cls" in self._suffixes and table.columns["label_id"].null_count == len(table):
            slot = self._suffixes.index("cls")
            table, texts[slot], files, unread.places[:, slot] = labelled_by_cls(
                table, texts[slot], unread.files, unread.places[:, slot], context, self._options.classes
            )
            unread = replace(unread, files=files).take(np.arange(len(table)))
        listed = table.columns
        for suffix, text in zip(self._suffixes, texts, strict=True):
            listed = listed.append_column(suffix, text)
        return replace(table, columns=listed, inputs={**table.inputs, _NAME: unread})


def _picture_files(table: SampleTable) -> Entries:
    """A file for each sample. A volume goes by the slice that gives it its path."""
    image = table.inputs["image"]
    if isinstance(image, Files):
        return image.files
    places = pc.index_in(table.columns["path"], columns.joined(image.files.paths)).to_pylist()
    files = Entries.concat([image.files, Entries.of([Entry("", fault="it has no file")])])
    return files.take(np.array([len(image.files) if place is None else place for place in places]))


def _find(pictures: Entries, suffixes: tuple[str, ...], indexer: Indexer) -> tuple[list[pa.Array], Sidecars]:
    """For each suffix the texts that are known already, and the input for the others."""
    shape = len(pictures), len(suffixes)
    text_places, file_places = np.zeros(shape, np.int64), np.full(shape, -1)
    texts, files = [pa.nulls(1, pa.large_string())], []
    text_count, file_count = 1, 0
    if len(loose := np.flatnonzero(pictures.packed_as(Packing.FILE) & ~pictures.having("fault"))):
        files = [sidecars.beside(pictures.take(loose), suffix) for suffix in suffixes]
        file_count = len(loose) * len(suffixes)
        file_places[loose] = np.arange(file_count).reshape(len(suffixes), -1).T
    archives, paths = list(_by_archive(pictures)), columns.joined(pictures.paths)
    indexer.prefetch([location for location, _, _ in archives if location not in indexer.sidecars])
    for location, rows, members in archives:
        own = indexer.sidecars_of(location)
        places, read = own.find(members, paths.take(columns.numbers(rows)), suffixes), len(own.texts)
        text_places[rows] = np.where((places >= 0) & (places < read), text_count + places, 0)
        texts.append(own.texts)
        files.append(own.files)
        absent = -1
        if own.fault:  # then an absent one may have been lost
            absent = file_count + len(own.files)
            files.append(Entries.of([Entry("").failed(own.fault.error())]))
        file_places[rows] = np.select([places >= read, places < 0], [file_count + places - read, absent], -1)
        text_count, file_count = text_count + read, file_count + len(own.files) + bool(own.fault)
    known = pa.concat_arrays(texts)
    found = [known.take(columns.numbers(places)) for places in text_places.T]
    return found, Sidecars(Entries.concat(files), suffixes, file_places)


def _by_archive(pictures: Entries) -> Iterator[tuple[str, np.ndarray, pa.Array]]:
    """Each archive's location, with the rows and names of its pictures."""
    is_member = np.any([pictures.packed_as(Packing[name]) for name in ("TAR", "COMPRESSED_TAR", "ZIP")], 0)
    rows = np.flatnonzero(is_member & pictures.having("member"))
    if not len(rows):
        return
    locations, names = pictures.column("location"), columns.joined(pictures.column("member"))
    for places in columns.places_by_key(pictures.location_numbers()[rows]):
        group = rows[places]
        yield os.fsdecode(locations[group[0]].as_py()), group, names.take(columns.numbers(group))
