"""`augment`, `views`, `weights`, `buckets` and `epoch_rows`, alone and together."""

import io
import itertools
import json
import tarfile
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import rayimg
from rayimg import RandomCrop, View
from rayimg.core.pictures import FilePicture

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")
SHAPES = [(48, 48), (40, 80), (96, 48), (50, 90)]
BUCKETS = [(16, 16), (12, 24), (24, 12)]
VIEWS = {
    "big": View(16, RandomCrop(seed=3), 2),
    "small": View((6, 8), RandomCrop(), 3),
    "all": View(8, "pad"),
}
NORMALIZE = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, random, rows = tmp_path_factory.mktemp("recipes"), np.random.default_rng(0), []
    for n in range(14):
        height, width = SHAPES[n % 4]
        path, mask = str(folder / f"{n}.{'png' if n % 5 == 0 else 'jpg'}"), str(folder / f"{n}-mask.png")
        Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)).resize((width, height)).save(path)
        Image.fromarray(random.integers(1, 4, (height, width), np.uint8)).save(mask)
        own = {"label": "rare" if n < 2 else "usual", "w": n % 3, "caption": f"text {n}", "seg": mask}
        rows.append(
            {"path": path, "rects": [[1, 2, 30, 30]] * (n % 3), "box_label_ids": [n] * (n % 3), **own}
        )
    return pa.Table.from_pylist(rows)


@pytest.fixture(scope="module")
def with_bad_rows(table, tmp_path_factory):
    paths, folder = table["path"].to_pylist(), tmp_path_factory.mktemp("bad")
    for n, length in ((1, 5), (2, 700), (7, 700)):
        with open(paths[n], "rb") as file:
            (folder / f"{n}.jpg").write_bytes(file.read(length))
        paths[n] = str(folder / f"{n}.jpg")
    return table.set_column(0, "path", pa.array(paths))


def plain(value):
    if isinstance(value, dict):
        return {name: plain(one) for name, one in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return (value.dtype.name, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value


def noisy(sample, rng):
    if rng.random() < 0.1:
        raise ValueError("not this time")
    sample["image"] ^= rng.integers(0, 256, dtype=np.uint8)
    return sample


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"size": 8, "augment": noisy, "fit": RandomCrop()},
        {"views": VIEWS, "weights": "w"},
        {"views": VIEWS, "augment": noisy, "epoch_rows": 17},
        {"buckets": BUCKETS, "augment": noisy, "masks": "seg", "boxes": "rects"},
        {"buckets": BUCKETS, "weights": "balanced", "fit": RandomCrop()},
        {"buckets": BUCKETS, "epoch_rows": 21},
    ],
)
def test_ranks_threads_and_resuming(with_bad_rows, options, drop_last):
    common = {"shuffle": True, "world_size": 2, "on_error": "skip", "columns": "id", "drop_last": drop_last}
    first, whole, resumed = (
        rayimg.Loader(with_bad_rows, 2, rank=rank, threads=threads, normalize=NORMALIZE, **common, **options)
        for rank, threads in ((0, 2), (1, 1), (1, 3))
    )
    whole.load_state_dict(first.state_dict())
    expected = [*whole, *whole]
    assert len(expected) == 2 * len(first)
    assert all(len(batch["id"]) == 2 if drop_last else len(batch["id"]) for batch in expected)
    assert len(list(itertools.islice(first, 1))) == 1
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert plain([*resumed, *resumed]) == plain(expected[1:])


@pytest.mark.parametrize(
    "options",
    [
        {"size": 12, "fit": "pad", "masks": "seg", "boxes": "rects", "normalize": NORMALIZE},
        {"size": 12, "mode": "L", "transform": lambda image: image / 2},
        {"views": {"a": View(8, RandomCrop(seed=1), 2), "b": View(20, "pad")}, "normalize": NORMALIZE},
        {"views": {"a": View(8, count=2)}, "transform": lambda image: 255 - image},
    ],
)
def test_an_augment_that_does_nothing_changes_nothing(table, options):
    options = options | {"columns": ["caption", "width", "w"]}
    same = rayimg.Loader(table, 4, augment=lambda sample, rng: sample, **options)
    assert plain(list(same)) == plain(list(rayimg.Loader(table, 4, **options)))


