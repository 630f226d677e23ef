"""From whatever the user points at to a listing, with ids and labels."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg import columns
from rayimg.engines.threads import Pool
from rayimg.errors import Error, describe, redact, warn
from rayimg.options import Options
from rayimg.sources import manifests, names
from rayimg.sources.labels import class_ids, folder_label
from rayimg.sources.listing import Entry, EntryCollector, Listing
from rayimg.sources.resolve import Found, Resolver
from rayimg.sources.walk import Group

_LOOKUP_THREADS = 16


def list_source(source: Any, options: Options) -> Listing:
    """The files of `source`, unshuffled. A source table's other columns are in `carried`."""
    resolver = Resolver(options)
    root = options.root and names.absolute(options.root, None)
    if (table := manifests.as_table(source)) is not None:
        listing = _from_table(table, "The table", root, resolver, options)
    elif options.path_is_list:
        listing = _from_list_file(source, root, resolver, options)
    else:
        listing = _from_sources(_names(source), root, resolver, options)
    if nested := resolver.walker.nested_archives:
        warn(
            f"{len(nested):,} archives inside archives were not opened, such as {redact(nested[0])}. "
            "Unpack one level."
        )
    if not len(listing):
        raise no_images(listing.source)
    return listing


def no_images(source: str) -> Error:
    return Error(
        f"{source} holds no images. Check the path and `recurse`; a list of paths needs path_is_list=True."
    )


def _names(source: Any) -> list[str]:
    if isinstance(source, pa.Array | pa.ChunkedArray):
        source = source.to_pylist()
    is_many = isinstance(source, Iterable) and not isinstance(source, str | bytes | dict)
    items = sorted(source, key=str) if isinstance(source, set) else list(source) if is_many else [source]
    for item in items:
        if not isinstance(item, str | os.PathLike) or item == "":
            got = "an empty name" if item == "" else type(item).__name__
            raise Error(
                f"A source is a path or URL, a list of them, or a table with a `path` column; got {got}."
            )
    return [os.fsdecode(item) for item in items]


def _from_sources(sources: list[str], root: str | None, resolver: Resolver, options: Options) -> Listing:
    alone = len(sources) == 1
    builder = _Builder(options, root, redact(sources[0]) if alone else "The list of sources")
    for name, found in zip(sources, _resolve_all(sources, root, resolver, True), strict=True):
        if found.kind == "missing":
            (entry,) = next(iter(found.groups)).entries
            assert isinstance(entry, Entry)
            raise Error(f"{redact(entry.path)}: {entry.fault}.")
        if alone and names.is_url(found.location) and found.kind != "glob":
            found = _confirmed(found, resolver)
        if not builder.add(found, alone) and not alone and found.kind != "file":
            raise no_images(redact(name))
    return builder.listing()


def _confirmed(found: Found, resolver: Resolver) -> Found:
    """A lone URL that cannot be had is a missing source, whatever `on_error` says."""
    groups = list(found.groups)
    entries = [entry for group in groups for entry in group.entries]
    entry = entries[0] if len(entries) == 1 else None
    if isinstance(entry, Entry) and entry.location == found.location and entry.member is None:
        try:
            resolver.storage.open(found.location)
        except Exception as error:
            raise Error(f"{redact(found.location)}: {describe(error)}.") from None
    return found._replace(groups=groups)


def _from_list_file(source: Any, root: str | None, resolver: Resolver, options: Options) -> Listing:
    if not isinstance(source, str | os.PathLike):
        raise Error(f"With path_is_list=True the source is one list file, not a {type(source).__name__}.")
    location = names.absolute(os.fsdecode(source), None)
    if root and not os.path.exists(location):
        location = names.absolute(os.fsdecode(source), root)
    root = root or names.parent(location)
    content = manifests.read_list(location, resolver.storage)
    if isinstance(content, pa.Table):
        return _from_table(content, redact(location), root, resolver, options)
    builder = _Builder(options, root, redact(location))
    for found in _resolve_all(content, root, resolver, True):
        builder.add(found, len(content) == 1)
    return builder.listing()


def _resolve_all(
    sources: Sequence[str], root: str | None, resolver: Resolver, ask_server: bool
) -> Iterator[Found]:
    first = names.absolute(sources[0], root) if len(sources) > 1 else ""
    if ask_server and names.is_url(first) and not names.is_http(first) and not names.split_member(first):
        with Pool(_LOOKUP_THREADS) as pool:  # a bucket is asked whether each name is a folder
            yield from pool.map(lambda name: resolver.resolve(name, root), sources)
    else:
        yield from (resolver.resolve(name, root, ask_server) for name in sources)


