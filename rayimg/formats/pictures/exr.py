"""OpenEXR: every channel of the data window. Each part is a scene."""

import io
import re
import struct
from collections.abc import Iterable

import numpy as np
from typing_extensions import override

from rayimg.errors import BadFile, Unusable, check_size
from rayimg.formats.codec import Codec
from rayimg.formats.file import File
from rayimg.formats.header import Detailed
from rayimg.formats.reading import (
    DEFLATE_RATIO,
    check_claim,
    cut_short,
    no_such_scene,
    picture_shape,
    read_exactly,
    unpack,
)

_DEEP, _MANY_PARTS = 0x800, 0x1000
_UINT, _HALF = 0, 1
_PICTURES = {"RGBA": "rgb+alpha", "RGB": "rgb", "YA": "gray+alpha", "Y": "gray"}
_COMPRESSION = re.compile(rb"compression\0compression\0\x01\0\0\0([\0-\x09])")
# The most bytes that one can stand for with no compression, run lengths, the next six kinds, and DWA.
_RATIOS = (1, 64, *[DEFLATE_RATIO] * 6, *[64 * DEFLATE_RATIO] * 2)

_Channels = tuple[list[str], int, int]  # the names to read, their part, and the bytes of all the parts


class ExrCodec(Codec[Detailed[_Channels]]):
    @override
    def read_header(self, file: File) -> Detailed[_Channels]:
        return self.read_scene(file, 1)

    @override
    def read_scene(self, file: File, number: int) -> Detailed[_Channels]:
        (flags,) = unpack(file, "<I", 4)
        if flags & _DEEP:
            raise Unusable("it holds deep pixels, which are no flat picture; flatten a copy of it")
        parts = [_part(file, 8)]
        while flags & _MANY_PARTS and read_exactly(file, parts[-1][3], 1) != b"\0":
            parts.append(_part(file, parts[-1][3]))
        if number > len(parts):
            raise no_such_scene(number, len(parts))
        # The library decodes every channel of every part, wanted or not.
        total = sum(_bytes(down, across, others.values()) for down, across, others, _ in parts)
        height, width, channels, stop = parts[number - 1]

        colours = next((kind for kind in _PICTURES if set(kind) <= channels.keys()), "")
        names = list(colours)
        if not (colours and self.spec.display):  # `mode` shows the colours alone
            names += sorted(channels.keys() - set(colours), key=_by_layer)
        if {"RY", "BY"} <= channels.keys() or any(channels[name][1:] != (1, 1) for name in names):
            raise Unusable(
                "it holds luminance and chroma, or subsampled channels; save a copy at full sampling"
            )
        are_whole = [channels[name][0] == _UINT for name in names]
        dtype = np.dtype("u4" if all(are_whole) else "f8" if any(are_whole) else "f4")
        photometric = _photometric(names)
        header = Detailed(
            "exr",
            picture_shape(height, width, len(names)),
            dtype,
            (names, number - 1, total),
            photometric=photometric,
            premultiplied=photometric.endswith("+alpha"),
            scenes=len(parts),
        )
        if len(parts) == 1 and (compression := _COMPRESSION.search(file.head, 0, stop)):
            check_claim(header, file.size, total // _RATIOS[compression[1][0]], self.spec.max_bytes)
        return header

    @override
    def decode(self, file: File, header: Detailed[_Channels]) -> np.ndarray:
        import OpenEXR

        names, part, total = header.detail
        check_size(total, self.spec.max_bytes, "the sum of its parts and channels")
        image = OpenEXR.File(io.BytesIO(file.read()), separate_channels=True, num_threads=0)
        if len(image.parts) < header.scenes:  # it leaves out a part that it cannot read
            raise BadFile("its pixel data is cut short or corrupt")
        channels = image.channels(part)
        return np.stack([channels[name].pixels for name in names], axis=-1, dtype=header.dtype)


def _photometric(names: list[str]) -> str:
    """Tell what the channels mean. The colours may be those of a layer, as `diffuse.R` is."""
    layers, _, channels = zip(*(name.rpartition(".") for name in names), strict=True)
    known = _PICTURES.get("".join(channels).upper()) if len(set(layers)) == 1 else None
    return known or ("gray" if len(names) == 1 else "bands")


def _part(file: File, start: int) -> tuple[int, int, dict[str, tuple], int]:
    """Give a part's height, width and channels, and where its header ends."""
    values = {}
    while read_exactly(file, start, 1) != b"\0":
        fields = file.read_range(start, 512).split(b"\0", 2)
        if len(fields) < 3:
            raise cut_short(file)
        name, kind, _ = fields
        start += len(name) + len(kind) + 2
        (length,) = unpack(file, "<I", start)
        if name in (b"channels", b"dataWindow"):
            if name in values:
                raise BadFile(f"its header is corrupt: it gives {name.decode()} twice")
            values[name] = read_exactly(file, start + 4, length)
        start += 4 + length
    if b"channels" not in values or len(values.get(b"dataWindow", b"")) != 16:
        raise BadFile("its header is corrupt: the size or the channels are missing")
    left, top, right, bottom = struct.unpack("<4i", values[b"dataWindow"])
    channels = _channels(values[b"channels"])
    height, width, _ = picture_shape(bottom - top + 1, right - left + 1, len(channels))
    return height, width, channels, start + 1


def _channels(listing: bytes) -> dict[str, tuple]:
    """Give each channel's type, and its steps across and down."""
    channels, start = {}, 0
    while start < (end := listing.find(b"\0", start)) <= len(listing) - 17:
        channels[listing[start:end].decode(errors="replace")] = struct.unpack_from("<i4xii", listing, end + 1)
        start = end + 17
    return channels


def _bytes(height: int, width: int, channels: Iterable[tuple]) -> int:
    return height * width * sum(2 if kind == _HALF else 4 for kind, *_ in channels)


def _by_layer(name: str) -> tuple[str, int, str]:
    layer, _, channel = name.rpartition(".")
    return layer, {"R": 0, "G": 1, "B": 2, "A": 4}.get(channel.upper(), 3), channel
