import json
import subprocess
import sys
import threading
import time

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rayimg
from tests.features.annotations.test_masks_and_boxes import classes, palette_png
from tests.pictures import encode, picture, sample_files, write

NAMES = [f"class{n // 8}/{n:02}.jpg" for n in range(22)]
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "train", sample_files(NAMES))


def make(source, **options):
    usual = {
        "batch_size": 4,
        "size": (16, 24),
        "fit": rayimg.RandomCrop(seed=1),
        "shuffle": 0,
        "columns": ["id"],
    }
    return rayimg.Loader(source, **usual | options)


def seen(batches):
    return [(batch["id"].tolist(), batch["image"].tobytes()) for batch in batches]


def joined(batches, name):
    return np.concatenate([batch[name] for batch in batches])


@pytest.mark.parametrize("fit", [rayimg.RandomCrop(seed=1), "pad", "stretch"], ids=str)
def test_the_first_epoch_is_what_read_gives(folder, fit):
    options = {"size": (16, 16), "mode": "RGB", "fit": fit, "shuffle": 0}
    table = rayimg.read(folder, **options)
    batches = list(rayimg.Loader(folder, 5, normalize=(MEAN, STD), columns=["path", "width"], **options))
    expected = (rayimg.to_numpy(table["image"]) / 255 - MEAN) / STD
    assert_allclose(joined(batches, "image"), expected.transpose(0, 3, 1, 2), atol=1e-5)
    assert joined(batches, "label_id").tolist() == table["label_id"].to_pylist()
    assert [path for batch in batches for path in batch["path"]] == table["path"].to_pylist()
    for name, dtype in {"image": np.float32, "label_id": np.int64, "width": np.int32}.items():
        array = batches[0][name]
        assert array.dtype == dtype and array.flags.c_contiguous and array.flags.writeable


def test_a_batch_that_is_kept_is_never_written_again(folder):
    loader = make(folder)
    kept = [(batch["image"][1:], batch["image"][1:].copy()) for batch in loader]
    for _ in range(2):
        seen(loader)
    for view, copy in kept:
        assert_array_equal(view, copy)


def test_each_pass_is_the_next_epoch(folder):
    loader = make(folder)
    epochs = [seen(loader) for _ in range(3)]
    assert [ids for ids, _ in epochs[0]] != [ids for ids, _ in epochs[1]]
    again = make(folder, threads=1)
    next(iter(again))
    assert seen(again) == epochs[1]
    again.set_epoch(0)
    assert seen(again) == epochs[0]
    in_order = make(folder, shuffle=None)
    assert all(
        one[0] == other[0] and one[1] != other[1]
        for one, other in zip(seen(in_order), seen(in_order), strict=True)
    )


@pytest.mark.parametrize("given", [0, 2, 6])
def test_a_state_resumes_after_the_last_batch(folder, given):
    loader = make(folder, fit=rayimg.RandomCrop())
    seen(loader)
    batches = iter(loader)
    for _ in range(given):
        next(batches)
    state = json.loads(json.dumps(loader.state_dict()))
    rest, following = seen(batches), seen(loader)
    decoded = []
    for sets_epoch in (True, False):
        resumed = make(folder, fit=rayimg.RandomCrop(), transform=lambda image: decoded.append(1) or image)
        resumed.load_state_dict(state)
        if sets_epoch:
            resumed.set_epoch(1)
            assert seen(resumed) == rest and len(decoded) == max(22 - 4 * given, 0)
        elif rest:
            assert seen(resumed) == rest
        assert seen(resumed) == following


@pytest.mark.parametrize("other", [{"batch_size": 3}, {"shuffle": 1}, {"recurse": True}])
def test_a_state_from_elsewhere_is_refused(folder, other):
    state = make(folder / "class0" if "recurse" in other else folder, **other).state_dict()
    with pytest.raises(rayimg.Error, match="another dataset" if "recurse" in other else next(iter(other))):
        make(folder).load_state_dict(state)


@pytest.mark.parametrize(("drop_last", "count", "rows"), [(False, 2, 24), (True, 1, 12)])
def test_ranks_take_turns_and_get_as_many_batches(folder, drop_last, count, rows):
    order = joined(list(make(folder)), "id")
    for rank in range(3):
        loader = make(folder, rank=rank, world_size=3, drop_last=drop_last)
        batches = list(loader)
        assert len(batches) == len(loader) == count
        assert_array_equal(joined(batches, "id"), np.resize(order, rows)[rank::3])


