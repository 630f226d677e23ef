"""Camera-sized and ImageNet-sized JPEGs to 224×224, and the quality of the result."""

import os
from functools import partial

import numpy as np
from PIL import Image

import rayimg
from benchmarks import peers
from benchmarks.inputs import CAMERAS, camera_files, files_of, photo_copies
from benchmarks.peers import drain, psnr

SIZE = (224, 224)
# Quality is judged against Pillow's full decode and the filter nearest to each runner's own; else bilinear.
FILTERS = {"bicubic": Image.BICUBIC, "OpenCV": Image.BOX, "pyvips": Image.LANCZOS}


def by_opencv(path):
    import cv2

    cv2.setNumThreads(1)
    with Image.open(path) as image:
        shrink = min(image.size) / SIZE[0]
    flags = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}
    image = cv2.imread(path, next((flags[factor] for factor in flags if factor <= shrink), cv2.IMREAD_COLOR))
    return cv2.cvtColor(cv2.resize(image, SIZE, interpolation=cv2.INTER_AREA), cv2.COLOR_BGR2RGB)


def by_pyvips(path):
    import pyvips

    pyvips.cache_set_max(0)
    return pyvips.Image.thumbnail(path, SIZE[1], height=SIZE[0], size="force").numpy()


def run(bench):
    os.environ["VIPS_CONCURRENCY"] = "1"  # a file a thread is faster than threads within a file
    _compare(bench, "2 to 12 MP JPEGs to 224×224", camera_files(bench, 4 if bench.quick else 48))
    _compare(bench, "2 MP JPEGs to 224×224", camera_files(bench, 4 if bench.quick else 200, CAMERAS[:1]))
    _compare(bench, "ImageNet-sized JPEGs to 224×224", photo_copies(bench, 1 if bench.quick else 10))


def _compare(bench, title, folder):
    paths = files_of(folder)
    decoders = {
        "Pillow with draft": partial(peers.by_pillow, size=SIZE, draft=True),
        "OpenCV, reduced decode": by_opencv,
        "pyvips thumbnail": by_pyvips,
    }
    ours = {"stream, bilinear": {"interpolation": "bilinear"}, "stream, bicubic": {}}
    ours = {name: {"size": SIZE, "mode": "RGB"} | options for name, options in ours.items()}
    runners = {
        **{name: lambda one=one: drain(rayimg.stream(folder, **one)) for name, one in ours.items()},
        **peers.at_best(bench, decoders, folder),
        "Daft": peers.best_daft(bench, folder, SIZE),
        "Decoding alone, at full size": lambda: drain(peers.ceiling(folder)),
    }
    seconds = bench.race(runners, rounds=3)
    sample = paths[: 8 if len(paths) < 200 else 200]
    images = {name: list(map(way, sample)) for name, way in decoders.items()}
    images |= {name: rayimg.arrays(rayimg.read(sample, **options)["image"]) for name, options in ours.items()}
    images["Daft"] = peers.daft_images(sample, SIZE)
    rows = []
    for name, time in seconds.items():
        results = next((found for way, found in images.items() if name.startswith(way)), ())
        kernel = next((kernel for word, kernel in FILTERS.items() if word in name), Image.BILINEAR)
        truths = (peers.by_pillow(path, SIZE, kernel=kernel) for path in sample)
        scores = list(map(psnr, results, truths))
        quality = f"{np.median(scores):.1f}, {min(scores):.1f}" if scores else ""
        rows.append((name, len(paths) / time, f"{time / seconds['stream, bilinear']:.2f}×", quality))
    bench.report(title, ["", "Images a second", "stream, bilinear ÷ this", "PSNR in dB: median, worst"], rows)
