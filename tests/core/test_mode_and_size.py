import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

import rayimg
from rayimg.pixels.mode import convert
from rayimg.pixels.resize import resize
from tests.pictures import encode, picture, psnr, read_bytes

RGBA = np.dstack([picture(), picture(seed=1)[..., :1]])


def through_png(folder, array, **options):
    return read_bytes(folder, imagecodecs.png_encode(np.ascontiguousarray(array)), "image.png", **options)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize("stored", [RGBA[..., 0], RGBA[..., 2:], RGBA[..., :3], RGBA], ids=np.shape)
def test_modes_agree_with_pillow(tmp_path, stored, mode):
    expected = np.atleast_3d(np.asarray(Image.fromarray(stored).convert(mode)))
    options = {"mode": mode, "background": None if mode == "RGBA" else False}
    np.testing.assert_array_equal(through_png(tmp_path, stored, **options), expected, strict=True)
    np.testing.assert_array_equal(through_png(tmp_path, stored.astype(np.uint16) * 257, **options), expected)


@pytest.mark.parametrize(
    ("values", "dtype", "bits", "expected"),
    [
        ([0, 2048, 4095], "uint16", 12, [0, 128, 255]),
        ([-1000, -500, 3000], "int16", None, [0, 32, 255]),
        ([np.nan, 1, 2, 5, np.inf], "float32", None, [0, 0, 64, 255, 255]),
        ([7, 7], "float64", None, [0, 0]),
    ],
)
def test_deep_data_is_scaled_not_clipped(values, dtype, bits, expected):
    assert convert(np.array(values, dtype).reshape(1, -1, 1), "L", bits).ravel().tolist() == expected


@pytest.mark.parametrize("size", [(30, 30), (20, 90), (200, 100)])
def test_fits_agree_with_pillow(tmp_path, size):
    stored = picture(100, 150)
    image, wide = Image.fromarray(stored), size[::-1]
    expected = {"stretch": image.resize(wide), "crop": ImageOps.fit(image, wide)}
    for fit, reference in expected.items():
        assert psnr(through_png(tmp_path, stored, size=size, fit=fit), np.asarray(reference)) > 48


def test_pad_centres_and_inside_never_enlarges(tmp_path):
    white = np.full((20, 40), 255, np.uint8)
    padded = through_png(tmp_path, white, size=(20, 20), fit="pad")[..., 0]
    assert padded[5:15].min() == 255 and padded[:5].max() == padded[15:].max() == 0
    assert through_png(tmp_path, white, size=(20, 20), fit="inside").shape == (10, 20, 1)
    assert through_png(tmp_path, white, size=(99, 99), fit="inside").shape == (20, 40, 1)


def test_every_crop_box_is_accepted():
    from rayimg.pixels.crop import place

    for height, width, rows, columns in np.random.default_rng(0).integers(1, 60, (500, 4)).tolist():
        box = place(height, width, (rows, columns), "crop").box
        assert np.all(resize(np.full((height, width, 3), 9, np.uint8), (rows, columns), box) == 9)


def test_resizing_is_anti_aliased(tmp_path):
    stripes = np.tile(np.array([0, 255], np.uint8), (200, 100))
    assert np.abs(through_png(tmp_path, stripes, size=(23, 23)).astype(int) - 128).max() <= 6


def test_hidden_colours_do_not_bleed(tmp_path):
    array = np.zeros((40, 40, 4), np.uint8)
    array[:, :21], array[:, 21:] = (255, 0, 0, 255), (0, 255, 0, 0)
    assert through_png(tmp_path, array, size=(7, 7))[..., 1].max() == 0


@pytest.mark.parametrize(
    "dtype", ["int8", "uint16", "int16", "uint32", "int32", "int64", "float32", "float64"]
)
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_any_dtype_resizes_slice_by_slice(dtype, channels):
    ramp = np.arange(60) * 2 - (0 if dtype[0] == "u" else 60)
    volume = np.broadcast_to(ramp[:, None], (2, 8, 60, channels)).astype(dtype)
    result = resize(volume, (4, 30))
    assert (result.shape, result.dtype) == ((2, 4, 30, channels), dtype)
    np.testing.assert_allclose(result[1, 2, 2:-2, -1], (ramp[::2] + 1)[2:-2], atol=1e-3)


def test_rows_that_differ_say_how_to_stack(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encode(picture()))
    (tmp_path / "b.jpg").write_bytes(encode(picture(9, 9)[..., 0]))
    with pytest.raises(rayimg.Error, match=r"size=.*mode="):
        rayimg.to_numpy(rayimg.read(tmp_path)["image"])
    column = rayimg.read(tmp_path, size=(4, 6), mode="RGB")["image"]
    assert rayimg.to_numpy(column).shape == (2, 4, 6, 3)
    assert np.shares_memory(rayimg.to_numpy(column), rayimg.arrays(column.slice(1))[0])
    assert not rayimg.to_numpy(column).flags.writeable and rayimg.to_numpy(column, copy=True).flags.writeable
