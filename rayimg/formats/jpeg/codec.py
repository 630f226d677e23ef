"""JPEG and MPO: the usual files by our lockstep decoder, and the rest by libjpeg-turbo, with the same pixels.

Decoding is strict, so a cut file is never filled with grey.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from simplejpeg import decode_jpeg
from typing_extensions import override

from rayimg._native.jpeg import decode_jpegs, decode_tiles, exif_start, frame_fields, has_lockstep
from rayimg._native.library import NO_PICTURE, Targets, stored_picture
from rayimg.errors import BadFile, Unusable
from rayimg.formats import exif
from rayimg.formats.codec import ChunkCodec, Reduced
from rayimg.formats.file import File
from rayimg.formats.header import Detailed
from rayimg.formats.jpeg.lenient import decode_whole
from rayimg.formats.jpeg.repair import repairs
from rayimg.formats.jpeg.segments import (
    APP1,
    ARITHMETIC,
    CUT_SHORT,
    FRAMES,
    LOSSLESS,
    SCAN,
    SEQUENTIAL,
    segments,
)
from rayimg.formats.reading import check_claim

_LEAST_ALONE = 6 << 10  # bytes of a file
_COLORSPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}


class _Coding(NamedTuple):
    colorspace: str | None  # None for the rare kinds that TurboJPEG cannot decode
    orientation: int
    height: int  # as stored
    width: int
    least_bytes: int  # of any file that holds this picture
    described: bytes  # for the lockstep decoder; NO_PICTURE if that would decline it


class JpegCodec(ChunkCodec[Detailed[_Coding]]):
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
        detail = header.detail
        if detail.orientation == 1 and detail.colorspace in ("RGB", "GRAY"):
            data = file.read()
            if len(data) >= _LEAST_ALONE and _by_lockstep(data, detail, 1, out) is not None:
                return
            try:
                decode_jpeg(data, detail.colorspace, buffer=out)
                return
            except ValueError:
                pass  # `decode` accepts harmless deviations, and names real faults
        super().decode_into(file, header, out)

    @override
    def gains_from_company(self, header: Detailed[_Coding]) -> bool:
        return header.detail.described is not NO_PICTURE and has_lockstep()

    @override
    def decode_chunk(
        self, files: Sequence[File], headers: Sequence[Detailed[_Coding]], targets: Targets
    ) -> np.ndarray:
        stored = [header.detail.described for header in headers]
        if not has_lockstep() or stored.count(NO_PICTURE) == len(stored):
            return np.zeros(len(files), bool)
        return decode_jpegs(
            [file.head if len(file.head) == file.size else b"" for file in files], stored, targets
        )

    @override
    def decode_reduced(self, file: File, header: Detailed[_Coding], most: float) -> Reduced:
        detail = header.detail
        most = min(most, detail.height / 8, detail.width / 8)  # tiny sizes are ambiguous between factors
        factor = next((factor for factor in (8, 4, 2) if factor <= most), 1)  # the others have no SIMD code
        rows, columns = -(-detail.height // factor), -(-detail.width // factor)
        array = _decode(file.read(), detail, factor)
        if array.shape[:2] != (rows, columns):
            factor = 1
        array = exif.orient(array, detail.orientation)
        _, flip_rows, flip_columns = exif.STEPS[detail.orientation]
        # The last stored row and column stand for less than a whole block, and a flip puts them first.
        top, left = (array.shape[axis] - header.shape[axis] / factor for axis in (0, 1))
        return Reduced(array, factor, top * flip_rows, left * flip_columns)


def _parse_plain(data: bytes) -> Detailed[_Coding] | None:
    """`_parse`, many times faster, for a header whose segments follow each other with nothing between."""
    fields = frame_fields(data, len(data))
    if fields >= 0:
        return _plain_header(fields) if fields else None
    start = exif_start(data, len(data))
    stop = start + 2 + int.from_bytes(data[start + 2 : start + 4])
    return _plain_header(-fields, exif.orientation(data[start + 10 : stop]))


@lru_cache(4096)
def _plain_header(fields: int, orientation: int = 1) -> Detailed[_Coding]:
    return _header(*struct.unpack(">BBHHB", fields.to_bytes(7)), orientation)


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
    is_plain = frame in SEQUENTIAL and colorspace in ("RGB", "GRAY")
    described = (
        stored_picture(height, width, components, 0, *exif.STEPS[orientation]) if is_plain else NO_PICTURE
    )
    return Detailed(
        "jpeg",
        exif.oriented_shape((height, width, min(components, 3)), orientation),
        np.dtype(np.uint8 if bits <= 8 else np.uint16),
        _Coding(colorspace, orientation, height, width, least, described),
        bits=None if bits in (8, 16) else bits,
    )


def _by_lockstep(
    data: bytes, detail: _Coding, factor: int = 1, out: memoryview | None = None
) -> np.ndarray | None:
    """Even alone, a file of `_LEAST_ALONE` bytes is faster there. None if it is declined."""
    if detail.described is NO_PICTURE:
        return None
    height, width, channels = shape = detail.height, detail.width, 1 if detail.colorspace == "GRAY" else 3
    array = np.ndarray((-(-height // factor), -(-width // factor), channels), np.uint8, out)
    return array if decode_tiles([data], [array], shape, factor)[0] else None


def _decode(data: bytes, detail: _Coding, factor: int = 1) -> np.ndarray:
    if len(data) >= _LEAST_ALONE and (array := _by_lockstep(data, detail, factor)) is not None:
        return array
    rows, columns = -(-detail.height // factor), -(-detail.width // factor)
    scale = {"min_height": rows, "min_width": columns} if factor > 1 else {}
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
