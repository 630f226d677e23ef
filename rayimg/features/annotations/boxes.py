"""The step that moves a column of boxes with its pictures."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.core.assemble import Column, Rows
from rayimg.core.pictures import Picture
from rayimg.core.plan import NO_PLAN, Planner
from rayimg.core.samples import NoFiles, Sample, SampleTable
from rayimg.core.spec import Spec
from rayimg.core.steps import Context, Step
from rayimg.errors import Error, Unusable, redact
from rayimg.features.annotations.earlier_masks import SharedPictures
from rayimg.features.annotations.frames import REREAD, Frame, View, earlier_regions, marked_field, view_of
from rayimg.features.annotations.mask_pairing import column_input
from rayimg.features.annotations.masks import Annotation
from rayimg.sources.entries import Entries
from rayimg.sources.listing.labels import class_ids, composed
from rayimg.table import columns
from rayimg.table.grids import keeps_grid
from rayimg.table.schema import BOXES, is_result

_LISTED = pa.large_list(pa.large_list(pa.float64()))


def check_flat(sample: Sample) -> None:
    if sample.plan.regrid:
        raise Unusable(
            "its boxes cannot follow `orient` or `resample`, which work in 3-D; drop one or the other"
        )


class _Boxes(Annotation[Picture | None]):
    """The boxes are in a listed column.

    The input has only the earlier pixels beside them, if there are any.
    """

    def __init__(self, column: str, frame: Frame) -> None:
        self.name, self._frame = f"column {column!r}", frame

    def join(self, sample: Sample, earlier: Picture | None, planner: Planner) -> None:
        self.check_scene(sample)
        check_flat(sample)
        sides = sample.image.file_header.shape[-3:-1]
        if earlier and not earlier.fault and not keeps_grid(earlier.header.shape, self._frame.canvas(sides)):
            raise Unusable(
                f"its {self.name} has lost the record of the pixels that it is measured in; {REREAD}"
            )


class MoveBoxes(Step):
    def __init__(self, name: str, frame: Frame) -> None:
        self._name, self._frame, self._kind = name, frame, _Boxes(name, frame)

    def extend(self, spec: Spec) -> Spec:
        column = Column(marked_field(self._name, BOXES, "boxes"), partial(_moved, self._frame))
        return spec.adding(column, input_type=self._kind)

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        table = self._frame.with_regions(table, self._name)
        name, own = self._name, table.carried
        if own is None or name not in own.column_names:
            others = (
                f"only {', '.join(own.column_names)}" if own is not None else "so pass a table that has it"
            )
            raise Error(f"boxes={redact(name)!r}: {table.source} has no such column of its own, {others}.")
        wanted = "a list of (left, top, right, bottom) for each picture"
        try:
            boxes = columns.joined(own[name].cast(_LISTED))
        except pa.ArrowException:
            raise Error(f"boxes={name!r}: the column holds {own[name].type}, not {wanted}.") from None
        if (box := _first_bad_box(boxes.flatten())) is not None:
            row = pc.list_parent_indices(boxes)[box].as_py()
            raise Error(
                f"boxes={name!r}: {redact(table.name_of(row))} has the box "
                f"{boxes.flatten()[box].as_py()}. Give {wanted}; for (x, y, width, height), add the corner."
            )
        edges = np.from_dlpack(boxes.flatten().flatten())
        if not is_result(own.column_names) and len(edges) and edges.max() <= 1 and (edges % 1).any():
            raise Error(
                f"boxes={name!r}: no box reaches past the first pixel, so they seem to be fractions, as "
                "YOLO's are. Give them in pixels, or name the dataset's YAML file as the source."
            )
        # A library may have dropped or mixed up the marks, which the shape of an earlier image then shows.
        is_stale = is_result(own.column_names) and not context.listing.has_own_pixels
        found = column_input(table, "image", context) if is_stale else None
        earlier = SharedPictures(found[1].files) if found else NoFiles(Entries.of([]))
        table = replace(table, inputs={**table.inputs, self._kind.name: earlier})
        carried = own.drop_columns(name) if own.num_columns > 1 else None
        return replace(table, columns=table.columns.append_column(name, boxes), carried=carried)


class NumberBoxLabels(Step):
    """`classes` gives ids to a table's own `box_labels`."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes

    def extend(self, spec: Spec) -> Spec:
        return replace(spec, has_inner_labels=True)

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        own = table.carried
        assert own is not None
        try:
            labels = columns.joined(own["box_labels"].cast(pa.list_(pa.string())))
        except pa.ArrowException:
            return table
        distinct = labels.values.unique().drop_null()
        ids = class_ids(
            composed(labels.flatten().unique().drop_null().to_pylist()), self._classes, table.source
        )
        numbers = columns.numbers([ids.get(name) for name in composed(distinct.to_pylist())])
        column = pa.ListArray.from_arrays(labels.offsets, numbers.take(pc.index_in(labels.values, distinct)))
        own = own.drop_columns([name for name in own.column_names if name == "box_label_ids"])
        column = pc.if_else(labels.is_valid(), column, None)
        return replace(table, carried=own.append_column("box_label_ids", column), classes=tuple(ids))


