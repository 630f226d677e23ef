"""This module indexes an archive, and those inside it, as entries that say where each member lies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import IO, NamedTuple, Protocol, TypeVar, cast

import numpy as np
import pyarrow.compute as pc

from rayimg.errors import BadFile, Error, Unusable, as_bad_file, check_machine, check_size
from rayimg.formats.file import HEAD_BYTES, File, HeldFile
from rayimg.sources import names
from rayimg.sources.archives import repeats, tar
from rayimg.sources.archives.members import Archive, CompressedTarEntry, Listed, Member, TarEntry
from rayimg.sources.archives.sidecars import ArchiveSidecars, are_sidecars, short_bytes
from rayimg.sources.archives.tar import compression, open_tar
from rayimg.sources.archives.tar_index import TarIndex, tar_columns
from rayimg.sources.archives.zip_index import zip_entries
from rayimg.sources.entries import Entries, entry_at
from rayimg.sources.storage.request import Part
from rayimg.sources.storage.storage import Storage, StoredFile
from rayimg.table.columns import as_mask

Result = TypeVar("Result")
_ARCHIVE = rf"(?i)\.(?:{'|'.join(end[1:] for end in names.ARCHIVE_SUFFIXES)})$"
_NOT_FLAT = rf"^\.|/|{_ARCHIVE}"
# As `save` names them. They are no pictures of their own, and have no ids.
PACKED_COMPANION = r"^shard-\d+-[0-9a-f]{8}-\d+\.mask\."


class Map(Protocol):
    """It applies `function` to each file, in order, perhaps on other machines.

    It and its results must pickle.
    """

    def __call__(
        self, function: Callable[[Storage, str], Result], locations: Sequence[str]
    ) -> Iterator[Result]: ...


class Index(NamedTuple):
    """It holds the members in code-point order, then a faulty entry for the archive if it is damaged."""

    entries: Entries | list[Listed]
    sidecars: ArchiveSidecars | None = None
    is_flat: bool = False  # it has no folders, hidden files or archives, and `entries` lacks its sidecars


def index_shard(suffixes: tuple[str, ...], storage: Storage, location: str) -> Index | None:
    """Index a sound tar of plain files into columns. Give None for any other."""
    try:
        file = storage.open(location)
        if not file.head.startswith(b"ustar", 257) or _lacks_ranges(file, location, storage):
            return None
        archive = Archive(entry_at(names.public(location)).path, location, file.version)
        keep = short_bytes(location) if suffixes else 0
        entries = tar_columns(
            tar.runs(tar.file_reader(file, names.is_url(location)), keep), archive, bool(keep)
        )
    except (Error, OSError) as error:
        check_machine(error)
        return None
    if entries is None:
        return None
    is_flat = not pc.any(pc.match_substring_regex(entries.column("member"), _NOT_FLAT)).as_py()
    if not is_flat and pc.any(pc.match_substring_regex(entries.column("member"), _ARCHIVE)).as_py():
        return None
    if not suffixes:
        return Index(entries, None, is_flat)
    sidecars = ArchiveSidecars.among(entries, suffixes)
    return Index(_without_sidecars(entries, suffixes) if is_flat else entries, sidecars, is_flat)


def are_packed_companions(entries: Entries) -> np.ndarray:
    return as_mask(pc.match_substring_regex(entries.column("member"), PACKED_COMPANION))


def _without_sidecars(entries: Entries, suffixes: Sequence[str]) -> Entries:
    """Drop the sidecars, which would triple a listing. The last stays, so that later ids are unchanged."""
    is_kept = ~are_sidecars(entries.column("member"), suffixes)
    with_ids = np.flatnonzero(~are_packed_companions(entries))
    is_kept[with_ids[-1:]] = True
    places = np.flatnonzero(is_kept[with_ids])
    counts = np.zeros(len(entries), np.int64)
    counts[with_ids[places]] = np.diff(places, prepend=-1) - 1
    rows = np.flatnonzero(is_kept)
    return entries.take(rows).with_numbers("unlisted", counts[rows], without=["data"])


def _lacks_ranges(file: File, location: str, storage: Storage) -> bool:
    has_more = names.is_http(location) and len(file.head) < file.size and not storage.relay
    return has_more and not storage.serves_ranges(location)


class Indexer:
    """It indexes each archive once.

    A compressed tar must be inflated to be listed, so the first `keep_bytes` of such members are kept and
    need no second pass. `nests` says whether archives inside an archive are opened.
    """

    def __init__(self, storage: Storage, max_bytes: int, keep_bytes: int = 0, nests: bool = True) -> None:
        self._storage = storage
        self._max_bytes = max_bytes
        self._keep_bytes = keep_bytes
        self._nests, self._nesting = nests, Nesting(self._members, max_bytes)
        self._by_name: dict[str, dict[str, Listed]] = {}
        self._lacking_sidecars: set[str] = set()  # the archives of `_by_name` whose index left them out
        self._ready: dict[str, Index | None] = {}
        self.map: Map = lambda function, locations: (function(storage, one) for one in locations)
        self.heads: dict[str, Part] = {}  # the starts of archives that have been fetched already
        self.suffixes: tuple[str, ...] = ()  # of the sidecars that are wanted
        self.sidecars: dict[str, ArchiveSidecars] = {}  # of each archive that has been indexed

    def prefetch(self, locations: Sequence[str]) -> None:
        """Index the tars among `locations` side by side, for `index` to hand out."""
        tars = [
            location
            for location in dict.fromkeys(locations)
            if names.plain_name(location).lower().endswith(".tar")
            and not (location in self._ready or location in self._by_name)
        ]
        if len(tars) > 1:
            self._ready.update(zip(tars, self.map(partial(index_shard, self.suffixes), tars), strict=True))

    def index(self, location: str) -> Index:
        index = None
        if location in self._ready:
            index = self._ready.pop(location)
        elif names.plain_name(location).lower().endswith(".tar"):
            index = index_shard(self.suffixes, self._storage, location)
        index = index or Index(self._entries(location))
        if self.suffixes:
            self.sidecars[location] = index.sidecars or ArchiveSidecars.among(
                Entries.of(list(index.entries)), self.suffixes
            )
        return index

    def sidecars_of(self, location: str) -> ArchiveSidecars:
        if location not in self.sidecars:
            self.index(location)
        return self.sidecars[location]

    def _entries(self, location: str) -> list[Listed]:
        archive = Archive(entry_at(names.public(location)).path, location)
        try:
            file = self._open(location)
        except (Error, OSError, ValueError) as error:
            return [archive.failed(as_bad_file(error))]
        entries = self._members(file, archive._replace(version=file.version))
        if self._nests:
            entries = self._nesting.opened(file, entries)
        return sorted(repeats.numbered(entries), key=lambda entry: entry.member or "\U0010ffff")

    def _members(self, file: File, archive: Archive, is_inner: bool = False) -> list[Listed]:
        """List the members in stored order, then a faulty entry for the archive if it is damaged."""
        entries: list[Listed] = []
        try:
            is_zip = file.head.startswith(b"PK") and not file.head.startswith(b"ustar", 257)
            if is_zip or (file.name.lower().endswith(".zip") and not compression(file.head)):
                entries += zip_entries(file, archive, isinstance(file, HeldFile))
            else:
                self._add_tar_entries(file, archive, entries, is_inner)
        except Exception as error:  # zipfile, zlib, bz2 and lzma each have their own
            fault = as_bad_file(error)
            if not isinstance(error, Error) and not isinstance(fault, Unusable):
                fault = BadFile(f"the archive is damaged or cut short ({fault})")
            entries.append(archive.failed(fault))
        return entries

    def by_name(self, location: str, wanted: str) -> dict[str, Listed]:
        """Give the index for looking up a member or pattern, by `repeats.index_key`.

        Its own fault is under "".
        """
        if location not in self._by_name:
            index = self.index(location)
            self._by_name[location] = _keyed(index)
            if index.is_flat and self.suffixes:
                self._lacking_sidecars.add(location)
        if location in self._lacking_sidecars and wanted not in self._by_name[location]:
            # It may name or match sidecars, which have ids, so index the shard again with them.
            self._lacking_sidecars.remove(location)
            whole = index_shard((), self._storage, location) or Index(self._entries(location))
            self._by_name[location] = _keyed(whole)
        return self._by_name[location]

    def check_size(self, size: int) -> None:
        check_size(size, self._max_bytes, "the archive member")

    def _open(self, location: str) -> File:
        head = self.heads.pop(location, None)
        file = StoredFile(self._storage, location, *head) if head else self._storage.open(location)
        if not _lacks_ranges(file, location, self._storage):
            return file
        if file.size > self._max_bytes:
            raise Unusable("its server gives no ranges and it exceeds max_image_bytes; download it first")
        return HeldFile(file.name, file.read(), file.size, file.version)

    def _add_tar_entries(self, file: File, archive: Archive, entries: list[Listed], is_inner: bool) -> None:
        """Add to `entries` whatever precedes any damage."""
        is_compressed = compression(file.head) is not None
        short = short_bytes(archive.location) if self.suffixes else 0
        if is_compressed:
            keeps = self._nesting.hold if is_inner else lambda size: size < short or self._keeps(size)
            index = TarIndex(archive, CompressedTarEntry, keeps)
        else:
            index = TarIndex(archive, TarEntry, lambda size: size < short or isinstance(file, HeldFile))
        try:
            if not is_compressed:
                index.read(tar.file_reader(file, names.is_url(archive.location)))
                return
            with open_tar(file) as stream:
                index.read(tar.stream_reader(stream))
                while stream.read(1 << 20):  # the checksum comes last
                    pass
        except Exception as error:
            if is_compressed:
                # Damage may lie in any member. After a cut, a sound header vouches for all but the last.
                if not isinstance(fault := as_bad_file(error), Unusable):
                    fault = BadFile(f"its archive is damaged or cut short ({fault})")
                index.distrust(fault, last_only=isinstance(error, EOFError))
            raise
        finally:
            entries += index.entries()

    def _keeps(self, size: int) -> bool:
        if size > min(self._keep_bytes, self._max_bytes):
            return False
        self._keep_bytes -= size
        return True


def _keyed(index: Index) -> dict[str, Listed]:
    return {
        repeats.index_key(entry.member, entry.repeat) if entry.repeat else entry.member: entry
        for entry in cast(list[Listed], index.entries)
    }


_DEEPEST = 3  # a ZIP can be made to hold itself


class Nesting:
    """An inner archive that is stored as it is gets read in place. Others are held, up to `max_bytes` in all.

    `members` lists a file, given the entry of its archive, and ends with a faulty entry if it is damaged.
    """

    def __init__(self, members: Callable[[File, Archive, bool], list[Listed]], max_bytes: int) -> None:
        self._members, self._max_bytes, self._held = members, max_bytes, 0

    def hold(self, size: int) -> bool:
        if self._held + size > self._max_bytes:
            raise Unusable(
                f"compressed archives in an archive come to over max_image_bytes={self._max_bytes:,}; "
                "unpack the outer archive, or raise that option"
            )
        self._held += size
        return True

    def opened(self, file: File, entries: list[Listed], depth: int = 1) -> list[Listed]:
        """Replace each archive among `entries` by its members."""
        archives = {
            at: entry
            for at, entry in enumerate(entries)
            if names.is_archive(entry.member)
            and isinstance(entry, Member)
            and not names.is_hidden(entry.member)
        }
        if not archives:
            return entries
        inside, unclaimed = {}, file.size  # members that overlap must not multiply the rows for free
        with open_tar(file) as stream:
            for at, entry in sorted(archives.items(), key=lambda pair: pair[1].offset):
                unclaimed -= entry.packed_size
                try:
                    if depth > _DEEPEST:
                        raise Unusable(f"it lies within over {_DEEPEST} archives; unpack the outer ones")
                    inside[at] = self._inner(*self._file(file, stream, entry, unclaimed >= 0), entry, depth)
                except (BadFile, OSError, EOFError) as error:
                    inside[at] = [entry.failed(as_bad_file(error))]
        return [one for at, entry in enumerate(entries) for one in inside.get(at, [entry])]

    def _file(self, outer: File, stream: IO[bytes], entry: Member, may_stay: bool) -> tuple[File, int]:
        """Give the inner archive, and where it starts in the outer one."""
        start, size = entry.start_in(outer), entry.size or 0
        is_plain = entry.is_stored and not isinstance(entry, CompressedTarEntry)
        if is_plain and may_stay and not isinstance(outer, HeldFile):
            stretch = _Stretch(entry.member, outer, start, entry.packed_size)
            if not compression(stretch.head):
                return stretch, start
        self.hold(max(size, entry.packed_size))
        stream.seek(start)
        return HeldFile(entry.member, entry.unpack(stream.read(entry.packed_size)), size), 0

    def _inner(self, file: File, start: int, entry: Member, depth: int) -> list[Listed]:
        archive = Archive("", entry.location, entry.version)
        scheme, outer = entry.path[:6], entry.path[6 + len(entry.member) :]
        moved = []
        for one in self.opened(file, self._members(file, archive, True), depth + 1):
            name = f"{entry.member}/{one.member}" if one.member else entry.member
            moved.append(replace(one, path=scheme + name + outer, member=name, offset=start + one.offset))
        return moved


class _Stretch(File):
    """It is a stretch of another file."""

    __slots__ = ("_outer", "_start")

    def __init__(self, name: str, outer: File, start: int, size: int) -> None:
        super().__init__(name, outer.read_range(start, min(size, HEAD_BYTES)), size)
        self._outer, self._start = outer, start

    def _fetch(self, start: int, stop: int) -> bytes:
        return self._outer.read_range(self._start + start, stop - start)
