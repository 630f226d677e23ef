"""Holders: each keeps one recording ready to be sliced, converting it once where that pays."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any, BinaryIO, TypeVar
from urllib.parse import urlsplit

import numpy as np

from rayimg.errors import Error, MachineError, log
from rayimg.events import codec, store
from rayimg.events.codec import Damaged
from rayimg.events.fingerprint import Fingerprint
from rayimg.events.recording import Recording
from rayimg.events.recording_file import RecordingFile, Survey, unsorted_note
from rayimg.events.spool import Spool
from rayimg.events.store import StoredTrack
from rayimg.events.streams import (
    EVENT,
    STREAMS,
    MemoryTrack,
    find,
    is_sorted,
    is_stream,
    is_track,
    make_records,
    replace,
)

Result = TypeVar("Result")

_MOST_BYTES_HELD = 1 << 20  # of an item's parts that are not streams, such as its target


class Workspace:
    """The folder of converted recordings and plans: the user's, or one that goes when this object does."""

    def __init__(self, metadata_path: Any) -> None:
        self.is_kept = metadata_path is not None
        self._folder = codec.local_folder("metadata_path", metadata_path) if self.is_kept else None

    def __deepcopy__(self, memo: Any) -> Workspace:
        return self  # a copy of a dataset must keep the folder alive too

    def file(self, name: str) -> str:
        if self._folder is None:
            self._folder = tempfile.mkdtemp(prefix="rayimg-events-")
            weakref.finalize(self, _remove, self._folder, os.getpid())
        return os.path.join(self._folder, name)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # not in a forked worker, whose parent still reads it
        shutil.rmtree(folder, ignore_errors=True)


class Holder(ABC):
    name: str  # for messages
    digest: str  # stands for the content
    notes: list[str]  # warnings, which the caller gives from its own thread

    @abstractmethod
    def use(self, work: Callable[[Any], Result]) -> Result:
        """Call `work` with (data, target), in which tracks stand for the streams."""

    @abstractmethod
    def whole(self) -> tuple[Any, Any]:
        """Give (data, target) as arrays, for a slicer that is not ours."""


class Converted(Holder):
    """A recording in a store, which is made again whenever it turns out to be missing or damaged."""

    _path: str
    _tracks: Any
    _stored_digest: str

    @abstractmethod
    def _convert(self, file: BinaryIO) -> dict[str, Any]:
        """Write the store and give its index."""

    def use(self, work: Callable[[Any], Result]) -> Result:
        with suppress(Damaged):
            return work(self._tracks)
        log.info("%s: converting it again, since %s is missing or damaged", self.name, self._path)
        self._restore()
        try:
            return work(self._tracks)
        except Damaged:
            raise Error(
                f"{self._path}: it does not read back as written; use another metadata_path"
            ) from None

    def whole(self) -> tuple[Any, Any]:
        return self.use(lambda tracks: replace(tracks, is_track, StoredTrack.whole))

    def _restore(self) -> None:
        with codec.written_atomically(self._path, "metadata_path") as file:
            try:
                digest = self._convert(file)["digest"]
            except MachineError:
                raise
            except Error as error:
                raise Error(
                    f"{error}. Its converted copy is missing or damaged on this machine; on a cluster, "
                    "put the recordings or metadata_path where every node can read them"
                ) from None
            if digest != self._stored_digest:  # raising here discards the new conversion
                raise Error(f"{self.name}: it changed after it was sliced; create the dataset again")

    def _open_store(self, stamp: str) -> dict[str, Any]:
        self._stamp = stamp
        index: dict[str, Any] = {}
        with suppress(Damaged):
            index = store.read_index(self._path)
        if index.get("stamp") != stamp:
            with codec.written_atomically(self._path, "metadata_path") as file:
                index = self._convert(file)
        self._stored_digest = index["digest"]
        return index


class FileHolder(Converted):
    def __init__(self, file: RecordingFile, workspace: Workspace) -> None:
        self.name, self.notes = file.name, []
        self._file = file
        self._workspace = workspace  # a temporary one must outlive this
        query = urlsplit(file.path).query if "://" in file.path else ""  # it may be what names the file
        slot = Fingerprint((file.name, query, file.sensor_size, file.topics)).hex
        self._path = workspace.file(f"{slot}.recording")
        index = self._open_store(Fingerprint(repr(file.version())).hex)
        self.digest, self.sensor_size = index["digest"], index["sensor_size"]
        tracks = {name: StoredTrack(self._path, **entry) for name, entry in index["streams"].items()}
        events, imu, images, poses = map(tracks.get, STREAMS)
        self._tracks = (events, imu, images), poses

    def _convert(self, file: BinaryIO) -> dict[str, Any]:
        survey, spools, streams = Survey(), {}, {}
        with ExitStack() as stack:
            for name, records in stack.enter_context(closing(self._file.chunks(survey))):
                if name not in spools:
                    spools[name] = Spool(os.path.dirname(self._path), "t" if name == "events" else "ts")
                    stack.callback(spools[name].close)
                spools[name].add(records)
            if "events" not in spools:
                streams["events"] = store.write_stream(file, [np.empty(0, EVENT)], None)
            for name, spool in spools.items():
                columns = None if name == "events" else survey.columns(name)
                streams[name] = store.write_stream(file, _from_zero(spool.in_order(), survey.t0), columns)
                if not spool.was_sorted:
                    survey.notes.append(unsorted_note(self.name, name))
        self.notes = survey.notes
        return store.write_index(file, streams, stamp=self._stamp, sensor_size=survey.sensor_size)


