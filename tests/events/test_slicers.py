import tempfile
from collections import UserList

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayimg import Error, events
from rayimg.events import spool, store
from tests.events.making import assert_same, events_at, masked

TIMES = st.lists(st.integers(0, 120), max_size=40)
SEEDED = settings(max_examples=120, derandomize=True, deadline=None, database=None)


@pytest.fixture(autouse=True, scope="module")
def tiny_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "BLOCK_BYTES", 40)
        patch.setattr(spool, "BLOCK_BYTES", 40)
        patch.setattr(spool, "RUN_BYTES", 600)
        yield


def make_item(event_times, imu_times, pose_times):
    def samples(times):
        return {"ts": np.sort(np.array(times, np.int64)), "value": np.arange(len(times) * 2.0).reshape(-1, 2)}

    return (events_at(sorted(event_times)), samples(imu_times), None), samples(pose_times)


def every_way(item, slicer):
    """The slices from memory, from a store, and by the slicer's own methods."""
    yield list(events.SlicedDataset([item], slicer))
    yield list(events.SlicedDataset(UserList([item]), slicer))
    yield list(zip(*slicer.slice(*item), strict=True))


@SEEDED
@given(TIMES.filter(len), TIMES, TIMES, st.integers(1, 50), st.integers(1, 60), st.booleans())
def test_by_time_equals_a_mask(event_times, imu_times, pose_times, window, stride, incomplete):
    item, times = make_item(event_times, imu_times, pose_times), event_times + imu_times + pose_times
    starts = [min(times)]
    while True:
        following = starts[-1] + stride
        needed = starts[-1] + window <= max(times) and following <= max(times)
        if not (needed if incomplete else following + window <= max(times)):
            break
        starts.append(following)
    if incomplete and stride <= window:
        assert all(any(start <= time < start + window for start in starts) for time in times)
    for slices in every_way(item, events.SliceByTime(window, window - stride, incomplete)):
        assert_same(slices, [masked(item, start, start + window) for start in starts])


@SEEDED
@given(TIMES.filter(len), TIMES, st.integers(1, 12), st.integers(0, 11), st.booleans())
def test_by_count_equals_a_mask(event_times, imu_times, count, overlap, incomplete):
    item, overlap = make_item(event_times, imu_times, []), overlap % count
    recorded, firsts = item[0][0], [0]
    while firsts[-1] + count + (1 if incomplete else count - overlap) <= len(recorded):
        firsts.append(firsts[-1] + count - overlap)
    expected = []
    for first in firsts:
        start = recorded["t"][first] if first else -1
        end = recorded["t"][first + count] if first + count < len(recorded) else 1000
        (_, imu, images), poses = masked(item, start, end)
        expected.append(((recorded[first : first + count], imu, images), poses))
    for slices in every_way(item, events.SliceByEventCount(count, overlap, incomplete)):
        assert_same(slices, expected)
        if incomplete and not overlap:
            assert sum(len(imu["ts"]) for (_, imu, _), _ in slices) == len(imu_times)


@SEEDED
@given(TIMES, TIMES, st.lists(st.tuples(st.integers(-20, 140), st.integers(0, 60)), max_size=5))
def test_at_times_equals_a_mask(event_times, imu_times, windows):
    item, windows = make_item(event_times, imu_times, []), [(start, start + span) for start, span in windows]
    slicer = events.SliceAtTimePoints([start for start, _ in windows], [end for _, end in windows])
    for slices in every_way(item, slicer):
        assert_same(slices, [masked(item, *window) for window in windows])


@SEEDED
@given(st.lists(TIMES.filter(len), min_size=1, max_size=8))
def test_the_spool_sorts_stably(chunks):
    records = events_at([time for chunk in chunks for time in chunk])
    records["x"] = np.arange(len(records))
    waiting = spool.Spool(tempfile.gettempdir(), "t")
    for chunk in np.split(records, np.cumsum(list(map(len, chunks)))[:-1]):
        waiting.add(chunk)
    assert_same(np.concatenate(list(waiting.in_order())), records[np.argsort(records["t"], kind="stable")])
    assert waiting.was_sorted == (np.diff(records["t"]) >= 0).all()
    waiting.close()


@pytest.mark.parametrize(("times", "counts"), [([5], [1]), ([5, 5, 5], [3]), ([0, 99, 100, 200], [2, 1, 1])])
def test_edge_events_are_counted(times, counts):
    slices, target = events.SliceByTime(100, include_incomplete=True).slice(events_at(times), "label")
    assert (list(map(len, slices)), target) == (counts, "label")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: events.SliceByTime(100, overlap=100), "overlap=100 must be smaller than time_window=100"),
        (lambda: events.SliceByEventCount(10, overlap=11), "must be smaller than event_count"),
        (lambda: events.SliceByTime(0.2), "whole number"),
        (lambda: events.SliceByTime(0), "whole number"),
        (lambda: events.SliceAtTimePoints([0, 1], [2]), "one length"),
        (lambda: events.SliceAtTimePoints([5], [2]), "ends before"),
        (lambda: events.SliceByTime(1e3).slice(events_at([0, 10**15]), 0), "share one clock"),
        (lambda: events.SliceByTime(10).slice(events_at([5, 0]), 0), "step backwards"),
        (lambda: events.SliceByTime(10).slice(np.zeros((5, 4)), 0), "nothing to slice"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(Error, match=message):
        make()
