"""Read the primary picture of AVIF and HEIC files, which share the HEIF container.

The container's own crop, turn and mirror place the picture. An EXIF orientation only repeats them.
"""

import io
import struct
from collections import defaultdict
from dataclasses import dataclass
from math import prod

import imagecodecs
import numpy as np
from typing_extensions import override

from rayimg.errors import BadFile, Error, Unusable, check_size, require
from rayimg.formats.codec import Codec
from rayimg.formats.file import File
from rayimg.formats.header import Detailed
from rayimg.formats.reading import boxes, cut_short, picture_shape, read_exactly, unpack
from rayimg.formats.samples import match_header, unsigned_type

_ALPHA_NAMES = (b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha", b"urn:mpeg:hevc:2015:auxid:1")
_MOST_META_BYTES = 1 << 24

Property = tuple[bytes, bytes]  # its type and content


@dataclass(slots=True)
class StoredPicture:
    stored: tuple[int, int, int]
    steps: list[Property]  # crops, turns and mirrors, in order


@dataclass(slots=True)
class _Items:
    primary: int
    properties: dict[int, list[Property]]
    links: dict[tuple[bytes, int], tuple[int, ...]]  # from a type of link and an item, to other items


class HeifCodec(Codec[Detailed[StoredPicture]]):
    format: str

    @override
    def read_header(self, file: File) -> Detailed[StoredPicture]:
        items = _items(_meta(file))
        own = items.properties[items.primary]
        try:
            width, height = struct.unpack_from(">4xII", dict(own)[b"ispe"])
            bits, grey = _coding(items)
            stored = picture_shape(height, width, (1 if grey else 3) + _has_alpha(items))
            picture = StoredPicture(stored, [step for step in own if step[0] in (b"clap", b"irot", b"imir")])
            height, width = _placed_size(height, width, picture.steps)
        except (KeyError, IndexError, struct.error, ZeroDivisionError):
            raise BadFile("its header is corrupt: the description of its picture is incomplete") from None
        dtype, declared = unsigned_type(bits)
        return Detailed(self.format, (height, width, stored[2]), dtype, picture, bits=declared)

    def check_decodable(self, file: File, header: Detailed[StoredPicture]) -> None:
        uncropped = prod(header.detail.stored) * header.dtype.itemsize
        check_size(uncropped, self.spec.max_bytes, "its picture before cropping")
        for kind, _, stop in boxes(file, 0, file.size):
            if stop > file.size and kind in (b"mdat", b"moov"):  # anything may trail the last box
                raise cut_short(file)


def place(pixels: np.ndarray, steps: list[Property]) -> np.ndarray:
    for kind, content in steps:
        if kind == b"clap":
            top, left, height, width = _crop(pixels.shape[0], pixels.shape[1], content)
            pixels = pixels[top : top + height, left : left + width]
        elif kind == b"irot":
            pixels = np.rot90(pixels, content[0] & 3)
        else:
            pixels = np.flip(pixels, content[0] & 1)
    return pixels


def _placed_size(height: int, width: int, steps: list[Property]) -> tuple[int, int]:
    for kind, content in steps:
        if kind == b"clap":
            height, width = _crop(height, width, content)[2:]
        elif content[0] & 1 and kind == b"irot":
            height, width = width, height
    return height, width


def _crop(height: int, width: int, content: bytes) -> tuple[int, int, int, int]:
    """Work out top, left, height and width from four fractions: the size, and the shift from the centre."""
    terms = struct.unpack_from(">4IiIiI", content)
    across, down, right, lower = (terms[i] / terms[i + 1] for i in range(0, 8, 2))
    across, down = round(across), round(down)
    left, top = max(int((width - across) / 2 + right), 0), max(int((height - down) / 2 + lower), 0)
    return top, left, *picture_shape(min(down, height - top), min(across, width - left), 1)[:2]


def _coding(items: _Items) -> tuple[int, bool]:
    """Give the depth, and whether it is grey. A picture made of tiles has those of its first tile."""
    item = items.primary
    for _ in range(4):
        properties = dict(items.properties[item])
        if av1 := properties.get(b"av1C"):
            return (12 if av1[2] & 0x20 else 10) if av1[2] & 0x40 else 8, bool(av1[2] & 0x10)
        if hevc := properties.get(b"hvcC"):
            return 8 + (hevc[17] & 7), hevc[16] & 3 == 0
        item = items.links.get((b"dimg", item), (item,))[0]
    raise Unusable("its picture is coded as neither AV1 nor HEVC; save it in another format")


def _has_alpha(items: _Items) -> bool:
    owners = {items.primary, *items.links.get((b"dimg", items.primary), ())[:1]}
    return any(
        kind == b"auxl"
        and not owners.isdisjoint(targets)
        and dict(items.properties[item]).get(b"auxC", b"")[4:].partition(b"\0")[0] in _ALPHA_NAMES
        for (kind, item), targets in items.links.items()
    )


def _meta(file: File) -> File:
    """Give the content of the meta box, fetched at once."""
    for kind, start, stop in boxes(file, 0, file.size):
        if stop > file.size:
            raise cut_short(file)
        if kind == b"meta":
            if stop - start > _MOST_META_BYTES:
                raise BadFile(f"its header is {stop - start:,} bytes, far more than any picture needs")
            return File(file.name, read_exactly(file, start, stop - start), stop - start)
    raise BadFile("it is cut short, or is a video with no still picture")


def _items(meta: File) -> _Items:
    items = _Items(0, defaultdict(list), {})
    try:
        for kind, start, stop in boxes(meta, 4, meta.size):
            if kind == b"pitm":
                (items.primary,) = unpack(meta, ">" + _id_code(meta, start), start + 4)
            elif kind == b"iref":
                code = _id_code(meta, start)
                for link, at, end in boxes(meta, start + 4, stop):
                    content = read_exactly(meta, at, end - at)
                    item, count = struct.unpack_from(f">{code}H", content)
                    items.links[link, item] = struct.unpack_from(f">{code}H{count}{code}", content)[2:]
            elif kind == b"iprp":
                _read_properties(meta, start, stop, items)
    except (BadFile, IndexError, struct.error):
        raise BadFile("its header is corrupt") from None
    return items


def _id_code(meta: File, start: int) -> str:
    """Give the struct code of a box's item numbers, which are wider in its later versions."""
    return "I" if unpack(meta, "B", start)[0] else "H"


def _read_properties(meta: File, start: int, stop: int, items: _Items) -> None:
    pool: list[Property] = [(b"", b"")]  # they are numbered from 1
    for kind, at, end in boxes(meta, start, stop):
        if kind == b"ipco":
            pool += [(name, read_exactly(meta, a, b - a)) for name, a, b in boxes(meta, at, end)]
        elif kind == b"ipma":
            content = read_exactly(meta, at, end - at)
            flags, entries = struct.unpack_from(">3xBI", content)
            entry = struct.Struct(f">{_id_code(meta, at)}B")
            code, step, mask = ("H", 2, 0x7FFF) if flags & 1 else ("B", 1, 0x7F)
            position = 8
            for _ in range(entries):
                item, count = entry.unpack_from(content, position)
                indices = struct.unpack_from(f">{count}{code}", content, position + entry.size)
                items.properties[item] += [pool[index & mask] for index in indices]
                position += entry.size + count * step


class AvifCodec(HeifCodec):
    format = "avif"

    @override
    def decode(self, file: File, header: Detailed[StoredPicture]) -> np.ndarray:
        self.check_decodable(file, header)
        pixels = imagecodecs.avif_decode(_without_animation(file), numthreads=1)
        return place(match_header(pixels, header.detail.stored, header.dtype), header.detail.steps)


def _without_animation(file: File) -> bytearray:
    """Hide any animation. Asked for one frame, imagecodecs writes all past the end of its array."""
    data = bytearray(file.read())
    for kind, start, stop in boxes(file, 0, file.size):
        if kind in (b"ftyp", b"moov"):
            name = data.rindex(kind, max(start - 12, 0), start)
            if kind == b"moov":
                data[name : name + 4] = b"free"
            else:
                data[start:stop] = data[start:stop].replace(b"avis", b"avif")
    return data


class HeicCodec(HeifCodec):
    format = "heic"

    @override
    def decode(self, file: File, header: Detailed[StoredPicture]) -> np.ndarray:
        try:
            pi_heif = require("pi_heif", "heic", "decoding HEIC")
        except Error as error:
            raise Unusable(str(error)) from error
        self.check_decodable(file, header)
        # libheif crops, turns and mirrors it.
        image = pi_heif.open_heif(io.BytesIO(file.read()), convert_hdr_to_8bit=False, hdr_to_16bit=False)
        pixels = np.asarray(image).copy()  # the view does not keep its memory alive
        if header.shape[2] == 2 and pixels.shape[2:] == (4,):  # grey with alpha comes as RGBA
            pixels = pixels[..., ::3]
        return match_header(pixels, header.shape, header.dtype)
