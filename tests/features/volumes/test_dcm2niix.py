"""Exports against dcm2niix: the same voxels in the same places, and the volumes in the same order."""

import random
import shutil
import subprocess

import nibabel
import numpy as np
import pytest
from pydicom import uid

import rayimg
from tests.features.volumes.making import AXIAL, dicom, noise, save, voxel_positions
from tests.features.volumes.scanners import enhanced, frame, mosaic

dcm2niix = pytest.importorskip("dcm2niix")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
OBLIQUE = [0.8, 0.6, 0, -0.36, 0.48, 0.8]
SAGITTAL = [0, 1, 0, 0, 0, -1]


def converted(folder, out):
    """Each volume that dcm2niix makes, with the matrix from its (x, y, z) to LPS."""
    out.mkdir()
    command = [dcm2niix.bin, "-p", "n", "-b", "n", "-g", "i", "-z", "n", "-f", "out", "-o", out, folder]
    subprocess.run(command, check=True, capture_output=True)
    for path in sorted(out.glob("*.nii")):
        image = nibabel.load(path)
        data = image.get_fdata()
        for volume in np.moveaxis(data.reshape(*data.shape[:3], -1), -1, 0):
            yield volume, np.diag([-1, -1, 1, 1]) @ image.affine


def assert_agrees(folder, tmp_path):
    expected = list(converted(folder, tmp_path / "nifti"))
    files = sorted(path for path in folder.iterdir())
    renamed = tmp_path / "renamed"
    renamed.mkdir()
    for number, path in enumerate(
        files[::-1] if len(files) < 4 else random.Random(0).sample(files, len(files))
    ):
        shutil.copy(path, renamed / f"{number:03}")
    for source in (folder, renamed):
        rows = rayimg.read(source, series=True).to_pylist()
        ids = [row["id"] for row in rows]
        assert ids == sorted(set(ids))
        assert len(rows) == len(expected)
        for row, (volume, affine) in zip(rows, expected, strict=True):
            index = nibabel.affines.apply_affine(np.linalg.inv(affine), voxel_positions(row))
            np.testing.assert_allclose(index, index.round(), atol=0.02)
            assert index.round().min() == 0
            assert row["image"].size == volume.size
            theirs = volume[tuple(np.moveaxis(index.round().astype(int), -1, 0))]
            np.testing.assert_allclose(row["image"][..., 0], theirs, rtol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        *(f"exports/{name}" for name in ("siemens_mosaic", "siemens_enhanced_fmri", "philips_enhanced_dti")),
        "exports/ge_diffusion",
        *(f"series/{name}" for name in ("ct_axial", "mr_oblique", "mr_sagittal", "mr_time_points")),
        "series/mr_two_echoes",
    ],
)
def test_real_exports(corpus, tmp_path, name):
    assert_agrees(corpus / name, tmp_path)


COMMON = {"StudyInstanceUID": "1.2", "StudyDate": "20240101", "StudyTime": "100000", "SeriesNumber": 1}


@pytest.mark.parametrize("orientation", [AXIAL, OBLIQUE, SAGITTAL], ids=["axial", "oblique", "sagittal"])
@pytest.mark.parametrize("ascending", [True, False])
def test_mosaics(tmp_path, orientation, ascending):
    for time in range(3):
        volume = noise((7, 10, 6), seed=time)
        data_set = mosaic(volume, orientation, ascending, InstanceNumber=time + 1, **COMMON)
        save(data_set, tmp_path / f"in/{time}")
    assert_agrees(tmp_path / "in", tmp_path)


HABITS = {
    "GE MEDICAL SYSTEMS": lambda time, z: {"InstanceNumber": 1 + time * 4 + z, "AcquisitionTime": "101010"},
    "Philips": lambda time, z: {"InstanceNumber": 1 + z * 3 + time, "TemporalPositionIdentifier": time + 1},
    "SIEMENS": lambda time, z: {
        "InstanceNumber": 4 + time * 4 - z,
        "AcquisitionNumber": time + 1,
        "AcquisitionTime": ["235955", "235958", "000001"][time] + f".{z % 2 * 5}",
    },
    "TOSHIBA_MEC": lambda time, z: {"InstanceNumber": 1 + time * 4 + z, "AcquisitionTime": f"1010{time}{z}"},
}


@pytest.mark.parametrize("maker", HABITS)
def test_classic_time_series(tmp_path, maker):
    for time, z in np.ndindex(3, 4):
        place = {"ImagePositionPatient": [-3 * z, 2, 1], "ImageOrientationPatient": SAGITTAL}
        kind = {"SOPClassUID": uid.MRImageStorage, "Modality": "MR", "Manufacturer": maker}
        elements = place | kind | COMMON | HABITS[maker](time, z)
        save(
            dicom(noise((6, 8), seed=time * 4 + z), PixelSpacing=[2, 1], **elements),
            tmp_path / f"in/{time}{z}",
        )
    assert_agrees(tmp_path / "in", tmp_path)


@pytest.mark.parametrize("by_volume", [True, False])
def test_enhanced_time_series(tmp_path, by_volume):
    order = sorted(np.ndindex(3, 4), key=lambda pair: pair if by_volume else pair[::-1])
    frames = [frame(3 * z, time + 1, [1, z + 1, time + 1]) for time, z in order]
    for groups, (_, z) in zip(frames, order, strict=True):
        groups.FrameContentSequence[0].InStackPositionNumber = z + 1
    save(enhanced(noise((12, 6, 8)), frames, Manufacturer="Philips", **COMMON), tmp_path / "in/a")
    assert_agrees(tmp_path / "in", tmp_path)
