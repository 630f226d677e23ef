import gc
import weakref
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import rayimg
from rayimg.errors import BadFile
from rayimg.formats.codec import CodecSpec
from rayimg.formats.file import File
from rayimg.formats.tiff.codec import TiffCodec
from rayimg.formats.tiff.slide import open_tiff
from rayimg.formats.vendors import refuse_vendor_file
from tests.features.tiles.making import opened, picture, read, set_tag, tiff, whole

PALETTE = np.random.default_rng(0).integers(0, 1 << 16, (3, 256), np.uint16)
KINDS = {
    "raw": (picture(), {}),
    "big-endian": (picture(dtype="u2") * 300, {"byteorder": ">", "photometric": "rgb"}),
    "predictor": (picture(channels=1, dtype="i2")[..., 0] - 60, {"compression": "lzw", "predictor": True}),
    "float": (picture(channels=1, dtype="f4")[..., 0], {"compression": "zlib", "predictor": True}),
    "half": (picture(channels=1, dtype="f2")[..., 0], {"compression": "zstd"}),
    "planar": (picture().transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}),
    "bands": (picture(channels=5).transpose(2, 0, 1), {"planarconfig": "separate", "compression": "zlib"}),
    "palette": (picture()[..., 0], {"colormap": PALETTE}),
    "bilevel": (picture()[..., 0] > 60, {}),
    "inverted": (picture()[..., 0], {"photometric": "miniswhite"}),
    "alpha": (picture(channels=4), {"compression": "packbits"}),
    "cmyk": (picture(channels=4), {"photometric": "separated"}),
    "jpeg": (picture(), {"compression": "jpeg"}),
    "grey jpeg": (picture()[..., 0], {"compression": "jpeg"}),
    "rgb jpeg": (picture(), {"compression": "jpeg", "compressionargs": {"outcolorspace": "rgb"}}),
    "jpeg 2000": (picture(), {"compression": "jpeg2000"}),
    "webp": (picture(), {"compression": "webp"}),
    **{f"turned {n}": (picture(), {"extratags": [(274, "H", 1, n)]}) for n in range(2, 9)},
    "turned jpeg": (picture(), {"extratags": [(274, "H", 1, 6)], "compression": "jpeg"}),
}


@pytest.mark.parametrize("layout", [{"tile": (48, 64)}, {"rowsperstrip": 16}], ids=["tiles", "strips"])
@pytest.mark.parametrize("kind", KINDS)
def test_windows_are_parts_of_the_whole_picture(tmp_path, kind, layout):
    pixels, options = KINDS[kind]
    file, pyramid = opened(tiff(tmp_path / "a.tif", pixels, **options, **layout))
    codec = TiffCodec(CodecSpec())
    expected = codec.decode(file, codec.read_header(file))
    assert (pyramid.shape, pyramid.dtype) == (expected.shape, expected.dtype)
    boxes = [(0, 0, *expected.shape[:2]), (48, 64, 48, 64), (95, 3, 55, 140), (7, 149, 1, 1)]
    for box in boxes:
        (window,), faults = read(file, pyramid.levels[0], [box])
        assert not faults
        np.testing.assert_array_equal(window, expected[box[0] :, box[1] :][: box[2], : box[3]])


@pytest.mark.parametrize("kind", ["palette", "bilevel", "inverted"])
def test_stored_samples(tmp_path, kind):
    pixels, options = KINDS[kind]
    file, pyramid = opened(tiff(tmp_path / "a.tif", pixels, tile=(32, 32), **options), indices=True)
    np.testing.assert_array_equal(whole(file, pyramid.levels[0])[..., 0], pixels)


def test_one_huge_strip_is_read_in_part(tmp_path):
    pixels = np.resize(np.arange(251, dtype="u1"), (3000, 2000))
    file, pyramid = opened(tiff(tmp_path / "a.tif", pixels, rowsperstrip=3000))
    (window,), _ = read(file, pyramid.levels[0], [(2900, 5, 100, 100)])
    np.testing.assert_array_equal(window[..., 0], pixels[2900:, 5:105])
    assert sum(file.fetches) < file.size / 4


