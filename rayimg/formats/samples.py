"""Turn stored samples into the pixels that rayimg gives."""

import numpy as np

from rayimg.errors import BadFile
from rayimg.formats.header import Header
from rayimg.pixels.mode import CHANNELS, Background, convert

_ALREADY = {"L": ("gray", "indexed"), "RGB": ("rgb", "bands"), "RGBA": ("rgb+alpha",)}
Range = tuple[int, int]
_INTEGERS = [(np.dtype(code), np.iinfo(code).min, np.iinfo(code).max) for code in "BbHhIiq"]
_FLOAT32_EXACT = 1 << 24


def unsigned_type(bits: int) -> tuple[np.dtype, int | None]:
    """Give the dtype for unsigned samples of this depth, and what `Header.bits` is for them."""
    dtype = np.dtype(np.min_scalar_type((1 << bits) - 1))
    return dtype, bits if 8 < bits < 8 * dtype.itemsize else None


def spread(samples: np.ndarray, maximum: int) -> np.ndarray:
    """Spread samples of 0..maximum over uint8's 0..255."""
    if 255 % maximum == 0:
        return np.multiply(samples, np.uint8(255 // maximum), dtype=np.uint8, casting="unsafe")
    return ((np.arange(maximum + 1) * 255 + maximum // 2) // maximum).astype(np.uint8)[samples]


def cmyk_to_rgb(inks: np.ndarray, full: float) -> np.ndarray:
    """Turn inks into RGB, where `full` is solid ink. Channels after the fourth, such as alpha, are kept."""
    whole = inks.dtype.kind != "f"
    paper = full - inks[..., :4].astype(f"u{min(2 * inks.itemsize, 8)}" if whole else inks.dtype)
    light = paper[..., :3] * paper[..., 3:]
    rgb = (light + full // 2) // full if whole else light / full
    return np.concatenate([rgb.astype(inks.dtype), inks[..., 4:]], axis=-1)


def match_header(pixels: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Give a library's pixels a channel axis, and refuse them unless they are what the header said."""
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if not pixels.dtype.isnative:
        pixels = pixels.astype(pixels.dtype.newbyteorder("="))
    if pixels.shape != shape or pixels.dtype != dtype:
        raise BadFile(
            f"it is corrupt: its header says {dtype} {shape}, but it holds {pixels.dtype} {pixels.shape}"
        )
    return pixels


def to_mode(
    array: np.ndarray,
    header: Header,
    mode: str,
    *,
    window: tuple[float, float] | None = None,
    background: Background = None,
    shown: np.ndarray | None = None,
) -> np.ndarray:
    """Convert a picture to `mode`. `shown` is what its format's `to_display` made of it, if anything."""
    meaning = header.photometric
    if shown is not None:
        if shown.shape[-1] == CHANNELS[mode] and (mode != "RGBA" or not header.medical):  # as a tile's is
            return shown
        return convert(shown, mode, background=background, photometric=meaning.replace("inverted", "gray"))
    return convert(
        array,
        mode,
        header.bits,
        window=window,
        background=background,
        nodata=header.nodata,
        photometric=meaning,
        premultiplied=header.premultiplied,
    )


def is_in_mode(header: Header, mode: str) -> bool:
    """Say whether plain 8-bit pixels with this header's channels are what `mode` asks for already."""
    is_alike = header.shape[-1] == CHANNELS[mode] and not header.premultiplied
    return is_alike and header.photometric in _ALREADY[mode]


def stored_range(bits: int, signed: bool) -> Range:
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)


def integer_type(low: int, high: int, itemsize: int) -> np.dtype:
    """Give the smallest type of `itemsize` bytes or more that holds `low` to `high`."""
    for dtype, least, most in _INTEGERS:
        if least <= low and high <= most and dtype.itemsize >= itemsize:
            return dtype
    return np.dtype(np.float64)


def float_type(low: int, high: int) -> np.dtype:
    """Give the smallest float that keeps the integers from `low` to `high` apart."""
    return np.dtype(np.float32 if max(-low, high) <= _FLOAT32_EXACT else np.float64)


def rescaled_type(
    stored: np.dtype, bits: int, lines: set[tuple[float, float]]
) -> tuple[np.dtype, Range | None]:
    """Give the type for the results of each (slope, intercept), with their range if they are integers."""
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
