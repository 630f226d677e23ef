"""WebDataset shards, turning URLs into shards, `exclude` and `duplicates`.

img2dataset pins libraries that clash with ours. Install it in an environment of its own, and set
IMG2DATASET to its program. Without that the baseline is threads of urllib and Pillow.
"""

import io
import os
import random
import subprocess
import tarfile
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import rayimg
from benchmarks.harness import in_fresh_process, peak_megabytes
from benchmarks.inputs import files_of, jpegs, linked_copies
from benchmarks.peers import CORES, by_pillow, ceiling, drain, psnr
from benchmarks.sources import late_server

SIDECARS = ["cls", "txt"]
SHARDS = 20
SIDE, QUALITY = 256, 95


def run(bench):
    folder = jpegs(bench, 200 if bench.quick else 20_000)
    paths = files_of(folder)
    shards = bench.folder(f"webdataset-{len(paths)}", partial(_write_shards, paths))
    _reading(bench, folder, shards)
    _memory(bench, shards)
    _urls(bench, paths[: 40 if bench.quick else 6000])
    count = 2000 if bench.quick else 1_000_000
    _exclude(bench, paths[0], count)
    row = in_fresh_process(find_duplicates, count)
    bench.report("`duplicates` at distance 6", ["Hashes", "Pairs", "Seconds", "Peak MB"], [(count, *row)])


