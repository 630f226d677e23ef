"""The `Walker` goes through folders, buckets and archives in code-point order, a folder at a time.

A companion, such as the STEM.mask.png that `save` writes, lies beside its picture and gives no row.
"""

from __future__ import annotations

import os
import re
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from rayimg.errors import Error, as_bad_file, log, redact
from rayimg.sources import names
from rayimg.sources.archives.index import PACKED_COMPANION, Index, Indexer, are_packed_companions
from rayimg.sources.entries import Entries, Entry, Failure, FileEntry, entry_at
from rayimg.sources.storage.storage import Storage

_MAY_BE_ARCHIVE = re.compile(r"\.(?:zip|tar|t[gbx]z)")
_KEPT_LISTINGS = 16
_ZARR_MARKS, _DELTA_LOG = (".zarray", ".zgroup", "zarr.json"), "_delta_log"
_ZARR = "it is a Zarr store, whose files are chunks and not pictures; convert it to OME-TIFF or NIfTI"
_DELTA = (
    "it is a Delta table, whose files still hold deleted rows; "
    "pass the table that deltalake's DeltaTable.to_pyarrow_table gives"
)
_Scan = tuple[list[str], list[tuple[str, "os.DirEntry[str]"]]]


class Group(NamedTuple):
    """It holds files that follow each other in one folder."""

    folders: tuple[str, ...]  # from below the source down to them
    entries: Sequence[str | Entry] | Entries


class _Folder(NamedTuple):
    path: str
    names: tuple[str, ...]  # from below the source down to it
    real: str
    links: tuple[str, ...]  # the real folders that hold the links followed to get here


@dataclass
class _Links:
    """It decides which links one walk follows.

    Each route through folders that link to each other would be a row.
    """

    top: str
    repeated: list[str]
    followed: set[str] = field(default_factory=set)

    def follow(self, link: str, place: str, above: _Folder) -> str | None:
        """Find where `link` really leads, or None if it is not entered. `place` is its own real path."""
        target = os.path.realpath(link)
        if any(_is_within(folder, target) for folder in (*above.links, above.real)):
            log.debug("%s links back to %s, so it is not entered", link, target)
            return None
        if above.links and (place in self.followed or (self._is_walked(place) and self._is_walked(target))):
            self.repeated.append(link)
            return None
        self.followed.add(place)
        return target

    def _is_walked(self, real: str) -> bool:
        return _is_within(real, self.top) and not names.is_hidden(os.path.relpath(real, self.top))


def _is_within(path: str, folder: str) -> bool:
    return f"{path}{os.sep}".startswith(os.path.join(folder, ""))


