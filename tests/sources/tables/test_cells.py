"""Pictures in a column of a table that is in memory, or of a Ray Dataset."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import rayimg
from tests.pictures import assert_holds, by_pillow, encode, picture, sample_files, table_of, write

FILES = sample_files()
DATA = list(FILES.values())


def pixels(table, column="image"):
    return [None if one is None else one.tolist() for one in rayimg.arrays(table[column])]


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary_view()])
def test_bytes_are_decoded_and_the_other_columns_carried(kind):
    table = rayimg.read(
        pa.table({"bytes": pa.array(DATA, kind), "caption": list("abcd"), "depth": list("wxyz")})
    )
    assert_holds(table, DATA)
    assert table["path"].null_count == 4 and table["id"].to_pylist() == [0, 1, 2, 3]
    assert table["caption"].to_pylist() == list("abcd") and table["source_depth"].to_pylist() == list("wxyz")
    assert "bytes" not in table.column_names


def test_frames_and_chunked_slices():
    import pandas
    import polars

    chunked = pa.table({"img": pa.chunked_array([DATA[:1], [], DATA[1:]])}).slice(1)
    assert_holds(rayimg.read(chunked), DATA[1:])
    for frame in (
        pandas.DataFrame({"photo": DATA, "n": range(4)}),
        polars.DataFrame({"photo": DATA, "n": range(4)}),
    ):
        table = rayimg.read(frame, column="photo", shuffle=3)
        assert_holds(table, [DATA[n] for n in table["n"].to_pylist()])


def test_a_column_of_paths_under_another_name(tmp_path):
    write(tmp_path, FILES)
    table = rayimg.read(pa.table({"file_name": list(FILES)}), root=tmp_path)
    assert_holds(table, DATA)
    assert table["label"].to_pylist() == ["cats", "cats", "dogs", "young"]
    other = rayimg.read(pa.table({"path": list("abcd"), "left": list(FILES)}), root=tmp_path, column="left")
    assert other["path"] == table["path"] and other["source_path"].to_pylist() == list("abcd")


def test_null_bytes_fall_back_to_their_path(tmp_path):
    write(tmp_path, FILES)
    cells = [{"bytes": DATA[0], "path": "a.jpg"}, {"bytes": None, "path": "cats/2.png"}, {"bytes": DATA[2]}]
    table = rayimg.read(pa.table({"image": cells}), root=tmp_path)
    assert_holds(table, DATA[:3])
    assert table["path"].to_pylist() == ["a.jpg", str(tmp_path / "cats/2.png"), None]


def test_null_and_corrupt_cells_are_bad_rows():
    source = pa.table({"image": [DATA[0], None, b"no picture", DATA[0][:300], b"", DATA[1]]})
    errors = rayimg.read(source, on_error="record")["error"].to_pylist()
    assert [error is not None for error in errors] == [False, True, True, True, True, False]
    with pytest.raises(rayimg.Error, match="The table, row 1: its cell is null"):
        rayimg.read(source)


def test_a_table_with_no_pictures_lists_its_columns():
    with pytest.raises(rayimg.Error, match=r"only photo, n\. .*`column`"):
        rayimg.read(pa.table({"photo": DATA, "n": range(4)}))
    with pytest.raises(rayimg.Error, match="'n' holds int64"):
        rayimg.read(pa.table({"photo": DATA, "n": range(4)}), column="n")


def test_whole_labels_are_their_own_ids(tmp_path):
    labels = [10, 2, -1, 2]
    table = rayimg.scan(pa.table({"image": DATA, "label": labels}))
    assert table["label"].to_pylist() == ["10", "2", None, "2"]
    assert table["label_id"].to_pylist() == [10, 2, None, 2]
    ranked = rayimg.scan(pa.table({"image": DATA, "label": labels, "label_id": [5] * 4}), classes=["2", "10"])
    assert ranked["label_id"].to_pylist() == [1, 0, None, 0]
    paths = rayimg.scan(pa.table({"path": list(FILES), "label": labels}), root=write(tmp_path, FILES))
    assert paths["label_id"].to_pylist() == [10, 2, None, 2]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": (16, 24), "mode": "L", "hashes": "phash"},
        {"size": (16, 16), "fit": rayimg.RandomCrop(seed=1)},
        {"tiles": rayimg.Tiles((16, 16))},
    ],
)
def test_decoded_pixels_give_what_their_files_give(tmp_path, options):
    folder = write(tmp_path, {f"{n}.png": encode(picture(30 + n, 50, n), "PNG") for n in range(5)})
    expected, table = (
        rayimg.read(folder, **options),
        rayimg.read(rayimg.read(folder), column="image", **options),
    )
    assert table.drop_columns(["format", "file_bytes"]) == expected.drop_columns(["format", "file_bytes"])


def test_a_transform_cannot_change_the_source():
    source = rayimg.read(pa.table({"image": DATA}))
    before = pixels(source)
    rayimg.read(source, column="image", transform=lambda image: np.subtract(image, 1, out=image))
    assert pixels(source) == before


def test_tensors_of_arrow():
    stack = np.stack([picture(seed=seed) for seed in range(3)])
    for array in (stack, stack[..., 0].astype(np.float32)):
        table = rayimg.read(pa.table({"image": pa.FixedShapeTensorArray.from_numpy_ndarray(array)}))
        np.testing.assert_array_equal(rayimg.arrays(table["image"]), list(map(np.atleast_3d, array)))
    with pytest.raises(rayimg.Error, match="decoded pixels, so it has no bytes"):
        rayimg.read(table, column="image", hashes="sha256")


def test_masks_in_a_column_of_bytes_or_pixels():
    masks = [(picture(seed=seed)[..., :1] // 64) for seed in range(4)]
    source = pa.table({"image": DATA, "annotation": [encode(mask[..., 0], "PNG") for mask in masks]})
    table = rayimg.read(source, masks="annotation", shuffle=1)
    assert "annotation" not in table.column_names
    assert pixels(table, "mask") == [masks[n].tolist() for n in table["id"].to_pylist()]
    again = rayimg.read(table, column="image", masks="mask")
    assert pixels(again, "mask") == pixels(table, "mask") and pixels(again) == pixels(table)


def test_a_bulky_column_follows_its_rows():
    blobs = [bytes([n]) * 5000 for n in range(4)]
    source = pa.table({"blob": blobs, "image": DATA, "n": range(4)})
    table = rayimg.read(source, shuffle=2, tiles=rayimg.Tiles((20, 28)))
    assert table.column_names[-2:] == ["blob", "n"] and len(table) == 16
    assert table["blob"].to_pylist() == [blobs[n] for n in table["n"].to_pylist()]


def test_a_hugging_face_dataset_keeps_its_order_and_classes():
    datasets = pytest.importorskip("datasets")
    images = [picture(seed=seed) for seed in range(6)]
    features = datasets.Features(
        image=datasets.Image(), label=datasets.ClassLabel(names=["z", "unused", "a"])
    )
    cells = {"image": list(map(Image.fromarray, images)), "label": [0, 2, 0, 2, 2, 0]}
    source = datasets.Dataset.from_dict(cells, features).shuffle(seed=1).select(range(5))
    table = rayimg.read(source)
    assert pixels(table) == [np.asarray(row["image"]).tolist() for row in source]
    assert table["label_id"].to_pylist() == list(source["label"])
    assert table["label"].to_pylist() == features["label"].int2str(source["label"])
    assert rayimg.Loader(source).classes == rayimg.ImageDataset(source).classes == ["z", "unused", "a"]
    with pytest.raises(rayimg.Error, match=r"dataset\['train'\]"):
        rayimg.read(datasets.DatasetDict(train=source))


def test_an_image_dataset_of_bytes_pickles():
    data = pickle.loads(pickle.dumps(rayimg.ImageDataset(pa.table({"image": DATA}), shuffle=0)))
    expected = rayimg.arrays(rayimg.read(pa.table({"image": DATA}), shuffle=0)["image"])
    assert [np.moveaxis(data[n][0], 0, -1).tolist() for n in range(4)] == [one.tolist() for one in expected]


def test_load_sends_each_worker_its_cells(local_ray):
    source = pa.table({"image": DATA * 60, "blob": [bytes([n]) * 3000 for n in range(240)]})
    assert table_of(rayimg.load(source, shuffle=1)) == rayimg.read(source, shuffle=1)


@pytest.mark.parametrize("actors", [None, 1])
def test_a_ray_dataset_is_a_lazy_source(local_ray, actors):
    blocks = [pa.table({"bytes": DATA[n : n + 2], "label": ["cat", "7"], "n": [n, n + 1]}) for n in (0, 2)]
    table = table_of(rayimg.load(local_ray.data.from_arrow(blocks), actors=actors))
    assert_holds(table, DATA)
    assert table["id"].null_count == 4 and table["n"].to_pylist() == [0, 1, 2, 3]
    assert table["label_id"].to_pylist() == [None, 7, None, 7]


def test_a_ray_dataset_takes_the_options_that_need_no_other_rows(local_ray, tmp_path, monkeypatch):
    paths = [str(write(tmp_path, FILES) / name) for name in FILES]
    whole = pa.table({"path": paths, "id": [7, 3, 9, 1]})
    source = local_ray.data.from_arrow([whole.slice(0, 1), whole.slice(1)])
    crop = {"size": (8, 8), "fit": rayimg.RandomCrop(seed=4)}
    options = {"classes": ["young", "dogs", "cats"], "exclude": paths[:1], **crop}
    assert table_of(rayimg.load(source, **options)) == rayimg.read(whole, **options)
    monkeypatch.chdir(tmp_path)
    relative = table_of(rayimg.load(local_ray.data.from_items([{"path": name} for name in FILES])))
    assert relative["path"].to_pylist() == paths and relative["label_id"].null_count == 4
    for refused, cause in [
        ({"shuffle": 0}, "random_shuffle"),
        ({"series": True}, "`series`"),
        (crop, "'id'"),
    ]:
        with pytest.raises(rayimg.Error, match=cause):
            rayimg.load(local_ray.data.from_arrow(whole.select(["path"])), **refused)
    with pytest.raises(rayimg.Error, match=r"rayimg\.load"):
        rayimg.read(source)


def test_rays_own_pixels_are_a_source(local_ray, tmp_path):
    source = local_ray.data.read_images(str(write(tmp_path, {"a.png": DATA[1]})))
    assert pixels(table_of(rayimg.load(source))) == [by_pillow(DATA[1]).tolist()]


def test_the_path_of_a_cell_holds_no_password():
    cells = [{"bytes": DATA[0], "path": "https://ann:secret@127.0.0.1/a.jpg"}]
    assert rayimg.scan(pa.table({"image": cells}))["path"].to_pylist() == ["https://127.0.0.1/a.jpg"]
