"""The tar parser gives what tarfile does, from a file and from a stream that cannot go back."""

import gzip
import io
import tarfile

import pytest

from rayimg.errors import BadFile
from rayimg.formats.file import File
from rayimg.sources.archives import tar

FILES = [(f"{index:03}.jpg", bytes([index]) * (index * 37)) for index in range(100)]
FILES += [("long/" * 30 + "é.png", b"long"), ("001.jpg", b"again"), ("huge.tif", bytes(700_000)), ("z", b"z")]


class Forward(io.BytesIO):
    def seekable(self):
        return False

    def seek(self, *_):
        raise AssertionError("it went back")


def written(format):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w", format=format) as archive:
        for name, content in FILES:
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), 1.5
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def from_file(data, keep):
    for run in tar.runs(tar.file_reader(File("a.tar", data, len(data)), False), keep):
        yield from run.members()


READERS = {
    "file": from_file,
    "stream": lambda data, keep: tar.members(Forward(data), keep),
    "gzip": lambda data, keep: tar.members(gzip.open(Forward(gzip.compress(data, 1))), keep),  # noqa: SIM115
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_are_those_of_tarfile(reader, format):
    data = written(format)
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        wanted = [
            (one.name, one.offset_data, one.size, content if one.size < 10_000 else None)
            for one, (_, content) in zip(archive, FILES, strict=True)
        ]
    assert [(*one[:3], one.data) for one in READERS[reader](data, 10_000)] == wanted


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("place", [3, 125, 156, 1024 + 3, 1024 + 130])
def test_members_before_a_damaged_header_are_given(reader, place):
    data = bytearray(written(tarfile.PAX_FORMAT))
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        start = archive.getmembers()[60].offset
    data[start + place] ^= 1
    found = []
    with pytest.raises(BadFile, match=f"damaged at byte {start + place // 512 * 512:,}"):
        found.extend(one.name for one in READERS[reader](bytes(data), 0))
    assert found == [name for name, _ in FILES[:60]]
