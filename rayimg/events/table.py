"""`load` makes slices the rows of a Ray Dataset."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from rayimg.checks import whole_number
from rayimg.errors import Error
from rayimg.events import slicers
from rayimg.events.codec import is_tensor
from rayimg.events.recording_file import SensorSize
from rayimg.events.sliced import Planned, SlicedDataset, as_paths, labelled
from rayimg.events.streams import STREAMS
from rayimg.table.image import IMAGE, image_column

if TYPE_CHECKING:
    import ray.data

Path = str | os.PathLike[str]

_BATCH_BYTES = 1 << 25
_TASK_BYTES = 1 << 28
_FEWEST_TASKS = 16
# Kept for every stream that the transform leaves alone, since a later recording may have more than the first.
_STREAM_COLUMNS = {
    "imu": ("ts", "acc", "angV", "rotQ", "mag"),
    "images": ("ts", "frames"),
    "poses": ("ts", "position", "orientation"),
}


def load(
    paths: Path | Sequence[Path],
    slicer: Any,
    transform: Callable[[Any], Any] | None = None,
    metadata_path: Path | None = None,
    *,
    actors: int | None = None,
    label_levels: int | None = None,
    classes: Sequence[str] | None = None,
    sensor_size: SensorSize | None = None,
    topics: Mapping[str, str | int | None] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> ray.data.Dataset:
    """Make a Ray Dataset with a row per slice: `path`, `slice`, `start`, `end` and each array.

    Recordings are converted and planned here, as by `SlicedDataset`, and the first slice is cut to learn
    the columns; Ray's workers cut and transform the slices when the Dataset runs. A worker that cannot see
    `metadata_path` converts its own copy from the recording. With `label_levels`, the rows also have
    `label` and `label_id`, and the Dataset has `.classes`.

    >>> dataset = rayimg.events.load(["walk"], rayimg.events.SliceByTime(200_000))
    >>> dataset.take(1)[0]["imu_acc"].shape
    (200, 3)

    Arrays are named like `events_t`, `imu_acc` and `images_frames`, and are null where never recorded. Once a
    transform has made the events one array, that is `events`. If it gives a dict, its keys name the columns,
    and any other value is `data`. Every slice must have the parts that the first has.
    """
    from rayimg.ray import dataset as engine

    if (listed := as_paths(paths)) is None:
        raise Error("events.load takes paths or URLs; for a dataset of arrays, use events.SlicedDataset")
    if actors is not None:
        actors = whole_number("actors", actors)
    found = labelled(listed, label_levels, classes, storage_options)
    sliced = SlicedDataset(
        found.paths if found else listed,
        slicer,
        transform,
        metadata_path,
        sensor_size=sensor_size,
        topics=topics,
        storage_options=storage_options,
    )
    if not len(sliced):
        raise Error(f"{slicer!r} gives no slices of these recordings; give it at least one window")
    cells = _cells(*sliced[0])
    schema = _schema(cells, is_labelled=found is not None)
    row_bytes = max(_weight(cells), 1 << 16)
    step = max(1, min(_TASK_BYTES // row_bytes, -(-len(sliced) // _FEWEST_TASKS)))
    tasks = []
    for number, planned in enumerate(sliced._recordings):
        label = found.labels[number] if found else None
        labels = {"label": label, "label_id": found.ids[number]} if found and label else {}
        for first in range(0, len(planned), step):
            part = Planned(planned.holder, slicer, planned.plan[first : first + step])
            name = f"{planned.holder.name}, slices {first} to {first + len(part) - 1}"
            run = _SliceTask(part, first, transform, schema, labels)
            tasks.append(engine.Task(run, rows=len(part), nbytes=len(part) * row_bytes, name=name))
    engine.connect()
    dataset = engine.dataset(tasks, schema, name="Events", actors=actors)
    if found:
        vars(dataset)["classes"] = found.classes
    return dataset


@dataclass(frozen=True)
class _SliceTask:
    """A shard's work: some consecutive slices of one recording."""

    planned: Planned
    first: int
    transform: Callable[[Any], Any] | None
    schema: pa.Schema
    labels: Mapping[str, object]

    def __call__(self) -> Iterator[pa.RecordBatch]:
        rows, weight = [], 0
        for index in range(len(self.planned)):
            rows.append(self._row(index))
            weight += _weight(rows[-1])
            if weight >= _BATCH_BYTES or index == len(self.planned) - 1:
                yield self._batch(rows)
                rows, weight = [], 0

    def _row(self, index: int) -> dict[str, Any]:
        name, number = self.planned.holder.name, self.first + index
        data, target = self.planned.cut(index)
        cells = _cells(data if self.transform is None else self.transform(data), target)
        for column, cell in cells.items():
            if cell is not None and (
                column not in self.schema.names or _type_of(cell) != self.schema.field(column).type
            ):
                raise Error(
                    f"{name}: slice {number} has a column {column!r} that the first slice lacks, or holds as "
                    "another type; have the transform give every slice the same parts"
                )
        start, end = self.planned.plan[index][:2] if slicers.is_ours(self.planned.slicer) else (None, None)
        return {"path": name, "slice": number, "start": start, "end": end, **self.labels, **cells}

    def _batch(self, rows: list[dict[str, Any]]) -> pa.RecordBatch:

        columns = []
        for field in self.schema:
            cells = [row.get(field.name) for row in rows]
            columns.append(image_column(cells) if field.type == IMAGE else pa.array(cells, field.type))
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)


