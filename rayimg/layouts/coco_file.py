"""This module parses a COCO file. Outlines, which are most of it, stay text until they are drawn."""

from __future__ import annotations

import json
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self, TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from rayimg.core.headers import HeaderReader
from rayimg.core.samples import Input
from rayimg.errors import BadFile, Error, Unusable, redact, warn
from rayimg.features.annotations.objects import Objects
from rayimg.features.annotations.outlines import bounds
from rayimg.sources.tables.in_memory import integer_type
from rayimg.table import columns

Categories = dict[object, str]
Parsed = TypeVar("Parsed")
_Id = int | float | str
_NO_OUTLINES = (b"", b"null", b"[]", b"[[]]", b"{}", b'""')
_CHUNK = 256


class _Image(msgspec.Struct, gc=False):
    id: _Id
    file_name: str
    width: Any = None
    height: Any = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: _Id | None = None
    category_id: _Id | None = None
    bbox: tuple[Any, ...] | None = None
    iscrowd: Any = 0
    segmentation: msgspec.Raw = msgspec.Raw()
    segments_info: list[_Annotation] | None = None  # where panoptic COCO keeps a picture's objects


class _Category(msgspec.Struct):
    id: _Id
    name: _Id


class _Categories(msgspec.Struct):
    categories: list[_Category] | None = None


class _Content(_Categories):
    images: list[_Image] | None = None
    annotations: list[_Annotation] | None = None


def _decoded(data: bytes, kind: type[Parsed], location: str) -> Parsed:
    """A ValueError says that it is no JSON document."""
    try:
        try:
            return msgspec.json.decode(memoryview(data)[3 * data.startswith(b"\xef\xbb\xbf") :], type=kind)
        except msgspec.ValidationError:
            raise
        except (msgspec.DecodeError, UnicodeError):  # Python writes NaN and Infinity, which are not JSON
            return msgspec.json.decode(msgspec.json.encode(json.loads(data)), type=kind)
    except (msgspec.ValidationError, RecursionError) as error:
        cause = str(error).replace("Object missing required field", "it has no").replace("`", "'")
        raise Error(f"{redact(location)}: a COCO record cannot be used: {redact(cause)}. Mend it.") from None


def _key(value: _Id | None) -> Any:
    """Ids that are written as 1, 1.0 and "1" are the same."""
    if isinstance(value, str):
        return (
            int(value)
            if value.isascii() and value.isdigit() and len(value) < 30 and str(int(value)) == value
            else value
        )
    return int(value) if isinstance(value, float) and value.is_integer() else value


def id_column(ids: Sequence[Any]) -> pa.Array:
    if all(isinstance(one, int) for one in ids) and integer_type(list(ids)) == pa.int64():
        return columns.numbers(ids)
    return columns.strings(list(map(str, ids)))


def _not_json(location: str, error: ValueError) -> Error:
    return Error(f"{redact(location)}: it is not valid JSON: {error}. Mend that, or write it again.")


def categories(data: bytes, location: str) -> Categories:
    try:
        return _by_id(_decoded(data, _Categories, location))
    except ValueError as error:
        raise _not_json(location, error) from None


def _by_id(content: _Categories) -> Categories:
    return {_key(one.id): str(one.name) for one in content.categories or ()}


def parse(data: bytes, location: str, with_outlines: bool, is_due: bool = False) -> CocoFile | None:
    """Give None for another kind of list, unless it `is_due` to be COCO."""
    if not is_due and not (
        data[:4096].removeprefix(b"\xef\xbb\xbf").lstrip()[:1] == b"{" and b'"images"' in data
    ):
        return None
    try:
        content = _decoded(data, _Content, location)
    except ValueError as error:
        if is_due:
            raise _not_json(location, error) from None
        return None
    except Error:
        if is_due or not _is_lines(data):
            raise
        return None
    return None if content.images is None else CocoFile(content, location, with_outlines)


def _is_lines(data: bytes) -> bool:
    first, _, rest = data.strip().partition(b"\n")
    return first.rstrip().endswith(b"}") and rest.lstrip().startswith(b"{")


