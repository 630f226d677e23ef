"""Open the file that a row came from, for what no column holds."""

import threading
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from rayimg.errors import BadFile, Error, check_machine
from rayimg.formats.file import File
from rayimg.sources.listing.lister import Lister, ListSpec
from rayimg.sources.opening import Opener
from rayimg.table import columns


class SourceFiles:
    def __init__(self, options: Mapping[str, object] | None = None) -> None:
        self._options = options
        self._lister = Lister(ListSpec(storage_options=options))  # it indexes an archive once
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return SourceFiles, (self._options,)

    def open(self, path: str | None, file_bytes: object = None) -> File | None:
        """Open a row's file, or give None if it is out of reach or is not of that size now."""
        if not path:
            return None
        try:
            with self._lock:
                entries = self._lister.entries(pa.chunked_array([columns.strings([path])]), None)
            (file,) = Opener(entries, self._lister.storage, ListSpec.max_bytes, whole=False).open(entries)
        except (Error, OSError, ValueError) as error:
            check_machine(error)
            return None
        if isinstance(file, BadFile) or (isinstance(file_bytes, int) and file_bytes != file.size):
            return None
        return file
