import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.pixels import apply_color_lut, apply_voi_lut, convert_color_space

import rayimg
from tests.features.volumes.making import dicom, item, noise, pixels_of, row_of, save, write

NATIVE = [
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
]
ENCODERS = {
    uid.JPEGLosslessSV1: lambda frame: imagecodecs.jpeg8_encode(frame, lossless=True, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda frame: imagecodecs.jpeg2k_encode(frame, reversible=True, codecformat="j2k"),
    uid.HTJ2KLossless: lambda frame: imagecodecs.htj2k_encode(frame, reversible=True),
}


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected.reshape(actual.shape), strict=True)


@pytest.mark.parametrize("syntax", NATIVE, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("shape", [(5, 7), (4, 200, 210), (5, 7, 3)])
@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_native_syntaxes(tmp_path, syntax, shape, dtype):
    pixels = noise(shape, dtype, -4096)
    assert_same(pixels_of(write(tmp_path / "1.2.840.4", pixels, syntax=syntax)), pixels)


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("fragments", [1, 3])
def test_signed_frames_in_unsigned_codestreams(tmp_path, syntax, fragments):
    pixels = noise((2, 40, 50), "int16", -2048, 2048)
    codestreams = [bytes(ENCODERS[syntax](frame.view("uint16") & 0xFFF)) for frame in pixels]
    path = write(
        tmp_path / "a", pixels, syntax=syntax, codestreams=codestreams, fragments=fragments, BitsStored=12
    )
    assert_same(pixels_of(path), pixels)


@pytest.mark.parametrize("shape", [(9, 11), (2, 9, 11, 3)])
def test_rle(tmp_path, shape):
    pixels = noise(shape)
    data_set = dicom(pixels)
    data_set.compress(uid.RLELossless, encoding_plugin="pydicom")
    assert_same(pixels_of(save(data_set, tmp_path / "a")), pixels)


@pytest.mark.parametrize("syntax", [*ENCODERS, uid.JPEGExtended12Bit], ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
def test_a_cut_codestream_in_a_whole_file_is_never_filled(tmp_path, syntax, ending):
    pixels = noise((64, 64))
    whole = bytes(
        ENCODERS.get(syntax, lambda frame: imagecodecs.jpeg8_encode(frame, bitspersample=12))(pixels)
    )
    path = write(tmp_path / "a", pixels, syntax=syntax, codestreams=[whole[:1500] + ending], BitsStored=12)
    with pytest.raises(rayimg.Error, match=r"cut short|damaged"):
        rayimg.read(path)


def test_a_jpeg_may_really_end_in_grey(tmp_path):
    pixels = noise((32, 32))
    pixels[16:] = 2048
    codestream = bytes(ENCODERS[uid.JPEGLosslessSV1](pixels))
    assert_same(
        pixels_of(write(tmp_path / "a", pixels, syntax=uid.JPEGLosslessSV1, codestreams=[codestream])), pixels
    )


def test_a_codestream_of_another_size_is_refused(tmp_path):
    codestream = imagecodecs.jpegls_encode(noise((8, 4)))
    with pytest.raises(rayimg.Error, match="header says"):
        rayimg.read(write(tmp_path / "a", noise((4, 8)), syntax=uid.JPEGLSLossless, codestreams=[codestream]))


def test_video_scans_but_does_not_decode(tmp_path):
    path = write(tmp_path / "a", noise((2, 4, 4, 3), "uint8"), syntax=uid.MPEG2MPML, codestreams=[b"1234"])
    assert rayimg.scan(path)["depth"].to_pylist() == [2]
    with pytest.raises(rayimg.Error, match="MPEG2"):
        rayimg.read(path)


@pytest.mark.parametrize(("dtype", "low"), [("uint16", 0), ("int16", -2048)])
def test_bits_outside_bits_stored_are_dropped(tmp_path, dtype, low):
    values = noise((6, 8), dtype, low, low + 4096)
    junk = noise((6, 8), high=16, seed=1)
    below = (values.view("uint16") & 0xFFF | junk << 12).view(dtype)
    assert_same(pixels_of(write(tmp_path / "a", below, BitsStored=12)), values)
    above = (values.view("uint16") << 4 | junk).view(dtype)
    assert_same(pixels_of(write(tmp_path / "b", above, BitsStored=12, HighBit=15)), values)


def test_one_bit_frames_need_not_start_on_a_byte(tmp_path):
    pixels = noise((3, 5, 5), "uint8", high=2)
    data = np.packbits(pixels, bitorder="little").tobytes()
    path = write(tmp_path / "a", pixels, BitsAllocated=1, BitsStored=1, PixelData=data)
    assert_same(pixels_of(path), pixels)
    assert_same(pixels_of(path, mode="L"), pixels * 255)


def test_ybr_becomes_rgb(tmp_path):
    ybr = convert_color_space(noise((6, 8, 3), "uint8"), "RGB", "YBR_FULL")
    planes = ybr.transpose(2, 0, 1).tobytes()
    path = write(
        tmp_path / "a", ybr, PhotometricInterpretation="YBR_FULL", PlanarConfiguration=1, PixelData=planes
    )
    np.testing.assert_allclose(
        pixels_of(path), convert_color_space(ybr, "YBR_FULL", "RGB").astype(int), atol=1
    )


@pytest.mark.parametrize("kind", ["8-bit", "16-bit", "segmented"])
def test_palettes(tmp_path, kind):
    pixels = noise((6, 8), "uint8", high=20)
    data_set = dicom(pixels, PhotometricInterpretation="PALETTE COLOR")
    for seed, colour in enumerate(["Red", "Green", "Blue"]):
        data_set.add_new(
            f"{colour}PaletteColorLookupTableDescriptor", "US", [16, 2, 8 if kind == "8-bit" else 16]
        )
        if kind == "segmented":
            ramp = np.array([0, 1, seed, 1, 15, 9000 * (seed + 1)], "<u2")
            data_set.add_new(f"Segmented{colour}PaletteColorLookupTableData", "OW", ramp.tobytes())
        else:
            table = noise(16, "uint8" if kind == "8-bit" else "uint16", seed=seed)
            data_set.add_new(f"{colour}PaletteColorLookupTableData", "OW", table.tobytes())
    assert_same(pixels_of(save(data_set, tmp_path / "a")), apply_color_lut(pixels, data_set))


@pytest.mark.parametrize(
    ("bits", "slope", "intercept", "dtype"),
    [
        (12, 1, -1024, "int16"),
        (16, 1, -1024, "int32"),
        (12, 2, 0, "uint16"),
        (12, -8, 30000, "int16"),
        (16, 100000, 0, "int64"),
        (12, 0.25, -3, "float32"),
        (12, 1, 0.5, "float32"),
    ],
)
def test_rescale_is_exact_and_known_from_the_header(tmp_path, bits, slope, intercept, dtype):
    pixels = np.array([[0, 1], [1000, (1 << bits) - 1]], "uint16")
    path = write(tmp_path / "a", pixels, BitsStored=bits, RescaleSlope=slope, RescaleIntercept=intercept)
    assert_same(pixels_of(path), (pixels.astype(float) * slope + intercept).astype(dtype))
    assert rayimg.scan(path)["dtype"].to_pylist() == [dtype]
    assert_same(pixels_of(path, rescale=False), pixels)


def test_a_malformed_slope_is_not_taken_for_one(tmp_path):
    path = save(dicom(noise((4, 4))), tmp_path / "a", RescaleSlope=b"0,5 ")
    with pytest.raises(rayimg.Error, match=r"RescaleSlope.*rescale=False"):
        rayimg.read(path)
    assert_same(pixels_of(path, rescale=False), noise((4, 4)))


def lookup(table, first):
    data_set = item()
    data_set.add_new("LUTDescriptor", "US", [len(table), first, 16])
    data_set.add_new("LUTData", "OW", np.array(table, "<u2").tobytes())
    return [data_set]


def test_modality_lut(tmp_path):
    path = write(
        tmp_path / "a", np.array([[0, 5, 6, 7, 99]], "uint8"), ModalityLUTSequence=lookup([900, 20, 3000], 5)
    )
    assert_same(pixels_of(path), np.array([900, 900, 20, 3000, 3000], "uint16"))


def test_dose_scaling_and_frame_offsets(tmp_path):
    pixels = noise((3, 4, 4), "uint32", high=1 << 32)
    place = {
        "ImagePositionPatient": [1, 2, 3],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [2, 2],
    }
    path = write(tmp_path / "a", pixels, DoseGridScaling=1e-6, GridFrameOffsetVector=[0, -2.5, -5], **place)
    row = row_of(path, geometry=True)
    assert_same(row["image"], pixels * 1e-6)
    assert (row["spacing"], row["direction"][2::3]) == ([2, 2, 2.5], [0, 0, -1])


@pytest.mark.parametrize("syntax", NATIVE[:2], ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("undefined", [False, True])
def test_enhanced_frames_have_their_own_rescale_and_place(tmp_path, syntax, undefined):
    pixels, slopes = noise((600, 4, 4)), np.arange(1, 601) / 4
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[5, 6, 100 - 3 * index])],
            PixelValueTransformationSequence=[
                item(RescaleSlope=slope, RescaleIntercept=-1, RescaleType="x" * 40)
            ],
        )
        for index, slope in enumerate(slopes)
    ]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[item(PixelSpacing=[0.5, 0.25], SliceThickness=9)],
    )
    data_set = dicom(
        pixels, syntax, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=frames
    )
    for element in data_set.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = undefined
            for child in element.value:
                child.is_undefined_length_sequence_item = undefined
    path, expected = save(data_set, tmp_path / "a"), (pixels * slopes[:, None, None] - 1).astype("float32")
    row = row_of(path, series=True)
    assert_same(row["image"], expected[::-1])
    assert (row["origin"], row["direction"][2::3]) == ([5, 6, 100 - 3 * 599], [0, 0, 1])
    row = row_of(path, geometry=True)
    assert_same(row["image"], expected)
    assert (row["spacing"], row["origin"], row["direction"][2::3]) == (
        [0.25, 0.5, 3],
        [5, 6, 100],
        [0, 0, -1],
    )


