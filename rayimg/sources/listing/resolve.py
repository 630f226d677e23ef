"""The `Resolver` works out what one name stands for: a file, folder, glob or archive, here or remote."""

from __future__ import annotations

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple
from unicodedata import normalize

from rayimg.errors import Error, as_bad_file, check_machine, redact
from rayimg.sources import names
from rayimg.sources.archives import repeats
from rayimg.sources.archives.index import Indexer
from rayimg.sources.archives.zip_index import SPLIT
from rayimg.sources.entries import Entry, Failure, FileEntry, entry_at
from rayimg.sources.listing import braces
from rayimg.sources.listing.walk import Group, Walker
from rayimg.sources.storage.request import UnlistedPage
from rayimg.sources.storage.storage import Storage

_KEPT_TAR_BYTES = 128 << 20
_SPLIT_SUFFIX = re.compile(r"\.(?:z01|zip\.001)\Z", re.IGNORECASE)
_PIPE = (
    "rayimg runs no commands, so it does not take WebDataset's pipe: addresses; "
    "name the shards by their own paths or URLs, with any credentials in storage_options"
)
_NO_MATCH = "nothing has this name or matches it as a pattern; check the path and `root`"


class Found(NamedTuple):
    location: str  # of the file, or of the folder that the groups' folders start from
    kind: Literal["file", "folder", "glob", "missing"]  # an archive is a folder
    groups: Iterable[Group]


def make_indexer(storage: Storage, max_bytes: int, nests: bool) -> Indexer:
    return Indexer(storage, max_bytes, _KEPT_TAR_BYTES, nests)


def _file(location: str, entry: str | Entry) -> Found:
    named = (entry_at(entry) if isinstance(entry, str) else entry).as_named()
    return Found(location, "file", [Group((), [named])])


def missing(location: str, cause: str) -> Found:
    return Found(location, "missing", [Group((), [Failure(names.public(location), fault=cause)])])


def _mode(path: str) -> int:
    """What cannot be looked at counts as a file, so that it becomes a bad row."""
    try:
        return os.stat(path).st_mode
    except (OSError, ValueError):
        return stat.S_IFREG


def _other_spellings(name: str) -> list[str]:
    """Respell a name: without our escapes, without Windows' slashes, and with a Mac's or a PC's accents."""
    plain = [names.unescaped(name), name.replace("\\", "/")] if "\\" in name else [name]
    spellings = [*plain, normalize("NFC", plain[-1]), normalize("NFD", plain[-1])]
    return [spelling for spelling in dict.fromkeys(spellings) if spelling != name]


