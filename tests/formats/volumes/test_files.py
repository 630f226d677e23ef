"""NIfTI, NRRD and MetaImage, written by nibabel, pynrrd and SimpleITK."""

import gzip
import os
import shutil
import tracemalloc
import zlib

import nibabel
import nrrd
import numpy as np
import pytest

import rayimg
from tests.features.volumes.making import noise, pixels_of, row_of

sitk = pytest.importorskip("SimpleITK")

VOXELS = noise((4, 5, 6), "int16", -1000)
OBLIQUE = (0.6, -0.64, 0.48, 0.8, 0.48, -0.36, 0, 0.6, 0.8)
NRRD = "NRRD0004\ntype: short\ndimension: 3\nsizes: 6 5 4\nendian: little\n"
META = "ObjectType = Image\nNDims = 3\nDimSize = 6 5 4\nElementType = MET_SHORT\n"


def assert_voxels(source, expected=VOXELS, **options):
    np.testing.assert_array_equal(pixels_of(source, **options), expected[..., None], strict=True)


@pytest.mark.filterwarnings("ignore::UserWarning")  # data files are counted as other files
@pytest.mark.parametrize("suffix", ["nii", "nii.gz", "hdr", "nrrd", "nhdr", "mha", "mhd"])
@pytest.mark.parametrize("shape", [(5, 6, 1), (4, 5, 6, 1), (4, 5, 6, 2), (2, 4, 5, 6, 1)])
def test_files_from_simpleitk(tmp_path, suffix, shape):
    voxels, rank = noise(shape, "float32"), min(len(shape) - 1, 3)
    image = sitk.GetImageFromArray(voxels if shape[-1] > 1 else voxels[..., 0], isVector=shape[-1] > 1)
    extra = image.GetDimension() - rank
    direction = np.eye(rank + extra)
    direction[:rank, :rank] = np.reshape(OBLIQUE, (3, 3)) if rank == 3 else [[0.6, -0.8], [0.8, 0.6]]
    image.SetDirection(direction.ravel())
    image.SetSpacing([0.5, 2, 3][:rank] + [1] * extra)
    image.SetOrigin([10, -20, 30][:rank] + [0] * extra)
    (tmp_path / "in").mkdir()
    sitk.WriteImage(image, tmp_path / f"in/a.{suffix}", useCompression=shape[-1] > 1)
    for source in (tmp_path / "in", shutil.make_archive(tmp_path / "a", "zip", tmp_path / "in")):
        row = row_of(source, geometry=True)
        np.testing.assert_array_equal(row["image"], voxels, strict=True)
        assert row["spacing"] == pytest.approx([0.5, 2, 3 if rank == 3 else 1])
        assert row["origin"] == pytest.approx([10, -20, 30 if rank == 3 else 0])
        ours = np.reshape(row["direction"], (3, 3))[:rank, :rank]
        np.testing.assert_allclose(ours, direction[:rank, :rank], atol=1e-6)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image, nibabel.Nifti2Pair])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("line", "dtype"), [((0.5, 3), "float32"), ((1, -1024), "int32"), ((1, 0), "int16")])
def test_nifti_scaling(tmp_path, kind, order, line, dtype):
    image = kind(VOXELS.T, np.eye(4), kind.header_class(endianness=order), dtype="int16")
    image.header.set_slope_inter(*line)
    path = tmp_path / ("a.hdr.gz" if kind is nibabel.Nifti2Pair else "a.nii.gz")
    image.to_filename(path)
    assert_voxels(path, nibabel.load(path).get_fdata().T.astype(dtype))
    assert_voxels(path, rescale=False)


def test_nifti_colour(tmp_path):
    colours = noise((4, 5, 6, 3), "uint8")
    records = colours.view([(name, "u1") for name in "RGB"])[..., 0]
    nibabel.Nifti1Image(records.T, np.eye(4)).to_filename(tmp_path / "a.nii")
    np.testing.assert_array_equal(pixels_of(tmp_path), colours, strict=True)


