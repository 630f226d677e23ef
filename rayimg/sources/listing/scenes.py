"""A name such as `a.ome.tif#scene=2` stands for one of the pictures in a file."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.sources.entries import Entries
from rayimg.sources.listing.listing import Listing
from rayimg.sources.names import SCENE_MARK as MARK
from rayimg.table import columns
from rayimg.table.columns import as_mask

_ENDING = MARK + "[1-9][0-9]{0,8}$"


def _marked(names: pa.Array | pa.ChunkedArray) -> dict[int, tuple[str, int]]:
    """Give the file and the scene of each name that has one, by its place."""
    if not len(names) or not pc.any(pc.match_substring(names, MARK)).as_py():
        return {}
    places = np.flatnonzero(as_mask(pc.match_substring_regex(names, _ENDING)))
    halves = (name.rpartition(MARK) for name in names.take(columns.numbers(places)).to_pylist())
    return {
        place: (file, int(scene)) for place, (file, _, scene) in zip(places.tolist(), halves, strict=True)
    }


def without_scenes(
    given: Sequence[str] | pa.ChunkedArray, scenes: dict[int, int]
) -> Sequence[str] | pa.ChunkedArray:
    """Give the names of the files. Each scene's number is put in `scenes`, under its name's place."""
    is_arrow = isinstance(given, pa.ChunkedArray)
    if not is_arrow and MARK not in "".join(filter(None, given)):
        return given
    if not (found := _marked(given if is_arrow else columns.strings(given))):
        return given
    names = given.to_pylist() if isinstance(given, pa.ChunkedArray) else list(given)
    for place, (file, scene) in found.items():
        if not os.path.lexists(names[place]):
            names[place], scenes[place] = file, scene
    return pa.chunked_array([columns.strings(names)]) if is_arrow else names


def with_scenes(listing: Listing, rows: np.ndarray, scenes: dict[int, int]) -> Listing:
    """Put back what `without_scenes` took. `rows` gives the place of each file's name."""
    files = as_scenes(listing.files, np.array([scenes.get(row, 0) for row in rows.tolist()]))
    listed = listing.columns.set_column(listing.columns.column_names.index("path"), "path", files.paths)
    return replace(listing, columns=listed, files=files)


def scene_path(path: str | None, number: int) -> str | None:
    return f"{path}{MARK}{number}" if path and number else path


def as_scenes(files: Entries, numbers: np.ndarray) -> Entries:
    """Give the entries, each standing for the scene of that number. 0 leaves one as it is."""
    places = np.flatnonzero(numbers)
    changed = [
        replace(entry, path=scene_path(entry.path, number) or "", location=entry.location or entry.path)
        for entry, number in zip(files.take(places), numbers[places].tolist(), strict=True)
    ]
    order = np.arange(len(files))
    order[places] = len(files) + np.arange(len(places))
    return Entries.concat([files, Entries.of(changed)]).take(order)


def scene_numbers(files: Entries) -> np.ndarray:
    """Give the scene that each entry stands for, from 1; 0 for a whole file."""
    numbers = np.zeros(len(files), np.int64)
    if not files.are_local_files:  # a scene's entry has a location that differs from its path
        for place, (_, scene) in _marked(files.paths).items():
            numbers[place] = scene
    return numbers
