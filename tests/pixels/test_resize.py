import numpy as np
import pytest
from PIL import Image

from rayimg.errors import BadFile
from rayimg.pixels.resize import Box, resize, resize_into
from tests.pictures import picture, psnr
from tests.pixels.cases import by_pillow, cases, resized, scattered

SMOOTH = ["bilinear", "bicubic"]
DEEP = ["int8", "uint16", "int16", ">u2", "uint32", "int32", "int64", "uint64", "float32", "float64"]
SCALE, OFFSET = np.float32([0.017, 0.018, -2, 1, 3]), np.float32([-2.1, -2, 0.5, 0, 9])


@pytest.mark.parametrize("interpolation", SMOOTH)
@pytest.mark.parametrize("shape", [(275, 380), (1000, 900), (30, 20)])
def test_photos_agree_with_pillow(interpolation, shape):
    array, box = picture(*shape), Box(2.5, 3, shape[0] * 0.8, shape[1] * 0.7)
    expected = by_pillow(array, (224, 224), box, interpolation)
    assert psnr(resized(array, (224, 224), box, interpolation), expected) > 50


@pytest.mark.parametrize("interpolation", SMOOTH)
def test_noise_agrees_with_pillow(interpolation):
    for _, array, box, size in cases(150):
        array = array // 2 + 64  # Pillow clips overshoot after going across, and we after going down
        error = resized(array, size, box, interpolation) - by_pillow(array, size, box, interpolation).astype(
            int
        )
        assert np.abs(error).max() <= 2


def test_overshoot_is_clipped():
    array, box = np.random.default_rng(0).choice(np.uint8([0, 255]), (1, 40, 3)), Box(0, 0, 1, 40)
    expected = by_pillow(array, (3, 150), box, "bicubic").astype(int)
    assert np.abs(resized(array, (3, 150), box) - expected).max() <= 1


@pytest.mark.parametrize("interpolation", SMOOTH)
@pytest.mark.parametrize("dtype", DEEP)
def test_deep_data_agrees_with_pillow(dtype, interpolation):
    for _, array, box, size in cases(25, dtype):
        expected = by_pillow(array, size, box, interpolation).astype(float)
        if array.dtype.kind != "f":
            expected = expected.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        slack = 3e-5 * np.ptp(array.astype(float)) + (1e-3 if array.dtype.kind == "f" else 0.51)
        np.testing.assert_allclose(resized(array, size, box, interpolation), expected, atol=slack)


@pytest.mark.parametrize("dtype", ["uint8", "bool", "int16", "float16", "float32", ">i8", "complex128"])
def test_nearest_equals_pillow(dtype):
    for _, array, box, size in cases(300 if dtype == "uint8" else 30, dtype):
        expected = by_pillow(array if dtype == "uint8" else array.real, size, box, "nearest").astype(dtype)
        np.testing.assert_array_equal(resized(array, size, box, "nearest"), expected)


def test_nearest_settles_centres_on_edges_as_pillow_does():
    for width in range(2, 200, 6):
        array, box = np.arange(width, dtype=np.uint8).reshape(1, -1, 1), Box(0, 0, 1, width)
        for size in [(1, count) for count in (7, 15, 21, 35, 49, 105)]:
            assert np.array_equal(
                resized(array, size, box, "nearest"), by_pillow(array, size, box, "nearest")
            )


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_layout_flip_and_normalize_change_nothing_else(dtype):
    for random, array, box, size in cases(200 if dtype == "uint8" else 50, dtype):
        interpolation, flip, alpha = random.choice([*SMOOTH, "nearest"]), *(random.random(2) < 0.4)
        expected = resized(array, size, box, interpolation, alpha=alpha)[:, :: -1 if flip else 1]
        if array.shape[2] == 1 and random.random() < 0.5:
            expected = expected.repeat(3, 2)
        normalize = None
        if random.random() < 0.5:
            normalize = SCALE[: expected.shape[2]], OFFSET[: expected.shape[2]]
            expected = expected.astype(np.float32) * normalize[0] + normalize[1]
        out = scattered(random, np.ones_like(expected))
        resize_into(scattered(random, array), out, box, interpolation, flip, alpha, None, normalize)
        np.testing.assert_array_equal(out, expected, strict=True)
        out[...] = 0
        assert not out.base.any(), "it wrote outside the view"


@pytest.mark.parametrize("width", [224, 37])
def test_a_channels_first_batch_is_filled_in_place(width):
    array, batch = picture(256, 256), np.zeros((3, 3, 224, width), np.float32)
    box, normalize = Box(9, 20, 224, width), (SCALE[:3], OFFSET[:3])
    resize_into(array, batch[1].transpose(1, 2, 0), box, flip=True, normalize=normalize)
    expected = array[9:233, 20 : 20 + width][:, ::-1] * SCALE[:3] + OFFSET[:3]
    np.testing.assert_array_equal(batch[1], expected.transpose(2, 0, 1))
    assert not batch[::2].any()


