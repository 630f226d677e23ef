"""Reading a few columns of what a job wrote as Parquet, even if it was killed or has not yet run."""

import glob
import os
import re
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

import pyarrow as pa

from rayimg.engines.threads import Pool
from rayimg.errors import Error, as_bad_file, redact, warn
from rayimg.sources import names
from rayimg.sources.storage import Storage

_PARQUET = (".parquet", ".parq", ".pq")
_PICTURES = re.compile(rf"(?:{names.IMAGE_SUFFIX}|\.tar)\Z")
_DRAFT = re.compile(r"(?:^|/)[._][^/=]*(?:/|$)")  # as writers name theirs; `_x=1/` is a partition
_MAGIC = b"PAR1"
_THREADS = 8


def read_outputs(name: str, wanted: Sequence[str], storage: Storage) -> list[pa.Table]:
    """Those of `wanted` that each file has. It must have the first."""
    if not name:
        raise Error("exclude is an empty name. Give a Parquet file or folder, or None.")
    location = names.absolute(name, None)
    inside = _files_below(location, storage)
    if inside is None:
        if (table := _read(wanted, storage, location)) is None:
            raise Error(
                f"exclude: {redact(location)} is not a whole Parquet file. To leave out paths, pass a list."
            )
        return [table]
    finished = [(relative, file) for relative, file in inside if not _DRAFT.search(relative)]
    files = [file for relative, file in finished if relative.lower().endswith(_PARQUET)]
    if not files and any(_PICTURES.search(relative) for relative, _ in finished):
        warn(
            f"exclude: {redact(location)} holds pictures or tars but no Parquet, so nothing is left out. "
            'Pass a list of paths, or save with pack="parquet".'
        )
    with Pool(_THREADS) as pool:
        tables = list(pool.map(partial(_read, wanted, storage), files))
    if cut := [file for file, table in zip(files, tables, strict=True) if table is None]:
        warn(
            f"exclude: {len(cut):,} of the Parquet files are half written, such as {redact(cut[0])}, so "
            "their rows are done again. Delete them, since other readers will fail on them."
        )
    return [table for table in tables if table is not None]


def _files_below(location: str, storage: Storage) -> list[tuple[str, str]] | None:
    """The name from there and the location of each. None if it is a file itself."""
    if names.is_url(location):
        if found := storage.list(location):
            return [(relative, url) for relative, url, _ in found]
        if "*" in location.partition("?")[0]:
            raise Error(f"exclude: {redact(location)} is a pattern. Name its folder.")
        return [] if location.endswith("/") or storage.lacks([location])[0] else None
    if os.path.isfile(location):
        return None
    if os.path.isdir(location):
        paths = [
            os.path.join(top, name) for top, _, files in os.walk(location, onerror=_fail) for name in files
        ]
        return [(os.path.relpath(path, location).replace(os.sep, "/"), path) for path in sorted(paths)]
    return [(os.path.basename(path), path) for path in sorted(glob.glob(location, recursive=True))]


def _fail(error: OSError) -> NoReturn:
    raise Error(f"exclude: {error.filename} cannot be listed: {as_bad_file(error)}.")


def _read(wanted: Sequence[str], storage: Storage, location: str) -> pa.Table | None:
    """None for a file that does not end as Parquet does."""
    from pyarrow.parquet import ParquetFile

    try:
        file = storage.open(location)
        if file.size <= 2 * len(_MAGIC) or file.read_range(file.size - len(_MAGIC), len(_MAGIC)) != _MAGIC:
            return None
        parquet = ParquetFile(file.open())
        present = parquet.schema_arrow.names
        table = parquet.read([name for name in wanted if name in present], use_threads=False)
    except (Error, OSError, pa.ArrowException) as error:
        raise Error(f"exclude: {redact(location)} cannot be read: {as_bad_file(error)}.") from None
    if wanted[0] not in present and parquet.metadata.num_rows:
        raise Error(
            f"exclude: {redact(location)} has no column named {wanted[0]!r}, only {', '.join(present)}. "
            "Keep that column in the job's output."
        )
    return table
