"""`load` on one machine, beside Ray's own `read_images`, Daft and `stream`."""

import importlib
import time

import numpy as np

import rayimg
from benchmarks import peers
from benchmarks.harness import in_fresh_process
from benchmarks.inputs import files_of, jpegs
from benchmarks.peers import drain


def start_ray():
    import ray

    ray.init(address="local", include_dashboard=False, object_store_memory=2 << 30)
    return ray


def blocks(dataset):
    return dataset.iter_batches(batch_size=None, batch_format="pyarrow")


def seconds_on_ray(folder, files_a_task=None, again=False):
    """On a Ray that has just started, so the workers' start is timed. With `files_a_task`, read_images."""
    ray, paths = start_ray(), files_of(folder)
    if again:
        drain(blocks(rayimg.load(folder)))
    importlib.import_module("ray.data")  # a cost of starting Ray, for both
    start = time.perf_counter()
    if files_a_task is None:
        images = rayimg.load(folder)
    else:
        tasks = -(-len(paths) // files_a_task) if files_a_task else None
        images = ray.data.read_images(folder, include_paths=True, override_num_blocks=tasks)
    assert drain(blocks(images)) == len(paths)
    seconds = time.perf_counter() - start
    for row in images.take(20):
        assert np.array_equal(row["image"], peers.by_pillow(row["path"]))
    return seconds


def run(bench):
    count, rounds = (400, 1) if bench.quick else (100_000, 3)
    folder, few = jpegs(bench, count), jpegs(bench, count // 10)
    best = min((0, 500, 2000), key=lambda files: in_fresh_process(seconds_on_ray, few, files))
    seconds = {
        "load": min(in_fresh_process(seconds_on_ray, folder) for _ in range(rounds)),
        "load, a second time": in_fresh_process(seconds_on_ray, folder, None, True),
        "ray.data.read_images": in_fresh_process(seconds_on_ray, folder, best),
    }
    runners = {"Daft": peers.best_daft(bench, folder), "stream": lambda: drain(rayimg.stream(folder))}
    bench.report_rates(f"load, {count:,} JPEGs", count, seconds | bench.race(runners, rounds))
