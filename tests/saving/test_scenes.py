"""Encoded rows of one file each hold all its scenes."""

import numpy as np
import pytest
import tifffile

import rayimg

SHAPES = [(40, 30, 1), (30, 40, 1), (20, 20, 1)]


@pytest.fixture
def scenes(tmp_path):
    for shape in SHAPES:
        tifffile.imwrite(tmp_path / "m.tif", np.ones(shape[:2], np.uint8), append=True, metadata=None)
    return tmp_path / "m.tif"


@pytest.mark.parametrize(
    "options", [{"format": "jpeg"}, {"pack": "parquet"}, {"pack": "tar", "format": "tiff"}]
)
def test_each_is_saved_once(scenes, tmp_path, options):
    rayimg.save(rayimg.read(scenes, pixels="encoded"), tmp_path / "out", **options)
    assert sorted(one.shape for one in rayimg.arrays(rayimg.read(tmp_path / "out")["image"])) == sorted(
        SHAPES
    )


def test_their_file_counts_once(scenes):
    facts = rayimg.summarize(rayimg.scan(scenes, hashes="sha256")).to_dict()
    assert (facts["duplicates"], facts["file_bytes"]) == ({"sha256": 0}, scenes.stat().st_size)
