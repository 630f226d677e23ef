"""The `Lister` turns whatever the user points at into a listing, with ids and labels."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import Error, as_bad_file, redact, warn
from rayimg.formats import registry
from rayimg.formats.file import HEAD_BYTES
from rayimg.sources import names
from rayimg.sources.archives.index import Indexer, Map
from rayimg.sources.entries import Entries, Entry
from rayimg.sources.listing import manifests, scenes
from rayimg.sources.listing.builder import ListingBuilder
from rayimg.sources.listing.from_table import list_table
from rayimg.sources.listing.listing import Listing, ListSpec
from rayimg.sources.listing.parts import Parts
from rayimg.sources.listing.path_lists import plain_files
from rayimg.sources.listing.places import Place, place_of
from rayimg.sources.listing.resolve import Found, Resolver, make_indexer, missing
from rayimg.sources.listing.stems import Stems, ambiguity, by_stem
from rayimg.sources.listing.table_files import WholeTables, named_rows, table_names, whole_tables
from rayimg.sources.listing.table_rows import list_with_tables
from rayimg.sources.listing.walk import Walker, without_companions
from rayimg.sources.storage.storage import Request, Storage
from rayimg.sources.tables import in_memory as tables
from rayimg.table import columns
from rayimg.threads import Pool

_LOOKUP_THREADS = 16
_PAGE_THREADS = 128
_BULK_ROWS = (64, 1 << 20)  # fewer names do not repay sorting them out in bulk; more are done in blocks
_EMPTY = "its path is empty; fill it in or drop the row"


def no_images(source: str) -> Error:
    return Error(
        f"{source} holds no images. Check the path and `recurse`; a list of paths needs path_is_list=True."
    )


_WAYS_TO_A_TABLE = {
    "bytes": ' Put bytes in a column: pyarrow.table({"image": [data]}).',
    "ndarray": ' Put pixels in a column: pandas.DataFrame({"image": list(arrays)}).',
    "dict": " Make it a table with pyarrow.table.",
    "LazyFrame": " Call its collect first.",
}


class Lister:
    """It keeps the index of each archive whose members are named, so drop it once the listing is done."""

    def __init__(self, spec: ListSpec, map: Map | None = None) -> None:
        self._spec, self._map = spec, map
        self._list_files: dict[str, bytes] = {}
        self.storage = Storage(spec.storage_options, max_bytes=spec.max_bytes)
        self._walker = Walker(self.storage, self._make_indexer, spec.recurse, spec.archives)

    @cached_property
    def resolver(self) -> Resolver:
        return Resolver(self.storage, self._walker, self._spec.recurse)

    @cached_property
    def _stems(self) -> Stems:
        return Stems(self.storage)

    @property
    def spec(self) -> ListSpec:
        return self._spec

    def respecify(self, **changes: Any) -> None:
        """Change what later listings are asked for. What has been seen of the source is kept."""
        self._spec = replace(self._spec, **changes)
        if "companion_suffixes" in changes:
            self._walker.indexer.suffixes = self._spec.companion_suffixes

    def place(self, location: str) -> Place:
        return place_of(location, self.storage, self._walker)

    def list_file(self, source: str | os.PathLike[str]) -> tuple[str, bytes]:
        """Find a list file and read it. A pipe can be read only once, so the bytes are kept for `list`."""
        location = names.absolute(os.fsdecode(source), None)
        if self._spec.root and not os.path.exists(location):
            location = names.absolute(os.fsdecode(source), names.absolute(self._spec.root, None))
        if location not in self._list_files:
            self._list_files[location] = manifests.fetch(location, self.storage)
        return location, self._list_files[location]

    def forget_list_files(self) -> None:
        self._list_files.clear()

    def _make_indexer(self) -> Indexer:
        indexer = make_indexer(self.storage, self._spec.max_bytes, self._spec.archives)
        indexer.map, indexer.suffixes = self._map or indexer.map, self._spec.companion_suffixes
        return indexer

    def list(self, source: object) -> Listing:
        return cast(Listing, self.find(source, may_stream=False))

    def find(self, source: object, may_stream: bool = True) -> Listing | Parts:
        """List the source, unless it is a large one of Parquet files."""
        root = names.absolute(self._spec.root, None) if self._spec.root else None
        if not self._spec.path_is_list and (folder := _local_folder(source, root)):
            listing = self._from_folder(folder, os.fsdecode(cast(str, source)), root, may_stream)
        elif (
            table := tables.as_table(source, (self._spec.wanted_column, *self._spec.early_columns))
        ) is not None:
            listing = self._from_table(table, root)
        elif self._spec.path_is_list:
            listing = self._from_list_file(source, root)
        else:
            listing = self._from_sources(_names(source), root, may_stream)
        if repeated := self._walker.repeated_links:
            warn(
                f"{len(repeated):,} links inside linked folders were not followed, such as {repeated[0]}, "
                "since their files are listed under other paths. Name one as a source to read it too."
            )
        if not len(listing):
            raise no_images((listing.empty if isinstance(listing, Parts) else listing).source)
        return listing

    def entries(self, names: pa.ChunkedArray, root: str | None) -> Entries:
        """Give exactly one entry for each name.

        One that names no single file has a fault, or fails when opened.
        """
        if root and (folder := self._in_archive(root)):
            return self._members(folder, names.cast(pa.string()).to_pylist())
        builder = ListingBuilder("", root, 0, None)
        for row, _, found in self._resolve(names.cast(pa.string()), builder, ask_server=False):
            if found.kind in ("folder", "glob"):
                found = missing(found.location, "it is a folder, archive or pattern; name a single file")
            builder.add(row, found, alone=False)
        return self._built(builder)[0].files

    def _in_archive(self, root: str) -> Place | None:
        is_packed = names.split_member(root) or (
            names.is_archive(names.plain_name(root)) and not os.path.isdir(root)
        )
        return self.place(root) if is_packed else None

    def _members(self, folder: Place, given: Sequence[str | None]) -> Entries:
        spelt = [posixpath.normpath((name or "").replace("\\", "/")) for name in given]
        if not all(map(names.is_named_as_image, spelt)):
            stems = by_stem(folder.below())
            spelt = [own[0] if len(own := stems.get(name, [])) == 1 else name for name in spelt]
        inside = [(folder / name).path if str(name).startswith(".") else name for name in spelt]
        return folder.entries(inside).as_named()

    def _from_folder(self, folder: str, given: str, root: str | None, may_stream: bool) -> Listing | Parts:
        """List one local folder. If it begins with a picture, it is no folder of table files."""
        builder = ListingBuilder(redact(given), root, self._spec.label_levels, self._spec.classes)
        groups = self._walker.local(folder)
        groups = groups if self._spec.keeps_companions else without_companions(groups)
        first = [*islice(groups, 1)]
        found = Found(folder, "folder", chain(first, groups))
        name = next((entry for group in first for entry in islice(group.entries, 1)), None)
        is_picture = isinstance(name, str) and names.is_named_as_image(name)
        judged = found if is_picture else whole_tables(0, found, self._has_image, self.storage)
        if isinstance(judged, WholeTables):
            builder.tables.append(judged)
        else:
            builder.add(0, judged, alone=True)
        return self._found(builder, may_stream)

    def _from_sources(self, sources: Sequence[str], root: str | None, may_stream: bool) -> Listing | Parts:
        alone = len(sources) == 1
        shown = redact(sources[0]) if alone else "The list of sources"
        builder = ListingBuilder(shown, root, self._spec.label_levels, self._spec.classes)
        for row, name, found in self._resolve(sources, builder, must_exist=True):
            if found.kind == "missing":
                (entry,) = next(iter(found.groups)).entries
                assert isinstance(entry, Entry)
                raise Error(f"{redact(entry.path)}: {entry.fault}.")
            if alone and names.is_url(found.location) and found.kind != "glob":
                found = self._confirmed(found)
            if isinstance(judged := whole_tables(row, found, self._has_image, self.storage), WholeTables):
                builder.tables.append(judged)
            elif not builder.add(row, judged, alone) and not alone and found.kind != "file":
                raise no_images(redact(name))
        return self._found(builder, may_stream)

    def _found(self, builder: ListingBuilder, may_stream: bool) -> Listing | Parts:
        if may_stream and builder.tables and not builder.scenes:
            from rayimg.sources.listing.table_parts import streamed_tables

            if (parts := streamed_tables(builder, self._spec, self.resolver.indexer.map, Lister)) is not None:
                return parts
        return self._built(builder, all_columns=True)[0]

    def _confirmed(self, found: Found) -> Found:
        """A lone URL that cannot be fetched is a missing source, whatever `on_error` says."""
        groups = list(found.groups)
        entries = [entry for group in groups for entry in group.entries]
        entry = entries[0] if len(entries) == 1 else None
        if isinstance(entry, Entry) and entry.location == found.location and not entry.member:
            if entry.fault:
                raise Error(f"{redact(found.location)}: {entry.fault}.")
            try:
                self.storage.open(found.location)
            except (Error, OSError) as error:
                raise Error(f"{redact(found.location)}: {as_bad_file(error)}.") from None
        return found._replace(groups=groups)

    def _from_list_file(self, source: object, root: str | None) -> Listing:
        if not isinstance(source, str | os.PathLike):
            raise Error(f"With path_is_list=True the source is one list file, not a {type(source).__name__}.")
        location, data = self.list_file(source)
        self.forget_list_files()
        root = root or manifests.folder_of(location)
        column = self._spec.column or next(iter(self._spec.picture_columns), None)
        content = manifests.parse_list(data, location, self.storage, column, root)
        if isinstance(content, pa.Table):
            content = tables.with_saved_marks(content, content.schema)
            return self._from_table(tables.SourceTable(content, shown=redact(location)), root)
        builder = ListingBuilder(redact(location), root, self._spec.label_levels, self._spec.classes)
        for row, name, found in self._resolve(content, builder):
            _add_listed(builder, row, name, found, alone=len(content) == 1)
        return self._built(builder)[0]

    def _from_table(self, source: tables.SourceTable, root: str | None) -> Listing:
        def list_paths(paths: pa.ChunkedArray, by_folder: bool) -> tuple[Listing, np.ndarray]:
            labelling = (self._spec.label_levels, self._spec.classes) if by_folder else (0, None)
            builder = ListingBuilder(source.shown, root, *labelling, source.is_part)
            for row, name, found in self._resolve(paths, builder, ask_server=False):
                _add_listed(builder, row, name, found, alone=False)
            return self._built(builder)

        present, spec = source.table.column_names, self._spec
        spec = replace(spec, column=spec.column or tables.first_if_present(spec.picture_columns, present))
        return replace(
            list_table(source, spec, root, list_paths, self.entries), source_columns=tuple(present)
        )

    def _built(self, builder: ListingBuilder, all_columns: bool = False) -> tuple[Listing, np.ndarray]:
        """`all_columns` says that table files are the source itself, and not named by one."""
        if builder.tables:
            listing, rows = list_with_tables(
                builder, self._spec, all_columns, self.resolver.indexer.map, self.entries
            )
        else:
            listing, rows = builder.build()
        return scenes.with_scenes(listing, rows, builder.scenes) if builder.scenes else listing, rows

    def _has_image(self, locations: Sequence[str]) -> bool:
        replies = self.storage.fetch([Request(location, 0, HEAD_BYTES) for location in locations])
        return any(registry.is_image(reply.data) for reply in replies if not isinstance(reply, Exception))

    def _listed(self, name: str, root: str | None, ask_server: bool) -> Found:
        """Resolve a name that may lack its picture's suffix."""
        if names.is_url(name) or names.is_archive(name):  # a scraped list must not cost a look at each server
            return self.resolver.resolve(name, root, ask_server)
        location = names.absolute(name, root)
        match [] if os.path.lexists(location) else self._stems.matches(location):
            case []:
                return self.resolver.resolve(name, root, ask_server)
            case [only]:
                return self.resolver.resolve(names.join(names.parent(location), only), None, False)
            case several:
                return missing(location, ambiguity(several))

    def _resolve(
        self,
        given: Sequence[str] | pa.ChunkedArray,
        builder: ListingBuilder,
        ask_server: bool = True,
        must_exist: bool = False,
    ) -> Iterator[tuple[int, str, Found]]:
        """Add plain files and rows of tables to `builder` in bulk, and yields each other name."""
        root, given = builder.root, scenes.without_scenes(given, builder.scenes)

        def resolve(row: int, name: str | None) -> tuple[int, str, Found]:
            if not name:
                empty = missing(f"{builder.source or 'The table'}, row {row + 1}", _EMPTY)
                return row, "", empty._replace(location="")
            found = (
                self.resolver.resolve(name, root, ask_server)
                if must_exist or names.is_named_as_image(name)
                else self._listed(name, root, ask_server)
            )
            if found.kind in ("folder", "glob") and not self._spec.keeps_companions:
                found = found._replace(groups=without_companions(found.groups))
            return row, name, found

        (least, most), is_arrow = _BULK_ROWS, isinstance(given, pa.ChunkedArray)
        for start in range(0, len(given), most):
            block: pa.ChunkedArray = given[start : start + most]
            array = pa.concat_arrays(block.chunks) if is_arrow else columns.strings(block)
            is_table, is_row = table_names(array)
            if len(rows := np.flatnonzero(is_row)):
                builder.tables += named_rows(array.take(columns.numbers(rows)), start + rows, root)
            is_left = ~is_row
            others = pc.if_else(pa.array(is_table), None, array) if is_table.any() else array
            for rows, files in plain_files(others, root, must_exist) if len(given) >= least else ():
                builder.add_files(start + rows, files)
                is_left[rows] = False
            left = np.flatnonzero(is_left)
            spelt = array.take(columns.numbers(left)).to_pylist() if is_arrow else [block[at] for at in left]
            self.resolver.prefetch(spelt, root)
            rest = list(zip((start + left).tolist(), spelt, strict=True))
            first = names.absolute(block[left[0]], root) if ask_server and len(left) > 1 else ""
            if names.is_url(first) and not names.is_http(first) and not names.split_member(first):
                with Pool(_LOOKUP_THREADS) as pool:  # a bucket is asked whether each name is a folder
                    yield from pool.map(lambda pair: resolve(*pair), rest)
                continue
            asked: dict[int, tuple[int, str, Found]] = {}
            if len(pages := [pair for pair in rest if pair[1] and _may_be_index_page(pair[1])]) > 1:
                with Pool(_PAGE_THREADS) as pool:  # in turn, the waits for dead hosts would add up
                    asked = {
                        done[0]: done for done in pool.map(lambda pair: resolve(*pair), pages, len(pages))
                    }
            yield from (asked.get(row) or resolve(row, name) for row, name in rest)


