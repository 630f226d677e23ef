"""Recordings in class folders."""

import shutil

import pytest

from rayimg import Error, events
from tests.events.making import SIZE, events_at, sample, write_dat, write_text

SLICER = events.SliceByTime(2_000_000, include_incomplete=True)  # a slice a recording
FOUND = [(10, "clap"), (20, "clap"), (30, "wave"), (40, "wave")]  # each one's number of events, and label


@pytest.fixture
def gestures(tmp_path):
    top = tmp_path / "gestures"
    write_text(top / "clap/a", sample(10))
    write_dat(top / "clap/b.dat", events_at(range(20)))
    shutil.make_archive(top / "wave/c", "zip", write_text(tmp_path / "c", sample(30)))
    shutil.copy(write_text(tmp_path / "d", sample(40)) / "events.txt", top / "wave/d.txt")
    (top / "README.txt").write_text("Two gestures.")
    return top


def found(source, label_levels=-1, **options):
    data = events.SlicedDataset(source, SLICER, label_levels=label_levels, **options)
    return [(len(streams[0]), data.classes[target] if target >= 0 else None) for streams, target in data]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ([""], FOUND),
        (["*"], FOUND),
        (["*/*"], FOUND),
        (["**/*.zip"], FOUND[2:3]),
        (["wave/*"], FOUND[2:]),
        (["*/*/events.txt"], FOUND[:1]),
        (["clap", "wave"], FOUND),
        (["clap/a", "clap/b.dat", "wave/c.zip", "wave/d.txt"], FOUND),
    ],
)
def test_folders_globs_and_lists(gestures, patterns, expected):
    assert found([gestures / pattern for pattern in patterns]) == expected


def test_levels_and_classes(gestures):
    (gestures.parent / "set").mkdir()
    top = gestures.rename(gestures.parent / "set/train").parent
    assert [label for _, label in found(top, -2)] == [f"train/{label}" for _, label in FOUND]
    assert {label for _, label in found(top, 1)} == {"train"}
    assert {label for _, label in found(top, 0)} == {None}
    data = events.SlicedDataset(top, SLICER, label_levels=-1, classes=["wave", "jump", "clap"])
    assert [target for _, target in data] == [2, 2, 0, 0]


def test_on_servers(gestures, s3, http):
    s3.upload(gestures, "gestures/")
    for source in ("gestures", "gestures/*/*"):
        assert found(f"{s3.url}/{source}", storage_options=s3.options) == FOUND
    shutil.copytree(gestures, http.folder / "gestures")
    assert found(f"{http.url}/gestures/") == FOUND


def test_other_files_are_counted(gestures):
    (gestures / "classes.txt").write_text("0 clap\n1 wave\n")
    (gestures / "wave/e.bin").write_bytes(b"\0")
    with pytest.warns(UserWarning, match=r"left out: 2, such as .*classes\.txt"):
        assert found(gestures) == FOUND


def test_the_default_collate_takes_a_batch(gestures):
    torch = pytest.importorskip("torch")
    topics = {"imu": None, "images": None}
    data = events.SlicedDataset(
        gestures, SLICER, events.ToFrame(SIZE, n_time_bins=3), label_levels=-1, topics=topics
    )
    [((frames, imu, images), targets)] = torch.utils.data.DataLoader(data, batch_size=4)
    assert frames.sum((1, 2, 3, 4)).tolist() == [10, 20, 30, 40] and imu == images == {}
    assert targets.dtype == torch.int64 and targets.tolist() == [0, 0, 1, 1]


def test_the_cache_sees_the_labels(gestures, tmp_path):
    def targets():
        cached = events.CachedDataset(
            events.SlicedDataset(gestures, SLICER, label_levels=-1), tmp_path / "cache"
        )
        return [target for _, target in cached]

    assert targets() == [0, 0, 1, 1]
    (gestures / "clap/b.dat").rename(gestures / "wave/b.dat")  # the same recordings, in the same order
    assert targets() == [0, 1, 1, 1]


def test_load_has_labels(local_ray, gestures):
    write_dat(gestures / "z.dat", events_at(range(50)))
    dataset = events.load(gestures, SLICER, label_levels=-1)
    rows = [(len(row["events_t"]), row["label"], row["label_id"]) for row in dataset.take_all()]
    assert rows == [(10, "clap", 0), (20, "clap", 0), (30, "wave", 1), (40, "wave", 1), (50, None, None)]
    assert dataset.classes == ["clap", "wave"]


def test_refusals(gestures, tmp_path, item):
    (tmp_path / "empty").mkdir()
    for source, options, message in [
        (tmp_path / "empty", {"label_levels": -1}, "holds no recordings"),
        (tmp_path / "absent", {"label_levels": -1}, "no such file"),
        (gestures, {"label_levels": "last"}, "label_levels"),
        (gestures, {"label_levels": -1, "classes": ["clap"]}, "not in `classes`: 'wave'"),
        (gestures, {"classes": ["clap"]}, "classes needs label_levels"),
        ([item], {"label_levels": -1}, "is for paths"),
    ]:
        with pytest.raises(Error, match=message):
            events.SlicedDataset(source, SLICER, **options)
    with pytest.raises(Error, match="column 'label' already"):
        events.load(gestures, SLICER, lambda data: {"label": 1}, label_levels=-1)
