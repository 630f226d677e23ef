"""A header pass that tells which DICOM files are segmentations, and what those may call the others by."""

import json
from collections.abc import Generator
from dataclasses import astuple
from functools import partial

import numpy as np
import pyarrow as pa

from rayimg import columns
from rayimg.errors import as_bad_file
from rayimg.medical.segmentations import Identity, Segmentation, read_identity, read_segmentation
from rayimg.pipeline import assemble
from rayimg.pipeline.assemble import Column, Rows
from rayimg.pipeline.headers import HeaderReader
from rayimg.pipeline.pictures import Picture, StandIn, Unreadable
from rayimg.pipeline.samples import Files, SampleTable
from rayimg.pipeline.steps import Context
from rayimg.sources.entries import Entries
from rayimg.sources.file import File

Known = Segmentation | Identity | str  # text says why the file could not be told


def identify(files: Entries, context: Context) -> list[Known]:
    listed = pa.Table.from_arrays([files.paths, columns.numbers(np.arange(len(files)))], ["path", "id"])
    wanted = [
        Column(pa.field("answer", pa.large_string()), _answers),
        Column(pa.field("error", pa.string()), assemble.errors),
    ]
    found = context.survey(SampleTable(listed, {"image": _Identities(files)}), wanted)
    rows = sorted(zip(*found.to_pydict().values(), strict=True))
    return [error or _parsed(answer) for _, answer, error in rows]


def _parsed(answer: str) -> Known:
    match json.loads(answer):
        case [kind, list(names), *uids]:
            return Segmentation(kind, tuple(names), *map(frozenset, uids))
        case uids:
            return Identity(*uids)


class _Identities(Files):
    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        return reader.map(self.files, partial(_identified, reader.spec.max_bytes))


class _Identified(StandIn):
    def __init__(self, answer: str) -> None:
        super().__init__(len(answer))
        self.answer = answer  # JSON, to come back from the cluster in a column


def _identified(limit: int, file: File) -> Picture:
    try:
        drawn = read_segmentation(file, limit)
        return _Identified(json.dumps(astuple(drawn) if drawn else read_identity(file, limit), default=list))
    except Exception as error:
        return Unreadable(as_bad_file(error))


def _answers(rows: Rows, field: pa.Field) -> pa.Array:
    pictures = [sample.image for sample in rows.samples]
    return columns.strings(
        [one.answer if isinstance(one, _Identified) else "" for one in pictures], large=True
    )
