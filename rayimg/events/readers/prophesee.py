"""Read Prophesee's RAW (EVT 2.0 and 3.0) and DAT files.

The words are decoded here because the libraries that read both encodings are GPL, or link GPL code.
"""

from __future__ import annotations

import os
import re
from typing import BinaryIO

import numpy as np

from rayimg.errors import BadFile
from rayimg.events.readers import Chunks
from rayimg.events.streams import make_events

_HEADER_LINE = re.compile(rb"% [^\x00-\x08\x0e-\x1f]*\n")  # the data may start with a % too
_BLOCK_BYTES = 1 << 18
_DAT_EVENT = np.dtype([("t", "<u4"), ("address", "<u4")])
_DAT_TYPES = (0, 12)  # the two codes of change-detection events
_LATEST_STRAGGLER = 1_000_000  # microseconds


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


class Clock:
    """Keeps time going on where a counter of microseconds wraps around."""

    def __init__(self, bits: int) -> None:
        self._period = 1 << bits
        self._last: int | None = None

    def unwrap(self, stored: np.ndarray) -> np.ndarray:
        stored = stored.astype(np.int64)
        if not len(stored):
            return stored
        last = int(stored[0]) if self._last is None else self._last
        steps = np.diff(stored, prepend=last % self._period)
        steps[steps < -self._period // 2] += self._period
        steps[steps > self._period - _LATEST_STRAGGLER] -= self._period  # from just before a wrap
        times = last + np.cumsum(steps)
        self._last = int(times[-1])
        return times


class _Register:
    """A value that holds from the word that sets it to the next such word, from block to block."""

    UNSET = -1 << 40

    def __init__(self, value: int = UNSET) -> None:
        self.value = value

    def read(self, is_setter: np.ndarray, values: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Give the value at the words `places`. The words marked `is_setter` set it to `values`."""
        held = np.concatenate([[self.value], values], dtype=np.int64)
        self.value = int(held[-1])
        return held[np.cumsum(is_setter, dtype=np.int32)[places]]


class Evt2:
    """A word for each event, with the low 6 bits of its time, and words for the high 28."""

    WORD = np.dtype("<u4")
    _ON, _TIME_HIGH = 1, 8

    def __init__(self) -> None:
        self.unplaced = 0  # events that came before the first word to give their time
        self._clock, self._high = Clock(34), _Register()

    def decode(self, words: np.ndarray) -> np.ndarray:
        kinds = words >> 28
        is_high, places = kinds == self._TIME_HIGH, np.flatnonzero(kinds <= self._ON)
        highs = self._clock.unwrap((words[is_high] & 0xFFFFFFF).astype(np.int64) << 6)
        times = self._high.read(is_high, highs, places)
        unplaced = np.count_nonzero(times == _Register.UNSET)
        self.unplaced += int(unplaced)
        times, words = times[unplaced:], words[places[unplaced:]]
        return make_events(times + (words >> 22 & 0x3F), words >> 11 & 0x7FF, words & 0x7FF, words >> 28)


class Evt3:
    """Decodes words for the time, the row and the column, and masks for runs of 12 or 8 columns."""

    WORD = np.dtype("<u2")
    _Y, _X, _BASE_X, _MASK_12, _MASK_8, _TIME_LOW, _TIME_HIGH = 0, 2, 3, 4, 5, 6, 8

    def __init__(self) -> None:
        self.unplaced = 0  # events that came before the first words to give their time, row or column
        self._clock, self._high, self._low = Clock(24), _Register(), _Register(0)
        self._y, self._base, self._base_on = _Register(), _Register(), _Register(0)

    def decode(self, words: np.ndarray) -> np.ndarray:
        kinds, values = words >> 12, words & 0xFFF
        places = np.flatnonzero((kinds == self._X) | (kinds == self._MASK_12) | (kinds == self._MASK_8))
        times = self._times(kinds, values, places)
        y = self._y.read(kinds == self._Y, values[kinds == self._Y] & 0x7FF, places)
        x, on, masks = self._columns(kinds, values, places)

        counts = np.bitwise_count(masks)
        is_unplaced = np.minimum(times, np.minimum(x, y)) < _Register.UNSET // 2
        self.unplaced += int(counts[is_unplaced].sum())
        masks[is_unplaced] = 0
        bits = np.flatnonzero(np.unpackbits(masks.astype("<u2").view(np.uint8), bitorder="little").view(bool))
        word = bits >> 4
        return make_events(times[word], x[word] + (bits & 15), y[word], on[word])

    def _times(self, kinds: np.ndarray, values: np.ndarray, places: np.ndarray) -> np.ndarray:
        is_high, sets_low = kinds == self._TIME_HIGH, kinds == self._TIME_LOW
        highs = self._clock.unwrap(values[is_high].astype(np.int64) << 12)
        sets_low[is_high] = np.diff(highs, prepend=self._high.value) != 0  # cameras repeat the same value
        lows = np.where(is_high[sets_low], 0, values[sets_low])
        return self._high.read(is_high, highs, places) + self._low.read(sets_low, lows, places)

    def _columns(self, kinds: np.ndarray, values: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, ...]:
        """Give each word's first column, its polarity, and a mask of the columns with an event."""
        is_base = kinds == self._BASE_X
        widths = 12 * (kinds == self._MASK_12) + 8 * (kinds == self._MASK_8)
        passed = np.cumsum(widths) - widths  # each mask moves the base on by its width
        bases = self._base.read(is_base, (values[is_base] & 0x7FF) - passed[is_base], places) + passed[places]
        self._base.value += int(widths.sum())
        base_on = self._base_on.read(is_base, values[is_base] >> 11, places)
        widths, values = widths[places], values[places]
        return (
            np.where(widths, bases, values & 0x7FF),
            np.where(widths, base_on, values >> 11),
            np.where(widths, values & (1 << widths) - 1, 1),
        )


_DECODERS: dict[str, type[Evt2 | Evt3]] = {"2": Evt2, "3": Evt3}
