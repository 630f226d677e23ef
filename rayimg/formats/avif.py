"""AVIF: the primary picture, which in an animation is the first."""

import numpy as np
from imagecodecs import avif_decode

from rayimg.formats import heif
from rayimg.formats.header import Header
from rayimg.formats.reading import boxes
from rayimg.formats.samples import as_promised
from rayimg.options import Options
from rayimg.sources.file import File


def read_header(file: File, options: Options) -> Header:
    return heif.read_header("avif", file)


def decode(file: File, header: Header, options: Options) -> np.ndarray:
    heif.check_decodable(file, header, options)
    pixels = avif_decode(_without_animation(file), numthreads=1)
    return heif.place(as_promised(pixels, header.detail.stored, header.dtype), header.detail.steps)


def _without_animation(file: File) -> bytearray:
    """Asked for one frame of several, imagecodecs writes all of them past the end of its array."""
    data = bytearray(file.read())
    for kind, start, stop in boxes(file, 0, file.size):
        if kind in (b"ftyp", b"moov"):
            name = data.rindex(kind, max(start - 12, 0), start)
            if kind == b"moov":
                data[name : name + 4] = b"free"
            else:
                data[start:stop] = data[start:stop].replace(b"avis", b"avif")
    return data
