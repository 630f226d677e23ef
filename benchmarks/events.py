"""Slicing, framing and caching an event recording, beside Tonic where it is installed."""

import shutil
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import in_fresh_process, peak_megabytes
from rayimg import events

SENSOR = (240, 180, 2)
WINDOW, FRAME = 200_000, 2_000
EVENT = np.dtype([("t", "<i8"), ("x", "<i2"), ("y", "<i2"), ("p", "i1")])
ARRAYS = ["events", "imu_ts", "acc", "angV", "image_ts", "frames"]


def make_recording(folder, seconds, count, photos):
    """The same recording as DAVIS text, for rayimg, and as uncompressed array files, for Tonic."""
    from PIL import Image

    random = np.random.default_rng(0)
    recorded = np.empty(count, EVENT)
    recorded["t"] = np.sort(random.integers(seconds * 10**6, size=count))
    # Events gather about edges that drift across the sensor.
    edges = random.integers(8, size=count) * 30 + recorded["t"] // 20_000 + random.binomial(24, 0.5, count)
    recorded["x"], recorded["y"], recorded["p"] = (
        edges % 240,
        *(random.integers(n, size=count) for n in (180, 2)),
    )
    write_events(folder / "events.txt", recorded)

    imu_ts = np.arange(0, seconds * 10**6 + 1, 1000)
    imu = random.normal(size=(len(imu_ts), 6)).round(6)
    np.savetxt(folder / "imu.txt", np.column_stack([imu_ts / 1e6, imu]), "%.6f")

    image_ts = np.arange(20_000, seconds * 10**6, 40_000)
    photo = np.asarray(Image.open(min(photos.rglob("*.jpg"))).convert("L").resize(SENSOR[:2]))
    frames = np.stack([np.roll(photo, number, 1) for number in range(len(image_ts))])
    (folder / "images").mkdir(exist_ok=True)
    with (folder / "images.txt").open("w") as listing:
        for number, (at, frame) in enumerate(zip(image_ts, frames, strict=True)):
            Image.fromarray(frame).save(folder / f"images/{number}.png", compress_level=1)
            print(f"{at / 1e6:.6f} images/{number}.png", file=listing)
    arrays = recorded, imu_ts, imu[:, :3], imu[:, 3:], image_ts, frames[..., None]
    for name, array in zip(ARRAYS, arrays, strict=True):
        np.save(folder / f"{name}.npy", array)


