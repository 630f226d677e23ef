"""The masks that `save` writes beside their pictures, as STEM.mask.png. They give no rows of their own."""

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
_MASK = re.compile(r"(.*)\.mask\.(?:png|tif|nii\.gz)", re.DOTALL)
_PICTURE = re.compile(rf"(.*?){names.IMAGE_SUFFIX}", re.DOTALL)


def pictures_stem(name: str) -> str | None:
    """The name of the picture that a saved mask belongs to, without its suffix. None for any other file."""
    match = _MASK.fullmatch(name)
    return match[1] if match else None


def without_saved_masks(groups: Iterable[Group]) -> Iterator[Group]:
    """A mask is left out only beside its picture, so a folder or a pattern of masks alone still loads."""
    for _, run in groupby(groups, attrgetter("folders")):
        parts = list(run)
        if not any(_may_hold_masks(part.entries) for part in parts):
            yield from parts
            continue
        listed = [list(map(_name, part.entries)) for part in parts]
        stems = {match[1] for part in listed for match in map(_PICTURE.fullmatch, part) if match}
        for (folders, entries), part in zip(parts, listed, strict=True):
            kept = [place for place, name in enumerate(part) if pictures_stem(name) not in stems]
            if isinstance(entries, Entries):
                yield Group(folders, entries.take(np.array(kept, np.int64)))
            else:
                yield Group(folders, [entries[place] for place in kept])


def _may_hold_masks(entries: Sequence[str | Entry] | Entries) -> bool:
    if isinstance(entries, Entries):
        return bool(pc.any(pc.match_substring(entries.paths, f"{MARK}.")).as_py())
    return f"{MARK}." in "/".join([entry if isinstance(entry, str) else entry.path for entry in entries])


def _name(entry: str | Entry) -> str:
    if isinstance(entry, str):
        return entry
    return f"{entry.location}/{entry.member}" if entry.member else names.plain_name(entry.path)
