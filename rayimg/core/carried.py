"""Carrying a source table's own columns into the result. Bulky ones are read beside the pictures."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from rayimg.core import assemble
from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import Picture, StandIn, Unreadable
from rayimg.core.plan import NO_PLAN, Plan, Planner
from rayimg.core.samples import Files, Pairing, Sample, SampleTable
from rayimg.core.spec import Spec
from rayimg.credentials import column_without_passwords
from rayimg.errors import BadFile, reworded, warn
from rayimg.sources.entries import Entries
from rayimg.sources.listing.listing import Listing
from rayimg.sources.tables.cells import Cells, is_embedded, without_views
from rayimg.sources.tables.rows import RowLoader
from rayimg.table import columns
from rayimg.table.pandas_note import marked_if_large
from rayimg.table.schema import own_name


def carry(table: SampleTable, spec: Spec, listing: Listing) -> tuple[SampleTable, Spec]:
    """The table and spec with the columns that are the user's own, each under its name in the result."""
    own, ours = table.carried, spec.schema
    if own is None:
        return table, spec
    added, pairings, inputs, small = [], list(spec.pairings), dict(table.inputs), {}
    for field, column in zip(own.schema, own.columns, strict=True):
        bulky = listing.bulky.get(field.name)
        field = bulky.field.with_name(field.name) if bulky else field
        if (name := own_name(field, column.null_count == len(column), ours, own.column_names)) is None:
            continue
        if name == "mask" and is_embedded(field.type) and _moves_pixels(spec):
            warn(
                "The column `mask` is carried as it is, not resized or cropped. "
                'To move it with its picture, pass masks="mask".'
            )
        if bulky:
            pairings.append(pairing := _ValuePairing(name))
            inputs[pairing.name] = _Values(bulky_cells(own, field.name, listing))
            field = field.with_name(name).with_type(without_views(field.type)).with_nullable(True)
            added.append(assemble.Column(field, partial(_column, pairing.name)))
        else:
            small[name] = column_without_passwords(column)
            added.append(assemble.Column(marked_if_large(field.with_name(name), column), assemble.listed))
    carried = pa.Table.from_arrays(list(small.values()), list(small)) if small else None
    spec = replace(spec, columns=(*spec.columns, *added), pairings=tuple(pairings))
    return replace(table, inputs=inputs, carried=carried), spec


def _moves_pixels(spec: Spec) -> bool:
    plan = spec.plan
    return plan.has_pixels and bool(
        plan.size or plan.orient or plan.resample or "region" in spec.schema.names
    )


def bulky_cells(carried: pa.Table, name: str, listing: Listing) -> Entries:
    places = np.from_dlpack(columns.joined(carried[name])) if len(carried) else np.empty(0, np.int64)
    return listing.bulky[name].cells.take(places)


class _Value(StandIn):
    """The input that is one cell."""

    __slots__ = ("cell",)

    def __init__(self, cell: pa.Array) -> None:
        super().__init__(cell.nbytes)
        self.cell = cell


class _Values(Files):
    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        with closing(RowLoader(self.files, reader.storage, Cells.slices).windows()) as windows:
            for _, cells in windows:
                yield [Unreadable(cell) if isinstance(cell, BadFile) else _Value(cell) for cell in cells]


class _ValuePairing(Pairing):
    def __init__(self, column: str) -> None:
        self.name, self.only_for = f"column {column}", column

    def plan(self, sample: Sample, picture: Picture, planner: Planner) -> Plan:
        if picture.fault:
            raise reworded(picture.fault, f"its column {self.only_for!r} is lost, since {picture.fault}")
        sample.image.held_bytes += picture.held_bytes  # so that it counts towards the batch's size
        return NO_PLAN


def _column(name: str, rows: assemble.Rows, field: pa.Field) -> pa.Array:
    values, null = [sample.others[name].image for sample in rows.samples], pa.nulls(1, field.type)
    cells = [value.cell if isinstance(value, _Value) else null for value in values]
    cells = [cell if cell.type == field.type else cell.cast(field.type) for cell in cells]
    return column_without_passwords(pa.concat_arrays(cells))
