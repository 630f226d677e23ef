"""`SlicedDataset` gives the slices of many recordings."""

from __future__ import annotations

import operator
import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from rayimg.errors import Error, warn
from rayimg.events import codec, slicers
from rayimg.events.fingerprint import Fingerprint
from rayimg.events.folders import Labelled, find_recordings
from rayimg.events.holders import FileHolder, Holder, Items, Workspace, hold_item
from rayimg.events.recording_file import RecordingFile, SensorSize
from rayimg.events.streams import replace
from rayimg.progress import progress_bar
from rayimg.threads import Pool, usable_cpus

_MOST_CONVERSIONS = 4  # at once, which bounds their memory


def check_transform(transform: Any) -> None:
    if transform is not None and not callable(transform):
        raise Error(f"transform must be a function or None, not {type(transform).__name__}")


def check_index(index: Any, length: int) -> int:
    place = operator.index(index)
    if not -length <= place < length:
        raise IndexError(f"index {place} is out of range for {length:,} items")
    return place % length


@dataclass(frozen=True)
class Planned:
    """Holds one recording, and where its slices lie."""

    holder: Holder
    slicer: Any
    plan: Any

    def __len__(self) -> int:
        return len(self.plan)

    def cut(self, index: int) -> tuple[Any, Any]:
        if slicers.is_ours(self.slicer):
            return self.holder.use(lambda tracks: slicers.cut(tracks, self.plan[index]))
        data, target = _whole_for(self.slicer, self.holder)
        parts, targets = self.slicer.slice_with_metadata(data, target, [self.plan[index]])
        # Some slicers give a list with one entry a slice, and some the only slice itself.
        cut = _unlisted(parts), target if targets is target else _unlisted(targets)
        return replace(cut, _is_mapped, lambda part: part.copy())  # so that it outlives the file


def _is_mapped(value: Any) -> bool:
    while isinstance(value, np.ndarray) and not isinstance(value, np.memmap):
        value = value.base
    return isinstance(value, np.memmap)


