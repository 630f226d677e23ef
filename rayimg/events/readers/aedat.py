"""Read iniVation's AEDAT 4."""

import os
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from rayimg.errors import BadFile, require
from rayimg.events.readers import Chunks, choose
from rayimg.events.streams import make_events, make_records

MAGIC = b"#!AER-DAT4.0\r\n"
_KINDS = {"events": "events", "imu": "imus", "images": "frame"}
_SENSORS = {"acc": "accelerometer", "angV": "gyroscope", "mag": "magnetometer"}


def read(path: str, topics: Mapping[str, Any]) -> Chunks:
    aedat = require("aedat", "events", "Reading AEDAT 4")
    _check_complete(path)
    decoder = aedat.Decoder(path)
    declared = decoder.id_to_stream()
    found = {
        stream: sorted(number for number, about in declared.items() if about["type"] == kind)
        for stream, kind in _KINDS.items()
    }
    chosen = choose(found, topics)
    for number, stream in chosen.items():
        if stream == "events":
            yield "size", (declared[number]["width"], declared[number]["height"])
    for packet in decoder:
        match chosen.get(packet["stream_id"]):
            case "events":
                events = packet["events"]
                yield "events", make_events(events["t"], events["x"], events["y"], events["on"])
            case "imu":
                samples = packet["imus"]
                vectors = {
                    name: np.stack([samples[f"{sensor}_{axis}"] for axis in "xyz"], 1, dtype=np.float64)
                    for name, sensor in _SENSORS.items()
                }
                yield "imu", make_records(ts=samples["t"].astype(np.int64), **vectors)
            case "images":
                frame = packet["frame"]
                pixels = np.atleast_3d(frame["pixels"])[None]
                yield "images", make_records(ts=np.array([frame["t"]], np.int64), frames=pixels)


def _check_complete(path: str) -> None:
    """Refuse a file that is cut between two packets, which the library would take for a whole one."""
    with open(path, "rb") as file:
        file.seek(len(MAGIC) + 4)
        header = file.read(256)  # a FlatBuffer, whose second field says where the packets end
    (table,) = struct.unpack_from("<I", header)
    fields = table - struct.unpack_from("<i", header, table)[0]
    fields_bytes, _, _, place = struct.unpack_from("<4H", header, fields)
    if fields_bytes >= 8 and place:
        (end,) = struct.unpack_from("<q", header, table + place)
        if end > (size := os.path.getsize(path)):
            raise BadFile(f"it is cut short, at byte {size:,} of {end:,} or more; copy it again")