def test_the_default_is_bicubic_only_for_8_bits():
    for dtype, usual in [("uint8", "bicubic"), ("int8", "bicubic"), ("uint16", "bilinear")]:
        array = (picture() // 2).astype(dtype)
        assert np.array_equal(resize(array, (50, 50)), resize(array, (50, 50), interpolation=usual))


@pytest.mark.parametrize(
    "value",
    [np.uint8(255), np.int16(-32768), np.uint32(2**32 - 1), np.int64(2**52 + 1), np.float64(0.1), np.True_],
    ids=repr,
)
@pytest.mark.parametrize("interpolation", SMOOTH)
def test_flat_areas_stay_flat(value, interpolation):
    for size in [(1, 1), (7, 3000)]:
        assert np.all(resized(np.full((3000, 9, 1), value), size, None, interpolation) == value)


def test_a_large_offset_costs_no_detail():
    ramp = 1e15 + 2 * np.arange(60.0).reshape(1, -1, 1)
    np.testing.assert_array_equal(resize(ramp, (1, 30))[:, 1:-1], ramp[:, 2:-2:2] + 1)


@pytest.mark.parametrize("channels", [2, 4])
def test_alpha_agrees_with_pillow(channels):
    array = np.dstack([picture()[..., : channels - 1], picture(seed=1)[..., :1] // 2 + 128])
    array[:5, :, -1] = 255
    expected = np.asarray(Image.fromarray(array).resize((45, 20), Image.Resampling.BILINEAR))
    assert psnr(resized(array, (20, 45), None, "bilinear", alpha=True), expected) > 45


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_hidden_colours_take_no_part(dtype):
    array = np.zeros((40, 40, 4), dtype)
    array[:, :21], array[:, 21:] = (255, 0, 0, 255), (0, 255, 0, 0)
    result = resized(array, (7, 7), None, "bilinear", alpha=True)
    assert result[..., 1].max() == 0 and 0 < result[3, 3, 3] < 255
    np.testing.assert_allclose(result[:, :4, 0], 255, rtol=1e-6)


@pytest.mark.parametrize("interpolation", SMOOTH)
@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [
        ("uint8", 0),
        ("int16", -2000),
        ("float32", np.nan),
        ("float32", np.float64(-3.4e38)),
        ("float64", -1.7e308),
    ],
)
def test_nodata_is_never_blended(dtype, nodata, interpolation):
    for random, array, box, size in cases(25):
        holes = array < random.integers(256)
        result = resized(np.where(holes, nodata, 100).astype(dtype), size, box, interpolation, nodata=nodata)
        under_centres = by_pillow(holes.astype(np.uint8), size, box, "nearest")
        np.testing.assert_allclose(result, np.where(under_centres, nodata, 100).astype(dtype), rtol=1e-5)


@pytest.mark.parametrize("interpolation", SMOOTH)
def test_data_far_from_nodata_is_resized_as_usual(interpolation):
    array = picture(60, 60).astype(np.float32)
    expected = resized(array, (25, 25), None, interpolation)
    array[:10] = -9999
    result = resized(array, (25, 25), None, interpolation, nodata=-9999)
    np.testing.assert_allclose(result[8:], expected[8:], atol=1e-3)


@pytest.mark.parametrize("interpolation", SMOOTH)
def test_nodata_and_alpha_work_together(interpolation):
    array = np.full((30, 30, 2), 200, np.uint8)
    array[:10], array[20:] = 7, (90, 0)
    result = resized(array, (7, 7), None, interpolation, alpha=True, nodata=7)
    assert result[:5, 3, 0].tolist() == [7, 7, 200, 200, 200]


def test_data_never_blends_into_the_nodata_value():
    array = np.int16([0, 0, -1, 1, -1, 1, -1, 1]).reshape(1, -1, 1)
    assert (resize(array, (1, 4), nodata=0) == 0).ravel().tolist() == [True, False, False, False]


def test_complex_pixels_are_not_blended():
    with pytest.raises(BadFile, match="complex64 pixels cannot be resized"):
        resize(np.ones((4, 4, 1), np.complex64), (2, 2))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"box": Box(0, 1, 8, 8)}, "box"),
        ({"box": Box(-1, 0, 4, 4)}, "box"),
        ({"box": Box(0, 0, 0, 4)}, "box"),
        ({"box": Box(np.nan, 0, 4, 4)}, "box"),
        ({"out": np.empty((4, 4, 2), np.uint8)}, "channels"),
        ({"out": np.empty((4, 4, 3), np.int8)}, "dtype"),
        ({"out": np.broadcast_to(np.uint8(0), (4, 4, 3))}, "read-only"),
        ({"normalize": (SCALE[:3], OFFSET[:3])}, "dtype"),
        ({"out": np.empty((4, 4, 3), np.float32), "normalize": (SCALE[:2], OFFSET[:2])}, "each channel"),
    ],
)
def test_jobs_that_do_not_fit_are_refused(change, message):
    job = {"array": picture(8, 8), "out": np.empty((4, 4, 3), np.uint8), "box": Box(0, 0, 8, 8)}
    with pytest.raises(ValueError, match=message):
        resize_into(**job | change)
