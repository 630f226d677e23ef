"""`orient`, `resample`, `window` and the masks of volumes, through the verbs and against SimpleITK."""

import itertools
import subprocess
import tracemalloc

import imagecodecs
import numpy as np
import pyarrow as pa
import pytest
import SimpleITK as sitk
from pydicom import uid

import rayimg
from rayimg.features.volumes.orient import CODES
from rayimg.hdf5 import PatchDataset
from tests.features.annotations.test_drawn_masks import write_series
from tests.features.volumes.grids import OBLIQUE, STRAIGHT, image_of, nearest_on, voxels_of
from tests.features.volumes.making import noise, row_of, voxel_positions, write_slice

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SHAPE = (5, 12, 14)
CT = image_of(noise(SHAPE, "int16", -1000, 2000), direction=OBLIQUE)
LABELS = image_of(noise(SHAPE, "uint8", 1, 5, seed=1), direction=OBLIQUE)
SPACING = (0.413, 0.617, 0.811)  # no new centre lies half-way between two old ones


def put(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)
    return path


def image_in(row, name="image"):
    return image_of(row[name][..., 0], row["spacing"], row["direction"], row["origin"])


def assert_same(row, image):
    np.testing.assert_array_equal(row["image"], voxels_of(image), strict=True)
    np.testing.assert_allclose(row["spacing"], image.GetSpacing(), atol=1e-4)
    np.testing.assert_allclose(row["origin"], image.GetOrigin(), atol=1e-4)
    np.testing.assert_allclose(row["direction"], image.GetDirection(), atol=1e-4)


@pytest.fixture
def pair(tmp_path):
    """A source and its masks, which are stored the other way up."""
    put(CT, tmp_path / "images/case.nii.gz")
    put(sitk.DICOMOrient(LABELS, "ASR"), tmp_path / "labels/case.nrrd")
    return {"source": tmp_path / "images", "masks": tmp_path / "labels", "geometry": True}


def test_every_code_agrees_with_simpleitk(pair):
    for code in sorted(CODES):
        row = row_of(**pair, orient=code)
        assert_same(row, sitk.DICOMOrient(CT, code))
        np.testing.assert_array_equal(row["mask"], voxels_of(sitk.DICOMOrient(LABELS, code)), strict=True)


@pytest.mark.parametrize("resample", [None, SPACING, (1, 1, 1)])
def test_a_pair_stored_in_any_orientation_comes_back_the_same(tmp_path, resample):
    codes = sorted(CODES)
    for code, other in zip(codes, np.random.default_rng(0).permutation(codes).tolist(), strict=True):
        put(sitk.DICOMOrient(CT, code), tmp_path / f"images/{code}.nii")
        put(sitk.DICOMOrient(LABELS, other), tmp_path / f"labels/{code}.nii")
    table = rayimg.read(tmp_path / "images", masks=tmp_path / "labels", orient="LPS", resample=resample)
    first, *others = table.to_pylist()
    assert len(others) == 47
    for row in others:
        np.testing.assert_allclose(row["image"], first["image"], atol=1 if resample else 0)
        np.testing.assert_array_equal(row["mask"], first["mask"])
        np.testing.assert_allclose(voxel_positions(row), voxel_positions(first), atol=1e-3)


@pytest.mark.parametrize("orient", [None, "LPS", "RAI", "SLA"])
@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_a_series_is_resampled_as_by_simpleitk(tmp_path, orient, method):
    ct = image_of(noise((7, 120, 140)), direction=STRAIGHT)
    write_series(tmp_path, "1.2.3", ct)
    row = row_of(
        tmp_path, series=True, orient=orient, resample=(0.1313, 0.4171, 0.4113), interpolation=method
    )
    kind = sitk.sitkLinear if method == "bilinear" else sitk.sitkNearestNeighbor
    expected = sitk.Resample(ct, image_in(row), sitk.Transform(), kind, 0, sitk.sitkFloat64)
    assert (np.abs(row["image"] - voxels_of(expected)) < 0.51).mean() > 0.999  # but for ties


