"""Labels from folder names, and the ids of labels."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from unicodedata import normalize

import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import Error, warn
from rayimg.sources import names
from rayimg.sources.listing.resolve import Found

PICTURE_FOLDERS = ("images", "imgs")  # as in cat/images, where the folder above is the class
_LABELS = ("label", "label_id")


def folder_label(
    found: Found, folders: Sequence[str], levels: int, alone: bool, root: str | None
) -> str | None:
    """The label of a file that lies `folders` below `found`, which is the only source if `alone`."""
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
        shown = ", ".join(map(repr, unknown[:5])) + ", …" * (len(unknown) > 5)
        raise Error(
            f"{source} has labels that are not in `classes`: {shown}. Add them, or leave those files out."
        )
    return ids


def composed(labels: Iterable[str]) -> tuple[str, ...]:
    """Spell labels in NFC, since a Mac and a PC store accents differently."""
    return tuple(normalize("NFC", label) for label in labels)


def require_labels(
    listed: pa.Table, carried: pa.Table | None, classes: Sequence[str] | None, source: str
) -> None:
    """Refuse `classes` where they would number nothing, as in a flat folder of validation pictures."""
    if not classes or not len(listed) or any(listed[name].null_count < len(listed) for name in _LABELS):
        return
    for table in (listed, carried):
        if table is not None and "box_labels" in table.column_names:
            boxes = table["box_labels"]
            if not pa.types.is_nested(boxes.type) or len(pc.list_flatten(boxes)):
                return
    raise Error(
        f"`classes` was given, but no picture of {source} has a label. Put the pictures in a folder for "
        "each class, list them in a table with a `label` column, or drop `classes`."
    )
