"""Read text files that have a time in seconds and a fixed number of other values on each line."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa

from rayimg.errors import BadFile

_BLOCK_CHARACTERS = 1 << 22
_LONGEST_LINE = 1 << 16
_LATEST_SECONDS = 1e11  # the year 5138; a larger time is in some smaller unit
# A spreadsheet's #N/A or #VALUE! is a lost value, not the start of a comment.
_COMMENT = re.compile(r"(?:#(?!N/A|[A-Z/0]+[!?][\s,;]|#+[,;])|^[ \t]*%).*", re.MULTILINE)
_SEPARATORS = str.maketrans(',;"', "   ")
_TIME_NAME = re.compile(
    r"(?:t|ts|time|timestamp|time_stamp|seconds?|secs?)(?:_s|[(\[]s[)\]])?", re.IGNORECASE
)


@dataclass(frozen=True)
class TextLayout:
    names: str  # of the columns, the time first
    type: str  # Arrow's name for the type of the others


def open_text(stream: IO[bytes]) -> io.TextIOWrapper:
    return io.TextIOWrapper(stream, "utf-8-sig", errors="replace")


def fields(line: str) -> list[str]:
    return _COMMENT.sub("", line).translate(_SEPARATORS).split()


class ColumnReader:
    """Yields blocks of (microseconds, the other columns). Arrow parses; Python tidies only where it must."""

    def __init__(self, stream: IO[bytes], name: str, layout: TextLayout) -> None:
        self._text = open_text(stream)
        self._name = name
        self._layout = layout
        self._names = layout.names.split()
        self._lines_read = 0
        self.size: tuple[int, int] | None = None  # from a first line of "width height", as many tools write

    def __iter__(self) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        block = self._skip_heading()
        while block := block + self._text.read(_BLOCK_CHARACTERS) + self._text.readline(_LONGEST_LINE):
            try:
                parsed = self._parse(block)
            except ValueError:
                parsed = self._parse_untidy(block)
            if parsed:
                yield parsed
            self._lines_read += block.count("\n")
            block = ""

    def _skip_heading(self) -> str:
        """Pass comments, a sensor size and column names; give the first line of data."""
        while line := self._text.readline(_LONGEST_LINE):
            words = fields(line)
            if self._names[1] == "x":
                self._check_order(line)
            if self._names[1] == "x" and not self.size and re.fullmatch(r"\d+ \d+", " ".join(words)):
                self.size = int(words[0]), int(words[1])
            elif words and not self._are_names(words):
                return line
            self._lines_read += 1
        return ""

    def _are_names(self, words: list[str]) -> bool:
        return len(words) == len(self._names) and _TIME_NAME.fullmatch(words[0]) is not None

    def _check_order(self, heading: str) -> None:
        words = fields(heading.lstrip("#% \t").lower())
        initials = "".join(word[0] for word in words)
        if {"x", "y"} <= set(words) and sorted(initials) == sorted("txyp") and initials != "txyp":
            raise BadFile(f"{self._name} has the columns {' '.join(words)!r}; reorder them to 't x y p'")

    def _parse(self, block: str) -> tuple[np.ndarray, list[np.ndarray]] | None:
        from pyarrow import csv

        if not block.strip():
            return None
        time, *others = self._names
        table = csv.read_csv(
            pa.BufferReader(block.encode()),
            csv.ReadOptions(column_names=self._names, use_threads=False),
            csv.ParseOptions(delimiter=" ", quote_char=False),
            csv.ConvertOptions(
                column_types={time: pa.string()}
                | dict.fromkeys(others, pa.type_for_alias(self._layout.type)),
                null_values=[],
            ),
        )
        times = microseconds(table[time].combine_chunks())
        return times, [_values(table[name].combine_chunks(), self._layout.type) for name in others]

    def _parse_untidy(self, block: str) -> tuple[np.ndarray, list[np.ndarray]] | None:
        lines = _COMMENT.sub("", block).translate(_SEPARATORS).split("\n")
        lines = [" ".join(line.split()) for line in lines]
        try:
            return self._parse("\n".join(lines))
        except ValueError:
            good, bad = 0, len(lines)  # the first bad line is among these
        while bad - good > 1:
            middle = (good + bad) // 2
            try:
                self._parse("\n".join(lines[good:middle]))
                good = middle
            except ValueError:
                bad = middle
        is_cut = good == len(lines) - 1 and len(lines[good].split()) < len(self._names)
        raise refuse_line(
            self._name, self._lines_read + good + 1, block.split("\n")[good], self._layout.names, is_cut
        )


def refuse_line(name: str, number: int, line: str, names: str, is_cut: bool = False) -> BadFile:
    if "\0" in line:
        return BadFile(f"{name} is not UTF-8 text (line {number:,} holds zero bytes); save it as UTF-8")
    way_out = "the file is cut short; copy it again" if is_cut else "mend the line, or start it with #"
    return BadFile(
        f"line {number:,} of {name} is {line.strip()[:80]!r}, not {names!r} with t in seconds "
        f"and a point for decimals; {way_out}"
    )


def microseconds(text: Any) -> np.ndarray:
    """Round an Arrow array of decimal seconds to the nearest microsecond. Raises ValueError."""
    seconds = _values(text.cast(pa.float64()), "float64")
    if not (np.abs(seconds) < _LATEST_SECONDS).all():
        raise ValueError("not a time in seconds")
    nearest = np.rint(seconds * 1e6).astype(np.int64)
    # A float holds today's Unix time only to a quarter of a microsecond, so the digits decide near ties.
    doubtful = 0.5 - np.abs(seconds * 1e6 - nearest) <= np.abs(seconds) * 1e6 * 2.0**-52
    if not doubtful.any():
        return nearest
    decimals = text.cast(pa.decimal128(38, 7), safe=False)
    tenths = np.frombuffer(decimals.buffers()[1], "<i8")[::2][decimals.offset :][: len(text)]
    exact = (tenths + 5) // 10
    return np.where(np.abs(exact - nearest) <= 32, exact, nearest)  # more than 38 digits overflow


def _values(array: Any, dtype: str) -> np.ndarray:
    """Do what `to_numpy` does, without its import of pandas."""
    return np.frombuffer(array.buffers()[1], dtype)[array.offset :][: len(array)]
