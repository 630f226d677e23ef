"""A source whose parts list themselves gives the rows of the same files listed up front."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import rayimg
from rayimg import job
from rayimg.layouts.registry import Dataset
from rayimg.sources.listing.listing import Listing
from rayimg.sources.listing.parts import Parts, sliced


@pytest.fixture
def folder(tmp_path):
    for number in range(60):
        (tmp_path / "ab"[number // 30]).mkdir(exist_ok=True)
        Image.new("L", (8, 6), number).save(tmp_path / "ab"[number // 30] / f"{number:02}.png")
    return tmp_path


def stream_in_tens(monkeypatch):
    @dataclass(frozen=True)
    class Tens(Parts):
        whole: Listing

        def listings(self, place, storage):
            start = self.whole.files.paths.to_pylist().index(self.files.paths[place].as_py())
            yield sliced(self.whole, start, start + 3)
            yield sliced(self.whole, start + 3, start + 10)

    def find(candidate):
        whole = candidate.lister.list(candidate.source)
        firsts = whole.files.take(np.arange(0, 60, 10))
        return Dataset(
            Tens(sliced(whole, 0, 0), firsts, np.full(6, 10), np.full(6, 900), whole), candidate.options
        )

    monkeypatch.setattr(job, "find_dataset", find)


def test_the_verbs_give_the_listed_rows(folder, monkeypatch):
    options = {"size": (4, 4), "fit": rayimg.RandomCrop(seed=1), "hashes": "sha256"}
    listed = rayimg.read(folder, **options)
    stream_in_tens(monkeypatch)
    assert rayimg.read(folder, **options).equals(listed, check_metadata=True)
    assert [len(batch) for batch in rayimg.stream(folder, 16)] == [16, 16, 16, 12]
    shuffled = rayimg.read(folder, shuffle=3, **options)
    assert shuffled["id"].to_pylist() == rayimg.scan(folder, shuffle=3)["id"].to_pylist() != list(range(60))
    assert shuffled.take(np.argsort(shuffled["id"])).equals(listed)


@pytest.mark.slow
def test_load_gives_the_listed_rows(folder, monkeypatch, local_ray):
    listed = rayimg.read(folder)
    stream_in_tens(monkeypatch)
    blocks = rayimg.load(folder).iter_batches(batch_size=None, batch_format="pyarrow")
    assert pa.concat_tables(blocks).equals(listed)
    assert sorted(row["id"] for row in rayimg.load(folder, shuffle=True).take_all()) == list(range(60))
