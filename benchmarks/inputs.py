"""Benchmark inputs, cut from real photographs and kept between runs."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

from PIL import Image

DISTINCT = 20_000
_PER_FOLDER = 1000


def photographs(bench, least=0):
    pictures = (Image.open(path).convert("RGB") for path in sorted(bench.photos.rglob("*.jpg")))
    return [picture for picture in pictures if min(picture.size) >= least]


def _place(folder, index, suffix):
    path = folder / f"class{index // _PER_FOLDER:04d}" / f"{index:07d}.{suffix}"
    if index % _PER_FOLDER == 0 or not path.parent.exists():
        path.parent.mkdir(exist_ok=True)
    return path


def crops(bench, count, suffix, side=250):
    """A labelled folder of distinct 250×250 crops, shrunk to `side`. JPEGs are quality 75, 4:2:0."""

    def make(folder):
        pictures = photographs(bench, 270)
        spots = [
            (picture, x, y)
            for picture in pictures
            for x in range(0, picture.width - 250, 5)
            for y in range(0, picture.height - 250, 5)
        ]

        def save(numbered):
            index, (picture, x, y) = numbered
            picture.crop((x, y, x + 250, y + 250)).resize((side, side)).save(_place(folder, index, suffix))

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(save, enumerate(random.Random(0).sample(spots, count))))

    return bench.folder(f"{suffix}-{side}-{count}", make)


def jpegs(bench, count):
    """`count` 250×250 JPEGs: distinct up to DISTINCT, hard links to those beyond."""
    return crops(bench, count, "jpg") if count <= DISTINCT else linked(bench, count)


def linked(bench, count):
    def make(folder):
        originals = files_of(crops(bench, min(count, 200 if bench.quick else DISTINCT), "jpg"))
        for index in range(count):
            path = _place(folder, index, "jpg")
            path.unlink(missing_ok=True)
            os.link(originals[index % len(originals)], path)

    return bench.folder(f"linked-{count}", make)


def files_of(folder):
    """A folder's files in order, by the fastest plain walk. The peers that cannot list use it."""
    paths = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        paths += files_of(entry.path) if entry.is_dir() else [entry.path]
    return paths
