"""Find the pairs of pictures that look alike."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.checks import whole_number
from rayimg.errors import Error, warn
from rayimg.inspect.hamming import Pairs, near_pairs, ranges
from rayimg.results import rows as results

MOST_PAIRS = 10_000_000
_COLUMNS = ["path", "phash"]
_SCHEMA = pa.schema({"path": pa.string(), "other": pa.string(), "distance": pa.int64()})
_CHUNK_ROWS = 1 << 16


def duplicates(images: Any, others: Any = None, distance: int = 6) -> pa.Table:
    """List each pair of images whose `phash` differs in at most `distance` of its 64 bits.

    `images` and `others` are results that were read with `hashes="phash"`, or frames made from them. Pairs
    are found once each within `images`, or else between the two. They come in the order of the rows.

    >>> train, val = rayimg.scan("train", hashes="phash"), rayimg.scan("val", hashes="phash")
    >>> rayimg.duplicates(val, train, distance=2).column_names
    ['path', 'other', 'distance']

    Rows with a null hash are ignored. From a distance of about 18, every pair is compared. Over 10,000,000
    pairs are refused, and 4,500 blank images make that many, so keep one row for each hash first.
    """
    if (distance := whole_number("distance", distance, 0)) > 64:
        raise Error(f"distance must be from 0 to 64, the bits of a hash, not {distance}.")
    left = _Hashes(images)
    right = left if others is None else _Hashes(others)
    # One number a pair, which sorts them by both rows.
    width = max(1, len(right.hashes))
    found = [i * width + j for i, j in _row_pairs(left, right, distance)]
    pairs = np.concatenate([np.zeros(0, np.int64), *found])
    del found
    pairs.sort()
    batches = []
    for start in range(0, len(pairs), _CHUNK_ROWS):
        i, j = np.divmod(pairs[start : start + _CHUNK_ROWS], width)
        columns = [
            left.paths.take(i),
            right.paths.take(j),
            np.bitwise_count(left.hashes[i] ^ right.hashes[j]),
        ]
        batches.append(pa.record_batch(columns, _SCHEMA.names).cast(_SCHEMA))
    return pa.Table.from_batches(batches, _SCHEMA)


class _Hashes:
    """The rows that have a hash, in groups of equal ones. Blank pictures alone may make a large group."""

    def __init__(self, images: Any) -> None:
        self.paths, self.hashes = _read(images)
        self.order = np.argsort(self.hashes, kind="stable")
        self.distinct, self.starts, self.sizes = np.unique(
            self.hashes[self.order], return_index=True, return_counts=True
        )


def _row_pairs(left: _Hashes, right: _Hashes, distance: int) -> Iterator[Pairs]:
    """Yield the pairs of rows, a lot at a time. Each lot is counted before it is made."""
    is_within, count = left is right, 0
    if is_within:
        _check_count(count := int((left.sizes * (left.sizes - 1) // 2).sum()), distance)
        following = np.arange(1, len(left.order) + 1)
        i, j = ranges(following, np.repeat(left.starts + left.sizes, left.sizes) - following)
        yield left.order[i], left.order[j]
    for ours, theirs in near_pairs(left.distinct, None if is_within else right.distinct, distance):
        _check_count(count := count + int(left.sizes[ours] @ right.sizes[theirs]), distance)
        pair, members = ranges(left.starts[ours], left.sizes[ours])
        member, partners = ranges(right.starts[theirs][pair], right.sizes[theirs][pair])
        i, j = left.order[members[member]], right.order[partners]
        yield (np.minimum(i, j), np.maximum(i, j)) if is_within else (i, j)


def _check_count(count: int, distance: int) -> None:
    if count > MOST_PAIRS:
        raise Error(
            f"More than {MOST_PAIRS:,} pairs are within distance={distance}. Pass a smaller distance, or "
            "first keep one row for each `phash`: a few thousand blank pictures make that many."
        )


def _read(images: Any) -> tuple[pa.Array, np.ndarray]:
    present = results.column_names(images)
    if present is not None and "phash" not in present:
        raise Error("rayimg.duplicates needs the column 'phash'. Read or scan with hashes=[\"phash\"].")
    results.require_columns(images, _COLUMNS, "rayimg.duplicates")
    if results.is_dataset(images) and present:
        images = images.select_columns(_COLUMNS)  # the pixels stay on the cluster
    paths, hashes = [pa.array([], pa.large_string())], [np.zeros(0, np.uint64)]
    for batch in results.record_batches(images, _COLUMNS):
        column = batch["phash"]
        is_known = pc.invert(column.is_null(nan_is_null=True))
        if not len(column := column.filter(is_known)):
            continue
        if pa.types.is_floating(column.type):
            raise Error(
                "`phash` has been rounded to floats, as pandas and NumPy do beside nulls, and has lost bits. "
                "Pass the Arrow table, or drop the bad rows before converting it."
            )
        if not pa.types.is_integer(column.type):
            raise Error(f'`phash` must hold 64-bit integers, as hashes=["phash"] gives, not {column.type}.')
        hashes.append(column.to_numpy().astype(np.uint64))  # a signed column has the same bits
        paths.append(batch["path"].cast(pa.large_string()).filter(is_known))
    if nameless := sum(part.null_count for part in paths):
        warn(
            f"{nameless:,} rows have no path, so their pairs cannot be told apart. "
            "Give the source table a column `path` of names that differ."
        )
    return pa.concat_arrays(paths), np.concatenate(hashes)
