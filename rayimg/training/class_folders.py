"""Refusing an empty folder beside class folders. It would get no id, and so shift those of later classes."""

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from lzma import LZMAError
from pathlib import Path
from unicodedata import normalize
from zipfile import BadZipFile

import numpy as np

from rayimg.core.samples import SampleTable
from rayimg.errors import BadFile, Error, check_machine, redact
from rayimg.formats.file import File
from rayimg.job import Job
from rayimg.sources import names
from rayimg.sources.archives import tar
from rayimg.sources.archives.zip_index import zip_names
from rayimg.sources.entries import entry_at
from rayimg.table import columns

_DAMAGE = (BadFile, OSError, EOFError, BadZipFile, LZMAError, zlib.error)
_MANY_NAMES = 1000
_LITTER = ("thumbs.db", "desktop.ini")


def refuse_empty_classes(source: object, job: Job) -> None:
    options, given = job.options, source if isinstance(source, list | tuple) else [source]
    is_labelled_otherwise = options.path_is_list or options.boxes or "cls" in options.sidecars
    if options.classes is not None or is_labelled_otherwise or not job.samples.classes:
        return
    if len(given) >= max(_MANY_NAMES, len(job.samples)):  # a list of files, which is not worth a look at each
        return
    root = options.root and names.absolute(options.root, None)
    wholes = [names.absolute(os.fsdecode(one), root) for one in given if isinstance(one, str | os.PathLike)]
    firsts = _first_pictures(job.samples) if wholes else []
    known = {name.rpartition("/")[2] for name in job.samples.classes}  # another split may have their pictures
    for folder in chain(
        _empty_on_disk(firsts, wholes, known), _empty_in_archives(firsts, wholes, known, job)
    ):
        raise Error(
            f"{redact(folder)} is empty, so it is no class, and the classes after it get other ids than "
            "where it has pictures. Fill or remove it, or name the classes with `classes`."
        )


def _first_pictures(samples: SampleTable) -> list[tuple[str, str]]:
    """Give the path and the label of the first picture of each class."""
    codes = columns.joined(samples.columns["label"]).dictionary_encode("encode").indices
    firsts = samples.columns.take(columns.numbers(np.unique(np.from_dlpack(codes), return_index=True)[1]))
    pairs = zip(firsts["path"].to_pylist(), firsts["label"].to_pylist(), strict=True)
    return [(path, label) for path, label in pairs if path and label]


def _class_folder(path: str, label: str) -> list[Path]:
    """Give the folder that a picture has its label from, if any."""
    name = label.rpartition("/")[2]
    return [one for one in Path(path).parents if normalize("NFC", one.name) == name][:1]


def _empty_on_disk(firsts: list[tuple[str, str]], wholes: list[str], known: set[str]) -> Iterator[str]:
    patterns = [Path(name).parts for name in wholes if not names.is_url(name) and not os.path.isfile(name)]
    classes = {one for path, label in firsts if "://" not in path for one in _class_folder(path, label)}
    for parent in sorted({folder.parent for folder in classes}) if patterns else ():
        with suppress(OSError):
            for folder in sorted(set(parent.iterdir()) - classes):
                is_other = normalize("NFC", folder.name) not in known
                if is_other and _is_empty(folder) and any(_covers(parts, folder) for parts in patterns):
                    yield str(folder)


def _empty_in_archives(
    firsts: list[tuple[str, str]], wholes: list[str], known: set[str], job: Job
) -> Iterator[str]:
    """The listing keeps no folders, so an archive that has class folders is listed once more."""
    parents: dict[tuple[str, str], set[Path]] = {}  # of the class folders, by the archive's kind and path
    for path, label in firsts:
        if (split := names.split_member(path)) and not names.split_member(split[1]):
            for folder in _class_folder(split[0], label):
                parents.setdefault((path[:3], split[1]), set()).add(folder.parent)
    if not parents:
        return
    patterns = [Path(split[0]).parts if (split := names.split_member(one)) else () for one in wholes]
    locations = {
        entry_at(names.public(one)).path: one for one in job.samples.inputs["image"].files.locations()
    }
    for (kind, archive), own in parents.items():
        try:
            empty = _empty_folders(_names_in(job.storage().open(locations.get(archive, archive)), kind))
        except _DAMAGE as error:  # it gives a bad row, so it is reported there
            check_machine(error)
            continue
        for folder in map(Path, sorted(empty)):
            is_beside = folder.parent in own and normalize("NFC", folder.name) not in known
            if is_beside and any(_covers(parts, folder) for parts in patterns):
                yield f"{kind}://{folder}::{archive}"


def _names_in(file: File, kind: str) -> Iterator[str]:
    if kind == "zip":
        yield from zip_names(file)
    elif tar.compression(file.head):
        with tar.open_tar(file) as stream:
            yield from tar.all_names(tar.stream_reader(stream))
    else:
        yield from tar.all_names(tar.file_reader(file, names.is_url(file.name)))


def _empty_folders(stored: Iterator[str]) -> set[str]:
    """Give the folders that hold only folders, hidden files and litter."""
    holders: dict[bool, set[str]] = {False: set(), True: set()}  # by whether they hold a real file
    for name in map(names.member_name, stored):
        folder, _, last = name.rpartition("/")
        holders[bool(last) and last.lower() not in _LITTER and not names.is_hidden(name)].add(folder)
    bare, filled = (
        {str(one) for folder in holders[key] for one in (folder, *Path(folder).parents)} for key in holders
    )
    return {folder for folder in bare - filled if folder and not names.is_hidden(folder)}


def _covers(parts: tuple[str, ...], folder: Path) -> bool:
    """Say whether a source, which is a folder or a pattern, takes what `folder` holds."""
    pairs = zip(parts, folder.parts, strict=False)
    return all(part == name or Path(name).match(part.replace("**", "*")) for part, name in pairs)


def _is_empty(folder: Path) -> bool:
    if names.is_hidden(folder.name) or not folder.is_dir():
        return False
    others = (one for one in folder.iterdir() if not names.is_hidden(one.name))
    return all(one.name.lower() in _LITTER or (not one.is_symlink() and _is_empty(one)) for one in others)
