import gc
import shutil

import numpy as np
import pytest

from rayimg import Error, events
from tests.events.making import SIZE, assert_same, events_at, masked, write_dat

SLICER = events.SliceByTime(200_000, include_incomplete=True)


def test_a_row_per_slice(local_ray, folder, item, tmp_path):
    lone = write_dat(tmp_path / "a.dat", events_at([0, 450_000]))
    dataset = events.load([lone, folder], SLICER)
    gc.collect()
    lone.unlink()  # the temporary conversion lasts as long as the Dataset
    assert dataset.count() == 8
    rows = dataset.take_all()
    places = [(str(path), n, n * 200_000) for path, count in ((lone, 3), (folder, 5)) for n in range(count)]
    assert [(row["path"], row["slice"], row["start"]) for row in rows] == places
    assert [(row["events_t"].tolist(), row["imu_ts"]) for row in rows[:2]] == [([0], None), ([], None)]
    for row in rows[3:]:
        (found, imu, images), poses = masked(item, row["start"], row["end"])
        streams = {
            "events": {name: found[name] for name in "txyp"},
            "imu": imu,
            "images": images,
            "poses": poses,
        }
        for name, stream in streams.items():
            assert_same({key: row[f"{name}_{key}"] for key in stream}, stream)


def test_workers_that_lack_the_metadata_convert_for_themselves(local_ray, folder, item, tmp_path):
    to_frame = events.ToFrame(SIZE, 20_000)
    dataset = events.load(
        folder, SLICER, lambda data: {"frames": to_frame(data[0]), "count": len(data[0])}, tmp_path / "kept"
    )
    shutil.rmtree(tmp_path / "kept")
    [batch] = dataset.select_columns(["frames", "count"]).iter_batches(batch_size=5)
    expected = events.ToFrame(SIZE, 20_000, start_time=0, end_time=1_000_000)(item[0][0])
    assert_same(np.stack(batch["frames"]), expected.reshape(5, 10, 2, 24, 32))
    assert batch["count"].sum() == 6000


def test_refusals(folder, item):
    for arguments, message in [
        (([item], SLICER), "takes paths"),
        ((folder, SLICER, lambda data: {"path": 1}), "column 'path' already"),
        ((folder, SLICER, lambda data: object()), "cannot hold"),
    ]:
        with pytest.raises(Error, match=message):
            events.load(*arguments)


def test_a_worker_that_sees_neither_says_what_to_do(local_ray, folder, tmp_path):
    dataset = events.load(folder, SLICER, metadata_path=tmp_path / "kept")
    shutil.rmtree(tmp_path / "kept")
    shutil.rmtree(folder)
    with pytest.raises(Exception, match="where every node can read them"):
        dataset.take_all()