class Resolver:
    def __init__(self, storage: Storage, walker: Walker, recurse: bool) -> None:
        self._storage, self.walker, self.indexer, self._recurse = storage, walker, walker.indexer, recurse

    def prefetch(self, given: Iterable[str | None], root: str | None) -> None:
        """Index side by side the tars that these names, which are about to be resolved, are or lie in."""
        outer = ((names.split_member(name) or ("", name))[1] for name in given if name and ".tar" in name)
        plain = [
            name for name in dict.fromkeys(outer) if not (braces.has_braces(name) or name[:5] == "pipe:")
        ]
        tars = [names.absolute(name, root) for name in plain if not names.split_member(name)]
        self.indexer.prefetch([tar for tar in tars if "*" not in tar.partition("?")[0]])

    def resolve(self, name: str, root: str | None, ask_server: bool = True) -> Found:
        """Without `ask_server`, a URL is a file unless its name says otherwise."""
        if name.startswith("pipe:") and not os.path.lexists(names.absolute(name, root)):
            return missing("pipe:…", _PIPE)  # the command may hold a token
        if "{" in name and (ask_server or names.is_archive(name)) and self._is_pattern(name, root):
            return self._expanded(name, root)
        if member := names.split_member(name):
            inner, outer = member
            while member := names.split_member(outer):  # fsspec's way to name an archive in an archive
                inner, outer = f"{member[0]}/{inner}", member[1]
            return self._in_archive(name[:3], inner, names.absolute(outer, root))
        location = names.absolute(name, root)
        if names.is_url(location):
            try:
                return self._remote(location, ask_server)
            except UnlistedPage as error:  # one line of a scraped list must not end the job
                return _file(location, Failure(names.public(location), location, fault=error.args[1]))
        try:
            mode = os.stat(location).st_mode
        except (OSError, ValueError) as error:
            if names.GLOB.search(name):
                return self._local_glob(location)
            for meant in _other_spellings(name):
                if os.path.exists(names.absolute(meant, root)):
                    return self.resolve(meant, root)
            return missing(location, str(as_bad_file(error)))
        if stat.S_ISDIR(mode):
            return Found(location, "folder", self.walker.local(location))
        if not stat.S_ISREG(mode):
            return missing(location, "it is a pipe or device; save the image as a file")
        return self._file_or_archive(location, location)

    def _is_pattern(self, name: str, root: str | None) -> bool:
        """Say whether it has braces to expand, and no file has that very name."""
        if not braces.has_braces(name):
            return False
        member, outer = names.split_member(name) or ("", name)
        location = names.absolute(outer, root)
        if not (self._exists(location) if names.is_url(location) else os.path.lexists(location)):
            is_in_bucket = names.is_url(location) and not names.is_http(location)
            return not (is_in_bucket and self._storage.list(location, 1))
        return braces.has_braces(member) and self._in_archive(name[:3], member, location).kind == "missing"

    def _expanded(self, pattern: str, root: str | None) -> Found:
        """The files are labelled as a glob's would be."""
        expanded = braces.expand(pattern)
        places = [names.absolute(name, root) for name in expanded if not names.split_member(name)]
        shards = [place for place in places if names.is_archive(names.plain_name(place))]
        shards = [shard for shard in shards if not names.GLOB.search(names.plain_name(shard))]
        for shard, is_absent in zip(shards, self._storage.lacks(shards), strict=True):
            if is_absent:
                raise Error(f"{redact(shard)} is missing, and {redact(pattern)} names it. Check the range.")
        self.prefetch(expanded, root)
        parts = []
        for name in expanded:
            if (found := self.resolve(name, root)).kind == "missing":
                return found
            above = names.folders_of(found.location + "/" * (found.kind == "glob"))
            own = names.folders_of(names.plain_name(found.location).rstrip("/") + "/")[-1:]
            parts.append((above, [*map(names.folder_name, own)] if found.kind == "folder" else [], found))
        base = os.path.commonprefix([above for above, _, _ in parts])  # noqa: RUF071 - it is given lists
        groups = (
            Group((*above[len(base) :], *own, *folders), entries)
            for above, own, found in parts
            for folders, entries in found.groups
        )
        return Found(os.path.join(os.sep, *base), "glob", groups)

    def _file_or_archive(self, location: str, entry: str | Entry) -> Found:
        if names.is_archive(names.plain_name(location)):
            return Found(location, "folder", self.walker.archive(location))
        return missing(location, SPLIT) if _SPLIT_SUFFIX.search(location) else _file(location, entry)

    def _local_glob(self, pattern: str) -> Found:
        parts = pattern.split(os.sep)
        fixed = 1
        while fixed < len(parts) - 1 and os.path.isdir(os.sep.join(parts[: fixed + 1])):
            fixed += 1
        base = os.sep.join(parts[:fixed]) or os.sep
        rest = "/".join(parts[fixed:])
        if "**" in rest:  # our own walk, since glob goes round linked loops
            walker = Walker(self._storage, lambda: self.indexer, recurse=True, archives=False)
            walker.repeated_links = self.walker.repeated_links
            paths = (entry for group in walker.local(base) for entry in group.entries)
            entries = (entry_at(entry) if isinstance(entry, str) else entry for entry in paths)
            files = [
                (os.path.relpath(entry.location or entry.path, base).replace(os.sep, "/"), entry)
                for entry in entries
            ]
            return self._matching(base, rest, files, pattern)
        matches = [name for name in glob.glob(rest, root_dir=base) if not names.is_hidden(name)]
        modes = ((name, _mode(os.path.join(base, name))) for name in matches)
        # A pipe, socket or device is left out.
        is_folder = {
            name: stat.S_ISDIR(mode) for name, mode in modes if stat.S_ISDIR(mode) or stat.S_ISREG(mode)
        }
        if not is_folder:
            return missing(pattern, _NO_MATCH)
        return Found(base, "glob", self._local_matches(base, is_folder))

    def _local_matches(self, base: str, is_folder: dict[str, bool]) -> Iterator[Group]:
        self.indexer.prefetch([os.path.join(base, name) for name in is_folder if not is_folder[name]])
        for name in sorted(is_folder, key=lambda name: name + "/" * is_folder[name]):
            path = os.path.join(base, name)
            *folders, last = name.split(os.sep)
            if is_folder[name]:
                yield from self.walker.local(path, (*folders, last))
            elif names.is_archive(name):
                yield from self.walker.archive(path, (*folders, names.folder_name(last)))
            else:
                yield Group(tuple(folders), [path])

    def _matching(self, base: str, pattern: str, files: list[tuple[str, Entry]], shown: str) -> Found:
        """Give the files that match `pattern`, or lie in a folder that does."""
        from fsspec.utils import glob_translate

        # fsspec takes ** only as a whole name. **.jpg goes to any depth, and a** is a*, as in a shell.
        pattern = re.sub(r"(?<![^/])\*\*(?=[^/])", "**/*", pattern.rstrip("/"))
        pattern = "/".join(part if part == "**" else re.sub(r"\*+", "*", part) for part in pattern.split("/"))
        inside = "(?:/.*)?" if self._recurse else "(?:/[^/]*)?"
        matcher = re.compile(glob_translate(pattern).removesuffix(r"\Z") + inside, re.DOTALL)
        chosen = [
            file for file in files if matcher.fullmatch(file[0]) or (file[1].fault and not file[1].member)
        ]
        return (
            Found(base, "glob", self.walker.stored(chosen, chosen=True))
            if chosen
            else missing(shown, _NO_MATCH)
        )

    def _remote(self, url: str, ask_server: bool) -> Found:
        is_glob = "*" in url.partition("?")[0] if names.is_http(url) else bool(names.GLOB.search(url))
        is_folder = url.endswith("/")
        entry = FileEntry(names.public(url), url)
        if names.is_http(url):  # only a final slash asks for an index page
            may_be_folder = is_folder and "?" not in url
        else:
            is_named_as_file = names.is_named_as_image(url) or names.is_archive(url)
            may_be_folder = is_folder or (ask_server and not is_named_as_file)
        if may_be_folder and (files := self.walker.remote(url, None if self._recurse else 1)):
            return Found(url, "folder", self.walker.stored(files))
        if is_glob and not self._exists(url):
            start = len(names.origin(url))
            cut = url.rindex("/", 0, start + len(names.GLOB.split(url[start:])[0]))
            files = self.walker.remote(url[: cut + 1])
            if files or not names.is_http(url):  # else the star may be part of a name that has gone
                return self._matching(url[:cut], url[cut + 1 :], files, url)
        return self._file_or_archive(url, entry)

    def _exists(self, url: str) -> bool:
        try:
            return bool(self._storage.open(url))
        except (Error, OSError) as error:
            check_machine(error)
            return False

    def _in_archive(self, scheme: str, member: str, archive: str) -> Found:
        member = member.removeprefix("./").strip("/")
        given = archive
        archive, number = (
            (archive, 1) if "#" in archive and os.path.lexists(archive) else repeats.split_number(archive)
        )
        archive, key = names.as_stored(archive), repeats.index_key(member, number)
        index = self.indexer.by_name(archive, member)
        *folders, last = [names.plain_name(archive), *member.split("/")]
        location = os.path.join(*map(names.folder_name, folders), last)  # for labels alone
        if member and key in index:
            return _file(location, index[key])
        shown = f"{scheme}://{member}::{names.public(given)}"
        files: list[tuple[str, Entry]] = [(entry.member, entry) for entry in index.values()]
        prefix = member and member + "/"
        if inside := [(name[len(prefix) :], entry) for name, entry in files if name.startswith(prefix)]:
            return Found(names.folder_name(location), "folder", self.walker.tree(inside))
        if "" not in index and names.GLOB.search(member):
            return self._matching(names.folder_name(names.plain_name(archive)), member, files, shown)
        own = index.get("")
        fault = own.error() if isinstance(own, Failure) else "the archive has no such member; check the path"
        return Found(location, "missing", [Group((), [Failure(shown).failed(fault)])])
