"""Elements as typed values, for tag columns. The dictionary fixes the type, whatever the file says."""

import datetime
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Literal

from rayimg.formats.dicom.dataset import SEQUENCE_START, DataSet
from rayimg.formats.header import TagItem, TagValue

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


@dataclass(frozen=True, slots=True)
class Entry:
    tag: int
    vr: str
    kind: Kind | None  # None for sequences and binary data
    several: bool


@cache
def dictionary_entry(keyword: str) -> Entry | None:
    from pydicom import datadict

    tag = datadict.tag_for_keyword(keyword) if keyword else None
    if tag is None:
        return None
    vr = datadict.dictionary_VR(tag)
    return Entry(tag, vr, _KINDS.get(vr), datadict.dictionary_VM(tag) != "1")


def typed_value(data_set: DataSet, entry: Entry, body: DataSet) -> TagValue:
    """None if the value is empty or malformed. `body` is the top level, which says how values are encoded."""
    try:
        items = _parse(data_set, entry, body)
    except ValueError:
        return None
    if entry.several:
        return list(items) or None
    return items[0] if len(items) == 1 else None


def text_value(data_set: DataSet, tag: int, body: DataSet) -> str | None:
    """Any element as text, with a backslash between values. None for a sequence, or bytes of unknown type."""
    raw, vr = data_set.raw(tag), data_set.elements[tag][0].decode()
    if vr in ("", "UN"):
        vr = _dictionary_vr(tag, data_set.code(tag & 0xFFFF0000 | tag >> 8 & 0xFF))
    if vr not in _KINDS:
        if vr == "SQ" or raw.startswith(SEQUENCE_START) or _CONTROLS.search(raw.removesuffix(b"\0")):
            return None
        vr = "LO"
    kind = _KINDS[vr] if vr in _BINARY_NUMBERS or vr == "AT" else "text"
    try:
        items = _parse(data_set, Entry(tag, vr, kind, True), body)
    except ValueError:
        return None
    return "\\".join(f"{item:08X}" if vr == "AT" else str(item) for item in items) or None


@lru_cache(maxsize=1024)
def _dictionary_vr(tag: int, creator: str) -> str:
    """Empty if no dictionary knows the element."""
    from pydicom import datadict

    try:
        return datadict.private_dictionary_VR(tag, creator) if tag >> 16 & 1 else datadict.dictionary_VR(tag)
    except KeyError:
        return ""


def _parse(data_set: DataSet, entry: Entry, body: DataSet) -> Sequence[TagItem]:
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


def _text(data_set: DataSet, entry: Entry, body: DataSet) -> str:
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
