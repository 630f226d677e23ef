"""Read JPEG 2000, as a JP2 file or a bare codestream."""

from dataclasses import dataclass

import numpy as np
from imagecodecs import jpeg2k_decode
from typing_extensions import override

from rayimg.errors import BadFile, Unusable, check_size
from rayimg.formats.codec import Codec
from rayimg.formats.file import File
from rayimg.formats.header import Detailed
from rayimg.formats.reading import boxes, cut_short, picture_shape, read_exactly, unpack
from rayimg.formats.samples import cmyk_to_rgb, match_header, spread, unsigned_type

_CODESTREAM, _TILE, _END = b"\xff\x4f\xff\x51", b"\xff\x90\0\x0a", b"\xff\xd9"
_LISTED, _PROFILE, _UNKNOWN = 1, 2, 255  # ways of naming the colour space
_CMYK = 12
_LEAST_TILE_BYTES = 14


@dataclass(slots=True)
class _Codestream:
    start: int
    stop: int
    depths: bytes = b""  # of each channel: its bits less one, plus 128 if signed
    tiles: int = 1
    profile: int | None = None  # where the colour space is said to be an ICC profile
    cmyk: bool = False
    bare: bool = False  # decode the codestream alone, so that no palette is applied


class Jpeg2000Codec(Codec[Detailed[_Codestream]]):
    @override
    def read_header(self, file: File) -> Detailed[_Codestream]:
        stream = _Codestream(0, file.size) if file.head.startswith(_CODESTREAM) else _container(file)
        marker, right, bottom, left, top, across, down, count = unpack(file, ">4s4x6I8xH", stream.start)
        if marker != _CODESTREAM or not across or not down:
            raise BadFile("its header is corrupt")
        if stream.depths and self.spec.indices:
            stream = _Codestream(stream.start, stream.stop, bare=True)
        stream.depths = stream.depths or read_exactly(file, stream.start + 42, 3 * count)[::3]
        stream.cmyk &= len(stream.depths) >= 4
        shape = picture_shape(bottom - top, right - left, len(stream.depths) - stream.cmyk)
        stream.tiles = -(-shape[0] // down) * -(-shape[1] // across)
        signed, bits = stream.depths[0] >> 7, 1 + (stream.depths[0] & 127)
        if len(set(stream.depths)) > 1 or bits > 32:
            raise Unusable("its channels differ in depth, or pass 32 bits; save it with one depth for all")
        dtype, declared = unsigned_type(bits)
        if signed:
            dtype, declared = np.dtype(f"i{dtype.itemsize}"), None
        return Detailed(
            "jpeg2000", shape, dtype, stream, bits=declared, photometric="indexed" if stream.bare else ""
        )

    @override
    def decode(self, file: File, header: Detailed[_Codestream]) -> np.ndarray:
        stream = header.detail
        data: bytes | bytearray = file.read()
        # OpenJPEG allocates for every tile at once, and leaves black those that never come.
        last_tile = data.rfind(_TILE, stream.start, stream.stop)
        if stream.tiles * _LEAST_TILE_BYTES > file.size or data.find(_END, last_tile, stream.stop) < 0:
            raise cut_short(file)
        height, width, _ = header.shape
        components = unpack(file, ">H", stream.start + 40)[0]  # a palette may show fewer than it decodes
        check_size(height * width * components, self.spec.max_bytes, "the sum of its channels")
        if stream.bare:
            data = data[stream.start : stream.stop]
        elif stream.profile is not None:  # imagecodecs would apply it
            data = bytearray(data)
            data[stream.profile] = _UNKNOWN
        pixels = jpeg2k_decode(data, planar=False, numthreads=1)
        pixels = match_header(pixels, (height, width, len(stream.depths)), header.dtype)
        full = (2 << (stream.depths[0] & 127)) - 1
        if stream.cmyk:
            pixels = cmyk_to_rgb(pixels, full)
        is_shallow = full < 255 and header.dtype == np.uint8
        return spread(pixels, full) if is_shallow and not self.spec.indices else pixels


def _container(file: File) -> _Codestream:
    stream = _Codestream(0, 0)
    for kind, start, stop in boxes(file, 0, file.size):
        if stop > file.size:
            break
        if kind == b"jp2c":
            stream.start, stream.stop = start, stop
            return stream
        if kind == b"jp2h":
            # The first box of each kind is the one that counts.
            inside = {name: at for name, at, _ in reversed(list(boxes(file, start, stop)))}
            if at := inside.get(b"colr"):
                method, space = unpack(file, ">B2xI", at)
                stream.profile = at if method == _PROFILE else None
                stream.cmyk = (method, space) == (_LISTED, _CMYK)
            if at := inside.get(b"pclr"):
                stream.depths = read_exactly(file, at + 3, unpack(file, ">2xB", at)[0])
    raise cut_short(file)
