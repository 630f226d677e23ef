"""PNG, and the first picture of an APNG.

libpng and libspng spend most of their time in zlib. So libdeflate inflates the rows, at twice the speed,
and holds them to their Adler-32, which those two let pass. Our C then undoes the row filters of plain
8-bit pictures and of palette indices, and the libraries those of the rest.
"""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from imagecodecs import DeflateError, deflate_decode, png_decode
from typing_extensions import override

from rayimg._native.library import NO_PICTURE, Targets, stored_picture
from rayimg._native.png import decode_pngs, unfilter, unpack_bits
from rayimg.errors import BadFile, Unusable
from rayimg.formats import exif
from rayimg.formats.codec import ChunkCodec
from rayimg.formats.file import File
from rayimg.formats.header import Detailed
from rayimg.formats.png_stored import MOST_BYTES, StoredPng, chunk
from rayimg.formats.reading import DEFLATE_RATIO, check_claim, cut_short, picture_shape, read_exactly, unpack

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_SAMPLES = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGBA: 4}
_DEPTHS = {_GREY: (1, 2, 4, 8, 16), _PALETTE: (1, 2, 4, 8)}  # the others take 8 or 16
# Each pass of an interlaced picture: its first row and column, and the steps between them.
_ADAM7 = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))
_MOST_SURPLUS = 1 << 20
_MOST_TOGETHER = 1 << 20  # bytes of a picture's pixels

_chunk_at = struct.Struct(">I4s").unpack_from


@dataclass(slots=True)
class _Coding:
    start: int  # of the first IDAT chunk
    shape: tuple[int, ...]  # as stored, and as imagecodecs has it: grey has no third axis
    depth: int
    colour: int
    interlaced: bool
    colour_chunks: bytes  # PLTE and tRNS
    orientation: int
    suits_spng: bool  # a tenth faster than libpng, but imagecodecs offers it for few kinds
    plain_channels: int  # 0 unless unfiltering alone gives the pixels
    unscaled: bool  # samples of fewer than 8 bits keep their values
    least_bytes: int = 0  # of any file that holds this picture
    stored_png: StoredPng | None = None  # None where the rows are too many
    described: bytes = NO_PICTURE  # for `decode_chunk`, if that takes it


# Pictures of one data set often begin with the very same bytes, and for tiny ones parsing is the main cost.
_headers: dict[bool, dict[bytes, Detailed[_Coding]]] = {False: {}, True: {}}  # by `CodecSpec.indices`


class PngCodec(ChunkCodec[Detailed[_Coding]]):
    @override
    def read_header(self, file: File) -> Detailed[_Coding]:
        head, headers = file.head, _headers[self.spec.indices]
        start = head.find(b"IDAT", 37, 8192) - 4
        if start <= 0 or not (header := headers.get(head[:start])):
            header = _parse(file, self.spec.indices)
            if header.detail.start == start:
                if len(headers) >= 512:
                    headers.clear()
                headers[head[:start]] = header
        if file.size < header.detail.least_bytes:
            check_claim(header, file.size, header.detail.least_bytes, self.spec.max_bytes)
        return header

    @override
    def decode(self, file: File, header: Detailed[_Coding]) -> np.ndarray:
        coding = header.detail
        pixels = np.empty(coding.shape, header.dtype)
        _decode_stored(file, header, pixels.data)
        return exif.orient(pixels.reshape(*coding.shape[:2], -1), coding.orientation)

    @override
    def decode_into(self, file: File, header: Detailed[_Coding], out: memoryview) -> None:
        if header.detail.orientation == 1:
            _decode_stored(file, header, out)
        else:
            super().decode_into(file, header, out)

    @override
    def decode_chunk(
        self, files: Sequence[File], headers: Sequence[Detailed[_Coding]], targets: Targets
    ) -> np.ndarray:
        whole = [file.head if len(file.head) == file.size else b"" for file in files]
        return decode_pngs(whole, [header.detail.described for header in headers], targets)


