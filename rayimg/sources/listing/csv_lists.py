"""This module parses lists in CSV and TSV, as people save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import Error
from rayimg.table import columns
from rayimg.table.columns import as_mask

IsPath = Callable[[str], bool]  # whether a cell names a picture

QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_HEADER = r"""(?i)(?:^|([,;\t|]))[ "']*(?:{})[ "']*(?:([,;\t|])|$)"""
_TITLE_LINES = 20
_EMPTY, _NULL = columns.strings(["", None])
# Numbers as a program writes them. "007" and "1,5" stay text, since a guess could lose something.
_INTEGER = r"0|-?[1-9]\d{0,17}"
_DECIMAL = r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][-+]\d+)?"
_THOUSANDS = r"-?[1-9]\d{0,2}\.\d{3}"  # where fields end in semicolons, 1.200 is likely 1200


class HeaderLine(NamedTuple):
    name: str  # of the column of paths
    place: int  # of that column
    delimiter: str | None  # None if there is no other column
    number: int  # of its line, from 0
    start: int
    end: int


def find_header(text: str, wanted: Sequence[str], is_path: IsPath) -> HeaderLine | None:
    """Find the line that has one of the `wanted` names. Titles may lie above it, but no row of data."""
    lines = list(islice(re.finditer(r"([^\r\n]*)(?:\r\n?|\n|\Z)", text), _TITLE_LINES))
    patterns = [(name, re.compile(_HEADER.format(re.escape(name)))) for name in wanted]
    found: list[HeaderLine] = []
    for number, line in enumerate(lines):
        cells = list(map(unquoted, [*re.split(r"[,;\t|]", line[1]), *QUOTED.findall(line[1])]))
        if not line[1].startswith("#") and any(is_path(cell) for cell in cells if cell not in wanted):
            # A title such as "image,RGB" has no path below it, or a less usual name than the header's.
            above = [one for one in found if is_path(_cell(line[1], one.delimiter, one.place))]
            return min(above or found[:1], key=lambda one: wanted.index(one.name), default=None)
        for name, pattern in patterns:
            if match := pattern.search(line[1]):
                place = line[1].count(match[1], 0, match.end(1)) if match[1] else 0
                found.append(HeaderLine(name, place, match[1] or match[2], number, line.start(), line.end()))
                break
    return next(iter(found), None)


def _cell(line: str, delimiter: str | None, place: int) -> str:
    cells = line.split(delimiter) if delimiter else [line]
    return unquoted(cells[place]) if place < len(cells) else ""


def unquoted(line: str) -> str:
    if QUOTED.fullmatch(line := line.strip()):
        return line[1:-1].replace('""', '"')
    return line[1:-1] if len(line) > 1 and line[0] == line[-1] and line[0] in "\"'" else line


def read_table(text: str, header: HeaderLine, shown: str, is_path: IsPath) -> pa.Table:
    """Parse the text from its header on. The paths and the labels stay text."""
    text, delimiter, cells = text[header.start :], header.delimiter or ",", None
    # Arrow would let an unclosed quote swallow the rest of the file.
    well_quoted = rf'(?:(?:"(?:[^"]|"")*"|[^"{delimiter}\r\n]*)[{delimiter}\r\n])*'
    if '"' not in text or _all_match(columns.strings([text + "\n"], large=True), well_quoted):
        with suppress(pa.ArrowInvalid):  # rows of differing lengths
            cells = _cells(text + "\n", delimiter)
    if cells is None or ('"' in text and _may_hold_rows(cells)):
        tidy = io.StringIO()
        csv.writer(tidy, delimiter=delimiter).writerows(_even_records(text, header, shown, is_path))
        cells = _cells(tidy.getvalue(), delimiter)
    titles = [unquoted(column[0].as_py()) for column in cells]
    is_blank = np.all([as_mask(pc.equal(column, _EMPTY)) for column in cells], axis=0)
    is_header = np.all(
        [as_mask(pc.equal(column, column[0])) for column in cells], axis=0
    )  # as `cat` repeats it
    rows = columns.numbers(np.flatnonzero(~is_blank & ~is_header))
    arrays, kept = [], []
    for index, (name, column) in enumerate(zip(titles, cells, strict=True)):
        column = column.take(rows)
        column = pc.if_else(pc.equal(column, _EMPTY), _NULL, column)
        if name or column.null_count < len(column):
            arrays.append(
                column if name.lower() in (header.name.lower(), "label") else _typed(column, delimiter)
            )
            kept.append(name or f"column_{index + 1}")
    return pa.Table.from_arrays(arrays, kept)


def _cells(text: str, delimiter: str) -> list[pa.ChunkedArray]:
    """Give the columns as text, each with its header first."""
    from pyarrow import csv as arrow_csv

    width = text.count(delimiter, 0, 1 << 16) + 1  # or fewer
    table = arrow_csv.read_csv(
        pa.BufferReader(text.encode()),
        arrow_csv.ReadOptions(autogenerate_column_names=True, use_threads=False, block_size=16 << 20),
        arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        arrow_csv.ConvertOptions(column_types={f"f{index}": pa.string() for index in range(width)}),
    )
    return [pc.utf8_trim_whitespace(column) for column in table.columns]


def _may_hold_rows(cells: list[pa.ChunkedArray]) -> bool:
    return any(pc.any(pc.match_substring_regex(column, r"[\r\n]")).as_py() for column in cells)


def _even_records(text: str, header: HeaderLine, shown: str, is_path: IsPath) -> Iterator[list[str]]:
    """Parse what Arrow cannot: short rows, spare delimiters, and quotes that are part of a caption."""
    lines, delimiter = list(io.StringIO(text, newline="")), header.delimiter or ","
    number = width = 0

    def is_row(line: str) -> bool:
        return line.count(delimiter) >= max(1, width - 1) and is_path(_cell(line, delimiter, header.place))

    def further_lines() -> Iterator[str]:
        """A quoted value may go on for several lines, but never over a line that is a row."""
        for at in range(number + 1, len(lines)):
            if is_row(lines[at]) and is_row(lines[number]):
                return
            yield lines[at]

    while number < len(lines):
        record_lines = chain([lines[number]], further_lines())
        reader = csv.reader(record_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            try:
                record, used = next(reader), reader.line_num
            except csv.Error:
                record, used = lines[number].rstrip("\r\n").split(delimiter), 1
                # The quote is text if the line is a whole row as it is. A CSV's last may be cut short.
                is_cut = delimiter != "\t" and number + 1 == len(lines) and lines[number].count('"') % 2
                if len(record) != width or is_cut:
                    raise
                record = [unquoted(cell) if QUOTED.fullmatch(cell.strip()) else cell for cell in record]
            width = width or len(record)
            if any(cell.strip() for cell in record[width:]):
                raise csv.Error(f"it has {len(record)} fields under {width} names")
        except csv.Error as error:
            raise Error(
                f"{shown}, line {header.number + number + reader.line_num}: {error}. "
                f"Put double quotes round values that hold {delimiter!r}, and double the quotes in them."
            ) from None
        yield record[:width] + [""] * (width - len(record))
        number += used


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
    """Say whether all cells match. It is False if there are only nulls."""
    return bool(pc.all(pc.match_substring_regex(cells, f"^(?:{pattern})$")).as_py())
