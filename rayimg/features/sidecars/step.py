"""The step that gives each picture the text of its sidecar files."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.core.assemble import Column, Rows
from rayimg.core.headers import HeaderReader
from rayimg.core.plan import Planner
from rayimg.core.samples import Files, Input, InputType, Sample, SampleTable
from rayimg.core.spec import Spec
from rayimg.core.steps import Context, Step
from rayimg.errors import BadFile, Error, Unusable
from rayimg.features.sidecars.text import Text, labelled_by_cls, read_texts
from rayimg.options import Options
from rayimg.sources.archives import sidecars
from rayimg.sources.archives.index import Indexer
from rayimg.sources.entries import Entries
from rayimg.sources.listing.listing import Listing
from rayimg.table import columns
from rayimg.table.columns import as_mask

_NAME = "sidecars"
_CHUNK_SAMPLES = 128
Texts = dict[str, Text]  # by suffix, of the sidecars that are read with their picture
_NONE: Texts = {}


@dataclass(frozen=True)
class Sidecars(Input[Texts]):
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

    def open(self, reader: HeaderReader) -> Generator[list[Texts]]:
        is_due = self.places >= 0
        suffixes = np.array(self.suffixes, object)[np.nonzero(is_due)[1]].tolist()
        with closing(read_texts(self.files.take(self.places[is_due]), suffixes, reader)) as chunks:
            texts = zip(suffixes, chain.from_iterable(chunks), strict=True)
            for start in range(0, len(is_due), _CHUNK_SAMPLES):
                counts = is_due[start : start + _CHUNK_SAMPLES].sum(axis=1).tolist()
                yield [dict(islice(texts, count)) if count else _NONE for count in counts]


class _Text(InputType[Texts]):
    name = _NAME

    def join(self, sample: Sample, texts: Texts, planner: Planner) -> Texts:
        for suffix, text in texts.items():
            if isinstance(text, BadFile):
                raise Unusable(f"its .{suffix} sidecar cannot be used: {text}")
        return texts

    def kept_if_bad(self, texts: Texts) -> Texts:
        return texts


def _column(rows: Rows, field: pa.Field) -> pa.Array:
    known, read = rows.listed(field.name), [sample.others[_NAME] for sample in rows.samples]
    if any(read):
        texts = [text if isinstance(text := one.get(field.name), str) else None for one in read]
        known = pc.coalesce(columns.strings(texts, large=True), known)
    return known.cast(field.type)


class PairSidecars(Step):
    def __init__(self, options: Options) -> None:
        self._options, self._suffixes = options, options.sidecars
        self._shown = [one for one in self._suffixes if one not in getattr(options, "unasked_sidecars", ())]

    def extend(self, spec: Spec) -> Spec:
        added = (Column(pa.field(suffix, pa.string()), _column) for suffix in self._shown)
        return spec.adding(*added, input_type=_Text())

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        if context.listing.beside:
            return self._paired(table, *_carried(table, context.listing, self._suffixes), context)
        pictures = _picture_files(table)
        plain_names = pc.coalesce(pictures.column("member"), pictures.paths)
        if (is_sidecar := sidecars.are_sidecars(plain_names, self._suffixes)).any():
            before, kept = table, np.flatnonzero(~is_sidecar)
            if not len(kept):
                raise Error(f"{table.source} holds sidecars but no images. Check the path and `recurse`.")
            table, pictures = table.take(kept), pictures.take(kept)
            if len(table.columns["label"].unique()) < len(before.columns["label"].unique()):
                table = table.relabelled(before, self._options.classes)
        return self._paired(table, *_find(pictures, self._suffixes, context.lister.resolver.indexer), context)

    def _paired(
        self, table: SampleTable, texts: list[pa.Array], unread: Sidecars, context: Context
    ) -> SampleTable:
        if "cls" in self._suffixes and table.columns["label_id"].null_count == len(table):
            slot = self._suffixes.index("cls")
            table, texts[slot], files, unread.places[:, slot] = labelled_by_cls(
                table, texts[slot], unread.files, unread.places[:, slot], context, self._options.classes
            )
            unread = replace(unread, files=files).take(np.arange(len(table)))
        listed = table.columns
        for suffix, text in zip(self._suffixes, texts, strict=True):
            listed = listed.append_column(suffix, text) if suffix in self._shown else listed
        return replace(table, columns=listed, inputs={**table.inputs, _NAME: unread})


def _carried(
    table: SampleTable, listing: Listing, suffixes: tuple[str, ...]
) -> tuple[list[pa.Array], Sidecars]:
    """Do as `_find` does, for sidecars that came with their pictures."""
    texts, files, places = [], list[Entries](), np.full((len(listing), len(suffixes)), -1)
    for slot, suffix in enumerate(suffixes):
        texts.append(sidecars.held_texts(own := listing.beside[suffix]))
        if len(unread := np.flatnonzero(own.having("member") & as_mask(texts[-1].is_null()))):
            places[unread, slot] = sum(map(len, files)) + np.arange(len(unread))
            files.append(own.take(unread))
    found = Sidecars(Entries.concat(files), suffixes, places)
    if table.columns["id"].equals(listing.columns["id"]):
        return texts, found
    rows = columns.joined(pc.index_in(table.columns["id"], listing.columns["id"]))
    return [text.take(rows) for text in texts], found.take(np.from_dlpack(rows))


def _picture_files(table: SampleTable) -> Entries:
    """A file for each sample. A volume goes by the slice that gives it its path."""
    image = table.inputs["image"]
    if isinstance(image, Files):
        return image.files
    places = pc.index_in(table.columns["path"], columns.joined(image.files.paths)).to_pylist()
    files = Entries.concat([image.files, Entries.failures(["it has no file"])])
    return files.take(np.array([len(image.files) if place is None else place for place in places]))


def _find(pictures: Entries, suffixes: tuple[str, ...], indexer: Indexer) -> tuple[list[pa.Array], Sidecars]:
    """For each suffix the texts that are known already, and the input for the others."""
    shape = len(pictures), len(suffixes)
    text_places, file_places = np.zeros(shape, np.int64), np.full(shape, -1)
    texts, files = [pa.nulls(1, pa.large_string())], []
    text_count, file_count = 1, 0
    if len(loose := np.flatnonzero(pictures.are_files)):
        files = [sidecars.beside(pictures.take(loose), suffix) for suffix in suffixes]
        file_count = len(loose) * len(suffixes)
        file_places[loose] = np.arange(file_count).reshape(len(suffixes), -1).T
    archives, paths = list(pictures.by_archive()), columns.joined(pictures.paths)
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
            files.append(Entries.failures([own.fault.error()]))
        file_places[rows] = np.select([places >= read, places < 0], [file_count + places - read, absent], -1)
        text_count, file_count = text_count + read, file_count + len(own.files) + bool(own.fault)
    known = pa.concat_arrays(texts)
    found = [known.take(columns.numbers(places)) for places in text_places.T]
    return found, Sidecars(Entries.concat(files), suffixes, file_places)
