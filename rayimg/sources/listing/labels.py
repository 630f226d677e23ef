"""This module takes labels from folder names or from a table's columns, and numbers them."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from unicodedata import normalize

import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import Error, redact, warn
from rayimg.sources import names
from rayimg.sources.listing.listing import Listing
from rayimg.sources.listing.resolve import Found
from rayimg.table import columns

PICTURE_FOLDERS = ("images", "imgs")  # as in cat/images, where the folder above is the class
_LABELS = ("label", "label_id")


def folder_label(
    found: Found, folders: Sequence[str], levels: int, alone: bool, root: str | None
) -> str | None:
    """Give the label of a file that lies `folders` below `found`, which is the only source if `alone`."""
    if not levels:
        return None
    if found.kind in ("file", "missing"):
        above = names.folders_of(found.location)
        start = names.folders_of(_as_folder(root)) if root else None
        below = above[len(start) :] if start is not None and above[: len(start)] == start else []
        folders = below or (above if levels < 0 else above[-1:])
    elif not (alone and found.kind == "folder") and (not folders or (levels < 0 and found.kind == "folder")):
        own = names.folders_of(_as_folder(names.plain_name(found.location)))[-1:]
        folders = [*map(names.folder_name, own), *folders]
    return normalize("NFC", "/".join(folders[:levels] if levels > 0 else folders[levels:])) or None


def label_above(found: Found, folders: Sequence[str], alone: bool, root: str | None) -> str | None:
    """Give the label that a file would have without its last folder."""
    if folders:
        return folder_label(found, folders[:-1], -1, alone, root)
    location = found.location if found.kind in ("file", "missing") else _as_folder(found.location)
    return normalize("NFC", "".join(names.folders_of(location)[-2:-1])) or None


def _as_folder(folder: str) -> str:
    return folder.rstrip("/") + "/"


def warn_of_shared_label(homes: Mapping[str, Collection[Sequence[str]]], source: str) -> None:
    """`homes` has each class's folders. In CLASS/photos/*, the last folder is not the class."""
    for label, folders in homes.items():
        if len(set(map(composed, folders))) > 1 and (len(homes) == 1 or label.lower() in PICTURE_FOLDERS):
            warn(
                f"{source} has several folders named {label!r}, whose files all get that one label. If the "
                "classes are the folders above, pass label_levels=1 (the outermost) or -2 (the last two); "
                "for no labels, label_levels=0."
            )
            return


def class_ids(labels: Iterable[str], classes: Sequence[str] | None, source: str) -> dict[str, int]:
    """Give each class with its id, in that order. Names are NFC, as `labels` must be."""
    found = sorted(set(labels))
    ids = {name: index for index, name in enumerate(found if classes is None else composed(classes))}
    if classes is not None and len(ids) < len(classes):
        raise Error("`classes` has one name twice, with its accents stored in two ways. Keep one.")
    if unknown := [label for label in found if label not in ids]:
        shown = ", ".join(repr(redact(label)) for label in unknown[:5]) + ", …" * (len(unknown) > 5)
        raise Error(
            f"{source} has labels that are not in `classes`: {shown}. Add them, or leave those files out."
        )
    return ids


def composed(labels: Iterable[str]) -> tuple[str, ...]:
    """Spell labels in NFC, since a Mac and a PC store accents differently."""
    return tuple(normalize("NFC", label) for label in labels)


def require_labels(listed: pa.Table, classes: Sequence[str] | None, source: str) -> None:
    """Refuse `classes` where they would number nothing, as in a flat folder of validation pictures."""
    if not classes or not len(listed) or any(listed[name].null_count < len(listed) for name in _LABELS):
        return
    raise Error(
        f"`classes` was given, but no picture of {source} has a label. Put the pictures in a folder for "
        "each class, list them in a table with a `label` column, or drop `classes`."
    )


WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
# As pandas and NumPy write whole numbers that they hold as floats, and as they and R write a gap.
_FLOAT = re.compile(r"-?(?:0|[1-9][0-9]{0,8})\.0+|-?[0-9]\.[0-9]+[eE]\+0[0-8]")
_GAPS = ("NaN", "nan", "NA", "N/A", "n/a", "#N/A")
_FLAGS = ("false", "true")
_MOST_NUMBERED_CLASSES = 1 << 20
_ZERO, _NO_NUMBER = columns.numbers([0, None])
_NO_TEXT = pa.nulls(1, pa.string())[0]


class Labels(NamedTuple):
    label: pa.ChunkedArray
    label_id: pa.ChunkedArray
    classes: tuple[str, ...]


def class_names(schema: pa.Schema) -> dict[str, tuple[str, ...]]:
    """Give the names that Hugging Face keeps in the schema, for each column of class numbers."""
    found = {}
    with suppress(AttributeError, KeyError, TypeError, ValueError):  # no metadata, or none of theirs
        for name, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            is_class = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
            if is_class and name in schema.names and pa.types.is_integer(schema.field(name).type):
                found[name] = composed(map(str, feature["names"]))
    return found


def noted_classes(schema: pa.Schema) -> tuple[str, ...]:
    """Give the names that an earlier read left in the schema, those of classes with no rows too."""
    with suppress(KeyError, TypeError, ValueError):
        return composed(map(str, json.loads(schema.metadata[columns.CLASSES_KEY])))
    return ()


