"""`exclude` leaves out the rows that an earlier run has done."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, TypedDict

from rayimg.core.steps import Feature, Step
from rayimg.options import Options, value
from rayimg.sources.listing.listing import Listing, ListSpec


class ExcludeKeywords(TypedDict, total=False):
    """Finding the pictures"""

    # It takes many forms, which its step tells apart.
    exclude: Annotated[
        Any,
        value("paths or saved rows to leave out, so that a job can resume", lambda _, given: given, "DONE"),
    ]


class Exclude(Feature):
    keywords = ExcludeKeywords

    def listing(self, spec: ListSpec, options: Options) -> ListSpec:
        """A table may name one path twice, and only all its rows tell which of them is done."""
        return spec if options.exclude is None else replace(spec, streams_from=None)

    def steps(self, options: Options, listing: Listing) -> Iterator[Step]:
        if options.exclude is not None:
            from rayimg.features.exclude.step import LeaveOut

            yield LeaveOut(options)