def test_real_slide_equals_openslide(corpus):
    openslide = pytest.importorskip("openslide")
    path = corpus / "slides/CMU-1-Small-Region.svs"
    file, pyramid = opened(path)
    assert (pyramid.shape, pyramid.mpp, len(pyramid.levels)) == ((2967, 2220, 3), (0.499, 0.499), 1)
    expected = openslide.OpenSlide(path).read_region((0, 0), 0, (2220, 2967)).convert("RGB")
    np.testing.assert_array_equal(whole(file, pyramid.levels[0]), expected)


@pytest.mark.parametrize(("name", "pages"), [("cog_rgb", [0, 1]), ("cog_uint8_rgb_mask", [0, 2, 3])])
def test_real_maps_have_overviews_and_no_masks(corpus, name, pages):
    path = corpus / f"slides/{name}.tif"
    file, pyramid = opened(path)
    assert pyramid.mpp is None
    assert [level.downsample[0] for level in pyramid.levels] == [1, 2, 4][: len(pages)]
    for level, page in zip(pyramid.levels, pages, strict=True):
        np.testing.assert_array_equal(whole(file, level), tifffile.imread(path, key=page))


def _aperio(path, **options):
    pixels, text = picture(301, 403), "Aperio Image Library\n{}|MPP = 0.2521"
    with tifffile.TiffWriter(path) as writer:
        writer.write(pixels, tile=(64, 64), description=text.format("403x301"), metadata=None, **options)
        writer.write(pixels[::2, ::2], description=text.format("403x301 -> 202x151"), metadata=None)
        writer.write(pixels[:300:4, :400:4], tile=(64, 64), description=text.format(""), metadata=None)
        for name in ("label", "macro"):
            writer.write(pixels[::8, ::8], subfiletype=1, description=text.format(name), metadata=None)
    return path


def test_thumbnail_label_and_macro_are_no_levels(tmp_path):
    _, pyramid = opened(_aperio(tmp_path / "a.svs"))
    assert [(level.width, level.downsample) for level in pyramid.levels] == [(403, (1, 1)), (100, (4, 4))]
    assert [pyramid.level_for(most).width for most in (0.9, 2, 3.9, 32)] == [403, 403, 100, 100]


@pytest.mark.parametrize("compression", [33003, 33005])
def test_aperio_jpeg_2000_equals_openslide(tmp_path, compression):
    openslide = pytest.importorskip("openslide")
    pixels = picture(128, 128)
    stored = np.asarray(Image.fromarray(pixels).convert("YCbCr")) if compression == 33003 else pixels
    tiles = (
        imagecodecs.jpeg2k_encode(
            stored[y : y + 64, x : x + 64].copy(), codecformat="j2k", mct=False, level=0
        )
        for y in (0, 64)
        for x in (0, 64)
    )
    options = {"shape": pixels.shape, "dtype": "u1", "tile": (64, 64), "description": "Aperio Image Library"}
    path = tiff(tmp_path / "a.svs", tiles, compression=compression, photometric="rgb", **options)
    file, pyramid = opened(path)
    expected = openslide.OpenSlide(path).read_region((0, 0), 0, (128, 128)).convert("RGB")
    np.testing.assert_allclose(whole(file, pyramid.levels[0]), np.asarray(expected, int), atol=1)


def test_subsampled_aperio_jpeg_2000_is_converted_once(tmp_path):
    openslide = pytest.importorskip("openslide")
    tile = (Path(__file__).parent / "ycbcr_422.j2k").read_bytes()  # `picture(64, 64)`, by opj_compress
    options = {"shape": (64, 64, 3), "dtype": "u1", "tile": (64, 64), "description": "Aperio Image Library"}
    path = tiff(tmp_path / "a.svs", iter([tile]), compression=33003, photometric="rgb", **options)
    file, pyramid = opened(path)
    expected = openslide.OpenSlide(path).read_region((0, 0), 0, (64, 64)).convert("RGB")
    np.testing.assert_allclose(whole(file, pyramid.levels[0]), np.asarray(expected, int), atol=2)


