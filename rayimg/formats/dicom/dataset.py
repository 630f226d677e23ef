"""Walk a DICOM data set, noting where each value lies and parsing none until it is asked for."""

from __future__ import annotations

import math
from functools import lru_cache
from struct import Struct
from struct import error as StructError

import numpy as np

from rayimg.errors import BadFile

UNDEFINED_LENGTH = 0xFFFFFFFF
PIXEL_TAGS = (0x7FE00010, 0x7FE00008, 0x7FE00009)  # integers, floats, doubles
SEQUENCE_START = (b"\xfe\xff\0\xe0", b"\xff\xfe\xe0\0")  # the tag of an item, in either byte order

_ITEM, _ITEM_END, _SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
_SHORT_VRS = frozenset(b"AE AS AT CS DA DS DT FD FL IS LO LT PN SH SL SS ST TM UI UL US".split())
_LONG_VRS = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
VRS = _SHORT_VRS | _LONG_VRS
_BINARY = {
    b"US": "u2",
    b"SS": "i2",
    b"UL": "u4",
    b"SL": "i4",
    b"UV": "u8",
    b"SV": "i8",
    b"FL": "f4",
    b"FD": "f8",
}
_UNPACK = {
    order: tuple(Struct(order + fields).unpack_from for fields in ("HH2sH", "HHI", "I")) for order in "<>"
}
_MAX_DEPTH = 64
_KEPT_BYTES = 1 << 22  # items beyond this are parsed again when asked for, since a slide may have millions
_SHORT_TEXT = 256


class Incomplete(BadFile):
    """The bytes at hand end inside an element."""

    def __init__(self, message: str = "it is cut short or damaged before its pixel data") -> None:
        super().__init__(message)


def _decimals(raw: bytes) -> list[float | None]:
    raw = raw.strip(b" \0")
    if b"_" in raw:  # Python would read 1_0 as ten
        raise ValueError(raw)
    values = [float(word) if word.strip() else None for word in raw.split(b"\\")] if raw else []
    if not math.isfinite(sum(filter(None, values))):
        raise ValueError(raw)
    return values


_recent_decimals = lru_cache(maxsize=1024)(_decimals)  # the slices of a series repeat most of their numbers


