"""The step that finds each picture's mask: in a column, in a folder of the same layout, or by a function."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.core.carried import bulky_cells
from rayimg.core.samples import Files, Input, SampleTable
from rayimg.core.spec import Spec
from rayimg.core.steps import Context, Step
from rayimg.credentials import shown
from rayimg.errors import Error, check_machine, redact, warn
from rayimg.features.annotations.earlier_masks import EarlierMask, SharedPictures
from rayimg.features.annotations.frames import Frame
from rayimg.features.annotations.masks import Mask
from rayimg.formats.registry import image_suffix
from rayimg.options import Options
from rayimg.sources import names
from rayimg.sources.entries import Entries
from rayimg.sources.listing.from_table import held_entries
from rayimg.sources.listing.lister import Lister, ListSpec
from rayimg.sources.listing.stems import ROW_NAME, unpacked, without_suffix
from rayimg.sources.listing.table_files import table_names
from rayimg.sources.listing.walk import pictures_stem
from rayimg.sources.tables.cells import is_embedded
from rayimg.table import columns
from rayimg.table.columns import as_mask

Masks = str | os.PathLike[str] | Callable[[str], str | os.PathLike[str] | None]


class FollowMask(Step):
    """Move a column of masks that an earlier read made. The one that `masks` names becomes `mask`."""

    def __init__(self, column: str, frame: Frame, options: Options, by_box: bool) -> None:
        self._column, self._frame, self._classes = column, frame, options.classes
        name = "mask" if column == options.masks else column
        self._kind = (
            Mask(options, name, may_be_null=True) if frame == Frame() else EarlierMask(options, name, frame)
        )
        self._kind.by_box = by_box

    def extend(self, spec: Spec) -> Spec:
        return self._kind.added_to(spec, with_column=True)

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        found = column_input(self._frame.with_regions(table, self._column), self._column, context)
        assert found
        masks = found[1] if self._kind.covers_image else SharedPictures(found[1].files)
        table = replace(found[0], inputs={**table.inputs, self._kind.name: masks})
        return table.relabelled(table, self._classes)


class NoteForeignMask(Step):
    """Only the user knows whether a column `mask` that rayimg did not make lies on the pictures."""

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        own, bulky, spec = table.carried, context.listing.bulky, context.spec
        if own is None or "mask" not in own.column_names or not (spec.frame and spec.plan.has_pixels):
            return table
        if is_embedded(bulky["mask"].field.type if "mask" in bulky else own["mask"].type):
            warn(
                "The column `mask` is carried as it is, not resized or cropped. "
                'To move it with its picture, pass masks="mask".'
            )
        return table


class _Folder(NamedTuple):
    """It holds a folder of masks, listed."""

    name: str
    files: Entries
    by_name: dict[str, list[int]]  # the places in `files` of each relative path, less its suffix
    paths: set[str]  # of the files that are masks


class PairMasks(Step):
    def __init__(self, options: Options, is_streamed: bool = False) -> None:
        self._masks: Masks = options.masks
        self._options, self._is_streamed = options, is_streamed
        self._folder: _Folder | None = None  # once it is listed

    def extend(self, spec: Spec) -> Spec:
        return Mask(self._options).added_to(spec, spec.plan.has_pixels)

    def for_parts(self, context: Context) -> Step:
        """The step is first applied to no rows, on the driver, and so takes any listed folder with it."""
        return PairMasks(self._options, is_streamed=context.is_part)

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        masks, own = self._masks, table.carried
        if isinstance(masks, str) and (found := column_input(table, masks, context)):
            table, mask_input = found
            return replace(table, inputs={**table.inputs, "mask": mask_input}).relabelled(
                table, self._options.classes
            )
        _check_paths(table, masks)
        if callable(masks):
            paths = [path or "" for path in table.columns["path"].to_pylist()]
            files = _by_function(masks, paths, context)
            # A file that is another's mask gives no row.
            is_mask = as_mask(pc.is_in(table.columns["path"], columns.joined(files.paths)))
            is_mask &= ~_is_own_mask(table, files)
        else:
            hint = f" The source's columns are {', '.join(own.column_names)}." if own is not None else ""
            root = self._options.root
            self._folder = self._folder or _listed(os.fsdecode(masks), context, root, hint)
            files, is_mask = _by_folder(self._folder, table, context, root)
        paired = replace(table, inputs={**table.inputs, "mask": Files(files)})
        if self._is_streamed and is_mask.any():  # its picture may come in another chunk
            raise Error(
                f"masks: {redact(table.name_of(int(is_mask.argmax())))} is a mask under a key of its own, "
                "which only an index can tell from a picture. Pass indexed=True."
            )
        if len(table) and is_mask.all():
            raise Error(
                f"masks: every file of {table.source} is among the masks. For masks that lie beside their "
                "pictures, pass a function from a picture's path to its mask's."
            )
        kept = paired.take(np.flatnonzero(~is_mask)) if is_mask.any() else paired
        return kept.relabelled(table, self._options.classes)


def _check_paths(table: SampleTable, masks: Masks) -> None:
    """By name, all the rows of train.parquet would match the one mask train.png."""
    paths, own = table.columns["path"], [] if table.carried is None else table.carried.column_names
    is_nameless = 0 < len(paths) == paths.null_count
    if is_nameless or (not callable(masks) and table_names(columns.joined(paths[:64]))[1].any()):
        raise Error(
            f"masks: the pictures of {table.source} lie in a column, with no file names to match masks by. "
            f"Name a column of masks; its other columns are {', '.join(own) or 'none'}."
        )


def _by_function(function: Callable[[str], object], paths: Sequence[str], context: Context) -> Entries:
    wanted: list[str | None] = []
    faults = {}
    for row, path in enumerate(paths):
        try:
            result = function(path)
        except Exception as error:
            check_machine(error)
            result, faults[row] = None, redact(f"the function `masks` raised {type(error).__name__}: {error}")
        if result is not None and not isinstance(result, str | os.PathLike):
            raise Error(
                f"The function `masks` must give a path, but for {redact(path)} it gave {shown(result)}."
            )
        wanted.append(None if result is None else os.fsdecode(result))
        if not wanted[-1]:
            faults.setdefault(row, "the function `masks` gave no path")
    files = context.lister.entries(pa.chunked_array([columns.strings(wanted)]), context.listing.root)
    return _with_faults(files, np.arange(len(paths)), faults)


def _is_own_mask(table: SampleTable, files: Entries) -> np.ndarray:
    """Which files are the mask of themselves and of no other picture."""
    counts = pc.value_counts(files.paths)
    shared = counts.field("values").filter(pc.greater(counts.field("counts"), columns.numbers([1])[0]))
    return as_mask(pc.equal(table.columns["path"], files.paths)) & ~as_mask(pc.is_in(files.paths, shared))


def _listed(folder: str, context: Context, root: str | None, hint: str) -> _Folder:
    options, limit = context.lister.storage.options, context.spec.codec.max_bytes
    try:
        spec = ListSpec(root, storage_options=options, label_levels=0, max_bytes=limit, keeps_companions=True)
        listing = Lister(spec).list(folder)
    except Error as error:
        raise Error(f"masks: {error}{hint}") from None
    mask_base = _folder_of(folder, root)
    by_name = defaultdict(list)
    mask_paths = listing.files.paths.to_pylist()
    saved = defaultdict(list)  # as `save` writes them: beside their pictures, which are then no masks
    for index, path in enumerate(map(unpacked, mask_paths)):
        if image_suffix().search(path):
            by_name[image_suffix().sub("", path.removeprefix(mask_base))].append(index)
            if stem := pictures_stem(path.removeprefix(mask_base)):
                saved[stem].append(index)
    masks = set(mask_paths) - {mask_paths[index] for stem in saved for index in by_name.get(stem, ())}
    return _Folder(folder, listing.files, {**by_name, **saved}, masks)


def _by_folder(
    listed: _Folder, table: SampleTable, context: Context, root: str | None
) -> tuple[Entries, np.ndarray]:
    """Each picture's mask, and which of the pictures lie among the masks themselves."""
    folder, files, by_name, masks = listed
    paths = [path or "" for path in table.columns["path"].to_pylist()]
    is_mask = np.array([path in masks for path in paths], bool)
    if ROW_NAME in table.columns.column_names:
        stems = table.columns[ROW_NAME].to_pylist()
    else:
        stems = [without_suffix(unpacked(path)) for path in paths]
    pictures = [stem for stem, among in zip(stems, is_mask, strict=True) if not among]
    source = context.source
    given = _folder_of(os.fsdecode(source), root) if isinstance(source, str | os.PathLike) else None
    base = _picture_base(pictures, given, by_name)
    chosen, faults = np.zeros(len(paths), np.int64), {}
    for row, stem in enumerate(stems):
        name = stem.removeprefix(base)
        match by_name.get(name, []):
            case [index]:
                chosen[row] = index
            case []:
                faults[row] = f"it is missing: {redact(folder)} has no {name} with an image suffix"
                if name.endswith("_0000") and name.removesuffix("_0000") in by_name:
                    faults[row] += '; for the names of nnU-Net, pass channels=["_0000"]'
            case several:
                named = " and ".join(redact(files.paths[index].as_py()) for index in several[:4])
                faults[row] = f"{len(several)} masks match, {named}; keep one"
    return _with_faults(files, chosen, faults), is_mask


