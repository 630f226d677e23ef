"""Small inputs for tests, and Pillow as the independent reader of them."""

import io

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

import rayimg

PETS = ["cats/1.jpg", "cats/2.png", "dogs/1.jpg", "dogs/young/3.jpg"]


def picture(height=40, width=56, seed=0):
    """Smooth RGB, different for each seed and with no symmetry."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 7, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.BICUBIC))


def encode(array, format="JPEG", **settings):
    stream = io.BytesIO()
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(stream, format, **settings)
    return stream.getvalue()


def sample_files(names=PETS):
    formats = {"png": "PNG"}
    return {
        name: encode(picture(seed=seed), formats.get(name[-3:], "JPEG")) for seed, name in enumerate(names)
    }


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def by_pillow(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    return np.atleast_3d(np.asarray(image.convert("RGB") if image.mode == "CMYK" else image))


def read_bytes(folder, data, name="image.jpg", **options):
    write(folder, {name: data})
    return rayimg.arrays(rayimg.read(folder / name, **options)["image"])[0]


def assert_holds(table, files):
    """The table's rows are these files' pixels, in this order."""
    files = list(files.values() if isinstance(files, dict) else files)
    assert table["error"].to_pylist() == [None] * len(files)
    assert table["file_bytes"].to_pylist() == list(map(len, files))
    for image, data in zip(rayimg.arrays(table["image"]), files, strict=True):
        np.testing.assert_array_equal(image, by_pillow(data), strict=True)


def psnr(first, second):
    assert first.shape == second.shape
    return 10 * np.log10(255**2 / max(np.mean((first.astype(float) - second) ** 2), 1e-9))


def table_of(dataset):
    return pa.concat_tables(dataset.iter_batches(batch_size=None, batch_format="pyarrow"))
