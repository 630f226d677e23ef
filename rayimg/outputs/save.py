"""Write each row as a file, in a folder for each label."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from rayimg import columns
from rayimg.errors import BadFile, Error, redact, warn
from rayimg.formats.header import Geometry
from rayimg.options import one_of, whole_number
from rayimg.outputs.cells import PIXEL_COLUMNS, pixels, texts, values
from rayimg.outputs.encoders import ENCODERS
from rayimg.outputs.folder import Folder
from rayimg.outputs.naming import saved_name
from rayimg.table import results
from rayimg.table.schema import GEOMETRY

_COLUMNS = (*PIXEL_COLUMNS, *GEOMETRY, "path", "label", "error")
_SCHEMA = pa.schema({"path": pa.string(), "label": pa.string(), "source": pa.string(), "written": pa.bool_()})
_REMOTE_THREADS = 16  # they mostly wait


def save(
    images: Any,
    folder: str | os.PathLike[str],
    format: Literal["png", "jpeg", "webp", "tiff", "nifti"] = "png",
    *,
    quality: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> pa.Table:
    """Write each row as <folder>/<label>/<stem>-<digest of its pixels>.<suffix>, skipping files that exist.

    Pixels that the format cannot hold are an error. `quality`, 1 to 100, is 95 for JPEG; WebP is lossless
    without it. Returns a row for each file: its `path`, `label` and `source`, and whether it was `written`.
    """
    one_of(*ENCODERS)("format", format)
    if quality is not None and (whole_number("quality", quality) > 100 or format not in ("jpeg", "webp")):
        raise Error(f'quality is 1 to 100, for format="jpeg" or "webp". Got {quality} for {format}.')
    present = results.column_names(images)
    if present is not None and "bytes" not in present:
        results.require_columns(images, ["image"], "rayimg.save")
    if format == "nifti" and present and not set(GEOMETRY) <= set(present):
        warn("These rows have no geometry, so the NIfTI files get none. Read with geometry=True.")
    saver = _Saver(Folder(folder, storage_options), format, quality)
    ledger = _Ledger(saver.folder, ENCODERS[format].suffix)
    threads = threads or (None if saver.folder.is_local else _REMOTE_THREADS)
    with saver.folder.in_use(), results.progress(images, progress) as advance:
        for outcomes in results.map_batches(images, saver, threads, _COLUMNS):
            ledger.add(outcomes)
            advance(len(outcomes))
    return ledger.finish()


class _Outcome(NamedTuple):
    source: str | None
    label: str | None
    name: str | None = None  # with no suffix; None for a row with no pixels
    written: bool = False
    data: bytes | None = None  # from a worker that cannot see the folder
    error: str | None = None


@dataclass(frozen=True)
class _Saver:
    """Runs on threads here, or on the cluster."""

    folder: Folder
    format: str
    quality: int | None

    def __call__(self, batch: pa.RecordBatch) -> list[_Outcome]:
        is_visible = self.folder.is_visible()
        places = zip(*(values(batch, name) for name in GEOMETRY), strict=True)
        rows = zip(texts(batch, "path"), texts(batch, "label"), pixels(batch), places, strict=True)
        outcomes = []
        for path, label, (array, error), place in rows:
            try:
                outcome = _Outcome(path, label, error=error)
                outcomes.append(outcome if array is None else self._save(outcome, array, place, is_visible))
            except BadFile as refusal:
                raise Error(f"{redact(path or 'A row')}: {refusal}.") from None
        return outcomes

    def _save(self, row: _Outcome, array: np.ndarray, place: tuple, is_visible: bool) -> _Outcome:
        encoder = ENCODERS[self.format]
        encoder.check(array)
        geometry = _geometry(*place) if self.format == "nifti" else None
        details = self.quality, geometry and (geometry.spacing, geometry.origin, geometry.direction)
        name = saved_name(row.source, row.label, array, details)
        if is_visible and self.folder.has(name + encoder.suffix):
            return row._replace(name=name)
        data = encoder.encode(array, self.quality, geometry)
        if not is_visible:
            return row._replace(name=name, data=data)
        self.folder.write(name + encoder.suffix, data)
        return row._replace(name=name, written=True)


def _geometry(*parts: Any) -> Geometry | None:
    spacing, origin, direction = (tuple(map(float, part)) if np.ndim(part) else None for part in parts)
    if spacing is None and origin is not None:
        raise BadFile("NIfTI cannot hold its uneven slice gaps. Read with resample=(x, y, z)")
    return (spacing and Geometry(spacing, origin, direction)) or None


class _Ledger:
    """Sees every row's outcome in this process, so it can give repeated rows files of their own."""

    def __init__(self, folder: Folder, suffix: str) -> None:
        self._folder, self._suffix = folder, suffix
        self._uses: Counter[str] = Counter()
        self._batches: list[pa.RecordBatch] = []
        self._missed, self._example = 0, ""

    def add(self, outcomes: list[_Outcome]) -> None:
        saved = [row for row in outcomes if row.name]
        if len(saved) < len(outcomes) and not self._missed:
            row = next(row for row in outcomes if not row.name)
            self._example = f"{redact(row.source or 'a row')}: {row.error}".rstrip(".")
        self._missed += len(outcomes) - len(saved)
        settled = list(map(self._settle, saved))
        arrays = [
            columns.strings([self._folder.path(name) for name, _ in settled]),
            columns.strings([row.label for row in saved]),
            columns.strings([row.source for row in saved]),
            columns.numbers([written for _, written in settled], np.uint8).cast(pa.bool_()),
        ]
        self._batches.append(pa.RecordBatch.from_arrays(arrays, schema=_SCHEMA))

    def finish(self) -> pa.Table:
        if self._missed:
            rows = (
                "1 row with no pixels was"
                if self._missed == 1
                else f"{self._missed:,} rows with no pixels were"
            )
            warn(f"{rows} not saved, such as {self._example}.")
        return pa.Table.from_batches(self._batches, _SCHEMA)

    def _settle(self, row: _Outcome) -> tuple[str, bool]:
        """The row's file, and whether this run wrote it."""
        first = f"{row.name}{self._suffix}"
        self._uses[first] += 1
        name = first if self._uses[first] == 1 else f"{row.name}-{self._uses[first]}{self._suffix}"
        if name == first and row.data is None:
            return name, row.written
        if self._folder.has(name):
            return name, False
        self._folder.write(name, row.data or self._folder.read(first))
        return name, True
