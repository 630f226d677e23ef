"""Small files that are decoded in bulk, and plain JPEG headers, give what the general path gives."""

import random

import numpy as np
import pytest

import rayimg
from rayimg.errors import BadFile
from rayimg.formats import png
from rayimg.formats.jpeg import codec as jpeg
from tests.formats.samples import SAMPLES
from tests.pictures import write


def damaged(suffix, count):
    """Each sample of a format, as it is, cut, and with a byte changed."""
    chance = random.Random(0)
    for data in (sample.data for name, sample in SAMPLES.items() if name.endswith(suffix)):
        yield data
        for _ in range(count):
            at = chance.randrange(8, min(len(data), 700))
            yield from (data[:at], data[:at] + bytes([chance.randrange(256)]) + data[at + 1 :])


@pytest.mark.parametrize(
    ("suffix", "codec", "count"), [(".png", png.PngCodec, 6), (".jpg", jpeg.JpegCodec, 40)]
)
def test_in_bulk_equals_one_by_one(tmp_path, monkeypatch, suffix, codec, count):
    write(tmp_path, {f"{n:04}{suffix}": data for n, data in enumerate(damaged(suffix, count))})
    in_bulk = rayimg.read(tmp_path, on_error="record", threads=8)
    monkeypatch.setattr(codec, "decode_chunk", lambda _, files, *rest: np.zeros(len(files), bool))
    assert in_bulk.equals(rayimg.read(tmp_path, on_error="record"))
    assert 0 < in_bulk["error"].null_count < len(in_bulk)


def test_a_plain_jpeg_header_is_read_as_any_other():

    def outcome(parse, data):
        try:
            return parse(data)
        except BadFile as error:
            return str(error)

    quick = [(data, found) for data in damaged(".jpg", 60) if (found := outcome(jpeg._parse_plain, data))]
    assert len(quick) > 500
    assert [found for _, found in quick] == [outcome(jpeg._parse, data) for data, _ in quick]
