"""This module lists the rows of Parquet and Arrow files, with any plain files that were named too."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import BadFile, Error, Unusable, redact, warn
from rayimg.sources import names
from rayimg.sources.archives.index import Map
from rayimg.sources.entries import DirectCell, Entries, Failure, GroupedCell, entry_at
from rayimg.sources.listing import labels
from rayimg.sources.listing.builder import ListingBuilder
from rayimg.sources.listing.from_table import Resolve, held_column
from rayimg.sources.listing.listing import BulkyColumn, Listing, ListSpec
from rayimg.sources.listing.table_files import NamedRows, NoPictures, Summary, WholeTables, summarise
from rayimg.sources.storage.request import is_absent
from rayimg.sources.tables import cells
from rayimg.sources.tables import in_memory as tables
from rayimg.table import columns
from rayimg.table.grids import grid_note
from rayimg.table.schema import FRAME_KEY


class ListingPart(NamedTuple):
    """It holds some rows of a listing, before they are numbered."""

    table: pa.Table  # `path` and their small columns
    files: Entries
    places: np.ndarray  # of the names in the source that they were found by
    bulky: Mapping[str, BulkyColumn] = MappingProxyType({})
    classes: tuple[str, ...] = ()
    order: Sequence[str] = ()  # of the columns in their file
    has_pictures: bool = False  # in that file itself
    grid: bytes | None = None  # as in a `Listing`


def shown(location: str) -> str:
    return names.public(location) if names.is_url(location) else entry_at(location).path


def _row_paths(location: str, rows: np.ndarray) -> pa.Array:
    prefix, mark = columns.strings([shown(location), "#"])
    return pc.binary_join_element_wise(prefix, columns.numbers(rows).cast(pa.string()), mark)


def bad_part(location: str, fault: BadFile, places: np.ndarray, rows: np.ndarray | None) -> ListingPart:
    """Give a bad row for each of `rows`, or one for the whole file."""
    paths = columns.strings([shown(location)]) if rows is None else _row_paths(location, rows)
    files = Entries.alike(Failure, paths, fault=str(fault), damaged=int(not isinstance(fault, Unusable)))
    return ListingPart(pa.Table.from_arrays([paths], ["path"]), files, places)


def file_part(
    file: Summary, places: np.ndarray, rows: np.ndarray, root: str | None, resolve: Resolve
) -> ListingPart:
    paths, starts = _row_paths(file.location, rows), columns.offsets(file.counts)
    groups = starts.searchsorted(rows, "right") - 1

    def entries(field: pa.Field, sizes: np.ndarray) -> Entries:
        is_free = file.is_direct and cells.is_decoded(field.type)  # it is not read until it is decoded
        return Entries.alike(
            DirectCell if file.is_direct else GroupedCell,
            paths,
            location=file.location,
            size=(sizes // file.counts.clip(1))[groups] * (not is_free),
            version=file.version,
            offset=rows - starts[groups],
            group=groups,
            column=field.name,
            root=root,
        )

    bulky = {name: BulkyColumn(field, entries(field, sizes)) for name, (field, sizes) in file.bulky.items()}
    own, classes = labels.with_class_names(file.table, file.classes)
    if file.has_pictures:
        files = bulky.pop(file.column).cells
    else:
        given = tables.as_paths(own[file.column], file.column).take(columns.numbers(rows - file.first))
        files, own = resolve(given, root or names.parent(file.location)), own.drop_columns(file.column)
    table = pa.Table.from_arrays([files.paths], ["path"])
    if own.num_columns:
        own = tables.take(tables.standardise(tables.set_aside(own, "path"), by_kind=True), rows - file.first)
        for at, field in enumerate(own.schema if root is None else ()):
            if field.name in (file.paired, *file.picture_columns) and cells.is_text(field.type):
                beside = _beside(own.column(at).cast(pa.string()), file.location)
                own = own.set_column(at, field.with_type(beside.type), beside)
        table, classes = (
            own.append_column("path", files.paths),
            classes or labels.if_true_of(own, file.noted),
        )
    grid = grid_note(file.schema) if file.column == "image" else None
    return ListingPart(
        table.replace_schema_metadata(), files, places, bulky, classes, file.order, file.has_pictures, grid
    )


def _beside(given: pa.ChunkedArray, location: str) -> pa.ChunkedArray:
    """Relative names of paired files start from their table's folder, as its pictures' names do."""
    folder, slash = columns.strings([names.parent(shown(location)), "/"])
    is_whole = pc.match_substring_regex(given, r"^(?:$|[/~]|file:)|://")
    relative = pc.replace_substring_regex(given, r"^\./", "")
    return pc.if_else(is_whole, given, pc.binary_join_element_wise(folder, relative, slash))


class Merged(NamedTuple):
    table: pa.Table  # the small columns
    listing: Listing  # as yet without them
    classes: tuple[str, ...]  # those that came with the files
    places: np.ndarray  # of each row in the source


def merged(parts: Sequence[ListingPart], like: Listing) -> Merged:
    """Put the rows of all the parts in the source's order."""
    _check_frames(parts, like.source)
    places = np.concatenate([part.places for part in parts])
    order = np.argsort(places, kind="stable")
    fields = {name: one.field for part in reversed(parts) for name, one in part.bulky.items()}
    bulky = {
        name: BulkyColumn(
            field, Entries.concat([_bulky_cells(part, field.with_name(name)) for part in parts])
        )
        for name, field in fields.items()
    }
    small = [one.table.drop_columns([*fields.keys() & one.table.column_names]) for one in parts]
    table, known = _with_agreed_ids(_concat(small, like.source), parts)
    for name in bulky:
        table = table.append_column(name, columns.numbers(np.arange(len(table))))
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys(n for part in parts for n in part.order))}
    ranks = {f"source_{name}": rank for name, rank in ranks.items()} | ranks
    table = table.select(sorted(table.column_names, key=lambda name: ranks.get(name, 0)))
    files = Entries.concat([part.files for part in parts])
    if not np.array_equal(order, np.arange(len(order))):
        table, files = table.take(columns.numbers(order)), files.take(order)
    listing = Listing.unlabelled(files, like.source, like.root)
    has_pixels, present = any(part.has_pictures for part in parts), (n for part in parts for n in part.order)
    listing = replace(
        listing, bulky=bulky, has_own_pixels=has_pixels, source_columns=tuple(dict.fromkeys(present))
    )
    grids = {part.grid for part in parts if part.has_pictures}
    listing = replace(listing, grid=grids.pop() if len(grids) == 1 else None)
    return Merged(table, listing, known, places[order])