def _write_shards(paths, folder):
    import webdataset

    with webdataset.ShardWriter(f"{folder}/%03d.tar", maxcount=len(paths) // SHARDS, verbose=0) as sink:
        for n, path in enumerate(paths):
            caption = f"A part of a photograph, number {n}, with a caption of the usual length."
            sink.write(
                {"__key__": f"{n:07}", "jpg": Path(path).read_bytes(), "cls": n % 1000, "txt": caption}
            )


def _stacked(samples):
    images, labels, captions = zip(*samples, strict=True)
    return np.stack(images), np.array(labels), captions


def _webdataset(shards, workers):
    import webdataset
    from torch.utils.data import DataLoader

    samples = webdataset.WebDataset(files_of(shards), shardshuffle=False, empty_check=False)
    tuples = samples.decode("rgb8").to_tuple("jpg", "cls", "txt")
    return DataLoader(tuples.batched(64, collation_fn=_stacked), batch_size=None, num_workers=workers)


def _reading(bench, folder, shards):
    images, labels, captions = next(iter(_webdataset(shards, 0)))
    ours = next(iter(rayimg.stream(shards, len(images), sidecars=SIDECARS)))
    assert np.array_equal(list(rayimg.arrays(ours["image"])), images)
    assert (ours["label_id"].to_pylist(), ours["txt"].to_pylist()) == (labels.tolist(), list(captions))
    count = len(files_of(folder))

    def whole(rows):
        assert rows == count

    def theirs(workers):
        return lambda: whole(sum(len(batch[0]) for batch in _webdataset(shards, workers)))

    tried = bench.race({workers: theirs(workers) for workers in (0, CORES, 2 * CORES)}, rounds=1)
    best = min(tried, key=tried.get)
    runners = {
        "stream, shards": lambda: whole(drain(rayimg.stream(shards, sidecars=SIDECARS))),
        "stream, folder": lambda: whole(drain(rayimg.stream(folder))),
        "Decoding alone, from the folder": lambda: drain(ceiling(folder)),
    }
    seconds = bench.race(runners, rounds=3)
    seconds[f"webdataset, {best} workers"] = min(tried[best], *bench.race({0: theirs(best)}, 1).values())
    bench.report_rates("WebDataset shards with `cls` and `txt`", count, seconds)


def stream_shards(shards):
    return drain(rayimg.stream(shards, sidecars=SIDECARS)), peak_megabytes()


def _memory(bench, shards):
    many = files_of(linked_copies(bench, "webdataset-linked", shards, 5))
    rows = [(len(some), *in_fresh_process(stream_shards, some)) for some in (many[: len(many) // 10], many)]
    bench.report("Memory of `stream` over shards", ["Shards", "Images", "Peak MB"], rows)


def _urls(bench, paths):
    ways = {"rayimg": partial(in_fresh_process, save_urls)}  # as img2dataset is, so both pay to start
    if program := os.environ.get("IMG2DATASET"):
        for threads in (8,) if bench.quick else (8, 64):
            ways[f"img2dataset, {threads} threads"] = partial(_img2dataset, program, threads)
    else:
        ways["urllib and Pillow, 32 threads"] = partial(in_fresh_process, save_urls_by_pillow)
    with late_server(paths, 0) as urls:
        # img2dataset takes seconds to start, which a long job would not notice.
        starts = {name: _time_to_save(way, urls[:CORES], paths) for name, way in ways.items()}
        seconds = {name: _time_to_save(way, urls, paths) for name, way in ways.items()}
    after = {name: seconds[name] - starts[name] for name in ways}
    rows = [
        (
            name,
            len(urls) / whole,
            f"{whole / seconds['rayimg']:.2f}×",
            starts[name],
            f"{after[name] / after['rayimg']:.2f}×",
        )
        for name, whole in seconds.items()
    ]
    columns = ["", "Images a second", "rayimg ÷ this", "Start, s", "rayimg ÷ this, after the start"]
    bench.report(f"URLs on loopback to shards of {SIDE}-pixel JPEGs", columns, rows)


def _time_to_save(way, urls, paths):
    """The shards must hold every caption, each with its own picture."""
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as folder:
        table = f"{work}/urls.parquet"
        pq.write_table(pa.table({"url": urls, "txt": list(map(str, range(len(urls))))}), table)
        start = time.perf_counter()
        way(table, folder)
        seconds = time.perf_counter() - start
        rows = rayimg.read(f"{folder}/*.tar", sidecars=[*SIDECARS, "json"], pixels="encoded")
    numbers = list(map(int, rows["txt"].to_pylist()))
    assert sorted(numbers) == list(range(len(urls)))
    for number, data in zip(numbers, rows["bytes"][:20].to_pylist(), strict=False):
        assert psnr(by_pillow(io.BytesIO(data)), by_pillow(paths[number], (SIDE, SIDE))) > 25
    return seconds


def save_urls(table, folder):
    rows = rayimg.stream(table, path_is_list=True, size=(SIDE, SIDE), fit="crop", mode="RGB")
    rayimg.save(rows, folder, "jpeg", quality=QUALITY, pack="tar")


def save_urls_by_pillow(table, folder):
    def fetch(url):
        with urllib.request.urlopen(url) as reply, Image.open(io.BytesIO(reply.read())) as image:
            image.convert("RGB").resize((SIDE, SIDE)).save(jpeg := io.BytesIO(), "JPEG", quality=QUALITY)
        return jpeg.getvalue()

    rows = pq.read_table(table).to_pydict()
    with ThreadPoolExecutor(32) as pool, tarfile.open(f"{folder}/0.tar", "w") as tar:
        for caption, jpeg in zip(rows["txt"], pool.map(fetch, rows["url"]), strict=True):
            for suffix, data in (("jpg", jpeg), ("txt", caption.encode())):
                member = tarfile.TarInfo(f"{caption}.{suffix}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))


def _img2dataset(program, threads, table, folder):
    """Its extras, a hash and EXIF, are turned off. Each process gets one shard."""
    options = {
        "url_list": table,
        "input_format": "parquet",
        "caption_col": "txt",
        "output_folder": folder,
        "output_format": "webdataset",
        "image_size": SIDE,
        "resize_mode": "center_crop",
        "encode_quality": QUALITY,
        "processes_count": CORES,
        "thread_count": threads,
        "number_sample_per_shard": -(-pq.read_metadata(table).num_rows // CORES),
        "compute_hash": None,
        "extract_exif": False,
    }
    quiet = {"NO_ALBUMENTATIONS_UPDATE": "1", "WANDB_MODE": "disabled"}
    command = [program, *(f"--{name}={value}" for name, value in options.items())]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | quiet)


def _exclude(bench, picture, count):
    """Only the one file that is left exists, so opening any other would be an error."""
    done = [f"/absent/photos/class{index // 1000:04}/{index:07}.jpg" for index in range(count)]
    source = pa.table({"path": [*done, picture]})
    random.Random(0).shuffle(done)
    with tempfile.TemporaryDirectory() as folder:
        for part in range(10):
            pq.write_table(pa.table({"path": done[part::10]}), f"{folder}/{part}.parquet")

        def scan(exclude):
            assert rayimg.scan(source, exclude=exclude)["id"].to_pylist() == [count]

        forms = {"A list": done, "A table": pa.table({"path": done}), "A folder of Parquet": folder}
        seconds = bench.race({name: partial(scan, form) for name, form in forms.items()}, rounds=2)
    title = f"Listing {count + 1:,} paths and excluding all but one"
    bench.report(title, ["`exclude`", "Seconds"], list(seconds.items()))


def find_duplicates(count):
    """Every hundredth hash is its neighbour's, a few bits changed. Brute force checks the first."""
    hashes = np.random.default_rng(0).integers(0, 1 << 64, count, np.uint64)
    hashes[1::100] = hashes[::100] ^ np.uint64(0x8000_0400_0020_0001)
    table = pa.table({"path": pa.array(np.arange(count)).cast(pa.string()), "phash": hashes})
    start = time.perf_counter()
    pairs = rayimg.duplicates(table, distance=6)
    seconds, peak = time.perf_counter() - start, peak_megabytes()
    found = [(int(pair["path"]), int(pair["other"])) for pair in pairs.to_pylist()]
    first = hashes[:2000]
    near = np.argwhere(np.triu(np.bitwise_count(first[:, None] ^ first) <= 6, 1))
    assert [pair for pair in found if max(pair) < len(first)] == list(map(tuple, near.tolist()))
    return len(found), seconds, peak