def test_an_icon_is_not_the_image(tmp_path):
    icon = item(Rows=1, Columns=2, BitsAllocated=8, PixelData=b"ab")
    assert_same(pixels_of(write(tmp_path / "a", noise((4, 6)), IconImageSequence=[icon])), noise((4, 6)))


@pytest.mark.parametrize("implicit", [True, False])
def test_no_preamble_and_no_meta_information(tmp_path, implicit):
    data_set = dicom(noise((4, 6)))
    del data_set.file_meta
    pydicom.dcmwrite(tmp_path / "IM1", data_set, implicit_vr=implicit, little_endian=True)
    assert_same(pixels_of(tmp_path), noise((4, 6)))


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize("shape", [(20, 20), (300, 300)])
@pytest.mark.parametrize("rescale", [True, False])
def test_mode_shows_the_first_window(tmp_path, function, shape, rescale):
    pixels = noise(shape, low=700, high=1400)
    data_set = dicom(pixels, WindowCenter=[40, -600], WindowWidth=[400, 1500], VOILUTFunction=function)
    expected = apply_voi_lut(pixels - 1024.0, data_set) / 65535 * 255
    data_set.RescaleSlope, data_set.RescaleIntercept = 1, -1024
    shown = pixels_of(save(data_set, tmp_path / "a"), mode="L", rescale=rescale)
    np.testing.assert_allclose(shown[..., 0], expected, atol=0.501)
    data_set.PhotometricInterpretation = "MONOCHROME1"
    assert_same(pixels_of(save(data_set, tmp_path / "b"), mode="L", rescale=rescale), 255 - shown)


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        ({"BitsStored": 10}, [0, 25, 100]),
        ({"RescaleSlope": 1, "RescaleIntercept": -1024}, [0, 64, 255]),
        ({"VOILUTSequence": lookup([65535, 0, 13107], 99)}, [255, 0, 51]),
    ],
)
def test_mode_without_a_window(tmp_path, elements, expected):
    path = write(tmp_path / "a", np.array([[0, 100, 400]], "uint16"), **elements)
    assert pixels_of(path, mode="L").ravel().tolist() == expected
