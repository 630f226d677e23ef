"""Recordings for the tests, written in each format without rayimg's help."""

import struct

import numpy as np
from PIL import Image

EVENT = np.dtype([("t", "<i8"), ("x", "<i2"), ("y", "<i2"), ("p", "i1")])
SIZE = (32, 24, 2)
EPOCH = 1_468_939_993_067_416


def events_at(times, seed=0, size=SIZE):
    random = np.random.default_rng(seed)
    events = np.empty(len(times), EVENT)
    events["t"] = times
    for name, side in zip("xyp", size, strict=True):
        events[name] = random.integers(side, size=len(times))
    return events


def sample(count=6000, duration=1_000_000, seed=0):
    """((events, imu, images), poses), whose earliest sample is the IMU's, at time 0."""
    random = np.random.default_rng(seed)
    events = events_at(np.sort(random.integers(300, duration, count)), seed)
    imu_ts, image_ts, pose_ts = (np.arange(first, duration, step) for first, step in STEPS)
    imu = {"ts": imu_ts, "acc": random.normal(size=(len(imu_ts), 3)), "angV": random.random((len(imu_ts), 3))}
    images = {"ts": image_ts, "frames": random.integers(256, size=(len(image_ts), 24, 32, 1), dtype=np.uint8)}
    poses = {
        "ts": pose_ts,
        "position": random.normal(size=(len(pose_ts), 3)),
        "orientation": random.normal(size=(len(pose_ts), 4)),
    }
    return (events, imu, images), poses


STEPS = (0, 5_000), (20_000, 150_000), (700, 10_000)


def seconds(time):
    return f"{time // 1_000_000}.{time % 1_000_000:06d}000"


def write_text(folder, item, t0=EPOCH):
    (events, imu, images), poses = item
    folder.mkdir(parents=True, exist_ok=True)
    lines = (f"{seconds(t + t0)} {x} {y} {p}\n" for t, x, y, p in events.tolist())
    (folder / "events.txt").write_text("".join(lines))
    for name, stream in (("imu.txt", imu), ("groundtruth.txt", poses)):
        if stream:
            times, *columns = stream.values()
            rows = zip(times.tolist(), np.hstack(columns).tolist(), strict=True)
            lines = (f"{seconds(time + t0)} {' '.join(map(repr, row))}\n" for time, row in rows)
            (folder / name).write_text("".join(lines))
    if images:
        (folder / "images").mkdir(exist_ok=True)
        lines = []
        for number, (time, frame) in enumerate(zip(images["ts"].tolist(), images["frames"], strict=True)):
            Image.fromarray(frame[..., 0]).save(folder / f"images/frame_{number:08d}.png")
            lines.append(f"{seconds(time + t0)} images/frame_{number:08d}.png\n")
        (folder / "images.txt").write_text("".join(lines))
    return folder


def write_bag(path, item, cameras=("/dvs",), encoding="mono8", orientation=(0, 0, 0, 0)):
    """Each later camera's events are one microsecond later. rosbags does the serialising."""
    from rosbags.rosbag1 import Writer
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC)
    store.register(get_types_from_msg("uint16 x\nuint16 y\ntime ts\nbool polarity", "dvs_msgs/msg/Event"))
    definition = "std_msgs/Header header\nuint32 height\nuint32 width\ndvs_msgs/Event[] events"
    store.register(get_types_from_msg(definition, "dvs_msgs/msg/EventArray"))

    def new(name, *values):
        package, kind = name.split("/")
        return store.types[f"{package}/msg/{kind}"](*values)

    def stamp(time):
        whole, part = divmod(int(time) + EPOCH, 1_000_000)
        return new("builtin_interfaces/Time", whole, part * 1000)

    def header(time):
        return new("std_msgs/Header", 0, stamp(time), "camera")

    (events, imu, images), poses = item
    messages = []
    for delay, camera in enumerate(cameras):
        for part in np.array_split(events, 7):
            listed = [new("dvs_msgs/Event", x, y, stamp(t + delay), bool(p)) for t, x, y, p in part.tolist()]
            messages.append(
                (f"{camera}/events", new("dvs_msgs/EventArray", header(part["t"][-1]), 24, 32, listed))
            )
        for time, acc, turn in zip(*imu.values(), strict=True):
            parts = new("geometry_msgs/Quaternion", *orientation), np.zeros(9)
            parts += new("geometry_msgs/Vector3", *turn), np.zeros(9)
            parts += new("geometry_msgs/Vector3", *acc), np.zeros(9)
            messages.append((f"{camera}/imu", new("sensor_msgs/Imu", header(time), *parts)))
        for time, frame in zip(*images.values(), strict=True):
            rows = np.pad(frame.reshape(24, -1).view(np.uint8), [(0, 0), (0, 4)])
            image = new("sensor_msgs/Image", header(time), 24, 32, encoding, 0, rows.shape[1], rows.ravel())
            messages.append((f"{camera}/image_raw", image))
    for time, position, turn in zip(*poses.values(), strict=True):
        parts = new("geometry_msgs/Point", *position), new("geometry_msgs/Quaternion", *turn)
        pose = new("geometry_msgs/PoseStamped", header(time), new("geometry_msgs/Pose", *parts))
        messages.append(("/optitrack/davis", pose))
    with Writer(path) as bag:
        links = {}
        for topic, message in messages:
            if topic not in links:
                links[topic] = bag.add_connection(topic, message.__msgtype__, typestore=store)
            arrival = message.header.stamp.sec * 10**9 + message.header.stamp.nanosec + 3_000_000
            bag.write(links[topic], arrival, store.serialize_ros1(message, message.__msgtype__))
    return path


def write_dat(path, events, header=b"% Version 2\n% Width 32\n% Height 24\n"):
    words = (struct.pack("<II", t % 2**32, x | y << 14 | p << 28) for t, x, y, p in events.tolist())
    path.write_bytes(header + b"\x0c\x08" + b"".join(words))
    return path


def masked(item, start, end):
    """What a window holds, by brute force."""

    def mask(stream):
        if stream is None:
            return None
        times = stream["ts"] if isinstance(stream, dict) else stream["t"]
        keep = (times >= start) & (times < end)
        return (
            {name: part[keep] for name, part in stream.items()} if isinstance(stream, dict) else stream[keep]
        )

    return tuple(map(mask, item[0])), mask(item[1])


def as_item(recording):
    return (recording.events, recording.imu, recording.images), recording.poses


def assert_same(found, expected):
    if isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(np.asarray(found), np.asarray(expected), strict=True)
        return
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_same(found[key], expected[key])
    elif isinstance(expected, tuple | list):
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other)
    else:
        assert found == expected
