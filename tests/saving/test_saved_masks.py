import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import rayimg
from rayimg.table.image import image_column

MASKS = [np.full((40, 56, 1), number, np.uint8) for number in (1, 1, 2)]


@pytest.fixture
def rows(pets):
    """One picture three times, twice with the same mask."""
    return rayimg.read(pets).take([0, 0, 0]).append_column("mask", image_column(MASKS))


def test_each_mask_lies_beside_its_picture(rows, tmp_path):
    saved = rayimg.save(rows, tmp_path / "out", "jpeg").to_pylist()
    assert len({row["path"] for row in saved}) == 3
    for row, mask in zip(saved, MASKS, strict=True):
        assert row["mask_path"] == row["path"].removesuffix(".jpg") + ".mask.png"
        assert_array_equal(Image.open(row["mask_path"]), mask[..., 0])


def test_a_lost_mask_is_written_again(rows, tmp_path):
    rayimg.save(rows.slice(2), tmp_path / "out", name="a")
    (tmp_path / "out/a.mask.png").unlink()
    assert rayimg.save(rows.slice(2), tmp_path / "out", name="a")["written"].to_pylist() == [True]


def test_they_give_no_rows_unless_named(rows, tmp_path):
    out = tmp_path / "out"
    saved = rayimg.save(rows, out)
    archives = [shutil.make_archive(tmp_path / "copy", kind, out) for kind in ("zip", "tar")]
    for source in (out, f"{out}/*/*.png", f"{out}/**/*.png", *archives):
        assert rayimg.scan(source)["channels"].to_pylist() == [3, 3, 3]
    for source in (saved["mask_path"].to_pylist(), f"{out}/**/*.mask.png"):
        assert rayimg.scan(source)["channels"].to_pylist() == [1, 1, 1]
    paired = rayimg.read(saved.select(["path", "mask_path"]), masks="mask_path")
    assert_array_equal(rayimg.to_numpy(paired["mask"]), MASKS)


def test_a_packed_mask_comes_back(rows, tmp_path):
    rayimg.save(rows, tmp_path / "out", pack="parquet")
    assert_array_equal(rayimg.to_numpy(rayimg.read(tmp_path / "out", masks="mask")["mask"]), MASKS)
