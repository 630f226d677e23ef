"""This module takes any library's table as a source, and says which column has the pictures."""

from __future__ import annotations

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import Error
from rayimg.sources.names import image_suffix
from rayimg.sources.streams import all_batches
from rayimg.sources.tables.cells import is_decoded, is_embedded, is_text, takeable, without_views
from rayimg.table import columns

if TYPE_CHECKING:
    import ray.data

_USUAL_NAMES = ("path", "image", "img", "bytes", "file_name", "url")
_FORMAT_NAMES = ("jpg", "png", "webp")  # as img2dataset names its column
_OUR_TYPES = {"path": pa.string(), "label": pa.string(), "id": pa.int64(), "label_id": pa.int64()}


class SourceTable(NamedTuple):
    table: pa.Table
    is_part: bool = False  # of a larger table, as a Ray Dataset's block is
    order: np.ndarray | None = None  # the rows that are meant, after Hugging Face's shuffle, select or filter
    shown: str = "The table"


def is_ray_dataset(source: object) -> TypeGuard[ray.data.Dataset]:
    return hasattr(source, "map_batches") and hasattr(source, "to_pandas")


def as_table(source: Any, nested: Collection[str | None] = ()) -> SourceTable | None:
    """Give `source` as an Arrow table, if it is any library's table. `nested` names columns of lists."""
    if isinstance(source, SourceTable):
        return source
    if isinstance(source, pa.Table):
        return SourceTable(with_saved_marks(source, source.schema))
    if is_ray_dataset(source):
        raise Error("A Ray Dataset is a source for rayimg.load alone. Use that, or pass its .to_pandas().")
    if any(kind.__module__.startswith("datasets.") for kind in type(source).__mro__):
        return _from_huggingface(source)
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return SourceTable(_from_pandas(source, nested))
    if isinstance(source, pa.RecordBatchReader):
        return SourceTable(pa.Table.from_batches(list(all_batches(source)), source.schema))
    if isinstance(source, pa.RecordBatch) or (
        hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns")
    ):
        return SourceTable(pa.table(source))
    return None


def _from_huggingface(source: Any) -> SourceTable | None:
    if isinstance(source, dict):
        raise Error(
            f"A {type(source).__name__} has the splits {', '.join(map(str, source))}. "
            f"Pass one of them, such as dataset[{str(next(iter(source), 'train'))!r}]."
        )
    datasets = sys.modules["datasets"]
    if isinstance(source, datasets.IterableDataset):
        raise Error("A streaming dataset has no table. Pass its Parquet files, such as hf://datasets/…/data.")
    if not isinstance(source, datasets.Dataset):  # a column
        return None
    # The private `_indices` gives the rows after a shuffle or filter. The public way copies the pictures.
    indices = getattr(source, "_indices", None)
    table = source.data.table if hasattr(source, "_indices") else source.with_format("arrow")[:]
    order = None if indices is None else np.from_dlpack(indices.column(0).cast(pa.int64()).combine_chunks())
    return SourceTable(table.replace_schema_metadata(source.features.arrow_schema.metadata), order=order)


def _from_pandas(frame: Any, nested: Collection[str | None]) -> pa.Table:
    plain, own = frame.copy(deep=False), {}
    for place, (name, cells) in enumerate(frame.items()):
        if cells.dtype == object and (
            name == "path" or any(isinstance(one, os.PathLike) for one in cells[:64])
        ):
            plain.isetitem(place, cells.map(str, na_action="ignore"))
        elif cells.dtype == object and name in nested:
            plain.isetitem(place, cells.map(_as_lists))
        elif cells.dtype == object and any(
            isinstance(one, np.ndarray) and one.ndim > 1 for one in cells[:64]
        ):
            plain.isetitem(place, None)
            own[place] = _pixel_column(name, cells)
        elif cells.dtype == object and (large := _large_integers(cells)) is not None:
            plain.isetitem(place, None)
            own[place] = large
    try:
        table = pa.Table.from_pandas(plain, preserve_index=False).replace_schema_metadata()
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise Error(
            f"The frame does not fit Arrow ({error}). Drop that column, or give it one type."
        ) from None
    for place, column in own.items():
        table = table.set_column(place, table.column_names[place], column)
    return with_marks_of(frame, table)


