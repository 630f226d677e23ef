import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import rayimg
from tests.pictures import by_pillow, encode, picture, psnr, read_bytes

NOISY = (picture(96, 128) // 2 + np.random.default_rng(0).integers(0, 60, (96, 128, 3))).astype(np.uint8)
PLAIN, PROGRESSIVE = encode(NOISY), encode(NOISY, progressive=True)
TABLES, SCAN = PLAIN.index(b"\xff\xdb"), PLAIN.index(b"\xff\xda")


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def rotated(array, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode(array, exif=exif, quality=95)


@pytest.mark.parametrize(
    "data",
    [
        PLAIN,
        PROGRESSIVE,
        encode(NOISY, subsampling=0),
        encode(NOISY, subsampling=1, restart_marker_rows=1),
        encode(NOISY, keep_rgb=True),
        encode(NOISY[..., 0]),
        encode(picture(1, 1)),
        *(rotated(NOISY, orientation) for orientation in range(1, 9)),
    ],
    ids=len,
)
def test_pixels_equal_libjpeg_turbos(tmp_path, data):
    np.testing.assert_array_equal(read_bytes(tmp_path, data), by_pillow(data), strict=True)


ODDITIES = {
    "junk between markers": PLAIN[:TABLES] + b"\0\x12junk" + PLAIN[TABLES:],
    "fill bytes": PLAIN[:TABLES] + b"\xff\xff\xff" + PLAIN[TABLES:],
    "zeros before the end": PLAIN[:-2] + bytes(300) + PLAIN[-2:],
    "text before the end": PLAIN[:-2] + b"written by some camera, version 2" + PLAIN[-2:],
    "no end marker": PLAIN[:-2],
    "progressive, no end marker": PROGRESSIVE[:-2],
    "preview after": PLAIN + encode(picture(8, 8)),
    "junk and a preview": PLAIN[:TABLES] + b"junk" + PLAIN[TABLES:] + PROGRESSIVE[:500],
    "thumbnail in EXIF": PLAIN[:2]
    + segment(0xE1, b"Exif\0\0II*\0\xff\xff\0\0" + encode(picture()))
    + PLAIN[2:],
    "orientation 0": rotated(NOISY, 0)[: rotated(NOISY, 0).index(b"\xff\xdb")] + PLAIN[TABLES:],
    "JFIF version 2": PLAIN[:11] + b"\x02" + PLAIN[12:],
    "zeroed scan fields": PLAIN[: SCAN + 11] + bytes(3) + PLAIN[SCAN + 14 :],
    "long metadata": PLAIN[:2] + segment(0xE2, bytes(65000)) * 5 + PLAIN[2:],
}


@pytest.mark.parametrize("name", ODDITIES)
def test_harmless_oddities_load(tmp_path, name):
    np.testing.assert_array_equal(read_bytes(tmp_path, ODDITIES[name]), by_pillow(PLAIN))
    assert read_bytes(tmp_path, ODDITIES[name], size=(12, 16)).shape == (12, 16, 3)


@pytest.mark.parametrize("data", [PLAIN, PROGRESSIVE, ODDITIES["junk between markers"]], ids=len)
@pytest.mark.parametrize("size", [None, (12, 16)])
def test_a_cut_file_is_never_filled_in(tmp_path, data, size):
    between_scans = [
        index for index in range(len(data)) if data.startswith((b"\xff\xda", b"\xff\xc4"), index)
    ]
    cuts = [*range(3, len(data) - 4, 61), *between_scans]
    for cut in cuts:
        (tmp_path / f"{cut}.jpg").write_bytes(data[:cut])
    assert rayimg.read(tmp_path, on_error="record", size=size)["image"].null_count == len(set(cuts))


@pytest.mark.parametrize(
    "data", [PLAIN[:2000] + PLAIN[-2:], PLAIN[:1500] + PLAIN[900:], PLAIN[:1500] + PLAIN[2200:]], ids=len
)
def test_a_missing_or_repeated_stretch_is_corrupt(tmp_path, data):
    with pytest.raises(rayimg.Error, match="corrupt"):
        read_bytes(tmp_path, data)


def test_cmyk_becomes_rgb(tmp_path):
    data = encode(Image.fromarray(np.dstack([picture(), picture(seed=1)[..., :1] // 3]), "CMYK"))
    assert np.array_equal(read_bytes(tmp_path, data), by_pillow(data))
    assert read_bytes(tmp_path, data, size=(5, 7)).shape == (5, 7, 3)


def test_deep_and_lossless_jpeg(tmp_path):
    deep = picture().astype(np.uint16)[..., :1] * 16
    data = imagecodecs.jpeg8_encode(deep, lossless=True, bitspersample=12)
    np.testing.assert_array_equal(read_bytes(tmp_path, data), deep, strict=True)
    assert np.abs(read_bytes(tmp_path, data, mode="L") - deep / 16).max() <= 1
    with pytest.raises(rayimg.Error, match="cut short"):
        read_bytes(tmp_path, data[:-200])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("fit", ["stretch", "crop"])
def test_scaled_decoding_does_not_shift_the_picture(tmp_path, orientation, fit):
    rows, columns = np.mgrid[:801, :1001]  # one past a multiple of 8, so the last block is nearly empty
    spot = 250 * np.exp(-((rows - 350) ** 2 + (columns - 560) ** 2) / 2 / 50**2)
    data = rotated(spot.astype(np.uint8), orientation)
    scaled = read_bytes(tmp_path, data, size=(64, 64), fit=fit)
    full = read_bytes(tmp_path, encode(by_pillow(data)[..., 0], "PNG"), "full.png", size=(64, 64), fit=fit)
    centres = [
        [np.average(axis, weights=image[..., 0]) for axis in np.mgrid[:64, :64]] for image in (scaled, full)
    ]
    np.testing.assert_allclose(*centres, atol=0.03)
    assert psnr(scaled, full) > 45


def test_a_frame_header_that_is_too_short_is_named(tmp_path):
    data = encode(Image.fromarray(picture()))
    at = data.index(b"\xff\xc0") + 2
    with pytest.raises(rayimg.Error, match="frame header is too short"):
        read_bytes(tmp_path, data[:at] + b"\0\4" + data[at + 2 :])
