"""The entries of a tar: its files, with links followed."""

import io
import posixpath
from collections.abc import Callable, Iterator
from importlib import import_module
from itertools import count
from typing import IO

import numpy as np

from rayimg.errors import BadFile
from rayimg.formats.file import File
from rayimg.sources import names
from rayimg.sources.archives import tar
from rayimg.sources.entries import Entry

_STREAM_BUFFER = 4 << 20
_MOST_LINKS = 40  # followed for one name, as on Linux


def compression(head: bytes) -> str | None:
    kinds = {b"\x1f\x8b\x08": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}
    return next((kind for magic, kind in kinds.items() if head.startswith(magic)), None)


def open_tar(archive: File) -> IO[bytes]:
    """The tar's plain bytes, as a stream that is cheap to move forward in."""
    kind = compression(archive.head)
    if kind is None:
        return archive.open()
    stream: IO[bytes] = io.BufferedReader(archive.open(), _STREAM_BUFFER)  # type: ignore[type-var]
    return import_module(kind).open(stream)


class TarIndex:
    """`archive` has what all the entries share. `keeps` says whether one may carry so many bytes."""

    def __init__(self, archive: Entry, keeps: Callable[[int], bool]) -> None:
        self._archive, self._keeps = archive, keeps
        self._files: dict[str, Entry] = {}
        self._links: dict[str, str] = {}
        self._earlier: list[Entry] = []  # whose names later members have taken
        self._earlier_links: list[tuple[str, str]] = []

    def read(self, stream: IO[bytes]) -> None:
        """If it raises, whatever came before the damage is still in the index."""
        path, location, _, _, packing, version = self._archive[:6]
        for member in tar.members(stream):
            name, offset, size = names.member_name(member.name), member.offset, member.size
            if not name:
                continue
            if member.link is not None:
                self._add_link(name, member.link, member.is_hard_link)
                continue
            if name in self._files or name in self._links:
                self._vacate(name)
            entry = Entry(
                f"tar://{name}::{path}", location, size, name, packing, version, offset, size, 0, member.crc
            )
            if member.pieces:
                entry = entry._replace(
                    size=member.pieces[-2], pieces=np.array(member.pieces, "<i8").tobytes()
                )
            self._files[name] = entry
            if self._keeps(size):
                self._files[name] = entry._replace(data=stream.read(size))

    def _vacate(self, name: str) -> None:
        if name in self._files:
            self._earlier.append(self._files.pop(name))
        elif name in self._links:
            self._earlier_links.append((name, self._links.pop(name)))

    def _add_link(self, name: str, target: str, is_hard: bool) -> None:
        original = names.member_name(target)
        is_known = name in self._files or name in self._links
        if (is_known and original == name) if is_hard else self._links.get(name) == target:
            return  # which is how tar stores a file that it was given twice
        self._vacate(name)
        if not is_hard:
            self._links[name] = target
        elif original in self._files:  # the file as it is now, even if a later member takes its name
            self._files[name] = self._renamed(self._files[original], name)
        else:
            self._links[name] = self._links.get(original, "/" + original)

    def distrust(self, fault: BadFile, last_only: bool) -> None:
        for name in list(self._files)[-1 if last_only else 0 :]:
            self._files[name] = self._files[name]._replace(data=None).failed(fault)
        if not last_only:
            self._earlier = [entry._replace(data=None).failed(fault) for entry in self._earlier]

    def entries(self) -> list[Entry]:
        """In stored order, if any share a name."""
        files = [*self._earlier, *self._files.values(), *self._linked_files()]
        if self._earlier or self._earlier_links:
            files.sort(key=lambda entry: entry.offset)
        members = [entry.member for entry in files]
        undecoded = set(filter(names.has_raw_bytes, members))
        if not undecoded:
            return files
        # One spelling for the whole archive, so that a folder keeps one name.
        literal = {part for name in members if "\\x" in name for part in name.split("/")}
        parts = {part for name in undecoded for part in name.split("/") if names.has_raw_bytes(part)}
        zeros = next(
            zeros for zeros in count() if literal.isdisjoint(names.escaped(part, zeros) for part in parts)
        )
        return [
            self._renamed(entry, names.escaped(entry.member, zeros)) if entry.member in undecoded else entry
            for entry in files
        ]

    def _linked_files(self) -> Iterator[Entry]:
        links = [*self._earlier_links, *self._links.items()]
        folders = {name.rpartition("/")[0] for name in self._files} if links else set()
        for name, link in links:
            target = self._target(posixpath.join(posixpath.dirname(name), link))
            if target in self._files:
                yield self._renamed(self._files[target], name)
            elif target not in folders and "." in name[-5:]:  # else most likely a link to a folder
                fault = f"it is a link to {link}, which leads to no file in the archive; pack that file too"
                yield self._renamed(self._archive._replace(fault=fault), name)

    def _target(self, name: str) -> str | None:
        """Where a name leads, through any links on its way. None for a loop, or out of the archive."""
        if len(name) > 8192:
            return None
        done: list[str] = []
        ahead, hops = name.split("/")[::-1], 0
        while ahead:
            if (step := ahead.pop()) == "..":
                if not done:
                    return None
                done.pop()
            elif step not in ("", "."):
                if (link := self._links.get("/".join([*done, step]))) is None:
                    done.append(step)
                elif (hops := hops + 1) > _MOST_LINKS or len(link) > 4096:
                    return None
                else:
                    done = [] if link.startswith("/") else done
                    ahead += link.split("/")[::-1]
        return "/".join(done)

    def _renamed(self, entry: Entry, name: str) -> Entry:
        data = entry.data if entry.data is not None and self._keeps(len(entry.data)) else None
        return entry._replace(path=f"tar://{name}::{self._archive.path}", member=name, data=data)
