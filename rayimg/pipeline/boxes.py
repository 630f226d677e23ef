"""The step that moves a column of boxes with its pictures."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg import columns
from rayimg.errors import Error, redact
from rayimg.pipeline.assemble import Column, Rows
from rayimg.pipeline.plan import NO_PLAN
from rayimg.pipeline.samples import Sample, SampleTable
from rayimg.pipeline.steps import Context, Step
from rayimg.table.schema import BOXES

_LISTED = pa.large_list(pa.large_list(pa.float64()))


class MoveBoxes(Step):
    def __init__(self, name: str) -> None:
        self._name = name
        self.columns = (Column(pa.field(name, BOXES, metadata={"rayimg": "boxes"}), _moved),)

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        name, own = self._name, table.carried
        if own is None or name not in own.column_names:
            others = (
                f"only {', '.join(own.column_names)}" if own is not None else "so pass a table that has it"
            )
            raise Error(f"boxes={name!r}: {table.source} has no such column of its own, {others}.")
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
        carried = own.drop_columns(name) if own.num_columns > 1 else None
        return replace(table, columns=table.columns.append_column(name, boxes), carried=carried)


def _first_bad_box(boxes: pa.Array) -> int | None:
    lengths = boxes.value_lengths().fill_null(0).to_numpy()
    if (lengths != 4).any():
        return int((lengths != 4).argmax())
    left, top, right, bottom = edges = boxes.flatten().to_numpy(zero_copy_only=False).reshape(-1, 4).T
    is_sound = np.isfinite(edges).all(axis=0) & (left <= right) & (top <= bottom)
    return None if is_sound.all() else int(is_sound.argmin())


def _moved(rows: Rows, field: pa.Field) -> pa.Array:
    boxes = rows.listed(field.name)
    counts = boxes.value_lengths().fill_null(0).to_numpy()
    corners = boxes.flatten().flatten().to_numpy().reshape(-1, 2, 2)  # two (x, y) a box
    views = np.array([_view(sample) for sample in rows.samples]).repeat(counts, axis=0)
    origin, scale, size, margin, flips = (views[:, None, at : at + 2] for at in range(0, 10, 2))
    moved = ((corners - origin) * scale).clip(0, size)
    moved = np.where(flips, size - moved[:, ::-1], moved) + margin
    is_planned = np.array([sample.plan is not NO_PLAN for sample in rows.samples])
    valid = is_planned & boxes.is_valid().to_numpy(zero_copy_only=False)
    values = columns.numbers(moved[valid.repeat(counts)].ravel(), np.float32)
    starts = pa.py_buffer(columns.offsets(counts * valid, np.int32))
    children = [pa.FixedSizeListArray.from_arrays(values, 4)]
    return pa.Array.from_buffers(
        field.type, len(counts), [columns.validity(valid), starts], children=children
    )


def _view(sample: Sample) -> tuple[float, ...]:
    """As (x, y) pairs: the first corner shown, the scale, the result's size and margin, and the flip."""
    picture, placement = sample.image, sample.plan.placement
    height, width = (max(side, 1) for side in picture.header.shape[-3:-1])
    top, left, rows, columns = picture.window or (0, 0, height, width)
    across, down = width / columns, height / rows
    if placement is None:
        return left, top, across, down, width, height, 0, 0, 0, 0
    box, (step_down, step_across) = placement.box, placement.scale
    return (
        *(left + box.left / across, top + box.top / down),
        *(across / step_across, down / step_down),
        *placement.size[::-1],
        *placement.margin[::-1],
        *(placement.flip, False),
    )
