"""A worker dies in the middle of a shard, and a file's fault comes or goes before Ray reads it again."""

import os
import time

import numpy as np
import pytest

import rayimg
from rayimg.core import partitioning
from rayimg.ray import load as distribute
from tests.pictures import encode, table_of, write

pytestmark = [pytest.mark.usefixtures("local_ray"), pytest.mark.timeout(300)]
COUNT, FLAKY, FATAL = 120, 3, 110


@pytest.fixture
def load(tmp_path, monkeypatch):
    """One shard of many blocks, whose first try dies near its end. `change` may tell the tries apart."""
    files = {f"{n:03d}.png": encode(np.full((100, 100, 3), n, np.uint8), "PNG") for n in range(COUNT)}
    folder, died = write(tmp_path / "pictures", files), tmp_path / "died"
    monkeypatch.setattr(partitioning, "even_cuts", lambda *arguments: [0, COUNT])
    monkeypatch.setattr(distribute.engine, "block_bytes", lambda: 250_000)

    def load(change, on_error):
        def transform(image):
            if image.max() == FATAL and not died.exists():
                time.sleep(0.5)  # for Ray to take the blocks so far
                died.touch()
                os._exit(1)
            return change(image, died.exists())

        images = rayimg.load(folder, transform=transform, on_error=on_error, threads=1)
        table = table_of(images)
        assert died.exists()
        return table

    return load


def fails(on_retry):
    def change(image, is_retry):
        if image.max() == FLAKY and is_retry == on_retry:
            raise TimeoutError("a passing fault")
        return image

    return change


@pytest.mark.parametrize("on_error", ["skip", "record"])
def test_a_fault_that_goes_neither_loses_nor_repeats_a_row(load, on_error):
    table = load(fails(on_retry=False), on_error)
    assert table["id"].to_pylist() == [n for n in range(COUNT) if n != FLAKY or on_error == "record"]
    assert table["error"].null_count == COUNT - 1


@pytest.mark.parametrize(("on_error", "advice"), [("skip", "sound before"), ("raise", "Mend it")])
def test_a_fault_that_comes_is_named(load, on_error, advice):
    """Left to itself, Ray would drop this error with the blocks that it already has."""
    with pytest.raises(rayimg.Error, match=rf"003\.png.*a passing fault.*{advice}"):
        load(fails(on_retry=True), on_error)


def test_blocks_that_end_elsewhere_are_refused(load):
    with pytest.raises(rayimg.Error, match="came out differently"):
        load(lambda image, is_retry: image[:50] if is_retry else image, "raise")
