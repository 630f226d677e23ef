"""Channels on other grids than the first's, held to SimpleITK."""

import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import rayimg
from tests.features.annotations.test_drawn_masks import BOX, CT, contours, write_series
from tests.features.annotations.test_segmentations import organs, seg_of, slice_place
from tests.features.volumes.grids import OBLIQUE, STRAIGHT, image_of
from tests.features.volumes.making import noise, pixels_of, row_of, save, write

AB = ["_a", "_b"]
FLIPPED, SWAPPED = np.diag([-1, 1, -1]), STRAIGHT[:, [2, 0, 1]]


def centred(voxels, spacing, direction):
    half = direction @ (np.multiply(spacing, np.subtract(voxels.shape[::-1], 1)) / 2)
    return image_of(voxels, spacing, direction, (5.03, -7.01, 11.07) - half)


def placed(image, reference):
    least = float(sitk.GetArrayViewFromImage(image).min())
    moved = sitk.Resample(image, reference, sitk.Transform(), sitk.sitkLinear, least, sitk.sitkFloat64)
    return sitk.GetArrayFromImage(moved)


def write_pair(folder, first, second):
    sitk.WriteImage(first, folder / "case_a.nii.gz")
    sitk.WriteImage(second, folder / "case_b.nrrd")


@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize("theirs", [STRAIGHT, FLIPPED, SWAPPED, OBLIQUE], ids=lambda one: str(one[0]))
@pytest.mark.parametrize("ours", [STRAIGHT, OBLIQUE], ids=["straight", "oblique"])
def test_a_channel_is_placed_by_its_geometry(tmp_path, ours, theirs, dtype):
    first = centred(noise((7, 12, 14), "int16"), (0.9, 1.1, 2.3), ours)
    second = centred(noise((6, 7, 5), dtype, -500, 500, seed=1), (1.7, 1.3, 2.1), theirs)
    write_pair(tmp_path, first, second)
    both, expected = pixels_of(tmp_path, channels=AB), placed(second, first)
    assert both.dtype == dtype
    assert_array_equal(both[..., 0], sitk.GetArrayFromImage(first))
    assert 0 < (expected == expected.min()).mean() < 1
    assert_allclose(both[..., 1], expected, atol=2.5)


def test_the_same_voxels_stored_another_way_round_are_unchanged(tmp_path):
    first = image_of(noise((4, 5, 6), "float32"), direction=OBLIQUE)
    write_pair(tmp_path, first, sitk.DICOMOrient(first, "SAR"))
    both = pixels_of(tmp_path, channels=AB)
    assert_array_equal(both[..., 1], both[..., 0])


@pytest.mark.parametrize("direction", [STRAIGHT, OBLIQUE])
def test_a_channel_that_lies_elsewhere_makes_a_bad_row(tmp_path, direction):
    voxels = noise((4, 5, 6))
    write_pair(tmp_path, image_of(voxels), image_of(voxels, direction=direction, origin=(400, 0, 0)))
    error = row_of(tmp_path, channels=AB, on_error="record")["error"]
    assert "case_b.nrrd) cannot be used: it does not overlap" in error


@pytest.mark.parametrize("kind", ["SEG", "RTSTRUCT"])
@pytest.mark.parametrize("order", [["PT", "CT"], ["CT", "PT"]])
def test_a_segmentation_of_any_channels_series_serves(tmp_path, kind, order):
    pet = image_of(noise((4, 9, 10)), (1.1, 1.7, 2.9), OBLIQUE, CT.GetOrigin())
    write_series(tmp_path / "ct", "1.2.3")
    for z, plane in enumerate(sitk.GetArrayFromImage(pet)):
        uids = {"SeriesInstanceUID": "1.2.7", "FrameOfReferenceUID": "1.2.9"}
        write(tmp_path / "pet" / f"{z}.dcm", plane, Modality="PT", **uids, **slice_place(pet, z))
    save(seg_of(CT, organs()) if kind == "SEG" else contours("1.2.3"), tmp_path / "drawn" / "mask")
    labels = image_of(organs() if kind == "SEG" else BOX, direction=OBLIQUE)
    expected = sitk.Resample(labels, pet if order[0] == "PT" else CT, interpolator=sitk.sitkNearestNeighbor)
    options = {"series": True, "masks": True, "channels": order}
    for source in (tmp_path, rayimg.scan(tmp_path, **options)):
        (mask,) = rayimg.arrays(rayimg.read(source, **options)["mask"])
        assert mask.any()
        assert_array_equal(mask[..., 0], sitk.GetArrayFromImage(expected))


def test_bands_with_no_geometry_are_placed_by_scale(tmp_path):
    fine, coarse = noise((12, 18), "uint16"), noise((4, 6), "float32", seed=1)
    Image.fromarray(fine).save(tmp_path / "B04.png")
    Image.fromarray(coarse).save(tmp_path / "B11.tif")
    both = pixels_of(tmp_path, channels=["B04", "B11"])
    assert_array_equal(both[..., 0], fine)
    assert_allclose(both[..., 1], Image.fromarray(coarse).resize((18, 12), Image.BILINEAR), atol=0.01)


def test_orient_and_resample_move_all_channels_as_they_would_each(tmp_path):
    write_pair(tmp_path, *(image_of(noise((5, 6, 7), seed=seed), direction=OBLIQUE) for seed in (0, 1)))
    for options in ({"orient": "RAS", "resample": (1, 1, 1)}, {"orient": "SPL"}, {"size": (4, 9)}):
        each = np.concatenate(rayimg.arrays(rayimg.read(tmp_path, **options)["image"]), -1)
        assert_allclose(pixels_of(tmp_path, channels=AB, **options), each, atol=1)
        (batch,) = rayimg.Loader(tmp_path, channels=AB, **options)
        assert_allclose(np.moveaxis(batch["image"][0], 0, -1), each, atol=1)


def test_real_scans_of_one_head(corpus):
    paths = [str(corpus / "volumes" / f"someones_{kind}.nii.gz") for kind in ("anatomy", "epi")]
    both = pixels_of(pd.DataFrame([paths], columns=["t1", "epi"]), channels=["t1", "epi"])
    first, second = (sitk.ReadImage(path, sitk.sitkFloat64) for path in paths)
    assert (np.abs(both[..., 1] - placed(second, first)) > 0.6).mean() < 1e-4


def test_a_real_time_axis(corpus):
    path = corpus / "volumes" / "example4d.nii.gz"
    expected = np.asarray(nibabel.load(path).dataobj).transpose(2, 1, 0, 3)
    assert_array_equal(pixels_of(path, channels="time"), expected)
