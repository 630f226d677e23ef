"""Streamed WebDataset shards: a whole epoch, against `webdataset` and Ray's `read_webdataset`."""

import io
import logging
import tarfile
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

import rayimg
from benchmarks.inputs import files_of
from benchmarks.load import start_ray
from benchmarks.peers import CORES, psnr
from benchmarks.shard_server import shard_server

SIDE, BATCH, SHARDS, RANKS = 224, 64, 16, 4


def photo_shard(bench, megabytes):
    """Give a shard of the photographs as they are, each with a comment of its own, and its count of rows."""
    photos = [path.read_bytes() for path in sorted(bench.photos.rglob("*.jp*g"))]
    count = int(megabytes * 1e6 / (np.mean(list(map(len, photos))) + 2000))

    def make(folder):
        with tarfile.open(folder / "shard.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for number, photo in enumerate(islice(cycle(photos), count)):
                jpeg = photo[:2] + b"\xff\xfe\x00\x0a%08d" % number + photo[2:]
                for suffix, data in (("cls", b"%d" % (number % 1000)), ("jpg", jpeg)):
                    member = tarfile.TarInfo(f"{number:07}.{suffix}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))

    return files_of(bench.folder(f"photo-shard-{megabytes}", make))[0], count


def _by_opencv(data):
    """The middle square at SIDE pixels, decoded at a reduced size where that leaves enough."""
    import cv2

    cv2.setNumThreads(0)
    least = min(Image.open(io.BytesIO(data)).size) // SIDE
    scales = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}
    flag = next((flag for scale, flag in scales.items() if least >= scale), cv2.IMREAD_COLOR)
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flag)
    side = min(image.shape[:2])
    top, left = ((length - side) // 2 for length in image.shape[:2])
    square = cv2.resize(
        image[top : top + side, left : left + side], (SIDE, SIDE), interpolation=cv2.INTER_AREA
    )
    return cv2.cvtColor(square, cv2.COLOR_BGR2RGB)


def _by_pillow(image):
    from PIL import ImageOps

    return np.asarray(ImageOps.fit(image, (SIDE, SIDE), Image.Resampling.BILINEAR))


def _webdataset(url, decoder, workers):
    import webdataset
    from torch.utils.data import DataLoader

    samples = webdataset.WebDataset(url, shardshuffle=False, empty_check=False)
    if decoder == "OpenCV":
        pairs = samples.to_tuple("jpg", "cls").map_tuple(_by_opencv, int)
    else:
        pairs = samples.decode("pil").to_tuple("jpg", "cls").map_tuple(_by_pillow, int)
    return DataLoader(pairs.batched(BATCH), batch_size=None, num_workers=workers)


def _loader(url, **options):
    return rayimg.Loader(url, BATCH, size=SIDE, fit="crop", mode="RGB", indexed=False, **options)


def _ray_row(row):
    return {"image": _by_opencv(row["jpg"]), "label_id": int(row["cls"])}


def _on_ray(url, path, shards, rows):
    import ray

    start_ray()
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    # Ray's reader asks a server about each file first, so it is spared the server.
    ways = {
        "load": lambda: rayimg.load(url, size=SIDE, fit="crop", mode="RGB", indexed=False),
        "read_webdataset with OpenCV, from the disk": lambda: ray.data.read_webdataset(
            [path] * shards, decoder=None
        ).map(_ray_row),
    }

    def drain(make):
        assert sum(bundle.num_rows() for bundle in make().iter_internal_ref_bundles()) == shards * rows

    rayimg.load(path, indexed=False).take(1)  # which starts the workers
    return {name: partial(drain, make) for name, make in ways.items()}


def run(bench):
    path, rows = photo_shard(bench, 2 if bench.quick else 25)
    shards = RANKS if bench.quick else SHARDS
    with shard_server([path]) as server:
        urls = {delay: f"{server.url}/late{delay}/{{0..{shards - 1}}}.tar" for delay in (0, 50)}
        ours, (images, labels) = next(iter(_loader(urls[0]))), next(iter(_webdataset(urls[0], "OpenCV", 0)))
        assert ours["label_id"].tolist() == labels.tolist()[: len(ours["label_id"])]
        assert np.median(list(map(psnr, ours["image"].transpose(0, 2, 3, 1), images.numpy()))) > 28

        def whole(batches, label):
            assert sum(len(batch[label]) for batch in batches()) == shards * rows

        for delay, url in urls.items():
            runners = {
                "Loader": partial(whole, partial(_loader, url), "label_id"),
                "Loader, shuffled": partial(whole, partial(_loader, url, shuffle=True), "label_id"),
            }
            for decoder, workers in (("Pillow", CORES), ("OpenCV", CORES), ("OpenCV", 2 * CORES)):
                batches = partial(_webdataset, url, decoder, workers)
                runners[f"webdataset with {decoder}, {workers} workers"] = partial(whole, batches, 1)
            title = f"An epoch of streamed shards over HTTP, {delay} ms late"
            bench.report_rates(title, shards * rows, bench.race(runners, rounds=2))

        time.sleep(0.2)
        fetched = []
        for shuffle in (None, True):
            server.sent.value, ids = 0, set()
            for rank in range(RANKS):
                options = {"rank": rank, "world_size": RANKS, "epoch_rows": shards * rows, "columns": "id"}
                ids.update(*(batch["id"].tolist() for batch in _loader(urls[0], shuffle=shuffle, **options)))
            assert len(ids) == shards * rows
            fetched.append((bool(shuffle), f"{server.sent.value / shards / Path(path).stat().st_size:.3f}×"))
        bench.report(
            f"An epoch by {RANKS} ranks together", ["Shuffled", "Fetched ÷ the shards' bytes"], fetched
        )
        seconds = bench.race(_on_ray(urls[0], path, shards, rows), rounds=2)
        bench.report_rates("An epoch of streamed shards on Ray", shards * rows, seconds)
