"""Ways to store items. Each writes them, and lists the entries that the docs say rayimg will find."""

import csv
import io
import tarfile
import warnings
import zipfile
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq

from tests.model.model import Entry

SOURCES = {}


@dataclass
class Place:
    """An empty folder, and the URL at which a server on loopback shows it."""

    folder: Path
    url: str


@dataclass
class Stored:
    source: object
    entries: list[Entry]
    options: dict = field(default_factory=dict)  # what rayimg needs to read this source


def source(name, *annotations, **arguments):
    """Register a way to store items, with the options for annotations that it can serve."""

    def register(store):
        SOURCES[name] = (partial(store, **arguments), set(annotations))
        return store

    return register


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return str(path)


def last_of_each_name(items):
    return list({item.name: item for item in items}.values())


def members(items, options):
    """List the names and bytes of the items' files and sidecars."""
    for item in items:
        yield item.name, item.file.data
        if "sidecars" in options and item.caption:
            yield f"{item.stem}.txt", item.caption.encode()


def write_masks(items, place, options):
    """Write a folder of masks, and return the option that names it."""
    if "masks" not in options:
        return {}
    (place.folder / "masks").mkdir()
    write(place.folder / "masks/spare.png", b"")
    for item in items:
        if item.mask:
            write(place.folder / f"masks/{item.stem}.png", item.mask.data)
    return {"masks": str(place.folder / "masks")}


def entry(item, path, **fields):
    return Entry(path, item.file.data, mask=item.mask and item.mask.data, caption=item.caption, **fields)


def found(items, options, path_of):
    """List the entries of a folder or archive: by name, and labelled by the last folder."""
    entries, seen = [], Counter()
    for item in sorted(items, key=lambda item: item.name):
        seen[item.name] += 1
        path = path_of(item.name) + (f"#{seen[item.name]}" if seen[item.name] > 1 else "")
        if seen[item.name] > 1:
            item = replace(item, mask=None)  # a folder's one mask of that name belongs to the first
        label = item.name.split("/")[-2] if "/" in item.name else None
        is_other = item.file.suffix == "md"
        entries.append(entry(item, path, label=label, is_other=is_other, makes_a_class=not is_other))
    if "sidecars" in options:  # they give no rows, but take places in the listing
        entries += [
            Entry(path_of(f"{item.stem}.txt"), b"", is_other=True, makes_a_class=False)
            for item in items
            if item.caption
        ]
        names = sorted(item.name for item in items) + [f"{item.stem}.txt" for item in items if item.caption]
        entries = [each for _, each in sorted(zip(names, entries, strict=True), key=lambda pair: pair[0])]
    return entries


@source("folder", "masks", "sidecars")
@source("HTTP folder", "masks", "sidecars", served=True)
def folder(items, place, options, served=False):
    items = last_of_each_name(items)
    for name, data in members(items, options):
        write(place.folder / "data" / name, data)
    top = f"{place.url if served else place.folder}/data/"
    entries = found(items, options, lambda name: top + (quote(name) if served else name))
    return Stored(top, entries, write_masks(items, place, options))


@source("ZIP", "masks", "sidecars", compression=zipfile.ZIP_STORED)
@source("deflated ZIP", "masks", "sidecars", compression=zipfile.ZIP_DEFLATED)
def zip_file(items, place, options, compression):
    path = place.folder / "data.zip"
    with zipfile.ZipFile(path, "w", compression) as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about repeated names
        for name, data in members(items, options):
            archive.writestr(name, data)
    return Stored(
        str(path),
        found(items, options, lambda name: f"zip://{name}::{path}"),
        write_masks(items, place, options),
    )


def as_files(options):
    """A tar whose first pictures happen to have captions and no folders would be a WebDataset."""
    return {"layout": "files"} if "sidecars" in options else {}


@source("tar", "masks", "sidecars", suffix="tar")
@source("compressed tar", "masks", "sidecars", suffix="tar.gz")
def tar_file(items, place, options, suffix, stem="data"):
    path = place.folder / f"{stem}.{suffix}"
    with tarfile.open(path, "w:gz" if suffix.endswith("gz") else "w") as archive:
        for name, data in members(items, options):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return Stored(
        str(path),
        found(items, options, lambda name: f"tar://{name}::{path}"),
        write_masks(items, place, options) | as_files(options),
    )


