"""A million JPEGs beside a hundred thousand: the first batch, the rate after it, and what the driver spends.

All the files are listed and planned for, but only the first 50,000 are read.
"""

import time

import rayimg
from benchmarks import peers
from benchmarks.harness import in_fresh_process, private_megabytes
from benchmarks.inputs import jpegs
from benchmarks.load import start_ray, waiting_cost

READ = 50_000


def _batch_sizes(verb, folder, daft_batch):
    if verb == "load":  # the blocks stay where the workers put them, as they do on a cluster
        return (bundle.num_rows() for bundle in rayimg.load(folder).iter_internal_ref_bundles())
    return map(len, rayimg.stream(folder) if verb == "stream" else peers.daft(folder, batch=daft_batch))


def measure(verb, folder, daft_batch=None, has_waiting_cost=True):
    if verb == "load":
        start_ray()
    start, cpu = time.perf_counter(), time.process_time()
    sizes = _batch_sizes(verb, folder, daft_batch)
    next(sizes)
    first, first_cpu = time.perf_counter() - start, time.process_time() - cpu
    count, peak = 0, private_megabytes()
    for rows in sizes:
        count, peak = count + rows, max(peak, private_megabytes())
        if count >= READ:
            break
    seconds, cpu = time.perf_counter() - start - first, time.process_time() - cpu - first_cpu
    driver = ["", "", ""]
    if verb == "load":
        sizes.close()
        waiting = waiting_cost(folder) * seconds if has_waiting_cost else 0
        driver = [first_cpu, cpu / count * 1e6, (cpu - waiting) / count * 1e6]
    return first, count / seconds, peak, *driver


def run(bench):
    counts = (400,) if bench.quick else (100_000, 1_000_000)
    batch = peers.best_daft_batch(bench, jpegs(bench, 400 if bench.quick else 5000))
    cases = [*((verb, count) for verb in ("stream", "load") for count in counts), ("Daft", counts[-1])]
    rows = [
        (verb, count, *in_fresh_process(measure, verb, jpegs(bench, count), batch, not bench.quick))
        for verb, count in cases
    ]
    columns = ["", "Files", "First batch, s", "Then images a second", "Driver's MB"]
    columns += ["Driver's CPU to the first batch, s", "Then µs an image", "Less Ray's cost of waiting"]
    bench.report("A million files", columns, rows)
