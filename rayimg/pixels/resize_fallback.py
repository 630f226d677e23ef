"""The C kernel's work done with Pillow and NumPy, for installations that had no compiler."""

import numpy as np
from PIL import Image

_FILTERS = (Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC)
_SLACK = 0.01  # how far rounding may have pushed a box past the edge, in pixels

Edges = tuple[float, float, float, float]  # Pillow's left, top, right and bottom


def resize_slice(
    array: np.ndarray,
    out: np.ndarray,
    kind: str,
    box: tuple[float, float, float, float],
    filter: int,
    flip: bool,
    alpha: bool,
    scale: np.ndarray | None,
    offset: np.ndarray | None,
) -> None:
    if array.shape[2] not in (1, out.shape[2]):
        raise ValueError("the channels do not match")
    top, bottom = _span(box[0], box[2], array.shape[0])
    left, right = _span(box[1], box[3], array.shape[1])
    height, width = out.shape[:2]
    if (height, width) == box[2:] and top % 1 == left % 1 == 0:
        result = array[int(top) : int(bottom), int(left) : int(right)]
    elif _FILTERS[filter] == Image.Resampling.NEAREST:
        rows = _under_centres(top, bottom, height, array.shape[0])
        result = array[rows[:, None], _under_centres(left, right, width, array.shape[1])]
    elif array.dtype == np.uint8:
        result = _blend_bytes(array, (width, height), _FILTERS[filter], (left, top, right, bottom), alpha)
    else:
        result = _blend_deep(array, (width, height), _FILTERS[filter], (left, top, right, bottom))
    if scale is not None and offset is not None:
        if not len(scale) == len(offset) == out.shape[2]:
            raise ValueError("`normalize` needs a float32 scale and offset for each channel")
        result = result * scale + offset
    out[...] = result[:, ::-1] if flip else result


def _span(start: float, length: float, limit: int) -> tuple[float, float]:
    if not (limit and start >= -_SLACK and length > 0 and start + length <= limit + _SLACK):
        raise ValueError("the box must lie inside the picture")
    return max(start, 0), min(start + length, limit)


def _under_centres(start: float, end: float, count: int, limit: int) -> np.ndarray:
    """Pillow holds the box as float32 and adds the step up. Both decide a centre that falls on an edge."""
    steps = np.full(count, float(np.float32(end) - np.float32(start)) / count)
    steps[0] = float(np.float32(start)) + steps[0] / 2
    return np.minimum(steps.cumsum().astype(np.intp), limit - 1)


def _blend_bytes(
    array: np.ndarray, size: tuple[int, int], filter: int, box: Edges, alpha: bool
) -> np.ndarray:
    channels = array.shape[2]
    if channels in ((2, 4) if alpha else (3,)):
        return np.asarray(Image.fromarray(array).resize(size, filter, box))
    return _blend_channels(array, size, filter, box)


def _blend_deep(array: np.ndarray, size: tuple[int, int], filter: int, box: Edges) -> np.ndarray:
    if array.dtype == np.float32:
        return _blend_channels(array, size, filter, box)
    # Pillow blends float32, so values go as steps from their minimum: a large offset then costs no detail.
    finite = array[np.isfinite(array)]
    low = float(finite.min()) if finite.size else 0.0
    span = (float(finite.max()) - low if finite.size else 0.0) or 1.0
    steps = _blend_channels(((array - low) / span).astype(np.float32), size, filter, box)
    values = steps.astype(np.float64) * span + low
    if array.dtype.kind == "f":
        return values
    return np.rint(values).clip(np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)


def _blend_channels(array: np.ndarray, size: tuple[int, int], filter: int, box: Edges) -> np.ndarray:
    planes = np.moveaxis(array, 2, 0)
    return np.dstack([np.asarray(Image.fromarray(plane).resize(size, filter, box)) for plane in planes])
