"""Shards, as `datasets`, `webdataset`, Arrow and `tarfile` read them."""

import datetime
import errno
import json
import os
import shutil
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import rayimg
from rayimg.errors import MachineError
from rayimg.table.image import image_column
from tests.pictures import by_pillow, picture, psnr

KINDS = pytest.mark.parametrize("pack", ["parquet", "tar"])
CAPTIONS = ["a cat", None, "ein Hündchen", "a pup"]
MASKS = [
    np.full((40, 56, 1), value, np.uint8) * np.tri(40, 56, dtype=np.uint8)[..., None]
    for value in (1, 2, 3, 255)
]


@pytest.fixture
def hugging_face(tmp_path):
    datasets = pytest.importorskip("datasets")
    return lambda folder: datasets.load_dataset(str(folder), split="train", cache_dir=str(tmp_path / "hf"))


@pytest.fixture
def annotated(pets):
    box = pa.list_(pa.list_(pa.float32(), 4))
    added = {
        "mask": image_column(MASKS),
        "txt": pa.array(CAPTIONS),
        "boxes": pa.array([[[1, 2, 3, 4]], [], [[0, 0, 5, 5]] * 2, []], box),
        "region": pa.array([[0, 0, 56, 40]] * 4, pa.list_(pa.float64(), 4)),
        "score": pa.array([0.5, float("nan"), None, 1.0]),
        "day": pa.array([datetime.date(2020, 1, 2)] * 4),
    }
    table = rayimg.read(pets, hashes="phash")
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | added)


def shards_in(folder):
    return sorted(str(path) for path in Path(folder).iterdir() if not path.name.startswith("."))


def members(path):
    with tarfile.open(path) as archive:
        return {member.name.partition("-")[2][15:]: archive.extractfile(member).read() for member in archive}


def test_datasets_opens_parquet(annotated, tmp_path, hugging_face):
    saved = rayimg.save(annotated, tmp_path / "out", pack="parquet", pack_rows=3)
    assert saved.to_pydict() == {"path": shards_in(tmp_path / "out"), "rows": [3, 1]}
    assert len({pq.read_schema(path).metadata[b"huggingface"] for path in shards_in(tmp_path / "out")}) == 1
    data = hugging_face(tmp_path / "out")
    assert data.features["label_id"].int2str(list(data["label_id"])) == ["cats", "cats", "dogs", "young"]
    for row, image, mask in zip(data, rayimg.arrays(annotated["image"]), MASKS, strict=True):
        assert_array_equal(row["image"], image)
        assert_array_equal(row["mask"], mask[..., 0])
    others = [name for name in annotated.column_names if name not in ("image", "mask", "score")]
    assert pq.read_table(tmp_path / "out").select(others).equals(annotated.select(others))


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_webdataset_and_datasets_open_tars(annotated, tmp_path, hugging_face):
    webdataset = pytest.importorskip("webdataset")
    saved = rayimg.save(annotated, tmp_path / "out", "jpeg", pack="tar", pack_rows=3)
    samples = list(webdataset.WebDataset(saved["path"].to_pylist(), shardshuffle=False).decode("pil"))
    assert len({sample["__key__"] for sample in samples}) == 4
    for found in (samples, hugging_face(tmp_path / "out")):
        for sample, row, mask in zip(found, annotated.to_pylist(), MASKS, strict=True):
            assert psnr(np.asarray(sample["jpg"]), row["image"]) > 35
            assert_array_equal(np.atleast_3d(sample["mask.png"])[..., :1], mask)
            assert (sample["cls"], sample["txt"]) == (row["label_id"], row["txt"] or "")
            for name in ("id", "path", "label", "boxes", "region"):
                assert sample["json"][name] == row[name]
            assert int(sample["json"]["phash"], 16) == row["phash"]
    assert samples[1]["json"].items() >= {"txt": None, "score": None, "day": "2020-01-02"}.items()


def test_a_json_column_keeps_its_text(pets, tmp_path):
    table = rayimg.read(pets).slice(0, 2).append_column("json", pa.array(['{"path":  1}', None]))
    found = members(rayimg.save(table, tmp_path / "out", pack="tar")["path"][0].as_py())
    assert (found["000000.json"], found["000001.json"]) == (b'{"path":  1}', b"null")
    assert json.loads(found["000000.columns.json"])["path"] == table["path"][0].as_py()


