"""Turn events into dense arrays: frames of counts, and voxel grids."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from rayimg.checks import set_fields
from rayimg.errors import Error
from rayimg.events.recording_file import SensorSize, check_sensor_size
from rayimg.events.slicers import check_overlap, count_to_cover, whole
from rayimg.events.streams import find, is_events, is_sorted, replace, ticks, zeros

MOST_BYTES = 16 << 30  # of one result; more than this is a mistake in units
_MOST_COUNTED = np.iinfo(np.int16).max


class _Rasterizer(ABC):
    sensor_size: SensorSize
    start_time: int | None
    end_time: int | None

    @abstractmethod
    def _rasterize(self, times: np.ndarray, pixels: np.ndarray, on: np.ndarray, start: int, end: int) -> Any:
        """Give the result for sorted events that all lie from `start` up to `end`."""

    def __call__(self, data: Any) -> Any:
        """Convert an array of events; or those in a slice's `(events, imu, images)`, keeping the rest."""
        if not find(data, is_events):
            raise Error(
                f"{type(self).__name__} takes events, a structured array with t, x, y and p, "
                f"not {type(data).__name__}"
            )
        return replace(data, is_events, self._convert)

    def _check_settings(self, **counts: Any) -> None:
        settings: dict[str, Any] = {name: whole(name, count) for name, count in counts.items()}
        settings["sensor_size"] = check_sensor_size(self.sensor_size, polarities=(1, 2))
        for name in ("start_time", "end_time"):
            if getattr(self, name) is not None:
                settings[name] = whole(name, getattr(self, name), -math.inf)
        set_fields(self, **settings)
        if self.start_time is not None and self.end_time is not None and self.end_time <= self.start_time:
            raise Error(f"end_time={self.end_time:,} must be later than start_time={self.start_time:,}")

    def _convert(self, events: np.ndarray) -> np.ndarray:
        if missing := {"x", "y", "p"} - set(events.dtype.names or ()):
            raise Error(f"the events have no field {min(missing)!r}; they need t, x, y and p")
        times, window = ticks(events["t"]), getattr(events, "window", None)
        events = np.asarray(events)
        if not is_sorted(times):
            order = np.argsort(times, kind="stable")
            events, times = events.take(order), times[order]
        start, end = self._bounds(times, window)
        first, stop = times.searchsorted((start, end))
        events, times = events[first:stop], times[first:stop]
        return self._rasterize(times, self._pixels(events), _polarities(events), start, end)

    def _bounds(self, times: np.ndarray, window: tuple[int, int] | None) -> tuple[int, int]:
        """Choose the start and end: those given, else the slice's window, else the events' own."""
        span = (int(times[0]), int(times[-1]) + 1) if len(times) else None
        if window and span and (span[0] < window[0] or span[1] > window[1]):
            window = None
        start, end = self.start_time, self.end_time
        if window and span:
            is_too_late = start is not None and start >= window[1]
            if is_too_late or (end is not None and end <= window[0]):
                raise Error(
                    f"start_time={start} and end_time={end} miss this slice, from {window[0]:,} to "
                    f"{window[1]:,}; slices keep the recording's clock, so leave both out to use its window"
                )
        known = window or span
        if start is None:
            start = known[0] if known else end or 0
        if end is None:
            end = known[1] if known else start
        return start, max(start, end)

    def _pixels(self, events: np.ndarray) -> np.ndarray:
        """Give each event's place in a flattened (H, W) plane."""
        width, height, _ = self.sensor_size
        x, y = ticks(events["x"]), ticks(events["y"])
        # As unsigned numbers, negative ones are huge.
        if len(x) and (x.view(np.uint64).max() >= width or y.view(np.uint64).max() >= height):
            row = np.argmax((x < 0) | (x >= width) | (y < 0) | (y >= height))
            raise Error(
                f"the event at x={x[row]}, y={y[row]}, t={events['t'][row]} is outside the sensor; "
                f"sensor_size={self.sensor_size} must be (width, height, 2)"
            )
        return y * width + x

    def _blank(self, count: int, channels: int, dtype: Any) -> np.ndarray:
        width, height, _ = self.sensor_size
        shape = count, channels, height, width
        if (size := math.prod(shape) * np.dtype(dtype).itemsize) > MOST_BYTES:
            raise Error(
                f"{count:,} frames would take {size / 2**30:,.0f} GiB, more than {MOST_BYTES >> 30}; "
                "slice the recording first, and check that times are microseconds"
            )
        return zeros(shape, dtype)


def _polarities(events: np.ndarray) -> np.ndarray:
    polarities = np.ascontiguousarray(events["p"])
    if len(polarities) and (polarities.max() > 1 or polarities.min() < -1):
        wrong = polarities.max() if polarities.max() > 1 else polarities.min()
        raise Error(f"an event has p={wrong}; polarity must be 1 for on, and 0 or -1 for off")
    return polarities > 0