def test_other_files_give_no_rows_and_bad_ones_shorten_their_batch(folder):
    write(
        folder,
        dict.fromkeys(NAMES[3:8], b"\xff\xd8\xff") | {"class0/notes.txt": b"a", "x": encode(picture())},
    )
    with pytest.warns(UserWarning, match="notes.txt"):
        loader = make(folder, shuffle=None, on_error="skip")
    with pytest.warns(UserWarning, match="Skipped"):
        batches = list(loader)
    assert [batch["image"].shape for batch in batches] == [(n, 3, 16, 24) for n in (3, 1, 4, 4, 4, 3)]
    assert batches[-1]["label_id"].tolist() == [2, 2, -1] and loader.classes == ["class0", "class1", "class2"]


def test_masks_boxes_and_torch(folder, tmp_path):
    torch = pytest.importorskip("torch")
    masks = write(
        tmp_path / "m", {name[:-3] + "png": palette_png(classes(n)) for n, name in enumerate(NAMES)}
    )
    write(masks, {NAMES[1][:-3] + "png": encode(classes(1).astype(np.uint16) + 300, "PNG")})
    source = rayimg.scan(folder).append_column("b", pa.array([[[1, 2, 30, 30]] * (n % 3) for n in range(22)]))
    options = {"size": (16, 24), "fit": rayimg.RandomCrop(seed=2), "masks": masks, "boxes": "b"}
    (batch,) = rayimg.Loader(source, 22, tensors="torch", **options)
    table = rayimg.read(source, **options)
    assert all(isinstance(one, torch.Tensor) for one in (batch["image"], batch["label_id"], *batch["boxes"]))
    assert_array_equal(batch["mask"], [mask[..., 0] for mask in rayimg.arrays(table["mask"])])
    assert [boxes.tolist() for boxes in batch["boxes"]] == table["b"].to_pylist()
    assert batch["boxes"][0].shape == (0, 4)


def test_a_tensor_from_a_transform_keeps_its_axes(folder):
    torch = pytest.importorskip("torch")
    options = {"transform": lambda image: torch.from_numpy(image).permute(2, 0, 1)}
    data = rayimg.ImageDataset(folder, **options)
    assert_array_equal(data[3][0], rayimg.ImageDataset(folder)[3][0])
    assert_array_equal(next(iter(rayimg.Loader(folder, **options)))["image"][3], data[3][0])
    assert data.targets == [n // 8 for n in range(22)]


def test_image_dataset_repeats_only_seeded_crops(folder):
    seeded, free = (
        rayimg.ImageDataset(folder, size=(9, 9), fit=rayimg.RandomCrop(seed=seed)) for seed in (1, None)
    )
    assert_array_equal(seeded[5][0], seeded.__getitems__([2, 5])[1][0])
    assert len({free[5][0].tobytes() for _ in range(5)}) > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": None, "fit": "stretch"}, "do not stack.*size"),
        ({"normalize": ((0.5,), (0.5,))}, "normalize.*channels"),
        ({"normalize": ((0.5,), (0.5,)), "mode": "RGB"}, "normalize.*channels"),
        ({"normalize": (MEAN, (1, 1))}, "normalize"),
        ({"normalize": (MEAN, STD), "transform": np.float32}, "uint8"),
        ({"rank": 2, "world_size": 2}, "rank=2.*world_size"),
        ({"columns": ["nope"]}, "nope"),
        ({"on_error": "record"}, "record"),
        ({"batch_size": 99, "drop_last": True}, "drop_last"),
    ],
)
def test_mistakes_get_a_clear_error(folder, options, message):
    write(folder, {NAMES[0]: encode(picture(9, 9))})
    with pytest.raises(rayimg.Error, match=message):
        list(make(folder, **{"on_error": "skip"} | options))


def wait_for_no_threads():
    deadline = time.monotonic() + 20
    while any(thread.name == "rayimg" for thread in threading.enumerate()):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_an_abandoned_loop_stops_the_threads(folder):
    decoded = []
    for _ in make([folder] * 200, transform=lambda image: decoded.append(1) or image):
        break
    wait_for_no_threads()
    assert len(decoded) < 400


def test_torch_and_ray_are_not_imported(folder):
    code = f"import rayimg, sys; list(rayimg.Loader({str(folder)!r})); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"torch", "ray", "pandas"} & set(modules)
