"""This module finds the tars that a source stands for, without opening any or asking a server about each."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from math import prod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.options import Options
from rayimg.sources import names
from rayimg.sources.archives.index import Indexer
from rayimg.sources.entries import Entries, Entry, FileEntry, entry_at
from rayimg.sources.listing import braces
from rayimg.sources.listing.lister import Lister
from rayimg.sources.listing.resolve import Resolver
from rayimg.sources.listing.walk import Group, Walker
from rayimg.table import columns

_MOST_SHARDS = 2_000_000
_SPLIT = r"(?P<split>(?i:train|val|valid|validation|dev|test)(?:_?(?:19|20)\d\d)?)"
_SPLIT_NAME, _SPLIT_FOLDER = rf"/{_SPLIT}-[^/?]*(?:\?|$)", rf"/{_SPLIT}/[^/?]*(?:\?|$)"
_MOST_FOLDERS = 64  # in a list of sources; a longer one is of files
_PEEKED_NAMES, _PEEKED_LEVELS = 32, 3


def shards_of(source: object, options: Options, lister: Lister) -> Entries | None:
    """Give None unless the source has tars, and no picture or ZIP beside them."""
    given = (
        source
        if isinstance(source, list | tuple)
        else sorted(source, key=str)
        if isinstance(source, set)
        else [source]
    )
    if options.path_is_list or not given:
        return None
    root = options.root and names.absolute(options.root, None)
    found: list[Entries] = []
    plain: list[Entry] = []
    for name in given:
        if not isinstance(name, str | os.PathLike) or not (name := os.fsdecode(name)):
            return None
        if name.startswith("pipe:") or names.split_member(name) or names.is_named_as_image(name):
            return None
        location = names.absolute(name, root)
        is_tar, is_local = _is_tar(location), not names.is_url(location)
        is_pattern = bool(names.GLOB.search(names.plain_name(location))) and not (
            is_local and os.path.lexists(location)
        )
        if is_tar and not is_pattern and not (is_local and os.path.isdir(location)):
            if braces.has_braces(location) and not (is_local and os.path.lexists(location)):
                found += [Entries.of(plain), _expanded(name, root)]
                plain = []
            else:
                plain.append(_entry(location))
        elif len(given) <= _MOST_FOLDERS and (inside := _inside(location, options, lister)):
            plain += inside
        else:
            return None
    return Entries.concat([*found, Entries.of(plain)])


def splits_of(shards: Entries) -> pa.Array | None:
    """Give each shard's split, if all are named SPLIT-*, or lie in the folders of several splits."""
    paths = columns.joined(shards.paths)
    for pattern, least in ((_SPLIT_NAME, 1), (_SPLIT_FOLDER, 2)):
        if pc.match_substring_regex(paths[:1], pattern).true_count:
            found = pc.extract_regex(paths, pattern)
            if not found.null_count and len(found.field(0).unique()) >= least:
                return found.field(0)
    return None


def _is_tar(location: str) -> bool:
    name = names.plain_name(location)
    return names.is_archive(name) and not name.lower().endswith(".zip")


def _entry(location: str, size: int | None = None) -> Entry:
    return FileEntry(names.public(location), location, size) if names.is_url(location) else entry_at(location)


def _expanded(name: str, root: str | None) -> Entries:
    location = names.absolute(name, root)
    if "{/" in name or ",/" in name or "../" in name or names.has_raw_bytes(location):
        return Entries.of([_entry(names.absolute(one, root)) for one in braces.expand(name)])
    if not names.is_url(location):
        return Entries.of_paths(_spelt_out(location))
    paths = _spelt_out(names.public(location))
    locations = paths if names.public(location) == location else _spelt_out(location)
    return Entries.alike(FileEntry, paths, location=locations.cast(pa.large_binary()))


def _spelt_out(pattern: str) -> pa.Array:
    """Expand braces in columns, since a loop over many names would delay the first row."""
    groups = braces.groups(pattern)
    count = repeats = prod(len(choices) for choices, _ in groups)
    if count > _MOST_SHARDS:
        return columns.strings(braces.expand(pattern))  # which refuses so many
    pieces = []
    for choices, width in groups:
        if isinstance(choices, range):
            numbers = columns.numbers(np.arange(choices.start, choices.stop, choices.step))
            spelt = pc.ascii_lpad(numbers.cast(pa.string()), width, "0")
        else:
            spelt = columns.strings(choices)
        repeats //= len(spelt)
        pieces.append(
            spelt[0]
            if len(spelt) == 1 < count
            else spelt.take(columns.numbers(np.arange(count) // repeats % len(spelt)))
        )
    return pc.binary_join_element_wise(*pieces, columns.strings([""])[0])


def _inside(location: str, options: Options, lister: Lister) -> list[Entry] | None:
    """Give the tars of a folder or a pattern."""
    if not names.is_url(location):
        folder = (
            location
            if os.path.isdir(location)
            else os.path.dirname(names.GLOB.split(location)[0].partition("{")[0])
        )
        is_folder_or_pattern = folder == location or not os.path.lexists(location)
        if not (_is_tar(location) or (is_folder_or_pattern and _begins_with_tar(folder, _PEEKED_LEVELS))):
            return None
    elif braces.has_braces(location) or (
        names.is_http(location) and not (location.endswith("/") or "*" in location.partition("?")[0])
    ):
        return None
    walker, tars = _Unopened(lister, options), []
    for group in Resolver(lister.storage, walker, options.recurse).resolve(location, None).groups:
        for entry in group.entries:
            name = entry if isinstance(entry, str) else names.plain_name(entry.path)
            if not isinstance(entry, str) and entry in walker.tars:
                tars.append(entry)
            elif names.is_named_as_image(name) or names.is_archive(name) or getattr(entry, "fault", False):
                return None
            elif not tars and not names.is_named_as_other(name) and "." not in name[-6:]:
                return None  # it may be a picture with no suffix, of which there may be millions
    return tars


def _begins_with_tar(folder: str, levels: int) -> bool | None:
    """Look at a few names, since a folder of pictures is not to be read twice. None if they do not tell."""
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        for entry in islice(entries, _PEEKED_NAMES):
            if entry.name.startswith("."):
                continue
            if entry.is_dir():
                if levels > 1 and (found := _begins_with_tar(entry.path, levels - 1)) is not None:
                    return found
            elif names.is_archive(entry.name) or names.is_named_as_image(entry.name):
                return _is_tar(entry.name)
    return None


class _Unopened(Walker):
    """It gives each tar as a file, and shares the lister's listings of servers."""

    def __init__(self, lister: Lister, options: Options) -> None:
        super().__init__(
            lister.storage, lambda: _NoIndexer(lister.storage, 0), options.recurse, options.archives
        )
        self._listed = lister.resolver.walker.remote
        self._files: list[tuple[str, Entry]] = []
        self._sizes: dict[str, int | None] | None = None
        self.tars: set[Entry] = set()

    def remote(self, url: str, depth: int | None = None) -> list[tuple[str, Entry]]:
        self._files = self._listed(url, depth)
        return self._files

    def archive(self, location: str, folders: tuple[str, ...] = ()) -> Iterator[Group]:
        if self._sizes is None:
            self._sizes = {entry.location: entry.size for _, entry in self._files}
        entry = _entry(location, self._sizes.get(location))
        with suppress(OSError):
            entry.size = entry.size if names.is_url(location) else os.path.getsize(location)
        if _is_tar(location):
            self.tars.add(entry)
        yield Group(folders, [entry])


class _NoIndexer(Indexer):
    def prefetch(self, locations: Sequence[str]) -> None:
        pass
