"""The columns that `tags` adds."""

import difflib
from collections.abc import Iterable

import pyarrow as pa

from rayimg.errors import Error
from rayimg.formats.dicom.values import dictionary_entry

_TYPES = {
    "float": pa.float64(),
    "integer": pa.int64(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "text": pa.string(),
}


def tag_fields(keywords: Iterable[str]) -> list[pa.Field]:
    """A field for each DICOM keyword, typed by the dictionary."""
    return [_field(keyword) for keyword in keywords]


def _field(keyword: str) -> pa.Field:
    entry = dictionary_entry(keyword)
    if entry is None:
        raise Error(f"tags: {keyword!r} is not a DICOM keyword. {_suggestion(keyword)}")
    if entry.kind is None:
        holds = "a sequence" if entry.vr == "SQ" else "binary data"
        raise Error(
            f"tags: {keyword} holds {holds}, and a column takes numbers, dates, times or text. "
            'Drop it, or read the files with pixels="encoded" and open them with pydicom.'
        )
    return pa.field(keyword, pa.list_(_TYPES[entry.kind]) if entry.several else _TYPES[entry.kind])


def _suggestion(keyword: str) -> str:
    from pydicom.datadict import keyword_dict

    known = {name.lower(): name for name in keyword_dict}
    close = difflib.get_close_matches("".join(filter(str.isalnum, keyword.lower()[:80])), known, n=1)
    if close and known[close[0]]:
        return f"Did you mean {known[close[0]]!r}?"
    return "Keywords look like 'PatientAge' and 'StudyDate'."
