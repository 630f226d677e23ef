"""This module streams large Parquet sources. Their footers say where each row lies, and what its id is."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self, cast

import numpy as np
import pyarrow as pa

from rayimg.errors import BadFile, Error
from rayimg.sources.archives.index import Map
from rayimg.sources.entries import Entries, FileEntry
from rayimg.sources.listing import labels
from rayimg.sources.listing.builder import ListingBuilder
from rayimg.sources.listing.from_table import Resolve
from rayimg.sources.listing.listing import BulkyColumn, Listing, ListSpec
from rayimg.sources.listing.parts import CHUNK_BYTES, NAME_BYTES, Parts, held_bytes, sliced
from rayimg.sources.listing.table_files import Summary, WholeTables, table_fault
from rayimg.sources.listing.table_footers import Numbering, Outline, outline, whole_of
from rayimg.sources.listing.table_rows import ListingPart, bad_part, file_part, files_with_rows, merged, shown
from rayimg.sources.names import is_url
from rayimg.sources.storage.storage import Storage
from rayimg.sources.tables.files import Parquet, open_table
from rayimg.sources.tables.in_memory import as_paths
from rayimg.sources.tables.rows import CellHolder
from rayimg.table import columns

_CHUNK_ROWS = 1 << 15
_PART_ROWS, _PART_BYTES = 1 << 13, 1 << 30  # small groups are joined up to these
_GROUP_ROWS = 256
_NOT_PLAIN = re.compile(r"^\w+://.*::|^memory://|\.(?:parquet|pq|arrows?|feather|ipc)(?:\?.*)?#\d+$")
_MOST_PIECES = 16  # of one group, since each is reached by reading all before it


class TableSource(NamedTuple):
    """It holds what all the parts of one source share."""

    spec: ListSpec
    resolver: type  # makes what turns names into entries, wherever a part is read
    blanks: Sequence[ListingPart]  # one without rows for each kind of file, so that chunks have all columns
    numbering: Numbering | None


@dataclass(frozen=True)
class TableParts(Parts):
    """Each part is `rows` rows of one file, from `starts` on."""

    source: TableSource
    summaries: np.ndarray  # of each part's file, with no rows; or that file's fault
    starts: np.ndarray
    ids: np.ndarray  # of each part's first row
    is_mixed: bool = False

    @classmethod
    def of(cls, empty: Listing, source: TableSource, files: Sequence[tuple[str, Summary | BadFile]]) -> Self:
        summaries = np.empty(len(files), object)
        summaries[:] = [summary for _, summary in files]
        rows = np.array([one.counts.sum() if isinstance(one, Summary) else 1 for one in summaries], np.int64)
        nbytes = np.array([_stored(one).sum() if isinstance(one, Summary) else 0 for one in summaries])
        entries, ids = Entries.of([FileEntry(shown(at), at) for at, _ in files]), columns.offsets(rows)[:-1]
        whole = cls(empty, entries, rows, nbytes, source, summaries, np.zeros_like(rows), ids)
        return whole.take(np.flatnonzero(rows))._cut(_PART_ROWS, within_groups=False)

    def take(self, places: np.ndarray) -> Self:
        own = {name: getattr(self, name)[places] for name in ("summaries", "starts", "ids")}
        return replace(super().take(places), **own)

    def divided(self, count: int) -> Self:
        return self if len(self) >= count else self._cut(int(self.rows.sum()) // count + 1, True)

    def for_mixing(self) -> Self:
        has_cells = any(part.has_pictures for part in self.source.blanks)
        return replace(self._cut(1, within_groups=False) if has_cells else self, is_mixed=True)

    def _cut(self, most_rows: int, within_groups: bool) -> Self:
        owners, starts, rows = [], [], []
        for place, (file, start, count) in enumerate(
            zip(self.summaries, self.starts, self.rows, strict=True)
        ):
            cuts = np.array([start, start + count])
            if isinstance(file, Summary):
                cuts = _cuts(file, start, start + count, most_rows, within_groups)
            owners.append(np.full(len(cuts) - 1, place))
            starts.append(cuts[:-1])
            rows.append(np.diff(cuts))
        if not owners:
            return self
        cut, firsts, counts = self.take(np.concatenate(owners)), np.concatenate(starts), np.concatenate(rows)
        nbytes = (cut.nbytes * (counts / cut.rows)).astype(np.int64)
        return replace(cut, starts=firsts, rows=counts, nbytes=nbytes, ids=cut.ids + firsts - cut.starts)

    def listings(self, place: int, storage: Storage) -> Generator[Listing]:
        file, start, first_id = self.summaries[place], int(self.starts[place]), int(self.ids[place])
        if isinstance(file, BadFile):
            location = self.files.slice(place, place + 1).locations()[0]
            yield self._listing(bad_part(location, file, np.zeros(1), None), first_id)
            return
        # A group of cells that spanned several chunks would be read from its start for each of them.
        holds_cells = file.bulky and (self.is_mixed or file.counts.max() > _CHUNK_ROWS)
        resolve = self.source.resolver(self.source.spec).entries
        holder, most = CellHolder(storage), _CHUNK_ROWS // 8 if self.is_mixed else _CHUNK_ROWS
        for part in _chunks(
            file, start, start + int(self.rows[place]), self.empty.root, resolve, storage, most
        ):
            listing = self._listing(part, first_id)
            first_id += len(listing)
            yield from _with_cells(listing, holder.held) if holds_cells else [listing]

    def _listing(self, part: ListingPart, first_id: int) -> Listing:
        table, listing, known, _ = merged([*self.source.blanks, part], self.empty)
        ids = columns.numbers(np.arange(first_id, first_id + len(listing)))
        listing = replace(listing, columns=listing.columns.set_column(0, "id", ids))
        if numbering := self.source.numbering:
            table, known = numbering.applied(table), self.empty.classes
        listing = labels.with_columns_of(table, listing, known, self.source.spec.classes)
        return replace(listing, classes=self.empty.classes, traits=self.empty.traits)


def _stored(file: Summary) -> np.ndarray:
    """Give the bytes of each group's pictures, or of their names."""
    return file.bulky[file.column][1] if file.has_pictures else file.counts * NAME_BYTES