class DataSet:
    """`elements` maps a tag to its (VR, start, length) in `data`. The VR is empty where it is implicit."""

    __slots__ = ("_walked", "data", "elements", "explicit", "order")

    def __init__(self, data: bytes, explicit: bool, order: str = "<") -> None:
        self.data = data
        self.explicit = explicit
        self.order = order
        self.elements: dict[int, tuple[bytes, int, int]] = {}
        self._walked: dict[int, list[DataSet]] = {}  # items parsed to find their sequence's end

    def walk(self, position: int, stop: int, last_group: int = 0xFFFF, depth: int = 0) -> int:
        """Note elements up to `stop`, the end of this item or `last_group`, or the pixels; return where."""
        data, elements, explicit = self.data, self.elements, self.explicit
        unpack_explicit, unpack_implicit, unpack_length = _UNPACK[self.order]
        unusual = min(last_group + 1, 0x7FE0)
        vr = b""
        try:
            while position < stop:
                if explicit:
                    group, number, vr, length = unpack_explicit(data, position)
                    start = position + 8
                    if vr in _SHORT_VRS:
                        pass
                    elif vr in _LONG_VRS:
                        (length,) = unpack_length(data, start)
                        start += 4
                    else:  # a delimiter, or an implicit element, which some writers mix in
                        vr, (length,) = b"", unpack_length(data, position + 4)
                else:
                    group, number, length = unpack_implicit(data, position)
                    start = position + 8
                tag = group << 16 | number
                if not 0 < group < unusual:
                    if group > last_group:
                        return position
                    if depth and tag == _ITEM_END:
                        return start
                    if not depth and tag in PIXEL_TAGS:
                        elements[tag] = (vr, start, length)
                        return start
                    if not (tag or length):
                        raise BadFile(f"it is damaged: there are zeros at byte {position:,}, not an element")
                if length == UNDEFINED_LENGTH:
                    length = self._pass_sequence(tag, vr, start, stop, depth) - start
                elements[tag] = (vr, start, length)
                position = start + length
        except StructError:
            raise Incomplete from None
        if position > stop:
            del elements[tag]
            raise Incomplete
        return position

    def _pass_sequence(self, tag: int, vr: bytes, position: int, stop: int, depth: int) -> int:
        """Find the end of a sequence that does not state its length."""
        found: list[DataSet] = []
        end, is_whole = self._walk_items(vr, position, stop, depth, found, passing=True)
        if is_whole:
            self._walked[tag] = found
        return end

    def _walk_items(
        self, vr: bytes, position: int, stop: int, depth: int, found: list[DataSet], passing: bool
    ) -> tuple[int, bool]:
        """Parse items into `found`; return the end, and whether that is all. `passing` skips what it can."""
        if depth > _MAX_DEPTH:
            raise BadFile(f"its sequences nest more than {_MAX_DEPTH} deep")
        explicit, order = (False, "<") if vr == b"UN" else (self.explicit, self.order)
        unpack, is_whole = _UNPACK[order][1], True
        while position + 8 <= stop:
            group, number, length = unpack(self.data, position)
            tag, position = group << 16 | number, position + 8
            if tag == _SEQUENCE_END:
                return position, is_whole
            if tag != _ITEM:
                raise BadFile(f"it is damaged: a sequence holds no item at byte {position - 8:,}")
            if length != UNDEFINED_LENGTH and passing:
                position, is_whole = position + length, False
                continue
            # Some writers keep a sequence explicit when they mark it as unknown.
            item = DataSet(
                self.data, explicit or (vr == b"UN" and self.data[position + 4 : position + 6] in VRS), order
            )
            end = stop if length == UNDEFINED_LENGTH else min(position + length, stop)
            position = item.walk(position, end, depth=depth + 1)
            if passing and position > _KEPT_BYTES:
                is_whole = False
            else:
                found.append(item)
        if passing:
            raise Incomplete
        return position, is_whole

    def items(self, tag: int) -> list[DataSet]:
        found = list(self._walked.get(tag, ()))
        if not found and (element := self.elements.get(tag)):
            vr, start, length = element
            self._walk_items(vr, start, start + length, 0, found, passing=False)
        return found

    def first_item(self, tag: int) -> DataSet | None:
        return next(iter(self.items(tag)), None) if tag in self.elements else None

    def raw(self, tag: int) -> bytes:
        element = self.elements.get(tag)
        return self.data[element[1] : element[1] + element[2]] if element else b""

    def code(self, tag: int) -> str:
        """Give a code string or UID; empty if absent."""
        return self.raw(tag).strip(b" \0").decode("latin-1")

    def numbers(self, tag: int, implicit_vr: bytes = b"DS") -> list[float | None]:
        """Give every value, with None for an empty one. Raises ValueError if one is malformed."""
        element = self.elements.get(tag)
        if not element:
            return []
        vr, start, length = element
        raw = self.data[start : start + length]
        if code := _BINARY.get(implicit_vr if vr in (b"", b"UN") else vr):
            return np.frombuffer(raw, self.order + code).tolist()
        return list(_recent_decimals(raw) if length <= _SHORT_TEXT else _decimals(raw))

    def vector(self, tag: int, count: int | None = None, implicit_vr: bytes = b"DS") -> tuple[float, ...]:
        """Give the values if all are sound and there are `count` of them; otherwise none."""
        try:
            values = self.numbers(tag, implicit_vr)
        except ValueError:
            return ()
        return () if None in values or count not in (None, len(values)) else tuple(values)  # type: ignore[arg-type]

    def number(self, tag: int, implicit_vr: bytes = b"DS") -> float | None:
        """Give the first value, if it is there and sound."""
        values = self.vector(tag, None, implicit_vr) if tag in self.elements else ()
        return values[0] if values else None

    def unsigned(self, tag: int, default: int = 0) -> int:
        vr, start, length = self.elements.get(tag, (b"", 0, 0))
        if length == 2 and vr in (b"US", b""):
            return int.from_bytes(self.data[start : start + 2], "little" if self.order == "<" else "big")
        value = self.number(tag, b"US")
        return default if value is None else int(value)
