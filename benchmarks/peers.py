"""The other ways to decode a folder. Each lists it, uses every core, and yields its images in batches."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import simplejpeg
from PIL import Image

import rayimg
from benchmarks.inputs import files_of

CORES = len(os.sched_getaffinity(0))


def drain(batches):
    return sum(map(len, batches))


def _chunks(folder, most=64):
    """Workers take chunks of files, which is faster than a task a file."""
    paths = files_of(folder)
    step = min(most, max(1, len(paths) // (8 * CORES)))
    return [paths[start : start + step] for start in range(0, len(paths), step)]


def in_threads(decode, folder, threads=CORES):
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(lambda some: [decode(path) for path in some], _chunks(folder))


_SHARED_BYTES = 96 << 20
_shared = None


def _into_shared_memory(decode, paths):
    at = os.getpid() % 2 * _SHARED_BYTES // 2
    for path in paths:
        image = decode(path)
        if at + image.size > _SHARED_BYTES:  # the copy is what is timed, and nothing reads it
            at = 0
        _shared[at : (at := at + image.size)] = image.ravel()
    return paths


@cache
def _processes():
    """Started once, outside the timing. They hand pixels over in shared memory, which beats pickling them."""
    context = multiprocessing.get_context("spawn")
    return context.Pool(CORES, _attach, [context.RawArray("B", _SHARED_BYTES)])


def _attach(memory):
    global _shared
    _shared = np.frombuffer(memory, np.uint8)


def in_processes(decode, folder):
    return _processes().imap(partial(_into_shared_memory, decode), _chunks(folder))


def _trial(folder):
    """The third of the files on which a peer's settings are chosen."""
    paths = files_of(folder)
    return paths[: -(-len(paths) // 3)]


def at_best(bench, decoders, folder, before=lambda: None):
    """A runner for each way to decode a file, at its fastest: on one thread, on threads or on processes."""
    best, trial = {}, _trial(folder)
    for name, decode in decoders.items():
        _processes().map(
            decode, files_of(folder)[:1] * 4 * CORES, 1
        )  # so that they have imported its library
        ways = {
            f"{name}, {CORES} threads": partial(in_threads, decode),
            f"{name}, {4 * CORES} threads": partial(in_threads, decode, threads=4 * CORES),
            f"{name}, {CORES} processes": partial(in_processes, decode),
            f"{name}, one thread": partial(in_threads, decode, threads=1),
        }
        if os.path.getsize(files_of(folder)[0]) > 8000:  # one thread can win only on tiny files
            ways.popitem()
        seconds = bench.race(
            {way: lambda way=way, ways=ways: drain(ways[way](trial)) for way in ways}, 1, before
        )
        fastest = min(seconds, key=seconds.get)
        best[fastest] = lambda way=ways[fastest]: drain(way(folder))
    return best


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


def by_pillow(path, size=None, draft=False, kernel=Image.BILINEAR):
    with Image.open(path) as image:
        if draft:
            image.draft("RGB", size)
        if image.mode != "RGB":
            image = image.convert("RGB")
        return np.asarray(image.resize(size, kernel) if size else image)


def by_opencv(path):
    import cv2

    cv2.setNumThreads(1)  # a file a thread is faster than threads within a file
    return cv2.imread(path, cv2.IMREAD_COLOR_RGB)


DECODERS = {"Pillow": by_pillow, "OpenCV": by_opencv}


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
    batch = best_daft_batch(bench, _trial(folder), size)
    return lambda: drain(daft(folder, size, batch))


def best_daft_batch(bench, folder, size=None):
    sizes = (None,) if bench.quick else (None, 16, 128, 1024)
    runners = {batch: lambda batch=batch: drain(daft(folder, size, batch)) for batch in sizes}
    seconds = bench.race(runners, rounds=1)
    return min(seconds, key=seconds.get)


def daft_images(paths, size=None):
    return [np.asarray(image) for image in daft_frame(paths, size).to_pydict()["image"]]


def check_agreement(folder, daft_tolerance):
    """Pillow's and OpenCV's pixels must equal ours. Daft has its own JPEG decoder, which rounds otherwise."""
    paths = files_of(folder)[:50]
    images = rayimg.arrays(rayimg.read(paths, mode="RGB")["image"])
    for ours, path, dafts in zip(images, paths, daft_images(paths), strict=True):
        assert all(np.array_equal(ours, decode(path)) for decode in DECODERS.values()), path
        assert np.abs(ours.astype(int) - dafts).mean() <= daft_tolerance, path


def psnr(image, truth):
    return 10 * np.log10(255**2 / max(np.mean((np.atleast_3d(image).astype(float) - truth) ** 2), 1e-3))