def test_augment_moves_a_whole_sample_in_the_threads(table):
    threads = set()

    def mirrored(sample, rng):
        threads.add(threading.current_thread())
        sample["image"][0] = 7
        moved = {"image": sample["image"][:, ::-1], "mask": sample["mask"][:, ::-1], "label_id": 5}
        fewer = {"boxes": sample["boxes"][:1], "box_label_ids": sample["box_label_ids"][:1]}
        return sample | moved | fewer | {"tokens": np.arange(3), "words": sample["caption"].split(), "x": 0.5}

    options = {"size": (8, 12), "masks": "seg", "boxes": "rects", "columns": "caption"}
    (before,), (after,) = rayimg.Loader(table, **options), rayimg.Loader(table, augment=mirrored, **options)
    assert threading.current_thread() not in threads
    assert_array_equal(after["image"][:, :, 1:], before["image"][:, :, 1:, ::-1])
    assert_array_equal(after["mask"], before["mask"][..., ::-1])
    assert (after["image"][:, :, 0] == 7).all() and after["label_id"].tolist() == [5] * 14
    assert [one.tolist() for one in before["box_label_ids"][:3]] == [[], [1], [2, 2]]
    assert [one.tolist() for one in after["box_label_ids"][:3]] == [[], [1], [2]]
    assert (after["tokens"].shape, after["words"][1], after["x"].shape) == ((14, 3), ["text", "1"], (14,))


def test_rng_follows_from_the_seed_the_epoch_and_the_place(table):
    def draws(epoch=0, **options):
        loader = rayimg.Loader(
            table, size=4, augment=lambda one, rng: one | {"x": rng.spawn(2)[1].random()}, **options
        )
        loader.set_epoch(epoch)
        return [x for batch in loader for x in batch["x"]]

    alone = draws(batch_size=3)
    assert alone == draws(shuffle=True) == draws(shuffle=False)
    assert alone[1::2] == draws(rank=1, world_size=2, batch_size=2)
    assert len({*alone, *draws(1), *draws(shuffle=1)}) == 3 * 14


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("image", lambda one: None),
        ("image", lambda one: one | {"image": one["image"].transpose(2, 0, 1)}),
        ("image", lambda one: one | {"image": one["image"] / 255}),
        ("image", lambda one: one | {"image": "text"}),
        ("image", lambda one: one | {"image": np.tile(one["image"], (1, 1, 1 + one["id"] % 2))}),
        ("mask", lambda one: one | {"mask": one["mask"][1:]}),
        ("mask", lambda one: one | {"mask": one["mask"] / 2}),
        ("mask", lambda one: one | {"image": one["image"][1:]}),
        ("boxes", lambda one: one | {"boxes": np.zeros((2, 5))}),
        ("box_label_ids", lambda one: one | {"boxes": np.zeros((9, 4))}),
        ("label_id", lambda one: one | {"label_id": 0.5}),
        ("label_id", lambda one: {key: one[key] for key in one if key != "label_id"}),
        ("more", lambda one: one | {"more": 1} if one["id"] else one),
        ("more", lambda one: one | {"more": np.zeros(one["id"])}),
        ("more", lambda one: one | {"more": one["id"] or "text"}),
    ],
)
def test_a_wrong_sample_is_an_error_that_names_the_key(table, key, change):
    options = {"size": 8, "masks": "seg", "boxes": "rects", "columns": "id", "on_error": "skip"}
    with pytest.raises(rayimg.Error, match=f"'{key}'"):
        list(rayimg.Loader(table, augment=lambda one, rng: change(one), normalize=NORMALIZE, **options))