def test_nifti_units_and_missing_placement(tmp_path):
    image = nibabel.Nifti1Image(VOXELS.T, None)
    image.header.set_zooms((10, 20, 30))
    image.header.set_xyzt_units("micron")
    image.to_filename(tmp_path / "a.nii")
    image.set_qform(nibabel.affines.from_matvec(np.diag([10, 20, -30]), [1000, 0, 2000]), code=1)
    image.to_filename(tmp_path / "b.nii")
    bare, placed = rayimg.scan(tmp_path, geometry=True).to_pylist()
    assert bare["spacing"] == placed["spacing"] == pytest.approx([0.01, 0.02, 0.03])
    assert (bare["origin"], bare["direction"]) == (None, None)
    assert (placed["origin"], placed["direction"]) == ([-1, 0, 2], [-1, 0, 0, 0, -1, 0, 0, 0, -1])


def test_gzip_in_several_members_and_gzip_of_other_things(tmp_path):
    data = nibabel.Nifti1Image(VOXELS.T, np.eye(4)).to_bytes()
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(data[:100]) + gzip.compress(data[100:]))
    (tmp_path / "notes.txt.gz").write_bytes(gzip.compress(b"notes"))
    with pytest.warns(UserWarning):
        assert_voxels(tmp_path)
    (tmp_path / "b.nii.gz").write_bytes(gzip.compress(b"notes"))
    with pytest.raises(rayimg.Error, match="no NIfTI header"):
        rayimg.read(tmp_path / "b.nii.gz")


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "ascii"])
def test_nrrd_encodings(tmp_path, encoding):
    nrrd.write(str(tmp_path / "a.nrrd"), VOXELS.astype(">i2"), {"encoding": encoding}, index_order="C")
    assert_voxels(tmp_path)
    assert row_of(tmp_path, geometry=True)["spacing"] is None


@pytest.mark.parametrize("space", ["right-anterior-superior", "LAS", "left-posterior-superior"])
def test_nrrd_spaces(tmp_path, space):
    fields = {
        "space": space,
        "space directions": np.diag([1, 2, 3]),
        "space origin": [4, 5, 6],
    }
    nrrd.write(str(tmp_path / "a.nrrd"), VOXELS.astype(">i2"), fields | {"note": "a: b"}, index_order="C")
    assert_voxels(tmp_path)
    row, image = row_of(tmp_path, geometry=True), sitk.ReadImage(tmp_path / "a.nrrd")
    assert (tuple(row["origin"]), tuple(row["direction"])) == (image.GetOrigin(), image.GetDirection())


def test_nrrd_list_of_volumes_and_plain_spacings(tmp_path):
    voxels = noise((2, 4, 5, 6))
    fields = {
        "kinds": ["domain"] * 3 + ["list"],
        "spacings": [1, 2, 3, np.nan],
        "units": ["cm", "cm", "cm", ""],
    }
    nrrd.write(str(tmp_path / "a.nrrd"), voxels, fields, index_order="C")
    assert_voxels(tmp_path, voxels)
    row = row_of(tmp_path, geometry=True)
    assert (row["spacing"], row["origin"], row["direction"]) == ([10, 20, 30], None, None)


