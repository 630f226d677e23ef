"""Read ROS 1 bags with `dvs_msgs` events.

The library gives each message's bytes. They are unpacked here, since it would make an object per event.
"""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from rayimg.errors import BadFile, require
from rayimg.events.readers import Chunks, choose
from rayimg.events.streams import make_events, make_records

MAGIC = b"#ROSBAG V2.0"
_TYPES = {
    "events": "dvs_msgs/msg/EventArray",
    "imu": "sensor_msgs/msg/Imu",
    "images": "sensor_msgs/msg/Image",
    "poses": "geometry_msgs/msg/PoseStamped",
}
_EVENT = np.dtype([("x", "<u2"), ("y", "<u2"), ("seconds", "<u4"), ("nanoseconds", "<u4"), ("on", "u1")])
_IMU = np.dtype([("ts", "<i8"), ("acc", "<f8", 3), ("angV", "<f8", 3), ("rotQ", "<f8", 4)])
_POSE = np.dtype([("ts", "<i8"), ("position", "<f8", 3), ("orientation", "<f8", 4)])
_CHANNELS = {"mono": [0], "rgb": [0, 1, 2], "bgr": [2, 1, 0], "rgba": [0, 1, 2, 3], "bgra": [2, 1, 0, 3]}


def read(path: str, topics: Mapping[str, Any]) -> Chunks:
    rosbag = require("rosbags.rosbag1", "events", "Reading a ROS bag")
    with rosbag.Reader(path) as bag:
        found = {
            stream: sorted({link.topic for link in bag.connections if link.msgtype == kind})
            for stream, kind in _TYPES.items()
        }
        if not found["events"]:
            kinds = ", ".join(sorted({link.msgtype for link in bag.connections})) or "nothing"
            raise BadFile(f"it holds {kinds} but no dvs_msgs/EventArray; convert its events to that type")
        chosen = choose(found, topics)
        links = [link for link in bag.connections if link.topic in chosen]
        for link, _, message in bag.messages(links) if links else ():
            _, seconds, nanoseconds, name_bytes = struct.unpack_from("<4I", message)
            time, body = _microseconds(seconds, nanoseconds), memoryview(message)[16 + name_bytes :]
            match chosen[link.topic]:
                case "events":
                    yield from _events(body)
                case "imu":
                    yield "imu", _imu(time, body)
                case "images":
                    yield "images", make_records(ts=np.array([time], np.int64), frames=_pixels(body)[None])
                case "poses":
                    pose = np.frombuffer(body, "<f8", 7)
                    yield "poses", np.array([(time, pose[:3], pose[3:])], _POSE)


def _microseconds(seconds: Any, nanoseconds: Any) -> Any:
    # To the nearest: drivers go through floats, and write 780 µs as 779,999 ns.
    return seconds * 1_000_000 + (nanoseconds + 500) // 1000


def _events(body: memoryview) -> Chunks:
    height, width, count = struct.unpack_from("<3I", body)
    if width and height:
        yield "size", (width, height)
    events = np.frombuffer(body, _EVENT, count, offset=12)
    times = _microseconds(events["seconds"].astype(np.int64), events["nanoseconds"])
    yield "events", make_events(times, events["x"], events["y"], events["on"] != 0)


def _imu(time: int, body: memoryview) -> np.ndarray:
    values = np.frombuffer(body, "<f8", 37)  # each of the three quantities is followed by its covariance
    has_orientation = values[4] != -1
    return np.array([(time, values[25:28], values[13:16], values[:4] if has_orientation else 0)], _IMU)


def _pixels(body: memoryview) -> np.ndarray:
    height, width, name_bytes = struct.unpack_from("<3I", body)
    encoding = bytes(body[12 : 12 + name_bytes]).decode()
    big_endian, row_bytes, _ = struct.unpack_from("<BII", body, 12 + name_bytes)
    name = {"8UC1": "mono8", "16UC1": "mono16"}.get(encoding, encoding)
    colours = name.rstrip("0123456789")
    channels = [0] if colours.startswith("bayer_") else _CHANNELS.get(colours)
    if channels is None:
        raise BadFile(
            f"its frames are encoded as {encoding!r}; leave them out with topics={{'images': None}}"
        )
    sample = np.dtype((">u2" if big_endian else "<u2") if name.endswith("16") else "u1")
    strides = row_bytes, len(channels) * sample.itemsize, sample.itemsize
    pixels = np.ndarray((height, width, len(channels)), sample, body, 21 + name_bytes, strides)
    return pixels[..., channels].astype(sample.newbyteorder("="))