def _folder_of(source: str, root: str | None) -> str:
    """Where the relative paths of a source's files start. A glob's start before its first pattern."""
    root = root and names.absolute(root, None)
    member, outer = names.split_member(source) or (None, source)
    outer = names.absolute(outer, root)
    folder = unpacked(outer if member is None else f"zip://{member}::{outer}")
    if not os.path.exists(outer) or member:
        fixed = names.GLOB.split(folder)[0]
        folder = folder if fixed == folder else fixed.rpartition("/")[0]
    return folder.rstrip("/") + "/"


def _picture_base(stems: Sequence[str], given: str | None, masks: Container[str]) -> str:
    """Where the pictures' relative paths start: the source's own folder, if masks match from there.

    A list or table has no such folder, and a data set's top folder has its pictures one further down. Then it
    is the folder above all the pictures from which the most match.
    """

    def matches(base: str) -> int:
        return sum(stem.removeprefix(base) in masks for stem in stems)

    if given and matches(given):
        return given
    above: Sequence[str] = os.path.commonprefix(  # noqa: RUF071 - it is given lists
        [stem.split("/")[:-1] for stem in (min(stems), max(stems))] if stems else []
    )
    bases = list(accumulate(part + "/" for part in above))
    if given:  # other files may lie beside the pictures' folder
        below = Counter(
            stem.removeprefix(given).partition("/")[0] for stem in stems if stem.startswith(given)
        )
        bases += [f"{given}{name}/" for name, _ in below.most_common(8)]
    best = max(bases, key=matches, default="")
    return best if matches(best) else given or "".join(part + "/" for part in above)


