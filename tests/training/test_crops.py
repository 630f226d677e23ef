"""`RandomCrop` and `CenterCrop`, against Pillow's resize of the region that each row names."""

import io
import math
import random

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import rayimg
from tests.pictures import encode, picture, psnr, write

SIZE = (32, 40)


@pytest.fixture
def folder(tmp_path):
    sides = [(90, 120), (130, 70), (32, 40), (20, 300), (900, 1200)]
    return write(tmp_path, {f"a/{n}.jpg": encode(picture(*sides[n % 5], n), quality=95) for n in range(20)})


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize("fit", [rayimg.RandomCrop(seed=1), rayimg.CenterCrop(0.5)], ids=repr)
def test_a_row_shows_its_region(folder, fit, interpolation):
    for row in rayimg.read(folder, size=SIZE, fit=fit, interpolation=interpolation).to_pylist():
        resampling = Image.Resampling[interpolation.upper()]
        expected = np.asarray(Image.open(row["path"]).resize(SIZE[::-1], resampling, row["region"]))
        expected = expected[:, ::-1] if row.get("flipped") else expected
        assert psnr(row["image"], expected) > (99 if interpolation == "nearest" else 38)


def test_a_centre_crop_is_a_share_of_what_crop_shows(folder):
    table = rayimg.scan(folder / "a/0.jpg", size=(10, 10), fit=rayimg.CenterCrop(0.5))
    assert table["region"].to_pylist() == [[37.5, 22.5, 82.5, 67.5]]
    assert "flipped" not in table.column_names


def test_a_seeded_draw_follows_from_the_id_alone(folder):
    def regions(source, seed=3, **options):
        table = rayimg.scan(source, size=SIZE, fit=rayimg.RandomCrop(seed=seed), **options)
        return {row["id"]: (row["region"], row["flipped"]) for row in table.to_pylist()}

    drawn = regions(folder)
    assert regions(folder, shuffle=5, threads=1) == drawn != regions(folder, seed=4)
    assert regions(rayimg.scan(folder).take([7, 2])) == {7: drawn[7], 2: drawn[2]}
    assert regions(folder, seed=None) != regions(folder, seed=None)


def by_the_book(height, width, generator):
    """torchvision's documented rule, one draw at a time."""
    for _ in range(10):
        area = height * width * generator.uniform(0.08, 1)
        ratio = math.exp(generator.uniform(math.log(3 / 4), math.log(4 / 3)))
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            left, top = generator.randint(0, width - across), generator.randint(0, height - down)
            return left, top, left + across, top + down
    across = round(height * 4 / 3)  # only wide pictures are tried
    return (width - across) // 2, 0, (width - across) // 2 + across, height


@pytest.mark.parametrize("sides", [(60, 80), (30, 200), (5, 400)])
def test_the_draws_are_spread_as_torchvisions(tmp_path, sides):
    path = write(tmp_path, {"a.png": encode(picture(*sides), "PNG")}) / "a.png"
    table = rayimg.scan([path] * 4000, size=SIZE, fit=rayimg.RandomCrop(flip=0.25, seed=0))
    generator = random.Random(0)
    ours = np.array(table["region"].to_pylist())
    theirs = np.array([by_the_book(*sides, generator) for _ in range(4000)])
    shares = np.linspace(0.05, 0.95, 10)
    assert_allclose(np.quantile(ours, shares, 0), np.quantile(theirs, shares, 0), atol=0.03 * sides[1])
    assert (ours.min(), ours[:, 2].max()) == (theirs.min(), theirs[:, 2].max())
    assert np.mean(table["flipped"].to_pylist()) == pytest.approx(0.25, abs=0.03)


def test_a_cut_file_is_bad_wherever_its_crop_lies(tmp_path):
    data = encode(picture(400, 400))
    write(tmp_path, {"cut.jpg": data[: len(data) * 9 // 10], "empty.jpg": b""})
    crop = rayimg.RandomCrop(scale=(0.01, 0.01), seed=0)
    table = rayimg.read(sorted(tmp_path.iterdir()) * 10, size=SIZE, fit=crop, on_error="record")
    assert table["error"].null_count == 0
    pq.write_table(table, stored := io.BytesIO())
    assert pq.read_table(stored)["region"].to_pylist() == table["region"].to_pylist()


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"fit": rayimg.RandomCrop()}, "RandomCrop.*size"),
        ({"fit": rayimg.CenterCrop(), "size": SIZE, "tiles": rayimg.Tiles()}, "CenterCrop.*tiles"),
        ({"fit": rayimg.RandomCrop}, "fit"),
        ({"window": (0, 9)}, "window.*mode"),
        ({"window": (9, 0), "mode": "L"}, "window"),
        ({"background": (0, 0, 0), "mode": "RGBA"}, "background.*mode"),
        ({"background": (0, 0, 256), "mode": "RGB"}, "background"),
        ({"mode": "P", "interpolation": "bilinear"}, "mode.*interpolation"),
        ({"resample": (1, 1, 1), "interpolation": "bicubic"}, "resample.*bicubic"),
        ({"masks": "m", "pixels": "encoded"}, "encoded.*masks"),
        ({"masks": True}, "masks.*series"),
        ({"orient": "LLS"}, "orient"),
    ],
)
def test_options_that_make_no_sense_are_refused_by_name(folder, options, names):
    with pytest.raises(rayimg.Error, match=names):
        rayimg.read(folder, **options)


@pytest.mark.parametrize("wrong", [{"scale": (0.5, 0.1)}, {"ratio": (0, 1)}, {"flip": 2}, {"seed": -1}])
def test_a_wrong_crop_is_refused(wrong):
    with pytest.raises(rayimg.Error, match=next(iter(wrong))):
        rayimg.RandomCrop(**wrong)
