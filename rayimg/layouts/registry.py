"""How a layout joins a job: it recognises a source, and gives its samples."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Annotated, NamedTuple, TypedDict

from rayimg import checks
from rayimg.core.steps import Step
from rayimg.errors import Error, redact
from rayimg.options import Options, choice, names, switch
from rayimg.sources.listing.lister import Lister
from rayimg.sources.listing.listing import Listing
from rayimg.sources.parts import Parts

NAMES = ("webdataset",)  # in the order in which they are tried; each is a module here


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


class Dataset(NamedTuple):
    """What a source turned out to hold."""

    samples: Listing | Parts
    options: Options  # the caller's, with those that the layout implies
    steps: Sequence[Step] = ()  # they precede the features'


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
    for name in NAMES if options.layout == "auto" else {options.layout} - {"files"}:
        import_module(f"rayimg.layouts.{name}")
        if dataset := _LAYOUTS[name].find(candidate):
            return dataset
        if options.layout == name:
            raise Error(
                f'{redact(str(candidate.source)[:200])} does not have layout="{name}", which is known by '
                f"{_LAYOUTS[name].known_by}. Check the path, or drop `layout`."
            )
    if options.split:
        raise Error("`split` was given, but the source has no splits. Drop it, or name the split's folder.")
    return Dataset(candidate.lister.list(candidate.source), options)
