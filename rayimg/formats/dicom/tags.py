"""Find the elements that `tags` names, at any depth, and parse them to the dictionary's types."""

from __future__ import annotations

import datetime
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from rayimg.errors import BadFile
from rayimg.formats.dicom.container import Container
from rayimg.formats.dicom.dataset import SEQUENCE_START, DataSet
from rayimg.formats.dicom.frames import Frames
from rayimg.formats.header import TagItem, TagValue

_NUMBERED = re.compile(r"\(([0-9a-f]{4}), ?([0-9a-f]{4})\)", re.IGNORECASE)
_DEEPEST = 3  # sequences within a frame's groups, as for DiffusionGradientOrientation
Kind = Literal["float", "integer", "date", "time", "text"]
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["DS", "FL", "FD"], "float"),
    **dict.fromkeys(["IS", "US", "SS", "US or SS", "UL", "SL", "UV", "SV", "AT"], "integer"),
    **dict.fromkeys(["AE", "AS", "CS", "DT", "LO", "LT", "PN", "SH", "ST", "UC", "UI", "UR", "UT"], "text"),
    "DA": "date",
    "TM": "time",
}
_DATE = re.compile(r"(\d{4})[.-]?(\d\d)[.-]?(\d\d)")  # the separators are from before DICOM 3
_TIME = re.compile(r"(\d\d)(?::?(\d\d)(?::?(\d\d)(?:\.(\d{0,6})\d*)?)?)?")
_BINARY_NUMBERS = ("US", "SS", "UL", "SL", "UV", "SV", "FL", "FD", "US or SS")
_CONTROLS = re.compile(rb"[\0-\x08\x0e-\x1a\x1c-\x1f\x7f-\xff]")
_CHARACTER_SET, _PIXEL_REPRESENTATION = 0x00080005, 0x00280103


class _Query(NamedTuple):
    name: str
    path: tuple[int, ...]  # the tags of any sequences, then the element's
    entry: DictionaryEntry | None  # None for a tag given by number


def numbered_tag(text: str) -> int | None:
    """Give the tag that text such as "(0019,100C)" stands for."""
    match = _NUMBERED.fullmatch(text)
    return int(match[1] + match[2], 16) if match else None


@lru_cache(maxsize=64)
def _queries(names: tuple[str, ...]) -> list[_Query]:
    queries = []
    for name in names:
        words = name.split(".")
        entries = list(map(dictionary_entry, words))
        path = [
            entry.tag if entry else numbered_tag(word) or 0
            for word, entry in zip(words, entries, strict=True)
        ]
        queries.append(_Query(name, tuple(path), entries[-1]))
    return queries


class Tags:
    def __init__(self, found: Container, frames: Frames, names: tuple[str, ...]) -> None:
        self._meta, self._body, self._frames = found.meta, found.body, frames
        self._queries = _queries(names)
        self.vary = False  # whether `of_frame` has had to look into a frame's own groups

    def of_frame(self, frame: int) -> dict[str, TagValue]:
        """Give each name's value; None if it is absent, empty or malformed."""
        values: dict[str, TagValue] = {}
        for query in self._queries:
            top = self._meta if query.path[0] >> 16 == 2 else self._body
            values[query.name] = self._value(top, query) if query.path[0] in top.elements else None
        if self._frames.is_enhanced:
            missing = [query for query in self._queries if values[query.name] is None]
            if self._frames.shared:
                missing = self._search(self._frames.shared, missing, values)
            if missing and frame < len(self._frames.own):
                self.vary = True
                self._search(self._frames.own[frame], missing, values)
        return values

    def _search(self, groups: DataSet, queries: list[_Query], values: dict[str, TagValue]) -> list[_Query]:
        """Fill `values` from functional groups, and return the queries that are still unanswered."""
        # Private groups repeat standard keywords with other meanings, so they only answer for private tags.
        for data_set, is_private in _nested(groups, any(query.path[0] >> 16 & 1 for query in queries)):
            if not queries:
                break
            for query in queries:
                if query.path[0] in data_set.elements and (query.path[0] >> 16 & 1 or not is_private):
                    values[query.name] = self._value(data_set, query)
            queries = [query for query in queries if values[query.name] is None]
        return queries

    def _value(self, data_set: DataSet, query: _Query) -> TagValue:
        for tag in query.path[:-1]:
            if (item := _first_item(data_set, tag)) is None:
                return None
            data_set = item
        if query.path[-1] not in data_set.elements:
            return None
        if query.entry:
            return typed_value(data_set, query.entry, self._body)
        return text_value(data_set, query.path[-1], self._body)


def _nested(groups: DataSet, with_private: bool) -> Iterator[tuple[DataSet, bool]]:
    """Yield `groups` and each sequence's first item, outermost first, with whether it is private."""
    level = [(groups, False)]
    for _ in range(_DEEPEST):
        yield from level
        level = [
            (item, is_private or bool(tag >> 16 & 1))
            for data_set, is_private in level
            for tag in data_set.elements
            if (with_private or not tag >> 16 & 1) and (item := _first_item(data_set, tag))
        ]
    yield from level


def _first_item(data_set: DataSet, tag: int) -> DataSet | None:
    """Give a sound sequence's first item, or None. In implicit VR only the bytes show a sequence."""
    _, start, length = data_set.elements.get(tag, (b"", 0, 0))
    if not data_set.data.startswith(SEQUENCE_START, start, start + length):
        return None
    try:
        return data_set.first_item(tag)
    except BadFile:
        return None


