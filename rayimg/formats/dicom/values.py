"""Elements as typed values, for tag columns. The dictionary fixes the type, whatever the file says."""

import datetime
import re
import struct
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Literal

from rayimg.formats.dicom.container import Container
from rayimg.formats.dicom.dataset import DataSet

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


def tag_values(found: Container, keywords: tuple[str, ...]) -> dict[str, Any]:
    """Each keyword's value; None if it is absent, empty or malformed."""
    values: dict[str, Any] = dict.fromkeys(keywords)
    for keyword in keywords:
        entry = dictionary_entry(keyword)
        if entry is None:
            continue
        data_set = found.meta if entry.tag >> 16 == 2 else found.body
        if entry.tag in data_set.elements:
            try:
                items = _parse(data_set, entry)
            except ValueError:
                continue
            if items and (entry.several or len(items) == 1):
                values[keyword] = items if entry.several else items[0]
    return values


def _parse(data_set: DataSet, entry: Entry) -> list[Any]:
    if entry.vr == "AT":
        return _attribute_tags(data_set, entry.tag)
    if entry.kind in ("float", "integer"):
        vr = entry.vr
        if vr == "US or SS":
            vr = "SS" if data_set.unsigned(_PIXEL_REPRESENTATION) else "US"
        cast = float if entry.kind == "float" else _whole
        return [None if value is None else cast(value) for value in data_set.numbers(entry.tag, vr.encode())]
    text = _text(data_set, entry).rstrip(" \0")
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


def _text(data_set: DataSet, entry: Entry) -> str:
    raw = data_set.raw(entry.tag)
    if raw.isascii() and b"\x1b" not in raw:
        return raw.decode()
    encodings = _encodings(data_set.code(_CHARACTER_SET))
    if b"\x1b" not in raw:
        return raw.decode(encodings[0])
    from pydicom.charset import decode_bytes

    # These characters switch back to the first character set.
    return decode_bytes(raw, encodings, set(b"^=\\" if entry.vr == "PN" else b"\r\n\t\f"))


@lru_cache(maxsize=64)
def _encodings(character_set: str) -> list[str]:
    from pydicom.charset import convert_encodings

    return convert_encodings([name.strip() for name in character_set.split("\\")])
