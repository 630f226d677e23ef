"""A million JPEGs beside a hundred thousand: the rate, the first batch, and what the driver spends."""

import time

import rayimg
from benchmarks.harness import in_fresh_process, private_megabytes
from benchmarks.inputs import jpegs
from benchmarks.load import blocks, start_ray


def measure(verb, folder):
    if verb == "load":
        start_ray()
        import ray.data  # noqa: F401 - a cost of starting, not of each image
    start, cpu = time.perf_counter(), time.process_time()
    first, count, peak = None, 0, 0
    for batch in blocks(rayimg.load(folder)) if verb == "load" else rayimg.stream(folder):
        first = first or time.perf_counter() - start
        count, peak = count + len(batch), max(peak, private_megabytes())
    driver = (time.process_time() - cpu) / count * 1e6 if verb == "load" else ""
    return verb, count, count / (time.perf_counter() - start), first, peak, driver


def run(bench):
    folders = [jpegs(bench, count) for count in ((400, 2000) if bench.quick else (100_000, 1_000_000))]
    rows = [in_fresh_process(measure, verb, folder) for verb in ("stream", "load") for folder in folders]
    columns = ["", "Files", "Images a second", "First batch, s", "Driver's MB", "Driver's CPU, µs an image"]
    bench.report("A million files", columns, rows)
