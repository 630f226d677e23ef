"""No command destroys what it reads."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest

from rayimg.cli import main


@pytest.fixture(autouse=True)
def beside_pets(pets, monkeypatch):
    monkeypatch.chdir(pets.parent)


@pytest.mark.parametrize("command", ["convert", "scan"])
@pytest.mark.parametrize("exclude", ["done/a.parquet", "done", "done/*.parquet"])
def test_a_resume_record_is_extended(command, exclude):
    assert main([command, "pets/dogs", "-o", "done/a.parquet"]) == 0
    for _ in range(2):
        assert main([command, "pets", "-o", "done/a.parquet", "--exclude", exclude, "--overwrite"]) == 0
        rows = pq.read_table("done/a.parquet").to_pylist()
        assert len({row["path"] for row in rows}) == len(rows) == 4
        assert len({(row["label"], row["label_id"]) for row in rows}) == len(
            {row["label_id"] for row in rows}
        )


@pytest.mark.parametrize("source", ["done/a.parquet", "done", "done/*.parquet", "done/a.parquet#0"])
def test_a_table_is_not_replaced_by_a_read_of_itself(source, capsys):
    assert main(["convert", "pets", "-o", "done/a.parquet"]) == 0
    before = Path("done/a.parquet").read_bytes()
    assert main(["scan", source, "-o", "done/a.parquet", "--overwrite"]) == 1
    assert "is an input" in capsys.readouterr().err and Path("done/a.parquet").read_bytes() == before


def test_an_index_among_pictures_may_be_replaced():
    for _ in range(2):
        assert main(["scan", "pets", "-o", "pets/index.parquet", "--overwrite"]) == 0


def test_a_sheet_replaces_no_picture_of_its_source(capsys):
    (picture,) = Path("pets").rglob("*.png")
    before = picture.read_bytes()
    assert main(["show", "pets", "-n", "1", "-o", str(picture)]) == 1
    assert "is an input" in capsys.readouterr().err and picture.read_bytes() == before


def test_a_folder_is_never_written_inside_its_source(capsys):
    assert main(["convert", "pets", "-o", "pets/dogs/out"]) == 1
    assert "Move it outside" in capsys.readouterr().err and not Path("pets/dogs/out").exists()
    assert main(["convert", "pets/dogs", "-o", "pets/dogs/out", "--no-recurse"]) == 0
