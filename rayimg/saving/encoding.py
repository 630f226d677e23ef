"""Encode rows as the bytes of their files, on threads here or on the cluster."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from rayimg.errors import BadFile, Error, redact, warn
from rayimg.formats.file import File
from rayimg.formats.header import Geometry
from rayimg.formats.registry import FORMATS
from rayimg.results import rows as results
from rayimg.results.cells import FOR_PIXELS, file_name, held_file, pixels, texts, values
from rayimg.results.folder import Folder
from rayimg.results.meaning import MEANING_COLUMNS, Meaning, Meanings, guessed, turned
from rayimg.results.rows import region_of
from rayimg.saving.encoders import ENCODERS, Settings, mask_encoder
from rayimg.saving.nifti import Position, Reference
from rayimg.saving.nifti_source import (
    UNKNOWN,
    Sources,
    header_of,
    holds,
    is_segmentation,
    planned_geometry,
    reference_of,
)
from rayimg.table.arrays import masks_of
from rayimg.table.grids import fitted_mask, grid_note, with_channels_last
from rayimg.table.schema import GEOMETRY, PATH_CHANNELS

COLUMNS = (
    *dict.fromkeys([*FOR_PIXELS, *GEOMETRY, *MEANING_COLUMNS]),
    *("mask", "label", "format", "file_bytes", "region", "flipped", "paths", PATH_CHANNELS),
)
_MEDICAL = {name: tuple(FORMATS[name].suffixes.split()) for name in ("nifti", "dicom", "nrrd", "metaimage")}
_NOWHERE = Position()
_UNEVEN = (
    "NIfTI cannot hold its uneven slice gaps. Read with resample=(x, y, z), "
    "or with series=True if the file holds several volumes"
)
_SEGMENTATION = (
    "it is a segmentation whose frames do not make one even volume, which NIfTI cannot hold. "
    "Read it beside its series with series=True, masks=True"
)
_NO_PIXELS = "{} with no pixels {} not saved, such as {}."
_NO_GEOMETRY = "{} with no geometry {} saved as NIfTI with none, such as {}."
_NO_SOURCE = (
    "{} from NIfTI {} saved with no time step and the sform code 'aligned', since the source is out of "
    "reach or has changed, such as {}. Save where the source files can be read."
)
Done = TypeVar("Done", bound=Sized)


class Encoded(NamedTuple):
    data: bytes
    suffix: str


class RowPixels(NamedTuple):
    row: int
    array: np.ndarray
    mask: np.ndarray | None
    meaning: Meaning


@dataclass
class Notes:
    """Gathers what went amiss in some rows, to be said once at the end."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def note(self, message: str, path: str | None, error: str | None = None) -> None:
        self.counts[message] += 1
        self.examples.setdefault(
            message, redact(path or "a row") + (f": {error}".rstrip(".") if error else "")
        )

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


@contextmanager
def blaming(path: str | None) -> Iterator[None]:
    try:
        yield
    except BadFile as refusal:
        raise _blamed(path, refusal) from None


def _blamed(path: str | None, refusal: BadFile) -> Error:
    return Error(f"{redact(path or 'A row')}: {refusal}.")


@dataclass(frozen=True)
class Encoding:
    format: str
    quality: int | None
    sources: Sources


def _whole_numbers(mask: np.ndarray) -> np.ndarray:
    return mask.view(np.uint8) if mask.dtype == bool else mask


