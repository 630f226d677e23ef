"""A file for each row, named after its pixels, so that workers can write without asking each other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rayimg import columns
from rayimg.outputs.cells import texts, values
from rayimg.outputs.encoders import ENCODERS
from rayimg.outputs.encoding import COLUMNS, Encoding, Notes, Rows, blaming
from rayimg.outputs.folder import Folder
from rayimg.outputs.naming import saved_name
from rayimg.outputs.run import Run

SCHEMA = pa.schema({"path": pa.string(), "label": pa.string(), "source": pa.string(), "written": pa.bool_()})


def save_files(run: Run) -> pa.Table:
    ledger = _Ledger(run.folder, ENCODERS[run.encoding.format].suffix)
    done: Iterator[list[_Outcome]] = run.map(_Saver(run.folder, run.encoding), (*COLUMNS, "region"))
    batches = [listed(run.folder, rows, list(map(ledger.settle, rows))) for rows in done]
    return pa.Table.from_batches(batches, SCHEMA)


def listed(folder: Folder, rows: Sequence[Any], files: Sequence[tuple[str, bool]]) -> pa.RecordBatch:
    """The result for `rows`, given each one's file and whether this run wrote it."""
    arrays = [
        columns.strings([folder.path(name) for name, _ in files]),
        columns.strings([row.label for row in rows]),
        columns.strings([row.source for row in rows]),
        columns.numbers([written for _, written in files], np.uint8).cast(pa.bool_()),
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=SCHEMA)


class _Outcome(NamedTuple):
    source: str | None
    label: str | None
    name: str  # with no suffix
    written: bool = False
    data: bytes | None = None  # from a worker that cannot see the folder


@dataclass(frozen=True)
class _Saver:
    """Runs on threads here, or on the cluster."""

    folder: Folder
    encoding: Encoding

    def __call__(self, batch: pa.RecordBatch) -> tuple[list[_Outcome], Notes]:
        is_visible, encoder = self.folder.is_visible(), ENCODERS[self.encoding.format]
        rows, labels, regions = Rows(batch, self.encoding), texts(batch, "label"), values(batch, "region")
        outcomes = []
        for index, array in rows.pictures():
            with blaming(path := rows.paths[index]):
                encoder.check(array)
                place = rows.geometry(index, array)
                details = self.encoding.quality, place and (place.spacing, place.origin, place.direction)
                name = saved_name(path, labels[index], array, details, regions[index])
                outcome = _Outcome(path, labels[index], name)
                if not is_visible:
                    outcome = outcome._replace(data=rows.image(index, array).data)
                elif not self.folder.has(name + encoder.suffix):
                    self.folder.write(name + encoder.suffix, rows.image(index, array).data)
                    outcome = outcome._replace(written=True)
            outcomes.append(outcome)
        return outcomes, rows.notes


class _Ledger:
    """Sees every row's outcome in this process, so it can give repeated rows files of their own."""

    def __init__(self, folder: Folder, suffix: str) -> None:
        self._folder, self._suffix = folder, suffix
        self._uses: Counter[str] = Counter()

    def settle(self, row: _Outcome) -> tuple[str, bool]:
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
