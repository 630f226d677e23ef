"""COCO: a JSON file for each split lists its pictures, and their boxes and outlines."""

import re
from collections import Counter
from dataclasses import replace

import pyarrow as pa

from rayimg.core.steps import Step
from rayimg.errors import Error, redact
from rayimg.features.annotations.objects import AddObjects
from rayimg.features.annotations.outlines import DrawOutlines
from rayimg.layouts import coco_file, splits
from rayimg.layouts.coco_file import Categories, CocoFile, Records
from rayimg.layouts.detection import dataset_of, listing_of, spread
from rayimg.layouts.reading import read
from rayimg.layouts.registry import Candidate, Dataset, Layout, register
from rayimg.sources import names
from rayimg.sources.entries import Entries
from rayimg.sources.listing import manifests
from rayimg.sources.listing.places import Place
from rayimg.table import columns

_INSTANCES, _ROBOFLOW = re.compile(r"instances_(.+)\.json"), "_annotations.coco.json"


class Coco(Layout):
    name = "coco"
    known_by = f"its JSON file, annotations/instances_*.json or SPLIT/{_ROBOFLOW}"

    def find(self, candidate: Candidate) -> Dataset | None:
        options, has_masks = candidate.options, candidate.options.masks is True
        found = _named(candidate) if candidate.list_name or options.path_is_list else _in_folder(candidate)
        if found is None:
            return None
        files, categories = found
        classes, numbers = _classes(categories)
        folders = {split: _folder(file, split, candidate) for split, file in files.items()}
        pictures = {
            split: candidate.lister.entries(pa.chunked_array([columns.strings(file.names)]), folders[split])
            for split, file in files.items()
        }
        listing = listing_of(pictures, candidate, next(iter(folders.values())))
        listing = splits.with_column(
            listing, "image_id", coco_file.id_column([one for file in files.values() for one in file.ids])
        )
        listing = replace(listing, root=names.absolute(options.root, None) if options.root else listing.root)
        id_type = coco_file.id_column([key for own in categories.values() for key in own]).type
        records = pa.concat_tables([file.records(numbers[split], id_type) for split, file in files.items()])
        extra = pa.field("box_category_ids", pa.list_(id_type))
        steps: list[Step] = [
            AddObjects(Records(Entries.of([]), records), classes, options.classes, listing.source, extra)
        ]
        steps += [DrawOutlines(options.mask_fill)] if has_masks else []
        return dataset_of(listing, candidate, steps, has_masks=has_masks)


_Found = tuple[dict[str, CocoFile], dict[str, Categories]]  # the splits to read, and the categories of all


def _named(candidate: Candidate) -> _Found | None:
    if candidate.location is None:
        return None
    if names.split_member(location := candidate.location):
        data = read(candidate.lister.place(location))
    else:
        location, data = candidate.lister.list_file(location)
    if (file := coco_file.parse(data, location, candidate.options.masks is True)) is None:
        return None
    candidate.lister.forget_list_files()
    match = _INSTANCES.fullmatch(candidate.list_name or "")
    (split,) = splits.chosen([match[1]] if match and candidate.options.split else [], candidate) or [""]
    return {split: file}, {split: file.categories}


def _in_folder(candidate: Candidate) -> _Found | None:
    if (top := candidate.top) is None:
        return None
    matches = map(
        _INSTANCES.fullmatch, (top / "annotations").files() if "annotations" in top.folders() else ()
    )
    places = {match[1]: top / "annotations" / match[0] for match in matches if match}
    beside = ["", *top.folders()] if any(map(splits.kind_of, top.folders())) else [""]
    places = places or {name: top / name / _ROBOFLOW for name in beside if _ROBOFLOW in (top / name).files()}
    if not places:
        return None
    picked, files, categories = splits.chosen(filter(None, places), candidate) or [""], {}, {}
    for split, place in places.items():
        if split in picked:
            if (
                file := coco_file.parse(read(place), place.location, candidate.options.masks is True, True)
            ) is None:
                raise Error(
                    f'{place}: it is not COCO, which has a list `images`. Mend it, or pass layout="files".'
                )
            files[split], categories[split] = file, file.categories
        elif not candidate.options.classes:
            categories[split] = coco_file.categories(read(place), place.location)
    return files, categories


def _classes(categories: dict[str, Categories]) -> tuple[list[str], dict[str, dict[object, int]]]:
    """Number the classes in order of category id. Splits share a class by its name, whatever its id in each.

    Categories of one file that share a name stay apart.
    """
    keys: dict[str, dict[object, tuple[str, int]]] = {}
    for split, own in categories.items():
        seen: Counter[str] = Counter()
        keys[split] = {}
        for key in sorted(own, key=_order):
            keys[split][key] = own[key], seen[own[key]]
            seen[own[key]] += 1
    pairs = sorted((pair for own in keys.values() for pair in own.items()), key=lambda pair: _order(pair[0]))
    numbers = {one: number for number, one in enumerate(dict.fromkeys(one for _, one in pairs))}
    return [name for name, _ in numbers], {
        split: {key: numbers[one] for key, one in own.items()} for split, own in keys.items()
    }


def _order(key: object) -> tuple[bool, object]:
    return isinstance(key, str), key


def _folder(file: CocoFile, split: str, candidate: Candidate) -> str:
    """Find the pictures' folder, by trying a few of their names in the places where tools put them."""
    options, lister = candidate.options, candidate.lister
    given = [names.absolute(options.root, None)] if options.root else []
    probes = [
        name.replace("\\", "/") for name in spread(file.names) if not (name[:1] == "/" or "://" in name)
    ]
    is_packed = names.split_member(file.location)
    here = (
        lister.place(file.location).parent if is_packed else lister.place(manifests.folder_of(file.location))
    )
    stem = lister.place(file.location).name.removesuffix(".json")
    own = list(dict.fromkeys(filter(None, [split, stem.rpartition("_")[2], stem])))
    inside = [*own, *(f"images/{name}" for name in own), "images", "data"]
    tried: list[Place] = [root / name for root in map(lister.place, given) for name in ("", *inside)]
    if not (given and candidate.list_name):
        tried += [here, *(base / name for name in inside for base in (here.parent, here)), here.parent]
    for folder in dict.fromkeys(tried):
        if not probes or any((folder / name).is_file() for name in probes):
            return folder.location
    if options.path_is_list or (given and candidate.list_name):  # each picture then gives a bad row
        return tried[0].location
    cause = (
        f"those that {redact(file.location)} lists, such as {redact(probes[0])}, are not in the usual folders"
    )
    if split:
        raise splits.no_pictures(split, cause)
    raise Error(f"No pictures were found: {cause}. Give their folder as `root`.")


register(Coco())