class BatchEncoder:
    """Encodes one batch, a row at a time. It raises `BadFile` for what the format cannot hold."""

    def __init__(self, batch: pa.RecordBatch, encoding: Encoding) -> None:
        self.paths, self.notes = texts(batch, "path"), Notes()
        self.turned: dict[int, Meaning] = {}  # the rows whose inverted values were turned, as they are now
        self._batch, self._encoding, self._encoder = batch, encoding, ENCODERS[encoding.format]
        self._masks, self._meanings = masks_of(batch), Meanings(batch)
        self._has_geometry = set(GEOMETRY) <= set(batch.schema.names)
        self._positions: dict[int, Position] = {}

    def pictures(self, start: int = 0, count: int | None = None) -> Iterator[RowPixels]:
        """Give each row that has pixels, as its file will hold it. The others are noted."""
        for index, (array, error) in enumerate(pixels(self._batch.slice(start, count)), start):
            if array is None:
                self.notes.note(_NO_PIXELS, self.paths[index], error)
                continue
            meaning = self._meanings.of(index, array)
            try:  # not `blaming`, which is slow beside the encoding of a small picture
                self._encoder.check(array, meaning)
                mask = self._mask(index, array)
            except BadFile as refusal:
                raise _blamed(self.paths[index], refusal) from None
            if meaning.is_inverted and self._encoder.is_for_viewing:
                array, meaning = turned(array, meaning, self._bits(index, array))
                self.turned[index] = meaning
            yield RowPixels(index, array, mask, meaning)

    def position(self, picture: RowPixels) -> Position:
        if self._encoding.format != "nifti":
            return _NOWHERE
        if (row := picture.row) not in self._positions:
            file = self._nifti_source(picture)
            geometry = self._listed(row) if self._has_geometry else self._planned(picture, file)
            if geometry and geometry.spacing is None and geometry.origin is not None:
                raise BadFile(_SEGMENTATION if file and is_segmentation(file) else _UNEVEN)
            known = geometry if geometry and geometry.spacing else None
            self._positions[row] = Position(known, self._reference(picture, file))
        return self._positions[row]

    def image(self, picture: RowPixels) -> Encoded:
        settings = Settings(self._encoding.quality, self.position(picture), picture.meaning)
        return Encoded(self._encoder.encode(picture.array, settings), self._encoder.suffix)

    def mask(self, picture: RowPixels) -> Encoded | None:
        if picture.mask is None:
            return None
        encoder, meaning = mask_encoder(self._encoding.format, picture.mask), guessed(picture.mask)
        encoder.check(picture.mask, meaning)
        settings = Settings(None, self.position(picture), meaning)
        return Encoded(encoder.encode(picture.mask, settings), encoder.suffix)

    def mask_alone(self, row: int) -> Encoded | None:
        """Give the mask of a row whose picture is kept as it is, and so is not decoded."""
        if (mask := self._masks[row]) is None or not mask.size:
            return None
        (mask,) = with_channels_last([_whole_numbers(mask)], self._batch.slice(row, 1))
        assert mask is not None
        return self.mask(RowPixels(row, mask, mask, guessed(mask)))

    def _mask(self, row: int, array: np.ndarray) -> np.ndarray | None:
        if (mask := self._masks[row]) is None or not mask.size:  # one of no objects has no channels
            return None
        mask = _whole_numbers(mask)
        if (fitted := fitted_mask(mask, array)) is None and self._encoding.format == "nifti":
            raise BadFile(
                f"its mask of shape {mask.shape} is not on its grid, {array.shape[:-1]}, so the mask's axes "
                "and place are unknown. Resize or transpose the mask to that grid"
            )
        return np.atleast_3d(mask) if fitted is None else fitted

    def _bits(self, row: int, array: np.ndarray) -> int | None:
        """Look up how many bits of each sample the source stores, since no column says."""
        file = self._source(row, is_needed=True) if array.dtype == np.uint16 else None
        return header.bits if file and (header := header_of(file)) else None

    def _source(self, row: int, is_needed: bool) -> File | None:
        if isinstance(data := self._cell(row, "bytes"), bytes):
            return held_file(data, self.paths[row])
        size = None if self._cell(row, "format") == "array" else self._cell(row, "file_bytes")
        paths = self._cell(row, "paths") if self._cell(row, PATH_CHANNELS) is not None else None
        if not (isinstance(paths, list) and isinstance(size, int)):
            return self._encoding.sources.open(self.paths[row], size, is_needed)
        # The size is that of all the channels' files, and the first gives the grid.
        files = [self._encoding.sources.open(path, None, is_needed) for path in paths]
        return files[0] if files and sum(file.size for file in files if file) == size else None

    def _nifti_source(self, picture: RowPixels) -> File | None:
        row, format = picture.row, self._format(picture.row)
        is_cell = self._cell(row, "format") == "array"
        if format not in ("tiff", *_MEDICAL) and (format or is_cell):
            return None
        if self._has_geometry and format != "nifti" and self._cell(row, "spacing") is not None:
            return None
        file = self._source(row, is_needed=not self._has_geometry)
        # Nothing records what an earlier read did to a cell, so it is placed only if it equals its file.
        return file if file and (not is_cell or holds(file, picture.array)) else None

    def _listed(self, row: int) -> Geometry:
        parts = (self._cell(row, name) for name in GEOMETRY)
        spacing, origin, direction = (tuple(map(float, part)) if np.ndim(part) else None for part in parts)
        return Geometry(spacing, origin, direction)

    def _planned(self, picture: RowPixels, file: File | None) -> Geometry | None:
        row, note = picture.row, grid_note(self._batch.schema)
        region, is_flipped = region_of(self._cell(row, "region")), self._cell(row, "flipped") is True
        header = header_of(file, bool(region)) if file else None
        if header and header.geometry and any(astuple(header.geometry)[:2]):
            if geometry := planned_geometry(note, header, picture.array.shape, region, is_flipped):
                return geometry
            raise BadFile(
                f"its shape, {picture.array.shape}, does not show where it lies in its source, so its "
                "geometry is unknown. Read with geometry=True"
            )
        if not header and self._format(row) in _MEDICAL:
            raise BadFile(
                "its geometry is unknown, since its source is out of reach or has changed. "
                "Read with geometry=True"
            )
        self.notes.note(_NO_GEOMETRY, self.paths[row])
        return None

    def _reference(self, picture: RowPixels, file: File | None) -> Reference:
        if self._format(picture.row) != "nifti":
            return Reference()
        if (reference := reference_of(file, picture.array) if file else None) is None:
            self.notes.note(_NO_SOURCE, self.paths[picture.row])
        return reference or UNKNOWN

    def _format(self, row: int) -> str | None:
        """Name the format of the row's first file, even if its pixels have been in a table since."""
        if (format := self._cell(row, "format")) not in (None, "array"):
            return format
        name = file_name(self.paths[row]).lower()
        return next((format for format, suffixes in _MEDICAL.items() if name.endswith(suffixes)), None)

    def _cell(self, row: int, name: str) -> Any:
        return values(self._batch.slice(row, 1), name)[0]


@dataclass(frozen=True)
class Run:
    images: Any
    folder: Folder
    encoding: Encoding
    threads: int | None
    advance: Callable[[int], object]
    notes: Notes = field(default_factory=Notes)

    def map(
        self, work: Callable[[pa.RecordBatch], tuple[Done, Notes]], columns: Sequence[str] | None
    ) -> Iterator[Done]:
        """Do `work` on a few rows at a time, in order: on threads here, or on a Dataset's cluster."""
        for done, notes in results.map_batches(self.images, work, self.threads, columns):
            self.notes.add(notes)
            self.advance(len(done) + notes.unsaved)
            yield done
