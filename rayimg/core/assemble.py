"""The assemble stage: a finished batch becomes Arrow columns, each by its own rule."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rayimg.core.plan import Meaning
from rayimg.core.products import Output, Product
from rayimg.core.samples import Sample, SampleTable
from rayimg.errors import describe
from rayimg.sources.listing.scenes import scene_path
from rayimg.table import columns
from rayimg.table.arrays import dtype_name


class Rows:
    """The samples of a batch that `on_error` keeps, with all that their columns are made from."""

    def __init__(
        self,
        table: SampleTable,
        batch: list[Sample],
        places: Sequence[int],
        outputs: Mapping[Product, Output],
    ) -> None:
        self.table, self.places, self.outputs = table, places, outputs
        self.samples = batch if len(places) == len(batch) else [batch[place] for place in places]

    def listed(self, name: str) -> pa.Array:
        """A column that was known before reading: the listing's, a step's or the user's own."""
        table = self.table
        source = (
            table.columns if table.carried is None or name in table.columns.schema.names else table.carried
        )
        first, last = self.samples[0].index, self.samples[-1].index
        column = source[name].slice(first, last - first + 1)
        if len(column) != len(self.samples) or self.has_split_files:
            column = column.take(columns.numbers([sample.index - first for sample in self.samples]))
        return columns.joined(column)

    @cached_property
    def has_split_files(self) -> bool:
        return any([sample.image.is_unnamed_scene for sample in self.samples])  # noqa: C419 - faster

    @cached_property
    def meanings(self) -> dict[str, pa.Array]:
        return _meanings([None if sample.fault else sample.plan.meaning for sample in self.samples])

    @cached_property
    def described(self) -> dict[str, pa.Array]:
        headers = [sample.image.file_header for sample in self.samples]
        return _described([(header.format, header.shape, header.dtype) for header in headers])

    def record_batch(self, wanted: Sequence[Column], schema: pa.Schema) -> pa.RecordBatch:
        return pa.RecordBatch.from_arrays(
            [column.make(self, column.field) for column in wanted], schema=schema
        )


class Column(NamedTuple):
    field: pa.Field
    make: Callable[[Rows, pa.Field], pa.Array]
    needs: Product | None = None


def made(name: str, kind: pa.DataType, product: Product) -> Column:
    return Column(pa.field(name, kind), partial(_made, product), product)


def _made(product: Product, rows: Rows, field: pa.Field) -> pa.Array:
    return rows.outputs[product].array(rows.places)


def listed(rows: Rows, field: pa.Field) -> pa.Array:
    return rows.listed(field.name)


def paths(rows: Rows, field: pa.Field) -> pa.Array:
    listed = rows.listed(field.name)
    if not rows.has_split_files:
        return listed
    pairs = zip(listed.to_pylist(), (sample.image for sample in rows.samples), strict=True)
    return columns.strings([scene_path(path, one.scene * one.is_unnamed_scene) for path, one in pairs])


def meaning(rows: Rows, field: pa.Field) -> pa.Array:
    return rows.meanings[field.name]


def described(rows: Rows, field: pa.Field) -> pa.Array:
    return rows.described[field.name]


def file_bytes(rows: Rows, field: pa.Field) -> pa.Array:
    return columns.numbers([sample.image.file_bytes for sample in rows.samples])


def errors(rows: Rows, field: pa.Field) -> pa.Array:
    reasons = [sample.fault and describe(sample.fault) for sample in rows.samples]
    return columns.strings(reasons) if any(reasons) else pa.nulls(len(reasons), field.type)


@columns.shared_when_alike
def _meanings(found: Sequence[Meaning | None]) -> dict[str, pa.Array]:
    values = np.array([np.nan if not one or one.nodata is None else one.nodata for one in found], np.float64)
    stated = columns.validity(np.array([bool(one and one.nodata is not None) for one in found]))
    return {
        "photometric": columns.strings([one and one.photometric for one in found]),
        "nodata": pa.Array.from_buffers(pa.float64(), len(found), [stated, pa.py_buffer(values)]),
    }


@columns.shared_when_alike
def _described(headers: Sequence[tuple[str, tuple[int, ...], np.dtype]]) -> dict[str, pa.Array]:
    formats, shapes, _ = zip(*headers, strict=True)
    sizes = {
        "width": [shape[-2] for shape in shapes],
        "height": [shape[-3] for shape in shapes],
        "depth": [shape[-4] if len(shape) > 3 else 1 for shape in shapes],
        "channels": [shape[-1] for shape in shapes],
    }
    arrays = {
        "format": columns.strings([name or None for name in formats]),
        "dtype": columns.strings([dtype_name(dtype) if name else None for name, _, dtype in headers]),
    }
    for name, values in sizes.items():  # a refused header may claim more than the column holds
        arrays[name] = columns.numbers([size if 0 < size < 1 << 31 else None for size in values], np.int32)
    return arrays
