"""`load` on one machine."""

import errno
import os
import shutil
import subprocess
import sys
import tarfile
import time
from dataclasses import replace

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
import tifffile

import rayimg
from rayimg.job import parse
from rayimg.ray import load as distribute
from tests.pictures import assert_holds, by_pillow, encode, picture, sample_files, table_of, write

pytestmark = [pytest.mark.usefixtures("local_ray"), pytest.mark.timeout(180)]
FILES = sample_files(
    [f"{'cats' if n < 150 else 'dogs'}/{n:03d}.{'jpg' if n % 7 else 'png'}" for n in range(300)]
)


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    return write(tmp_path_factory.mktemp("pets"), FILES)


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


def test_an_empty_job_has_the_schema(pets, tmp_path):
    images, schema = rayimg.load(pets, exclude=rayimg.scan(pets)), rayimg.read(pets).schema
    assert images.schema().base_schema == schema
    assert images.count() == 0
    assert images.take_all() == []
    assert images.materialize().schema().base_schema == schema
    assert list(images.to_pandas().columns) == schema.names
    images.write_parquet(tmp_path)


def test_the_tiles_of_one_picture_are_shared_out(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (512, 512, 3), np.uint8)
    tifffile.imwrite(tmp_path / "slide.tif", noise, tile=(64, 64), compression="zlib")
    images = rayimg.load(tmp_path, tiles=rayimg.Tiles((32, 32))).materialize()
    assert images.num_blocks() > 1
    assert table_of(images).equals(rayimg.read(tmp_path, tiles=rayimg.Tiles((32, 32))))


def test_a_shortage_and_a_bug_are_no_bad_files(pets, monkeypatch):
    def fill_the_disk(image):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(rayimg.Error, match="out of disk"):
        rayimg.load(pets, transform=fill_the_disk, on_error="skip").take(1)
    job = distribute.prepare(pets, parse({"on_error": "skip"}))
    mistaken = job.spec.columns[0]._replace(make=lambda rows, field: rows.misspelt)
    faulty = replace(job, spec=replace(job.spec, columns=(mistaken,)))
    monkeypatch.setattr(distribute, "prepare", lambda *arguments: faulty)
    with pytest.raises(AttributeError, match="misspelt"):
        rayimg.load(pets).take(1)


def test_an_unseeded_crop_is_drawn_anew_on_each_run(pets):
    images = rayimg.load(pets, size=(16, 16), fit=rayimg.RandomCrop())
    first, second = (table_of(images)["region"].to_pylist() for _ in range(2))
    assert sum(one != other for one, other in zip(first, second, strict=True)) > 290
    assert len(set(map(tuple, first))) > 290  # nor does each shard repeat the draws of the others


def test_crops_masks_and_boxes_in_every_format(pets, tmp_path):
    classes = np.random.default_rng(0).integers(0, 5, by_pillow(FILES["cats/001.jpg"]).shape[:2], np.uint8)
    mask = write(tmp_path, {"mask.png": encode(classes, "PNG")}) / "mask.png"
    paths = [str(pets / name) for name in FILES][:200]
    paths[100] = str(pets / "absent.jpg")
    source = pa.table({"path": paths, "stencil": [str(mask)] * 200, "box": [[[4, 5, 30, 28]]] * 200})
    crop = rayimg.RandomCrop(seed=5)
    options = {"size": (16, 16), "fit": crop, "masks": "stencil", "boxes": "box", "on_error": "record"}
    expected, images = rayimg.read(source, **options), rayimg.load(source, **options).materialize()
    assert table_of(images).equals(expected)
    regions, masks = expected["region"].to_pylist(), rayimg.arrays(expected["mask"])
    assert regions[100] == [0, 0, 0, 0]
    assert masks[100] is None

    def check(rows):
        for row, region, pixels in zip(rows, regions, masks, strict=True):
            assert list(row["region"]) == region
            np.testing.assert_array_equal(rayimg.arrays([row["mask"]])[0], pixels)

    check(images.take_all())
    check(images.to_pandas().to_dict("records"))
    check(
        pd.DataFrame({name: list(cells) for name, cells in images.take_batch(200).items()}).to_dict("records")
    )
    check(images.map_batches(lambda batch: batch, batch_format="pyarrow").take_all())
    images.write_parquet(tmp_path / "table")
    check(pq.read_table(tmp_path / "table").sort_by("id").to_pylist())


def test_refusals_come_at_once(tmp_path, pets):
    with pytest.raises(rayimg.Error, match=r"(?i)no images"):
        rayimg.load(write(tmp_path, {"notes": b"nothing here"}))
    with pytest.raises(rayimg.Error, match="read_on"):
        rayimg.load(pets, read_on="head")


@pytest.mark.parametrize("actors", [2, 3])
def test_a_pool_as_large_as_the_cluster_leaves_a_cpu_for_the_next_step(pets, actors):
    rows = rayimg.load(pets, actors=actors).repartition(2).map_batches(lambda batch: {"id": batch["id"]})
    assert len(rows.take_all()) == len(FILES)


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
    monkeypatch.setattr("rayimg.sources.listing.resolve._KEPT_TAR_BYTES", 0)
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
import ray, rayimg, sys, rayimg.ray.load as distribute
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


@pytest.mark.parametrize("way", ["load", "right of a union", "dataset as source"])
def test_the_workers_warnings_reach_the_driver_as_one(tmp_path, way):
    write(
        tmp_path,
        {f"{number:03}.jpg": encode(picture())[: None if number % 50 else 700] for number in range(200)},
    )
    source = tmp_path
    if way == "dataset as source":
        source = ray.data.from_items(
            [{"path": str(path)} for path in sorted(tmp_path.iterdir())], override_num_blocks=4
        )
    left = ray.data.range(1)
    rows = rayimg.load(source, on_error="skip", verify=True).select_columns(["id"])
    with pytest.warns(UserWarning, match="Skipped 4 files that are bad") as caught:
        assert len((left.union(rows) if way == "right of a union" else rows).take_all()) >= 196
    assert sum("Skipped" in str(one.message) for one in caught) == 1


def test_the_right_side_of_a_union_keeps_its_order(tmp_path):
    def slow_at_first(image):
        time.sleep(1 if image.shape[0] == 9 else 0)
        return image

    write(
        tmp_path, {f"{number:02}.png": encode(picture(8 + (number == 0), 8), "PNG") for number in range(20)}
    )
    rows = rayimg.load(tmp_path, transform=slow_at_first).drop_columns(["image"])
    both = ray.data.from_arrow(rayimg.scan(tmp_path).slice(0, 1)).union(rows)
    assert [row["id"] for row in both.take_all()] == [0, 0, *range(1, 20)]


def test_each_run_of_a_shuffled_dataset_has_its_own_order_and_crops(pets):
    rows = rayimg.load(pets, shuffle=True, size=(8, 8), fit=rayimg.RandomCrop()).select_columns(
        ["id", "region"]
    )
    first, second = ({row["id"]: list(row["region"]) for row in rows.iter_rows()} for _ in range(2))
    assert list(first) != list(second)
    assert sorted(first) == sorted(second) == list(range(len(FILES)))
    assert sum(first[one] != second[one] for one in first) > len(FILES) / 2
