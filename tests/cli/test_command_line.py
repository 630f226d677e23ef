import json
import subprocess
import sys

import h5py
import pyarrow.parquet as pq
import pytest

import rayimg
from rayimg.cli import main
from rayimg.job import known_options
from tests.pictures import assert_holds, sample_files


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        try:
            assert main(line.split()) == code
        except SystemExit as exit:
            assert exit.code == code
        out, err = capsys.readouterr()
        return err if code else out

    return run


def test_every_option_has_a_flag(run):
    assert [name for name, option in known_options().items() if not option.flag] == ["transform"]
    for command in ("demo", "scan", "summary", "show", "convert"):
        assert run(f"{command} --help").startswith(f"usage: rayimg {command}")


def test_scan_summary_and_show(run, pets, tmp_path):
    assert [line.split()[1] for line in run("scan pets").splitlines()] == [
        "label",
        "cats",
        "cats",
        "dogs",
        "young",
    ]
    assert list(map(json.loads, run("scan pets --json").splitlines())) == rayimg.scan(pets).to_pylist()
    assert json.loads(run("summary pets --json --label-levels 1"))["labels"] == {"cats": 2, "dogs": 2}
    run("show pets -n 3")
    assert (tmp_path / "contact-sheet.html").read_text().count("<img") == 3


def test_convert(run, pets):
    run("convert pets -o pets.parquet")
    assert_holds(pq.read_table("pets.parquet"), sample_files())
    assert "--overwrite" in run("convert pets -o pets.parquet", 1)
    run("convert pets -o pets.h5 --patch 20x28 --mode L")
    with h5py.File("pets.h5") as store:
        assert store["data"].shape == (16, 20, 28, 1)
    run("convert pets -o small --size 8x6 --format jpeg")
    assert rayimg.to_numpy(rayimg.read("small")["image"]).shape == (4, 8, 6, 3)
    assert "4 were there already" in run("convert pets -o small --size 8x6 --format jpeg")


def test_convert_on_ray(run, pets, local_ray):
    run("convert pets -o pets.parquet --ray")
    assert_holds(pq.read_table("pets.parquet"), sample_files())


@pytest.mark.parametrize(
    ("line", "code", "advice"),
    [
        ("scan nowhere", 1, "nowhere"),
        ("convert mixed -o out.parquet", 1, "--on-error record or skip"),
        ("convert mixed -o out.parquet --patch 3", 1, "--patch is for HDF5"),
        ("summary mixed --size big", 2, "--size"),
        ("scan mixed --tags PatientAg", 1, "PatientAge"),
    ],
)
def test_errors_are_one_line(run, mixed, tmp_path, line, code, advice):
    (said,) = run(line, code).splitlines()
    assert said.startswith("rayimg: error:") and advice in said
    assert [path.name for path in tmp_path.iterdir()] == ["mixed"]


@pytest.mark.slow
def test_demo_starts_its_own_ray(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "rayimg", "demo"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "64×64×3 uint8" in done.stdout and "48 rows" in done.stdout
    assert "starting a local one" in done.stderr
    assert len(done.stderr.splitlines()) <= 3, done.stderr


@pytest.mark.parametrize("flag", ["--window -160,240", "--window=-160,240"])
def test_a_window_may_start_below_zero(run, pets, flag):
    run(f"convert pets --mode L {flag} -o windowed.parquet")
    expected = rayimg.read(pets, mode="L", window=(-160, 240))
    assert pq.read_table("windowed.parquet")["image"].equals(expected["image"])
