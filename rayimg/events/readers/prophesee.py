"""Prophesee's RAW (EVT 2.0 and 3.0) and DAT files."""

import os
import re
from typing import BinaryIO

import numpy as np

from rayimg.errors import BadFile
from rayimg.events.readers import Chunks
from rayimg.events.readers.evt import Clock, Evt2, Evt3
from rayimg.events.streams import make_events

_HEADER_LINE = re.compile(rb"% [^\x00-\x08\x0e-\x1f]*\n")  # the data may start with a % too
_DECODERS: dict[str, type[Evt2 | Evt3]] = {"2": Evt2, "3": Evt3}
_BLOCK_BYTES = 1 << 18
_DAT_EVENT = np.dtype([("t", "<u4"), ("address", "<u4")])
_DAT_TYPES = (0, 12)  # the two codes of change-detection events


def read(path: str) -> Chunks:
    with open(path, "rb") as file:
        header = _read_header(file)
        if size := _declared_size(header):
            yield "size", size
        payload_bytes = os.path.getsize(path) - file.tell()
        if encoding := re.search(r"^% *(?:evt +|format +evt)([\d.]+)", header, re.MULTILINE):
            yield from _read_raw(file, header, encoding[1], payload_bytes)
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


def _read_raw(file: BinaryIO, header: str, version: str, payload_bytes: int) -> Chunks:
    if version.removesuffix(".0") not in _DECODERS:
        raise BadFile(f"its encoding, EVT {version}, is not read; export it as EVT 2.0, EVT 3.0 or DAT")
    decoder = _DECODERS[version[0]]()
    _check_whole(payload_bytes, decoder.WORD.itemsize)
    start = re.search(r"^% t0 +(\d{1,18})\b", header, re.MULTILINE)  # from writers that count from zero
    while block := file.read(_BLOCK_BYTES):
        events = decoder.decode(np.frombuffer(block, decoder.WORD))
        events["t"] += int(start[1]) if start else 0
        yield "events", events
    if decoder.unplaced:
        yield "note", f"its first {decoder.unplaced:,} events have no time or place, so they were left out"


def _read_dat(file: BinaryIO, payload_bytes: int) -> Chunks:
    layout = file.read(2)
    if len(layout) == 2 and (layout[0] not in _DAT_TYPES or layout[1] != _DAT_EVENT.itemsize):
        raise BadFile(f"it holds records of type {layout[0]}, not camera events; open the _cd.dat or _td.dat")
    _check_whole(payload_bytes - 2, _DAT_EVENT.itemsize)
    clock = Clock(32)
    while block := file.read(_BLOCK_BYTES):
        words = np.frombuffer(block, _DAT_EVENT)
        times, address = clock.unwrap(words["t"]), words["address"]
        yield "events", make_events(times, address & 0x3FFF, address >> 14 & 0x3FFF, address >> 28 != 0)


def _check_whole(payload_bytes: int, word_bytes: int) -> None:
    if payload_bytes % word_bytes:
        raise BadFile("it is cut short, in the middle of an event; copy it again")