def _check_frames(parts: Sequence[ListingPart], source: str) -> None:
    """Refuse a column that is measured in other pixels in each file, since joining keeps only one mark."""
    frames: dict[str, bytes | None] = {}
    for part in (part for part in parts if not part.has_pictures):
        for field in [*part.table.schema, *(one.field for one in part.bulky.values())]:
            frame = (field.metadata or {}).get(FRAME_KEY, b"{}")
            if frames.setdefault(field.name, frame) != frame:
                raise Error(
                    f"{source}: the column {field.name!r} is measured in different pixels in its files, "
                    "which were made with different options. Read those files apart."
                )


def _with_agreed_ids(table: pa.Table, parts: Sequence[ListingPart]) -> tuple[pa.Table, tuple[str, ...]]:
    """Ids from files that name their classes differently, or beside labels that have none, would clash."""
    known = max((part.classes for part in parts), key=len)
    labelled = [part for part in parts if "label" in part.table.column_names]
    agree = all(part.classes == known[: len(part.classes)] for part in labelled)
    if agree and len({"label_id" in part.table.column_names for part in labelled}) <= 1:
        return table, known
    return table.drop_columns("label_id"), tuple(dict.fromkeys(n for part in parts for n in part.classes))


def _bulky_cells(part: ListingPart, field: pa.Field) -> Entries:
    """A column that is bulky in one file may be small in another, or absent."""
    if field.name in part.bulky:
        return part.bulky[field.name].cells
    count = len(part.files)
    if field.name in part.table.column_names:
        return held_column(field, part.table[field.name], np.arange(count)).cells
    return held_column(field, pa.chunked_array([pa.nulls(1, field.type)]), np.zeros(count, np.int64)).cells


def _concat(parts: list[pa.Table], source: str) -> pa.Table:
    try:
        return pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException as error:
        raise Error(f"{source}: its files' columns do not agree ({error}). Read those files apart.") from None


