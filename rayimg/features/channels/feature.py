"""`channels` makes one row of several files, or the channels of a time axis."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, TypedDict

from rayimg import checks
from rayimg.core.options import Refusal
from rayimg.core.steps import Feature, Step
from rayimg.options import Options, value
from rayimg.sources.listing.listing import Listing, ListSpec
from rayimg.table.schema import PATH_CHANNELS, STEM

TIME = "time"


def _channels(name: str, given: object) -> str | tuple[str, ...]:
    if isinstance(given, str) and given == TIME:
        return TIME
    wanted = 'a list of distinct names in their order, such as ["_0000", "_0001"], or "time"'
    if isinstance(given, str | set | frozenset):
        raise checks.refuse(name, given, wanted)
    found = checks.names(name, given)
    if not found or not all(found) or (isinstance(given, Sequence) and len(found) < len(given)):
        raise checks.refuse(name, given, wanted)
    return found


def _from_flag(text: str) -> str | list[str]:
    return TIME if text == TIME else [name.strip() for name in text.split(",")]


class ChannelKeywords(TypedDict, total=False):
    """Medical images"""

    channels: Annotated[
        str | Sequence[str] | None,
        value(
            "join files as channels, by column, Modality or part of their names; or time for a 4-D file",
            _channels,
            "A,B",
            _from_flag,
        ),
    ]


def channel_names(options: Options) -> tuple[str, ...]:
    """Give the names of the channels that come from files of their own."""
    return options.channels if isinstance(options.channels, tuple) else ()


class Channels(Feature):
    keywords = ChannelKeywords
    early_columns = (PATH_CHANNELS, STEM)

    def refusals(self, options: Options) -> Iterator[Refusal]:
        yield (
            options.channels and options.pixels == "encoded",
            'pixels="encoded" gives a file as it is, and `channels` rearranges pixels. Drop one of the two.',
        )

    def listing(self, spec: ListSpec, options: Options) -> ListSpec:
        names = channel_names(options)
        return replace(spec, streams_from=None, picture_columns=names) if names else spec

    def steps(self, options: Options, listing: Listing) -> Iterator[Step]:
        own = listing.carried
        reloads = own is not None and PATH_CHANNELS in own.column_names and not listing.has_own_pixels
        if options.channels or reloads:
            from rayimg.features.channels.step import JoinChannels, TimeAsChannels

            if reloads or channel_names(options):
                yield JoinChannels(options, channel_names(options), reloads)
            if options.channels == TIME:
                yield TimeAsChannels()
