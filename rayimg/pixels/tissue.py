"""Telling tissue from blank glass in a small picture of a slide.

The thresholds are fixed against the colour of the glass. One chosen to split the histogram, as Otsu's is,
would find tissue on an empty slide and glass in a solid section.
"""

from itertools import pairwise

import numpy as np

_BLACK = 16  # scanners leave what they skipped black, and no stain is that dark in every channel
_WHITE = 253  # or they leave it pure white, which says nothing of the glass
_DIMMEST_GLASS, _USUAL_GLASS = 170, 245
_MOST_TINT = 24  # between the channels of glass
_MOST_PINK = 6  # of green below red and blue; more is faint eosin
_STAINED = 16  # between the channels of tissue, once the glass's tint is taken out
_DARKER = 0.85  # tissue with no colour lets less than this through
_SAMPLE_SIDE = 256
_BAND_PIXELS = 1 << 18


def tissue_mask(pixels: np.ndarray, bits: int | None = None, nodata: float | None = None) -> np.ndarray:
    """Whether each pixel of an (H, W, C) picture is neither glass, black, transparent nor `nodata`."""
    height, width, channels = pixels.shape
    white = _white(pixels, bits)
    sample = pixels[:: -(-height // _SAMPLE_SIDE), :: -(-width // _SAMPLE_SIDE)]
    glass = _glass(_planes(sample, white))
    tint = (glass.max() - glass)[:, None, None]
    mask = np.empty((height, width), bool)
    step = max(1, _BAND_PIXELS // width)
    for top in range(0, height, step):
        band = pixels[top : top + step]
        planes = _planes(band, white)
        found = (planes.max(0) > _BLACK) & (planes.min(0) < _USUAL_GLASS)
        planes += tint
        darkest = planes.min(0)
        found &= (planes.max(0) - darkest > _STAINED) | (darkest < int(_DARKER * glass.max()))
        if channels in (2, 4) and pixels.dtype == np.uint8:
            found &= band[..., -1] > 127
        if nodata is not None:
            found &= (band != nodata).any(-1)
        mask[top : top + step] = found
    return mask


def tissue_shares(mask: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The share of tissue in each window of a grid, as (len(rows), len(columns)).

    `rows` holds each row's top and bottom and `columns` each column's left and right, by the edges of the
    mask's pixels; they need not be whole. What lies outside the mask is blank.
    """
    rows, columns = np.asarray(rows, np.float64), np.asarray(columns, np.float64)
    sums = _span_sums(_span_sums(mask, rows).T, columns).T
    # Rounded, so that a window that is all tissue has a share of exactly 1.
    return (sums / np.outer(np.diff(rows), np.diff(columns))).round(6).clip(0, 1)


def _span_sums(values: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """The sums of `values` over spans of its first axis: one axis of a summed-area table."""
    edges = spans.clip(0, len(values))
    whole = np.minimum(edges.astype(np.int64), len(values) - 1)
    cuts = np.unique(np.append(whole, 0))
    totals = np.zeros((len(cuts), values.shape[1]), np.int32 if values.dtype == bool else np.float64)
    for index, (start, stop) in enumerate(pairwise(cuts.tolist())):  # cumsum down columns is far slower
        totals[index + 1] = totals[index] + values[start:stop].sum(0, totals.dtype)
    before = totals[np.searchsorted(cuts, whole)] + (edges - whole)[..., None] * values[whole]
    return before[:, 1] - before[:, 0]


def _white(pixels: np.ndarray, bits: int | None) -> float:
    """Full brightness. Deep pictures seldom span their type, so theirs is their largest value."""
    if pixels.dtype == np.uint8:
        return 255
    if bits:
        return (1 << bits) - 1
    return float(pixels.max(initial=0, where=np.isfinite(pixels))) or 1


def _planes(pixels: np.ndarray, white: float) -> np.ndarray:
    """The colour channels as (C, H, W) of int16, over 0..255."""
    planes = np.moveaxis(pixels, -1, 0)
    if pixels.dtype != np.uint8:
        planes = np.nan_to_num(planes * (255 / white)).clip(0, 255)
    elif len(planes) in (2, 4):
        planes = planes[:-1]
    return planes.astype(np.int16, order="C")


def _glass(planes: np.ndarray) -> np.ndarray:
    """The colour of the glass: a narrow peak among the bright and nearly grey pixels, if there is one."""
    colours = planes.reshape(len(planes), -1)
    darkest, lightest = colours.min(0), colours.max(0)
    scanned = (lightest > _BLACK) & (darkest < _WHITE)
    pale = scanned & (darkest >= _DIMMEST_GLASS) & (lightest - darkest <= _MOST_TINT)
    if len(colours) == 3:
        pale &= np.minimum(colours[0], colours[2]) - colours[1] <= _MOST_PINK
    peak = np.convolve(np.bincount(darkest[pale], minlength=256), np.ones(7), "same").argmax()
    near = pale & (abs(darkest - peak) <= 3)
    if near.sum() <= max(0.05 * scanned.sum(), 0.3 * pale.sum()):
        return np.full(len(planes), _USUAL_GLASS, np.int16)
    return np.median(colours[:, near], 1).astype(np.int16)
