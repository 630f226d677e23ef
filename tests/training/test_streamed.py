"""A Loader over shards that stream."""

import json
from itertools import islice

import pytest

import rayimg
from rayimg.sources import streaming
from rayimg.sources.listing import shards
from rayimg.training import streamed
from tests.shards import ids, samples, tar_of, write_shards


@pytest.fixture(autouse=True)
def small_rounds(monkeypatch):
    monkeypatch.setattr(shards, "_FIRST_SPAN", 9000)
    monkeypatch.setattr(shards, "CHUNK_BYTES", 9000)
    monkeypatch.setattr(streaming, "_MIXED_BYTES", (1, 1 << 20))
    monkeypatch.setattr(streaming, "MIXED_PARTS", 3)
    monkeypatch.setattr(streamed, "LEAST_ROWS", 6)


def make(source, batch_size=4, **options):
    return rayimg.Loader(source, batch_size, **{"indexed": False, "columns": ["id"], **options})


def ids_of(loader):
    return [one for batch in loader for one in batch["id"].tolist()]


def plain(batches):
    return [{name: value.tolist() for name, value in batch.items()} for batch in batches]


def test_an_epoch_has_every_row_and_a_new_order(tmp_path):
    write_shards(tmp_path, 5, 7)
    batches = list(make(tmp_path))
    assert [len(batch["id"]) for batch in batches] == [4] * 8 + [3]
    assert ids_of(batches) == ids(5, 7)
    assert [int(one.flat[0]) for batch in batches for one in batch["image"]] == list(range(35))
    loader = make(tmp_path, shuffle=True)
    first, second = ids_of(loader), ids_of(loader)
    assert first != second and sorted(first) == sorted(second) == ids(5, 7)
    assert len(ids_of(make(tmp_path, drop_last=True))) == 32


def test_what_needs_a_count_is_refused(tmp_path):
    write_shards(tmp_path)
    with pytest.raises(TypeError, match=r"epoch_rows.*indexed=True") as refusal:
        len(make(tmp_path))
    assert isinstance(refusal.value, rayimg.Error)
    with pytest.raises(rayimg.Error, match=r"epoch_rows.*indexed=True"):
        make(tmp_path, rank=0, world_size=2)
    with pytest.raises(rayimg.Error, match="`classes`"):
        _ = make(tmp_path).classes
    assert make(tmp_path, classes=["2", "0", "1"]).classes == ["2", "0", "1"]
    for needy in ({"weights": "balanced", "shuffle": 1}, {"buckets": [(4, 4)]}):
        with pytest.raises(rayimg.Error, match="indexed=False"):
            make(tmp_path, **needy)
    with pytest.raises(rayimg.Error, match="indexed=False"):
        rayimg.ImageDataset(tmp_path, indexed=False)


