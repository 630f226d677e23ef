import json

import pytest

import rayimg
from tests.pictures import encode, picture, write

COCO = {
    "images": [{"id": 9, "file_name": "b c.jpg"}, {"id": 4, "file_name": "a.jpg"}],
    "categories": [{"id": 1, "name": "cat"}, {"id": 18, "name": "dog"}],
    "annotations": [
        {"image_id": 9, "category_id": 18, "bbox": [2, 4, 10.5, 20], "iscrowd": 0},
        {"image_id": 4, "category_id": 1, "bbox": [0, 0, 5, 5], "iscrowd": 1},
        {"image_id": 9, "category_id": 1, "bbox": [0, 0, 56, 40]},
    ],
}


@pytest.fixture
def listed(tmp_path):
    write(tmp_path, dict.fromkeys(["a.jpg", "b c.jpg", "scan 1", "img/d.jpg"], encode(picture())))

    def read(name, text, **options):
        (tmp_path / name).write_bytes(text.encode())
        rows = rayimg.read(tmp_path / name, path_is_list=True, **options).to_pydict()
        return rows | {"path": [path.removeprefix(f"{tmp_path}/") for path in rows["path"]]}

    return read


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg 10\nb c.jpg 2\na.jpg -1\n",
        '\ufeffa.jpg\t10 \r\n\r\n"b c.jpg"  02\r\na.jpg -1',
        '{"path": "a.jpg", "label": 10}\n{"path": "b c.jpg", "label": 2}\n{"path": "a.jpg", "label": -1}\n',
        '\ufeff{"path": "a.jpg", "label": 10.0}\r\n\r\n{"label": 2, "path": "b c.jpg"}\r\n{"path": "a.jpg"}',
        '[\n {"path": "a.jpg", "label": 10},\n {"path": "b c.jpg", "label": 2}, {"path": "a.jpg"}]',
    ],
)
def test_whole_number_labels_are_their_own_ids(listed, text):
    rows = listed("train.txt", text)
    assert rows["path"] == ["a.jpg", "b c.jpg", "a.jpg"]
    assert (rows["label"], rows["label_id"]) == (["10", "2", None], [10, 2, None])
    assert listed("train.txt", text, classes=["2", "10"])["label_id"] == [1, 0, None]


def test_lines_that_exist_as_written_are_paths(listed):
    assert listed("list.txt", "scan 1\n")["path"] == ["scan 1"]
    assert listed("list.txt", "img\na.jpg\n")["path"] == ["img/d.jpg", "a.jpg"]
    assert listed("list.txt", "a.jpg 1\na.jpg\n", on_error="record")["path"] == ["a.jpg 1", "a.jpg"]


@pytest.mark.parametrize("column", ["file_name", "FILE_NAME", "URL"])
def test_metadata_files(listed, column):
    as_csv = listed("metadata.csv", f'{column},text\nb c.jpg,"A cat, asleep"\n')
    as_json = listed("metadata.jsonl", json.dumps({column: "b c.jpg", "text": "A cat, asleep"}))
    for rows in (as_csv, as_json):
        assert (rows["path"], rows["text"], rows["width"]) == (["b c.jpg"], ["A cat, asleep"], [56])


def test_a_json_array_of_paths(listed):
    assert listed("a.json", '["b c.jpg", "a.jpg"]')["path"] == ["b c.jpg", "a.jpg"]


def test_json_text_stays_text(listed):
    rows = listed("a.jsonl", '{"path": "a.jpg", "label": "2024-01-02", "at": {"days": ["2024-01-02"]}}')
    assert (rows["label"], rows["at"]) == (["2024-01-02"], [{"days": ["2024-01-02"]}])


@pytest.mark.parametrize("indent", [None, 2])
def test_coco(listed, indent):
    rows = listed("instances.json", json.dumps(COCO, indent=indent))
    assert rows["path"] == ["b c.jpg", "a.jpg"]
    assert rows["boxes"] == [[[2, 4, 12.5, 24], [0, 0, 56, 40]], []]
    assert rows["box_labels"] == [["dog", "cat"], []]
    halved = listed("instances.json", json.dumps(COCO), boxes="boxes", size=(20, 28))
    assert halved["boxes"] == [[[1, 2, 6.25, 12], [0, 0, 28, 20]], []]


def test_coco_paths_start_from_root(listed, tmp_path):
    coco = json.dumps({"images": [{"id": 1, "file_name": "d.jpg"}]})
    assert listed("test.json", coco, root=tmp_path / "img")["path"] == ["img/d.jpg"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"path": "a.jpg"}\n{"path": 3}\n', "record 2"),
        ('{"path": "a.jpg"}\n{"path": "a.j', "record 2"),
        (json.dumps(COCO)[:-9], "not valid JSON"),
        (json.dumps(COCO | {"categories": []}), "category_id is not in"),
        (json.dumps(COCO | {"images": [{"id": 1}]}), "has no 'file_name'"),
        (json.dumps(COCO | {"images": COCO["images"] * 2}), "another image has its id"),
        (json.dumps(COCO).replace("10.5", "-3"), "negative side"),
        (json.dumps(COCO).replace("[2, 4,", "[NaN, 4,"), "finite numbers"),
        (json.dumps(COCO).replace("10.5", "Infinity"), "finite numbers"),
        ("// exported today\n" + json.dumps(COCO, indent=1), "not valid JSON"),
        ("[]", "list is empty"),
        ("\n", "list is empty"),
    ],
)
def test_bad_json_names_the_cause(listed, text, cause):
    with pytest.raises(rayimg.Error, match=f"bad.json.*{cause}"):
        listed("bad.json", text)
