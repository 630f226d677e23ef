"""Rows on standard output, as they come."""

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from rayimg.results.cells import finite, printable, public

_LEFT_OUT = (
    "label_id",
    "paths",
    "path_channels",
    "positions",
    "direction",
    "series_uid",
    "nodata",
)  # --json has them


def print_json(batches: Iterable[pa.RecordBatch]) -> None:
    for batch in map(public, batches):
        for row in batch.to_pylist():
            if row.get("phash") is not None:  # many readers of JSON would round it to 53 bits
                row["phash"] = f"{row['phash']:016x}"
            print(to_json(row))


def to_json(value: Any, indent: int | None = None) -> str:
    """JSON has no NaN or infinity, so those become null."""
    try:
        return json.dumps(value, default=str, indent=indent, allow_nan=False)
    except ValueError:  # rare, so most rows are spared the walk
        return json.dumps(finite(value), default=str, indent=indent)


def print_rows(batches: Iterable[pa.RecordBatch]) -> None:
    """Aligned columns, which widen as later rows need. The long ones come last."""
    widths: list[int] = []
    for batch in map(public, filter(len, batches)):
        names = [name for name in batch.schema.names if name not in (*_LEFT_OUT, "path", "error")]
        names += ["path", "error"]
        lines = [
            [_cell(name, value) for name, value in row.items()] for row in batch.select(names).to_pylist()
        ]
        if not widths:
            lines, widths = [names, *lines], [0] * len(names)
        widths = [max(width, *map(len, cells)) for width, *cells in zip(widths, *lines, strict=True)]
        for cells in lines:
            print("  ".join(map(str.ljust, cells, widths)).rstrip())


def _cell(name: str, value: Any) -> str:
    if value is None:
        return "" if name == "error" else "-"
    if isinstance(value, list):
        return ",".join(_cell(name, part) for part in value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{printable(key)}: {_cell(key, part)}" for key, part in value.items()) + "}"
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes>"
    if name == "phash" and isinstance(value, int):
        return f"{value:016x}"
    return f"{value:g}" if isinstance(value, float) else printable(str(value))
