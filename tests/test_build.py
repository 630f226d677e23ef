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
from tests.native.digests import digests
from tests.native.simd import limited_to

ROOT = Path(__file__).parent.parent
_DIGESTS = """
import runpy, rayimg
print(rayimg.__file__)
runpy.run_module("tests.native.digests", run_name="__main__")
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
    (tmp_path / "installed/tests").symlink_to(ROOT / "tests")
    ours = list(digests(tmp_path / "inputs"))
    command = [sys.executable, "-c", _DIGESTS, tmp_path / "inputs"]
    said = subprocess.check_output(command, cwd=tmp_path / "installed", env=environment, text=True)
    imported, *built = said.splitlines()
    assert built == ours and Path(imported).is_relative_to(tmp_path / "installed")


def test_another_checkout_has_another_name(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "__file__", str(tmp_path / "build.py"))
    names = set()
    for source in ("a = 1\n", "a = 1\r\n", "a = 2\n"):
        (tmp_path / "module.py").write_bytes(source.encode())
        names.add(build.checkout.__wrapped__())
    assert len(names) == 2


def test_without_ray_only_load_is_refused(pets):
    code = f"""
import sys
sys.modules["ray"] = None
import rayimg
print(len(rayimg.read({str(pets)!r})))
rayimg.load({str(pets)!r})
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert int(done.stdout) > 0 and "rayimg.Error: This needs Ray" in done.stderr
