"""PNG, and the first picture of an APNG.

libpng and libspng spend most of their time in zlib. So libdeflate inflates the rows, at twice the speed,
and holds them to their Adler-32, which those two let pass. `png_rows` then undoes the row filters of plain
8-bit pictures, and the libraries those of the rest.
"""

import struct
import zlib
from dataclasses import dataclass

import numpy as np
from imagecodecs import DeflateError, deflate_decode, png_decode

from rayimg.errors import BadFile
from rayimg.formats import exif
from rayimg.formats.header import Header
from rayimg.formats.png_filters import MOST_BYTES, Wrapper, chunk
from rayimg.formats.reading import cut_short, picture_shape, read_exactly, unpack
from rayimg.options import Options
from rayimg.sources.file import File

try:
    from rayimg.formats.png_rows import unfilter
except ImportError:  # not compiled
    unfilter = None

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_SAMPLES = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGBA: 4}
_DEPTHS = {_GREY: (1, 2, 4, 8, 16), _PALETTE: (1, 2, 4, 8)}  # the others take 8 or 16
# Each pass of an interlaced picture: its first row and column, and the steps between them.
_ADAM7 = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))
_MOST_SURPLUS = 1 << 20

_chunk_at = struct.Struct(">I4s").unpack_from

# Pictures of one data set often begin with the very same bytes, and for tiny ones parsing is the main cost.
_headers: dict[bytes, Header] = {}


@dataclass(slots=True)
class _Layout:
    start: int  # of the first IDAT chunk
    shape: tuple[int, ...]  # as stored, and as imagecodecs has it: grey has no third axis
    depth: int
    colour: int
    interlaced: bool
    colour_chunks: bytes  # PLTE and tRNS
    orientation: int
    suits_spng: bool  # a tenth faster than libpng, but imagecodecs offers it for few kinds
    plain_channels: int  # 0 unless unfiltering alone gives the pixels
    wrapper: Wrapper | None = None  # None where the rows are too many


def read_header(file: File, options: Options) -> Header:
    head = file.head
    start = head.find(b"IDAT", 37, 8192) - 4
    if start > 0 and (header := _headers.get(head[:start])):
        return header
    header = _parse(file)
    if header.detail.start == start:
        if len(_headers) >= 512:
            _headers.clear()
        _headers[head[:start]] = header
    return header


def decode(file: File, header: Header, options: Options) -> np.ndarray:
    layout = header.detail
    pixels = np.empty(layout.shape, header.dtype)
    _decode_stored(file, header, pixels.data)
    return exif.orient(pixels.reshape(*layout.shape[:2], -1), layout.orientation)


def decode_into(file: File, header: Header, options: Options, out: memoryview) -> None:
    if header.detail.orientation == 1:
        _decode_stored(file, header, out)
    else:
        np.ndarray(header.shape, header.dtype, out)[...] = decode(file, header, options)


def _parse(file: File) -> Header:
    signature, first = unpack(file, ">8s4x4s", 0)
    if signature != _SIGNATURE:
        raise BadFile("its line endings were changed, as by a transfer in text mode; copy it again")
    if first == b"CgBI":
        raise BadFile(
            "it is in Apple's own variant of PNG; convert it with pngcrush -revert-iphone-optimizations"
        )
    start, chunks = _leading_chunks(file)
    if len(chunks.get(b"IHDR", b"")) != 13:
        raise BadFile("its header is corrupt: it has no IHDR chunk")
    width, height, depth, colour, methods, interlaced = struct.unpack(">IIBBHB", chunks[b"IHDR"])
    if colour not in _SAMPLES or depth not in _DEPTHS.get(colour, (8, 16)) or methods or interlaced > 1:
        raise BadFile(f"its header is corrupt: it claims colour type {colour} at {depth} bits")

    colour_chunks, transparency = b"", chunks.get(b"tRNS", b"")
    if colour == _PALETTE:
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
    plain = channels if depth == 8 and not (interlaced or colour_chunks) else 0
    layout = _Layout(start, stored, depth, colour, interlaced, colour_chunks, orientation, suits_spng, plain)
    size = sum(
        _row_bytes(layout, len(range(y, height, down)), len(range(x, width, across)))
        for y, x, down, across in (_ADAM7 if interlaced else ((0, 0, 1, 1),))
    )
    if size <= MOST_BYTES:
        layout.wrapper = Wrapper(_opening(layout, height, width, interlaced), size)
    return Header(
        "png", exif.oriented_shape(shape, orientation), np.dtype("u2" if depth > 8 else "u1"), layout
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


def _row_bytes(layout: _Layout, height: int, width: int) -> int:
    return height * (1 + (width * _SAMPLES[layout.colour] * layout.depth + 7) // 8) if width else 0


def _opening(layout: _Layout, height: int, width: int, interlaced: bool) -> bytes:
    """The chunks before IDAT. The rest are left out, since the libraries would only complain of them."""
    fields = struct.pack(">IIBBHB", width, height, layout.depth, layout.colour, 0, interlaced)
    return _SIGNATURE + chunk(b"IHDR", fields) + layout.colour_chunks


def _decode_stored(file: File, header: Header, out: memoryview) -> None:
    data, layout = file.read(), header.detail
    wrapper = layout.wrapper
    if wrapper and unfilter and layout.plain_channels:
        rows = _inflate(_deflated(file, data, layout.start), wrapper.size)
        if not unfilter(rows, out, layout.shape[0], layout.plain_channels):
            raise BadFile("its pixel data is corrupt: a row has an unknown filter")
        return
    pixels = np.ndarray(layout.shape, header.dtype, out)
    if wrapper is None:
        png_decode(data, out=pixels)
        return
    png, room = wrapper.make_room()
    room[:] = _inflate(_deflated(file, data, layout.start), wrapper.size)
    if layout.interlaced and not layout.suits_spng:
        _unfilter_passes(layout, room, pixels)
    else:
        wrapper.unfilter(png, pixels, layout.suits_spng)


def _unfilter_passes(layout: _Layout, rows: memoryview, out: np.ndarray) -> None:
    """Take each pass as a picture of its own: imagecodecs prints a warning if libpng has to interlace."""
    for y, x, down, across in _ADAM7:
        part = out[y::down, x::across]
        if part.size:
            height, width = part.shape[:2]
            wrapper = Wrapper(_opening(layout, height, width, False), _row_bytes(layout, height, width))
            png, room = wrapper.make_room()
            room[:], rows = rows[: wrapper.size], rows[wrapper.size :]
            pixels = np.empty_like(part, order="C")
            wrapper.unfilter(png, pixels, False)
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
        pass  # zlib names the fault, or passes the one that is harmless: data to spare after the last row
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
