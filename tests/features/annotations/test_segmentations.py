"""DICOM SEG and RTSTRUCT as labels, against highdicom, SimpleITK and matplotlib."""

import gzip
import io
from dataclasses import replace

import highdicom as hd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from matplotlib.path import Path
from pydicom import uid
from pydicom.sr.codedict import codes

from rayimg.errors import BadFile, NotAnImage
from rayimg.features.annotations.segments.files import read_segmentation
from rayimg.formats.file import File
from tests.features.volumes.grids import (
    OBLIQUE,
    STRAIGHT,
    TILTED,
    header_of,
    image_of,
    nearest_on,
    uneven_header,
)
from tests.features.volumes.making import dicom, item, noise

LIMIT = 1 << 24
SAGITTAL = np.array([[0, 0, -1], [1, 0, 0], [0, -1, 0]])
BLANK = image_of(np.zeros((6, 21, 23), "uint8"))


def file_of(data):
    if isinstance(data, pydicom.Dataset):
        pydicom.dcmwrite(stream := io.BytesIO(), data, enforce_file_format=True)
        data = stream.getvalue()
    return File("mask.dcm", data, len(data))


def labels_of(data, volume=BLANK, **options):
    file, header = file_of(data), header_of(volume) if isinstance(volume, sitk.Image) else volume
    found = read_segmentation(file, LIMIT)
    return found.labels(file, replace(header, **options), found.numbering(()), LIMIT)[..., 0]


def smallest_wins(regions):
    """From a mask of booleans for each number."""
    labels = np.zeros((6, 21, 23), "uint8")
    for number in sorted(regions, key=lambda number: (-regions[number].sum(), number)):
        labels[regions[number]] = number
    return labels


def place(image, *index):
    return list(image.TransformContinuousIndexToPhysicalPoint([float(each) for each in index]))


def slice_place(image, z):
    return {
        "ImagePositionPatient": np.round(place(image, 0, 0, z), 6).tolist(),
        "ImageOrientationPatient": np.reshape(image.GetDirection(), (3, 3)).T.ravel()[:6].round(9).tolist(),
        "PixelSpacing": list(image.GetSpacing()[1::-1]),
    }


def seg_of(image, pixels, kind="BINARY", numbers=(1, 2, 3), **options):
    """A SEG that highdicom draws on the slices of `image`."""
    empty = dict.fromkeys(
        ["PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"], ""
    )
    empty |= dict.fromkeys(["StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"], "")
    sources = [
        dicom(
            plane,
            **slice_place(image, z),
            SliceThickness=image.GetSpacing()[2],
            StudyInstanceUID="1.2",
            FrameOfReferenceUID="1.2.9",
            **empty,
        )
        for z, plane in enumerate(sitk.GetArrayFromImage(image))
    ]
    segments = [
        hd.seg.SegmentDescription(number, f"organ {number}", codes.SCT.Organ, codes.SCT.Liver, "MANUAL")
        for number in numbers
    ]
    return hd.seg.Segmentation(sources, pixels, kind, segments, "1.4", 1, "1.5", 1, *"abcd", **options)


def organs(shape=(6, 21, 23)):
    labels = noise(shape, "uint8", 0, 4)
    labels[[0, 2, 3]] = 0  # frames that are left out
    return labels


@pytest.mark.parametrize("direction", [STRAIGHT, SAGITTAL, OBLIQUE, TILTED])
@pytest.mark.parametrize(
    ("kind", "syntax"),
    [
        ("BINARY", uid.ImplicitVRLittleEndian),
        ("FRACTIONAL", uid.RLELossless),
        ("LABELMAP", uid.ExplicitVRLittleEndian),
    ],
)
def test_a_seg_on_its_own_slices(direction, kind, syntax):
    image = image_of(organs(), direction=direction)
    voxels = labels_of(seg_of(image, organs(), kind, transfer_syntax_uid=syntax), image)
    np.testing.assert_array_equal(voxels, organs(), strict=True)


def test_names_and_references():
    labels = np.where(organs() == 1, 300, 2).astype("uint16")
    seg = seg_of(BLANK, labels, "LABELMAP", (2, 300))
    found = read_segmentation(file_of(seg), LIMIT)
    assert (found.kind, len(found.names), found.names[1:4]) == ("SEG", 301, ("", "organ 2", ""))
    assert found.references == {"1.2.3"}
    np.testing.assert_array_equal(labels_of(gzip.compress(file_of(seg).head)), labels, strict=True)

    instance = seg.SourceImageSequence[0].ReferencedSOPInstanceUID
    del seg.ReferencedSeriesSequence
    found = read_segmentation(file_of(seg), LIMIT)
    assert instance in found.references
    assert "1.2.9" not in found.references
    for other in (dicom(noise((4, 4))), b"", b"\x89PNG" + bytes(300), gzip.compress(b"text")):
        assert read_segmentation(file_of(other), LIMIT) is None