class Walker:
    """It makes its indexer only when it meets an archive."""

    def __init__(
        self, storage: Storage, make_indexer: Callable[[], Indexer], recurse: bool, archives: bool
    ) -> None:
        self._storage, self._make_indexer, self._recurse, self._archives = (
            storage,
            make_indexer,
            recurse,
            archives,
        )
        self.repeated_links: list[str] = []
        # What a look for a dataset's layout has seen, so that the walk asks for nothing twice.
        self._scans: dict[str, _Scan] = {}
        self._indexes: dict[str, Index] = {}
        self._listings: dict[tuple[str, int | None], list[tuple[str, Entry]] | Error] = {}

    def peek(self, folder: str) -> _Scan:
        if folder not in self._scans:
            self._scans[folder] = _scan(folder)
        return self._scans[folder]

    def peek_archive(self, location: str) -> Index:
        if location not in self._indexes:
            self._indexes[location] = self.indexer.index(location)
        return self._indexes[location]

    def without_archives(self) -> Walker:
        walker = copy(self)
        walker._recurse, walker._archives = True, False
        return walker

    @cached_property
    def indexer(self) -> Indexer:
        return self._make_indexer()

    def local(self, path: str, folders: tuple[str, ...] = ()) -> Iterator[Group]:
        top = _Folder(path, folders, os.path.realpath(path), ())
        links = _Links(top.real, self.repeated_links)
        stack = [self._contents(top, links)]  # not recursion, since folders may be thousands deep
        while stack:
            if (item := next(stack[-1], None)) is None:
                stack.pop()
            elif isinstance(item, _Folder):
                stack.append(self._contents(item, links))
            else:
                yield item

    def _contents(self, here: _Folder, links: _Links) -> Iterator[Group | _Folder]:
        path, folders = here.path, here.names
        try:
            files, subfolders = self._scans.pop(path) if path in self._scans else _scan(path)
        except _Store as store:
            yield Group(folders, [entry_at(path).failed(store.refusal(path, is_source=not folders))])
            return
        except OSError as error:
            yield Group(
                folders, [entry_at(path).failed(f"the folder cannot be listed: {as_bad_file(error)}")]
            )
            return
        prefix = os.path.join(path, "")
        inside: dict[str, os.DirEntry[str] | None] = dict(subfolders) if self._recurse else {}
        if self._archives and _MAY_BE_ARCHIVE.search("/".join(files).lower()):
            inside |= dict.fromkeys(filter(names.is_archive, files))
            files = [name for name in files if name not in inside]
            self.indexer.prefetch([prefix + name for name, folder in inside.items() if folder is None])
        done = 0
        for name in sorted(inside, key=lambda name: name + "/"):
            stop = bisect(files, name + "/")
            if stop > done:
                yield Group(folders, [prefix + file for file in files[done:stop]])
            done = stop
            if (folder := inside[name]) is None:
                yield from self.archive(prefix + name, (*folders, names.folder_name(name)))
                continue
            place = os.path.join(here.real, name)
            if not folder.is_symlink():
                yield _Folder(folder.path, (*folders, name), place, here.links)
            elif target := links.follow(folder.path, place, here):
                yield _Folder(folder.path, (*folders, name), target, (*here.links, here.real))
        if done < len(files):
            yield Group(folders, [prefix + file for file in files[done:]])

    def archive(self, location: str, folders: tuple[str, ...] = ()) -> Iterator[Group]:
        index = self._indexes.pop(location, None) or self.indexer.index(location)
        if not (index.is_flat and isinstance(index.entries, Entries)):
            entries = (one for one in index.entries if not _is_packed_companion(one.member))
            return self.tree(((entry.member, entry) for entry in entries), folders)
        is_companion = are_packed_companions(index.entries)
        pictures = index.entries.take(np.flatnonzero(~is_companion)) if is_companion.any() else index.entries
        return iter([Group(folders, pictures)])

    def remote(self, url: str, depth: int | None = None) -> list[tuple[str, Entry]]:
        """List every file below a URL, with its name from there, in order."""
        if (found := self._listings.get((url, depth))) is None:
            try:
                files = self._storage.list(url, depth)
                found = [(name, FileEntry(names.public(link), link, size)) for name, link, size in files]
            except Error as error:
                found = error
            if len(self._listings) < _KEPT_LISTINGS:
                self._listings[url, depth] = found
        if isinstance(found, Error):
            raise found
        return found

    def stored(self, files: Sequence[tuple[str, Entry]], chosen: bool = False) -> Iterator[Group]:
        """Do as `tree` does, but index the archives among the files side by side."""
        if self._archives or chosen:
            archives = [file for file in files if names.is_archive(file[0]) and not names.is_hidden(file[0])]
            self.indexer.prefetch([one.location or one.path for _, one in archives if not one.member])
        return self.tree(files, chosen=chosen)

    def tree(
        self, files: Iterable[tuple[str, Entry]], folders: tuple[str, ...] = (), chosen: bool = False
    ) -> Iterator[Group]:
        """Group a sorted, flat list of files. `chosen` ones were picked by a glob, at whatever depth."""
        for folder, group in groupby(_without_stores(list(files)), lambda file: file[0].rpartition("/")[0]):
            if folder and (names.is_hidden(folder) or not (self._recurse or chosen)):
                continue
            members, parts = list(group), filter(None, folder.split("/"))
            here = (*folders, *(map(names.folder_name, parts) if members[0][1].member else parts))
            entries: list[Entry] = []
            start = len(folder) + bool(folder)
            for name, entry in members:
                if name.startswith(".", start):
                    continue
                if entry.member or not (names.is_archive(name) and (self._archives or chosen)):
                    entries.append(entry)
                else:
                    yield Group(here, entries)
                    entries = []
                    yield from self.archive(
                        entry.location or entry.path, (*here, names.folder_name(name[start:]))
                    )
            yield Group(here, entries)


def _is_packed_companion(member: str) -> bool:
    return ".mask." in member and re.match(PACKED_COMPANION, member) is not None


