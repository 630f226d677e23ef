"""The ways to find the files of each row: by column, by Modality, by name, or as a table's `paths` say."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.core.pictures import Picture
from rayimg.core.samples import Files, Input, SampleTable
from rayimg.core.steps import Context, Survey
from rayimg.errors import Error, NotAnImage
from rayimg.features.annotations.mask_pairing import column_input
from rayimg.features.channels.naming import split_name
from rayimg.features.volumes.slices import Slices
from rayimg.features.volumes.step import GroupSeries, named_slices
from rayimg.formats.registry import promises_image
from rayimg.sources.entries import Entries, Failure
from rayimg.sources.listing.lister import Lister, ListSpec
from rayimg.sources.tables.cells import is_text
from rayimg.table import columns
from rayimg.table.schema import PATH_CHANNELS

_TAGS = ("Modality", "FrameOfReferenceUID", "StudyInstanceUID", "ImageType")


@dataclass
class Group:
    """The makings of one row."""

    leader: int  # the sample whose id, label and own columns it takes
    # By channel, the places of its pictures among `Grouping.pictures`. A file that is no channel has None.
    members: dict[str | None, list[int]]
    name: str | None = None  # by which its mask is found, if not its first file's


@dataclass
class Grouping:
    table: SampleTable
    pictures: Input
    groups: list[Group]


def by_name(table: SampleTable, names: Sequence[str], context: Context) -> Grouping:
    paths = table.columns["path"].to_pylist()
    found = {row: named for row, path in enumerate(paths) if path and (named := split_name(path, names))}
    # A sidecar, or the data file of a header, has the same name as its picture.
    if doubtful := [row for row in found if not promises_image(paths[row])]:
        are_other = context.survey(table.take(np.array(doubtful)), _is_other)
        for row in np.compress(are_other, doubtful).tolist():
            del found[row]
    if not found:
        shown = ", ".join(map(repr, names))
        raise Error(
            f"channels: no picture of {table.source} has {shown} in its name, such as {table.name_of(0)}. "
            "Give parts of the files' names, columns of a table, or with series=True each Modality."
        )
    rows: dict[tuple[str, str], dict[str | None, list[int]]] = defaultdict(
        lambda: {name: [] for name in names}
    )
    for row, (channel, name, scene) in found.items():
        rows[name, scene][names[channel]].append(row)
    groups = [Group(_first(members), members, name) for (name, _), members in rows.items()]
    # An archive or a folder that could not be listed may hold any channel, so it keeps its bad row.
    failures = np.flatnonzero(table.inputs["image"].files.are(Failure)).tolist()
    if failures and isinstance(table.inputs["image"], Files):
        groups += [
            Group(row, {None: [row]})
            for row in failures
            if not promises_image(paths[row] or "") and row not in found
        ]
    return Grouping(table, table.inputs["image"], sorted(groups, key=lambda group: group.leader))


def _is_other(picture: Picture) -> bool:
    return isinstance(picture.fault, NotAnImage)


def _first(members: dict[str | None, list[int]]) -> int:
    return next(chain.from_iterable(members.values()))


def by_modality(
    table: SampleTable, names: Sequence[str], keeps_segmentations: bool, context: Context
) -> Grouping | None:
    """Group volumes by their frame of reference. None if no volume has one of these modalities."""
    slices = table.inputs["image"]
    assert isinstance(slices, Slices)
    firsts = SampleTable.of_files(Files(slices.files.take(slices.members[slices.starts[:-1]])))
    surveyed = context.engine.survey(firsts, Survey(_acquisition, replace(context.spec.codec, tags=_TAGS)))
    rows: dict[object, dict[str | None, list[int]]] = defaultdict(lambda: {name: [] for name in names})
    groups = []
    for row, facts in enumerate(surveyed):
        # A bad file may be anyone's channel, so it keeps a row. The step that pairs masks takes the SEGs.
        if facts is None or (keeps_segmentations and facts[0] == "SEG"):
            groups.append(Group(row, {None: [row]}))
        elif facts[0] in names:
            rows[facts[1] or row][facts[0]].append(row)
    groups += [Group(_first(members), members) for members in rows.values()]
    return Grouping(table, slices, sorted(groups, key=lambda group: group.leader)) if rows else None


def _acquisition(picture: Picture) -> tuple[str, str] | None:
    """Give a file's modality and frame of reference, or None if it is bad. A localiser has no modality."""
    if picture.fault:
        return None
    modality, frame, study, kind = map((picture.header.tags or {}).get, _TAGS)
    return "" if "LOCALIZER" in str(kind) else str(modality or ""), str(frame or study or "")


