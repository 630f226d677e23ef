"""Take values and pixels from a batch of rows, whichever columns it has."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.credentials import column_without_secrets
from rayimg.errors import NotAnImage, as_bad_file, redact
from rayimg.formats.codec import CodecSpec, read_picture
from rayimg.formats.file import File
from rayimg.sources import names
from rayimg.sources.listing.scenes import MARK
from rayimg.table.grids import GRID_COLUMNS, images_of

PIXEL_COLUMNS = ("image", "bytes")
FOR_PIXELS = (*PIXEL_COLUMNS, *GRID_COLUMNS, "spacing", "path", "error")  # all that `pixels` looks at
_STRING, _QUICK_BYTES = pa.string(), 1 << 16
# Control characters drive a terminal, and the direction marks reorder the text around them.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def values(batch: pa.RecordBatch, name: str) -> list[Any]:
    """Give a column as a list; all None if the rows lack it."""
    return batch[name].to_pylist() if name in batch.schema.names else [None] * len(batch)


def texts(batch: pa.RecordBatch, name: str) -> list[str | None]:
    """Give a column as text, with None also for what pandas and Ray make of a null."""
    return [None if value is None or value != value else str(value) for value in values(batch, name)]


def public(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Take the passwords and signatures out of every URL in the rows, so that they may be written."""
    return pa.RecordBatch.from_arrays(list(map(public_column, batch.columns)), schema=batch.schema)


def public_column(column: pa.Array) -> pa.Array:
    return column_without_secrets(column) if _may_hold_secrets(column) else column


def _may_hold_secrets(column: pa.Array) -> bool:
    """Take a quick look, since setting up a search costs more than running it over a few rows."""
    if column.type != _STRING:
        return not pa.types.is_primitive(column.type)
    text = column.buffers()[2]
    if text is None or text.size > _QUICK_BYTES:
        return text is not None
    data = text.to_pybytes()
    return b"?" in data or b"@" in data


def pixels(batch: pa.RecordBatch) -> Iterator[tuple[np.ndarray | None, str | None]]:
    """Yield each row's array, channels last, and its error. Encoded rows are decoded one by one."""
    errors = texts(batch, "error")
    if "image" in batch.schema.names:
        for image, error in zip(images_of(batch), errors, strict=True):
            yield (None, error or "it has no pixels") if image is None else (image, error)
    elif "bytes" in batch.schema.names:
        for cell, path, error in zip(batch["bytes"], texts(batch, "path"), errors, strict=True):
            yield _decode(cell.as_py(), path) if cell.is_valid else (None, error or "it has no bytes")
    else:
        yield from ((None, error) for error in errors)


def file_name(path: str | None) -> str:
    """Give the last part of a path, a URL or an archive member's name."""
    member = names.split_member(path or "")
    return (member[0] if member else names.plain_name(redact(path or ""))).rpartition("/")[2]


def printable(text: str) -> str:
    """Put `text` on one line, with escapes for whatever a terminal would obey rather than show."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def finite(value: Any) -> Any:
    """Put None for each NaN or infinity inside a value, since JSON has neither."""
    if isinstance(value, dict):
        return {key: finite(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(finite, value))
    return None if isinstance(value, float | np.floating) and not math.isfinite(value) else value


def split_scene(path: str | None) -> tuple[str, int]:
    """Split a row's path into its file and the number of its scene, which is 0 if it names none."""
    file, mark, number = (path or "").rpartition(MARK)
    return (file, int(number)) if mark and number.isdecimal() else (path or "", 0)


def held_file(data: bytes, path: str | None) -> File:
    return File(file_name(split_scene(path)[0]), data, len(data))


def _decode(data: bytes, path: str | None) -> tuple[np.ndarray | None, str | None]:
    try:
        _, array = read_picture(held_file(data, path), CodecSpec(), split_scene(path)[1])
    except Exception as error:
        return None, str(error if isinstance(error, NotAnImage) else as_bad_file(error))
    return np.ascontiguousarray(array), None
