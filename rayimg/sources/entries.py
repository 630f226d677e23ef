"""Where files' bytes are, held in Arrow columns so that millions stay small and travel cheaply."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import BadFile, Unusable
from rayimg.sources import names
from rayimg.sources.tables.cells import Cells
from rayimg.table import columns


class Packing(IntEnum):
    """How a file's bytes are stored at its location."""

    FILE = 0
    TAR = 1
    COMPRESSED_TAR = 2
    ZIP = 3
    # A table's cell. `offset` is its row in `group`, or in the whole column of a table in memory.
    ROW = 4  # of a Parquet or Arrow file, reached by reading its group from the start
    MAPPED_ROW = 5  # of an Arrow file that can be mapped
    CELL = 6  # of the column that `Entries.held` has under its `version`


# For code that runs for each file: Python 3.11 is slow to look an enum's member up.
FILE, TAR, COMPRESSED_TAR, ZIP = Packing.FILE, Packing.TAR, Packing.COMPRESSED_TAR, Packing.ZIP


class Entry(NamedTuple):
    """Where one file's bytes are. A plain local file needs only `path`."""

    path: str  # as the table shows it
    location: str = ""  # what to fetch, credentials and all, if not `path`; for a member, its archive
    size: int | None = None
    member: str = ""
    packing: Packing = Packing.FILE
    version: int = 0  # of a member's archive, when it was indexed
    offset: int = 0
    packed_size: int = 0
    zip_method: int = 0
    crc: int = 0  # of a ZIP member's content, or of a tar member's header
    fault: str | None = None  # why it cannot be read, where listing found out
    data: bytes | None = None  # a member's packed bytes, where they have been read already
    pieces: bytes | None = None  # of a sparse tar member: `TarMember.pieces` as little-endian int64
    unlisted: int = 0  # files just before it, such as a shard's sidecars, that have ids but no entries
    repeat: int = 0  # where names repeat in an archive: which of its name it is, from 1
    sample: int = 0  # and which of the samples with its key it belongs to, from 1
    named: int = 0  # 1 if the user gave its own name, and not a folder, archive or pattern
    damaged: int = 0  # 1 if `fault` is damage, and not a limit, an absence or a server's failure
    group: int = 0  # a cell's row group or record batch
    column: str = ""
    root: str = ""  # where a path starts from that a cell has in place of its bytes

    def failed(self, fault: BadFile | str) -> Entry:
        return self._replace(fault=str(fault), damaged=int(not isinstance(fault, Unusable | str)))

    def error(self) -> BadFile:
        """Its `fault`, as the exception that says whether the file is damaged."""
        return (BadFile if self.damaged else Unusable)(self.fault)


FileEntry = Failure = Entry


SCHEMA = pa.schema(
    dict.fromkeys(Entry._fields, pa.int64())
    | dict.fromkeys(("path", "member", "fault", "column", "root"), pa.string())
    | dict.fromkeys(("location", "data", "pieces"), pa.large_binary())
)


