"""`tiles` gives a row for each tile of each picture."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, TypedDict

from rayimg import checks
from rayimg.core.options import Refusal, needing_pixels
from rayimg.core.steps import Feature, Step
from rayimg.features.tiles.grid import Tiles
from rayimg.options import Option, Options, choice, numbers_in, value
from rayimg.sources.listing.listing import Listing, ListSpec

_SIZE = {"metavar": "[Dx]HxW", "type": numbers_in(int, 2, 3)}


def _stride(text: str) -> int | tuple[int, ...]:
    return int(text) if text.isdecimal() else numbers_in(int, 2, 3)(text)


def _tiles(name: str, given: object) -> Tiles:
    if not isinstance(given, Tiles):
        raise checks.refuse(name, given, "a rayimg.Tiles(…)")
    return given


class TileKeywords(TypedDict, total=False):
    """Pixels"""

    tiles: Annotated[
        Tiles | None,
        Option(
            "a row for each tile of a slide, a large picture or a volume",
            _tiles,
            _SIZE,
            more_flags={
                "tile_stride": Option(
                    "the step between tiles, if not their size", _tiles, _SIZE | {"type": _stride}
                ),
                "tile_mpp": value("the size of a tile's pixels", _tiles, "MICRONS", float),
                "tile_tissue": value(
                    "keep tiles with this much that is not blank glass", _tiles, "SHARE", float
                ),
                "tile_edge": choice("what becomes of partial tiles", "drop pad shift", "drop"),
            },
            from_flags=lambda tiles=Tiles.size, **more: Tiles(
                tiles, **{name.removeprefix("tile_"): one for name, one in more.items()}
            ),
        ),
    ]


class Tiling(Feature):
    keywords = TileKeywords
    early_columns = ("region",)

    def refusals(self, options: Options) -> Iterator[Refusal]:
        crop = not isinstance(options.fit, str) and type(options.fit).__name__
        yield (
            crop and options.tiles,
            f"fit={crop}(…) and `tiles` each choose the part that is shown. Drop one.",
        )
        for name in ("series", "orient", "resample"):
            yield (
                options.tiles and len(options.tiles.size) == 2 and getattr(options, name),
                f"`tiles` of two numbers cuts 2-D pictures, and `{name}` is for volumes. Give three numbers.",
            )
        yield from needing_pixels(options, "tiles")

    def implied(self, options: Options) -> Options:
        return options.changed(geometry=True) if options.tiles and len(options.tiles.size) == 3 else options

    def listing(self, spec: ListSpec, options: Options) -> ListSpec:
        return replace(spec, cuts_regions=True, streams_from=None) if options.tiles else spec

    def implied_by(self, listing: Listing, options: Options) -> Options:
        if listing.carried is None or "region" not in listing.carried.column_names:
            return options
        from rayimg.features.tiles.listed import implied_by

        return self.implied(implied_by(listing, options))

    def steps(self, options: Options, listing: Listing) -> Iterator[Step]:
        if options.tiles and len(options.tiles.size) == 3:
            from rayimg.features.tiles.volume_tiles import CutVolumes

            yield CutVolumes(options.tiles, options)
        elif options.tiles:
            from rayimg.features.tiles.step import CutTiles

            yield CutTiles(options.tiles, options)
