"""The fast paths are taken, and give what the plain ones do."""

import numpy as np
import pytest
from PIL import Image

from rayimg.errors import BadFile
from rayimg.formats.codec import Codec
from tests.formats import writers
from tests.formats.loading import assert_shows, opened, pixels_of
from tests.formats.volumes.samples import SAMPLES as MEDICAL

PICTURE = writers.picture(3, 255, None, 256, 320)


def forbid_plain_decoding(monkeypatch, codec):
    monkeypatch.setattr(type(codec), "decode", lambda *_: pytest.fail("the plain path was taken"))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "DICOM"])
def test_decoding_straight_into_the_batch(tmp_path, monkeypatch, format):
    dicom = next(make for name, make in MEDICAL.items() if name.endswith(".dcm"))
    data = dicom(tmp_path) if format == "DICOM" else writers.save(PICTURE, format)
    file, codec, header = opened(data)
    plain = codec.decode(file, header)
    forbid_plain_decoding(monkeypatch, codec)
    assert_shows(pixels_of(tmp_path, "picture", data), plain)


def test_a_jpeg_is_reduced_while_decoding(tmp_path, monkeypatch):
    data = writers.save(PICTURE, "JPEG", quality=95)
    file, codec, header = opened(data)
    plain = Image.fromarray(Codec.decode_reduced(codec, file, header, 5).pixels)
    forbid_plain_decoding(monkeypatch, codec)
    reduced = codec.decode_reduced(file, header, 5)
    assert reduced[1:] == (4, 0, 0)
    assert_shows(reduced.pixels, np.asarray(plain.reduce(4)), lossy=True)
    resized = pixels_of(tmp_path, "picture", data, size=(32, 40))
    assert_shows(resized, np.asarray(plain.resize((40, 32))), lossy=True)


def test_pixels_unlike_their_header_are_refused(monkeypatch):
    file, codec, header = opened(writers.save(PICTURE, "BMP"))
    monkeypatch.setattr(type(codec), "decode", lambda *_: PICTURE[:1])  # this would broadcast
    with pytest.raises(BadFile, match="its header says"):
        codec.decode_into(file, header, memoryview(bytearray(header.nbytes)))
