"""Running files through rayimg."""

import numpy as np

import rayimg
from rayimg.formats.codec import CodecSpec
from rayimg.formats.file import HEAD_BYTES, File
from rayimg.formats.registry import Codecs

identify = Codecs(CodecSpec()).identify


class CountingFile(File):
    """Counts the bytes fetched beyond its head."""

    def __init__(self, name, data):
        super().__init__(name, data[:HEAD_BYTES], len(data))
        self.data, self.fetched = data, 0

    def _fetch(self, start, stop):
        self.fetched += stop - start
        return self.data[start:stop]


def opened(data, name="picture"):
    file = CountingFile(name, data)
    codec = identify(file)
    return file, codec, codec.read_header(file)


def header_of(data, name="picture"):
    return opened(data, name)[2]


def decoded(data, **spec):
    """The header and the pixels, by each way of decoding, from the codec itself."""
    file = CountingFile("picture", bytes(data))
    codec = Codecs(CodecSpec(**spec)).identify(file)
    header = codec.read_header(file)
    pixels, out = codec.decode_checked(file, header), bytearray(header.nbytes)
    codec.decode_into(file, header, memoryview(out))
    assert out == pixels.tobytes()
    return header, pixels


def write(folder, name, data):
    (folder / name).write_bytes(data)
    return str(folder / name)


def pixels_of(folder, name, data, **options):
    return rayimg.arrays(rayimg.read(write(folder, name, data), **options)["image"])[0]


def assert_shows(pixels, expected, lossy=False):
    if lossy:
        assert (pixels.shape, pixels.dtype) == (expected.shape, expected.dtype)
        assert np.abs(pixels - expected.astype(float)).mean() < 0.015 * np.ptp(expected)
    else:
        np.testing.assert_array_equal(pixels, expected, strict=True)
