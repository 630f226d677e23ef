"""A file of several pictures gives a row for each, and what the values of a row mean."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from PIL import Image

import rayimg

VALUES = [5, 10, 20, 30, 40]


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "in").mkdir()
    Image.new("L", (8, 8), 5).save(folder / "a.png")
    with tifffile.TiffWriter(folder / "b.tif") as file:
        for shape, value in [((8, 6), 10), ((6, 8), 20), ((4, 4), 30)]:
            file.write(np.full(shape, value, np.uint8), metadata=None)
    tifffile.imwrite(folder / "c.tif", np.full((8, 8), 40, np.uint8))
    return folder


def values(table):
    return [int(image.flat[0]) for image in rayimg.arrays(table["image"])]


@pytest.mark.parametrize("kind", ["folder", "zip", "http", "parquet"])
def test_each_scene_gives_a_row_that_reloads_alone(folder, http, kind):
    source, files = folder, sorted(folder.iterdir())
    if kind == "zip":
        source = shutil.make_archive(folder, "zip", folder)
    elif kind == "http":
        source = [f"{http.url}/{shutil.copy(file, http.folder).rpartition('/')[2]}" for file in files]
    elif kind == "parquet":
        pq.write_table(
            pa.table({"image": [file.read_bytes() for file in files]}), source := folder / "t.parquet"
        )
    table = rayimg.read(source)
    assert values(table) == VALUES
    assert table["id"].to_pylist() == [0, 1, 1, 1, 2]
    assert [path.partition("#scene=")[2] for path in table["path"].to_pylist()] == ["", "1", "2", "3", ""]
    assert [values(rayimg.read(path)) for path in table["path"].to_pylist()] == [[one] for one in VALUES]
    again = rayimg.read(rayimg.scan(source))
    assert (values(again), again["path"]) == (VALUES, table["path"])
    assert values(pa.Table.from_batches(rayimg.stream(source, 2))) == VALUES


def test_jobs_that_count_their_rows_have_the_same_ones(folder):
    loader = rayimg.Loader(folder, 2, size=(4, 4))
    assert len(loader) == 3
    assert [int(image.flat[0]) for batch in loader for image in batch["image"]] == VALUES
    assert values(rayimg.read(folder, exclude=rayimg.scan(folder).slice(0, 3))) == VALUES[3:]
    assert values(rayimg.read(folder, series=True)) == VALUES


def test_a_scene_past_the_last_is_a_bad_row(folder):
    for name in ("b.tif#scene=4", "c.tif#scene=2"):
        with pytest.raises(rayimg.Error, match="scene"):
            rayimg.read(str(folder / name))


def test_one_mask_is_not_laid_on_every_scene(folder):
    with pytest.raises(rayimg.Error, match="several scenes"):
        rayimg.read(folder / "b.tif", masks=lambda path: folder / "b.tif")


def test_the_meaning_is_that_of_the_result_and_follows_its_pixels(tmp_path):
    bands = np.full((4, 4, 4), (20, 60, 90, 5), np.uint8)
    nodata = [(42113, "s", 0, "7", True)]
    tifffile.imwrite(
        tmp_path / "a.tif", bands, photometric="rgb", extrasamples=["unspecified"], extratags=nodata
    )

    def meaning(source=tmp_path, **options):
        (row,) = rayimg.read(source, **options).to_pylist()
        return row["photometric"], row["nodata"]

    assert (
        meaning() == meaning(pixels="none") == meaning(rayimg.read(tmp_path), column="image") == ("bands", 7)
    )
    assert meaning(mode="RGB") == ("rgb", None)
    assert meaning(transform=lambda image: image[..., 0] / 2) == ("gray", None)
    again = rayimg.read(rayimg.read(tmp_path), column="image", mode="RGB")
    assert again["image"][0].as_py()[0, 0].tolist() == [20, 60, 90]


def test_resuming_knows_the_scenes_of_a_file_whose_name_does_not_show_them(folder):
    (folder / "b.tif").rename(folder / "b")
    assert values(rayimg.read(folder, exclude=rayimg.scan(folder).slice(0, 2))) == VALUES[2:]