def test_fractions_count_from_one_half_and_the_smallest_segment_wins():
    fractions = noise((6, 21, 23, 3), "float32", 0, 101) / 100
    voxels = labels_of(seg_of(BLANK, fractions, "FRACTIONAL", max_fractional_value=100))
    np.testing.assert_array_equal(voxels, smallest_wins({n + 1: fractions[..., n] >= 0.5 for n in range(3)}))


@pytest.mark.parametrize("direction", [STRAIGHT, STRAIGHT * [1, -1, -1], SAGITTAL, OBLIQUE])
@pytest.mark.parametrize("spacing", [(0.31, 0.43, 0.71), (0.91, 1.13, 4.3)])
def test_a_seg_on_another_grid(direction, spacing):
    labels = organs((9, 21, 23))
    own = image_of(labels, spacing, direction, (13.13, -14.27, 36.2))
    expected = nearest_on(own, BLANK)[..., 0]
    assert expected.any() or spacing[2] > 4
    np.testing.assert_array_equal(labels_of(seg_of(own, labels)), expected)


def test_a_seg_marks_only_its_own_slices_of_an_uneven_or_partial_series():
    seg = seg_of(BLANK, organs())
    voxels = labels_of(seg, uneven_header([30, 32, 32.7, 38], 21, 23))
    np.testing.assert_array_equal(voxels[[0, 1, 3]], organs()[[0, 1, 4]])
    assert not voxels[2].any()
    with pytest.raises(BadFile, match="SEG does not overlap"):
        labels_of(seg, uneven_header([130, 132, 135], 21, 23))
    with pytest.raises(BadFile, match="SEG does not overlap"):
        labels_of(seg, image_of(organs(), origin=(100, -20, 30)))


