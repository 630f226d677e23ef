"""Read JPEG XL, and the first picture of an animation."""

from dataclasses import dataclass

import numpy as np
from imagecodecs import JpegxlError, jpegxl_decode
from typing_extensions import override

from rayimg.errors import BadFile, Unusable, check_size
from rayimg.formats import exif
from rayimg.formats.codec import Codec
from rayimg.formats.file import File
from rayimg.formats.header import Detailed
from rayimg.formats.reading import boxes, cut_short
from rayimg.formats.samples import match_header, spread, unsigned_type

_CODESTREAM = b"\xff\x0a"
_MOST_HEADER_BYTES = 1 << 14
_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_ALPHA, _SPOT_COLOUR, _BLACK, _COLOUR_FILTER = 0, 2, 4, 5  # kinds of extra channel
_GREY = 1  # a colour space

# A number is stored as two bits that choose among four (offset, count of bits) pairs, then those bits.
_SIDE = ((1, 9), (1, 13), (1, 18), (1, 30))
_CHOICE = ((0, 0), (1, 0), (2, 4), (18, 6))


@dataclass(slots=True)
class _Metadata:
    orientation: int = 1
    bits: int = 8
    floating: bool = False
    extras: tuple[int, ...] = ()
    grey: bool = False


class _Bits:
    """The header's fields, which are packed from the lowest bit up."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0

    def take(self, count: int = 1) -> int:
        start, self._position = self._position, self._position + count
        if self._position > 8 * len(self._data):
            raise BadFile("its header is cut short or corrupt")
        window = int.from_bytes(self._data[start // 8 : self._position // 8 + 1], "little")
        return window >> start % 8 & (1 << count) - 1

    def number(self, *choices: tuple[int, int]) -> int:
        offset, count = choices[self.take(2)]
        return offset + self.take(count)


class JxlCodec(Codec[Detailed[_Metadata]]):
    @override
    def read_header(self, file: File) -> Detailed[_Metadata]:
        bits = _Bits(_codestream_start(file)[len(_CODESTREAM) :])
        height, width = _size(bits)
        metadata = _metadata(bits)
        if _BLACK in metadata.extras:
            raise Unusable("it is a CMYK JPEG XL, which rayimg cannot convert; save it as RGB")
        if _ALPHA in metadata.extras:
            channels = 2 if metadata.grey else 4
        else:
            channels = 1 + len(metadata.extras) if metadata.grey else 3
        floating = metadata.floating or metadata.bits > 16
        dtype, declared = (np.dtype("f4"), None) if floating else unsigned_type(metadata.bits)
        shape = exif.oriented_shape((height, width, channels), metadata.orientation)
        is_bands = metadata.grey and channels > 1 and _ALPHA not in metadata.extras
        return Detailed("jxl", shape, dtype, metadata, bits=declared, photometric="bands" if is_bands else "")

    @override
    def decode(self, file: File, header: Detailed[_Metadata]) -> np.ndarray:
        metadata = header.detail
        height, width, _ = header.shape
        check_size(height * width * len(metadata.extras), self.spec.max_bytes, "the sum of its channels")
        try:
            pixels = jpegxl_decode(file.read(), index=0, numthreads=1)  # it applies the orientation
        except JpegxlError as error:
            raise BadFile(f"it is cut short or corrupt ({error})") from error
        if metadata.grey and metadata.extras and _ALPHA not in metadata.extras:
            pixels = np.moveaxis(pixels, 0, -1)
        if pixels.dtype == np.float16:
            pixels = pixels.astype(np.float32)
        pixels = match_header(pixels, header.shape, header.dtype)
        return (
            spread(pixels, (1 << metadata.bits) - 1)
            if metadata.bits < 8 and not self.spec.indices
            else pixels
        )


def _codestream_start(file: File) -> bytes:
    if file.head.startswith(_CODESTREAM):
        return file.read_range(0, _MOST_HEADER_BYTES)
    data = b""
    for kind, start, stop in boxes(file, 0, file.size):
        if kind in (b"jxlc", b"jxlp"):
            if stop > file.size:
                raise cut_short(file)
            start += 4 * (kind == b"jxlp")  # a part begins with its number
            data += file.read_range(start, min(stop - start, _MOST_HEADER_BYTES))
            if kind == b"jxlc" or len(data) >= _MOST_HEADER_BYTES:
                break
    return data


def _size(bits: _Bits) -> tuple[int, int]:
    small = bits.take()

    def side() -> int:
        return 8 * (1 + bits.take(5)) if small else bits.number(*_SIDE)

    height = side()
    if ratio := bits.take(3):
        across, down = _RATIOS[ratio - 1]
        return height, height * across // down
    return height, side()


def _metadata(bits: _Bits) -> _Metadata:
    metadata = _Metadata()
    if bits.take():  # all as by default
        return metadata
    if bits.take():
        metadata.orientation = 1 + bits.take(3)
        _skip_display_fields(bits)
    metadata.floating, metadata.bits = _depth(bits)
    bits.take()  # whether 16-bit buffers suffice
    count = bits.number((0, 0), (1, 0), (2, 4), (1, 12))
    metadata.extras = tuple(_extra_channel(bits) for _ in range(count))
    bits.take()  # whether it is stored as XYB
    if not bits.take():  # colours other than sRGB
        bits.take()  # whether a profile follows
        metadata.grey = bits.number(*_CHOICE) == _GREY
    return metadata


def _skip_display_fields(bits: _Bits) -> None:
    if bits.take():  # a size to show it at
        _size(bits)
    if bits.take():  # a preview
        eighths = bits.take()
        side = ((16, 0), (32, 0), (1, 5), (33, 9)) if eighths else ((1, 6), (65, 8), (321, 10), (1345, 12))
        bits.number(*side)
        if not bits.take(3):
            bits.number(*side)
    if bits.take():  # an animation: its rate as a fraction, its loops, and whether it has time codes
        bits.number((100, 0), (1000, 0), (1, 10), (1, 30))
        bits.number((1, 0), (1001, 0), (1, 8), (1, 10))
        bits.number((0, 0), (0, 3), (0, 16), (0, 32))
        bits.take()


def _depth(bits: _Bits) -> tuple[bool, int]:
    if not bits.take():
        return False, bits.number((8, 0), (10, 0), (12, 0), (1, 6))
    depth = bits.number((32, 0), (16, 0), (24, 0), (1, 6))
    bits.take(4)  # of which exponent
    return True, depth


def _extra_channel(bits: _Bits) -> int:
    if bits.take():
        return _ALPHA
    kind = bits.number(*_CHOICE)
    _depth(bits)
    bits.number((0, 0), (3, 0), (4, 0), (1, 3))  # its subsampling
    bits.take(8 * bits.number((0, 0), (0, 4), (16, 5), (48, 10)))  # its name
    if kind == _ALPHA:
        bits.take()
    elif kind == _SPOT_COLOUR:
        bits.take(64)
    elif kind == _COLOUR_FILTER:
        bits.number((1, 0), (0, 2), (3, 4), (19, 8))
    return kind