def _cuts(file: Summary, start: int, stop: int, most_rows: int, within_groups: bool) -> np.ndarray:
    """Say where the parts of these rows begin, and the last one ends."""
    edges, weights = columns.offsets(file.counts), columns.offsets(_stored(file))
    is_new = np.diff(edges // most_rows + weights // _PART_BYTES, prepend=-1) > 0
    cuts = [edges[is_new]]
    for group in np.flatnonzero(file.counts > most_rows) if within_groups else ():
        pieces = min(-(-file.counts[group] // most_rows), _MOST_PIECES)
        cuts.append(edges[group] + np.arange(pieces) * file.counts[group] // pieces)
    return np.unique(np.concatenate([*cuts, [start, stop]]).clip(start, stop))


def _chunks(
    file: Summary, start: int, stop: int, root: str | None, resolve: Resolve, storage: Storage, most: int
) -> Iterator[ListingPart]:
    """List some rows of a file. If it turns out to be damaged, those not yet given are bad rows."""
    try:
        stored = open_table(storage, file.location, storage.expect(file.version))
        assert isinstance(stored, Parquet)
        for table, count in stored.rows(list(file.stored), start, stop, most):
            rows = np.arange(start, start + count)
            part = file_part(file.holding(table, start, count), rows, rows, root, resolve)
            start += count
            yield part
    except (pa.ArrowException, OSError, UnicodeError, Error) as error:
        for first, last in pairwise([*range(start, stop, most), stop]):
            rows = np.arange(first, last)
            yield bad_part(file.location, table_fault(error), rows, rows)


def _with_cells(listing: Listing, load: Callable[[Entries], Entries]) -> Iterator[Listing]:
    """Give the rows a few at a time, each few with its cells read."""
    step = max(1, CHUNK_BYTES * len(listing) // held_bytes(listing))
    for start in range(0, len(listing), step):
        stop = min(start + step, len(listing))
        some = sliced(listing, start, stop)
        carried, bulky = some.carried, {}
        for name, (field, cells) in listing.bulky.items():
            assert carried is not None
            places = columns.numbers(np.arange(stop - start))
            carried = carried.set_column(carried.column_names.index(name), name, places)
            bulky[name] = BulkyColumn(field, load(cells.slice(start, stop)))
        yield replace(some, files=load(some.files), carried=carried, bulky=bulky)


def streamed_tables(builder: ListingBuilder, spec: ListSpec, map: Map, resolver: type) -> TableParts | None:
    """Give None unless the source is Parquet alone, and so large that listing it would be felt."""
    wholes = [one for one in builder.tables if isinstance(one, WholeTables)]
    if spec.streams_from is None or not wholes or len(wholes) < len(builder.tables) or not builder.is_empty:
        return None
    locations = list(dict.fromkeys(location for one in wholes for location in one.locations))
    middle = next(iter(map(_size, [locations[len(locations) // 2]])))
    if middle * len(locations) < spec.streams_from:
        return None
    found = dict(zip(locations, map(partial(outline, spec), locations), strict=True))
    outlines = {at: one for at, one in found.items() if isinstance(one, Outline)}
    if not outlines or any(one is None for one in found.values()):
        return None
    first = next(iter(outlines.values())).summary
    if not first.has_pictures and not next(iter(map(partial(_names_plain_files, first), [first.location]))):
        return None
    if spec.classes and not any(
        "label" in one.summary.order or one.summary.classes for one in outlines.values()
    ):
        return None  # only the rows tell whether anything has a class
    faults = {at: one for at, one in found.items() if isinstance(one, BadFile)}
    files = list(files_with_rows(wholes, faults | {at: one.summary for at, one in outlines.items()}, True))
    used = [outlines[location] for _, location, _ in files if location in outlines]
    whole = whole_of(used, builder.build()[0], spec.classes)
    source = TableSource(spec, resolver, whole.blanks, whole.numbering)
    return TableParts.of(whole.empty, source, [(at, whole.summaries.get(at, file)) for _, at, file in files])


def _names_plain_files(file: Summary, storage: Storage, location: str) -> bool:
    """Judge by the first names. Each part would index archives and tables again, and lack memory's files."""
    name = next(name for name, ours in file.stored.items() if ours == file.column)
    with suppress(pa.ArrowException, OSError, UnicodeError, Error):
        for table, _ in cast(Parquet, open_table(storage, location)).rows(
            [name], 0, min(64, file.counts.sum()), 64
        ):
            return not any(_NOT_PLAIN.search(one or "") for one in as_paths(table[name], name).to_pylist())
    return False


def _size(storage: Storage, location: str) -> int:
    """Count a file's rows. A group that a server must be asked for counts as many."""
    try:
        file = open_table(storage, location)
    except (pa.ArrowException, OSError, UnicodeError, Error):
        return _GROUP_ROWS
    if not isinstance(file, Parquet):
        return 0
    return max(int(file.counts.sum()), _GROUP_ROWS * len(file.counts) * is_url(location))
