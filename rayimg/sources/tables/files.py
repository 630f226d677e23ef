"""This module reads Parquet and Arrow files in parts. A group is a row group or a record batch."""

from __future__ import annotations

import io
import threading
from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rayimg.errors import BadFile
from rayimg.sources import names
from rayimg.sources.storage.local import LocalFile
from rayimg.sources.storage.request import Request, size_only, unwrap
from rayimg.sources.storage.storage import Storage, StoredFile
from rayimg.sources.tables import cells
from rayimg.sources.tables.arrow_file import Layout, StoredCells, layout_of
from rayimg.sources.tables.cells import Cells

_BATCH_BYTES, _BATCH_ROWS = 2 << 20, 128
_LOCAL_BUFFER, _REMOTE_BUFFER = 1 << 20, 8 << 20
_LARGEST_GAP = 16 << 10  # between columns that one request still covers
_KEPT_FILES = 64

_footers: dict[tuple[str, int], Any] = {}  # so that a file's is parsed once, and not for each batch
_footers_lock = threading.Lock()


class Contents(NamedTuple):
    table: pa.Table  # the columns that were asked for
    counts: np.ndarray  # of the rows in each group
    is_direct: bool = False  # whether any row can be had at once


class Spread(NamedTuple):
    """It is what a footer says of one column's values."""

    is_empty: bool  # all are null
    has_nulls: bool  # some may be
    least: int | None  # of its integers, if it has any and the footer tells
    most: int | None


class TableFile(ABC):
    schema: pa.Schema

    def __init__(self, storage: Storage, location: str, file: StoredFile) -> None:
        self._storage, self._location, self._file = storage, location, file
        self._is_local = not (storage.relay or names.is_url(location))
        self.version = file.version

    @abstractmethod
    def read(self, wanted: Sequence[str]) -> Contents: ...

    def outline(self, wanted: Sequence[str]) -> Contents:
        """Give the groups' lengths with no rows, where a footer tells them."""
        raise NotImplementedError

    @abstractmethod
    def sizes(self, name: str, counts: np.ndarray) -> np.ndarray:
        """Estimate how many bytes a column has in each group."""

    @abstractmethod
    def batches(self, name: str, group: int) -> Iterator[pa.Array]:
        """Give one group of a column, a little at a time."""

    def is_bulky(self, field: pa.Field) -> bool:
        return cells.is_bulky(field.type)

    def direct(self, name: str) -> Cells | None:
        """Give a column whose rows can be read in any order, if the file allows that."""
        return None


def open_table(storage: Storage, location: str, version: int | None = None) -> TableFile:
    file = storage.open(location, version=version, length=8)
    if file.head.startswith(b"PAR1"):
        return Parquet(storage, location, file)
    if file.head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return _Arrow(storage, location, file)
    raise BadFile(f"it begins with {file.head!r}, as no Parquet or Arrow file does")


class _Stream(io.RawIOBase):
    """Arrow reads a file through this.

    `fetched` has (start, bytes) in order, and saves requests for those parts.
    """

    def __init__(self, file: StoredFile, fetched: Sequence[tuple[int, bytes]] = ()) -> None:
        self._file, self._fetched, self._position = file, fetched, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self._file.size)[whence] + offset)
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, size = self._position, self._file.size if size < 0 else size
        before = bisect(self._fetched, start, key=lambda part: part[0])
        first, held = self._fetched[before - 1] if before else (0, b"")
        is_held = start + size <= first + len(held)
        data = held[start - first : start - first + size] if is_held else self._file.read_range(start, size)
        self._position += len(data)
        return data


