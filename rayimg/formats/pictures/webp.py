"""Read WebP, lossy or lossless, and the first picture of an animation."""

from collections.abc import Iterator

import numpy as np
from imagecodecs import webp_decode
from typing_extensions import override

from rayimg.errors import BadFile, check_size
from rayimg.formats import exif
from rayimg.formats.codec import Codec
from rayimg.formats.file import File
from rayimg.formats.header import Detailed
from rayimg.formats.reading import check_claim, cut_short, picture_shape, read_exactly, unpack
from rayimg.formats.samples import match_header

_HAS_EXIF, _HAS_ALPHA = 0x08, 0x10


class WebpCodec(Codec[Detailed[int]]):
    @override
    def read_header(self, file: File) -> Detailed[int]:
        size, frame, flags, alpha, orientation, least = None, None, 0, False, 1, 0
        for kind, start, length in _chunks(file):
            if kind == b"VP8X":
                flags, across, down = unpack(file, "<B3x3s3s", start)
                size = 1 + int.from_bytes(down, "little"), 1 + int.from_bytes(across, "little")
            elif kind == b"VP8 ":
                width, height = unpack(file, "<6xHH", start)
                frame = frame or (height & 0x3FFF, width & 0x3FFF)
                least = frame[0] * frame[1] // 2048  # each 16×16 block takes more than a bit
            elif kind == b"VP8L":
                (fields,) = unpack(file, "<xI", start)
                frame = frame or (1 + (fields >> 14 & 0x3FFF), 1 + (fields & 0x3FFF))
                alpha |= bool(fields >> 28 & 1)
            elif kind == b"ALPH":
                alpha = True
            elif kind == b"EXIF":
                orientation = exif.orientation(read_exactly(file, start, length))
            if kind in (b"VP8 ", b"VP8L", b"ANMF") and not flags & _HAS_EXIF:
                break  # only EXIF, which follows the pixels, is worth reading on for
        if (size := size or frame) is None:
            raise BadFile("it is corrupt: it holds no picture")
        stored = picture_shape(*size, 4 if alpha or flags & _HAS_ALPHA else 3)
        header = Detailed("webp", exif.oriented_shape(stored, orientation), np.dtype("u1"), orientation)
        if frame not in (None, size):  # only the frames of an animation may be smaller than their canvas
            check_size(header.nbytes, self.spec.max_bytes, "the picture that it claims to hold")
            raise BadFile("its header is corrupt: its picture and its canvas differ in size")
        check_claim(header, file.size, least, self.spec.max_bytes)
        return header

    @override
    def decode(self, file: File, header: Detailed[int]) -> np.ndarray:
        pixels = webp_decode(file.read(), index=0, hasalpha=header.shape[2] == 4)
        return match_header(exif.orient(pixels, header.detail), header.shape, header.dtype)


def _chunks(file: File) -> Iterator[tuple[bytes, int, int]]:
    start, stop = 12, 8 + unpack(file, "<I", 4)[0]
    if stop > file.size:
        raise cut_short(file)
    while start + 8 <= stop:
        kind, length = unpack(file, "<4sI", start)
        yield kind, start + 8, length
        start += 8 + length + length % 2
