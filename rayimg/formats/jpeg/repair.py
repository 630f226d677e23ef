"""Removing from a JPEG the harmless faults that libjpeg warns of, so that decoding can stay strict."""

import re
import struct
from bisect import bisect_left
from collections.abc import Iterator
from os.path import commonprefix

from simplejpeg import decode_jpeg

from rayimg._native.jpeg import walk
from rayimg.errors import BadFile
from rayimg.formats.jpeg.segments import (
    APP0,
    APP14,
    CUT_SHORT,
    END,
    FRAMES,
    PROGRESSIVE,
    SCAN,
    SEQUENTIAL,
    Scan,
    block_tables,
    intervals,
    scans,
    segments,
    with_intervals,
)

_REPEATED, _TEXT = re.compile(rb"(.)\1*|", re.DOTALL), re.compile(rb"[\0\t\n\r -~]*")
_UNREAD_BYTES = re.compile(r"(\d+) extraneous bytes")
_MOST_PADDED_SCANS = 16
_LONGEST_SIDE = 65_500


def repairs(data: bytes, complaints: list[str]) -> Iterator[bytes]:
    """Versions of `data` to decode in turn, the cheapest first. The caller notes why each one failed."""
    parts = _essential_parts(data)
    yield (whole := b"".join(parts))
    if not _UNREAD_BYTES.search(complaints[-1]):
        return
    if (trimmed := _strip_restart_padding(whole)) != whole:
        parts = _essential_parts(trimmed)
        yield trimmed
    for _ in range(_MOST_PADDED_SCANS):
        unread = _UNREAD_BYTES.search(complaints[-1])
        if not (unread and _strip_padding(parts, int(unread[1]))):
            break
        yield b"".join(parts)
    if stripped := _strip_spare_bytes(whole):
        yield stripped


def _essential_parts(data: bytes) -> list[bytes]:
    """The first picture's parts that bear on its pixels, closed by an end marker.

    A scan is one part with its data. Raises if the file stops where a decoder would not notice.
    """
    found = list(segments(data))
    parts, headers, frame, components = [data[:2]], [], 0, b""
    for index, (marker, start, stop) in enumerate(found):
        part = data[start:stop]
        if marker in FRAMES:
            frame, components = marker, part[10::3]
        elif marker == SCAN:
            if frame in SEQUENTIAL:  # some phones leave zeros in these three bytes, which have no use here
                part = part[:-3] + b"\0\x3f\0"
            headers.append(part)
            part += data[stop : found[index + 1][1] if index + 1 < len(found) else None]
        elif marker == APP0 and part[4:9] == b"JFIF\0":
            part = part[:9] + b"\x01" + part[10:]  # the only major version that libjpeg knows
        elif marker == END or (marker >= APP0 and marker != APP14):  # APP14 names the colour space
            continue
        parts.append(part)
    if found[-1][0] != END and not (frame in (*SEQUENTIAL, PROGRESSIVE) and _complete(headers, components)):
        raise BadFile(CUT_SHORT)
    return [*parts, b"\xff\xd9"]


def _complete(headers: list[bytes], components: bytes) -> bool:
    """Whether the scans bring every coefficient of every component to its last bit."""
    finished = {
        (component, coefficient)
        for scan in headers
        if not scan[-1] & 0x0F
        for component in scan[5:-3:2]
        for coefficient in range(scan[-3], min(scan[-2], 63) + 1)
    }
    return len(finished) >= 64 * len(components)


def _strip_padding(parts: list[bytes], count: int) -> bool:
    """Drop `count` unused bytes from the first scan that ends in so much padding; False if none does.

    Damage inside a scan also leaves bytes unused, but those look like noise, not like zeros or text.
    """
    for index, part in enumerate(parts):
        if part[1] == SCAN and 0 < count < len(part) - 2 and _padding(part[-count:]) == count:
            parts[index] = part[:-count]
            return True
    return False


def _strip_restart_padding(data: bytes) -> bytes:
    """`data` without the padding before its restart markers. A strict decoder must still judge it."""
    found = [scan for scan in scans(data) if scan.interval]
    pieces = [intervals(data, scan) for scan in found]
    if len(found) == 1 and data[found[0].frame + 1] in SEQUENTIAL:
        pieces = [_trim_intervals(data[: found[0].start], found[0], pieces[0])]
    else:  # a later scan cannot be decoded alone, so take off only what ends every interval
        endings = [part[::-1] for parts in pieces for part in parts[:-1]]
        spare = len(commonprefix(endings)) if len(endings) > 1 else 0  # noqa: RUF071 - no paths
        pieces = [[*(part[: len(part) - spare] for part in parts[:-1]), parts[-1]] for parts in pieces]
    return with_intervals(data, zip(found, pieces, strict=True))


def _strip_spare_bytes(data: bytes) -> bytes | None:
    """A sequential JPEG without any bytes after its scans and intervals; None if they may be from damage."""
    replaced = []
    for scan in scans(data):
        parts, step = intervals(data, scan), scan.interval or scan.units
        if data[scan.frame + 1] not in SEQUENTIAL or len(parts) != -(-scan.units // step):
            return None
        tables, noisy, suspect = block_tables(data, scan), 0, 0
        for index, part in enumerate(parts):
            walked = walk(part, tables, min(step, scan.units - index * step))
            if walked is None:
                return None
            parts[index] = part[: walked.length]
            suspect += walked.more_units
            noisy += not walked.more_units and len(part) - walked.length > _padding(part)
        # About one noise in a hundred passes for units, so a few do where many intervals have some.
        if suspect > noisy // 3:
            return None
        replaced.append((scan, parts))
    return with_intervals(data, replaced)


def _trim_intervals(head: bytes, scan: Scan, parts: list[bytes]) -> list[bytes]:
    """libjpeg does not tell where an interval's data ends, so each is decoded as a picture of its own."""
    if len(parts) != -(-scan.units // scan.interval):
        return parts

    def needed(index: int) -> int:
        part, units = parts[index], min(scan.interval, scan.units - index * scan.interval)
        rows = next(
            rows for rows in range(-(-units * scan.unit[1] // _LONGEST_SIDE), units + 1) if not units % rows
        )
        size = struct.pack(">HH", min(rows * scan.unit[0], 0xFFFF), units // rows * scan.unit[1])
        small = head[: scan.frame + 5] + size + head[scan.frame + 9 :]
        least = len(part) - _padding(part)
        if least == len(part) or _suffices(small + part[:least]):
            return least
        return bisect_left(range(len(part)), True, least, key=lambda length: _suffices(small + part[:length]))

    return [part[: needed(index)] for index, part in enumerate(parts)]


def _suffices(data: bytes) -> bool:
    """Whether the scan that `data` ends in has all of its pixels."""
    try:
        decode_jpeg(data + b"\xff\xd9", "GRAY", min_height=1, min_width=1)
    except ValueError as error:
        return "extraneous" in str(error)
    return True


def _padding(data: bytes) -> int:
    """How many bytes at the end are text, or one byte repeated."""
    backwards = data[::-1]
    return max(match.end() for pattern in (_REPEATED, _TEXT) if (match := pattern.match(backwards)))
