"""A file that changes between two reads is a bad file, wherever it is stored."""

import os
import shutil
import time
from types import SimpleNamespace

import fsspec
import pytest

from rayimg import Error, events
from rayimg.errors import BadFile
from rayimg.sources.storage import local
from rayimg.sources.storage.storage import Request, Storage

OLD, NEW = b"a" * 100_000, b"b" * 100_000


def rewrite(path, data):
    """In place, and with the old modification time put back."""
    before = path.stat() if path.exists() else None
    time.sleep(0.02)  # past one tick of the file system's clock
    path.write_bytes(data)
    if before:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture(params=["disk", "http", "s3", "memory"])
def place(request, tmp_path):
    if request.param == "s3":
        s3 = request.getfixturevalue("s3")
        return SimpleNamespace(url=f"{s3.url}/a", put=lambda data: s3.put("a", data), options=s3.options)
    if request.param == "memory":
        url = f"memory://{tmp_path.name}/a"
        return SimpleNamespace(
            url=url, put=lambda data: fsspec.filesystem("memory").pipe(url, data), options={}
        )
    site = request.getfixturevalue("http") if request.param == "http" else None
    path = (site.folder if site else tmp_path) / "a"
    return SimpleNamespace(
        url=f"{site.url}/a" if site else str(path), put=lambda data: rewrite(path, data), options={}
    )


@pytest.mark.parametrize(
    "new", [NEW, OLD + b"a", OLD[:10], b""], ids=["same size", "longer", "shorter", "empty"]
)
def test_a_later_read_finds_the_change(place, new):
    place.put(OLD)
    file = Storage(place.options).open(place.url)
    assert file.read() == OLD and 0 < file.version < 1 << 63
    place.put(new)
    with pytest.raises(BadFile, match="changed"):
        file.read()
    assert Storage(place.options).open(place.url).read() == new


def test_the_c_reader_gives_the_same_versions(tmp_path):
    paths = [str(tmp_path / name) for name in ("large", "small", "empty", "ancient")]
    for name, data in zip(paths, (OLD, b"a", b"", OLD), strict=True):
        rewrite(tmp_path / name, data)
    os.utime(paths[-1], (-1e9, -1e9))
    files = local.open_all(paths)
    assert [file.version for file in files] == [local._open(path).version for path in paths]
    assert files[0].read() == OLD
    rewrite(tmp_path / "large", NEW)
    with pytest.raises(BadFile, match="changed"):
        files[0].read()


def test_a_true_copy_passes_only_where_copies_are_expected(tmp_path):
    rewrite(tmp_path / "listed", OLD)
    listed = Storage().open(str(tmp_path / "listed")).version
    rewrite(tmp_path / "other", OLD[1:])
    shutil.copy2(tmp_path / "listed", tmp_path / "copy")

    def is_read(name, storage):
        (reply,) = storage.fetch([Request(str(tmp_path / name), 5, 5, None, storage.expect(listed))])
        return not isinstance(reply, BadFile)

    assert is_read("listed", Storage()) and not is_read("copy", Storage())
    assert is_read("copy", Storage(has_copies=True)) and not is_read("other", Storage(has_copies=True))


@pytest.mark.timeout(20)
def test_a_pipe_or_device_is_a_bad_file(tmp_path):
    os.mkfifo(pipe := str(tmp_path / "pipe"))
    replies = local.open_all([pipe, "/dev/zero"]) + Storage().fetch([Request(pipe, 0, 10)])
    assert [str(reply) for reply in replies] == ["it is a pipe or device; save it as a file"] * 3
    with pytest.raises(Error, match="pipe or device"):
        events.open(pipe)
