"""Lists and tables of paths, as people save them."""

import csv
import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg import columns
from rayimg.errors import Error, as_bad_file, redact
from rayimg.sources import names
from rayimg.sources.entries import as_mask
from rayimg.sources.json_lists import is_json, read_json, with_whole_labels
from rayimg.sources.storage import Request, Storage

_HEADER = r"""(?i)(?:^|([,;\t|]))[ "']*(?:{})[ "']*(?:([,;\t|])|$)"""
_PICTURE_COLUMNS = ("image", "img", "file_name", "url")  # in place of `path`
_NAMES_A_PICTURE = re.compile(names.IMAGE_SUFFIX + r"""["']?[,;\t|]""")
_LABELLED = re.compile(r"(.*\S)[ \t]+(-?[0-9]{1,18})")
_TRIED_LINES = 5
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_LINE = re.compile(rf"{_QUOTED.pattern}(?![^\r\n])|[^\r\n]+")  # a quoted name may hold a line break
_TITLE_LINES = 20
_EMPTY, _NULL = columns.strings(["", None])
# Numbers as a program writes them. "007" and "1,5" stay text, since a guess could lose something.
_INTEGER = r"0|-?[1-9]\d{0,17}"
_DECIMAL = r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][-+]\d+)?"
_THOUSANDS = r"-?[1-9]\d{0,2}\.\d{3}"  # where fields end in semicolons, 1.200 is likely 1200


def read_list(
    location: str, storage: Storage, column: str | None = None, root: str | None = None
) -> pa.Table | list[str]:
    """The table, or else the lines, of a list file. `column` holds its paths, which start from `root`."""
    shown = redact(location)
    try:
        data = Path(location).read_bytes() if _is_pipe(location) else storage.open(location).read()
        if data.startswith(b"PAR1"):
            import pyarrow.parquet

            return pyarrow.parquet.read_table(pa.BufferReader(data))
        text = data.decode("utf-8-sig")
    except UnicodeError:
        text = "\0"
    except (Error, OSError, ValueError, pa.ArrowException) as error:
        raise Error(f"{shown}: the list cannot be read: {as_bad_file(error)}.") from None
    if "\0" in text:
        raise Error(f'{shown}: the list is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").')
    if is_json(text, names.plain_name(location)):
        return read_json(text, shown)
    is_table = names.plain_name(location).lower().endswith((".csv", ".tsv"))
    lines = list(islice(re.finditer(r"([^\r\n]*)(?:\r\n?|\n|\Z)", text), _TITLE_LINES))
    for name in (*filter(None, [column]), "path", *_PICTURE_COLUMNS):
        pattern = re.compile(_HEADER.format(re.escape(name)))
        for number, line in enumerate(lines):
            if not (header := pattern.search(line[1])) or _NAMES_A_PICTURE.search(line[1]):
                continue
            if delimiter := header[1] or header[2]:
                return _table(text[line.start() :], number, delimiter, shown, name.lower())
            # In a plain list, a line such as `img` is a folder.
            if name in (column, "path") or (is_table and not _exist([line[1]], location, root, storage)):
                return pa.Table.from_arrays([columns.strings(_lines(text[line.end() :]))], [name])
    paths = [path for path in _lines(text) if not path.startswith("# ")]
    if not paths:
        raise Error(f"{shown}: the list is empty, so it holds no images.")
    if all(map(_LABELLED.fullmatch, paths)) and not _exist(paths[:_TRIED_LINES], location, root, storage):
        return _labelled(paths)
    if is_table and (re.search(r"[,;\t]", paths[0]) or not re.search(r"[./\\]", paths[0])):
        raise Error(
            f"{shown}: no column is named {column or 'path'!r} in {redact(paths[0])[:80]!r}. "
            "Name the paths' column so, or pass its name as `column`."
        )
    return paths


def _exist(lines: list[str], location: str, root: str | None, storage: Storage) -> bool:
    """Whether any of these lines of the list at `location` names a file or folder as it is."""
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
    """Lines of `path label`."""
    paths, labels = zip(*(line.rsplit(None, 1) for line in lines), strict=True)
    table = pa.Table.from_arrays([columns.strings([_unquoted(path) for path in paths])], ["path"])
    return with_whole_labels(table, columns.numbers(list(map(int, labels))))


def _is_pipe(location: str) -> bool:
    return Path(location).is_fifo() or (location == "/dev/stdin" and not Path(location).is_file())


