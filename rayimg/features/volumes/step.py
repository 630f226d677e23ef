"""The step that groups DICOM slices into volumes. Nothing else in the pipeline knows of series."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.core import assemble
from rayimg.core.assemble import Column, Rows
from rayimg.core.products import ValueProduct
from rayimg.core.samples import Sample, SampleTable
from rayimg.core.steps import Context, Step
from rayimg.errors import Error, check_size, redact, warn
from rayimg.features.volumes.slices import WHOLE, Slices
from rayimg.formats.header import BadSlice
from rayimg.options import Options, with_series
from rayimg.sources.entries import Entries
from rayimg.sources.listing.listing import Listing
from rayimg.table import columns
from rayimg.table.schema import VECTOR

if TYPE_CHECKING:
    from rayimg.features.volumes.grouping import Volume

_FRAME = re.compile(r"(.*)#frame=([1-9][0-9]{0,8})", re.DOTALL)


def implied_by(listing: Listing, options: Options) -> Options:
    """A source table whose `paths` lists each row's slices is read as series, whatever the options say."""
    own = None if listing.has_own_pixels and options.column else listing.carried
    names = [] if own is None else own.column_names
    if own is not None and "paths" in names:
        if pa.types.is_nested(own["paths"].type):
            return with_series(options)
        if any(str(cell).startswith(("['", '["')) for cell in own["paths"].to_pylist()):
            raise Error(
                f"{listing.source}: its column 'paths' has become text, as in a CSV, so its volumes cannot "
                "be reloaded. Keep a table of series as Parquet."
            )
    if own is not None and "series_uid" in names and not listing.has_own_pixels:
        uids = own["series_uid"].drop_null()
        is_ours = "positions" in names or {"format", "file_bytes"} <= set(names)
        if len(uids) and (is_ours or (options.series and len(uids) == len(uids.unique()))):
            raise Error(
                f"{listing.source} names only the first file of each series. Keep the column 'paths' to "
                "reload whole volumes, or drop the column 'series_uid' to read just these files."
            )
    return options


def _uids(rows: Rows, field: pa.Field) -> pa.Array:
    return columns.strings([sample.image.header.series_uid for sample in rows.samples])


def _paths(rows: Rows, field: pa.Field) -> pa.Array:
    """Null for a file that is no DICOM."""
    pairs = zip(rows.listed("paths").to_pylist(), rows.samples, strict=True)
    return pa.array(
        [own if len(own) > 1 or one.image.header.series_uid else None for own, one in pairs], field.type
    )


def _facts(rows: Rows, field: pa.Field) -> pa.Array:
    from rayimg.features.volumes.facts import pack_facts

    return columns.binaries([None if one.fault else pack_facts(one.image.header) for one in rows.samples])


def _uids_of_bad_files(rows: Rows, field: pa.Field) -> pa.Array:
    faults = [sample.fault for sample in rows.samples]
    return columns.strings([fault.series_uid if isinstance(fault, BadSlice) else None for fault in faults])


_UID = Column(pa.field("series_uid", pa.string()), _uids)
_FACTS = Column(pa.field("facts", pa.large_binary()), _facts)
_BAD_UID = Column(pa.field("bad_uid", pa.string()), _uids_of_bad_files)


class GroupSeries(Step):
    columns = (
        _UID,
        Column(pa.field("paths", pa.list_(pa.string())), _paths),
        Column(pa.field("positions", pa.list_(VECTOR)), assemble.geometry),
    )

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        """A volume has its first slice's path, and its earliest listed slice's label."""
        own = table.carried
        if own is not None and "paths" in own.column_names and pa.types.is_nested(own["paths"].type):
            named = zip(own["paths"].to_pylist(), table.columns["path"].to_pylist(), strict=True)
            slices = _named_slices([paths or [path] for paths, path in named], context)
        else:
            volumes = _find_volumes(table, context)
            slices, ids = _found_slices(volumes, table.inputs["image"].files), _ids(volumes, table)
            table = table.take(np.array([min(volume.files) for volume in volumes], np.int64))
            table = replace(
                table, columns=table.columns.set_column(table.columns.schema.get_field_index("id"), "id", ids)
            )
        files = columns.joined(slices.files.paths).take(columns.numbers(slices.members))
        names = files
        if (slices.frames != WHOLE).any():
            pairs = zip(files.to_pylist(), slices.frames.tolist(), strict=True)
            names = columns.strings([path if at == WHOLE else f"{path}#frame={at + 1}" for path, at in pairs])
        listed = table.columns.drop_columns("path").append_column(
            "path", files.take(columns.numbers(slices.starts[:-1]))
        )
        paths = pa.LargeListArray.from_arrays(columns.numbers(slices.starts), names)
        return replace(table, columns=listed.append_column("paths", paths), inputs={"image": slices})


