"""A streamed source is a sequence of parts, such as shards, each of which lists itself where it is read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from rayimg.sources.entries import Entries
from rayimg.sources.listing.listing import BulkyColumn, Listing
from rayimg.sources.storage.storage import Storage
from rayimg.table import columns

CHUNK_BYTES = 4 << 20  # about what a part lists at a time: of its pictures, whether held or only named
NAME_BYTES = 2048  # what a row that only names its picture counts as, with the copies that are made of it


@dataclass(frozen=True)
class Parts(ABC):
    """They are held in columns, so that tens of thousands cost nothing. They must pickle."""

    empty: Listing  # it has no rows, and gives the columns and the classes
    files: Entries  # where each part is stored; its path names the part in messages
    rows: np.ndarray  # of each part, about
    nbytes: np.ndarray  # of each part's pictures as they are stored, about

    knows_classes: ClassVar[bool] = True  # else its labels are met as it is read

    def __len__(self) -> int:
        return len(self.files)

    def take(self, places: np.ndarray) -> Self:
        """Copy some parts. Their rows keep their ids, so a subclass extends this to its own columns."""
        return replace(
            self, files=self.files.take(places), rows=self.rows[places], nbytes=self.nbytes[places]
        )

    @abstractmethod
    def listings(self, place: int, storage: Storage) -> Generator[Listing]:
        """List one part, a chunk at a time. Where the chunks end must follow from the part alone.

        This runs on a thread, a chunk ahead of the reader.
        """

    def divided(self, count: int) -> Self:
        """Cut them into at least `count` parts, if they can be cut."""
        return self

    def for_mixing(self) -> Self:
        """Give parts whose chunks may be cut up and read in any order."""
        return self

    def first_rows(self, storage: Storage) -> Listing:
        """List some rows from which to judge the cost of all."""
        chunks = self.listings(0, storage)
        try:
            return next(chunks, self.empty)
        finally:
            chunks.close()

    def holding(self, storage: Storage, nbytes: int) -> Self:
        """Keep the first part's first bytes, if that spares fetching them for a second reading."""
        return self


def taken(listing: Listing, places: np.ndarray) -> Listing:
    """Copy some rows."""
    carried, bulky = None if listing.carried is None else columns.take(listing.carried, places), {}
    for name, column in listing.bulky.items():
        bulky[name] = BulkyColumn(column.field, column.cells.take(cell_places(carried, name)))
        carried = _with_places(carried, name, np.arange(len(places)))
    return replace(
        listing,
        columns=columns.take(listing.columns, places),
        files=listing.files.take(places),
        carried=carried,
        bulky=bulky,
        beside={suffix: files.take(places) for suffix, files in listing.beside.items()},
    )


def sliced(listing: Listing, start: int, stop: int) -> Listing:
    """Give some rows without copying them."""
    carried, bulky = None if listing.carried is None else listing.carried.slice(start, stop - start), {}
    for name, column in listing.bulky.items():
        places = cell_places(carried, name)
        first, end = (int(places.min()), int(places.max()) + 1) if len(places) else (0, 0)
        bulky[name] = BulkyColumn(column.field, column.cells.slice(first, end))
        carried = _with_places(carried, name, places - first)
    return replace(
        listing,
        columns=listing.columns.slice(start, stop - start),
        files=listing.files.slice(start, stop),
        carried=carried,
        bulky=bulky,
        beside={suffix: files.slice(start, stop) for suffix, files in listing.beside.items()},
    )


def cell_places(carried: pa.Table, name: str) -> np.ndarray:
    return np.from_dlpack(columns.joined(carried[name])) if len(carried) else np.empty(0, np.int64)


def _with_places(carried: pa.Table, name: str, places: np.ndarray) -> pa.Table:
    at = carried.column_names.index(name)
    return carried.set_column(at, carried.field(at), columns.numbers(places))


def joined(chunks: Sequence[Listing]) -> Listing:
    """Put chunks of one source end to end, without copying their pictures."""
    first = chunks[0]
    if len(chunks) == 1:
        return first
    carried, bulky = None, {}
    if first.carried is not None:
        carried = pa.concat_tables([one.carried for one in chunks], promote_options="permissive")
        for name, column in first.bulky.items():
            cells = [one.bulky[name].cells for one in chunks]
            starts = columns.offsets([len(some) for some in cells])[:-1].repeat([len(one) for one in chunks])
            carried = _with_places(carried, name, cell_places(carried, name) + starts)
            bulky[name] = BulkyColumn(column.field, Entries.concat(cells))
    return replace(
        first,
        columns=pa.concat_tables([one.columns for one in chunks]),
        files=Entries.concat([one.files for one in chunks]),
        carried=carried,
        bulky=bulky,
        beside={suffix: Entries.concat([one.beside[suffix] for one in chunks]) for suffix in first.beside},
    )


def held_bytes(listing: Listing) -> int:
    """Weigh a chunk by its pictures, where their sizes are known, and a little for each row."""
    inputs = (listing.files, *listing.beside.values(), *(column.cells for column in listing.bulky.values()))
    named = NAME_BYTES * int(listing.files.are_files.sum())
    return sum(int(files.numbers("size").sum()) for files in inputs) + 256 * len(listing) + named
