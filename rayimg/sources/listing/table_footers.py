"""This module learns from the footers of Parquet files what a listing learns from all their rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import BadFile, Error
from rayimg.sources.entries import Entries
from rayimg.sources.listing import labels
from rayimg.sources.listing.listing import Listing, ListSpec, Traits
from rayimg.sources.listing.table_files import Summary, summary_of, table_fault
from rayimg.sources.listing.table_rows import ListingPart, file_part, merged
from rayimg.sources.storage.storage import Storage
from rayimg.sources.tables import cells
from rayimg.sources.tables.files import Parquet, Spread, open_table
from rayimg.table import columns

_BATCH_ROWS = 1 << 16
_WIDEST_RANGE = 1 << 15  # of class numbers that are taken from a footer, and not read


class Outline(NamedTuple):
    summary: Summary  # with no rows
    spreads: dict[str, Spread]  # of its small columns, by our names
    labels: pa.Table  # the distinct rows of the columns that classes are numbered from, as stored


class Numbering(NamedTuple):
    """It says what each stored label becomes, which a chunk could not tell from its own rows."""

    stored: pa.Array
    label: pa.Array
    label_id: pa.Array

    def applied(self, table: pa.Table) -> pa.Table:
        places = pc.index_in(table["label"], self.stored)
        table = table.drop_columns("label").append_column("label", self.label.take(places))
        has_ids = "label_id" in table.column_names
        return table if has_ids else table.append_column("label_id", self.label_id.take(places))


def outline(spec: ListSpec, storage: Storage, location: str) -> Outline | BadFile | None:
    """Give None for a file whose rows must all be seen before any can be given."""
    try:
        file = open_table(storage, location)
        if not isinstance(file, Parquet):
            return None
        summary = summary_of(file, location, spec, all_columns=True, is_outline=True)
        spreads = {ours: file.spread(name) for name, ours in summary.stored.items()}
        if not {*spec.early_columns}.isdisjoint(spreads) or spec.paired_column not in (None, *summary.order):
            return None
        if spec.paired_column == "label" or (settled := _with_settled_ids(summary, spreads)) is None:
            return None
        spreads = {settled.stored[name]: spreads[ours] for name, ours in summary.stored.items()}
        return Outline(settled, spreads, _distinct_labels(file, settled, spreads, spec))
    except (pa.ArrowException, OSError, UnicodeError, Error) as error:
        return table_fault(error)


def _with_settled_ids(summary: Summary, spreads: dict[str, Spread]) -> Summary | None:
    """Set aside ids that are no numbers of ours, since a chunk with only nulls would take them for such."""
    stored = dict(summary.stored)
    for name, ours in summary.stored.items():
        if ours not in ("id", "label_id") or not summary.counts.any():
            continue
        kind, spread = summary.schema.field(name).type, spreads[ours]
        is_wide = kind == pa.uint64() and (spread.most is None or spread.most >> 63)
        if (cells.is_text(kind) and not spread.is_empty) or (is_wide and spread.most):
            while stored[name] in summary.order:
                stored[name] = f"source_{stored[name]}"
        elif is_wide or not pa.types.is_integer(kind):
            return None
    return replace(summary, stored=stored)


def _distinct_labels(file: Parquet, summary: Summary, spreads: dict[str, Spread], spec: ListSpec) -> pa.Table:
    named = [name for name, ours in summary.stored.items() if ours in ("label", "label_id", *summary.classes)]
    table = file.outline(named).table
    if spec.classes or not (summary.classes or "label" in summary.order):
        return table
    named = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
    if len(named) == 1 and pa.types.is_integer(kind := file.schema.field(named[0]).type):
        ours = summary.stored[named[0]]
        least, most, limit = spreads[ours].least, spreads[ours].most, len(summary.classes.get(ours, ()))
        if (
            least is not None
            and most is not None
            and -2 < least <= most < min(limit or _WIDEST_RANGE, _WIDEST_RANGE)
        ):
            return pa.table([_class_numbers(kind).slice(least + 1, most - least + 1)], named)
    batches = file.rows(named, 0, int(summary.counts.sum()), _BATCH_ROWS) if named else ()
    return _distinct(chain([table.select(named)], (batch for batch, _ in batches)))


@cache
def _class_numbers(kind: pa.DataType) -> pa.Array:
    """Give -1 and those after it. All files take slices of them, which cost nothing."""
    return columns.numbers(np.arange(-1, _WIDEST_RANGE)).cast(kind, safe=False)


def _distinct(tables: Iterable[pa.Table]) -> pa.Table:
    held: list[pa.Table] = []
    rows = 0
    for table in tables:
        if not (held and table.equals(held[-1])):
            held.append(table)
            rows += len(table)
        if rows > 2 * len(held[0]) + _BATCH_ROWS:
            held = [_without_repeats(held)]
            rows = len(held[0])
    return _without_repeats(held)


def _without_repeats(tables: list[pa.Table]) -> pa.Table:
    table = pa.concat_tables(tables, promote_options="permissive")
    keys: np.ndarray = np.zeros(len(table), np.int64)
    for column in table.columns if len(table) else ():
        codes = columns.joined(column.cast(pa.string())).dictionary_encode("encode")
        keys = keys * len(codes.dictionary) + np.from_dlpack(codes.indices)
    return table.take(columns.numbers(np.sort(np.unique(keys, return_index=True)[1])))


class Whole(NamedTuple):
    """It holds what the outlines of all the files come to."""

    empty: Listing
    summaries: dict[str, Summary]  # by location. Those of one kind share their schemas.
    blanks: list[ListingPart]
    numbering: Numbering | None


def whole_of(outlines: Sequence[Outline], like: Listing, classes: Sequence[str] | None) -> Whole:
    kinds: dict[object, list[Outline]] = {}
    for one in outlines:
        file = one.summary
        folders = [
            (name, value if name.startswith("label") else None) for name, value in file.folders.items()
        ]
        marks = [field.metadata for field in file.schema]
        key = repr([file.schema.types, file.order, file.stored, marks, file.classes, file.noted, folders])
        kinds.setdefault(key, []).append(one)
    samples = [_sample(same) for same in kinds.values()]
    table, listing, known, _ = merged(samples, like)
    listing, numbering = labels.with_columns_of(table, listing, known, None), None
    if not classes and "label" in table.column_names:
        arrays = (table["label"], listing.columns["label"], listing.columns["label_id"])
        numbering = Numbering(*map(columns.joined, arrays))
    blanks = [
        one._replace(
            table=one.table.slice(0, 0),
            files=Entries.of([]),
            places=one.places[:0],
            bulky={name: column._replace(cells=Entries.of([])) for name, column in one.bulky.items()},
        )
        for one in samples
    ]
    table, empty, known, _ = merged(blanks, like)
    empty = labels.with_columns_of(table, empty, known, classes)
    empty = replace(empty, classes=empty.classes if classes else listing.classes, traits=_traits(outlines))
    summaries = {
        one.summary.location: _like(one.summary, same[0].summary) for same in kinds.values() for one in same
    }
    return Whole(empty, summaries, blanks, numbering)


def _sample(outlines: list[Outline]) -> ListingPart:
    """Make a row for each label that files of one kind have, with nothing in its other columns."""
    file, found = outlines[0].summary, _distinct(one.labels for one in outlines)
    count = max(1, len(found))
    schema = pa.schema(file.schema.field(name).with_nullable(True) for name in file.stored)
    arrays = [
        found[one.name] if len(found) and one.name in found.column_names else pa.nulls(count, one.type)
        for one in schema
    ]
    file = replace(file, counts=np.array([count])).holding(
        pa.Table.from_arrays(arrays, schema=schema), 0, count
    )
    rows = np.arange(count)
    return file_part(file, rows, rows, None, lambda names, root: Entries.of_paths(columns.joined(names)))


def _like(file: Summary, first: Summary) -> Summary:
    own = {name: getattr(file, name) for name in ("location", "version", "counts", "bulky", "folders")}
    return replace(first, **own)


def _traits(outlines: Sequence[Outline]) -> dict[str, Traits]:
    traits = {}
    for name in dict.fromkeys(name for one in outlines for name in one.spreads):
        spreads = [one.spreads.get(name) for one in outlines]
        has_nulls = any(not one or one.has_nulls for one in spreads)
        is_large = any(one and max(-(one.least or 0), one.most or 0) > 1 << 53 for one in spreads)
        traits[name] = Traits(all(not one or one.is_empty for one in spreads), has_nulls and is_large)
    return traits
