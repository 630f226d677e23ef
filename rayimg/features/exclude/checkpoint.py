"""Reading a few columns of what a job wrote as Parquet or tars, even if it was killed or has not yet run."""

import glob
import io
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import pyarrow as pa

from rayimg.errors import BadFile, Error, Unusable, as_bad_file, redact, warn
from rayimg.formats.file import File
from rayimg.sources import names
from rayimg.sources.archives import tar
from rayimg.sources.archives.sidecars import MOST_BYTES
from rayimg.sources.storage.storage import Storage
from rayimg.threads import Pool

PACKS = (".parquet", ".parq", ".pq", ".tar")
_DRAFT = re.compile(r"(?:^|/)[._][^/=]*(?:/|$)")  # as writers name theirs; `_x=1/` is a partition
_MAGIC = b"PAR1"
_THREADS = 8
_REMOTE_STEP = 4 << 20


def read_outputs(name: str, wanted: Sequence[str], storage: Storage) -> list[pa.Table]:
    """Those of `wanted` that each file has. It must have the first."""
    if not name:
        raise Error("exclude is an empty name. Give a Parquet file, a tar, a folder of them, or None.")
    location = names.absolute(name, None)
    inside = _files_below(location, storage)
    if inside is None:
        if (table := _read(wanted, storage, location)) is None:
            raise Error(
                f"exclude: {redact(location)} is not a whole Parquet file. To leave out paths, pass a list."
            )
        return [table]
    finished = [(relative, file) for relative, file in inside if not _DRAFT.search(relative)]
    files = [file for relative, file in finished if relative.lower().endswith(PACKS)]
    if not files and any(names.is_named_as_image(relative) for relative, _ in finished):
        raise Error(
            f"exclude: {redact(location)} holds pictures but no Parquet or tars, so it does not say which "
            'rows are done. Pass a list of paths, or save with pack="parquet" or "tar".'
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
        is_web_file = names.is_http(location) and names.plain_name(location).lower().endswith(PACKS)
        if not is_web_file and (found := storage.list(location)):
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
    """None for a Parquet file that was not finished."""
    try:
        file = storage.open(location)
        is_tar = file.name.lower().endswith(".tar")
        found = _tar_rows(file, wanted, names.is_url(location)) if is_tar else _parquet_rows(file, wanted)
    except (Error, OSError, pa.ArrowException) as error:
        raise Error(f"exclude: {redact(location)} cannot be read: {as_bad_file(error)}.") from None
    if found is None:
        return None
    table, present, count = found
    if wanted[0] not in present and count:
        raise Error(
            f"exclude: {redact(location)} has no column named {wanted[0]!r}, only {', '.join(present)}. "
            "Keep that column in the job's output."
        )
    return table


def _parquet_rows(file: File, wanted: Sequence[str]) -> tuple[pa.Table, list[str], int] | None:
    """The wanted columns, the names of all, and the number of rows."""
    from pyarrow.parquet import ParquetFile

    if file.size <= 2 * len(_MAGIC) or file.read_range(file.size - len(_MAGIC), len(_MAGIC)) != _MAGIC:
        return None
    parquet = ParquetFile(file.open())
    present = parquet.schema_arrow.names
    table = parquet.read([name for name in wanted if name in present], use_threads=False)
    return table, present, parquet.metadata.num_rows


def _tar_rows(file: File, wanted: Sequence[str], is_remote: bool) -> tuple[pa.Table, list[str], int]:
    """A sample's columns are in its last JSON member, but for `txt` and `json`, which may be members."""
    stream: Any = io.BufferedReader(file.open(), _REMOTE_STEP) if is_remote else file.open()
    samples: dict[str, dict[str, bytes]] = {}
    present: dict[str, object] = {}
    try:
        for member in tar.members(stream):
            folder, _, name = member.name.rpartition("/")
            key, _, suffix = name.partition(".")
            sample = samples.setdefault(f"{folder}/{key}", {})
            if suffix in ("json", "columns.json") or suffix in wanted:
                sample[suffix] = stream.read(min(member.size, MOST_BYTES))
            else:
                present[suffix] = None
    except BadFile as fault:
        # A cut shard gives the samples before the cut, so those are done.
        if isinstance(fault, Unusable) or not samples:
            raise
    rows = []
    for sample in samples.values():
        row = _object(sample.pop("columns.json", b"") or sample.pop("json", b""))
        present |= row
        row = {name: data.decode(errors="replace") for name, data in sample.items()} | row
        rows.append({name: row[name] for name in wanted if name in row})
    arrays = {}
    for name in wanted:
        with suppress(pa.ArrowException, OverflowError):  # values of mixed kinds
            if any(name in row for row in rows):
                arrays[name] = pa.array([row.get(name) for row in rows])
    others = [name for name in present if name not in wanted]
    return pa.table(arrays), [*arrays, *others], len(rows)


def _object(text: bytes) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
