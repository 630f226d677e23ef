"""Find the 64-bit hashes that differ in few bits, by multi-index hashing.

Cut the bits into disjoint keys, and give each key a radius. If the radii, each plus one, add up to more than
the distance, then two hashes within that distance are within the radius on some key. So only the hashes
whose keys are that close are compared. (Norouzi, Punjani and Fleet, "Fast Search in Hamming Space with
Multi-Index Hashing".)
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

Pairs = tuple[np.ndarray, np.ndarray]  # indexes into the left hashes, and into the right

_BLOCK = 1 << 18  # comparisons at a time
_SAMPLES = 1 << 16
_WIDEST_KEY = 22  # bits; a key indexes a table
# Rough costs, in comparisons by brute force.
_PROBE_COST, _LOOKUP_COST, _CANDIDATE_COST = 30_000, 4, 12


class Key(NamedTuple):
    bits: tuple[int, ...]
    radius: int

    def of(self, hashes: np.ndarray) -> np.ndarray:
        values = np.zeros(len(hashes), np.uint64)
        for place, bit in enumerate(self.bits):
            values |= (hashes >> bit & 1) << place
        return values.view(np.int64)

    def matches(self, differences: np.ndarray) -> np.ndarray:
        """Say which pairs, given as the XOR of their hashes, this key brings together."""
        return np.bitwise_count(differences & sum(1 << bit for bit in self.bits)) <= self.radius

    def flips(self) -> Iterator[int]:
        for count in range(self.radius + 1):
            for places in combinations(range(len(self.bits)), count):
                yield sum(1 << place for place in places)


def near_pairs(left: np.ndarray, right: np.ndarray | None, distance: int) -> Iterator[Pairs]:
    """Yield each pair once, a bounded number at a time. With no `right`, search within `left`."""
    if not len(left) or (right is not None and not len(right)):
        return
    keys = choose_keys(left, left if right is None else right, distance)
    if not keys:
        yield from _by_brute_force(left, right, distance)
    for number, key in enumerate(keys):
        yield from _by_key(left, right, distance, key, keys[:number])


def choose_keys(left: np.ndarray, right: np.ndarray, distance: int) -> list[Key]:
    """Choose the cheapest keys, or none for brute force. Real hashes are uneven, so a sample decides."""
    chance, pairs = np.random.default_rng(0), len(left) * len(right)
    if pairs <= _BLOCK:
        return []
    differences = chance.choice(left, _SAMPLES) ^ chance.choice(right, _SAMPLES)
    # Bits are dealt out in turn, those that tell most hashes apart first.
    bits = sorted(range(64), key=lambda bit: -np.count_nonzero(differences & 1 << bit))
    widest = min(_WIDEST_KEY, len(right).bit_length() + 2)
    best: list[Key] = []
    least = float(pairs)
    for count in range(1, min(distance + 1, 16) + 1):
        keys = [Key(tuple(bits[n::count][:widest]), (distance - n) // count) for n in range(count)]
        cost = 0.0
        for key in keys:
            probes = sum(math.comb(len(key.bits), flipped) for flipped in range(key.radius + 1))
            share = max(probes / 2 ** len(key.bits), key.matches(differences).mean())
            cost += probes * (_PROBE_COST + _LOOKUP_COST * len(left)) + _CANDIDATE_COST * share * pairs
        if cost < least:
            best, least = keys, cost
    return best


def ranges(starts: np.ndarray, counts: np.ndarray) -> Pairs:
    """Give every (i, j) with j from `starts[i]` up to `starts[i] + counts[i]`."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (starts - (np.cumsum(counts) - counts))[owners]


def _by_brute_force(left: np.ndarray, right: np.ndarray | None, distance: int) -> Iterator[Pairs]:
    others = left if right is None else right
    step = max(1, _BLOCK // len(others))
    for start in range(0, len(left), step):
        first = start if right is None else 0
        near = np.bitwise_count(left[start : start + step, None] ^ others[first:]) <= distance
        i, j = np.divmod(np.flatnonzero(near), near.shape[1])
        once = i < j if right is None else slice(None)
        yield i[once] + start, j[once] + first


def _by_key(
    left: np.ndarray, right: np.ndarray | None, distance: int, key: Key, earlier: list[Key]
) -> Iterator[Pairs]:
    """Give the pairs that `key` brings together and no earlier key does."""
    left_order, left_hashes, left_keys = by_left = _sorted_by(key, left)
    right_order, right_hashes, right_keys = by_left if right is None else _sorted_by(key, right)
    sizes = np.bincount(right_keys, minlength=1 << len(key.bits))
    ends, is_filled = np.cumsum(sizes), sizes > 0
    for flip in key.flips():
        wanted = left_keys ^ flip
        is_live = is_filled[wanted]
        if right is None:  # or each pair would be met from both sides
            is_live &= wanted >= left_keys
        rows = np.flatnonzero(is_live)
        buckets = wanted[rows]
        stops = ends[buckets]
        starts = rows + 1 if right is None and not flip else stops - sizes[buckets]
        counts = stops - starts
        totals = np.cumsum(counts)
        cuts = np.searchsorted(totals, np.arange(_BLOCK, counts.sum(), _BLOCK))
        for low, high in pairwise(sorted({0, *cuts.tolist(), len(rows)})):
            i, j = ranges(starts[low:high], counts[low:high])
            differences = left_hashes[rows[low:high]][i] ^ right_hashes[j]
            near = np.flatnonzero(np.bitwise_count(differences) <= distance)
            for other in earlier:
                near = near[~other.matches(differences[near])]
            if len(near):
                yield left_order[rows[low + i[near]]], right_order[j[near]]


def _sorted_by(key: Key, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    values = key.of(hashes)
    order = np.argsort(values)
    return order, hashes[order], values[order]
