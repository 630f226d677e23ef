import numpy as np
import pytest
import tifffile

from tests.pictures import encode, picture, sample_files, write


@pytest.fixture
def pets(tmp_path):
    return write(tmp_path / "pets", sample_files())


@pytest.fixture
def mixed(tmp_path):
    """A photo, 16-bit grey, floats, a volume whose middle slice alone is bright, and a cut file."""
    photo = encode(picture())
    deep = np.linspace(1000, 3000, 30 * 20).reshape(30, 20).astype(np.uint16)
    folder = write(
        tmp_path / "mixed", {"a/1.jpg": photo, "a/2.png": encode(deep, "PNG"), "b/5.jpg": photo[:-300]}
    )
    tifffile.imwrite(folder / "b/3.tif", deep.astype(np.float32) / 1e6)
    volume = np.zeros((5, 16, 16), np.uint8)
    volume[2] = 200
    tifffile.imwrite(folder / "b/4.tif", volume, photometric="minisblack")
    return folder
