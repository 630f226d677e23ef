"""A head with no CPUs and two workers, which cannot see one of the driver's folders."""

import os
import shutil
import signal
import time
import zipfile
from collections import Counter
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import tifffile

import rayimg
from benchmarks.nodes import Nodes, bytes_read_for_workers, can_hide, node_name
from rayimg.job import parse
from rayimg.ray.load import _RayEngine
from tests.features.volumes.making import write_slice
from tests.pictures import assert_holds, encode, picture, sample_files, table_of, write

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]
FILES = sample_files([f"class{n // 100}/{n:03d}.jpg" for n in range(400)])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    hidden = write(tmp_path_factory.mktemp("hidden"), FILES) if can_hide() else None
    with Nodes() as nodes:
        nodes.add("a", "b", hide=hidden)
        yield SimpleNamespace(
            nodes=nodes, hidden=hidden, shared=write(tmp_path_factory.mktemp("shared"), FILES)
        )


@pytest.fixture
def hidden(cluster):
    return cluster.hidden or pytest.skip("hiding a folder from a node needs root")


def slowly(image):
    time.sleep(0.01)
    return node_name(image)


def rows_by_node(table):
    return Counter(name.tobytes().decode() for name in rayimg.arrays(table["image"]))


def test_one_slide_spreads_over_the_nodes(cluster, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (1024, 1024, 3), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", noise, tile=(64, 64))
    tiles = rayimg.Tiles((40, 40))
    assert table_of(rayimg.load(tmp_path, tiles=tiles)).equals(rayimg.read(tmp_path, tiles=tiles))
    rows = rows_by_node(table_of(rayimg.load(tmp_path, tiles=tiles, transform=slowly)))
    assert rows.keys() == {"a", "b"} and rows.total() == 625


def test_workers_read_shared_files_themselves(cluster, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (600, 600, 3), np.uint8)
    files = {f"{n:02d}.png": encode(noise, "PNG") for n in range(20)}
    write(tmp_path, files)
    moved = []
    for read_on in ("driver", "driver", None):  # the first imports what the relay needs
        before = bytes_read_for_workers()
        assert_holds(table_of(rayimg.load(tmp_path, read_on=read_on)), files)
        moved.append((bytes_read_for_workers() - before) / sum(map(len, files.values())))
    assert 1 <= moved[1] < 1.2  # each file once, still encoded
    assert moved[2] < 0.05


@pytest.mark.parametrize("read_on", [None, "driver"])
def test_files_that_only_the_driver_sees(hidden, read_on):
    assert_holds(table_of(rayimg.load(hidden, read_on=read_on)), FILES)


def test_the_workers_really_cannot_see_them(hidden):
    with pytest.raises(rayimg.Error, match="no such file"):
        rayimg.load(hidden, read_on="workers").take(1)


@pytest.mark.parametrize("is_hidden", [False, True])
def test_one_zip_is_shared_out(cluster, request, tmp_path, is_hidden):
    path = request.getfixturevalue("hidden") / ".private" if is_hidden else tmp_path
    path.mkdir(exist_ok=True)
    with zipfile.ZipFile(path / "all.zip", "w") as archive:
        for name, data in FILES.items():
            archive.writestr(name, data)
    counts = rows_by_node(table_of(rayimg.load(path / "all.zip", transform=slowly)))
    assert counts.total() == 400
    assert min(counts["a"], counts["b"]) > 100


def test_series_and_saving_with_hidden_files(hidden):
    export = hidden / ".export"
    export.mkdir()
    for n in range(12):
        write_slice(export / f"{n}.dcm", -(n % 6), n, SeriesInstanceUID=f"1.2.{n // 6}")
    assert table_of(rayimg.load(export, series=True)).equals(rayimg.read(export, series=True))
    saved = rayimg.save(rayimg.load(hidden / "class0"), hidden / ".saved")
    assert rayimg.read(saved["path"].to_pylist())["image"].equals(rayimg.read(hidden / "class0")["image"])


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_step_maps_many_files_on_the_workers(cluster, request, is_hidden):
    folder = request.getfixturevalue("hidden") if is_hidden else cluster.shared
    names = list(FILES)[:40]

    def content(storage, location):
        return os.environ["NODE_NAME"], storage.open(location).head

    locations = [str(folder / name) for name in [*names, "absent.jpg"]]
    results = _RayEngine(parse({}), None).map(content, locations)
    for name in names:
        node, data = next(results)
        assert node in ("a", "b")
        assert data == FILES[name]
    with pytest.raises((FileNotFoundError, rayimg.Error), match=r"(?i)no such file"):
        next(results)


def test_a_killed_actor_loses_and_repeats_no_row(cluster, tmp_path):
    victim = rayimg.arrays(rayimg.read(cluster.shared)["image"])[210].copy()

    def die_once(image):
        if np.array_equal(image, victim) and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return image

    assert_holds(table_of(rayimg.load(cluster.shared, actors=1, transform=die_once)), FILES)
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize("actors", [None, 1])
def test_a_file_that_always_kills_its_process_is_named(cluster, tmp_path, actors):
    write(tmp_path, sample_files() | {"dogs/fatal.png": encode(picture(13, 13), "PNG")})
    images = rayimg.load(tmp_path, actors=actors, transform=lambda x: os.abort() if len(x) == 13 else x)
    with pytest.raises(rayimg.Error, match=r"dogs/fatal\.png: the worker's process died"):
        images.take_all()


def test_a_slow_consumer_holds_the_readers_back(cluster, tmp_path):
    write(tmp_path, {"large.png": encode(np.zeros((1000, 1000, 3), np.uint8), "PNG")})
    log = tmp_path / "decoded"

    def note(image):
        with open(log, "a") as stream:
            stream.write(".")
        return image

    batches = iter(rayimg.load([tmp_path / "large.png"] * 3000, transform=note).iter_batches(batch_size=8))
    next(batches)
    seen = -1
    while seen != (seen := log.stat().st_size):
        time.sleep(3)
    assert seen < 400  # 1.2 GB, the size of the stores and a little, of 9 GB


def test_workers_that_cannot_see_the_folder_leave_packs_to_the_driver(cluster, hidden):
    saved = rayimg.save(rayimg.load(cluster.shared / "class0"), hidden / ".packs", pack="tar", pack_rows=60)
    assert saved["rows"].to_pylist() == [60, 40]


def test_a_node_dies_in_mid_save(cluster, tmp_path):
    cluster.nodes.add("doomed")
    paths, out = [cluster.shared / name for name in FILES] * 4, tmp_path / "packs"

    def kill():
        while not list(out.glob("shard-*")):
            time.sleep(0.05)
        cluster.nodes.remove("doomed")

    (killer := Thread(target=kill, daemon=True)).start()
    images = rayimg.load(paths, transform=lambda image: time.sleep(0.02) or image, threads=1)
    rayimg.save(images, out, pack="parquet", pack_rows=50)
    killer.join()
    assert rayimg.scan(out)["id"].to_pylist() == list(range(len(paths)))


def test_nodes_leave_and_join_in_mid_load(cluster):
    paths = [cluster.shared / name for name in FILES] * 8
    blocks = rayimg.load(paths, transform=slowly).iter_batches(batch_size=None, batch_format="pyarrow")
    taken = []
    for block in blocks:
        taken.append(block)
        if "b" in rows_by_node(block) and "b" in cluster.nodes.workers:
            cluster.nodes.add("late", cpus=2)
            cluster.nodes.remove("b")
    table = pa.concat_tables(taken)
    assert table["id"].to_pylist() == list(range(len(paths)))
    assert set(rows_by_node(table)) == {"a", "b", "late"}


@pytest.mark.parametrize(("missing", "advice"), [("rayimg", "pip install"), ("pi_heif", r"\.\[heic\]")])
def test_a_worker_says_what_it_lacks(cluster, tmp_path, missing, advice):
    write(tmp_path, {"sitecustomize.py": f"import sys; sys.modules[{missing!r}] = None".encode()})
    cluster.nodes.remove(*cluster.nodes.workers)
    cluster.nodes.add(f"no-{missing}", environment={"PYTHONPATH": str(tmp_path)})
    photo = os.path.join(os.path.dirname(__file__), "../formats/heic/rgb10.heic")
    with pytest.raises(Exception, match=advice):
        rayimg.load(photo).take(1)


def test_a_worker_with_another_checkout_is_refused(cluster, tmp_path):
    other = shutil.copytree(Path(rayimg.__file__).parent, tmp_path / "rayimg")
    (other / "added.py").write_text("changed = True")
    # The driver's folder comes first on a worker's path, so the other copy is imported before that is set.
    write(tmp_path, {"sitecustomize.py": b"import rayimg"})
    cluster.nodes.remove(*cluster.nodes.workers)
    cluster.nodes.add("other", environment={"PYTHONPATH": str(tmp_path)})
    with pytest.raises(ImportError, match=r"it has \S+, and the driver has \S+\). Install the driver's"):
        rayimg.load(cluster.shared).take(1)
