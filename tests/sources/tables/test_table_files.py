"""Parquet and Arrow files of pictures, as `datasets` and pyarrow write them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import rayimg
from rayimg.sources.tables import files as table_files
from rayimg.sources.tables import rows
from rayimg.sources.tables import rows as row_order
from tests.pictures import assert_holds, encode, picture, table_of, write
from tests.sources.tables.test_cells import pixels

DATA = [encode(picture(seed=seed)) for seed in range(40)]
CLASSES = ["zebra", "unused", "ant"]


@pytest.fixture(scope="module")
def hugging_face():
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(
        image=datasets.Image(), annotation=datasets.Image(), label=datasets.ClassLabel(names=CLASSES)
    )
    cells = {
        "image": [{"bytes": data, "path": f"{n}.jpg"} for n, data in enumerate(DATA)],
        "annotation": [Image.fromarray(np.full((40, 56), n, np.uint8)) for n in range(40)],
        "label": [2 * (n % 2) for n in range(40)],
    }
    return datasets.Dataset.from_dict(cells, features)


@pytest.fixture
def shards(hugging_face, tmp_path):
    folder = write(tmp_path / "pets", {"README.md": b"# Pets", "data/_SUCCESS": b"", "notes": b"text"})
    for n in range(2):
        hugging_face.shard(2, n).to_parquet(folder / f"data/train-{n}.parquet", batch_size=6)
    return folder


def plain(path, count=40, **settings):
    table = pa.table({"image": (DATA * 10)[:count], "n": range(count)})
    pq.write_table(table, path, **({"row_group_size": 8} | settings))
    return path


def test_a_folder_glob_braces_and_list_give_the_same_rows(shards, hugging_face):
    table = rayimg.read(shards)
    assert_holds(table, DATA)
    assert table["path"][21].as_py() == f"{shards}/data/train-1.parquet#1"
    assert table["id"].to_pylist() == list(range(40))
    assert table["label"].to_pylist()[:2] == ["zebra", "ant"] and table["label_id"].to_pylist()[:2] == [0, 2]
    assert table["annotation"].to_pylist() == hugging_face.data["annotation"].to_pylist()
    names = (
        shards / "data/*.parquet",
        shards / "data/train-{0..1}.parquet",
        sorted(shards.glob("data/train*")),
    )
    assert set(table["split"].to_pylist()) == {"train"}
    assert all(rayimg.read(source) == table.drop_columns("split") for source in names)
    assert rayimg.stream(shards, 7).read_all() == table
    assert rayimg.scan(shards) == table.drop_columns("image")


def test_a_rows_path_is_a_source(shards):
    table = rayimg.read(shards, masks="annotation")
    assert [mask[0][0] for mask in pixels(table, "mask")] == [[n] for n in range(40)]
    one = rayimg.read(table["path"][23].as_py())
    assert_holds(one, DATA[23:24])
    assert one["label"].to_pylist() == ["ant"]
    chosen = rayimg.scan(shards, masks="annotation").take([30, 2, 2, 17])
    assert rayimg.read(chosen, masks="annotation") == table.take([30, 2, 2, 17])
    with pytest.raises(rayimg.Error, match="#20: it has only 20 rows"):
        rayimg.read(f"{shards}/data/train-0.parquet#20")


def test_rows_and_files_mix_in_their_order(tmp_path):
    write(tmp_path, {"a.jpg": DATA[9], "b.jpg": DATA[8]})
    pq.write_table(pa.table({"note": ["no pictures"]}), tmp_path / "notes.parquet")
    plain(tmp_path / "p.parquet", 2)
    named = ["a.jpg", "p.parquet#1", "notes.parquet", "p.parquet", "b.jpg"]
    with pytest.warns(UserWarning, match="Skipped.*notes.parquet: it has no column"):
        table = rayimg.read(named, root=tmp_path, on_error="skip")
    assert_holds(table, [DATA[n] for n in (9, 1, 0, 1, 8)])
    assert table["n"].to_pylist() == [None, 1, 0, 1, None]


@pytest.mark.parametrize("name", ["a.jpg", "IM0001"])
def test_a_folder_with_images_passes_over_its_tables(tmp_path, name):
    plain(write(tmp_path, {name: DATA[5]}) / "result.parquet")
    with pytest.warns(UserWarning, match="Passed over 1 file"):
        assert_holds(rayimg.read(tmp_path), DATA[5:6])


def test_embedded_pictures_win_over_paths_and_null_bytes_fall_back(tmp_path):
    write(tmp_path, {"set/loose.bin": DATA[7]})
    cells = [{"bytes": DATA[0], "path": None}, {"bytes": None, "path": "loose.bin"}]
    pq.write_table(pa.table({"path": ["x.jpg", "y.jpg"], "img": cells}), tmp_path / "set/a.parquet")
    table = rayimg.read(tmp_path / "set/a.parquet")
    assert_holds(table, [DATA[0], DATA[7]])
    assert table["source_path"].to_pylist() == ["x.jpg", "y.jpg"]


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_files_of_bytes_and_of_pixels(tmp_path, new, compression):
    expected = rayimg.read(pa.table({"image": DATA, "n": range(40)}))
    for number, table in enumerate([pa.table({"image": DATA, "n": range(40)}), expected]):
        path = tmp_path / f"{number}.arrow"
        with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
            writer.write_table(table, 7)
        found = rayimg.read(path, shuffle=5)
        assert found["image"] == expected["image"].take(found["n"])


def test_a_saved_hugging_face_dataset(hugging_face, tmp_path):
    hugging_face.save_to_disk(tmp_path, num_shards=3)
    assert_holds(rayimg.read(tmp_path), DATA)


def test_training_from_shards(shards):
    options = {"size": (8, 8), "shuffle": 0, "masks": "annotation", "columns": ["id"]}
    loader = rayimg.Loader(shards, 16, **options)
    assert loader.classes == CLASSES and len(loader) == 3
    epochs = [
        [(n, mask[0, 0]) for b in loader for n, mask in zip(b["id"], b["mask"], strict=True)] for _ in "ab"
    ]
    assert epochs[0] != epochs[1] and sorted(epochs[0]) == sorted(epochs[1]) == [(n, n) for n in range(40)]
    data = rayimg.ImageDataset(shards)
    assert data.classes == CLASSES and data[33][1] == 2
    assert np.moveaxis(data[33][0], 0, -1).tolist() == pixels(rayimg.read(shards))[33]


@pytest.mark.parametrize("window_bytes", [1 << 27, 40_000])
def test_shuffle_reads_each_group_once(tmp_path, monkeypatch, window_bytes):
    groups, batches = [], table_files.Parquet.batches
    monkeypatch.setattr(
        table_files.Parquet, "batches", lambda *given: groups.append(given[2]) or batches(*given)
    )
    for module in (row_order, rows):
        monkeypatch.setattr(module, "WINDOW_BYTES", window_bytes)
    table = rayimg.read(plain(tmp_path / "a.parquet", 400, use_dictionary=False), shuffle=1)
    order = table["n"].to_pylist()
    assert sorted(order) == list(range(400)) and sorted(groups) == list(range(50))
    assert abs(np.corrcoef(order, range(400))[0, 1]) < 0.4
    assert_holds(table, [DATA[n % 40] for n in order])


def test_only_the_columns_that_are_needed_are_fetched(http):
    junk = [np.random.default_rng(n).bytes(100_000) for n in range(40)]
    table = pa.table({"blob": junk, "image": DATA, "essay": [one.hex() for one in junk]})
    pq.write_table(table, http.folder / "a.parquet", row_group_size=8)
    assert sum(len(batch["image"]) for batch in rayimg.Loader(f"{http.url}/a.parquet")) == 40
    assert http.bytes_sent < 500_000
    assert rayimg.read(f"{http.url}/a.parquet").select(["blob", "essay"]) == table.select(["blob", "essay"])


def test_shards_in_a_bucket(shards, s3):
    s3.upload(shards)
    table = rayimg.read(s3.url, storage_options=s3.options)
    assert_holds(table, DATA)
    assert_holds(rayimg.read(table["path"][22].as_py(), storage_options=s3.options), DATA[22:23])


def test_damage_costs_only_its_own_rows(tmp_path):
    whole = plain(tmp_path / "a.parquet").read_bytes()
    write(tmp_path, {"b.parquet": whole[: len(whole) // 2]})
    pq.write_table(pa.table({"image": [None, b"junk", DATA[3]], "n": range(3)}), tmp_path / "c.parquet")
    table = rayimg.read(tmp_path, on_error="record")
    bad = table.filter(table["error"].is_valid())
    assert [path.rpartition("/")[2] for path in bad["path"].to_pylist()] == [
        "b.parquet",
        "c.parquet#0",
        "c.parquet#1",
    ]
    assert "cut short" in bad["error"][0].as_py()
    assert_holds(table.filter(table["error"].is_null()), [*DATA, DATA[3]])
    with pytest.raises(rayimg.Error, match=r"c\.parquet#0: its cell is null"):
        rayimg.read(tmp_path / "c.parquet")


def test_a_file_that_is_replaced_after_listing_gives_bad_rows(tmp_path):
    reader = rayimg.stream(plain(tmp_path / "a.parquet"), on_error="record")
    pq.write_table(pa.table({"image": DATA[::-1], "n": range(40)}), tmp_path / "a.parquet", row_group_size=8)
    assert all("changed" in error for error in reader.read_all()["error"].to_pylist())


def test_a_file_with_no_pictures_lists_its_columns(tmp_path):
    pq.write_table(pa.table({"photo": DATA, "n": range(40)}), tmp_path / "a.parquet")
    with pytest.raises(rayimg.Error, match=r"a\.parquet: .*only photo, n\. .*`column`"):
        rayimg.read(tmp_path)
    table = rayimg.scan(tmp_path, column="photo")
    assert_holds(rayimg.read(table.slice(3), column="photo"), DATA[3:])


@pytest.mark.parametrize("pack", ["parquet", "tar"])
def test_packs_come_back_with_their_classes_and_resume(shards, tmp_path, pack):
    datasets = pytest.importorskip("datasets")
    rayimg.save(rayimg.stream(shards, pixels="encoded"), tmp_path / "out", pack=pack, pack_rows=15)
    assert_holds(rayimg.read(tmp_path / "out", sidecars=["cls", "json"] if pack == "tar" else None), DATA)
    if pack == "parquet":
        assert len(rayimg.read(shards, exclude=tmp_path / "out")) == 0
        theirs = datasets.Dataset.from_parquet(str(tmp_path / "out/*.parquet"), cache_dir=tmp_path / "cache")
        assert theirs.features["label_id"].names == rayimg.Loader(tmp_path / "out").classes == CLASSES


def test_load_gives_the_same_rows_and_its_driver_reads_no_picture(shards, local_ray, monkeypatch):
    expected = rayimg.read(shards, shuffle=1)
    monkeypatch.setattr(table_files.Parquet, "batches", None)
    assert table_of(rayimg.load(shards, shuffle=1)) == expected
    assert table_of(rayimg.load(shards, shuffle=1, read_on="driver")) == expected
    table = table_of(
        rayimg.load(local_ray.data.read_parquet(str(shards / "data"), file_extensions=["parquet"]))
    )
    assert sorted(pixels(table)) == sorted(pixels(expected)) and set(table["label_id"].to_pylist()) == {0, 2}


@pytest.mark.parametrize("size", [(3, 2), (3, 8), (3, 16), (1, 4), (2, 3), (4, 4)])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_tiny_resized_result_keeps_its_axes(tmp_path, size, mode):
    table = rayimg.read(write(tmp_path / "in", {"a.jpg": encode(picture(40, 56))}), size=size, mode=mode)
    pq.write_table(table, tmp_path / "tiny.parquet")
    assert rayimg.read(tmp_path / "tiny.parquet", column="image")["image"] == table["image"]
