import itertools
import os
import threading
import tracemalloc

import h5py
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import rayimg
from rayimg import Error, hdf5
from rayimg.table.image import image_column
from tests.hdf5.stores import assert_holds, make_store, patches_of, texts


@pytest.fixture
def path(tmp_path):
    return tmp_path / "train.h5"


def picture(*shape, dtype="uint8"):
    return patches_of(1, shape, dtype, seed=sum(shape))[0]


def table_of(images, **columns):
    paths = [f"/images/{number}.png" for number in range(len(images))]
    return pa.table({"path": paths, "image": image_column(images), **columns})


def by_hand(image, patch, stride):
    """(corner, patch) pairs, by plain loops."""
    outer = image.ndim - 1 - len(patch)
    spans = [
        range(n - size + 1)[::step] for n, size, step in zip(image.shape[outer:], patch, stride, strict=False)
    ]
    for corner in itertools.product(*map(range, image.shape[:outer]), *spans):
        box = (slice(start, start + size) for start, size in zip(corner[outer:], patch, strict=True))
        yield [0] * (4 - len(corner)) + list(corner), image[(*corner[:outer], *box)]


@pytest.mark.parametrize(
    "shapes, patch, stride",
    [
        ([(20, 31, 3), (8, 6, 3), (300, 400, 3)], (8, 6), None),
        ([(20, 31, 1), (9, 9, 1)], (8, 6), (3, 5)),
        ([(120, 130, 3), (70, 70, 3)], (65, 65), (4, 4)),
        ([(5, 20, 31, 1), (2, 4, 9, 9, 1)], (2, 8, 6), (1, 8, 7)),
        ([(3, 20, 31, 1), (9, 9, 1)], (8, 6), None),
    ],
)
def test_patches_and_their_origins(path, shapes, patch, stride):
    images = [picture(*shape) for shape in shapes]
    cuts = [(n, *cut) for n, image in enumerate(images) for cut in by_hand(image, patch, stride or patch)]
    numbers, corners, patches = zip(*cuts, strict=True)
    assert hdf5.write(table_of(images), path, patch=patch, stride=stride) == len(cuts)
    assert_holds(path, np.stack(patches), [-1] * len(cuts))
    with h5py.File(path) as file:
        assert texts(file["paths"]) == [f"/images/{n}.png" for n in range(len(images))]
        assert (file["path_index"][:].tolist(), file["corner"][:].tolist()) == (list(numbers), list(corners))


def test_whole_images_cast_without_scaling(path):
    images = list(patches_of(5))
    hdf5.write(table_of(images).to_pandas(), path, patch=None, dtype="float32")
    assert_holds(path, np.stack(images).astype("float32"), [-1] * 5)


def test_keep_sees_patches_before_the_cast(path):
    image = np.arange(4 * 12, dtype="int16").reshape(4, 12, 1)
    image[0, 5] = -1000
    hdf5.write(table_of([image]), path, (4, 4), keep=lambda patch: patch.min() >= 0, dtype="uint8")
    assert_holds(path, np.stack([image[:, :4], image[:, 8:]]).astype("uint8"), [-1, -1])
    with h5py.File(path) as file:
        assert file["corner"][:, 3].tolist() == [0, 8]


