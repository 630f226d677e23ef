"""Polars gives its text as views, from which Arrow cannot take rows."""

import polars as pl
import pytest

import rayimg
from tests.pictures import sample_files, write


@pytest.fixture(params=[None, rayimg.Tiles((16, 16))], ids=["files", "tiles"])
def listed(request, tmp_path):
    write(tmp_path / "pets", sample_files())
    return rayimg.scan(tmp_path / "pets", tiles=request.param, hashes=["sha256"])


def test_a_frame_shows_as_its_table_does(listed, tmp_path):
    rayimg.show(pl.from_arrow(listed)).save(tmp_path / "frame.html")
    rayimg.show(listed).save(tmp_path / "table.html")
    assert (tmp_path / "frame.html").read_bytes() == (tmp_path / "table.html").read_bytes()


def test_a_frame_sums_up_as_its_table_does(listed):
    assert str(rayimg.summarize(pl.from_arrow(listed))) == str(rayimg.summarize(listed))
