"""Checks an installed rayimg against Pillow, with no test tools: python -I tests/installed.py [--no-ray]"""

import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import rayimg
from rayimg.cli import main
from rayimg.demo import write_samples

if __name__ == "__main__":
    assert Path(rayimg.__file__).is_relative_to(sysconfig.get_path("platlib")), (
        "this is not the installed copy"
    )
    main(["info"])
    with tempfile.TemporaryDirectory() as folder:
        paths = sorted(write_samples(folder).glob("*/*"))
        for path, pixels in zip(paths, rayimg.arrays(rayimg.read(folder)["image"]), strict=True):
            np.testing.assert_array_equal(pixels, Image.open(path))
        print(f"read gives Pillow's pixels for {len(paths)} files")
        if "--no-ray" not in sys.argv:
            ours = rayimg.load(folder, size=64, progress=False).take_batch(len(paths))["image"]
            np.testing.assert_array_equal(ours, rayimg.to_numpy(rayimg.read(folder, size=64)["image"]))
            print("load gives the same")
