"""The step that gives each volume the DICOM SEG or RTSTRUCT that refers to its series."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from rayimg.core import assemble
from rayimg.core.assemble import Column
from rayimg.core.headers import HeaderReader
from rayimg.core.samples import Input, SampleTable
from rayimg.core.spec import Spec
from rayimg.core.steps import Context, Step
from rayimg.errors import Error, as_bad_file, redact, warn
from rayimg.features.annotations.segments.files import (
    Identity,
    Segmentation,
    read_identity,
    read_segmentation,
)
from rayimg.features.annotations.segments.labels import folded
from rayimg.features.annotations.segments.masks import Drawn, DrawnMask, DrawnMasks
from rayimg.features.volumes.slices import Slices
from rayimg.formats.file import File
from rayimg.options import Options
from rayimg.sources.entries import Entries, Entry, Failure
from rayimg.table import columns

_TEXTS = pa.list_(pa.string())
_NAMES, _PATHS = "mask_names", "mask_paths"
_OTHER_FRAME = "it is drawn in another frame of reference than the series; export it on this series"


Known = Segmentation | Identity | str  # text says why the file could not be told


class PairSegmentations(Step):
    def __init__(self, options: Options) -> None:
        self._options = options

    def extend(self, spec: Spec) -> Spec:
        spec = DrawnMask(self._options).added_to(spec, spec.plan.has_pixels)
        # The table has no rows for these files, so it names them for whoever reloads it.
        return spec.adding(*(Column(pa.field(name, _TEXTS), assemble.listed) for name in (_NAMES, _PATHS)))

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        own, volumes = table.carried, table
        if own is not None and _PATHS in own.column_names:
            found = _named(own[_PATHS], context)
        else:
            volumes, found = _sort_out(table, context)
            if not any(found):
                way_out = "Add them to the source, or drop `masks`."
                if own is not None:
                    way_out = f"Scan with masks=True, and keep the column {_PATHS!r}."
                raise Error(f"masks=True: {table.source} has no SEG or RTSTRUCT of its series. {way_out}")
        wanted = self._options.mask_names
        chosen = [_only(drawn) if drawn else None for drawn in found]
        files = [one and one[1] for one in chosen]
        _check_names(wanted, list(filter(None, files)), table.source)
        names = columns.text_lists([one.numbering(wanted).names if one else None for one in files])
        listed = volumes.columns.append_column(_NAMES, names)
        listed = listed.append_column(
            _PATHS, columns.text_lists([[one.path for one, _ in row] for row in found])
        )
        inputs = {**volumes.inputs, "mask": DrawnMasks.of(chosen, wanted)}
        return replace(volumes, columns=listed, inputs=inputs).relabelled(table, self._options.classes)


def _check_names(wanted: Sequence[str], files: Sequence[Segmentation], source: str) -> None:
    """A structure may be absent from a part of a data set, but all of them only by mistake."""
    present = {folded(name): name for one in files for name in one.names if name}
    if files and (absent := [name for name in wanted if folded(name) not in present]):
        listed = ", ".join(map(repr, sorted(present.values())[:40]))
        message = f"mask_names: no SEG or RTSTRUCT of {source} has {absent[0]!r}. They have {listed}."
        if len(absent) == len(wanted):
            raise Error(message)
        warn(message)


def _named(column: pa.ChunkedArray, context: Context) -> list[list[Drawn]]:
    """The files that a scan's `mask_paths` lists for each row."""
    try:
        rows = [paths or [] for paths in column.cast(_TEXTS).to_pylist()]
    except pa.ArrowException:
        if column.null_count < len(column):
            raise Error(f"The column {_PATHS!r} holds {column.type}, not a list of paths a row.") from None
        rows = [[]] * len(column)
    names = list(dict.fromkeys(chain.from_iterable(rows)))
    if not names:
        return [[] for _ in rows]
    files = context.lister.entries(pa.chunked_array([columns.strings(names)]), context.listing.root)
    drawn: dict[str, Drawn] = {}
    for name, entry, known in zip(names, files, identify(files, context), strict=True):
        fault = known if isinstance(known, str) else "it is no DICOM SEG or RTSTRUCT"
        drawn[name] = (entry, known) if isinstance(known, Segmentation) else (entry.failed(fault), None)
    return [[drawn[name] for name in paths] for paths in rows]


