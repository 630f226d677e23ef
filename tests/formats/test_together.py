"""Small files that are decoded in bulk, and plain JPEG headers, give what the general path gives."""

import random

import pytest

import rayimg
from rayimg.errors import BadFile
from rayimg.formats import png
from rayimg.formats.jpeg import codec as jpeg
from tests.formats.samples import SAMPLES
from tests.pictures import assert_holds, encode, picture, write


def damaged(suffix, count):
    """Each sample of a format, as it is, cut, and with a byte changed."""
    chance = random.Random(0)
    for data in (sample.data for name, sample in SAMPLES.items() if name.endswith(suffix)):
        yield data
        for _ in range(count):
            at = chance.randrange(8, min(len(data), 700))
            yield from (data[:at], data[:at] + bytes([chance.randrange(256)]) + data[at + 1 :])


@pytest.mark.parametrize(("suffix", "module", "count"), [(".png", png, 6), (".jpg", jpeg, 40)])
def test_in_bulk_equals_one_by_one(tmp_path, monkeypatch, suffix, module, count):
    write(tmp_path, {f"{n:04}{suffix}": data for n, data in enumerate(damaged(suffix, count))})
    in_bulk = rayimg.read(tmp_path, on_error="record", threads=8)
    monkeypatch.setattr(module, "decode_many", None)
    assert in_bulk.equals(rayimg.read(tmp_path, on_error="record"))
    assert 0 < in_bulk["error"].null_count < len(in_bulk)


def test_plain_jpegs_take_the_bulk_path_and_borrow_no_tables(tmp_path, monkeypatch):
    pytest.importorskip("rayimg.formats.jpeg_bulk")
    files = {f"{n:02}.jpg": encode(picture(20 + n, 31, n), progressive=n % 2) for n in range(20)}
    with monkeypatch.context() as patch:
        patch.setattr(jpeg, "decode_jpeg", None)
        assert_holds(rayimg.read(write(tmp_path, files), threads=1), files)
    sound = files["18.jpg"]
    write(tmp_path, {"20.jpg": sound.replace(b"\xff\xdb", b"\xff\xfe"), "21.jpg": sound[:-80] + b"\xff\xd9"})
    errors = rayimg.read(tmp_path, on_error="record", threads=1)["error"]
    assert errors.is_valid().to_pylist() == [False] * 20 + [True] * 2


def test_a_plain_jpeg_header_is_read_as_any_other():
    pytest.importorskip("rayimg.formats.jpeg_bulk")

    def outcome(parse, data):
        try:
            return parse(data)
        except BadFile as error:
            return str(error)

    quick = [(data, found) for data in damaged(".jpg", 60) if (found := outcome(jpeg._parse_plain, data))]
    assert len(quick) > 500
    assert [found for _, found in quick] == [outcome(jpeg._parse, data) for data, _ in quick]