def _local_folder(source: object, root: str | None) -> str | None:
    if not isinstance(source, str | os.PathLike) or not (name := os.fsdecode(source)):
        return None
    return folder if os.path.isdir(folder := names.absolute(name, root)) else None


def _add_listed(builder: ListingBuilder, row: int, name: str, found: Found, alone: bool) -> None:
    """Add what a line of a list stands for. A folder or archive with no images gives a bad row."""
    if not builder.add(row, found, alone) and found.kind in ("folder", "glob") and not alone:
        empty = missing(names.absolute(name, builder.root), "it holds no images; check it or drop the row")
        builder.add(row, empty._replace(location=""), alone)


def _may_be_index_page(name: str) -> bool:
    return (name.endswith("/") or "*" in name) and names.is_http(name) and "?" not in name


def _names(source: object) -> list[str]:
    if isinstance(source, pa.Array | pa.ChunkedArray):
        source = source.to_pylist()
    many = source if isinstance(source, Iterable) and not isinstance(source, str | bytes | dict) else [source]
    items: list = sorted(many, key=str) if isinstance(many, set) else list(many)
    kinds = dict.fromkeys(map(type, items))
    wrong = [kind.__name__ for kind in kinds if not issubclass(kind, str | os.PathLike)]
    if wrong or "" in items:
        got = wrong[0] if wrong else "an empty name"
        raise Error(
            f"A source is a path or URL, a list of them, or a table of paths or pictures; got {got}."
            + _WAYS_TO_A_TABLE.get(got, "")
        )
    return items if list(kinds) == [str] else list(map(os.fsdecode, items))
