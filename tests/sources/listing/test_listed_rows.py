"""Each line of a list gives a row, with the labels and marks that its table has."""

import io
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import rayimg


@pytest.fixture
def picture(tmp_path):
    Image.new("RGB", (20, 12)).save(tmp_path / "a.png")
    return str(tmp_path / "a.png")


def test_a_listed_folder_with_no_images_is_a_bad_row(picture, tmp_path):
    (tmp_path / "empty").mkdir()
    rows = rayimg.read(pa.table({"path": [picture, str(tmp_path / "empty")]}), on_error="record")
    assert rows["path"].to_pylist() == [picture, str(tmp_path / "empty")]
    assert "holds no images" in rows["error"][1].as_py()


def test_an_empty_label_is_none(picture):
    rows = rayimg.scan(pa.table({"path": [picture] * 3, "label": ["10", "", "2"]}))
    assert rows["label_id"].to_pylist() == [10, None, 2]


def test_classes_name_whole_number_labels(picture):
    table = pa.table({"path": [picture] * 3, "label": [0, 2, None]})
    rows = rayimg.scan(table, classes=["c", "d", "e"])
    assert (rows["label"].to_pylist(), rows["label_id"].to_pylist()) == (["c", "e", None], [0, 2, None])
    with pytest.raises(rayimg.Error, match="not in `classes`"):
        rayimg.scan(table, classes=["c", "d"])


def test_an_unknown_label_shows_no_signature(picture):
    with pytest.raises(rayimg.Error, match="not in `classes`") as caught:
        rayimg.scan(
            pa.table({"path": [picture], "label": ["https://a/b?X-Amz-Signature=hush"]}), classes=["a"]
        )
    assert "hush" not in str(caught.value)


def scanned(picture, **options):
    return rayimg.scan(pa.table({"path": [picture], "bb": [[[4, 4, 12, 8]]]}), boxes="bb", **options)


@pytest.mark.parametrize("path_is_list", [False, True])
def test_marks_come_back_from_a_file_that_pandas_wrote(picture, tmp_path, path_is_list):
    scanned(picture, size=(6, 10)).to_pandas().to_parquet(tmp_path / "a.parquet")
    rows = rayimg.read(tmp_path / "a.parquet", path_is_list=path_is_list, boxes="bb", size=(6, 10))
    assert rows["bb"].to_pylist() == [[[2, 2, 6, 4]]]


def test_files_that_are_measured_in_different_pixels_are_refused(picture, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    pq.write_table(scanned(picture, size=(6, 10)), folder / "a.parquet")
    pq.write_table(scanned(picture, size=(6, 10)), folder / "b.parquet")
    assert rayimg.read(folder)["bb"].to_pylist() == [[[4, 4, 12, 8]]] * 2
    pq.write_table(scanned(picture), folder / "b.parquet")
    with pytest.raises(rayimg.Error, match="different pixels"):
        rayimg.read(folder)


def test_a_scene_of_a_repeated_member_has_its_own_sidecar(tmp_path):
    Image.new("L", (8, 8)).save(
        tiff := io.BytesIO(), "TIFF", save_all=True, append_images=[Image.new("L", (5, 6))]
    )
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name, data in [
            ("a.tif", tiff.getvalue()),
            ("a.txt", b"one"),
            ("a.tif", tiff.getvalue()),
            ("a.txt", b"two"),
        ]:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    rows = rayimg.read(f"tar://a.tif::{tmp_path}/a.tar#2#scene=1", sidecars=["txt"])
    assert rows["txt"].to_pylist() == ["two"]
