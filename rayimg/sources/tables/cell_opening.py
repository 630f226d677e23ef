"""Opening a table's cells as files."""

from collections.abc import Generator

import numpy as np

from rayimg.errors import BadFile, Unusable
from rayimg.formats.file import CellFile, File, PixelFile
from rayimg.sources import names
from rayimg.sources.entries import Entries, Entry
from rayimg.sources.listing.resolve import Resolver
from rayimg.sources.opening import Opener
from rayimg.sources.storage.storage import Storage
from rayimg.sources.tables.arrow_cells import StoredPixels
from rayimg.sources.tables.cells import Cell, Cells
from rayimg.sources.tables.rows import RowLoader

_PIXELS = (np.ndarray, StoredPixels)
NULL_CELL = "its cell is null; fill it in or drop the row"


class CellOpener:
    """For entries of which some are cells. The others, and paths that stand in for bytes, are fetched."""

    def __init__(self, files: Entries, storage: Storage, max_bytes: int, whole: bool) -> None:
        self._files, self._storage = files, storage
        self._opener = Opener(files.take(np.flatnonzero(~files.are_cells)), storage, max_bytes, whole)
        self._resolver = Resolver(storage, max_bytes, recurse=False, archives=True)

    def chunks(self, most: int) -> Generator[tuple[Entries, list[Cell | Entry]]]:
        for first, values in RowLoader(self._files, self._storage, Cells.get).windows():
            for start in range(0, len(values), most):
                some = values[start : start + most]
                yield self._files.slice(first + start, first + start + len(some)), some

    def open(self, chunk: Entries, values: list[Cell | Entry]) -> list[File | BadFile]:
        """Safe to call from many threads."""
        if str in map(type, values):
            pairs = zip(chunk, values, strict=True)
            values = [self._named(value, cell) if isinstance(value, str) else value for cell, value in pairs]
        entries = [value for value in values if isinstance(value, Entry)]
        fetched = iter(self._opener.open_entries(entries) if entries else ())
        opened: list[File | BadFile] = []
        for path, value in zip(chunk.paths.to_pylist(), values, strict=True):
            if isinstance(value, bytes):
                opened.append(CellFile(path or "", value, len(value)))
            elif isinstance(value, _PIXELS):
                opened.append(PixelFile(value))
            else:
                opened.append(
                    value if isinstance(value, BadFile) else next(fetched) if value else Unusable(NULL_CELL)
                )
        return opened

    def _named(self, name: str, cell: Entry) -> Entry:
        root = cell.root or names.parent(cell.location)
        if names.split_member(name):
            found = self._resolver.resolve(name, root, ask_server=False)
            entries = [entry for group in found.groups for entry in group.entries]
            if len(entries) == 1 and isinstance(entries[0], Entry):
                return entries[0]
        location = names.absolute(name, root)
        return Entry(names.public(location), location)
