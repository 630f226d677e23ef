"""Reading sidecar files as text, and `.cls` files as labels."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.core.headers import HeaderReader
from rayimg.core.samples import SampleTable
from rayimg.core.steps import Context
from rayimg.errors import BadFile, Error, Unusable, as_bad_file, redact
from rayimg.formats.file import File
from rayimg.sources.archives import sidecars
from rayimg.sources.entries import Entries
from rayimg.sources.listing.labels import class_ids
from rayimg.sources.storage.request import is_absent
from rayimg.table import columns
from rayimg.table.columns import as_mask
from rayimg.threads import Pool

Text = str | BadFile | None
_WHOLE_NUMBER = r"^-?\d{1,18}$"
_MOST_CLASSES = 1 << 20


def read_texts(files: Entries, suffixes: Sequence[str], reader: HeaderReader) -> Generator[list[Text]]:
    """In order and in chunks. Where a file is absent, the second choice for its suffix is tried."""
    start, reader = 0, replace(reader, whole=False)
    for chunk in reader.map(files, _text, lambda fault, _: fault) if len(files) else ():
        texts: list[Text] = list(chunk)
        seconds = {}
        if absent := [at for at, text in enumerate(chunk) if _is_absent(text)]:
            for at, entry in zip(absent, files.take(start + np.array(absent)), strict=True):
                if not entry.member:
                    texts[at] = None
                    if second := sidecars.second_choice(entry, suffixes[start + at]):
                        seconds[at] = second
        if seconds:
            again = chain.from_iterable(
                reader.map(Entries.of(list(seconds.values())), _text, lambda fault, _: fault)
            )
            for at, text in zip(seconds, again, strict=True):
                texts[at] = None if _is_absent(text) else text
        start += len(chunk)
        yield texts


def _text(file: File) -> str | BadFile:
    try:
        if file.size > sidecars.MOST_BYTES:
            raise Unusable(f"it is {file.size:,} bytes, more than the limit of {sidecars.MOST_BYTES:,}")
        return sidecars.as_text(file.read())
    except (Error, OSError) as error:
        return as_bad_file(error)


def _is_absent(text: Text) -> bool:
    return isinstance(text, BadFile) and is_absent(text)


def labelled_by_cls(
    table: SampleTable,
    texts: pa.Array,
    files: Entries,
    places: np.ndarray,
    context: Context,
    classes: Sequence[str] | None,
) -> tuple[SampleTable, pa.Array, Entries, np.ndarray]:
    """Labels are needed before any picture is read, so the `.cls` files at `places` are read now.

    Gives the labelled table, all the texts, and the files and places that are left: those with a fault.
    """
    faults: dict[int, str] = {}
    if len(rows := np.flatnonzero(places >= 0)):
        read: list[str | None] = [None] * len(table)
        with Pool(context.spec.threads) as pool:
            reader = HeaderReader(context.spec.codec, context.lister.storage, pool, whole=False)
            chunks = read_texts(files.take(places[rows]), ["cls"] * len(rows), reader)
            for row, text in zip(rows.tolist(), chain.from_iterable(chunks), strict=True):
                if isinstance(text, BadFile):
                    faults[row] = str(text)
                else:
                    read[row] = text
        texts = pc.coalesce(columns.strings(read, large=True), texts)
    if not len(table):
        return replace(table, classes=tuple(classes or ())), texts, files, places
    distinct = texts.unique()
    codes = pc.index_in(texts, distinct)
    trimmed = pc.utf8_trim_whitespace(distinct)
    is_number = as_mask(pc.match_substring_regex(trimmed, _WHOLE_NUMBER))
    spelt = trimmed.to_pylist()
    numbers = [int(text) if whole else -1 for text, whole in zip(spelt, is_number, strict=True)]
    labels = [str(number) if number >= 0 else None for number in numbers]
    is_wrong = ~is_number & np.array(list(map(bool, spelt)), bool)
    for row in np.flatnonzero(is_wrong[np.from_dlpack(codes)]).tolist():
        faults[row] = f"it holds {redact(spelt[codes[row].as_py()])[:40]!r}, and a class is a whole number"
    if classes is None:
        ids = {label: int(label) for label in labels if label}
        count = 0 if context.is_part else max(numbers, default=-1) + 1
        classes = list(map(str, range(count))) if count <= _MOST_CLASSES else ()
    else:
        ids = class_ids(filter(None, labels), classes, table.source)
    made = {"label": columns.strings(labels), "label_id": columns.numbers([ids.get(x or "") for x in labels])}
    listed = table.columns
    for name, values in made.items():
        listed = listed.set_column(listed.schema.get_field_index(name), name, values.take(codes))
    places = np.full(len(table), -1)
    places[list(faults)] = len(files) + np.arange(len(faults))
    files = Entries.concat([files, Entries.failures(list(faults.values()))])
    return replace(table, columns=listed, classes=tuple(classes)), texts, files, places