@dataclass(frozen=True)
class ToFrame(_Rasterizer):
    """Count events into int16 frames, (T, 2, H, W), off then on. Give one of the four ways to divide them.

    Frames span `start_time` up to `end_time`, which default to the window that the events were sliced by,
    or else to the events' own extent. `overlap` is in the units of `time_window` or `event_count`. A last,
    partial frame is kept unless `include_incomplete` is False. A `sensor_size` ending in 1 merges polarities.

    >>> recording = rayimg.events.open("walk")
    >>> rayimg.events.ToFrame(recording.sensor_size, n_time_bins=4)(recording.events).shape
    (4, 2, 48, 64)

    It also takes a slice's `(events, imu, images)`, and replaces the events. A slice's array remembers its
    window through masks and copies, so call `np.asarray` on it before you rescale its times. A count past
    32,767, an event outside the sensor, and a result over 16 GiB are errors.
    """

    sensor_size: SensorSize
    time_window: int | None = None
    event_count: int | None = None
    n_time_bins: int | None = None
    n_event_bins: int | None = None
    overlap: int = 0
    include_incomplete: bool = True
    start_time: int | None = None
    end_time: int | None = None

    def __post_init__(self) -> None:
        names = "time_window", "event_count", "n_time_bins", "n_event_bins"
        given = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        if len(given) != 1:
            raise Error(f"ToFrame takes exactly one of {', '.join(names)}")
        self._check_settings(**given)
        if length := self.time_window or self.event_count:
            set_fields(self, overlap=check_overlap(self.overlap, next(iter(given)), length))
        elif self.overlap:
            raise Error("bins cannot overlap; give time_window or event_count with overlap")

    def _rasterize(self, times: np.ndarray, pixels: np.ndarray, on: np.ndarray, start: int, end: int) -> Any:
        width, height, channels = self.sensor_size
        is_by_time = self.time_window or self.n_time_bins
        extent = end - start if is_by_time else len(times)
        count = self._count(extent)
        frames = self._blank(count, channels, np.int16)
        firsts, ends = self._edges(count, extent)
        if is_by_time:
            firsts, ends = times.searchsorted(start + firsts), times.searchsorted(start + ends)
        if channels == 2:
            pixels += on * (width * height)
        planes, one = frames.reshape(count, channels * height * width), np.int16(1)
        for number, (first, stop) in enumerate(zip(firsts.tolist(), ends.tolist(), strict=True)):
            if stop - first > _MOST_COUNTED:
                planes[number] = self._count_many(pixels[first:stop], number)
            elif stop > first:
                np.add.at(planes[number], pixels[first:stop], one)
        return frames

    def _count(self, extent: int) -> int:
        if not (length := self.time_window or self.event_count):
            return self.n_time_bins or self.n_event_bins or 0
        if self.include_incomplete:
            return count_to_cover(extent, length, length - self.overlap)
        return max(0, (extent - length) // (length - self.overlap) + 1)

    def _edges(self, count: int, extent: int) -> tuple[np.ndarray, np.ndarray]:
        """Say where each frame starts and ends, in microseconds from the start or in events."""
        if length := self.time_window or self.event_count:
            firsts = np.arange(count) * (length - self.overlap)
            return firsts, np.minimum(firsts + length, extent)
        edges = np.array([-(-number * extent // count) for number in range(count + 1)])
        return edges[:-1], edges[1:]

    def _count_many(self, places: np.ndarray, number: int) -> np.ndarray:
        width, height, channels = self.sensor_size
        counts = np.bincount(places, minlength=channels * height * width)
        if (most := counts.max()) > _MOST_COUNTED:
            y, x = divmod(counts.argmax() % (width * height), width)
            raise Error(
                f"the pixel at x={x}, y={y} has {most:,} events in frame {number}, more than int16 holds "
                f"({_MOST_COUNTED:,}); use shorter frames, or drop that hot pixel first"
            )
        return counts


@dataclass(frozen=True)
class ToVoxelGrid(_Rasterizer):
    """The event volume of Zhu et al. (2019): float32, (n_time_bins, 1, H, W).

    Each event adds +1 or −1, shared between the two bins nearest in time. The first bin lies at the start
    and the last at the final microsecond before the end; those are as for `ToFrame`.

    >>> recording = rayimg.events.open("walk")
    >>> rayimg.events.ToVoxelGrid(recording.sensor_size, n_time_bins=5)(recording.events).shape
    (5, 1, 48, 64)
    """

    sensor_size: SensorSize
    n_time_bins: int
    start_time: int | None = None
    end_time: int | None = None

    def __post_init__(self) -> None:
        self._check_settings(n_time_bins=self.n_time_bins)

    def _rasterize(self, times: np.ndarray, pixels: np.ndarray, on: np.ndarray, start: int, end: int) -> Any:
        grid, last = self._blank(self.n_time_bins, 1, np.float32), self.n_time_bins - 1
        places = (times - start) * (last / max(end - 1 - start, 1))
        earlier = np.minimum(places.astype(np.int64), last)
        signs = np.where(on, np.float32(1), np.float32(-1))
        later_shares = signs * (places - earlier).astype(np.float32)
        flat, plane = grid.reshape(-1), grid[0].size
        np.add.at(flat, earlier * plane + pixels, signs - later_shares)
        np.add.at(flat, np.minimum(earlier + 1, last) * plane + pixels, later_shares)
        return grid
