"""Make any array a small 8-bit RGB picture, and draw its mask and boxes over it."""

from __future__ import annotations

import colorsys
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from rayimg.inspect.sheet import SIDE, Colour, Legend, drawable, font
from rayimg.pixels.crop import place
from rayimg.pixels.resize import resize
from rayimg.results.cells import printable
from rayimg.results.meaning import Meaning
from rayimg.table.grids import fitted_mask

_MOST_SAMPLES = 1 << 18  # for finding the range of values
_CHECKERS = np.where(np.add(*np.indices((SIDE, SIDE, 1))[:2] // 8) % 2, 204, 240)
_OPACITY = 0.45
_MOST_NAMED = 12  # in a legend
_MOST_CHANNELS, _SEAM = 8, 2  # that stand side by side, and the pixels between them


def thumbnail(array: np.ndarray, meaning: Meaning) -> np.ndarray:
    """Fit it in SIDE×SIDE. A volume gives its middle slice, and transparency shows as a checkerboard."""
    while array.ndim > 3:
        array = array[len(array) // 2]
    has_alpha = meaning.has_alpha
    colours = array[..., : 3 if array.shape[-1] - has_alpha >= 3 else 1]
    is_blank = None if meaning.nodata is None else colours == meaning.nodata
    picture = _visible(colours, is_blank, meaning.kind == "indexed")
    if meaning.is_inverted:
        picture = ~picture
    if is_blank is not None:
        picture = np.where(is_blank.all(-1, keepdims=True), np.uint8(0), picture)
    if has_alpha:
        opaque = np.iinfo(array.dtype).max if array.dtype.kind in "iu" else 1
        share = np.nan_to_num(array[..., -1].astype(np.float32) / opaque).clip(0, 1)
        picture = np.dstack([picture, np.rint(share * 255).astype(np.uint8)])
    picture = _fitted(picture, has_alpha)
    if has_alpha:
        opacity, behind = picture[..., -1:] / 255, _CHECKERS[: picture.shape[0], : picture.shape[1]]
        picture = np.rint(picture[..., :-1] * opacity + behind * (1 - opacity)).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(picture, (*picture.shape[:2], 3)))


def _visible(array: np.ndarray, is_blank: np.ndarray | None, is_indexed: bool) -> np.ndarray:
    """Scale to uint8. Masks and deep data, which seldom fill their type, get the whole range."""
    if array.dtype == np.uint8:
        top = max(1, int(array.max()))
        return array * np.uint8(255 // top) if top == 1 or is_indexed else array
    values = np.abs(array) if array.dtype.kind == "c" else array.astype(np.result_type(array, np.float32))
    finite = values[np.isfinite(values) if is_blank is None else np.isfinite(values) & ~is_blank]
    if not finite.size:
        return np.zeros(array.shape, np.uint8)
    # A few hot pixels would otherwise leave the rest black. An odd step does not fall in with the rows.
    low, high = np.percentile(finite[:: finite.size // _MOST_SAMPLES | 1].astype(np.float64), (0.5, 99.5))
    if low == high:
        low, high = np.float64(finite.min()), np.float64(finite.max())
    if low == high:
        return np.full(array.shape, 128 if low else 0, np.uint8)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.rint(np.nan_to_num((values - low) * (255 / (high - low))).clip(0, 255)).astype(np.uint8)


def _fitted(picture: np.ndarray, has_alpha: bool) -> np.ndarray:
    height, width = picture.shape[:2]
    size = place(height, width, (SIDE, SIDE), "pad").size
    is_tiny = max(height, width) <= SIDE // 2  # which smoothing would hide
    return resize(picture, size, alpha=has_alpha, interpolation="nearest" if is_tiny else None)


def annotated_thumbnail(
    image: np.ndarray, meaning: Meaning, mask: np.ndarray | None, mask_names: Any, boxes: Any, box_labels: Any
) -> tuple[np.ndarray, Legend]:
    """Give the picture, and what its colours mean. The last three are cells, which may be a user's own."""
    legend: Legend = []
    if mask is not None and (fitted := fitted_mask(mask, image)) is not None:
        mask = fitted
    if mask is not None and (mask.ndim < 3 or mask.shape[:-1] != image.shape[-mask.ndim : -1]):
        legend = [(f"mask is {'×'.join(map(str, mask.shape))}", (164, 14, 38))]
        mask = None
    if mask is not None and mask.shape[-1] == len(_corners(boxes)) and mask.max(initial=0) <= 1:
        # It has a channel for each box, and each gets a colour. The boxes' own names are legend enough.
        objects = (mask * np.arange(1, mask.shape[-1] + 1)).max(-1, keepdims=True, initial=0)
        plane, objects = _busiest_slice(image, objects)
        picture, named = _with_mask(thumbnail(plane, meaning), objects, mask_names)
        legend += named if box_labels is None else []
    elif mask is None:
        picture = thumbnail(image, meaning)
    else:
        plane, mask = _busiest_slice(image, mask)
        picture, legend = _with_mask(thumbnail(plane, meaning), mask, mask_names)
    if len(corners := _corners(boxes)):
        scale = np.divide(picture.shape[1::-1], image.shape[-2:-4:-1])
        picture, box_legend = _with_boxes(picture, corners * np.tile(scale, 2), box_labels)
        legend += box_legend
    return picture, legend[:_MOST_NAMED]


def side_by_side(
    image: np.ndarray, meaning: Meaning, mask: np.ndarray | None, *cells: Any
) -> tuple[np.ndarray, Legend]:
    """Give `annotated_thumbnail` of each channel, in grey and with a range of its own."""
    grey, count = Meaning("gray", nodata=meaning.nodata), min(image.shape[-1], _MOST_CHANNELS)
    panels = [annotated_thumbnail(image[..., at, None], grey, mask, *cells) for at in range(count)]
    spaced = [np.pad(panel, ((0, 0), (_SEAM, 0), (0, 0)), constant_values=255) for panel, _ in panels]
    more = [(f"{image.shape[-1] - count} more channels", (128, 128, 128))] * (count < image.shape[-1])
    return np.ascontiguousarray(np.hstack(spaced)[:, _SEAM:]), [*more, *panels[0][1]]


def _busiest_slice(image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Choose a volume's slice with most mask, and of several such the one nearest the middle."""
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
    """Give the boxes as (n, 4), or none for a cell of any other shape."""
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
    """Give a class its fixed colour. Steps of the golden ratio keep neighbours far apart in hue."""
    red, green, blue = colorsys.hsv_to_rgb((number - 1) * 0.6180339887 % 1, 0.8, 1)
    return round(255 * red), round(255 * green), round(255 * blue)