@dataclass(frozen=True, slots=True)
class DictionaryEntry:
    tag: int
    vr: str
    kind: Kind | None  # None for sequences and binary data
    several: bool


@cache
def dictionary_entry(keyword: str) -> DictionaryEntry | None:
    from pydicom import datadict

    tag = datadict.tag_for_keyword(keyword) if keyword else None
    if tag is None:
        return None
    vr = datadict.dictionary_VR(tag)
    return DictionaryEntry(tag, vr, _KINDS.get(vr), datadict.dictionary_VM(tag) != "1")


def typed_value(data_set: DataSet, entry: DictionaryEntry, body: DataSet) -> TagValue:
    """Parse an element, or give None if it is empty or malformed. `body` says how text is encoded."""
    try:
        items = _parse(data_set, entry, body)
    except ValueError:
        return None
    if entry.several:
        return list(items) or None
    return items[0] if len(items) == 1 else None


def text_value(data_set: DataSet, tag: int, body: DataSet) -> str | None:
    """Write an element as text, with backslashes between values. Sequences and raw bytes give None."""
    raw, vr = data_set.raw(tag), data_set.elements[tag][0].decode()
    if vr in ("", "UN"):
        vr = _dictionary_vr(tag, data_set.code(tag & 0xFFFF0000 | tag >> 8 & 0xFF))
    if vr not in _KINDS:
        if vr == "SQ" or raw.startswith(SEQUENCE_START) or _CONTROLS.search(raw.removesuffix(b"\0")):
            return None
        vr = "LO"
    kind = _KINDS[vr] if vr in _BINARY_NUMBERS or vr == "AT" else "text"
    try:
        items = _parse(data_set, DictionaryEntry(tag, vr, kind, True), body)
    except ValueError:
        return None
    return "\\".join(f"{item:08X}" if vr == "AT" else str(item) for item in items) or None


@lru_cache(maxsize=1024)
def _dictionary_vr(tag: int, creator: str) -> str:
    """Look up an element's VR, which is empty if no dictionary knows it."""
    from pydicom import datadict

    try:
        return datadict.private_dictionary_VR(tag, creator) if tag >> 16 & 1 else datadict.dictionary_VR(tag)
    except KeyError:
        return ""


def _parse(data_set: DataSet, entry: DictionaryEntry, body: DataSet) -> Sequence[TagItem]:
    if entry.vr == "AT":
        return _attribute_tags(data_set, entry.tag)
    if entry.kind in ("float", "integer"):
        vr = entry.vr
        if vr == "US or SS":
            vr = "SS" if body.unsigned(_PIXEL_REPRESENTATION) else "US"
        cast = float if entry.kind == "float" else _whole
        return [None if value is None else cast(value) for value in data_set.numbers(entry.tag, vr.encode())]
    text = _text(data_set, entry, body).rstrip(" \0")
    if not text:
        return []
    if entry.vr in ("LT", "ST", "UT"):  # free text, whose leading spaces count
        return [text]
    words = [word.strip() for word in (text.split("\\") if entry.several else [text])]
    if entry.kind == "text":  # a name's unused spellings may be written out, empty
        return [word.rstrip("=") for word in words] if entry.vr == "PN" else words
    return [(_date if entry.kind == "date" else _time)(word) if word else None for word in words]


def _attribute_tags(data_set: DataSet, tag: int) -> list[int]:
    raw = data_set.raw(tag)
    if len(raw) % 4:
        raise ValueError(raw)
    return [group << 16 | number for group, number in struct.iter_unpack(data_set.order + "HH", raw)]


def _whole(value: float) -> int:
    """Writers put "12.0" in integer tags, which is twelve; 12.5 is no integer."""
    if not abs(value) < 1 << 63 or value != int(value):
        raise ValueError(value)
    return int(value)


def _date(text: str) -> datetime.date:
    if not (match := _DATE.fullmatch(text)):
        raise ValueError(text)
    return datetime.date(*map(int, match.groups()))


def _time(text: str) -> datetime.time:
    if not (match := _TIME.fullmatch(text)):
        raise ValueError(text)
    hour, minute, second, fraction = match.groups("0")
    leap = second == "60"  # which DICOM allows and no time type holds
    return datetime.time(int(hour), int(minute), int(second) - leap, int(fraction.ljust(6, "0")))


def _text(data_set: DataSet, entry: DictionaryEntry, body: DataSet) -> str:
    raw = data_set.raw(entry.tag)
    if raw.isascii() and b"\x1b" not in raw:
        return raw.decode()
    encodings = _encodings(data_set.code(_CHARACTER_SET) or body.code(_CHARACTER_SET))
    if b"\x1b" not in raw:
        return raw.decode(encodings[0])
    from pydicom.charset import decode_bytes

    # These characters switch back to the first character set.
    return decode_bytes(raw, encodings, set(b"^=\\" if entry.vr == "PN" else b"\r\n\t\f"))


@lru_cache(maxsize=64)
def _encodings(character_set: str) -> list[str]:
    from pydicom.charset import convert_encodings

    return convert_encodings([name.strip() for name in character_set.split("\\")])
