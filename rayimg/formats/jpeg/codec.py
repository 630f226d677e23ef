"""JPEG and MPO, by libjpeg-turbo. Decoding is strict, so a cut file is never filled with grey."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from simplejpeg import decode_jpeg
from typing_extensions import override

from rayimg.errors import BadFile, Unusable
from rayimg.formats import exif
from rayimg.formats.bundled import libjpeg_functions
from rayimg.formats.codec import Codec, Reduced
from rayimg.formats.file import File
from rayimg.formats.header import Detailed
from rayimg.formats.jpeg.lenient import decode_whole
from rayimg.formats.jpeg.repair import repairs
from rayimg.formats.jpeg.segments import APP1, ARITHMETIC, CUT_SHORT, FRAMES, LOSSLESS, SCAN, segments
from rayimg.formats.reading import check_claim
from rayimg.formats.together import DecodesTogether

try:
    from rayimg.formats.jpeg_bulk import decode_many, plain_header
except ImportError:  # not compiled
    decode_many = plain_header = None

_LEAST_TOGETHER = 16  # files; fewer do not repay loading another decoder
_MOST_TOGETHER = 4 << 20  # bytes of one picture
_COLORSPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}


class _Coding(NamedTuple):
    colorspace: str | None  # None for the rare kinds that TurboJPEG cannot decode
    orientation: int
    height: int  # as stored
    width: int
    least_bytes: int  # of any file that holds this picture


class JpegCodec(Codec[Detailed[_Coding]], DecodesTogether[Detailed[_Coding]]):
    @override
    def read_header(self, file: File) -> Detailed[_Coding]:
        data = file.head
        header = _parse_plain(data)
        while not (header or (header := _parse(data))):
            if len(data) >= file.size:
                raise BadFile(CUT_SHORT)
            data += file.read_range(len(data), 3 * len(data))
        if file.size < header.detail.least_bytes:
            check_claim(header, file.size, header.detail.least_bytes, self.spec.max_bytes)
        return header

    @override
    def decode(self, file: File, header: Detailed[_Coding]) -> np.ndarray:
        return exif.orient(_decode(file.read(), header.detail), header.detail.orientation)

    @override
    def decode_into(self, file: File, header: Detailed[_Coding], out: memoryview) -> None:
        colorspace, orientation, _, _, _ = header.detail
        if colorspace in ("RGB", "GRAY") and orientation == 1:
            try:
                decode_jpeg(file.read(), colorspace, buffer=out)
                return
            except ValueError:
                pass  # `decode` accepts harmless deviations, and names real faults
        super().decode_into(file, header, out)

    @override
    def decode_together(
        self, files: Sequence[tuple[File, Detailed[_Coding], int]], out: memoryview
    ) -> list[bool]:
        if not (decode_many and len(files) >= _LEAST_TOGETHER and libjpeg_functions()):
            return [False] * len(files)
        # An empty file stands in for one that is not plain or not all at hand, and is left undone.
        pictures = [
            (file.head, header.shape, offset)
            if header.detail[:2] in (("RGB", 1), ("GRAY", 1))
            and len(file.head) == file.size
            and header.nbytes <= _MOST_TOGETHER
            else (b"", (1, 1, 1), offset)
            for file, header, offset in files
        ]
        return decode_many(libjpeg_functions(), tuple(pictures), out)

    @override
    def decode_reduced(self, file: File, header: Detailed[_Coding], most: float) -> Reduced:
        detail = header.detail
        most = min(most, detail.height / 8, detail.width / 8)  # tiny sizes are ambiguous between factors
        factor = next((factor for factor in (8, 4, 2) if factor <= most), 1)  # the others have no SIMD code
        rows, columns = -(-detail.height // factor), -(-detail.width // factor)
        array = _decode(file.read(), detail, min_height=rows, min_width=columns)
        if array.shape[:2] != (rows, columns):
            factor = 1
        array = exif.orient(array, detail.orientation)
        _, flip_rows, flip_columns = exif.STEPS[detail.orientation]
        # The last stored row and column stand for less than a whole block, and a flip puts them first.
        top, left = (array.shape[axis] - header.shape[axis] / factor for axis in (0, 1))
        return Reduced(array, factor, top * flip_rows, left * flip_columns)


def _parse_plain(data: bytes) -> Detailed[_Coding] | None:
    """`_parse`, many times faster, for a header whose segments follow each other with nothing between."""
    if not (found := plain_header and plain_header(data)):
        return None
    frame, start, stop = found
    return _header(*(*frame, exif.orientation(data[start:stop]) or 1 if start else 1))


def _parse(data: bytes) -> Detailed[_Coding] | None:
    """None if `data` stops before the first scan."""
    frame: tuple[int, ...] | None = None
    orientation = None
    for marker, start, stop in segments(data):
        if marker in FRAMES:
            if stop - start < 10:
                raise BadFile("the JPEG is corrupt: its frame header is too short")
            frame = marker, *struct.unpack_from(">BHHB", data, start + 4)
        elif marker == APP1 and orientation is None and data.startswith(b"Exif\0", start + 4):
            orientation = exif.orientation(data[start + 10 : stop])
        elif marker == SCAN:
            if frame is None:
                raise BadFile("the JPEG is corrupt: it has no frame header")
            return _header(*(*frame, orientation or 1))
    return None


@lru_cache(4096)  # files that share a header share their plan too
def _header(
    frame: int, bits: int, height: int, width: int, components: int, orientation: int
) -> Detailed[_Coding]:
    if not (height and width and components in _COLORSPACES and 2 <= bits <= 16):
        raise BadFile(
            f"the JPEG is corrupt: it claims {width}×{height}, {components} components, {bits} bits"
        )
    usual = bits == 8 and frame not in LOSSLESS
    if components == 4 and not usual:
        raise Unusable("CMYK JPEG is read only at 8 bits and lossy; convert it to TIFF")
    colorspace = _COLORSPACES[components] if usual else None
    # Huffman coding spends a bit or more on each block, and subsampling leaves at least half of them.
    least = 0 if frame in ARITHMETIC else height * width // (16 if frame in LOSSLESS else 16 * 64)
    return Detailed(
        "jpeg",
        exif.oriented_shape((height, width, min(components, 3)), orientation),
        np.dtype(np.uint8 if bits <= 8 else np.uint16),
        _Coding(colorspace, orientation, height, width, least),
        bits=None if bits in (8, 16) else bits,
    )


def _decode(data: bytes, detail: _Coding, **scale: int) -> np.ndarray:
    array = _decode_samples(data, detail, **scale)
    if detail.colorspace != "CMYK":
        return array
    from PIL import Image

    inks = Image.frombytes("CMYK", array.shape[1::-1], array.data, "raw", "CMYK;I")  # JPEG inverts them
    return np.asarray(inks.convert("RGB"))


def _decode_samples(data: bytes, detail: _Coding, **scale: int) -> np.ndarray:
    if detail.colorspace is None:
        return _decode_unusual(data, detail)
    try:
        return decode_jpeg(data, detail.colorspace, **scale)
    except ValueError:
        complaints: list[str] = []
    for repaired in repairs(data, complaints):
        try:
            return decode_jpeg(repaired, detail.colorspace, **scale)
        except ValueError as error:
            complaints.append(str(error))
    complaint = complaints[-1]
    if "subsampling" in complaint:
        return _decode_unusual(data, detail)
    if "premature end" in complaint.lower():
        raise BadFile(f"{CUT_SHORT} or corrupt: its data ends before its pixels do")
    raise BadFile(f"the JPEG is corrupt ({complaint})")


def _decode_unusual(data: bytes, detail: _Coding) -> np.ndarray:
    """12-bit, lossless or oddly subsampled."""
    import imagecodecs

    array = decode_whole(data, imagecodecs.jpeg_decode)
    if array.shape[:2] != (detail.height, detail.width) or not array.size:
        raise BadFile("the JPEG is corrupt: its tables cannot be read")
    return array.reshape(detail.height, detail.width, -1)
