"""A `Place` is a path on a disk, on a server or in an archive, so that a dataset is read alike from each."""

from __future__ import annotations

import os
import posixpath
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote, unquote

import numpy as np

from rayimg.errors import Error, redact
from rayimg.sources import names
from rayimg.sources.entries import Entries, Entry, Failure, FileEntry
from rayimg.sources.listing.walk import Group, Walker
from rayimg.sources.storage.storage import Storage

ABSENT = "there is no such file"


@dataclass(frozen=True)
class Place:
    tree: Tree
    path: str  # from the tree's root, which is "/"

    def __truediv__(self, relative: str) -> Place:
        return Place(self.tree, posixpath.normpath(posixpath.join(self.path, relative)))

    def __str__(self) -> str:
        return redact(self.location)

    @property
    def location(self) -> str:
        """Spell it as a source."""
        return self.tree.location(self.path)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Place:
        return self / ".."

    def has_file_ending(self, ends: Sequence[str]) -> bool:
        """Search all the names at once, since a plain folder may have millions."""
        text = self.tree.seen(self.path)[2]
        return any(end + "/" in text for end in ends)

    def files(self) -> list[str]:
        """Give the names of the files in this folder, in order. There are none if it is no folder."""
        return self.tree.seen(self.path)[0]

    def is_at_hand(self) -> bool:
        """Say whether this folder's files and folders can be had with no request."""
        return self.tree.is_at_hand(self.path)

    def folders(self) -> list[str]:
        return self.tree.seen(self.path)[1]

    def below(self) -> list[str]:
        """Give the relative names of the files at any depth, in order. Archives are not opened."""
        return self.tree.below(self.path)

    def groups(self) -> Iterator[Group]:
        """Walk it as a source that is a folder is walked."""
        return self.tree.groups(self.path)

    def is_file(self) -> bool:
        return self.tree.has(self.path)

    def entries(self, relative: Sequence[str]) -> Entries:
        """Give an entry for each name. One that is known to be missing has the fault `ABSENT`."""
        prefix = posixpath.join(self.path, "")
        return self.tree.entries([one if one[:1] == "/" else prefix + one for one in relative])


class Tree(ABC):
    def __init__(self, storage: Storage, walker: Walker) -> None:
        self.storage, self.walker = storage, walker
        self._seen: dict[str, tuple[list[str], list[str], str]] = {}

    def seen(self, folder: str) -> tuple[list[str], list[str], str]:
        """Give a folder's files, its folders, and the files as one text."""
        if folder not in self._seen:
            files, folders = self.scan(folder)
            self._seen[folder] = files, folders, "/".join(files) + "/"
        return self._seen[folder]

    def is_at_hand(self, folder: str) -> bool:
        return True

    @abstractmethod
    def location(self, path: str) -> str: ...

    @abstractmethod
    def scan(self, folder: str) -> tuple[list[str], list[str]]: ...

    @abstractmethod
    def below(self, folder: str) -> list[str]: ...

    @abstractmethod
    def groups(self, folder: str) -> Iterator[Group]: ...

    @abstractmethod
    def has(self, path: str) -> bool: ...

    @abstractmethod
    def entries(self, paths: Sequence[str]) -> Entries: ...


class Disk(Tree):
    def location(self, path: str) -> str:
        return path

    def scan(self, folder: str) -> tuple[list[str], list[str]]:
        try:
            files, folders = self.walker.peek(folder)
        except (OSError, ValueError):
            return [], []
        return files, sorted(name for name, _ in folders)

    def below(self, folder: str) -> list[str]:
        groups = self.walker.without_archives().local(folder) if os.path.isdir(folder) else ()
        paths = (one if isinstance(one, str) else one.path for group in groups for one in group.entries)
        start = len(os.path.join(folder, ""))
        return [path[start:] for path in paths]

    def groups(self, folder: str) -> Iterator[Group]:
        return self.walker.local(folder)

    def has(self, path: str) -> bool:
        return os.path.isfile(path)

    def entries(self, paths: Sequence[str]) -> Entries:
        return Entries.of(paths)


class _Flat(Tree):
    """Its files are known from flat lists of their names."""

    def scan(self, folder: str) -> tuple[list[str], list[str]]:
        paths, at, stop = self._span(folder)
        start = len(folder.rstrip("/")) + 1
        depth = folder.rstrip("/").count("/") + 1
        if "".join(paths[at:stop]).count("/") == (stop - at) * depth:  # it has only files, perhaps millions
            return [path[start:] for path in paths[at:stop] if path[start : start + 1] not in "."], []
        files: list[str] = []
        folders: list[str] = []
        while at < stop:
            name, slash, _ = paths[at][start:].partition("/")
            if name and not names.is_hidden(name):
                (folders if slash else files).append(name)
            at = bisect_left(paths, paths[at][:start] + name + "0", at) if slash else at + 1
        return files, sorted(folders)

    def below(self, folder: str) -> list[str]:
        paths, first, stop = self._span(folder)
        start = len(folder.rstrip("/")) + 1
        return [name for path in paths[first:stop] if not names.is_hidden(name := path[start:])]

    def _span(self, folder: str) -> tuple[list[str], int, int]:
        paths, folder = self._paths(folder), folder.rstrip("/")
        return paths, bisect_left(paths, folder + "/"), bisect_left(paths, folder + "0")  # "0" follows "/"

    @abstractmethod
    def _paths(self, folder: str) -> list[str]:
        """Give sorted paths, among which are all those below `folder`."""


