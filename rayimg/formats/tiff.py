"""TIFF and BigTIFF: every page that is shaped like the first.

tifffile reads on past damage, logs it, and leaves out or zeroes what it could not find. So the pages and
their strips are held to the file's size here first.
"""

import io
import re
import struct
from dataclasses import dataclass
from math import prod
from typing import BinaryIO

import numpy as np
from tifffile import TIFF, TiffFile, TiffPage

from rayimg.errors import BadFile, NotAnImage
from rayimg.formats import tiff_page
from rayimg.formats.header import Header
from rayimg.formats.reading import cut_short, read_exactly, unpack
from rayimg.options import Options
from rayimg.sources.file import File

_RAW_SUFFIXES = tuple(
    f".{name}"
    for name in ("3fr", "arw", "cr2", "dcr", "dng", "erf", "iiq", "nef", "nrw", "pef", "sr2", "srw")
)
_SENSOR_DATA = (32803, 34892)  # the photometric interpretations CFA and LinearRaw
_DNG_VERSION = 50706
# Without one of these, tifffile would take its default and give other pixels.
_PIXEL_TAGS = frozenset((258, 273, 279, 320, 324, 325, 338, 339, 347, 529, 530, 532))
_ONE_HEADER = re.compile(r'{"shape": \[(\d{1,12}(?:, \d{1,12}){0,31})\].*"truncated": true')
_VALUE_BYTES = {kind: struct.calcsize("<" + code) for kind, code in TIFF.DATA_FORMATS.items()}


@dataclass(slots=True)
class _Pages:
    indices: list[int]
    stacked: int = 1  # planes that follow one another under the first page's header


def read_header(file: File, options: Options) -> Header:
    if file.head[8:11] == b"CR\x02" or file.name.lower().endswith(_RAW_SUFFIXES):
        raise _camera_raw()
    count = _count_pages(file)
    with _open(file.open()) as tiff:
        first = tiff.pages.first
        if _is_camera_raw(first):
            raise _camera_raw()
        kind = tiff_page.describe(first)
        pages, left_out = _Pages([]), 0
        for index in range(count):
            page = tiff.pages[index].aspage()
            if index and page.is_mask:
                continue
            if index == 0 or tiff_page.is_like(page, kind):
                tiff_page.check_whole(file, page)
                pages.indices.append(index)
            elif not page.is_reduced:
                left_out += 1
        warning = None
        if left_out:
            warning = (
                f"{left_out} of its {count} pages differ in shape or type from the first and are left out"
            )
        elif count == 1 and (planes := _declared_planes(tiff)) > 1:
            room = (file.size - first.dataoffsets[0]) // first.nbytes if first.is_final else 1
            if 1 < room < planes:
                raise cut_short(file)
            if room > 1:
                pages.stacked = planes
            else:  # programs that split a stack leave its description on every piece
                warning = f"its description speaks of {planes} planes, but it holds one"
    depth = kind.shape[0] * len(pages.indices) * pages.stacked
    shape = (depth, *kind.shape[1:]) if depth > 1 else kind.shape[1:]
    return Header("tiff", shape, kind.dtype, pages, kind.bits, warning=warning)


def decode(file: File, header: Header, options: Options) -> np.ndarray:
    pages, data = header.detail, file.read()
    with _open(io.BytesIO(data)) as tiff:
        if pages.stacked > 1:
            return tiff_page.decode_stack(tiff.pages.first, data, pages.stacked).reshape(header.shape)
        parts = (tiff_page.decode(tiff.pages[i].aspage(), i, data, options) for i in pages.indices)
        if len(pages.indices) == 1:
            return next(parts).reshape(header.shape)
        pixels = np.empty(header.shape, header.dtype)
        for slot, part in zip(np.split(pixels, len(pages.indices)), parts, strict=True):
            slot[...] = part
        return pixels


def _open(stream: BinaryIO) -> TiffFile:
    # For ScanImage files it would guess where the pages are.
    return TiffFile(stream, is_scanimage=False)


def _count_pages(file: File) -> int:
    order = "<" if file.head.startswith(b"II") else ">"
    big = b"+" in file.head[2:4]
    count_code, offset_code = (order + code for code in ("QQ" if big else "HI"))
    entry = struct.Struct(order + ("HHQQ" if big else "HHII"))
    inline = struct.calcsize(offset_code)
    (offset,) = unpack(file, offset_code, inline)
    seen, spent = set(), 0
    while offset and offset not in seen:
        seen.add(offset)
        (count,) = unpack(file, count_code, offset)
        table = read_exactly(file, offset + struct.calcsize(count_code), count * entry.size + inline)
        spent += len(table)
        if not count or spent > file.size:  # pages that overlap would cost time out of all proportion
            raise BadFile(f"the header of its page {len(seen)} is corrupt")
        for tag, kind, values, at in entry.iter_unpack(table[:-inline]):
            length = values * _VALUE_BYTES.get(kind, 0)
            if tag in _PIXEL_TAGS and length > inline and at + length > file.size:
                raise cut_short(file)
        (offset,) = struct.unpack(offset_code, table[-inline:])
    if not seen:
        raise BadFile("it has no pages, as if its writing was cut short")
    return len(seen)


def _declared_planes(tiff: TiffFile) -> int:
    """ImageJ, MetaMorph and tifffile may write a whole stack under one page's header."""
    first = tiff.pages.first
    if tiff.is_imagej:
        planes = (tiff.imagej_metadata or {}).get("images", 1)
        return planes if isinstance(planes, int) else 1
    if tiff.is_stk:
        return first.tags[33629].count
    if shape := _ONE_HEADER.match(first.description):
        return prod(map(int, shape[1].split(","))) // first.size
    return 1


def _is_camera_raw(first: TiffPage) -> bool:
    """The first page of most is a small preview, with the sensor's data on a page below it."""
    if first.photometric in _SENSOR_DATA or (first.is_reduced and _DNG_VERSION in first.tags):
        return True
    below = first.pages if first.subifds and len(first.subifds) <= 16 else None
    return any(
        page.aspage().photometric in _SENSOR_DATA or (first.is_reduced and page.size > first.size)
        for page in below or ()
    )


def _camera_raw() -> NotAnImage:
    return NotAnImage("it is a camera raw file; develop it into a TIFF or JPEG first")