@pytest.mark.parametrize("axes", ["YXS", "CYX"])
def test_ome_levels_channels_and_scale(tmp_path, axes):
    pixels = picture(128, 192)
    metadata = {"axes": axes, "PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
    options = {"tile": (32, 32), "photometric": "rgb" if axes == "YXS" else "minisblack"}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        for step, extra in ((1, {"subifds": 1, "metadata": metadata}), (2, {"subfiletype": 1})):
            part = pixels[::step, ::step]
            writer.write(part if axes == "YXS" else part.transpose(2, 0, 1), **options, **extra)
    file, pyramid = opened(tmp_path / "a.ome.tif")
    assert (pyramid.mpp, pyramid.pages) == ((0.5, 0.25), 1 if axes == "YXS" else 3)
    for level, step in zip(pyramid.levels, (1, 2), strict=True):
        np.testing.assert_array_equal(whole(file, level), pixels[::step, ::step])


def test_scale_from_resolution_tags(tmp_path):
    path = tiff(tmp_path / "a.tif", picture(), resolution=(20000, 40000), resolutionunit="centimeter")
    assert opened(path)[1].mpp == (0.25, 0.5)
    assert opened(tiff(path, picture(), resolution=(72, 72)))[1].mpp is None


def test_a_stack_is_no_pyramid(tmp_path):
    assert opened(tiff(tmp_path / "a.tif", np.zeros((5, 20, 20), "u1")))[1] is None


@pytest.mark.parametrize(("tags", "background"), [([], 255), ([(42113, "s", 0, "9")], 9)])
def test_never_scanned_tiles_are_background(tmp_path, tags, background):
    path = tiff(tmp_path / "a.tif", picture(), tile=(64, 64), compression="zlib", extratags=tags)
    set_tag(path, "TileByteCounts", lambda counts: (counts[0], 0, *counts[2:]))
    file, pyramid = opened(path)
    expected = picture()
    expected[:64, 64:128] = background
    np.testing.assert_array_equal(whole(file, pyramid.levels[0]), expected)
    assert pyramid.nodata == (9 if tags else None)


@pytest.mark.parametrize("layout", [{"tile": (16, 16)}, {}])
def test_more_tiles_than_the_file_holds(tmp_path, layout):
    path = tiff(tmp_path / "a.tif", picture(), **layout)
    set_tag(path, "ImageLength", lambda _: 2_000_000_000)
    with pytest.raises(BadFile, match="the file holds at most"):
        opened(path)


def test_vendor_formats_are_refused_by_name(tmp_path):
    for name, head, vendor in [("a.MRXS", b"\xff\xd8\xff", "MIRAX"), ("a.bin", b"ZISRAWFILE\0", "CZI")]:
        with pytest.raises(rayimg.Error, match=vendor):
            refuse_vendor_file(File(name, head, len(head)))
    for vendor, options in {
        "NDPI": {"extratags": [(65420, "I", 1, 1)]},
        "SCN": {"description": '<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01"/>'},
        "BIF": {"extratags": [(700, "B", 9, b"<iScan />")]},
    }.items():
        data = tiff(tmp_path / "a.tif", picture(), **options).read_bytes()
        with pytest.raises(rayimg.Error, match=vendor):
            open_tiff(File("a.tif", data, len(data)), CodecSpec())


def test_a_slide_with_no_tile_written_is_not_blank(tmp_path):
    path = tiff(tmp_path / "a.tif", picture(), tile=(64, 64), compression="zlib")
    set_tag(path, "TileByteCounts", lambda counts: (0,) * len(counts))
    with pytest.raises(BadFile, match="never written"):
        opened(path)


def test_a_pyramid_outlives_its_file(tmp_path):
    pixels, options = KINDS["palette"]
    path = tiff(tmp_path / "a.tif", pixels, tile=(32, 32), **options)
    file, pyramid = opened(path)
    first = weakref.ref(file)
    del file
    gc.collect()
    assert first() is None
    np.testing.assert_array_equal(whole(opened(path)[0], pyramid.levels[0]), (PALETTE.T >> 8)[pixels])
