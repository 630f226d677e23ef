"""A file for each row, named after its pixels, so that workers can write without asking each other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rayimg.results.cells import texts, values
from rayimg.saving.encoders import ENCODERS, mask_encoder
from rayimg.saving.encoding import COLUMNS, Encoding, Notes, Picture, Rows, blaming
from rayimg.saving.folder import Folder
from rayimg.saving.naming import saved_name
from rayimg.saving.run import Run
from rayimg.sources.listing.companions import MARK
from rayimg.table import columns

_TEXT = pa.string()
_SCHEMA = pa.schema(
    {"path": _TEXT, "label": _TEXT, "source": _TEXT, "written": pa.bool_(), "mask_path": _TEXT}
)


class Saved(NamedTuple):
    names: list[str]  # of the picture's file, then of any mask's
    written: bool  # by this run


def save_files(run: Run) -> pa.Table:
    ledger = _Ledger(run.folder)
    done: Iterator[list[_Outcome]] = run.map(_Saver(run.folder, run.encoding), COLUMNS)
    return as_table([listed(run.folder, rows, list(map(ledger.settle, rows))) for rows in done])


def listed(folder: Folder, rows: Sequence[Any], files: Sequence[Saved]) -> pa.RecordBatch:
    arrays = [
        columns.strings([folder.path(names[0]) for names, _ in files]),
        columns.strings([row.label for row in rows]),
        columns.strings([row.source for row in rows]),
        columns.numbers([written for _, written in files], np.uint8).cast(pa.bool_()),
        columns.strings([folder.path(names[1]) if names[1:] else None for names, _ in files]),
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=_SCHEMA)


def as_table(batches: list[pa.RecordBatch], expects_masks: bool = False) -> pa.Table:
    table = pa.Table.from_batches(batches, _SCHEMA)
    has_masks = expects_masks or table["mask_path"].null_count < len(table)
    return table if has_masks else table.drop_columns("mask_path")


class _Outcome(NamedTuple):
    source: str | None
    label: str | None
    stem: str
    files: dict[str, bytes | None]  # by suffix, with the bytes from a worker that cannot see the folder
    written: bool


@dataclass(frozen=True)
class _Saver:
    """Runs on threads here, or on the cluster."""

    folder: Folder
    encoding: Encoding

    def __call__(self, batch: pa.RecordBatch) -> tuple[list[_Outcome], Notes]:
        is_visible = self.folder.is_visible()
        rows, labels, regions = Rows(batch, self.encoding), texts(batch, "label"), values(batch, "region")
        outcomes = []
        for picture in rows.pictures():
            row = picture.row
            with blaming(path := rows.paths[row]):
                place = rows.placement(picture).geometry
                details = self.encoding.quality, place and (place.spacing, place.origin, place.direction)
                stem = saved_name(path, labels[row], picture.array, details, regions[row], picture.mask)
                files, written = self._save(rows, picture, stem, is_visible)
            outcomes.append(_Outcome(path, labels[row], stem, files, written))
        return outcomes, rows.notes

    def _save(
        self, rows: Rows, picture: Picture, stem: str, is_visible: bool
    ) -> tuple[dict[str, bytes | None], bool]:
        encoders: dict[str, Any] = {ENCODERS[self.encoding.format].suffix: rows.image}
        if picture.mask is not None:
            encoders[MARK + mask_encoder(self.encoding.format, picture.mask).suffix] = rows.mask
        if not is_visible:
            return {suffix: encode(picture).data for suffix, encode in encoders.items()}, False
        missing = [suffix for suffix in encoders if not self.folder.has(stem + suffix)]
        for suffix in missing:
            self.folder.write(stem + suffix, encoders[suffix](picture).data)
        return dict.fromkeys(encoders), bool(missing)


class _Ledger:
    """Sees every row's outcome in this process, so it can give repeated rows files of their own."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._uses: Counter[str] = Counter()

    def settle(self, row: _Outcome) -> Saved:
        self._uses[row.stem] += 1
        uses = self._uses[row.stem]
        stem = row.stem if uses == 1 else f"{row.stem}-{uses}"
        written = row.written and uses == 1
        for suffix, data in row.files.items():
            if (data or uses > 1) and not self._folder.has(stem + suffix):
                self._folder.write(stem + suffix, data or self._folder.read(row.stem + suffix))
                written = True
        return Saved([stem + suffix for suffix in row.files], written)
