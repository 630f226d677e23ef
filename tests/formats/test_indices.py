"""Stored samples with no palette applied, as masks need them."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from rayimg._native.png import unpack_bits
from tests.formats import writers
from tests.formats.loading import assert_shows, decoded
from tests.formats.samples import BILEVEL, GREY, PALETTED, SAMPLES, flat

CLASSES = np.asarray(PALETTED)[..., None]
PALETTE = np.random.default_rng(0).integers(0, 256, (256, 3), dtype="u1")


def indices_of(data):
    return decoded(data, indices=True)[1]


def packed(samples, depth):
    """Rows of `depth` bits a sample, each filled up to a whole byte."""
    bits = np.unpackbits(samples.reshape(len(samples), -1, 1), axis=-1)[..., 8 - depth :]
    return np.packbits(bits.reshape(len(samples), -1), axis=-1)


@pytest.mark.parametrize(
    "name",
    [
        "palette.png",
        "palette_alpha.png",
        "palette.tif",
        "palette.bmp",
        "packed.tga",
        "plain.gif",
        "alpha.gif",
    ],
)
def test_a_palette_is_not_applied(name):
    sample = SAMPLES[name]
    for _ in range(2):  # neither kind of header may be taken from the other's cache
        assert_shows(indices_of(sample.data), np.asarray(Image.open(io.BytesIO(sample.data)))[..., None])
        assert_shows(decoded(sample.data)[1], sample.pixels)


@pytest.mark.parametrize(
    "name", ["rgb.png", "rgba16.png", "grey.bmp", "rgb.bmp", "pages.tif", "10bit.pnm", "rgb.jp2"]
)
def test_a_picture_with_no_palette_comes_as_stored(name):
    assert_shows(indices_of(SAMPLES[name].data), SAMPLES[name].pixels)


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        *(
            (name, BILEVEL)
            for name in ("bilevel.png", "bilevel.bmp", "bilevel.pnm", "fax.tif", "bilevel_white.tif")
        ),
        ("4bit_text.pnm", writers.picture(1, 15)),
        ("percent.pnm", writers.picture(1, 100)),
        ("4bit.jp2", writers.picture(1, 15)),
        ("4bit.jxl", writers.picture(3, 15)),
        ("colour_key.png", GREY),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_grey_keeps_its_values(name, stored):
    assert_shows(indices_of(SAMPLES[name].data), stored)


@pytest.mark.parametrize("depth", [1, 2, 4, 8])
def test_png_at_every_depth_and_row_filter(monkeypatch, depth):
    monkeypatch.setattr("rayimg.formats.png.StoredPng.unfilter", None)  # the slow path
    random = np.random.default_rng(depth)
    chunks = writers.png_chunk(b"PLTE", PALETTE[: 1 << depth].tobytes()) + writers.png_chunk(b"tRNS", b"\0")
    for width in (1, 7, 8, 9, 701):
        rows = random.integers(0, 256, (100, 1 + (width * depth + 7) // 8), dtype="u1")
        rows[:, 0] %= 5
        data = writers.png(width, 100, zlib.compress(rows), depth, colour=3, before=chunks)
        assert_shows(indices_of(data), np.asarray(Image.open(io.BytesIO(data)))[..., None])


@pytest.mark.parametrize("depth", [2, 8])
@pytest.mark.parametrize("too_long", [False, True])
def test_an_interlaced_png(monkeypatch, depth, too_long):
    if too_long:
        monkeypatch.setattr("rayimg.formats.png.MOST_BYTES", 10)
    classes = CLASSES[too_long:] % 4
    starts = [
        (0, 0, 8, 8),
        (0, 4, 8, 8),
        (4, 0, 8, 4),
        (0, 2, 4, 4),
        (2, 0, 4, 2),
        (0, 1, 2, 2),
        (1, 0, 2, 1),
    ]
    rows = b"".join(writers.png_rows(packed(classes[y::dy, x::dx], depth)) for y, x, dy, dx in starts)
    palette = writers.png_chunk(b"PLTE", PALETTE[:4].tobytes())
    assert_shows(
        indices_of(writers.png(37, len(classes), zlib.compress(rows), depth, 3, 1, palette)), classes
    )


@pytest.mark.parametrize(("depth", "greys"), [(8, [0, 255]), (4, [0, 255]), (4, range(16)), (1, [0, 255])])
def test_a_bmp_whose_palette_is_grey(depth, greys):
    classes = CLASSES % len(greys)
    palette = b"".join(bytes([grey, grey, grey, 0]) for grey in greys)
    rows = b"".join(row.tobytes() + bytes(-len(row) % 4) for row in packed(classes[::-1], depth))
    fields = struct.pack("<8xIIiiHH16xI4x", 54 + len(palette), 40, 37, 26, 1, depth, len(greys))
    data = b"BM" + fields + palette + rows
    assert_shows(indices_of(data), classes)
    assert_shows(decoded(data)[1], np.uint8(greys)[classes])


@pytest.mark.parametrize(("depth", "colours"), [(8, 256), (4, 16), (4, 0)])
def test_sun_raster(depth, colours):
    rows = b"".join(row.tobytes() + bytes(len(row) % 2) for row in packed(CLASSES, depth))
    fields = struct.pack(">8I", 0x59A66A95, 37, 26, depth, len(rows), 1, bool(colours), 3 * colours)
    assert_shows(indices_of(fields + PALETTE[:colours].T.tobytes() + rows), CLASSES)


def test_jpeg_2000():
    plain = imagecodecs.jpeg2k_encode(flat(CLASSES))
    start, stop = plain.index(b"ihdr") - 4, plain.index(b"jp2c") - 4
    inside = (
        plain[start : start + 22]
        + writers.box(b"colr", b"\1\0\0\0\0\0\x10")
        + writers.box(b"pclr", b"\0\x10\3\7\7\7" + PALETTE[:16].tobytes())
        + writers.box(b"cmap", b"\0\0\1\0\0\0\1\1\0\0\1\2")
    )
    data = plain[: start - 8] + writers.box(b"jp2h", inside) + plain[stop:]
    assert_shows(decoded(data)[1], PALETTE[CLASSES[..., 0]])
    assert_shows(indices_of(data), CLASSES)


def test_the_compiled_code_refuses_buffers_that_do_not_fit():
    for rows, out, height, depth in [(2, 18, 2, 1), (2, 4, 2, 3), (2, 4, 0, 4), (2, 5, 2, 4)]:
        with pytest.raises(ValueError, match="do not fit"):
            unpack_bits(memoryview(bytes(rows)), memoryview(bytearray(out)), height, depth)