_Summaries = dict[str, Summary | BadFile]
_MakePart = Callable[[Summary, np.ndarray, np.ndarray], ListingPart]


def list_with_tables(
    builder: ListingBuilder,
    spec: ListSpec,
    all_columns: bool,
    map: Map,
    resolve: Resolve,
) -> tuple[Listing, np.ndarray]:
    """Give the builder's files and the tables' rows, and the place of the name that each was found by."""
    wholes = [one for one in builder.tables if isinstance(one, WholeTables)]
    rows = [one for one in builder.tables if isinstance(one, NamedRows)]
    locations = list(
        dict.fromkeys([*(at for one in wholes for at in one.locations), *(one.location for one in rows)])
    )
    summaries: _Summaries = dict(
        zip(locations, map(partial(summarise, spec, all_columns), locations), strict=True)
    )
    if not builder.is_empty:  # beside image files, an unnamed table with no pictures is just another file
        met = [one for one in wholes if one.found.kind != "file"]
        for whole in [one for one in met if not any(_has_pictures(summaries[at]) for at in one.locations)]:
            builder.add(whole.place, whole.found, alone=False)
            wholes.remove(whole)
    make = partial(file_part, root=builder.root, resolve=resolve)
    parts = []
    for place, location, file in files_with_rows(wholes, summaries, is_all=builder.is_empty and not rows):
        if isinstance(file, BadFile):
            parts.append(bad_part(location, file, np.array([place]), None))
        else:
            parts.append(make(file, np.full(file.counts.sum(), place), np.arange(file.counts.sum())))
    for one in rows:
        parts += _row_parts(one, summaries[one.location], make, must_exist=all_columns)
    listing, places = builder.build()
    if not parts:
        return listing, places
    if len(listing):
        parts.append(ListingPart(listing.columns.select(["path", "label"]), listing.files, places))
    table, listing, known, places = merged(parts, listing)
    return labels.with_columns_of(table, listing, known, builder.wanted_classes), places


def _has_pictures(summary: Summary | BadFile) -> bool:
    return isinstance(summary, Summary) and summary.has_pictures


def files_with_rows(
    wholes: list[WholeTables], summaries: Mapping[str, Summary | BadFile], is_all: bool
) -> Iterator[tuple[int, str, Summary | BadFile]]:
    """A table that was named gives rows. In a folder, one of paths counts only if none has pictures."""
    files = [(whole, at, summaries[at]) for whole in wholes for at in whole.locations]
    if is_all and files and all(isinstance(summary, NoPictures) for _, _, summary in files):
        raise Error(f"{redact(files[0][1])}: {files[0][2]}.")
    are_embedded = any(_has_pictures(summary) for _, _, summary in files)
    has_rows = any(isinstance(summary, Summary) and summary.counts.any() for _, _, summary in files)
    passed = []
    for whole, location, summary in files:
        place, is_named = whole.place, whole.found.kind == "file"
        if isinstance(summary, NoPictures) and not is_named:
            passed.append(f"{redact(location)}: {summary}")
        elif isinstance(summary, Summary) and are_embedded and not (summary.has_pictures or is_named):
            passed.append(f"{redact(location)}: it has only paths")
        elif isinstance(summary, BadFile) or summary.counts.any() or not has_rows:  # else it blurs the types
            yield place, location, summary
    if passed:
        warn(f"Passed over {len(passed):,} of the tables, which hold no pictures, such as {passed[0]}.")


def _row_parts(
    named: NamedRows, summary: Summary | BadFile, make: _MakePart, must_exist: bool
) -> Iterator[ListingPart]:
    location, places, rows = named
    if isinstance(summary, BadFile):
        if isinstance(summary, NoPictures) or (must_exist and is_absent(summary)):
            raise Error(f"{redact(location)}: {summary}.")
        yield bad_part(location, summary, places, rows)
        return
    count = int(summary.counts.sum())
    if (is_past := rows >= count).any():
        fault = f"it has only {count:,} rows, which count from 0"
        if must_exist:
            raise Error(f"{redact(location)}#{rows[is_past][0]}: {fault}.")
        yield bad_part(location, Unusable(fault), places[is_past], rows[is_past])
    yield make(summary, places[~is_past], rows[~is_past])
