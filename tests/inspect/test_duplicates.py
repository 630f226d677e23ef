import importlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rayimg
from rayimg.inspect import hamming
from tests.pictures import encode, picture, write


def clustered(count, seed):
    """Families of near and equal hashes, whose top byte never varies."""
    chance = np.random.default_rng(seed)
    centres = np.random.default_rng(0).integers(0, 2**56, count // 4, np.uint64) | 0x81 << 56
    hashes = chance.choice(centres, count)
    for _ in range(6):
        hashes ^= (chance.random(count) < 0.5).astype(np.uint64) << chance.integers(0, 56, count, np.uint64)
    return hashes.tolist()


def table_of(hashes, prefix="a"):
    return pa.table(
        {"path": [f"{prefix}{n}" for n in range(len(hashes))], "phash": pa.array(hashes, pa.uint64())}
    )


def by_hand(left, right, distance):
    return [
        {"path": f"a{i}", "other": f"{'a' if right is None else 'b'}{j}", "distance": (a ^ b).bit_count()}
        for i, a in enumerate(left)
        for j, b in enumerate(left if right is None else right)
        if (right is not None or i < j) and None not in (a, b) and (a ^ b).bit_count() <= distance
    ]


def assert_as_by_hand(left, right, distance):
    assert rayimg.duplicates(table_of(left), distance=distance).to_pylist() == by_hand(left, None, distance)
    found = rayimg.duplicates(table_of(left), table_of(right, "b"), distance)
    assert found.to_pylist() == by_hand(left, right, distance)


def test_every_distance():
    for distance in range(65):
        assert_as_by_hand([0, None, 2**64 - 1, *clustered(40, 1)], [*clustered(40, 2), None, 0], distance)


@pytest.mark.parametrize("distance", [0, 1, 2, 3, 6, 7, 10, 13])
@pytest.mark.parametrize("lookup_cost", [0.001, 1])
def test_the_index_finds_what_brute_force_does(monkeypatch, distance, lookup_cost):
    for name, value in {"_BLOCK": 50, "_PROBE_COST": 0, "_CANDIDATE_COST": 1, "_SAMPLES": 500}.items():
        monkeypatch.setattr(hamming, name, value)
    monkeypatch.setattr(hamming, "_LOOKUP_COST", lookup_cost)
    left, right = clustered(300, 1), clustered(280, 2)
    assert hamming.choose_keys(np.array(left, np.uint64), np.array(right, np.uint64), distance)
    assert_as_by_hand(left, right, distance)


def test_planted_pairs_among_many():
    hashes = np.random.default_rng(0).integers(0, 2**64, 50_000, np.uint64)
    hashes[-3:] = hashes[:3] ^ np.array([0, 0x8040201008040000, 0x7F], np.uint64)
    assert rayimg.duplicates(table_of(hashes)).to_pylist() == [
        {"path": "a0", "other": "a49997", "distance": 0},
        {"path": "a1", "other": "a49998", "distance": 6},
    ]


def test_every_kind_of_result(tmp_path, local_ray):
    files = {
        "a.png": encode(picture(), "PNG"),
        "b.jpg": encode(picture()),
        "cut.jpg": encode(picture())[:-300],
    }
    folder = write(tmp_path, files | {"c.png": encode(255 - picture(), "PNG")})
    options = {"hashes": ["phash"], "on_error": "record"}
    table = rayimg.read(folder, **options)
    exact = table.to_pandas(types_mapper={pa.uint64(): pd.UInt64Dtype()}.get)
    objects = table.to_pandas(integer_object_nulls=True)
    verbs = (rayimg.scan, rayimg.stream, rayimg.load)
    for rows in (table, table.to_pandas(), exact, objects, *(verb(folder, **options) for verb in verbs)):
        (pair,) = rayimg.duplicates(rows).to_pylist()
        assert (pair["path"], pair["other"]) == (str(folder / "a.png"), str(folder / "b.jpg"))
    with pytest.raises(rayimg.Error, match="rounded to floats"):
        rayimg.duplicates(table.to_pandas(ignore_metadata=True))


def test_nothing_to_compare():
    for rows in ((table_of([]),), (table_of([None, 1]),), (table_of([1]), table_of([None]))):
        found = rayimg.duplicates(*rows)
        assert (len(found), found.column_names) == (0, ["path", "other", "distance"])


def test_refusals(monkeypatch):
    with pytest.raises(rayimg.Error, match=r'hashes=\["phash"\]'):
        rayimg.duplicates(pa.table({"path": ["a"]}))
    for distance in (-1, 65, 1.5):
        with pytest.raises(rayimg.Error, match="distance must"):
            rayimg.duplicates(table_of([1]), distance=distance)
    blank = table_of([0] * 100_000)
    for rows in ((blank,), (blank, blank)):
        with pytest.raises(rayimg.Error, match="More than 10,000,000 pairs"):
            rayimg.duplicates(*rows)
    monkeypatch.setattr(importlib.import_module("rayimg.inspect.duplicates"), "MOST_PAIRS", 100)
    with pytest.raises(rayimg.Error, match="More than 100 pairs"):
        rayimg.duplicates(table_of(range(64)))
