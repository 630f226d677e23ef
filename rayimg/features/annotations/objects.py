"""The step that gives each picture the labelled boxes that its dataset states, in the result's pixels."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rayimg.core.assemble import Column, Rows
from rayimg.core.headers import HeaderReader
from rayimg.core.plan import NO_PLAN, Planner
from rayimg.core.samples import Input, Sample, SampleTable
from rayimg.core.spec import Spec
from rayimg.core.steps import Context, Step
from rayimg.errors import BadFile, Error, Unusable, as_bad_file, check_size, redact, reworded
from rayimg.features.annotations.boxes import box_column, check_flat, in_result
from rayimg.features.annotations.frames import marked_field
from rayimg.features.annotations.masks import Annotation
from rayimg.formats import exif
from rayimg.formats.file import File
from rayimg.formats.header import Header
from rayimg.sources.listing.labels import class_ids, composed
from rayimg.sources.listing.places import ABSENT
from rayimg.sources.storage.request import is_absent
from rayimg.table import columns
from rayimg.table.schema import BOXES

NAME = "labels"
_MOST_BYTES = 64 << 20


class Objects(NamedTuple):
    """What a dataset says of one picture."""

    corners: Sequence[float] = ()  # left, top, right and bottom of each box in turn
    classes: Sequence[Any] = ()  # of each box: a name, or a place among the dataset's classes
    size: tuple[float, float] | None = None  # the width and height that the corners are measured in
    extra: Sequence[Any] = ()  # each box's value in the layout's own column
    outlines: Sequence[Any] = ()
    are_fractions: bool = False  # of the upright picture, whatever its size
    turn: int = 1  # the EXIF orientation that takes the stated picture to the upright one


@dataclass(frozen=True)
class LabelFiles(Input[Objects | BadFile]):
    """A file for each picture, which is read and parsed on the threads. One that is absent has no boxes."""

    parse: Callable[[bytes], Objects]

    def open(self, reader: HeaderReader) -> Generator[list[Objects | BadFile]]:
        return replace(reader, whole=True).map(self.files, self._parsed, self._failed)

    def _parsed(self, file: File) -> Objects | BadFile:
        try:
            check_size(file.size, _MOST_BYTES, "it")
            return self.parse(file.read())
        except (BadFile, OSError) as error:
            return self._failed(as_bad_file(error), file.name)

    def _failed(self, fault: BadFile, name: str) -> Objects | BadFile:
        if is_absent(fault) or str(fault) == ABSENT:
            return Objects()
        return reworded(fault, f"its label file {redact(name)} cannot be used: {fault}")


class _Labelled(Annotation[Objects | BadFile]):
    """A sample keeps its `Objects`, measured in its upright picture and with ids for classes."""

    name = NAME

    def __init__(self, own: Sequence[str], wanted: Sequence[str] | None, source: str) -> None:
        self._own, self._source = composed(own), source
        self.classes = self._own if wanted is None else tuple(class_ids((), wanted, source))
        self._ids: dict[Any, int] = {name: number for number, name in enumerate(self.classes)}
        for number, name in enumerate(self._own):
            if wanted is None or name in self._ids:
                self._ids[number] = number if wanted is None else self._ids[name]

    def join(self, sample: Sample, objects: Objects | BadFile, planner: Planner) -> Objects:
        if isinstance(objects, BadFile):
            raise objects
        self.check_scene(sample)
        check_flat(sample)
        try:
            ids = [self._ids[one] for one in objects.classes]
        except KeyError as error:
            name = self._own[key] if isinstance(key := error.args[0], int) else key
            raise Error(
                f"{self._source} has boxes whose label is not in `classes`: {redact(name)!r}. Add it."
            ) from None
        corners, turn = _upright(objects, sample.image.file_header) if ids else ((), 1)
        return Objects(corners, ids, objects.size, objects.extra, objects.outlines, turn=turn)


def _upright(objects: Objects, header: Header) -> tuple[Sequence[float], int]:
    height, width = header.shape[-3:-1]
    if objects.are_fractions:
        return [
            edge * side
            for edge, side in zip(objects.corners, (width, height) * (len(objects.corners) // 2), strict=True)
        ], 1
    if objects.size is None or objects.size == (width, height):
        return objects.corners, 1
    across, down = objects.size
    turn = 1 if _is_scaled(across, down, width, height) else _orientation(header)
    swaps, flips_rows, flips_columns = exif.STEPS[turn]
    if not _is_scaled(*((down, across) if swaps else (across, down)), width, height):
        raise Unusable(
            f"its boxes were drawn on a picture of {across:g}×{down:g}, but it is {width}×{height}, which "
            "neither a turn nor a scale explains; correct the stated size, or restore the picture"
        )
    points = np.reshape(objects.corners, (-1, 2, 2)) / objects.size
    points = points[..., ::-1] if swaps else points
    points = np.where([flips_columns, flips_rows], 1 - points[:, ::-1], points)
    return (points * (width, height)).ravel().tolist(), turn


def _is_scaled(across: float, down: float, width: int, height: int) -> bool:
    """Say whether one scale takes both sides to the picture's, to within a pixel of the smaller."""
    return abs(across * height - down * width) <= max(across, down, width, height)


