"""Generated JPEGs of every kind that the lockstep decoder takes."""

import io
import random
from unittest import mock

import numpy as np
import simplejpeg
from PIL import Image, ImageFile

SAMPLINGS = ("gray", "444", "422", "420", "440", "rgb")


def picture(height, width, seed=0, noise=12):
    """Waves, a hard edge and noise, so that blocks have few coefficients and many."""
    chance = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width, :1][:2]
    waves = 128 + 140 * np.sin(y * chance.random(3) / 3 + x * chance.random(3) / 3)
    waves = np.where(x + y > chance.integers(height + width), 255 - waves, waves)
    return (waves + chance.normal(0, noise, waves.shape)).clip(0, 255).astype(np.uint8)


def encode(pixels, sampling="420", quality=80, restart=0, **options):
    """Pillow cannot write 4:4:0, so such a file has the standard tables and no restart markers."""
    if sampling == "440":
        return simplejpeg.encode_jpeg(pixels, quality, colorsubsampling="440")
    if sampling == "rgb":
        options |= {"keep_rgb": True}
    elif sampling != "gray":
        options |= {"subsampling": ":".join(sampling)}
    image, file = Image.fromarray(pixels[..., 0] if sampling == "gray" else pixels), io.BytesIO()
    with mock.patch.object(ImageFile, "MAXBLOCK", 1 << 20):  # or optimising noise overflows its buffer
        image.save(file, "JPEG", quality=quality, restart_marker_blocks=restart, **options)
    return file.getvalue()


def assorted(count, seed=0, longest=80):
    chance = random.Random(seed)
    for index in range(count):
        sides = (chance.randint(1, chance.choice((9, longest))) for _ in range(2))
        pixels = picture(*sides, seed + index, chance.choice((0, 5, 40)))
        quality, restart = chance.choice((1, 20, 50, 75, 90, 97, 100)), chance.choice((0, 0, 1, 2, 3, 7, 11))
        yield encode(
            pixels, SAMPLINGS[index % len(SAMPLINGS)], quality, restart, optimize=chance.random() < 0.5
        )


def split_tables(data):
    """A file as TIFF stores it: a stream of its tables, and the rest."""
    tables, rest, at = [], [], 2
    while data[at + 1] != 0xDA:
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        (tables if data[at + 1] in (0xC4, 0xDB) else rest).append(data[at:end])
        at = end
    return b"".join([b"\xff\xd8", *tables, b"\xff\xd9"]), b"".join([b"\xff\xd8", *rest, data[at:]])


def turned(data, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    return data[:2] + b"\xff\xe1" + (len(exif.tobytes()) + 2).to_bytes(2) + exif.tobytes() + data[2:]
