"""This module finds Parquet and Arrow files among a source's names, and reads what a listing needs."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import BadFile, Error, Unusable, as_bad_file, redact
from rayimg.sources import names
from rayimg.sources.entries import Entries, Entry
from rayimg.sources.listing import labels
from rayimg.sources.listing.listing import ListSpec
from rayimg.sources.listing.resolve import Found
from rayimg.sources.storage.storage import Storage
from rayimg.sources.tables import cells
from rayimg.sources.tables import in_memory as tables
from rayimg.sources.tables.files import TableFile, open_table
from rayimg.table import columns
from rayimg.table.columns import as_mask

_SUFFIX = r"\.(?i:parquet|pq|arrows?|feather|ipc)"
_TABLE = re.compile(_SUFFIX + r"\Z")
# What Spark, Dask and Hugging Face leave beside the data.
_BY_PRODUCT = re.compile(r"[/\\](?:_(?:common_)?metadata|cache-[0-9a-f]{16}[^/\\]*\.arrow)\Z|\.crc\Z")
_MOST_UNKNOWN_FILES = 1 << 15  # a folder that begins with so many is one of images with no suffix
_JUDGED_FILES = 64


class WholeTables(NamedTuple):
    """It is a name that stands for table files and for no image file."""

    place: int
    found: Found
    locations: list[str]


class NamedRows(NamedTuple):
    """It holds the rows that are named of one file."""

    location: str
    places: np.ndarray
    rows: np.ndarray


def table_names(given: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Mark which names are of table files or their rows, and which of rows."""
    is_table = np.zeros(len(given), bool)
    if not pc.all(pc.ends_with(given, "g")).as_py():  # .jpg and .png, which are much quicker to rule out
        is_table = as_mask(pc.match_substring_regex(given, _SUFFIX + r"(?:\?[^#]*)?(?:#[0-9]{1,18})?$"))
    return is_table, is_table & as_mask(
        pc.match_substring_regex(given, "#[0-9]+$")
    ) if is_table.any() else is_table


def named_rows(given: pa.Array, places: np.ndarray, root: str | None) -> Iterator[NamedRows]:
    halves = pc.split_pattern(given, "#", max_splits=1, reverse=True).values
    files, numbers = (halves.take(columns.numbers(np.arange(at, len(halves), 2))) for at in (0, 1))
    files, rows = files.dictionary_encode(), np.from_dlpack(numbers.cast(pa.int64()))
    by_file = columns.places_by_key(np.from_dlpack(files.indices))
    for name, some in zip(files.dictionary.to_pylist(), by_file, strict=True):
        yield NamedRows(names.as_stored(names.absolute(name, root)), places[some], rows[some])