def _cells(data: Any, target: Any) -> dict[str, Any]:
    """Turn a slice into columns. A dict's keys name them; a triple is taken for (events, imu, images)."""
    if isinstance(data, Mapping):
        parts = dict(data)
    elif isinstance(data, tuple | list) and len(data) == 3:
        parts = dict(zip(STREAMS, data, strict=False))
    else:
        parts = {"data": data}
    parts.setdefault("poses", target)
    cells: dict[str, Any] = {}
    for name, part in parts.items():
        if name in _STREAM_COLUMNS and (part is None or (isinstance(part, Mapping) and "ts" in part)):
            part = dict.fromkeys(_STREAM_COLUMNS[name]) | dict(part or {})
        for column, cell in _flatten(str(name), part):
            if column in cells or column in ("path", "slice", "start", "end"):
                raise Error(f"there is a column {column!r} already; have the transform use another name")
            cells[column] = cell
    return cells


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if is_tensor(value):
        value = value.detach().cpu().numpy()
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {field: value[field] for field in value.dtype.names}
    if isinstance(value, Mapping | tuple | list):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flatten(f"{name}_{key}", part)
        return
    if isinstance(value, np.generic | np.ndarray) and not value.ndim:
        value = value.item()
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    if not (is_numeric or value is None or isinstance(value, bool | int | float | str)):
        raise Error(
            f"column {name!r} cannot hold a {type(value).__name__}; "
            "have the transform give numeric arrays, numbers or text"
        )
    yield name, value


def _type_of(cell: Any) -> pa.DataType:
    types = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
    return next((arrow for python, arrow in types.items() if isinstance(cell, python)), IMAGE)


def _schema(cells: dict[str, Any], is_labelled: bool) -> pa.Schema:
    places = [("path", pa.string()), ("slice", pa.int64()), ("start", pa.int64()), ("end", pa.int64())]
    if is_labelled:
        places += [("label", pa.string()), ("label_id", pa.int64())]
    for name in cells.keys() & dict(places):
        raise Error(f"there is a column {name!r} already; have the transform use another name")
    return pa.schema(places + [(name, _type_of(cell)) for name, cell in cells.items()])


def _weight(cells: dict[str, Any]) -> int:
    return sum(getattr(cell, "nbytes", 8) for cell in cells.values())
