"""Files cut at every length and altered at random: a bad file or a sound row, and nothing else."""

import gzip
import random
import zlib

import imagecodecs
import nibabel
import numpy as np
import pytest
from pydicom import uid

import rayimg
from tests.medical.making import AXIAL, dicom, item, noise, pixels_of, save

PIXELS = noise((2, 6, 8))
OPTIONS = {
    "on_error": "record",
    "geometry": True,
    "tags": ["StudyDate", "ImageType"],
    "max_image_bytes": 1 << 22,
}
pytestmark = pytest.mark.filterwarnings("ignore")


def dicom_bytes(folder, syntax, encode=None):
    frames = [item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, z])]) for z in range(2)]
    data_set = dicom(
        PIXELS,
        uid.ExplicitVRLittleEndian if syntax == uid.RLELossless else syntax,
        encode and [bytes(encode(frame)) for frame in PIXELS],
        SOPInstanceUID="1.2.3.4",
        StudyDate="20240101",
        ImageType=["A", "B"],
        ImageOrientationPatient=AXIAL,
        PerFrameFunctionalGroupsSequence=frames,
    )
    data_set["PerFrameFunctionalGroupsSequence"].is_undefined_length = True
    frames[0].is_undefined_length_sequence_item = True
    if syntax == uid.RLELossless:
        data_set.compress(syntax, encoding_plugin="pydicom", generate_instance_uid=False)
    return save(data_set, folder / "whole").read_bytes()


def nifti_bytes():
    return nibabel.Nifti1Image(PIXELS.T, np.eye(4)).to_bytes()


NRRD = b"NRRD0004\ntype: ushort\ndimension: 3\nsizes: 8 6 2\nendian: little\nspace: RAS\n"
NRRD += b"space directions: (1,0,0) (0,1,0) (0,0,1)\nencoding: "
META = b"ObjectType = Image\nNDims = 3\nDimSize = 8 6 2\nElementSpacing = 1 2 3\nElementType = MET_USHORT\n"
LOCAL = b"ElementDataFile = LOCAL\n"
SAMPLES = {
    "implicit.dcm": lambda folder: dicom_bytes(folder, uid.ImplicitVRLittleEndian),
    "big.dcm": lambda folder: dicom_bytes(folder, uid.ExplicitVRBigEndian),
    "deflated.dcm": lambda folder: dicom_bytes(folder, uid.DeflatedExplicitVRLittleEndian),
    "rle.dcm": lambda folder: dicom_bytes(folder, uid.RLELossless),
    "ls.dcm": lambda folder: dicom_bytes(folder, uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    "j2k.dcm": lambda folder: dicom_bytes(folder, uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode),
    "a.nii": lambda _: nifti_bytes(),
    "a.nii.gz": lambda _: gzip.compress(nifti_bytes(), mtime=0),
    "raw.nrrd": lambda _: NRRD + b"raw\n\n" + PIXELS.tobytes(),
    "gzip.nrrd": lambda _: NRRD + b"gzip\n\n" + gzip.compress(PIXELS.tobytes(), mtime=0),
    "raw.mha": lambda _: META + LOCAL + PIXELS.tobytes(),
    "zlib.mha": lambda _: META + b"CompressedData = True\n" + LOCAL + zlib.compress(PIXELS.tobytes()),
}


def read_variants(folder, name, variants):
    (folder / "in").mkdir()
    for number, data in enumerate(variants):
        (folder / f"in/{number:05}-{name}").write_bytes(data)
    return rayimg.read(folder / "in", **OPTIONS).to_pylist()


@pytest.mark.parametrize("name", SAMPLES)
def test_every_cut_is_a_bad_file(tmp_path, name):
    data = SAMPLES[name](tmp_path)
    (tmp_path / name).write_bytes(data)
    np.testing.assert_array_equal(pixels_of(tmp_path / name)[..., 0], PIXELS)
    rows = read_variants(tmp_path, name, [data[:length] for length in range(len(data))])
    assert len(rows) == len(data)
    for length, row in enumerate(rows):
        # The last few bytes may be padding or an end marker, with every pixel before them.
        assert row["error"] or (length >= len(data) - 4 and np.array_equal(row["image"][..., 0], PIXELS)), (
            length
        )


@pytest.mark.parametrize("name", SAMPLES)
def test_altered_files_fail_cleanly_or_match_their_header(tmp_path, name):
    data, generator, variants = SAMPLES[name](tmp_path), random.Random(name), []
    for _ in range(200):
        altered = bytearray(data)
        for _ in range(generator.randint(1, 3)):
            altered[generator.randrange(len(data))] = generator.choice(
                [0, 255, 45, 57, generator.randrange(256)]
            )
        variants.append(altered)
    rows = read_variants(tmp_path, name, variants)
    assert any(row["error"] for row in rows)
    for row in rows:
        if row["error"] is None:
            assert row["image"].shape[-3:] == (row["height"], row["width"], row["channels"])
            assert row["image"].dtype == row["dtype"]
            assert np.isfinite(
                [*(row["spacing"] or []), *(row["origin"] or []), *(row["direction"] or [])]
            ).all()


def test_scan_reads_no_pixel_data(tmp_path):
    path = save(dicom(noise((512, 512)), StudyID="7"), tmp_path / "a")
    path.write_bytes(path.read_bytes()[: -512 * 512 * 2])
    assert rayimg.scan(path, tags="StudyID")["StudyID"].to_pylist() == ["7"]
    with pytest.raises(rayimg.Error, match="cut short"):
        rayimg.scan(path, verify=True)


def test_endless_nesting_is_refused(tmp_path):
    head = save(dicom(noise((4, 4))), tmp_path / "a").read_bytes()[: -(32 + 12)]
    (tmp_path / "a").write_bytes(
        head + b"\x40\0\x30\xa7SQ\0\0\xff\xff\xff\xff\xfe\xff\0\xe0\xff\xff\xff\xff" * 5000
    )
    with pytest.raises(rayimg.Error, match="nest"):
        rayimg.read(tmp_path)