def _first_bad_box(boxes: pa.Array) -> int | None:
    lengths = boxes.value_lengths().fill_null(0).to_numpy()
    if (lengths != 4).any():
        return int((lengths != 4).argmax())
    left, top, right, bottom = edges = boxes.flatten().to_numpy(zero_copy_only=False).reshape(-1, 4).T
    is_sound = np.isfinite(edges).all(axis=0) & (left <= right) & (top <= bottom)
    return None if is_sound.all() else int(is_sound.argmin())


def _moved(frame: Frame, rows: Rows, field: pa.Field) -> pa.Array:
    boxes, samples = rows.listed(field.name), rows.samples
    counts = boxes.value_lengths().fill_null(0).to_numpy()
    corners = boxes.flatten().flatten().to_numpy().reshape(-1, 2, 2)  # two (x, y) a box
    is_planned = np.array([sample.plan is not NO_PLAN for sample in samples])
    if frame != Frame():
        view = _each_box([view_of(sample) for sample in samples], counts)
        corners = _in_picture(corners, frame, view, rows, counts, is_planned, field.name)
    valid = is_planned & boxes.is_valid().to_numpy(zero_copy_only=False)
    return box_column(in_result(corners, samples, counts), counts, valid)


def in_result(corners: np.ndarray, samples: list[Sample], counts: np.ndarray) -> np.ndarray:
    """Take boxes of two (x, y) from their pictures' pixels to the results'. Each sample has `counts`."""
    origin, scale, size, margin, flips = _each_box([view_of(sample) for sample in samples], counts)
    moved = ((corners - origin) * scale).clip(0, size)
    return np.where(flips, size - moved[:, ::-1], moved) + margin


def box_column(moved: np.ndarray, counts: np.ndarray, valid: np.ndarray) -> pa.Array:
    values = columns.numbers(moved[valid.repeat(counts)].ravel(), np.float32)
    starts = pa.py_buffer(columns.offsets(counts * valid, np.int32))
    children = [pa.FixedSizeListArray.from_arrays(values, 4)]
    return pa.Array.from_buffers(BOXES, len(counts), [columns.validity(valid), starts], children=children)


def _each_box(views: list[View], counts: np.ndarray) -> np.ndarray:
    """The five pairs of each box's view, as (5, boxes, 1, 2)."""
    return np.array(views, float).repeat(counts, axis=0).swapaxes(0, 1)[:, :, None]


def _in_picture(
    corners: np.ndarray,
    frame: Frame,
    new: np.ndarray,
    rows: Rows,
    counts: np.ndarray,
    is_planned: np.ndarray,
    name: str,
) -> np.ndarray:
    """Take boxes from an earlier result's pixels back to their picture's."""
    regions = earlier_regions(rows.table.columns.take([sample.index for sample in rows.samples]))
    sides = [sample.image.file_header.shape[-3:-1] for sample in rows.samples]
    origin, scale, size, margin, flips = _each_box(list(map(frame.view, sides, regions)), counts)
    corners = corners - margin
    corners = np.where(flips, size - corners[:, ::-1], corners) / scale + origin
    # A box at the edge of an earlier crop may have been cut there, which shows if more is seen now.
    end, slack = origin + size / scale, 1e-3 / scale
    picture = np.array(sides).repeat(counts, axis=0)[:, None, ::-1]
    is_cut = (corners <= origin + slack) & (new[0].clip(0) < origin - slack)
    is_cut |= (corners >= end - slack) & (np.minimum(new[0] + new[2] / new[1], picture) > end + slack)
    if (cut := np.flatnonzero(is_cut.any((1, 2)) & is_planned.repeat(counts))).size:
        sample = rows.samples[counts.cumsum().searchsorted(cut[0], "right")]
        raise Error(
            f"{redact(rows.table.name_of(sample.index))}: an earlier crop cut the boxes in its column "
            f"{name!r}, and this read shows more of the picture; pass the earlier options, {REREAD}."
        )
    return corners
