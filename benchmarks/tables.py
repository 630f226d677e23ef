"""Pictures in Parquet: beside the same files in a folder, Daft and `datasets`; and bytes in a Ray Dataset."""

import io
import os
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import rayimg
from benchmarks.harness import in_fresh_process, peak_megabytes
from benchmarks.inputs import files_of, jpegs, linked_copies
from benchmarks.load import blocks, start_ray
from benchmarks.peers import CORES, drain

SHARD_ROWS = 2500


def _table(paths):
    cells = [{"bytes": Path(path).read_bytes(), "path": os.path.basename(path)} for path in paths]
    return pa.table({"image": cells, "label": np.arange(len(paths)) % 10})


def shards(bench, folder):
    """As `datasets` writes them, in row groups of 100."""

    def make(target):
        import datasets

        datasets.disable_progress_bars()
        features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(10))
        paths, rows = files_of(folder), 100 if bench.quick else SHARD_ROWS
        for start in range(0, len(paths), rows):
            shard = datasets.Dataset(_table(paths[start : start + rows])).cast(features)
            shard.to_parquet(target / f"train-{start:06}.parquet", batch_size=100)

    return bench.folder(f"parquet-{folder.name}", make)


def by_daft(folder, batch):
    import daft

    with daft.execution_config_ctx(**({"default_morsel_size": batch} if batch else {})):
        image = daft.functions.decode_image(daft.col("image")["bytes"], mode="RGB")
        yield from daft.read_parquet(f"{folder}/*.parquet").with_column("image", image).iter_partitions()


def _pixels(rows):
    return [np.asarray(row["image"]).shape for row in rows]


def datasets_runners(bench, folder):
    """From its own Arrow cache, made beforehand. Its workers decode, and do not send the pixels back."""
    import datasets
    from torch.utils.data import DataLoader

    data = datasets.Dataset.from_parquet(f"{folder}/*.parquet", cache_dir=str(bench.work / "datasets-cache"))
    for row, ours in zip(data, rayimg.arrays(next(rayimg.stream(folder, 50))["image"]), strict=False):
        assert np.array_equal(row["image"], ours)
    loader = DataLoader(data, 128, num_workers=CORES, collate_fn=_pixels, persistent_workers=True)
    return {f"datasets, {CORES} workers": lambda: drain(loader)}


def by_pillow(batch):
    return {"image": np.stack([np.asarray(Image.open(io.BytesIO(data))) for data in batch["bytes"]])}


def on_ray(folder, rounds):
    """The best seconds of each, on one Ray, from blocks of bytes that are already in the object store."""
    ray, paths = start_ray(), files_of(folder)
    parts = (paths[start : start + 500] for start in range(0, len(paths), 500))
    source = ray.data.from_arrow(
        [pa.table({"bytes": [Path(one).read_bytes() for one in part]}) for part in parts]
    )
    ways = {
        "load": lambda: rayimg.load(source),
        "Pillow in map_batches, whole blocks": lambda: source.map_batches(by_pillow, batch_size=None),
        "Pillow in map_batches, 100 rows": lambda: source.map_batches(by_pillow, batch_size=100),
    }
    first = ways["load"]().take(1)[0]["image"]
    assert np.array_equal(first, by_pillow({"bytes": [Path(paths[0]).read_bytes()]})["image"][0])
    best = dict.fromkeys(ways, float("inf"))
    for name, way in [*ways.items()] * rounds:
        start = time.perf_counter()
        assert drain(blocks(way())) == len(paths)
        best[name] = min(best[name], time.perf_counter() - start)
    return best


def one_large_group(bench, folder, copies):
    """One row group, which is the worst case for memory."""

    def make(target):
        table = _table(files_of(folder)).select(["image"])
        table = pa.concat_tables([table] * copies)
        pq.write_table(table, target / "large.parquet", len(table), use_dictionary=False, compression=None)

    return bench.folder(f"parquet-large-{copies}", make) / "large.parquet"


def peak(source):
    return drain(rayimg.stream(source)), peak_megabytes()


def run(bench):
    count = 400 if bench.quick else 20_000
    folder = jpegs(bench, count)
    parquet = shards(bench, folder)
    dafts = {batch: lambda batch=batch: drain(by_daft(parquet, batch)) for batch in (None, 128, 1024)}
    tried = bench.race(dafts, rounds=1)
    runners = {
        "stream from Parquet": lambda: drain(rayimg.stream(parquet)),
        "stream from Parquet, shuffled": lambda: drain(rayimg.stream(parquet, shuffle=0)),
        "stream from a folder": lambda: drain(rayimg.stream(folder)),
        "Daft": dafts[min(tried, key=tried.get)],
    }
    assert drain(rayimg.stream(parquet)) == drain(by_daft(parquet, None)) == count
    seconds = bench.race(runners | datasets_runners(bench, parquet), rounds=3)
    bench.report_rates("Parquet of 250×250 JPEGs", count, seconds)
    bench.report_rates(
        "A Ray Dataset of bytes", count, in_fresh_process(on_ray, folder, 1 if bench.quick else 2)
    )
    _memory(bench, folder, parquet)


def _memory(bench, folder, parquet):
    stored = sum(map(os.path.getsize, files_of(folder)))
    large = one_large_group(bench, folder, 2 if bench.quick else -(-2_000_000_000 // stored))
    cases = {
        "The shards": parquet,
        "Ten times the shards": linked_copies(bench, "parquet-linked", parquet, 10),
        f"One row group of {large.stat().st_size / 1e6:,.0f} MB": large,
    }
    rows = [(name, *in_fresh_process(peak, source)) for name, source in cases.items()]
    bench.report("Memory of stream from Parquet", ["", "Rows", "Peak MB"], rows)
