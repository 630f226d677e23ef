import gc
import os
import pickle
import tempfile
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from rayimg import Error, events
from tests.events.making import SIZE, assert_same, events_at, masked, sample, write_dat, write_text

SLICER = events.SliceByTime(200_000, include_incomplete=True)


def expected_slices(item):
    return [masked(item, start, start + 200_000) for start in range(0, 1_000_000, 200_000)]


def versions(folder):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.iterdir()}


def test_slices_of_several_recordings(folder, item, tmp_path):
    lone = events_at([0, 10, 450_000])
    sliced = events.SlicedDataset([folder, str(write_dat(tmp_path / "a.dat", lone))], SLICER)
    assert_same(list(sliced), expected_slices(item) + expected_slices(((lone, None, None), None))[:3])
    assert_same(sliced[-1], sliced[np.int64(7)])
    assert sliced.sensor_size == SIZE
    with pytest.raises(IndexError):
        sliced[8]


def test_a_window_with_no_samples_keeps_dtypes_and_shapes(folder, item):
    (found, imu, images), poses = events.SlicedDataset(folder, events.SliceAtTimePoints([1], [2]))[0]
    assert (found.shape, found.dtype) == ((0,), item[0][0].dtype)
    assert (imu["acc"].shape, images["frames"].shape, poses["ts"].shape) == ((0, 3), (0, 24, 32, 1), (0,))


def test_memory_follows_the_slice_not_the_recording(tmp_path):
    words = np.zeros((2_000_000, 2), "<u4")
    words[:, 0] = np.arange(len(words))
    (tmp_path / "a.dat").write_bytes(b"% Version 2\n\x0c\x08" + words.tobytes())
    sliced = events.SlicedDataset([tmp_path / "a.dat"], events.SliceByTime(1000))
    tracemalloc.start()
    (found, _, _), _ = sliced[1234]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found["t"].tolist() == list(range(1_234_000, 1_235_000))
    assert peak < 200_000


def test_metadata_is_reused_until_something_changes(folder, item, tmp_path):
    kept = tmp_path / "kept"
    events.SlicedDataset([folder], SLICER, metadata_path=kept)
    before = versions(kept)
    assert_same(list(events.SlicedDataset([folder], SLICER, metadata_path=kept)), expected_slices(item))
    assert versions(kept) == before
    assert len(events.SlicedDataset([folder], events.SliceByTime(100_000), metadata_path=kept)) == 9
    assert versions(kept).items() > before.items()  # a new plan, but no new conversion

    frame = folder / "images/frame_00000000.png"
    Image.new("L", (32, 24), 7).save(frame)
    assert (events.SlicedDataset([folder], SLICER, metadata_path=kept)[0][0][2]["frames"][0] == 7).all()
    other = sample(seed=1)
    write_text(folder, other)
    assert_same(list(events.SlicedDataset([folder], SLICER, metadata_path=kept)), expected_slices(other))


def test_a_rewrite_that_keeps_size_and_date_is_noticed(tmp_path):
    path = tmp_path / "events.txt"
    for x in (1, 2):
        path.write_text(f"0.5 {x} 1 1\n")
        os.utime(path, (1e9, 1e9))
        assert events.SlicedDataset([path], SLICER, metadata_path=tmp_path / "kept")[0][0][0]["x"] == x


def flip_a_byte(data):
    return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]


@pytest.mark.parametrize(
    "damage", [flip_a_byte, lambda data: data[:-9], lambda data: b"", lambda data: data * 2]
)
def test_damaged_metadata_is_rebuilt(folder, item, tmp_path, damage):
    kept = tmp_path / "kept"
    opened = events.SlicedDataset([folder], SLICER, metadata_path=kept)
    for dataset in (lambda: opened, lambda: events.SlicedDataset([folder], SLICER, metadata_path=kept)):
        for path in kept.iterdir():
            path.write_bytes(damage(path.read_bytes()))
        assert_same(list(dataset()), expected_slices(item))


def test_a_recording_that_changes_under_a_dataset_is_refused(folder, tmp_path):
    old = events.SlicedDataset([folder], SLICER, metadata_path=tmp_path / "kept")
    events.SlicedDataset([write_text(folder, sample(seed=1))], SLICER, metadata_path=tmp_path / "kept")
    with pytest.raises(Error, match="changed after it was sliced"):
        old[0]