def rtstruct_of(image, regions, syntax=uid.ImplicitVRLittleEndian):
    """`regions` maps a number to its contours, each a slice, (x, y) corners in voxels, and perhaps a type."""

    def contour(z, corners, kind="CLOSED_PLANAR"):
        points = [round(value, 6) for corner in corners for value in place(image, *corner, z)]
        return item(ContourGeometricType=kind, ContourData=points)

    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID="1.2.3")])
    data_set = item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID="1.5",
        ReferencedFrameOfReferenceSequence=[
            item(FrameOfReferenceUID="1.2.9", RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=[
            item(ROINumber=number, ROIName=f"Rücken {number}", ReferencedFrameOfReferenceUID="1.2.9")
            for number in regions
        ],
        ROIContourSequence=[
            item(ReferencedROINumber=number, ContourSequence=[contour(*each) for each in contours])
            for number, contours in regions.items()
        ],
    )
    data_set.file_meta = pydicom.dataset.FileMetaDataset()
    data_set.file_meta.TransferSyntaxUID = syntax
    return data_set


def square(low, high):
    return [
        (low - 0.5, low - 0.5),
        (high - 0.5, low - 0.5),
        (high - 0.5, high - 0.5),
        (low - 0.5, high - 0.5),
    ]


def inside(corners, shape=(21, 23)):
    return Path(corners).contains_points(np.indices(shape)[::-1].reshape(2, -1).T).reshape(shape)


@pytest.mark.parametrize("direction", [STRAIGHT, SAGITTAL, OBLIQUE, TILTED])
def test_contours_agree_with_matplotlib(direction):
    random, image = np.random.default_rng(0), image_of(organs(), direction=direction)
    regions, expected = {7: [], 2: []}, {number: np.zeros((6, 21, 23), bool) for number in (2, 7)}
    for number, contours in regions.items():
        for z in range(-1, 7):
            angles = np.sort(random.uniform(0, 2 * np.pi, 30))
            corners = 10 + random.uniform(2, 16, (30, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
            contours.append((z, corners))
            if 0 <= z < 6:
                expected[number][z] = inside(corners)
    voxels = labels_of(rtstruct_of(image, regions), image)
    np.testing.assert_array_equal(voxels, smallest_wins(expected), strict=True)


def test_a_contour_belongs_to_the_slice_that_it_lies_within():
    contours = [(0.4, square(2, 4)), (1.7, square(2, 5)), (2.1, square(2, 6)), (3.75, square(2, 7))]
    contours += [(4.25, square(2, 7)), (5.4, square(2, 8))]
    assert labels_of(rtstruct_of(BLANK, {1: contours})).sum((1, 2)).tolist() == [4, 0, 16, 0, 25, 36]


def test_an_roi_numbered_0_is_named_last():
    data_set = rtstruct_of(BLANK, {0: [(1, square(2, 4))], 1: [(2, square(2, 5))]})
    assert read_segmentation(file_of(data_set), LIMIT).names == ("", "Rücken 1", "Rücken 0")
    assert np.bincount(labels_of(data_set).ravel())[1:].tolist() == [9, 4]


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_holes_stay_hollow_and_points_and_absent_slices_mark_nothing(syntax):
    outer, hole = square(2, 12), square(5, 8)
    ring = [
        *[(0, outer), (0, hole)],
        (1, [*outer, outer[0], hole[0], *hole[::-1]]),
        *[(2, outer, "CLOSEDPLANAR_XOR"), (2, hole, "CLOSEDPLANAR_XOR")],
        *[(3, outer), (3, hole), (3, outer)],
        (5.6, outer),
    ]
    data_set = rtstruct_of(BLANK, {1: ring, 3: [(5, [(3, 3)], "POINT")], 4: []}, syntax)
    assert read_segmentation(file_of(data_set), LIMIT).names == ("", "Rücken 1", "", "Rücken 3", "Rücken 4")
    expected = np.zeros((6, 21, 23))
    expected[:4, 2:12, 2:12] = 1
    expected[:, 5:8, 5:8] = 0
    voxels = labels_of(data_set)
    np.testing.assert_array_equal(voxels, expected)


def test_regions_in_another_frame_of_reference_are_left_out():
    data_set = rtstruct_of(BLANK, {1: [(0, square(2, 4))], 2: [(1, square(2, 4))]})
    data_set.ReferencedFrameOfReferenceSequence.append(item(FrameOfReferenceUID="1.2.8"))
    data_set.StructureSetROISequence[1].ReferencedFrameOfReferenceUID = "1.2.8"
    assert labels_of(data_set, series_uid="1.2.3").max() == 1
    with pytest.raises(BadFile, match="mixes frames of reference"):
        labels_of(data_set)


@pytest.mark.parametrize(
    ("image", "contour", "message"),
    [
        (BLANK, (1, square(2, 5), "SPIRAL"), r"ROI 1 \('Rücken 1'\) .* unknown type"),
        (BLANK, (50, square(2, 5)), "does not overlap"),
        (BLANK, (1, square(200, 205)), "does not overlap"),
        (image_of(organs(), direction=SAGITTAL), (1, square(2, 9)), "not parallel"),
    ],
)
def test_contours_that_make_no_mask_are_refused(image, contour, message):
    with pytest.raises(BadFile, match=message):
        labels_of(rtstruct_of(image, {1: [contour]}))


@pytest.mark.filterwarnings("ignore::UserWarning")  # pydicom's, about character sets
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("kind", ["BINARY", "LABELMAP", "RTSTRUCT"])
def test_damage_gives_a_message_or_a_mask(kind, rounds=250):
    contours = {1: [(z, square(2, 9)) for z in range(4)], 2: [(1, square(5, 12))]}
    sound = file_of(
        rtstruct_of(BLANK, contours) if kind == "RTSTRUCT" else seg_of(BLANK, organs(), kind)
    ).head
    random, header, refused = np.random.default_rng(0), header_of(BLANK), 0
    for turn in range(rounds):
        data = np.frombuffer(sound, "uint8").copy()
        data[random.integers(132, len(data), 3)] = random.choice(list(b"\0\1\xff\\-.e0199"), 3)
        file = file_of(data[: random.integers(len(data)) if turn % 10 == 0 else None].tobytes())
        try:
            if found := read_segmentation(file, LIMIT):
                assert found.labels(file, header, found.numbering(()), LIMIT).max() < len(found.names)
        except (BadFile, NotAnImage):
            refused += 1
    assert 0 < refused < rounds


def test_a_real_seg(corpus):
    folder = corpus / "exports/ct_with_seg"
    slices = sorted(folder.glob("*.dcm"), key=lambda path: pydicom.dcmread(path).ImagePositionPatient[2])
    uids = [pydicom.dcmread(path).SOPInstanceUID for path in slices]
    expected = hd.seg.segread(folder / "label.seg").get_pixels_by_source_instance(
        uids, combine_segments=True, ignore_spatial_locations=True
    )
    assert expected.any()
    voxels = labels_of((folder / "label.seg").read_bytes(), sitk.ReadImage(slices))
    np.testing.assert_array_equal(voxels, expected)


def test_a_real_rtstruct(corpus):
    folder = corpus / "exports/ct_with_rtstruct"
    slices = sorted(folder.glob("ct_*"), key=lambda path: pydicom.dcmread(path).ImagePositionPatient[2])
    image, expected = sitk.ReadImage(slices), np.zeros((2, 512, 512), "uint8")
    for region in pydicom.dcmread(folder / "rtstruct.dcm").ROIContourSequence:
        for contour in region.ContourSequence:
            points = np.reshape(contour.ContourData, (-1, 3)).tolist()
            corners = np.array([image.TransformPhysicalPointToContinuousIndex(point) for point in points])
            if (z := round(corners[0, 2])) in (0, 1):
                expected[z][inside(corners[:, :2], (512, 512))] = region.ReferencedROINumber
    assert expected.any()
    np.testing.assert_array_equal(labels_of((folder / "rtstruct.dcm").read_bytes(), image), expected)
