import io
import struct

import numpy as np
import pytest
import tifffile

import rayimg
from rayimg.errors import BadFile, NotAnImage
from tests.formats.loading import assert_shows, header_of, pixels_of
from tests.formats.samples import GREY, RGB, SAMPLES, flat
from tests.formats.writers import tiff, with_tags


def pages(*writes):
    stream = io.BytesIO()
    with tifffile.TiffWriter(stream) as writer:
        for pixels, options in writes:
            writer.write(pixels, metadata=None, **options)
    return stream.getvalue()


def test_overviews_and_masks_are_no_pages():
    mask = flat(GREY > 9), {"subfiletype": 4, "photometric": "mask"}
    header = header_of(pages((flat(GREY), {}), mask, (flat(GREY[::2, ::2]), {"subfiletype": 1})))
    assert (header.shape, header.warning) == (GREY.shape, None)


def test_a_loop_of_pages_ends():
    data = bytearray(tiff(RGB))
    (count,) = struct.unpack_from("<H", data, 8)
    struct.pack_into("<I", data, 10 + 12 * count, 8)
    assert header_of(bytes(data)).shape == RGB.shape


@pytest.mark.parametrize("tag", ["StripOffsets", "StripByteCounts"])
@pytest.mark.parametrize("change", [lambda values: values[:-1], lambda values: (0, *values[1:])])
def test_a_missing_strip_is_refused(tag, change):
    data = tiff(RGB, rowsperstrip=5, compression="zlib")
    values = tifffile.TiffFile(io.BytesIO(data)).pages.first.tags[tag].value
    with pytest.raises(BadFile, match="never written"):
        header_of(with_tags(data, **{tag: change(values)}))


def test_a_sparse_map_is_filled_with_its_own_value_for_no_data(tmp_path):
    tiles = iter([np.ones((16, 16), "i2"), None])
    data = tiff(tiles, shape=(16, 32), dtype="i2", tile=(16, 16), extratags=[(42113, "s", 0, "-99")])
    assert pixels_of(tmp_path, "a.tif", data)[3, :, 0].tolist() == [1] * 16 + [-99] * 16


def test_a_cut_jpeg_strip_is_not_filled_with_grey(tmp_path):
    data = tiff(RGB, compression="jpeg")
    (length,) = tifffile.TiffFile(io.BytesIO(data)).pages.first.databytecounts
    with pytest.raises(rayimg.Error, match="cut short"):
        pixels_of(tmp_path, "a.tif", with_tags(data, StripByteCounts=length - 40))


def test_a_corrupt_ycbcr_strip_is_refused(tmp_path):
    data = tiff(RGB, photometric="ycbcr", subsampling=(1, 1), compression="zlib", rowsperstrip=8)
    with pytest.raises(rayimg.Error):
        pixels_of(tmp_path, "a.tif", data[:-60] + bytes(60))


def test_subsampled_ycbcr(tmp_path):
    blocks = np.uint8([10, 20, 30, 40, 128, 128] * 4).reshape(2, 4, 3)  # four lumas, then their Cb and Cr
    data = tiff(blocks, photometric="ycbcr", subsampling=(1, 1), compression="zlib")
    data = with_tags(data, YCbCrSubSampling=(2, 2), ImageLength=4, RowsPerStrip=4)
    assert_shows(
        pixels_of(tmp_path, "a.tif", data), np.tile(np.uint8([[[10], [20]], [[30], [40]]]), (2, 2, 3))
    )


def test_a_stack_with_one_plane_left_warns():
    data = SAMPLES["imagej_big.tif"].data
    assert "5 planes, but it holds one" in header_of(data[: len(data) // 3]).warning


def test_grey_with_no_photometric_tag_is_not_inverted(tmp_path):
    data = tiff(flat(GREY)).replace(struct.pack("<HHI", 262, 3, 1), struct.pack("<HHI", 263, 3, 1))
    assert_shows(pixels_of(tmp_path, "a.tif", data), GREY)


SENSOR = np.zeros((64, 64), "u2"), {"photometric": "cfa"}
CAMERA_RAWS = {
    "below_a_preview": pages((RGB, {"subfiletype": 1, "subifds": 1}), SENSOR),
    "scanner": pages((RGB[::4, ::4], {"subfiletype": 1, "subifds": 1}), (RGB, {})),
    "first": pages(SENSOR),
    "dng": pages((RGB, {"subfiletype": 1, "extratags": [(50706, "B", 4, (1, 4, 0, 0))]})),
    "canon": b"II*\0\x10\0\0\0CR\2\0" + bytes(99),
    "named.ARW": tiff(RGB),
}


@pytest.mark.parametrize("name", CAMERA_RAWS)
def test_a_camera_raw_file_does_not_give_its_preview(name):
    with pytest.raises(NotAnImage, match="camera raw"):
        header_of(CAMERA_RAWS[name], name)


def test_complex_samples_are_refused():
    with pytest.raises(BadFile, match="complex"):
        header_of(tiff(np.zeros((4, 4), "c8")))
