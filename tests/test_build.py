"""The optional C modules are all known to `rayimg info`, and are used where they were compiled."""

from importlib.util import find_spec
from unittest import mock

import numpy as np
import pytest

import rayimg
from rayimg import build
from rayimg.cli import main
from tests.conftest import c_modules
from tests.pictures import assert_holds, encode, sample_files, write


def test_info_names_every_c_module(capsys):
    assert list(build.C_MODULES) == c_modules()
    assert main(["info"]) == 0
    first, *lines = capsys.readouterr().out.splitlines()
    assert first.startswith(f"rayimg {rayimg.__version__}+")
    assert ["missing" in line for line in lines] == [find_spec(name) is None for name in c_modules()]


@pytest.mark.parametrize(
    ("module", "user", "name"),
    [
        ("formats.jpeg_bulk", "formats.jpeg", "decode_many"),
        ("formats.jpeg_bulk", "formats.jpeg", "plain_header"),
        ("formats.png_rows", "formats.png", "decode_many"),
        ("formats.png_rows", "formats.png", "unfilter"),
        ("sources.local_heads", "sources.local", "read_heads"),
        ("sources.local_heads", "sources.local", "read_part"),
        ("pixels.resize_kernel", "pixels.resize", "resize_slice"),
    ],
)
def test_a_compiled_module_is_used(tmp_path, module, user, name):
    function = getattr(pytest.importorskip(f"rayimg.{module}"), name)
    assert getattr(pytest.importorskip(f"rayimg.{user}"), name) is function
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    files = sample_files(["a/1.png"]) | {"a/large.png": encode(noise, "PNG")}
    if "jpeg" in module:
        files = sample_files([f"a/{number:02}.jpg" for number in range(20)])
    with mock.patch(f"rayimg.{user}.{name}", wraps=function) as spy:
        assert_holds(rayimg.read(write(tmp_path, files)), files)
        rayimg.read(tmp_path, size=(9, 9))
    assert spy.called


def test_another_checkout_has_another_name(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "__file__", str(tmp_path / "build.py"))
    names = set()
    for source in ("a = 1\n", "a = 1\r\n", "a = 2\n"):
        (tmp_path / "module.py").write_bytes(source.encode())
        names.add(build.checkout.__wrapped__())
    assert len(names) == 2
