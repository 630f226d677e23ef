"""Saved NIfTI files, as nibabel and SimpleITK read them."""

import shutil
import zlib
from pathlib import Path

import nibabel
import numpy as np
import pyarrow as pa
import pytest
import SimpleITK
from numpy.testing import assert_allclose, assert_array_equal

import rayimg
from rayimg.table.image import image_column

AFFINE = np.array([[-2, 0, 0, 90], [0, 2, 0, -126], [0, 0, 3, -72], [0, 0, 0, 1]], float)
VOXELS = np.random.default_rng(0).integers(-999, 999, (6, 5, 4, 3), np.int16)


def write_run(folder, sform=4, qform=4, qform_affine=AFFINE):
    image = nibabel.Nifti1Image(VOXELS, None)
    image.header.set_sform(AFFINE, sform)
    image.header.set_qform(qform_affine, qform)
    image.header.set_xyzt_units("mm", "msec")
    image.header["pixdim"][4], image.header["toffset"] = 720, 30
    folder.mkdir()
    nibabel.save(image, folder / "bold.nii.gz")
    return folder


def saved(rows, folder, **options):
    return nibabel.load(rayimg.save(rows, folder, "nifti", **options)["path"][0].as_py())


def facts(image):
    header = image.header
    return header["sform_code"], header["qform_code"], header["pixdim"][4], header.get_xyzt_units()[1]


@pytest.mark.parametrize(
    ("source", "codes"),
    [((4, 4), (4, 4)), ((2, 1), (2, 1)), ((0, 3), (3, 3)), ((4, 1, np.diag([2, 2, 3, 1])), (4, 4))],
)
def test_the_time_step_and_the_codes_are_kept(tmp_path, source, codes):
    image = saved(rayimg.read(write_run(tmp_path / "in", *source), geometry=True), tmp_path / "out")
    assert facts(image) == (*codes, 720, "msec") and image.header["toffset"] == 30
    assert_array_equal(np.asarray(image.dataobj), VOXELS, strict=True)
    assert_allclose(image.affine, AFFINE, atol=1e-5)
    assert SimpleITK.ReadImage(image.get_filename()).GetSpacing() == pytest.approx((2, 2, 3, 0.72))


def test_from_an_archive_and_after_resampling(tmp_path):
    archive = shutil.make_archive(tmp_path / "in", "zip", write_run(tmp_path / "in"))
    image = saved(rayimg.read(archive, resample=(1, 1, 1), geometry=True), tmp_path / "out", name="{stem}")
    assert facts(image) == (4, 4, 720, "msec") and image.header.get_zooms()[:3] == (1, 1, 1)


def test_on_the_cluster(local_ray, tmp_path):
    image = saved(rayimg.load(write_run(tmp_path / "in"), geometry=True), tmp_path / "out")
    assert facts(image) == (4, 4, 720, "msec")


def test_what_is_not_known_is_not_invented(tmp_path):
    table = rayimg.read(write_run(tmp_path / "in"), geometry=True)
    thinned = image_column([rayimg.arrays(table["image"])[0][::2]])
    every_other = table.set_column(table.column_names.index("image"), "image", thinned)
    assert facts(saved(every_other, tmp_path / "thinned")) == (4, 4, 0, "unknown")
    shutil.rmtree(tmp_path / "in")
    with pytest.warns(UserWarning, match=r"no time step.*bold\.nii\.gz"):
        image = saved(table, tmp_path / "out")
    assert facts(image) == (2, 2, 0, "unknown")
    assert_array_equal(SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(image.get_filename())), VOXELS.T)


def test_no_other_server_is_sent_the_storage_options(tmp_path, http):
    write_run(http.folder / "in")
    table = rayimg.read(f"{http.url}/in/bold.nii.gz", geometry=True)
    http.requests.clear()
    with pytest.warns(UserWarning, match="no time step"):
        saved(table, tmp_path / "out", storage_options={"headers": {"Authorization": "secret"}})
    assert not http.requests


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((9, 80, 90, 1), "uint8"),
        ((5, 6, 1), "float64"),
        ((3, 5, 6, 2), "int64"),
        ((3, 5, 6, 3), "uint8"),
        ((2, 40_000, 1), "uint16"),
    ],
)
def test_noise_of_any_shape_is_one_gzip_member(tmp_path, shape, dtype):
    array = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    with pytest.warns(UserWarning, match="no geometry"):
        image = saved(pa.table({"image": image_column([array])}), tmp_path)
    inflater = zlib.decompressobj(31)
    inflater.decompress(Path(image.get_filename()).read_bytes())
    assert inflater.eof and not inflater.unused_data
    voxels = np.asarray(image.dataobj)
    if voxels.dtype.names:
        voxels = np.stack([voxels[name] for name in "RGB"], -1)[..., None, :]
    found = np.moveaxis(voxels.T, 0, -1) if shape[-1] > 1 else voxels.T
    assert_array_equal(found.reshape(shape), array, strict=True)