@pytest.mark.parametrize("shuffle", [None, 1])
def test_ranks_fetch_their_own_shards_once(http, shuffle):
    source = f"{http.url}/{write_shards(http.folder, 8, 6)}"
    ranks = [make(source, rank=rank, world_size=4, epoch_rows=48, shuffle=shuffle) for rank in range(4)]
    http.requests.clear()
    given = list(map(ids_of, ranks))
    assert sorted(one for some in given for one in some) == ids(8, 6)
    assert [len({one // 10**9 for one in some}) for some in given] == [2] * 4
    assert len(http.requests) == 7  # the first shard came whole when it was looked at


def test_ranks_share_shards_that_are_too_few(tmp_path):
    write_shards(tmp_path, 2, 12)
    given = [ids_of(make(tmp_path, rank=rank, world_size=6, epoch_rows=24, shuffle=1)) for rank in range(6)]
    assert sorted(one for some in given for one in some) == ids(2, 12)


def test_epoch_rows_goes_round_with_new_crops(tmp_path):
    write_shards(tmp_path, 2, 3)
    crop = {"size": 2, "fit": rayimg.RandomCrop(seed=1), "columns": ["id", "region"]}
    loader = make(tmp_path, epoch_rows=21, rank=1, world_size=2, **crop)
    batches = list(loader)
    assert len(loader) == len(batches) == 3
    assert ids_of(batches) == (ids(2, 3)[3:] * 4)[:11]
    assert len({str(region) for batch in batches for region in batch["region"]}) > 3


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": 2},
        {"shuffle": 2, "epoch_rows": 90, "rank": 1, "world_size": 2, "drop_last": True},
        {"shuffle": 2, "epoch_rows": 300, "rank": 6, "world_size": 11},
        {"shuffle": 2, "exclude": True},
    ],
)
def test_a_state_resumes_exactly(tmp_path, options):
    write_shards(tmp_path, 5, 7)
    (tmp_path / "shard-002.tar").write_bytes(tar_of([*samples(range(5)), ("bad.png", b"no"), *samples([9])]))
    if "exclude" in options:
        options = options | {"exclude": rayimg.scan(tmp_path, on_error="record")["path"].to_pylist()[::3]}
    options = options | {"size": 2, "fit": rayimg.RandomCrop(), "on_error": "skip"}
    options["augment"] = lambda sample, rng: sample | {"draw": rng.random()}
    loader, states, whole = make(tmp_path, **options), [], []
    for batch in loader:
        whole += plain([batch])
        states.append(json.loads(json.dumps(loader.state_dict())))
    following = plain(loader)
    for given, state in enumerate(states, 1):
        for rank in (state["rank"], -1)[: 1 + given % 2]:
            (again := make(tmp_path, **options)).load_state_dict(state | {"rank": rank})
            assert again.state_dict() == state or rank < 0
            assert plain(again) == (whole[given:] or following)


def test_a_resumed_rank_fetches_only_shards_with_rows_to_give(http):
    source = f"{http.url}/{write_shards(http.folder, 9, 5)}"
    for given in range(1, 11, 2):
        loader = make(source, shuffle=3)
        batches = iter(loader)
        list(islice(batches, given))
        state, rest = loader.state_dict(), ids_of(batches)
        (again := make(source, shuffle=3)).load_state_dict(state)
        http.requests.clear()
        assert ids_of(again) == rest
        assert {int(one.path[7:10]) for one in http.requests} == {one // 10**9 for one in rest} - {0}


def test_a_batch_of_bad_rows_gets_stand_ins(tmp_path):
    write_shards(tmp_path, 2, 4)
    (tmp_path / "shard-002.tar").write_bytes(b"damaged")
    with pytest.warns(UserWarning, match="Skipped 1"):
        assert [len(batch["id"]) for batch in make(tmp_path, on_error="skip")] == [4, 4, 1]


def test_views_of_streamed_rows(tmp_path):
    write_shards(tmp_path)
    views = {"small": rayimg.View((2, 2), rayimg.RandomCrop(), count=3)}
    assert [batch["small"].shape[:2] for batch in make(tmp_path, 8, views=views)] == [(3, 8), (3, 7)]


def test_a_loader_with_no_length_is_true(tmp_path):
    write_shards(tmp_path)
    assert make(tmp_path)


@pytest.mark.parametrize("shuffle", [None, 3])
def test_a_rank_whose_shards_have_no_rows_borrows_others(tmp_path, shuffle):
    write_shards(tmp_path, 3, 5)
    options = {"exclude": rayimg.scan(tmp_path)[5:10], "epoch_rows": 42, "world_size": 3, "shuffle": shuffle}
    for rank in range(3):
        loader, resumed = make(tmp_path, rank=rank, **options), make(tmp_path, rank=rank, **options)
        first = next(batches := iter(loader))
        resumed.load_state_dict(loader.state_dict())
        rest = ids_of(batches)
        assert len(first["id"]) + len(rest) == 14 and not set(rest) & set(ids(3, 5)[5:10])
        assert ids_of(resumed) == rest
