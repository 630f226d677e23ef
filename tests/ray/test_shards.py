"""Streamed shards on Ray, where a worker or a node dies in the middle of one."""

import os
import signal
import time
from threading import Thread

import numpy as np
import pytest

import rayimg
from benchmarks.nodes import Nodes
from rayimg.core import streamed
from rayimg.ray import load as distribute
from tests.pictures import table_of
from tests.shards import grey, greys, ids, tar_of, write_shards

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


@pytest.fixture(scope="module")
def nodes():
    with Nodes() as nodes:
        nodes.add("a")
        yield nodes


@pytest.fixture
def source(nodes, http, monkeypatch):
    """Two shards of 100 rows, each of which gives ten blocks."""
    monkeypatch.setattr(distribute.engine, "block_bytes", lambda: 80_000)
    for shard in range(2):
        pairs = ((f"{at}.png", grey(at, 100), f"{at}.cls") for at in range(100 * shard, 100 * shard + 100))
        members = [one for name, data, label in pairs for one in [(name, data), (label, b"1")]]
        (http.folder / f"{shard}.tar").write_bytes(tar_of(members))
    return http.url + "/{0..1}.tar"


def dying_at(value, mark):
    def transform(image):
        if image.max() == value and not mark.exists():
            time.sleep(0.5)  # for Ray to take the blocks so far
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return image

    return transform


def test_load_gives_the_rows_of_stream(nodes, http, monkeypatch):
    """The first rows have tasks of their own, and still no byte is fetched twice."""
    monkeypatch.setattr(streamed, "_WORTH_A_HEAD", 0)
    monkeypatch.setattr(streamed, "_HEAD_BYTES", 500_000)
    source = f"{http.url}/{write_shards(http.folder, 3, 80, noise=20_000)}"
    options = {"indexed": False, "sidecars": "txt"}
    loaded = table_of(rayimg.load(source, read_on="workers", **options))
    assert http.bytes_sent == sum(path.stat().st_size for path in http.folder.iterdir())
    assert loaded.equals(rayimg.read(source, **options))
    rest = table_of(rayimg.load(source, exclude=loaded.slice(0, 100), read_on="driver", **options))
    assert rest.equals(loaded.slice(100))
    shuffled = rayimg.load(source, shuffle=True, **options)
    first, second = table_of(shuffled), table_of(shuffled)
    assert first["id"] != second["id"] and first.take(np.argsort(first["id"])).equals(loaded)


@pytest.mark.parametrize("shuffle", [None, 1])
def test_a_worker_dies_in_mid_shard(source, tmp_path, shuffle):
    options = {"indexed": False, "shuffle": shuffle, "threads": 1}
    table = table_of(rayimg.load(source, transform=dying_at(170, tmp_path / "died"), **options))
    assert (tmp_path / "died").exists()
    assert sorted(zip(table["id"].to_pylist(), greys(table), strict=True)) == list(
        zip(ids(2, 100), range(200), strict=True)
    )


def test_a_shard_that_broke_off_on_only_one_try_is_refused(source, http, tmp_path):
    whole = (path := http.folder / "1.tar").read_bytes()
    images = rayimg.load(
        source, indexed=False, transform=dying_at(140, tmp_path / "died"), on_error="record", threads=1
    )
    path.write_bytes(whole[: len(whole) // 2])

    def mend():
        while not (tmp_path / "died").exists():
            time.sleep(0.002)
        path.write_bytes(whole)

    Thread(target=mend, daemon=True).start()
    with pytest.raises(rayimg.Error, match="lost or repeated"):
        table_of(images)


def test_a_node_dies_in_mid_shard(nodes, source, tmp_path):
    nodes.add("doomed")

    def transform(image):
        if os.environ["NODE_NAME"] == "doomed" and image.max() % 100 == 70:
            (tmp_path / "reached").touch()
            time.sleep(60)
        time.sleep(0.05)
        return image

    def kill():
        while not (tmp_path / "reached").exists():
            time.sleep(0.05)
        nodes.remove("doomed")

    (killer := Thread(target=kill, daemon=True)).start()
    table = table_of(rayimg.load(source, indexed=False, transform=transform, threads=1))
    killer.join(5)
    assert "doomed" not in nodes.workers
    assert (table["id"].to_pylist(), greys(table)) == (ids(2, 100), list(range(200)))
