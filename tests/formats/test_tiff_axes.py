"""The axes and spacing of OME-TIFF and ImageJ stacks."""

import io
import re
from itertools import permutations

import numpy as np
import pytest
import tifffile

import rayimg
from rayimg.errors import BadFile
from rayimg.formats.file import File
from rayimg.formats.tiff.axes import read_stack
from rayimg.formats.tiff.scenes import find_scene

STACK = np.random.default_rng(0).integers(0, 255, (2, 3, 5, 6, 4), "uint8")  # TZYXC


def written(pixels, **options):
    tifffile.imwrite(stream := io.BytesIO(), pixels, **{"photometric": "minisblack"} | options)
    return stream.getvalue()


def read(data):
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        pages = [np.atleast_3d(page.asarray()) for page in tiff.pages]
        stack = read_stack(tiff, find_scene(File("a.tif", data, len(data)), tiff, 1, False)[0])
    if stack is None:
        return None, None
    out = np.zeros(stack.shape(pages[0].shape), pages[0].dtype)
    for place, slot in stack.slots(out):
        slot[...] = pages[place]
    return out, stack


def with_blocks(pages, blocks):
    """Pages of a stack with three slices and two channels, placed by the TiffData `blocks`."""
    sizes = 'DimensionOrder="XYZCT" SizeX="6" SizeY="5" SizeZ="3" SizeC="2" SizeT="1"'
    text = f'<?xml version="1.0"?><OME UUID="a"><Image><Pixels {sizes}>{blocks}</Pixels></Image></OME>'
    return written(pages, description=text, metadata=None)


@pytest.mark.parametrize("order", ["".join(order) + "YX" for order in permutations("TZC")])
def test_ome_in_every_order(order):
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 250, "PhysicalSizeYUnit": "nm", "PhysicalSizeZ": 2}
    pixels = STACK.transpose(["TZYXC".index(axis) for axis in order])
    out, stack = read(written(pixels, ome=True, metadata={"axes": order, **sizes}))
    np.testing.assert_array_equal(out, STACK, strict=True)
    assert stack.geometry.spacing == pytest.approx((0.0005, 0.00025, 0.002))


def test_one_time_point_of_colour_with_no_slice_spacing():
    pixels, fields = STACK[0, ..., :3], {"axes": "ZYXS", "PhysicalSizeX": 1, "PhysicalSizeY": 2}
    out, stack = read(written(pixels, ome=True, photometric="rgb", metadata=fields))
    np.testing.assert_array_equal(out, pixels, strict=True)
    assert (stack.geometry.spacing, stack.geometry.pixel_spacing) == (None, (0.001, 0.002))


def test_imagej():
    fields = {"axes": "TZCYX", "unit": "um", "spacing": 3}
    data = written(STACK.transpose(0, 1, 4, 2, 3), imagej=True, resolution=(2, 4), metadata=fields)
    out, stack = read(data)
    np.testing.assert_array_equal(out, STACK, strict=True)
    assert stack.geometry.spacing == pytest.approx((0.0005, 0.00025, 0.003))
    assert read(data.replace(b"unit=um", b"note=um"))[1].geometry is None
    with pytest.raises(BadFile, match="speaks of 32 planes, but it holds 24"):
        read(data.replace(b"slices=3", b"slices=4"))
    assert read(written(STACK[0, ..., 0])) == (None, None)


def test_planes_placed_one_by_one_or_in_other_files():
    pages = STACK[0, ..., 0]
    own = "".join(
        f'<TiffData IFD="{2 - z}" FirstZ="{z}" FirstC="1"><UUID>a</UUID></TiffData>' for z in range(3)
    )
    out, stack = read(with_blocks(pages, own + '<TiffData PlaneCount="3"><UUID>b</UUID></TiffData>'))
    np.testing.assert_array_equal(out, pages[::-1, ..., None], strict=True)
    assert stack.warning == "it holds 3 of its stack's 6 planes"
    with pytest.raises(BadFile, match="more planes than the 3"):
        read(with_blocks(pages, "<TiffData/>"))
    with pytest.raises(BadFile, match="missing or in other files"):
        read(with_blocks(pages, '<TiffData PlaneCount="2"/><TiffData IFD="2" FirstC="1"/>'))


def test_a_damaged_description_gives_a_message_or_a_stack():
    sound = written(STACK.transpose(0, 1, 4, 2, 3), ome=True, metadata={"axes": "TZCYX"})
    random, refused = np.random.default_rng(0), 0
    start, stop = re.search(rb"<Pixels.*</Pixels>", sound).span()
    for _ in range(200):
        data = bytearray(sound)
        data[random.integers(start, stop)] = random.choice(list(b'0179-Z"<'))
        try:
            read(bytes(data))
        except BadFile:
            refused += 1
    assert 0 < refused < 200


def test_a_real_ome_tiff(corpus):
    path = corpus / "formats/tiff/multi-channel-z-series.ome.tif"
    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        expected = series.asarray().transpose([series.axes.index(axis) for axis in "ZYXC"])
    np.testing.assert_array_equal(read(path.read_bytes())[0], expected, strict=True)


@pytest.mark.parametrize("channels", [2, 4])
def test_mode_does_not_drop_a_stain_as_alpha(tmp_path, channels):
    path = tmp_path / "stains.tif"
    path.write_bytes(written(np.moveaxis(STACK[0, ..., :channels], -1, 1), imagej=True))
    for options in ({"mode": "L"}, {"mode": "RGB", "size": (2, 3)}):
        with pytest.raises(rayimg.Error, match=f"stack of {channels} channels"):
            rayimg.read(path, series=True, **options)
        with pytest.raises(rayimg.Error, match=f"stack of {channels} channels"):
            rayimg.read(path, **options)


def test_mode_does_not_drop_a_stain_from_tiles(tmp_path):
    path, stains = tmp_path / "stains.ome.tif", np.arange(2 * 32 * 32, dtype="u2").reshape(2, 32, 32)
    path.write_bytes(written(stains, ome=True, tile=(16, 16), metadata={"axes": "CYX"}))
    assert rayimg.read(path, tiles=rayimg.Tiles((16, 16)))["image"][0].as_py().shape == (16, 16, 2)
    with pytest.raises(rayimg.Error, match="stack of 2 channels"):
        rayimg.read(path, tiles=rayimg.Tiles((16, 16)), mode="L")


def test_three_stains_are_shown_as_rgb(tmp_path):
    path = tmp_path / "stains.tif"
    path.write_bytes(written(np.moveaxis(STACK[0, ..., :3], -1, 1), imagej=True))
    table = rayimg.read(path, series=True, mode="RGBA")
    np.testing.assert_array_equal(table["image"][0].as_py()[..., :3], STACK[0, ..., :3])


def test_resample_names_the_option_that_gives_the_spacing(tmp_path):
    path, metadata = tmp_path / "stack.tif", {"axes": "ZYX", "spacing": 2, "unit": "um"}
    path.write_bytes(written(STACK[0, ..., 0], imagej=True, resolution=(1, 1), metadata=metadata))
    with pytest.raises(rayimg.Error, match="add series=True"):
        rayimg.read(path, resample=(0.001,) * 3)
    assert rayimg.read(path, series=True, resample=(0.001,) * 3)["image"][0].as_py().shape == (5, 5, 6, 1)