def _from_table(
    table: pa.Table, shown: str, root: str | None, resolver: Resolver, options: Options
) -> Listing:
    table = manifests.standardise(table, shown)
    paths = table["path"].to_pylist()
    is_series = _names_volumes(table, shown, options)
    volumes = table["paths"].to_pylist() if is_series else [None] * len(table)
    wanted = [(row, name) for row, path in enumerate(paths) for name in volumes[row] or [path]]
    has_labels = "label" in table.column_names
    builder = _Builder(replace(options, label_levels=0, classes=None) if has_labels else options, root, shown)
    found_all = _resolve_all([name for _, name in wanted if name], root, resolver, False)
    counts = []
    for row, name in wanted:
        blank = Entry(f"{shown}, row {row + 1}", fault="its path is empty; fill it in or drop the row")
        before = builder.count
        builder.add(next(found_all) if name else Found("", "missing", [Group((), [blank])]), False)
        counts.append(builder.count - before)
    origins = np.repeat([row for row, _ in wanted], counts).astype(np.int64)
    if len(origins) != len(table) or np.any(origins != np.arange(len(table))):
        table = table.take(columns.numbers(origins))
    listing = _with_columns_of(table, builder.listing(), options)
    if is_series and len(listing):
        return listing.grouped(np.split(np.arange(len(origins)), np.flatnonzero(np.diff(origins)) + 1))  # type: ignore[arg-type]
    return listing


def _names_volumes(table: pa.Table, shown: str, options: Options) -> bool:
    """Whether `paths` lists each row's slices. Without that, a table of series gives only first slices."""
    if "paths" in table.column_names:
        if pa.types.is_nested(table["paths"].type):
            return True
        if any(str(cell).startswith(("['", '["')) for cell in table["paths"].to_pylist()):
            raise Error(
                f"{shown}: its column 'paths' has become text, as in a CSV, so its volumes cannot be "
                "reloaded. Keep a table of series as Parquet."
            )
    if options.series and "series_uid" in table.column_names:
        uids = table["series_uid"].drop_null()
        if 0 < len(uids) == len(uids.unique()):
            warn(f"{shown} has one file for each series. To reload whole volumes, keep the column 'paths'.")
    return False


def _with_columns_of(table: pa.Table, listing: Listing, options: Options) -> Listing:
    """The listing with a source table's ids and labels, carrying its other columns."""
    kept = {name: table[name] for name in ("id", "label", "label_id") if name in table.column_names}
    classes = listing.classes
    if "label" in kept:
        labels = kept["label"].to_pylist()
        ids = class_ids((label for label in labels if label is not None), options.classes, listing.source)
        if options.classes is not None or "label_id" not in kept:
            kept["label_id"] = columns.numbers([ids.get(label) for label in labels])
        classes = tuple(ids)
    rows = listing.rows
    for name, column in kept.items():
        rows = rows.set_column(rows.column_names.index(name), name, column)
    return Listing(
        rows,
        table.drop_columns([name for name in kept if name in table.column_names]),
        classes,
        listing.source,
    )


class _Builder:
    def __init__(self, options: Options, root: str | None, source: str) -> None:
        self._options, self._root, self._source = options, root, source
        self._entries = EntryCollector()
        self._codes: dict[str | None, int] = {}
        self._group_codes: list[int] = []
        self._group_sizes: list[int] = []
        self._classes: set[str] = set()
        self.count = 0

    def add(self, found: Found, alone: bool) -> bool:
        """Returns whether any of its files may be an image."""
        has_images = False
        for folders, entries in found.groups:
            label = folder_label(found, folders, self._options.label_levels, alone, self._root)
            label = label and columns.printable(label)
            if (not has_images or label not in self._classes) and not all(map(_is_other, entries)):
                has_images = True
                # A damaged archive keeps its class's id, but is not held to `classes`: `on_error` decides.
                if label is not None and not (self._options.classes and all(map(_is_faulty, entries))):
                    self._classes.add(label)
            self._entries.add(entries)
            self._group_codes.append(self._codes.setdefault(label, len(self._codes)))
            self._group_sizes.append(len(entries))
            self.count += len(entries)
        return has_images

    def listing(self) -> Listing:
        ids = class_ids(self._classes, self._options.classes, self._source)
        codes = np.repeat(np.array(self._group_codes, np.int64), self._group_sizes)
        added = {
            "id": columns.numbers(np.arange(self.count)),
            "label": columns.strings(list(self._codes)).take(columns.numbers(codes)),
            "label_id": columns.numbers([ids.get(label or "") for label in self._codes]).take(
                columns.numbers(codes)
            ),
        }
        rows = self._entries.table()
        for name, column in added.items():
            rows = rows.append_column(name, column)
        return Listing(rows, None, tuple(ids), self._source)


def _is_faulty(entry: str | Entry) -> bool:
    return isinstance(entry, Entry) and entry.fault is not None


def _is_other(entry: str | Entry) -> bool:
    name = entry if isinstance(entry, str) else entry.member or names.plain_name(entry.path)
    return names.is_named_as_other(name)
