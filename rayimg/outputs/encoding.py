"""Rows to the bytes of their files. It runs on threads here, or on the cluster."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rayimg.errors import BadFile, Error, redact, warn
from rayimg.formats.header import Geometry
from rayimg.outputs.cells import PIXEL_COLUMNS, file_name, pixels, texts, values
from rayimg.outputs.encoders import ENCODERS, mask_encoder
from rayimg.outputs.nifti import Frame, Placement
from rayimg.outputs.nifti_source import UNKNOWN, NiftiSources
from rayimg.pipeline.replan import note_of
from rayimg.table.image import masks_of
from rayimg.table.schema import GEOMETRY

COLUMNS = (*PIXEL_COLUMNS, *GEOMETRY, "path", "label", "error", "format", "file_bytes")
_NO_PIXELS = "{} with no pixels {} not saved, such as {}."
_NO_GEOMETRY = "{} with no geometry {} saved as NIfTI with none, such as {}. Read with geometry=True."
_NO_SOURCE = (
    "{} from NIfTI {} saved with no time step and the sform code 'aligned', since the source is out of "
    "reach or has changed, such as {}. Save where the source files can be read."
)


class Encoded(NamedTuple):
    data: bytes
    suffix: str


@dataclass
class Notes:
    """What went amiss in some rows, to be said once at the end."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def no_pixels(self, path: str | None, error: str | None) -> None:
        self._note(_NO_PIXELS, f"{redact(path or 'a row')}: {error}".rstrip("."))

    def no_source(self, path: str | None) -> None:
        self._note(_NO_SOURCE, redact(path or "a row"))

    def no_geometry(self, path: str | None) -> None:
        self._note(_NO_GEOMETRY, redact(path or "a row"))

    @property
    def unsaved(self) -> int:
        return self.counts[_NO_PIXELS]

    def add(self, later: Notes) -> None:
        self.counts += later.counts
        self.examples = later.examples | self.examples

    def report(self) -> None:
        for message, count in self.counts.items():
            rows, verb = ("1 row", "was") if count == 1 else (f"{count:,} rows", "were")
            warn(message.format(rows, verb, self.examples[message]))

    def _note(self, message: str, example: str) -> None:
        self.counts[message] += 1
        self.examples.setdefault(message, example)


@contextmanager
def blaming(path: str | None) -> Iterator[None]:
    try:
        yield
    except BadFile as refusal:
        raise Error(f"{redact(path or 'A row')}: {refusal}.") from None


@dataclass(frozen=True)
class Encoding:
    format: str
    quality: int | None
    sources: NiftiSources | None  # only for NIfTI


class Rows:
    """One batch, encoded a row at a time. Its methods raise `BadFile` for what the format cannot hold."""

    def __init__(self, batch: pa.RecordBatch, encoding: Encoding) -> None:
        self.paths, self.notes = texts(batch, "path"), Notes()
        self._batch, self._encoding = batch, encoding
        self._masks = masks_of(batch)
        self._placements: dict[int, Placement] = {}
        self._planned: dict[int, Geometry | None] = {}  # for rows with no geometry columns

    def pictures(self, start: int = 0, count: int | None = None) -> Iterator[tuple[int, np.ndarray]]:
        """Each row that has pixels, with them. The others are noted."""
        for index, (array, error) in enumerate(pixels(self._batch.slice(start, count)), start):
            if array is None:
                self.notes.no_pixels(self.paths[index], error)
            else:
                yield index, array

    def geometry(self, index: int, array: np.ndarray) -> Geometry | None:
        if not (sources := self._encoding.sources):
            return None
        if not set(GEOMETRY) <= set(self._batch.schema.names) and index not in self._planned:
            path, note = self.paths[index], note_of(self._batch.schema)
            found = sources.geometry(path, self._cell(index, "file_bytes"), note, array) if note else None
            self._planned[index] = found if found and found.spacing else None
            if not self._planned[index]:
                self.notes.no_geometry(path)
        if planned := self._planned.get(index):
            return planned
        parts = (self._cell(index, name) for name in GEOMETRY)
        spacing, origin, direction = (tuple(map(float, part)) if np.ndim(part) else None for part in parts)
        if spacing is None and origin is not None:
            raise BadFile(self._uneven(index))
        return (spacing and Geometry(spacing, origin, direction)) or None

    def _uneven(self, index: int) -> str:
        if self._encoding.sources and self._encoding.sources.is_segmentation(self.paths[index]):
            return (
                "it is a segmentation whose frames do not make one even volume, which NIfTI cannot hold. "
                "Read it beside its series with series=True, masks=True"
            )
        return (
            "NIfTI cannot hold its uneven slice gaps. Read with resample=(x, y, z), "
            "or with series=True if the file holds several volumes"
        )

    def image(self, index: int, array: np.ndarray) -> Encoded:
        encoder = ENCODERS[self._encoding.format]
        encoder.check(array)
        if self._encoding.sources:
            frame = self._frame(index, array, self._encoding.sources)
            self._placements[index] = Placement(self.geometry(index, array), frame)
        placement = self._placements.get(index, Placement())
        return Encoded(encoder.encode(array, self._encoding.quality, placement), encoder.suffix)

    def mask(self, index: int) -> Encoded | None:
        """Call it after `image`, whose place it shares."""
        if (mask := self._masks[index]) is None:
            return None
        mask = np.atleast_3d(mask.view(np.uint8) if mask.dtype == bool else mask)
        encoder = mask_encoder(self._encoding.format, mask)
        encoder.check(mask)
        placement = self._placements.get(index) or Placement(self.geometry(index, mask))
        return Encoded(encoder.encode(mask, None, placement), encoder.suffix)

    def _frame(self, index: int, array: np.ndarray, sources: NiftiSources) -> Frame:
        path, format = self.paths[index], self._cell(index, "format")
        is_named_so = file_name(path).lower().endswith((".nii", ".nii.gz"))
        if not (format == "nifti" if format else is_named_so):
            return Frame()
        data = self._cell(index, "bytes")
        source = data if isinstance(data, bytes) else path
        if (frame := sources.frame(source, self._cell(index, "file_bytes"), array)) is None:
            self.notes.no_source(path)
        return frame or UNKNOWN

    def _cell(self, index: int, name: str) -> Any:
        return values(self._batch.slice(index, 1), name)[0]
