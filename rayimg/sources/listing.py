"""The files of a job, held in Arrow columns so that millions stay small and travel cheaply."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rayimg import columns

_FLUSH_ROWS = 1 << 15


class Entry(NamedTuple):
    """Where one file's bytes are. A plain local file needs only `path`."""

    path: str  # as the table shows it
    location: str | None = None  # what to fetch, credentials and all; for a member, its archive
    size: int | None = None
    member: str | None = None
    method: int | None = None  # how a member is packed
    offset: int | None = None
    packed_size: int | None = None
    crc: int | None = None
    fault: str | None = None  # why it cannot be read, where listing found out
    data: bytes | None = None  # a member's packed bytes, where listing had to read them anyway


def _locations(values: Sequence[str | None]) -> pa.Array:
    return columns.binaries([None if value is None else os.fsencode(value) for value in values])


_BUILDERS: dict[str, Any] = dict.fromkeys(Entry._fields, columns.numbers) | {
    "path": columns.strings,
    "location": _locations,
    "member": columns.strings,
    "fault": columns.strings,
    "data": columns.binaries,
}


def entry_table(entries: Sequence[str | Entry]) -> pa.Table:
    """A column for each field that any entry uses. A string stands for a plain local file."""
    try:
        if not (joined := "".join(entries)).isascii():  # type: ignore[arg-type]
            joined.encode()
        return pa.Table.from_arrays([columns.strings(entries)], ["path"])
    except (TypeError, UnicodeError):
        fields = zip(*(_local(entry) if isinstance(entry, str) else entry for entry in entries), strict=True)
    used = {name: values for name, values in zip(Entry._fields, fields, strict=True) if _any_set(values)}
    return pa.Table.from_arrays([_BUILDERS[name](values) for name, values in used.items()], list(used))


def _any_set(values: Sequence[object]) -> bool:
    return values.count(None) < len(values)


def _local(path: str) -> Entry:
    return Entry(path, None if columns.printable(path) == path else path)


def entries_of(table: pa.Table) -> list[Entry]:
    fields: list[Iterable[Any]] = [
        table[name].to_pylist() if name in table.column_names else repeat(None) for name in Entry._fields
    ]
    if "location" in table.column_names:
        decoded = {value: value and os.fsdecode(value) for value in set(fields[1])}
        fields[1] = map(decoded.get, fields[1])
    return list(map(Entry._make, zip(*fields, strict=False)))


class EntryCollector:
    """Gathers entries, moving them out of Python objects every so often."""

    def __init__(self) -> None:
        self._tables: list[pa.Table] = []
        self._waiting: list[str | Entry] = []

    def add(self, entries: Sequence[str | Entry]) -> None:
        self._waiting += entries
        if len(self._waiting) >= _FLUSH_ROWS:
            self._flush()

    def _flush(self) -> None:
        self._tables.append(entry_table(self._waiting))
        self._waiting = []

    def table(self) -> pa.Table:
        self._flush()
        return pa.concat_tables(self._tables, promote_options="default")


@dataclass(frozen=True)
class Listing:
    """`rows` has `id`, `label`, `label_id` and the fields of `Entry`.

    Where a row is a series, it has `path` and, in place of the other fields, `slices`: a list of entries.
    """

    rows: pa.Table
    carried: pa.Table | None = None  # a source table's own columns, row for row
    classes: tuple[str, ...] = ()
    source: str = ""  # for messages

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def has_series(self) -> bool:
        return "slices" in self.rows.column_names

    def files(self) -> pa.Table:
        """The entry of every file, with the slices of each series in a run."""
        if not self.has_series:
            return self.rows.drop_columns(["id", "label", "label_id"])
        return pa.Table.from_struct_array(self.rows["slices"].combine_chunks().flatten())

    def take(self, indices: np.ndarray | Sequence[int]) -> Listing:
        chosen = columns.numbers(indices)
        carried = None if self.carried is None else self.carried.take(chosen)
        return replace(self, rows=self.rows.take(chosen), carried=carried)

    def cut(self, start: int, stop: int) -> Listing:
        """A copy of some rows. A mere slice would pickle with all the others."""
        carried = None if self.carried is None else self.carried.slice(start, stop - start)
        part = Listing(self.rows.slice(start, stop - start), carried, source=self.source)
        return part.take(np.arange(len(part)))

    def shuffled(self, seed: int) -> Listing:
        # RandomState, unlike Generator, promises the same numbers in every NumPy release.
        return self.take(np.random.RandomState(np.random.PCG64(seed)).permutation(len(self)))

    def grouped(self, groups: Sequence[Sequence[int]]) -> Listing:
        """A row for each group of rows. It has its first member's path, and the earliest listed one's id."""
        members = self.take([index for group in groups for index in group]).files()
        starts = columns.numbers(columns.offsets(list(map(len, groups))))
        slices = pa.LargeListArray.from_arrays(starts, members.to_struct_array().combine_chunks())
        earliest = self.take([min(group) for group in groups])
        rows = earliest.rows.select(["id", "label", "label_id"]).append_column("slices", slices)
        paths = self.rows["path"].take(columns.numbers([group[0] for group in groups]))
        return replace(earliest, rows=rows.append_column("path", paths))
