"""Files that only look like pictures give no row; files named as pictures must be."""

import struct

import numpy as np
import pytest

import rayimg
from rayimg.errors import BadFile, NotAnImage
from tests.formats.loading import header_of, write
from tests.formats.samples import SAMPLES
from tests.formats.writers import box

OTHER_FILES = {
    "bmw.txt": b"BMW drivers in the sample: 14, of whom 3 parked badly.\n",
    "gif.txt": b"GIF89a is the version that allows animation.\n",
    "p1.txt": b"P1 is the first patient.\n",
    "p1_numbers.txt": b"P1 12 30 is when the first patient came.\n",
    "p2.md": b"P2 2024 10\n# notes\n",
    "p5": "P5 2024 10 25 café\n".encode(),
    "movie.mp4": box(b"ftyp", b"isom\0\0\2\0isomiso2avc1mp41") + box(b"mdat", bytes(99)),
    "av1.mp4": box(b"ftyp", b"mp42\0\0\0\0mp42av01iso6") + box(b"mdat", bytes(99)),
    "live.mov": box(b"ftyp", b"qt  \0\0\0\0qt  ") + box(b"mdat", bytes(99)),
    "sound.wav": b"RIFF\x24\0\0\0WAVEfmt " + bytes(32),
    "envi.hdr": b"ENVI\nsamples = 100\n",
    "analyze.hdr": struct.pack("<i", 348) + bytes(344),
    "zeros.bin": bytes(999),
    "counts.bin": np.array([0, 2, 0, 0, 0, 0, 900, 900, 8, 7], "<u2").tobytes(),  # it begins like a TGA
}


@pytest.mark.parametrize("name", OTHER_FILES)
def test_a_lookalike_is_no_image(name):
    with pytest.raises(NotAnImage):
        header_of(OTHER_FILES[name], name)


def test_lookalikes_give_no_row_and_one_warning(tmp_path):
    for name, data in {**OTHER_FILES, "real.png": SAMPLES["rgb.png"].data}.items():
        write(tmp_path, name, data)
    with pytest.warns(UserWarning, match=str(len(OTHER_FILES))):
        assert rayimg.read(tmp_path)["format"].to_pylist() == ["png"]


@pytest.mark.parametrize("suffix", sorted({name.rpartition(".")[2] for name in SAMPLES}))
@pytest.mark.parametrize("data", [b"", b"\xfe\xed" * 200], ids=["empty", "junk"])
def test_a_file_named_as_a_picture_must_be_one(suffix, data):
    with pytest.raises(BadFile):
        header_of(data, f"picture.{suffix.upper()}")


def test_avif_under_the_general_brand():
    assert header_of(SAMPLES["rgb.avif"].data.replace(b"ftypavif", b"ftypmif1")).format == "avif"
