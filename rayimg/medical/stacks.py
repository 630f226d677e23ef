"""Parting the slices of one series into stacks that are each a volume.

`facts` is the structured array that facts.py packs, and a stack is an array of indices into it.
"""

from collections.abc import Iterator

import numpy as np

from rayimg.columns import places_by_key
from rayimg.formats.placement import PLANE_TOLERANCE, ROUNDING_MM


def find_stacks(facts: np.ndarray) -> Iterator[np.ndarray]:
    """Stacks of parallel slices, each ascending along its normal and with no position twice."""
    groups = [np.arange(len(facts))]
    for column in facts["plane"].T:
        if np.ptp(column) > PLANE_TOLERANCE:
            groups = [
                group[part]
                for group in groups
                for part in places_by_key(_levels(column[group], PLANE_TOLERANCE))
            ]
    for group in groups:
        if len(group) == 1:
            yield group
            continue
        plane = facts["plane"][group[0]]
        heights = facts["position"][group] @ np.cross(plane[:3], plane[3:6])
        places = _levels(heights, min(ROUNDING_MM, np.exp(plane[6:].min()) / 4))
        for stack in _without_repeats(facts[group], places):
            yield group[stack[places[stack].argsort()]]


def _levels(values: np.ndarray, tolerance: float) -> np.ndarray:
    """Number the values in ascending order; those within `tolerance` of a level's lowest share it."""
    distinct, inverse = np.unique(values, return_inverse=True)
    levels, level, lowest = [], -1, -np.inf
    for value in distinct.tolist():
        if value - lowest > tolerance:
            level, lowest = level + 1, value
        levels.append(level)
    return np.array(levels)[inverse]


def _most_repeats(places: np.ndarray) -> int:
    return int(np.unique(places, return_counts=True)[1].max())


def _without_repeats(facts: np.ndarray, places: np.ndarray) -> list[np.ndarray]:
    """Part slices that share places: by a tag that explains it, else by the order they were made in."""
    repeats = _most_repeats(places)
    if repeats == 1:
        return [np.arange(len(places))]
    for labels in _explanations(facts, places):
        parts = places_by_key(labels)
        # A tag that varies along the stack, as an acquisition number may, parts more than it explains.
        if 1 < len(parts) <= repeats and sum(_most_repeats(places[part]) for part in parts) == repeats:
            return [part[stack] for part in parts for stack in _without_repeats(facts[part], places[part])]
    times = facts["time"] if np.isfinite(facts["time"]).all() else np.zeros(len(facts))
    order = np.lexsort((facts["frame"], facts["instance"], times, places))
    turns = np.arange(len(order)) - np.searchsorted(places[order], places[order])
    return [order[part] for part in places_by_key(turns)]


def _explanations(facts: np.ndarray, places: np.ndarray) -> Iterator[np.ndarray]:
    """Labellings that may tell the volumes apart, the most trusted first."""
    yield from (marks for marks in (*facts["marks"].T, *facts["dimensions"].T) if np.ptp(marks))
    counts = np.unique(places, return_counts=True)[1]
    numbers = facts["instance"]
    if np.ptp(counts) and np.isfinite(numbers).all():
        # With a slice missing, taking turns would fill its place from the next time point.
        for first in (1, numbers.min()):
            yield (numbers - first) // len(counts)  # numbered volume by volume
            place_by_place = (numbers - first) // counts.max()
            if len(set(zip(places.tolist(), place_by_place.tolist(), strict=True))) == len(counts):
                yield (numbers - first) % counts.max()
