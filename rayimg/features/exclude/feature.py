"""`exclude` leaves out the rows that an earlier run has done."""

from collections.abc import Iterator
from typing import Annotated, Any, TypedDict

from rayimg.core.steps import Feature, Step
from rayimg.options import Options, value
from rayimg.sources.listing.listing import Listing


class ExcludeKeywords(TypedDict, total=False):
    """Finding the pictures"""

    # It takes many forms, which its step tells apart.
    exclude: Annotated[
        Any,
        value("paths or saved rows to leave out, so that a job can resume", lambda _, given: given, "DONE"),
    ]


class Exclude(Feature):
    keywords = ExcludeKeywords

    def steps(self, options: Options, listing: Listing) -> Iterator[Step]:
        if options.exclude is not None:
            from rayimg.features.exclude.step import LeaveOut

            yield LeaveOut(options)
