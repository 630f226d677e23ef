"""Read a whole recording into memory."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rayimg.errors import warn
from rayimg.events.recording_file import RecordingFile, SensorSize, Survey, unsorted_note
from rayimg.events.streams import EVENT, as_columns, is_sorted, join

Columns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """Holds every stream of one recording, in time order, in microseconds since its earliest sample."""

    events: np.ndarray  # fields t, x, y, p
    imu: Columns | None  # ts, acc, angV and, where recorded, rotQ and mag
    images: Columns | None  # ts, frames (n, H, W, C)
    poses: Columns | None  # ts, position, orientation
    sensor_size: SensorSize  # (W, H, 2)
    t0: int  # time zero, in the file's own microseconds

    def __repr__(self) -> str:
        streams = {"IMU samples": self.imu, "frames": self.images, "poses": self.poses}
        counts = "".join(f", {len(stream['ts']):,} {name}" for name, stream in streams.items() if stream)
        return f"<Recording of {len(self.events):,} events{counts}; sensor_size={self.sensor_size}>"


def open(
    path: str | os.PathLike[str],
    *,
    sensor_size: SensorSize | None = None,
    topics: Mapping[str, str | int | None] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Recording:
    """Read a whole recording: DAVIS text (folder, ZIP or lone file), ROS 1 bag, AEDAT 4, RAW or DAT.

    `sensor_size` overrides the file's. `topics` maps "events", "imu", "images" or "poses" to a bag's topic
    or an AEDAT stream's number, or to None to leave that stream out. `storage_options` go to fsspec.
    """
    file = RecordingFile.checked(path, sensor_size, topics, storage_options)
    survey = Survey()
    chunks = defaultdict(list)
    for name, records in file.chunks(survey):
        chunks[name].append(records)
    streams: dict[str, Any] = {"events": np.empty(0, EVENT), "imu": None, "images": None, "poses": None}
    for name in survey.dtypes:
        records = join(chunks.pop(name))
        times = records["t" if name == "events" else "ts"]
        times -= survey.t0
        if not is_sorted(times):
            survey.notes.append(unsorted_note(file.name, name))
            records = records.take(np.argsort(times, kind="stable"))
        streams[name] = records if name == "events" else as_columns(records, survey.columns(name))
    for note in survey.notes:
        warn(note)
    return Recording(**streams, sensor_size=survey.sensor_size, t0=survey.t0 or 0)
