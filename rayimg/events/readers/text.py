"""Read the DAVIS text layout: events.txt, with imu.txt, images.txt and groundtruth.txt."""

import io
import posixpath
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import IO, Any

import numpy as np

from rayimg.errors import BadFile, NotAnImage, check_size
from rayimg.events.readers import Chunks
from rayimg.events.readers.columns import (
    ColumnReader,
    TextLayout,
    fields,
    microseconds,
    open_text,
    refuse_line,
)
from rayimg.events.streams import make_events, make_records
from rayimg.formats.codec import CodecSpec, read_picture
from rayimg.formats.file import File
from rayimg.sources.storage.local import Location
from rayimg.table.columns import strings

FILES = {"images": "images.txt", "imu": "imu.txt", "poses": "groundtruth.txt", "events": "events.txt"}
_EVENTS = TextLayout("t x y p", "float32")  # not integers: NumPy and spreadsheets write 30 as 3.0e+01
_VECTORS = {
    "imu": (TextLayout("t ax ay az gx gy gz", "float64"), "acc", "angV"),
    "poses": (TextLayout("t px py pz qx qy qz qw", "float64"), "position", "orientation"),
}
_FRAME_LINE = re.compile(r'"?([-+]?[\d.]+(?:[eE][-+]?\d+)?)"?[\s,;]+"?(.*?)"?(?:\s+#.*)?')
_LONGEST_WHOLE_SECONDS = 600


def read_file(path: str) -> Chunks:
    with open(path, "rb") as stream:
        yield from _events(stream, "the file")


def read_folder(folder: Location, topics: Mapping[str, Any]) -> Chunks:
    @contextmanager
    def open_member(name: str) -> Iterator[IO[bytes]]:
        with folder.on_disk(name) as path, open(path, "rb") as stream:
            yield stream

    present = {name for name in FILES.values() if folder.version(name) is not None}
    if "events.txt" not in present:
        raise BadFile("the folder holds no events.txt; give each recording's own file or folder")
    yield from _read_layout(present, open_member, folder.read, topics)


def read_zip(path: str, topics: Mapping[str, Any]) -> Chunks:
    with zipfile.ZipFile(path) as archive:
        members = {posixpath.normpath(name.replace("\\", "/")): name for name in archive.namelist()}
        homes = [posixpath.dirname(name) for name in members if posixpath.basename(name) == "events.txt"]
        if len(homes) != 1:
            raise BadFile(f"it holds {len(homes)} files named events.txt; give a ZIP of one recording")

        def open_member(name: str) -> IO[bytes]:
            if (member := members.get(posixpath.join(homes[0], name))) is None:
                raise FileNotFoundError(name)
            return archive.open(member)

        def read_member(name: str) -> bytes:
            with open_member(name) as stream:
                check_size(archive.getinfo(stream.name).file_size, CodecSpec().max_bytes, f"its frame {name}")
                return stream.read()

        present = {name for name in FILES.values() if posixpath.join(homes[0], name) in members}
        yield from _read_layout(present, open_member, read_member, topics)


def folder_version(folder: Location) -> object:
    """Give a value that changes when any file of the recording does."""
    versions = {name: folder.version(name) for name in FILES.values()}
    if versions["images.txt"] is None:
        return versions
    try:
        frames = [name for _, name in _list_frames(io.BytesIO(folder.read("images.txt")))]
        return versions, folder.versions(frames)
    except (BadFile, FileNotFoundError):  # reading the recording says so, unless its frames are left out
        return versions


def _read_layout(
    present: set[str],
    open_member: Callable[[str], AbstractContextManager[IO[bytes]]],
    read_member: Callable[[str], bytes],
    topics: Mapping[str, Any],
) -> Chunks:
    for stream, name in FILES.items():
        if name not in present or topics.get(stream, name) is None:
            continue
        with open_member(name) as member:
            if stream == "events":
                yield from _events(member, name)
            elif stream == "images":
                yield from _frames(member, read_member)
            else:
                layout, first, second = _VECTORS[stream]
                for times, columns in ColumnReader(member, name, layout):
                    vectors = {first: np.stack(columns[:3], 1), second: np.stack(columns[3:], 1)}
                    yield stream, make_records(ts=times, **vectors)


def _events(stream: IO[bytes], name: str) -> Chunks:
    reader = ColumnReader(stream, name, _EVENTS)
    whole_seconds: list[int] | None = []  # each block's extremes, while no time has had a fraction
    for times, (x, y, p) in reader:
        if reader.size:
            yield "size", reader.size
        for column, wrong, values, rule in (
            ("x", x != np.floor(x), x, "a whole number"),
            ("y", y != np.floor(y), y, "a whole number"),
            ("p", (p != 0) & (np.abs(p) != 1), p, "1, 0 or -1"),
        ):
            if wrong.any():
                row = wrong.argmax()
                raise BadFile(
                    f"in {name}, the event at {times[row] / 1e6:.6f} s has {column}={values[row]:g}, "
                    f"which is not {rule}; the columns must be 't x y p'"
                )
        if whole_seconds is not None:
            has_fraction = (times % 1_000_000).any()
            whole_seconds = None if has_fraction else [*whole_seconds, times.min(), times.max()]
        yield "events", make_events(times, x, y, p > 0)
    if whole_seconds and (span := np.ptp(whole_seconds) // 1_000_000) > _LONGEST_WHOLE_SECONDS:
        raise BadFile(
            f"the times in {name} are whole numbers that span {span:,}, so they are hardly seconds; "
            "write them as seconds"
        )


def _list_frames(stream: IO[bytes]) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(open_text(stream), 1):
        line = line.strip()
        if not fields(line):
            continue
        match = _FRAME_LINE.fullmatch(line)
        if match is None and number == 1 and line.lower().startswith("t"):  # the columns' names
            continue
        if match is None:
            raise refuse_line("images.txt", number, line, "t file")
        name = posixpath.normpath(match[2].replace("\\", "/"))
        if name.startswith("/") or name.partition("/")[0] == ".." or ":" in name:
            raise BadFile(f"its frame {name!r} is not beside or below images.txt; move the frames there")
        yield match[1], name


def _frames(stream: IO[bytes], read_member: Callable[[str], bytes]) -> Chunks:
    listed = list(_list_frames(stream))
    if not listed:
        return
    try:
        times = microseconds(strings([time for time, _ in listed]))
    except ValueError:
        raise BadFile("images.txt holds a time that is not a number of seconds; mend it") from None
    for row, (_, name) in enumerate(listed):
        try:
            data = read_member(name)
            _, pixels = read_picture(File(name, data, len(data)), CodecSpec())
        except (FileNotFoundError, BadFile, NotAnImage) as error:
            cause = "it is missing" if isinstance(error, FileNotFoundError) else error
            raise BadFile(
                f"its frame {name} cannot be read: {cause}. Restore it, or take its line out of images.txt"
            ) from None
        yield "images", make_records(ts=times[row : row + 1], frames=pixels[None])