def _parse(file: File, indices: bool) -> Detailed[_Coding]:
    signature, first = unpack(file, ">8s4x4s", 0)
    if signature != _SIGNATURE:
        raise BadFile("its line endings were changed, as by a transfer in text mode; copy it again")
    if first == b"CgBI":
        raise Unusable(
            "it is in Apple's own variant of PNG; convert it with pngcrush -revert-iphone-optimizations"
        )
    start, chunks = _leading_chunks(file)
    if len(chunks.get(b"IHDR", b"")) != 13:
        raise BadFile("its header is corrupt: it has no IHDR chunk")
    width, height, depth, colour, methods, interlaced = struct.unpack(">IIBBHB", chunks[b"IHDR"])
    if colour not in _SAMPLES or depth not in _DEPTHS.get(colour, (8, 16)) or methods or interlaced > 1:
        raise BadFile(f"its header is corrupt: it claims colour type {colour} at {depth} bits")

    colour_chunks, transparency = b"", chunks.get(b"tRNS", b"")
    is_indexed = indices and colour == _PALETTE
    if indices:  # they are stored just as grey is
        colour, transparency = _GREY if colour == _PALETTE else colour, b""
    elif colour == _PALETTE:
        palette = chunks.get(b"PLTE", b"")[: 3 << depth]
        if not palette or len(palette) % 3:
            raise BadFile("its palette is missing or corrupt")
        colour_chunks, transparency = chunk(b"PLTE", palette), transparency[: len(palette) // 3]
    elif colour not in (_GREY, _RGB) or len(transparency) != 2 * _SAMPLES[colour]:
        transparency = b""
    if transparency:
        colour_chunks += chunk(b"tRNS", transparency)

    channels = (3 if colour == _PALETTE else _SAMPLES[colour]) + bool(transparency)
    shape = picture_shape(height, width, channels)
    orientation = exif.orientation(chunks[b"eXIf"]) if b"eXIf" in chunks else 1
    suits_spng = not transparency and (colour == _RGBA or (depth <= 8 and colour != _GREY_ALPHA))
    stored = shape if channels > 1 else shape[:2]
    unscaled = indices and depth < 8
    plain = channels if (depth == 8 or unscaled) and not (interlaced or colour_chunks) else 0
    coding = _Coding(
        start, stored, depth, colour, interlaced, colour_chunks, orientation, suits_spng, plain, unscaled
    )
    size = sum(
        _row_bytes(coding, len(range(y, height, down)), len(range(x, width, across)))
        for y, x, down, across in (_ADAM7 if interlaced else ((0, 0, 1, 1),))
    )
    coding.least_bytes = start + size // DEFLATE_RATIO
    if plain and not unscaled and size <= _MOST_TOGETHER:
        coding.described = stored_picture(*shape, start, *exif.STEPS[orientation])
    if size <= MOST_BYTES:
        coding.stored_png = StoredPng(_header_chunks(coding, height, width, interlaced), size)
    return Detailed(
        "png",
        exif.oriented_shape(shape, orientation),
        np.dtype("u2" if depth > 8 else "u1"),
        coding,
        photometric="indexed" if is_indexed else "",
    )


def _leading_chunks(file: File) -> tuple[int, dict[bytes, bytes]]:
    """Where the pixels start, and the chunks before them that bear on the pixels."""
    chunks: dict[bytes, bytes] = {}
    start = 8
    while True:
        length, kind = unpack(file, ">I4s", start)
        if kind == b"IDAT":
            return start, chunks
        if kind == b"IEND" or not kind.isalpha():
            raise BadFile(f"it is corrupt at byte {start:,}, before any pixels")
        if kind in (b"IHDR", b"PLTE", b"tRNS", b"eXIf"):
            whole = read_exactly(file, start, length + 12)
            if zlib.crc32(whole[4:-4]) != int.from_bytes(whole[-4:]):
                raise BadFile(f"it is corrupt: its {kind.decode()} chunk fails its checksum")
            chunks[kind] = whole[8:-4]
        start += length + 12


def _row_bytes(coding: _Coding, height: int, width: int) -> int:
    return height * (1 + (width * _SAMPLES[coding.colour] * coding.depth + 7) // 8) if width else 0


def _header_chunks(coding: _Coding, height: int, width: int, interlaced: bool) -> bytes:
    """The chunks before IDAT. The rest are left out, since the libraries would only complain of them."""
    fields = struct.pack(">IIBBHB", width, height, coding.depth, coding.colour, 0, interlaced)
    return _SIGNATURE + chunk(b"IHDR", fields) + coding.colour_chunks


def _decode_stored(file: File, header: Detailed[_Coding], out: memoryview) -> None:
    data, coding = file.read(), header.detail
    stored_png = coding.stored_png
    if stored_png and coding.plain_channels:
        rows = _inflate(_deflated(file, data, coding.start), stored_png.size)
        height = coding.shape[0]
        packed = memoryview(bytearray(len(rows) - height)) if coding.unscaled else out
        if not unfilter(rows, packed, height, coding.plain_channels):
            raise BadFile("its pixel data is corrupt: a row has an unknown filter")
        if coding.unscaled:
            unpack_bits(packed, out, height, coding.depth)
        return
    pixels = np.ndarray(coding.shape, header.dtype, out)
    if stored_png is None:
        chunks = _header_chunks(coding, coding.shape[0], coding.shape[1], coding.interlaced)
        png_decode(chunks + memoryview(data)[coding.start :], out=pixels)
    else:
        png, target = stored_png.allocate()
        target[:] = _inflate(_deflated(file, data, coding.start), stored_png.size)
        if coding.interlaced and not coding.suits_spng:
            _unfilter_passes(coding, target, pixels)
        else:
            stored_png.unfilter(png, pixels, coding.suits_spng)
    if coding.unscaled:  # the libraries repeat a sample's bits to fill the byte
        pixels >>= 8 - coding.depth


def _unfilter_passes(coding: _Coding, rows: memoryview, out: np.ndarray) -> None:
    """Take each pass as a picture of its own: imagecodecs prints a warning if libpng has to interlace."""
    for y, x, down, across in _ADAM7:
        part = out[y::down, x::across]
        if part.size:
            height, width = part.shape[:2]
            stored_png = StoredPng(
                _header_chunks(coding, height, width, False), _row_bytes(coding, height, width)
            )
            png, target = stored_png.allocate()
            target[:], rows = rows[: stored_png.size], rows[stored_png.size :]
            pixels = np.empty_like(part, order="C")
            stored_png.unfilter(png, pixels, False)
            part[...] = pixels


def _deflated(file: File, data: bytes, start: int) -> bytes:
    """The content of the IDAT chunks, joined."""
    length, kind = _chunk_at(data, start)
    if length and start + length + 24 == len(data):  # one chunk, with room only for IEND after it
        return data[start + 8 : -16]
    pieces = []
    while kind == b"IDAT":
        start += length + 12
        if start > len(data):
            raise cut_short(file)
        pieces.append(data[start - length - 4 : start - 4])
        if start + 8 > len(data):
            break
        length, kind = _chunk_at(data, start)
    return b"".join(pieces) or b"\0"  # imagecodecs takes no empty input


def _inflate(stream: bytes, size: int) -> bytes | bytearray:
    try:
        if len(rows := deflate_decode(stream, out=size)) == size:
            return rows
    except DeflateError:
        pass  # zlib gives a better message, and accepts harmless extra data after the last row
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(stream, size + _MOST_SURPLUS)
    except zlib.error as error:
        raise BadFile(f"its pixel data is corrupt ({error})") from None
    if len(inflated) < size + _MOST_SURPLUS and not inflater.eof:
        raise BadFile("it is cut short or corrupt: its pixel data ends early")
    if len(inflated) < size or not inflater.eof:
        raise BadFile("its pixel data is corrupt: there is not the amount that its header claims")
    return inflated[:size]