def _orientation(header: Header) -> int:
    detail = getattr(header, "detail", None)
    return (
        detail if header.format == "webp" and isinstance(detail, int) else getattr(detail, "orientation", 1)
    )


class AddObjects(Step):
    """`own` are the dataset's classes, and `extra` is the field of its own column of a value for each box."""

    def __init__(
        self,
        objects: Input,
        own: Sequence[str],
        wanted: Sequence[str] | None,
        source: str,
        extra: pa.Field | None = None,
    ) -> None:
        self._objects, self._extra, self._kind = objects, extra, _Labelled(own, wanted, source)
        self._has_classes = bool(own)

    def extend(self, spec: Spec) -> Spec:
        added = [
            Column(marked_field("boxes", BOXES, "boxes"), _boxes),
            Column(
                pa.field("box_labels", pa.list_(pa.string())), _Names(columns.strings(self._kind.classes))
            ),
            Column(pa.field("box_label_ids", pa.list_(pa.int64())), _ids),
            *([Column(self._extra, _extras)] if self._extra else []),
        ]
        return replace(spec, has_inner_labels=self._has_classes).adding(*added, input_type=self._kind)

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        return replace(table, inputs={**table.inputs, NAME: self._objects}, classes=self._kind.classes)


def _gathered(rows: Rows, part: str) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """Give all the boxes' values, how many boxes each row has, and which rows are not null."""
    found = [None if sample.plan is NO_PLAN else sample.others[NAME] for sample in rows.samples]
    values = list(chain.from_iterable(getattr(one, part) for one in found if one))
    counts = np.array([len(one.classes) if one else 0 for one in found])
    return values, counts, np.array([one is not None for one in found])


def _lists(field: pa.Field, values: pa.Array, counts: np.ndarray, valid: np.ndarray) -> pa.Array:
    buffers = [columns.validity(valid), pa.py_buffer(columns.offsets(counts, np.int32))]
    return pa.Array.from_buffers(field.type, len(counts), buffers, children=[values])


def _boxes(rows: Rows, field: pa.Field) -> pa.Array:
    corners, counts, valid = _gathered(rows, "corners")
    return box_column(in_result(np.reshape(corners, (-1, 2, 2)), rows.samples, counts), counts, valid)


def _ids(rows: Rows, field: pa.Field) -> pa.Array:
    ids, *shape = _gathered(rows, "classes")
    return _lists(field, columns.numbers(ids), *shape)


@dataclass(frozen=True)
class _Names:
    classes: pa.Array

    def __call__(self, rows: Rows, field: pa.Field) -> pa.Array:
        ids, *shape = _gathered(rows, "classes")
        return _lists(field, self.classes.take(columns.numbers(ids)), *shape)


def _extras(rows: Rows, field: pa.Field) -> pa.Array:
    values, *shape = _gathered(rows, "extra")
    is_text = field.type.value_type == pa.string()
    array = columns.strings(values) if is_text else columns.numbers(values).cast(field.type.value_type)
    return _lists(field, array, *shape)
