import io
import zlib
from itertools import product

import numpy as np
import pytest
from PIL import Image

import rayimg
from rayimg._native.png import unfilter
from tests.formats import writers
from tests.formats.loading import assert_shows, header_of, pixels_of, write
from tests.formats.samples import PALETTED, RGB, SAMPLES


@pytest.mark.parametrize("channels", [1, 2])  # one kind for each library
@pytest.mark.parametrize("row_bytes", [65533, 65535, 65537, 2 * 65535 - 1, 3 * 65535, 3 * 65535 + 2])
def test_rows_around_the_size_of_a_block(tmp_path, row_bytes, channels):
    pixels = np.random.default_rng(0).integers(0, 256, (1, (row_bytes - 1) // channels, channels), dtype="u1")
    assert_shows(pixels_of(tmp_path, "a.png", writers.save(pixels, "PNG")), pixels)


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (5, 1), (300, 260)])
def test_interlaced_with_empty_and_long_passes(tmp_path, size):
    for maximum in (255, 65535):
        pixels = writers.picture(3, maximum, None, *size)
        assert_shows(pixels_of(tmp_path, "a.png", writers.interlaced_png(pixels)), pixels)


def test_no_altered_byte_changes_the_pixels_unnoticed(tmp_path):
    data = writers.save(PALETTED, "PNG", compress_level=0)
    for place in range(len(data)):
        write(tmp_path, f"{place}.png", data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :])
    arrays = rayimg.arrays(rayimg.read(tmp_path, on_error="record")["image"])
    passed = [pixels for pixels in arrays if pixels is not None]
    assert len(passed) < 20  # the last CRC, the last chunk and padding bits, which bear on no pixel
    for pixels in passed:
        assert_shows(pixels, SAMPLES["palette.png"].pixels)


def test_too_few_rows_are_refused(tmp_path):
    data = writers.png(37, 26, zlib.compress(writers.png_rows(RGB[:-1])))
    with pytest.raises(rayimg.Error, match="corrupt"):
        pixels_of(tmp_path, "a.png", data)


def test_an_unknown_row_filter_is_refused(tmp_path):
    data = writers.png(1, 2, zlib.compress(b"\0abc\x09abc"))
    with pytest.raises(rayimg.Error, match="filter"):
        pixels_of(tmp_path, "a.png", data)


def test_harmless_oddities_load_in_silence(tmp_path, capfd):
    stream = zlib.compress(writers.png_rows(RGB))
    oddities = writers.png_chunk(b"tEXt", b"IDAT\0IDAT") + writers.png_chunk(b"iCCP", b"a\0\0b")
    plain = writers.png(37, 26, stream)
    split = writers.png(
        37, 26, stream[9:], before=writers.png_chunk(b"IDAT") + writers.png_chunk(b"IDAT", stream[:9])
    )
    for data in (writers.png(37, 26, stream, before=oddities), plain[:-12], plain + b"junk", split):
        assert_shows(pixels_of(tmp_path, "a.png", data), RGB)
    assert capfd.readouterr() == ("", "")


def test_files_share_a_header_only_if_all_before_the_pixels_is_the_same(tmp_path):
    assert header_of(writers.save(RGB, "PNG")) is header_of(writers.save(255 - RGB, "PNG"))
    for colour in (b"abc", b"xyz"):
        data = writers.png(1, 1, zlib.compress(b"\0\0"), colour=3, before=writers.png_chunk(b"PLTE", colour))
        assert pixels_of(tmp_path, "a.png", data).tobytes() == colour


def test_rows_too_many_for_one_chunk_go_straight_to_libpng(tmp_path, monkeypatch):
    monkeypatch.setattr("rayimg.formats.png.MOST_BYTES", 10)
    data = writers.save(RGB[:19], "PNG")
    assert header_of(data).detail.stored_png is None
    assert_shows(pixels_of(tmp_path, "a.png", data), np.asarray(Image.open(io.BytesIO(data))))


@pytest.mark.parametrize(("colour", "channels"), [(0, 1), (4, 2), (2, 3), (6, 4)])
def test_every_row_filter_agrees_with_pillow(tmp_path, colour, channels):
    random = np.random.default_rng(colour)
    for first, (width, spread) in enumerate([(1, 256), (2, 256), (300, 256), (300, 3), (31, 2)]):
        rows = random.integers(
            0, spread, (200, 1 + width * channels), dtype="u1"
        )  # a small spread gives ties
        rows[:, 0] = [first, *random.integers(0, 5, 199)]
        data = writers.png(width, 200, zlib.compress(rows), colour=colour)
        assert_shows(pixels_of(tmp_path, "a.png", data), np.atleast_3d(Image.open(io.BytesIO(data))))


@pytest.mark.parametrize(("colour", "channels"), [(0, 1), (4, 2), (2, 3), (6, 4)])
def test_bands_of_mostly_paeth_rows_agree_with_pillow_and_stay_in_their_room(colour, channels):
    random = np.random.default_rng(colour)
    for width, height, spread in product([95, 96, 97, 98, 131], [8, 16, 43], [2, 5, 256]):
        rows = random.integers(0, spread, (height, 1 + width * channels), dtype="u1")
        rows[:, 0] = random.choice([0, 1, 2, 3, 4, 4, 4, 4, 4, 4], height)
        expected = Image.open(io.BytesIO(writers.png(width, height, zlib.compress(rows), colour=colour)))
        room = bytearray(b"edge" * (2 + height * width))
        end = 4 + height * width * channels
        after = room[end:]
        assert unfilter(rows.tobytes(), memoryview(room)[4:end], height, channels)
        assert room == b"edge" + expected.tobytes() + after
    rows[:, 0] = 4
    rows[11, 0] = 5
    assert not unfilter(rows.tobytes(), memoryview(room)[4:end], height, channels)


def test_the_compiled_code_refuses_buffers_that_do_not_fit():
    for rows, out, height, channels in [(7, 6, 2, 3), (8, 6, 2, 2), (6, 6, 0, 3), (9, 7, 2, 3), (6, 5, 1, 5)]:
        with pytest.raises(ValueError, match="do not fit"):
            unfilter(bytes(rows), memoryview(bytearray(out)), height, channels)
