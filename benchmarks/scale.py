"""A million JPEGs beside a hundred thousand: the rate, the first batch, and what the driver spends."""

import importlib
import time
from pathlib import Path

import rayimg
from benchmarks import peers
from benchmarks.harness import in_fresh_process, private_megabytes
from benchmarks.inputs import jpegs
from benchmarks.load import start_ray


def _row_counts(images):
    """The blocks stay where the workers put them, as they do on a cluster."""
    return (bundle.num_rows() for bundle in images.iter_internal_ref_bundles())


def _waiting_cost(folder):
    """The share of a core that Ray's scheduling loop takes while nothing comes."""
    images = rayimg.load(next(Path(folder).rglob("*.jpg")), transform=lambda image: time.sleep(10) or image)
    start, cpu = time.perf_counter(), time.process_time()
    sum(_row_counts(images))
    return (time.process_time() - cpu) / (time.perf_counter() - start)


def _batch_sizes(verb, folder, daft_batch):
    if verb == "load":
        return _row_counts(rayimg.load(folder))
    return map(len, rayimg.stream(folder) if verb == "stream" else peers.daft(folder, batch=daft_batch))


def measure(verb, folder, daft_batch=None):
    if verb == "load":
        start_ray()
        importlib.import_module("ray.data")
    start, cpu = time.perf_counter(), time.process_time()
    first, count, peak = None, 0, 0
    for rows in _batch_sizes(verb, folder, daft_batch):
        first = first or time.perf_counter() - start
        count, peak = count + rows, max(peak, private_megabytes())
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    driver = ["", ""]
    if verb == "load":
        driver = [cpu / count * 1e6, (cpu - _waiting_cost(folder) * seconds) / count * 1e6]
    return verb, count, count / seconds, first, peak, *driver


def run(bench):
    folders = [jpegs(bench, count) for count in ((400, 2000) if bench.quick else (100_000, 1_000_000))]
    rows = [in_fresh_process(measure, verb, folder) for verb in ("stream", "load") for folder in folders]
    batch = peers.best_daft_batch(bench, jpegs(bench, 400 if bench.quick else 20_000))
    rows.append(in_fresh_process(measure, "Daft", folders[-1], batch))
    columns = ["", "Files", "Images a second", "First batch, s", "Driver's MB"]
    columns += ["Driver's CPU, µs an image", "Less Ray's cost of waiting"]
    bench.report("A million files", columns, rows)
