"""A Hugging Face repository of Parquet files, or a folder that `save_to_disk` wrote."""

import json
import re
from collections import defaultdict
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from rayimg.errors import Error
from rayimg.layouts import splits
from rayimg.layouts.reading import read
from rayimg.layouts.registry import Candidate, Dataset, Layout, register
from rayimg.sources import names
from rayimg.sources.listing.labels import class_names
from rayimg.sources.listing.places import Archive, Place
from rayimg.sources.tables.files import open_table
from rayimg.sources.tables.in_memory import SourceTable, holds_pictures, picture_column

_Files = dict[Place, str]  # each with its split, or "" if there are none
_NUMBERED = re.compile(r"(\w+(?:\.\w+)*)-\d{5}-of-\d{5}.*\.parquet")  # as the Hub names a split of any name


class HuggingFace(Layout):
    name = "huggingface"
    known_by = "*/SPLIT-*.parquet, SPLIT/*.parquet, dataset_dict.json or state.json"

    def find(self, candidate: Candidate) -> Dataset | None:
        options, top = candidate.options, candidate.top
        if candidate.list_name in ("dataset_dict.json", "state.json") and candidate.location:
            top = candidate.lister.place(candidate.location).parent
        if top is None:
            return None
        saved = _saved(top)
        configurations = {top: saved} if saved else _parquet_files(candidate)
        if not configurations:
            return None
        files = next(iter(configurations.values()))
        schema = _schema(next(iter(files)), candidate)
        if not (saved or options.layout == self.name or schema is None or _is_the_data(schema, candidate)):
            return None
        if len(configurations) > 1:
            folders = (folder.path.removeprefix(top.path).strip("/") or "." for folder in configurations)
            raise Error(
                f"{top} has several configurations, in the folders {', '.join(folders)}. "
                "Name one of those as the source."
            )
        picked = splits.chosen(filter(None, files.values()), candidate)
        # Labels that come with no names are numbered over all the splits, so that their ids agree.
        has_bare_labels = schema is not None and "label" in schema.names and not class_names(schema)
        lists_all = not picked or (has_bare_labels and not options.classes)
        files = {file: split for file, split in files.items() if lists_all or split in picked}
        stated = {file.location: {"split": split} for file, split in files.items() if split}
        candidate.lister.respecify(file_columns=stated)
        source = _unpacked(files, top) if isinstance(top.tree, Archive) else [file.location for file in files]
        if options.split and lists_all:
            assert schema is not None
            listing = candidate.lister.list(source)
            return Dataset(splits.only(listing, picked, renumber="id" not in schema.names), options)
        return Dataset(candidate.lister.find(source), options)


def _unpacked(files: _Files, top: Place) -> SourceTable:
    """Tables cannot be read by parts inside an archive, so they are held in memory."""
    limit = top.tree.storage.max_bytes
    if top.entries([file.path for file in files]).numbers("size").sum() > limit:
        raise Error(
            f"{top}: its tables come to over max_image_bytes={limit:,}. Unpack it, or raise that option."
        )
    try:
        tables = []
        for file, split in files.items():
            data = pa.BufferReader(read(file))
            table = (
                pq.read_table(data) if file.name.endswith(".parquet") else pa.ipc.open_stream(data).read_all()
            )
            is_named = not split or "split" in table.column_names
            tables.append(
                table if is_named else table.append_column("split", splits.repeated([split], [len(table)]))
            )
        return SourceTable(pa.concat_tables(tables, promote_options="permissive"), shown=str(top))
    except (OSError, pa.ArrowException) as error:
        raise Error(
            f"{top}: its tables cannot be read ({error}). Unpack it, to read the sound ones."
        ) from None


def _saved(top: Place) -> _Files:
    if "dataset_dict.json" not in top.files():  # splits may also have been saved one by one
        apart = {
            file: name for name in filter(splits.kind_of, top.folders()) for file in _data_files(top / name)
        }
        return dict.fromkeys(_data_files(top), "") or apart
    listed = _field(top / "dataset_dict.json", "splits")
    return {file: str(split) for split in listed for file in _data_files(top / str(split), is_due=True)}


def _data_files(folder: Place, is_due: bool = False) -> list[Place]:
    """An earlier `save_to_disk` may have left more files than the state names."""
    if not (
        is_due or ("state.json" in folder.files() and any(one.endswith(".arrow") for one in folder.files()))
    ):
        return []
    listed = _field(folder / "state.json", "_data_files")
    return [folder / str(one["filename"]) for one in listed if isinstance(one, dict) and "filename" in one]


def _field(file: Place, key: str) -> list:
    try:
        content = json.loads(read(file))
    except (ValueError, RecursionError) as error:
        raise Error(
            f"{file} says which files hold the data set, and cannot be read: {error}. "
            "Save the data set again, or name its .arrow files."
        ) from None
    return content[key] if isinstance(content, dict) and isinstance(content.get(key), list) else []


def _parquet_files(candidate: Candidate) -> dict[Place, _Files]:
    """Find each configuration's folder, and its files."""
    found: dict[Place, _Files] = defaultdict(dict)
    for folder in candidate.near_top():
        tables = [name for name in folder.files() if name.endswith(".parquet")]
        if folder != candidate.top and splits.kind_of(folder.name):
            found[folder.parent] |= {folder / name: folder.name for name in tables}
            continue
        named = {name: split for name in tables if (split := _split_of(name))}
        is_sharded = folder != candidate.top and all("-" in name for name in named)
        has_splits = folder.name == "data" or any(map(splits.kind_of, named.values()))
        if has_splits and (is_sharded or len(set(named.values())) > 1):
            found[folder] |= {folder / name: split for name, split in named.items()}
    return {folder: files for folder, files in found.items() if files}


def _split_of(name: str) -> str | None:
    first = re.split(r"[-.]", name)[0]
    return match[1] if (match := _NUMBERED.fullmatch(name)) else first if splits.kind_of(first) else None


def _schema(file: Place, candidate: Candidate) -> pa.Schema | None:
    with suppress(Error, OSError, UnicodeError, pa.ArrowException):  # the listing gives it a bad row
        if isinstance(file.tree, Archive):
            return _unpacked({file: ""}, file.parent).table.schema
        return open_table(candidate.lister.storage, file.location).schema
    return None


def _is_the_data(schema: pa.Schema, candidate: Candidate) -> bool:
    """A table that holds no pictures, and lies among picture files, is only notes on those."""
    column = picture_column(pa.Table.from_batches([], schema), candidate.options.column, prefer_embedded=True)
    if holds_pictures(schema, column):
        return True
    assert candidate.top
    loose = (name for name in candidate.top.below() if "/" in name and not name.startswith("assets/"))
    return column is not None and not any(
        names.is_named_as_image(one) or names.is_archive(one) for one in loose
    )


register(HuggingFace())
