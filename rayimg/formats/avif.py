"""AVIF: the primary picture, which in an animation is the first."""

import numpy as np
from imagecodecs import avif_decode
from typing_extensions import override

from rayimg.formats import heif
from rayimg.formats.file import File
from rayimg.formats.header import Detailed
from rayimg.formats.reading import boxes
from rayimg.formats.samples import match_header


class AvifCodec(heif.HeifCodec):
    format = "avif"

    @override
    def decode(self, file: File, header: Detailed[heif.Picture]) -> np.ndarray:
        self.check_decodable(file, header)
        pixels = avif_decode(_without_animation(file), numthreads=1)
        return heif.place(match_header(pixels, header.detail.stored, header.dtype), header.detail.steps)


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
