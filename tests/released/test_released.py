"""What was released keeps working. The stored files were written by 0.1.0 and are never written again."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import rayimg
from rayimg import events
from rayimg.events import store
from tests.released import surface
from tests.released.recording import POLARITY, TIMES, X, Y, write_recording

HERE = Path(__file__).parent
RELEASED = json.loads(surface.RECORD.read_text())


@pytest.fixture(scope="module")
def today():
    return surface.names() | surface.flags()


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_name_keeps_its_arguments(today, name):
    assert today[name].items() >= RELEASED[name].items()
    added = [default for argument, default in today[name].items() if argument not in RELEASED[name]]
    assert not [default for default in added if default.endswith("required")]


def test_image_column_1():
    table = pq.read_table(HERE / "image_column_1.parquet")
    assert table.schema.field("image").type.extension_name == "rayimg.image"
    photo, volume, bad = rayimg.arrays(table["image"])
    assert_array_equal(photo, np.arange(24, dtype="uint8").reshape(2, 4, 3), strict=True)
    assert_array_equal(volume, np.arange(-12, 12, dtype="int16").reshape(2, 3, 4, 1), strict=True)
    assert bad is None
    assert table["label"].to_pylist() == ["cats", "scans", "scans"]
    assert table["error"].is_valid().to_pylist() == [False, False, True]
    assert rayimg.summarize(table).to_dict()["formats"] == {"png": 1, "tiff": 1}


def test_patch_store_1():
    images = np.arange(3 * 4 * 6 * 3, dtype="uint16").reshape(3, 4, 6, 3) * 300
    expected = [image[:, x : x + 3].transpose(2, 0, 1) for image in images for x in (0, 3)]
    with rayimg.hdf5.PatchDataset(HERE.parent / "hdf5/version_1.h5") as data:
        patches, labels = zip(*(data[index] for index in range(len(data))), strict=True)
        assert data.classes == ["cat", "猫"]
    assert_array_equal(patches, expected)
    assert list(labels) == [1, 1, 0, 0, -1, -1]


def assert_is_the_recording(records):
    for name, values in {"t": TIMES, "x": X, "y": Y, "p": POLARITY}.items():
        assert_array_equal(records[name], values)


def sliced(tmp_path, **options):
    slicer = events.SliceByTime(200_000, include_incomplete=True)
    return events.SlicedDataset([write_recording(tmp_path / "walk")], slicer, **options)


# A key includes bytecode, so another Python misses, and makes the item anew.
same_python = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="Python 3.11 made the stored keys")


@same_python
def test_slice_cache_1_is_found_and_read(tmp_path, monkeypatch):
    cached = events.CachedDataset(
        sliced(tmp_path), shutil.copytree(HERE / "slice_cache_1", tmp_path / "cache")
    )
    monkeypatch.setattr(events.SlicedDataset, "__getitem__", None)  # a miss would call it
    assert_is_the_recording(np.concatenate([cached[index][0][0] for index in range(3)]))


@same_python
def test_slice_metadata_1_is_found_and_read(tmp_path, monkeypatch):
    folder = shutil.copytree(HERE / "metadata_1", tmp_path / "metadata")
    (converted,) = map(str, folder.glob("*.recording"))
    track = store.StoredTrack(converted, **store.read_index(converted)["streams"]["events"])
    assert_is_the_recording(track.whole())
    monkeypatch.setattr(events.slicers, "plan", None)  # the stored plan must be used
    data = sliced(tmp_path, metadata_path=folder)
    assert_is_the_recording(np.concatenate([data[index][0][0] for index in range(len(data))]))
