"""Packs, patch stores and Loader states that 0.1.0 wrote. They are never written again."""

import json
from pathlib import Path

import fsspec
import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rayimg

HERE = Path(__file__).parent
STATES = json.loads((HERE / "loader_state_1/states.json").read_text())
PIXELS = [(np.arange(8 * 12 * 3).reshape(8, 12, 3) + 7 * n).astype("uint8") for n in range(3)]
MASKS = [((np.arange(8 * 12).reshape(8, 12, 1) + n) % 3).astype("uint8") for n in range(3)]
PATHS = ["memory://pets/cat/0.png", "memory://pets/cat/1.png", "memory://pets/猫/2.png"]


def assert_has_the_pictures(table):
    assert_array_equal(rayimg.to_numpy(table["image"]), np.stack(PIXELS), strict=True)
    assert_array_equal(rayimg.to_numpy(table["mask"]), np.stack(MASKS), strict=True)
    assert table["label_id"].to_pylist() == [0, 0, 1]


def test_parquet_pack_1():
    table = rayimg.read(HERE / "parquet_pack_1", masks="mask")
    assert_has_the_pictures(table)
    assert table.select(["label", "source_path", "weight", "txt"]).to_pydict() == {
        "label": ["cat", "cat", "猫"],
        "source_path": PATHS,
        "weight": [0.5, None, 2],
        "txt": ["a cat", "two\nlines", None],
    }


def test_tar_pack_1():
    table = rayimg.read(
        HERE / "tar_pack_1",
        sidecars=["cls", "json", "txt"],
        masks=lambda path: path.replace(".png::", ".mask.png::"),
    )
    assert_has_the_pictures(table)
    assert table["txt"].to_pylist() == ["a cat", "two\nlines", ""]
    records = [json.loads(text) for text in table["json"].to_pylist()]
    assert [(one["path"], one["weight"]) for one in records] == list(zip(PATHS, [0.5, None, 2], strict=True))


def test_patch_store_2():
    with rayimg.hdf5.PatchDataset(HERE / "patch_store_2.h5", masks=True) as data:
        patches, masks = zip(*(data[index] for index in range(len(data))), strict=True)
    assert_array_equal(patches, [one[:, x : x + 6].transpose(2, 0, 1) for one in PIXELS for x in (0, 6)])
    assert_array_equal(masks, [one[:, x : x + 6, 0] for one in MASKS for x in (0, 6)])
    with rayimg.hdf5.PatchDataset(HERE / "patch_store_2.h5") as data:
        assert [data.classes[data[index][1]] for index in range(6)] == ["cat"] * 4 + ["猫"] * 2
    with h5py.File(HERE / "patch_store_2.h5") as file:
        assert_array_equal(file["columns/weight"], [0.5, 0.5, np.nan, np.nan, 2, 2])


@pytest.fixture
def stored():
    """A state depends on its files' paths, which are the same in memory wherever the checkout is."""
    memory, top = fsspec.filesystem("memory"), HERE / "loader_state_1"
    for path in [*top.rglob("*.p*"), *top.rglob("*.tar")]:
        memory.pipe(f"/released/{path.relative_to(top).as_posix()}", path.read_bytes())
    yield "memory://released"
    memory.rm("/released", recursive=True)


def test_loader_state_1_of_a_folder(stored):
    options = {"shuffle": 3, "size": (4, 4), "fit": rayimg.RandomCrop(), "columns": ["id", "region"]}
    loader, recorded = rayimg.Loader(f"{stored}/folder", 2, **options), STATES["folder"]
    loader.load_state_dict(recorded["state"])
    rest = [(batch["id"].tolist(), batch["region"].tolist()) for batch in loader]
    assert rest == list(zip(recorded["ids"], recorded["regions"], strict=True))


def test_loader_state_1_of_shards_that_had_other_labels(stored):
    loader, recorded = rayimg.Loader(f"{stored}/shards/s{{0..1}}.tar", 2, shuffle=1), STATES["shards"]
    loader.load_state_dict(recorded["state"])
    assert [batch["image"][:, 0, 0, 0].tolist() for batch in loader] == recorded["pixels"]


def test_loader_state_1_of_parquet_finishes_its_epoch_in_its_old_order(stored):
    """The file holds 136 MB of blank pictures, which 0.1.0 mixed in two halves."""
    first, second = (
        rayimg.Loader(f"{stored}/groups.parquet", 40, shuffle=3, size=(4, 4), columns=["id"]) for _ in "12"
    )
    recorded = STATES["groups.parquet"]
    first.load_state_dict(recorded["state"])
    assert next(iter(first))["id"].tolist() == recorded["ids"][0]
    second.load_state_dict(first.state_dict())
    assert [batch["id"].tolist() for batch in second] == recorded["ids"][1:]
