import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayimg import Error, events
from tests.events.making import SIZE, assert_same, events_at


def counted(groups):
    frames = np.zeros((len(groups), 2, 24, 32), np.int16)
    for number, group in enumerate(groups):
        for _, x, y, p in group.tolist():
            frames[number, p, y, x] += 1
    return frames


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(50, 150), min_size=1, max_size=40), st.integers(1, 30))
def test_every_way_equals_counting_by_hand(times, number):
    given_events = events_at(times, size=(3, 2, 2))
    ordered = given_events[np.argsort(times, kind="stable")]
    since, rows = ordered["t"] - min(times), np.arange(len(times))
    for way, frame_of, count in [
        ("time_window", since // number, since[-1] // number + 1),
        ("event_count", rows // number, rows[-1] // number + 1),
        ("n_time_bins", since * number // (since[-1] + 1), number),
        ("n_event_bins", rows * number // len(rows), number),
    ]:
        frames = events.ToFrame(SIZE, **{way: number})(given_events)
        assert_same(frames, counted([ordered[frame_of == frame] for frame in range(count)]))
        assert frames.sum() == len(times)


def test_bounds_overlap_and_partial_frames():
    some = events_at([0, 10, 19, 20, 34, 35])
    framed = events.ToFrame(SIZE, time_window=10, start_time=10, end_time=35)(some)
    assert_same(framed, counted([some[1:3], some[3:4], some[4:5]]))
    assert_same(events.ToFrame(SIZE, 20, overlap=10)(some), counted([some[:3], some[1:4], some[3:]]))
    assert_same(events.ToFrame(SIZE, event_count=4, include_incomplete=False)(some), counted([some[:4]]))
    merged = events.ToFrame((32, 24, 1), n_time_bins=1)(some)
    assert_same(merged, counted([some]).sum(1, np.int16, keepdims=True))


def test_no_events_keep_dtype_and_axes():
    none = events_at([])
    for options, count in [
        ({"time_window": 10}, 0),
        ({"event_count": 10}, 0),
        ({"n_time_bins": 3}, 3),
        ({"n_event_bins": 3}, 3),
        ({"time_window": 10, "start_time": 5, "end_time": 30}, 3),
    ]:
        assert_same(events.ToFrame(SIZE, **options)(none), np.zeros((count, 2, 24, 32), np.int16))
    assert_same(events.ToVoxelGrid(SIZE, 3)(none), np.zeros((3, 1, 24, 32), np.float32))


def test_equal_windows_give_equal_shapes(tmp_path):
    sparse = events_at([0, 130, 135, 301])  # the third window is empty, the fourth incomplete
    sliced = events.SlicedDataset([(sparse, 0)], events.SliceByTime(100, include_incomplete=True))
    to_frame = events.ToFrame(SIZE, time_window=10)
    for number in range(4):
        expected = counted([sparse[sparse["t"] // 10 == number * 10 + frame] for frame in range(10)])
        part = sliced[number][0]
        cached = events.CachedDataset(sliced, tmp_path)[number][0]
        for same in (part, part.copy(), part[part["x"] >= 0], pickle.loads(pickle.dumps(part)), cached):
            assert_same(to_frame(same), expected)
        assert_same(to_frame((part, None, {"ts": 1})), (expected, None, {"ts": 1}))


def test_events_moved_out_of_their_window_are_still_counted():
    part = events.SliceByTime(100).slice(events_at([0, 130, 135, 301]), 0)[0][1]
    with pytest.raises(Error, match="miss this slice"):
        events.ToFrame(SIZE, 10, start_time=0, end_time=100)(part)
    part["t"] -= 100
    assert events.ToFrame(SIZE, 10)(part).sum() == 2
    assert events.ToFrame(SIZE, 10, start_time=0, end_time=100)(part).sum((1, 2, 3))[3] == 2


def test_reused_memory_starts_blank():
    to_frame = events.ToFrame((640, 480, 2), n_time_bins=30)
    for _ in range(3):
        frames = to_frame(events_at([0, 1, 2]))
        assert frames.sum() == 3
        frames += 1


def test_a_count_past_int16_is_refused():
    hot = events_at(np.zeros(32_768), size=(1, 1, 1))
    assert events.ToFrame(SIZE, 10)(hot[1:])[0, 0, 0, 0] == 32_767
    with pytest.raises(Error, match="32,768 events in frame 0, more than int16"):
        events.ToFrame(SIZE, 10)(hot)


@pytest.mark.parametrize(("field", "value"), [("x", 32), ("y", 24), ("x", -1), ("p", 2)])
def test_an_event_outside_the_sensor_is_refused(field, value):
    some = events_at([1, 2, 3])
    some[field][1] = value
    for transform in (events.ToFrame(SIZE, 10), events.ToVoxelGrid(SIZE, 2)):
        with pytest.raises(Error, match=f"{field}={value}"):
            transform(some)


def test_other_field_types():
    some = events_at([0, 5, 12])
    other = np.empty(3, [("x", "u1"), ("y", "u1"), ("p", "?"), ("t", "f8")])
    for name in "txyp":
        other[name] = some[name]
    assert_same(events.ToFrame(SIZE, 10)(other), counted([some[:2], some[2:]]))


@pytest.mark.parametrize("times", [[7], [7, 7, 7], [0, 10, 25, 50, 99, 100]])
@pytest.mark.parametrize("bins", [1, 4])
def test_voxel_grid_follows_its_formula(times, bins):
    some = events_at(times, size=(2, 2, 2))
    expected = np.zeros((bins, 1, 24, 32), np.float32)
    for t, x, y, p in some.tolist():
        place = (bins - 1) * (t - times[0]) / max(times[-1] - times[0], 1)
        expected[:, 0, y, x] += (2 * p - 1) * np.maximum(0, 1 - abs(np.arange(bins) - place))
    np.testing.assert_allclose(events.ToVoxelGrid(SIZE, bins)(some), expected, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: events.ToFrame(SIZE), "exactly one"),
        (lambda: events.ToFrame(SIZE, 10, 10), "exactly one"),
        (lambda: events.ToFrame((32, 24), 10), "sensor_size"),
        (lambda: events.ToFrame(SIZE, 10, overlap=10), "must be smaller"),
        (lambda: events.ToFrame(SIZE, 10, start_time=5, end_time=5), "later than"),
        (lambda: events.ToFrame(SIZE, 1)(events_at([0, 10**12])), "slice the recording first"),
        (lambda: events.ToFrame(SIZE, 1)(np.zeros((3, 4))), "structured array"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(Error, match=message):
        make()
