"""What a batch holds: stand-ins, axes, types and labels; and what a pass and a state promise."""

import copy
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import rayimg
from rayimg.table.image import image_column
from tests.pictures import encode, sample_files, write
from tests.training.test_loader import NAMES, joined, make, seen

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")
BAD = b"\xff\xd8\xff"


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "train", sample_files(NAMES))


@pytest.mark.parametrize("bad", [[2], range(3, 13), range(1, 22)], ids=len)
def test_stand_ins_fill_each_batch_and_a_resumed_pass_has_the_same(folder, bad):
    write(folder, {NAMES[n]: BAD for n in bad})
    options = {"drop_last": True, "on_error": "skip", "rank": 1, "world_size": 2, "shuffle": None}
    options["columns"] = ["id", "path"]
    batches = list(make(folder, **options))
    assert [len(batch["image"]) for batch in batches] == [4, 4]
    assert not set(joined(batches, "id")) & set(bad)
    assert joined(batches, "label_id").tolist() == [n // 8 for n in joined(batches, "id")]
    assert len({image.tobytes() for image in joined(batches, "image")}) == 8
    assert all(len(set(batch["path"])) == min(4, 22 - len(bad)) for batch in batches)
    resumed = make(folder, threads=1, **options)
    resumed.load_state_dict(resumed.state_dict() | {"batches": 1})
    assert seen(resumed) == seen(batches[1:])


def test_with_no_sound_row_nothing_can_stand_in(folder):
    with pytest.raises(rayimg.Error, match="every image is bad"):
        list(make(write(folder, dict.fromkeys(NAMES, BAD)), on_error="skip"))


@pytest.mark.parametrize(("first", "later"), [(ValueError, "transform"), (KeyboardInterrupt, "interrupted")])
def test_a_pass_that_failed_raises_again(folder, first, later):
    def fail(image):
        raise first

    batches = iter(make(folder, transform=fail))
    with pytest.raises(rayimg.Error if first is ValueError else first):
        next(batches)
    with pytest.raises(rayimg.Error, match=later):
        list(batches)


def test_a_state_of_other_tiles_is_refused_and_one_of_another_size_is_not(folder):
    def loader(stride, **options):
        return rayimg.Loader(folder, tiles=rayimg.Tiles((32, 32), stride), **options)

    state = loader((8, 24)).state_dict()
    loader((8, 24), size=(4, 4)).load_state_dict(state)
    with pytest.raises(rayimg.Error, match=r"state.*tiles"):
        loader((7, 23)).load_state_dict(state)


RANK = """
import sys, torch.distributed as dist, rayimg
folder, rank = sys.argv[1], int(sys.argv[2])
early = rayimg.Loader(folder, shuffle=0)
dist.init_process_group("gloo", f"file://{folder}/.meeting", rank=rank, world_size=2)
for attempt in (lambda: iter(early), lambda: rayimg.Loader(folder, shuffle=0)):
    try:
        attempt()
        sys.exit("not refused")
    except rayimg.Error as error:
        assert 'rank="auto"' in str(error) and "world_size=1" in str(error)
assert len(rayimg.Loader(folder, 1, shuffle=0, world_size=1)) == len(rayimg.Loader(folder, 1)) == 22
print(*next(iter(rayimg.Loader(folder, shuffle=0, rank="auto", columns="id")))["id"])
dist.barrier()
dist.destroy_process_group()
"""


def test_ranks_of_a_group_must_say_how_they_share(folder, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, folder, n], stdout=subprocess.PIPE) for n in "01"]
    try:
        rows = [int(row) for rank in ranks for row in rank.communicate(timeout=120)[0].split()]
    finally:
        for rank in ranks:
            rank.kill()
    assert sorted(rows) == list(range(22))
    assert len(make(folder, rank="auto")) == 6
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(rayimg.Error, match="init_process_group"):
        make(folder, rank="auto")


