"""Compressed tars in a listing that will be cut up. Reaching a member means inflating all before it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import describe
from rayimg.sources.archives import COMPRESSED_TAR
from rayimg.sources.listing import Entry, Listing, entries_of, entry_table
from rayimg.sources.members import TarReader
from rayimg.sources.storage import Storage


def unread_members(files: pa.Table) -> np.ndarray:
    """For each file, whether it must still be inflated from a compressed tar."""
    if "method" not in files.column_names:
        return np.zeros(len(files), bool)
    unread = pc.equal(files["method"], COMPRESSED_TAR).fill_null(False).to_numpy()
    for name in {"data", "fault"} & set(files.column_names):
        unread = unread & files[name].is_null().to_numpy()
    return unread


def between_archives(listing: Listing, cuts: list[int], least: int) -> list[int] | None:
    """`cuts`, moved so that each compressed tar lies in one shard, if that leaves `least` shards."""
    files = listing.files()
    places = np.flatnonzero(unread_members(files))
    if listing.has_series or not len(places):
        return None
    codes = files["location"].take(places).combine_chunks().dictionary_encode().indices.to_numpy()
    if np.any(np.diff(codes) < 0):  # shuffled
        return None
    changes = np.flatnonzero(np.diff(codes))
    firsts, lasts = places[np.r_[0, changes + 1]], places[np.r_[changes, -1]]
    archives = np.minimum(np.searchsorted(lasts, cuts), len(lasts) - 1)
    is_inside = (firsts[archives] < cuts) & (cuts <= lasts[archives])
    moved = np.unique(np.where(is_inside, lasts[archives] + 1, cuts)).tolist()
    return moved if len(moved) > least else None


def with_members(whole: Listing, parts: Iterable[Listing], storage: Storage, limit: int) -> Iterator[Listing]:
    """The `parts` of `whole`, each carrying its members' bytes, from one pass over each compressed tar."""
    files = whole.files()
    wanted: defaultdict[str | None, Counter] = defaultdict(Counter)
    for chunk in files.filter(unread_members(files)).to_batches(4096):
        for entry in entries_of(chunk):
            if (entry.size or 0) <= limit:
                wanted[entry.location][entry.offset, entry.size] += 1
    readers = {location: TarReader(storage, location or "", counts) for location, counts in wanted.items()}

    def filled(entry: Entry) -> Entry:
        try:
            return entry._replace(data=readers[entry.location].read(entry))
        except Exception as error:
            return entry._replace(fault=describe(error))

    for part in parts:
        files = part.files()
        unread = unread_members(files)
        if unread.any():
            pairs = zip(entries_of(files), unread, strict=True)
            entries = [filled(entry) if due and (entry.size or 0) <= limit else entry for entry, due in pairs]
            part = _with_files(part, entry_table(entries))
        yield part


def _with_files(listing: Listing, files: pa.Table) -> Listing:
    if listing.has_series:
        starts = listing.rows["slices"].combine_chunks().offsets
        slices = pa.LargeListArray.from_arrays(starts, files.to_struct_array().combine_chunks())
        files = pa.table({"path": listing.rows["path"], "slices": slices})
    for name in ("id", "label", "label_id"):
        files = files.append_column(name, listing.rows[name])
    return replace(listing, rows=files)
