"""This module reads a file that lists paths, in whichever form people save it."""

import os
import re
from pathlib import Path

import pyarrow as pa

from rayimg.errors import Error, as_bad_file, redact
from rayimg.sources import names
from rayimg.sources.listing.csv_lists import QUOTED, find_header, read_table, unquoted
from rayimg.sources.listing.json_lists import is_json, read_json
from rayimg.sources.storage.storage import Request, Storage
from rayimg.table import columns

_PICTURE_COLUMNS = ("path", "image", "img", "file_name", "url")
_LABELLED = re.compile(r"(.*\S)[ \t]+(-?[0-9]{1,18})")
_LABELLED_HEADER = re.compile(rf"(?i)(?:{'|'.join(_PICTURE_COLUMNS)}) +label")
_TRIED_LINES = 5
_LINE = re.compile(rf"{QUOTED.pattern}(?![^\r\n])|[^\r\n]+")  # a quoted name may hold a line break


def fetch(location: str, storage: Storage) -> bytes:
    try:
        return Path(location).read_bytes() if _is_pipe(location) else storage.open(location).read()
    except (Error, OSError, ValueError) as error:
        raise Error(f"{redact(location)}: the list cannot be read: {as_bad_file(error)}.") from None


def folder_of(location: str) -> str:
    """Say where a list's relative names start."""
    is_stream = location == "/dev/stdin" or location.startswith(("/dev/fd/", "/proc/self/fd/"))
    return os.getcwd() if is_stream else names.parent(location)


def parse_list(
    data: bytes, location: str, storage: Storage, column: str | None = None, root: str | None = None
) -> pa.Table | list[str]:
    """Give the table, or else the lines, of a list file.

    `column` holds its paths, which start from `root`.
    """
    shown = redact(location)
    try:
        if data.startswith(b"PAR1"):
            import pyarrow.parquet

            return pyarrow.parquet.read_table(pa.BufferReader(data))
        text = data.decode("utf-8-sig")
    except UnicodeError:
        text = "\0"
    except (OSError, ValueError, pa.ArrowException) as error:
        raise Error(f"{shown}: the list cannot be read: {as_bad_file(error)}.") from None
    if "\0" in text:
        raise Error(f'{shown}: the list is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").')
    if is_json(text, names.plain_name(location)):
        return read_json(text, shown)
    is_table = names.plain_name(location).lower().endswith((".csv", ".tsv"))
    folder = root or names.parent(location)

    picture = re.compile(rf"\S*{names.image_suffix()}(?:\?\S*|::.*)?|[a-z][a-z0-9]*://\S+")

    def is_path(cell: str) -> bool:
        if picture.fullmatch(cell):
            return True
        if names.is_url(folder):
            return names.is_named_as_image(cell)
        return os.path.isfile(os.path.join(folder, cell))

    if header := find_header(text, [*filter(None, [column]), *_PICTURE_COLUMNS], is_path):
        name = header.name
        if header.delimiter:
            return read_table(text, header, shown, is_path)
        # In a plain list, a line such as `img` is a folder.
        if name in (column, "path") or (is_table and not _exist([name], location, root, storage)):
            title = unquoted(text[header.start : header.end])  # which `cat` repeats
            paths = [path for path in _lines(text[header.end :]) if path != title]
            return pa.Table.from_arrays([columns.strings(paths)], [name])
    paths = [path for path in _lines(text) if not path.startswith("# ")]
    if not paths:
        raise Error(f"{shown}: the list is empty, so it holds no images.")
    rows = paths[1:] if len(paths) > 1 and _LABELLED_HEADER.fullmatch(paths[0]) else paths
    if all(map(_LABELLED.fullmatch, rows)) and not _exist(rows[:_TRIED_LINES], location, root, storage):
        return _labelled(rows)
    if is_table and (re.search(r"[,;\t]", paths[0]) or not re.search(r"[./\\]", paths[0])):
        raise Error(
            f"{shown}: no column is named {column or 'path'!r} in {redact(paths[0])[:80]!r}. "
            "Name the paths' column so, or pass its name as `column`."
        )
    return paths


def _exist(lines: list[str], location: str, root: str | None, storage: Storage) -> bool:
    """Say whether any of these lines of the list at `location` names a file or folder as it is."""
    meant = [names.absolute(line, root or names.parent(location)) for line in lines]
    urls = list(filter(names.is_url, meant))
    return (
        any(map(os.path.lexists, meant))
        or any(
            not isinstance(reply, Exception) for reply in storage.fetch([Request(url, 0, 1) for url in urls])
        )
        or any(storage.list(url, 1) for url in urls if not names.is_http(url))
    )


def _labelled(lines: list[str]) -> pa.Table:
    """Parse lines of `path label`."""
    paths, labels = zip(*(line.rsplit(None, 1) for line in lines), strict=True)
    arrays = [columns.strings(list(map(unquoted, paths))), columns.numbers(list(map(int, labels)))]
    return pa.Table.from_arrays(arrays, ["path", "label"])


def _is_pipe(location: str) -> bool:
    return Path(location).is_fifo() or (location == "/dev/stdin" and not Path(location).is_file())


def _lines(text: str) -> list[str]:
    """Take one name from each line, so a comma is part of a name."""
    lines = _LINE.findall(text) if '"' in text else text.replace("\r", "\n").split("\n")
    return list(filter(None, map(unquoted if '"' in text or "'" in text else str.strip, lines)))