def test_origins_across_appends_with_ever_longer_paths(path):
    make_store(path, patches_of(1, (1, 1, 1)))
    paths = ["/" + "ü" * (n // 100) + str(n) for n in range(9000)]
    table = pa.table({"path": paths, "image": image_column([picture(1, 3, 1)] * 9000)})
    for part in (table[:1500], table[1500:]):
        hdf5.write(part, path, (1, 1), append=True)
    with h5py.File(path) as file:
        assert texts(file["paths"]) == paths
        assert file["path_index"][:].tolist() == [-1, *np.repeat(range(9000), 3)]


def test_rows_that_give_nothing_are_counted(path):
    images = [picture(3, 9, 1, dtype="float32"), None, picture(4, 4, 3), picture(9, 3, 3), None, None]
    with pytest.warns(
        UserWarning, match=r"2 images smaller than the patch.*0\.png.*3 images with no pixels"
    ) as seen:
        hdf5.write(table_of(images), path, (4, 4))
    assert len(seen) == 1
    assert_holds(path, images[2][None], [-1])


def test_no_patches_at_all(path):
    for image, cause in [(None, "no pixels"), (picture(4, 4, 3), "smaller"), (picture(9, 9, 3), "`keep`")]:
        with pytest.raises(Error, match=f"no patch was cut.*{cause}"):
            hdf5.write(table_of([image]), path, (5, 7), keep=lambda patch: False)
        assert not os.listdir(path.parent)
    before = make_store(path, patches_of(2)).read_bytes()
    with pytest.raises(Error, match=r"not changed.*smaller"):
        hdf5.write(table_of([picture(4, 4, 3)]), path, (5, 7), append=True)
    assert hdf5.write(table_of([picture(9, 9, 1)]), path, (5, 7), keep=lambda patch: False, append=True) == 0
    assert path.read_bytes() == before


def labelled(path, labels, ids=None, **options):
    columns = {"label": labels} | ({"label_id": ids} if ids else {})
    table = table_of([picture(2, 2, 1)] * len(labels), **columns)
    hdf5.write(table, path, None, **options)
    with hdf5.PatchDataset(path) as data:
        return data.classes, [label for _, label in data]


@pytest.mark.parametrize(
    "labels, ids, classes, numbers",
    [
        (["z", None, "a", "m"], [0, None, 2, 1], ["z", "m", "a"], [0, -1, 2, 1]),
        (["c", "a"], [2, 0], ["a", "", "c"], [2, 0]),
        (["y", "y", "x"], [0, 1, 2], ["x", "y"], [1, 1, 0]),
        (["y", "x"], [0, 0], ["x", "y"], [1, 0]),
        (["y", "x"], None, ["x", "y"], [1, 0]),
        ([7, 3], [0, 1], [], [7, 3]),
    ],
)
def test_a_new_store_keeps_the_numbering_of_the_table(path, labels, ids, classes, numbers):
    assert labelled(path, labels, ids) == (classes, numbers)


def test_appending_never_renumbers(path):
    labelled(path, ["c", "a"], [2, 0])
    assert labelled(path, ["b"], [1], append=True) == (["a", "b", "c"], [2, 0, 1])
    assert labelled(path, ["c", "A"], [1, 0], append=True) == (["a", "b", "c", "A"], [2, 0, 1, 2, 3])


def failing_keep(patch):
    raise ZeroDivisionError


@pytest.mark.parametrize("mode", ["append", "overwrite"])
@pytest.mark.parametrize(
    "last, options, failure, message",
    [
        (picture(9, 9, 1), {}, Error, r"2\.png gives \(5, 7, 1\).*mode="),
        (picture(9, 9, 3, dtype="uint16"), {}, Error, r"2\.png gives uint16"),
        (np.full((9, 9, 3), 0.5), {"dtype": "uint8"}, Error, r"2\.png has the value 0\.5"),
        (None, {"keep": failing_keep}, ZeroDivisionError, None),
        (None, {"keep": lambda patch: patch > 0}, Error, "keep must return True or False"),
        (None, {"patch": (5, 7, 3)}, Error, r"0\.png has shape"),
        (None, {"patch": 5}, Error, "patch must be"),
        (None, {"patch": (5, 0)}, Error, "patch must be"),
        (None, {"stride": (1, 2, 3)}, Error, "stride must be"),
        (None, {"patch": None, "stride": 2}, Error, "stride needs a patch"),
    ],
)
def test_a_failed_write_changes_no_byte(path, mode, last, options, failure, message):
    before = make_store(path, patches_of(2)).read_bytes()
    table = table_of([picture(200, 200, 3), picture(9, 9, 3), last])
    with pytest.raises(failure, match=message):
        hdf5.write(table, path, **{"patch": (5, 7), mode: True, **options})
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]


def test_things_that_are_not_images(path):
    with pytest.raises(Error, match=r"rayimg\.read"):
        hdf5.write("photos/", path)
    with pytest.raises(Error, match="column 'image'"):
        hdf5.write(pa.table({"path": ["a.png"]}), path)
    assert not os.listdir(path.parent)


def test_one_image_uses_every_thread_in_flat_memory(path, capsys):
    table, threads = table_of([np.zeros((200, 200, 3), "float32")]), set()
    tracemalloc.start()
    count = hdf5.write(
        table,
        path,
        stride=2,
        level=1,
        threads=3,
        progress=True,
        keep=lambda _: threads.add(threading.get_ident()) or True,
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 68 * 68 and len(threads) == 3
    assert peak < count * 65 * 65 * 3 * 4 / 8
    assert "images" in capsys.readouterr().err


@pytest.fixture
def pets(tmp_path):
    for number, label in enumerate(["cat", "dog", "dog", "猫"]):
        (tmp_path / "pets" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(30 + number, 40, 3)).save(tmp_path / "pets" / label / f"{number}.png")
    return tmp_path / "pets"


def assert_holds_pets(path, pets, order):
    files = [sorted(pets.glob("*/*"))[number] for number in order]
    patches = [
        patch for file in files for _, patch in by_hand(np.asarray(Image.open(file)), (16, 16), (8, 8))
    ]
    with h5py.File(path) as file:
        assert texts(file["paths"]) == list(map(str, files)) and texts(file["classes"]) == [
            "cat",
            "dog",
            "猫",
        ]
        labels = [[0, 1, 1, 2][order[index]] for index in file["path_index"]]
    assert_holds(path, np.stack(patches), labels)


@pytest.mark.parametrize("verb", ["read", "stream"])
def test_from_files(path, pets, verb):
    hdf5.write(getattr(rayimg, verb)(pets, shuffle=1), path, (16, 16), stride=8)
    assert_holds_pets(path, pets, rayimg.scan(pets, shuffle=1)["id"].to_pylist())


def test_a_dataset_is_cut_on_the_cluster(path, pets, local_ray):
    driver, dataset = os.getpid(), rayimg.load(pets, shuffle=1)
    hdf5.write(dataset, path, (16, 16), stride=8, keep=lambda patch: os.getpid() != driver)
    assert_holds_pets(path, pets, rayimg.scan(pets, shuffle=1)["id"].to_pylist())
    before = path.read_bytes()
    with pytest.raises(Error, match=r"holds uint8 patches, but .*\.png gives float32"):
        hdf5.write(
            dataset.map(lambda row: row | {"image": row["image"].astype("f4")}), path, (16, 16), append=True
        )
    assert path.read_bytes() == before


@pytest.mark.parametrize("options", [{"patch": (9, 9)}, {"patch": (4, 4), "keep": lambda patch: False}])
def test_no_patches_replace_no_store(path, options):
    images = table_of([picture(8, 8, 3)])
    hdf5.write(images, path, patch=(4, 4))
    before = path.read_bytes()
    with pytest.raises(Error, match="not replaced"):
        hdf5.write(images, path, overwrite=True, **options)
    assert path.read_bytes() == before
