"""Stored values to real-world ones, in a type that the header alone decides."""

import numpy as np

Range = tuple[int, int]

_INTEGERS = [(np.dtype(code), np.iinfo(code).min, np.iinfo(code).max) for code in "BbHhIiq"]
_FLOAT32_EXACT = 1 << 24


def stored_range(bits: int, signed: bool) -> Range:
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)


def integer_type(low: int, high: int, itemsize: int) -> np.dtype:
    """The smallest type of `itemsize` bytes or more that holds `low` to `high`."""
    for dtype, least, most in _INTEGERS:
        if least <= low and high <= most and dtype.itemsize >= itemsize:
            return dtype
    return np.dtype(np.float64)


def float_type(low: int, high: int) -> np.dtype:
    """The smallest float that keeps the integers from `low` to `high` apart."""
    return np.dtype(np.float32 if max(-low, high) <= _FLOAT32_EXACT else np.float64)


def rescaled_type(
    stored: np.dtype, bits: int, lines: set[tuple[float, float]]
) -> tuple[np.dtype, Range | None]:
    """The type for the results of each (slope, intercept), with their range if they are integers."""
    if stored.kind == "f":
        return stored, None
    low, high = stored_range(bits, stored.kind == "i")
    if lines == {(1, 0)}:
        return stored, (low, high)
    if not all(slope.is_integer() and intercept.is_integer() for slope, intercept in lines):
        return float_type(low, high), None
    ends = [int(slope) * end + int(intercept) for slope, intercept in lines for end in (low, high)]
    dtype = integer_type(min(ends), max(ends), stored.itemsize)
    return dtype, None if dtype.kind == "f" else (min(ends), max(ends))


def rescale_into(out: np.ndarray, values: np.ndarray, slope: float, intercept: float) -> None:
    """Set `out`, which may be `values` itself, to `values * slope + intercept`."""
    if (slope, intercept) == (1, 0):
        if out is not values:
            out[...] = values
    elif out.dtype.kind == "f":
        out[...] = values * np.float64(slope) + intercept
    else:
        # A step may wrap around, but the result is known to fit, so it comes out right.
        factor, offset = np.array([int(slope), int(intercept)]).astype(out.dtype)
        if slope != 1:
            values = np.multiply(values, factor, out=out, dtype=out.dtype, casting="unsafe")
        np.add(values, offset, out=out, dtype=out.dtype, casting="unsafe")
