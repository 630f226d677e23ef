import json

import imagehash
import numpy as np
import pytest
import tifffile
from PIL import Image

import rayimg
from tests.pictures import by_pillow, encode, picture, sample_files, write


def test_the_facts(pets):
    summary = rayimg.summarize(rayimg.stream(pets, 3))
    facts = json.loads(json.dumps(summary.to_dict()))
    pixels = np.stack([by_pillow(data) for data in sample_files().values()]).reshape(-1, 3)
    np.testing.assert_allclose([facts["mean"], facts["std"]], [pixels.mean(axis=0), pixels.std(axis=0)])
    assert facts["formats"] == {"jpeg": 3, "png": 1}
    assert facts["labels"] == {"cats": 2, "dogs": 1, "young": 1}
    assert (facts["count"], facts["errors"], facts["width"]["median"]) == (4, 0, 56)
    assert "jpeg (3), png (1)" in str(summary)


def test_unlike_pixels_are_not_averaged_together(mixed):
    facts = rayimg.summarize(rayimg.read(mixed, on_error="record")).to_dict()
    assert facts["mean"] is None
    means = {(kind["dtype"], kind["channels"]): kind["mean"][0] for kind in facts["pixels"]}
    assert len(means) == 4 and means["uint8", 1] == 40
    assert facts["errors"] == 1 and facts["error_examples"][0]["path"].endswith("5.jpg")


def test_a_small_spread_survives_a_large_mean_and_nans(tmp_path):
    values = 1e9 + np.random.default_rng(0).normal(size=(4, 50, 50))
    values[0, 0, 0] = np.nan
    for n, plane in enumerate(values):
        tifffile.imwrite(tmp_path / f"{n}.tif", plane)
    (kind,) = rayimg.summarize(rayimg.stream(tmp_path, 1)).to_dict()["pixels"]
    assert kind["std"][0] == pytest.approx(np.nanstd(values), rel=1e-6)
    assert kind["not_finite"] == 1


def test_a_dataset_gives_the_same_facts(local_ray, mixed):
    here = rayimg.summarize(rayimg.read(mixed, on_error="record", hashes="phash")).to_dict()
    assert rayimg.summarize(rayimg.load(mixed, on_error="record", hashes="phash")).to_dict() == here


def test_hashes_find_copies_and_likenesses(tmp_path):
    original = picture(200, 300)
    smaller = np.asarray(Image.fromarray(original).resize((150, 100)))
    files = {"1.png": encode(original, "PNG"), "2.png": encode(original, "PNG")}
    write(tmp_path, files | {"3.jpg": encode(smaller), "4.jpg": encode(picture(seed=1))})
    table = rayimg.scan(tmp_path, hashes=["sha256", "phash"])
    hashes = table["phash"].to_pylist()
    assert hashes == [int(str(imagehash.phash(Image.open(path))), 16) for path in sorted(tmp_path.iterdir())]
    assert (hashes[0] ^ hashes[2]).bit_count() <= 4 < 16 < (hashes[0] ^ hashes[3]).bit_count()
    assert rayimg.summarize(table).to_dict()["duplicates"]["sha256"] == 1


def test_hashes_that_pandas_rounded_are_pointed_out(mixed):
    frame = rayimg.scan(mixed, hashes="phash", on_error="record").to_pandas(ignore_metadata=True)
    with pytest.warns(UserWarning, match="rounded"):
        assert rayimg.summarize(frame).to_dict()["duplicates"] == {}
