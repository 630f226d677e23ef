"""Cut, altered and boastful files of every format."""

import gzip
import io
import random
import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ImageFile

import rayimg
from rayimg.errors import BadFile
from tests.formats import writers
from tests.formats.loading import decoded, header_of, write
from tests.formats.samples import FORMATS, SAMPLES

pytestmark = pytest.mark.filterwarnings("ignore")


def samples_of(format):
    return [s for s in SAMPLES.values() if s.format == format and ("turned" not in s.name or "6" in s.name)]


def read_all(folder, name, versions):
    """Each version's row and pixels. One whose signature is gone may be no image, and have neither."""
    paths = [write(folder, f"{number}_{name}", data) for number, data in enumerate(versions)]
    table = rayimg.read(paths, on_error="record", max_image_bytes=1 << 22)
    return list(zip(table.drop_columns("image").to_pylist(), rayimg.arrays(table["image"]), strict=True))


@pytest.mark.parametrize("format", FORMATS)
def test_a_cut_file_is_refused_or_gives_the_whole_picture(tmp_path, monkeypatch, format):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # as many training scripts do
    for sample in samples_of(format):
        rng, size = random.Random(sample.name), len(sample.data)
        lengths = [0, size // 2, *rng.sample(range(size), 12), *rng.sample(range(max(size - 30, 0), size), 4)]
        if "text" in sample.name:  # a cut inside the last number gives a warning
            lengths = [length for length in lengths if length < size - 6]
        if sample.name in ("imagej_big.tif", "one_header.tif"):  # as does a cut that leaves one plane
            lengths = [length for length in lengths if not 0.2 < length / size < 0.45]
        (_, whole), *cuts = read_all(tmp_path, sample.name, [sample.data[:n] for n in (size, *lengths)])
        assert cuts[0][0]["error"]
        for row, pixels in cuts:
            assert row["error"] or np.array_equal(pixels, whole), row


@pytest.mark.parametrize("format", FORMATS)
def test_an_altered_file_is_refused_or_matches_its_header(tmp_path, format):
    for sample in samples_of(format):
        rng, versions = random.Random(sample.name), [sample.data]
        for _ in range(25):
            data = bytearray(sample.data)
            for _ in range(rng.choice([1, 1, 2, 6])):
                place = rng.randrange(min(len(data), rng.choice([60, 400, 1 << 30])))
                data[place] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
            versions.append(data)
        for row, pixels in read_all(tmp_path, sample.name, versions):
            assert (pixels is None) == bool(row["error"]), row
            if pixels is not None:
                shape = pixels.reshape(-1, *pixels.shape[-3:]).shape
                assert shape == (row["depth"], row["height"], row["width"], row["channels"]), row


@pytest.mark.parametrize("format", FORMATS)
def test_a_cut_file_says_so(tmp_path, format):
    name, data = samples_of(format)[0].name, samples_of(format)[0].data
    with pytest.raises(rayimg.Error, match=rf"{name}.*cut short"):
        rayimg.read(write(tmp_path, name, data[: len(data) * 3 // 4]))


def patched(name, landmark, distance, layout, *values):
    data = bytearray(SAMPLES[name].data)
    struct.pack_into(layout, data, data.index(landmark) + distance, *values)
    return data


SIDE = 60_000
BOASTS = {
    "jpg": patched("rgb.jpg", b"\xff\xc0", 5, ">HH", SIDE, SIDE),
    "png": writers.png(SIDE, SIDE, zlib.compress(bytes(1000))),
    "tif": writers.with_tags(SAMPLES["rgba.tif"].data, ImageWidth=SIDE, ImageLength=SIDE, RowsPerStrip=SIDE),
    "tile.tif": writers.with_tags(SAMPLES["tiled.tif"].data, TileWidth=SIDE, TileLength=SIDE),
    "strip.tif": patched("jpeg.tif", b"\xff\xc0\0\x11", 5, ">HH", SIDE, SIDE),
    "bmp": patched("rgb.bmp", b"BM", 18, "<ii", SIDE, SIDE),
    "gif": patched("plain.gif", b"GIF", 6, "<HH", SIDE, SIDE),
    "webp": patched("lossy_alpha.webp", b"VP8X", 12, "<HxH", SIDE, SIDE),
    "jp2": patched("rgb.jp2", b"\xff\x4f\xff\x51", 8, ">II", SIDE, SIDE),
    "ppm": b"P6 60000 60000 255\n\0\0\0",
    "ras": patched("rgb.ras", b"", 4, ">II", SIDE, SIDE),
    "tga": patched("rgb.tga", b"", 12, "<HH", SIDE, SIDE),
    "hdr": SAMPLES["rgb.hdr"].data.replace(b"-Y 26 +X 37", b"-Y 60000 +X 60000"),
    "exr": patched("rgba.exr", b"dataWindow", 29, "<ii", SIDE, SIDE),
    "avif": patched("rgb.avif", b"ispe", 8, ">II", SIDE, SIDE),
    "heic": patched("rgb.heic", b"ispe", 8, ">II", SIDE, SIDE),  # cropped to a corner, but decoded whole
    # Its height in 18 bits, a ratio of 1:1, and all else as by default.
    "jxl": b"\xff\x0a" + (2 << 1 | (SIDE - 1) << 3 | 1 << 21 | 1 << 24).to_bytes(40, "little"),
}


@pytest.mark.parametrize("suffix", BOASTS)
def test_a_huge_claim_is_refused_before_allocating(tmp_path, suffix):
    path = write(tmp_path, f"huge.{suffix}", BOASTS[suffix])
    tracemalloc.start()
    try:
        with pytest.raises(rayimg.Error, match=r"huge.*max_image_bytes"):
            rayimg.read(path)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


def nifti_claim(side):
    import nibabel

    data = bytearray(nibabel.Nifti1Image(np.zeros((2, 2), "u1"), np.eye(4)).to_bytes())
    struct.pack_into("<2h", data, 42, side, side)
    return data


TOO_MANY = 9000  # for their bytes, though within max_image_bytes
SIDES = TOO_MANY, TOO_MANY
NRRD = b"NRRD0004\ntype: uchar\ndimension: 2\nsizes: 9000 9000\nencoding: %b\n\n1234"
FALSE_CLAIMS = {
    "jpg": patched("rgb.jpg", b"\xff\xc0", 5, ">HH", *SIDES),
    "progressive jpg": patched("progressive.jpg", b"\xff\xc2", 5, ">HH", *SIDES),
    "png": writers.png(*SIDES, zlib.compress(bytes(1000))),
    "gif": patched("plain.gif", b",\0\0\0\0", 5, "<HH", *SIDES),
    "tif": writers.with_tags(
        SAMPLES["rgba.tif"].data, ImageWidth=TOO_MANY, ImageLength=TOO_MANY, RowsPerStrip=TOO_MANY
    ),
    "bmp": patched("rgb.bmp", b"BM", 18, "<ii", *SIDES),
    "webp": patched("lossy.webp", b"VP8 ", 14, "<HH", *SIDES),
    "webp canvas": patched("lossy_alpha.webp", b"VP8X", 12, "<HxH", *SIDES),
    "ras": patched("rgb.ras", b"", 4, ">II", *SIDES),
    "tga": patched("packed.tga", b"", 12, "<HH", 2 * TOO_MANY, TOO_MANY),
    "hdr": SAMPLES["rgb.hdr"].data.replace(b"-Y 26 +X 37", b"-Y 9000 +X 9000"),
    "exr": patched("rgba.exr", b"dataWindow", 29, "<ii", *SIDES),
    "nii": nifti_claim(TOO_MANY),
    "nii.gz": gzip.compress(nifti_claim(TOO_MANY)),
    "nrrd": NRRD % b"raw",
    "gzip nrrd": NRRD % b"gzip",
    "mha": b"NDims = 2\nDimSize = 9000 9000\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n1234",
}


@pytest.mark.parametrize("name", FALSE_CLAIMS)
def test_more_pixels_than_the_bytes_can_hold_are_refused_from_the_header(name):
    for _ in range(2):  # the second time, the header may be cached
        with pytest.raises(BadFile, match=r"cannot hold|differ in size"):
            header_of(bytes(FALSE_CLAIMS[name]), f"a.{name}")


FLAT = np.zeros((2100, 2100, 1), "u1")
BEST_COMPRESSED = {
    "png": lambda: writers.save(FLAT, "PNG", compress_level=9),
    "jpg": lambda: writers.save(FLAT, "JPEG", progressive=True, optimize=True),
    "gif": lambda: writers.save(FLAT, "GIF"),
    "tga": lambda: writers.save(FLAT, "TGA", compression="tga_rle"),
    "webp": lambda: writers.save(FLAT[:1200, :1200], "WEBP", quality=0),
    "hdr": lambda: imagecodecs.rgbe_encode(np.zeros((600, 635, 3), "f4")),
    "exr": lambda: writers.exr(Y=FLAT[:1100, :, 0].astype("f2")),
    **{
        f"{kind}.tif": lambda kind=kind: writers.tiff(FLAT[..., 0], compression=kind, rowsperstrip=2100)
        for kind in ("zlib", "lzw", "packbits", "zstd", "lzma", "jpeg")
    },
}


@pytest.mark.parametrize("name", BEST_COMPRESSED)
def test_a_blank_picture_is_no_false_claim(name):
    assert header_of(BEST_COMPRESSED[name]()).nbytes > 1 << 22


def test_a_small_gif_frame_on_a_large_canvas():
    _, pixels = decoded(patched("alpha.gif", b"GIF", 6, "<HH", 1500, 1500))
    assert pixels.shape == (1500, 1500, 4)
    np.testing.assert_array_equal(pixels[:26, :37], SAMPLES["alpha.gif"].pixels)
    assert not pixels[26:, :, 3].any() and not pixels[:, 37:, 3].any()


@pytest.mark.parametrize(
    ("name", "page", "tag", "kind"),
    [("palette.tif", 0, 320, 2), ("pages.tif", 1, 256, 1), ("ycbcr.tif", 0, 530, 2), ("rgba.tif", 0, 273, 2)],
)
def test_a_tiff_tag_of_the_wrong_type_is_the_files_fault(name, page, tag, kind):
    data = bytearray(SAMPLES[name].data)
    struct.pack_into("<H", data, tifffile.TiffFile(io.BytesIO(data)).pages[page].tags[tag].offset + 2, kind)
    with pytest.raises(BadFile, match="corrupt"):
        decoded(data)
