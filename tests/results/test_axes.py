"""Arrays are saved on their own grid, and with their source's geometry."""

import os

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import rayimg

VOXELS = np.arange(12 * 10 * 6, dtype=np.int16).reshape(12, 10, 6)  # x, y and z
AFFINE = nibabel.affines.from_matvec(np.diag([0.5, -2, 3]), [7, 8, 9])


@pytest.fixture
def scan(tmp_path):
    nibabel.save(nibabel.Nifti1Image(VOXELS, AFFINE), path := tmp_path / "scan.nii.gz")
    return path


def saved(rows, folder, column="path"):
    return nibabel.load(rayimg.save(rows, folder, "nifti")[column][0].as_py())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": (4, 8), "fit": "pad"},
        {"resample": (1, 1, 1)},
        {"size": (4, 8), "fit": rayimg.CenterCrop()},
        {"size": (4, 8), "fit": rayimg.RandomCrop(flip=1, seed=0), "resample": (1, 1, 1)},
    ],
)
def test_geometry_is_the_same_unasked(scan, tmp_path, options):
    asked = saved(rayimg.read(scan, geometry=True, **options), tmp_path / "asked").affine
    rows = rayimg.read(scan, **options)
    for given in (rows, rows.to_pandas()):
        assert_allclose(saved(given, tmp_path / "out").affine, asked, atol=1e-5)
    if not options:
        assert_allclose(asked, AFFINE)


def test_geometry_that_cannot_be_known_is_refused(scan, tmp_path):
    with pytest.raises(rayimg.Error, match="geometry=True"):
        saved(rayimg.read(scan, transform=lambda volume: volume[1:]), tmp_path / "out")
    rows = rayimg.read(scan)
    os.remove(scan)
    with pytest.raises(rayimg.Error, match=r"out of reach.*geometry=True"):
        saved(rows, tmp_path / "out")


@pytest.mark.parametrize("options", [{}, {"orient": "SPL"}, {"resample": (1, 1, 1)}])
@pytest.mark.parametrize("arranged", [lambda volume: volume[..., 0], lambda volume: volume[None, ..., 0]])
def test_a_prediction_lies_on_its_volumes_grid(scan, tmp_path, options, arranged):
    frame = rayimg.read(scan, **options).to_pandas()
    expected = saved(frame, tmp_path / "plain")
    frame["mask"] = frame["image"] = [arranged(frame["image"][0])]
    for column in ("path", "mask_path"):
        found = saved(frame, tmp_path / "out", column)
        assert_array_equal(found.dataobj, expected.dataobj)
        assert_allclose(found.affine, expected.affine)


@pytest.mark.parametrize("size", [None, (3, 9), (20, 4)])
def test_channels_first_are_saved_and_measured_as_channels(pets, tmp_path, size):
    plain = rayimg.read(pets, size=size)
    first = rayimg.read(pets, size=size, transform=lambda image: image.transpose(2, 0, 1))
    expected = rayimg.to_numpy(plain["image"])
    paths = rayimg.save(first, tmp_path / "out")["path"].to_pylist()
    assert_array_equal([Image.open(path) for path in paths], expected)
    assert rayimg.summarize(first).to_dict()["mean"] == rayimg.summarize(plain).to_dict()["mean"]
    rayimg.hdf5.write(first, tmp_path / "a.h5", patch=None)
    with h5py.File(tmp_path / "a.h5") as file:
        assert_array_equal(file["data"], expected)


def test_a_cell_that_equals_its_file_has_its_geometry(scan, tmp_path):
    again = rayimg.read(rayimg.read(scan), column="image")
    assert_allclose(saved(again, tmp_path / "out").affine, AFFINE)
    with pytest.raises(rayimg.Error, match="geometry=True"):  # mirrored, and so of the same shape
        saved(rayimg.read(rayimg.read(scan, orient="LPS"), column="image"), tmp_path / "out")


def test_bands_that_were_cropped_and_put_first(tmp_path):
    bands = np.random.default_rng(0).integers(0, 255, (20, 30, 6), np.uint8)
    tifffile.imwrite(path := tmp_path / "a.tif", bands, photometric="minisblack", planarconfig="contig")
    first = rayimg.read(path, transform=lambda array: array[:8, :8].transpose(2, 0, 1))
    assert_array_equal(
        tifffile.imread(rayimg.save(first, tmp_path, "tiff")["path"][0].as_py()), bands[:8, :8]
    )
    with pytest.raises(rayimg.Error, match="which axis"):
        rayimg.save(rayimg.read(path, transform=lambda array: array[:7, :8, :5]), tmp_path, "tiff")
