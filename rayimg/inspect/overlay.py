"""Masks and boxes, drawn over a thumbnail."""

from __future__ import annotations

import colorsys
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from rayimg.inspect.sheet import Colour, Legend, drawable, font
from rayimg.inspect.thumbnail import thumbnail
from rayimg.results.cells import printable
from rayimg.results.meaning import Meaning
from rayimg.table.grids import fitted_mask

_OPACITY = 0.45
_MOST_NAMED = 12  # in a legend


def annotated_thumbnail(
    image: np.ndarray, meaning: Meaning, mask: np.ndarray | None, mask_names: Any, boxes: Any, box_labels: Any
) -> tuple[np.ndarray, Legend]:
    """The picture, and what its colours mean. The last three are cells, which may be a user's own."""
    legend: Legend = []
    if mask is not None and (fitted := fitted_mask(mask, image)) is not None:
        mask = fitted
    if mask is not None and (mask.ndim < 3 or mask.shape[:-1] != image.shape[-mask.ndim : -1]):
        legend = [(f"mask is {'×'.join(map(str, mask.shape))}", (164, 14, 38))]
        mask = None
    if mask is None:
        picture = thumbnail(image, meaning)
    else:
        plane, mask = _busiest_slice(image, mask)
        picture, legend = _with_mask(thumbnail(plane, meaning), mask, mask_names)
    if len(corners := _corners(boxes)):
        scale = np.divide(picture.shape[1::-1], image.shape[-2:-4:-1])
        picture, box_legend = _with_boxes(picture, corners * np.tile(scale, 2), box_labels)
        legend += box_legend
    return picture, legend[:_MOST_NAMED]


def _busiest_slice(image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a volume, the slice with most mask, and of several such the one nearest the middle."""
    if image.ndim == 3:
        return image, mask
    mask = np.broadcast_to(mask, (*image.shape[:-1], mask.shape[-1]))
    while image.ndim > 3:
        merits = [(np.count_nonzero(part), -abs(n - len(mask) // 2)) for n, part in enumerate(mask)]
        best = merits.index(max(merits))
        image, mask = image[best], mask[best]
    return image, mask


def _with_mask(picture: np.ndarray, mask: np.ndarray, names: Any) -> tuple[np.ndarray, Legend]:
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(np.intp)
        for new, old in zip(picture.shape[:2], mask.shape[:2], strict=True)
    )
    samples = np.nan_to_num(mask[np.ix_(rows, columns)], posinf=0, neginf=0).astype(np.int64)
    classes = samples @ 256 ** np.arange(mask.shape[-1])  # a mask in colour has a class for each colour
    present, which = np.unique(classes, return_inverse=True)
    colours = list(map(_colour, present.tolist()))
    padded = np.pad(classes, 1, "edge")
    sides = (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:])
    is_outline = np.any([side != classes for side in sides], axis=0)
    opacity = (np.where(is_outline, 0.9, _OPACITY) * (classes != 0))[..., None]
    blended = picture * (1 - opacity) + np.array(colours)[which.reshape(classes.shape)] * opacity
    named = dict(enumerate(names)) if isinstance(names, list | np.ndarray) else {}
    legend = [
        (printable(str(named.get(number) or number)), colour)
        for number, colour in zip(present.tolist(), colours, strict=True)
        if number
    ]
    return np.rint(blended).astype(np.uint8), legend


def _corners(boxes: Any) -> np.ndarray:
    """(n, 4), and empty for a cell of any other shape."""
    try:
        corners = np.array(boxes, np.float64)
    except (TypeError, ValueError):
        return np.zeros((0, 4))
    return corners if corners.shape[1:] == (4,) else np.zeros((0, 4))


def _with_boxes(picture: np.ndarray, corners: np.ndarray, labels: Any) -> tuple[np.ndarray, Legend]:
    is_labelled = isinstance(labels, list | np.ndarray) and len(labels) == len(corners)
    names: Sequence[Any] = labels if is_labelled else [None] * len(corners)
    canvas, (height, width) = Image.fromarray(picture), picture.shape[:2]
    pen, legend = ImageDraw.Draw(canvas), {}
    for box, name in zip(corners.clip(0, (width, height) * 2).tolist(), names, strict=True):
        if not (box[0] < box[2] and box[1] < box[3]):  # cropped away
            continue
        left, top, right, bottom = map(round, box)
        text = "" if name is None else printable(str(name))
        colour = _colour(zlib.crc32(text.encode()) + 1)
        pen.rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), outline=colour, width=2)
        if text:
            legend[text] = colour
            text = drawable(text[:24])
            length = round(font().getlength(text)) + 4
            x, y = max(0, min(left, width - length)), top - 14 if top >= 14 else top
            pen.rectangle((x, y, x + length, y + 14), colour)
            pen.text((x + 2, y), text, "black", font())
    return np.asarray(canvas), list(legend.items())


def _colour(number: int) -> Colour:
    """The same in every picture. Steps of the golden ratio keep neighbouring numbers far apart in hue."""
    red, green, blue = colorsys.hsv_to_rgb((number - 1) * 0.6180339887 % 1, 0.8, 1)
    return round(255 * red), round(255 * green), round(255 * blue)
