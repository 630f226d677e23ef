"""The step that leaves out the rows that an earlier run has done."""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.core.samples import Files, SampleTable
from rayimg.core.scenes import split
from rayimg.core.steps import Context, Step
from rayimg.credentials import column_without_secrets
from rayimg.errors import Error, redact
from rayimg.features.exclude.checkpoint import PACKS, read_outputs
from rayimg.features.exclude.repeats import Row, done_among, is_comparable, those_of
from rayimg.options import Options
from rayimg.sources.listing.path_lists import as_listed
from rayimg.sources.listing.scenes import MARK
from rayimg.sources.storage.storage import Storage
from rayimg.sources.streams import all_batches
from rayimg.table import columns
from rayimg.table.columns import as_mask, edges_of

_FORMS = "a list of paths, a table with `path`, or a Parquet file, a tar or a folder of them"


class LeaveOut(Step):
    """With `tiles` it follows the cutting, so it leaves out regions as well as whole files."""

    counts_rows = drops_rows = True

    def __init__(self, options: Options, lookup: "_Lookup | None" = None) -> None:
        self._options, self._lookup = options, lookup

    def for_parts(self, context: Context) -> Step:
        own = context.listing.carried.schema if context.listing.carried is not None else ()
        compared = [field.name for field in own if is_comparable(field.type)]
        compared = [name for name in compared if name not in context.listing.bulky]
        rows = excluded_rows(self._options, ["id", "label", *compared] if compared else [])
        return LeaveOut(self._options.changed(exclude=None), _Lookup(rows, context.listing.root))

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        is_tiled = "region" in table.columns.column_names
        paths = column_without_secrets(columns.joined(table.columns["path"]))
        keys = _tile_keys(paths, _edges(table.columns["region"])) if is_tiled else paths
        own = _own_columns(table, context)
        compared = [name for name, column in own.items() if is_comparable(column.type)]
        compared = [name for name in compared if name not in context.listing.bulky]

        def read(others: Sequence[str]) -> _Done:
            rows = self._lookup.near(paths) if self._lookup else excluded_rows(self._options, others)
            return _sorted_out(rows, paths, is_tiled, context.listing.root)

        # Files are read again if their other columns turn out to be needed. A stream could not be.
        is_stored = isinstance(self._options.exclude, str | os.PathLike)
        done = read([] if is_stored else ["id", *compared])
        if not is_tiled and type(table.inputs["image"]) is Files:  # names do not show every file of scenes
            begun = [_files_of(one.filter(pc.match_substring(one, MARK))) for one, _ in done.results]
            if len(longer := split(table, np.flatnonzero(_is_among(paths, begun)), context)) > len(table):
                return self.apply(longer, context)
        _check_all_tiles_done(paths, done.uncut)
        is_done, has_repeats = _matches(keys, [done_keys for done_keys, _ in done.results])
        # A streamed source with no columns of its own has no path twice.
        is_part = context.is_part and not (self._lookup and not compared[1:])
        if has_repeats or (is_part and is_done.any()):  # a block's repeats may lie in other blocks
            if is_stored:
                done = read(["id", *compared])
            is_done[_repeats_left(table, keys, is_done, done.results, own, compared, is_part)] = False
        is_done |= _is_among(paths, done.whole + done.uncut) | _is_among(_files_of(paths), done.whole)
        return table.take(np.flatnonzero(~is_done)) if is_done.any() else table


def _files_of(paths: pa.Array) -> pa.Array:
    has_scenes = pc.any(pc.match_substring(paths, MARK)).as_py()
    return pc.replace_substring_regex(paths, MARK + r"\d+$", "") if has_scenes else paths


class _Done(NamedTuple):
    whole: list[pa.Array]  # paths whose rows all go
    uncut: list[pa.Array]  # the paths of a job of tiles whose results lack `region`
    results: list[tuple[pa.Array, pa.Table]]  # with their keys


def _sorted_out(excluded: "ExcludedRows", paths: pa.Array, is_tiled: bool, root: str | None) -> _Done:
    done = _Done([], [], [])
    for rows, spelt in zip(excluded.tables, _done_paths(excluded.tables, paths, root), strict=True):
        if paths.null_count and not excluded.is_list and rows["path"].null_count:
            raise Error(
                f"`exclude` goes by path, so it cannot tell which of the {paths.null_count:,} rows with "
                "none are done. Give the source a column `path` of names that differ."
            )
        if excluded.is_list:
            done.whole.append(spelt)
        elif not is_tiled:
            done.results.append((spelt, rows))
        elif "region" not in rows.column_names:
            done.uncut.append(spelt)
        else:
            edges = _edges(rows["region"])
            done.whole.append(spelt.take(columns.numbers(np.flatnonzero(~edges.any(1)))))  # bad files
            done.results.append((_tile_keys(spelt, edges), rows))
    return done


