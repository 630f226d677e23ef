"""`load` on one machine."""

import os
import shutil
import subprocess
import sys
import tarfile

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rayimg
from tests.pictures import assert_holds, by_pillow, sample_files, write

pytestmark = [pytest.mark.usefixtures("local_ray"), pytest.mark.timeout(180)]
FILES = sample_files(
    [f"{'cats' if n < 150 else 'dogs'}/{n:03d}.{'jpg' if n % 7 else 'png'}" for n in range(300)]
)


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    return write(tmp_path_factory.mktemp("pets"), FILES)


def table_of(dataset):
    return pa.concat_tables(dataset.iter_batches(batch_size=None, batch_format="pyarrow"))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": 3, "size": (9, 7), "hashes": ["sha256", "phash"]},
        {"pixels": "encoded"},
        {"pixels": "none"},
    ],
    ids=str,
)
def test_the_rows_are_those_of_read(pets, options):
    assert table_of(rayimg.load(pets, **options)).equals(rayimg.read(pets, **options))


def test_the_ways_to_consume_it(pets, tmp_path):
    images, expected = rayimg.load(pets), np.stack([by_pillow(data) for data in FILES.values()])
    np.testing.assert_array_equal([row["image"] for row in images.take(3)], expected[:3])
    np.testing.assert_array_equal(next(iter(images.iter_batches(batch_size=50)))["image"], expected[:50])
    np.testing.assert_array_equal(rayimg.to_numpy(images.to_pandas()["image"]), expected)
    means = images.map_batches(lambda batch: {"mean": batch["image"].mean(axis=(1, 2, 3))})
    np.testing.assert_allclose([row["mean"] for row in means.take_all()], expected.mean(axis=(1, 2, 3)))
    images.write_parquet(tmp_path)
    assert_holds(pq.read_table(tmp_path).sort_by("id"), FILES)


def test_torch_batches(pets):
    pytest.importorskip("torch")
    images = rayimg.load(pets).select_columns(["image", "label_id"])
    batch = next(iter(images.iter_torch_batches(batch_size=200)))
    np.testing.assert_array_equal(batch["image"][199], by_pillow(FILES["dogs/199.jpg"]))
    assert batch["label_id"].sum() == 50


def test_count_schema_and_a_selection_decode_nothing(tmp_path):
    folder = write(tmp_path / "pets", sample_files() | {"cats/notes": b"about cats"})
    images = rayimg.load(folder, transform=lambda image: (tmp_path / "decoded").touch() or image)
    assert images.schema().names[:2] == ["id", "path"]
    assert images.count() == 4
    assert [row["width"] for row in images.select_columns(["width"]).take_all()] == [56] * 4
    assert not (tmp_path / "decoded").exists()
    images.take(1)
    assert (tmp_path / "decoded").exists()


def test_bad_files(tmp_path):
    files = sample_files()
    folder = write(tmp_path, files | {"cats/cut.jpg": files["cats/1.jpg"][:-200]})
    assert rayimg.load(folder, on_error="skip").count() == 4
    recorded = rayimg.load(folder, on_error="record")
    assert table_of(recorded).equals(rayimg.read(folder, on_error="record"))
    assert sum(bool(row["error"]) for row in recorded.select_columns(["error"]).take_all()) == 1
    with pytest.raises(rayimg.Error, match=r"cut\.jpg"):
        rayimg.load(folder).take_all()


def test_refusals_come_at_once(tmp_path, pets):
    with pytest.raises(rayimg.Error, match=r"(?i)no images"):
        rayimg.load(write(tmp_path, {"notes": b"nothing here"}))
    with pytest.raises(rayimg.Error, match="read_on"):
        rayimg.load(pets, read_on="head")
    with pytest.warns(UserWarning, match="would hang"):
        rayimg.load(pets, actors=2)


def test_a_fixed_pool_runs_in_that_many_processes(pets):
    rows = rayimg.load(pets, actors=1, transform=lambda image: np.array([os.getpid()])).take_all()
    assert len(rows) == 300
    assert len({row["image"].item() for row in rows}) == 1


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_archives(pets, tmp_path, kind):
    path = shutil.make_archive(tmp_path / "pets", kind, pets)
    assert_holds(table_of(rayimg.load(path)), FILES)
    assert table_of(rayimg.load(path, shuffle=1)).equals(rayimg.read(path, shuffle=1))


def test_compressed_tars_too_large_to_keep(pets, tmp_path, monkeypatch):
    monkeypatch.setattr("rayimg.sources.resolve._KEPT_TAR_BYTES", 0)
    names = list(FILES)
    for start in range(0, 300, 30):
        with tarfile.open(tmp_path / f"{start:03d}.tgz", "w:gz") as archive:
            for member in names[start : start + 30]:
                archive.add(pets / member, member)
    assert_holds(table_of(rayimg.load(tmp_path)), FILES)
    assert table_of(rayimg.load(tmp_path, shuffle=1)).equals(rayimg.read(tmp_path, shuffle=1))


@pytest.mark.parametrize("read_on", [None, "driver"])
def test_servers(http, s3, read_on):
    files = sample_files()
    s3.upload(write(http.folder, files))
    assert_holds(table_of(rayimg.load([f"{http.url}/{name}" for name in files], read_on=read_on)), files)
    assert_holds(table_of(rayimg.load(s3.url, storage_options=s3.options, read_on=read_on)), files)


def test_files_that_only_this_process_has():
    files = sample_files()
    fsspec.filesystem("memory").pipe({f"/loaded/{name}": data for name, data in files.items()})
    assert_holds(table_of(rayimg.load("memory://loaded")), files)


def test_a_table_keeps_its_order_and_columns(pets):
    chosen = rayimg.scan(pets).take([200, 3, 3]).append_column("weight", pa.array([1.5, 2.5, 3.5]))
    assert table_of(rayimg.load(chosen)).equals(rayimg.read(chosen))


def test_a_map_follows_on_one_cpu(pets):
    code = """
import ray, rayimg, sys, rayimg.pipeline.distribute as distribute
ray.init(address="local", num_cpus=1, include_dashboard=False, object_store_memory=200 << 20)
distribute._WORTH_AN_ACTOR = 0
rows = rayimg.load(sys.argv[1]).map_batches(lambda batch: {"id": batch["id"]}).take_all()
assert [row["id"] for row in rows] == list(range(300))
"""
    subprocess.run([sys.executable, "-c", code, pets], check=True, timeout=150)


def test_a_dataset_as_a_source_says_what_to_pass(pets):
    dataset = rayimg.load(pets, pixels="none")
    with pytest.raises(rayimg.Error, match="to_pandas"):
        rayimg.read(dataset)
    assert rayimg.read(dataset.to_pandas())["path"].equals(rayimg.read(pets)["path"])