def _lines(text: str) -> list[str]:
    """One name a line, so a comma is part of a name."""
    lines = _LINE.findall(text) if '"' in text else text.replace("\r", "\n").split("\n")
    return list(filter(None, map(_unquoted if '"' in text or "'" in text else str.strip, lines)))


def _unquoted(line: str) -> str:
    if _QUOTED.fullmatch(line := line.strip()):
        return line[1:-1].replace('""', '"')
    return line[1:-1] if len(line) > 1 and line[0] == line[-1] and line[0] in "\"'" else line


def _table(text: str, title_lines: int, delimiter: str, shown: str, paths: str) -> pa.Table:
    """`text` begins with the header. The column named `paths` stays text."""
    cells = None
    # Arrow would let an unclosed quote swallow the rest of the file.
    well_quoted = rf'(?:(?:"(?:[^"]|"")*"|[^"{delimiter}\r\n]*)[{delimiter}\r\n])*'
    if '"' not in text or _all_match(columns.strings([text + "\n"], large=True), well_quoted):
        with suppress(pa.ArrowInvalid):  # rows of differing lengths
            cells = _cells(text + "\n", delimiter)
    if cells is None:
        tidy = io.StringIO()
        csv.writer(tidy, delimiter=delimiter).writerows(_even_records(text, title_lines, delimiter, shown))
        cells = _cells(tidy.getvalue(), delimiter)
    header = [_unquoted(column[0].as_py()) for column in cells]
    is_blank = np.all([as_mask(pc.equal(column, _EMPTY)) for column in cells], axis=0)
    is_header = np.all(
        [as_mask(pc.equal(column, column[0])) for column in cells], axis=0
    )  # as `cat` repeats it
    rows = columns.numbers(np.flatnonzero(~is_blank & ~is_header))
    arrays, kept = [], []
    for index, (name, column) in enumerate(zip(header, cells, strict=True)):
        column = column.take(rows)
        column = pc.if_else(pc.equal(column, _EMPTY), _NULL, column)
        if name or column.null_count < len(column):
            arrays.append(column if name.lower() in (paths, "label") else _typed(column, delimiter))
            kept.append(name or f"column_{index + 1}")
    return pa.Table.from_arrays(arrays, kept)


def _cells(text: str, delimiter: str) -> list[pa.ChunkedArray]:
    """The columns as text, each with its header first."""
    from pyarrow import csv as arrow_csv

    width = text.count(delimiter, 0, 1 << 16) + 1  # or fewer
    table = arrow_csv.read_csv(
        pa.BufferReader(text.encode()),
        arrow_csv.ReadOptions(autogenerate_column_names=True, use_threads=False, block_size=16 << 20),
        arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        arrow_csv.ConvertOptions(column_types={f"f{index}": pa.string() for index in range(width)}),
    )
    return [pc.utf8_trim_whitespace(column) for column in table.columns]


def _even_records(text: str, title_lines: int, delimiter: str, shown: str) -> Iterator[list[str]]:
    """Arrow refuses short rows and spare delimiters, and keeps quotes that follow a space."""
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        yield (header := next(reader))
        for record in reader:
            if any(cell.strip() for cell in record[len(header) :]):
                raise csv.Error(f"it has {len(record)} fields under {len(header)} names")
            yield record[: len(header)] + [""] * (len(header) - len(record))
    except csv.Error as error:
        raise Error(
            f"{shown}, line {title_lines + reader.line_num}: {error}. "
            f"Put double quotes round values that hold {delimiter!r}."
        ) from None


def _typed(cells: pa.ChunkedArray, delimiter: str) -> pa.ChunkedArray:
    if _all_match(cells, _INTEGER):
        return cells.cast(pa.int64())
    if not _all_match(cells, _DECIMAL):
        return cells
    dotted = cells.filter(pc.match_substring(cells, "."))
    spellings = dotted.unique()
    are_codes = len(spellings.cast(pa.float64()).unique()) < len(spellings)  # such as 1.1 and 1.10
    return (
        cells
        if are_codes or (delimiter == ";" and _all_match(dotted, _THOUSANDS))
        else cells.cast(pa.float64())
    )


def _all_match(cells: pa.Array | pa.ChunkedArray, pattern: str) -> bool:
    """False if there are only nulls."""
    return bool(pc.all(pc.match_substring_regex(cells, f"^(?:{pattern})$")).as_py())
