"""From the facts of many files to their volumes, each series in the order of acquisition."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rayimg.medical.facts import FACTS
from rayimg.medical.stacks import find_stacks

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
