"""`interpolation`, `mode="P"`, `background`, `window` and no-data."""

import io

import numpy as np
import pyarrow as pa
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import rayimg
from tests.features.annotations.test_masks_and_boxes import classes, palette_png
from tests.features.volumes.making import write_slice
from tests.pictures import encode, picture, read_bytes, write


def test_class_numbers_are_kept_and_never_blended(tmp_path):
    data = palette_png(classes(0))
    assert_array_equal(read_bytes(tmp_path, data, "a.png", mode="P")[..., 0], classes(0))
    expected = Image.open(io.BytesIO(data)).resize((23, 17), Image.NEAREST)
    assert_array_equal(read_bytes(tmp_path, data, "a.png", mode="P", size=(17, 23))[..., 0], expected)


def test_nearest_is_not_given_a_scaled_decode(tmp_path):
    data = encode(np.random.default_rng(0).integers(0, 256, (400, 400, 3), np.uint8))
    expected = Image.open(io.BytesIO(data)).resize((20, 20), Image.NEAREST)
    assert_array_equal(read_bytes(tmp_path, data, size=(20, 20), interpolation="nearest"), expected)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_background_is_behind_the_picture_and_round_it(tmp_path, mode):
    logo, colour = Image.fromarray(np.dstack([picture(), picture(seed=1)[..., 0]])), (250, 120, 10)
    expected = Image.new("RGBA", (56, 56), colour)
    expected.alpha_composite(logo, (0, 8))
    result = read_bytes(tmp_path, encode(logo, "PNG"), mode=mode, background=colour, size=(56, 56), fit="pad")
    assert_allclose(result.astype(int), np.atleast_3d(expected.convert(mode)), atol=1)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_a_window_replaces_the_usual_range(tmp_path, dtype):
    tifffile.imwrite(file := io.BytesIO(), np.array([[0, 10, 30, 61, 200]], dtype))
    result = read_bytes(tmp_path, file.getvalue(), "a.tif", mode="L", window=(10, 61))
    assert result.ravel().tolist() == [0, 0, 100, 255, 255]


def test_a_window_replaces_a_dicom_files_own(tmp_path):
    write_slice(tmp_path / "a.dcm", 0, 1, WindowCenter=5, WindowWidth=2)
    (values,) = rayimg.arrays(rayimg.read(tmp_path)["image"])
    low, high = float(values.min()), float(values.max()) + 9
    (shown,) = rayimg.arrays(rayimg.read(tmp_path, mode="L", window=(low, high))["image"])
    assert_allclose(shown, (values - low) * 255 / (high - low), atol=0.51)


@pytest.mark.parametrize("nodata", [-9999, float("nan")])
def test_no_data_sets_no_range_and_is_not_blended(tmp_path, nodata):
    heights = np.full((40, 40), 300, np.float32)
    heights[:, :13], heights[-1, -1] = nodata, 100
    tifffile.imwrite(file := io.BytesIO(), heights, extratags=[(42113, "s", 0, str(nodata))])
    raw = read_bytes(tmp_path, file.getvalue(), "a.tif", size=(10, 10))[0, :, 0]
    assert_allclose(raw, [nodata] * 3 + [300] * 7, rtol=1e-5)
    shown = read_bytes(tmp_path, file.getvalue(), "a.tif", size=(10, 10), mode="RGB")[0, :, 1]
    assert shown.tolist() == [0] * 3 + [255] * 7


@pytest.mark.parametrize("option", [{"size": (8, 8)}, {"mode": "L"}, {"transform": np.fliplr}])
def test_an_option_that_encoded_pixels_would_ignore_is_refused(tmp_path, option):
    with pytest.raises(rayimg.Error, match=f"encoded.*{next(iter(option))}"):
        rayimg.read(write(tmp_path, {"a.jpg": encode(picture())}), pixels="encoded", **option)


def test_a_users_column_with_one_of_our_names_is_kept(tmp_path):
    write(tmp_path, {"a.jpg": encode(picture())})
    source = pa.table(
        {"path": ["a.jpg"], "depth": ["d/a.png"], "format": [3], "width": [1], "source_depth": [0]}
    )
    (row,) = rayimg.scan(source, root=tmp_path).to_pylist()
    assert (row["depth"], row["width"], row["source_format"]) == (1, 56, 3)
    assert row["source_width"] == 1
    assert "source_width" not in rayimg.scan(rayimg.scan(tmp_path)).column_names
    assert (row["source_depth"], row["source_source_depth"]) == (0, "d/a.png")


def test_a_result_with_its_channels_first_is_read_again_by_its_true_axes(tmp_path):
    source = write(tmp_path, {"a.png": encode(picture(), "PNG")})
    first = rayimg.read(source, transform=lambda image: image.transpose(2, 0, 1))
    np.testing.assert_array_equal(rayimg.read(first, column="image")["image"][0].as_py(), picture())
    assert rayimg.scan(first, column="image")["channels"].to_pylist() == [3]
    assert next(iter(rayimg.Loader(first, column="image")))["image"].shape == (1, 3, 40, 56)
