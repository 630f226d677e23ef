"""Which splits a call reads, and the column that names each row's."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import Error, redact
from rayimg.sources.listing.listing import Listing
from rayimg.sources.listing.parts import taken
from rayimg.sources.tables.cells import is_text
from rayimg.table import columns

if TYPE_CHECKING:
    from rayimg.layouts.registry import Candidate

SPLIT = r"(?i:(train|val|valid|validation|dev|test)[-_]?((?:19|20)\d\d)?)"
_ORDER = ("train", "val", "test", None)


def _parsed(name: str) -> tuple[str | None, str | None]:
    if not (match := re.fullmatch(SPLIT, name)):
        return None, None
    return kind if (kind := match[1].lower()) in _ORDER else "val", match[2]


def kind_of(name: str) -> str | None:
    """Say whether a name is a spelling of "train", "val" or "test"."""
    return _parsed(name)[0]


def _means(wanted: str, name: str) -> bool:
    (kind, year), (other_kind, other_year) = _parsed(wanted), _parsed(name)
    is_alike = kind and kind == other_kind and (year == other_year or not (year and other_year))
    return bool(is_alike) or wanted.casefold() == name.casefold()


def chosen(present: Iterable[str], candidate: Candidate, only_if_named: Sequence[str] = ()) -> list[str]:
    """Give those of the source's splits that are to be read, in their own order."""
    names, wanted = list(dict.fromkeys(present)), candidate.options.split
    source = redact(candidate.location or "The source")
    if wanted and not names:
        raise Error(f"`split` was given, but {source} has no splits. Drop it, or name the split's folder.")
    if unknown := [one for one in wanted if not any(_means(one, name) for name in names)]:
        raise Error(f"{source} has no split {unknown[0]!r}, only {', '.join(names)}. Pass one as `split`.")
    if wanted:
        return [name for name in names if any(_means(one, name) for one in wanted)]
    names = [name for name in names if name not in only_if_named]
    if candidate.trains and len(names) > 1:
        first = min(names, key=lambda name: _ORDER.index(kind_of(name)))
        raise Error(
            f"{source} has the splits {', '.join(names)}, which training must not mix. "
            f'Pass split="{first}", or a list of those that you want.'
        )
    return names


def no_pictures(split: str, where: object) -> Error:
    return Error(
        f"The split {split!r} has no pictures: {where}. Put them there, or choose another with `split`."
    )


def repeated(splits: Sequence[str | None], counts: Sequence[int]) -> pa.Array:
    return columns.strings(splits).take(columns.numbers(np.arange(len(counts)).repeat(counts)))


def with_split(listing: Listing, split: pa.Array | str) -> Listing:
    """Add the column `split`, from a name for each row or one for all."""
    split = repeated([split], [len(listing)]) if isinstance(split, str) else split
    return with_column(listing, "split", split)


def with_column(listing: Listing, name: str, values: pa.Array) -> Listing:
    if listing.carried is None:
        return replace(listing, carried=pa.Table.from_arrays([values], [name]))
    return replace(listing, carried=listing.carried.append_column(name, values))


def only(listing: Listing, splits: Sequence[str], renumber: bool = True) -> Listing:
    """Keep the rows of some splits. Their ids then count within the choice."""
    assert listing.carried is not None
    is_kept = columns.as_mask(pc.is_in(listing.carried["split"].cast(pa.string()), columns.strings(splits)))
    if is_kept.all():
        return listing
    listing = taken(listing, np.flatnonzero(is_kept))
    ids = columns.numbers(np.arange(len(listing)))
    return replace(listing, columns=listing.columns.set_column(0, "id", ids)) if renumber else listing


def own_splits(listing: Listing) -> list[str]:
    """Give the splits that a table's own column names."""
    own = listing.carried
    if own is None or "split" not in own.column_names:
        return []
    kind = own["split"].type
    if not is_text(kind.value_type if pa.types.is_dictionary(kind) else kind):
        return []
    return [name for name in own["split"].cast(pa.string()).unique().to_pylist() if name]


def by_own_column(listing: Listing, candidate: Candidate) -> Listing:
    """Apply `split` to a table or list. Ids that are its own, and not merely its rows' places, stay."""
    ids = listing.columns["id"]
    are_places = ids.equals(pa.chunked_array([columns.numbers(np.arange(len(ids)))]))
    return only(listing, chosen(own_splits(listing), candidate), are_places)
