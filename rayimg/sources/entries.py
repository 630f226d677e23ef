"""An entry says where one file's bytes are. `Entries` holds millions of them in Arrow columns.

Each way to store bytes has a record of its own. Those of archives' members are in archives/members.py.
"""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from itertools import repeat
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import BadFile, Unusable
from rayimg.formats.file import HEAD_BYTES, File
from rayimg.sources import names
from rayimg.sources.storage.request import Part, Request
from rayimg.sources.storage.storage import Storage, StoredFile
from rayimg.table import columns
from rayimg.table.columns import as_mask

if TYPE_CHECKING:
    from rayimg.sources.opening import Opener
    from rayimg.sources.tables.cells import Cells

_KINDS: dict[int, type[Entry]] = {}  # by the number that the column `kind` holds
# Any other field is an int64.
_TYPES = dict.fromkeys(("path", "member", "fault", "column", "root"), pa.string())
_TYPES |= dict.fromkeys(("location", "data", "pieces"), pa.large_binary())


@dataclass(slots=True, unsafe_hash=True)
class Entry:
    """All entries have these fields. Treat them as frozen: a frozen class is much slower to make."""

    path: str  # as the table shows it
    location: str = ""  # what to fetch, credentials and all, if not `path`; for a member, its archive
    size: int | None = None
    named: int = 0  # 1 if the user gave its own name, and not a folder, archive or pattern

    member = ""  # its name in an archive
    fault = ""  # why it cannot be read, if that is known already
    kind = 0  # the number of its class, which must be the same on every machine

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _KINDS[cls.kind] = cls

    def request(self, length: int, storage: Storage) -> Request | None:
        """Say what to fetch for its first `length` bytes, if anything."""
        return None

    def open(self, reply: Part | None, opener: Opener) -> File:
        """Make the file from the reply to `request`."""
        raise NotImplementedError

    def as_named(self) -> Self:
        return replace(self, named=1)

    def failed(self, fault: BadFile | str) -> Failure:
        """Make the failure that takes its place. A text is a cause that is not damage."""
        kept = {name: getattr(self, name) for name in _defaults(Failure) if hasattr(self, name)}
        kept.update(fault=str(fault), damaged=int(not isinstance(fault, Unusable | str)))
        return Failure(**kept)


@dataclass(slots=True, unsafe_hash=True)
class FileEntry(Entry):
    """It is a whole file, on a disk or a server. A plain local one needs only `path`."""

    kind = 0

    def request(self, length: int, storage: Storage) -> Request:
        location = self.location or self.path
        return Request(location, 0, HEAD_BYTES if names.is_named_as_other(location) else length, self.size)

    def open(self, reply: Part | None, opener: Opener) -> File:
        assert reply
        return StoredFile(opener.storage, self.location or self.path, *reply)


@dataclass(slots=True, unsafe_hash=True)
class Failure(Entry):
    """It cannot be read, as listing found out. An archive's member keeps its name and its place."""

    kind = 1
    fault: str = ""
    damaged: int = 0  # 1 if `fault` is damage, and not a limit, an absence or a server's failure
    member: str = ""
    offset: int = 0
    repeat: int = 0
    sample: int = 0

    def open(self, reply: Part | None, opener: Opener) -> File:
        raise self.error()

    def error(self) -> BadFile:
        """Give its fault as the exception that says whether the file is damaged."""
        return (BadFile if self.damaged else Unusable)(self.fault)


@dataclass(slots=True, unsafe_hash=True)
class CellEntry(Entry):
    """It is a table's cell. Cells are read many at a time, by tables/rows.py."""

    version: int = 0  # of its file, when it was listed
    offset: int = 0  # its row in `group`
    group: int = 0  # its row group or record batch
    column: str = ""
    root: str = ""  # where a path starts from that it has in place of its bytes


class GroupedCell(CellEntry):
    """It lies in a Parquet or Arrow file, and is reached by reading its group from the start."""

    kind = 2


class DirectCell(CellEntry):
    """It lies in an uncompressed Arrow file on a disk, whose rows can be read in any order."""

    kind = 3