def test_the_temporary_folder_lasts_as_long_as_the_dataset(folder, item, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    sliced = events.SlicedDataset([folder], SLICER)
    assert_same(list(pickle.loads(pickle.dumps(sliced))), expected_slices(item))
    gc.collect()
    assert len(list(scratch.iterdir())) == 1
    del sliced
    gc.collect()
    assert not list(scratch.iterdir())


def test_unsorted_recordings_are_sorted(tmp_path):
    shuffled = events_at(np.random.default_rng(0).permutation(1000) * 1000)
    ordered = (np.sort(shuffled, order="t"), None, None), None
    for recording in (write_dat(tmp_path / "a.dat", shuffled), ((shuffled, None, None), None)):
        with pytest.warns(UserWarning, match="step backwards"):
            assert_same(list(events.SlicedDataset([recording], SLICER)), expected_slices(ordered))


class Loading:
    def __init__(self, *items):
        self.items, self.loads = items, 0

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        self.loads += 1
        return self.items[index]


def test_an_existing_dataset_is_read_once_and_never_stale(tmp_path):
    for seed in (0, 1):
        (found, imu, images), _ = sample(seed=seed)
        dataset = Loading(((found, imu | {"unit": "g"}, images), 3), (found, 4))
        sliced = events.SlicedDataset(dataset, SLICER, metadata_path=tmp_path)
        (part, imu_part, images_part), _ = masked(((found, imu, images), None), 200_000, 400_000)
        assert_same(sliced[1], ((part, imu_part | {"unit": "g"}, images_part), 3))
        assert_same(sliced[5], (found[found["t"] < found["t"][0] + 200_000], 4))
        assert dataset.loads == 2


def test_an_item_that_changed_is_not_stored_as_the_old_one(tmp_path):
    first, second = (events_at([0, 1, 2], seed) for seed in (0, 1))
    dataset = Loading((first, 0))
    sliced = events.SlicedDataset(dataset, SLICER, metadata_path=tmp_path)
    dataset.items = [(second, 0)]
    next(tmp_path.glob("*.recording")).unlink()
    with pytest.raises(Error, match="changed after it was sliced"):
        sliced[0]
    assert_same(events.SlicedDataset(Loading((first, 0)), SLICER, metadata_path=tmp_path)[0], (first, 0))


def test_a_transform_cannot_spoil_the_recording(item):
    def shift(data):
        data[0]["x"] += 1
        return data[0]

    sliced = events.SlicedDataset([item], SLICER, shift)
    assert_same(sliced[0][0]["x"].copy(), sliced[0][0]["x"])


class Halves:
    """A user's slicer, which like many gives the slice itself rather than a list of one."""

    def get_slice_metadata(self, data, targets):
        middle = np.int64(len(data[0]) // 2)
        return [(0, middle), (middle, None)]

    def slice_with_metadata(self, data, targets, metadata):
        return (data[0][slice(*metadata[0])], data[1]["acc"]), targets


class ListedHalves(Halves):
    def get_slice_metadata(self, data, targets):
        return [SimpleNamespace(rows=rows) for rows in super().get_slice_metadata(data, targets)]

    def slice_with_metadata(self, data, targets, metadata):
        part, _ = super().slice_with_metadata(data, targets, [metadata[0].rows])
        return [part], [targets]


@pytest.mark.parametrize("slicer", [Halves(), ListedHalves()])
def test_a_users_slicer(folder, item, tmp_path, slicer):
    (found, imu, _), poses = item
    for recordings in ([folder], [item], Loading(item)) * 2:
        sliced = events.SlicedDataset(recordings, slicer, metadata_path=tmp_path / "kept")
        assert_same(list(sliced), [((half, imu["acc"]), poses) for half in np.split(found, 2)])


def test_refusals(folder, tmp_path):
    for arguments, message in [
        (([folder], events.SliceByTime), "slicer must be"),
        (([], SLICER), "no recordings"),
        (([1, 2], SLICER), "not a pair"),
        (([folder], SLICER, "frames"), "transform must be"),
        (([folder], SLICER, None, "s3://bucket/kept"), "local or mounted"),
        (([folder], SLICER, None, folder / "events.txt"), "metadata_path"),
        (([folder, tmp_path / "absent"], SLICER), "absent: there is no such file"),
    ]:
        with pytest.raises(Error, match=message):
            events.SlicedDataset(*arguments)
