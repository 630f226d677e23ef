"""Prints a digest of what each part of the C library gives, so that two builds can be compared.

`python -m tests.native.digests FOLDER` writes its inputs there if they are missing, so both read the same.
"""

import hashlib
import sys
from itertools import product
from pathlib import Path

import nibabel
import numpy as np
import tifffile

import rayimg
from tests.native.jpegs import assorted, picture
from tests.pictures import encode, write

_SIZES = [
    {"size": size, "interpolation": interpolation, "fit": fit}
    for size, interpolation, fit in product(
        [(20, 30), (150, 131)], ["bicubic", "bilinear", "nearest"], ["pad", rayimg.RandomCrop(seed=0)]
    )
]
_CASES = {
    "jpeg": [{}, {"mode": "L"}, *_SIZES],
    "png": [{}, {"mode": "RGB"}, *_SIZES],
    "deep": [{"mode": "L"}, *_SIZES],
    "volumes": [{"orient": "LPS", "resample": (1, 1.1, 0.9)}, {"size": (9, 14, 11)}],
}


def write_inputs(folder):
    write(folder / "jpeg", {f"{n}.jpg": data for n, data in enumerate(assorted(30, longest=400))})
    colours = picture(70, 133)
    layers = (
        colours[..., 0],
        colours,
        np.dstack([colours, colours[::-1, :, 0]]),
        colours[..., 0] * np.uint16(257),
    )
    write(folder / "png", {f"{n}.png": encode(pixels, "PNG") for n, pixels in enumerate(layers)})
    for name in ("deep", "volumes"):
        (folder / name).mkdir()
    for dtype in ("uint8", "int16", "uint16", "float32"):
        voxels = (
            np.random.default_rng(0).uniform(0, 255 if dtype == "uint8" else 3000, (33, 41, 12)).astype(dtype)
        )
        tifffile.imwrite(folder / f"deep/{dtype}.tif", voxels[..., 0])
        nibabel.save(
            nibabel.Nifti1Image(voxels, np.diag([0.8, 0.7, 2.5, 1])), folder / f"volumes/{dtype}.nii"
        )


def digest(arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def digests(folder):
    if not folder.exists():
        write_inputs(folder)
    for name, cases in _CASES.items():
        for options in cases:
            yield f"{digest(rayimg.arrays(rayimg.read(folder / name, **options)['image']))} {name} {options}"
    imagenet = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    for options in _SIZES:
        batches = rayimg.Loader(folder / "jpeg", 8, mode="RGB", normalize=imagenet, **options)
        yield f"{digest(batch['image'] for batch in batches)} batches {options}"


if __name__ == "__main__":
    print(*digests(Path(sys.argv[1])), sep="\n")