@KINDS
def test_encoded_rows_keep_their_bytes(pets, tmp_path, hugging_face, pack):
    table = rayimg.read(pets, pixels="encoded")
    (path,) = rayimg.save(table, tmp_path / "out", pack=pack)["path"].to_pylist()
    if pack == "tar":
        packed = [data for name, data in members(path).items() if name.endswith(".jpg")]
    else:
        packed = [cell["bytes"] for cell in pq.read_table(path)["image"].to_pylist()]
    assert packed == table["bytes"].to_pylist()
    shown = hugging_face(tmp_path / "out")["jpg" if pack == "tar" else "image"]
    assert [image.format for image in shown] == ["JPEG", "PNG", "JPEG", "JPEG"]


def test_a_format_converts_only_the_encoded_rows_that_lack_it(pets, tmp_path):
    table = rayimg.read(pets, pixels="encoded")
    rayimg.save(table, tmp_path / "out", "jpeg", pack="parquet")
    packed = [cell["bytes"] for cell in pq.read_table(tmp_path / "out")["image"].to_pylist()]
    given = table["bytes"].to_pylist()
    assert [new == old for new, old in zip(packed, given, strict=True)] == [True, False, True, True]
    assert packed[1].startswith(b"\xff\xd8") and psnr(by_pillow(packed[1]), by_pillow(given[1])) > 35


@pytest.mark.parametrize("pixels", ["decoded", "encoded"])
def test_bad_rows_are_counted_and_left_out(pets, tmp_path, pixels):
    (pets / "cats/0.jpg").write_bytes(b"no picture")
    rows = rayimg.stream(pets, 1, on_error="record", pixels=pixels)
    with pytest.warns(UserWarning, match=r"1 row with no pixels.*0\.jpg"):
        saved = rayimg.save(rows, tmp_path / "out", pack="parquet", pack_rows=2)
    assert saved["rows"].to_pylist() == [2, 2]
    assert pq.read_table(tmp_path / "out")["id"].to_pylist() == [1, 2, 3, 4]


def test_row_groups_are_small(tmp_path):
    table = pa.table({"image": image_column([picture(8, 8)] * 300)})
    (path,) = rayimg.save(table, tmp_path / "out", pack="parquet")["path"].to_pylist()
    metadata = pq.read_metadata(path)
    assert [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)] == [128, 128, 44]


@KINDS
def test_no_rows_give_no_shard(pets, tmp_path, pack):
    saved = rayimg.save(rayimg.read(pets).slice(0, 0), tmp_path / "out", pack=pack)
    assert saved.to_pydict() == {"path": [], "rows": []} and not os.listdir(tmp_path / "out")


def test_a_second_run_adds_shards_with_the_same_features(pets, tmp_path, hugging_face):
    table = rayimg.read(pets)
    stated = table.replace_schema_metadata({"rayimg.classes": '["cats", "dogs", "young", "unused"]'})
    rayimg.save(stated.slice(0, 1).to_reader(), tmp_path / "out", pack="parquet")
    rayimg.save(table.slice(1).to_pandas(), tmp_path / "out", pack="parquet")
    first, second = map(pq.read_schema, shards_in(tmp_path / "out"))
    assert first.equals(second, check_metadata=True)
    data = hugging_face(tmp_path / "out")
    assert data["path"] == table["path"].to_pylist()
    assert data.features["label_id"].names == ["cats", "dogs", "young", "unused"]


def test_a_new_class_shifts_no_id(pets, tmp_path):
    rayimg.save(rayimg.read(pets), tmp_path / "out", pack="parquet")
    (pets / "dogs/young").rename(pets / "ants")
    with pytest.warns(UserWarning, match=r"no class 'ants'.*`classes`"):
        rayimg.save(rayimg.read(pets), tmp_path / "out", pack="parquet")
    rows = pq.read_table(tmp_path / "out").to_pylist()
    pairs = {(row["label"], row["label_id"]) for row in rows}
    assert pairs == {("cats", 0), ("dogs", 1), ("young", 2), ("ants", 3)}


