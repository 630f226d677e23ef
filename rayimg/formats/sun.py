"""Sun raster."""

import numpy as np
from PIL.SunImagePlugin import SunImageFile

from rayimg.formats import pillow
from rayimg.formats.header import Header
from rayimg.options import Options
from rayimg.sources.file import File


def read_header(file: File, options: Options) -> Header:
    return pillow.read_header(SunImageFile, "sun", file)


def decode(file: File, header: Header, options: Options) -> np.ndarray:
    return pillow.decode(SunImageFile, file, header)
