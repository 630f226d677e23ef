"""Write a file for each row.

Workers write them wherever they see the folder. Names from columns may clash, so this process checks each.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rayimg.errors import Error, redact
from rayimg.formats.codec import CodecSpec, read_picture, unless_bad
from rayimg.formats.file import File
from rayimg.formats.header import Geometry
from rayimg.results.cells import public, texts, values
from rayimg.results.folder import Folder
from rayimg.results.rows import is_dataset
from rayimg.saving.encoders import ENCODERS, mask_encoder
from rayimg.saving.encoding import COLUMNS, BatchEncoder, Encoding, Notes, RowPixels, Run, blaming
from rayimg.saving.naming import Template, saved_name
from rayimg.sources.listing.walk import MARK
from rayimg.table import columns
from rayimg.table.arrays import has_masks
from rayimg.threads import Pool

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
    """Names a batch's files after their pixels and writes them, on threads here or on the cluster."""

    folder: Folder
    encoding: Encoding

    def __call__(self, batch: pa.RecordBatch) -> tuple[list[_Outcome], Notes]:
        is_visible = self.folder.is_visible()
        rows, labels, regions = (
            BatchEncoder(batch, self.encoding),
            texts(batch, "label"),
            values(batch, "region"),
        )
        outcomes = []
        for picture in rows.pictures():
            row = picture.row
            with blaming(path := rows.paths[row]):
                place = rows.position(picture).geometry
                details = self.encoding.quality, place and (place.spacing, place.origin, place.direction)
                stem = saved_name(path, labels[row], picture.array, details, regions[row], picture.mask)
                files, written = self._save(rows, picture, stem, is_visible)
            outcomes.append(_Outcome(path, labels[row], stem, files, written))
        return outcomes, rows.notes

    def _save(
        self, rows: BatchEncoder, picture: RowPixels, stem: str, is_visible: bool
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


class _Row(NamedTuple):
    source: str | None
    label: str | None
    files: list[tuple[str, bytes]]  # the picture's name and bytes, then any mask's
    written: bool | None = None  # if a worker has seen to them; their bytes are then empty


def save_named(run: Run, name: Template, mask_name: Template | None) -> pa.Table:
    wanted = [*COLUMNS, *name.columns, *(mask_name.columns if mask_name else [])]
    namer = _Namer(run.encoding, name, mask_name, run.folder if is_dataset(run.images) else None)
    encoded = run.map(namer, list(dict.fromkeys(wanted)))
    with Pool(run.threads) as pool:
        batches = list(pool.map(partial(_write, run.folder), _granted(encoded, run.folder)))
    return as_table(batches, mask_name is not None)


@dataclass(frozen=True)
class _Namer:
    """Encodes a batch and fills in its names, on threads here or on the cluster."""

    encoding: Encoding
    name: Template
    mask_name: Template | None
    folder: Folder | None  # if it runs on the cluster

    def __call__(self, batch: pa.RecordBatch) -> tuple[list[_Row], Notes]:
        if self.mask_name and not has_masks(batch) and batch["mask"].null_count < len(batch):
            raise Error(f"mask_name needs pixels in `mask`, not {batch['mask'].type}. Read with masks=.")
        rows, labels = BatchEncoder(batch, self.encoding), texts(batch, "label")
        used = {"path", *self.name.columns, *(self.mask_name.columns if self.mask_name else ())}
        fields = public(batch.select([name for name in batch.schema.names if name in used]))
        cells = {name: values(fields, name) for name in fields.schema.names}
        named = []
        for picture in rows.pictures():
            index = picture.row
            row = {name: column[index] for name, column in cells.items()}
            with blaming(rows.paths[index]):
                image, stem = rows.image(picture), self.name.fill(row)
                files = [(stem + image.suffix, image.data)]
                if mask := rows.mask(picture):
                    stem = self.mask_name.fill(row) if self.mask_name else stem + MARK
                    files.append((stem + mask.suffix, mask.data))
            named.append(_Row(rows.paths[index], labels[index], files))
        if self.folder and self.folder.is_visible():
            named = [_written_if_free(self.folder, row) for row in next(_granted([named], self.folder))]
        return named, rows.notes


def _written_if_free(folder: Folder, row: _Row) -> _Row:
    """Leave a row whose name is taken to the driver, which knows whether another row has taken it."""
    try:
        return row._replace(written=_write_row(folder, row), files=[(name, b"") for name, _ in row.files])
    except NameTaken:
        return row


class NameTaken(Error):
    """A file of that name holds another picture."""


def _granted(batches: Iterable[list[_Row]], folder: Folder) -> Iterator[list[_Row]]:
    owners: dict[str, str | None] = {}
    for rows in batches:
        for row in rows:
            for name, _ in row.files:
                if name in owners:
                    first, second = (redact(source or "a row") for source in (owners[name], row.source))
                    raise Error(
                        f"{first} and {second} would have the same name, {redact(folder.path(name))}. "
                        "Add a column that tells them apart, such as {id}, or {region} for tiles."
                    )
                owners[name] = row.source
        yield rows


def _write(folder: Folder, rows: list[_Row]) -> pa.RecordBatch:
    return listed(
        folder, rows, [Saved([name for name, _ in row.files], _write_row(folder, row)) for row in rows]
    )


def _write_row(folder: Folder, row: _Row) -> bool:
    if row.written is not None:
        return row.written
    missing = [(name, data) for name, data in row.files if not _is_there(folder, name, data, row.source)]
    for name, data in missing:
        folder.write(name, data)
    return bool(missing)


def _is_there(folder: Folder, name: str, data: bytes, source: str | None) -> bool:
    if not folder.has(name):
        return False
    found = folder.read(name)
    if found == data or _show_the_same(name, found, data):
        return True
    raise NameTaken(
        f"{redact(folder.path(name))} already exists, with other pixels or geometry than "
        f"{redact(source or 'its row')}. Delete it, or save under another name or folder. If two rows have "
        "the same name, add a column that tells them apart, such as {id}."
    )


def _show_the_same(name: str, found: bytes, data: bytes) -> bool:
    """Compare the pixels, since another program or library packs the same ones into other bytes."""
    with unless_bad():
        (old, old_place), (new, new_place) = _decoded(name, found), _decoded(name, data)
        is_placed_alike = len(old_place) == len(new_place) and np.allclose(old_place, new_place, atol=1e-4)
        are_equal = old.dtype == new.dtype and np.array_equal(old, new, equal_nan=old.dtype.kind == "f")
        return are_equal and (is_placed_alike or not name.endswith(".nii.gz"))
    return False


def _decoded(name: str, data: bytes) -> tuple[np.ndarray, list[float]]:
    header, array = read_picture(File(name, data, len(data)), CodecSpec(geometry=True))
    place = header.geometry or Geometry(None, None, None)
    return array, [*(place.spacing or ()), *(place.origin or ()), *(place.direction or ())]
