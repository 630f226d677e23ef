import shutil

import numpy as np
import pyarrow as pa
import pytest

import rayimg
from tests.layouts.making import CLASSES, JPEG, assert_boxes, yolo
from tests.pictures import write

NAMES = f"names: {CLASSES}\n"


def with_labels(tmp_path, text, yaml=NAMES):
    files = {"d.yml": f"val: images\n{yaml}".encode(), "images/a.jpg": JPEG, "labels/a.txt": text.encode()}
    return rayimg.scan(write(tmp_path, files) / "d.yml", on_error="record").to_pylist()[0]


@pytest.mark.parametrize(
    ("text", "yaml"),
    [
        ("\ufeff\r\n1.0\t0.5  0.5 5e-1 .25 \r\n\r\n", NAMES),
        ("1 0.25 0.375 0.75 0.5 0.5 0.625", NAMES),
        ("1 0.5 0.5 0.5 0.25 0.1 0.1 2 0.9 0.9 2", NAMES + "kpt_shape: [2, 3]"),
    ],
)
def test_boxes_polygons_and_keypoints(tmp_path, text, yaml):
    row = with_labels(tmp_path, text, yaml)
    assert (row["boxes"], row["box_labels"]) == ([[14, 15, 42, 25]], ["cat"])


@pytest.mark.parametrize(
    "line",
    [
        "3 .5 .5 .1 .1",
        "-1 .5 .5 .1 .1",
        "0.5 .5 .5 .1 .1",
        "cat .5 .5 .1 .1",
        "0 .5 .5 .1",
        "0 .5 .5 .1 .1 .9",
        "0 28 20 5 5",
        "0 .5 .5 -.1 .1",
        "0 .5 nan .1 .1",
        "0 .1 .1 nan .2 .3 .3",
        "0 0,5 0,5 0,1 0,1",
    ],
)
def test_a_line_that_is_not_understood_makes_its_row_bad(tmp_path, line):
    row = with_labels(tmp_path, f"0 .5 .5 .1 .1\n\n{line}\n")
    assert "a.txt" in row["error"] and "line 3" in row["error"] and row["boxes"] is None


def test_names_stay_as_they_are_written(tmp_path):
    row = with_labels(tmp_path, "0 .5 .5 .1 .1\n4 .5 .5 .1 .1", "names:\n  4: 007\n  0: no\n")
    assert (row["box_labels"], row["box_label_ids"]) == (["no", "007"], [0, 4])


@pytest.mark.parametrize(
    "splits",
    [
        "train: ../images/train\nval: ../images/val",
        "path: ../datasets/gone\ntrain: [images/train]\nvalid: ./images/val/\ntest: null",
        "path: /content/gone\ntrain: lists/own.txt\nval: images\\val",
        "train: moved.txt\nval: images/val",
        "path: .\nTrain: cvat.txt\nValidation: images/val\ndownload: touch ran.txt",
    ],
)
def test_splits_as_tools_write_them(tmp_path, splits):
    stems = ("a 1", "b.rf.2", "c")
    lists = {
        "lists/own.txt": "".join(f"./images/train/{stem}.jpg\r\n" for stem in stems).encode(),
        "moved.txt": "".join(f"D:\\sets\\one\\images\\train\\{stem}.jpg\n" for stem in stems).encode(),
        "cvat.txt": "".join(f"data/images/train/{stem}.jpg\n" for stem in stems).encode(),
    }
    folder = write(tmp_path / "images/set", yolo() | lists | {"data.yaml": f"{splits}\n{NAMES}".encode()})
    assert_boxes(rayimg.scan(folder / "data.yaml"))
    assert not list(tmp_path.rglob("ran.txt"))


def test_labels_beside_their_pictures_below_a_folder_named_images(tmp_path):
    files = {"d.yaml": f"train: t\n{NAMES}".encode(), "t/a.jpg": JPEG, "t/a.txt": b"0 .5 .5 1 1"}
    table = rayimg.scan(write(tmp_path / "images/set", files))
    np.testing.assert_allclose(table["boxes"].to_pylist(), [[[0, 0, 56, 40]]])


def test_the_yaml_file_on_a_server_and_in_an_archive(http, tmp_path):
    write(http.folder, yolo())
    assert_boxes(rayimg.scan(f"{http.url}/data.yaml"))
    packed = shutil.make_archive(tmp_path / "set", "zip", http.folder)
    assert_boxes(rayimg.scan(f"zip://data.yaml::{packed}"))


@pytest.mark.parametrize("end", [b"\r", b"\r\n"])
def test_a_yaml_file_from_another_system_is_found(tmp_path, end):
    text = b"\xef\xbb\xbf" + yolo()["data.yaml"].replace(b"\n", end)
    assert_boxes(rayimg.scan(write(tmp_path, yolo() | {"data.yaml": text})))


def test_other_yaml_files_describe_no_dataset(tmp_path):
    folder = write(tmp_path, {"cat/a.jpg": JPEG, "run.yaml": b"train: {steps: 5}", "odd.yaml": b"\t:["})
    with pytest.warns(match="Passed over 2"):
        assert rayimg.scan(folder)["label"].to_pylist() == ["cat"]
    with pytest.raises(rayimg.Error, match="needs `names`"):
        rayimg.scan(folder / "run.yaml")


def test_boxes_in_fractions_are_not_taken_for_pixels(tmp_path):
    table = pa.table(
        {"path": [str(write(tmp_path, {"a.jpg": JPEG}) / "a.jpg")], "boxes": [[[0.1, 0.2, 0.5, 1]]]}
    )
    with pytest.raises(rayimg.Error, match="fractions"):
        rayimg.read(table, boxes="boxes")


def test_a_sixth_number_is_named_as_the_cause(tmp_path):
    assert "confidence" in with_labels(tmp_path, "0 .5 .5 .1 .1 .9")["error"]


@pytest.mark.parametrize(
    ("images", "labels"), [("Images", "Labels"), ("images", "LABELS"), ("Images", "Images")]
)
def test_folders_may_be_in_any_letter_case(tmp_path, images, labels):
    files = {name.replace("images", images).replace("labels", labels): data for name, data in yolo().items()}
    files["DATA.YAML"] = files.pop("data.yaml").replace(b"images", images.encode())
    assert_boxes(rayimg.scan(write(tmp_path, files)))


def test_a_training_split_whose_labels_lie_elsewhere_does_not_train_in_silence(tmp_path):
    files = {f"{split}/images/a.jpg": JPEG for split in ("train", "test")}
    files["train/annotations/a.txt"] = b"0 0.5 0.5 0.5 0.5"
    files["data.yaml"] = f"train: train/images\ntest: test/images\n{NAMES}".encode()
    folder = write(tmp_path, files)
    with pytest.raises(rayimg.Error, match=r"no label files.*train/labels"):
        rayimg.Loader(folder, split="train")
    with pytest.warns(UserWarning, match="no label files"):
        assert rayimg.scan(folder, split="train")["boxes"].to_pylist() == [[]]
    assert len(rayimg.Loader(folder, split="test")) == 1
    (folder / "train/annotations").rename(folder / "train/labels")
    assert len(next(iter(rayimg.Loader(folder, split="train")))["boxes"][0]) == 1
