"""A companion, such as the STEM.mask.png that `save` writes, lies beside its picture and gives no row."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np
import pyarrow.compute as pc

from rayimg.sources import names
from rayimg.sources.entries import Entries, Entry
from rayimg.sources.listing.walk import Group

MARK = ".mask"
_COMPANION = re.compile(r"(.*)\.mask\.(?:png|tif|nii\.gz)", re.DOTALL)


def pictures_stem(name: str) -> str | None:
    """Give the name of the picture that a companion belongs to, without its suffix.

    None for any other file.
    """
    match = _COMPANION.fullmatch(name)
    return match[1] if match else None


def without_companions(groups: Iterable[Group]) -> Iterator[Group]:
    """A companion is left out only beside its picture, so a folder or pattern of them alone still loads."""
    for _, run in groupby(groups, attrgetter("folders")):
        parts = list(run)
        if not any(_may_hold_companions(part.entries) for part in parts):
            yield from parts
            continue
        listed = [list(map(_name, part.entries)) for part in parts]
        picture = re.compile(rf"(.*?){names.image_suffix()}", re.DOTALL)
        stems = {match[1] for part in listed for match in map(picture.fullmatch, part) if match}
        for (folders, entries), part in zip(parts, listed, strict=True):
            kept = [place for place, name in enumerate(part) if pictures_stem(name) not in stems]
            if isinstance(entries, Entries):
                yield Group(folders, entries.take(np.array(kept, np.int64)))
            else:
                yield Group(folders, [entries[place] for place in kept])


def _may_hold_companions(entries: Sequence[str | Entry] | Entries) -> bool:
    if isinstance(entries, Entries):
        return bool(pc.any(pc.match_substring(entries.paths, f"{MARK}.")).as_py())
    return f"{MARK}." in "/".join([entry if isinstance(entry, str) else entry.path for entry in entries])


def _name(entry: str | Entry) -> str:
    if isinstance(entry, str):
        return entry
    return f"{entry.location}/{entry.member}" if entry.member else names.plain_name(entry.path)
