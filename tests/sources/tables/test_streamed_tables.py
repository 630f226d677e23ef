"""Large Parquet sources are listed while they are read, and give the rows that a listing gives."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import rayimg
from rayimg import job
from rayimg.sources.listing import table_parts
from tests.pictures import table_of

ROWS = 45


def png(number):
    Image.new("L", (4, 3), number).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture
def streaming(monkeypatch):
    """Makes any Parquet stream, in small parts, and checks that it did."""

    def switch_on():
        monkeypatch.setattr(job, "_STREAMED_ROWS", {False: 0, True: 0})
        monkeypatch.setattr(table_parts, "_PART_ROWS", 12)
        monkeypatch.setattr(table_parts, "_CHUNK_ROWS", 8)

    return switch_on


def is_streamed(source, **options):
    return job.prepare(source, job.parse(options)).streamed is not None


def write(folder, own, kind, group_rows=5, metadata=None):
    (folder / "tables").mkdir()
    if kind == "paths":
        for number in range(ROWS):
            (folder / f"{number}.png").write_bytes(png(number))
    pictures = {
        "paths": {"url": [f"../{number}.png" for number in range(ROWS)]},
        "cells": {"image": [{"bytes": png(number), "path": None} for number in range(ROWS)]},
    }[kind]
    table = pa.table(pictures | own, metadata=metadata)
    for number, (start, count) in enumerate([(0, 20), (20, 0), (20, 25)]):
        pq.write_table(table.slice(start, count), folder / "tables" / f"{number}.parquet", group_rows)
    return folder / "tables"


LATE = [None] * 30
COLUMNS = {
    "none": {},
    "text labels": {"label": ["dog"] * 30 + ["cat", None, "cafe\u0301"] * 5},
    "numbers": {"label": [2] * 30 + [-1, 7, None] * 5},
    "floats": {"label": [2.0] * 30 + [float("nan"), 7.0, None] * 5},
    "digits, then a name": {"label": ["1"] * 44 + ["cat"]},
    "flags": {"label": [True] * 44 + [False]},
    "labels with ids": {"label": ["b"] * 40 + ["a"] * 5, "label_id": [5] * 40 + [9] * 5},
    "own ids": {"id": list(range(100, 100 + ROWS))},
    "text ids that come late": {"id": [None] * 19 + ["x"] + [None] * 24 + ["y"]},
    "wide ids": {"id": pa.array([1] * 19 + [1 << 63] * 2 + [1] * 24, pa.uint64())},
    "our names": {"width": LATE + [500] * 15, "error": pa.nulls(ROWS, pa.string())},
    "large numbers": {"hash": LATE + [1 << 60] * 15},
    "bulky": {"depth": [bytes([number]) * 5000 for number in range(ROWS)]},
}


@pytest.mark.parametrize("kind", ["paths", "cells"])
@pytest.mark.parametrize("own", COLUMNS)
def test_streamed_rows_are_the_listed_rows(tmp_path, streaming, own, kind):
    source = write(tmp_path, COLUMNS[own], kind)
    listed = rayimg.read(source)
    assert [int(one.max()) for one in rayimg.arrays(listed["image"])] == list(range(ROWS))
    streaming()
    assert is_streamed(source)
    assert (streamed := rayimg.read(source)).schema == listed.schema
    assert streamed.equals(listed, check_metadata=True)
    shuffled = rayimg.read(source, shuffle=1)
    order = np.argsort([one.max() for one in rayimg.arrays(shuffled["image"])])
    assert shuffled.take(order).equals(listed) and not shuffled.equals(listed)


@pytest.mark.parametrize("options", [{}, {"classes": ["b", "a", "c"]}])
def test_hugging_face_classes_in_one_large_group(tmp_path, streaming, options):
    features = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["a", "b", "c"]}}}}
    source = write(
        tmp_path, {"label": [0] * 40 + [1] * 5}, "cells", 100, {"huggingface": json.dumps(features)}
    )
    listed = rayimg.read(source, **options)
    streaming()
    assert is_streamed(source, **options)
    assert rayimg.read(source, **options).equals(listed, check_metadata=True)


def test_files_with_other_columns_and_a_cut_file(tmp_path, streaming):
    source = write(tmp_path, {"score": [0.5] * ROWS}, "cells")
    (source / "1.parquet").write_bytes((source / "0.parquet").read_bytes()[:-30])
    pq.write_table(pa.table({"image": [png(9)], "label": ["late"]}), source / "3.parquet")
    listed = rayimg.read(source, on_error="record")
    streaming()
    assert is_streamed(source) and listed["error"].null_count == ROWS + 1
    assert rayimg.read(source, on_error="record").equals(listed)


def test_a_file_that_changes_gives_bad_rows(tmp_path, streaming):
    source = write(tmp_path, {}, "paths")
    streaming()
    prepared = job.prepare(source, job.parse({"on_error": "record"}))
    pq.write_table(pa.table({"url": ["other.png"]}), source / "2.parquet")
    table = pa.Table.from_batches(prepared.run(16))
    assert table["id"].to_pylist() == list(range(ROWS)) and table["error"].null_count == 20


@pytest.mark.parametrize("kind", ["paths", "cells"])
def test_ranks_share_out_the_rows(tmp_path, streaming, kind):
    source = write(tmp_path, COLUMNS["text labels"], kind)
    streaming()
    seen = []
    for rank in range(3):
        loader = rayimg.Loader(source, 4, shuffle=1, rank=rank, world_size=3, epoch_rows=90, columns="id")
        batches = list(loader)
        assert "streamed" in repr(loader) and loader.classes == ["café", "cat", "dog"]
        assert all((one["image"][:, 0, 0, 0] == one["id"]).all() for one in batches)
        seen += {int(number) for one in batches for number in one["id"]}
    assert sorted(seen) == list(range(ROWS))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["paths", "cells"])
def test_load_gives_the_listed_rows(tmp_path, streaming, local_ray, kind):
    source = write(tmp_path, COLUMNS["text labels"] | COLUMNS["our names"], kind, 100)
    listed = rayimg.read(source)
    streaming()
    assert table_of(rayimg.load(source)).equals(listed)
