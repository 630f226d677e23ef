"""This module parses lists in JSON: JSON Lines, or an array of such records or of paths."""

import json
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import Error, redact
from rayimg.sources.tables.in_memory import integer_type

_START = re.compile(r'\s*(?:\[\s*)?\{\s*"[^"\n]*"\s*:')
_SPACE = re.compile(r"\s*")
_EXACT = 1 << 53  # a float holds every integer below this
_OPENING_LINE = re.compile(r"^[ \t]*[{\[]", re.MULTILINE)  # after a comment too, so that the error names it


def is_json(text: str, name: str) -> bool:
    is_named = name.lower().endswith((".json", ".jsonl", ".ndjson"))
    return bool((is_named and _OPENING_LINE.search(text, 0, 1 << 16)) or _START.match(text))


def read_json(text: str, shown: str) -> pa.Table:
    try:
        first, end = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))
    except (ValueError, RecursionError) as error:
        raise Error(f"{shown}: it is not valid JSON: {error}. Mend that, or write it again.") from None
    is_alone = not text[end:].strip()
    if is_alone and isinstance(first, list):
        if all(isinstance(path, str) for path in first):
            first = [{"path": path} for path in first]
        text = "\n".join(map(json.dumps, first))
    if not text:
        raise Error(f"{shown}: the list is empty, so it holds no images.")
    table = _records(text, shown)
    try:
        return _with_exact_integers(table, text)
    except ValueError as error:  # Arrow also takes `Inf`
        raise Error(f"{shown}: it is not valid JSON: {error}. Mend that, or write it again.") from None


def _records(text: str, shown: str) -> pa.Table:
    from pyarrow import json as arrow_json

    data = text.encode()

    def parse(schema: pa.Schema | None) -> pa.Table:
        reading = arrow_json.ReadOptions(use_threads=False, block_size=min(len(data) + 1, 1 << 30))
        return arrow_json.read_json(pa.BufferReader(data), reading, arrow_json.ParseOptions(schema))

    try:
        table = parse(None)
        plain = pa.schema([field.with_type(_without_times(field.type)) for field in table.schema])
        return table if plain == table.schema else parse(plain)
    except pa.ArrowException as error:
        cause = re.sub(r" in row (\d+)", lambda row: f" in record {int(row[1]) + 1}", str(error))
        raise Error(
            f"{shown}: {redact(cause).rstrip('.')}. Give one object a line, and one kind of value a key."
        ) from None


def _without_times(kind: pa.DataType) -> pa.DataType:
    """Arrow takes text that looks like a date for one, even a folder's name."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_times(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_times(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _with_exact_integers(table: pa.Table, text: str) -> pa.Table:
    """Parse again the columns in which Arrow made floats of integers: beside a NaN, or past int64."""
    doubtful = [name for name in table.column_names if any(map(_has_large_floats, table[name].chunks))]
    records = list(_parsed(text)) if doubtful else []
    for name in doubtful:
        values = [record.get(name) for record in records]
        kind = _exact_type(table[name].type, values)
        column = pa.array([_as_type(kind, value) for value in values], kind)
        table = table.set_column(table.column_names.index(name), name, column)
    return table


def _has_large_floats(array: pa.Array) -> bool:
    if pa.types.is_struct(array.type):
        return any(map(_has_large_floats, array.flatten()))
    if pa.types.is_list(array.type):
        return _has_large_floats(array.flatten())
    return pa.types.is_floating(array.type) and (pc.max(pc.abs(array)).as_py() or 0) >= _EXACT


def _parsed(text: str) -> Iterator[dict[str, Any]]:
    decoder, end = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        record, end = decoder.raw_decode(text, space.end())
        yield record or {}


def _exact_type(kind: pa.DataType, values: list[Any]) -> pa.DataType:
    """Large integers beside fractions become text, as they stay in a CSV."""
    values = [value for value in values if value is not None and value == value]
    if pa.types.is_struct(kind):
        return pa.struct(
            [one.with_type(_exact_type(one.type, [value.get(one.name) for value in values])) for one in kind]
        )
    if pa.types.is_list(kind):
        return pa.list_(_exact_type(kind.value_type, [item for value in values for item in value]))
    if not pa.types.is_floating(kind) or not any(type(one) is int and abs(one) > _EXACT for one in values):
        return kind
    are_whole = all(type(value) is int or value.is_integer() for value in values)
    return integer_type(list(map(int, values))) if are_whole else pa.string()


def _as_type(kind: pa.DataType, value: Any) -> Any:
    if value is None or (value != value and not pa.types.is_floating(kind)):
        return None
    if pa.types.is_struct(kind):
        return {field.name: _as_type(field.type, value.get(field.name)) for field in kind}
    if pa.types.is_list(kind):
        return [_as_type(kind.value_type, item) for item in value]
    return int(value) if pa.types.is_integer(kind) else str(value) if kind == pa.string() else value
