"""How a layout joins a job: it recognises a source, and gives its samples."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from types import MappingProxyType
from typing import Annotated, NamedTuple, TypedDict

from rayimg import checks
from rayimg.core.steps import Step
from rayimg.errors import Error, redact
from rayimg.layouts.splits import SPLIT, by_own_column
from rayimg.options import Options, choice, names, switch
from rayimg.sources import names as paths
from rayimg.sources.listing import braces
from rayimg.sources.listing.lister import Lister
from rayimg.sources.listing.listing import Listing
from rayimg.sources.listing.parts import Parts
from rayimg.sources.listing.places import Archive, Place

# Each is a module here. They are tried in this order, and loaded only for a source that shows their sign:
# how the name of a file ends, or the name of a folder.
_SIGNS = {
    "huggingface": ((".parquet", "dataset_dict.json", "state.json"), ""),
    "webdataset": None,
    "yolo": ((".yaml", ".yml", ".YAML", ".YML"), ""),
    "voc": ((), "JPEGImages"),
    "coco": ((".json",), f"annotations|{SPLIT}"),
    "imagefolder": (("metadata.csv", "metadata.jsonl"), SPLIT),
}
NAMES = tuple(_SIGNS)
_LIST_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".yaml", ".yml")
_FEW_FOLDERS = 16


class LayoutKeywords(TypedDict, total=False):
    """Finding the pictures"""

    layout: Annotated[
        str,
        choice(
            "how the dataset is laid out, if not as it seems", " ".join(("auto", "files", *NAMES)), "auto"
        ),
    ]
    split: Annotated[
        str | Sequence[str] | None, names("the splits to read, such as train or val", checks.names)
    ]
    indexed: Annotated[
        bool | None, switch("index every member of the shards first, or else stream them", None)
    ]


@dataclass(frozen=True)
class Candidate:
    """A source that may have a layout."""

    source: object
    options: Options
    lister: Lister
    rereads: bool = False  # the caller reads it many times, and so gains from an index
    trains: bool = False  # the caller must not mix splits unasked

    @cached_property
    def location(self) -> str | None:
        """Give the source's absolute name, if it is one name and no pattern."""
        source, root = self.source, self.options.root
        source = source[0] if isinstance(source, list | tuple) and len(source) == 1 else source
        if not isinstance(source, str | os.PathLike) or not (name := os.fsdecode(source)):
            return None
        member, outer = paths.split_member(name) or (None, name)
        location = paths.absolute(outer, root and paths.absolute(root, None))
        is_list = self.options.path_is_list
        if (
            root
            and (is_list or not os.path.exists(location))
            and os.path.exists(outer)
            and not os.path.isdir(outer)
        ):
            location = paths.absolute(outer, None)  # `root` is then for the names that this file lists
        unsure = (member or "") + ("" if os.path.exists(location) else paths.plain_name(location))
        if not is_list and (paths.GLOB.search(unsure) or braces.has_braces(unsure)):
            return None
        return location if member is None else f"{name[:3]}://{member}::{location}"

    @cached_property
    def list_name(self) -> str | None:
        """Give the name of a source that is one file which lists or describes pictures."""
        if self.location is None or os.path.isdir(self.location):
            return None
        name = (paths.split_member(self.location) or [paths.plain_name(self.location)])[0].rpartition("/")[2]
        return name if self.options.path_is_list or name.lower().endswith(_LIST_SUFFIXES) else None

    @cached_property
    def place(self) -> Place | None:
        """Give the source, if it is a folder on a disk or a server."""
        location = self.location
        if location is None or self.list_name or self.options.path_is_list or not self.options.recurse:
            return None
        if paths.is_http(location):
            is_folder = location.endswith("/") and "?" not in location
        elif paths.is_url(location):
            is_folder = not (paths.is_named_as_image(location) or paths.is_archive(location))
        else:
            is_folder = os.path.isdir(location)
        return self.lister.place(location) if is_folder and not paths.split_member(location) else None

    @cached_property
    def top(self) -> Place | None:
        """Give the dataset's top folder. This indexes an archive, and enters a lone folder in it."""
        if self.location is None or self.list_name or self.options.path_is_list or not self.options.recurse:
            return None
        outer = (paths.split_member(self.location) or ("", self.location))[1]
        if self.place or not paths.is_archive(paths.plain_name(outer)):
            return self.place
        top = self.lister.place(self.location)
        if not isinstance(top.tree, Archive) or top.tree.damage:  # which a plain listing reports
            return None
        while len(folders := top.folders()) == 1 and not re.fullmatch(SPLIT, folders[0]):
            if not all(name.lower().startswith(("readme", "licen")) for name in top.files()):
                break
            top /= folders[0]
        return top

    def shows(self, layout: str) -> bool:
        """Say whether the source has the sign of a layout."""
        if (sign := _SIGNS[layout]) is None or (layout == "coco" and self.options.path_is_list):
            return True
        ends, folder = sign
        if self.list_name:
            return self.list_name.lower().endswith(ends)
        if layout == "huggingface":
            return any(one.has_file_ending(ends) for one in self.near_top())
        top = self.top
        return top is not None and (
            top.has_file_ending(ends) or any(map(re.compile(folder).fullmatch, top.folders()))
        )

    def near_top(self) -> list[Place]:
        """Give the folders where tables may lie. The walk reuses what is seen of them, but has to hold it."""
        if self.top is None:
            return []
        folders = self.top.folders()
        if len(folders) > _FEW_FOLDERS and "README.md" not in self.top.files():
            folders = [name for name in folders if name == "data"]
        inside = [self.top / name for name in folders]
        splits = [one / name for one in inside for name in one.folders()[:8] if re.fullmatch(SPLIT, name)]
        return [self.top, *inside, *splits]


class Dataset(NamedTuple):
    """What a source turned out to hold."""

    samples: Listing | Parts
    options: Options  # the caller's, with those that the layout implies
    steps: Sequence[Step] = ()  # they precede the features'
    served: Mapping[str, object] = MappingProxyType({})  # the options that they serve, as features see them
    layout: str = ""


class Layout(ABC):
    name: str
    known_by: str  # for the message to a caller who named it for another kind of source

    @abstractmethod
    def find(self, candidate: Candidate) -> Dataset | None:
        """Give None for any other kind of source, at next to no cost."""


_LAYOUTS: dict[str, Layout] = {}


def register(layout: Layout) -> None:
    _LAYOUTS[layout.name] = layout


def find_dataset(candidate: Candidate) -> Dataset:
    options = candidate.options
    # A look into a tar indexes it, which must wait until it is known to be no shard that streams.
    order = NAMES if candidate.place else sorted(NAMES, key=lambda name: name != "webdataset")
    for name in order if options.layout == "auto" else {options.layout} - {"files"}:
        if options.layout == "auto" and not candidate.shows(name):
            continue
        import_module(f"rayimg.layouts.{name}")
        if dataset := _LAYOUTS[name].find(candidate):
            return dataset._replace(layout=name)
        if options.layout == name:
            raise Error(
                f'{redact(str(candidate.source)[:200])} does not have layout="{name}", which is known by '
                f"{_LAYOUTS[name].known_by}. Check the path, or drop `layout`."
            )
    source = candidate.source
    if candidate.list_name and not options.path_is_list:
        source, options = candidate.location, options.changed(path_is_list=True)
        candidate.lister.respecify(path_is_list=True)
    if options.split:
        return Dataset(by_own_column(candidate.lister.list(source), candidate), options)
    return Dataset(candidate.lister.find(source), options)
