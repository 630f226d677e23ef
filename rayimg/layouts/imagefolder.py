"""Folders of classes below folders of splits, or pictures that a metadata.csv or metadata.jsonl lists."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from rayimg.errors import Error
from rayimg.layouts import splits
from rayimg.layouts.reading import read
from rayimg.layouts.registry import Candidate, Dataset, Layout, register
from rayimg.sources import names
from rayimg.sources.entries import Entries
from rayimg.sources.listing import manifests
from rayimg.sources.listing.builder import ListingBuilder
from rayimg.sources.listing.from_table import list_table
from rayimg.sources.listing.lister import no_images
from rayimg.sources.listing.listing import Listing
from rayimg.sources.listing.places import Place
from rayimg.sources.listing.resolve import Found
from rayimg.sources.listing.table_files import WholeTables, whole_tables
from rayimg.sources.listing.walk import Group, without_companions
from rayimg.sources.tables.in_memory import SourceTable, with_our_spelling
from rayimg.table import columns

_METADATA = ("metadata.csv", "metadata.jsonl")


class ImageFolder(Layout):
    name = "imagefolder"
    known_by = "top folders that are all splits, or a metadata.csv or metadata.jsonl that has file_name"

    def find(self, candidate: Candidate) -> Dataset | None:
        if (top := candidate.top) is None:
            return None
        folders = top.folders() if all(map(splits.kind_of, top.folders())) else []
        if (table := _metadata(top, candidate)) is not None:
            if folders and "split" not in table.column_names:
                firsts = (name.partition("/")[0] for name in table["file_name"].to_pylist())
                table = table.append_column(
                    "split", columns.strings([one if one in folders else None for one in firsts])
                )
            return Dataset(_listed(table, top, candidate), candidate.options)
        # A lone `test` among pictures is more likely a class, or scratch work.
        has_others = any(names.is_named_as_image(name) or names.is_archive(name) for name in top.files())
        if not folders or (has_others and len(folders) == 1):
            return None
        tables = {name: _metadata(top, candidate, name) for name in folders}
        if all(table is None for table in tables.values()):
            listing = _by_folders(top, folders, has_others, candidate)
        else:
            listing = _listed(_joined(tables, top), top, candidate)
        return None if listing is None else Dataset(listing, candidate.options)


def _by_folders(top: Place, folders: list[str], has_others: bool, candidate: Candidate) -> Listing | None:
    """Files beside the splits give rows that have no split."""
    spec, storage = candidate.lister.spec, candidate.lister.storage
    if spec.classes and candidate.options.split:  # so the other splits need not be walked
        folders = splits.chosen(folders, candidate)
    builder, present = ListingBuilder(str(top), spec.root, spec.label_levels, spec.classes), []
    for row, name in enumerate(folders):
        groups = without_companions((top / name).groups())
        if spec.label_levels is not None:
            groups = (Group((name, *below), entries) for below, entries in groups)
        found = whole_tables(row, Found(top.location, "folder", groups), lambda _: False, storage)
        if isinstance(found, WholeTables):
            return None
        present += [name] * builder.add(row, found, alone=True)
    if has_others:
        files = top.entries(top.files())
        groups = without_companions(top.tree.walker.stored(list(zip(top.files(), files, strict=True))))
        builder.add(len(folders), Found(top.location, "folder", groups), alone=True)
    if not (present or has_others):
        raise no_images(str(top))
    picked = splits.chosen(folders if candidate.options.split else present, candidate)
    if empty := [name for name in picked if name not in present]:
        raise splits.no_pictures(empty[0], f"{top / empty[0]} is empty")
    listing, rows = builder.build()
    listing = splits.with_split(listing, columns.strings([*folders, None]).take(columns.numbers(rows)))
    return splits.only(listing, picked) if candidate.options.split else listing


def _metadata(top: Place, candidate: Candidate, split: str = "") -> pa.Table | None:
    """Read a folder's metadata, with its names of files starting from `top`."""
    spec = candidate.lister.spec
    for file in (top / split / name for name in _METADATA if name in (top / split).files()):
        data = read(file)
        if b"file_name" not in data[: 1 << 16].replace(b"\0", b"") or spec.column not in (None, "file_name"):
            continue
        table = manifests.parse_list(data, file.location, candidate.lister.storage, "file_name")
        if isinstance(table, pa.Table) and "file_name" in table.column_names:
            for name in {"file_name", spec.paired_column}.intersection(table.column_names):
                if name == "file_name" or table[name].type == pa.string():
                    given = table[name].cast(pa.string()).to_pylist()
                    whole = columns.strings([_from(split, one or "") for one in given])
                    table = table.set_column(table.column_names.index(name), name, whole)
            return with_our_spelling(table, str(file))
    return None


def _from(folder: str, name: str) -> str:
    name = name.replace("\\", "/").removeprefix("./")
    return f"{folder}/{name}" if folder and name[:1] not in "/" and not names.is_url(name) else name


def _joined(tables: dict[str, pa.Table | None], top: Place) -> pa.Table:
    """A split with no metadata has all its pictures, labelled by their folders."""
    parts = []
    for split, table in tables.items():
        if table is None:
            files = [name for name in (top / split).below() if names.is_named_as_image(name)]
            labels = [name.rpartition("/")[0].rpartition("/")[2] or None for name in files]
            arrays = [columns.strings([f"{split}/{name}" for name in files]), columns.strings(labels)]
            table = pa.Table.from_arrays(arrays, ["file_name", "label"])
        elif "label" in table.column_names and not pa.types.is_nested(table["label"].type):
            table = table.set_column(
                table.column_names.index("label"), "label", table["label"].cast(pa.string())
            )
        table = table.rename_columns(
            ["source_split" if one == "split" else one for one in table.column_names]
        )
        parts.append(table.append_column("split", splits.repeated([split], [len(table)])))
    try:
        return pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException as error:
        raise Error(
            f"{top}: its splits' metadata do not agree ({error}). Read those folders apart."
        ) from None


def _listed(table: pa.Table, top: Place, candidate: Candidate) -> Listing:
    lister = candidate.lister

    def entries(given: pa.ChunkedArray, root: str | None) -> Entries:
        return lister.entries(given, top.location)

    def list_paths(given: pa.ChunkedArray, by_folder: bool) -> tuple[Listing, np.ndarray]:
        return Listing.unlabelled(entries(given, None), str(top), top.location), np.arange(len(given))

    if not len(table):
        raise no_images(str(top))
    spec = replace(lister.spec, column="file_name")
    listing = list_table(SourceTable(table, shown=str(top)), spec, top.location, list_paths, entries)
    picked = splits.chosen(splits.own_splits(listing), candidate)
    return (
        splits.only(listing, picked, "id" not in table.column_names) if candidate.options.split else listing
    )


register(ImageFolder())
