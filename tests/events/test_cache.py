import os
import subprocess
import sys
import threading
import types
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays

from rayimg import Error, events
from rayimg.events import codec
from tests.events.making import SIZE, assert_same, events_at, masked, sample, write_text

SLICER = events.SliceByTime(200_000, include_incomplete=True)


def entries(folder):
    return {path: path.stat().st_ino for path in folder.rglob("*") if path.is_file()}


def test_nested_values_come_back_as_they_were(tmp_path):
    sparse = np.zeros((4, 200, 200), np.float32)
    sparse[1, 2, 3], sparse[3, 199, 199], sparse[0, 0, 0] = -0.0, np.nan, 2
    item = {
        "arrays": [
            sparse,
            sparse.T,
            np.zeros(100_000, bool),
            events_at([1, 2]),
            np.array(3),
            np.empty((0, 3)),
        ],
        7: (None, True, 2**70, 0.1, "é", b"\0", np.float64(2), np.int16(3), np.str_("a"), [], ()),
        ("a", 1): {"words": np.array(["a", "bc"]), "big-endian": np.arange(3, dtype=">i4")},
    }
    for _ in range(2):
        found = events.CachedDataset([item], tmp_path)[0]
        assert_same(found, item)
        assert found["arrays"][0].tobytes() == sparse.tobytes()
        assert all(array.flags.writeable for array in found["arrays"])
    assert sum(path.stat().st_size for path in entries(tmp_path)) < 3000


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    arrays.arrays(arrays.scalar_dtypes() | arrays.array_dtypes(), arrays.array_shapes(min_dims=0, min_side=0))
)
def test_any_array_survives(array):
    found = codec.decode(codec.encode(array))
    assert (found.dtype, found.shape, found.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_what_needs_a_pickle_is_refused(tmp_path):
    for value in (object(), np.array([{}])):
        with pytest.raises(Error, match="cannot be cached"):
            events.CachedDataset([value], tmp_path)[0]
    assert not entries(tmp_path)


def test_the_transform_runs_after_the_cache(folder, item, tmp_path):
    sliced = events.SlicedDataset([folder], SLICER)
    first = events.CachedDataset(sliced, tmp_path / "cache", lambda data: len(data[0]))
    (found, _, _), poses = expected = masked(item, 0, 200_000)
    assert_same(first[0], (len(found), poses))
    written = entries(tmp_path / "cache")
    assert_same(events.CachedDataset(sliced, tmp_path / "cache")[0], expected)
    assert entries(tmp_path / "cache") == written


def test_damaged_entries_are_rebuilt(tmp_path):
    items = [np.arange(1000) * number for number in range(2)]
    cached = events.CachedDataset(items, tmp_path)
    assert_same(list(cached), items)
    other, path = sorted(entries(tmp_path))
    good = path.read_bytes()
    flipped = [good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :] for at in (*range(40), len(good) - 5)]
    for damaged in (b"", good[:10], good[:-1], other.read_bytes(), *flipped):
        path.write_bytes(damaged)
        assert_same(cached[1], items[1])
        assert path.read_bytes() == good


def scale(data, factor=1):
    return data[0]["x"] * factor * OFFSET


OFFSET = 1


class Scale:
    def __init__(self, factor):
        self.factor, self.lock = factor, threading.Lock()

    def __call__(self, data):
        return scale(data, self.factor)


def test_any_change_misses(folder, tmp_path, monkeypatch):
    def key(transform=None, slicer=SLICER, **options):
        sliced = events.SlicedDataset([folder], slicer, transform, tmp_path / "kept", **options)
        return events.CachedDataset(sliced, tmp_path / "cache").key

    def closing_over(value):
        return lambda data: scale(data, value)

    def transforms():
        yield from (None, scale, lambda data: data[0], lambda data: data[1], Scale(2), Scale(3))
        yield from (events.ToFrame(SIZE, 2000), events.ToFrame(SIZE, 1000), events.ToFrame(SIZE, None, 1000))
        yield from (partial(scale, factor=2), partial(scale, factor=3), closing_over(2), closing_over(2.0))
        yield from (closing_over(np.arange(5000) == 2500), closing_over(np.arange(5000) == 2501))
        yield from (closing_over(np.sin), closing_over(np.cos), closing_over(np.mean), closing_over(np.sum))

    keys = [key(transform) for transform in transforms()]
    assert keys == [key(transform) for transform in transforms()]
    keys += [key(slicer=events.SliceByTime(200_001, include_incomplete=True)), key(topics={"imu": None})]
    monkeypatch.setitem(globals(), "OFFSET", 2)
    keys += [key(scale), key(Scale(2))]
    write_text(folder, sample(seed=1))
    keys.append(key())
    assert len(set(keys)) == len(keys)


