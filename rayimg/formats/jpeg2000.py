"""JPEG 2000, as a JP2 file or a bare codestream."""

from dataclasses import dataclass

import numpy as np
from imagecodecs import jpeg2k_decode

from rayimg.errors import BadFile, check_size
from rayimg.formats.header import Header
from rayimg.formats.reading import boxes, cut_short, picture_shape, read_exactly, unpack
from rayimg.formats.samples import as_promised, cmyk_to_rgb, spread, unsigned_type
from rayimg.options import Options
from rayimg.sources.file import File

_CODESTREAM, _TILE, _END = b"\xff\x4f\xff\x51", b"\xff\x90\0\x0a", b"\xff\xd9"
_LISTED, _PROFILE, _UNKNOWN = 1, 2, 255  # ways of naming the colour space
_CMYK = 12
_LEAST_TILE_BYTES = 14


@dataclass(slots=True)
class _Layout:
    start: int  # of the codestream
    stop: int
    depths: bytes = b""  # of each channel: its bits less one, plus 128 if signed
    tiles: int = 1
    profile: int | None = None  # where the colour space is said to be an ICC profile
    cmyk: bool = False


def read_header(file: File, options: Options) -> Header:
    layout = _Layout(0, file.size) if file.head.startswith(_CODESTREAM) else _container(file)
    marker, right, bottom, left, top, across, down, count = unpack(file, ">4s4x6I8xH", layout.start)
    if marker != _CODESTREAM or not across or not down:
        raise BadFile("its header is corrupt")
    layout.depths = layout.depths or read_exactly(file, layout.start + 42, 3 * count)[::3]
    layout.cmyk &= len(layout.depths) >= 4
    shape = picture_shape(bottom - top, right - left, len(layout.depths) - layout.cmyk)
    layout.tiles = -(-shape[0] // down) * -(-shape[1] // across)
    signed, bits = layout.depths[0] >> 7, 1 + (layout.depths[0] & 127)
    if len(set(layout.depths)) > 1 or bits > 32:
        raise BadFile("its channels differ in depth, or pass 32 bits; save it with one depth for all")
    dtype, declared = unsigned_type(bits)
    if signed:
        dtype, declared = np.dtype(f"i{dtype.itemsize}"), None
    return Header("jpeg2000", shape, dtype, layout, declared)


def decode(file: File, header: Header, options: Options) -> np.ndarray:
    layout = header.detail
    data: bytes | bytearray = file.read()
    # OpenJPEG allocates for every tile at once, and leaves black those that never come.
    last_tile = data.rfind(_TILE, layout.start, layout.stop)
    if layout.tiles * _LEAST_TILE_BYTES > file.size or data.find(_END, last_tile, layout.stop) < 0:
        raise cut_short(file)
    height, width, _ = header.shape
    components = unpack(file, ">H", layout.start + 40)[0]  # a palette may show fewer than it decodes
    check_size(height * width * components, options.max_image_bytes, "the sum of its channels")
    if layout.profile is not None:  # imagecodecs would apply it
        data = bytearray(data)
        data[layout.profile] = _UNKNOWN
    pixels = jpeg2k_decode(data, planar=False, numthreads=1)
    pixels = as_promised(pixels, (height, width, len(layout.depths)), header.dtype)
    full = (2 << (layout.depths[0] & 127)) - 1
    if layout.cmyk:
        pixels = cmyk_to_rgb(pixels, full)
    return spread(pixels, full) if full < 255 and header.dtype == np.uint8 else pixels


def _container(file: File) -> _Layout:
    layout = _Layout(0, 0)
    for kind, start, stop in boxes(file, 0, file.size):
        if stop > file.size:
            break
        if kind == b"jp2c":
            layout.start, layout.stop = start, stop
            return layout
        if kind == b"jp2h":
            # The first box of each kind is the one that counts.
            inside = {name: at for name, at, _ in reversed(list(boxes(file, start, stop)))}
            if at := inside.get(b"colr"):
                method, space = unpack(file, ">B2xI", at)
                layout.profile = at if method == _PROFILE else None
                layout.cmyk = (method, space) == (_LISTED, _CMYK)
            if at := inside.get(b"pclr"):
                layout.depths = read_exactly(file, at + 3, unpack(file, ">2xB", at)[0])
    raise cut_short(file)
