"""Which of several rows with one path an earlier run has done."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

Row = dict[str, Any]


def is_comparable(kind: pa.DataType) -> bool:
    """Whether values of this type come back unchanged from Parquet, JSON and pandas."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
    return is_text or pa.types.is_integer(kind) or pa.types.is_boolean(kind) or kind == pa.float64()


def done_among(rows: Sequence[Row], done: Sequence[Row], compared: Sequence[str]) -> list[int] | None:
    """The places in `rows` that `done` stands for, or None if that cannot be told.

    The source's own columns come first, since an `id` shifts when the source gains a row.
    """
    shared = [name for name in compared if all(name in row for row in done)]
    alike: dict[tuple, list[int]] = defaultdict(list)
    for place, row in enumerate(rows):
        alike[_values(row, shared)].append(place)
    finished: dict[tuple, list[Row]] = defaultdict(list)
    for row in done:
        finished[_values(row, shared)].append(row)
    if not finished.keys() <= alike.keys():  # the job has rewritten a column, or this is another source
        return list(range(len(rows))) if _count(done) >= len(rows) else None
    found = []
    for values, some in finished.items():
        places, ids = alike[values], Counter(row.get("id") for row in some)
        with_id = defaultdict(
            list
        )  # several rows have one id if the source repeats a row, as in oversampling
        for place in places:
            with_id[rows[place]["id"]].append(place)
        if None not in ids and ids.keys() <= with_id.keys():
            found += [place for one, count in ids.items() for place in with_id[one][:count]]
        elif _count(some) >= len(places) or _are_alike([rows[place] for place in places]):
            found += places[: _count(some)]
        else:
            return None
    return found


def those_of(rows: Sequence[Row], done: Sequence[Row], compared: Sequence[str]) -> list[Row]:
    """The rows of `done` that may stem from `rows`, when these are only a part of the source."""
    names = [name for name in compared if all(name in row for row in done)]
    if all(row.get("id") is not None for row in (*rows, *done)):
        names = ["id"]
    own = {_values(row, names) for row in rows}
    return [row for row in done if _values(row, names) in own]


def _values(row: Row, names: Sequence[str]) -> tuple:
    """A tar pack has "" for a null caption, and JSON has null for NaN."""
    return tuple(None if value == "" or value != value else value for value in map(row.get, names))


def _count(done: Sequence[Row]) -> int:
    """A row that was written twice counts once."""
    return len({repr(row) if row.get("id") is not None else place for place, row in enumerate(done)})


def _are_alike(rows: Sequence[Row]) -> bool:
    return len({repr(row | {"id": None}) for row in rows}) == 1