def _matches(keys: pa.Array, parts: list[pa.Array]) -> tuple[np.ndarray, bool]:
    """Which keys are among `parts`, and whether any two of those are equal."""
    if not parts:
        return np.zeros(len(keys), bool), False
    places = pc.index_in(keys, pa.chunked_array(parts), skip_nulls=True)
    found = places.drop_null()
    return as_mask(places.is_valid()), len(found) > 1 and np.bincount(np.from_dlpack(found)).max() > 1


def _done_paths(tables: list[pa.Table], paths: pa.Array, root: str | None) -> list[pa.Array]:
    """Each row's path, in whichever of its spellings is among `paths`."""
    given = [_text(table["path"]) for table in tables]
    others = [_other_spelling(table, some, root) for table, some in zip(tables, given, strict=True)]
    best = list(map(column_without_secrets, given))
    odd = [at for at, other in enumerate(others) if other is not given[at] and not other.equals(given[at])]
    if odd:  # all at once, since each look-up hashes all of `paths`
        is_listed, start = columns.joined(pc.is_in(pa.chunked_array([best[at] for at in odd]), paths)), 0
        for at in odd:
            flags, start = is_listed.slice(start, len(best[at])), start + len(best[at])
            best[at] = pc.if_else(flags, best[at], column_without_secrets(others[at]))
    return best


def _other_spelling(table: pa.Table, given: pa.Array, root: str | None) -> pa.Array:
    listed = as_listed(given, root)
    if "source_path" not in table.column_names:
        return listed
    # A row that was read back from a pack keeps the original's path.
    is_packed = pc.match_substring_regex(given, r"(?i)\.(?:parquet|pq|arrows?|feather|ipc)(?:\?.*)?#\d+$")
    return pc.if_else(is_packed, pc.coalesce(_text(table["source_path"]), listed), listed)


def _check_all_tiles_done(paths: pa.Array, uncut: list[pa.Array]) -> None:
    if not uncut:
        return
    done, tiles = (pc.value_counts(pa.chunked_array(part)).flatten() for part in (uncut, [paths]))
    is_partly_done = pc.less(done[1], tiles[1].take(pc.index_in(done[0], tiles[0])))
    if is_partly_done.true_count:
        raise Error(
            f"exclude has no column 'region', so it does not say which tiles of "
            f"{redact(done[0].filter(is_partly_done)[0].as_py())} are done. Keep that column in the job's "
            "output, or pass a list of paths to leave out whole pictures."
        )


def _own_columns(table: SampleTable, context: Context) -> dict[str, pa.ChunkedArray]:
    """What may tell rows with one path apart. Columns that the job works out afresh cannot."""
    own = {"label": table.columns["label"]}
    if table.carried is not None:
        fresh = set(context.spec.schema.names) - {"boxes"}
        own |= {name: table.carried[name] for name in table.carried.column_names if name not in fresh}
    return own


def _repeats_left(
    table: SampleTable,
    keys: pa.Array,
    is_done: np.ndarray,
    results: list[tuple[pa.Array, pa.Table]],
    own: dict[str, pa.ChunkedArray],
    compared: list[str],
    is_part: bool,
) -> list[int]:
    """The rows that are still to do, though another with their key is done."""
    counts = pc.value_counts(keys).flatten()
    repeated = counts[0].filter(pc.greater(counts[1], columns.numbers([0 if is_part else 1])[0]))
    places = np.flatnonzero(is_done & _is_among(keys, [repeated]))
    listed = pa.table({"id": table.columns["id"], **own})
    rows: dict[object, list[tuple[int, Row]]] = defaultdict(list)
    for key, place, row in _rows(keys, listed, places):
        rows[key].append((place, row))
    done: dict[object, list[Row]] = defaultdict(list)
    all_keys = pa.chunked_array([done_keys for done_keys, _ in results])
    starts = np.cumsum([0, *(len(result) for _, result in results)])
    is_repeated = _is_among(all_keys, [repeated])
    for start, (done_keys, result) in zip(starts, results, strict=False):
        narrow = result.select([name for name in ("path", "id", *compared) if name in result.column_names])
        for key, _, row in _rows(done_keys, narrow, np.flatnonzero(is_repeated[start : start + len(result)])):
            done[key].append(row)
    left = []
    for key, some in rows.items():
        own_rows = [row for _, row in some]
        mine = those_of(own_rows, done[key], compared) if is_part else done[key]
        found = done_among(own_rows, mine, compared)
        if found is None:
            raise Error(
                f"{len(some):,} rows share the path {redact(table.name_of(some[0][0]))}, and exclude does "
                "not say which are done. Keep `id` and the source's own columns unchanged in the job's "
                "output, or pass a list of paths to leave out all of them."
            )
        finished = set(found)
        left += [place for at, (place, _) in enumerate(some) if at not in finished]
    return left


