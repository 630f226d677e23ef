"""The other ways to decode a folder. Each lists it, uses every core, and yields its images in batches."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import simplejpeg
from PIL import Image

import rayimg
from benchmarks.inputs import files_of

CORES = len(os.sched_getaffinity(0))


def drain(batches):
    return sum(map(len, batches))


def in_threads(decode, folder, run=64):
    """Threads take runs of files, which is faster than a task a file."""
    paths = files_of(folder)
    run = min(run, max(1, len(paths) // (8 * CORES)))
    with ThreadPoolExecutor(CORES) as pool:
        runs = (paths[start : start + run] for start in range(0, len(paths), run))
        yield from pool.map(lambda some: [decode(path) for path in some], runs)


def ceiling(folder):
    """Bare threads decoding JPEGs into a buffer that each reuses: no table, no checks, nothing kept."""
    own = threading.local()

    def decode(path):
        if not hasattr(own, "buffer"):
            own.buffer = bytearray(64 << 20)
        descriptor = os.open(path, os.O_RDONLY)
        data = os.read(descriptor, os.fstat(descriptor).st_size)
        os.close(descriptor)
        simplejpeg.decode_jpeg(data, "RGB", buffer=own.buffer)

    return in_threads(decode, folder)


def by_pillow(path, size=None, draft=False):
    with Image.open(path) as image:
        if draft:
            image.draft("RGB", size)
        if image.mode != "RGB":
            image = image.convert("RGB")
        return np.asarray(image.resize(size, Image.BILINEAR) if size else image)


def pillow(folder, size=None, draft=False):
    return in_threads(lambda path: by_pillow(path, size, draft), folder)


def daft_frame(paths, size=None, **download):
    import daft
    from daft import functions

    image = functions.decode_image(functions.download(daft.col("path"), **download), mode="RGB")
    if size:
        image = functions.resize(image, *size)
    return daft.from_pydict({"path": paths}).with_column("image", image)


def daft(folder, size=None, batch=None):
    """Daft's own listing is slower than ours by scandir, so it gets the paths. Nothing is converted."""
    import daft

    with daft.execution_config_ctx(**({"default_morsel_size": batch} if batch else {})):
        yield from daft_frame(files_of(folder), size).iter_partitions()


def best_daft(bench, folder, size=None):
    """A runner for Daft at the fastest of a few batch sizes."""
    batch = best_daft_batch(bench, folder, size)
    return lambda: drain(daft(folder, size, batch))


def best_daft_batch(bench, folder, size=None):
    runners = {batch: lambda batch=batch: drain(daft(folder, size, batch)) for batch in (None, 16, 128, 1024)}
    seconds = bench.race(runners, rounds=1)
    return min(seconds, key=seconds.get)


def daft_images(paths, size=None):
    return [np.asarray(image) for image in daft_frame(paths, size).to_pydict()["image"]]


def check_agreement(folder, daft_tolerance):
    """Pillow's pixels must equal ours. Daft has a JPEG decoder of its own, which rounds differently."""
    paths = files_of(folder)[:50]
    images = rayimg.arrays(rayimg.read(paths)["image"])
    for ours, path, dafts in zip(images, paths, daft_images(paths), strict=True):
        assert np.array_equal(ours, by_pillow(path)), path
        assert np.abs(ours.astype(int) - dafts).mean() <= daft_tolerance, path
