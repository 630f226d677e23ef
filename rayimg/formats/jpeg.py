"""JPEG and MPO, by libjpeg-turbo. Decoding is strict, so a cut file is never filled with grey."""

import re
import struct
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from simplejpeg import decode_jpeg

from rayimg.errors import BadFile
from rayimg.formats import exif
from rayimg.formats.header import Header
from rayimg.formats.jpeg_segments import APP1, CUT_SHORT, FRAMES, SCAN, segments, strip_padding, tidy
from rayimg.options import Options
from rayimg.sources.file import File

_LOSSLESS = (0xC3, 0xCB)
_COLORSPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_UNUSED_BYTES = re.compile(r"(\d+) extraneous bytes")
_MOST_PADDED_SCANS = 16


class _Detail(NamedTuple):
    colorspace: str | None  # None for the rare kinds that TurboJPEG cannot decode
    orientation: int
    height: int  # as stored
    width: int


# Files from one encoder often share their whole header, and comparing it costs a twentieth of parsing it.
_seen: dict[bytes, tuple[bytes, Header]] = {}
_KEY_BYTES = 192  # as far as a plain file's width and height


def read_header(file: File, options: Options) -> Header:
    data = file.head
    seen = _seen.get(data[:_KEY_BYTES])
    if seen and data.startswith(seen[0]):
        return seen[1]
    while not (found := _parse(data)):
        if len(data) >= file.size:
            raise BadFile(CUT_SHORT)
        data += file.read_range(len(data), 3 * len(data))
    header, length = found
    if length < 8192:
        if len(_seen) >= 512:
            _seen.clear()
        _seen[data[:_KEY_BYTES]] = data[:length], header
    return header


def _parse(data: bytes) -> tuple[Header, int] | None:
    """The header and its length, or None if `data` stops before the first scan."""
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
            return _header(*(*frame, orientation or 1)), stop
    return None


@lru_cache(1024)
def _header(frame: int, bits: int, height: int, width: int, components: int, orientation: int) -> Header:
    if not (height and width and components in _COLORSPACES and 2 <= bits <= 16):
        raise BadFile(
            f"the JPEG is corrupt: it claims {width}×{height}, {components} components, {bits} bits"
        )
    usual = bits == 8 and frame not in _LOSSLESS
    if components == 4 and not usual:
        raise BadFile("CMYK JPEG is read only at 8 bits and lossy; convert it to TIFF")
    colorspace = _COLORSPACES[components] if usual else None
    return Header(
        "jpeg",
        exif.oriented_shape((height, width, min(components, 3)), orientation),
        np.dtype(np.uint8 if bits <= 8 else np.uint16),
        _Detail(colorspace, orientation, height, width),
        bits=None if bits in (8, 16) else bits,
    )


def decode(file: File, header: Header, options: Options) -> np.ndarray:
    return exif.orient(_decode(file.read(), header.detail), header.detail.orientation)


def decode_into(file: File, header: Header, options: Options, out: memoryview) -> None:
    colorspace, orientation, _, _ = header.detail
    if colorspace in ("RGB", "GRAY") and orientation == 1:
        try:
            decode_jpeg(file.read(), colorspace, buffer=out)
            return
        except ValueError:
            pass  # `decode` tells an oddity from a fault
    np.frombuffer(out, header.dtype).reshape(header.shape)[...] = decode(file, header, options)


def decode_reduced(file: File, header: Header, most: float) -> tuple[np.ndarray, int, float, float]:
    """The picture made up to `most` times smaller while decoding, which skips most of the work.

    Gives the array, the factor, and where in the array the picture's top and left edges lie: the last
    stored row and column stand for less than a whole block, and a flip brings them to the front.
    """
    detail: _Detail = header.detail
    most = min(most, detail.height / 8, detail.width / 8)  # below that, a size does not tell its factor
    factor = next((factor for factor in (8, 4, 2) if factor <= most), 1)  # the others have no SIMD code
    rows, columns = -(-detail.height // factor), -(-detail.width // factor)
    array = _decode(file.read(), detail, min_height=rows, min_width=columns)
    if array.shape[:2] != (rows, columns):
        factor = 1
    array = exif.orient(array, detail.orientation)
    _, flip_rows, flip_columns = exif.STEPS[detail.orientation]
    top, left = (array.shape[axis] - header.shape[axis] / factor for axis in (0, 1))
    return array, factor, top * flip_rows, left * flip_columns


def _decode(data: bytes, detail: _Detail, **scale: Any) -> np.ndarray:
    array = _decode_samples(data, detail, **scale)
    if detail.colorspace != "CMYK":
        return array
    from PIL import Image

    inks = Image.frombytes("CMYK", array.shape[1::-1], array.data, "raw", "CMYK;I")  # JPEG inverts them
    return np.asarray(inks.convert("RGB"))


def _decode_samples(data: bytes, detail: _Detail, **scale: Any) -> np.ndarray:
    if detail.colorspace is None:
        return _decode_unusual(data, detail)
    try:
        return decode_jpeg(data, detail.colorspace, **scale)
    except ValueError:
        parts = tidy(data)
    for _ in range(_MOST_PADDED_SCANS):
        try:
            return decode_jpeg(b"".join(parts), detail.colorspace, **scale)
        except ValueError as error:
            complaint = str(error)
        if "subsampling" in complaint:
            return _decode_unusual(data, detail)
        unused = _UNUSED_BYTES.search(complaint)
        if not (unused and strip_padding(parts, int(unused[1]))):
            break
    if "premature end" in complaint.lower():
        raise BadFile(f"{CUT_SHORT} or corrupt: its data ends before its pixels do")
    raise BadFile(f"the JPEG is corrupt ({complaint})")


def _decode_unusual(data: bytes, detail: _Detail) -> np.ndarray:
    """12-bit, lossless or oddly subsampled. This decoder hides missing data, so insist on the end marker."""
    import imagecodecs

    *_, (_, start, _) = segments(data)
    if not data.startswith(b"\xff\xd9", start):
        raise BadFile(CUT_SHORT)
    array = imagecodecs.jpeg_decode(data)
    if array.shape[:2] != (detail.height, detail.width) or not array.size:
        raise BadFile("the JPEG is corrupt: its tables cannot be read")
    return array.reshape(detail.height, detail.width, -1)
