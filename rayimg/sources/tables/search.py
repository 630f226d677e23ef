"""Picking table files, and single rows of them such as `train.parquet#17`, out of a source's names."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import Error, as_bad_file, redact
from rayimg.sources import names
from rayimg.sources.entries import Entries, Entry, as_mask
from rayimg.sources.listing.resolve import Found
from rayimg.sources.storage.storage import Storage
from rayimg.table import columns

_SUFFIX = r"\.(?i:parquet|pq|arrows?|feather|ipc)"
_TABLE = re.compile(_SUFFIX + r"\Z")
_IMAGE = re.compile(names.IMAGE_SUFFIX + r"\Z")
# What Spark, Dask and Hugging Face leave beside the data.
_BY_PRODUCT = re.compile(r"[/\\](?:_(?:common_)?metadata|cache-[0-9a-f]{16}[^/\\]*\.arrow)\Z|\.crc\Z")
_MOST_UNKNOWN_FILES = 1 << 15  # a folder that begins with so many is one of images with no suffix
_JUDGED_FILES = 64


class Whole(NamedTuple):
    """A name that stands for table files and for no image file."""

    place: int
    found: Found
    locations: list[str]


class Rows(NamedTuple):
    """The rows that are named of one file."""

    location: str
    places: np.ndarray
    rows: np.ndarray


def table_names(given: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Which names are of table files or their rows, and which of rows."""
    is_table = np.zeros(len(given), bool)
    if not pc.all(pc.ends_with(given, "g")).as_py():  # .jpg and .png, which are much quicker to rule out
        is_table = as_mask(pc.match_substring_regex(given, _SUFFIX + r"(?:\?[^#]*)?(?:#[0-9]{1,18})?$"))
    return is_table, is_table & as_mask(
        pc.match_substring_regex(given, "#[0-9]+$")
    ) if is_table.any() else is_table


def named_rows(given: pa.Array, places: np.ndarray, root: str | None) -> Iterator[Rows]:
    halves = pc.split_pattern(given, "#", max_splits=1, reverse=True).values
    files, numbers = (halves.take(columns.numbers(np.arange(at, len(halves), 2))) for at in (0, 1))
    files, rows = files.dictionary_encode(), np.from_dlpack(numbers.cast(pa.int64()))
    by_file = columns.places_by_key(np.from_dlpack(files.indices))
    for name, some in zip(files.dictionary.to_pylist(), by_file, strict=True):
        yield Rows(names.as_stored(names.absolute(name, root)), places[some], rows[some])


def whole_tables(
    place: int, found: Found, has_image: Callable[[list[str]], bool], storage: Storage
) -> Whole | Found:
    """`found` again if it has images, or no table. `has_image` judges files whose names do not tell."""
    groups, seen = iter(found.groups), []
    locations: list[str] = []
    unknown: list[str] = []
    states: list[str] = []
    for group in groups:
        seen.append(group)
        if isinstance(group.entries, Entries):  # an archive's
            return found._replace(groups=chain(seen, groups))
        for entry in group.entries:
            location = entry if isinstance(entry, str) else entry.location or entry.path
            name, is_member = names.plain_name(location), isinstance(entry, Entry) and entry.member
            if is_member or _IMAGE.search(name) or len(unknown) > _MOST_UNKNOWN_FILES:
                return found._replace(groups=chain(seen, groups))
            if found.kind != "file" and _BY_PRODUCT.search(name):
                continue
            if _TABLE.search(name) and not (isinstance(entry, Entry) and entry.fault):
                locations.append(location)
            elif name.endswith(("/state.json", "\\state.json")):
                states.append(location)
            elif not names.is_named_as_other(name):
                unknown.append(location)
    found = found._replace(groups=seen)
    is_tables = locations and not has_image(unknown[:: len(unknown) // _JUDGED_FILES + 1])
    if not is_tables:
        return found
    for state in states:
        locations = _as_saved(locations, state, storage)
    return Whole(place, found, locations)


def _as_saved(locations: list[str], state: str, storage: Storage) -> list[str]:
    """Keep only the files that `save_to_disk` wrote last into this folder, as `load_from_disk` does."""
    folder = names.parent(state)
    inside = [at for at, location in enumerate(locations) if names.parent(location) == folder]
    if not any(names.plain_name(locations[at]).endswith(".arrow") for at in inside):
        return locations
    try:
        saved = json.loads(storage.open(state).read())
        files = [names.join(folder, one["filename"]) for one in saved["_data_files"]]
    except (KeyError, TypeError):  # another program's state
        return locations
    except (Error, OSError, ValueError) as error:
        raise Error(
            f"{redact(state)} says which files hold the data set, and cannot be read: {as_bad_file(error)}. "
            "Save the data set again, or name its .arrow files."
        ) from None
    later = [location for location in locations[inside[0] :] if names.parent(location) != folder]
    return [*locations[: inside[0]], *files, *later]
