"""Stems: a picture's name without its suffix, by which lists such as VOC's name it and masks match."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from rayimg.errors import Error
from rayimg.formats import registry
from rayimg.sources import names
from rayimg.sources.archives import repeats
from rayimg.sources.storage.storage import Storage

ROW_NAME = "rayimg.name"  # a listed column: what stands for the path and stem of a row of several files


def without_suffix(path: str) -> str:
    stem, count = registry.image_suffix().subn("", path)
    return stem if count else os.path.splitext(path)[0]


def unpacked(path: str) -> str:
    """A path as it would be if its archive were a folder, and a URL without its query."""
    member, archive = names.split_member(path) or ("", path)
    if member:  # the second picture of a name pairs with the second mask of that name
        scene = re.search(r"(?:#scene=\d+)?$", archive)
        assert scene
        archive, number = repeats.split_number(archive[: scene.start()])
        member += scene[0]
        member = re.sub(r"(?=\.[^/]*$)", f"#{number}", member, count=1) if number > 1 else member
    plain = names.public(names.plain_name(archive)).replace(os.sep, "/")
    return f"{names.folder_name(plain)}/{member}" if member or names.is_archive(plain) else plain


def by_stem(files: Iterable[str]) -> dict[str, list[str]]:
    """Group the names of pictures by what precedes their suffixes."""
    found, suffix = defaultdict(list), registry.image_suffix()
    for name in files:
        if match := suffix.search(name):
            found[name[: match.start()]].append(name)
    return dict(found)


def ambiguity(matches: list[str]) -> str:
    return f"{' and '.join(matches[:4])} have this stem; keep one, or list it with its suffix"


class Stems:
    """It looks into each folder once."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._folders: dict[str, dict[str, list[str]]] = {}

    def matches(self, location: str) -> list[str]:
        """Give the names of the pictures that `location` may mean. A file of that very name means itself."""
        folder, _, stem = location.rpartition("/")
        if folder not in self._folders:
            files: list[str] = []
            with suppress(Error, OSError, ValueError):
                if not names.is_url(folder):
                    files = sorted(os.listdir(folder or "/"))
                elif self._storage.lacks([location])[0]:  # a bucket of files with no suffix is not listed
                    files = [name for name, _, _ in self._storage.list(folder + "/", 1)]
            taken = set(files)
            self._folders[folder] = {stem: own for stem, own in by_stem(files).items() if stem not in taken}
        return self._folders[folder].get(stem, [])
