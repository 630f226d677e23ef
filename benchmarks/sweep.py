"""Nodes × threads × read_on, best of two, as sweep.csv and sweep.png in the work folder.

As a suite it starts its own nodes on this machine. For a running cluster, run this on the head:
    python -m benchmarks.sweep SOURCE [OUTPUT_FOLDER]
There the pool's size stands in for the number of nodes, and every node must see SOURCE.
"""

import sys
import time
from collections import Counter
from itertools import product
from pathlib import Path

import pandas as pd
import ray

import rayimg
from benchmarks.inputs import crops, files_of, jpegs
from benchmarks.nodes import Nodes, bytes_read_for_workers
from benchmarks.sources import late_server

DELAY_SECONDS = 0.5  # long enough that nodes which share two cores mostly wait
READ_ON = ("workers", "driver")


def _pass(source, **options):
    """One load, whose blocks stay on the nodes that made them."""
    fetched, start, cpu = bytes_read_for_workers(), time.perf_counter(), time.process_time()
    images = rayimg.load(source, progress=False, **options)
    listed, rows = time.perf_counter(), Counter()
    for bundle in images.iter_internal_ref_bundles():
        places = ray.experimental.get_local_object_locations(bundle.block_refs)
        for block, facts in zip(bundle.block_refs, bundle.metadata, strict=True):
            rows[tuple(places[block]["node_ids"])] += facts.num_rows
    return {
        "images_a_second": rows.total() / (time.perf_counter() - start),
        "seconds": time.perf_counter() - listed,
        "listing_seconds": listed - start,
        "fewest_rows": min((count for node, count in rows.items() if node), default=0),
        "most_rows": max((count for node, count in rows.items() if node), default=0),
        "driver_cpu_us": (time.process_time() - cpu) / rows.total() * 1e6,
        "driver_read_mb": (bytes_read_for_workers() - fetched) / 1e6,
    }


def measure(source, rounds, in_stages, **options):
    """The stages overlap, so each is given the time that it adds to a load of those before it."""

    def best(**more):
        return max(
            (_pass(source, **options, **more) for _ in range(rounds)),
            key=lambda found: found["images_a_second"],
        )

    found = best()
    whole = found.pop("seconds")
    if in_stages:
        read, decoded = (
            min(whole, best(pixels="none", verify=verify)["seconds"]) for verify in (False, True)
        )
        found |= {
            "reading_seconds": read,
            "decoding_seconds": decoded - read,
            "distributing_seconds": whole - decoded,
        }
    else:
        found["driver_read_mb"] = None  # the counter misses sockets
    return options | found


def write(rows, folder):
    import matplotlib.pyplot as plt

    sweep = pd.DataFrame(rows).round(2)
    sweep.to_csv(folder / "sweep.csv", index=False)
    groups = sweep.groupby("storage")
    figure, (row,) = plt.subplots(1, len(groups), figsize=(10, 3.4), squeeze=False, layout="constrained")
    for axes, (storage, some) in zip(row, groups, strict=True):
        rates = some.pivot(index="nodes", columns=["read_on", "threads"], values="images_a_second")
        rates.plot(ax=axes, marker="o", title=storage, ylabel="Images a second", xticks=rates.index)
        axes.set_ylim(0)
    figure.savefig(folder / "sweep.png", dpi=90)
    return sweep


def run(bench):
    count, rounds = (200, 1) if bench.quick else (10_000, 2)
    folder, rows = jpegs(bench, count), []
    # Tiny files, so that latency is the only limit: four nodes would use up two cores on larger ones.
    served = files_of(crops(bench, 200 if bench.quick else 20_000, "jpg", side=32))[:16_384]
    with Nodes(store_bytes=512 << 20) as cluster, late_server(served, DELAY_SECONDS) as urls:
        for nodes in (2,) if bench.quick else (1, 2, 4):
            cluster.add(*(f"node{number}" for number in range(len(cluster.workers), nodes)))
            _pass(folder)  # starts the workers
            for read_on, threads in product(READ_ON, (4,) if bench.quick else (1, 4)):
                found = measure(folder, rounds, True, read_on=read_on, threads=threads)
                rows.append({"storage": "disk", "nodes": nodes} | found)
            for read_on in READ_ON:
                found = measure(urls, rounds, False, read_on=read_on, threads=1)
                rows.append({"storage": f"HTTP, {DELAY_SECONDS} s late", "nodes": nodes} | found)
    sweep = write(rows, bench.work)
    bench.report("The node sweep", list(sweep.columns), sweep.astype(object).fillna("").to_numpy().tolist())


def _on_running_cluster(source, output="."):
    ray.init(address="auto")
    cpus = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    cpus = list(filter(None, cpus))
    counts = sorted({min(2**power, len(cpus)) for power in range(len(cpus).bit_length() + 1)})
    rows = [
        {"storage": "given", "nodes": nodes}
        | measure(source, 2, True, read_on=read_on, threads=threads, actors=nodes)
        for nodes, read_on, threads in product(counts, READ_ON, sorted({1, min(cpus)}))
    ]
    print(write(rows, Path(output)).to_string(index=False))


if __name__ == "__main__":
    _on_running_cluster(*sys.argv[1:])
