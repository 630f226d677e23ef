"""Blends in which some samples count for less, or that need another dtype. Each is made of plain blends."""

from collections.abc import Callable

import numpy as np

from rayimg.errors import BadFile

Resize = Callable[[np.ndarray, str], np.ndarray]  # an (H, W, C) array and an interpolation, to the result


def find_holes(array: np.ndarray, nodata: float) -> np.ndarray:
    # A Python number is compared in the array's own precision, for which it may be too large.
    with np.errstate(over="ignore"):
        return np.isnan(array) if np.isnan(nodata) else array == np.asarray(nodata).item()


def blend_around_holes(
    array: np.ndarray, holes: np.ndarray, resize: Resize, interpolation: str, alpha: bool
) -> np.ndarray:
    """No-data stays where it is under a result's centre, and takes no part in any other result."""
    values = _as_floats(array)
    np.putmask(values, holes, 0)
    weights = (~holes).astype(values.dtype)
    if alpha:
        weights[..., :-1] *= values[..., -1:]
        values[..., :-1] *= values[..., -1:]
    # Bicubic weights can cancel out once some are missing, so the rim of a hole is always bilinear.
    result = _divide(resize(values, "bilinear"), resize(weights, "bilinear"))
    if interpolation != "bilinear":
        np.putmask(values, holes, np.nan)
        sharp = resize(values, interpolation)
        is_rim = np.isnan(sharp)
        if alpha:
            is_rim |= is_rim[..., -1:]
            sharp[..., :-1] = _divide(sharp[..., :-1], sharp[..., -1:])
        result = np.where(is_rim, result, sharp)
    result, nearest = _rounded(result, array.dtype), resize(array, "nearest")
    looks_like_a_hole = result == array.flat[holes.argmax()]
    return np.where(resize(holes, "nearest") | looks_like_a_hole, nearest, result)


def blend_by_alpha(array: np.ndarray, resize: Resize, interpolation: str) -> np.ndarray:
    values = _as_floats(array)
    values[..., :-1] *= values[..., -1:]
    result = resize(values, interpolation)
    result[..., :-1] = _divide(result[..., :-1], result[..., -1:])
    return _rounded(result, array.dtype)


def blend_as_floats(array: np.ndarray, resize: Resize, interpolation: str) -> np.ndarray:
    """Values go as steps from the one nearest to zero, so that a large offset costs no detail."""
    values = _as_floats(array)
    finite = values[np.isfinite(values)]
    base = np.clip(0, finite.min(), finite.max()) if finite.size else 0
    values -= base
    return _rounded(resize(values, interpolation) + base, array.dtype)


def _as_floats(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "c":
        raise BadFile(f"{array.dtype} pixels cannot be resized; drop `size`")
    return array.astype(np.float32 if np.can_cast(array.dtype, np.float32) else np.float64)


def _divide(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.divide(sums, weights, out=np.zeros_like(sums), where=weights > 0)


def _rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        return values.astype(dtype, copy=False)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    top = high if float(high) == high else np.nextafter(float(high), 0)  # 64-bit limits round up as floats
    return np.rint(values).clip(low, top).astype(dtype)
