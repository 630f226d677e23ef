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
    """A recording holds every stream in time order, in int64 microseconds since its earliest sample.

    >>> recording: rayimg.events.Recording = rayimg.events.open("walk")
    >>> recording.events.dtype.names, recording.imu["acc"].shape
    (('t', 'x', 'y', 'p'), (1000, 3))

    Attributes:
        events: A structured array. `x` and `y` are int16, so widen them before multiplying. `p` is 1 for on.
        imu: A dict of `ts`, `acc`, `angV` and, where recorded, `rotQ` and `mag`, in the file's own units.
        images: A dict of `ts` and `frames`, which is (n, H, W, C).
        poses: A dict of `ts`, `position` and `orientation`. Quaternions are (x, y, z, w).
        sensor_size: (W, H, 2) as the file declares it, or else from the frames or the events.
        t0: The earliest sample, in the file's own microseconds.

    A stream that was never recorded is None.
    """

    events: np.ndarray
    imu: Columns | None
    images: Columns | None
    poses: Columns | None
    sensor_size: SensorSize
    t0: int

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

    >>> rayimg.events.open("walk", topics={"images": None}, sensor_size=(64, 48, 2))
    <Recording of 20,000 events, 1,000 IMU samples; sensor_size=(64, 48, 2)>

    Args:
        path: A path, or any URL of fsspec, which gets `storage_options`.
        sensor_size: (W, H, 2), in place of the file's. Pass it for files that declare none.
        topics: Maps "events", "imu", "images" or "poses" to a bag's topic or an AEDAT stream's number, or to
            None to leave that stream out. The IMU and frames follow the camera that is chosen for events.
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
