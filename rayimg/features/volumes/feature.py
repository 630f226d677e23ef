"""Volumes: stacking DICOM slices, their geometry, and turning and resampling them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, TypedDict

from rayimg import checks
from rayimg.core.options import Refusal, needing_pixels
from rayimg.core.steps import Feature, Step
from rayimg.errors import Error
from rayimg.options import Options, numbers_in, switch, value
from rayimg.sources.listing.listing import Listing, ListSpec

COLUMNS = ("spacing", "origin", "direction", "series_uid", "paths", "positions")


def _orient(name: str, given: object) -> str:
    code = given.upper() if isinstance(given, str) else ""
    if len(code) != 3 or not all(set(code) & set(sides) for sides in ("LR", "PA", "SI")):
        raise checks.refuse(name, given, 'a letter each of L or R, P or A and S or I, such as "LPS"')
    return code


class VolumeKeywords(TypedDict, total=False):
    """Medical images"""

    series: Annotated[bool, switch("a row for each volume, however its slices are stored")]
    geometry: Annotated[bool, switch("add spacing, origin and direction")]
    rescale: Annotated[bool, switch("give real-world values, such as Hounsfield units", True)]
    orient: Annotated[
        str | None,
        value("turn volumes so that x, y and z grow towards these sides, such as LPS", _orient, "CODE"),
    ]
    resample: Annotated[
        tuple[float, float, float] | None,
        value(
            "resample volumes to this (x, y, z) spacing, in millimetres",
            checks.numbers(3, float, "(x, y, z), three positive spacings in millimetres"),
            "X,Y,Z",
            numbers_in(float, 3),
        ),
    ]


class Volumes(Feature):
    keywords = VolumeKeywords
    early_columns = ("paths", "positions")

    def refusals(self, options: Options) -> Iterator[Refusal]:
        yield (
            options.resample and options.interpolation == "bicubic",
            '`resample` does not take interpolation="bicubic". Use "bilinear" or "nearest".',
        )
        yield from needing_pixels(options, "resample", "orient")

    def implied(self, options: Options) -> Options:
        if options.series and options.pixels == "encoded":
            raise Error('pixels="encoded" holds one file a row, and a series has many. Drop one of the two.')
        return options.changed(geometry=True) if options.series or options.orient else options

    def listing(self, spec: ListSpec, options: Options) -> ListSpec:
        return replace(spec, streams_from=None) if options.series else spec

    def implied_by(self, listing: Listing, options: Options) -> Options:
        if not _has_our_columns(listing):
            return options
        from rayimg.features.volumes.step import lists_series

        return self.implied(options.changed(series=True)) if lists_series(listing, options) else options

    def steps(self, options: Options, listing: Listing) -> Iterator[Step]:
        if options.geometry or options.resample or not options.rescale or _has_our_columns(listing):
            from rayimg.features.volumes.step import GroupSeries, PlaceVolumes

            yield from [PlaceVolumes(options), *[GroupSeries()] * options.series]


def _has_our_columns(listing: Listing) -> bool:
    return listing.carried is not None and not set(COLUMNS).isdisjoint(listing.carried.column_names)
