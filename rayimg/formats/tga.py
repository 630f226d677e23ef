"""Truevision TGA."""

import numpy as np
from PIL.TgaImagePlugin import TgaImageFile

from rayimg.errors import NotAnImage
from rayimg.formats import pillow
from rayimg.formats.header import Header
from rayimg.formats.reading import unpack
from rayimg.formats.signatures import IMAGE_SUFFIXES
from rayimg.options import Options
from rayimg.sources.file import File

_MOST_BESIDE_PIXELS = 1 << 15  # palette, notes and thumbnail


def read_header(file: File, options: Options) -> Header:
    if not file.name.lower().endswith(IMAGE_SUFFIXES) and not _size_fits(file):
        raise NotAnImage("it is in no image format")
    return pillow.read_header(TgaImageFile, "tga", file)


def decode(file: File, header: Header, options: Options) -> np.ndarray:
    return pillow.decode(TgaImageFile, file, header)


def _size_fits(file: File) -> bool:
    """With no signature to go by, other binary data can begin like a TGA, but seldom has its length too."""
    kind, width, height, depth = unpack(file, "<2xB9xHHB", 0)
    plain = width * height * depth // 8
    least, most = (plain // 128, 2 * plain) if kind & 8 else (plain, plain)  # a run is 128 pixels at most
    return least <= file.size - 18 <= most + _MOST_BESIDE_PIXELS