def test_a_row_is_bad_if_augment_raises(table):
    options = {"size": 8, "columns": "id", "augment": lambda one, rng: one | {"x": 1 / (one["id"] - 5)}}
    with pytest.raises(rayimg.Error, match=r"5\.png: `augment` raised ZeroDivisionError"):
        list(rayimg.Loader(table, 4, **options))
    with pytest.warns(match="Skipped 1 file.*augment"):
        assert [len(one["id"]) for one in rayimg.Loader(table, 4, on_error="skip", **options)] == [4, 3, 4, 2]


def test_views_are_what_size_and_fit_give_from_one_decode(table, monkeypatch):
    views = {"a": View((30, 40)), "b": View(44, "pad", 2), "c": View(8, RandomCrop(seed=1), 3)}
    (batch,) = rayimg.Loader(table, views=views, normalize=NORMALIZE)
    assert set(batch) == {"a", "b", "c", "label_id"} and batch["c"].shape == (3, 14, 3, 8, 8)
    for name in "ab":
        (alone,) = rayimg.Loader(table, size=views[name].size, fit=views[name].fit, normalize=NORMALIZE)
        assert batch[name].flags.c_contiguous
        assert_allclose(batch[name][-1], alone["image"], atol=1e-5)
    assert len({crop.tobytes() for crop in batch["c"].reshape(42, -1)}) == 42

    decodes, decode = [], FilePicture.decode
    monkeypatch.setattr("rayimg.training.views.takes_chunks", lambda sample: False)
    monkeypatch.setattr(FilePicture, "decode", lambda self: decodes.append(self.name) or decode(self))
    assert plain(list(rayimg.Loader(table, views=views, normalize=NORMALIZE))) == plain([batch])
    assert sorted(decodes) == sorted(table["path"].to_pylist())


def test_small_views_have_the_same_pixels_by_either_route(table, monkeypatch):
    views = {"a": View(4, "stretch"), "b": View(10, RandomCrop((0.6, 1), seed=0), 2)}
    together = list(rayimg.Loader(table, views=views))
    monkeypatch.setattr("rayimg.training.views.takes_chunks", lambda sample: False)
    assert plain(list(rayimg.Loader(table, views=views))) == plain(together)


def test_augment_sees_each_view_with_its_own_rng(table):
    seen = []
    list(
        rayimg.Loader(
            table, views=VIEWS, augment=lambda one, rng: seen.append((one["view"], rng.random())) or one
        )
    )
    assert len(set(seen)) == 14 * 6 and sum(name == "small" for name, _ in seen) == 14 * 3
    with pytest.raises(rayimg.Error, match=r"'x'.*may add none"):
        list(rayimg.Loader(table, views=VIEWS, augment=lambda one, rng: one | {"x": 1}))


def test_weights_draw_with_replacement(table, tmp_path):
    options = {"size": 4, "shuffle": True, "columns": "w", "fit": RandomCrop(seed=0)}
    (batch,) = rayimg.Loader(table, 400, weights="balanced", epoch_rows=400, **options)
    assert 160 < (batch["label_id"] == 0).sum() < 240
    assert len({image.tobytes() for image in batch["image"]}) > 380, "each repeat has its own crop"
    files = [Path(path).read_bytes() for path in table["path"].to_pylist()]
    pq.write_table(pa.table({"bytes": files, "w": table["w"]}), tmp_path / "all.parquet", row_group_size=4)
    (batch,) = rayimg.Loader(tmp_path / "all.parquet", weights="w", **options)
    assert len(batch["w"]) == 14 and batch["w"].all()


