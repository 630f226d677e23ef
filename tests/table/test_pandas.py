"""The image column in pandas, with pictures of real and unlike shapes."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import rayimg
from rayimg.results.rows import record_batches
from rayimg.table.image import IMAGE, image_column

A, B = np.arange(24, dtype=np.uint8).reshape(2, 4, 3), np.ones((3, 2, 1), np.uint16)


def series(*images):
    return pa.table({"image": image_column(images)}).to_pandas()["image"]


@pytest.mark.parametrize("method", ["map", "apply"])
@pytest.mark.parametrize(
    "function",
    [np.mean, np.shape, len, str, np.ravel, np.sqrt, np.flipud]
    + [lambda image, result=result: result for result in (None, True, b"x", [1, 2], {"a": 1}, np.array(2))],
)
def test_a_function_may_give_anything(method, function):
    results = getattr(series(A, B), method)(function)
    for result, expected in zip(results, map(function, (A, B)), strict=True):
        assert_array_equal(result, expected)
        assert isinstance(result, tuple | list | dict) == isinstance(expected, tuple | list | dict)


def test_numbers_come_as_numbers_and_pictures_as_pictures():
    images = series(A, None, B)
    assert_array_equal(images.map(np.mean, na_action="ignore"), [11.5, np.nan, 1.0], strict=True)
    flipped = images.map(np.flipud, na_action="ignore")
    assert_array_equal(flipped[0], A[::-1])
    if not pd.__version__.startswith("2."):  # whose `map` gives a column of objects
        assert pa.array(flipped).type == IMAGE


def test_pictures_are_compared_whole():
    images = series(A, B, A.copy(), None, A.reshape(4, 2, 3))
    assert images.duplicated().tolist() == [False, False, True, False, False]
    assert images.nunique() == 3
    assert images.isin([B]).tolist() == [False, True, False, False, False]
    assert (images == images[::-1].reset_index(drop=True)).tolist() == [False, False, True, False, False]
    images.iloc[3] = B
    assert_array_equal(images[3], B, strict=True)


@pytest.mark.parametrize("kind", ["rayimg.image", object])
def test_masks_come_back_from_a_frame(kind):
    frame = pd.DataFrame({"image": series(A, A), "mask": series(None, B).astype(kind)})
    (batch,) = record_batches(frame)
    assert batch["mask"].type == IMAGE and batch["mask"][0].as_py() is None
    assert_array_equal(batch["mask"][1].as_py(), B, strict=True)
    (batch,) = record_batches(frame.assign(mask=["a.png", None]))
    assert batch["mask"].to_pylist() == ["a.png", None]


@pytest.mark.parametrize("cell", [[2**53 + 1, None], [[2**53 + 1], [None]], {"n": [2**53 + 1, None]}])
def test_large_integers_in_a_list_stay_exact(pets, tmp_path, cell):
    table = rayimg.scan(pa.table({"path": rayimg.scan(pets)["path"][:1], "own": [cell]}))
    assert table.to_pandas()["own"][0] == cell
    pq.write_table(table, path := tmp_path / "a.parquet")
    subprocess.run([sys.executable, "-c", f"import pandas; pandas.read_parquet({str(path)!r})"], check=True)