def test_padding_is_not_blended_and_the_window_comes_last(tmp_path):
    for z, value in enumerate([4000, 100, 200]):
        write_slice(tmp_path / f"{z}", 4 * z, value, PixelPaddingValue=4000)
    options = {"series": True, "resample": (1, 2, 1)}
    values = [4000, 4000, 100, 100, 100, 125, 150, 175, 200]
    assert row_of(tmp_path, **options)["image"][:, 0, 0, 0].tolist() == values
    shown = row_of(tmp_path, mode="L", window=(100, 200), **options)["image"][:, 0, 0, 0]
    np.testing.assert_allclose(shown, [0, 0, 0, 0, 0, 64, 128, 191, 255], atol=1)


def test_a_window_agrees_with_simpleitk_and_leaves_the_mask_alone(pair):
    row = row_of(**pair, mode="L", window=(-160, 240))
    expected = sitk.IntensityWindowing(sitk.Cast(CT, sitk.sitkFloat32), -160, 240, 0, 255)
    assert row["image"].dtype == np.uint8
    np.testing.assert_allclose(row["image"], voxels_of(expected), atol=0.51)
    np.testing.assert_array_equal(row["mask"], voxels_of(LABELS))


def test_a_series_with_the_nifti_mask_that_was_drawn_on_its_conversion(tmp_path):
    dcm2niix = pytest.importorskip("dcm2niix")
    write_series(tmp_path / "ct", "1.2.3", image_of(noise((6, 12, 14), high=5)))
    subprocess.run(
        [dcm2niix.bin, "-f", "mask", "-o", tmp_path, tmp_path / "ct"], check=True, capture_output=True
    )
    mask = tmp_path / "mask.nii"
    headers = rayimg.scan(tmp_path / "ct", series=True).append_column("drawn", pa.array([str(mask)]))
    for row in (row_of(tmp_path / "ct", series=True, masks=lambda _: mask), row_of(headers, masks="drawn")):
        assert (row["image"] != row_of(mask)["image"]).any()
        np.testing.assert_array_equal(row["mask"], row["image"])


@pytest.mark.parametrize("options", [{}, {"orient": "RAS", "resample": SPACING}])
def test_a_mask_on_another_grid(pair, options):
    other = image_of(noise((7, 6, 5), "uint8", 1, 5), (0.91, 1.13, 0.71), STRAIGHT, (11.13, -19.27, 31.2))
    put(other, pair["masks"] / "case.nrrd")
    row = row_of(**pair, **options)
    expected = nearest_on(other, image_in(row))
    assert 0 < (expected > 0).mean() < 0.9
    np.testing.assert_array_equal(row["mask"], expected)


def test_a_mask_that_lies_elsewhere(pair):
    put(image_of(noise(SHAPE, "uint8"), origin=(500, 0, 0)), pair["masks"] / "case.nrrd")
    for verb in (rayimg.read, rayimg.scan):
        with pytest.raises(rayimg.Error, match=r"case\.nii\.gz: its mask does not overlap it"):
            verb(**pair)


def test_a_mask_with_no_geometry_goes_voxel_for_voxel(pair):
    (pair["masks"] / "case.nrrd").unlink()
    put(LABELS, pair["masks"] / "case.tif")
    np.testing.assert_array_equal(
        row_of(**pair, orient="SAR")["mask"], voxels_of(sitk.DICOMOrient(LABELS, "SAR"))
    )
    with pytest.raises(rayimg.Error, match="cannot be oriented"):
        rayimg.read(pair["masks"], orient="LPS")
    put(LABELS[:, :, :4], pair["masks"] / "case.tif")
    with pytest.raises(rayimg.Error, match="its mask is 14 × 12 × 4 voxels and it is 14 × 12 × 5"):
        rayimg.read(**pair)