def write_events(path, recorded):
    template = np.frombuffer(b"00.000000000 000 000 0\n", np.uint8)
    digits = {"t": (8, 7, 6, 5, 4, 3, 1, 0), "x": (15, 14, 13), "y": (19, 18, 17), "p": (21,)}
    with path.open("wb") as file:
        for part in np.array_split(recorded, -(-len(recorded) // 200_000)):
            lines = np.tile(template, (len(part), 1))
            for name, places in digits.items():
                for power, place in enumerate(places):
                    lines[:, place] += (part[name] // 10**power % 10).astype(np.uint8)
            file.write(lines.data)


class ArrayFiles:
    """A dataset for Tonic. Uncompressed arrays, loaded or mapped, are its fastest ways to get a recording."""

    def __init__(self, folder, mmap_mode=None):
        self.folder, self.mmap_mode = folder, mmap_mode

    def __len__(self):
        return 1

    def __getitem__(self, index):
        if index:
            raise IndexError(index)
        recorded, imu_ts, acc, turn, image_ts, frames = (
            np.load(self.folder / f"{n}.npy", self.mmap_mode) for n in ARRAYS
        )
        return (recorded, {"ts": imu_ts, "acc": acc, "angV": turn}, {"ts": image_ts, "frames": frames}), 0


class StreamSlicer:
    """What a Tonic user writes to slice three streams together."""

    def get_slice_metadata(self, data, targets):
        edges = np.arange(0, data[1]["ts"][-1] + 1, WINDOW)
        rows = [np.searchsorted(times, edges) for times in (data[0]["t"], data[1]["ts"], data[2]["ts"])]
        return [[(row[number], row[number + 1]) for row in rows] for number in range(len(edges) - 1)]

    def slice_with_metadata(self, data, targets, metadata):
        first, *others = (slice(*ends) for ends in metadata[0])
        streams = [
            {k: v[rows] for k, v in stream.items()} for stream, rows in zip(data[1:], others, strict=True)
        ]
        return (data[0][first], *streams), targets


def flatten(data):
    return [data[0], *(stream[name] for stream in data[1:] for name in sorted(stream))]


def check_equal(ours, theirs):
    for one, other in zip(flatten(ours), flatten(theirs), strict=True):
        np.testing.assert_array_equal(np.asarray(one), other)


def open_sliced(folder, metadata, transform=None):
    return events.SlicedDataset([folder], events.SliceByTime(WINDOW), transform, metadata)


def measure_opening(folder, metadata):
    """In a new process: seconds to open, and peak memory once every slice has been read."""
    start = time.perf_counter()
    sliced = open_sliced(folder, metadata)
    seconds = time.perf_counter() - start
    for index in range(len(sliced)):
        sliced[index]
    return seconds, peak_megabytes()


def fetching(dataset, picks):
    def fetch():
        for index in picks:
            dataset[index]

    return fetch


def report(bench, title, count, runners, **columns):
    seconds = bench.race(runners)
    first = next(iter(seconds))
    rows = [
        (
            name,
            spent / count * 1e3,
            f"{spent / seconds[first]:.2f}×",
            *(cells[name] for cells in columns.values()),
        )
        for name, spent in seconds.items()
    ]
    bench.report(title, ["", "Milliseconds a slice", f"This ÷ {first}", *columns], rows)


def run(bench):
    try:
        import tonic
    except ImportError:
        tonic = None
        print("\nTonic is not installed, so only rayimg is timed.")
    seconds, count = (10, 200_000) if bench.quick else (60, 20_000_000)
    long = bench.folder("events-long", lambda to: make_recording(to, seconds, count, bench.photos))
    short = bench.folder(
        "events-short", lambda to: make_recording(to, seconds // 10, count // 10, bench.photos)
    )
    scratch = bench.work / "events-scratch"
    shutil.rmtree(scratch, ignore_errors=True)
    metadata = scratch / "metadata"

    ways = "First time (converts the text)", "Again, from saved metadata"
    rows = [(way, *in_fresh_process(measure_opening, long, metadata)) for way in ways]
    title = f"Opening {count:,} events over {seconds} s, with IMU and frames"
    bench.report(title, ["", "Seconds", "Peak MB, every slice read"], rows)

    ours = open_sliced(long, metadata)
    picks = np.random.default_rng(0).integers(len(ours), size=2 if bench.quick else 8).tolist()
    shorter = open_sliced(short, metadata)
    many = np.random.default_rng(1).integers(len(ours), size=300)
    runners = {
        f"{seconds} s": fetching(ours, many),
        f"{seconds // 10} s": fetching(shorter, many % len(shorter)),
    }
    report(bench, "An uncached slice, by the recording's length", len(many), runners)

    runners = {"rayimg": fetching(ours, picks)}
    if tonic:
        theirs = tonic.SlicedDataset(ArrayFiles(long), StreamSlicer())
        assert len(theirs) == len(ours)
        check_equal(ours[picks[0]][0], theirs[picks[0]][0])
        runners["Tonic, from array files"] = fetching(theirs, picks)
        mapped = tonic.SlicedDataset(ArrayFiles(long, "r"), StreamSlicer())
        check_equal(ours[picks[0]][0], mapped[picks[0]][0])
        # A mapped slice has read nothing until it is copied.
        runners["Tonic, memory-mapped"] = lambda: [list(map(np.array, flatten(mapped[n][0]))) for n in picks]
    report(bench, "An uncached 200 ms slice", len(picks), runners)

    to_frame = events.ToFrame(SENSOR, time_window=FRAME)
    parts = [ours[pick][0][0] for pick in picks]
    runners = {"rayimg": lambda: [to_frame(part).shape for part in parts]}
    if tonic:
        calls = []
        for pick, part in zip(picks, parts, strict=True):
            bounds = {"start_time": pick * WINDOW, "end_time": (pick + 1) * WINDOW}
            calls.append((tonic.transforms.ToFrame(SENSOR, time_window=FRAME, **bounds), np.array(part)))
            np.testing.assert_array_equal(to_frame(part), calls[-1][0](calls[-1][1]), strict=True)
        runners["Tonic"] = lambda: [transform(part).shape for transform, part in calls]
    report(bench, "A slice to 2 ms frames", len(picks), runners)

    for kind, transform in (("frames", to_frame), ("events", None)):
        sliced = open_sliced(long, metadata, transform)
        caches = {"rayimg": events.CachedDataset(sliced, scratch / kind / "rayimg")}
        if tonic:
            items = {pick: (sliced[pick][0], 0) for pick in picks}
            caches["Tonic"] = tonic.DiskCachedDataset(items, str(scratch / kind / "Tonic"))
        for cache in caches.values():
            fetching(cache, picks)()
            check_equal(sliced[picks[0]][0], cache[picks[0]][0])
        sizes = {name: folder_bytes(scratch / kind / name) / len(set(picks)) / 1e3 for name in caches}
        runners = {name: fetching(cache, picks) for name, cache in caches.items()}
        title = f"A cached slice: {kind}, IMU and images"
        report(bench, title, len(picks), runners, **{"KB a slice": sizes})
    shutil.rmtree(scratch)


def folder_bytes(folder: Path):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