def _with_faults(files: Entries, chosen: np.ndarray, faults: dict[int, str]) -> Entries:
    """The entries at `chosen`, but for the rows that have a fault in their place."""
    if not faults:
        return files.take(chosen)
    chosen[list(faults)] = len(files) + np.arange(len(faults))
    return Entries.concat([files, Entries.failures(list(faults.values()))]).take(chosen)


def column_input(table: SampleTable, name: str, context: Context) -> tuple[SampleTable, Input] | None:
    """The table, less the column if it holds pictures, and the input. None if there is no such column."""
    present = [] if table.carried is None else table.carried.column_names
    if name == "label" and "source_label" in present:  # where the listing put masks of that name
        name = "source_label"
    if table.carried is None or name not in present:
        return None
    column, listing, resolve = table.carried[name], context.listing, context.lister.entries
    kind = listing.bulky[name].field.type if name in listing.bulky else column.type
    if is_embedded(kind):
        rest = replace(table, carried=table.carried.drop_columns(name))
        if name in listing.bulky:
            return rest, Files(bulky_cells(table.carried, name, listing))
        return rest, Files(held_entries(column, np.arange(len(table)), listing.root, resolve))
    if name in listing.bulky or pa.types.is_nested(kind):
        raise Error(f"The column {name!r} holds {kind}, not paths, bytes or pixels.")
    return table, Files(resolve(column, listing.root))
