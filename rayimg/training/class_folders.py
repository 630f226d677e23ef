"""Refusing an empty folder beside class folders. It would get no id, and so shift those of later classes."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from unicodedata import normalize

import numpy as np

from rayimg.errors import Error
from rayimg.job import Job
from rayimg.sources import names
from rayimg.table import columns

_MANY_NAMES = 1000
_LITTER = ("thumbs.db", "desktop.ini")


def refuse_empty_classes(source: object, job: Job) -> None:
    options, given = job.options, source if isinstance(source, list | tuple) else [source]
    is_labelled_otherwise = options.path_is_list or "cls" in options.sidecars
    if options.classes is not None or is_labelled_otherwise or not job.samples.classes:
        return
    if len(given) >= max(_MANY_NAMES, len(job.samples)):  # a list of files, which is not worth a look at each
        return
    root = options.root and names.absolute(options.root, None)
    wholes = [names.absolute(os.fsdecode(one), root) for one in given if isinstance(one, str | os.PathLike)]
    patterns = [Path(name).parts for name in wholes if not names.is_url(name) and not os.path.isfile(name)]
    if not patterns:
        return
    classes = set(_class_folders(job))
    for parent in sorted({folder.parent for folder in classes}):
        with suppress(OSError):
            for folder in sorted(set(parent.iterdir()) - classes):
                if _is_empty(folder) and any(_covers(parts, folder) for parts in patterns):
                    raise Error(
                        f"{folder} is empty, so it is no class, and the classes after it get other ids than "
                        "where it has pictures. Fill or remove it, or name the classes with `classes`."
                    )


def _class_folders(job: Job) -> Iterator[Path]:
    """Give the folder that the first picture of each class has its label from."""
    listed = job.samples.columns
    codes = columns.joined(listed["label"]).dictionary_encode("encode").indices
    firsts = listed.take(columns.numbers(np.unique(np.from_dlpack(codes), return_index=True)[1]))
    for path, label in zip(firsts["path"].to_pylist(), firsts["label"].to_pylist(), strict=True):
        if path and label and "://" not in path:
            name = label.rpartition("/")[2]
            yield from [one for one in Path(path).parents if normalize("NFC", one.name) == name][:1]


def _covers(parts: tuple[str, ...], folder: Path) -> bool:
    """Say whether a source, which is a folder or a pattern, takes what `folder` holds."""
    pairs = zip(parts, folder.parts, strict=False)
    return all(part == name or Path(name).match(part.replace("**", "*")) for part, name in pairs)


def _is_empty(folder: Path) -> bool:
    if names.is_hidden(folder.name) or not folder.is_dir():
        return False
    others = (one for one in folder.iterdir() if not names.is_hidden(one.name))
    return all(one.name.lower() in _LITTER or (not one.is_symlink() and _is_empty(one)) for one in others)
