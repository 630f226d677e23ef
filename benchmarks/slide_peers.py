"""The other ways to get a slide's tiles. Threads or processes each read a band of rows.

A process keeps its tiles to itself, which spares the peers the copy that a data loader would need.
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np
import simplejpeg
import tifffile

CORES = len(os.sched_getaffinity(0))
_CACHE_BYTES = 256 << 20


def fastslide_tiles(path, size, corners):
    import fastslide

    with fastslide.FastSlide.from_file_path(path, cache=_CACHE_BYTES) as slide:
        for corner in corners:
            yield slide.read_region(corner, 0, (size, size)).numpy()


def openslide_tiles(path, size, corners):
    import openslide

    with openslide.OpenSlide(path) as slide:
        slide.set_cache(openslide.OpenSlideCache(_CACHE_BYTES))
        for corner in corners:
            yield np.asarray(slide.read_region(corner, 0, (size, size)))[..., :3]


@cache
def _stored_tiles(path):
    """Each full-size tile's JPEG, by its left and top."""
    data = Path(path).read_bytes()
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        places = zip(
            grid(page.imagewidth, page.tilewidth), page.dataoffsets, page.databytecounts, strict=True
        )
        return {corner: data[start : start + length] for corner, start, length in places}


def bare_tiles(path, size, corners):
    """libjpeg-turbo alone, from bytes in memory into one buffer."""
    stored, buffer = _stored_tiles(path), np.empty((size, size, 3), np.uint8)
    for corner in corners:
        yield simplejpeg.decode_jpeg(stored[corner], buffer=buffer)


def grid(side, size):
    """The left and top of each whole tile, row by row."""
    starts = range(0, side - size + 1, size)
    return [(left, top) for top in starts for left in starts]


def _count(reader, path, size, corners):
    return sum(1 for _ in reader(path, size, corners))


def _share_out(pool, reader, path, size, corners):
    step = -(-len(corners) // CORES)
    bands = [corners[start : start + step] for start in range(0, len(corners), step)]
    return sum(pool.map(partial(_count, reader, path, size), bands))


@contextmanager
def pools():
    """Gives, by the kind of worker, a function of (reader, path, size, corners) that counts tiles."""
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(CORES, context) as processes, ThreadPoolExecutor(CORES) as threads:
        processes.submit(int).result()  # forks them all now, before any library has started threads
        yield {"threads": partial(_share_out, threads), "processes": partial(_share_out, processes)}
