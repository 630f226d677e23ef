"""What one driver spends on 100 million images in shards, and on a folder of a million, on large clusters.

This is a simulation. The plan is the real one for 1,600 CPUs, and a real Ray runs its tasks, on this
machine. Their readers are stand-ins, which give one row for each task, so `save` has one pack a task to name.
"""

import time
from tempfile import TemporaryDirectory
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


def _small_rows(block):
    return block.select(["id"])


def simulate(url, cpus, ending):
    """Give the number of tasks, and the seconds of the driver's CPU."""
    options = {"size": 224, "fit": "crop", "mode": "RGB", "indexed": False}
    row = pa.Table.from_batches([next(iter(rayimg.stream(url, 1, **options)))])

    class StandIn(load._Reader):
        def __call__(self, partition, number, earlier):
            yield row.select(self.spec.schema.names)

    start_ray()
    nodes = [NODE_CPUS] * (cpus // NODE_CPUS)
    with patch.multiple(load, node_cpus=lambda: nodes, _Reader=StandIn), TemporaryDirectory() as folder:
        cpu = time.process_time()
        images = rayimg.load(url, **options)
        if ending == "save":
            saved = rayimg.save(images, folder, "jpeg", pack="parquet")
            return sum(saved["rows"].to_pylist()), time.process_time() - cpu
        rows = images.map_batches(_small_rows, batch_size=None, batch_format="pyarrow").materialize()
    # Only if Ray fuses the two steps do the blocks of pixels, which the stand-ins lack, not pass the driver.
    assert "ReadImages->MapBatches" in rows.stats()
    return rows.count(), time.process_time() - cpu


def run(bench):
    path, rows = photo_shard(bench, 2 if bench.quick else 250)
    (images, cpus), found = (10**5, 32) if bench.quick else (10**8, 1600), []
    with shard_server([path]) as server:
        url = f"{server.url}/late0/{{1..{images // rows}}}.tar"
        for ending in ("save", "map_batches"):
            tasks, seconds = in_fresh_process(simulate, url, cpus, ending)
            found.append((ending, images, cpus, tasks, seconds, seconds / images * 1e6))
    columns = ["Then", "Images", "CPUs", "Tasks", "Driver's CPU, s", "µs an image"]
    bench.report("One driver over shards, simulated", columns, found)

    costs, plans = Costs(np.full(10**6, 240e3), np.full(10**6, 187e3)), []
    for slots in (16, 64, 256, 1600, 6400):
        cuts = even_cuts(costs, slots, 160 << 20)
        longest = np.ceil((len(cuts) - 1) / slots) * np.diff(cuts).max() * costs.work[0] / 1e9
        plans.append((slots, len(cuts) - 1, float(longest + len(cuts) * seconds / tasks)))
    bench.report("A folder of a million, worked out from its plan", ["CPUs", "Tasks", "Seconds"], plans)