class CocoFile:
    """It holds the boxes in arrays, in the order of their pictures."""

    def __init__(self, content: _Content, location: str, with_outlines: bool) -> None:
        images = content.images or []
        self.location, self.categories = location, _by_id(content)
        self.names, self.ids = [one.file_name for one in images], [_key(one.id) for one in images]
        self._sizes = [
            np.array([_side(getattr(one, side)) for one in images]) for side in ("width", "height")
        ]
        self._faults: list[str | None] = [None] * len(images)
        found = _objects(content.annotations or [])
        rows = self._rows(found)
        order = np.argsort(rows, kind="stable")[np.count_nonzero(rows < 0) :]
        found, rows = [found[at] for at in order.tolist()], rows[order]
        self._starts = columns.offsets(np.bincount(rows, minlength=len(images)), np.int32)
        self._keys = [key if type(key := one.category_id) is int else _key(key) for one in found]
        boxes = _boxes(found)
        self._corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        outlines = [bytes(one.segmentation) for one in found] if with_outlines else []
        self._outlines = columns.binaries(outlines) if with_outlines else None
        faults = {
            "it has no outline in `segmentation`": [
                b"".join(one[:16].split()) in _NO_OUTLINES for one in outlines
            ],
            "its category_id is not in `categories`": [key not in self.categories for key in self._keys],
            "a bbox is [x, y, width, height] in finite numbers, with no negative side": ~(
                np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] >= 0).all(axis=1)
            ),
        }
        for cause, are_wrong in faults.items():
            for at in np.flatnonzero(are_wrong).tolist():
                one = found[at]
                record = (
                    f"image_id {one.image_id!r}, category_id {one.category_id!r}, bbox {list(one.bbox or ())}"
                )
                self._faults[rows[at]] = (
                    f"its annotation in {redact(location)} with {record}: {cause}; mend it"
                )

    def _rows(self, found: list[_Annotation]) -> np.ndarray:
        """Give each annotation's row, or -1."""
        by_id, shown = {key: row for row, key in enumerate(self.ids)}, redact(self.location)
        if len(by_id) < len(self.ids):
            row = next(row for row, key in enumerate(self.ids) if by_id[key] != row)
            raise Error(
                f"{shown}: {redact(self.names[row])} cannot be used: another image has its id. Mend it."
            )
        rows = np.array([by_id.get(one.image_id, -1) for one in found], np.int64)
        unsure = np.flatnonzero(rows < 0).tolist()
        rows[unsure] = [by_id.get(_key(found[at].image_id), -1) for at in unsure]
        if strays := [_key(found[at].image_id) for at in unsure if rows[at] < 0]:
            message = (
                f"{shown}: {len(strays):,} annotations have an image_id that is not in `images`, "
                f"such as {redact(repr(strays[0]))[:80]}."
            )
            # People cut a dataset down by shortening `images` alone.
            if len(strays) == len(found) or not set(map(type, strays)) <= set(map(type, self.ids)):
                raise Error(f"{message} Give each the `id` of its image.")
            warn(f"{message} They give no boxes.")
        return rows

    def records(self, numbers: dict[object, int], id_type: pa.DataType) -> pa.Table:
        """Make a row for each picture. `numbers` are the classes of its categories."""
        keys = [key if key in numbers else 0 for key in self._keys]
        per_box = {
            "classes": columns.numbers([numbers.get(key, 0) for key in keys]),
            "extra": columns.numbers(keys)
            if id_type == pa.int64()
            else columns.strings(list(map(str, keys))),
        } | ({} if self._outlines is None else {"outlines": self._outlines})
        arrays = {
            name: pa.ListArray.from_arrays(columns.numbers(self._starts, np.int32), one)
            for name, one in per_box.items()
        }
        edges = columns.numbers(self._corners.ravel(), np.float64)
        arrays["corners"] = pa.ListArray.from_arrays(columns.numbers(4 * self._starts, np.int32), edges)
        arrays["width"], arrays["height"] = (columns.numbers(sides, np.float64) for sides in self._sizes)
        arrays["fault"] = columns.strings(self._faults)
        return pa.Table.from_arrays(list(arrays.values()), list(arrays))


def _side(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return 0.0


def _objects(annotations: list[_Annotation]) -> list[_Annotation]:
    """Leave out crowds, and what has no place in the picture, such as a caption."""
    if any(one.segments_info for one in annotations):
        annotations = [
            msgspec.structs.replace(part, image_id=one.image_id)
            for one in annotations
            for part in one.segments_info or [one]
        ]
    return [
        one
        for one in annotations
        if (not one.iscrowd or str(one.iscrowd).lower() in ("0", "0.0", "false"))
        and (one.bbox or b"".join(bytes(one.segmentation)[:16].split()) not in _NO_OUTLINES)
    ]


def _boxes(found: list[_Annotation]) -> np.ndarray:
    """Give x, y, width and height, with NaN where they cannot be understood."""
    boxes = [one.bbox or () for one in found]
    try:
        if set(map(len, boxes)) <= {4}:
            return np.fromiter(chain.from_iterable(boxes), float, 4 * len(boxes)).reshape(-1, 4)
    except (TypeError, ValueError, OverflowError):
        pass
    return np.array(list(map(_box, found)), float)


def _box(one: _Annotation) -> Sequence[float]:
    try:
        x, y, width, height = map(float, one.bbox or bounds(msgspec.json.decode(one.segmentation)))
    except (BadFile, KeyError, TypeError, ValueError, OverflowError):
        return [np.nan] * 4
    return x, y, width, height


@dataclass(frozen=True)
class Records(Input[Objects | BadFile]):
    """What COCO files say of each picture. There are no files to read."""

    table: pa.Table

    def take(self, indices: np.ndarray) -> Self:
        return replace(self, table=columns.take(self.table, indices))

    def open(self, reader: HeaderReader) -> Generator[list[Objects | BadFile]]:
        for batch in self.table.to_batches(_CHUNK):
            yield list(map(_as_objects, batch.to_pylist()))


def _as_objects(row: dict[str, Any]) -> Objects | BadFile:
    fault, size = row.pop("fault"), (row.pop("width"), row.pop("height"))
    return Unusable(fault) if fault else Objects(size=size if size[0] > 0 < size[1] else None, **row)