def _rows(keys: pa.Array, table: pa.Table, places: np.ndarray) -> Iterator[tuple[object, int, Row]]:
    chosen = columns.take(table, places)
    values = [column_without_secrets(column).to_pylist() for column in chosen.columns]
    rows = (dict(zip(chosen.column_names, row, strict=True)) for row in zip(*values, strict=True))
    return zip(keys.take(columns.numbers(places)).to_pylist(), places.tolist(), rows, strict=True)


class ExcludedRows(NamedTuple):
    tables: list[pa.Table]
    is_list: bool  # of paths, each of which stands for all its rows; a job's result has a row for each


class _Lookup:
    """It finds the excluded rows that may concern a chunk, in a time that does not grow with all of them."""

    def __init__(self, rows: ExcludedRows, root: str | None) -> None:
        by_schema = defaultdict(list)
        for table in rows.tables:
            by_schema[str(table.schema)].append(table)
        tables = [pa.concat_tables(alike).combine_chunks() for alike in by_schema.values()]
        self._rows, self._sorted = rows._replace(tables=tables), []
        for table in tables:
            given = _text(table["path"])
            other = _other_spelling(table, given, root)
            spellings = [given] if other.equals(given) else [given, other]
            sums = np.concatenate([_checksums(column_without_secrets(one)) for one in spellings])
            order = sums.argsort(kind="stable")
            self._sorted.append((sums[order], order % len(table)))

    def near(self, paths: pa.Array) -> ExcludedRows:
        wanted, tables = np.unique(_checksums(paths)), []
        for table, (sums, places) in zip(self._rows.tables, self._sorted, strict=True):
            starts = sums.searchsorted(wanted)
            counts = sums.searchsorted(wanted, "right") - starts
            found = np.arange(counts.sum()) + (starts - columns.offsets(counts)[:-1]).repeat(counts)
            if len(found):
                tables.append(columns.take(table, np.unique(places[found])))
        return self._rows._replace(tables=tables)


def _checksums(paths: pa.Array) -> np.ndarray:
    """A file and its scenes have the same one."""
    files = _files_of(paths).cast(pa.large_binary())
    blocks = (files[start : start + (1 << 16)].to_pylist() for start in range(0, len(files), 1 << 16))
    return np.fromiter((zlib.crc32(path or b"") for block in blocks for path in block), np.uint32, len(files))


def excluded_rows(options: Options, others: Sequence[str] = ()) -> ExcludedRows:
    """What `exclude` names, read once, with any of the columns `others`. The result may stand in for it."""
    given: Any = options.exclude
    if isinstance(given, ExcludedRows):
        return given
    wanted = list(dict.fromkeys(["path", *(["region"] if options.tiles else []), *others]))
    if isinstance(given, pa.Table) and {"source", "written"} <= set(given.column_names):  # files from `save`
        given = given.select(["source"]).rename_columns(["path"])
    if (packs := _packs(given)) is not None:
        storage, is_list = Storage(options.storage_options), False
        tables = [table for name in packs for table in read_outputs(name, wanted, storage)]
    else:
        tables = _as_tables(given, list(dict.fromkeys([*wanted, "source_path"])))
        is_list = not any(hasattr(given, name) for name in ("schema", "columns", "column_names"))
    return ExcludedRows([table for table in tables if len(table)], is_list)


def _packs(given: Any) -> list[str] | None:
    """Find the names of stored results: one, a list of shards, or the table of them that `save` gives."""
    if isinstance(given, str | os.PathLike):
        return [os.fsdecode(given)]
    if isinstance(given, pa.Table) and given.column_names == ["path", "rows"]:
        return list(given["path"].to_pylist())
    is_list = isinstance(given, list | tuple) and len(given) > 0
    are_packs = is_list and all(str(name).lower().endswith(PACKS) and "::" not in str(name) for name in given)
    return list(map(os.fsdecode, given)) if are_packs else None


def _as_tables(given: Any, wanted: list[str]) -> list[pa.Table]:
    """Only the wanted columns are converted, since the others may be pixels."""
    if isinstance(given, pa.Array | pa.ChunkedArray):
        return [pa.Table.from_arrays([given], ["path"])]
    if isinstance(given, pa.RecordBatchReader):
        return [table for batch in all_batches(given) for table in _as_tables(batch, wanted)]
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
        raise Error(
            f"exclude: its column 'region' holds {regions.type}, not four or six numbers a row."
        ) from None


def _tile_keys(paths: pa.Array, edges: np.ndarray) -> pa.Array:
    """Each path with its region's bytes."""
    packed = pa.Array.from_buffers(pa.binary(8 * edges.shape[1]), len(edges), [None, pa.py_buffer(edges)])
    nothing = columns.binaries([b""])[0]
    return pc.binary_join_element_wise(paths.cast(pa.large_binary()), packed.cast(pa.large_binary()), nothing)


def _is_among(values: pa.Array | pa.ChunkedArray, parts: list[pa.Array]) -> np.ndarray:
    if not parts:
        return np.zeros(len(values), bool)
    return as_mask(pc.is_in(values, pa.chunked_array(parts), skip_nulls=True))
