"""Padding values, the user's window and palette indices."""

import numpy as np
import pytest
from pydicom import uid

import rayimg
from rayimg.formats.codec import CodecSpec
from rayimg.formats.dicom.codec import DicomCodec
from rayimg.formats.file import File
from tests.features.volumes.making import AXIAL, dicom, pixels_of, save, write


def opened(path, **spec):
    data, codec = path.read_bytes(), DicomCodec(CodecSpec(display=True, **spec))
    file = File(path.name, data, len(data))
    header = codec.read_header(file)
    return codec, header, codec.decode(file, header)


def write_padded(path, values, padding, limit=None, vr="SS", **elements):
    data_set = dicom(np.array([values], "int16"), **elements)
    data_set.add_new("PixelPaddingValue", vr, padding)
    if limit is not None:
        data_set.add_new("PixelPaddingRangeLimit", vr, limit)
    return save(data_set, path)


@pytest.mark.parametrize(("slope", "rescale"), [(1, True), (-0.3, True), (2, False)])
@pytest.mark.parametrize(("vr", "padding"), [("SS", -2000), ("US", 65536 - 2000)])
def test_padding_is_no_data_and_sets_no_range(tmp_path, slope, rescale, vr, padding):
    line = {"RescaleSlope": slope, "RescaleIntercept": -1024}
    path = write_padded(tmp_path / "a", [-2000, 0, 20, 100], padding, vr=vr, **line)
    _, header, array = opened(path, rescale=rescale)
    assert header.nodata == array[0, 0, 0]
    expected = [0, 255, 204, 0] if slope < 0 else [0, 0, 51, 255]
    assert pixels_of(path, mode="L", rescale=rescale).ravel().tolist() == expected


def test_a_range_of_padding_above_the_data(tmp_path):
    path = write_padded(tmp_path / "a", [3000, 2500, 0, 20, 100], 3000, 2000)
    assert pixels_of(path, mode="L").ravel().tolist() == [0, 0, 0, 51, 255]


def test_slices_that_rescale_their_padding_differently(tmp_path):
    for z, intercept in enumerate([0, 50]):
        place = {"ImagePositionPatient": [0, 0, z], "ImageOrientationPatient": AXIAL}
        write_padded(tmp_path / str(z), [-50, 0, 1], -50, RescaleSlope=1, RescaleIntercept=intercept, **place)
    assert pixels_of(tmp_path, series=True, mode="L").ravel().tolist() == [0, 0, 5, 0, 250, 255]


@pytest.mark.parametrize("rescale", [True, False])
@pytest.mark.parametrize("inverted", [True, False])
def test_a_window_replaces_the_files_own(tmp_path, rescale, inverted):
    path = write(
        tmp_path / "a",
        np.array([[0, 1000, 1020, 1100, 3000]], "uint16"),
        PhotometricInterpretation="MONOCHROME1" if inverted else "MONOCHROME2",
        **{"RescaleSlope": 1, "RescaleIntercept": -1000, "WindowCenter": 0, "WindowWidth": 4000},
    )
    codec, header, array = opened(path, rescale=rescale)
    expected = [255, 255, 204, 0, 0] if inverted else [0, 0, 51, 255, 255]
    assert codec.to_display(array, header, (0, 100)).ravel().tolist() == expected


def test_a_window_over_a_series(tmp_path):
    for z in range(2):
        place = {"ImagePositionPatient": [0, 0, z], "ImageOrientationPatient": AXIAL}
        write_padded(tmp_path / str(z), [90, 0, 20], 90, RescaleSlope=1, RescaleIntercept=20 * z, **place)
    shown = pixels_of(tmp_path, series=True, mode="L", window=(0, 100))
    assert shown.ravel().tolist() == [0, 0, 51, 0, 51, 102]


def test_indices_of_a_palette_picture(tmp_path):
    stored = np.array([[3, 0, 2]], "uint8")
    palette = {"PhotometricInterpretation": "PALETTE COLOR", "RescaleSlope": 2, "RescaleIntercept": 1}
    for colour in ("Red", "Green", "Blue"):
        palette[f"{colour}PaletteColorLookupTableDescriptor"] = [4, 0, 16]
        palette[f"{colour}PaletteColorLookupTableData"] = bytes(range(8))
    _, _, array = opened(write(tmp_path / "a", stored, **palette), indices=True)
    np.testing.assert_array_equal(array, stored[..., None], strict=True)


@pytest.mark.parametrize(
    "syntax",
    [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, uid.JPEGBaseline8Bit],
)
def test_a_tiny_file_with_a_huge_header_is_refused_unread(tmp_path, syntax):
    codestreams = [bytes(64)] if syntax.is_encapsulated else None
    write(
        tmp_path / "a",
        np.zeros((4, 4), "uint8"),
        syntax=syntax,
        codestreams=codestreams,
        Rows=40000,
        Columns=40000,
    )
    with pytest.raises(rayimg.Error, match="cannot hold"):
        rayimg.scan(tmp_path)
