"""Read BMP, Sun raster and TGA through their Pillow plugins.

A plugin is called directly. `Image.open` would try other formats, and hold the picture to Pillow's own
limit on size where `max_image_bytes` is to decide.
"""

import io
from abc import abstractmethod
from typing import BinaryIO

import numpy as np
from PIL import BmpImagePlugin, ImagePalette, SunImagePlugin, TgaImagePlugin
from PIL.ImageFile import ImageFile
from typing_extensions import override

from rayimg.errors import BadFile, NotAnImage, Unusable, check_machine
from rayimg.formats import registry
from rayimg.formats.codec import Codec
from rayimg.formats.file import File
from rayimg.formats.header import Header
from rayimg.formats.reading import check_claim, cut_short, picture_shape, unpack
from rayimg.formats.samples import match_header

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_MOST_TGA_EXTRA_BYTES = 1 << 15  # palette, notes and thumbnail
_RATIOS = {"raw": 1, "sun_rle": 86, "tga_rle": 128}  # the most bytes that one can stand for


class PillowCodec(Codec[Header]):
    format: str
    plugin: type[ImageFile]

    @abstractmethod
    def depth(self, file: File) -> int:
        """Give the stored bits of a pixel."""

    def open(self, file: File, stream: BinaryIO) -> ImageFile:
        return self.plugin(stream)

    @override
    def read_header(self, file: File) -> Header:
        try:
            image = self.plugin(file.open())
        except (SyntaxError, OSError) as error:
            check_machine(error)
            raise BadFile(f"its header is cut short, corrupt or of an unknown kind ({error})") from error
        has_colours = image.mode == "P" and not self.spec.indices
        channels = 3 + image.has_transparency_data if has_colours else len(image.getbands())
        photometric = "indexed" if image.mode == "P" and self.spec.indices else ""
        header = Header(
            self.format,
            picture_shape(image.height, image.width, channels),
            np.dtype("u1"),
            photometric=photometric,
        )
        for coding, _, start, _ in image.tile:
            plain = image.height * image.width * self.depth(file) // 8
            # A run-length BMP may skip 255 rows in four bytes.
            least = plain // _RATIOS[coding] if coding in _RATIOS else image.height // 64
            check_claim(header, max(file.size - start, 0), least, self.spec.max_bytes)
        return header

    @override
    def decode(self, file: File, header: Header) -> np.ndarray:
        stream = io.BytesIO(file.read())
        image = self.open(file, stream)

        def read_or_refuse(length: int) -> bytes:
            if data := stream.read(length):
                return data
            raise cut_short(file)

        # Many programs set Pillow's LOAD_TRUNCATED_IMAGES, under which it would leave the rest black.
        image.load_read = read_or_refuse  # type: ignore[attr-defined]
        image.load()
        mode = _MODES[header.shape[2]]
        is_index = self.spec.indices and image.mode == "P"
        pixels = np.asarray(image if is_index or image.mode == mode else image.convert(mode))
        if self.spec.indices and not is_index and self.depth(file) < 8:  # Pillow spreads them over 0..255
            pixels = pixels >> 8 - self.depth(file)
        return match_header(pixels, header.shape, header.dtype)


class BmpCodec(PillowCodec):
    format, plugin = "bmp", BmpImagePlugin.BmpImageFile

    @override
    def depth(self, file: File) -> int:
        return unpack(file, "<H", 24 if file.head[14] == 12 else 28)[0]  # OS/2 has a shorter header

    @override
    def open(self, file: File, stream: BinaryIO) -> ImageFile:
        """Put back a palette of greys. Pillow drops it, and then mistakes the pixels' depth."""
        image, depth = self.plugin(stream), self.depth(file)
        if image.mode == "1" or (image.mode == "L" and depth < 8):
            greys = (0, 255) if image.mode == "1" else range(16)
            image.palette = ImagePalette.raw("RGB", bytes(grey for grey in greys for _ in range(3)))
            image._mode, (tile,) = "P", image.tile
            if image.mode != "P" or not isinstance(tile.args, tuple):  # `_mode` is meant for Pillow's plugins
                raise Unusable("this version of Pillow cannot read its palette of greys; save it as PNG")
            image.tile = [tile._replace(args=(f"P;{depth}" if depth < 8 else "P", *tile.args[1:]))]
        return image


class SunCodec(PillowCodec):
    format, plugin = "sun", SunImagePlugin.SunImageFile

    @override
    def depth(self, file: File) -> int:
        return unpack(file, ">I", 12)[0]


class TgaCodec(PillowCodec):
    format, plugin = "tga", TgaImagePlugin.TgaImageFile

    @override
    def depth(self, file: File) -> int:
        return file.head[16]

    @override
    def read_header(self, file: File) -> Header:
        if not file.name.lower().endswith(registry.IMAGE_SUFFIXES) and not _size_fits_tga(file):
            raise NotAnImage("it is in no image format")
        return super().read_header(file)


def _size_fits_tga(file: File) -> bool:
    """Say whether the length fits the header. Other data may begin like a TGA, which has no signature."""
    kind, width, height, depth = unpack(file, "<2xB9xHHB", 0)
    plain = width * height * depth // 8
    least, most = (plain // 128, 2 * plain) if kind & 8 else (plain, plain)  # a run is 128 pixels at most
    return least <= file.size - 18 <= most + _MOST_TGA_EXTRA_BYTES
