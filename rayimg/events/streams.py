"""A stream holds timed samples, and slicers cut it through a track.

A user sees a stream as a structured array with a field `t` (events) or as a dict with `ts` (all else).
Readers and the store hold both as *records*: a structured array whose first field is the time.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.errors import BadFile

EVENT = np.dtype([("t", "<i8"), ("x", "<i2"), ("y", "<i2"), ("p", "i1")])
STREAMS = ("events", "imu", "images", "poses")
WIDEST_SENSOR = 1 << 15
# malloc reuses smaller blocks by itself; larger ones are mostly never touched, and best left unmapped.
_POOLED_BYTES = range(1 << 25, 1 << 28)


class WindowedEvents(np.ndarray):
    """These events remember the window they were cut by, so that equal windows give equal frames."""

    window: tuple[int, int] | None

    def __array_finalize__(self, parent: Any) -> None:
        self.window = getattr(parent, "window", None)

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return np.asarray(part) if isinstance(index, str) else part

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return with_window, (np.asarray(self), self.window)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def with_window(events: np.ndarray, window: tuple[int, int] | None) -> np.ndarray:
    windowed = events.view(WindowedEvents)
    windowed.window = window
    return windowed


def is_events(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 1 and "t" in (value.dtype.names or ())


def is_stream(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return is_events(value)
    times = value.get("ts")
    return isinstance(times, list) or getattr(times, "ndim", 0) == 1


def replace(nest: Any, wanted: Callable[[Any], bool], change: Callable[[Any], Any]) -> Any:
    """Copy nested tuples, lists and dicts, changing each wanted part."""
    if wanted(nest):
        return change(nest)
    if isinstance(nest, dict):
        return {key: replace(part, wanted, change) for key, part in nest.items()}
    if isinstance(nest, tuple | list):
        parts = [replace(part, wanted, change) for part in nest]
        if hasattr(nest, "_make"):
            return nest._make(parts)
        return tuple(parts) if isinstance(nest, tuple) else parts
    return nest


def find(nest: Any, wanted: Callable[[Any], bool]) -> list[Any]:
    found: list[Any] = []
    replace(nest, wanted, found.append)
    return found


def ticks(times: Any) -> np.ndarray:
    """Make times contiguous int64. Windows have whole edges, so flooring moves no sample across one."""
    times = np.asarray(times)
    return np.ascontiguousarray(np.floor(times) if times.dtype.kind == "f" else times, np.int64)


def is_sorted(times: np.ndarray) -> bool:
    return bool((times[1:] >= times[:-1]).all())


def join(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate records as bytes; NumPy would copy them field by field, several times slower."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in parts]).view(parts[0].dtype)


def make_records(**columns: np.ndarray) -> np.ndarray:
    dtype = [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
    records = np.empty(len(next(iter(columns.values()))), dtype)
    for name, column in columns.items():
        records[name] = column
    return records


def make_events(t: np.ndarray, x: np.ndarray, y: np.ndarray, on: np.ndarray) -> np.ndarray:
    for name, place in (("x", x), ("y", y)):
        if len(place) and (place.min() < 0 or place.max() >= WIDEST_SENSOR):
            wrong = place.min() if place.min() < 0 else place.max()
            raise BadFile(f"an event at {name}={wrong:g} is outside any sensor; mend or remove it")
    events = np.empty(len(t), EVENT)
    events["t"], events["x"], events["y"], events["p"] = t, x, y, on
    return events


def as_columns(records: np.ndarray, names: list[str], contiguous: bool = True) -> dict[str, np.ndarray]:
    return {name: records[name].copy() if contiguous else records[name] for name in names}


class Track(ABC):
    """Stands for one stream, in time order, wherever it is kept."""

    is_events: bool
    count: int

    @abstractmethod
    def times_at(self, rows: np.ndarray) -> np.ndarray:
        """Give the int64 times of these rows."""

    @abstractmethod
    def rows(self, start: int, stop: int) -> Any:
        """Give the stream's samples `start:stop`, in memory of their own."""

    @abstractmethod
    def between(self, start: int, end: int) -> Any:
        """Give the stream's samples from time `start` up to, not including, `end`, in memory of their own."""

    def span(self) -> tuple[int, int]:
        """Give the first and last time, for a track that is not empty."""
        first, last = self.times_at(np.array([0, self.count - 1])).tolist()
        return first, last


def is_track(value: Any) -> bool:
    return isinstance(value, Track)


class MemoryTrack(Track):
    """A stream that the user holds. In a dict, whatever has one entry per timestamp is cut."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.is_events = is_events(stream)
        self.times = stream["t"] if self.is_events else stream["ts"]
        self.count = len(self.times)

    def is_column(self, value: Any) -> bool:
        is_sequence = isinstance(value, list) or getattr(value, "ndim", 0) > 0
        return is_sequence and len(value) == self.count

    def times_at(self, rows: np.ndarray) -> np.ndarray:
        return ticks(np.asarray(self.times)[rows])

    def rows(self, start: int, stop: int) -> Any:
        if self.is_events:
            return np.asarray(self.stream)[start:stop].copy()
        return {
            name: _own(value[start:stop]) if name == "ts" or self.is_column(value) else value
            for name, value in self.stream.items()
        }

    def between(self, start: int, end: int) -> Any:
        # np.searchsorted would first copy the whole strided field.
        return self.rows(bisect_left(self.times, start), bisect_left(self.times, end))


def _own(part: Any) -> Any:
    return part.copy() if isinstance(part, np.ndarray) else part


def zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = prod(shape) * np.dtype(dtype).itemsize
    if size not in _POOLED_BYTES:
        return np.zeros(shape, dtype)
    data = np.frombuffer(pa.allocate_buffer(size), np.uint8)
    data.fill(0)
    return data.view(dtype).reshape(shape)
