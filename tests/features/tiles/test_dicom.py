import numpy as np
import pydicom
import pytest
from pydicom import uid

from rayimg.errors import BadFile
from tests.features.tiles.making import dicom, grid, opened, picture, read, whole

PIXELS = picture(70, 100)  # 3×4 frames
JPEG, JPEG_2000 = uid.JPEGBaseline8Bit, uid.JPEG2000Lossless


@pytest.mark.parametrize("name", ["tiled_jpeg", "sm_image_numbers"])
def test_real_slides_equal_openslide(corpus, tmp_path, name):
    openslide = pytest.importorskip("openslide")
    path = tmp_path / "a.dcm"
    path.write_bytes((corpus / f"slides/{name}.dcm").read_bytes())
    file, pyramid = opened(path)
    slide = openslide.OpenSlide(path)
    expected = slide.read_region((0, 0), 0, slide.dimensions).convert("RGB")
    np.testing.assert_array_equal(whole(file, pyramid.levels[0]), expected)
    assert pyramid.mpp[1] == pytest.approx(float(slide.properties["openslide.mpp-x"]))


@pytest.mark.parametrize("syntax", [JPEG, JPEG_2000])
@pytest.mark.parametrize(
    ("table", "fragments"), [("empty", 1), ("empty", 3), ("basic", 1), ("basic", 2), ("extended", 1)]
)
def test_offset_tables_and_fragments(tmp_path, syntax, table, fragments):
    file, pyramid = opened(dicom(tmp_path / "a.dcm", PIXELS, None, syntax, table, fragments))
    assert pyramid.mpp == (0.5, 0.25)
    np.testing.assert_allclose(whole(file, pyramid.levels[0]), PIXELS.astype(int), atol=8 * (syntax == JPEG))


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, JPEG_2000])
@pytest.mark.parametrize("shift", [0, 5])
def test_sparse_frames_in_any_order(tmp_path, syntax, shift):
    order = [7, 3, 11, 1, 2, 9, 4, 10, 8, 6, 5]
    file, pyramid = opened(dicom(tmp_path / "a.dcm", PIXELS, order, syntax, shift=shift))
    expected = PIXELS.copy()
    expected[: 32 - shift, : 32 - shift] = 255
    np.testing.assert_array_equal(whole(file, pyramid.levels[0]), expected)


@pytest.mark.parametrize(
    ("syntax", "table"),
    [(JPEG, "empty"), (JPEG, "basic"), (JPEG_2000, "empty"), (uid.ExplicitVRLittleEndian, "")],
)
def test_a_cut_slide_fails_the_tiles_past_the_cut(tmp_path, syntax, table):
    path = dicom(tmp_path / "a.dcm", picture(96, 128), None, syntax, table)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 5])
    file, pyramid = opened(path)
    _, faults = read(file, pyramid.levels[0], grid(pyramid.levels[0], 32))
    assert sorted(faults) in (list(range(6, 12)), list(range(7, 12)))


@pytest.mark.parametrize(
    ("order", "rows", "message"),
    [(None, 1 << 31, "at most"), ([0, 1], 1 << 31, "at most"), (None, 30, "focal"), ([1, 1], 70, "focal")],
)
def test_frames_that_do_not_make_one_picture(tmp_path, order, rows, message):
    slide = pydicom.dcmread(dicom(tmp_path / "a.dcm", PIXELS, order))
    slide.TotalPixelMatrixRows = rows
    slide.save_as(tmp_path / "a.dcm")
    with pytest.raises(BadFile, match=message):
        opened(tmp_path / "a.dcm")