FITS = ["stretch", "crop", "pad", rayimg.CenterCrop(0.7), rayimg.RandomCrop((0.3, 0.8), flip=1, seed=3)]


@pytest.mark.parametrize(("fit", "orient"), list(itertools.product(FITS, [None, "PIR"])))
def test_picture_mask_and_geometry_stay_together_through_a_resize(pair, fit, orient):
    row = row_of(**pair, size=(23, 37), fit=fit, orient=orient, interpolation="nearest")
    mask, inside = row["mask"], row["mask"] > 0
    assert mask.shape == row["image"].shape
    assert inside.all() != (fit == "pad")
    for own, stored in ((mask, LABELS), (row["image"], CT)):
        assert (own == nearest_on(stored, image_in(row)))[inside].mean() > 0.9  # but for ties
    drawn = np.zeros(1 << 16, "uint8")
    values, counts = np.unique(voxels_of(CT), return_counts=True)
    drawn[voxels_of(CT)] = voxels_of(LABELS)
    known = np.isin(row["image"], values[counts == 1]) & inside
    np.testing.assert_array_equal(mask[known], drawn[row["image"]][known])


def test_patches_keep_their_masks(pair, tmp_path):
    table = rayimg.read(**pair)
    assert rayimg.hdf5.write(table, tmp_path / "store.h5", patch=(2, 6, 7), edge="drop") == 8
    with PatchDataset(tmp_path / "store.h5", masks=True) as patches:
        patch, mask = patches[7]
    np.testing.assert_array_equal(np.asarray(patch)[0], sitk.GetArrayFromImage(CT)[2:4, 6:, 7:])
    np.testing.assert_array_equal(mask, sitk.GetArrayFromImage(LABELS)[2:4, 6:, 7:])


@pytest.mark.parametrize("series", [False, True])
def test_a_loader_of_volumes(pair, tmp_path, series):
    options = {**pair, "orient": "RAS", "resample": SPACING, "mode": "L", "window": (0, 900)}
    if series:
        write_series(tmp_path / "ct", "1.2.3", sitk.Cast(sitk.Abs(CT), sitk.sitkUInt16))
        options |= {"source": tmp_path / "ct", "series": True, "masks": lambda _: pair["masks"] / "case.nrrd"}
    for more in ({}, {"size": (8, 8), "fit": rayimg.RandomCrop(seed=1)}):
        row = row_of(**options, **more)
        (batch,) = rayimg.Loader(batch_size=2, normalize=((0.5,), (0.25,)), **options, **more)
        np.testing.assert_allclose(batch["image"][0, 0], (row["image"][..., 0] / 255 - 0.5) / 0.25, atol=0.02)
        np.testing.assert_array_equal(batch["mask"][0], row["mask"][..., 0])


def test_a_series_is_never_held_whole(tmp_path):
    for z in range(96):
        write_slice(tmp_path / f"{z:02}", z, z, (600, 600), PixelSpacing=[1, 1])
    options = {"series": True, "orient": "RAI", "threads": 1}
    tracemalloc.start()
    row = row_of(tmp_path, **options)
    peak = tracemalloc.get_traced_memory()[1]  # the result is in Arrow's memory, which is not traced
    tracemalloc.stop()
    assert row["image"][:, 0, 0, 0].tolist() == list(range(96))[::-1]
    assert peak < row["image"].nbytes / 2


def test_a_coarse_grid_passes_no_bad_slice_by(tmp_path):
    for z in range(3):
        stream = b"damaged!" if z == 1 else imagecodecs.jpegls_encode(np.zeros((600, 600), "uint16"))
        write_slice(
            tmp_path / f"{z}", z, 0, (600, 600), syntax=uid.JPEGLSLossless, codestreams=[bytes(stream)]
        )
    with pytest.raises(rayimg.Error, match=r"its slice .*/1 is bad"):
        rayimg.read(tmp_path, series=True, resample=(1, 2, 5))