def test_buckets_take_the_nearest_upright_ratio(table, tmp_path):
    options = {"columns": "id", "masks": "seg", "boxes": "rects", "classes": ["rare", "usual"]}
    batches = list(rayimg.Loader(table, 4, buckets=BUCKETS, **options))
    assert [one["id"].tolist() for one in batches] == [[0, 4, 8, 12], [1, 3, 5, 7], [2, 6, 10], [9, 11, 13]]
    for batch, size in zip(batches, [(16, 16), (12, 24), (24, 12), (12, 24)], strict=True):
        (alone,) = rayimg.Loader(table.take(batch["id"]), size=size, fit="crop", **options)
        assert plain(batch | {"id": 0}) == plain(alone | {"id": 0})
    assert len(rayimg.Loader(table, 4, buckets=BUCKETS, drop_last=True)) == 2

    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (80, 40)).save(tmp_path / "turned.jpg", exif=exif)
    assert next(iter(rayimg.Loader(tmp_path, buckets=BUCKETS)))["image"].shape == (1, 3, 24, 12)


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_each_rank_has_its_own_shards(table, tmp_path, kind):
    for number, paths in enumerate(np.reshape(table["path"].to_pylist()[:12], (4, 3))):
        if kind == "parquet":
            files = [Path(path).read_bytes() for path in paths]
            pq.write_table(pa.table({"bytes": files}), tmp_path / f"{number}.parquet")
            continue
        with tarfile.open(tmp_path / f"{number}.tar", "w") as shard:
            for path in paths:
                shard.add(path, Path(path).name)
    options = {"size": 4, "shuffle": True, "world_size": 2, "columns": "id"}
    loaders = [rayimg.Loader(tmp_path, rank=rank, **options) for rank in (0, 1)]
    deals = [[frozenset(next(iter(loader))["id"] // 3) for loader in loaders] for _ in range(5)]
    assert all(len(first) == len(second) == 2 and not first & second for first, second in deals)
    assert len({first for first, _ in deals}) > 1


def test_epoch_rows_go_round_the_source(table):
    (batch,) = rayimg.Loader(table, size=4, epoch_rows=17, columns="id")
    assert batch["id"].tolist() == [*range(14), 0, 1, 2]


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        ({"weights": "w"}, {"weights": "balanced"}),
        ({"weights": "w"}, {}),
        ({}, {"weights": "w"}),
        ({"epoch_rows": 5}, {}),
        ({"buckets": BUCKETS, "size": None}, {"buckets": [(8, 8), *BUCKETS[1:]], "size": None}),
    ],
)
def test_a_state_of_another_order_is_refused(table, saved, other):
    first, second = (rayimg.Loader(table, **{"size": 4, "shuffle": 0} | one) for one in (saved, other))
    with pytest.raises(rayimg.Error, match=next(iter(saved | other))):
        second.load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_workers": 2}, "`threads`"),
        ({"sampler": [1]}, "`weights`"),
        ({"weights": "w"}, "needs `shuffle`"),
        ({"weights": "caption", "shuffle": 0}, "holds string"),
        ({"weights": "nothing", "shuffle": 0}, "no such column"),
        ({"views": VIEWS, "size": 8}, "`views` and `size`"),
        ({"views": VIEWS, "buckets": BUCKETS}, "`views` and `buckets`"),
        ({"views": VIEWS, "masks": "seg"}, "`views` cannot go with `masks`"),
        ({"views": {"label_id": View(4)}}, "'label_id'"),
        ({"buckets": BUCKETS, "size": 8}, "`buckets`.*`size`"),
        ({"buckets": (8, 8)}, "buckets"),
        ({"augment": 1}, "augment must be"),
        ({"mask_fill": 255}, "needs `masks`"),
        ({"size": True}, "size must be"),
    ],
)
def test_arguments_that_make_no_sense_are_refused_by_name(table, options, message):
    with pytest.raises(rayimg.Error, match=message):
        rayimg.Loader(table, **options)


@pytest.mark.parametrize("weight", [-1.0, np.nan, np.inf, None, 0.0])
def test_weights_that_cannot_be_drawn_by_are_refused(table, weight):
    with pytest.raises(rayimg.Error, match="weights='x'"):
        rayimg.Loader(table[:2].append_column("x", [[0.0, weight]]), shuffle=0, weights="x")


