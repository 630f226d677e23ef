"""`photometric` and `nodata` decide how values are shown, saved and measured."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import rayimg
from rayimg.table.image import image_column
from tests.features.volumes.making import write_slice

RAMP = np.tile(np.arange(0, 200, 10, dtype=np.uint8), (20, 1))[..., None]


def row(array, photometric, nodata=None):
    nodata = pa.array([nodata], pa.float64())
    return pa.table({"image": image_column([array]), "photometric": [photometric], "nodata": nodata})


def shown(rows):
    """The middle row of the first thumbnail."""
    return np.asarray(Image.open(io.BytesIO(rayimg.show(rows)._repr_png_())))[92, 12:172]


def test_inverted_values_are_turned_for_viewers_alone(tmp_path):
    rows = row(RAMP, "inverted", 10)
    assert_array_equal(Image.open(rayimg.save(rows, tmp_path)["path"][0].as_py()), 255 - RAMP[..., 0])
    assert_array_equal(tifffile.imread(rayimg.save(rows, tmp_path, "tiff")["path"][0].as_py()), RAMP[..., 0])
    (packed,) = pq.read_table(rayimg.save(rows, tmp_path, pack="parquet")["path"][0].as_py()).to_pylist()
    assert (packed["photometric"], packed["nodata"]) == ("gray", 245)
    assert_array_equal(Image.open(io.BytesIO(packed["image"]["bytes"])), 255 - RAMP[..., 0])
    assert shown(rows)[[0, -1], 0].tolist() == [255, 65]


def test_a_fourth_band_is_not_transparency(tmp_path):
    bands = np.full((20, 20, 4), (20, 60, 90, 0), np.uint8)
    assert shown(row(bands, "bands"))[0].tolist() == [20, 60, 90]
    assert shown(row(bands, "rgb+alpha")).min() > 200
    for format in ("png", "webp"):
        with pytest.raises(rayimg.Error, match=r'transparency.*format="tiff"'):
            rayimg.save(row(bands, "bands"), tmp_path, format)
    for photometric, extras in [("bands", (0, 0, 0)), ("rgb+alpha", (2,))]:
        path = rayimg.save(row(bands, photometric), tmp_path / photometric, "tiff")["path"][0].as_py()
        with tifffile.TiffFile(path) as file:
            assert file.pages[0].extrasamples == extras


def test_nodata_is_neither_measured_nor_stretched():
    heights = RAMP.astype(np.float32)
    heights[:5] = -9999.9
    rows = row(heights, "gray", -9999.9)
    (kind,) = rayimg.summarize(rows).to_dict()["pixels"]
    assert (kind["mean"], kind["min"], kind["nodata"], kind["not_finite"]) == ([95], [0], 100, 0)
    assert shown(rows)[[0, -1], 0].tolist() == [0, 255]


def test_no_advice_would_destroy_values(tmp_path):
    with pytest.raises(rayimg.Error, match="tiff") as caught:
        rayimg.save(row(RAMP.astype(np.int16), "gray"), tmp_path)
    assert "mode=" not in str(caught.value)


@pytest.mark.parametrize("pixels", ["decoded", "encoded"])
def test_inverted_values_are_turned_within_their_stored_bits(tmp_path, pixels):
    write_slice(tmp_path / "a.dcm", 0, 4000, PhotometricInterpretation="MONOCHROME1")
    saved = rayimg.save(rayimg.read(tmp_path / "a.dcm", pixels=pixels), tmp_path / "out")
    assert_array_equal(Image.open(saved["path"][0].as_py()), np.full((6, 8), 95))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("photometric", ["gray", "inverted"])
def test_tiff_keeps_what_the_values_mean(tmp_path, photometric, dtype):
    path = rayimg.save(row(RAMP.astype(dtype), photometric, 10), tmp_path, "tiff")["path"][0].as_py()
    with tifffile.TiffFile(path) as file:
        assert (file.pages[0].nodata, file.pages[0].photometric) == (10, photometric == "gray")
    (back,) = rayimg.read(path).to_pylist()
    assert (back["photometric"], back["nodata"]) == (photometric, 10)
    assert_array_equal(back["image"], RAMP)


def test_a_store_refuses_masks_that_are_numbered_differently(tmp_path):
    def masked(*names):
        cells = image_column([RAMP] * 2)
        return pa.table({"path": ["a", "b"], "image": cells, "mask": cells, "mask_names": list(names)})

    with pytest.raises(rayimg.Error, match=r"'GTV' is 1 in a.*mask_names="):
        rayimg.hdf5.write(masked(["", "GTV", "BODY"], ["", "body", "gtv"]), tmp_path / "a.h5", None)
    assert rayimg.hdf5.write(masked(["", "GTV", "BODY"], ["", "gtv"]), tmp_path / "a.h5", None) == 2
