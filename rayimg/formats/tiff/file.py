"""Open a TIFF, count its pages, and tell it from a camera raw file."""

import re
import struct
from math import inf, prod
from typing import BinaryIO

from tifffile import TIFF, TiffFile, TiffPage

from rayimg.errors import BadFile, NotAnImage
from rayimg.formats.file import File
from rayimg.formats.reading import cut_short, read_exactly, unpack

_RAW_SUFFIXES = tuple(
    f".{name}"
    for name in ("3fr", "arw", "cr2", "dcr", "dng", "erf", "iiq", "nef", "nrw", "pef", "sr2", "srw")
)
_SENSOR_DATA = (32803, 34892)  # the photometric interpretations CFA and LinearRaw
_DNG_VERSION, _METAMORPH_PLANES = 50706, 33629
# Without one of these, tifffile would take its default and give other pixels.
_PIXEL_TAGS = frozenset((258, 273, 279, 320, 324, 325, 338, 339, 347, 529, 530, 532))
_ONE_HEADER = re.compile(r'{"shape": \[(\d{1,12}(?:, \d{1,12}){0,31})\].*"truncated": true')
_VALUE_BYTES = {kind: struct.calcsize("<" + code) for kind, code in TIFF.DATA_FORMATS.items()}


def open_file(stream: BinaryIO) -> TiffFile:
    # For ScanImage files it would guess where the pages are.
    return TiffFile(stream, is_scanimage=False)


def count_pages(file: File, most: float = inf) -> int:
    """Count up to `most` pages. This checks their headers too, so call it before tifffile parses any."""
    order = "<" if file.head.startswith(b"II") else ">"
    big = b"+" in file.head[2:4]
    count_code, offset_code = (order + code for code in ("QQ" if big else "HI"))
    entry = struct.Struct(order + ("HHQQ" if big else "HHII"))
    inline = struct.calcsize(offset_code)
    (offset,) = unpack(file, offset_code, inline)
    seen: set[int] = set()
    table_bytes = 0
    while offset and offset not in seen and len(seen) < most:
        seen.add(offset)
        (count,) = unpack(file, count_code, offset)
        table = read_exactly(file, offset + struct.calcsize(count_code), count * entry.size + inline)
        table_bytes += len(table)
        if not count or table_bytes > file.size:  # pages that overlap would cost time out of all proportion
            raise BadFile(f"the header of its page {len(seen)} is corrupt")
        for tag, kind, values, at in entry.iter_unpack(table[:-inline]):
            length = values * _VALUE_BYTES.get(kind, 0)
            if tag in _PIXEL_TAGS and length > inline and at + length > file.size:
                raise cut_short(file)
        (offset,) = struct.unpack(offset_code, table[-inline:])
    if not seen:
        raise BadFile("it has no pages, as if its writing was cut short")
    return len(seen)


def stacked_planes(tiff: TiffFile) -> int:
    """Count the planes under the first page's header, as ImageJ, MetaMorph and tifffile may write them."""
    first, planes = tiff.pages.first, declared_planes(tiff)
    if planes < 2 or not first.is_final or tiff.pages.is_multipage:
        return 1
    size = tiff.filehandle.size
    room = (size - first.dataoffsets[0]) // first.nbytes
    if 1 < room < planes:
        raise BadFile(f"it is cut short at {size:,} bytes; copy it again")
    return planes if room > 1 else 1  # programs that split a stack leave its description on every piece


def declared_planes(tiff: TiffFile) -> int:
    first = tiff.pages.first
    if tiff.is_imagej:
        planes = (tiff.imagej_metadata or {}).get("images", 1)
        return planes if isinstance(planes, int) else 1
    if planes_tag := first.tags.get(_METAMORPH_PLANES):
        return planes_tag.count
    if shape := _ONE_HEADER.match(first.description):
        return prod(map(int, shape[1].split(","))) // first.size
    return 1


def is_named_as_raw(file: File) -> bool:
    return file.head[8:11] == b"CR\x02" or file.name.lower().endswith(_RAW_SUFFIXES)


def is_camera_raw(first: TiffPage) -> bool:
    """Say whether it is a raw file. Most have a small preview first, and the sensor's data below it."""
    if first.photometric in _SENSOR_DATA or (first.is_reduced and _DNG_VERSION in first.tags):
        return True
    below = first.pages if first.subifds and len(first.subifds) <= 16 else None
    return any(
        page.aspage().photometric in _SENSOR_DATA or (first.is_reduced and page.size > first.size)
        for page in below or ()
    )


def camera_raw() -> NotAnImage:
    return NotAnImage("it is a camera raw file; develop it into a TIFF or JPEG first")
