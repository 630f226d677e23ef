"""What precedes the first batch of 40,000 shards of 250 MB, beside 4,096.

One server pretends to hold them.
"""

import statistics
import time
from itertools import product
from urllib.request import urlopen

import rayimg
from benchmarks.harness import in_fresh_process, peak_megabytes
from benchmarks.load import start_ray
from benchmarks.shard_server import shard_server
from benchmarks.streamed import photo_shard

COUNTS, BATCH = (4096, 40_000), 256
PIXELS = {"size": 224, "fit": "crop", "mode": "RGB"}


def first_batch(verb, url, storage_options):
    """Give the seconds, the peak megabytes of this process, and the megabytes sent. Ray is started first."""
    if verb == "load":
        start_ray()
    if storage_options:
        import s3fs  # noqa: F401
    options, start = PIXELS | {"storage_options": storage_options, "indexed": False}, time.perf_counter()
    if verb == "Loader":
        batches = rayimg.Loader(url, BATCH, shuffle=True, rank=7, world_size=256, epoch_rows=10**8, **options)
    elif verb == "load":
        batches = rayimg.load(url, **options).iter_batches(batch_size=BATCH)
    else:
        batches = rayimg.stream(url, BATCH, **options)
    assert len(next(batches := iter(batches))["label_id"]) == BATCH
    seconds, peak = time.perf_counter() - start, peak_megabytes()
    server = storage_options["endpoint_url"] if storage_options else url.partition("/late")[0]
    with urlopen(f"{server}/sent") as reply:
        return seconds, peak, int(reply.read()) / 1e6


def run(bench):
    path, _ = photo_shard(bench, 2 if bench.quick else 250)
    rows = []
    with shard_server([path]) as server:
        bucket = {"endpoint_url": server.url, "anon": True}
        places = {"HTTP": (f"{server.url}/late0", None), "S3": ("s3://late0", bucket)}
        for verb, place in [*product(("stream", "Loader"), places), ("load", "HTTP")]:
            top, options = places[place]
            found = {count: [] for count in COUNTS}
            for count in COUNTS * (1 if bench.quick or verb == "load" else 3):
                server.sent.value = 0
                found[count].append(
                    in_fresh_process(first_batch, verb, f"{top}/{{0..{count - 1}}}.tar", options)
                )
            few, many = ([*map(statistics.median, zip(*found[count], strict=True))] for count in COUNTS)
            name = "Loader, shuffled, one rank of 256" if verb == "Loader" else verb
            rows.append(
                (
                    name,
                    place,
                    many[2],
                    many[0],
                    f"{many[0] / few[0]:.2f}×",
                    many[1],
                    f"{many[1] / few[1]:.2f}×",
                )
            )
    columns = [
        "",
        "From",
        "MB fetched",
        "Seconds",
        "Seconds ÷ those of 4,096",
        "Peak MB",
        "Peak ÷ that of 4,096",
    ]
    bench.report("The first batch of 40,000 shards", columns, rows)
