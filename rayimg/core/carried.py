"""Carrying a source table's own columns into the result. Bulky ones are read beside the pictures."""

import json
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from rayimg.core import assemble
from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import FilePicture, Picture
from rayimg.core.plan import Planner
from rayimg.core.samples import Files, Input, InputType, Sample, SampleTable
from rayimg.core.spec import Spec
from rayimg.credentials import column_without_passwords
from rayimg.errors import BadFile, reworded
from rayimg.formats.file import PixelFile
from rayimg.sources.entries import Entries
from rayimg.sources.listing.listing import Listing, Traits
from rayimg.sources.listing.parts import cell_places
from rayimg.sources.tables.cells import Cells, without_views
from rayimg.sources.tables.rows import RowLoader
from rayimg.table import columns
from rayimg.table.grids import GRID_COLUMNS, channels_last, is_plain, resized_to
from rayimg.table.pandas_note import any_would_round, marked_as_large
from rayimg.table.schema import is_result, own_name


def carry(table: SampleTable, spec: Spec, listing: Listing) -> tuple[SampleTable, Spec]:
    """The table and spec with the columns that are the user's own, each under its name in the result."""
    own, ours = table.carried, spec.schema
    if own is None:
        return table, spec
    inputs, small = dict(table.inputs), {}
    for field, column in zip(own.schema, own.columns, strict=True):
        bulky = listing.bulky.get(field.name)
        field = bulky.field.with_name(field.name) if bulky else field
        if listing.traits is None:
            traits = Traits(column.null_count == len(column), any_would_round(column))
        else:
            traits = listing.traits.get(field.name, Traits())
        if (name := own_name(field, traits.is_empty, ours, own.column_names)) is None:
            continue
        if bulky:
            cell = _Cell(name)
            inputs[cell.name] = _Cells(bulky_cells(own, field.name, listing))
            field = field.with_name(name).with_type(without_views(field.type)).with_nullable(True)
            spec = spec.adding(assemble.Column(field, cell.column), input_type=cell)
        else:
            small[name] = column_without_passwords(column)
            field = marked_as_large(field) if traits.would_round else field
            spec = spec.adding(assemble.Column(field.with_name(name), assemble.listed))
    carried = pa.Table.from_arrays(list(small.values()), list(small)) if small else None
    return replace(table, inputs=inputs, carried=carried), spec


def bulky_cells(carried: pa.Table, name: str, listing: Listing) -> Entries:
    return listing.bulky[name].cells.take(cell_places(carried, name))


class _Cells(Input[pa.Array | BadFile]):
    def open(self, reader: HeaderReader) -> Generator[list[pa.Array | BadFile]]:
        with closing(RowLoader(self.files, reader.storage, Cells.slices).windows()) as windows:
            yield from (cells for _, cells in windows)


class _Cell(InputType[pa.Array | BadFile]):
    """One value of a bulky column."""

    def __init__(self, column: str) -> None:
        self.name, self.only_for = f"column {column}", column

    def join(self, sample: Sample, cell: pa.Array | BadFile, planner: Planner) -> pa.Array:
        if isinstance(cell, BadFile):
            raise reworded(cell, f"its column {self.only_for!r} is lost, since {cell}")
        sample.image.held_bytes += cell.nbytes  # so that it counts towards the batch's size
        return cell

    def kept_if_bad(self, cell: pa.Array | BadFile) -> pa.Array | None:
        return None if isinstance(cell, BadFile) else cell

    def column(self, rows: assemble.Rows, field: pa.Field) -> pa.Array:
        cells = [sample.others[self.name] or pa.nulls(1, field.type) for sample in rows.samples]
        cells = [cell if cell.type == field.type else cell.cast(field.type) for cell in cells]
        return column_without_passwords(pa.concat_arrays(cells))


# The meanings that an array's shape does not show, each with the channels that it has.
_UNUSUAL = {"inverted": 1, "inverted+alpha": 2, "indexed": 1, "bands": 0, "bands+alpha": 0}


def image_input(listing: Listing) -> Files:
    """An earlier result's columns say what its pixels mean, and which of their axes are the grid."""
    own = listing.carried
    if not listing.has_own_pixels or own is None or not is_result(own.column_names):
        return Files(listing.files)
    stated = own.select([name for name in (*GRID_COLUMNS, *_STATED) if name in own.column_names])
    kinds = dict(zip(stated.column_names, stated.schema.types, strict=True))
    has_meanings = all(kinds.get(name) in allowed for name, allowed in _STATED.items())
    is_usual = not has_meanings or (
        stated["nodata"].null_count == len(own)
        and _UNUSUAL.keys().isdisjoint(stated["photometric"].unique().to_pylist())
    )
    return _Described(listing.files, stated, is_usual, json.loads(listing.grid or "{}"))


_STATED = {
    "photometric": (pa.string(), pa.large_string(), pa.string_view()),
    "nodata": (pa.float64(), pa.null()),
}


@dataclass(frozen=True)
class _Described(Files):
    stated: pa.Table
    is_usual: bool  # the values of every row mean what their shape suggests
    grid: dict[str, Any]

    def take(self, indices: np.ndarray) -> Self:
        return replace(self, files=self.files.take(indices), stated=columns.take(self.stated, indices))

    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        start = 0
        with closing(reader.pictures(self.files)) as chunks:
            for chunk in chunks:
                if not (self.is_usual and all(is_plain(one.header.shape) for one in chunk)):
                    for picture, row in zip(
                        chunk, self.stated.slice(start, len(chunk)).to_pylist(), strict=True
                    ):
                        _put_channels_last(picture, row, self.grid)
                        if not self.is_usual:
                            _describe(picture, row["photometric"], row["nodata"])
                start += len(chunk)
                yield chunk


def _put_channels_last(picture: Picture, row: dict[str, Any], grid: dict[str, Any]) -> None:
    if not isinstance(picture, FilePicture) or picture.header.format != "array":
        return
    # A scan has let go of the pixels, so only their shape is turned.
    array = (
        picture.file.array
        if isinstance(picture.file, PixelFile)
        else np.broadcast_to(0, picture.header.shape)
    )
    size = resized_to(grid, row.get("height"), row.get("width"))
    turned = channels_last(array, tuple(map(row.get, GRID_COLUMNS)), size, False)
    if turned.shape != picture.header.shape:
        picture.header = replace(picture.header, shape=turned.shape, photometric="")
        if isinstance(picture.file, PixelFile):
            picture.file = PixelFile(turned)


def _describe(picture: Picture, meaning: str, nodata: float | None) -> None:
    header = picture.header
    if isinstance(picture, FilePicture) and not header.medical:
        fits = _UNUSUAL.get(meaning) in (0, header.shape[-1])
        picture.header = replace(
            header,
            photometric=meaning if fits else header.photometric,
            nodata=header.nodata if nodata is None else nodata,
        )
