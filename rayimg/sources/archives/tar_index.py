"""This module turns a tar's members into entries: as columns if they are plain files, or else one by one."""

import posixpath
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import BadFile
from rayimg.sources import names
from rayimg.sources.archives import tar
from rayimg.sources.archives.members import Archive, Listed, Member, TarEntry
from rayimg.sources.entries import Entries
from rayimg.table import columns

_MOST_LINKS = 40  # followed for one name, as on Linux


def tar_columns(runs: Iterable[tar.Run], archive: Archive, has_data: bool) -> Entries | None:
    """List a shard in code-point order. Give None if it has links, sparse files or names that need care."""
    tables = []
    for run in runs:
        if any(one.link is not None or one.pieces for one in run.unusual.values()):
            return None
        try:
            arrays = [columns.binaries(run.names()).cast(pa.string()), columns.binaries(run.data)]
        except pa.ArrowInvalid:  # a name is not UTF-8
            return None
        arrays += map(columns.numbers, (run.offsets, run.sizes, list(map(zlib.crc32, run.headers))))
        tables.append(pa.Table.from_arrays(arrays, ["member", "data", "offset", "size", "crc"]))
    if not tables:
        return None
    members = columns.joined((table := pa.concat_tables(tables))["member"])
    if pc.starts_with(members, ".").true_count or pc.starts_with(members, "/").true_count:
        members = pc.replace_substring_regex(members, r"^(?:\.?/)+", "")
    if len(members.unique()) < len(members) or not pc.min(members).as_py():
        return None
    order = pc.sort_indices(members)
    members, table = members.take(order), table.drop_columns("member").take(order)
    scheme, outer, nothing = columns.strings(["tar://", f"::{archive.path}", ""])
    paths = pc.binary_join_element_wise(scheme, members, outer, nothing)
    own = {name: table[name] for name in table.column_names if has_data or name != "data"}
    shared = {"location": archive.location, "version": archive.version}
    return Entries.alike(TarEntry, paths, member=members, packed_size=table["size"], **own, **shared)


class TarIndex:
    """It makes an entry of `kind` for each file and link. `keeps` says if one may carry so many bytes."""

    def __init__(self, archive: Archive, kind: type[TarEntry], keeps: Callable[[int], bool]) -> None:
        self._archive, self._kind, self._keeps = archive, kind, keeps
        self._files: dict[str, Listed] = {}
        self._links: dict[str, str] = {}
        self._earlier: list[Listed] = []  # whose names later members have taken
        self._earlier_links: list[tuple[str, str]] = []

    def read(self, read: tar.Read) -> None:
        """Add the tar's members. If this raises, whatever came before the damage is still in the index."""
        path, location, version = self._archive
        for run in tar.runs(read, keeps=self._keeps):
            for stored, offset, size, crc, link, is_hard, pieces, data in run.members():
                if not (name := names.member_name(stored)):
                    continue
                if link is not None:
                    self._add_link(name, link, is_hard)
                    continue
                if name in self._files or name in self._links:
                    self._vacate(name)
                entry = self._kind(
                    f"tar://{name}::{path}", location, size, 0, name, version, offset, size, crc, data
                )
                if pieces:
                    entry = replace(entry, size=pieces[-2], pieces=np.array(pieces, "<i8").tobytes())
                self._files[name] = entry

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
            self._files[name] = self._files[name].failed(fault)
        if not last_only:
            self._earlier = [entry.failed(fault) for entry in self._earlier]

    def entries(self) -> list[Listed]:
        """Give the entries, in stored order if any share a name."""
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

    def _linked_files(self) -> Iterator[Listed]:
        links = [*self._earlier_links, *self._links.items()]
        folders = {name.rpartition("/")[0] for name in self._files} if links else set()
        for name, link in links:
            target = self._target(posixpath.join(posixpath.dirname(name), link))
            if target in self._files:
                yield self._renamed(self._files[target], name)
            elif target not in folders and "." in name[-5:]:  # else most likely a link to a folder
                fault = f"it is a link to {link}, which leads to no file in the archive; pack that file too"
                yield self._renamed(self._archive.failed(fault), name)

    def _target(self, name: str) -> str | None:
        """Find where a name leads, through any links on its way. None for a loop, or out of the archive."""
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

    def _renamed(self, entry: Listed, name: str) -> Listed:
        if isinstance(entry, Member) and entry.data is not None and not self._keeps(len(entry.data)):
            entry = replace(entry, data=None)
        return replace(entry, path=f"tar://{name}::{self._archive.path}", member=name)
