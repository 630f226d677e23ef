"""Each benchmark suite still runs, on tiny inputs. No figure is judged."""

import json
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from shutil import which

import numpy as np
import pytest

from benchmarks import SUITES
from benchmarks import peers as runners

PROGRAMS = Path(sys.executable).parent
# For each suite, at least how many tables it gives, and the peers that it cannot run without.
EXPECTED = {
    "photos": (6, ["cv2", "daft"]),
    "resize": (2, ["cv2", "daft", "pyvips"]),
    "small": (3, ["cv2", "daft", "py-spy"]),
    "training": (7, ["cv2", "torch", "turboloader", "py-spy"]),
    "training_recipes": (5, ["cv2", "torch"]),
    "dataset": (1, ["torch"]),
    "listing": (3, []),
    "layouts": (2, ["pycocotools"]),
    "sources": (2, ["daft"]),
    "web": (3, ["daft", "s3fs"]),
    "tables": (3, ["daft", "datasets", "torch"]),
    "shards": (5, ["torch", "webdataset"]),
    "streamed": (4, ["cv2", "torch", "webdataset"]),
    "first_batch": (1, ["cv2", "s3fs"]),
    "first_rows": (1, []),
    "driver": (2, ["cv2"]),
    "slides": (5, ["fastslide", "openslide"]),
    "medical": (9, ["SimpleITK", "dcm2niix", "nibabel"]),
    "volumes": (2, ["monai", "torchio"]),
    "hdf5": (4, ["tables"]),
    "events": (5, []),
    "load": (3, ["daft"]),
    "scale": (1, ["daft"]),
    "sweep": (1, ["matplotlib"]),
}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """The suites share their inputs."""
    return tmp_path_factory.mktemp("benchmarks")


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")
@pytest.mark.parametrize("suite", SUITES)
def test_a_quick_run_gives_its_tables(suite, corpus, work, tmp_path):
    count, peers = EXPECTED[suite]
    if missing := [peer for peer in peers if not (find_spec(peer) or which(peer, path=PROGRAMS))]:
        pytest.skip(f"not installed: {', '.join(missing)}")
    result = tmp_path / "tables.json"
    options = ["--quick", "--photos", corpus / "photos", "--work", work, "--json", result]
    command = [sys.executable, "-m", "benchmarks", suite, *options]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent.parent)
    assert done.returncode == 0, done.stderr[-4000:]
    tables = json.loads(result.read_text())
    assert len(tables) >= count, list(tables)
    for title, rows in tables.items():
        assert f"### {title}\n" in done.stdout
        assert rows, title
        for _, *figures in map(dict.values, rows):
            assert re.search(r"\d", str(figures)), title


def test_a_chunk_of_photos_may_exceed_the_shared_memory(monkeypatch):
    monkeypatch.setattr(runners, "_SHARED_BYTES", 100)
    monkeypatch.setattr(runners, "_shared", np.zeros(100, np.uint8))
    assert runners._into_shared_memory(lambda value: np.full((5, 6), value), range(1, 9)) == range(1, 9)
    assert np.count_nonzero(runners._shared == 8) == 30
