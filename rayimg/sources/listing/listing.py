"""A listing says what a source holds: a row for each file, with its id and label."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rayimg.sources.entries import Entries
from rayimg.table import columns


@dataclass(frozen=True)
class ListSpec:
    root: str | None = None
    recurse: bool = True
    archives: bool = True
    path_is_list: bool = False
    storage_options: Mapping[str, object] | None = None
    label_levels: int | None = None  # None is the last folder, but for a shared `images`
    classes: Sequence[str] | None = None
    max_bytes: int = 2 << 30
    companion_suffixes: tuple[str, ...] = ()
    column: str | None = None
    paired_column: str | None = None  # which may name a column
    wanted_column: str | None = None
    picture_columns: tuple[
        str, ...
    ] = ()  # which may name columns of pictures; the first then serves as `column`
    cuts_regions: bool = False
    keeps_companions: bool = False  # whether STEM.mask.png is listed beside its picture
    early_columns: tuple[str, ...] = ()  # of a table file: read while listing, however large
    # By the location of a table file, the text columns that all its rows gain, such as their split.
    file_columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    streams_from: int | None = None  # the rows from which Parquet is listed while it is read


class BulkyColumn(NamedTuple):
    """It is a column that is too large to copy and is read with the pictures instead."""

    field: pa.Field
    cells: Entries


class Traits(NamedTuple):
    """They are those facts of a carried column that decide its name and its marks in the result."""

    is_empty: bool = False
    would_round: bool = False  # in pandas


@dataclass(frozen=True)
class Listing:
    columns: pa.Table  # id, path, label and label_id
    files: Entries
    carried: pa.Table | None = None  # a source table's other columns, row for row
    classes: tuple[str, ...] = ()
    source: str = ""  # for messages
    root: str | None = None  # where relative names in `carried` start from
    # Under each of these names, `carried` has only the row's place in `cells`.
    bulky: Mapping[str, BulkyColumn] = field(default_factory=dict)
    has_own_pixels: bool = False  # whether the pictures are cells of the table that `carried` comes from
    grid: bytes | None = None  # the note of the size that an earlier read gave those pictures
    # By suffix and row for row, the files that came with the pictures, where they cannot be looked up later.
    beside: Mapping[str, Entries] = field(default_factory=dict)
    traits: Mapping[str, Traits] | None = None  # by column, where these are only some of the source's rows
    source_columns: tuple[str, ...] = ()  # all that a source table had

    @classmethod
    def unlabelled(cls, files: Entries, source: str, root: str | None) -> Listing:
        count = len(files)
        arrays = [columns.numbers(np.arange(count)), files.paths]
        arrays += [pa.nulls(count, pa.string()), pa.nulls(count, pa.int64())]
        return cls(
            pa.Table.from_arrays(arrays, ["id", "path", "label", "label_id"]), files, None, (), source, root
        )

    def __len__(self) -> int:
        return len(self.columns)
