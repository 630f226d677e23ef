"""A file for each row, named from its columns. Names may clash, so this process grants each one first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rayimg.errors import Error, NotAnImage, as_bad_file, redact
from rayimg.formats.codec import CodecSpec
from rayimg.formats.header import Geometry
from rayimg.results.cells import decoded, public, texts, values
from rayimg.saving.encoding import COLUMNS, Encoding, Notes, Rows, blaming
from rayimg.saving.files import Saved, as_table, listed
from rayimg.saving.folder import Folder
from rayimg.saving.naming import Template
from rayimg.saving.run import Run
from rayimg.sources.listing.companions import MARK
from rayimg.table.image import has_masks
from rayimg.threads import Pool


class _Row(NamedTuple):
    source: str | None
    label: str | None
    files: list[tuple[str, bytes]]  # the picture's name and bytes, then any mask's


def save_named(run: Run, name: Template, mask_name: Template | None) -> pa.Table:
    wanted = [*COLUMNS, *name.columns, *(mask_name.columns if mask_name else [])]
    encoded = run.map(_Namer(run.encoding, name, mask_name), list(dict.fromkeys(wanted)))
    with Pool(run.threads) as pool:
        batches = list(pool.map(partial(_write, run.folder), _granted(encoded, run.folder)))
    return as_table(batches, mask_name is not None)


@dataclass(frozen=True)
class _Namer:
    """Runs on threads here, or on the cluster."""

    encoding: Encoding
    name: Template
    mask_name: Template | None

    def __call__(self, batch: pa.RecordBatch) -> tuple[list[_Row], Notes]:
        if self.mask_name and not has_masks(batch) and batch["mask"].null_count < len(batch):
            raise Error(f"mask_name needs pixels in `mask`, not {batch['mask'].type}. Read with masks=.")
        rows, labels = Rows(batch, self.encoding), texts(batch, "label")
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
        return named, rows.notes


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
    files = []
    for row in rows:
        missing = [(name, data) for name, data in row.files if not _is_there(folder, name, data, row.source)]
        for name, data in missing:
            folder.write(name, data)
        files.append(Saved([name for name, _ in row.files], bool(missing)))
    return listed(folder, rows, files)


def _is_there(folder: Folder, name: str, data: bytes, source: str | None) -> bool:
    if not folder.has(name):
        return False
    found = folder.read(name)
    if found == data or _show_the_same(name, found, data):
        return True
    raise Error(
        f"{redact(folder.path(name))} already exists, with other pixels or geometry than "
        f"{redact(source or 'its row')}. Delete it, or save under another name or folder."
    )


def _show_the_same(name: str, found: bytes, data: bytes) -> bool:
    """Another program, or another version of a library, packs the same pixels into other bytes."""
    try:
        (old, old_place), (new, new_place) = _decoded(name, found), _decoded(name, data)
    except NotAnImage:
        return False
    except Exception as error:
        as_bad_file(error)  # raises shortages and our own bugs
        return False
    if old.dtype != new.dtype or not np.array_equal(old, new, equal_nan=old.dtype.kind == "f"):
        return False
    if not name.endswith(".nii.gz"):
        return True
    return len(old_place) == len(new_place) and np.allclose(old_place, new_place, atol=1e-4)


def _decoded(name: str, data: bytes) -> tuple[np.ndarray, list[float]]:
    header, array = decoded(name, data, CodecSpec(geometry=True))
    place = header.geometry or Geometry(None, None, None)
    return array, [*(place.spacing or ()), *(place.origin or ()), *(place.direction or ())]
