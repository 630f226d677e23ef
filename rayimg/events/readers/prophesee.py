"""Prophesee's RAW (EVT 2.0 and 3.0) and DAT files."""

import os
import re
from typing import BinaryIO

import numpy as np

from rayimg.errors import BadFile, require
from rayimg.events.readers import Chunks
from rayimg.events.streams import make_events

_HEADER_LINE = re.compile(rb"%[^\x00-\x08\x0e-\x1f]*\n")
_WORD_BYTES = {"2": 4, "2.0": 4, "3": 2, "3.0": 2}
_WIDEST_RAW = (2048, 2048)  # coordinates have 11 bits
_DAT_EVENT = np.dtype([("t", "<u4"), ("address", "<u4")])
_DAT_PERIOD = 1 << 32  # its clock wraps every 71 minutes
_DAT_TYPES = (0, 12)  # the two codes of change-detection events


def read(path: str) -> Chunks:
    with open(path, "rb") as file:
        header = _read_header(file)
        if size := _declared_size(header):
            yield "size", size
        payload_bytes = os.path.getsize(path) - file.tell()
        if encoding := re.search(r"^% *(?:evt +|format +evt)([\d.]+)", header, re.MULTILINE):
            yield from _read_raw(path, encoding[1], payload_bytes)
        elif re.search(r"^% *version +2\b", header, re.MULTILINE):
            yield from _read_dat(file, payload_bytes)
        else:
            raise BadFile(
                "its header names neither a RAW encoding ('% evt 3.0') nor DAT version 2 ('% Version 2'); "
                "export it again as one of those"
            )


def _read_header(file: BinaryIO) -> str:
    lines = []
    while _HEADER_LINE.fullmatch(line := file.readline(1 << 16)):
        lines.append(line)
        if line.strip() == b"% end":
            break
    file.seek(sum(map(len, lines)))
    return b"".join(lines).decode("latin-1").lower()


def _declared_size(header: str) -> tuple[int, int] | None:
    if geometry := re.search(r"% *geometry +(\d+)x(\d+)", header):
        return int(geometry[1]), int(geometry[2])
    width, height = (re.search(rf"[%;] *{side}[ =]+(\d+)", header) for side in ("width", "height"))
    return (int(width[1]), int(height[1])) if width and height else None


def _read_raw(path: str, version: str, payload_bytes: int) -> Chunks:
    if version not in _WORD_BYTES:
        raise BadFile(f"its encoding, EVT {version}, is not read; export it as EVT 2.0, EVT 3.0 or DAT")
    _check_whole(payload_bytes, _WORD_BYTES[version])
    faery = require("faery", "events", "Reading Prophesee RAW")
    try:
        with faery.evt.Decoder(path, _WIDEST_RAW, f"evt{version[0]}") as decoder:
            for packet in decoder:
                if (events := packet.get("events")) is not None:
                    yield "events", make_events(events["t"], events["x"], events["y"], events["on"])
    except RuntimeError as error:
        if "overflow" not in str(error):
            raise
        raise BadFile(f"an event is outside the sensor ({error}); mend the size in its header") from None


def _read_dat(file: BinaryIO, payload_bytes: int) -> Chunks:
    layout = file.read(2)
    if len(layout) == 2 and (layout[0] not in _DAT_TYPES or layout[1] != _DAT_EVENT.itemsize):
        raise BadFile(f"it holds records of type {layout[0]}, not camera events; open the _cd.dat or _td.dat")
    _check_whole(payload_bytes - 2, _DAT_EVENT.itemsize)
    previous = None
    while block := file.read(1 << 22):
        words = np.frombuffer(block, _DAT_EVENT)
        stored, address = words["t"], words["address"]
        if previous is None:
            previous = int(stored[0])
        steps = np.diff(stored.astype(np.int64), prepend=previous % _DAT_PERIOD)
        steps[steps < -_DAT_PERIOD // 2] += _DAT_PERIOD
        steps[steps > _DAT_PERIOD - 1_000_000] -= _DAT_PERIOD  # a late event from just before a wrap
        times = previous + np.cumsum(steps)
        previous = int(times[-1])
        yield "events", make_events(times, address & 0x3FFF, address >> 14 & 0x3FFF, address >> 28 != 0)


def _check_whole(payload_bytes: int, word_bytes: int) -> None:
    if payload_bytes % word_bytes:
        raise BadFile("it is cut short, in the middle of an event; copy it again")
