"""The steps that group DICOM slices into volumes, and that say where a volume lies."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.core.assemble import Column, Rows
from rayimg.core.pictures import Picture
from rayimg.core.samples import SampleTable
from rayimg.core.spec import Spec
from rayimg.core.steps import Context, Step
from rayimg.errors import BadFile, Error, redact, warn
from rayimg.features.volumes.facts import pack_facts
from rayimg.features.volumes.geometry import result_geometry
from rayimg.features.volumes.grouping import Volume, find_volumes, suspected_copies
from rayimg.features.volumes.slices import WHOLE, Slices
from rayimg.formats.header import BadSlice
from rayimg.options import Options
from rayimg.sources.entries import Entries
from rayimg.sources.listing.listing import Listing
from rayimg.table import columns
from rayimg.table.schema import GEOMETRY, PATH_CHANNELS, VECTOR, is_stale

_FRAME = re.compile(r"(.*)#frame=([1-9][0-9]{0,8})", re.DOTALL)


def lists_series(listing: Listing, options: Options) -> bool:
    """Say whether a source table's `paths` lists each row's slices. Refuse one that has lost them."""
    own = None if listing.has_own_pixels and options.column else listing.carried
    names = [] if own is None else own.column_names
    if PATH_CHANNELS in names:  # then `paths` are slices only if each channel is a series
        return "series_uid" in names and "paths" in names and not listing.has_own_pixels
    if own is not None and "paths" in names:
        if pa.types.is_nested(own["paths"].type):
            return True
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
    return False


def _uids(rows: Rows, field: pa.Field) -> pa.Array:
    return columns.strings([sample.image.header.series_uid for sample in rows.samples])


def _paths(rows: Rows, field: pa.Field) -> pa.Array:
    """Null for a file that is no DICOM."""
    pairs = zip(rows.listed("paths").to_pylist(), rows.samples, strict=True)
    return pa.array(
        [own if len(own) > 1 or one.image.header.series_uid else None for own, one in pairs], field.type
    )


def _geometry(rows: Rows, field: pa.Field) -> pa.Array:
    found = [result_geometry(sample.plan) for sample in rows.samples]
    return pa.array([known and getattr(known, field.name) for known in found], field.type)


class PlaceVolumes(Step):
    def __init__(self, options: Options) -> None:
        self._options = options

    def extend(self, spec: Spec) -> Spec:
        options = self._options
        spec = spec.with_codec(rescale=options.rescale, geometry=bool(options.geometry or options.resample))
        if moves := {
            name: getattr(options, name) for name in ("orient", "resample") if getattr(options, name)
        }:
            from rayimg.features.volumes.regrid import Regridder

            regridder = Regridder(options.orient, options.resample, spec.plan.interpolation or "bilinear")
            spec = replace(spec, plan=replace(spec.plan, regrid=regridder), frame={**spec.frame, **moves})
        # A transform that changes the grid voids the geometry.
        names = GEOMETRY if options.geometry else ()
        return spec.adding(*(Column(pa.field(name, VECTOR), _geometry, spec.transform) for name in names))

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        """Drop an earlier read's geometry, which need not hold for this one's pixels."""
        own, ours = table.carried, context.spec.schema.names
        if own is None:
            return table
        earlier = [one for one in own.schema if one.name in (*GEOMETRY, "paths", PATH_CHANNELS, "positions")]
        own = own.drop_columns([one.name for one in earlier if one.name not in ours and is_stale(one.type)])
        return replace(table, carried=own if own.num_columns else None)


class GroupSeries(Step):
    def extend(self, spec: Spec) -> Spec:
        return spec.with_codec(volumes=True).adding(
            Column(pa.field("series_uid", pa.string()), _uids),
            Column(pa.field("paths", pa.list_(pa.string())), _paths),
            Column(pa.field("positions", pa.list_(VECTOR)), _geometry, spec.transform),
        )

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        """A volume has its first slice's path, and its earliest listed slice's label."""
        own = table.carried
        if own is not None and "paths" in own.column_names and pa.types.is_nested(own["paths"].type):
            named = zip(own["paths"].to_pylist(), table.columns["path"].to_pylist(), strict=True)
            slices = named_slices([paths or [path] for paths, path in named], context)
        else:
            volumes = _find_volumes(table, context)
            slices, ids = _found_slices(volumes, table.inputs["image"].files), _ids(volumes, table)
            table = table.take(np.array([min(volume.files) for volume in volumes], np.int64))
            table = replace(
                table, columns=table.columns.set_column(table.columns.schema.get_field_index("id"), "id", ids)
            )
        files = columns.joined(slices.files.paths).take(columns.numbers(slices.members))
        listed = table.columns.drop_columns("path").append_column(
            "path", files.take(columns.numbers(slices.starts[:-1]))
        )
        paths = pa.LargeListArray.from_arrays(columns.numbers(slices.starts), slices.names())
        return replace(table, columns=listed.append_column("paths", paths), inputs={"image": slices})


def named_slices(groups: list[list[str]], context: Context) -> Slices:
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


def _slice_facts(picture: Picture) -> tuple[bytes | None, str | None]:
    """Give a file's facts, if it is sound, and its series."""
    if picture.fault:
        return None, picture.fault.series_uid if isinstance(picture.fault, BadSlice) else None
    facts = pack_facts(picture.header)
    return facts, picture.header.series_uid if facts else None


def _find_volumes(table: SampleTable, context: Context) -> list[Volume]:
    """A bad slice joins its series, so that the volumes that it may belong to are bad too."""
    facts: list[bytes | None] = []
    uids, bad = {}, defaultdict(list)
    for index, (fact, uid) in enumerate(context.survey(table, _slice_facts)):
        facts.append(fact)
        if fact:
            uids[index] = uid
        elif uid:
            bad[uid].append(index)
    for index in _copies(facts, table, context):
        facts[index] = b""
    volumes, joined = find_volumes(facts), set()
    for volume in volumes:
        if not volume.is_closed and (bad_slices := bad.get(uids.get(volume.files[0]) or "")):
            volume.files.extend(bad_slices)
            volume.frames.extend([None] * len(bad_slices))
            joined.update(bad_slices)
            del bad_slices[1:]  # one is enough for the UID's other volumes, which may be thousands
    return [volume for volume in volumes if volume.files[0] not in joined]


def _digest(max_bytes: int, picture: Picture) -> str | None:
    with suppress(BadFile):
        if picture.header.nbytes <= max_bytes:
            return hashlib.sha256(np.ascontiguousarray(picture.decode()).data).hexdigest()
    return None


def _copies(facts: list[bytes | None], table: SampleTable, context: Context) -> list[int]:
    """The files that repeat one listed before them. Only those that look alike are decoded."""
    suspects = sorted((index, kind) for kind, group in enumerate(suspected_copies(facts)) for index in group)
    if not suspects:
        return []
    digest = partial(_digest, context.spec.codec.max_bytes)
    found = context.survey(table.take(np.array([index for index, _ in suspects])), digest, decodes=True)
    originals: dict[tuple[int, str], int] = {}
    copies = {}
    for (index, kind), pixels in zip(suspects, found, strict=True):
        if pixels and (original := originals.setdefault((kind, pixels), index)) != index:
            copies[index] = original
    if copies:
        copy, first = (redact(table.columns["path"][index].as_py()) for index in min(copies.items()))
        count = "1 DICOM file is" if len(copies) == 1 else f"{len(copies):,} DICOM files are"
        warn(f"{count} there twice, and counted once: {copy} is a duplicate of {first}.")
    return list(copies)