def table_of(items, place, options, pictures, paths):
    """Return a table's columns, its entries and its options, given the column that has the pictures."""
    columns = pictures | {
        "label": [item.name.split("/")[0] if "/" in item.name else None for item in items],
        "note": [f"row {number}" for number in range(len(items))],
    }
    entries = [
        entry(item, path, label=label, boxes=item.boxes, columns={"note": note})
        for item, path, label, note in zip(items, paths, columns["label"], columns["note"], strict=True)
    ]
    columns["label"], needed = pa.array(columns["label"], pa.string()), {}
    if "boxes" in options:
        columns["boxes"] = pa.array([item.boxes for item in items], pa.list_(pa.list_(pa.float64())))
        needed["boxes"] = "boxes"
    if "masks" in options and "path" in pictures:
        masks = [
            item.mask and write(place.folder / f"masks/{item.stem}.png", item.mask.data) for item in items
        ]
        columns["truth"], needed["masks"] = pa.array(masks, pa.string()), "truth"
    elif "masks" in options:
        columns["truth"], needed["masks"] = pa.array([each.mask for each in entries], pa.binary()), "truth"
    return pa.table(columns), entries, needed


@source("table of paths", "masks", "boxes", "sidecars")
@source("frame of paths", "masks", "boxes", "sidecars", form="pandas")
@source("CSV", "masks", "sidecars", form="csv")
@source("Parquet of paths", "masks", "boxes", "sidecars", form="parquet")
@source("table of URLs", "masks", "boxes", "sidecars", served=True)
def listed_paths(items, place, options, form="arrow", served=False):
    on_disk = {item.name: item for item in items}
    for name, data in members(on_disk.values(), options):
        write(place.folder / "data" / name, data)
    items = [replace(on_disk[item.name], boxes=item.boxes) for item in items]
    paths = [
        f"{place.url}/data/{quote(i.name)}" if served else f"{place.folder}/data/{i.name}" for i in items
    ]
    table, entries, needed = table_of(items, place, options, {"path": paths}, paths)
    if form == "parquet":
        pq.write_table(table, place.folder / "list.parquet", row_group_size=2)
        return Stored(str(place.folder / "list.parquet"), entries, needed | {"path_is_list": True})
    if form == "csv":
        with open(place.folder / "list.csv", "w", newline="", encoding="utf-8") as out:
            csv.writer(out).writerows([table.column_names, *(row.values() for row in table.to_pylist())])
        return Stored(str(place.folder / "list.csv"), entries, needed | {"path_is_list": True})
    return Stored(table.to_pandas() if form == "pandas" else table, entries, needed)


@source("list of paths", "sidecars")
@source("text list", "sidecars", in_a_file=True)
def named_files(items, place, options, in_a_file=False):
    """Files that are named keep their order and their repeats, and each gives a row."""
    items = [replace(item, name=f"loose/{item.name}") for item in items]
    on_disk = {item.name: item for item in items}
    for name, data in members(on_disk.values(), options):
        write(place.folder / name, data)
    paths = [str(place.folder / item.name) for item in items]
    entries = [
        entry(on_disk[i.name], path, label=Path(path).parent.name)
        for i, path in zip(items, paths, strict=True)
    ]
    entries = [replace(each, makes_a_class=not each.path.endswith(".md")) for each in entries]
    if in_a_file:
        lines = "".join(f"{item.name}\n" for item in items)
        return Stored(write(place.folder / "list.txt", lines.encode()), entries, {"path_is_list": True})
    return Stored(paths, entries)


@source("two tars", "sidecars")
def two_tars(items, place, options):
    """An archive counts as a folder, so it labels the files at its top."""
    entries = []
    for name, part in (("even", items[::2]), ("odd", items[1::2])):
        if part:
            (place.folder / "shards").mkdir(exist_ok=True)
            stored = tar_file(part, Place(place.folder / "shards", ""), options, "tar", name)
            entries += [replace(each, label=each.label or name) for each in stored.entries]
    return Stored(str(place.folder / "shards"), entries, as_files(options))


@source("table of bytes", "masks", "boxes")
@source("frame of bytes", "masks", "boxes", pandas=True)
def bytes_in_memory(items, place, options, pandas=False):
    pictures = {"image": [item.file.data for item in items]}
    table, entries, needed = table_of(items, place, options, pictures, [None] * len(items))
    return Stored(table.to_pandas() if pandas else table, entries, needed)


@source("Parquet", "masks", "boxes")
def parquet(items, place, options):
    path = place.folder / "data.parquet"
    pictures = {"image": [{"bytes": item.file.data, "path": item.name} for item in items]}
    paths = [f"{path}#{number}" for number in range(len(items))]
    table, entries, needed = table_of(items, place, options, pictures, paths)
    pq.write_table(table, path, row_group_size=2)
    return Stored(str(path), entries, needed)