def if_true_of(table: pa.Table, names: tuple[str, ...]) -> tuple[str, ...]:
    """Give `names`, unless the table's labels or ids were changed since they were noted."""
    if not names or not {"label", "label_id"} <= set(table.column_names):
        return ()
    ids = pc.index_in(_respelt(table["label"].cast(pa.string()))[0], columns.strings(names)).cast(pa.int64())
    is_true = ids.null_count == table["label"].null_count and ids.equals(table["label_id"])
    return names if is_true else ()


def with_class_names(table: pa.Table, known: dict[str, tuple[str, ...]]) -> tuple[pa.Table, tuple[str, ...]]:
    """Give the table with `label` and `label_id` from its column of class numbers, and the classes."""
    present = table.column_names
    usable = [name for name in ("label", "label_id", *known) if name in known and name in present]
    if not usable or ("label" in present and usable[0] != "label"):
        return table, known.get("label_id", ())
    names, numbers = known[usable[0]], table[usable[0]].cast(pa.int64())
    numbers = pc.if_else(pc.less(numbers, _ZERO), _NO_NUMBER, numbers)
    named = pc.if_else(pc.less(numbers, columns.numbers([len(names)])[0]), numbers, _NO_NUMBER)
    label = pc.coalesce(columns.strings(names).take(named), numbers.cast(pa.string()))
    table = table.drop_columns(["label"] * ("label" in present)).append_column("label", label)
    return table if "label_id" in present else table.append_column("label_id", numbers), names


def with_columns_of(
    table: pa.Table,
    listing: Listing,
    names: Sequence[str],
    classes: Sequence[str] | None,
    is_part: bool = False,
) -> Listing:
    """Give the listing a source table's ids and labels, and carry its other columns.

    `is_part` says that there are more rows than these, so only `classes` can number names.
    """
    kept = {name: table[name] for name in ("id", "label", "label_id") if name in table.column_names}
    carried = table.drop_columns([name for name in ("path", *kept) if name in table.column_names])
    if "label" in kept:
        kept["label"], kept["label_id"], names = _numbered(table, names, classes, is_part, listing.source)
        listing = replace(listing, classes=names)
    elif is_part and classes is None:  # the labels, if any, are those of folders
        kept.setdefault("label_id", pa.nulls(len(table), pa.int64()))
    if is_part:
        kept.setdefault("id", pa.nulls(len(table), pa.int64()))
    ours = listing.columns
    ours = pa.Table.from_arrays([kept.get(name, ours[name]) for name in ours.column_names], ours.column_names)
    carried = carried.replace_schema_metadata() if carried.num_columns else None
    return replace(listing, columns=ours, carried=carried)


def _respelt(label: pa.ChunkedArray, as_numbers: bool = False) -> tuple[pa.ChunkedArray, list[str]]:
    """Give the labels in NFC, and the distinct ones. With `as_numbers`, 2.0 is 2 if all are whole."""
    distinct = label.unique().drop_null()
    present = distinct.to_pylist()
    numbers = {text: _whole(text) for text in present if text and text not in _GAPS} if as_numbers else {}
    are_whole = numbers and all(numbers.values())
    spelt = [text or None for text in (map(numbers.get, present) if are_whole else composed(present))]
    if spelt != present:
        label = pc.take(columns.strings(spelt), pc.index_in(label, distinct))
    return label, [text for text in dict.fromkeys(spelt) if text is not None]


def _whole(text: str) -> str | None:
    if WHOLE.fullmatch(text):
        return text
    return str(int(float(text))) if _FLOAT.fullmatch(text) and float(text).is_integer() else None


def _numbered(
    table: pa.Table, names: Sequence[str], classes: Sequence[str] | None, is_part: bool, shown: str
) -> Labels:
    """Give the labels of a table that has `label` as text. `names` are the classes that came with it."""
    are_names = bool(classes) and not any(map(_whole, classes or ()))  # so a number is a place among them
    as_numbers = not names and (are_names or all(map(WHOLE.fullmatch, classes or ())))
    label, present = _respelt(table["label"], as_numbers)
    are_ids = bool(present) and not names and all(map(WHOLE.fullmatch, present))
    negative = [text for text in present if text[:1] == "-" and WHOLE.fullmatch(text)]
    if (are_ids or is_part) and (negative := list(set(negative) - set(classes or ()))):
        label = pc.if_else(pc.is_in(label, columns.strings(negative)), _NO_TEXT, label)
        present = list(set(present) - set(negative))
    if classes and are_ids and are_names and all(int(text) < len(classes) for text in present):
        label, present = columns.strings(composed(classes)).take(label.cast(pa.int64())), []
    if classes is None and "label_id" in table.column_names:
        return Labels(label, table["label_id"], tuple(names or class_ids(present, None, shown)))
    if classes is None and not names and set(present) in ({"false"}, {"true"}, {*_FLAGS}):
        classes = _FLAGS  # so that true is 1 even in a shard with no false
    if classes is None and are_ids:
        count = max(map(int, present), default=-1) + 1
        names = tuple(map(str, range(count))) if count <= _MOST_NUMBERED_CLASSES else ()
        return Labels(label, label.cast(pa.int64()), tuple(names))
    if classes is None and is_part:
        ids = pc.if_else(pc.match_substring_regex(label, f"^(?:{WHOLE.pattern})$"), label, _NO_TEXT)
        return Labels(label, ids.cast(pa.int64()), ())
    if classes is None and names:
        classes = list(dict.fromkeys([*names, *sorted(present)]))
    ids = class_ids(present, classes, shown)
    return Labels(label, pc.index_in(label, columns.strings(list(ids))).cast(pa.int64()), tuple(ids))
