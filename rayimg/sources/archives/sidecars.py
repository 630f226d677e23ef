"""A picture's sidecar has its name, with another suffix in place of the last one, or else of them all."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import Unusable
from rayimg.sources import names
from rayimg.sources.archives.members import Listed, TarEntry
from rayimg.sources.entries import Entries, Entry, Failure, FileEntry, entry_at
from rayimg.table import columns
from rayimg.table.columns import as_mask

MOST_BYTES = 16 << 20
_LAST_SUFFIX, _ALL_SUFFIXES = r"\.[^./]*$", r"\.[^/]*$"
_SCENE = re.compile(rf"{names.SCENE_MARK}\d+$")
_BOM = b"\xef\xbb\xbf"


def short_bytes(location: str) -> int:
    """Sidecars under this size are kept from a tar's indexing. From a server, each would cost a request."""
    return 2048 if names.is_url(location) else 256


def as_text(data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:  # UTF-16 with no byte-order mark would pass otherwise
        raise Unusable("it is not UTF-8 text; save it as UTF-8")
    return text


def are_sidecars(plain_names: pa.Array | pa.ChunkedArray, suffixes: Sequence[str]) -> np.ndarray:
    return np.any([as_mask(pc.ends_with(plain_names, f".{suffix}")) for suffix in suffixes], axis=0)


def beside(files: Entries, suffix: str) -> Entries:
    """Name the likeliest sidecar of each of these files, which are not in archives."""
    if files.having("location").any():
        return Entries.of([renamed(entry.location or entry.path, suffix) for entry in files])
    return Entries.of_paths(_with_suffix(_stems(columns.joined(files.paths), _LAST_SUFFIX), suffix))


def second_choice(first: Entry, suffix: str) -> Entry | None:
    location = first.location or first.path
    second = renamed(location, suffix, _ALL_SUFFIXES)
    return None if (second.location or second.path) == location else second


def renamed(location: str, suffix: str, old: str = _LAST_SUFFIX) -> Entry:
    """Name the file that has `suffix` in place of `old`. A URL keeps its query."""
    path, mark, query = (
        location.partition("#")[0].partition("?") if names.is_http(location) else (location, "", "")
    )
    location = f"{re.sub(old, '', path)}.{suffix}{mark}{query}"
    return FileEntry(names.public(location), location) if names.is_url(location) else entry_at(location)


class ArchiveSidecars(NamedTuple):
    """It holds an archive's sidecars. Most are short and have been read, so they need no entries."""

    members: pa.Array  # first those with `texts`, then those with `files`
    texts: pa.Array
    files: Entries
    fault: Failure | None  # the archive's, which may have cost it some
    repeated: dict[str, list[int]]  # by path, `find`'s answer for each picture whose key has a repeated name

    @classmethod
    def among(cls, index: Entries, suffixes: Sequence[str]) -> ArchiveSidecars:
        members, faults = index.column("member"), index.having("fault")
        is_wanted = are_sidecars(members, suffixes)
        is_read = is_wanted & index.having("data") & index.are(TarEntry)
        is_read &= ~index.having("pieces") & (index.sizes() <= MOST_BYTES)
        texts = _texts(columns.joined(index.column("data").take(columns.numbers(np.flatnonzero(is_read)))))
        is_read[is_read] = as_mask(texts.is_valid())
        unread = np.flatnonzero(is_wanted & ~is_read)
        order = columns.numbers(np.concatenate([np.flatnonzero(is_read), unread]))
        own = np.flatnonzero(faults & ~index.having("member"))
        fault = cast(Failure | None, next(iter(index.take(own[:1])), None))
        repeated = _among_repeats(index, order, suffixes)
        return cls(
            columns.joined(members.take(order)), texts.drop_null(), index.take(unread), fault, repeated
        )

    def find(self, pictures: pa.Array, paths: pa.Array, suffixes: Sequence[str]) -> np.ndarray:
        """Give each picture, for each suffix, a place in `members`, or -1."""
        places = np.full((len(pictures), len(suffixes)), -1)
        for old in (_LAST_SUFFIX, _ALL_SUFFIXES):
            if not (places < 0).any():
                break
            stems = _stems(pictures, old)
            wanted = pa.concat_arrays([_with_suffix(stems, suffix) for suffix in suffixes])
            found = pc.coalesce(pc.index_in(wanted, self.members), columns.numbers([-1], np.int32)[0])
            places = np.where(places < 0, np.from_dlpack(found).reshape(len(suffixes), -1).T, places)
        for row, path in enumerate(paths.to_pylist() if self.repeated else ()):
            places[row] = self.repeated.get(_SCENE.sub("", path), places[row])
        return places


def _among_repeats(index: Entries, order: pa.Array, suffixes: Sequence[str]) -> dict[str, list[int]]:
    """Names that come equally often are paired in order. Otherwise a sidecar goes with its own sample."""
    if not len(rows := np.flatnonzero(index.numbers("repeat"))):
        return {}
    entries = cast(list[Listed], list(index.take(rows)))
    places = {row: place for place, row in enumerate(order.to_pylist())}
    counts = Counter(entry.member for entry in entries)
    wanted = [(one, places[row]) for row, one in zip(rows.tolist(), entries, strict=True) if row in places]
    by_repeat = {(one.member, one.repeat): place for one, place in wanted}
    by_sample = {(one.member, one.sample): place for one, place in wanted}

    def place(picture: Listed, suffix: str) -> int:
        for old in (_LAST_SUFFIX, _ALL_SUFFIXES):
            name = f"{re.sub(old, '', picture.member)}.{suffix}"
            if counts[name] == counts[picture.member] and (name, picture.repeat) in by_repeat:
                return by_repeat[name, picture.repeat]
            if (name, picture.sample) in by_sample:
                return by_sample[name, picture.sample]
        return -1

    return {entry.path: [place(entry, suffix) for suffix in suffixes] for entry in entries}


def held_texts(files: Entries) -> pa.Array:
    """Give the text of each member that carries its bytes, or null if it must be read with more care."""
    data = columns.joined(files.column("data"))
    if (is_odd := files.having("pieces") | (files.numbers("size") > MOST_BYTES)).any():
        data = data.take(columns.numbers([None if odd else at for at, odd in enumerate(is_odd)]))
    return _texts(pa.concat_arrays([data]))  # which copies a slice out of its buffer


def _stems(paths: pa.Array, old: str) -> pa.Array:
    return pc.replace_substring_regex(paths, old, "")


def _with_suffix(stems: pa.Array, suffix: str) -> pa.Array:
    return pc.binary_join_element_wise(stems, *columns.strings([suffix, "."]))


def _texts(data: pa.Array) -> pa.Array:
    """Decode the texts, with null for those that `as_text` would change or refuse."""
    everything = b"".join(buffer.to_pybytes() for buffer in data.buffers()[2:] if buffer)
    try:
        if b"\0" not in everything and _BOM not in everything:
            return data.cast(pa.large_string())
    except pa.ArrowInvalid:
        pass
    decoded = ["\0" if value is None else value.decode(errors="replace") for value in data.to_pylist()]
    return columns.strings([None if re.search("[\0\ufeff\ufffd]", text) else text for text in decoded], True)
