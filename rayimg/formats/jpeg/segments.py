"""The marker structure of a JPEG: its segments and its scans."""

import re
import struct
from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import prod
from typing import NamedTuple

from rayimg.errors import BadFile

FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
SEQUENTIAL, PROGRESSIVE, LOSSLESS = (0xC0, 0xC1), 0xC2, (0xC3, 0xCB)
ARITHMETIC = range(0xC9, 0xD0)
APP0, APP1, APP14, SCAN, END = 0xE0, 0xE1, 0xEE, 0xDA, 0xD9
CUT_SHORT = "the JPEG is cut short"

_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # one with a length, or the end; never a restart
_HUFFMAN_TABLES, _RESTART_INTERVAL = 0xC4, 0xDD


def segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """(marker, start, stop) of each segment, past junk and scan data, up to the first picture's end."""
    position = 2
    while match := _MARKER.search(data, position):
        start = match.start()
        marker = data[start + 1]
        if marker == END:
            yield END, start, start + 2
            return
        if start + 4 > len(data):
            return
        position = start + 2 + max(2, data[start + 2] << 8 | data[start + 3])
        if position > len(data):
            return
        yield marker, start, position


class Scan(NamedTuple):
    """A scan, whose data is a run of units: the least rectangles that hold each of its components."""

    start: int  # of its data
    stop: int
    frame: int  # where the frame header starts
    components: bytes
    unit: tuple[int, int]  # height and width, in pixels
    units: int
    blocks: bytes  # for each block of a unit, the numbers of its two Huffman tables
    interval: int  # units between restart markers; 0 if there are none


def scans(data: bytes) -> Iterator[Scan]:
    """The scans of the first picture that a marker ends."""
    frame = interval = 0
    for (marker, start, stop), (_, end, _) in pairwise(segments(data)):
        if marker in FRAMES:
            frame = start
        elif marker == _RESTART_INTERVAL:
            interval = int.from_bytes(data[start + 4 : stop])
        elif marker == SCAN:
            components, sampling = data[start + 5 : stop - 3 : 2], _sampling(data, frame)
            if not (frame and components and set(components) <= sampling.keys()):
                raise BadFile("the JPEG is corrupt: a scan does not match its frame header")
            side = 1 if data[frame + 1] in LOSSLESS else 8
            down, across = (side * max(factors) for factors in zip(*sampling.values(), strict=True))
            own = sampling[components[0]] if len(components) == 1 else (1, 1)
            height, width = struct.unpack_from(">HH", data, frame + 5)
            units = -(-height * own[0] // down) * -(-width * own[1] // across)
            counts = [prod(sampling[name]) if len(components) > 1 else 1 for name in components]
            blocks = b"".join(
                bytes([data[start + 6 + 2 * index]]) * count for index, count in enumerate(counts)
            )
            yield Scan(
                stop, end, frame, components, (down // own[0], across // own[1]), units, blocks, interval
            )


def block_tables(data: bytes, scan: Scan) -> list[bytes]:
    """The DC and the AC table of each block of a unit, as stored. One that the file lacks is empty."""
    tables: dict[int, bytes] = {}
    for marker, start, stop in segments(data[: scan.start]):
        position = start + 4
        while marker == _HUFFMAN_TABLES and position + 17 <= stop:
            end = position + 17 + sum(data[position + 1 : position + 17])
            tables[data[position]], position = data[position + 1 : end], end
    return [tables.get(name, b"") for names in scan.blocks for name in (names >> 4, 16 | names & 15)]


def intervals(data: bytes, scan: Scan) -> list[bytes]:
    """The coded bytes between the scan's restart markers."""
    return [part.rstrip(b"\xff") for part in _RESTART.split(data[scan.start : scan.stop])]


def with_intervals(data: bytes, replaced: Iterable[tuple[Scan, list[bytes]]]) -> bytes:
    """`data` with other bytes between the restart markers of these scans."""
    joined, position = [], 0
    for scan, parts in replaced:
        markers = [data[position : scan.start], *_RESTART.findall(data, scan.start, scan.stop)]
        joined += [marker + part for marker, part in zip(markers, parts, strict=True)]
        position = scan.stop
    return b"".join([*joined, data[position:]])


def _sampling(data: bytes, frame: int) -> dict[int, tuple[int, int]]:
    """Each component's sampling factors, down and across."""
    fields = data[frame + 10 : frame + 2 + int.from_bytes(data[frame + 2 : frame + 4])]
    pairs = zip(fields[::3], fields[1::3], strict=False)
    return {name: (factors & 15 or 1, factors >> 4 or 1) for name, factors in pairs}
