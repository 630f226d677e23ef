"""Camera-sized and ImageNet-sized JPEGs to 224×224, and the quality of the result."""

import os
import random
from functools import partial

import numpy as np
from PIL import Image

import rayimg
from benchmarks import peers
from benchmarks.inputs import files_of, photographs
from benchmarks.peers import drain

SIZE = (224, 224)
CAMERAS = [(1600, 1200), (2592, 1944), (3264, 2448), (4000, 3000)]


def camera_files(bench, count):
    """Mosaics of the photographs at their own resolution, since enlarged ones would lack fine detail."""

    def make(folder):
        pictures, chance = photographs(bench, 320), random.Random(0)
        for index in range(count):
            mosaic = Image.new("RGB", CAMERAS[index % len(CAMERAS)])
            for top in range(0, mosaic.height, 320):
                for left in range(0, mosaic.width, 320):
                    mosaic.paste(chance.choice(pictures), (left, top))
            mosaic.save(folder / f"{index:03d}.jpg", quality=90)

    return bench.folder(f"camera-{count}", make)


def imagenet_files(bench, copies):
    def make(folder):
        for index, path in enumerate(sorted(bench.photos.rglob("*.jpg")) * copies):
            (folder / f"{index:05d}.jpg").write_bytes(path.read_bytes())

    return bench.folder(f"imagenet-{copies}", make)


def by_opencv(path):
    import cv2

    with Image.open(path) as image:
        shrink = min(image.size) / SIZE[0]
    flags = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}
    image = cv2.imread(path, next((flags[factor] for factor in flags if factor <= shrink), cv2.IMREAD_COLOR))
    return cv2.cvtColor(cv2.resize(image, SIZE, interpolation=cv2.INTER_AREA), cv2.COLOR_BGR2RGB)


def by_pyvips(path):
    import pyvips

    return pyvips.Image.thumbnail(path, SIZE[1], height=SIZE[0], size="force").numpy()


def run(bench):
    os.environ["VIPS_CONCURRENCY"] = "1"  # a file a thread is faster than threads within a file
    import cv2
    import pyvips

    cv2.setNumThreads(1)
    pyvips.cache_set_max(0)
    _compare(bench, "2 to 12 MP JPEGs to 224×224", camera_files(bench, 4 if bench.quick else 96))
    _compare(bench, "ImageNet-sized JPEGs to 224×224", imagenet_files(bench, 1 if bench.quick else 15))


def _compare(bench, title, folder):
    paths = files_of(folder)
    decoders = {
        "Pillow, threaded": partial(peers.by_pillow, size=SIZE),
        "Pillow with draft": partial(peers.by_pillow, size=SIZE, draft=True),
        "OpenCV, reduced decode": by_opencv,
        "pyvips thumbnail": by_pyvips,
    }
    seconds = bench.race(
        {
            "stream": lambda: drain(rayimg.stream(folder, size=SIZE, mode="RGB")),
            "Daft": peers.best_daft(bench, folder, SIZE),
            **{name: lambda way=way: drain(peers.in_threads(way, folder)) for name, way in decoders.items()},
            "Decoding alone, at full size": lambda: drain(peers.ceiling(folder)),
        },
        rounds=3,
    )
    sample = paths[: 8 if len(paths) < 200 else 200]
    images = {name: list(map(way, sample)) for name, way in decoders.items()}
    images["stream"] = rayimg.arrays(rayimg.read(sample, size=SIZE, mode="RGB")["image"])
    images["Daft"] = peers.daft_images(sample, SIZE)
    truths = [np.asarray(Image.open(path).convert("RGB").resize(SIZE, Image.BICUBIC)) for path in sample]
    rows = []
    for name, time in seconds.items():
        scores = list(map(psnr, images.get(name, ()), truths))
        quality = f"{np.median(scores):.1f}, {min(scores):.1f}" if scores else ""
        rows.append((name, len(paths) / time, f"{time / seconds['stream']:.2f}×", quality))
    bench.report(title, ["", "Images a second", "stream ÷ this", "PSNR in dB: median, worst"], rows)


def psnr(image, truth):
    return 10 * np.log10(255**2 / max(np.mean((np.atleast_3d(image).astype(float) - truth) ** 2), 1e-3))
