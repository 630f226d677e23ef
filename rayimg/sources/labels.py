"""Labels from folder names, and the ids of labels."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from unicodedata import normalize

from rayimg.errors import Error, warn
from rayimg.sources import names
from rayimg.sources.resolve import Found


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
    return "/".join(folders[:levels] if levels > 0 else folders[levels:]) or None


def _as_folder(folder: str) -> str:
    return folder.rstrip("/") + "/"


def warn_of_shared_label(homes: Mapping[str, Collection[object]], source: str) -> None:
    """`homes` has each class's folders. In CLASS/images/*, the last folder is not the class."""
    for label, folders in homes.items():
        if len(folders) > 1 and (len(homes) == 1 or label.lower() == "images"):
            warn(
                f"{source} has several folders named {label!r}, whose files all get that one label. If the "
                "classes are the folders above, pass label_levels=1 (the outermost) or -2 (the last two); "
                "for no labels, label_levels=0."
            )
            return


def class_ids(labels: Iterable[str], classes: Sequence[str] | None, source: str) -> dict[str, int]:
    """Each class with its id, in that order."""
    found = sorted(set(labels))
    ids = {name: index for index, name in enumerate(found if classes is None else classes)}
    if unknown := [label for label in found if label not in ids]:
        shown = ", ".join(map(repr, unknown[:5])) + ", …" * (len(unknown) > 5)
        raise Error(
            f"{source} has labels that are not in `classes`: {shown}. Add them, or leave those files out."
        )
    spellings: dict[str, str] = {}
    for label in found:
        if (other := spellings.setdefault(normalize("NFC", label), label)) != label:
            warn(
                f"{source} has two labels that look the same, {other!a} and {label!a}: a Mac and a PC store "
                "accents differently. They are two classes. Rename one to make them the same."
            )
    return ids
