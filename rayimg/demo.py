"""A small labelled set of drawn pictures, for trying rayimg with no data at hand."""

import colorsys
import logging
import os
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from rayimg.api import load

# The radius at each corner of a shape's outline, going round.
_OUTLINES = {"circle": [0.85] * 60, "square": [1.05] * 4, "star": [1.1, 0.45] * 5, "triangle": [1.1] * 3}
_SIZES = [(192, 192), (224, 168), (168, 224), (240, 160)]
_OVERSAMPLING = 2  # Pillow draws without smoothing


def write_samples(folder: str | os.PathLike[str], count: int = 48, seed: int = 0) -> Path:
    """Draw `count` JPEGs and PNGs of several sizes into circle/, square/, star/ and triangle/ of `folder`."""
    random, labels = np.random.default_rng(seed), list(_OUTLINES)
    for index in range(count):
        label = labels[index % len(labels)]
        path = Path(folder, label, f"{index:04d}.{'png' if index % 5 == 4 else 'jpg'}")
        path.parent.mkdir(parents=True, exist_ok=True)
        _draw(label, random).save(path, quality=90)
    return Path(folder)


def _draw(label: str, random: np.random.Generator) -> Image.Image:
    size = _SIZES[random.integers(len(_SIZES))]
    canvas = np.multiply(size, _OVERSAMPLING)
    hue = random.random()
    corners = [_colour(hue + random.uniform(-0.1, 0.1), 0.7, random.uniform(0.2, 0.6)) for _ in range(4)]
    backdrop = Image.fromarray(np.array(corners, np.uint8).reshape(2, 2, 3))
    picture = backdrop.resize(tuple(canvas), Image.Resampling.BICUBIC)
    radii = np.array(_OUTLINES[label]) * canvas.min() * random.uniform(0.26, 0.36)
    turns = np.arange(len(radii)) / len(radii) + random.random()
    centre = complex(*canvas * random.uniform(0.42, 0.58, 2))
    points = [(point.real, point.imag) for point in centre + radii * np.exp(2j * np.pi * turns)]
    ImageDraw.Draw(picture).polygon(points, _colour(hue + 0.5, random.uniform(0.3, 0.7), 1))
    return picture.reduce(_OVERSAMPLING)


def _colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, saturation, value))


def _connect_quietly() -> None:
    from rayimg.ray.dataset import connect

    connect(logging_level=logging.ERROR, log_to_driver=False)
    logging.getLogger("ray.data").setLevel(logging.ERROR)


def run(folder: str | None = None) -> None:
    """Write the samples, load them on Ray and print the table. They are kept only if `folder` is given."""
    with tempfile.TemporaryDirectory(prefix="rayimg-") as scratch:
        samples = write_samples(folder or scratch)
        print(f'>>> rayimg.load({os.fspath(samples)!r}, size=(64, 64), mode="RGB").to_pandas()', flush=True)
        _connect_quietly()
        frame = load(samples, size=(64, 64), mode="RGB", progress=False).to_pandas()
    shown = frame[["id", "path", "label", "label_id", "format", "width", "height", "image"]]
    print(shown.to_string(index=False, max_rows=12))
    print(f"\n{len(frame)} rows. Now try your own images: rayimg summary FOLDER")
