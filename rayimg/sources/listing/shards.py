"""WebDataset shards as the parts of a streamed source. A listed picture carries its bytes."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import BadFile, Error, as_bad_file, redact
from rayimg.sources import names
from rayimg.sources.archives.keys import Keys, SplitSamples, key_of
from rayimg.sources.archives.members import Archive, CompressedTarEntry, TarEntry
from rayimg.sources.archives.tar import TarMember
from rayimg.sources.archives.tar_stream import Members, TarStream
from rayimg.sources.entries import Entries, Entry, Failure
from rayimg.sources.listing.listing import BulkyColumn, Listing
from rayimg.sources.listing.parts import CHUNK_BYTES, Parts, joined
from rayimg.sources.storage.request import ANY_VERSION, UNKNOWN_SIZE, Part, is_absent
from rayimg.sources.storage.storage import Storage
from rayimg.sources.storage.stream import Download
from rayimg.table import columns

IDS_A_SHARD = 1_000_000_000
_FIRST_SPAN = 1 << 20  # small, since it is fetched for each shard that is opened ahead
_LONGEST_SAMPLE = 64  # members; more share a key only because their names have dots of their own
_INNER_ARCHIVE = "it is an archive inside a streamed shard; pass indexed=True"


@dataclass(frozen=True)
class Shards(Parts):
    numbers: np.ndarray  # each one's place in the source
    heads: Mapping[int, Part]  # by number, the bytes that were fetched to look at a shard
    sidecars: tuple[str, ...] = ()
    mask: str | None = None  # the suffix of each picture's mask
    splits: pa.Array | None = None  # each one's
    knows_classes = False

    def take(self, places: np.ndarray) -> Self:
        numbers = self.numbers[places]
        heads = {number: head for number, head in self.heads.items() if number in numbers}
        splits = None if self.splits is None else self.splits.take(columns.numbers(places))
        return replace(super().take(places), numbers=numbers, heads=heads, splits=splits)

    def first_rows(self, storage: Storage) -> Listing:
        """List those that have been fetched already, as if the shard were cut after them."""
        if not (head := self.heads.get(number := int(self.numbers[0]))):
            return super().first_rows(storage)
        cut = replace(self, heads={number: head._replace(size=len(head.data))})
        return joined(
            [one for one in cut.listings(0, storage) if one.files.having("member").any()] or [self.empty]
        )

    def holding(self, storage: Storage, nbytes: int) -> Self:
        entry, number = next(iter(self.files.slice(0, 1))), int(self.numbers[0])
        if not names.is_url(entry.location):
            return self
        head = first_bytes(storage, entry.location, nbytes, self.heads.get(number))
        return replace(self, heads={**self.heads, number: head} if head else self.heads)

    def listings(self, place: int, storage: Storage) -> Generator[Listing]:
        entry, number = next(iter(self.files.slice(place, place + 1))), int(self.numbers[place])
        location = entry.location or entry.path
        download = Download(storage, location, self.heads.get(number))
        with closing(TarStream(download.pieces, storage.max_bytes + 1)) as stream:
            lister = _ShardLister(
                self.take(np.array([place])), Archive(entry.path, location), number, download, stream
            )
            try:
                yield from map(lister.listing, _whole_samples(stream))
            except (BadFile, OSError) as error:
                if is_absent(error) and not stream.reached:
                    raise Error(
                        f"{redact(entry.path)} is missing, and {self.empty.source} names it. Check the range."
                    ) from None
                yield lister.failure(as_bad_file(error))


def first_bytes(storage: Storage, location: str, count: int, known: Part | None = None) -> Part | None:
    """Fetch the start of a shard, or as much of it as can be had. Its reader will meet any fault again."""
    download, pieces = Download(storage, location, known), []
    try:
        for piece in download.pieces(0, count):
            pieces.append(piece)
    except (BadFile, OSError) as error:
        as_bad_file(error)
    return Part(b"".join(pieces), download.size, download.version) if pieces else None


def _whole_samples(stream: TarStream) -> Iterator[Members]:
    """Hold back the members of the last key, since more of them may follow."""
    held, before = Members(), 0  # and how many members the sample before them had
    try:
        for run in stream.runs(chain([_FIRST_SPAN], repeat(CHUNK_BYTES))):
            held += run
            run.data.clear()  # a paused shard is to hold only what it has yet to give
            if cut := _last_sample(held.names, len(held)):
                before = cut - _last_sample(held.names, cut)
                ready, held = [held[:cut]], held[cut:]
                yield ready.pop()
    except (BadFile, OSError):
        # The last sample is whole only if all its data came, and it has as many members as the one before.
        if held and len(held) >= before > 0 and held.offsets[-1] + held.sizes[-1] <= stream.reached:
            yield held
        raise
    if held:
        yield held


def _last_sample(members: list[bytes], stop: int) -> int:
    """Find where the members with the last key before `stop` begin."""
    start, key = stop, None
    for at in range(stop - 1, -1, -1):
        own = key_of(members[at].replace(b"._", b"", 1) if b"._" in members[at] else members[at])
        if key not in (None, own):
            return start
        start, key = at, own
        if stop - at > _LONGEST_SAMPLE:
            stem = members[stop - 1].rpartition(b".")[0]
            others = (at for at in range(stop - 1, 0, -1) if not members[at - 1].startswith(stem))
            return next(others, 0)
    return start


class _ShardLister:
    """It makes the listings of one shard, in turn."""

    def __init__(
        self, shards: Shards, archive: Archive, number: int, download: Download, stream: TarStream
    ) -> None:
        self._shards, self._archive, self._download, self._stream = shards, archive, download, stream
        self._next_id = number * IDS_A_SHARD
        self._suffixes = [*shards.sidecars, *filter(None, [shards.mask])]  # of what lies beside a picture
        self._split = SplitSamples(self._suffixes)
        self._seen: set[str] = set()
        self._repeats: Counter[str] = Counter()
        self._path_parts = columns.strings(["tar://", f"::{archive.path}", ""])

    def listing(self, members: Members) -> Listing:
        texts, shards = members.texts(), self._shards
        keys = Keys(texts, shards.sidecars)
        if (key := self._split.find(keys)) is not None:
            # This is no bad row, since the picture may have been given already, without its label.
            raise Error(
                f"The files of the sample {key!r} lie apart in {redact(self._archive.path)}, so streaming "
                "cannot pair them. Pass indexed=True, or write the shard again with `tar --sort=name`."
            )
        rows = np.flatnonzero(keys.pictures(keys.groups))
        if not len(rows):
            return shards.empty
        if archives := [code for code, suffix in enumerate(keys.suffixes) if names.is_archive(suffix)]:
            inner = rows[np.isin(keys.codes[rows], archives)].tolist()
            members.unusual |= {members.offsets[at]: _INNER_ARCHIVE for at in inner}
        files = self._entries(members, texts, rows, are_rows=True)
        return self._listed(
            files, {one: self._entries(members, texts, keys.beside(rows, one)) for one in self._suffixes}
        )

    def failure(self, fault: BadFile) -> Listing:
        """Make the one bad row of a shard that is damaged."""
        beside = dict.fromkeys(self._suffixes, Entries.of([Failure("")]))
        return self._listed(Entries.of([self._archive.failed(fault)]), beside)

    def _listed(self, files: Entries, beside: dict[str, Entries]) -> Listing:
        empty, count = self._shards.empty, len(files)
        ids = columns.numbers(self._next_id + np.arange(count))
        self._next_id += count
        labels = [pa.nulls(count, kind) for kind in empty.columns.schema.types[2:]]
        listed = pa.Table.from_arrays([ids, files.paths, *labels], schema=empty.columns.schema)
        listing = replace(empty, columns=listed, files=files, carried=None, bulky={}, beside=beside)
        if self._shards.splits is not None:
            split = pa.repeat(self._shards.splits[0], count)
            listing = replace(listing, carried=pa.table({"split": split}))
        return with_masks(listing, mask, beside.pop(mask)) if (mask := self._shards.mask) else listing

    def _entries(
        self, members: Members, texts: pa.Array, places: np.ndarray, are_rows: bool = False
    ) -> Entries:
        """Make an entry for each of `places`. One for -1 has no `member`."""
        chosen, is_absent = places.tolist(), places < 0
        named = texts.take(
            columns.numbers([None if at < 0 else at for at in chosen] if is_absent.any() else places)
        )
        scheme, outer, nothing = self._path_parts
        paths = pc.binary_join_element_wise(scheme, named, outer, nothing)
        data = [None if at < 0 else members.data[at] for at in chosen]
        sizes = np.where(is_absent, 0, np.take(members.sizes, places))
        own: dict = {"member": named, "size": sizes, "packed_size": sizes, "data": columns.binaries(data)}
        if are_rows and (numbers := self._numbered(named.to_pylist())):
            marks = columns.strings([f"#{number}" * (number > 1) for number in numbers])
            paths, own["repeat"] = pc.binary_join_element_wise(paths, marks, nothing), np.array(numbers)
        if are_rows or None in data or members.unusual:  # what it takes to find the file again
            own |= {"location": self._archive.location, "offset": np.take(members.offsets, places)}
            own["version"] = ANY_VERSION if self._download.size == UNKNOWN_SIZE else self._download.version
        if None in data:
            own["crc"] = np.array([zlib.crc32(members.headers[at]) for at in chosen])
        kind = CompressedTarEntry if self._stream.is_compressed and None in data else TarEntry
        entries = Entries.alike(kind, paths, **own)
        if not members.unusual:
            return entries
        notes = [None if at < 0 else members.unusual.get(members.offsets[at]) for at in chosen]
        return (
            Entries.of(list(map(_as_noted, entries, notes)))
            if any(map(_matters, notes, own["offset"]))
            else entries
        )

    def _numbered(self, members: list[str]) -> list[int] | None:
        """Say which of its name each is, from 1, if any has come before."""
        if self._seen.isdisjoint(members) and len(set(members)) == len(members):
            self._seen.update(members)
            return None
        numbers = []
        for name in members:
            self._repeats[name] += name in self._seen
            self._seen.add(name)
            numbers.append(self._repeats[name] + 1)
        return numbers


def _matters(note: TarMember | str | None, offset: int) -> bool:
    return isinstance(note, str) or bool(note and (note.pieces or note.offset != offset))


def _as_noted(entry: Any, note: TarMember | str | None) -> Entry:
    """Apply what a member's header alone did not say: a link's target, a sparse file's map, or a fault."""
    if not isinstance(note, TarMember):
        return entry.failed(note) if note else entry
    pieces = np.array(note.pieces, "<i8").tobytes() or None
    size = note.pieces[-2] if note.pieces else note.size
    return replace(entry, offset=note.offset, size=size, packed_size=note.size, crc=note.crc, pieces=pieces)


def with_masks(listing: Listing, suffix: str, masks: Entries) -> Listing:
    """Give a listing a column of masks, named after their suffix. One that has no `member` is missing."""
    if not (is_there := masks.having("member")).all():
        masks = Entries.concat([masks, Entries.failures([f"it is missing: its sample has no .{suffix}"])])
    places = columns.numbers(np.where(is_there, np.arange(len(is_there)), len(is_there)))
    carried = (
        pa.table({suffix: places})
        if listing.carried is None
        else listing.carried.append_column(suffix, places)
    )
    return replace(
        listing, carried=carried, bulky={suffix: BulkyColumn(pa.field(suffix, pa.binary()), masks)}
    )
