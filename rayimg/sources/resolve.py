"""Working out what one name stands for: a file, folder, glob or archive, here or remote."""

from __future__ import annotations

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from unicodedata import normalize

from rayimg.errors import describe
from rayimg.options import Options
from rayimg.sources import names
from rayimg.sources.archives import Indexer
from rayimg.sources.listing import Entry
from rayimg.sources.storage import Storage
from rayimg.sources.walk import Group, Walker

_KEPT_TAR_BYTES = 128 << 20
_FILE_SUFFIX = re.compile(r"\.(?:jpe?g|png|tiff?|dcm|webp|bmp|gif|nii|nii\.gz)\Z", re.IGNORECASE)
_NO_MATCH = "nothing has this name or matches it as a pattern; check the path and `root`"


class Found(NamedTuple):
    location: str  # of the file, or of the folder that the groups' folders start from
    kind: str  # "file", "folder" (or archive), "glob" or "missing"
    groups: Iterable[Group]


def _file(location: str, entry: str | Entry) -> Found:
    return Found(location, "file", [Group((), [entry])])


def _missing(location: str, cause: str) -> Found:
    return Found(location, "missing", [Group((), [Entry(names.public(location), fault=cause)])])


def _other_spellings(name: str) -> list[str]:
    """Our own escapes for bytes that are not UTF-8, Windows' slashes, and accents as a Mac or PC has them."""
    plain = [names.unescaped(name), name.replace("\\", "/")] if "\\" in name else [name]
    spellings = [*plain, normalize("NFC", plain[-1]), normalize("NFD", plain[-1])]
    return [spelling for spelling in dict.fromkeys(spellings) if spelling != name]


class Resolver:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.storage = Storage(options.storage_options)
        self._indexer = Indexer(self.storage, options.max_image_bytes, _KEPT_TAR_BYTES)
        self.walker = Walker(options, self._indexer)

    def resolve(self, name: str, root: str | None, ask_server: bool = True) -> Found:
        """Without `ask_server`, a URL is a file unless its name says otherwise."""
        if member := names.split_member(name):
            return self._in_archive(name[:3], member[0], names.absolute(member[1], root))
        location = names.absolute(name, root)
        if names.is_url(location):
            return self._remote(location, ask_server)
        try:
            mode = os.stat(location).st_mode
        except (OSError, ValueError) as error:
            if names.GLOB.search(name):
                return self._local_glob(location)
            for meant in _other_spellings(name):
                if os.path.exists(names.absolute(meant, root)):
                    return self.resolve(meant, root)
            return _missing(location, describe(error))
        if stat.S_ISDIR(mode):
            return Found(location, "folder", self.walker.local(location))
        if not stat.S_ISREG(mode):
            return _missing(location, "it is a pipe or device; save the image as a file")
        return self._file_or_archive(location, location)

    def _file_or_archive(self, location: str, entry: str | Entry) -> Found:
        if names.is_archive(names.plain_name(location)):
            return Found(location, "folder", self.walker.archive(location))
        return _file(location, entry)

    def _local_glob(self, pattern: str) -> Found:
        parts = pattern.split(os.sep)
        fixed = 1
        while fixed < len(parts) - 1 and os.path.isdir(os.sep.join(parts[: fixed + 1])):
            fixed += 1
        base = os.sep.join(parts[:fixed]) or os.sep
        rest = "/".join(parts[fixed:])
        if "**" in rest:  # our own walk, since glob goes round linked loops
            walker = Walker(Options(archives=False), self._indexer)
            paths = (entry for group in walker.local(base) for entry in group.entries)
            entries = (Entry(entry) if isinstance(entry, str) else entry for entry in paths)
            files = [(os.path.relpath(entry.path, base).replace(os.sep, "/"), entry) for entry in entries]
            return self._matching(base, rest, files, pattern)
        matches = [name for name in glob.glob(rest, root_dir=base) if not names.is_hidden(name)]
        if not matches:
            return _missing(pattern, _NO_MATCH)
        return Found(base, "glob", self._local_matches(base, matches))

    def _local_matches(self, base: str, matches: list[str]) -> Iterator[Group]:
        is_folder = {name: os.path.isdir(os.path.join(base, name)) for name in matches}
        for name in sorted(matches, key=lambda name: name + "/" * is_folder[name]):
            path = os.path.join(base, name)
            *folders, last = name.split(os.sep)
            if is_folder[name]:
                yield from self.walker.local(path, (*folders, last))
            elif names.is_archive(name):
                yield from self.walker.archive(path, (*folders, names.folder_name(last)))
            else:
                yield Group(tuple(folders), [path])

    def _matching(self, base: str, pattern: str, files: list[tuple[str, Entry]], shown: str) -> Found:
        """The files that match `pattern`, or lie in a folder that does."""
        from fsspec.utils import glob_translate

        pattern = re.sub(r"\*\*(?=[^/])", "**/*", pattern.rstrip("/"))
        inside = "(?:/.*)?" if self._options.recurse else "(?:/[^/]*)?"
        matcher = re.compile(glob_translate(pattern).removesuffix(r"\Z") + inside, re.DOTALL)
        chosen = [
            file for file in files if matcher.fullmatch(file[0]) or (file[1].fault and not file[1].member)
        ]
        return (
            Found(base, "glob", self.walker.tree(chosen, chosen=True))
            if chosen
            else _missing(shown, _NO_MATCH)
        )

    def _remote(self, url: str, ask_server: bool) -> Found:
        is_glob = "*" in url.partition("?")[0] if names.is_http(url) else bool(names.GLOB.search(url))
        is_folder = url.endswith("/")
        entry = Entry(names.public(url), url)
        if names.is_http(url):  # only a final slash asks for an index page
            may_be_folder = is_folder and "?" not in url
        else:
            is_named_as_file = bool(_FILE_SUFFIX.search(url)) or names.is_archive(url)
            may_be_folder = is_folder or (ask_server and not is_named_as_file)
        if may_be_folder and (files := self.walker.remote(url, None if self._options.recurse else 1)):
            return Found(url, "folder", self.walker.tree(files))
        if is_glob and not self._exists(url):
            start = len(names.origin(url))
            cut = url.rindex("/", 0, start + len(names.GLOB.split(url[start:])[0]))
            return self._matching(url[:cut], url[cut + 1 :], self.walker.remote(url[: cut + 1]), url)
        return self._file_or_archive(url, entry)

    def _exists(self, url: str) -> bool:
        try:
            return bool(self.storage.open(url))
        except Exception:
            return False

    def _in_archive(self, scheme: str, member: str, archive: str) -> Found:
        index = self._indexer.by_name(archive)
        member = member.removeprefix("./").strip("/")
        location = os.path.join(names.folder_name(names.plain_name(archive)), member)  # for labels alone
        if member in index:
            return _file(location, index[member])
        shown = f"{scheme}://{member}::{names.public(archive)}"
        files = [(name or "", entry) for name, entry in index.items()]
        prefix = member and member + "/"
        if inside := [(name[len(prefix) :], entry) for name, entry in files if name.startswith(prefix)]:
            return Found(location, "folder", self.walker.tree(inside))
        if None not in index and names.GLOB.search(member):
            return self._matching(names.folder_name(names.plain_name(archive)), member, files, shown)
        cause = index[None].fault if None in index else "the archive has no such member; check the path"
        return Found(location, "missing", [Group((), [Entry(shown, fault=cause)])])
