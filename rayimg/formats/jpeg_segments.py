"""The marker structure of a JPEG: walking it, and tidying the harmless oddities that libjpeg warns of."""

import re
from collections.abc import Iterator

from rayimg.errors import BadFile

FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
APP0, APP1, APP14, SCAN, END = 0xE0, 0xE1, 0xEE, 0xDA, 0xD9
CUT_SHORT = "the JPEG is cut short"

_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # one with a length, or the end; never a restart
_SEQUENTIAL, _PROGRESSIVE = (0xC0, 0xC1), 0xC2
_PADDING = re.compile(rb"(.)\1*|[\0\t\n\r -~]*", re.DOTALL)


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


def tidy(data: bytes) -> list[bytes]:
    """The first picture's parts that bear on its pixels, closed by an end marker.

    A scan is one part with its data. Raises if the file stops where a decoder would not notice.
    """
    found = list(segments(data))
    parts, scans, frame, components = [data[:2]], [], 0, b""
    for index, (marker, start, stop) in enumerate(found):
        part = data[start:stop]
        if marker in FRAMES:
            frame, components = marker, part[10::3]
        elif marker == SCAN:
            if frame in _SEQUENTIAL:  # some phones leave zeros in these three bytes, which have no use here
                part = part[:-3] + b"\0\x3f\0"
            scans.append(part)
            part += data[stop : found[index + 1][1] if index + 1 < len(found) else None]
        elif marker == APP0 and part[4:9] == b"JFIF\0":
            part = part[:9] + b"\x01" + part[10:]  # the only major version that libjpeg knows
        elif marker == END or (marker >= APP0 and marker != APP14):  # APP14 names the colour space
            continue
        parts.append(part)
    if found[-1][0] != END and not (frame in (*_SEQUENTIAL, _PROGRESSIVE) and _complete(scans, components)):
        raise BadFile(CUT_SHORT)
    return [*parts, b"\xff\xd9"]


def _complete(scans: list[bytes], components: bytes) -> bool:
    """Whether the scans bring every coefficient of every component to its last bit."""
    finished = {
        (component, coefficient)
        for scan in scans
        if not scan[-1] & 0x0F
        for component in scan[5:-3:2]
        for coefficient in range(scan[-3], min(scan[-2], 63) + 1)
    }
    return len(finished) >= 64 * len(components)


def strip_padding(parts: list[bytes], count: int) -> bool:
    """Drop `count` unused bytes from the first scan that ends in so much padding; False if none does.

    Damage inside a scan also leaves bytes unused, but those look like noise, not like zeros or text.
    """
    for index, part in enumerate(parts):
        if part[1] == SCAN and 0 < count < len(part) - 2 and _PADDING.fullmatch(part[-count:]):
            parts[index] = part[:-count]
            return True
    return False