def test_a_key_can_be_set_and_blind_spots_are_reported(tmp_path):
    with open(os.devnull) as handle:
        sliced = events.SlicedDataset([(events_at([1]), 0)], SLICER, lambda data: handle.name)
        with pytest.raises(Error, match=r"inside of a TextIOWrapper.*key="):
            events.CachedDataset(sliced, tmp_path)
    assert events.CachedDataset([1], tmp_path, key="one")[0] == 1
    assert events.CachedDataset([2], tmp_path, key="one")[0] == 1
    assert events.CachedDataset([2], tmp_path, key="two")[0] == 2


def by_a_helper(data):
    return imports_its_settings(data)


def imports_its_settings(data):
    from tests.events import making

    return making.SIZE


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (lambda data: np.load("gain.npy"), "reads with load"),
        (lambda data: os.environ["GAIN"], "environ"),
        (lambda data: sys.argv[1], "argv"),
        (lambda data: np.random.random(), "random numbers"),
        (by_a_helper, "tests.events, imported"),
        (partial(scale, factor=__file__), "files at .*test_cache"),
    ],
)
def test_what_the_key_cannot_see_needs_a_key(tmp_path, transform, cause):
    sliced = events.SlicedDataset([(events_at([1]), 0)], SLICER, transform)
    with pytest.raises(Error, match=f"{cause}.*key="):
        events.CachedDataset(sliced, tmp_path)
    assert len(events.CachedDataset(sliced, tmp_path, key=tmp_path)) == 1


def test_seeded_numbers_need_no_key_but_a_new_transform_needs_a_new_cache(tmp_path):
    sliced = events.SlicedDataset([(events_at([1]), 0)], SLICER, lambda _: np.random.default_rng(0).random())
    cached = events.CachedDataset(sliced, tmp_path)
    assert cached[0][0] == np.random.default_rng(0).random()
    sliced.transform = len
    with pytest.raises(Error, match="transform was replaced"):
        cached[0]


SCRIPT = """
import dataclasses, functools, sys
import numpy as np
from rayimg import events

@dataclasses.dataclass
class Keep:
    names: set
    def __call__(self, imu):
        return {name: imu[name] for name in imu if name in self.names and name not in {"a", "b", "c"}}

@functools.cache
def gain():
    return GAIN

keep, to_frame = Keep({"acc", "angV", "ts"}), events.ToFrame((32, 24, 2), 20_000)

def transform(data):
    print("miss")
    return np.clip(to_frame(data[0]) * gain(), 0, 9), keep(data[1])

sliced = events.SlicedDataset([sys.argv[1]], events.SliceByTime(200_000), transform)
events.CachedDataset(sliced, sys.argv[2])[0]
"""


def test_an_unchanged_rerun_in_a_new_process_hits(folder, tmp_path):
    outputs = []
    for seed, script in enumerate([SCRIPT, "# moved down\n" + SCRIPT, SCRIPT.replace("GAIN", "3")]):
        (tmp_path / "train.py").write_text(script.replace("GAIN", "2"))
        command = [sys.executable, tmp_path / "train.py", folder, tmp_path / "cache"]
        outputs.append(
            subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": str(seed)}).split()
        )
    assert outputs == [[b"miss"], [], [b"miss"]]


def test_dataloader_workers_share_a_cache(folder, item, tmp_path):
    torch = pytest.importorskip("torch")
    to_frame = events.ToFrame(SIZE, 20_000)
    sliced = events.SlicedDataset([folder], SLICER, lambda data: torch.from_numpy(to_frame(data[0])))
    cached = events.CachedDataset(sliced, tmp_path / "cache")
    loader = torch.utils.data.DataLoader(
        cached,
        batch_sampler=[range(5)] * 6,  # every worker races for every entry
        num_workers=2,
        multiprocessing_context="fork",
        collate_fn=lambda items: torch.stack([frames for frames, _ in items]),
    )
    expected = events.ToFrame(SIZE, 20_000, start_time=0, end_time=1_000_000)(item[0][0])
    batches = [batch.flatten(0, 1).numpy() for batch in loader]
    assert_same(batches, [expected] * 6)
    assert len(entries(tmp_path / "cache")) == 5


def test_settings_in_a_module_of_the_users_are_seen(tmp_path):
    config = types.ModuleType("config")
    config.factor, config.started = 2, 0

    def use(settings, data):
        return scale(data, settings.factor)

    def keys():
        handed_over = [partial(use, config), lambda data: use(config, data), Scale(config)]
        transforms = [*handed_over, lambda data: scale(data, config.factor)]
        datasets = (events.SlicedDataset([(events_at([1]), 0)], SLICER, one) for one in transforms)
        return [events.CachedDataset(dataset, tmp_path).key for dataset in datasets]

    first = keys()
    config.factor = 3
    second = keys()
    assert not set(first) & set(second)
    config.started = 1
    assert keys()[-1] == second[-1]  # it names what it uses
