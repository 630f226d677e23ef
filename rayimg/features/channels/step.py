"""The steps that give a row the channels of several files, or of its time axis."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from rayimg.core import assemble
from rayimg.core.assemble import Column
from rayimg.core.samples import Input, SampleTable
from rayimg.core.spec import Spec
from rayimg.core.steps import Context, Step
from rayimg.errors import Error, redact
from rayimg.features.channels import grouping
from rayimg.features.channels.grouping import Group, Grouping
from rayimg.features.channels.inputs import JoinedFiles, TimePoints
from rayimg.features.channels.naming import row_name
from rayimg.features.volumes.slices import Slices
from rayimg.options import Options
from rayimg.sources.entries import Entries
from rayimg.sources.listing.stems import ROW_NAME
from rayimg.sources.tables.cells import is_text
from rayimg.table import columns
from rayimg.table.schema import PATH_CHANNELS, STEM

_TEXTS = pa.list_(pa.string())


class TimeAsChannels(Step):
    counts_rows = True  # a scene that is split off later would keep its time axis

    def extend(self, spec: Spec) -> Spec:
        return spec.with_codec(volumes=True)  # else time and depth share the axis of a TIFF's pages

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        image = table.inputs["image"]
        return replace(table, inputs={**table.inputs, "image": TimePoints(image.files, image)})


class JoinChannels(Step):
    joins_files = True

    def __init__(self, options: Options, names: tuple[str, ...], reloads: bool) -> None:
        self._options, self._names, self._reloads = options, names, reloads

    def extend(self, spec: Spec) -> Spec:
        # `series` lists the slices of one volume under the same name.
        spec = replace(spec, columns=tuple(one for one in spec.columns if one.field.name != "paths"))
        fields = pa.field("paths", _TEXTS), pa.field(PATH_CHANNELS, _TEXTS), pa.field(STEM, pa.string())
        return spec.with_codec(geometry=True).adding(*(Column(field, assemble.listed) for field in fields))

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        if not len(table):
            return _joined(Grouping(table, table.inputs["image"], []))
        joined = _joined(self._grouping(table, context))
        return joined if self._options.classes else joined.relabelled(table, None)

    def _grouping(self, table: SampleTable, context: Context) -> Grouping:
        names, are_series = self._names, self._options.series
        if self._reloads:
            return grouping.as_listed(table, names, are_series, context)
        present = context.listing.source_columns
        if found := [name for name in names if name in present]:
            if absent := [name for name in names if name not in found]:
                raise Error(
                    f"channels: {table.source} has a column {found[0]!r}, but none named {absent[0]!r}. "
                    f"Its columns are {', '.join(present)}."
                )
            return grouping.by_column(table, names, are_series, context)
        if context.is_part:
            raise Error(
                "`channels` needs all the rows at once, unless it names columns. Pass the files, or a table "
                "in memory such as a Ray Dataset's .to_pandas()."
            )
        volumes = are_series and grouping.by_modality(table, names, self._options.masks is True, context)
        return volumes or grouping.by_name(table, names, context)


def _joined(found: Grouping) -> SampleTable:
    """Make a sample of each group. One that lacks a channel, or has it twice, lists no path for that."""
    groups, files = found.groups, _files_of(found.pictures)
    paths: list[list[str | None]] = []
    channels: list[list[str | None]] = []
    for group in groups:
        listed = {name: files[own[0]] if len(own) == 1 else [None] for name, own in group.members.items()}
        paths.append([path for own in listed.values() for path in own])
        channels.append([name for name, own in listed.items() for _ in own])
    table = found.table.take(np.array([group.leader for group in groups], np.int64))
    image = _input(found, [_fault(group, files) for group in groups])
    firsts = [
        own[0].partition("#frame=")[0] if own[0] else path
        for own, path in zip(paths, table.columns["path"].to_pylist(), strict=True)
    ]
    stems = _own_stems(table)
    names = [
        group.name or row_name(path or "", stem)
        for group, path, stem in zip(groups, firsts, stems, strict=True)
    ]
    added = {
        "path": columns.strings(firsts),
        "paths": columns.text_lists(paths),
        PATH_CHANNELS: columns.text_lists(channels),
        STEM: columns.strings(
            [stem or name.rpartition("/")[2] or None for stem, name in zip(stems, names, strict=True)]
        ),
        ROW_NAME: columns.strings(names),
    }
    listing = table.columns.drop_columns([name for name in added if name in table.columns.column_names])
    for name, column in added.items():
        listing = listing.append_column(name, column)
    return replace(table, columns=listing, inputs={**table.inputs, "image": image})


def _own_stems(table: SampleTable) -> list[str | None]:
    own = table.carried
    has_stems = own is not None and STEM in own.column_names and is_text(own[STEM].type)
    return own[STEM].to_pylist() if own is not None and has_stems else [None] * len(table)


def _files_of(pictures: Input) -> Sequence[Sequence[str | None]]:
    """Give the paths of each picture. A table's cell has none, since its row's would not tell the column."""
    if isinstance(pictures, Slices):
        names = pictures.names().to_pylist()
        return [names[start:stop] for start, stop in pairwise(pictures.starts.tolist())]
    pairs = zip(pictures.files.paths.to_pylist(), pictures.files.are_cells.tolist(), strict=True)
    return [[None if is_cell else path] for path, is_cell in pairs]


def _fault(group: Group, files: Sequence[Sequence[str | None]]) -> str | None:
    for name, own in group.members.items():
        if not own:
            return f"its channel {name!r} is missing; add that file, or leave the others out"
        if len(own) > 1:
            listed = " and ".join(redact(files[place][0] or "") for place in own[:4])
            return f"its channel {name!r} is there {len(own)} times, as {listed}; keep one"
    return None


def _input(found: Grouping, faults: list[str | None]) -> JoinedFiles:
    """A row with no file at all gets a stand-in, since each sample must have a share of the files."""
    pictures = found.pictures
    chosen = [[own[0] for own in group.members.values() if own] for group in found.groups]
    if not all(chosen):
        count = len(pictures.starts) - 1 if isinstance(pictures, Slices) else len(pictures.files)
        stand_in = Entries.failures(["it has no file"])
        if isinstance(pictures, Slices):
            pictures = Slices.concat([pictures, Slices.of_files(stand_in)])
        else:
            pictures = replace(pictures, files=Entries.concat([pictures.files, stand_in]))
        chosen = [own or [count] for own in chosen]
    parts = pictures.take(np.array([place for own in chosen for place in own], np.int64))
    names = np.fromiter((tuple(group.members) for group in found.groups), object)
    return JoinedFiles(
        parts.files, parts, columns.offsets(list(map(len, chosen))), names, np.array(faults, object)
    )
