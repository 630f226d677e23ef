"""`load` on a Ray just started, beside `stream`, Daft and Ray's own `read_images`; and where its CPU goes."""

import importlib
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import rayimg
from benchmarks import peers
from benchmarks.harness import in_fresh_process
from benchmarks.inputs import files_of, jpegs
from benchmarks.peers import drain
from rayimg.threads import usable_cpus

KINDS = ("Driver", "Workers", "Ray Data's actors", "Raylet, GCS and monitors")


def start_ray(as_load_does=True):
    import ray

    from rayimg.ray.cluster import start_here

    start = start_here if as_load_does else partial(ray.init, address="local", include_dashboard=False)
    start(object_store_memory=2 << 30)
    importlib.import_module("ray.data")
    return ray


def blocks(dataset):
    return dataset.iter_batches(batch_size=None, batch_format="pyarrow")


def waiting_cost(folder):
    """The share of a core that Ray Data's scheduling loop takes while nothing comes."""
    path = next(Path(folder).rglob("*.jpg"))

    def spent(seconds):
        images = rayimg.load(path, transform=lambda image: time.sleep(seconds) or image)
        start, cpu = time.perf_counter(), time.process_time()
        drain(images.iter_internal_ref_bundles())
        return np.array([time.process_time() - cpu, time.perf_counter() - start])

    short = spent(0)
    cpu, seconds = spent(4) - short
    return cpu / seconds


def _cpu_seconds():
    """So far, by the id of this process and of each that it started."""
    import psutil  # Ray brings it

    found = {}
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            found[process.pid] = " ".join(process.cmdline()[:1]), sum(process.cpu_times()[:2])
    return found


def _by_kind(before, after, names):
    driver, workers, actors, daemons = KINDS
    spent = Counter()
    for place, (pid, (_, seconds)) in enumerate(after.items()):
        name = names.get(pid, after[pid])[0]
        is_worker = name.startswith("ray::") and "Agent" not in name
        kind = driver if not place else actors if "Actor" in name else workers if is_worker else daemons
        spent[kind] += seconds - before.get(pid, ("", 0))[1]
    return spent


def _timed(make_dataset, count):
    before, start = _cpu_seconds(), time.perf_counter()
    images = make_dataset()
    sizes = map(len, blocks(images))
    rows, first, started = next(sizes), time.perf_counter() - start, _cpu_seconds()
    assert rows + sum(sizes) == count
    seconds, after = time.perf_counter() - start, _cpu_seconds()
    cpu = {"cpu": _by_kind(before, after, after), "first_cpu": _by_kind(before, started, after)}
    return images, {"seconds": seconds, "first": first, **cpu}


def loads(folder, has_waiting_cost):
    """On a Ray just started, and then again."""
    count = len(files_of(folder))
    start_ray()
    (images, first), (_, second) = (_timed(lambda: rayimg.load(folder), count) for _ in range(2))
    for row in images.take(20):
        assert np.array_equal(row["image"], peers.by_pillow(row["path"]))
    return first, second, waiting_cost(folder) if has_waiting_cost else 0


def after_plain_init(folder):
    count = len(files_of(folder))
    start_ray(as_load_does=False)
    return _timed(lambda: rayimg.load(folder), count)[1]["seconds"]


def first_block(folder):
    start_ray()
    start = time.perf_counter()
    next(iter(blocks(rayimg.load(folder))))
    return time.perf_counter() - start


def beside_read_images(folder, is_ours):
    count, ray = len(files_of(folder)), start_ray()

    def read_images():
        return ray.data.read_images(folder, include_paths=True, override_num_blocks=-(-count // 500))

    return _timed((lambda: rayimg.load(folder)) if is_ours else read_images, count)[1]["seconds"]


def run(bench):
    count = 400 if bench.quick else 100_000
    folder, few = jpegs(bench, count), jpegs(bench, count // 5)
    first, second, waiting = in_fresh_process(loads, folder, not bench.quick)
    cpu = time.process_time()
    stream = bench.race({"stream": lambda: drain(rayimg.stream(folder))}, rounds=1)
    cpu = time.process_time() - cpu
    batch = peers.best_daft_batch(bench, jpegs(bench, count // 20))
    daft = bench.race({"Daft": lambda: drain(peers.daft(folder, batch=batch))}, rounds=1)
    passes = {"load": first, "load, a second time": second}
    plain = {"load, after a plain ray.init": in_fresh_process(after_plain_init, folder)}
    seconds = {name: found["seconds"] for name, found in passes.items()} | plain | daft | stream
    bench.report_rates(f"load, {count:,} JPEGs", count, seconds)

    starts = [
        first["first"],
        *(in_fresh_process(first_block, folder) for _ in range(0 if bench.quick else 2)),
    ]
    rows = []
    for (name, found), block in zip(passes.items(), (median(starts), second["first"]), strict=True):
        driver = found["cpu"]["Driver"]
        rows.append((name, block, driver / count * 1e6, (driver - waiting * found["seconds"]) / count * 1e6))
    columns = ["", "First block, s", "Driver's CPU, µs an image", "Less Ray's cost of waiting"]
    bench.report("The start of load, and its driver", columns, rows)

    spans = [(first["first_cpu"], first["first"]), *((one["cpu"], one["seconds"]) for one in (first, second))]
    spans.append(({"Workers": cpu}, stream["stream"]))
    rows = [(kind, *(float(spent.get(kind, 0)) for spent, _ in spans)) for kind in KINDS]
    rows.append(("Idle", *(usable_cpus() * span - sum(spent.values()) for spent, span in spans)))
    bench.report("CPU seconds of load", ["", "Until the first block", *passes, "stream"], rows)

    # read_images is several times slower, so it gets fewer files.
    ours, theirs = (in_fresh_process(beside_read_images, few, is_ours) for is_ours in (True, False))
    bench.report_rates(
        f"load, {count // 5:,} JPEGs", count // 5, {"load": ours, "ray.data.read_images": theirs}
    )
