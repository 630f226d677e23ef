"""Telling tissue from blank glass, or from the dark ground of fluorescence, in a small picture of a slide.

The thresholds are fixed against the colour of the glass. One chosen to split the histogram, as Otsu's is,
would find tissue on an empty slide and glass in a solid section.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

_BLACK = 16  # scanners leave what they skipped black, and no stain is that dark in every channel
_WHITE = 253  # or they leave it pure white, which says nothing of the glass
_DIMMEST_GLASS, _USUAL_GLASS = 170, 245
_MOST_TINT = 24  # between the channels of glass
_MOST_PINK = 6  # of green below red and blue; more is faint eosin
_STAINED = 16  # between the channels of tissue, once the glass's tint is taken out
_DARKER = 0.94  # tissue with no colour lets less than this through
_DARK = 115  # the background of fluorescence is below this
_SAMPLE_SIDE = 256
_BAND_PIXELS = 1 << 18


class _Glass(NamedTuple):
    colour: np.ndarray
    dimmest: float  # what noise may make of it
    pinkest: float


_UNSEEN = _Glass(np.array([_USUAL_GLASS], np.int16), 0.85 * _USUAL_GLASS, _MOST_PINK)


def tissue_mask(
    pixels: np.ndarray, bits: int | None = None, nodata: float | None = None, photometric: str = ""
) -> np.ndarray:
    """Whether each pixel of an (H, W, C) picture is neither background, transparent nor `nodata`."""
    height, width, channels = pixels.shape
    has_alpha = photometric.endswith("+alpha") if photometric else channels in (2, 4) and pixels.itemsize == 1
    colours, white = pixels[..., : channels - has_alpha], _white(pixels, bits)
    sample = colours[:: -(-height // _SAMPLE_SIDE), :: -(-width // _SAMPLE_SIDE)]
    planes = _planes(sample, white)
    glass = _glass(planes)
    is_dark = _is_dark_field(planes, glass is not None, photometric == "bands", pixels.itemsize > 1)
    least = _least_signal(sample) if is_dark else None
    mask = np.empty((height, width), bool)
    step = max(1, _BAND_PIXELS // width)
    for top in range(0, height, step):
        band = colours[top : top + step]
        found = (
            _is_stained(_planes(band, white), glass or _UNSEEN) if least is None else (band > least).any(-1)
        )
        if has_alpha:
            found &= pixels[top : top + step, :, -1] > white / 2
        if nodata is not None:
            found &= (band != nodata).any(-1)
        mask[top : top + step] = found
    return mask


def _is_stained(planes: np.ndarray, glass: _Glass) -> np.ndarray:
    """In a bright field, tissue is more coloured than the glass, or darker."""
    is_scanned = (planes.max(0) > _BLACK) & (planes.min(0) < _USUAL_GLASS)
    planes += (glass.colour.max() - glass.colour)[:, None, None]
    darkest = planes.min(0)
    found = (planes.max(0) - darkest > _STAINED) | (darkest < glass.dimmest)
    if len(planes) == 3:
        found |= _pinkness(planes) > glass.pinkest
    return found & is_scanned


def _is_dark_field(planes: np.ndarray, has_glass: bool, are_stains: bool, is_deep: bool) -> bool:
    """Whether tissue is the bright part, as in fluorescence. What was never scanned is 0 in either kind."""
    lightest = planes.max(0)
    if are_stains and (is_deep or not has_glass):
        return True
    if len(planes) == 3 and not are_stains:
        return not has_glass and (lightest < _DARK / 2).sum() - (lightest == 0).sum() > 0.3 * lightest.size
    return 2 * ((lightest > 0) & (lightest < _DARK)).sum() > (lightest > 0).sum()


def _least_signal(sample: np.ndarray) -> np.ndarray:
    """For each channel, a value well above the camera's offset and its noise."""
    least = np.zeros(sample.shape[-1])
    for channel, plane in enumerate(np.nan_to_num(np.moveaxis(sample, -1, 0).astype(np.float64))):
        if not (lit := plane[plane > 0]).size:
            continue
        floor, top = np.percentile(lit, (2, 99.9))
        if lit.size < 0.95 * plane.size and floor > top / 2:  # the background is the zeros
            least[channel] = floor / 2
            continue
        is_dim = (plane > 0) & (plane <= 2 * floor + (0 if sample.dtype.kind == "f" else 8))
        steps = abs(np.diff(plane))[is_dim[:, 1:] & is_dim[:, :-1]]
        noise = np.median(steps) if steps.size else 0
        least[channel] = floor + max(8 * noise, 0.3 * floor, 0 if sample.dtype.kind == "f" else 3)
    # No background is a quarter of the full scale, so a section that fills the picture is found too.
    return least if sample.dtype.kind == "f" else np.minimum(least, np.iinfo(sample.dtype).max / 4)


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
    return planes.astype(np.int16, order="C")


def _pinkness(planes: np.ndarray) -> np.ndarray:
    """How far green lies below both red and blue."""
    return np.minimum(planes[0], planes[2]) - planes[1]


def _glass(planes: np.ndarray) -> _Glass | None:
    """The brightest narrow peak among the bright and nearly grey pixels. Pale tissue may have more."""
    colours = planes.reshape(len(planes), -1)
    darkest, lightest = colours.min(0), colours.max(0)
    scanned = (lightest > _BLACK) & (darkest < _WHITE)
    pale = scanned & (darkest >= _DIMMEST_GLASS) & (lightest - darkest <= _MOST_TINT)
    if len(colours) == 3:
        pale &= _pinkness(colours) <= _MOST_PINK
    counts = np.convolve(np.bincount(darkest[pale], minlength=256), np.ones(7), "same")
    if counts.max() <= max(0.05 * scanned.sum(), 0.3 * pale.sum()):
        return None
    last = np.flatnonzero(counts > 0.05 * scanned.sum())[-1]
    peak = last - 8 + counts[last - 8 : last + 1].argmax()
    near = colours[:, pale & (abs(darkest - peak) <= 3)]
    colour = np.median(near, 1).astype(np.int16)
    noise = float(np.percentile(abs(near - colour[:, None]), 95))
    return _Glass(colour, _DARKER * colour.max() - noise / 2, max(_MOST_PINK, 2.5 * noise))