class _Store(ValueError):
    """The folder is a store whose files only look like pictures or tables. It has the name that shows it."""

    def refusal(self, path: str, is_source: bool) -> str:
        cause = _DELTA if self.args[0] == _DELTA_LOG else _ZARR
        if is_source:
            raise Error(f"{redact(path)}: {cause}.") from None
        return cause


def _without_stores(files: list[tuple[str, Entry]]) -> list[tuple[str, Entry]]:
    """Put one bad entry in place of each store's files."""
    text = "\n".join([name for name, _ in files])
    if not any(mark in text for mark in (*_ZARR_MARKS, _DELTA_LOG)):
        return files
    marks = "|".join(map(re.escape, _ZARR_MARKS))
    found = re.findall(rf"(?m)^(.*/|)((?:{marks})$|{_DELTA_LOG}(?=/))", text)
    stores = {folder: mark for folder, mark in found if not names.is_hidden(folder)}
    kept, inside = [], None
    for name, entry in files:
        if inside is None or not name.startswith(inside):
            above = accumulate((part + "/" for part in name.split("/")[:-1]), initial="")
            if (inside := next((folder for folder in above if folder in stores), None)) is None:
                kept.append((name, entry))
            else:
                path = "".join(entry.path.rsplit(name[len(inside) :], 1))
                cause = _Store(stores[inside]).refusal(path, is_source=not inside)
                kept.append((inside[:-1], Failure(path, fault=cause)))
    return kept


def _scan(path: str) -> _Scan:
    """Give the names of the files, in order, and the folders."""
    files, folders = [], []
    with os.scandir(path) as entries:
        for entry in entries:
            try:
                if entry.is_file():
                    files.append(entry.name)
                elif entry.is_dir():
                    if not names.is_hidden(entry.name):
                        folders.append((entry.name, entry))
                elif not os.path.exists(entry):  # a broken link is reported; a pipe or socket is no file
                    files.append(entry.name)
            except OSError:  # a link that leads round in a circle, or where we may not look
                files.append(entry.name)
    files.sort()
    for mark in _ZARR_MARKS:
        if files and files[bisect(files, mark) - 1] == mark:
            raise _Store(mark)
    if _DELTA_LOG in dict(folders):
        raise _Store(_DELTA_LOG)
    del files[bisect(files, ".") : bisect(files, "/")]  # the hidden ones
    return files, folders


MARK = ".mask"
_GDAL_COMPANION = re.compile(r"(?i)\.(?:ovr|msk)\Z")  # a raster's overviews and its mask, which are TIFFs
_MAY_BE_COMPANION = re.compile(r"\.(?:mask\.|ovr|msk|OVR|MSK)")
_COMPANION = re.compile(r"(.*)\.mask\.(?:png|tif|nii\.gz)", re.DOTALL)


def pictures_stem(name: str) -> str | None:
    """Give the name of the picture that a companion belongs to, without its suffix.

    None for any other file.
    """
    match = _COMPANION.fullmatch(name)
    return match[1] if match else None


def without_companions(groups: Iterable[Group]) -> Iterator[Group]:
    """A companion is left out only beside its picture, so a folder or pattern of them alone still loads."""
    for _, run in groupby(groups, attrgetter("folders")):
        parts = list(run)
        if not any(_may_hold_companions(part.entries) for part in parts):
            yield from parts
            continue
        listed = [list(map(_name, part.entries)) for part in parts]
        picture = re.compile(rf"(.*?){names.image_suffix()}", re.DOTALL)
        stems = {match[1] for part in listed for match in map(picture.fullmatch, part) if match}
        for (folders, entries), part in zip(parts, listed, strict=True):
            kept = [
                place
                for place, name in enumerate(part)
                if pictures_stem(name) not in stems and not _GDAL_COMPANION.search(name)
            ]
            if isinstance(entries, Entries):
                yield Group(folders, entries.take(np.array(kept, np.int64)))
            else:
                yield Group(folders, [entries[place] for place in kept])


def _may_hold_companions(entries: Sequence[str | Entry] | Entries) -> bool:
    if isinstance(entries, Entries):
        return bool(pc.any(pc.match_substring_regex(entries.paths, _MAY_BE_COMPANION.pattern)).as_py())
    paths = "/".join([entry if isinstance(entry, str) else entry.path for entry in entries])
    return _MAY_BE_COMPANION.search(paths) is not None


def _name(entry: str | Entry) -> str:
    if isinstance(entry, str):
        return entry
    return f"{entry.location}/{entry.member}" if entry.member else names.plain_name(entry.path)
