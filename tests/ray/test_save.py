"""A Dataset is saved by the workers, and one that dies in the middle loses and repeats no row."""

import os
import time

import numpy as np
import pytest

import rayimg
from rayimg.ray import load as distribute
from rayimg.results.folder import Folder
from tests.pictures import encode, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("local_ray"), pytest.mark.timeout(300)]
COUNT, FATAL = 120, 110


@pytest.fixture
def dying(tmp_path, monkeypatch):
    """One task of many blocks, whose first try dies near its end."""
    random = np.random.default_rng(0)
    pictures = random.integers(0, 255, (COUNT, 60, 60, 3), np.uint8)
    pictures[:, 0, 0, 0] = range(COUNT)
    files = {f"{'ab'[n % 2]}/{n:03d}.png": encode(one, "PNG") for n, one in enumerate(pictures)}
    folder, died = write(tmp_path / "pictures", files), tmp_path / "died"
    monkeypatch.setattr(distribute.engine, "block_bytes", lambda: 100_000)

    def transform(image):
        if image[0, 0, 0] == FATAL and not died.exists():
            time.sleep(0.5)  # for Ray to take the blocks so far
            died.touch()
            os._exit(1)
        return image

    yield rayimg.load(folder, transform=transform, threads=1)
    assert died.exists()


@pytest.fixture
def no_writing_here(monkeypatch):
    monkeypatch.setattr(Folder, "create", lambda *given: pytest.fail("the driver wrote a file"))


@pytest.mark.parametrize("pack", ["parquet", "tar"])
def test_packs(dying, tmp_path, no_writing_here, pack):
    saved = rayimg.save(dying, tmp_path / "out", pack=pack, pack_rows=7)
    assert sum(saved["rows"].to_pylist()) == COUNT and max(saved["rows"].to_pylist()) <= 7
    assert sorted(os.listdir(tmp_path / "out")) == [
        os.path.basename(one) for one in saved["path"].to_pylist()
    ]
    back = rayimg.read(tmp_path / "out")
    assert [one[0, 0, 0] for one in rayimg.arrays(back["image"])] == [
        *range(0, COUNT, 2),
        *range(1, COUNT, 2),
    ]
    assert back["label_id"].to_pylist() == [0] * 60 + [1] * 60


def test_named_files(dying, tmp_path, no_writing_here):
    assert len(rayimg.save(dying, tmp_path / "out", name="{stem}")) == COUNT
    assert sorted(os.listdir(tmp_path / "out")) == [f"{n:03d}.png" for n in range(COUNT)]


def test_a_name_that_rows_of_two_tasks_have_is_refused(tmp_path):
    files = {
        f"{n // 150}/{n % 150:03d}.png": encode(np.full((4, 4), n % 251, np.uint8), "PNG") for n in range(300)
    }
    with pytest.raises(rayimg.Error, match="the same name"):
        rayimg.save(rayimg.load(write(tmp_path / "pictures", files)), tmp_path / "out", name="{stem}")
