"""`tags` adds a typed column for each DICOM keyword."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, TypedDict

import pyarrow as pa

from rayimg import checks
from rayimg.core.assemble import Column, Rows
from rayimg.core.spec import Spec
from rayimg.core.steps import Feature, Step
from rayimg.errors import Error, redact
from rayimg.options import Options, names
from rayimg.sources.listing.listing import Listing

if TYPE_CHECKING:
    from rayimg.formats.dicom.tags import DictionaryEntry

_TYPES = {
    "float": pa.float64(),
    "integer": pa.int64(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "text": pa.string(),
}


def _tags(name: str, given: object) -> tuple[str, ...]:
    return tuple(_field(one).name for one in checks.names(name, given))


class TagKeywords(TypedDict, total=False):
    """Medical images"""

    tags: Annotated[str | Sequence[str] | None, names("DICOM keywords, a column each", _tags)]


class Tags(Feature):
    keywords = TagKeywords

    def steps(self, options: Options, listing: Listing) -> Iterator[Step]:
        if options.tags:
            yield _AddTags(options.tags)


@dataclass
class _AddTags(Step):
    names: tuple[str, ...]

    def extend(self, spec: Spec) -> Spec:
        return spec.with_codec(tags=self.names).adding(
            *(Column(_field(name), _values) for name in self.names)
        )


def _values(rows: Rows, field: pa.Field) -> pa.Array:
    found = [sample.image.header.tags for sample in rows.samples]
    return pa.array([tags.get(field.name) if tags else None for tags in found], field.type)


def _field(name: str) -> pa.Field:
    """The dictionary types a keyword, and a tag that is given by number is text."""
    from rayimg.formats.dicom.tags import numbered_tag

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


def _entry(keyword: str) -> "DictionaryEntry":
    from rayimg.formats.dicom.tags import dictionary_entry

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