def _sort_out(table: SampleTable, context: Context) -> tuple[SampleTable, list[list[Drawn]]]:
    """The rows that are no segmentations, and the segmentations of each. Few headers are read for this."""
    image = table.inputs["image"]
    slices, starts = image.stored()
    assert isinstance(slices, Slices)
    members = np.split(slices.members, (slices.starts if starts is None else slices.starts[starts])[1:-1])
    known: dict[int, Known] = {}

    def learn(groups: Iterable[np.ndarray]) -> None:
        wanted = sorted({member for group in groups for member in group.tolist()} - known.keys())
        if wanted:
            known.update(zip(wanted, identify(slices.files.take(np.array(wanted)), context), strict=True))

    learn([slices.members[slices.starts[:-1]]])
    is_drawn = np.array([isinstance(known[own[0]], Segmentation) for own in members])
    if is_drawn.all():
        raise Error(
            f"{table.source} holds only SEG or RTSTRUCT files, and not the series that they refer to. "
            "Give a source that has both."
        )
    learn(own for own, drawn in zip(members, is_drawn, strict=True) if drawn)  # files of one frame may stack
    found = {member: one for member, one in known.items() if isinstance(one, Segmentation)}
    entries = slices.files.take(np.array(list(found), np.int64))
    drawn = {entry.path: (entry, one) for entry, one in zip(entries, found.values(), strict=True)}
    volumes = [own for own, is_mask in zip(members, is_drawn, strict=True) if not is_mask]
    if any(one.instance_uids for one in found.values()):
        learn(volumes)
    images = [[one for at in own.tolist() if isinstance(one := known.get(at), Identity)] for own in volumes]
    # A damaged RTSTRUCT would pass for a file that is no image, and its volume for one with no mask.
    faults = {member: one for member, one in known.items() if isinstance(one, str)}
    table = replace(table, inputs={"image": replace(image, files=_with_faults(slices.files, faults))})
    return table.take(np.flatnonzero(~is_drawn)), _matched(images, list(drawn.values()))


def _matched(volumes: list[list[Identity]], drawn: list[tuple[Entry, Segmentation]]) -> list[list[Drawn]]:
    by_uid = defaultdict(set)
    for index, (_, one) in enumerate(drawn):
        for uid in one.references:
            by_uid[uid].add(index)
    matches = [
        sorted(set().union(*(by_uid.get(uid, ()) for image in images for uid in image))) for images in volumes
    ]
    if any(matches) and (unused := sorted(set(range(len(drawn))).difference(*matches))):
        entry, one = drawn[unused[0]]
        series = f", {min(one.series_uids)}," if one.series_uids else ""
        more = f" The same holds for {len(unused) - 1:,} more." if len(unused) > 1 else ""
        warn(
            f"{redact(entry.path)}: the series that this {one.kind} refers to{series} is absent from the "
            f"source, so it gives no mask. Add that series.{more}"
        )
    fitting = [
        [index for index in indices if all(map(drawn[index][1].holds_for, images))]
        for indices, images in zip(matches, volumes, strict=True)
    ]
    placed = set().union(*fitting)
    return [
        [
            drawn[index] if index in own else (drawn[index][0].failed(_OTHER_FRAME), None)
            for index in indices
            if index in own or index not in placed
        ]
        for indices, own in zip(matches, fitting, strict=True)
    ]


def _with_faults(files: Entries, faults: dict[int, str]) -> Entries:
    if not faults:
        return files
    return Entries.of([one.failed(faults[at]) if at in faults else one for at, one in enumerate(files)])


def _only(drawn: list[Drawn]) -> Drawn:
    if len(drawn) == 1:
        return drawn[0]
    listed = " and ".join(redact(entry.path) for entry, _ in drawn[:8]) + " and more" * (len(drawn) > 8)
    advice = f"keep one in the source, or in the {_PATHS!r} of a scan"
    return Failure("", fault=f"{len(drawn)} files refer to its series, {listed}; {advice}"), None


def identify(files: Entries, context: Context) -> list[Known]:
    """Tell which DICOM files are segmentations, and by what those may refer to the others."""
    return context.survey(SampleTable.of_files(_Identities(files)), lambda known: known)


class _Identities(Input[Known]):
    def open(self, reader: HeaderReader) -> Generator[list[Known]]:
        return reader.map(
            self.files, partial(_identified, reader.spec.max_bytes), lambda fault, _: str(fault)
        )


def _identified(limit: int, file: File) -> Known:
    try:
        return read_segmentation(file, limit) or read_identity(file, limit)
    except Exception as error:
        return str(as_bad_file(error))
