"""Windows and OS/2 bitmaps."""

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile

from rayimg.formats import pillow
from rayimg.formats.header import Header
from rayimg.options import Options
from rayimg.sources.file import File


def read_header(file: File, options: Options) -> Header:
    return pillow.read_header(BmpImageFile, "bmp", file)


def decode(file: File, header: Header, options: Options) -> np.ndarray:
    return pillow.decode(BmpImageFile, file, header)
