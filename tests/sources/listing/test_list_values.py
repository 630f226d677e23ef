"""No row of a list is lost, and no value or label changes."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rayimg
from tests.pictures import sample_files, write

NAMES = ["a.png", "b c.png", "d"]


@pytest.fixture
def listed(tmp_path):
    write(tmp_path, sample_files(NAMES))

    def read(name, text, **options):
        (tmp_path / name).write_text(text)
        table = rayimg.scan(tmp_path / name, path_is_list=True, **options)
        assert table["path"].to_pylist() == [str(tmp_path / one) for one in NAMES]
        return table

    return read


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "captions",
    [
        ['"Blue', "plain", 'a 7"'],
        ['"Blue" by Ann', 'say "hi"', '"x" or "y"'],
        ['"Blue', '"Red', "plain"],
        ["plain", '"Blue', 'a 7"'],
    ],
)
def test_quotes_in_captions_are_text(listed, delimiter, order, captions):
    rows = [("path", "caption"), *zip(NAMES, captions, strict=True)]
    text = "".join(delimiter.join(row[::order]) + "\n" for row in rows)
    assert listed("list.tsv", text)["caption"].to_pylist() == captions


@pytest.mark.parametrize("delimiter", "\t,")
def test_a_quoted_caption_may_have_several_lines(listed, delimiter):
    captions, text = (
        [f"one\ntwo{delimiter} three", f'see also x.png{delimiter} "or"\nnot', "c"],
        io.StringIO(),
    )
    csv.writer(text, delimiter=delimiter).writerows([("path", "caption"), *zip(NAMES, captions, strict=True)])
    assert listed("list.csv", text.getvalue())["caption"].to_pylist() == captions


@pytest.mark.parametrize(
    "text",
    [
        "kind,url\nimage,a.png\npath,b c.png\nimg,d\n",
        "img,kind\na.png,path\nb c.png,path\nd,path\n",
        "image,RGB\npath,kind\na.png,x\nb c.png,y\nd,z\n",
        "path label\na.png 1\nb c.png 2\nd 3\n",
        "path\na.png\npath\nb c.png\nd\n",
    ],
)
def test_the_header_is_told_from_rows_and_titles(listed, text):
    assert len(listed("list.csv", text)) == 3


def test_rows_above_a_word_like_a_header_are_not_dropped(listed):
    with pytest.raises(rayimg.Error, match="no column is named"):
        listed("list.csv", "a.png,road\nb c.png,path\nd,road\n")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2**64 - 1, 1, None], [2**64 - 1, 1, None]),
        ([-(2**60) - 1, float("nan"), 2.0], [-(2**60) - 1, None, 2]),
        ([2**70 + 1, -1, None], [str(2**70 + 1), "-1", None]),
        ([2**53 + 1, 0.5, None], [str(2**53 + 1), "0.5", None]),
        ([1e300, 0.5, None], [1e300, 0.5, None]),
    ],
)
def test_large_integers_in_json_are_exact_at_any_depth(listed, values, expected):
    records = [{"path": name, "n": n, "deep": {"ids": [n]}} for name, n in zip(NAMES, values, strict=True)]
    for text in (json.dumps(records), "\n".join(map(json.dumps, records))):
        table = listed("list.json", text)
        assert table["n"].to_pylist() == expected
        assert table["deep"].to_pylist() == [{"ids": [n]} for n in expected]


@pytest.mark.parametrize("large", [2**53 + 1, 2**63 + 1])
def test_large_integers_are_exact_through_pandas_and_in_batches(tmp_path, large):
    paths = [str(write(tmp_path, sample_files(NAMES)) / name) for name in NAMES]
    frame = pd.DataFrame({"path": paths, "n": pd.Series([large, None, 3], dtype=object), "few": [1, 2, 3]})
    again = rayimg.scan(frame).to_pandas()
    assert int(again["n"][0]) == large and again["few"].dtype == np.int64
    (batch,) = rayimg.Loader(again, columns=["n"])
    assert batch["n"] == [large, None, 3]


def test_a_hash_beside_a_bad_row_is_exact_in_pandas(tmp_path):
    table = rayimg.scan(
        write(tmp_path, sample_files(["a.png"]) | {"b.png": b""}), hashes="phash", on_error="record"
    )
    assert int(table.to_pandas()["phash"][0]) == table["phash"][0].as_py()


@pytest.mark.parametrize(
    ("cells", "labels", "ids"),
    [
        (["10", "2", "-1"], ["10", "2", None], [10, 2, None]),
        (["10.0", "2.0", ""], ["10", "2", None], [10, 2, None]),
        (["1.000e+01", "2", "NA"], ["10", "2", None], [10, 2, None]),
        (["007", "10", "2"], ["007", "10", "2"], [0, 1, 2]),
    ],
)
def test_whole_labels_in_a_csv_are_their_own_ids(listed, cells, labels, ids):
    table = listed("list.csv", "path,label\n" + "\n".join(map(",".join, zip(NAMES, cells, strict=True))))
    assert (table["label"].to_pylist(), table["label_id"].to_pylist()) == (labels, ids)


def test_boxes_in_a_frame_may_be_arrays(tmp_path):
    boxes = [np.array([[0, 0, 28, 20]]), np.empty((0, 4), np.float32), None]
    frame = pd.DataFrame({"path": NAMES, "found": pd.Series(boxes, dtype=object)})
    table = rayimg.read(frame, root=write(tmp_path, sample_files(NAMES)), boxes="found", size=(10, 14))
    assert table["found"].to_pylist() == [[[0, 0, 7, 5]], [], None]
    assert rayimg.read(table.to_pandas(), size=(20, 28))["found"][0].as_py() == [[0, 0, 14, 10]]


def test_ctrl_c_in_a_stream_that_is_the_source_stays_one():
    def batches():
        yield pa.record_batch({"path": ["a.png"]})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rayimg.scan(pa.RecordBatchReader.from_batches(pa.schema({"path": pa.string()}), batches()))
