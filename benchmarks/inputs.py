"""Benchmark inputs, cut from real photographs and kept between runs."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

from PIL import Image

DISTINCT = 20_000
CAMERAS = [(1600, 1200), (2592, 1944), (3264, 2448), (4000, 3000)]
_PER_FOLDER = 1000


def photographs(bench, least=0):
    pictures = (
        Image.open(path).convert("RGB")
        for path in sorted(bench.photos.rglob("*.jpg"))[:: 5 if bench.quick else 1]
    )
    return [picture for picture in pictures if min(picture.size) >= least]


def _place(folder, index, suffix):
    path = folder / f"class{index // _PER_FOLDER:04d}" / f"{index:07d}.{suffix}"
    if index % _PER_FOLDER == 0 or not path.parent.exists():
        path.parent.mkdir(exist_ok=True)
    return path


def crops(bench, count, suffix, side=250):
    """A labelled folder of distinct 250×250 crops, shrunk to `side`.

    JPEGs are quality 75 and 4:2:0, each with Huffman tables of its own, so that no two share a header.
    """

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
            picture.crop((x, y, x + 250, y + 250)).resize((side, side)).save(
                _place(folder, index, suffix), optimize=suffix == "jpg"
            )

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(save, enumerate(random.Random(0).sample(spots, count))))

    return bench.folder(f"crops-{suffix}-{side}-{count}", make)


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


def evict(folder):
    """Drop a folder's files from the page cache."""
    os.sync()
    for path in files_of(folder):
        descriptor = os.open(path, os.O_RDONLY)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def files_of(folder):
    """A folder's files in order, by the fastest plain walk. The peers that cannot list use it."""
    if isinstance(folder, list):
        return folder
    paths = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        paths += files_of(entry.path) if entry.is_dir() else [entry.path]
    return paths


def camera_files(bench, count, sizes=CAMERAS):
    """Mosaics of the photographs at their own resolution, since enlarged ones would lack fine detail."""

    def make(folder):
        pictures, chance = photographs(bench, 320), random.Random(0)
        for index in range(count):
            width, height = sizes[(2 * (index == 0) if bench.quick else index) % len(sizes)]
            mosaic = Image.new("RGB", (width + chance.randrange(40), height + chance.randrange(40)))
            for top in range(0, mosaic.height, 320):
                for left in range(0, mosaic.width, 320):
                    mosaic.paste(chance.choice(pictures), (left, top))
            mosaic.save(folder / f"{index:03d}.jpg", quality=90, optimize=True)

    return bench.folder(f"cameras-{len(sizes)}-{count}", make)


def photo_copies(bench, copies):
    """The photographs as they are, so many times over. A comment gives each copy a header of its own."""

    def make(folder):
        for index, path in enumerate(
            sorted(bench.photos.rglob("*.jpg"))[:: 10 if bench.quick else 1] * copies
        ):
            (folder / f"{index:05d}.jpg").write_bytes(
                b"\xff\xd8\xff\xfe\0\x07%05d" % index + path.read_bytes()[2:]
            )

    return bench.folder(f"copies-{copies}", make)


def linked_copies(bench, name, source, copies):
    def make(folder):
        for number, path in enumerate(files_of(source) * copies):
            link = folder / f"{number:03}{os.path.splitext(path)[1]}"
            link.unlink(missing_ok=True)
            os.link(path, link)

    return bench.folder(name, make)
