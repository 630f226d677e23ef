"""Tables through Parquet and other tools, and the table that every release must open."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rayimg
from tests.pictures import by_pillow, sample_files

READERS = {
    "pyarrow": lambda path: pq.read_table(path),
    "pandas": lambda path: pd.read_parquet(path),
    "polars": lambda path: pl.read_parquet(path),
    "polars to arrow": lambda path: pl.read_parquet(path).to_arrow(),
    "duckdb to arrow": lambda path: pa.table(duckdb.read_parquet(str(path))),
    "duckdb to pandas": lambda path: duckdb.read_parquet(str(path)).df(),
}
WRITERS = {
    "pyarrow": lambda table, path: pq.write_table(table, path),
    "pandas": lambda table, path: table.to_pandas().to_parquet(path),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "duckdb": lambda table, path: duckdb.from_arrow(table).write_parquet(str(path)),
}


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert (one is None) == (other is None)
        np.testing.assert_array_equal(one, other, strict=True)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("reader", READERS)
def test_there_and_back(pets, mixed, tmp_path, writer, reader):
    WRITERS[writer](rayimg.read(pets), tmp_path / "pets.parquet")
    stacked = rayimg.to_numpy(READERS[reader](tmp_path / "pets.parquet")["image"])
    assert_same(stacked, map(by_pillow, sample_files().values()))
    table = rayimg.read(mixed, on_error="record")
    WRITERS[writer](table, tmp_path / "mixed.parquet")
    back = READERS[reader](tmp_path / "mixed.parquet")
    assert_same(rayimg.arrays(back["image"]), rayimg.arrays(table["image"]))
    assert rayimg.summarize(back).to_dict() == rayimg.summarize(table).to_dict()


def test_through_ray(local_ray, mixed, tmp_path):
    rayimg.load(mixed, on_error="record").write_parquet(tmp_path / "out")
    back = local_ray.data.read_parquet(tmp_path / "out").sort("id").to_pandas()
    assert_same(rayimg.arrays(back["image"]), rayimg.arrays(rayimg.read(mixed, on_error="record")["image"]))


def test_views_and_copies(pets):
    column = rayimg.read(pets)["image"]
    view = rayimg.to_numpy(column)
    assert not view.flags.writeable and np.shares_memory(view, rayimg.arrays(column)[3])
    assert rayimg.to_numpy(column, copy=True).flags.writeable
    assert_same(rayimg.to_numpy(column.slice(1, 2)), view[1:3])


def test_rows_that_differ_do_not_stack(mixed):
    table = rayimg.read(mixed, on_error="record")
    with pytest.raises(rayimg.Error, match=r"size=.*transform"):
        rayimg.to_numpy(table["image"][:4])
    with pytest.raises(rayimg.Error, match="no pixels"):
        rayimg.to_numpy(table["image"])


def test_a_frame_prints_shapes_and_behaves_as_a_frame(mixed):
    frame = rayimg.read(mixed, on_error="record").to_pandas()
    for text in (repr(frame[["id", "image"]]), repr(frame["image"]), frame._repr_html_()):
        assert "40×56×3 uint8" in text and len(text) < 5000
    chosen = pd.concat([frame, frame]).sort_values("id").dropna(subset="image").iloc[::2]
    assert_same(rayimg.arrays(pa.Table.from_pandas(chosen)["image"]), list(frame["image"])[:4])
