"""What a listing needs of one Parquet or Arrow file, from its footer and its small columns."""

import re
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from rayimg.errors import BadFile, Error, Unusable, as_bad_file
from rayimg.sources import names
from rayimg.sources.storage.storage import Storage
from rayimg.sources.tables import in_memory as tables
from rayimg.sources.tables import labels as table_labels
from rayimg.sources.tables.files import TableFile, open_table
from rayimg.table import columns

# The steps look at these before any picture is read.
_LISTED = ("path", "id", "label", "label_id", "region", "paths", "positions", "mask_paths", "mask_names")
_PARTITION = re.compile(r"\w+(?:=|%3D).*")
_NO_VALUE = ("__HIVE_DEFAULT_PARTITION__", "NULL")


class NoPictures(Unusable):
    """A sound table with no column of pictures or paths."""


class Wanted(NamedTuple):
    column: str | None
    masks: str | None
    boxes: str | None
    has_tiles: bool
    all_columns: bool  # else only those above, and the labels


@dataclass(frozen=True)
class Summary:
    """All that a listing needs of one file."""

    location: str
    version: int
    table: pa.Table  # the small columns
    counts: np.ndarray  # of the rows in each group
    is_direct: bool  # whether any row can be had at once
    column: str  # of the pictures
    bulky: dict[str, tuple[pa.Field, np.ndarray]]  # the columns left in the file, with each group's bytes
    classes: dict[str, tuple[str, ...]]
    order: list[str]  # of all its columns
    masks: str | None  # their column's name here, if it has one
    noted: tuple[str, ...]  # the classes of the read that it was written from

    @property
    def has_pictures(self) -> bool:
        return self.column in self.bulky


def summarise(wanted: Wanted, storage: Storage, location: str) -> Summary | BadFile:
    try:
        return _summary(open_table(storage, location), location, wanted)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        fault = as_bad_file(error)
        is_arrows = not isinstance(error, OSError) or not error.errno
        return (
            BadFile(f"it cannot be read as a table, and may be cut short ({fault})") if is_arrows else fault
        )
    except Error as error:
        return as_bad_file(error)


def _summary(file: TableFile, location: str, wanted: Wanted) -> Summary:
    schema = file.schema
    spelt = tables.with_our_spelling(pa.Table.from_batches([], schema), "it", (wanted.column, wanted.masks))
    column = tables.picture_column(spelt, wanted.column, prefer_embedded=True)
    if column is None and not wanted.all_columns:  # `column` was meant for the table that names this file
        column = tables.picture_column(spelt, None, prefer_embedded=True)
    if column is None:
        raise NoPictures(tables.no_picture_column(schema, wanted.column))
    if column != "label":
        spelt = tables.without_label_masks(spelt, wanted.masks)
    if wanted.has_tiles and tables.holds_pictures(spelt.schema, column):
        spelt = tables.without_used_regions(spelt)
    masks = dict(zip(schema.names, spelt.column_names, strict=True)).get(wanted.masks)
    folders = {key: value for key, value in _partitions(location).items() if key not in spelt.column_names}
    whole = pa.schema([*schema, *((key, value.type) for key, value in folders.items())], schema.metadata)
    classes = table_labels.class_names(whole)
    needed = (column, masks, wanted.boxes, "label", "label_id", *classes)
    small, bulky = {}, {}
    for field, name in zip(schema, spelt.column_names, strict=True):
        if name in (column, masks):
            is_bulky = tables.holds_pictures(spelt.schema, name)
        elif wanted.all_columns or name in needed:
            is_boxes = (field.metadata or {}).get(b"rayimg") == b"boxes"
            is_bulky = name not in (*needed, *_LISTED) and not is_boxes and file.is_bulky(field)
        else:
            continue
        if is_bulky:
            bulky[name] = field
        else:
            small[field.name] = name
    table, counts, is_direct = file.read(list(small))
    sizes = {name: (field, file.sizes(field.name, counts)) for name, field in bulky.items()}
    table = table.rename_columns([small[name] for name in table.column_names])
    for key, value in folders.items():
        if wanted.all_columns or key in needed:
            arrays = [*table.columns, pa.repeat(value, int(counts.sum()))]
            table = pa.Table.from_arrays(arrays, schema=table.schema.append(pa.field(key, value.type)))
    if masks == "label" and "label" in table.column_names:  # only their values tell paths from classes
        table = tables.without_label_masks(table, masks)
        masks = None if "label" in table.column_names else "source_label"
    order, noted = [*spelt.column_names, *folders], table_labels.noted_classes(schema)
    return Summary(
        location, file.version, table, counts, is_direct, column, sizes, classes, order, masks, noted
    )


def _partitions(location: str) -> dict[str, pa.Scalar]:
    """The columns that Hive's layout keeps in folder names, as in `split=train/label=cat/0.parquet`."""
    folders = reversed(re.split(r"[/\\]", names.parent(location)))
    found = {}
    for folder in reversed(list(takewhile(_PARTITION.fullmatch, folders))):
        key, _, text = unquote(folder).partition("=")
        value = columns.strings([None if text in _NO_VALUE else text])[0]
        # Any other column stays text, since one folder cannot tell whether all the others hold numbers.
        is_number = key in ("id", "label", "label_id") and table_labels.WHOLE.fullmatch(text)
        found[key] = value.cast(pa.int64()) if is_number else value
    return found
