"""Which of the table files among a source's names give rows."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from rayimg.errors import BadFile, Error, Unusable, redact, warn
from rayimg.sources.archives.index import Map
from rayimg.sources.listing.builder import ListingBuilder
from rayimg.sources.listing.listing import Listing
from rayimg.sources.storage.request import is_absent
from rayimg.sources.tables.held_cells import Resolve
from rayimg.sources.tables.listing import Part, bad_part, file_part, joined
from rayimg.sources.tables.search import Rows, Whole
from rayimg.sources.tables.summary import NoPictures, Summary, Wanted, summarise

_Summaries = dict[str, Summary | BadFile]
_MakePart = Callable[[Summary, np.ndarray, np.ndarray], Part]


def list_with_tables(
    builder: ListingBuilder,
    wanted: Wanted,
    map: Map,
    resolve: Resolve,
) -> tuple[Listing, np.ndarray]:
    """The builder's files and the tables' rows, and the place of the name that each was found by."""
    wholes = [one for one in builder.tables if isinstance(one, Whole)]
    rows = [one for one in builder.tables if isinstance(one, Rows)]
    locations = list(
        dict.fromkeys([*(at for one in wholes for at in one.locations), *(one.location for one in rows)])
    )
    summaries: _Summaries = dict(zip(locations, map(partial(summarise, wanted), locations), strict=True))
    if not builder.is_empty:  # beside image files, an unnamed table with no pictures is just another file
        met = [one for one in wholes if one.found.kind != "file"]
        for whole in [one for one in met if not any(_has_pictures(summaries[at]) for at in one.locations)]:
            builder.add(whole.place, whole.found, alone=False)
            wholes.remove(whole)
    make = partial(file_part, root=builder.root, resolve=resolve)
    parts = list(_whole_parts(wholes, summaries, make, is_all=builder.is_empty and not rows))
    for one in rows:
        parts += _row_parts(one, summaries[one.location], make, must_exist=wanted.all_columns)
    listing, places = builder.build()
    if not parts:
        return listing, places
    if len(listing):
        parts.append(Part(listing.columns.select(["path", "label"]), listing.files, places))
    return joined(parts, listing, builder.wanted_classes)


def _has_pictures(summary: Summary | BadFile) -> bool:
    return isinstance(summary, Summary) and summary.has_pictures


def _whole_parts(wholes: list[Whole], summaries: _Summaries, make: _MakePart, is_all: bool) -> Iterator[Part]:
    """A table that was named gives rows. In a folder, one of paths counts only if none has pictures."""
    files = [(whole, at, summaries[at]) for whole in wholes for at in whole.locations]
    if is_all and files and all(isinstance(summary, NoPictures) for _, _, summary in files):
        raise Error(f"{redact(files[0][1])}: {files[0][2]}.")
    are_embedded = any(_has_pictures(summary) for _, _, summary in files)
    passed = []
    for whole, location, summary in files:
        place, is_named = whole.place, whole.found.kind == "file"
        if isinstance(summary, NoPictures) and not is_named:
            passed.append(f"{redact(location)}: {summary}")
        elif isinstance(summary, BadFile):
            yield bad_part(location, summary, np.array([place]), None)
        elif are_embedded and not (summary.has_pictures or is_named):
            passed.append(f"{redact(location)}: it has only paths")
        else:
            count = int(summary.counts.sum())
            yield make(summary, np.full(count, place), np.arange(count))
    if passed:
        warn(f"Passed over {len(passed):,} of the tables, which hold no pictures, such as {passed[0]}.")


def _row_parts(named: Rows, summary: Summary | BadFile, make: _MakePart, must_exist: bool) -> Iterator[Part]:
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