class Parquet(TableFile):
    def __init__(self, storage: Storage, location: str, file: StoredFile) -> None:
        super().__init__(storage, location, file)
        key = location, file.version
        # A server that tells only a file's size cannot vouch for a footer from an earlier job.
        self._footer: Any = _footers.get(key) if file.version != size_only(file.version) else None
        reader = self._reader()
        self._footer, self.schema = reader.metadata, reader.schema_arrow
        self._tops = [path[0] for path in reader.reader.column_paths]  # the column that each leaf is part of
        with _footers_lock:
            _footers[key] = self._footer
            if len(_footers) > _KEPT_FILES:
                del _footers[next(iter(_footers))]

    def _reader(self, fetched: Sequence[tuple[int, bytes]] = (), buffer_size: int = 0) -> Any:
        from pyarrow.parquet import ParquetFile

        return ParquetFile(
            pa.PythonFile(_Stream(self._file, fetched), "r"),
            metadata=self._footer,
            buffer_size=buffer_size,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    @cached_property
    def _groups(self) -> list[Any]:
        return [self._footer.row_group(group) for group in range(self._footer.num_row_groups)]

    def _leaves(self, wanted: Sequence[str]) -> list[int]:
        return [leaf for leaf, top in enumerate(self._tops) if top in wanted]

    def read(self, wanted: Sequence[str]) -> Contents:
        leaves = self._leaves(wanted)
        reader = self._reader(self._fetch(leaves, self._groups)).reader
        return Contents(reader.read_all(column_indices=leaves, use_threads=False), self.counts)

    def outline(self, wanted: Sequence[str]) -> Contents:
        return Contents(pa.Table.from_batches([], pa.schema(map(self.schema.field, wanted))), self.counts)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.array([group.num_rows for group in self._groups], np.int64)

    def rows(self, wanted: Sequence[str], start: int, stop: int, most: int) -> Iterator[tuple[pa.Table, int]]:
        """Give these rows `most` at a time, each table with its count, as it may have no columns."""
        if not (leaves := self._leaves(wanted)):
            yield from ((pa.table({}), min(most, stop - at)) for at in range(start, stop, most))
            return
        ends = self.counts.cumsum()
        groups = np.flatnonzero((ends > start) & (ends - self.counts < stop)).tolist()
        facts, place = (
            [self._groups[group] for group in groups],
            int(self.counts[: min(groups, default=0)].sum()),
        )
        is_small = sum(_size(group, leaves) for group in facts) <= _REMOTE_BUFFER
        buffer = 0 if is_small else _LOCAL_BUFFER
        reader = self._reader(self._fetch(leaves, facts) if is_small else (), buffer).reader
        for batch in reader.iter_batches(most, groups, leaves, use_threads=False) if groups else ():
            some = batch.slice(max(0, start - place), max(0, stop - max(start, place)))
            if len(some):
                yield pa.Table.from_batches([some]), len(some)
            if (place := place + len(batch)) >= stop:
                return
        if place < stop:
            raise BadFile("it has fewer rows than its footer says")

    def spread(self, name: str) -> Spread:
        kind, leaves = self.schema.field(name).type, self._leaves([name])
        chunks = [group.column(leaf) for group in self._groups if group.num_rows for leaf in leaves]
        found = [chunk.statistics for chunk in chunks]
        if not all(one is not None and one.has_null_count for one in found):
            return Spread(pa.types.is_null(kind), True, None, None)
        is_empty = all(one.null_count == chunk.num_values for one, chunk in zip(found, chunks, strict=True))
        has_nulls = any(one.null_count for one in found)
        if not (pa.types.is_integer(kind) or pa.types.is_nested(kind)):
            return Spread(is_empty, has_nulls, None, None)
        numbers = [one for one in found if one.num_values and one.physical_type in ("INT32", "INT64")]
        bounds = [bound for one in numbers if one.has_min_max for bound in (one.min, one.max)]
        is_known = all(one.has_min_max for one in numbers)
        whole = [bound for bound in bounds if isinstance(bound, int)] if is_known else []
        is_empty = is_empty and not pa.types.is_nested(kind)  # a footer counts an empty list as a null
        return Spread(is_empty, has_nulls, min(whole, default=None), max(whole, default=None))

    def _fetch(self, leaves: list[int], groups: list[Any]) -> list[tuple[int, bytes]]:
        """Fetch these leaves of a server's file, all at once. Arrow would wait for each in turn."""
        if self._is_local:
            return []
        spans: list[list[int]] = []
        for chunk in (group.column(leaf) for group in groups for leaf in leaves):
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            if not spans or not 0 <= start - spans[-1][1] <= _LARGEST_GAP:
                spans.append([start, start])
            spans[-1][1] = start + chunk.total_compressed_size
        spans.sort()
        file = self._file
        requests = [Request(self._location, at, stop - at, file.size, file.version) for at, stop in spans]
        replies = self._storage.fetch(requests)
        return [(start, unwrap(reply).data) for (start, _), reply in zip(spans, replies, strict=True)]

    def sizes(self, name: str, counts: np.ndarray) -> np.ndarray:
        leaves = self._leaves([name])
        return np.array([_size(group, leaves) for group in self._groups], np.int64)

    def is_bulky(self, field: pa.Field) -> bool:
        leaves = self._leaves([field.name])
        is_large = (
            sum(_size(group, leaves) for group in self._groups) > cells.BULKY_BYTES * self._footer.num_rows
        )
        return is_large or super().is_bulky(field)

    def batches(self, name: str, group: int) -> Iterator[pa.Array]:
        leaves, facts = self._leaves([name]), self._footer.row_group(group)
        rows = min(_BATCH_ROWS, _BATCH_BYTES * facts.num_rows // max(1, _size(facts, leaves)) + 1)
        reader = self._reader(buffer_size=_LOCAL_BUFFER if self._is_local else _REMOTE_BUFFER).reader
        for batch in reader.iter_batches(rows, [group], leaves, use_threads=False):
            yield batch.column(0)


def _size(group: Any, leaves: list[int]) -> int:
    return sum(group.column(leaf).total_uncompressed_size for leaf in leaves)


class _Arrow(TableFile):
    """A stream can only be read from its start, so all of it is one group."""

    def __init__(self, storage: Storage, location: str, file: StoredFile) -> None:
        super().__init__(storage, location, file)
        self._is_stream = not file.head.startswith(b"ARROW1")
        self._key = location, file.size, file.version
        self._layout = _layout(*self._key) if self._is_local else None
        self.schema = (self._layout or self._reader()).schema

    def _reader(self, wanted: Sequence[str] = ()) -> Any:
        fields = [self.schema.get_field_index(name) for name in wanted]
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        stream = pa.PythonFile(_Stream(self._file), "r")
        return (pa.ipc.open_stream if self._is_stream else pa.ipc.open_file)(stream, options=options)

    def read(self, wanted: Sequence[str]) -> Contents:
        schema = pa.schema(map(self.schema.field, wanted))
        if (layout := self._layout) is None:
            # Arrow takes no columns for all of them, and tells a batch's length only once it is read.
            reader = self._reader(wanted or self.schema.names[:1])
            # Joining copies the columns out of a stream's message, which holds the pictures too.
            batches = [pa.concat_batches([batch.select(wanted)]) for batch in _batches(reader)]
            table = pa.Table.from_batches(batches, schema)
            counts = list(map(len, batches))
        else:
            arrays = [
                pa.chunked_array(
                    [layout.rows(one[field.name], 0, len(one)) for one in layout.batches], field.type
                )
                for field in schema
            ]
            table, counts = pa.Table.from_arrays(arrays, schema=schema), list(map(len, layout.batches))
        return Contents(table, np.array([sum(counts)] if self._is_stream else counts, np.int64), bool(layout))

    def sizes(self, name: str, counts: np.ndarray) -> np.ndarray:
        return counts * (self._file.size // max(1, counts.sum()))

    def batches(self, name: str, group: int) -> Iterator[pa.Array]:
        reader = self._reader([name])
        for batch in reader if self._is_stream else [reader.get_batch(group)]:
            yield batch.column(0)

    def direct(self, name: str) -> Cells | None:
        return _stored_cells(*self._key, name)


def _batches(reader: Any) -> Iterator[pa.RecordBatch]:
    if isinstance(reader, pa.RecordBatchReader):
        return iter(reader)
    return map(reader.get_batch, range(reader.num_record_batches))


@lru_cache(_KEPT_FILES)
def _layout(path: str, size: int, version: int) -> Layout | None:
    return layout_of(LocalFile(path, b"", size, version))


@lru_cache(_KEPT_FILES)
def _stored_cells(path: str, size: int, version: int, name: str) -> Cells | None:
    layout = _layout(path, size, version)
    return None if layout is None else StoredCells(layout, name)
