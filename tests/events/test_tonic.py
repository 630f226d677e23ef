"""Tonic is an independent judge where the two are meant to agree. It is not a dependency."""

import numpy as np
import pytest

from rayimg import events
from tests.events.making import SIZE, assert_same

tonic = pytest.importorskip("tonic")


@pytest.mark.parametrize("incomplete", [False, True])
@pytest.mark.parametrize(
    ("name", "length", "overlap"),
    [("SliceByTime", 70_000, 0), ("SliceByTime", 70_000, 20_000), ("SliceByEventCount", 700, 100)],
)
def test_slices_agree(item, name, length, overlap, incomplete):
    ours, theirs = (getattr(home, name)(length, overlap, incomplete) for home in (events, tonic.slicers))
    assert_same(ours.slice(item[0][0], 3), theirs.slice(item[0][0], 3))


@pytest.mark.parametrize("way", [{"time_window": 7000}, {"event_count": 700}, {"n_event_bins": 6}])
def test_frames_agree(item, way):
    theirs = tonic.transforms.ToFrame(SIZE, include_incomplete=True, **way)
    assert_same(events.ToFrame(SIZE, **way)(item[0][0]), theirs(item[0][0]))


def test_tonics_slicers_and_transforms_work_here(folder, item, tmp_path):
    slicer, flip = tonic.slicers.SliceByEventCount(1000), tonic.transforms.RandomFlipLR(SIZE, p=1)
    flipped = item[0][0].copy()
    flipped["x"] = 31 - flipped["x"]
    for recordings in ([folder], [(item[0][0], 0)]):
        sliced = events.SlicedDataset(recordings, slicer, tonic.transforms.Compose([flip]))
        assert_same([part for part, _ in events.CachedDataset(sliced, tmp_path / "c")], np.split(flipped, 6))


def test_our_slicers_work_in_tonic(item):
    part, target = tonic.SlicedDataset([(item[0][0], 3)], events.SliceByEventCount(1000))[2]
    assert_same((part, target), (item[0][0][2000:3000], 3))