class HeldCell(CellEntry):
    """It is row `offset` of the column that `Entries.held` has under its `version`."""

    kind = 4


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
        is_held = self.are_held_cells
        for key in np.unique(keys[is_held]).tolist():
            places, new_key = np.flatnonzero(is_held & (keys == key)), secrets.randbits(63)
            used, rows[places] = np.unique(rows[places], return_inverse=True)
            keys[places], held[new_key] = new_key, self.held[key].take(used)
        table = self._table.drop_columns(["version", "offset"])
        table = table.append_column("version", columns.numbers(keys))
        return Entries, (table.append_column("offset", columns.numbers(rows)), held)

    @classmethod
    def of(cls, entries: Sequence[str | Entry]) -> Entries:
        """Put entries into columns. A string stands for a plain local file."""
        try:
            "".join(entries).encode()  # type: ignore[arg-type]
        except (TypeError, UnicodeError):
            rows = [entry_at(entry) if isinstance(entry, str) else entry for entry in entries]
            kinds, used = dict.fromkeys(map(type, rows)), {}
            defaults = {name: value for kind in kinds for name, value in _defaults(kind).items()}
            for name, default in (defaults | {"kind": 0}).items():
                if all(hasattr(kind, name) for kind in kinds):
                    values = list(map(attrgetter(name), rows))
                else:
                    values = list(map(getattr, rows, repeat(name), repeat(default)))
                if values.count(default) < len(values):
                    used[name] = _column(name, values)
            return cls(pa.Table.from_arrays(list(used.values()), list(used)))
        return cls.of_paths(columns.strings(entries))

    @classmethod
    def failures(cls, faults: Iterable[str | BadFile]) -> Entries:
        """Make a nameless entry for each fault. A text is a cause that is not damage."""
        return cls.of([Failure("").failed(fault) for fault in faults])

    @classmethod
    def of_paths(cls, paths: pa.Array, are_urls: bool = False) -> Entries:
        arrays = [paths, paths.cast(pa.large_binary())] if are_urls else [paths]
        return cls(pa.Table.from_arrays(arrays, ["path", "location"][: len(arrays)]))

    @classmethod
    def alike(cls, kind: type[Entry], paths: pa.Array, **given: Any) -> Entries:
        """Make entries of one kind. Each field is an array, or one value for them all."""
        arrays = {"path": paths}
        for name, value in (given | {"kind": kind.kind}).items():
            if isinstance(value, pa.Array | pa.ChunkedArray):
                arrays[name] = value
            elif isinstance(value, np.ndarray):
                arrays[name] = columns.numbers(value)
            elif value is not None:
                arrays[name] = pa.repeat(_column(name, [value])[0], len(paths))
        return cls(pa.Table.from_arrays(list(arrays.values()), list(arrays)))

    @classmethod
    def of_cells(cls, column: Cells, rows: np.ndarray, paths: pa.Array, sizes: np.ndarray) -> Entries:
        """Make an entry for each of `rows` of a column in memory."""
        key = secrets.randbits(63)
        return cls(cls.alike(HeldCell, paths, size=sizes, version=key, offset=rows)._table, {key: column})

    def holding(self, column: Cells) -> Entries:
        """Give these entries of cells, now that their values are in memory, row for row."""
        kept = {name: self._table[name] for name in ("location", "size", "column", "root") if self._has(name)}
        key, rows = secrets.randbits(63), np.arange(len(self))
        return Entries(
            self.alike(HeldCell, self.paths, version=key, offset=rows, **kept)._table, {key: column}
        )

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
            codes = list(_values(batch, "kind", 0))
            if len(present := set(codes)) == 1:
                yield from _records(_KINDS[codes[0]], batch)
                continue
            places = {code: columns.numbers(np.flatnonzero(np.equal(codes, code))) for code in present}
            by_kind = {code: _records(_KINDS[code], batch.take(places[code])) for code in present}
            yield from (next(by_kind[code]) for code in codes)

    @property
    def paths(self) -> pa.ChunkedArray:
        return self._table["path"]

    @property
    def are_local_files(self) -> bool:
        """Say whether `paths` is all that it takes to open them."""
        return self._table.num_columns == 1 + self._has("named")

    def named(self) -> np.ndarray:
        """Say for each entry whether the user gave its own name. It must then give a row, sound or bad."""
        return self.numbers("named") > 0

    def as_named(self) -> Entries:
        return self.with_numbers("named", np.ones(len(self), np.int64))

    def are(self, kind: type[Entry]) -> np.ndarray:
        """Mark the entries of this class, or of one below it."""
        is_meant = np.array([issubclass(_KINDS.get(code, object), kind) for code in range(max(_KINDS) + 1)])
        return is_meant[self.numbers("kind")]

    @property
    def has_cells(self) -> bool:
        return self._has("kind") and bool(self.are_cells.any())

    @property
    def are_cells(self) -> np.ndarray:
        return self.are(CellEntry)

    @property
    def are_files(self) -> np.ndarray:
        return self.are(FileEntry)

    @property
    def are_held_cells(self) -> np.ndarray:
        return self.are(HeldCell)

    @property
    def are_grouped(self) -> np.ndarray:
        return self.are(GroupedCell)

    @property
    def are_in_memory(self) -> np.ndarray:
        """Mark the entries that carry their bytes, so that nothing is fetched for them."""
        return self.having("data") | self.are_held_cells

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
        """Give a compact copy. A slice would be pickled with all the other rows."""
        return Entries(columns.take(self._table, indices), self.held)

    def slice(self, start: int, stop: int) -> Entries:
        return Entries(self._table.slice(start, stop - start), self.held)

    def sizes(self) -> np.ndarray:
        """Give the sizes, with NaN where the listing did not tell."""
        sizes = np.full(len(self), np.nan)
        if self._has("size") and len(known := self._table["size"].drop_null()):
            sizes[self.having("size")] = np.from_dlpack(known.combine_chunks())
        return sizes

    def locations(self) -> list[str]:
        """Give each distinct file or archive that must be fetched."""
        return [os.fsdecode(location) for location in self._locations().unique().to_pylist()]

    def location_numbers(self) -> np.ndarray:
        """Give each entry a number that it shares with those of the same location."""
        locations = self._locations()
        return np.from_dlpack(columns.joined(pc.index_in(locations, locations.unique()).cast(pa.int64())))

    def _locations(self) -> pa.ChunkedArray:
        paths = self.paths.cast(pa.large_binary())
        return pc.coalesce(self._table["location"], paths) if self._has("location") else paths

    def numbers(self, field: str) -> np.ndarray:
        """Give a field's numbers, with 0 where the field is not set."""
        if not (self._has(field) and len(self)):
            return np.zeros(len(self), np.int64)
        return np.from_dlpack(columns.joined(pc.coalesce(self._table[field], columns.numbers([0])[0])))

    def column(self, field: str) -> pa.ChunkedArray:
        """Give a field's column, which is all null if no entry uses the field."""
        if self._has(field):
            return self._table[field]
        return pa.chunked_array([pa.nulls(len(self), _TYPES.get(field, pa.int64()))])

    def places(self) -> np.ndarray:
        """Give each entry's place in the listing, counting the `unlisted`."""
        return np.arange(len(self)) + self.numbers("unlisted").cumsum()

    def having(self, field: str) -> np.ndarray:
        """Say for each entry whether a field that defaults to None or "" is set."""
        return as_mask(self._table[field].is_valid()) if self._has(field) else np.zeros(len(self), bool)

    def with_numbers(self, field: str, numbers: np.ndarray, without: Sequence[str] = ()) -> Entries:
        """Add a field that no entry uses yet, and drop the fields in `without`."""
        table = self._table.drop_columns([name for name in without if self._has(name)])
        return Entries(table.append_column(field, columns.numbers(numbers)), self.held)

    def _has(self, field: str) -> bool:
        return field in self._table.column_names