def test_fixed_size_lists_are_arrays(table):
    vectors = pa.array([[0, 0], [1, 2], [3, 4], None], pa.list_(pa.int16(), 2))
    source = table[:4].append_column("v", vectors)
    first, second = rayimg.Loader(source[1:], 2, size=4, columns="v")
    assert (first["v"].dtype, first["v"].tolist()) == (np.int16, [[1, 2], [3, 4]])
    assert second["v"].shape == (1, 2) and np.isnan(second["v"]).all()
    matrices = np.arange(24, dtype=np.float32).reshape(4, 2, 3).transpose(0, 2, 1)
    source = table[:4].append_column("m", pa.FixedShapeTensorArray.from_numpy_ndarray(matrices))
    assert_array_equal(next(iter(rayimg.Loader(source, size=4, columns="m")))["m"], matrices)


def test_one_number_is_both_sides():
    assert rayimg.Tiles(50, 20) == rayimg.Tiles((50, 50), (20, 20)) and View(8) == View((8, 8))


def test_mask_fill_pads_pictures_tiles_and_volumes(table):
    def padding(mask):
        return (mask == 255).sum(), (mask == 0).sum()

    wide, options = table[1:2], {"masks": "seg", "mask_fill": 255}
    assert padding(rayimg.to_numpy(rayimg.read(wide, size=8, fit="pad", **options)["mask"])) == (32, 0)
    assert padding(next(iter(rayimg.Loader(wide, size=8, fit="pad", **options)))["mask"]) == (32, 0)
    tiles = rayimg.read(wide, tiles=rayimg.Tiles((50, 50), edge="pad"), **options)
    assert padding(rayimg.to_numpy(tiles["mask"])) == (2 * 50 * 50 - 40 * 80, 0)
    stretched = rayimg.read(wide, size=(20, 40), masks="seg")
    assert padding(rayimg.to_numpy(rayimg.read(stretched, size=8, fit="pad", mask_fill=255)["mask"])) == (
        32,
        0,
    )

    pages, stack = [Image.new("L", (8, 4), 1)] * 3, io.BytesIO()
    pages[0].save(stack, "TIFF", save_all=True, append_images=pages[1:])
    volumes = pa.table({"bytes": [stack.getvalue()], "seg": [stack.getvalue()]})
    (batch,) = rayimg.Loader(volumes, size=8, fit="pad", augment=lambda one, rng: one, **options)
    assert (batch["image"].shape, padding(batch["mask"])) == ((1, 1, 3, 8, 8), (96, 0))
    for fill in (256, -1):
        with pytest.raises(rayimg.Error, match=f"mask_fill={fill} does not fit the uint8"):
            rayimg.read(wide, size=8, fit="pad", masks="seg", mask_fill=fill, on_error="skip")


def test_masks_with_a_channel_for_each_box(tmp_path):
    Image.new("RGB", (16, 8)).save(tmp_path / "a.png")
    outlines = [{"bbox": [x, 0, 4, 8], "segmentation": [[x, 0, x + 4, 0, x + 4, 8, x, 8]]} for x in (0, 8)]
    coco = {
        "images": [{"id": 1, "file_name": "a.png", "width": 16, "height": 8}],
        "categories": [{"id": 7, "name": "cat"}],
        "annotations": [one | {"id": n, "image_id": 1, "category_id": 7} for n, one in enumerate(outlines)],
    }
    (source := tmp_path / "coco.json").write_text(json.dumps(coco))

    def last(sample, rng):
        return sample | {key: sample[key][1:] for key in ("boxes", "box_label_ids", "mask")}

    (both,), (one,) = rayimg.Loader(source, masks=True), rayimg.Loader(source, masks=True, augment=last)
    assert both["mask"][0].sum(1).tolist() == [[8] * 4 + [0] * 12, [0] * 8 + [8] * 4 + [0] * 4]
    assert_array_equal(one["mask"][0], both["mask"][0][1:])
    with pytest.raises(rayimg.Error, match="'mask'"):
        list(rayimg.Loader(source, masks=True, augment=lambda one, rng: one | {"mask": one["mask"][1:]}))
