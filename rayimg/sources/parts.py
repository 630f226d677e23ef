"""A streamed source is a sequence of parts, such as shards, each of which lists itself where it is read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from rayimg.sources.entries import Entries
from rayimg.sources.listing.listing import BulkyColumn, Listing
from rayimg.sources.storage.storage import Storage
from rayimg.table import columns

CHUNK_BYTES = 4 << 20  # about what a part lists at a time: of its pictures, whether held or only named


@dataclass(frozen=True)
class Parts(ABC):
    """They are held in columns, so that tens of thousands cost nothing. They must pickle."""

    empty: Listing  # it has no rows, and gives the columns and the classes
    files: Entries  # where each part is stored; its path names the part in messages
    rows: np.ndarray  # of each part, about
    nbytes: np.ndarray  # of each part's pictures as they are stored, about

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

    def first_rows(self, storage: Storage) -> Listing:
        """List some rows from which to judge the cost of all."""
        chunks = self.listings(0, storage)
        try:
            return next(chunks, self.empty)
        finally:
            chunks.close()

    def held_rows(self) -> int:
        """Say how many rows at the start of the first part are listed and read with no request."""
        return 0


def taken(listing: Listing, places: np.ndarray) -> Listing:
    """Copy some rows. Bulky cells are referred to by their places, so they all stay."""
    return replace(
        listing,
        columns=columns.take(listing.columns, places),
        files=listing.files.take(places),
        carried=None if listing.carried is None else columns.take(listing.carried, places),
        beside={suffix: files.take(places) for suffix, files in listing.beside.items()},
    )


def sliced(listing: Listing, start: int, stop: int) -> Listing:
    """Give some rows without copying them."""
    return replace(
        listing,
        columns=listing.columns.slice(start, stop - start),
        files=listing.files.slice(start, stop),
        carried=None if listing.carried is None else listing.carried.slice(start, stop - start),
        beside={suffix: files.slice(start, stop) for suffix, files in listing.beside.items()},
    )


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
            places = columns.numbers(np.from_dlpack(columns.joined(carried[name])) + starts)
            carried = carried.set_column(carried.column_names.index(name), name, places)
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
    inputs = (listing.files, *listing.beside.values())
    return sum(int(files.numbers("size").sum()) for files in inputs) + 256 * len(listing)
