"""Files that hold several pictures, and pages that are stains, levels or photographs."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import rayimg

RANDOM = np.random.default_rng(0)
TILES = rayimg.Tiles((16, 16))


def noise(*shape):
    return RANDOM.integers(0, 256, shape, "u1")


def images(source, **options):
    return rayimg.arrays(rayimg.read(source, **options)["image"])


def pages(path, *parts, **common):
    with tifffile.TiffWriter(path) as writer:
        for pixels, options in parts:
            writer.write(pixels, **{"metadata": None} | common | options)
    return path


def assert_same(found, expected):
    assert len(found) == len(expected)
    for one, other in zip(found, expected, strict=True):
        assert_array_equal(one, other, strict=True)


@pytest.mark.parametrize("compression", [None, "zlib", "jpeg"])
def test_each_size_and_type_of_page_gives_a_row_that_reloads(tmp_path, compression):
    written = noise(32, 48, 3), noise(48, 32, 3), noise(32, 48), noise(32, 48, 3)
    path = pages(tmp_path / "a.tif", *((one, {}) for one in written), compression=compression)
    read = [np.atleast_3d(tifffile.imread(path, key=index)) for index in range(4)]
    expected = [np.stack([read[0], read[3]]), read[1], read[2]]
    assert_same(images(path), expected)
    assert_same(images(rayimg.scan(path)["path"].to_pylist()[::-1]), expected[::-1])
    assert_same(images(f"{path}#scene=2", tiles=TILES)[:1], [read[1][:16, :16]])
    with pytest.raises(rayimg.Error, match="no scene 4"):
        rayimg.read(f"{path}#scene=4")


@pytest.mark.parametrize("mark", [{"subfiletype": 1}, {"description": "Thumbnail"}, {"description": "label"}])
@pytest.mark.parametrize("step", [1, -1])
def test_marked_pages_give_no_row(tmp_path, mark, step):
    picture = noise(32, 48, 3)
    assert_same(
        images(pages(tmp_path / "a.tif", *[(picture, {}), (noise(8, 9, 3), mark)][::step])), [picture]
    )
    assert_same(images(pages(tmp_path / "b.tif", (picture, mark))), [picture])


def test_ome_scenes_keep_their_own_stains_levels_and_scale(tmp_path):
    scenes, path = [noise(2, 32, 32), noise(2, 32, 32)], tmp_path / "a.ome.tif"
    with tifffile.TiffWriter(path) as writer:
        for number, planes in enumerate(scenes, 1):
            fields = {"axes": "CYX", "PhysicalSizeX": number, "PhysicalSizeY": number}
            writer.write(planes, tile=(16, 16), subifds=1, metadata=fields)
            writer.write(planes[:, ::2, ::2], tile=(16, 16), subfiletype=1)
        writer.write(noise(9, 9, 3), metadata={"Name": "macro image"})
    first, second = (np.moveaxis(planes, 0, -1) for planes in scenes)
    assert_same(images(path), [first, second])
    assert_same(images(path, series=True), [first[None], second[None]])
    tiles = images(path, tiles=rayimg.Tiles((16, 16), mpp=2))
    assert len(tiles) == 5
    assert_same(tiles[:2], [first[::2, ::2], second[:16, :16]])


@pytest.mark.parametrize("uuid", ['UUID="b"', ""])
def test_a_file_of_a_set_has_the_image_that_names_it(tmp_path, uuid):
    image = (
        '<Image><Pixels DimensionOrder="XYZCT" SizeZ="{0}" SizeC="{1}" SizeT="1">'
        '<TiffData PlaneCount="2"><UUID FileName="{2}.tif">{2}</UUID></TiffData></Pixels></Image>'
    ).format
    text = f'<?xml version="1.0"?><OME {uuid}>{image(2, 1, "a")}{image(1, 2, "b")}</OME>'
    planes = noise(2, 8, 8)
    assert_same(
        images(pages(tmp_path / "b.tif", (planes, {"description": text}))), [np.moveaxis(planes, 0, -1)]
    )


@pytest.mark.parametrize("order", ["czt", "ctz", "zct", "ztc", "tcz", "tzc"])
def test_imagej_stains_are_channels_in_every_order(tmp_path, order):
    text = f"ImageJ=1.54\nimages=24\nchannels=2\nslices=3\nframes=4\norder={order}\n"
    path = pages(tmp_path / "a.tif", (noise(24, 5, 6), {"description": text}))
    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        expected = series.asarray().transpose([series.axes.index(axis) for axis in "TZYXC"])
    assert_same(images(path, series=True), [expected])
    assert_same(images(path), [expected.reshape(12, 5, 6, 2)])


def test_imagej_stains_are_cut_with_a_unit_for_each_axis(tmp_path):
    planes, fields = noise(2, 16, 16), {"axes": "CYX", "unit": "\\u00B5m", "yunit": "Nanometres"}
    tifffile.imwrite(tmp_path / "a.tif", planes, imagej=True, resolution=(2, 0.25), metadata=fields)
    for options in {}, {"tiles": TILES}:
        (row,) = rayimg.read(tmp_path / "a.tif", geometry=True, **options).to_pylist()
        assert_array_equal(row["image"], np.moveaxis(planes, 0, -1))
        assert row["spacing"][:2] == pytest.approx([5e-4, 4e-6])


def test_qptiff_stains_are_channels_at_each_level(tmp_path):
    def kind(name, **options):
        text = f"<PerkinElmer-QPI-ImageDescription><ImageType>{name}</ImageType>"
        return {"description": text + "</PerkinElmer-QPI-ImageDescription>"} | options

    planes, small = noise(5, 32, 32), noise(5, 16, 16)
    path = pages(
        tmp_path / "a.qptiff",
        *((plane, kind("FullResolution", tile=(16, 16))) for plane in planes),
        (noise(8, 8, 3), kind("Thumbnail")),
        *((plane, kind("ReducedResolution", subfiletype=1)) for plane in small),
        (noise(9, 9, 3), kind("Label")),
        software="PerkinElmer-QPI",
    )
    assert_same(images(path), [np.moveaxis(planes, 0, -1)])
    assert_same(images(path, size=(16, 16)), [np.moveaxis(small, 0, -1)])
