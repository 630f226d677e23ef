"""Only a file's own faults are left to `on_error`."""

import errno

import pytest

import rayimg
from tests.native.simd import limited_to
from tests.pictures import sample_files, write


def raising(error):
    def fail(*arguments, **keywords):
        raise error

    return fail


@pytest.fixture(autouse=True)
def by_libjpeg_turbo():
    with limited_to("none"):
        yield


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path, sample_files(["a/1.jpg", "a/2.jpg"]))


@pytest.mark.parametrize("on_error", ["skip", "record"])
@pytest.mark.parametrize(
    ("error", "word"),
    [
        (MemoryError(), "memory"),
        (OSError(errno.ENOSPC, ""), "disk"),
        (OSError(errno.EMFILE, ""), "descriptors"),
    ],
)
def test_a_shortage_is_the_machines_fault(folder, monkeypatch, on_error, error, word):
    with pytest.raises(rayimg.Error, match=f"machine is out of .*{word}"):
        rayimg.read(folder, transform=raising(error), on_error=on_error)
    monkeypatch.setattr("rayimg.formats.jpeg.codec.decode_jpeg", raising(error))
    with pytest.raises(rayimg.Error, match=f"machine is out of .*{word}"):
        rayimg.read(folder, on_error=on_error)


@pytest.mark.parametrize("name", ["rayimg.formats.jpeg.codec.decode_jpeg", "rayimg.core.render.to_mode"])
def test_a_bug_of_ours_is_raised_as_it_is(folder, monkeypatch, name):
    monkeypatch.setattr(name, None)
    with pytest.raises(TypeError, match="not callable"):
        rayimg.read(folder, mode="L", on_error="skip")


def test_a_decoders_own_exception_makes_a_bad_file(folder, monkeypatch):
    monkeypatch.setattr("rayimg.formats.jpeg.codec.decode_jpeg", raising(RuntimeError("odd")))
    assert rayimg.read(folder, on_error="record")["error"].to_pylist() == ["RuntimeError: odd"] * 2
