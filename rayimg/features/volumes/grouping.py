"""From the facts of many files to their volumes, each series in the order of acquisition."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rayimg.features.volumes.facts import FACTS
from rayimg.formats.geometry import PLANE_TOLERANCE, ROUNDING_MM
from rayimg.table.columns import places_by_key

_DAY = 24 * 3600


class Volume(NamedTuple):
    files: list[int]  # the index of each slice's file; just one if the volume is that whole file
    frames: list[int | None]  # for each of `files`, the frame counted from 0; None for all that it has
    place: int  # the index of the file whose place in the listing the volume takes
    is_closed: bool = False  # it is several frames of one file, so a bad file is no missing part of it


def find_volumes(facts: Sequence[bytes | None]) -> list[Volume]:
    """The volumes, in order. A file with no facts is one, and a file with empty facts is left out.

    Each volume's earliest listed file gives its series a place. The volumes fill those in acquisition order.
    """
    volumes = [Volume([index], [None], index) for index, record in enumerate(facts) if record is None]
    counts = np.array([len(record or b"") // FACTS.itemsize for record in facts], np.int64)
    records = np.frombuffer(b"".join(filter(None, facts)), FACTS)
    owners = np.repeat(np.arange(len(facts)), counts)
    by_series: dict[int, dict[tuple[bytes, int], list[int]]] = defaultdict(lambda: defaultdict(list))
    keys = zip(records["key"].tolist(), np.where(records["alone"], owners, -1).tolist(), strict=True)
    for index, (series, key) in enumerate(zip(records["series"].tolist(), keys, strict=True)):
        by_series[series][key].append(index)
    for kinds in by_series.values():
        stacks = [stack for members in kinds.values() for stack in _stacks(records, np.array(members))]
        stacks.sort(key=np.min)
        places = [int(owners[stack.min()]) for stack in stacks]
        for stack, place in zip(_in_acquisition_order(records, stacks), places, strict=True):
            files = owners[stack]
            is_closed = len(stack) > 1 and bool((files == files[0]).all())
            if is_closed and counts[files[0]] == len(stack):
                volumes.append(Volume([int(files[0])], [None], place, is_closed))
            else:
                frames = records["frame"][stack].tolist()
                numbers = [
                    frame if count > 1 else None
                    for frame, count in zip(frames, counts[files].tolist(), strict=True)
                ]
                volumes.append(Volume(files.tolist(), numbers, place, is_closed))
    return sorted(volumes, key=lambda volume: volume.place)


def suspected_copies(facts: Sequence[bytes | None]) -> list[list[int]]:
    """Groups of files with the same UID, positions and acquisition. Only their pixels can tell them apart."""
    start = FACTS.fields["uid"][1]  # type: ignore[index]
    by_uid = defaultdict(list)
    for index, record in enumerate(facts):
        if record:
            by_uid[record[start : start + 8]].append(index)
    by_uid.pop(bytes(8), None)
    alike = defaultdict(list)
    for indices in by_uid.values():
        for index in indices if len(indices) > 1 else ():
            records = np.frombuffer(facts[index] or b"", FACTS)
            alike[
                tuple(records[name].tobytes() for name in ("uid", "key", "position", "plane", "marks"))
            ].append(index)
    return [indices for indices in alike.values() if len(indices) > 1]


def _stacks(records: np.ndarray, members: np.ndarray) -> list[np.ndarray]:
    if len(members) == 1:
        return [members]
    facts = records[members]
    facts["time"] = _past_midnight(facts["time"])
    return [members[stack] for stack in find_stacks(facts)]


def _in_acquisition_order(records: np.ndarray, stacks: list[np.ndarray]) -> list[np.ndarray]:
    """By the most trusted number that all the volumes have and that tells them apart."""
    if len(stacks) == 1:
        return stacks
    facts = records[np.concatenate(stacks)]
    *steps, echo = facts["sequence"].T
    dimensions = facts["dimensions"].T[::-1]  # the last one varies slowest, as dcm2niix has it
    columns = [facts["temporal"], _past_midnight(facts["time"]), *steps, *dimensions, echo, facts["instance"]]
    starts = np.cumsum([0, *map(len, stacks[:-1])])
    earliest = np.fmin.reduceat(np.array([*columns, facts["frame"]]), starts, axis=1)
    known = earliest[np.isfinite(earliest).all(axis=1)]
    return [stacks[index] for index in np.lexsort(known[::-1]).tolist()]


def _past_midnight(times: np.ndarray) -> np.ndarray:
    """Where one date, or none, is given for a late evening and an early morning, the morning came later."""
    first, last = np.fmin.reduce(times), np.fmax.reduce(times)
    if not (last - first > _DAY * 3 / 4 and first // _DAY == last // _DAY):
        return times
    return times + _DAY * (times % _DAY < _DAY / 2)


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
