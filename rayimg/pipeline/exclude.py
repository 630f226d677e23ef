"""The step that leaves out the rows that an earlier run has done."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg import columns
from rayimg.errors import Error, warn
from rayimg.options import Options
from rayimg.pipeline.regions import edges_of
from rayimg.pipeline.samples import SampleTable
from rayimg.pipeline.steps import Context, Step
from rayimg.sources.bulk import as_listed
from rayimg.sources.entries import as_mask
from rayimg.sources.outputs import read_outputs
from rayimg.sources.storage import Storage

_FORMS = "a list of paths, a table with `path`, or a Parquet file or folder"


class Exclude(Step):
    """With `tiles` it follows the cutting, so it leaves out regions as well as whole files."""

    def __init__(self, options: Options) -> None:
        self._options = options

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        excluded = excluded_rows(self._options).tables
        paths, root = table.columns["path"], context.listing.root
        if paths.null_count and excluded:
            warn(
                f"`exclude` goes by path, so it cannot leave out the {paths.null_count:,} rows with none. "
                "Give the table a column `path` of names that differ."
            )
        whole: list[pa.Array] = []
        tiles: list[pa.Array] = []
        for done in excluded:
            spellings = [given := _text(done["path"]), as_listed(given, root)]
            if "source_path" in done.column_names:  # read back from a pack, which keeps the original's path
                is_packed = pc.match_substring_regex(given, r"#\d+$")
                spellings.append(pc.if_else(is_packed, _text(done["source_path"]), given))
            edges = _edges(done["region"]) if "region" in done.column_names else None
            for spelt in spellings:
                if spelt is not given and spelt.equals(given):
                    continue
                if edges is None:
                    whole.append(spelt)
                    continue
                whole.append(spelt.take(columns.numbers(np.flatnonzero(~edges.any(1)))))  # bad files
                tiles.append(_tile_keys(spelt, edges))
        is_done = _is_among(paths, whole)
        if tiles and "region" in table.columns.column_names:
            is_done |= _is_among(_tile_keys(columns.joined(paths), _edges(table.columns["region"])), tiles)
        return table.take(np.flatnonzero(~is_done)) if is_done.any() else table


class ExcludedRows(NamedTuple):
    tables: list[pa.Table]


def excluded_rows(options: Options) -> ExcludedRows:
    """What `exclude` names, read once. The result may stand in for it."""
    given, wanted = options.exclude, ["path", "region"] if options.tiles else ["path"]
    if isinstance(given, ExcludedRows):
        return given
    if isinstance(given, str | os.PathLike):
        tables = read_outputs(os.fsdecode(given), wanted, Storage(options.storage_options))
    else:
        tables = _as_tables(given, [*wanted, "source_path"])
    return ExcludedRows([table for table in tables if len(table)])


def _as_tables(given: Any, wanted: list[str]) -> list[pa.Table]:
    """Only the wanted columns are converted, since the others may be pixels."""
    if isinstance(given, pa.Array | pa.ChunkedArray):
        return [pa.Table.from_arrays([given], ["path"])]
    if isinstance(given, pa.RecordBatchReader):
        return [table for batch in given for table in _as_tables(batch, wanted)]
    if hasattr(given, "map_batches") and hasattr(given, "iter_batches"):  # a Ray Dataset
        present = given.columns()
        narrow = given.select_columns(_present(wanted, present)) if present else given
        return list(narrow.iter_batches(batch_size=None, batch_format="pyarrow"))
    if hasattr(given, "with_format"):  # a Hugging Face Dataset
        return [given.select_columns(_present(wanted, given.column_names)).with_format("arrow")[:]]
    if isinstance(given, pa.Table | pa.RecordBatch):
        return [pa.table(given.select(_present(wanted, given.column_names)))]
    if hasattr(given, "columns"):  # a frame
        frame = given[_present(wanted, list(given.columns))]
        if hasattr(frame, "iloc"):
            frame = frame.assign(path=frame["path"].map(str, na_action="ignore"))
        return [pa.table(frame)]
    if not isinstance(given, Iterable) or isinstance(given, bytes | dict):
        raise Error(f"exclude must be {_FORMS}, not a {type(given).__name__}.")
    paths = list(given)
    if kinds := set(map(type, paths)) - {str, type(None)}:
        if wrong := [kind.__name__ for kind in kinds if not issubclass(kind, str | os.PathLike)]:
            raise Error(f"exclude must be {_FORMS}, not a list of {wrong[0]}.")
        paths = [path and os.fsdecode(path) for path in paths]
    return [pa.Table.from_arrays([columns.strings(paths)], ["path"])]


def _present(wanted: list[str], present: list[str]) -> list[str]:
    if "path" not in present:
        raise Error(f"exclude: the table has no column named 'path', only {', '.join(map(str, present))}.")
    return [name for name in wanted if name in present]


def _text(column: pa.ChunkedArray) -> pa.Array:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if kind not in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        raise Error(f"exclude: its paths must be text, not {column.type}.")
    return columns.joined(column.cast(pa.string()))


def _edges(regions: pa.ChunkedArray) -> np.ndarray:
    try:
        return edges_of(regions)
    except pa.ArrowException:
        raise Error(f"exclude: its column 'region' holds {regions.type}, not four numbers a row.") from None


def _tile_keys(paths: pa.Array, edges: np.ndarray) -> pa.Array:
    """Each path with its region's bytes."""
    packed = pa.Array.from_buffers(pa.binary(32), len(edges), [None, pa.py_buffer(edges)])
    nothing = columns.binaries([b""])[0]
    return pc.binary_join_element_wise(paths.cast(pa.large_binary()), packed.cast(pa.large_binary()), nothing)


def _is_among(values: pa.Array | pa.ChunkedArray, parts: list[pa.Array]) -> np.ndarray:
    if not parts:
        return np.zeros(len(values), bool)
    return as_mask(pc.is_in(values, pa.chunked_array(parts), skip_nulls=True))
