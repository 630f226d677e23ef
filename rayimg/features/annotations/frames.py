"""Which pixels a column of boxes or masks is measured in, so that a later read moves it exactly once.

The column's field records the options that led to those pixels from the picture at the row's `path`.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from rayimg.core.samples import Sample, SampleTable
from rayimg.core.spec import Spec
from rayimg.core.steps import Step
from rayimg.errors import Error
from rayimg.pixels.crop import Box, Placement, place
from rayimg.sources.listing.listing import Listing
from rayimg.table.columns import as_mask, edges_of, region_column
from rayimg.table.image import IMAGE
from rayimg.table.schema import BY_BOX_KEY, FRAME_KEY, KIND_KEY, is_measured, is_result

Kind = Literal["boxes", "mask"]
REREAD = 'read its pixels with column="image", or start again from the first source'


class View(NamedTuple):
    """How a result shows its picture. Each pair is (x, y), and `origin` is in the picture's pixels."""

    origin: tuple[float, float]  # the first corner that is shown
    scale: tuple[float, float]
    size: tuple[float, float]  # of the part of the result that is not padding
    margin: tuple[float, float]
    flip: tuple[bool, bool]

    @classmethod
    def of(cls, sides: tuple[int, ...], window: Box | None, placement: Placement | None) -> View:
        """`window` is resized to `sides`, which `placement` then starts from."""
        height, width = (max(side, 1) for side in sides)
        top, left, rows, columns = window or (0, 0, height, width)
        across, down = width / columns, height / rows
        if placement is None:
            return cls((left, top), (across, down), (width, height), (0, 0), (False, False))
        box, (step_down, step_across) = placement.box, placement.scale
        return cls(
            (left + box.left / across, top + box.top / down),
            (across / step_across, down / step_down),
            placement.size[::-1],
            placement.margin[::-1],
            (placement.flip, False),
        )


def view_of(sample: Sample) -> View:
    return View.of(sample.image.header.shape[-3:-1], sample.image.window, sample.plan.placement)


@dataclass(frozen=True)
class Frame:
    """The default is the upright picture's own pixels."""

    size: tuple[int, int] | None = None
    fit: str = "stretch"  # "region" for a crop that the columns `region` and `flipped` describe
    tile: tuple[int, int] | None = None
    orient: str | None = None
    resample: tuple[float, float, float] | None = None
    is_lost: bool = False  # the pixels came from an earlier result's, so `path` no longer leads to them

    @classmethod
    def parse(cls, text: bytes) -> Frame:
        stated: dict[str, Any] = json.loads(text)
        stated.update({key: tuple(one) for key, one in stated.items() if isinstance(one, list)})
        return cls(**stated)

    @property
    def is_deep(self) -> bool:
        """Say whether a volume was resized or cut along its depth too."""
        return 3 in (len(self.size or ()), len(self.tile or ()))

    def with_regions(self, table: SampleTable, name: str) -> SampleTable:
        """The table, with what `view` needs of the source's columns kept beside the listed ones."""
        if self.is_lost:
            raise Error(f"{table.source}: its column {name!r} does not fit the files at `path`; {REREAD}.")
        if not (self.tile or self.fit == "region") or "earlier region" in table.columns.column_names:
            return table
        own = table.carried
        if own is None or "region" not in own.column_names:
            raise Error(
                f"{table.source}: its column {name!r} is measured in tiles or crops, so it needs the column "
                "'region'. Keep both, or drop both."
            )
        edges = edges_of(own["region"])
        # A flip is kept as swapped edges.
        if self.fit == "region" and "flipped" in own.column_names and not self.is_deep:
            edges = np.where(as_mask(own["flipped"].cast(pa.bool_()))[:, None], edges[:, [2, 1, 0, 3]], edges)
        return replace(table, columns=table.columns.append_column("earlier region", region_column(edges)))

    def canvas(self, sides: tuple[int, ...]) -> tuple[int, ...]:
        """Give the height and width of the earlier result of a picture."""
        if self.size and self.fit == "inside":
            height, width = self.tile or sides
            return place(height, width, self.size, "inside").canvas
        return self.size or self.tile or sides

    def view(self, sides: tuple[int, ...], region: np.ndarray) -> View:
        """How the earlier result showed a picture of this height and width."""
        left, top, right, bottom = region.tolist()
        box = Box(top, min(left, right), bottom - top or 1, abs(right - left) or 1)
        sides, placement = self.tile or sides, None
        if self.size and self.fit == "region":
            placement = Placement(box, self.size, self.size, flip=right < left)
        elif self.size:
            placement = place(max(sides[0], 1), max(sides[1], 1), self.size, self.fit)
        return View.of(sides, box if self.tile else None, placement)