@dataclass(frozen=True)
class Entries:
    """A column that no entry uses is left out, and a null stands for the field's default."""

    _table: pa.Table
    held: Mapping[int, Cells] = field(default_factory=dict)  # shared, so that `take` copies no picture

    def __reduce__(self) -> tuple[type[Entries], tuple[pa.Table, dict[int, Cells]]]:
        """Travel with only those cells that the entries refer to."""
        if not self.held:
            return Entries, (self._table, {})
        keys, rows, held = self.numbers("version").copy(), self.numbers("offset").copy(), {}
        is_held = self.packed_as(Packing.CELL)
        for key in np.unique(keys[is_held]).tolist():
            places, new_key = np.flatnonzero(is_held & (keys == key)), secrets.randbits(63)
            used, rows[places] = np.unique(rows[places], return_inverse=True)
            keys[places], held[new_key] = new_key, self.held[key].take(used)
        table = self._table.drop_columns(["version", "offset"])
        table = table.append_column("version", columns.numbers(keys))
        return Entries, (table.append_column("offset", columns.numbers(rows)), held)

    @classmethod
    def of(cls, entries: Sequence[str | Entry]) -> Entries:
        """A string stands for a plain local file."""
        try:
            "".join(entries).encode()  # type: ignore[arg-type]
        except (TypeError, UnicodeError):
            rows = (entry_at(entry) if isinstance(entry, str) else entry for entry in entries)
            fields = zip(Entry._fields, zip(*rows, strict=True), strict=True)
            used = {name: _column(name, values) for name, values in fields if _is_used(name, values)}
            return cls(pa.Table.from_arrays(list(used.values()), list(used)))
        return cls.of_paths(columns.strings(entries))

    @classmethod
    def failures(cls, faults: Iterable[str | BadFile]) -> Entries:
        """Make a nameless entry for each fault. A text is a cause that is not damage."""
        return cls.of([Entry("").failed(Unusable(one) if isinstance(one, str) else one) for one in faults])

    @classmethod
    def of_paths(cls, paths: pa.Array, are_urls: bool = False) -> Entries:
        arrays = [paths, paths.cast(pa.large_binary())] if are_urls else [paths]
        return cls(pa.Table.from_arrays(arrays, Entry._fields[: len(arrays)]))

    @classmethod
    def alike(cls, paths: pa.Array, **fields: np.ndarray | int | str | None) -> Entries:
        """Each field is one value for all the entries, or an array with a number for each."""
        arrays = {"path": paths}
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                arrays[name] = columns.numbers(value)
            elif value is not None:
                arrays[name] = pa.repeat(_column(name, [value])[0], len(paths))
        return cls(pa.Table.from_arrays(list(arrays.values()), list(arrays)))

    @classmethod
    def of_cells(
        cls, column: pa.ChunkedArray, rows: np.ndarray, paths: pa.Array, sizes: np.ndarray
    ) -> Entries:
        """An entry for each of `rows` of a column in memory."""
        key = secrets.randbits(63)
        entries = cls.alike(paths, size=sizes, packing=Packing.CELL, version=key, offset=rows)
        return cls(entries._table, {key: Cells(column)})

    @classmethod
    def concat(cls, parts: Iterable[Entries]) -> Entries:
        if not (parts := [part for part in parts if len(part)]):
            return cls.of([])
        table = pa.concat_tables([part._table for part in parts], promote_options="default")
        return cls(table, {key: cells for part in parts for key, cells in part.held.items()})

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[Entry]:
        for batch in self._table.to_batches(4096):
            used = dict(zip(batch.schema.names, batch.columns, strict=True))
            fields = (_values(name, used.get(name)) for name in Entry._fields)
            yield from map(Entry._make, zip(*fields, strict=False))

    @property
    def paths(self) -> pa.ChunkedArray:
        return self._table["path"]

    @property
    def are_local_files(self) -> bool:
        """Whether `paths` is all that it takes to open them."""
        return self._table.num_columns == 1 + self._has("named")

    def named(self) -> np.ndarray:
        """For each entry, whether the user gave its own name. It must then give a row, sound or bad."""
        return self.numbers("named") > 0

    def as_named(self) -> Entries:
        return Entries(self._table.append_column("named", columns.numbers(np.ones(len(self), np.int64))))

    @property
    def has_cells(self) -> bool:
        return self._has("packing") and (pc.max(self._table["packing"]).as_py() or 0) >= Packing.ROW

    @property
    def are_cells(self) -> np.ndarray:
        return self.numbers("packing") >= Packing.ROW

    @property
    def are_files(self) -> np.ndarray:
        """Mark the entries that are whole files, on a disk or a server."""
        return self.packed_as(Packing.FILE) & ~self.having("fault")

    @property
    def are_held_cells(self) -> np.ndarray:
        """Mark the cells of a table that is in memory."""
        return self.packed_as(Packing.CELL)

    @property
    def are_in_memory(self) -> np.ndarray:
        """Mark the entries that carry their bytes, so that nothing is fetched for them."""
        return self.having("data") | self.are_held_cells

    @property
    def are_grouped(self) -> np.ndarray:
        """Mark the cells that can be reached only by reading their row group from its start."""
        return self.packed_as(Packing.ROW)

    def by_archive(self) -> Iterator[tuple[str, np.ndarray, pa.Array]]:
        """Give each archive's location, with the places and names of its members."""
        if len(rows := np.flatnonzero(self.having("member"))):
            locations, members = self._locations(), columns.joined(self.column("member"))
            for places in columns.places_by_key(self.location_numbers()[rows]):
                group = rows[places]
                yield os.fsdecode(locations[group[0]].as_py()), group, members.take(columns.numbers(group))

    @property
    def has_urls(self) -> bool:
        return self._has("location") and bool(
            pc.any(pc.match_substring(self._table["location"], "://")).as_py()
        )

    def take(self, indices: np.ndarray) -> Entries:
        """A compact copy. A slice would be pickled with all the other rows."""
        return Entries(columns.take(self._table, indices), self.held)

    def slice(self, start: int, stop: int) -> Entries:
        return Entries(self._table.slice(start, stop - start), self.held)

    def sizes(self) -> np.ndarray:
        """NaN where the listing did not tell."""
        sizes = np.full(len(self), np.nan)
        if self._has("size") and len(known := self._table["size"].drop_null()):
            sizes[self.having("size")] = np.from_dlpack(known.combine_chunks())
        return sizes

    def locations(self) -> list[str]:
        """Each distinct file or archive that must be fetched."""
        return [os.fsdecode(location) for location in self._locations().unique().to_pylist()]

    def location_numbers(self) -> np.ndarray:
        """For each entry, a number that it shares with those of the same location."""
        locations = self._locations()
        return np.from_dlpack(columns.joined(pc.index_in(locations, locations.unique()).cast(pa.int64())))

    def _locations(self) -> pa.ChunkedArray:
        paths = self.paths.cast(pa.large_binary())
        return pc.coalesce(self._table["location"], paths) if self._has("location") else paths

    def numbers(self, field: str) -> np.ndarray:
        """0 where the field is not set."""
        if not (self._has(field) and len(self)):
            return np.zeros(len(self), np.int64)
        return np.from_dlpack(columns.joined(pc.coalesce(self._table[field], columns.numbers([0])[0])))

    def column(self, field: str) -> pa.ChunkedArray:
        """All null if no entry uses the field."""
        if self._has(field):
            return self._table[field]
        return pa.chunked_array([pa.nulls(len(self), SCHEMA.field(field).type)])

    def places(self) -> np.ndarray:
        """Each entry's place in the listing, counting the `unlisted`."""
        return np.arange(len(self)) + self.numbers("unlisted").cumsum()

    def having(self, field: str) -> np.ndarray:
        """For each entry, whether a field that defaults to None or "" is set."""
        return as_mask(self._table[field].is_valid()) if self._has(field) else np.zeros(len(self), bool)

    def packed_as(self, packing: Packing) -> np.ndarray:
        return self.numbers("packing") == packing

    def _has(self, field: str) -> bool:
        return field in self._table.column_names


