"""What only one format has to get right."""

import io
import struct
import sys

import nibabel
import numpy as np
import OpenEXR
import pytest
from PIL import Image

import rayimg
from tests.formats import writers
from tests.formats.loading import assert_shows, header_of, pixels_of, write
from tests.formats.samples import FLOATS, RGB, SAMPLES


def test_heic_without_its_extra_is_a_bad_file_with_a_hint(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    for name in ("rgb.heic", "rgb.png"):
        write(tmp_path, name, SAMPLES[name].data)
    heic, png = rayimg.read(tmp_path, on_error="record")["error"].to_pylist()
    assert "pip install '.[heic]'" in heic
    assert png is None


def test_avif_is_cropped_to_its_clean_aperture(tmp_path):
    data = writers.save(RGB, "AVIF", quality=90, icc_profile=bytes(28))  # a property of the right size
    start = data.index(b"colrprof") - 4
    crop = writers.box(b"clap", struct.pack(">4IiIiI", 20, 1, 10, 1, -9, 2, 2, 1))
    data = data[:start] + crop + data[start + len(crop) :]
    links = data.index(b"ipma") + 15  # the crop must be marked as essential
    number = next(index for index in range(1, 9) if _property_start(data, index) == start)
    data = data[:links] + data[links:].replace(bytes([number]), bytes([number | 128]), 1)
    assert_shows(pixels_of(tmp_path, "a.avif", data), RGB[10:20, 4:24], lossy=True)


def _property_start(data, index):
    start = data.index(b"ipco") + 4
    for _ in range(index - 1):
        start += int.from_bytes(data[start : start + 4])
    return start


@pytest.mark.parametrize("name", ["plain.gif", "alpha.gif"])
def test_a_gif_frame_smaller_than_its_canvas(tmp_path, name):
    data = bytearray(SAMPLES[name].data)
    struct.pack_into("<HH", data, 6, 50, 40)
    struct.pack_into("<HH", data, data.index(b",\0\0\0\0%\0") + 1, 5, 7)
    expected = Image.open(io.BytesIO(data)).convert("RGBA" if "alpha" in name else "RGB")
    assert_shows(pixels_of(tmp_path, name, data), np.asarray(expected))


def test_pnm_keeps_its_values_and_mode_scales_by_its_maximum(tmp_path):
    data = b"P2 3 1 300\n0 100 300\n"
    assert pixels_of(tmp_path, "a.pgm", data).ravel().tolist() == [0, 100, 300]
    assert pixels_of(tmp_path, "a.pgm", data, mode="L").ravel().tolist() == [0, 85, 255]


@pytest.mark.parametrize(
    "data", [b"P2 2 1 255\n1 256\n", b"P5 2 1 15\n\1\x10", b"P2 2 1 255\n1 -2\n", b"P1 2 1\n12"]
)
def test_pnm_samples_out_of_range_are_refused(tmp_path, data):
    with pytest.raises(rayimg.Error, match="corrupt"):
        pixels_of(tmp_path, "a.pnm", data)


def test_pnm_text_that_may_be_cut_in_its_last_number_warns():
    assert "may be cut short" in header_of(b"P2 2 1 255\n200 20").warning
    assert header_of(b"P2 2 1 255\n200 200").warning is None


def test_exr_gives_every_channel_and_mode_shows_its_colours(tmp_path):
    colours = dict(zip("RGBZ", np.moveaxis(FLOATS, -1, 0), strict=True))
    assert_shows(pixels_of(tmp_path, "a.exr", writers.exr(**colours)), FLOATS)
    assert header_of(writers.exr(**colours)).photometric == "bands"
    data = writers.exr(**colours, id=np.full(FLOATS.shape[:2], 2**24 + 1, "u4"))
    assert pixels_of(tmp_path, "a.exr", data)[0, 0].tolist() == [*FLOATS[0, 0].tolist(), 2**24 + 1]
    del colours["Z"]
    expected = pixels_of(tmp_path, "a.exr", writers.exr(**colours), mode="RGB")
    assert_shows(pixels_of(tmp_path, "a.exr", data, mode="RGB"), expected)


def test_each_part_of_an_exr_is_a_scene(tmp_path):
    planes = [np.full((4, 6), value, "f4") for value in (1, 2)]
    parts = [OpenEXR.Part({}, {"Z": plane}, f"part {plane[0, 0]}") for plane in planes]
    OpenEXR.File(parts).write(str(tmp_path / "a.exr"))
    rows = rayimg.read(tmp_path / "a.exr")
    np.testing.assert_array_equal(rayimg.to_numpy(rows["image"])[..., 0], planes)
    assert rows["path"][1].as_py().endswith("a.exr#scene=2")


def test_hdr_in_xyz_is_refused(tmp_path):
    with pytest.raises(rayimg.Error, match="XYZ"):
        pixels_of(tmp_path, "a.hdr", SAMPLES["rgb.hdr"].data.replace(b"rle_rgbe", b"rle_xyze"))


def test_jpeg2000_palette_becomes_rgb(tmp_path):
    indices = writers.picture(1, 3)
    colours = np.uint8([[255, 0, 0], [0, 200, 0], [0, 0, 100], [1, 2, 3]])
    data = writers.save(indices, "JPEG2000")
    start, stop = data.index(b"ihdr") - 4, data.index(b"jp2c") - 4
    inside = (
        data[start : start + 22]
        + writers.box(b"colr", struct.pack(">B2xI", 1, 16))
        + writers.box(b"pclr", b"\0\4\3\7\7\7" + colours.tobytes())
        + writers.box(b"cmap", b"\0\0\1\0\0\0\1\1\0\0\1\2")
    )
    data = data[: start - 8] + writers.box(b"jp2h", inside) + data[stop:]
    assert_shows(pixels_of(tmp_path, "a.jp2", data), colours[indices[..., 0]])


def test_a_metamorph_plane_with_no_count_of_planes(tmp_path):
    plane = writers.picture(1, 255)
    data = writers.tiff(plane[..., 0], extratags=[(33628, "I", 2, (0, 0), False)], metadata=None)
    assert_shows(pixels_of(tmp_path, "a.tif", data), plane)


@pytest.mark.parametrize("kind", ["Nifti1Header", "Nifti2Header"])
@pytest.mark.parametrize("quaternion", [(0.71, 0.71, 0), (0.5774, 0.5774, 0.5774)])
def test_a_rounded_nifti_quaternion_is_a_half_turn(tmp_path, kind, quaternion):
    fields = getattr(nibabel, kind)()
    fields.set_data_shape((2, 2, 2))
    fields["qform_code"], fields["vox_offset"] = 1, fields.single_vox_offset
    fields["quatern_b"], fields["quatern_c"], fields["quatern_d"] = quaternion
    (tmp_path / "a.nii").write_bytes(fields.binaryblock + bytes(4 + 32))
    axis = quaternion / np.linalg.norm(quaternion)
    expected = (2 * np.outer(axis, axis) - np.eye(3)) * [[-1], [-1], [1]]
    direction = rayimg.scan(tmp_path / "a.nii", geometry=True)["direction"][0].as_py()
    assert direction == pytest.approx(expected.ravel(), abs=1e-5)


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (np.ones((8, 8), "c8"), {}),
        (np.ones((8, 8, 5), "u1"), {"mode": "L"}),
        (np.ones((8, 8, 5), "u1"), {"mode": "L", "tiles": rayimg.Tiles((4, 4))}),
        (np.ones((8, 8), "u1"), {"tiles": rayimg.Tiles((4, 4), mpp=1)}),
        (np.ones((8, 8), "u1"), {"tiles": rayimg.Tiles((4, 4)), "max_image_bytes": 10}),
        (np.ones((2, 8, 8, 5), "u1"), {"tiles": rayimg.Tiles((4, 4))}),
    ],
)
def test_a_sound_file_is_not_to_be_replaced(tmp_path, pixels, options):
    data = writers.tiff(pixels, photometric="minisblack", planarconfig="contig" if pixels.ndim > 2 else None)
    with pytest.raises(rayimg.Error) as refusal:
        pixels_of(tmp_path, "a.tif", data, **options)
    assert "Replace" not in str(refusal.value)