def _named_slices(groups: list[list[str]], context: Context) -> Slices:
    """The slices that a table's `paths` name."""
    files: dict[str, int] = {}
    members, frames = [], []
    for name in chain.from_iterable(groups):
        match = _FRAME.fullmatch(name) if name and "#frame=" in name else None
        members.append(files.setdefault(match[1] if match else name, len(files)))
        frames.append(int(match[2]) - 1 if match else WHOLE)
    entries = context.lister.entries(pa.chunked_array([columns.strings(list(files))]), context.listing.root)
    starts = columns.offsets(list(map(len, groups)))
    return Slices.of(entries, np.array(members, np.int64), np.array(frames, np.int64), starts)


def _found_slices(volumes: list[Volume], files: Entries) -> Slices:
    members = np.fromiter(chain.from_iterable(volume.files for volume in volumes), np.int64)
    frames = np.array([WHOLE if at is None else at for volume in volumes for at in volume.frames], np.int64)
    return Slices.of(files, members, frames, columns.offsets([len(volume.files) for volume in volumes]))


def _ids(volumes: list[Volume], table: SampleTable) -> pa.Array:
    """The id of each volume's place in the listing. A file of several volumes pushes the higher ids up."""
    places = np.array([volume.place for volume in volumes], np.int64)
    ids = columns.joined(table.columns["id"]).take(columns.numbers(places))
    is_extra = np.diff(places, prepend=-1) == 0
    if not is_extra.any():
        return ids
    order = np.array(pc.sort_indices(ids).to_pylist())
    shifts = np.empty_like(places)
    shifts[order] = np.cumsum(is_extra[order])
    return pc.add(ids, columns.numbers(shifts))


def _find_volumes(table: SampleTable, context: Context) -> list[Volume]:
    """A bad slice joins its series, so that the volumes that it may belong to are bad too."""
    from rayimg.features.volumes.grouping import find_volumes

    found = context.survey(table, [_FACTS, _UID, _BAD_UID])
    facts: list[bytes | None] = [None] * len(table)
    uids, bad = {}, defaultdict(list)
    for index, fact, uid, bad_uid in zip(*found.to_pydict().values(), strict=True):
        if fact:
            facts[index], uids[index] = fact, uid
        elif bad_uid:
            bad[bad_uid].append(index)
    for index in _copies(facts, table, context):
        facts[index] = b""
    volumes, joined = find_volumes(facts), set()
    for volume in volumes:
        if not volume.is_closed and (bad_slices := bad.get(uids.get(volume.files[0]))):
            volume.files.extend(bad_slices)
            volume.frames.extend([None] * len(bad_slices))
            joined.update(bad_slices)
            del bad_slices[1:]  # one is enough for the UID's other volumes, which may be thousands
    return [volume for volume in volumes if volume.files[0] not in joined]


class _PixelDigest(ValueProduct[str]):
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes

    def value(self, sample: Sample) -> str:
        check_size(sample.image.header.nbytes, self._max_bytes, "the decoded image")
        return hashlib.sha256(np.ascontiguousarray(sample.image.decode()).data).hexdigest()

    def column(self, values: list[str | None]) -> pa.Array:
        return columns.strings(values)


def _copies(facts: list[bytes | None], table: SampleTable, context: Context) -> list[int]:
    """The files that repeat one listed before them. Only those that look alike are decoded."""
    from rayimg.features.volumes.grouping import suspected_copies

    suspects = sorted((index, kind) for kind, group in enumerate(suspected_copies(facts)) for index in group)
    if not suspects:
        return []
    digest = assemble.made("digest", pa.string(), _PixelDigest(context.spec.codec.max_bytes))
    found = context.survey(table.take(np.array([index for index, _ in suspects])), [digest])
    originals: dict[tuple[int, str], int] = {}
    copies = {}
    for place, pixels in sorted(zip(*found.to_pydict().values(), strict=True)):
        index, kind = suspects[place]
        if pixels and (original := originals.setdefault((kind, pixels), index)) != index:
            copies[index] = original
    if copies:
        copy, first = (redact(table.columns["path"][index].as_py()) for index in min(copies.items()))
        count = "1 DICOM file is" if len(copies) == 1 else f"{len(copies):,} DICOM files are"
        warn(f"{count} there twice, and counted once: {copy} is a duplicate of {first}.")
    return list(copies)
