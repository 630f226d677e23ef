"""Building and installing, and what `rayimg info` says of the result."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

import rayimg
from rayimg import build
from rayimg._native.library import SIMD_NAMES, simd
from rayimg.cli import main
from tests.native.jpegs import assorted
from tests.native.simd import limited_to
from tests.pictures import write

ROOT = Path(__file__).parent.parent
_DIGEST = """
import hashlib, sys, rayimg
tables = [rayimg.read(sys.argv[1], **options) for options in ({}, {"size": (20, 30)})]
print(hashlib.sha256(b"".join(one.tobytes() for table in tables for one in
rayimg.arrays(table["image"]))).hexdigest())
print(rayimg.__file__)
"""


@pytest.mark.parametrize("name", SIMD_NAMES)
def test_info_names_the_jpeg_decoder(capsys, name):
    with limited_to(name):
        assert main(["info"]) == 0
        said = capsys.readouterr().out
        assert said.startswith(f"rayimg {rayimg.__version__}+")
        assert ("lockstep" in said) == SIMD_NAMES[simd()].startswith("AVX")


def copy_of_checkout(folder):
    left_out = shutil.ignore_patterns("__pycache__", "*.so")
    for name in ("rayimg", "backend"):
        shutil.copytree(ROOT / name, folder / name, ignore=left_out)
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


def test_a_library_from_other_sources_is_refused(tmp_path):
    native = copy_of_checkout(tmp_path) / "rayimg" / "_native"
    shutil.copy(ROOT / "rayimg" / "_native" / "librayimg.so", native)
    (native / "targets.h").write_text("/* changed */")
    command = [sys.executable, "-c", "import rayimg._native.library"]
    assert "backend/native.py" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_machine_with_no_compiler_builds_a_wheel_with_the_same_pixels(tmp_path):
    """The build fetches setuptools and ziglang from the package index, or from PIP_FIND_LINKS."""
    (tools := tmp_path / "bin").mkdir()
    environment = {name: value for name, value in os.environ.items() if name not in ("CC", "PYTHONPATH")}
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", copy_of_checkout(tmp_path / "checkout")]
    subprocess.run(command, cwd=tmp_path, env=environment | {"PATH": str(tools)}, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert f"-py3-none-{sysconfig.get_platform().partition('-')[0]}" in wheel.name
    zipfile.ZipFile(wheel).extractall(tmp_path / "installed")
    photos = write(
        tmp_path / "photos", {f"{n}.jpg": data for n, data in enumerate(assorted(30, longest=200))}
    )
    built, ours = (
        subprocess.check_output([sys.executable, "-c", _DIGEST, photos], cwd=folder, env=environment).split()
        for folder in (tmp_path / "installed", ROOT)
    )
    assert built[0] == ours[0] and b"installed" in built[1]


def test_another_checkout_has_another_name(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "__file__", str(tmp_path / "build.py"))
    names = set()
    for source in ("a = 1\n", "a = 1\r\n", "a = 2\n"):
        (tmp_path / "module.py").write_bytes(source.encode())
        names.add(build.checkout.__wrapped__())
    assert len(names) == 2