def earlier_regions(listed: pa.Table) -> np.ndarray:
    """What `Frame.with_regions` kept, or zeros."""
    has_them = "earlier region" in listed.column_names
    return edges_of(listed["earlier region"]) if has_them else np.zeros((len(listed), 4))


def marked_field(name: str, kind: pa.DataType, holds: Kind, by_box: bool = False) -> pa.Field:
    return pa.field(name, kind, metadata={KIND_KEY: holds} | ({BY_BOX_KEY: "true"} if by_box else {}))


def stored_field(listing: Listing, name: str) -> pa.Field:
    """Give a carried column's field as the source has it."""
    assert listing.carried is not None
    return listing.bulky[name].field if name in listing.bulky else listing.carried.schema.field(name)


def earlier_annotations(listing: Listing) -> tuple[dict[str, Frame], dict[str, Frame]]:
    """Find the columns of boxes, and of masks, that rayimg made.

    Beside a table's own pixels they fit those.
    """
    found: dict[bytes, dict[str, Frame]] = {b"boxes": {}, b"mask": {}}
    for name, kind, frame in _marks(listing):
        found[kind][name] = Frame() if listing.has_own_pixels else frame
    return found[b"boxes"], found[b"mask"]


def loses_frame(listing: Listing) -> bool:
    """Say whether the pixels are an earlier result's in memory, to which no `path` leads."""
    is_moved = listing.has_own_pixels and any(frame != Frame() for *_, frame in _marks(listing))
    return is_moved and bool(listing.files.are_held_cells.any())


class MarkAsLost(Step):
    def extend(self, spec: Spec) -> Spec:
        lost = {FRAME_KEY: json.dumps({"is_lost": True})}
        marked = [
            one._replace(field=one.field.with_metadata(one.field.metadata | lost))
            if is_measured(one.field)
            else one
            for one in spec.columns
        ]
        return replace(spec, columns=tuple(marked))


def _marks(listing: Listing) -> Iterator[tuple[str, bytes, Frame]]:
    if listing.carried is None:
        return
    for field in listing.carried.schema:
        stored = listing.bulky[field.name].field if field.name in listing.bulky else field
        marks = stored.metadata or {}
        if listing.has_own_pixels or is_result(listing.carried.column_names):
            # Some libraries drop the marks. Such a column is checked against any pixels beside it.
            marks = {FRAME_KEY: b"{}", KIND_KEY: _kind_by_type(field.name, stored.type)} | marks
        if FRAME_KEY in marks and marks.get(KIND_KEY) in (b"boxes", b"mask"):
            yield field.name, marks[KIND_KEY], _parsed(marks[FRAME_KEY], field.name, listing.source)


def _kind_by_type(name: str, kind: pa.DataType) -> bytes:
    parts = [kind.field(at).name for at in range(kind.num_fields)]
    if name == "mask" and (kind == IMAGE or parts == ["data", "shape", "dtype"]):
        return b"mask"
    corner = getattr(getattr(kind, "value_type", None), "value_type", None)
    return b"boxes" if name == "boxes" and corner == pa.float32() else b""


def _parsed(text: bytes, name: str, source: str) -> Frame:
    try:
        return Frame.parse(text)
    except (AttributeError, TypeError, ValueError):
        raise Error(
            f"{source}: a later rayimg made its column {name!r}. Upgrade, or drop that column."
        ) from None
