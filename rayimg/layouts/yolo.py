"""YOLO: a YAML file names the classes and the splits, and each picture has a text file of boxes."""

import math
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from rayimg.errors import Error, Unusable, redact, warn
from rayimg.features.annotations.objects import AddObjects, LabelFiles, Objects
from rayimg.layouts import splits
from rayimg.layouts.detection import dataset_of, listing_of, spellings, spread
from rayimg.layouts.reading import read, read_names
from rayimg.layouts.registry import Candidate, Dataset, Layout, register
from rayimg.sources import names
from rayimg.sources.archives.sidecars import as_text
from rayimg.sources.listing.places import Place

_SUFFIXES, _USUAL = (".yaml", ".yml"), ("data", "dataset")
_KEYS = re.compile(rb"\bnames\W?\s*:"), re.compile(rb"(?i)\b(?:train|val|dev)\w*\W?\s*:")
_EMPTY = ("", "~", "null", "Null", "NULL", "None")
_LOWEST, _HIGHEST = -0.01, 1.01  # what Ultralytics takes for a fraction


class Yolo(Layout):
    name = "yolo"
    known_by = "a YAML file with `names`, and `train` or `val`"

    def find(self, candidate: Candidate) -> Dataset | None:
        if (found := _description(candidate)) is None:
            return None
        file, content = found
        classes = _classes(content["names"], file)
        listed = {
            key: own
            for key, value in content.items()
            if key != "download"
            and (splits.kind_of(key) or (isinstance(value, str) and value.endswith(".txt")))
            if (own := _texts(value))
        }
        bases = [file.parent / one for path in _texts(content.get("path")) for one in _spellings(path)]
        bases.append(file.parent)
        paths = {
            split: [path for name in listed[split] for path in _pictures(split, name, bases)]
            for split in splits.chosen(listed, candidate)
        }
        disk = file / "/"
        listing = listing_of(
            {split: disk.entries(own).as_named() for split, own in paths.items()},
            candidate,
            file.parent.location,
        )
        label_paths = {split: list(_label_paths(own, file.parent)) for split, own in paths.items()}
        for split, own in label_paths.items():
            if own and splits.kind_of(split) == "train":
                _expect_labels(split, own, file, candidate.trains)
        labels = disk.entries([path for own in label_paths.values() for path in own])
        files = LabelFiles(labels, _Parser(len(classes), bool(_texts(content.get("kpt_shape")))))
        return dataset_of(
            listing, candidate, [AddObjects(files, classes, candidate.options.classes, str(file))]
        )


def _description(candidate: Candidate) -> tuple[Place, dict[str, Any]] | None:
    if candidate.location and (candidate.list_name or "").lower().endswith(_SUFFIXES):
        file = candidate.lister.place(candidate.location)
        if (content := _content(file, is_named=True)) is None:
            raise Error(
                f"{file} describes no YOLO dataset, which needs `names`, and `train` or `val`. Add them."
            )
        return file, content
    if (top := candidate.top) is None:
        return None
    present = [name for name in top.files() if name.lower().endswith(_SUFFIXES)]
    usual = [name for name in present if name.rpartition(".")[0].lower() in _USUAL]
    # A plain folder may have a YAML file for each picture, and on a server each costs a request.
    tried = list(dict.fromkeys([*usual, *present]))[: 2 if names.is_url(top.location) else 16]
    found = {name: content for name in tried if (content := _content(top / name)) is not None}
    if len(found) > 1 and len(found.keys() & usual) != 1:
        raise Error(f"{top} has several YOLO datasets: {', '.join(found)}. Name one of them as the source.")
    return next(((top / name, content) for name, content in found.items()), None)


