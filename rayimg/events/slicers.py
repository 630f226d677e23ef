"""A slicer plans windows over all of a recording's streams at once, then cuts one at a time."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rayimg.checks import set_fields, whole_number
from rayimg.errors import Error
from rayimg.events.streams import (
    MemoryTrack,
    Track,
    find,
    is_sorted,
    is_stream,
    is_track,
    replace,
    with_window,
)

MOST_SLICES = 20_000_000  # of one recording; more than this is a mistake in units
BY_TIME = -1  # in a plan, in place of the rows of events


def whole(name: str, value: Any, least: float = 1) -> int:
    """Check a whole number, which may be spelled as a float: Tonic's users write 1e6."""
    is_round = isinstance(value, float | np.floating) and float(value).is_integer()
    return whole_number(name, int(value) if is_round else value, least)


def check_overlap(overlap: Any, name: str, length: int) -> int:
    """Check an overlap. A negative one leaves gaps between the windows."""
    overlap = whole("overlap", overlap, -math.inf)
    if overlap >= length:
        raise Error(f"overlap={overlap:,} must be smaller than {name}={length:,}, or no window would advance")
    return overlap


def count_to_cover(extent: int, length: int, stride: int) -> int:
    """Count the windows up to one that reaches `extent`, without any that starts there or later."""
    return min(max(0, -((length - extent) // stride)) + 1, -(-extent // stride))


class Slicer(ABC):
    """A plan has a row a slice: start time, end time, and the first and end row of events, or `BY_TIME`."""

    @abstractmethod
    def _plan(self, tracks: list[Track]) -> np.ndarray: ...

    def get_slice_metadata(self, data: Any, targets: Any) -> list[tuple[int, ...]]:
        """Plan the slices, for `slice_with_metadata`."""
        tracks = replace((data, targets), is_stream, MemoryTrack)
        if not all(is_sorted(np.asarray(track.times)) for track in find(tracks, is_track)):
            raise Error(
                "the timestamps step backwards; sort each stream by time, or use SlicedDataset, which does"
            )
        return [tuple(row) for row in plan(self, tracks).tolist()]

    def slice_with_metadata(self, data: Any, targets: Any, metadata: Sequence[Any]) -> tuple[list[Any], Any]:
        """Cut the data of each slice. The targets are cut too if they are timed."""
        tracks = replace((data, targets), is_stream, MemoryTrack)
        slices = [cut(tracks, row) for row in metadata]
        are_timed = find(targets, is_stream)
        return [part for part, _ in slices], [target for _, target in slices] if are_timed else targets

    def slice(self, data: Any, targets: Any) -> tuple[list[Any], Any]:
        """Plan the slices and cut them."""
        return self.slice_with_metadata(data, targets, self.get_slice_metadata(data, targets))


def is_ours(slicer: Any) -> bool:
    """Say whether `plan` and `cut` match the slicer's own two methods, which a subclass may change."""
    methods = ("get_slice_metadata", "slice_with_metadata")
    return isinstance(slicer, Slicer) and all(
        getattr(type(slicer), name) is getattr(Slicer, name) for name in methods
    )


def plan(slicer: Slicer, recording: Any) -> np.ndarray:
    """Plan the slices of `recording`, which is any nest in which tracks stand for the streams."""
    tracks = find(recording, is_track)
    if not tracks:
        raise Error(
            "there is nothing to slice; the data must hold events (a structured array with a field 't') "
            "or dicts with 'ts'"
        )
    return slicer._plan(tracks)


def cut(recording: Any, row: Sequence[int]) -> Any:
    start, end, first_event, end_event = map(int, row)
    counted = None if first_event == BY_TIME else _events_among(find(recording, is_track))

    def cut_track(track: Track) -> Any:
        if track is counted:
            return track.rows(first_event, end_event)
        part = track.between(start, end)
        return with_window(part, (start, end)) if track.is_events else part

    return replace(recording, is_track, cut_track)


@dataclass(frozen=True)
class SliceByTime(Slicer):
    """Cuts windows of `time_window` microseconds from the first sample on, which share `overlap`.

    A last window that the recording does not fill is kept only with `include_incomplete`, or if it is the
    only one. A negative `overlap` leaves gaps.

    >>> slicer = rayimg.events.SliceByTime(200_000, include_incomplete=True)
    >>> len(rayimg.events.SlicedDataset(["walk"], slicer))  # a recording of one second
    5
    """

    time_window: int
    overlap: int = 0
    include_incomplete: bool = False

    def __post_init__(self) -> None:
        window = whole("time_window", self.time_window)
        set_fields(self, time_window=window, overlap=check_overlap(self.overlap, "time_window", window))

    def _plan(self, tracks: list[Track]) -> np.ndarray:
        if (span := _span(tracks)) is None:
            return _rows([], [])
        (first, last), stride = span, self.time_window - self.overlap
        if self.include_incomplete:
            count = count_to_cover(last - first + 1, self.time_window, stride)
        else:
            count = max(1, (last - first - self.time_window) // stride + 1)
        if count > MOST_SLICES:
            raise Error(
                f"{self} would cut its {(last - first) / 1e6:,.0f} s into {count:,} slices, more than "
                f"{MOST_SLICES:,}; check that times are microseconds, and that its streams share one clock"
            )
        starts = first + stride * np.arange(count)
        return _rows(starts, starts + self.time_window)


@dataclass(frozen=True)
class SliceByEventCount(Slicer):
    """Cuts slices of `event_count` events, each sharing `overlap` events with the next.

    The other streams are cut from the time of a slice's first event to that of the event after its last.
    The first slice also takes what came before any event, and one that ends the events what came after.

    >>> (events, imu, images), poses = rayimg.events.SlicedDataset(
    ...     ["walk"], rayimg.events.SliceByEventCount(5_000)
    ... )[0]
    >>> len(events)
    5000
    """

    event_count: int
    overlap: int = 0
    include_incomplete: bool = False

    def __post_init__(self) -> None:
        count = whole("event_count", self.event_count)
        set_fields(self, event_count=count, overlap=check_overlap(self.overlap, "event_count", count))

    def _plan(self, tracks: list[Track]) -> np.ndarray:
        events, stride = _events_among(tracks), self.event_count - self.overlap
        if (span := _span(tracks)) is None:
            return _rows([], [])
        if not events.count:
            return _rows([span[0]], [span[1] + 1], 0, 0)
        if self.include_incomplete:
            count = count_to_cover(events.count, self.event_count, stride)
        else:
            count = max(1, (events.count - self.event_count) // stride + 1)
        if count > MOST_SLICES:
            raise Error(f"{self} would give {count:,} slices, more than {MOST_SLICES:,}; take longer strides")
        firsts = stride * np.arange(count)
        ends = np.minimum(firsts + self.event_count, events.count)
        times = events.times_at(np.concatenate([firsts, np.minimum(ends, events.count - 1)]))
        start_times, end_times = times[:count], np.where(ends < events.count, times[count:], span[1] + 1)
        start_times[0] = span[0]
        return _rows(start_times, end_times, firsts, ends)


@dataclass(frozen=True, repr=False)
class SliceAtTimePoints(Slicer):
    """Cuts a slice from each time in `start_tw` up to its match in `end_tw`, on the recording's clock.

    >>> slicer = rayimg.events.SliceAtTimePoints([0, 500_000], [100_000, 900_000])
    >>> len(rayimg.events.SlicedDataset(["walk"], slicer))
    2
    """

    start_tw: Sequence[int] | np.ndarray
    end_tw: Sequence[int] | np.ndarray

    def __post_init__(self) -> None:
        if np.ndim(self.start_tw) != 1 or np.shape(self.start_tw) != np.shape(self.end_tw):
            raise Error("start_tw and end_tw must be lists of times, of one length")
        starts = tuple(whole("each time in start_tw", time, -math.inf) for time in self.start_tw)
        ends = tuple(whole("each time in end_tw", time, -math.inf) for time in self.end_tw)
        for start, end in zip(starts, ends, strict=True):
            if end < start:
                raise Error(f"the window from {start:,} to {end:,} ends before it starts; swap the two")
        set_fields(self, start_tw=starts, end_tw=ends)

    def __repr__(self) -> str:
        return f"<SliceAtTimePoints of {len(self.start_tw):,} windows>"

    def _plan(self, tracks: list[Track]) -> np.ndarray:
        return _rows(self.start_tw, self.end_tw)


def _span(tracks: list[Track]) -> tuple[int, int] | None:
    spans = [track.span() for track in tracks if track.count]
    return (min(first for first, _ in spans), max(last for _, last in spans)) if spans else None


def _events_among(tracks: list[Track]) -> Track:
    for track in tracks:
        if track.is_events:
            return track
    raise Error("there are no events to count; slice by time instead")


def _rows(starts: Any, ends: Any, first_events: Any = BY_TIME, end_events: Any = BY_TIME) -> np.ndarray:
    rows = np.empty((len(starts), 4), np.int64)
    rows[:, 0], rows[:, 1], rows[:, 2], rows[:, 3] = starts, ends, first_events, end_events
    return rows
