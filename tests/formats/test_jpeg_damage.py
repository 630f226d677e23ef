"""Telling JPEGs with spare bytes, which are sound, from cut and corrupt ones."""

import io
import random
import re

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from rayimg.errors import BadFile
from tests.formats import writers
from tests.formats.loading import assert_shows, decoded

NOISE = np.random.default_rng(0).integers(0, 256, (72, 90, 3), dtype="u1")
END = b"\xff\xd9"


def oddly_sampled(**options):
    """The blocks of a 4:2:2 picture, with the second colour at full width in place of the brightness."""
    data = bytearray(writers.save(NOISE, "JPEG", subsampling=1, **options))
    frame, scan = data.index(b"\xff\xc0"), data.index(b"\xff\xda")
    data[frame + 11], data[frame + 17], data[scan + 8] = 0x11, 0x21, 0
    return bytes(data)


def scan_start(data):
    return data.index(b"\xff\xda") + 14


UNUSUAL = {
    "odd sampling": oddly_sampled(),
    "odd sampling with restarts": oddly_sampled(restart_marker_rows=2),
    "12 bits": imagecodecs.jpeg8_encode(NOISE.astype("u2") * 16, bitspersample=12),
    "lossless": imagecodecs.jpeg8_encode(NOISE[..., 0].copy(), lossless=True),
    "lossless 16 bits": imagecodecs.jpeg8_encode(
        NOISE[..., 0] * np.uint16(257), lossless=True, bitspersample=16
    ),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_a_cut_file_with_an_end_marker_is_bad(name):
    data = bytes(UNUSUAL[name])
    whole = np.atleast_3d(imagecodecs.jpeg8_decode(data))
    assert_shows(decoded(data)[1], whole)
    assert_shows(decoded(data[:-2] + bytes(20) + END)[1], whole)
    restarts = [match.start() for match in re.finditer(rb"\xff[\xd0-\xd7]", data)]
    for cut in [*range(scan_start(data), len(data) - 9, 397), len(data) - 9, *restarts]:
        with pytest.raises(BadFile, match="cut short"):
            decoded(data[:cut] + END)


@pytest.mark.parametrize("options", [{"rowsperstrip": 32}, {"tile": (48, 48)}], ids=str)
@pytest.mark.parametrize(
    "pixels", [NOISE, NOISE[..., 0], NOISE[..., 0] * np.uint16(16)], ids=["rgb", "grey", "deep"]
)
def test_a_cut_jpeg_inside_a_tiff_is_bad(options, pixels):
    data = writers.tiff(pixels, compression="jpeg", **options)
    page = tifffile.TiffFile(io.BytesIO(data)).pages.first
    for start, length in zip(page.dataoffsets, page.databytecounts, strict=True):
        cut = start + (scan_start(data[start:]) + length) // 2
        with pytest.raises(BadFile, match="cut short"):
            decoded(data[:cut] + END + data[cut + 2 :])


def test_a_grey_tiff_is_not_taken_for_a_cut_one():
    grey = np.full((40, 50, 3), 128, "u1")
    for data in (writers.tiff(grey, compression="jpeg"), writers.save(grey, "TIFF", compression="jpeg")):
        assert_shows(decoded(data)[1], grey)


def padded(data, spare, markers=rb"[\xd0-\xd7]"):
    start = scan_start(data) - 4
    return data[:start] + re.sub(rb"(?=\xff%b)" % markers, lambda _: spare(), data[start:])


RANDOM = random.Random(0)
SPARES = {
    "zeros": lambda: bytes(12),
    "a few zeros": lambda: bytes(RANDOM.randrange(8)),
    "text": lambda: b"camera padding",
    "one byte repeated": lambda: b"\xaa" * RANDOM.randrange(1, 40),
    "noise": lambda: bytes(RANDOM.randrange(128, 255) for _ in range(RANDOM.randrange(5, 30))),
}
GREYISH = NOISE[..., :1].repeat(3, axis=2)  # its intervals often end in a zero of their own


@pytest.mark.parametrize("spare", SPARES)
@pytest.mark.parametrize(
    "pixels", [NOISE, GREYISH, NOISE[..., :1], NOISE * 0], ids=["rgb", "greyish", "grey", "flat"]
)
@pytest.mark.parametrize(
    "options", [{"restart_marker_rows": 1}, {"restart_marker_blocks": 4, "optimize": True}], ids=str
)
def test_spare_bytes_before_restart_markers(spare, pixels, options):
    data = writers.save(pixels, "JPEG", **options)
    for markers in (rb"[\xd0-\xd7]", rb"[\xd0-\xd7\xd9]"):
        assert_shows(
            decoded(padded(data, SPARES[spare], markers))[1], np.atleast_3d(Image.open(io.BytesIO(data)))
        )


@pytest.mark.parametrize("length", [9, 40, 300, 5000])
@pytest.mark.parametrize("pixels", [NOISE, NOISE[..., :1], writers.picture()], ids=np.shape)
def test_noise_before_the_end_marker(length, pixels):
    data = writers.save(pixels, "JPEG")
    spare = np.random.default_rng(length).integers(0, 255, length, dtype="u1").tobytes()
    assert_shows(decoded(data[:-2] + spare + END)[1], np.atleast_3d(Image.open(io.BytesIO(data))))


def test_damage_that_leaves_bytes_unread_is_not_taken_for_spare_bytes():
    data, rng = writers.save(NOISE, "JPEG"), random.Random(0)
    for _ in range(40):
        start, length = rng.randrange(scan_start(data) + 800, len(data) - 900), rng.randrange(300, 800)
        for inserted in (
            data[start - length : start],
            rng.randbytes(length).replace(b"\xff", b""),
        ):
            with pytest.raises(BadFile, match="corrupt"):
                decoded(data[:start] + inserted + data[start:])


def test_spare_bytes_in_a_progressive_file():
    data = writers.save(NOISE, "JPEG", progressive=True, restart_marker_rows=1)
    for markers in (rb"[\xd0-\xd7]", rb"[\xd0-\xd7\xd9]"):
        assert_shows(
            decoded(padded(data, SPARES["zeros"], markers))[1], np.asarray(Image.open(io.BytesIO(data)))
        )


@pytest.mark.parametrize("spare", [bytes, SPARES["zeros"]])
def test_damage_between_restart_markers_is_still_found(spare):
    data = padded(writers.save(NOISE, "JPEG", restart_marker_rows=1), spare)
    start = data.index(b"\xff\xd1") + 30
    for damaged in (
        data[:start] + data[start + 400 :],
        data[: start + 300] + data[start:],
        data[:start] + END,
    ):
        with pytest.raises(BadFile, match="corrupt"):
            decoded(damaged)
