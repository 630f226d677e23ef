"""Masks and boxes, which go through every crop, flip and resize with their pictures."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg import checks
from rayimg.core.options import Refusal, needing_pixels
from rayimg.core.steps import Feature, Step
from rayimg.errors import Error
from rayimg.options import Option, Options, names, value
from rayimg.sources.listing.listing import Listing, ListSpec
from rayimg.table.schema import is_by_box, is_measured


def _masks(name: str, given: object) -> object:
    if isinstance(given, bool | np.bool_):
        return bool(given) or None
    if not (callable(given) or isinstance(given, str | os.PathLike)) or given == "":
        raise checks.refuse(name, given, "a column, a folder, a function from path to path, or True")
    return given


def _mask_names(name: str, given: object) -> tuple[str, ...]:
    found = checks.names(name, given)
    count = len(given) if isinstance(given, Sequence) and not isinstance(given, str) else len(found)
    if not found or len({one.strip().casefold() for one in found} - {""}) != count:
        raise checks.refuse(name, given, 'a list of distinct names of structures, such as ["GTV", "Bladder"]')
    return found


class AnnotationKeywords(TypedDict, total=False):
    """Annotations"""

    masks: Annotated[
        str | os.PathLike[str] | Callable[[str], str | os.PathLike[str] | None] | bool | None,
        Option(
            "a column, folder or function that gives each picture's mask; True for the source's own",
            _masks,
            {"metavar": "WHERE", "nargs": "?", "const": True},
        ),
    ]
    mask_names: Annotated[
        str | Sequence[str] | None,
        names("the structures to keep of a SEG or RTSTRUCT, numbered from 1", _mask_names),
    ]
    mask_fill: Annotated[
        int,
        value(
            "the mask's value in padding",
            lambda name, given: checks.whole_number(name, given, -math.inf),
            "N",
            int,
            0,
        ),
    ]
    boxes: Annotated[
        str | None,
        value(
            "a column of (left, top, right, bottom) boxes to move with the pictures",
            checks.column_name,
            "NAME",
        ),
    ]


class Annotations(Feature):
    keywords = AnnotationKeywords
    early_columns = ("mask_paths", "mask_names", "boxes", "box_labels")

    def refusals(self, options: Options) -> Iterator[Refusal]:
        yield (
            options.mask_names and options.masks is not True,
            "`mask_names` picks structures of a DICOM SEG or RTSTRUCT, so it needs masks=True.",
        )
        yield from needing_pixels(options, "masks")

    def listing(self, spec: ListSpec, options: Options) -> ListSpec:
        return replace(
            spec,
            # A folder of masks may look like a class until the masks are paired, so that step numbers labels.
            classes=spec.classes if options.masks in (None, True) else None,
            paired_column=options.masks if isinstance(options.masks, str) else None,
            wanted_column=options.boxes,
            streams_from=spec.streams_from if isinstance(options.masks, str | None) else None,
        )

    def implied_by(self, listing: Listing, options: Options) -> Options:
        if not _may_be_annotated(listing):
            return options
        from rayimg.features.annotations.frames import earlier_annotations

        boxes, masks = earlier_annotations(listing)
        masks_option = options.masks or ("mask" if "mask" in masks else None)
        return options.changed(masks=masks_option, boxes=options.boxes or next(iter(boxes), None))

    def steps(self, options: Options, listing: Listing) -> Iterator[Step]:
        if not (options.masks or options.boxes or options.mask_fill or _may_be_annotated(listing)):
            return
        from rayimg.features.annotations.boxes import MoveBoxes, NumberBoxLabels
        from rayimg.features.annotations.frames import (
            Frame,
            MarkAsLost,
            earlier_annotations,
            loses_frame,
            stored_field,
        )
        from rayimg.features.annotations.mask_pairing import FollowMask, NoteForeignMask, PairMasks

        boxes, masks = earlier_annotations(listing)
        if (options.boxes or boxes) and len(options.tiles.size if options.tiles else options.size or ()) == 3:
            raise Error("`boxes` are 2-D, so they cannot follow three numbers in `size` or `tiles`.")
        if options.mask_fill and not (options.masks or masks):
            raise Error("`mask_fill` is the value of a mask's padding, so it needs `masks`.")
        if options.masks is True:
            if not options.series:
                raise Error(
                    "masks=True takes masks from a VOC or COCO dataset, or each volume's from a DICOM SEG or "
                    "RTSTRUCT. For those, add series=True."
                )
            from rayimg.features.annotations.segments.step import PairSegmentations

            yield PairSegmentations(options)
        elif not options.masks:
            yield NoteForeignMask()
        elif options.masks not in list(masks):
            yield PairMasks(options)
        for name, frame in masks.items():
            if name == options.masks or name != "mask":
                yield FollowMask(name, frame, options, is_by_box(stored_field(listing, name)))
        for name, frame in (({options.boxes: Frame()} if options.boxes else {}) | boxes).items():
            yield MoveBoxes(name, frame)
        if options.classes and _has_only_box_labels(listing):
            yield NumberBoxLabels(options.classes)
        if loses_frame(listing):
            yield MarkAsLost()


def _may_be_annotated(listing: Listing) -> bool:
    own = [
        *(listing.carried.schema if listing.carried is not None else ()),
        *(one.field for one in listing.bulky.values()),
    ]
    return any(field.name in ("mask", "boxes", "box_labels") or is_measured(field) for field in own)


def _has_only_box_labels(listing: Listing) -> bool:
    own = listing.carried
    if own is None or "box_labels" not in own.column_names or listing.columns["label"].null_count < len(own):
        return False
    return (
        not pa.types.is_nested(own["box_labels"].type)
        or not len(own)
        or len(pc.list_flatten(own["box_labels"])) > 0
    )
