"""Folders of splits, metadata files, Hugging Face's folders, and what gives no rows."""

import shutil

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rayimg
from tests.layouts.making import JPEG
from tests.pictures import write

SPLITS = dict.fromkeys(["Train/cat/a.jpg", "Train/dog/b.jpg", "test/d.jpg", "valid2017/dog/c.jpg"], JPEG)


def rows(source, *names, **options):
    return [tuple(row.values()) for row in rayimg.scan(source, **options).select(names).to_pylist()]


def test_classes_lie_below_the_splits(tmp_path, http, s3):
    folder = write(http.folder, SPLITS)
    s3.upload(folder)
    sources = {folder: None, shutil.make_archive(tmp_path / "a", "zip", folder): None, http.url + "/": None}
    for source, options in (sources | {s3.url: s3.options}).items():
        assert rows(source, "split", "label_id", storage_options=options) == [
            ("Train", 0),
            ("Train", 1),
            ("test", None),
            ("valid2017", 1),
        ]
        assert rows(source, "id", "label_id", split="dev", storage_options=options) == [(0, 1)]
    assert rows(folder, "label", label_levels=1, split="test") == [("test",)]
    assert rayimg.ImageDataset(folder, split=["val", "train"]).targets == [0, 1, 1]
    assert len(rayimg.ImageDataset(folder / "{Train,valid2017}")) == 3
    assert rows(rayimg.scan(folder), "label", split="val") == [("dog",)]
    with pytest.raises(rayimg.Error, match="must not mix"):
        rayimg.Loader(folder)


def test_a_plain_folder_is_listed_once(http):
    write(http.folder, {"cat/a.jpg": JPEG, "test/b.jpg": JPEG})
    assert rows(http.url + "/", "label") == [("cat",), ("test",)]
    auto = len(http.requests)
    rayimg.scan(http.url + "/", layout="files")
    assert len(http.requests) == 2 * auto
    with pytest.raises(rayimg.Error, match="has no splits"):
        rayimg.scan(http.folder, split="test")


def test_metadata_in_each_split(tmp_path):
    metadata = {
        "Train/metadata.csv": b"\xef\xbb\xbffile_name,label,text\r\ndog/b.jpg,tame,one\r\n",
        "valid2017/metadata.jsonl": b'{"file_name": "./dog/c.jpg", "label": "wild"}\n',
    }
    folder = write(tmp_path / "set", SPLITS | metadata)
    for source in (folder, shutil.make_archive(tmp_path / "a", "tar", tmp_path, "set")):
        assert rows(source, "split", "label_id", "text") == [
            ("Train", 0, "one"),
            ("test", None, None),
            ("valid2017", 1, None),
        ]
        assert rows(source, "id", "label_id", split="val") == [(0, 1)]


def test_metadata_at_the_top(tmp_path):
    folder = write(tmp_path, SPLITS | {"metadata.csv": b"file_name,n\ntest/d,1\nTrain/cat/a.jpg,2\n"})
    assert rows(folder, "split", "label", "n") == [("test", None, 1), ("Train", None, 2)]
    assert rows(folder / "metadata.csv", "n") == [(1,), (2,)]


def parquet(path, labels, column="image"):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(
        pa.table({"url": ["x"] * len(labels), column: [JPEG] * len(labels), "label": labels}), path
    )


@pytest.mark.parametrize("name", ["data/{}-00000-of-00001", "{}/0000", "default/{}/0000", "{}"])
def test_a_hub_repository(tmp_path, http, name):
    parquet(tmp_path / f"{name.format('train')}.parquet", ["cat", "dog"], "jpg")
    parquet(tmp_path / f"{name.format('validation')}.parquet", ["dog"], "jpg")
    write(tmp_path, {"README.md": b"", "assets/teaser.jpg": JPEG})
    for source in (tmp_path, shutil.make_archive(tmp_path, "tar", tmp_path), http.url + "/"):
        shutil.copytree(tmp_path, http.folder, dirs_exist_ok=True)
        assert rows(source, "split", "label_id") == [("train", 0), ("train", 1), ("validation", 1)]
        assert rows(source, "id", "label_id", split="val") == [(0, 1)]


def test_several_configurations_are_refused(tmp_path):
    for name in ("small", "large"):
        parquet(tmp_path / name / "train-0.parquet", [1])
    with pytest.raises(rayimg.Error, match="folders large, small"):
        rayimg.scan(tmp_path)


def test_a_saved_dataset_dict_with_its_own_names(tmp_path):
    features = datasets.Features(url=datasets.Value("string"), photo=datasets.Image())
    part = datasets.Dataset.from_dict({"url": ["x"], "photo": [JPEG]}, features)
    datasets.DatasetDict(train=part, holdout=part).save_to_disk(tmp_path)
    for source in (tmp_path, shutil.make_archive(tmp_path, "zip", tmp_path)):
        assert rows(source, "split", "width") == [("train", 56), ("holdout", 56)]
    assert rows(tmp_path / "dataset_dict.json", "split", split="holdout") == [("holdout",)]


def test_a_table_of_notes_does_not_hide_the_pictures(tmp_path):
    write(tmp_path, SPLITS)
    pq.write_table(pa.table({"path": ["cat/a.jpg"]}), tmp_path / "Train/notes.parquet")
    with pytest.warns(match="Passed over 1"):
        assert len(rayimg.scan(tmp_path)) == 4


def test_listed_names_with_no_suffix(http):
    files = dict.fromkeys(["1.2.jpg", "b.jpg", "b.png", "c", "c.jpg"], JPEG)
    write(http.folder, files | {"list.csv": b"path,n\n1.2,0\nb,0\nc,0\n"})
    for top in (http.folder, http.url):
        first, second, third = rows(f"{top}/list.csv", "path", "error", on_error="record")
        assert (first, third) == ((f"{top}/1.2.jpg", None), (f"{top}/c", None))
        assert "b.jpg and b.png" in second[1]


def test_companions_give_no_rows(tmp_path):
    names = ["a.tif", "a.tif.ovr", "a.tif.msk", "@eaDir/a.tif/thumb.jpg"]
    folder = write(tmp_path / "maps", dict.fromkeys(names, JPEG))
    for source in (folder, shutil.make_archive(tmp_path / "a", "zip", folder)):
        assert len(rayimg.scan(source)) == 1


@pytest.mark.parametrize(
    ("mark", "name"), [(".zgroup", "Zarr"), ("zarr.json", "Zarr"), ("_delta_log/0.json", "Delta")]
)
def test_stores_are_refused_by_name(http, mark, name):
    write(http.folder, {"a.jpg": JPEG, f"store/{mark}": b"{}", "store/0/0": JPEG})
    for top in (http.folder, http.url):
        with pytest.raises(rayimg.Error, match=name):
            rayimg.scan(f"{top}/store/", on_error="skip")
        sound, bad = rayimg.scan(f"{top}/", on_error="record")["error"].to_pylist()
        assert sound is None and name in bad