def _unlisted(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _whole_for(slicer: Any, holder: Holder) -> tuple[Any, Any]:
    data, target = holder.whole()
    takes_only_events = type(slicer).__module__ == "tonic.slicers"
    return data[0] if takes_only_events and isinstance(holder, FileHolder) else data, target


class SlicedDataset:
    """`sliced[i]` is `(data, target)` for one slice; for a path, `((events, imu, images), poses)`.

    `recordings` is a list of paths, or any indexable of `(data, target)`. `slicer` is one of ours, or has
    Tonic's `get_slice_metadata` and `slice_with_metadata`. `transform` is applied to the data. Each recording
    is converted once, into `metadata_path` or a temporary folder, so that a slice reads only its own part.

    With `label_levels`, the paths may be folders or globs of recordings, the target is the id of the label
    that the folders give, and `.classes` names the ids. The other options are those of `events.open`.

    >>> slicer = rayimg.events.SliceByTime(200_000)
    >>> sliced = rayimg.events.SlicedDataset(["walk"], slicer, metadata_path="metadata")
    >>> (events, imu, images), poses = sliced[2]
    >>> int(imu["ts"][0])
    400000
    """

    # An instance sets these only when it has labels, since its attributes are part of a cache's key.
    classes: Sequence[str] = ()
    _label_ids: Sequence[int] | None = None

    def __init__(
        self,
        recordings: Any,
        slicer: Any,
        transform: Callable[[Any], Any] | None = None,
        metadata_path: str | os.PathLike[str] | None = None,
        *,
        label_levels: int | None = None,
        classes: Sequence[str] | None = None,
        sensor_size: SensorSize | None = None,
        topics: Mapping[str, str | int | None] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(slicer, type) or not all(
            hasattr(slicer, name) for name in ("get_slice_metadata", "slice_with_metadata")
        ):
            raise Error(
                "slicer must be an object with get_slice_metadata and slice_with_metadata, "
                f"such as events.SliceByTime(200_000), not {slicer!r}"
            )
        check_transform(transform)
        self.transform = transform
        self._slicer = Fingerprint(slicer, is_run=True)
        workspace = Workspace(metadata_path)
        paths = as_paths(recordings)
        if found := labelled(paths, label_levels, classes, storage_options):
            paths, self.classes, self._label_ids = found.paths, found.classes, found.ids
        if paths is not None:
            files = [RecordingFile.checked(path, sensor_size, topics, storage_options) for path in paths]
            holders = _hold_files(files, workspace)
        else:
            holders = _hold_items(Items(recordings), workspace, may_sort=slicers.is_ours(slicer))
        self._recordings: list[Planned] = []
        with progress_bar(None, len(paths or recordings), "recordings") as advance:
            for holder in holders:
                for note in holder.notes:
                    warn(note)
                self._recordings.append(Planned(holder, slicer, self._plan(holder, slicer, workspace)))
                advance(1)
        self._starts = [0, *accumulate(map(len, self._recordings))]

    @property
    def sensor_size(self) -> SensorSize | None:
        """Give the smallest (W, H, 2) that holds every recording; None unless they were given as paths."""
        holders = [planned.holder for planned in self._recordings]
        sizes = [holder.sensor_size for holder in holders if isinstance(holder, FileHolder)]
        return (max(size[0] for size in sizes), max(size[1] for size in sizes), 2) if sizes else None

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        index = check_index(index, len(self))
        number = bisect_right(self._starts, index) - 1
        data, target = self._recordings[number].cut(index - self._starts[number])
        if self.transform is not None:
            data = self.transform(data)
        if self._label_ids is None:
            return data, target
        return data if self.transform is None else _collatable(data), self._label_ids[number]

    def __repr__(self) -> str:
        return f"<SlicedDataset of {len(self):,} slices from {len(self._recordings):,} recordings>"

    def _settings(self) -> Any:
        """Give what decides the items, for a cache's key. A subclass's own attributes count too."""
        others = {name: value for name, value in vars(self).items() if name != "_recordings"}
        return [planned.holder.digest for planned in self._recordings], others

    def _plan(self, holder: Holder, slicer: Any, workspace: Workspace) -> Any:
        if not workspace.is_kept or self._slicer.unseen:
            return _make_plan(holder, slicer)
        key = Fingerprint((holder.digest, self._slicer.hex)).hex
        path = workspace.file(f"{key}.plan")
        with suppress(codec.Damaged):
            match codec.read_file(path):
                case [str(found), plan] if found == key:
                    return plan
        plan = _make_plan(holder, slicer)
        with suppress(codec.Unstorable), codec.written_atomically(path, "metadata_path") as file:
            file.write(codec.encode((key, plan)))  # a plan of the slicer's own objects is made anew each time
        return plan


def _collatable(data: Any) -> Any:
    """Put {} for each stream that was never recorded, since PyTorch's collate refuses None."""
    is_triple = type(data) is tuple and len(data) == 3
    return tuple({} if part is None else part for part in data) if is_triple else data


def labelled(
    paths: list[Any] | None,
    label_levels: int | None,
    classes: Sequence[str] | None,
    storage_options: Mapping[str, Any] | None,
) -> Labelled | None:
    if label_levels is None:
        if classes is not None:
            raise Error("classes needs label_levels, such as -1 for the folder that holds each recording")
        return None
    if paths is None:
        raise Error("label_levels is for paths; the items of a dataset have their own targets")
    return find_recordings(paths, label_levels, classes, storage_options)


def _make_plan(holder: Holder, slicer: Any) -> Any:
    if not slicers.is_ours(slicer):
        return list(slicer.get_slice_metadata(*_whole_for(slicer, holder)))

    def plan(tracks: Any) -> Any:
        try:
            return slicers.plan(slicer, tracks)
        except Error as error:
            raise Error(f"{holder.name}: {error}") from None

    return holder.use(plan)


def as_paths(recordings: Any) -> list[Any] | None:
    if isinstance(recordings, str | os.PathLike):
        return [recordings]
    if not hasattr(recordings, "__len__") or not hasattr(recordings, "__getitem__"):
        raise Error(
            "recordings must be a list of paths or an indexable of (data, target), "
            f"not {type(recordings).__name__}"
        )
    if not len(recordings):
        raise Error("there are no recordings; give at least one")
    is_listing = isinstance(recordings, list | tuple) or hasattr(recordings, "tolist")
    return list(recordings) if is_listing and isinstance(next(iter(recordings)), str | os.PathLike) else None


def _hold_files(files: list[RecordingFile], workspace: Workspace) -> Iterator[Holder]:
    workspace.file("")  # made before the threads race to
    if len(files) == 1:  # in this thread, where Ctrl-C stops it at once
        yield FileHolder(files[0], workspace)
        return
    with Pool(min(usable_cpus(), _MOST_CONVERSIONS)) as pool:
        yield from pool.map(partial(FileHolder, workspace=workspace), files)


def _hold_items(items: Items, workspace: Workspace, may_sort: bool) -> Iterator[Holder]:
    for index in range(len(items.dataset)):
        yield hold_item(items, index, workspace, may_sort)
    items.forget()
