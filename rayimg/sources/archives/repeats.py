"""Members that share a name in one archive each give a row, and the later ones' paths end in #2, #3."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rayimg.sources.archives.members import Listed

_NUMBER = re.compile(r"(.*)#([1-9][0-9]{0,17})", re.DOTALL)
_SUFFIXES = re.compile(r"\.[^/]*$")


def split_number(path: str) -> tuple[str, int]:
    """Give the path of the first member of that name, and which of them this is, from 1."""
    match = _NUMBER.fullmatch(path) if "#" in path else None
    return (match[1], int(match[2])) if match else (path, 1)


def index_key(member: str, number: int) -> str:
    return member if number == 1 else f"{member}\0{number}"


def numbered(entries: list[Listed]) -> list[Listed]:
    """Give each of `entries`, which are in stored order, a path of its own and its `sample`."""
    counts = Counter(entry.member for entry in entries)
    if len(counts) == len(entries):
        return entries
    repeated = {_key(name) for name, count in counts.items() if count > 1}
    samples: dict[str, list[set[str]]] = defaultdict(list)
    seen: Counter[str] = Counter()
    done = []
    for key, run in _runs(entries):
        if key not in repeated:
            done += run
            continue
        own, run_names = samples[key], {entry.member for entry in run}
        if not own or not own[-1].isdisjoint(run_names):
            own.append(set())
        own[-1] |= run_names
        for entry in run:
            seen[entry.member] += 1
            number = seen[entry.member]
            done.append(
                replace(entry, path=entry.path + f"#{number}" * (number > 1), repeat=number, sample=len(own))
            )
    return done


def _runs(entries: list[Listed]) -> Iterator[tuple[str, list[Listed]]]:
    """Group neighbours with one key and different names, which is what WebDataset takes for a sample."""
    for key, neighbours in groupby(entries, lambda entry: _key(entry.member)):
        run: dict[str, Listed] = {}
        for entry in neighbours:
            if entry.member in run:
                yield key, list(run.values())
                run = {}
            run[entry.member] = entry
        yield key, list(run.values())


def _key(member: str) -> str:
    return _SUFFIXES.sub("", member)