def _content(file: Place, is_named: bool = False) -> dict[str, Any] | None:
    data = read(file)
    if not (is_named or all(key.search(data) for key in _KEYS)):
        return None
    try:
        # The base loader builds only text, lists and maps, so a class called `no` or `007` keeps its name.
        content = yaml.load(data, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(redact(str(error)).replace('in "<byte string>", ', "at ").split())
        raise Error(f'{file}: it is not valid YAML: {cause}. Mend it, or pass layout="files".') from None
    is_yolo = isinstance(content, dict) and "names" in content
    return content if is_yolo and {"train", "val"} & set(map(splits.kind_of, content)) else None


def _texts(value: object) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [one.replace("\\", "/") for one in items if isinstance(one, str) and one not in _EMPTY]


def _classes(given: object, file: Place) -> list[str]:
    """An id that a map leaves out is its own name."""
    numbered = {str(at): one for at, one in enumerate(given)} if isinstance(given, list) else given
    if not isinstance(numbered, dict) or not all(
        re.fullmatch("[0-9]{1,6}", key) and isinstance(name, str) for key, name in numbered.items()
    ):
        raise Error(f"{file}: `names` must be a list of the classes, or a map from 0, 1, … to them. Mend it.")
    by_id = {int(key): name for key, name in numbered.items()}
    return [by_id.get(number, str(number)) for number in range(max(by_id, default=-1) + 1)]


def _spellings(name: str) -> list[str]:
    """Roboflow writes ../train/images for a folder beside the YAML file."""
    return list(dict.fromkeys([name, re.sub(r"^(?:\.\./)+", "", name)]))


def _pictures(split: str, name: str, bases: list[Place]) -> list[str]:
    places = list(dict.fromkeys(base / one for base in bases for one in _spellings(name)))
    for place in places:
        if name.lower().endswith(".txt"):
            if place.is_file():
                return _listed(split, place, bases)
        elif names.is_named_as_image(name) and place.is_file():
            return [place.path]
        elif found := list(filter(names.is_named_as_image, place.below())):
            prefix = posixpath.join(place.path, "")
            return [prefix + one for one in found]
    hint = ", or the server shows no index pages" * names.is_http(places[0].location)
    raise splits.no_pictures(split, f"there are none at {' or '.join(map(str, places))}{hint}")


def _listed(split: str, file: Place, bases: list[Place]) -> list[str]:
    """Names may start with folders that the dataset has left, such as CVAT's `data/` or another disk's."""
    lines = read_names(file)
    if not lines:
        return []
    for dropped in range(max(1, lines[0].count("/"))):  # the pictures' own folder stays
        for base in dict.fromkeys([file.parent, *bases]):
            if any((base / line.split("/", dropped)[-1]).is_file() for line in spread(lines)):
                return [(base / line.split("/", dropped)[-1]).path for line in lines]
    raise splits.no_pictures(split, f"those that {file} lists, such as {redact(lines[0])}, are missing")


def _label_paths(paths: list[str], top: Place) -> Iterator[str]:
    folders: dict[str, tuple[str, dict[str, str]]] = {}
    for path in paths:
        folder, _, name = path.rpartition("/")
        if folder not in folders:
            own = _label_folder(folder + "/", top)
            folders[folder] = own, spellings((top / own).files() if (top / own).is_at_hand() else (), ".txt")
        (own, spelt), stem = folders[folder], name.rpartition(".")[0]
        yield own + (spelt.get(stem) or stem + ".txt")


def _expect_labels(split: str, label_paths: list[str], file: Place, trains: bool) -> None:
    """One picture may show only background. If a whole training split does, its labels lie elsewhere."""
    folders = [
        file.parent / one for one in dict.fromkeys(path.rpartition("/")[0] + "/" for path in label_paths)
    ]
    if any(
        not one.is_at_hand() or any(name.lower().endswith(".txt") for name in one.files()) for one in folders
    ):
        return
    message = (
        f"{file}: the split {split!r} has no label files, so none of its pictures has a box. Put them in "
        f"{folders[0]}, or name the folder of pictures to read those alone."
    )
    if trains:
        raise Error(message)
    warn(message)


def _label_folder(folder: str, top: Place) -> str:
    """The last folder `images` becomes `labels`. With none, the label files lie beside the pictures."""
    if not (match := re.fullmatch("(?is)(.*)/(images)/(.*)", folder)):
        return folder
    above, images, below = match.groups()
    parent = top / f"{above}/"
    present = [one for one in (parent.folders() if parent.is_at_hand() else ()) if one.lower() == "labels"]
    twin = f"{above}/{max(present, default='labels')}/{below}"  # lower case sorts last
    # A folder above the dataset, or one that is spelt otherwise, may have nothing to do with labels.
    is_doubtful = images != "images" or (top.path + "/").startswith(f"{above}/{images}/")
    return folder if is_doubtful and not (top / twin).files() else twin


@dataclass(frozen=True)
class _Parser:
    classes: int
    has_keypoints: bool

    def __call__(self, data: bytes) -> Objects:
        corners: list[float] = []
        ids = []
        for number, line in enumerate(as_text(data).splitlines(), 1):
            if fields := line.split():
                try:
                    label, *values = map(float, fields)
                    corners += self._box(values)
                    if not (label.is_integer() and 0 <= label < self.classes):
                        raise ValueError(f"its class is not one of the {self.classes} in `names`")
                except ValueError as error:
                    raise Unusable(
                        f"line {number} is {redact(line.strip())[:60]!r}: {error}; mend it"
                    ) from None
                ids.append(int(label))
        return Objects(corners, ids, are_fractions=True)

    def _box(self, values: list[float]) -> tuple[float, ...]:
        if len(values) == 4 or (self.has_keypoints and len(values) > 4):
            x, y, width, height = values[:4]
        elif len(values) >= 6 and len(values) % 2 == 0 and math.isfinite(sum(values)):
            xs, ys = values[::2], values[1::2]
            width, height = max(xs) - min(xs), max(ys) - min(ys)
            x, y = min(xs) + width / 2, min(ys) + height / 2
        elif len(values) == 5:
            raise ValueError("it has a sixth number, such as a prediction's confidence or a track's id")
        else:
            raise ValueError("a class is followed by x, y, width and height, or by the points of a polygon")
        if not (_LOWEST <= x <= _HIGHEST >= y >= _LOWEST and 0 <= width <= _HIGHEST >= height >= 0):
            raise ValueError("its numbers are not fractions of the picture, from 0 to 1")
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2


register(Yolo())
