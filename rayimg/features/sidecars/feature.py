"""`sidecars` gives each picture the text of the files beside it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, TypedDict

from rayimg import checks
from rayimg.core.steps import Feature, Step
from rayimg.errors import Error
from rayimg.formats.registry import promises_image
from rayimg.options import Options, names
from rayimg.sources.listing.listing import Listing, ListSpec


def _suffixes(name: str, given: object) -> tuple[str, ...]:
    suffixes = tuple(dict.fromkeys(suffix.removeprefix(".") for suffix in checks.names(name, given)))
    if not all(suffixes) or any(mark in suffix for suffix in suffixes for mark in "/\\\0"):
        raise checks.refuse(name, given, 'a list of suffixes, such as ["txt", "json"]')
    if images := [suffix for suffix in suffixes if promises_image(f".{suffix}")]:
        raise Error(f"sidecars are text, and {images[0]!r} names a picture. Pair pictures with `masks`.")
    return suffixes


class SidecarKeywords(TypedDict, total=False):
    """Finding the pictures"""

    sidecars: Annotated[
        str | Sequence[str] | None,
        names("suffixes of text files beside each picture, such as txt and cls", _suffixes),
    ]


class Sidecars(Feature):
    keywords = SidecarKeywords

    def listing(self, spec: ListSpec, options: Options) -> ListSpec:
        levels = 0 if "cls" in options.sidecars else spec.label_levels
        return replace(spec, companion_suffixes=options.sidecars, label_levels=levels)

    def steps(self, options: Options, listing: Listing) -> Iterator[Step]:
        if options.sidecars:
            from rayimg.features.sidecars.step import PairSidecars

            yield PairSidecars(options)
