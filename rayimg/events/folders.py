"""Finding the recordings in folders and globs, labelled by folders as pictures are."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rayimg.errors import Error, as_bad_file, redact, warn
from rayimg.events.recording_file import RecordingFile
from rayimg.formats import registry
from rayimg.job import parse
from rayimg.sources import names
from rayimg.sources.archives.index import Indexer
from rayimg.sources.entries import Entry, entry_at
from rayimg.sources.listing.labels import class_ids, folder_label
from rayimg.sources.listing.resolve import Found, Resolver
from rayimg.sources.listing.walk import Group, Walker
from rayimg.sources.storage.storage import Storage

_BINARY = (".aedat4", ".bag", ".dat", ".raw", ".zip")
_TEXT = (".txt", ".csv", ".tsv")
_EVENT_LINE = re.compile(rb'(?:^|[\r\n])[ \t]*(?:"?[-+.\d][-+.\deE]*"?[ \t,;]+){3}"?[-+.\d]')
_USUAL_EXTRA = re.compile(r"(?i:readme|licen[cs]e)")


@dataclass(frozen=True)
class Labelled:
    paths: list[str]
    labels: list[str | None]
    ids: list[int]  # -1 for no label
    classes: list[str]


class _File(NamedTuple):
    folders: tuple[str, ...]
    location: str

    @property
    def name(self) -> str:
        return names.plain_name(self.location).replace("\\", "/").rpartition("/")[2]


class _ZipsAsFiles(Walker):
    """A ZIP is one recording, not a folder of them."""

    def archive(self, location: str, folders: tuple[str, ...] = ()) -> Iterator[Group]:
        yield Group(folders[:-1], [location])


def find_recordings(
    sources: Sequence[Any],
    label_levels: int,
    classes: Sequence[str] | None,
    storage_options: Mapping[str, Any] | None,
) -> Labelled:
    options = parse({"label_levels": label_levels, "classes": classes, "storage_options": storage_options})
    storage = Storage(options.storage_options)
    walker = _ZipsAsFiles(
        storage, lambda: Indexer(storage, options.max_image_bytes, nests=False), True, False
    )
    resolver = Resolver(storage, walker, recurse=True)
    files = [RecordingFile.checked(source, None, None, storage_options) for source in sources]
    paths: list[str] = []
    labels: list[str | None] = []
    others: list[str] = []
    for file in files:
        found, before = resolver.resolve(file.path, None), len(paths)
        for home, folders, path in _recordings(found, storage, others):
            paths.append(path)
            labels.append(folder_label(home, folders, options.label_levels or 0, len(files) == 1, None))
        if len(paths) == before:
            raise Error(
                f"{file.name} holds no recordings: no folder with an events.txt, no text file of events, and "
                f"no {', '.join(_BINARY)} file; check the path"
            )
    if others:
        warn(f"files that are not recordings were left out: {len(others):,}, such as {redact(others[0])}")
    shown = files[0].name if len(files) == 1 else "The list of recordings"
    ids = class_ids(filter(None, labels), options.classes, shown)
    return Labelled(paths, labels, [ids[label] if label else -1 for label in labels], list(ids))


def _recordings(
    found: Found, storage: Storage, others: list[str]
) -> Iterator[tuple[Found, Sequence[str], str]]:
    """Each recording's path, after what labels it. Files that are passed over join `others`."""
    files = [_File(group.folders, _location(entry)) for group in found.groups for entry in group.entries]
    if found.kind == "file" or [file.location for file in files] == [found.location]:
        yield found._replace(kind="file"), (), found.location
        return
    davis = {file.folders for file in files if file.name == "events.txt"}
    for file in files:
        if file.name == "events.txt":
            folder = names.parent(file.location)
            if file.folders:
                yield found, file.folders[:-1], folder
            else:  # the source is itself one recording
                yield Found(folder, "file", ()), (), folder
        elif any(file.folders[:depth] in davis for depth in range(len(file.folders) + 1)):
            continue
        elif _is_recording(file, storage):
            yield found, file.folders, file.location
        elif not (_USUAL_EXTRA.search(file.name) or file.name.lower().endswith(registry.IMAGE_SUFFIXES)):
            others.append(file.location)


def _location(given: str | Entry) -> str:
    entry = entry_at(given) if isinstance(given, str) else given
    if entry.fault:
        raise Error(f"{redact(entry.path)}: {entry.fault}")
    return entry.location or entry.path


def _is_recording(file: _File, storage: Storage) -> bool:
    """Text may as well be a list of classes, so it must have a line of four numbers."""
    if not file.name.lower().endswith(_TEXT):
        return file.name.lower().endswith(_BINARY)
    try:
        return _EVENT_LINE.search(storage.open(file.location).head) is not None
    except (Error, OSError) as error:
        raise Error(f"{redact(file.location)}: {as_bad_file(error)}") from None
