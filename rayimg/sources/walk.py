"""Walking folders, buckets and archives in code-point order, a folder at a time."""

from __future__ import annotations

import os
import re
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from rayimg.errors import Error, describe, log, redact
from rayimg.options import Options
from rayimg.sources import names
from rayimg.sources.archives import Indexer
from rayimg.sources.listing import Entry

_MAY_BE_ARCHIVE = re.compile(r"\.(?:zip|tar|t[gbx]z)")


class Group(NamedTuple):
    """Files that follow each other in one folder."""

    folders: tuple[str, ...]  # from below the source down to them
    entries: Sequence[str | Entry]


class Walker:
    def __init__(self, options: Options, indexer: Indexer) -> None:
        self._options, self._indexer = options, indexer
        self.nested_archives: list[str] = []

    def local(self, path: str, folders: tuple[str, ...] = (), above: tuple[str, ...] = ()) -> Iterator[Group]:
        """`above` holds the real paths of the folders being walked, this one last."""
        above = above or (os.path.realpath(path),)
        try:
            files, subfolders = _scan(path)
        except OSError as error:
            yield Group(folders, [Entry(path, fault=f"the folder cannot be listed: {describe(error)}")])
            return
        prefix = os.path.join(path, "")
        inside: dict[str, os.DirEntry[str] | None] = dict(subfolders) if self._options.recurse else {}
        if self._options.archives and _MAY_BE_ARCHIVE.search("/".join(files).lower()):
            inside |= dict.fromkeys(filter(names.is_archive, files))
            files = [name for name in files if name not in inside]
        done = 0
        for name in sorted(inside, key=lambda name: name + "/"):
            stop = bisect(files, name + "/")
            if stop > done:
                yield Group(folders, [prefix + file for file in files[done:stop]])
            done = stop
            if (folder := inside[name]) is None:
                yield from self.archive(prefix + name, (*folders, names.folder_name(name)))
                continue
            real = os.path.realpath(folder) if folder.is_symlink() else os.path.join(above[-1], name)
            if folder.is_symlink() and any(
                f"{seen}{os.sep}".startswith(os.path.join(real, "")) for seen in above
            ):
                log.debug("%s links back to %s, so it is not entered", folder.path, real)
            else:
                yield from self.local(folder.path, (*folders, name), (*above, real))
        if done < len(files):
            yield Group(folders, [prefix + file for file in files[done:]])

    def archive(self, location: str, folders: tuple[str, ...] = ()) -> Iterator[Group]:
        index = self._indexer.index(location)
        return self.tree(((entry.member or "", entry) for entry in index), folders)

    def remote(self, url: str, depth: int | None = None) -> list[tuple[str, Entry]]:
        """Every file below a URL, with its name from there, in order."""
        from rayimg.sources import remote

        options = self._options.storage_options or {}
        fs = remote.filesystem(url, options)
        try:
            found = _web_pages(fs, url, depth) if names.is_http(url) else _objects(fs, url, depth)
            files = {name: (names.join(url, link), size) for name, link, size in found}
        except FileNotFoundError:
            return []
        except Exception as error:
            cause = remote.conceal(error, options)
            raise Error(f"{redact(url)}: it cannot be listed ({cause}). Check storage_options.") from None
        return [(name, Entry(names.public(link), link, size)) for name, (link, size) in sorted(files.items())]

    def tree(
        self, files: Iterable[tuple[str, Entry]], folders: tuple[str, ...] = (), chosen: bool = False
    ) -> Iterator[Group]:
        """Group a sorted, flat list of files. `chosen` ones were picked by a glob, at whatever depth."""
        for folder, members in groupby(files, lambda file: file[0].rpartition("/")[0]):
            if folder and (names.is_hidden(folder) or not (self._options.recurse or chosen)):
                continue
            here = (*folders, *filter(None, folder.split("/")))
            entries: list[Entry] = []
            start = len(folder) + bool(folder)
            for name, entry in members:
                if name.startswith(".", start):
                    continue
                if not (names.is_archive(name) and (self._options.archives or chosen)):
                    entries.append(entry)
                elif entry.member is not None:
                    self.nested_archives.append(entry.path)
                else:
                    yield Group(here, entries)
                    entries = []
                    yield from self.archive(
                        entry.location or entry.path, (*here, names.folder_name(name[start:]))
                    )
            yield Group(here, entries)


def _scan(path: str) -> tuple[list[str], list[tuple[str, os.DirEntry[str]]]]:
    """The names of the files, in order, and the folders."""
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
    del files[bisect(files, ".") : bisect(files, "/")]  # the hidden ones
    return files, folders


def _objects(fs: Any, url: str, depth: int | None) -> Iterator[tuple[str, str, int | None]]:
    from rayimg.sources.remote import inner_path

    base = inner_path(fs, url).rstrip("/") + "/"
    found = fs.find(base, maxdepth=depth, detail=True)
    for path, info in found.items():
        is_marker = path.endswith(("/", "_$folder$")) or info.get("type") == "directory"
        name = path.lstrip("/").removeprefix(base.lstrip("/"))
        if not is_marker and (name != path.lstrip("/") or base == "/"):
            yield name, name, info.get("size")


def _web_pages(fs: Any, url: str, depth: int | None, prefix: str = "") -> Iterator[tuple[str, str, None]]:
    """The files that a server's index pages link to."""
    from rayimg.sources.http import escape

    page = escape(names.join(url, prefix))
    for link in sorted(set(fs.ls(page, detail=False))):
        name = link.removeprefix(page)
        if name in (link, "", "./", "../") or "?" in name or "#" in name or "/" in name[:-1]:
            continue
        if not name.endswith("/"):
            yield names.plain_name("http://" + prefix + name)[7:], prefix + name, None
        elif depth != 1 and prefix.count("/") < 32:  # a server may follow links without end
            yield from _web_pages(fs, url, depth and depth - 1, prefix + name)