@KINDS
def test_rows_of_other_columns_are_refused(pets, tmp_path, pack):
    table, out = rayimg.read(pets), tmp_path / "out"
    aged = table.append_column("age", pa.array(["old"] * 4))
    rayimg.save(aged, out, pack=pack)
    others = {
        "age is .* there": table.append_column("age", pa.array([7] * 4)),
        "lack age": table,
        "only the new rows have txt": aged.append_column("txt", pa.array(["a"] * 4)),
    }
    for cause, rows in others.items():
        with pytest.raises(rayimg.Error, match=cause):
            rayimg.save(rows, out, pack=pack)
    with pytest.raises(rayimg.Error, match=r"NIfTI|nii"):
        rayimg.save(aged, out, "nifti", pack=pack)
    assert len(os.listdir(out)) == 1


@KINDS
def test_a_pack_from_before_photometric_takes_new_rows(pets, tmp_path, pack):
    table, out = rayimg.read(pets), tmp_path / "out"
    rayimg.save(table.slice(0, 2).drop_columns(["photometric", "nodata"]), out, pack=pack)
    rayimg.save(table.slice(2), out, pack=pack)
    assert len(rayimg.scan(out)) == 4
    assert not any(b"photometric" in path.read_bytes() for path in out.iterdir())


@KINDS
@pytest.mark.parametrize(
    "as_given", [lambda rows: rows, lambda rows: rows.replace_schema_metadata().to_reader()]
)
def test_a_second_run_keeps_the_ids_of_the_first(pets, tmp_path, pack, as_given):
    out = tmp_path / "out"
    rayimg.save(as_given(rayimg.read(pets)), out, pack=pack)
    shutil.rmtree(pets / "cats")
    rayimg.save(as_given(rayimg.read(pets)), out, pack=pack)
    if pack == "tar":
        found = rayimg.scan(out, sidecars=["cls", "json"]).to_pylist()
        pairs = [(json.loads(row["json"])["label"], int(row["cls"])) for row in found]
    else:
        pairs = [(row["label"], row["label_id"]) for row in pq.read_table(out).to_pylist()]
    assert len(pairs) == 6 and set(pairs) == {("cats", 0), ("dogs", 1), ("young", 2)}


@KINDS
def test_a_save_that_ends_leaves_one_that_is_running_alone(pets, tmp_path, pack):
    table, out = rayimg.read(pets), tmp_path / "out"

    def batches():
        for number in range(40):
            if number == 30:
                for hidden in out.glob(".*"):
                    os.utime(hidden, (0, 0))
                rayimg.save(table, out, pack=pack)
            yield from table.to_batches()

    rayimg.save(pa.RecordBatchReader.from_batches(table.schema, batches()), out, pack=pack, threads=1)
    assert len(rayimg.scan(out)) == 164 and len(os.listdir(out)) == 2


@KINDS
def test_runs_that_start_together_agree_on_their_classes(pets, tmp_path, pack):
    together, out = threading.Barrier(2), tmp_path / "out"

    def save(table):
        def batches():
            yield from table.to_batches() * 20
            together.wait(10)

        rayimg.save(pa.RecordBatchReader.from_batches(table.schema, batches()), out, pack=pack, threads=1)

    tables = [rayimg.read(list((pets / name).glob("*.*"))) for name in ("cats", "dogs")]
    assert [table["label_id"][0].as_py() for table in tables] == [0, 0]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(save, tables))
    assert set(rayimg.scan(out, sidecars=["cls"] * (pack == "tar"))["label_id"].to_pylist()) == {0, 1}


def test_null_vectors_can_be_read_back(pets, tmp_path):
    vectors = [[1.0, 2.0], [3.0, 4.0], None, [5.0, 6.0]]
    table = rayimg.read(pets).append_column("vector", pa.array(vectors, pa.list_(pa.float32(), 2)))
    rayimg.save(table.to_reader(2), tmp_path / "out", pack="parquet", threads=1)
    assert pq.read_table(tmp_path / "out")["vector"].to_pylist() == vectors


def failing_after(table, rows, error):
    def batches():
        yield from table.slice(0, rows).to_batches(1)
        raise error

    return pa.RecordBatchReader.from_batches(table.schema, batches())


