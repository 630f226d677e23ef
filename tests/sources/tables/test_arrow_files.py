"""Uncompressed Arrow files are read row by row, and never mapped."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import rayimg
from rayimg.sources.storage.storage import Storage
from rayimg.sources.tables import files as table_files
from rayimg.table.image import image_column
from tests.pictures import encode, picture

PIXELS = np.stack([picture(6, 9, seed) for seed in range(21)])
DATA = [encode(one, "PNG") for one in PIXELS]
WRITERS = pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])


def write(path, table, new=pa.ipc.new_file, rows=10):
    with new(path, table.schema) as file:
        file.write_table(table, rows)
    return path


def tensors(array, **options):
    kind = pa.fixed_shape_tensor(pa.uint8(), array.shape[1:], **options)
    return pa.ExtensionArray.from_storage(
        kind, pa.array(list(array.reshape(len(array), -1)), kind.storage_type)
    )


COLUMNS = {
    "binary": pa.array(DATA),
    "large": pa.array(DATA, pa.large_binary()),
    "view": pa.array(DATA, pa.binary_view()),
    "struct": pa.array([{"bytes": one, "path": "a.png"} for one in DATA]),
    "dictionary": pa.array(DATA).dictionary_encode(),
    "ours": image_column(list(PIXELS)),
    "tensor": tensors(PIXELS),
    "channels first": tensors(PIXELS.transpose(0, 3, 1, 2).copy(), dim_names=["C", "H", "W"]),
    "nested": pa.array(PIXELS.tolist(), pa.list_(pa.list_(pa.list_(pa.uint8(), 3), 9), 6)),
    "ragged": pa.array(
        [{"data": one.ravel(), "shape": one.shape} for one in PIXELS],
        pa.struct({"data": pa.large_list(pa.uint8()), "shape": pa.list_(pa.int64())}),
    ),
}


@WRITERS
@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("null", [None, 13])
def test_every_kind_of_column_gives_its_pixels_in_any_order(tmp_path, new, kind, null):
    column = COLUMNS[kind]
    if null:
        column = pa.concat_arrays([column[:null], pa.nulls(1, column.type), column[null + 1 :]])
    path = write(tmp_path / "a.arrow", pa.table({"image": column}), new)
    assert table_files.open_table(Storage(), str(path)).direct("image")
    table = rayimg.read(path, shuffle=1, on_error="record")
    assert sorted(table["id"].to_pylist()) == list(range(21))
    for row, image in zip(table["id"].to_pylist(), rayimg.arrays(table["image"]), strict=True):
        assert_array_equal(image, None if row == null else PIXELS[row])


@WRITERS
def test_other_columns_come_back_as_arrow_reads_them(tmp_path, new):
    gaps = [None if n % 4 == 1 else n for n in range(21)]

    def column(make, kind=None):
        return pa.array([None if n is None else make(n) for n in gaps], kind)

    own = {
        "flag": column(lambda n: n % 3 == 0),
        "price": column(Decimal),
        "text": column(lambda n: "é" * n),
        "kind": column(lambda n: "ab"[n % 2]).dictionary_encode(),
        "nothing": pa.nulls(21),
        "scores": column(lambda n: [("a", n)], pa.map_(pa.string(), pa.int8())),
        "parts": column(lambda n: [{"blob": b"x" * n, "ok": n > 9, "at": [n, None]}] * (n % 3)),
        "viewed": column(lambda n: bytes([n]) * 2 * n, pa.binary_view()),
    }
    path = write(tmp_path / "a.arrow", pa.table({"image": DATA, **own}), new)
    table = rayimg.read(path, shuffle=2).sort_by("id")
    assert table.select(list(own)).to_pydict() == pa.table(own).to_pydict()


@WRITERS
@pytest.mark.parametrize("kind", ["binary", "ours", "tensor"])
@pytest.mark.parametrize("kept", [1, 21])
def test_a_rewritten_file_changes_no_result_and_fails_the_read(tmp_path, new, kind, kept):
    table = pa.concat_tables([pa.table({"image": COLUMNS[kind], "n": range(21)})] * 60)
    path = write(tmp_path / "a.arrow", table, new)
    done, batches = rayimg.read(path), iter(rayimg.Loader(path, 4, threads=1))
    seen = [next(batches)["image"]]
    write(path, pa.concat_tables([table.slice(0, kept).sort_by([("n", "descending")])] * 60), new)
    with pytest.raises(rayimg.Error, match="changed"):
        seen.extend(batch["image"] for batch in batches)
    seen = np.concatenate(seen).transpose(0, 2, 3, 1)
    assert_array_equal(seen, np.resize(PIXELS, seen.shape))
    assert done["n"].to_pylist() == list(range(21)) * 60


@WRITERS
def test_a_damaged_file_gives_rows_or_errors(tmp_path, new):
    table = pa.table({"image": COLUMNS["ours"][:3], "tags": [["a"], [], ["b", "c"]]})
    whole, random = write(tmp_path / "a.arrow", table, new).read_bytes(), np.random.default_rng(0)
    (tmp_path / "cut.arrow").write_bytes(whole[: len(whole) - 200])
    assert "cut short" in rayimg.read(tmp_path / "cut.arrow", on_error="record")["error"][0].as_py()
    outcomes = set()
    for number in range(60):
        data = bytearray(whole)
        data[random.integers(len(data) // 2, len(data))] ^= 0x80
        (path := tmp_path / f"{number}.arrow").write_bytes(data)
        outcomes.add(rayimg.read(path, on_error="record")["error"].null_count == 3)
    assert outcomes == {True, False}


def test_a_saved_dataset_gives_only_the_files_of_its_state(tmp_path):
    datasets = pytest.importorskip("datasets")
    datasets.Dataset.from_dict({"image": DATA[:6]}).save_to_disk(tmp_path / "train", num_shards=3)
    datasets.Dataset.from_dict({"image": DATA[6:10]}).save_to_disk(tmp_path / "train", num_shards=2)
    assert len(list(tmp_path.glob("train/*.arrow"))) == 5
    for source in (tmp_path / "train", tmp_path):
        assert_array_equal(rayimg.to_numpy(rayimg.read(source)["image"]), PIXELS[6:10])
    (tmp_path / "train/data-00001-of-00002.arrow").unlink()
    with pytest.raises(rayimg.Error, match="00001-of-00002"):
        rayimg.read(tmp_path)
