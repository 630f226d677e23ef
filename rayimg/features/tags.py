"""The columns that `tags` adds."""

import difflib
from collections.abc import Iterable

import pyarrow as pa

from rayimg.errors import Error, redact
from rayimg.formats.dicom.tags import numbered_tag
from rayimg.formats.dicom.values import Entry, dictionary_entry

_TYPES = {
    "float": pa.float64(),
    "integer": pa.int64(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "text": pa.string(),
}


def tag_fields(keywords: Iterable[str]) -> list[pa.Field]:
    """A field for each name. The dictionary types a keyword, and a tag given by number is text."""
    return [_field(keyword) for keyword in keywords]


def _field(name: str) -> pa.Field:
    *sequences, keyword = redact(name).split(".")
    for sequence in sequences:
        if numbered_tag(sequence) is None and _entry(sequence).vr != "SQ":
            raise Error(
                f"tags: in {redact(name)!r}, {sequence} is not a sequence, so no keyword can follow it."
            )
    if numbered_tag(keyword) is not None:
        return pa.field(name, pa.string())
    entry = _entry(keyword)
    if entry.vr == "SQ":
        raise Error(
            f"tags: {keyword} holds a sequence. Name a keyword of its first item, as '{name}.Keyword'."
        )
    if entry.kind is None:
        raise Error(
            f"tags: {keyword} holds binary data, and a column takes numbers, dates, times or text. "
            'Drop it, or read the files with pixels="encoded" and open them with pydicom.'
        )
    return pa.field(name, pa.list_(_TYPES[entry.kind]) if entry.several else _TYPES[entry.kind])


def _entry(keyword: str) -> Entry:
    if entry := dictionary_entry(keyword):
        return entry
    raise Error(f"tags: {keyword!r} is not a DICOM keyword. {_suggestion(keyword)}")


def _suggestion(keyword: str) -> str:
    from pydicom.datadict import keyword_dict

    known = {name.lower(): name for name in keyword_dict}
    close = difflib.get_close_matches("".join(filter(str.isalnum, keyword.lower()[:80])), known, n=1)
    if close and known[close[0]]:
        return f"Did you mean {known[close[0]]!r}?"
    return "Keywords look like 'PatientAge' and 'StudyDate', and a private tag like '(0019,100C)'."
