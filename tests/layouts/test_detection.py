"""What YOLO, VOC and COCO have in common."""

import shutil

import numpy as np
import pytest

import rayimg
from rayimg.cli import main
from tests.layouts.making import CLASSES, LAYOUTS, assert_boxes
from tests.pictures import table_of, write


@pytest.fixture(params=LAYOUTS)
def folder(request, tmp_path):
    return write(tmp_path / request.param.split()[-1], LAYOUTS[request.param]())


def assert_is_read(source, **options):
    table = rayimg.scan(source, **options)
    assert_boxes(table)
    assert [split[:3] for split in table["split"].to_pylist()] == ["tra"] * 3 + ["val"]
    assert table["label"].null_count == 4
    chosen = rayimg.read(source, split="Validation", size=(20, 28), **options)
    assert_boxes(chosen, ["val"], scale=0.5)
    assert chosen["id"].to_pylist() == [0]
    assert_boxes(rayimg.read(table, size=(80, 112), **options), scale=2)


def test_a_folder(folder):
    assert_is_read(folder)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_with_a_lone_folder(folder, kind, tmp_path):
    assert_is_read(shutil.make_archive(tmp_path / "packed", kind, tmp_path, folder.name))


def test_a_web_server(folder, http):
    shutil.copytree(folder, http.folder / "my set")
    assert_is_read(f"{http.url}/my%20set/")


def test_a_bucket(folder, s3):
    s3.upload(folder)
    assert_is_read(s3.url, storage_options=s3.options)


@pytest.mark.slow
def test_on_ray(folder, local_ray):
    rows = rayimg.load(folder, size=(20, 28))
    assert_boxes(table_of(rows), scale=0.5)
    assert rayimg.summarize(rows).to_dict()["layout"] == folder.name


def test_a_loader_takes_one_split_and_the_classes_of_all(folder):
    for train in (rayimg.Loader, rayimg.ImageDataset):
        with pytest.raises(rayimg.Error, match=r'must not mix. Pass split="train'):
            train(folder)
    loader = rayimg.Loader(folder, split="val", size=(112, 112), fit="pad")
    (batch,) = loader
    assert loader.classes == CLASSES and batch["box_label_ids"][0].tolist() == [2]
    np.testing.assert_allclose(batch["boxes"][0], [[56, 56, 84, 76]], atol=1e-4)


def test_classes_renumber_the_boxes_then_and_later(folder):
    classes = ["dog", "eel", "ant", "cat"]
    for source in (folder, rayimg.scan(folder)):
        assert rayimg.scan(source, classes=classes)["box_label_ids"].to_pylist() == [[0, 3], [], [2], [0]]
        with pytest.raises(rayimg.Error, match="not in `classes`: 'ant'"):
            rayimg.scan(source, classes=["dog", "cat"], on_error="record")
    assert rayimg.Loader(rayimg.scan(folder, split="val")).classes == CLASSES


def test_a_missing_split_is_an_error_only_if_it_is_read(folder):
    next(folder.rglob("d.jpg")).unlink()
    assert_boxes(rayimg.scan(folder, split="train"), ["train"])
    with pytest.raises(rayimg.Error, match=r"split 'val\d*' has no pictures"):
        rayimg.scan(folder, on_error="skip")
    with pytest.raises(rayimg.Error, match="no split 'test', only train"):
        rayimg.scan(folder, split="test")


def test_the_layout_can_be_named_or_ignored(folder):
    assert rayimg.scan(folder, layout=folder.name, boxes="boxes") == rayimg.scan(folder)
    with pytest.warns(match="Passed over"):
        assert "boxes" not in rayimg.scan(folder, layout="files").column_names
    with pytest.raises(rayimg.Error, match='does not have layout="huggingface"'):
        rayimg.scan(folder, layout="huggingface")


def test_a_summary_and_a_sheet(folder, capsys):
    facts = rayimg.summarize(rayimg.stream(folder)).to_dict()
    assert (facts["layout"], facts["boxes"]) == (folder.name, {"dog": 2, "ant": 1, "cat": 1})
    assert list(facts["splits"].values()) == [3, 1]
    main(["summary", str(folder), "--split", "val"])
    assert f"Layout      {folder.name}" in capsys.readouterr().out
    for rows in (rayimg.scan(folder), rayimg.read(folder)):
        assert "ant<" in rayimg.show(rows)._repr_html_()


@pytest.mark.parametrize("layout", ["yolo", "voc"])
def test_label_files_may_have_upper_case_suffixes(tmp_path, layout):
    files = {
        name[:-3] + name[-3:].upper() if name.endswith(("c.txt", "1.txt", "c.xml")) else name: data
        for name, data in LAYOUTS[layout]().items()
    }
    folder = write(tmp_path / "set", files)
    assert_boxes(rayimg.scan(folder))
    assert_boxes(rayimg.scan(shutil.make_archive(tmp_path / "set", "zip", folder)))
