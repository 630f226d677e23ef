"""Finding the elements that `tags` names: at the top level, in sequences and in functional groups."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from rayimg.errors import BadFile
from rayimg.formats.dicom.container import Container
from rayimg.formats.dicom.dataset import SEQUENCE_START, DataSet
from rayimg.formats.dicom.frames import Frames
from rayimg.formats.dicom.values import Entry, dictionary_entry, text_value, typed_value
from rayimg.formats.header import TagValue

_NUMBERED = re.compile(r"\(([0-9a-f]{4}), ?([0-9a-f]{4})\)", re.IGNORECASE)
_DEEPEST = 3  # sequences within a frame's groups, as for DiffusionGradientOrientation


class _Query(NamedTuple):
    name: str
    path: tuple[int, ...]  # the tags of any sequences, then the element's
    entry: Entry | None  # None for a tag given by number


def numbered_tag(text: str) -> int | None:
    """The tag that text such as "(0019,100C)" stands for."""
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
        """Each name's value; None if it is absent, empty or malformed."""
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
    """`groups` and the first item of each sequence in it, outermost first; with whether that is private."""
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
    """None unless the element is a sound sequence, which in implicit VR only its bytes show."""
    _, start, length = data_set.elements.get(tag, (b"", 0, 0))
    if not data_set.data.startswith(SEQUENCE_START, start, start + length):
        return None
    try:
        return data_set.first_item(tag)
    except BadFile:
        return None
