"""What one driver spends on 100 million images in shards, and on a folder of a million, on large clusters.

This is a simulation. The plan is the real one for 1,600 CPUs, and a real Ray runs its tasks, on this
machine. Their readers are stand-ins, which give one row for each task.
"""

import time
from unittest.mock import patch

import numpy as np
import pyarrow as pa

import rayimg
from benchmarks.harness import in_fresh_process
from benchmarks.load import start_ray
from benchmarks.shard_server import shard_server
from benchmarks.streamed import photo_shard
from rayimg.core.partitioning import Costs, even_cuts
from rayimg.ray import load

NODE_CPUS = 32


class StandIn(load._Reader):
    def __call__(self, partition, number, earlier):
        yield pa.table([pa.nulls(1, field.type) for field in self.spec.schema], self.spec.schema)


def _small_rows(block):
    return block.select(["id"])


def simulate(url, cpus):
    start_ray()
    with (
        patch.object(load, "node_cpus", lambda: [NODE_CPUS] * (cpus // NODE_CPUS)),
        patch.object(load, "_Reader", StandIn),
    ):
        cpu = time.process_time()
        images = rayimg.load(url, size=224, fit="crop", mode="RGB", indexed=False)
        rows = images.map_batches(_small_rows, batch_size=None, batch_format="pyarrow").materialize()
    # Only if Ray fuses the two steps do the blocks of pixels, which the stand-ins lack, not pass the driver.
    assert "ReadImages->MapBatches" in rows.stats()
    return rows.count(), time.process_time() - cpu


def run(bench):
    path, rows = photo_shard(bench, 2 if bench.quick else 250)
    images, cpus = (10**6, 64) if bench.quick else (10**8, 1600)
    with shard_server([path]) as server:
        tasks, seconds = in_fresh_process(simulate, f"{server.url}/late0/{{1..{images // rows}}}.tar", cpus)
    columns = ["Images", "CPUs", "Tasks", "Driver's CPU, s", "µs an image"]
    bench.report(
        "One driver over shards, simulated", columns, [(images, cpus, tasks, seconds, seconds / images * 1e6)]
    )

    costs, plans = Costs(np.full(10**6, 240e3), np.full(10**6, 187e3)), []
    for slots in (16, 64, 256, 1600, 6400):
        cuts = even_cuts(costs, slots, 160 << 20)
        longest = np.ceil((len(cuts) - 1) / slots) * np.diff(cuts).max() * costs.work[0] / 1e9
        plans.append((slots, len(cuts) - 1, float(longest + len(cuts) * seconds / tasks)))
    bench.report("A folder of a million, worked out from its plan", ["CPUs", "Tasks", "Seconds"], plans)