def whole_tables(
    place: int, found: Found, has_image: Callable[[list[str]], bool], storage: Storage
) -> WholeTables | Found:
    """Give `found` again if it has images, or no table. `has_image` judges files whose names do not tell."""
    groups, seen = iter(found.groups), []
    locations: list[str] = []
    unknown: list[str] = []
    states: list[str] = []
    for group in groups:
        seen.append(group)
        if isinstance(group.entries, Entries):  # an archive's
            return found._replace(groups=chain(seen, groups))
        for entry in group.entries:
            location = entry if isinstance(entry, str) else entry.location or entry.path
            name, is_member = names.plain_name(location), isinstance(entry, Entry) and entry.member
            if is_member or names.is_named_as_image(name) or len(unknown) > _MOST_UNKNOWN_FILES:
                return found._replace(groups=chain(seen, groups))
            if found.kind != "file" and _BY_PRODUCT.search(name):
                continue
            if _TABLE.search(name) and not (isinstance(entry, Entry) and entry.fault):
                locations.append(location)
            elif name.endswith(("/state.json", "\\state.json")):
                states.append(location)
            elif not names.is_named_as_other(name):
                unknown.append(location)
    found = found._replace(groups=seen)
    is_tables = locations and not has_image(unknown[:: len(unknown) // _JUDGED_FILES + 1])
    if not is_tables:
        return found
    for state in states:
        locations = _as_saved(locations, state, storage)
    return WholeTables(place, found, locations)


def _as_saved(locations: list[str], state: str, storage: Storage) -> list[str]:
    """Keep only the files that `save_to_disk` wrote last into this folder, as `load_from_disk` does."""
    folder = names.parent(state)
    inside = [at for at, location in enumerate(locations) if names.parent(location) == folder]
    if not any(names.plain_name(locations[at]).endswith(".arrow") for at in inside):
        return locations
    try:
        saved = json.loads(storage.open(state).read())
        files = [names.join(folder, one["filename"]) for one in saved["_data_files"]]
    except (KeyError, TypeError):  # another program's state
        return locations
    except (Error, OSError, ValueError) as error:
        raise Error(
            f"{redact(state)} says which files hold the data set, and cannot be read: {as_bad_file(error)}. "
            "Save the data set again, or name its .arrow files."
        ) from None
    later = [location for location in locations[inside[0] :] if names.parent(location) != folder]
    return [*locations[: inside[0]], *files, *later]


_LISTED = ("path", "id", "label", "label_id")
_PARTITION = re.compile(r"\w+(?:=|%3D).*")
_NO_VALUE = ("__HIVE_DEFAULT_PARTITION__", "NULL")


class NoPictures(Unusable):
    """The table is sound, but has no column of pictures or paths."""


@dataclass(frozen=True)
class Summary:
    """It holds all that a listing needs of one file."""

    location: str
    version: int
    table: pa.Table  # the small columns
    counts: np.ndarray  # of the rows in each group
    is_direct: bool  # whether any row can be had at once
    column: str  # of the pictures
    bulky: dict[str, tuple[pa.Field, np.ndarray]]  # the columns left in the file, with each group's bytes
    classes: dict[str, tuple[str, ...]]
    order: list[str]  # of all its columns
    paired: str | None  # the name that `spec.paired_column` has here, if any
    noted: tuple[str, ...]  # the classes of the read that it was written from
    schema: pa.Schema  # as stored
    stored: dict[str, str]  # the small columns, each with our name for it
    folders: dict[str, pa.Scalar]  # the columns that its folders' names give
    picture_columns: tuple[str, ...] = ()  # as in its `ListSpec`
    first: int = 0  # the row that `table` begins with

    def holding(self, table: pa.Table, first: int, count: int) -> "Summary":
        """Take `count` rows of the small columns, as they are stored."""
        names = [self.stored[name] for name in table.column_names]
        table = tables.with_saved_marks(table, self.schema).rename_columns(names)
        for key, value in self.folders.items():
            arrays = [*table.columns, pa.repeat(value, count)]
            table = pa.Table.from_arrays(arrays, schema=table.schema.append(pa.field(key, value.type)))
        return replace(self, table=table, first=first)

    @property
    def has_pictures(self) -> bool:
        return self.column in self.bulky


def summarise(spec: ListSpec, all_columns: bool, storage: Storage, location: str) -> Summary | BadFile:
    try:
        file = open_table(storage, location)
        return summary_of(file, location, spec, all_columns)
    except (pa.ArrowException, OSError, UnicodeError, Error) as error:
        return table_fault(error)


def table_fault(error: Exception) -> BadFile:
    fault = as_bad_file(error)
    is_arrows = not isinstance(error, Error) and not getattr(error, "errno", None)
    return BadFile(f"it cannot be read as a table, and may be cut short ({fault})") if is_arrows else fault


def summary_of(
    file: TableFile, location: str, spec: ListSpec, all_columns: bool, is_outline: bool = False
) -> Summary:
    """Without `all_columns`, only the labels and the columns that `spec` names are read.

    An outline has no rows.
    """
    wanted = None if spec.column == "path" and not all_columns else spec.column
    schema = file.schema
    wanted = wanted or tables.first_if_present(spec.picture_columns, schema.names)
    spelt = tables.with_our_spelling(pa.Table.from_batches([], schema), "it", (wanted, spec.paired_column))
    column = tables.picture_column(spelt, wanted, prefer_embedded=True)
    if column is None and not all_columns:  # `column` was meant for the table that names this file
        column = tables.picture_column(spelt, None, prefer_embedded=True)
    if column is None:
        raise NoPictures(tables.no_picture_column(schema, wanted))
    if column != "label":
        spelt = tables.without_picture_labels(spelt, spec.paired_column)
    if spec.cuts_regions and tables.holds_pictures(spelt.schema, column):
        spelt = tables.without_used_regions(spelt)
    paired = dict(zip(schema.names, spelt.column_names, strict=True)).get(spec.paired_column)
    stated = {key: columns.strings([text])[0] for key, text in spec.file_columns.get(location, {}).items()}
    folders = _partitions(location) | stated
    folders = {key: value for key, value in folders.items() if key not in spelt.column_names}
    whole = pa.schema([*schema, *((key, value.type) for key, value in folders.items())], schema.metadata)
    classes = labels.class_names(whole)
    needed = (column, paired, spec.wanted_column, "label", "label_id", *classes)
    small, bulky = {}, {}
    for field, name in zip(schema, spelt.column_names, strict=True):
        if name in (column, paired, *spec.picture_columns):
            is_bulky = tables.holds_pictures(spelt.schema, name)
        elif all_columns or name in needed:
            is_marked = b"rayimg" in (field.metadata or {}) and not cells.is_bulky(field.type)
            is_bulky = (
                name not in (*needed, *_LISTED, *spec.early_columns)
                and not is_marked
                and file.is_bulky(field)
            )
        else:
            continue
        if is_bulky:
            bulky[name] = field
        else:
            small[field.name] = name
    table, counts, is_direct = file.outline(list(small)) if is_outline else file.read(list(small))
    summary = Summary(
        location,
        file.version,
        table,
        counts,
        is_direct,
        column,
        {name: (field, file.sizes(field.name, counts)) for name, field in bulky.items()},
        classes,
        [*spelt.column_names, *folders],
        paired,
        labels.noted_classes(schema),
        schema,
        small,
        {key: value for key, value in folders.items() if all_columns or key in needed},
        spec.picture_columns,
    ).holding(table, 0, 0 if is_outline else int(counts.sum()))
    if paired == "label" and "label" in summary.table.column_names:  # only values tell paths from classes
        table = tables.without_picture_labels(summary.table, paired)
        return replace(summary, table=table, paired=None if "label" in table.column_names else "source_label")
    return summary


def _partitions(location: str) -> dict[str, pa.Scalar]:
    """Give the columns that Hive's layout keeps in folder names, as in `split=train/label=cat/0.parquet`."""
    folders = reversed(re.split(r"[/\\]", names.parent(location)))
    found = {}
    for folder in reversed(list(takewhile(_PARTITION.fullmatch, folders))):
        key, _, text = unquote(folder).partition("=")
        value = columns.strings([None if text in _NO_VALUE else text])[0]
        # Any other column stays text, since one folder cannot tell whether all the others hold numbers.
        is_number = key in ("id", "label", "label_id") and labels.WHOLE.fullmatch(text)
        found[key] = value.cast(pa.int64()) if is_number else value
    return found