class Remote(_Flat):
    """It lists a folder only when asked, so a file that describes a dataset needs no index pages."""

    def __init__(self, storage: Storage, walker: Walker, url: str) -> None:
        super().__init__(storage, walker)
        self._is_http, self._origin = names.is_http(url), names.origin(url)
        path, mark, query = url.partition("?") if self._is_http else (url, "", "")
        self._query, path = mark + query, path[len(self._origin) :]
        self.start = Place(self, "/") / (unquote(path) if self._is_http else path).lstrip("/")
        self._url = url
        self._listed: dict[str, list[str]] = {}  # by their folder, with its final slash
        self._entries: dict[str, Entry] = {}

    def location(self, path: str) -> str:
        if path == self.start.path:
            return self._url
        if not self._is_http:
            return self._origin + path
        return self._origin + quote(path, "/@:,;=+&()!$'") + self._query

    def is_at_hand(self, folder: str) -> bool:
        return self._covering(posixpath.join(folder, "")) is not None

    def _covering(self, path: str) -> list[str] | None:
        return next((paths for folder, paths in self._listed.items() if path.startswith(folder)), None)

    def _paths(self, folder: str) -> list[str]:
        prefix = posixpath.join(folder, "")
        if (paths := self._covering(prefix)) is not None:
            return paths
        url = self._url if folder == self.start.path else names.join(self.location(folder), "")
        with suppress(Error):  # it may be only a guess at where files lie, and forbidden
            if files := self.walker.remote(url):
                self._entries.update((prefix + name, entry) for name, entry in files)
                return self._listed.setdefault(prefix, [prefix + name for name, _ in files])
        return []

    def groups(self, folder: str) -> Iterator[Group]:
        (paths, first, stop), start = self._span(folder), len(folder.rstrip("/")) + 1
        return self.walker.stored([(path[start:], self._entries[path]) for path in paths[first:stop]])

    def has(self, path: str) -> bool:
        if self._covering(path) is not None:
            return path in self._entries
        try:
            return bool(self.storage.open(self.location(path), length=1))
        except (Error, OSError):
            return False

    def entries(self, paths: Sequence[str]) -> Entries:
        return Entries.of([self._entries.get(path) or self._unlisted(path) for path in paths])

    def _unlisted(self, path: str) -> Entry:
        entry = FileEntry(names.public(url := self.location(path)), url)
        return entry if self._covering(path) is None else entry.failed(ABSENT)


class Archive(_Flat):
    def __init__(self, storage: Storage, walker: Walker, location: str) -> None:
        super().__init__(storage, walker)
        self._location, self._members = location, walker.peek_archive(location).entries
        if isinstance(self._members, Entries):
            members = self._members.column("member").to_pylist()
        else:
            members = [entry.member for entry in self._members]
        self._sorted = ["/" + member for member in members if member]
        # A damaged archive ends with an entry that says so.
        self.damage = None if len(self._sorted) == len(members) else list(self._members)[-1].fault

    def location(self, path: str) -> str:
        scheme = "zip" if names.plain_name(self._location).lower().endswith(".zip") else "tar"
        return self._location if path == "/" else f"{scheme}://{path[1:]}::{self._location}"

    def _paths(self, folder: str) -> list[str]:
        return self._sorted

    def groups(self, folder: str) -> Iterator[Group]:
        (_, first, stop), start = self._span(folder), len(folder.rstrip("/"))
        return self.walker.tree((one.member[start:], one) for one in self._take(range(first, stop)))

    def has(self, path: str) -> bool:
        return self._place(path) >= 0

    def _place(self, path: str) -> int:
        at = bisect_left(self._sorted, path)
        return at if self._sorted[at : at + 1] == [path] else -1

    def _take(self, places: Sequence[int]) -> Entries:
        if isinstance(self._members, Entries):
            return self._members.take(np.array(places, np.int64))
        return Entries.of([self._members[at] for at in places])

    def entries(self, paths: Sequence[str]) -> Entries:
        places = np.array([self._place(path) for path in paths], np.int64)
        is_absent = places < 0
        absent = [names.public(self.location(paths[at])) for at in np.flatnonzero(is_absent).tolist()]
        failures = Entries.of([Failure(path, fault=ABSENT) for path in absent])
        both = Entries.concat([self._take(places[~is_absent].tolist()), failures])
        return both.take(is_absent.argsort(kind="stable").argsort())


def place_of(location: str, storage: Storage, walker: Walker) -> Place:
    """Find the place of an absolute path, a URL or a member. An archive stands for its root."""
    member, outer = names.split_member(location) or ("", location)
    if names.is_archive(names.plain_name(outer)) and not os.path.isdir(outer):
        return Place(Archive(storage, walker, outer), "/") / member
    if names.is_url(location):
        return Remote(storage, walker, location).start
    return Place(Disk(storage, walker), location)
