"""Read the first picture of a GIF.

Pillow only unpacks the pixels: its plugin allocates the picture on opening, under a limit of its own.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from typing_extensions import override

from rayimg.errors import BadFile
from rayimg.formats.codec import Codec
from rayimg.formats.file import File
from rayimg.formats.header import Detailed
from rayimg.formats.reading import check_claim, picture_shape, read_exactly, unpack

_EXTENSION, _PICTURE, _END, _GRAPHIC_CONTROL = 0x21, 0x2C, 0x3B, 0xF9
_GREYS = bytes(level for level in range(256) for _ in range(3))  # for a file with no palette
_LZW_RATIO = 2731  # a code of 12 bits stands for 4,096 pixels at most


@dataclass(slots=True)
class _Frame:
    start: int
    corner: tuple[int, int]
    size: tuple[int, int]
    interlaced: bool
    palette: bytes
    transparent: int | None


class GifCodec(Codec[Detailed[_Frame]]):
    @override
    def read_header(self, file: File) -> Detailed[_Frame]:
        width, height, flags = unpack(file, "<HHB", 6)
        palette = _palette(file, 13, flags)
        start, transparent = 13 + len(palette), None
        while (kind := read_exactly(file, start, 1)[0]) != _PICTURE:
            if kind == _END:
                raise BadFile("it holds no picture")
            start += 1  # stray bytes between blocks are passed over, as viewers do
            if kind == _EXTENSION:
                label, flags, index = unpack(file, "<BxB2xB", start)
                if label == _GRAPHIC_CONTROL:
                    transparent = index if flags & 1 else None
                start += 1
                while length := read_exactly(file, start, 1)[0]:
                    start += 1 + length
                start += 1
        left, top, across, down, flags = unpack(file, "<4HB", start + 1)
        picture_shape(down, across, 1)
        own = _palette(file, start + 10, flags)
        start += 10 + len(own)
        frame = _Frame(start, (left, top), (across, down), bool(flags & 0x40), own or palette, transparent)
        channels = 1 if self.spec.indices else 3 if transparent is None else 4
        shape = max(height, top + down), max(width, left + across), channels
        header = Detailed(
            "gif", shape, np.dtype("u1"), frame, photometric="indexed" if self.spec.indices else ""
        )
        # The canvas around the frame takes no bytes.
        check_claim(header, file.size - start, across * down // _LZW_RATIO, self.spec.max_bytes)
        return header

    @override
    def decode(self, file: File, header: Detailed[_Frame]) -> np.ndarray:
        frame = header.detail
        height, width, channels = header.shape
        (code_bits,) = read_exactly(file, frame.start, 1)
        codes = file.read()[frame.start + 1 :]
        try:
            image = Image.frombytes("P", frame.size, codes, "gif", code_bits, frame.interlaced, -1)
        except ValueError as error:
            raise BadFile(f"it is cut short or corrupt ({error})") from error
        pixels = _coloured(image, frame, channels)
        if frame.size == (width, height):
            return pixels
        canvas = np.empty(header.shape, np.uint8)
        canvas[...] = _coloured(Image.new("P", (width, 1), frame.transparent or 0), frame, channels)
        left, top = frame.corner
        canvas[top : top + image.height, left : left + image.width] = pixels
        return canvas


def _coloured(image: Image.Image, frame: _Frame, channels: int) -> np.ndarray:
    if channels == 1:
        return np.asarray(image)[..., None]
    image.putpalette((frame.palette or _GREYS).ljust(768, b"\0"))
    if frame.transparent is not None:
        image.info["transparency"] = frame.transparent
    return np.asarray(image.convert("RGBA" if channels == 4 else "RGB"))


def _palette(file: File, start: int, flags: int) -> bytes:
    return read_exactly(file, start, 6 << (flags & 7)) if flags & 0x80 else b""
