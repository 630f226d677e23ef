"""Many pictures are surveyed and cut by whoever reads them, and give the tiles that a listing gives."""

import numpy as np
import pyarrow as pa
import pytest
import tifffile
from PIL import Image

import rayimg
from rayimg import job
from rayimg.core import deferred
from rayimg.core.partitioning import Workers
from rayimg.features.tiles import step
from tests.pictures import table_of

TILES = {"tiles": rayimg.Tiles((4, 4)), "on_error": "record"}


@pytest.fixture
def folder(tmp_path):
    random = np.random.default_rng(0)
    for number in range(70):
        (place := tmp_path / "slides" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        side = 96 if number == 30 else 8
        Image.fromarray(random.integers(0, 255, (side, side), np.uint8)).save(place / f"{number:02}.png")
    tifffile.imwrite(place / "scenes.tif", np.full((8, 4), 7, np.uint8))
    tifffile.imwrite(place / "scenes.tif", np.full((4, 12), 9, np.uint8), append=True)
    (place / "cut.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    return tmp_path / "slides"


def test_the_rows_are_the_listed_rows(folder):
    assert job.prepare(folder, job.parse(TILES)).deferred
    listed = rayimg.read(folder, indexed=True, **TILES)
    assert len(listed) == 69 * 4 + 24 * 24 + 5 + 1
    assert rayimg.read(folder, **TILES).equals(listed, check_metadata=True)
    assert rayimg.read(folder, exclude=listed[:301], **TILES).equals(listed[301:])


def test_only_a_shuffled_call_has_a_limit(folder, monkeypatch):
    monkeypatch.setattr(step, "MOST_ROWS", 600)
    monkeypatch.setattr(job, "MOST_AT_ONCE", 10)
    monkeypatch.setattr(deferred, "MOST_AT_ONCE", 10)
    assert len(rayimg.scan(folder / "a", **TILES)) == 34 * 4 + 24 * 24
    with pytest.raises(rayimg.Error, match="more tiles than one call lists"):
        rayimg.scan(folder / "a", shuffle=1, **TILES)


def test_small_pictures_are_reported_once(folder):
    with pytest.warns(UserWarning, match="smaller than a tile.*all 71 like it") as caught:
        assert len(rayimg.scan(folder, tiles=rayimg.Tiles((32, 32)), on_error="record")) == 9 + 1
    assert len(caught) == 1


@pytest.mark.parametrize("slots", [1, 7, 200])
def test_tasks_share_a_large_picture(folder, slots):
    prepared = job.prepare(folder, job.parse(TILES))
    storage, late = prepared.storage(), prepared.deferred
    parts = list(late.partitions(late.costs(prepared.spec, storage), Workers(slots, slots, 1 << 27)))
    tables = [
        table.columns.select(["path", "region"])
        for one in parts
        for table in one.tables(late.expand, storage)
    ]
    assert pa.concat_tables(tables).equals(
        rayimg.scan(folder, **TILES).select(["path", "region"]).cast(tables[0].schema)
    )
    assert slots == 1 or max(map(len, tables)) < 24 * 24


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("shuffle", [None, 3])
def test_a_loader_with_epoch_rows_goes_round_its_own_pictures(folder, shuffle):
    def made(rank):
        options = {"tiles": TILES["tiles"], "on_error": "skip", "columns": "path", "shuffle": shuffle}
        return rayimg.Loader(folder, 50, rank=rank, world_size=2, epoch_rows=1730, **options)

    epochs = [list(made(rank)) for rank in range(2)]
    paths = [{path for batch in epoch for path in batch["path"]} for epoch in epochs]
    assert [len(epoch) for epoch in epochs] == [len(made(0))] * 2 == [18, 18]
    assert not paths[0] & paths[1] and len(paths[0] | paths[1]) == 72
    stopped, resumed = made(1), made(1)
    for _ in zip(range(5), stopped, strict=False):
        pass
    resumed.load_state_dict(stopped.state_dict())
    for ours, whole in zip(resumed, epochs[1][5:], strict=True):
        assert np.array_equal(ours["image"], whole["image"])


@pytest.mark.slow
def test_load_gives_the_listed_rows(folder, local_ray):
    assert table_of(rayimg.load(folder, **TILES)).equals(rayimg.read(folder, indexed=True, **TILES))
