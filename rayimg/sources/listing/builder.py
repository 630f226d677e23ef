"""This module gathers what a source's names stand for, in any order, into one labelled listing."""

import os
from collections.abc import Sequence
from glob import escape, iglob
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rayimg.sources import names
from rayimg.sources.entries import Entries, Entry, Failure
from rayimg.sources.listing.labels import (
    PICTURE_FOLDERS,
    class_ids,
    composed,
    folder_label,
    label_above,
    warn_of_shared_label,
)
from rayimg.sources.listing.listing import Listing
from rayimg.sources.listing.path_lists import parent_folders
from rayimg.sources.listing.resolve import Found
from rayimg.sources.listing.table_files import NamedRows, WholeTables
from rayimg.table import columns

_FLUSH_ROWS = 1 << 15  # entries wait as Python objects until there are this many


class _Inner(NamedTuple):
    """It is a folder such as cat/images. Only the whole listing tells which of its two names is the label."""

    name: str
    above: str | None


_Label = str | _Inner


class ListingBuilder:
    """A `row` is the place, among the source's names, of the name that a file was found by.

    `is_part` says that the source has more names than these, as a Ray Dataset has more blocks.
    """

    def __init__(
        self,
        source: str,
        root: str | None,
        levels: int | None,
        classes: Sequence[str] | None,
        is_part: bool = False,
    ) -> None:
        self.source, self.root, self.wanted_classes = source, root, classes
        self._levels, self._has_own_levels = -1 if levels is None else levels, levels is not None
        self._is_part = is_part
        self.tables: list[WholeTables | NamedRows] = []  # table files, whose rows `table_choice` adds
        self.scenes: dict[int, int] = {}  # the scene that a row's name asks for
        self._codes: dict[_Label | None, int] = {None: 0}  # a number for each label
        self._classes: dict[_Label, set[tuple[str, ...]]] = {}  # with up to two folders of each
        self._parts: list[tuple[Entries, np.ndarray, np.ndarray]] = []  # with their rows and labels' codes
        self._waiting: list[str | Entry] = []
        self._groups: list[tuple[int, int, int]] = []  # of those waiting: row, code and count

    @property
    def is_empty(self) -> bool:
        return not (self._parts or self._waiting)

    def add(self, row: int, found: Found, alone: bool) -> bool:
        """Add what one name stands for, and say whether any of its files may be an image."""
        has_images = False
        for folders, entries in found.groups:
            label = self._label(found, folders, alone)
            is_new = label is not None and len(self._classes.get(label, ())) < 2
            first = entries.slice(0, 8) if isinstance(entries, Entries) else ()  # which spares converting all
            if (not has_images or is_new) and not all(map(_is_other, chain(first, entries))):
                has_images = True
                # A damaged archive keeps its class's id, but is not held to `classes`: `on_error` decides.
                if label is not None and not (self.wanted_classes and all(map(_is_faulty, entries))):
                    self._add_class(label, found, folders)
            code = self._codes.setdefault(label, len(self._codes))
            if isinstance(entries, Entries):  # an archive's index, which is in columns already
                if self._groups:
                    self._flush()
                self._parts.append((entries, np.full(len(entries), row), np.full(len(entries), code)))
                continue
            self._waiting += entries
            self._groups.append((row, code, len(entries)))
            if len(self._waiting) >= _FLUSH_ROWS:
                self._flush()
        return has_images

    def add_files(self, rows: np.ndarray, files: Entries) -> None:
        """Add files that were each named by themselves."""
        codes = np.zeros(len(files), np.int64)
        if self._levels:
            folders, places = parent_folders(files.paths.chunk(0))
            labels = [self._label(Found(name, "file", ()), (), False) for name in folders]
            for label, folder in zip(labels, folders, strict=True):
                # Like any missing file, one in a missing folder is not held to `classes`.
                is_unknown = self.wanted_classes and label not in self._classes and not names.is_url(folder)
                if label and not (is_unknown and not os.path.isdir(folder)):
                    self._add_class(label, Found(folder, "file", ()), ())
            codes = np.array([self._codes.setdefault(label, len(self._codes)) for label in labels])[places]
        self._parts.append((files, rows, codes))

    def _label(self, found: Found, folders: tuple[str, ...], alone: bool) -> _Label | None:
        label = folder_label(found, folders, self._levels, alone, self.root)
        if self._has_own_levels or label is None or label.lower() not in PICTURE_FOLDERS:
            return label
        return _Inner(label, label_above(found, folders, alone, self.root))

    def _names(self) -> list[str | None]:
        """Settle the label of each code."""
        inner = [label for label in self._classes if isinstance(label, _Inner) and label.above]
        wanted = composed(self.wanted_classes or ())
        if any(label.name in wanted for label in inner):
            is_shared = False
        else:
            is_shared = len({label.above for label in inner}) > 1 or any(
                label.above in wanted or (self._is_part and _has_twin(min(self._classes[label])))
                for label in inner
            )
        return [
            (label.above if is_shared else label.name) if isinstance(label, _Inner) else label
            for label in self._codes
        ]

    def _add_class(self, label: _Label, found: Found, folders: tuple[str, ...]) -> None:
        if len(homes := self._classes.setdefault(label, set())) < 2:
            is_file = found.kind in ("file", "missing")
            homes.add((*names.folders_of(found.location + ("" if is_file else "/")), *folders))

    def _flush(self) -> None:
        rows, codes, counts = np.array(self._groups, np.int64).reshape(-1, 3).T
        self._parts.append((Entries.of(self._waiting), rows.repeat(counts), codes.repeat(counts)))
        self._waiting, self._groups = [], []

    def build(self) -> tuple[Listing, np.ndarray]:
        """Give the listing, and each file's row."""
        self._flush()
        parts, row_parts, code_parts = zip(*self._parts, strict=True)
        files, rows, codes = Entries.concat(parts), np.concatenate(row_parts), np.concatenate(code_parts)
        if np.any(rows[1:] < rows[:-1]):
            order = np.argsort(rows, kind="stable")
            files, rows, codes = files.take(order), rows[order], codes[order]
        settled = self._names()
        is_taken = set(settled).__contains__
        shown = [
            names.escaped_apart(label, is_taken) if label and names.has_raw_bytes(label) else label
            for label in settled
        ]
        homes: dict[str, set[tuple[str, ...]]] = {}
        for name, label in zip(shown, self._codes, strict=True):
            if name and label in self._classes:
                homes.setdefault(name, set()).update(self._classes[label])
        ids = class_ids(homes, self.wanted_classes, self.source)
        if self._levels == -1 and self.wanted_classes is None:
            warn_of_shared_label(homes, self.source)
        labels = columns.strings(shown), columns.numbers([ids.get(label or "") for label in shown])
        arrays = [columns.numbers(files.places()), files.paths]
        arrays += [array.take(columns.numbers(codes)) for array in labels]
        table = pa.Table.from_arrays(arrays, ["id", "path", "label", "label_id"])
        return Listing(table, files, None, tuple(ids), self.source, self.root), rows


def _has_twin(home: tuple[str, ...]) -> bool:
    """Say whether the disk has a folder such as dog/images beside this cat/images."""
    pattern = os.path.join(escape(os.path.join(os.sep, *home[:-2])), "*", home[-1], "")
    return len(list(islice(iglob(pattern), 2))) > 1


def _is_faulty(entry: str | Entry) -> bool:
    return isinstance(entry, Failure)


def _is_other(entry: str | Entry) -> bool:
    name = entry if isinstance(entry, str) else entry.member or names.plain_name(entry.path)
    return names.is_named_as_other(name)
