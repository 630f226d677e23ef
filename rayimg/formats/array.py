"""Pixels that are decoded already, in a table's cell."""

from functools import lru_cache

import numpy as np
from typing_extensions import override

from rayimg.errors import Unusable
from rayimg.formats.codec import Codec
from rayimg.formats.file import File, PixelFile
from rayimg.formats.header import Header


class ArrayCodec(Codec[Header]):
    @override
    def read_header(self, file: File) -> Header:
        assert isinstance(file, PixelFile)
        return _header(file.array.shape, file.array.dtype)

    @override
    def decode(self, file: File, header: Header) -> np.ndarray:
        assert isinstance(file, PixelFile)
        pixels = np.asarray(file.array)
        return pixels if pixels.ndim > 2 else pixels[..., None]


@lru_cache(64)
def _header(shape: tuple[int, ...], dtype: np.dtype) -> Header:
    if not 2 <= len(shape) <= 5 or 0 in shape:
        raise Unusable(f"its cell has the shape {shape}, and a picture has (height, width, channels)")
    # In a stack, or among measurements, a second or fourth channel is seldom opacity.
    is_bands = shape[-1] in (2, 4) and len(shape) > 2 and (len(shape) > 3 or dtype.kind != "u")
    return Header(
        "array",
        shape if len(shape) > 2 else (*shape, 1),
        dtype.newbyteorder("="),
        photometric="bands" if is_bands else "",
    )