@pytest.mark.parametrize(
    "header",
    [
        NRRD + "encoding: raw\nbyte skip: -1\ndata file: data/padded é\n",
        NRRD + "encoding: raw\nline skip: 1\nbyte skip: 2\ndata file: ./data/padded é",
        NRRD + "encoding: gzip\nbyte skip: -1\ndata file: data/padded.gz\n",
        NRRD + "encoding: gzip\nbyte skip: 6\ndata file: data/padded.gz\n",
        NRRD + "encoding: hex\ndata file: data/hex\n",
        NRRD + "encoding: raw\ndata file: data/%02d 0 3 1\n",
        NRRD.replace("\n", "\r\n")
        + "encoding: raw\r\ndata file: LIST\r\n"
        + "".join(f"data/0{z}\r\n" for z in range(4)),
        META + "HeaderSize = -1\nElementDataFile = data/padded é",
        META + "HeaderSize = 6\nElementDataFile = data\\padded é\r\n",
        META + "ElementDataFile = data/%02d 0 3 1\n",
        META + "ElementDataFile = LIST 2D\n" + "".join(f"data/0{z}\n" for z in range(4)),
        META + "ElementByteOrderMSB = True\nElementDataFile = data/big\n",
    ],
    ids=range(12),
)
def test_detached_data(tmp_path, header):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/padded é").write_bytes(b"abc\nde" + VOXELS.tobytes())
    (tmp_path / "data/padded.gz").write_bytes(gzip.compress(b"abcdef" + VOXELS.tobytes()))
    (tmp_path / "data/hex").write_text(VOXELS.tobytes().hex("\n", 30))
    (tmp_path / "data/big").write_bytes(VOXELS.byteswap().tobytes())
    for z, plane in enumerate(VOXELS):
        (tmp_path / f"data/0{z}").write_bytes(plane.tobytes())
    (tmp_path / "header").write_bytes(header.encode())
    assert_voxels(tmp_path / "header")


@pytest.mark.parametrize("start", [NRRD + "encoding: raw\ndata file: ", META + "ElementDataFile = "])
def test_detached_data_must_be_beside_or_below(tmp_path, start):
    (tmp_path / "in").mkdir()
    (tmp_path / "outside.raw").write_bytes(VOXELS.tobytes())
    os.mkfifo(tmp_path / "in/pipe")
    for name, cause in [
        ("pipe", "its data file 'pipe' is bad: it is a pipe"),
        ("../outside.raw", "beside or below"),
        (tmp_path / "outside.raw", "beside or below"),
        ("no", "missing"),
    ]:
        (tmp_path / "in/header").write_text(f"{start}{name}\n")
        with pytest.raises(rayimg.Error, match=cause):
            rayimg.read(tmp_path / "in")


def test_raw_voxels_that_begin_like_dicom_give_no_row(tmp_path):
    labels = np.zeros((4, 5, 6), "int16")
    labels[0, 0, 0] = 2
    (tmp_path / "a.raw").write_bytes(labels.tobytes())
    (tmp_path / "a.mhd").write_text(META + "ElementDataFile = a.raw\n")
    with pytest.warns(UserWarning):
        assert_voxels(tmp_path, labels)


def test_compressed_data_inflates_no_further_than_its_header_says(tmp_path):
    zeros = bytes(50_000_000)
    (tmp_path / "a.nrrd").write_bytes(f"{NRRD}encoding: gzip\n\n".encode() + gzip.compress(zeros, 1))
    (tmp_path / "b.mha").write_bytes(
        f"{META}CompressedData = True\nElementDataFile = LOCAL\n".encode() + zlib.compress(zeros, 1)
    )
    rayimg.read(tmp_path, on_error="record")  # so that imports are not counted
    tracemalloc.start()
    try:
        rayimg.read(tmp_path, on_error="record")
        assert tracemalloc.get_traced_memory()[1] < len(zeros) / 10
    finally:
        tracemalloc.stop()
    nibabel.Nifti1Image(np.zeros((100, 100, 100), "int16"), np.eye(4)).to_filename(tmp_path / "c.nii.gz")
    with pytest.raises(rayimg.Error, match="max_image_bytes"):
        rayimg.read(tmp_path / "c.nii.gz", max_image_bytes=1_000_000)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{NRRD}encoding: text\n\n" + "one " * 999, "other than"),
        (f"{NRRD}encoding: hex\n\nxyz", "other than"),
        (f"{NRRD}encoding: text\n\n1".replace("\n", "\r"), "carriage return"),
    ],
    ids=["words", "hex", "bare CR"],
)
def test_faults_in_text_are_named(tmp_path, text, cause):
    (tmp_path / "a.nrrd").write_bytes(text.encode())
    with pytest.raises(rayimg.Error, match=cause):
        rayimg.read(tmp_path)