def with_marks_of(frame: Any, table: pa.Table) -> pa.Table:
    """Put back the fields' marks, which pandas keeps in `attrs`."""
    return _with_marks(table, frame.attrs.get("rayimg"))


def with_saved_marks(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Put back the fields' marks, which pandas' `to_parquet` leaves in a file's `schema`."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):  # no metadata, or none of ours
        return _with_marks(table, json.loads(schema.metadata[b"PANDAS_ATTRS"])["rayimg"])
    return table


def _with_marks(table: pa.Table, marks: object) -> pa.Table:
    for place, field in enumerate(table.schema):
        if isinstance(marks, dict) and field.name in marks:
            table = table.set_column(place, field.with_metadata(marks[field.name]), table.column(place))
    return table


def _as_lists(cell: Any) -> Any:
    """Turn an array or tensor into lists, since Arrow takes no cell of two axes."""
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    return list(map(_as_lists, cell)) if isinstance(cell, list | tuple) else cell


def _large_integers(cells: Any) -> pa.Array | None:
    """Convert a column of Python's integers that int64 cannot hold, such as hashes."""
    from pandas.api.types import infer_dtype

    if infer_dtype(cells) not in ("integer", "integer-na"):
        return None
    values = [None if is_gap else int(one) for one, is_gap in zip(cells, cells.isna(), strict=True)]
    kind = integer_type([one for one in values if one is not None])
    return (
        columns.strings([one if one is None else str(one) for one in values])
        if kind == pa.string()
        else pa.array(values, kind)
    )


def integer_type(values: list[int]) -> pa.DataType:
    """Choose the type that holds these integers exactly. Past 64 bits that is text."""
    least, most = min(values, default=0), max(values, default=0)
    if least >= -(1 << 63) and most < 1 << 63:
        return pa.int64()
    return pa.uint64() if least >= 0 and most < 1 << 64 else pa.string()


def _pixel_column(name: str, cells: Any) -> pa.Array:
    """Store NumPy arrays as tensors, which Arrow would refuse for having more than one axis."""
    arrays = [one if isinstance(one, np.ndarray) else None for one in cells]
    present = [one for one in arrays if one is not None]
    dtypes = {one.dtype for one in present}
    if len(present) < cells.notna().sum() or len(dtypes) > 1 or present[0].dtype.kind not in "biuf":
        raise Error(f"The frame's column {name!r} must hold arrays of one type of number, or None.")
    kind = pa.from_numpy_dtype(native := present[0].dtype.newbyteorder("="))
    data = [None if one is None else one.astype(native, copy=False).ravel() for one in arrays]
    parts = [pa.array(data, pa.large_list(kind)), pa.array([getattr(one, "shape", None) for one in arrays])]
    return pa.StructArray.from_arrays(parts, ["data", "shape"], mask=parts[0].is_null())


def with_our_spelling(table: pa.Table, shown: str, keep: tuple[str | None, ...] = ()) -> pa.Table:
    """`Path` becomes `path`, and `Label` `label`, unless they are in `keep`."""
    present = table.column_names
    spelt = [
        ours if (ours := name.strip().lower()) in ("path", "label") and ours not in present else name
        for name in present
    ]
    spelt = [name if name in keep else ours for name, ours in zip(present, spelt, strict=True)]
    if repeated := [name for name, count in Counter(spelt).items() if count > 1]:
        raise Error(f"{shown} has more than one column named {repeated[0]!r}. Rename all but one.")
    return table.rename_columns(spelt).replace_schema_metadata(table.schema.metadata)


def picture_column(table: pa.Table, wanted: str | None, prefer_embedded: bool = False) -> str | None:
    """Give the column that holds the pictures, or None if there is none."""
    kinds = dict(zip(table.column_names, table.schema.types, strict=True))
    in_any_case = [name for usual in _USUAL_NAMES for name in kinds if name.lower() == usual]  # LAION has URL
    held = [
        name
        for name in (*_marked_as_images(table.schema), *_FORMAT_NAMES)
        if holds_pictures(table.schema, name)
    ]
    usable = [
        name
        for name in ([wanted] if wanted else [*_USUAL_NAMES[:4], *held, *_USUAL_NAMES[4:], *in_any_case])
        if name in kinds and (is_text(kinds[name]) or is_embedded(kinds[name]))
    ]
    if prefer_embedded:
        usable.sort(key=lambda name: not holds_pictures(table.schema, name))
    # A result that was read from bytes has a `path` column with nothing in it.
    usable.sort(key=lambda name: name == "path" and 0 < len(table) == table[name].null_count)
    return next(iter(usable), "path" if "path" in kinds and wanted in (None, "path") else None)


def _marked_as_images(schema: pa.Schema) -> list[str]:
    with suppress(AttributeError, KeyError, TypeError, ValueError):  # no metadata, or none of Hugging Face's
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return [
            name for name, one in features.items() if isinstance(one, dict) and one.get("_type") == "Image"
        ]
    return []


def first_if_present(wanted: Sequence[str], present: Sequence[str]) -> str | None:
    return wanted[0] if wanted and wanted[0] in present else None


def holds_pictures(schema: pa.Schema, name: str | None) -> bool:
    """Say whether the pictures are in the column itself. Bytes under the name `path` are names."""
    return name != "path" and name in schema.names and is_embedded(schema.field(name).type)


def no_picture_column(schema: pa.Schema, wanted: str | None) -> str:
    """Give the cause, to follow a table's name."""
    if wanted in schema.names:
        return (
            f"its column {wanted!r} holds {schema.field(wanted).type}, not paths, bytes or pixels. "
            "Name another with `column`"
        )
    lack = f"no column named {wanted!r}" if wanted else "no column named 'path' and none of pictures"
    return f"it has {lack}, only {', '.join(schema.names)}. Name the pictures' column with `column`"


def as_paths(column: pa.ChunkedArray, shown: str) -> pa.ChunkedArray:
    try:
        return column.cast(without_views(column.type)).cast(pa.string())
    except pa.ArrowException:
        raise Error(f"{shown} must hold text, not {column.type}. Rename it, or pass `column`.") from None


def set_aside(table: pa.Table, name: str) -> pa.Table:
    """Rename the column `name`, if there is one, to `source_<name>`."""
    free = name
    while free in table.column_names:
        free = f"source_{free}"
    return renamed(table, name, free)


def without_picture_labels(table: pa.Table, paired: str | None) -> pa.Table:
    """Rename `label` to `source_label` if it holds pictures, as it often does for segmentation."""
    if "label" not in table.column_names:
        return table
    label = table["label"]
    if paired == "label" and is_text(label.type):
        some = as_paths(label, "label").drop_null()[:64].to_pylist()
        are_pictures = any(re.search(image_suffix() + r"(?:$|\?|::)", name) for name in some)
    else:
        are_pictures = is_embedded(label.type) and (
            paired == "label" or label.type.num_fields or is_decoded(label.type)
        )
    return set_aside(table, "label") if are_pictures else table


def without_used_regions(table: pa.Table) -> pa.Table:
    """The pictures that an earlier read gave are cut already, so its `region` does not apply again."""
    return set_aside(table, "region") if "file_bytes" in table.column_names else table


def renamed(table: pa.Table, old: str, new: str) -> pa.Table:
    return table.rename_columns([new if name == old else name for name in table.column_names])


def standardise(table: pa.Table, by_kind: bool) -> pa.Table:
    """Give the table with `path`, `label`, `id` and `label_id` in our types.

    One that does not fit is set aside.

    With `by_kind` text is never taken for an id, nor a number for a path. Labels may be either.
    """
    table = takeable(table)
    for index, field in enumerate(table.schema):
        if (kind := _OUR_TYPES.get(field.name, field.type)) == field.type:
            continue
        column = table.column(index)
        if pa.types.is_floating(field.type):  # NaN is how a column of floats says that there is none
            column = pc.if_else(pc.is_nan(column), pa.nulls(1, field.type)[0], column)
            field = field.with_nullable(True)
        is_other = field.name != "label" and is_text(field.type) != is_text(kind)
        try:
            if by_kind and is_other and column.null_count < len(table):
                table = set_aside(table, field.name)
            else:
                table = table.set_column(index, field.with_type(kind), column.cast(kind))
        except pa.ArrowException:
            table = set_aside(table, field.name)
    return table


def take(table: pa.Table, rows: np.ndarray) -> pa.Table:
    return table if np.array_equal(rows, np.arange(len(table))) else table.take(columns.numbers(rows))
