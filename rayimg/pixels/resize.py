"""Anti-aliased resizing of any dtype."""

import numpy as np

from rayimg._native.resize import resize_slice
from rayimg.pixels.crop import Box, Slab
from rayimg.pixels.resize_weighted import blend_around_holes, blend_as_floats, blend_by_alpha, find_holes

_UINT8, _FLOAT32 = np.dtype(np.uint8), np.dtype(np.float32)
_KERNEL_DTYPES = {np.dtype(code) for code in ("u1", "i1", "u2", "i2", "u4", "i4", "f4")}


def resize(
    array: np.ndarray,
    size: tuple[int, int],
    box: Box | None = None,
    alpha: bool = False,
    interpolation: str | None = None,
    nodata: float | None = None,
) -> np.ndarray:
    """`box` of a (..., H, W, C) array at `size`, as by `resize_into`. A plain crop is a view."""
    *leading, height, width, channels = array.shape
    box = box or Box(0, 0, height, width)
    if _is_plain_crop(box, size):
        top, left = int(box.top), int(box.left)
        return array[..., top : top + size[0], left : left + size[1], :]
    out = np.empty((*leading, *size, channels), array.dtype)
    resize_into(array, out, box, interpolation, alpha=alpha, nodata=nodata)
    return out


def resize_depth(
    array: np.ndarray, slab: Slab, interpolation: str | None, nodata: float | None
) -> np.ndarray:
    """Give `slab` of a (..., D, H, W, C) array, with its new number of slices."""
    if slab.depth == slab.size and slab.front % 1 == 0:
        return array[..., int(slab.front) : int(slab.front) + slab.size, :, :, :]
    out = np.empty((*array.shape[:-4], slab.size, *array.shape[-3:]), array.dtype)
    box = Box(slab.front, 0, slab.depth, array.shape[-2])
    resize_into(array.swapaxes(-4, -3), out.swapaxes(-4, -3), box, interpolation, nodata=nodata)
    return out


def resize_into(
    array: np.ndarray,
    out: np.ndarray,
    box: Box,
    interpolation: str | None = None,
    flip: bool = False,
    alpha: bool = False,
    nodata: float | None = None,
    normalize: tuple[np.ndarray, np.ndarray] | None = None,
) -> None:
    """Fill `out`, (..., h, w, C), from `box` of `array`, (..., H, W, C). Both may have any strides.

    The filter reaches outside the box as Pillow's does. One channel is repeated to fill those of `out`.
    `flip` mirrors the result left to right. `alpha` weighs colours by the last channel. Samples equal to
    `nodata` are never blended with others. `normalize` is a float32 scale and offset for each channel of
    `out`, which is then float32; otherwise it has the dtype of `array`.
    """
    dtype = array.dtype
    if dtype == _UINT8 and nodata is None and array.ndim == 3:  # photos: the GIL is held until this call
        resize_slice(array, out, box, interpolation or "bicubic", flip, alpha, normalize)
    elif out.dtype != (dtype if normalize is None else _FLOAT32):
        raise ValueError(f"`out` has the wrong dtype, {out.dtype}")
    elif array.ndim > 3:
        if array.shape[:-3] != out.shape[:-3]:
            raise ValueError(f"slices of {array.shape} cannot fill {out.shape}")
        for index in np.ndindex(array.shape[:-3]):
            resize_into(array[index], out[index], box, interpolation, flip, alpha, nodata, normalize)
    elif normalize is not None:
        values = np.empty(out.shape, dtype)
        resize_into(array, values, box, interpolation, flip, alpha, nodata)
        out[...] = values.astype(_FLOAT32) * normalize[0] + normalize[1]
    else:
        # Bicubic keeps photos sharp. Deeper data is measurement, where its overshoot would invent values.
        usual = "bicubic" if dtype.char in "bB" else "bilinear"
        interpolation = "nearest" if _is_plain_crop(box, out.shape[:2]) else interpolation or usual
        _resize_data(array, out[:, ::-1] if flip else out, box, interpolation, alpha, nodata)


def _is_plain_crop(box: Box, size: tuple[int, ...]) -> bool:
    return size == box[2:] and box[0] % 1 == box[1] % 1 == 0


def _resize_data(
    array: np.ndarray, out: np.ndarray, box: Box, interpolation: str, alpha: bool, nodata: float | None
) -> None:
    """One slice: by the kernel alone where it can, and else by several of its plain blends."""

    def plainly(values: np.ndarray, interpolation: str, into: np.ndarray | None = None) -> np.ndarray:
        if into is None:
            into = np.empty((*out.shape[:2], values.shape[2]), values.dtype)
        resize_slice(values, into, box, interpolation)
        return into

    alpha = alpha and array.shape[2] > 1
    if interpolation == "nearest":
        plainly(array, interpolation, out)
    elif nodata is not None and (holes := find_holes(array, nodata)).any():
        out[...] = blend_around_holes(array, holes, plainly, interpolation, alpha)
    elif array.dtype == _UINT8:
        resize_into(array, out, box, interpolation, alpha=alpha)
    elif alpha:
        out[...] = blend_by_alpha(array, plainly, interpolation)
    elif array.dtype in _KERNEL_DTYPES:
        plainly(array, interpolation, out)
    else:
        out[...] = blend_as_floats(array, plainly, interpolation)