def _from_zero(chunks: Iterable[Any], t0: int | None) -> Iterator[np.ndarray]:
    for records in chunks:
        records[records.dtype.names[0]] -= t0
        yield records


class Items:
    """The user's dataset, remembering the last item, since slices often come in order."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.is_in_memory = isinstance(dataset, list | tuple)
        self._last: tuple[int, Any] = (-1, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Items, (self.dataset,)

    def forget(self) -> None:
        self._last = (-1, None)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        last_index, item = self._last
        if last_index != index:
            item = self.dataset[index]
            if isinstance(item, Recording):
                item = (item.events, item.imu, item.images), item.poses
            if not isinstance(item, tuple | list) or len(item) != 2:
                raise Error(
                    f"recordings[{index}] is a {type(item).__name__}, not a pair; "
                    "give a list of paths, or an indexable of (data, target)"
                )
            self._last = index, item
        return item[0], item[1]


class LiveHolder(Holder):
    """An item that is fetched from its dataset when it is needed."""

    def __init__(self, items: Items, index: int, digest: str) -> None:
        self.name, self.digest, self.notes = f"recordings[{index}]", digest, []
        self._items, self._index = items, index

    def use(self, work: Callable[[Any], Result]) -> Result:
        return work(replace(self.whole(), is_stream, MemoryTrack))

    def whole(self) -> tuple[Any, Any]:
        return self._items[self._index]


class ItemHolder(Converted):
    """An item whose streams are in a store. Its other parts stay in memory."""

    def __init__(self, items: Items, index: int, digest: str, workspace: Workspace) -> None:
        self.name, self.digest, self.notes = f"recordings[{index}]", digest, []
        self._items, self._index, self._workspace = items, index, workspace
        self._path = workspace.file(f"{digest}.recording")
        entries = iter(self._open_store(digest)["streams"].values())

        def stored(stream: Any) -> StoredTrack:
            return StoredTrack(self._path, **next(entries), constants=_constants(MemoryTrack(stream)))

        self._tracks = replace(items[index], is_stream, stored)

    def _convert(self, file: BinaryIO) -> dict[str, Any]:
        streams = {}
        for number, stream in enumerate(find(self._items[self._index], is_stream)):
            track = MemoryTrack(stream)
            columns = None if track.is_events else _columns(track)
            records = np.asarray(stream) if columns is None else make_records(**columns)
            if not is_sorted(track.times):
                self.notes.append(unsorted_note(self.name, "events" if track.is_events else "samples"))
                records = records.take(np.argsort(track.times, kind="stable"))
            streams[str(number)] = store.write_stream(file, [records], list(columns) if columns else None)
        return store.write_index(file, streams, stamp=self._stamp)


def _columns(track: MemoryTrack) -> dict[str, Any]:
    return {name: value for name, value in track.stream.items() if name == "ts" or track.is_column(value)}


def _is_storable(track: MemoryTrack) -> bool:
    columns = {"t": track.stream} if track.is_events else _columns(track)
    return all(
        isinstance(name, str) and name and isinstance(column, np.ndarray) and not column.dtype.hasobject
        for name, column in columns.items()
    )


def _constants(track: MemoryTrack) -> dict[str, Any]:
    if track.is_events:
        return {}
    columns = _columns(track)
    return {name: value for name, value in track.stream.items() if name not in columns}


def hold_item(items: Items, index: int, workspace: Workspace, may_sort: bool) -> Holder:
    """Read the item once, and name it by its content: nothing else tells whether it has changed."""
    item = items[index]
    digest = Fingerprint(item).hex
    tracks = [MemoryTrack(stream) for stream in find(item, is_stream)]
    is_storable = bool(tracks) and all(map(_is_storable, tracks))
    if not all(is_sorted(np.asarray(track.times)) for track in tracks):
        if not may_sort:  # another slicer is owed the data as it is
            return LiveHolder(items, index, digest)
        if not is_storable or any(np.isnan(track.times).any() for track in tracks):
            raise Error(f"recordings[{index}]: its timestamps step backwards; sort each stream by time")
        return ItemHolder(items, index, digest, workspace)
    rest = replace(item, is_stream, lambda stream: _constants(MemoryTrack(stream)))
    rest_bytes = sum(part.nbytes for part in find(rest, lambda part: hasattr(part, "nbytes")))
    if is_storable and not items.is_in_memory and rest_bytes <= _MOST_BYTES_HELD:
        return ItemHolder(items, index, digest, workspace)
    return LiveHolder(items, index, digest)
