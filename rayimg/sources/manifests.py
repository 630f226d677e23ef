"""Lists and tables of paths, as people save them."""

import csv
import io
import re
from collections import Counter
from typing import Any

import pyarrow as pa

from rayimg import columns
from rayimg.errors import Error, describe, redact
from rayimg.sources import names
from rayimg.sources.storage import Storage

_PATH_HEADER = re.compile(r"""(?:^|([,;\t|]))[ "']*path[ "']*(?:([,;\t|])|$)""", re.IGNORECASE)
_TITLE_LINES = 20
# Numbers as a program writes them. "007" and "1,5" stay text, since a guess could lose something.
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_DECIMAL = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][-+]\d+)?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")  # where fields end in semicolons, 1.200 is likely 1200


def read_list(location: str, storage: Storage) -> pa.Table | list[str]:
    """The table, or else the lines, of a list file."""
    shown = redact(location)
    try:
        data = storage.open(location).read()
        if data.startswith(b"PAR1"):
            import pyarrow.parquet

            return pyarrow.parquet.read_table(pa.BufferReader(data))
        text = data.decode("utf-8-sig")
    except UnicodeError:
        text = "\0"
    except Exception as error:
        raise Error(f"{shown}: the list cannot be read: {describe(error)}.") from None
    if "\0" in text:
        raise Error(f'{shown}: the list is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").')
    lines = io.StringIO(text, newline="").readlines()
    for number, line in enumerate(lines[:_TITLE_LINES]):
        if header := _PATH_HEADER.search(line.strip("\r\n")):
            return _table(lines, number, header[1] or header[2], shown)
    paths = [path for path in map(_unquoted, lines) if path and not path.startswith("# ")]
    is_table = names.plain_name(location).lower().endswith((".csv", ".tsv"))
    if is_table and paths and (re.search(r"[,;\t]", paths[0]) or not re.search(r"[./\\]", paths[0])):
        raise Error(
            f"{shown}: no column is named 'path' in {redact(paths[0])[:80]!r}. Name the paths' column so."
        )
    return paths


def _unquoted(line: str) -> str:
    line = line.strip()
    return line[1:-1] if len(line) > 1 and line[0] == line[-1] and line[0] in "\"'" else line


def _table(lines: list[str], start: int, delimiter: str | None, shown: str) -> pa.Table:
    if delimiter is None:  # one column, so a comma is part of a name
        return pa.table(
            {"path": columns.strings([path for path in map(_unquoted, lines[start + 1 :]) if path])}
        )
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    records = []
    try:
        header = [_unquoted(name) for name in next(reader)]
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells[len(header) :]):
                raise csv.Error(f"it has {len(cells)} fields under {len(header)} names")
            if any(cells) and cells != header:
                records.append(cells[: len(header)] + [""] * (len(header) - len(cells)))
    except csv.Error as error:
        raise Error(
            f"{shown}, line {start + reader.line_num}: {error}. "
            f"Put double quotes round values that hold {delimiter!r}."
        ) from None
    kept = {
        index: name or f"column_{index + 1}"
        for index, name in enumerate(header)
        if name or any(record[index] for record in records)
    }
    arrays = [
        _typed(name, [record[index] or None for record in records], delimiter) for index, name in kept.items()
    ]
    return pa.Table.from_arrays(arrays, list(kept.values()))


def _typed(name: str, cells: list[str | None], delimiter: str) -> pa.Array:
    text = columns.strings(cells)
    dotted = [cell for cell in cells if cell and "." in cell]
    if delimiter == ";" and dotted and all(map(_THOUSANDS.fullmatch, dotted)):
        return text
    if name.lower() not in ("path", "label") and any(cells):
        for pattern, kind in ((_INTEGER, pa.int64()), (_DECIMAL, pa.float64())):
            if all(pattern.fullmatch(cell) for cell in cells if cell):
                return text.cast(kind)
    return text


def as_table(source: Any) -> pa.Table | None:
    """`source` as an Arrow table, if it is a table of any library's."""
    if isinstance(source, pa.Table):
        return source
    if hasattr(source, "map_batches") and hasattr(source, "to_pandas"):
        raise Error("A Ray Dataset is no source, since the driver lists. Pass its .to_pandas().")
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        plain = (
            source.assign(path=source["path"].map(str, na_action="ignore")) if "path" in source else source
        )
        try:
            return pa.Table.from_pandas(plain, preserve_index=False).replace_schema_metadata()
        except (pa.ArrowException, ValueError) as error:
            raise Error(
                f"The frame does not fit Arrow ({error}). Drop that column, or give it one type."
            ) from None
    if isinstance(source, pa.RecordBatch | pa.RecordBatchReader) or (
        hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns")
    ):
        return pa.table(source)
    return None


def standardise(table: pa.Table, shown: str) -> pa.Table:
    """The table with the columns that rayimg keeps under their own names and types."""
    present = table.column_names
    table = table.rename_columns(
        [
            ours if (ours := name.strip().lower()) in ("path", "label") and ours not in present else name
            for name in present
        ]
    )
    if repeated := [name for name, count in Counter(table.column_names).items() if count > 1]:
        raise Error(f"{shown} has more than one column named {repeated[0]!r}. Rename all but one.")
    if "path" not in table.column_names:
        raise Error(
            f"{shown} has no column named 'path', only {', '.join(present)}. Name the paths' column so."
        )
    kinds = {"path": pa.string(), "label": pa.string(), "id": pa.int64(), "label_id": pa.int64()}
    for index, name in enumerate(table.column_names):
        if name in kinds:
            try:
                table = table.set_column(index, name, table[name].cast(kinds[name]))
            except pa.ArrowException:
                raise Error(
                    f"{shown}: its column {name!r} must hold {kinds[name]} values. Rename it."
                ) from None
    return table
