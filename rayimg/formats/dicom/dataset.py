"""Walking a DICOM data set, noting where each value lies and parsing none until it is asked for."""

from __future__ import annotations

import math
from struct import Struct
from struct import error as StructError

import numpy as np

from rayimg.errors import BadFile

UNDEFINED_LENGTH = 0xFFFFFFFF
PIXEL_TAGS = (0x7FE00010, 0x7FE00008, 0x7FE00009)  # integers, floats, doubles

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
    order: tuple(Struct(order + layout).unpack_from for layout in ("HH2sH", "HHI", "I")) for order in "<>"
}
_MAX_DEPTH = 64


class Incomplete(BadFile):
    """The bytes at hand end inside an element."""

    def __init__(self, message: str = "it is cut short or damaged before its pixel data") -> None:
        super().__init__(message)


class DataSet:
    """`elements` maps a tag to its (VR, start, length) in `data`. The VR is empty where it is implicit."""

    __slots__ = ("data", "elements", "explicit", "order")

    def __init__(self, data: bytes, explicit: bool, order: str = "<") -> None:
        self.data = data
        self.explicit = explicit
        self.order = order
        self.elements: dict[int, tuple[bytes, int, int]] = {}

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
                    length = self._walk_items(vr, start, stop, depth, None) - start
                elements[tag] = (vr, start, length)
                position = start + length
        except StructError:
            raise Incomplete from None
        if position > stop:
            del elements[tag]
            raise Incomplete
        return position

    def _walk_items(
        self, vr: bytes, position: int, stop: int, depth: int, found: list[DataSet] | None
    ) -> int:
        """Pass over a sequence, and parse its items into `found` if that is given."""
        if depth > _MAX_DEPTH:
            raise BadFile(f"its sequences nest more than {_MAX_DEPTH} deep")
        explicit, order = (False, "<") if vr == b"UN" else (self.explicit, self.order)
        unpack = _UNPACK[order][1]
        while position + 8 <= stop:
            group, number, length = unpack(self.data, position)
            tag, position = group << 16 | number, position + 8
            if tag == _SEQUENCE_END:
                return position
            if tag != _ITEM:
                raise BadFile(f"it is damaged: a sequence holds no item at byte {position - 8:,}")
            if length != UNDEFINED_LENGTH and found is None:
                position += length
                continue
            # Some writers keep a sequence explicit when they mark it as unknown.
            item = DataSet(
                self.data, explicit or (vr == b"UN" and self.data[position + 4 : position + 6] in VRS), order
            )
            end = stop if length == UNDEFINED_LENGTH else min(position + length, stop)
            position = item.walk(position, end, depth=depth + 1)
            if found is not None:
                found.append(item)
        if found is None:
            raise Incomplete
        return position

    def items(self, tag: int) -> list[DataSet]:
        found: list[DataSet] = []
        if element := self.elements.get(tag):
            vr, start, length = element
            self._walk_items(vr, start, start + length, 0, found)
        return found

    def first_item(self, tag: int) -> DataSet | None:
        return next(iter(self.items(tag)), None) if tag in self.elements else None

    def raw(self, tag: int) -> bytes:
        element = self.elements.get(tag)
        return self.data[element[1] : element[1] + element[2]] if element else b""

    def code(self, tag: int) -> str:
        """A code string or UID; empty if absent."""
        return self.raw(tag).strip(b" \0").decode("latin-1")

    def numbers(self, tag: int, implicit_vr: bytes = b"DS") -> list[float | None]:
        """Every value, with None for an empty one. Raises ValueError if one is malformed."""
        element = self.elements.get(tag)
        if not element:
            return []
        vr, start, length = element
        raw = self.data[start : start + length]
        if code := _BINARY.get(implicit_vr if vr in (b"", b"UN") else vr):
            return np.frombuffer(raw, self.order + code).tolist()
        raw = raw.strip(b" \0")
        if b"_" in raw:  # Python would read 1_0 as ten
            raise ValueError(raw)
        values = [float(word) if word.strip() else None for word in raw.split(b"\\")] if raw else []
        if not math.isfinite(sum(filter(None, values))):
            raise ValueError(raw)
        return values

    def vector(self, tag: int, count: int | None = None, implicit_vr: bytes = b"DS") -> tuple[float, ...]:
        """The values if all are sound and there are `count` of them; otherwise none."""
        try:
            values = self.numbers(tag, implicit_vr)
        except ValueError:
            return ()
        return () if None in values or count not in (None, len(values)) else tuple(values)  # type: ignore[arg-type]

    def number(self, tag: int, implicit_vr: bytes = b"DS") -> float | None:
        """The first value, if it is there and sound."""
        values = self.vector(tag, None, implicit_vr) if tag in self.elements else ()
        return values[0] if values else None

    def unsigned(self, tag: int, default: int = 0) -> int:
        vr, start, length = self.elements.get(tag, (b"", 0, 0))
        if length == 2 and vr in (b"US", b""):
            return int.from_bytes(self.data[start : start + 2], "little" if self.order == "<" else "big")
        value = self.number(tag, b"US")
        return default if value is None else int(value)
