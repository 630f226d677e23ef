"""8-bit JPEG tiles, decoded strictly and straight into their place."""

import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
from simplejpeg import decode_jpeg
from typing_extensions import override

from rayimg._native.jpeg import decode_tiles, has_lockstep
from rayimg.errors import BadFile
from rayimg.formats.codec import CodecSpec
from rayimg.formats.file import File
from rayimg.formats.jpeg.codec import JpegCodec
from rayimg.formats.jpeg.segments import APP0, APP14, CUT_SHORT, END, FRAMES, SCAN, segments
from rayimg.formats.pyramid import Bytes, StoredTiles

_START = b"\xff\xd8"
_ADOBE = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0"  # its last byte, which follows, is 0 for RGB and 1 for YCbCr
_MOST_TOGETHER, _MOST_BYTES_TOGETHER = 16, 8 << 20


@dataclass(slots=True)
class Colours:
    """What a tile's own header says of its three channels."""

    jfif: bool = False
    adobe: int | None = None
    names: bytes = b""
    subsampled: bool = False


class _Header(NamedTuple):
    stored: bytes  # a tile's bytes up to its scan
    whole: bytes  # what to put in their place, so that it stands alone
    shape: tuple[int, ...]  # as it claims
    is_rgb: bool


class JpegTiles(StoredTiles):
    """`stored`, whose tiles are upright grey or colour JPEGs, decoded without its general machinery.

    The container may hold the `tables`, and knows better than the tiles whether they hold RGB. For
    libjpeg-turbo, each tile's header is therefore rewritten to stand alone.
    """

    def __init__(self, stored: StoredTiles, tables: bytes, is_rgb: Callable[[Colours], bool]) -> None:
        self.shape, self.dtype = stored.shape, stored.dtype
        self._stored, self._tables, self._is_rgb, self._factor = stored, tables, is_rgb, 1
        self._colorspace = "RGB" if stored.shape[2] == 3 else "GRAY"
        self._last: _Header | None = None  # most slides repeat one header
        self.company = min(_MOST_TOGETHER, _MOST_BYTES_TOGETHER // stored.nbytes) if has_lockstep() else 1

    @override
    def ranges(self, file: File) -> tuple[np.ndarray, np.ndarray]:
        return self._stored.ranges(file)

    @override
    def scaled(self, factor: int) -> StoredTiles | None:
        if self.shape[0] % 8 or self.shape[1] % 8 or self._factor > 1:
            return None
        smaller = copy(self)
        smaller.shape, smaller._factor = (
            (self.shape[0] // factor, self.shape[1] // factor, self.shape[2]),
            factor,
        )
        return smaller

    @override
    def decode_together(self, tiles: Sequence[Sequence[Bytes]]) -> list[np.ndarray | None]:
        found: list[np.ndarray | None] = [None] * len(tiles)
        by_colours: dict[bool, dict[int, Bytes]] = {}
        for at, planes in enumerate(tiles):
            with suppress(BadFile, struct.error):
                data = self._stream(planes)
                by_colours.setdefault(self._header(data).is_rgb, {})[at] = data
        for is_rgb, streams in by_colours.items():
            outs = [np.empty(self.shape, np.uint8) for _ in streams]
            done = decode_tiles(
                list(streams.values()), outs, self._stored.shape, self._factor, self._tables, is_rgb
            )
            for at, out in compress(zip(streams, outs, strict=True), done):
                found[at] = out
        return found

    @override
    def decode_into(self, planes: Sequence[Bytes], tile: int, out: np.ndarray) -> None:
        data = self._stream(planes)
        header = self._header(data)
        whole = header.whole + data[len(header.stored) :]
        if header.shape != self._stored.shape:
            return self._decode_odd(whole, header.shape, tile, out)
        try:
            decode_jpeg(whole, self._colorspace, False, False, *self.shape[:2], self._factor, out)
        except ValueError:
            self._decode_odd(whole, self._stored.shape, tile, out)

    def _stream(self, planes: Sequence[Bytes]) -> Bytes:
        return planes[0]

    def _header(self, data: Bytes) -> _Header:
        last = self._last
        if last is None or bytes(data[: len(last.stored)]) != last.stored:
            self._last = last = self._read_header(bytes(data))
        return last

    def _read_header(self, data: bytes) -> _Header:
        if not data.startswith(_START):
            raise BadFile("it is no JPEG")
        colours, size = Colours(), (0, 0, 0)
        kept: list[bytes] = []
        head = _with_tables(data, self._tables)
        for marker, start, stop in segments(head):
            if marker == SCAN:
                is_rgb = size[2] == 3 and self._is_rgb(colours)
                adobe = _ADOBE + bytes([not is_rgb]) if size[2] == 3 else b""
                return _Header(
                    data[: len(data) - len(head) + start], b"".join([_START, adobe, *kept]), size, is_rgb
                )
            part = head[start:stop]
            if marker in FRAMES:
                size = struct.unpack_from(">HHB", part, 5)
                colours.names, colours.subsampled = part[10::3], len(set(part[11::3])) > 1
            elif marker == APP0:
                colours.jfif |= part.startswith(b"JFIF", 4)
            elif marker == APP14 and part.startswith(b"Adobe", 4):
                colours.adobe = part[-1]
            if marker < APP0 and marker != END:
                kept.append(part)
        raise BadFile(CUT_SHORT)

    def _decode_odd(self, data: bytes, size: tuple[int, ...], tile: int, out: np.ndarray) -> None:
        """A tile cut to the picture's edge, or one that libjpeg warns of, which may or may not be damage."""
        if size[2] != self.shape[2] or not self._stored.fits(tile, size[0], size[1]):
            raise BadFile(f"it holds {size[1]}×{size[0]} pixels of {size[2]} channels, unlike the others")
        codec, file = JpegCodec(CodecSpec()), File("", data, len(data))
        pixels = codec.decode_checked(file, codec.read_header(file))
        if pixels.dtype != self.dtype:
            raise BadFile("it holds more bits than the others")
        if self._factor > 1:
            from PIL import Image

            picture = Image.fromarray(pixels[..., 0] if size[2] == 1 else pixels)
            pixels = np.atleast_3d(np.asarray(picture.reduce(self._factor)))
        out[: len(pixels), : pixels.shape[1]] = pixels


def check_scans(data: bytes, tables: bytes) -> None:
    """For a tile that goes to a lenient decoder, which would fill what is missing with grey."""
    data = _with_tables(data, tables)
    codec, file = JpegCodec(CodecSpec()), File("", data, len(data))
    codec.decode_reduced(file, codec.read_header(file), 8)


def _with_tables(data: bytes, tables: bytes) -> bytes:
    return (tables.removesuffix(b"\xff\xd9") or _START) + data[2:]