def as_mask(flags: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Arrow's booleans as NumPy's, with null as False. `to_numpy` would import pandas."""
    mask = np.zeros(len(flags), bool)
    if len(flags):
        mask[np.asarray(np.from_dlpack(pc.indices_nonzero(flags)), np.intp)] = True
    return mask


def as_floats(values: pa.Array) -> np.ndarray:
    """Arrow's floats as NumPy's, with NaN for a null."""
    found = np.full(len(values), np.nan)
    if values.null_count < len(values):
        found[as_mask(values.is_valid())] = np.from_dlpack(values.drop_null())
    return found


def entry_at(path: str) -> Entry:
    """A local file's entry. Bytes of its name that are not UTF-8 are spelt so as to name no other file."""
    if not names.has_raw_bytes(path):
        return Entry(path)
    return Entry(names.escaped_apart(path, os.path.lexists), path)


def _is_used(name: str, values: Sequence[object]) -> bool:
    return values.count(Entry._field_defaults.get(name)) < len(values)


def _column(name: str, values: Sequence) -> pa.Array:
    kind = SCHEMA.field(name).type
    if name == "location":
        return columns.binaries([os.fsencode(value) or None for value in values])
    if kind == pa.string():
        return columns.strings([value or None for value in values] if name == "member" else values)
    return columns.numbers(values) if kind == pa.int64() else columns.binaries(values)


def _values(name: str, column: pa.Array | None) -> Iterable[object]:
    default = Entry._field_defaults.get(name)
    if column is None:
        return repeat(default)
    is_numeric = column.type == pa.int64() and not column.null_count  # NumPy converts these faster
    values = np.from_dlpack(column).tolist() if is_numeric else column.to_pylist()
    if name in ("location", "packing"):
        convert = os.fsdecode if name == "location" else Packing
        return map({value: convert(value) if value else default for value in set(values)}.get, values)
    return [default if value is None else value for value in values] if column.null_count else values