def test_repeated_rows_have_crops_of_their_own_in_any_order(folder):
    rows, options = rayimg.scan(folder).take([3, 5] * 4), {"size": (16, 24), "fit": rayimg.RandomCrop(seed=1)}
    regions = rayimg.read(rows, **options)["region"].to_pylist()
    assert len(set(map(tuple, regions))) == 8
    assert regions[0] == rayimg.read(folder, **options)["region"][3].as_py()
    assert sorted(rayimg.scan(rows, shuffle=4, **options)["region"].to_pylist()) == sorted(regions)
    assert sorted(joined(list(make(rows, columns=["region"])), "region").tolist()) == sorted(regions)
    data = rayimg.ImageDataset(rows, **options)
    assert len({data[n][0].tobytes() for n in range(8)}) == 8


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_set_epoch_reaches_workers_that_are_running(folder, start):
    torch = pytest.importorskip("torch")
    data = rayimg.ImageDataset(folder, size=(16, 24), fit=rayimg.RandomCrop(seed=1))
    workers = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": start}
    loader, ours = torch.utils.data.DataLoader(data, 22, **workers), make(folder, batch_size=22, shuffle=None)
    for epoch in range(2):
        data.set_epoch(epoch)
        assert_array_equal(next(iter(loader))[0], next(iter(ours))["image"])
    for other in (copy.deepcopy(data), pickle.loads(pickle.dumps(data))):
        assert_array_equal(other[0][0], data[0][0])
        other.set_epoch(7)
        assert other[0][0].tobytes() != data[0][0].tobytes()


def test_a_batch_of_a_subclass_goes_through_its_getitem(folder):
    class Named(rayimg.ImageDataset):
        def __getitem__(self, index):
            return self.classes[super().__getitem__(index)[1]]

    assert Named(folder).__getitems__([0, 21]) == ["class0", "class2"]


def first(image):
    return np.moveaxis(image, -1, 0)


@pytest.mark.parametrize(
    ("shape", "transform", "expected"),
    [
        ((6, 9, 3), first, first),
        ((2, 4, 3), first, first),
        ((3, 3, 3), np.copy, first),
        ((6, 9, 12), first, first),
        ((6, 9, 3), lambda a: a[..., 0], lambda a: first(a)[:1]),
        ((6, 9, 3), lambda a: first(a)[:, :5, :5], lambda a: first(a)[:, :5, :5]),
        ((6, 9, 12), lambda a: a[:5, :4], lambda a: first(a)[:, :5, :4]),
        ((6, 9, 3), lambda a: [a, a + 1], lambda a: [first(a), first(a) + 1]),
        ((6, 9, 3), lambda a: np.stack([first(a)] * 6), lambda a: [first(a)] * 6),
        ((5, 6, 9, 2), first, first),
        ((5, 6, 9, 1), lambda a: a[..., 0], first),
        ((5, 6, 9, 1), lambda a: a.max(0), lambda a: first(a.max(0))),
        ((5, 6, 9, 1), lambda a: (a, a), lambda a: [first(a)] * 2),
    ],
)
def test_a_transforms_channels_come_first_after_any_views(shape, transform, expected):
    pixels = np.random.default_rng(0).integers(0, 200, shape, np.uint8)
    table = pa.table({"image": image_column([pixels] * 2)})
    (batch,) = rayimg.Loader(table, transform=transform)
    assert_array_equal(batch["image"], np.array([expected(pixels)] * 2), strict=True)
    assert_array_equal(rayimg.ImageDataset(table, transform=transform)[0][0], batch["image"][0], strict=True)


@pytest.mark.parametrize(
    ("transform", "cause"),
    [(lambda a: np.zeros((7, 8, 9)), "which axis"), (lambda a: [a, a[1:]], "views have the shapes")],
)
def test_axes_that_nothing_settles_are_refused(folder, transform, cause):
    with pytest.raises(rayimg.Error, match=cause):
        list(make(folder, transform=transform))


