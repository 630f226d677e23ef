"""The step that draws a mask with a channel for each box, from COCO's polygons and run-length codes."""

import json
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.core.assemble import made
from rayimg.core.products import BufferProduct
from rayimg.core.samples import Sample
from rayimg.core.spec import Spec
from rayimg.core.steps import Step
from rayimg.errors import Error, Unusable, check_size, require
from rayimg.features.annotations.frames import marked_field, view_of
from rayimg.features.annotations.objects import NAME, Objects
from rayimg.formats import exif
from rayimg.table.image import IMAGE, packed_column

_UINT8 = np.dtype(np.uint8)


def _tools() -> Any:
    return require("pycocotools.mask", "coco", "Masks from COCO's outlines")


class DrawOutlines(Step):
    def __init__(self, fill: int) -> None:
        if not 0 <= fill <= 255:
            raise Error(f"mask_fill={fill} does not fit the uint8 of COCO's masks. Choose from 0 to 255.")
        _tools()
        self._fill = fill

    def extend(self, spec: Spec) -> Spec:
        column = made("mask", IMAGE, _Drawn(self._fill, spec.codec.max_bytes))
        return (
            spec.adding(column._replace(field=marked_field("mask", IMAGE, "mask", by_box=True)))
            if spec.plan.has_pixels
            else spec
        )


class _Drawn(BufferProduct):
    def __init__(self, fill: int, max_bytes: int) -> None:
        self._fill, self._max_bytes = fill, max_bytes

    def _shape(self, sample: Sample) -> tuple[int, ...]:
        return (*sample.plan.layout[0][-3:-1], len(sample.others[NAME].classes))

    def sizes(self, samples: Sequence[Sample]) -> list[int]:
        sizes = (0 if sample.fault else prod(self._shape(sample)) for sample in samples)
        return [size if size <= self._max_bytes else 0 for size in sizes]

    def write(self, sample: Sample, out: memoryview) -> None:
        check_size(prod(self._shape(sample)), self._max_bytes, "its mask")
        objects: Objects = sample.others[NAME]
        height, width = sample.image.file_header.shape[-3:-1]
        across, down = map(round, objects.size or (width, height))
        check_size(across * down, self._max_bytes, "its mask")
        view, mask = view_of(sample), np.ndarray(self._shape(sample), _UINT8, out)
        # For each column and row of the result, where its centre lies in the picture, from 0 to 1.
        xs, ys = (
            (view.origin[axis] + (np.arange(view.size[axis]) + 0.5) / view.scale[axis]) / side
            for axis, side in enumerate((width, height))
        )
        xs = xs[::-1] if view.flip[0] else xs
        is_beyond = (ys >= 1)[:, None] | (xs >= 1)
        left, top = map(int, view.margin)
        planes = np.full((mask.shape[2], *mask.shape[:2]), self._fill, _UINT8)
        for plane, outline in zip(planes, objects.outlines, strict=True):
            drawn = exif.orient(drawn_outline(json.loads(outline), down, across)[..., None], objects.turn)[
                ..., 0
            ]
            rows, columns = (
                (at * side + 1e-9).astype(int).clip(0, side - 1)
                for at, side in zip((ys, xs), drawn.shape, strict=True)
            )
            shown = plane[top : top + len(ys), left : left + len(xs)]
            shown[...] = drawn[:, columns][rows]
            shown[is_beyond] = self._fill
        mask[...] = np.moveaxis(planes, 0, -1)

    def column(self, samples: Sequence[Sample], data: pa.Buffer, starts: np.ndarray) -> pa.Array:
        return packed_column(
            data, starts, [None if one.fault else (self._shape(one), _UINT8) for one in samples]
        )


def drawn_outline(outline: Any, height: int, width: int) -> np.ndarray:
    """Draw polygons or a run-length code. They are checked first, since pycocotools trusts them."""
    tools = _tools()
    try:
        if isinstance(outline, dict):
            if list(outline["size"]) != [height, width]:
                raise ValueError(f"its size is {outline['size']}, not {[height, width]}")
            runs = np.array(run_lengths(outline["counts"]), np.int64)
            if runs.sum() != height * width or runs.min() < 0 or runs.max() > height * width:
                raise ValueError("its runs do not add up to its size")
            return (np.arange(len(runs)) % 2).astype(_UINT8).repeat(runs).reshape(width, height).T
        found = [polygon for polygon in polygons(outline) if len(polygon) > 2]
        if not found or not all(np.abs(polygon).max() <= 8 * max(height, width) for polygon in found):
            raise ValueError("it has no polygon of three points that lies near the picture")
        code = tools.merge(tools.frPyObjects([polygon.ravel().tolist() for polygon in found], height, width))
        return drawn_outline({"size": code["size"], "counts": code["counts"].decode()}, height, width)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise Unusable(f"the `segmentation` of one of its boxes cannot be drawn: {error}; mend it") from None


def polygons(outline: list) -> list[np.ndarray]:
    """Give each polygon's (x, y) points. Some tools write a lone one with no list around it."""
    parts = outline if outline and isinstance(outline[0], list) else [outline]
    return [np.array(part, float).reshape(-1, 2) for part in parts]


def run_lengths(counts: str | list[int]) -> list[int]:
    """Unpack COCO's text: five bits a character, and from the fourth run on, the change since two before."""
    if not isinstance(counts, str):
        return counts
    runs: list[int] = []
    value = shift = 0
    for code in counts.encode():
        value, shift = value | ((code - 48) & 31) << shift, shift + 5
        if shift > 60:
            raise ValueError("its runs are garbled")
        if not (code - 48) & 32:
            value -= (code - 48 & 16) and 1 << shift
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def bounds(outline: Any) -> tuple[float, ...]:
    """Give an outline's box as COCO's x, y, width and height."""
    if isinstance(outline, dict):
        height, width = outline["size"]
        check_size(height * width, 1 << 30, "its mask")
        points = np.argwhere(drawn_outline(outline, height, width).T)
        first, last = points.min(0), points.max(0) + 1
    else:
        points = np.concatenate(polygons(outline))
        first, last = points.min(0), points.max(0)
    return (*first.tolist(), *(last - first).tolist())