def by_column(table: SampleTable, names: Sequence[str], are_series: bool, context: Context) -> Grouping:
    groups = [Group(row, {name: [] for name in names}) for row in range(len(table))]
    parts: list[Any] = []  # all `Slices`, or all `Files`
    count = 0
    for name in names:
        part, owners = table.inputs["image"], list(range(len(table)))  # the listing has taken this column
        if table.carried is not None and name in table.carried.column_names:
            column = table.carried[name]
            if are_series and is_text(column.type):
                part, owners = _volumes_at(column, context)
            else:
                table, part = column_input(table, name, context) or (table, part)
                part = Slices.of_files(part.files) if are_series else part
        for place, row in enumerate(owners, count):
            groups[row].members[name].append(place)
        parts.append(part)
        count += len(owners)
    pictures = Slices.concat(parts) if are_series else Files(Entries.concat([one.files for one in parts]))
    return Grouping(table, pictures, groups)


def _volumes_at(places: pa.ChunkedArray, context: Context) -> tuple[Input, list[int]]:
    """Give the volumes in a column's folders or files, and the row of each."""
    distinct = places.unique().drop_null().to_pylist()
    if not distinct:
        return Slices.of_files(Entries.of([])), []
    options, limit = context.lister.storage.options, context.spec.codec.max_bytes
    lister = Lister(ListSpec(context.listing.root, storage_options=options, label_levels=0, max_bytes=limit))
    listing = lister.list(pa.table([columns.strings(distinct)] * 2, ["path", "place"]))
    files = SampleTable(listing.columns, {"image": Files(listing.files)}, listing.carried)
    volumes = GroupSeries().apply(files, context)
    assert volumes.carried is not None
    by_place: dict[str, list[int]] = defaultdict(list)
    are_other = context.survey(volumes, _is_other)
    for volume, place in enumerate(volumes.carried["place"].to_pylist()):
        by_place[place] += [] if are_other[volume] else [volume]
    found = [by_place[place] for place in places.to_pylist()]
    chosen = np.fromiter(chain.from_iterable(found), np.int64)
    return volumes.inputs["image"].take(chosen), [row for row, own in enumerate(found) for _ in own]


def as_listed(table: SampleTable, names: Sequence[str], are_series: bool, context: Context) -> Grouping:
    """Take the rows of an earlier result. `names`, if any, choose among its channels."""
    own = table.carried
    assert own is not None
    if not all(name in own.column_names and _are_lists(own[name]) for name in ("paths", PATH_CHANNELS)):
        raise Error(
            f"{table.source} has lost the lists in its columns 'paths' and {PATH_CHANNELS!r}, as in a CSV, "
            "so its channels cannot be reloaded. Keep both, as Parquet, or drop both for the first channel."
        )
    pictures: list[list[str]] = []
    groups = []
    cells = zip(own["paths"].to_pylist(), own[PATH_CHANNELS].to_pylist(), strict=True)
    for row, (paths, channels) in enumerate(cells):
        if len(paths or ()) != len(channels or ()) or not paths:
            raise Error(
                f"{table.name_of(row)}: its {PATH_CHANNELS!r} must name a channel for each of 'paths'."
            )
        files: dict[str | None, list[str]] = defaultdict(list)
        for path, channel in zip(paths, channels, strict=True):
            files[channel] += [path] if path else []
        members: dict[str | None, list[int]] = {}
        wanted: list[str | None] = [*names] if names and None not in files else [*files]
        for name in wanted:
            found = [files[name]] if are_series and files[name] else [[path] for path in files[name]]
            members[name] = list(range(len(pictures), len(pictures) + len(found)))
            pictures += found
        groups.append(Group(row, members))
    if are_series:
        return Grouping(table, named_slices(pictures, context), groups)
    listed = pa.chunked_array([columns.strings([path for (path,) in pictures])])
    return Grouping(table, Files(context.lister.entries(listed, context.listing.root)), groups)


def _are_lists(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_nested(column.type))
