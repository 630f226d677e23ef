"""No-data values, windows and backgrounds."""

import numpy as np
import pytest
from PIL import Image

from rayimg.pixels.hashes import phash
from rayimg.pixels.mode import convert
from tests.formats import writers
from tests.formats.loading import assert_shows, decoded
from tests.formats.samples import GREY_ALPHA, RGB, RGBA

LOWEST = float(np.finfo("f4").min)


def declaring(text):
    return [(42113, "s", 0, text)]


@pytest.mark.parametrize(
    ("text", "dtype", "value"),
    [
        ("-9999", "i2", -9999),
        ("-9999.0", "i2", -9999),
        ("32767", "i2", 32767),
        ("255", "u1", 255),
        ("-9999.9", "f4", float(np.float32(-9999.9))),
        ("-3.40282e+38", "f4", LOWEST),
        ("-3.4028234663852886e+38", "f4", LOWEST),
        ("nan", "f4", np.nan),
        (str(2**64 - 1), "u8", 2**64 - 1),
    ],
)
def test_a_declared_value_is_read_and_fills_missing_tiles(text, dtype, value):
    tiles = iter([np.ones((16, 16), dtype), None])
    data = writers.tiff(tiles, shape=(16, 32), dtype=dtype, tile=(16, 16), extratags=declaring(text))
    header, pixels = decoded(data)
    np.testing.assert_equal(header.nodata, value)
    assert_shows(pixels[0, 15:17, 0], np.array([1, value], dtype))


@pytest.mark.parametrize(
    ("text", "dtype"), [("-9999", "u1"), ("nan", "i2"), ("0.5", "i2"), ("none", "f4"), ("1e99", "f4")]
)
def test_a_value_that_no_sample_can_have_is_ignored(text, dtype):
    assert decoded(writers.tiff(np.ones((2, 2), dtype), extratags=declaring(text)))[0].nodata is None


def test_the_value_is_in_the_units_of_the_pixels():
    header, pixels = decoded(
        writers.tiff(np.uint8([[5, 5]]), photometric="miniswhite", extratags=declaring("5"))
    )
    assert header.nodata == pixels[0, 0, 0] == 250


@pytest.mark.parametrize(
    ("values", "dtype", "options", "expected"),
    [
        ([-9999, 100, 120, 200], "i2", {"nodata": -9999}, [0, 0, 51, 255]),
        ([32767, 100, 120, 200], "i2", {"nodata": 32767.0}, [0, 0, 51, 255]),
        ([LOWEST, np.nan, 1, 2, 6], "f4", {"nodata": LOWEST}, [0, 0, 0, 51, 255]),
        ([np.nan, 1, 2, 6], "f4", {"nodata": np.nan}, [0, 0, 51, 255]),
        ([7, 7], "i2", {"nodata": 7}, [0, 0]),
        ([65535, 257], "u2", {"nodata": 65535}, [0, 1]),
        ([255, 9], "u1", {"nodata": 255}, [0, 9]),
        ([0, 100, 120, 250], "u1", {"window": (100, 200)}, [0, 0, 51, 255]),
        ([-500, -60, 900, 999], "i2", {"window": (-100, 100), "nodata": 999}, [0, 51, 255, 0]),
        ([0, 200, 4000], "u2", {"window": (0, 1000), "bits": 12}, [0, 51, 255]),
    ],
)
def test_the_range_that_becomes_8_bits(values, dtype, options, expected):
    array = np.array(values, dtype).reshape(1, -1, 1)
    assert convert(array, "L", **options).ravel().tolist() == expected
    assert convert(array, "RGB", **options)[0].T.tolist() == [expected] * 3
    assert array.tobytes() == np.array(values, dtype).tobytes()


def test_a_colour_is_no_data_only_in_all_its_channels():
    assert convert(np.uint8([[[255, 0, 9], [255] * 3]]), "RGB", nodata=255).tolist() == [
        [[255, 0, 9], [0] * 3]
    ]


def test_no_data_does_not_flatten_a_hash():
    terrain = np.random.default_rng(0).integers(0, 99, (32, 32, 1)).astype("f4")
    holed = terrain.copy()
    terrain[:9], holed[:9] = 0, LOWEST
    assert phash(holed, nodata=LOWEST) == phash(terrain) != phash(holed)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("pixels", [RGBA, GREY_ALPHA, RGB], ids=np.shape)
def test_a_background_shows_through_as_in_pillow(mode, pixels):
    colour = (255, 40, 200)
    over = writers.as_image(pixels).convert("RGBA")
    expected = np.atleast_3d(Image.alpha_composite(Image.new("RGBA", over.size, colour), over).convert(mode))
    assert_shows(convert(pixels, mode, background=colour), expected)
    assert_shows(convert(pixels[None] * np.uint16(257), mode, background=colour), expected[None])
