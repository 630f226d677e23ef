"""What a picture's values mean, and what `mode` makes of each kind."""

import numpy as np
import pydicom
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import rayimg

RGBA = np.random.default_rng(0).integers(0, 256, (8, 12, 4), "u1")


def row(path, **options):
    return rayimg.read(path, **options).to_pylist()[0]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.tga", "a.jp2"])
@pytest.mark.parametrize("stored", ["RGBA", "LA"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_transparency_is_laid_on_the_background(tmp_path, name, stored, mode):
    picture = Image.fromarray(RGBA).convert(stored)
    picture.save(path := tmp_path / name)
    assert row(path)["photometric"] == {"RGBA": "rgb+alpha", "LA": "gray+alpha"}[stored]
    for options, colour in ({}, "white"), ({"background": (9, 99, 199)}, (9, 99, 199)):
        expected = Image.alpha_composite(Image.new("RGBA", picture.size, colour), picture.convert("RGBA"))
        assert_allclose(row(path, mode=mode, **options)["image"].squeeze(), expected.convert(mode), atol=1)
    assert_array_equal(row(path, mode=mode, background=False)["image"].squeeze(), picture.convert(mode))


@pytest.mark.parametrize("tiles", [None, rayimg.Tiles((8, 12))])
def test_a_tiff_says_whether_its_fourth_sample_is_alpha(tmp_path, tiles):
    tifffile.imwrite(path := tmp_path / "a.tif", RGBA, photometric="rgb", extrasamples=["unspecified"])
    assert row(path, tiles=tiles)["photometric"] == "bands"
    assert_array_equal(row(path, mode="RGB", tiles=tiles)["image"], RGBA[..., :3])
    assert (row(path, mode="RGBA", tiles=tiles)["image"][..., 3] == 255).all()

    multiplied = np.frombuffer(Image.fromarray(RGBA).convert("RGBa").tobytes(), "u1").reshape(RGBA.shape)
    tifffile.imwrite(path, multiplied, photometric="rgb", extrasamples=["assocalpha"])
    assert_array_equal(row(path, mode="RGBA", tiles=tiles)["image"], Image.open(path))
    on_white = multiplied[..., :3] + (255 - multiplied[..., 3:])
    assert_allclose(row(path, mode="RGB", tiles=tiles)["image"], on_white, atol=1)


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.bmp", "a.tif", "a.tga"])
def test_a_palette_gives_indices_or_colours(tmp_path, name):
    Image.fromarray(RGBA[..., :3]).quantize(8).save(path := tmp_path / name)
    assert (row(path)["photometric"], row(path, mode="P")["photometric"]) == ("rgb", "indexed")


def test_floats_with_white_at_zero_are_turned_by_mode(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", np.float32([[0, 1]]), photometric="miniswhite")
    assert row(path)["photometric"] == "inverted"
    assert row(path, mode="L")["image"].ravel().tolist() == [255, 0]


def test_the_window_of_an_empty_first_frame_burns_out_no_other(tmp_path):
    image, groups = pydicom.Dataset(), [pydicom.Dataset(), pydicom.Dataset()]
    for group, width in zip(groups, (20, 1000), strict=True):
        group.FrameVOILUTSequence = [window := pydicom.Dataset()]
        window.WindowCenter, window.WindowWidth = width / 2, width
    image.SOPClassUID, image.PerFrameFunctionalGroupsSequence = pydicom.uid.EnhancedMRImageStorage, groups
    image.set_pixel_data(np.uint16([[[10, 10]], [[200, 800]]]), "MONOCHROME2", 16)
    image.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    assert_allclose(row(tmp_path / "a.dcm", mode="L")["image"][1].ravel(), [51, 204], atol=1)
