"""Read a recording in chunks, whatever its format, and check them on the way."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rayimg.checks import whole_number
from rayimg.errors import BadFile, Error, as_bad_file, redact
from rayimg.events.readers import Chunks, aedat, bag, prophesee, text
from rayimg.events.streams import STREAMS, WIDEST_SENSOR
from rayimg.sources import names
from rayimg.sources.storage.local import Location
from rayimg.sources.storage.retries import blame
from rayimg.sources.storage.storage import Storage

SensorSize = tuple[int, int, int]

_SUFFIXES = (".txt", ".zip", ".bag", ".aedat4", ".raw", ".dat")
_OPTIONAL_COLUMNS = ("rotQ", "mag")  # formats keep room for these, and fill it with zeros


def check_sensor_size(value: Any, polarities: tuple[int, ...] = (2,)) -> SensorSize:
    if isinstance(value, tuple | list | np.ndarray) and len(value) == 3:
        width, height, channels = (whole_number("each part of sensor_size", part) for part in value)
        if channels in polarities and max(width, height) <= WIDEST_SENSOR:
            return width, height, channels
    raise Error(f"sensor_size must be (width, height, 2), such as (240, 180, 2), not {value!r}")


@dataclass
class Survey:
    """Gathers what is known of a recording only once all of it has been read."""

    t0: int | None = None
    size: tuple[int, int] | None = None  # as the user or the file declares it
    extent: tuple[int, int] = (0, 0)  # of the events
    dtypes: dict[str, np.dtype] = field(default_factory=dict)
    filled: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)  # warnings

    def add(self, stream: str, records: np.ndarray) -> None:
        dtype = self.dtypes.setdefault(stream, records.dtype)
        if dtype != records.dtype:
            raise BadFile(
                f"its frames change from {dtype['frames']} to {records.dtype['frames']}; "
                "leave them out with topics={'images': None}"
            )
        first = int(records["t" if stream == "events" else "ts"].min())
        self.t0 = first if self.t0 is None else min(self.t0, first)
        if stream == "events":
            width, height = int(records["x"].max()) + 1, int(records["y"].max()) + 1
            self.extent = max(self.extent[0], width), max(self.extent[1], height)
        elif stream == "imu":
            unseen = set(dtype.names or ()).intersection(_OPTIONAL_COLUMNS) - self.filled
            self.filled.update(name for name in unseen if records[name].any())

    def columns(self, stream: str) -> list[str]:
        fields = self.dtypes[stream].names or ()
        return [name for name in fields if name in self.filled or name not in _OPTIONAL_COLUMNS]

    @property
    def sensor_size(self) -> SensorSize:
        frame = self.dtypes["images"]["frames"].shape if "images" in self.dtypes else None
        width, height = self.size or (frame and (frame[-2], frame[-3])) or self.extent
        return width, height, 2

    def check(self) -> None:
        if self.t0 is None:
            raise BadFile("it holds no events or other samples; leave it out")
        for axis, reach, side in zip("xy", self.extent, self.sensor_size, strict=False):
            if reach > side:
                raise BadFile(
                    f"an event at {axis}={reach - 1} is outside the sensor, {self.sensor_size}; "
                    "mend the recording, or pass the true sensor_size"
                )


@dataclass(frozen=True)
class RecordingFile:
    path: str = field(repr=False)  # it may hold a password
    sensor_size: SensorSize | None
    topics: Mapping[str, Any]
    storage_options: Mapping[str, Any] | None = field(repr=False)

    @classmethod
    def checked(cls, path: Any, sensor_size: Any, topics: Any, storage_options: Any) -> RecordingFile:
        if not isinstance(path, str | os.PathLike):
            raise Error(f"a recording's path must be a string or a Path, not {type(path).__name__}")
        if topics is not None and not (isinstance(topics, Mapping) and set(topics) <= set(STREAMS)):
            raise Error(f"topics must be a dict with keys among {STREAMS}, not {topics!r}")
        if storage_options is not None and not isinstance(storage_options, Mapping):
            raise Error("storage_options must be a dict of options for fsspec")
        size = None if sensor_size is None else check_sensor_size(sensor_size)
        path = names.absolute(os.fspath(path), None)
        return cls(path, size, dict(sorted((topics or {}).items())), storage_options)

    @property
    def name(self) -> str:
        """Give the path without any password or query, fit to show."""
        return redact(self.path)

    def version(self) -> object:
        """Give a value that changes when the recording does, without reading it."""
        with self._explained():
            location = Storage(self.storage_options).locate(self.path)
            return text.folder_version(location) if self._is_folder(location) else _existing_version(location)

    def chunks(self, survey: Survey) -> Generator[tuple[str, np.ndarray], None, None]:
        """Give each stream's records, in the file's order and clock. `survey` is complete when they end."""
        survey.size = self.sensor_size and self.sensor_size[:2]
        with self._explained():
            for stream, value in self._read():
                if stream == "size":
                    survey.size = survey.size or value
                elif stream == "note":
                    survey.notes.append(f"{self.name}: {value}")
                elif len(value) and self.topics.get(stream, stream) is not None:
                    survey.add(stream, value)
                    yield stream, value
            survey.check()

    def _read(self) -> Chunks:
        location = Storage(self.storage_options).locate(self.path)
        if self._is_folder(location):
            yield from text.read_folder(location, self.topics)
            return
        _existing_version(location)
        with location.on_disk() as path:
            try:
                yield from self._reader(path, location.path.lower())
            except (Error, OSError, MemoryError, KeyboardInterrupt, SystemExit, GeneratorExit):
                raise
            except BaseException as error:  # a Rust library's panic is no Exception
                if isinstance(error, Exception):
                    as_bad_file(error)  # raises our own bugs
                raise BadFile(
                    f"it is cut short or damaged ({error or type(error).__name__}); copy it again"
                ) from None

    def _is_folder(self, location: Location) -> bool:
        if not names.is_http(self.path):
            return location.is_folder()
        is_file = "?" in self.path or self.path.lower().endswith(_SUFFIXES)
        return not is_file and location.version("events.txt") is not None  # a server need not list folders

    def _reader(self, path: str, name: str) -> Chunks:
        with open(path, "rb") as file:
            head = file.read(4096)
        if head.startswith(aedat.MAGIC):
            return aedat.read(path, self.topics)
        if head.startswith(bag.MAGIC):
            return bag.read(path, self.topics)
        if head.startswith(b"PK"):
            return text.read_zip(path, self.topics)
        if not head:
            raise BadFile("the file is empty; copy it again, or leave it out")
        if name.endswith((".txt", ".csv", ".tsv")):
            return text.read_file(path)
        if head.startswith(b"%"):
            return prophesee.read(path)
        if b"\0" not in head and not head.startswith(b"#!AER"):
            return text.read_file(path)
        raise BadFile(
            f"it begins with {head[:16]!r}, so it is not DAVIS text, a ROS 1 bag, AEDAT 4, "
            "or Prophesee RAW or DAT; convert it to one of those"
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        # Always `from None`: a library's own message may hold the whole URL.
        try:
            yield
        except BadFile as error:
            raise Error(f"{self.name}: {redact(str(error))}") from None
        except Error:
            raise
        except Exception as error:
            cause = blame(error, self.storage_options or {})
            advice = "the address and storage_options" if "://" in self.path else "the file"
            raise Error(f"{self.name}: it cannot be read ({cause}); check {advice}") from None


def _existing_version(location: Location) -> object:
    if (version := location.version()) is None:
        raise BadFile("there is no such file or folder, or it may not be read; check the path")
    return version


def unsorted_note(name: str, stream: str) -> str:
    return f"{name}: the timestamps of its {stream} step backwards, so they were sorted by time"