@KINDS
def test_a_bucket_holds_only_whole_shards(pets, s3, pack):
    table = pa.concat_tables([rayimg.read(pets)] * 2)
    options = {"pack": pack, "pack_rows": 3, "storage_options": s3.options, "threads": 1}
    with pytest.raises(ZeroDivisionError):  # and not as a failure to write
        rayimg.save(failing_after(table, 7, ZeroDivisionError()), f"{s3.url}/out", **options)
    assert rayimg.save(table.slice(3), f"{s3.url}/out", **options)["rows"].to_pylist() == [3, 2]
    keys = [entry["Key"] for entry in s3.client.list_objects_v2(Bucket=s3.bucket)["Contents"]]
    assert [key[:15] for key in keys] == [f"out/shard-0000{number}" for number in range(3)]
    data = pa.BufferReader(s3.client.get_object(Bucket=s3.bucket, Key=keys[0])["Body"].read())
    count = len(pq.read_table(data)) if pack == "parquet" else len(tarfile.open(fileobj=data).getnames()) / 3  # noqa: SIM115
    assert count == 3


@KINDS
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_leaves_only_whole_shards(pets, tmp_path, monkeypatch, pack):
    def full_after_one_shard(path, *arguments, **keywords):
        stream = open(path, *arguments, **keywords)  # noqa: SIM115
        if shards_in(tmp_path / "out"):
            with open("/dev/full", "wb") as full:
                os.dup2(full.fileno(), stream.fileno())
        return stream

    table = rayimg.read(pets)
    monkeypatch.setattr("rayimg.sources.storage.local.open", full_after_one_shard, raising=False)
    with pytest.raises(MachineError, match=os.strerror(errno.ENOSPC).lower()):
        rayimg.save(table, tmp_path / "out", pack=pack, pack_rows=2)
    assert [name[:11] for name in os.listdir(tmp_path / "out")] == ["shard-00000"]


KILLED = """
import os, signal, sys, pyarrow as pa, rayimg
table = pa.concat_tables([rayimg.read(sys.argv[1])] * 2)
def batches():
    yield from table.slice(0, 7).to_batches(1)
    os.kill(os.getpid(), signal.SIGKILL)
rows = pa.RecordBatchReader.from_batches(table.schema, batches())
rayimg.save(rows, sys.argv[2], pack="parquet", pack_rows=3, threads=1)
"""


def test_a_kill_leaves_only_whole_shards(pets, tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, pets, tmp_path / "out"]).returncode == -9
    assert len(os.listdir(tmp_path / "out")) == 3  # with a draft and the marker, both hidden
    assert pq.read_table(tmp_path / "out")["id"].to_pylist() == [0, 1, 2]
    rayimg.save(rayimg.read(pets).slice(3), tmp_path / "out", pack="parquet")
    assert pq.read_table(tmp_path / "out")["id"].to_pylist() == [0, 1, 2, 3]
    assert len(os.listdir(tmp_path / "out")) == 2


def test_a_dataset_gives_the_same_rows(local_ray, pets, tmp_path, hugging_face):
    def embed(batch):
        return batch | {"vector": np.ones((len(batch["id"]), 3), np.float32)}

    saved = rayimg.save(rayimg.load(pets).map_batches(embed), tmp_path / "ray", pack="parquet", pack_rows=3)
    assert saved["rows"].to_pylist() in ([3, 1], [2, 2])  # as the tasks fall
    rayimg.save(rayimg.read(pets), tmp_path / "here", pack="parquet")
    here = pq.read_table(tmp_path / "here")
    assert pq.read_table(tmp_path / "ray").select(here.column_names).to_pylist() == here.to_pylist()
    assert hugging_face(tmp_path / "ray")[0]["vector"] == [1, 1, 1]


def test_polars_rows(annotated, tmp_path, hugging_face):
    import polars

    rayimg.save(polars.from_arrow(annotated), tmp_path / "out", pack="parquet")
    data = hugging_face(tmp_path / "out")
    assert data["txt"] == CAPTIONS
    assert_array_equal(data[3]["mask"], MASKS[3][..., 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pack": "zip"}, "pack"),
        ({"pack": "tar", "pack_rows": 0}, "pack_rows"),
        ({"pack_rows": 5}, "pack_rows needs pack"),
        ({"pack": "tar", "name": "{id}"}, "name.*pack"),
    ],
)
def test_refusals(pets, tmp_path, options, message):
    with pytest.raises(rayimg.Error, match=message):
        rayimg.save(rayimg.read(pets), tmp_path / "out", **options)
