"""Each voxel holds a linear function of its true position, so any wrong geometry shows in the values."""

import nibabel
import numpy as np
import pytest
from PIL import Image

import rayimg
from tests.features.volumes.making import noise, row_of, voxel_positions, write

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

WEIGHTS = np.array([300, 500, 700])
ACROSS, DOWN = np.array([0.6, 0.8, 0]), np.array([-0.64, 0.48, 0.6])
NORMAL = np.cross(ACROSS, DOWN)
LEANING = 0.8 * NORMAL + 0.6 * DOWN


def write_ramp(folder, distances, axis=NORMAL):
    rows, columns = np.indices((48, 64))[..., None]
    for number, distance in enumerate(distances):
        origin = (np.array([5, -7, 11]) + distance * axis).round(6)
        values = (origin + columns * 0.5 * ACROSS + rows * 0.75 * DOWN) @ WEIGHTS
        place = {"ImagePositionPatient": list(origin), "ImageOrientationPatient": [*ACROSS, *DOWN]}
        write(folder / str(number), values.round().astype("int32"), PixelSpacing=[0.75, 0.5], **place)


def assert_true_geometry(row, inside=np.s_[:], tolerance=1.5):
    expected = voxel_positions(row) @ WEIGHTS
    np.testing.assert_allclose(row["image"][..., 0][inside], expected[inside], atol=tolerance)
    np.testing.assert_allclose(row["positions"], voxel_positions(row)[:, 0, 0], atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(np.reshape(row["direction"], (3, 3)), axis=0), 1)


@pytest.mark.parametrize("axis", [NORMAL, LEANING], ids=["upright", "tilted"])
@pytest.mark.parametrize("resample", [None, (0.3, 2, 1), (0.5, 0.75, 7)])
def test_geometry_is_true(tmp_path, axis, resample):
    write_ramp(tmp_path, [0, 3, 6, 9, 12], axis)
    row = row_of(tmp_path, series=True, resample=resample)
    assert row["spacing"] == pytest.approx(resample or (0.5, 0.75, 3))
    assert (row["depth"], row["dtype"], row["image"].dtype) == (5, "int32", "int32")
    assert_true_geometry(row, np.s_[:-1, :-1] if resample else np.s_[:])  # a last centre may lie beyond
    if resample:  # the last voxel covers the last stored centre, and the one before it does not
        counts, extents = np.array(row["image"].shape[2::-1]), np.array([63 * 0.5, 47 * 0.75, 12])
        assert ((counts - 1.5 < extents / resample) & (extents / resample <= counts - 0.5)).all()
    headers = rayimg.scan(tmp_path, series=True, resample=resample)
    assert headers["positions"].to_pylist() == [row["positions"]]


@pytest.mark.parametrize("fit", ["stretch", "crop", "pad", "inside"])
@pytest.mark.parametrize("resample", [None, (0.4, 0.6, 2)])
def test_geometry_is_true_after_size(tmp_path, fit, resample):
    write_ramp(tmp_path, [0, 3, 6], LEANING)
    row = row_of(tmp_path, series=True, size=(32, 32), fit=fit, resample=resample)
    assert_true_geometry(row, np.s_[:, 8:-8, 8:-8], tolerance=40)  # a tenth of a pixel


def test_resampling_uneven_gaps_works_from_positions(tmp_path):
    write_ramp(tmp_path, [0, 1, 2, 6, 7.5, 10], LEANING)
    with pytest.warns(UserWarning, match="uneven"):
        row = row_of(tmp_path, series=True, resample=(1, 1, 0.5))
    assert row["image"].shape == (21, 36, 32, 1)
    assert_true_geometry(row)


def test_resampling_matches_simpleitk_at_each_time(tmp_path):
    sitk = pytest.importorskip("SimpleITK")
    voxels = noise((2, 7, 9, 11), "float32")
    nibabel.Nifti1Image(voxels.T, np.diag([1, 2, 3, 1])).to_filename(tmp_path / "a.nii")
    spacing = (0.7, 2.5, 1.0)
    for ours, volume in zip(row_of(tmp_path, resample=spacing)["image"], voxels, strict=True):
        image = sitk.GetImageFromArray(volume)
        image.SetSpacing((1, 2, 3))
        expected = sitk.Resample(image, (15, 7, 19), outputSpacing=spacing)
        np.testing.assert_allclose(ours[..., 0], sitk.GetArrayFromImage(expected), atol=0.01)


def test_resample_leaves_pictures_alone_and_refuses_volumes_with_no_spacing(tmp_path):
    Image.new("RGB", (5, 4)).save(tmp_path / "a.jpg")
    write(tmp_path / "b", noise((4, 5)), PixelSpacing=[3, 3])
    write(tmp_path / "c", noise((2, 4, 5)), PixelSpacing=[3, 3])
    photo, picture, cine = rayimg.read(
        tmp_path, resample=(1, 1, 1), geometry=True, on_error="record"
    ).to_pylist()
    assert (photo["image"].shape, photo["spacing"]) == ((4, 5, 3), None)
    assert (picture["image"].shape, picture["spacing"]) == ((4, 5, 1), [3, 3, 1])
    assert "cannot be resampled" in cine["error"]


@pytest.mark.parametrize("spacing", [1e-3, 1e-300])
def test_a_huge_result_is_refused(tmp_path, spacing):
    write_ramp(tmp_path, [0, 3, 6])
    with pytest.raises(rayimg.Error, match=r"max_image_bytes|wider spacing"):
        rayimg.read(tmp_path, series=True, resample=(spacing,) * 3)