@pytest.mark.parametrize("transform", [None, np.copy])
def test_integer_types_stack_in_one_that_holds_them_all(transform):
    scans = [np.full((4, 5, 1), value, dtype) for value, dtype in [(-1024, "i2"), (65535, "u2"), (7, "i2")]]
    table = pa.table({"image": image_column(scans)})
    (batch,) = rayimg.Loader(table, transform=transform)
    for stacked in (batch["image"], rayimg.to_numpy(table["image"])):
        assert stacked.dtype == np.int32 and stacked[:, 0, 0, 0].tolist() == [-1024, 65535, 7]


@pytest.mark.parametrize("other", [np.zeros((4, 5, 1), "u1"), np.zeros((4, 6, 1), "u2")])
def test_no_advice_on_stacking_would_lose_values(other):
    table = pa.table({"image": image_column([np.zeros((4, 5, 1), "u2"), other])})
    for stack in (lambda: list(rayimg.Loader(table)), lambda: rayimg.to_numpy(table["image"])):
        with pytest.raises(rayimg.Error, match="do not stack") as caught:
            stack()
        assert "mode" not in str(caught.value)


@pytest.mark.parametrize(
    ("second", "agrees"),
    [(["gtv"], True), (["GTV", "Lung", "Cord"], True), (["Lung"], False), (["", "", "GTV"], False)],
)
def test_masks_that_are_numbered_differently_are_refused(second, agrees):
    data = [encode(np.zeros((4, 4), np.uint8), "PNG")] * 2
    table = pa.table({"image": data, "mask": data, "mask_names": [["", "GTV", "Lung"], ["", *second]]})
    if agrees:
        assert len(rayimg.Loader(table, masks="mask")) == 1
    else:
        with pytest.raises(rayimg.Error, match="mask_names="):
            rayimg.Loader(table, masks="mask")


@pytest.mark.parametrize("kind", [rayimg.Loader, rayimg.ImageDataset])
@pytest.mark.parametrize("pattern", ["", "*", "*/*.jpg"])
def test_an_empty_folder_beside_the_classes_is_refused(folder, kind, pattern):
    write(folder, {".cache/x": b"", "class0/unsorted/.keep": b""})
    assert len(kind(folder / pattern).classes) == 3
    write(folder, {"ant/.DS_Store": b""})
    with pytest.raises(rayimg.Error, match=r"ant is empty.*`classes`"):
        kind(folder / pattern)
    assert len(kind(folder / pattern, classes=["ant", "class0", "class1", "class2"]).classes) == 4
    assert len(kind(folder / "class*").classes) == len(kind(sorted(folder.glob("class*"))).classes) == 3
    assert len(rayimg.scan(folder)) == 22


@pytest.mark.parametrize("verb", [rayimg.Loader, rayimg.ImageDataset, rayimg.scan])
def test_classes_with_nothing_to_number_are_refused(folder, verb):
    with pytest.raises(rayimg.Error, match="`classes` was given"):
        verb(folder / "class0", classes=["cat"])


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("litter", [None, "ant/.DS_Store"])
def test_an_empty_class_folder_in_an_archive_is_refused(folder, tmp_path, kind, litter):
    write(folder, {".cache/x": b"", "class0/unsorted/.keep": b"", "notes/read.txt": b"a"})
    assert len(rayimg.Loader(shutil.make_archive(tmp_path / "sound", kind, tmp_path, "train")).classes) == 3
    write(folder, {litter: b""}) if litter else (folder / "ant").mkdir()
    archive = shutil.make_archive(tmp_path / "lacking", kind, tmp_path, "train")
    with pytest.raises(rayimg.Error, match=r"train/ant::.* is empty.*`classes`"):
        rayimg.Loader(archive)
    assert len(rayimg.Loader(f"{kind[-3:]}://train/class*/*::{archive}").classes) == 3
    assert len(rayimg.Loader(archive, classes=["ant", "class0", "class1", "class2"]).classes) == 4