def entry_at(path: str) -> FileEntry:
    """Give a local file's entry.

    Bytes of its name that are not UTF-8 are spelt so as to name no other file.
    """
    if not names.has_raw_bytes(path):
        return FileEntry(path)
    return FileEntry(names.escaped_apart(path, os.path.lexists), path)


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    return {one.name: one.default for one in fields(kind)}


def _records(kind: Any, batch: pa.RecordBatch) -> Iterator[Entry]:
    return map(kind, *(_values(batch, name, default) for name, default in _defaults(kind).items()))


def _column(name: str, values: Sequence) -> pa.Array:
    kind = _TYPES.get(name, pa.int64())
    if name == "location":
        return columns.binaries([os.fsencode(value) or None for value in values])
    if kind == pa.string():
        return columns.strings([value or None for value in values] if name in ("member", "fault") else values)
    return columns.numbers(values) if kind == pa.int64() else columns.binaries(values)


def _values(batch: pa.RecordBatch, name: str, default: Any) -> Iterable[Any]:
    if (place := batch.schema.get_field_index(name)) < 0:
        return repeat(default, len(batch))
    column = batch.column(place)
    is_numeric = column.type == pa.int64() and not column.null_count  # NumPy converts these faster
    values = np.from_dlpack(column).tolist() if is_numeric else column.to_pylist()
    if name == "location":
        return map({value: os.fsdecode(value or "") for value in set(values)}.get, values)
    return [default if value is None else value for value in values] if column.null_count else values
