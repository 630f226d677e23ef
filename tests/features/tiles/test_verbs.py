"""A real slide through every verb and output, against OpenSlide."""

import shutil

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import rayimg
from rayimg import Tiles
from rayimg.cli import main
from tests.features.tiles.making import picture, tiff
from tests.features.tiles.test_tiles import arrays, assert_cut_from, regions
from tests.pictures import encode, write

TISSUE = Tiles(tissue=0.5)


@pytest.fixture
def pixels(corpus, tmp_path, monkeypatch):
    """Those of slides/a.svs. In masks/a.png, a pixel's class is its row of the slide over 23."""
    openslide = pytest.importorskip("openslide")
    monkeypatch.chdir(tmp_path)
    for name in ("slides", "masks"):
        (tmp_path / name).mkdir()
    shutil.copy(corpus / "slides/CMU-1-Small-Region.svs", "slides/a.svs")
    Image.fromarray(np.indices((129, 97), np.uint8)[0]).save("masks/a.png")
    with openslide.OpenSlide("slides/a.svs") as slide:
        return np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., :3]


def test_the_tiles_kept_are_the_stained_ones(pixels):
    table = rayimg.read("slides", tiles=TISSUE)
    assert_cut_from(table, pixels)
    stained = (pixels[:2816, :2048].min(2) < 220).reshape(11, 256, 8, 256).mean((1, 3))
    kept = np.zeros(stained.shape, bool)
    kept[tuple(np.array(regions(table), int).T[1::-1] // 256)] = True
    assert kept[stained > 0.6].all() and not kept[stained < 0.3].any()


def test_a_scale_that_is_nearly_the_slides(pixels):
    table, whole = rayimg.read("slides", tiles=Tiles(mpp=0.5, tissue=0.9)), Image.fromarray(pixels)
    assert len(table) > 5
    for tile, region in zip(arrays(table), regions(table), strict=True):
        assert region[2] - region[0] == pytest.approx(256 * 0.5 / 0.499)
        assert abs(tile - np.asarray(whole.resize((256, 256), Image.BICUBIC, region), int)).mean() < 0.5


def test_ray_gives_the_same_rows_and_fills_a_store(pixels, local_ray):
    done = rayimg.scan("slides", tiles=TISSUE)[:3]
    options = {"tiles": TISSUE, "masks": "masks", "shuffle": 2, "exclude": done}
    rows, table = rayimg.load("slides", **options).materialize(), rayimg.read("slides", **options)
    assert pa.concat_tables(rows.iter_batches(batch_format="pyarrow")).equals(table)
    assert not any(region in regions(table) for region in regions(done))
    rayimg.hdf5.write(rows, "a.h5", patch=None, columns=["tissue"])
    with h5py.File("a.h5") as file:
        assert sorted(file["columns/tissue"]) == sorted(table["tissue"].to_pylist())
        for patch, mask, (top, left) in zip(file["data"], file["masks"], file["corner"][:, 2:], strict=True):
            np.testing.assert_array_equal(patch, pixels[top : top + 256, left : left + 256])
            np.testing.assert_array_equal(mask[:, 0, 0], np.arange(top, top + 256) // 23)


def test_a_pack_holds_the_tiles_and_resumes_the_job(pixels):
    listed = rayimg.scan("slides", tiles=TISSUE)
    rayimg.save(rayimg.stream(listed[:4], tiles=TISSUE), "pack", pack="parquet")
    assert_cut_from(rayimg.read("pack", column="image"), pixels)
    assert regions(rayimg.scan("slides", tiles=TISSUE, exclude="pack")) == regions(listed[4:])
    smaller = rayimg.read("pack", column="image", tiles=Tiles((128, 128)))
    assert smaller["source_region"].to_pylist()[::4] == listed[:4]["region"].to_pylist()
    assert smaller["region"][3].as_py() == [128, 128, 256, 256]


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_in_an_archive(pixels, kind):
    listed = rayimg.scan(shutil.make_archive("slides", kind, "slides"), tiles=TISSUE)
    assert_cut_from(rayimg.read(listed[::4], tiles=TISSUE), pixels)


def test_in_a_bucket(pixels, s3):
    s3.upload("slides", "slides/")
    table = rayimg.read(f"{s3.url}/slides", tiles=TISSUE, shuffle=0, storage_options=s3.options)
    assert_cut_from(table, pixels)
    assert sorted(regions(table)) == sorted(regions(rayimg.scan("slides", tiles=TISSUE)))


def test_the_command_line(pixels):
    flags = ["--tiles", "256", "--tile-tissue", "0.5", "--masks", "masks"]
    assert main(["convert", "slides", *flags, "-o", "a.h5"]) == 0
    with h5py.File("a.h5") as file:
        np.testing.assert_array_equal(file["data"], arrays(rayimg.read("slides", tiles=TISSUE)))
        assert len(file["masks"]) == len(file["data"])


def test_a_summary_counts_a_file_once_for_all_its_tiles(tmp_path):
    paths = [tiff(tmp_path / f"{name}.tif", picture()) for name in "ab"]
    rows = rayimg.stream(tmp_path, 5, tiles=Tiles((50, 50)), hashes=["sha256"])
    facts = rayimg.summarize(rows).to_dict()
    assert (facts["count"], facts["duplicates"]) == (24, {"sha256": 1})
    assert facts["file_bytes"] == 2 * paths[0].stat().st_size


def test_listed_tiles_without_tiles_are_read_as_tiles(tmp_path):
    listed = rayimg.scan(tiff(tmp_path / "a.tif", picture()), tiles=Tiles((100, 100)))
    assert [image.shape for image in arrays(rayimg.read(listed))] == [(100, 100, 3)] * 2


def test_show_reads_a_small_level_of_a_slide_too_large_to_decode(corpus, tmp_path):
    from benchmarks.slide_inputs import write_slide

    source = corpus / "slides/CMU-1-Small-Region.svs"
    listed = rayimg.scan([source, write_slide(source, tmp_path / "a.svs", 28_672, tissue=0.0), source])
    rayimg.show(listed).save(tmp_path / "sheet.html")
    page = (tmp_path / "sheet.html").read_text()
    assert "max_image_bytes" not in page
    assert page.index("2967×2220×3") < page.index("28672×28672×3") < page.rindex("2967×2220×3")
    with pytest.raises(rayimg.Error, match="read without `tiles`"):
        rayimg.scan(tmp_path / "a.svs", verify=True)


@pytest.mark.parametrize("writer", ["command", "pyarrow", pytest.param("ray", marks=pytest.mark.slow)])
def test_parquet_of_tiles_with_a_bad_row_reads_back_and_resumes(tmp_path, request, writer):
    data = encode(picture(64, 96), "PNG")
    folder, out = tmp_path / "scenes", tmp_path / "tiles.parquet"
    write(folder, {"a.png": data, "b.png": data[:20], "c.png": data})
    options = {"tiles": Tiles((32, 32)), "on_error": "record"}
    if writer == "command":
        assert main(["scan", str(folder), "--tiles", "32x32", "--on-error", "record", "-o", str(out)]) == 0
    elif writer == "pyarrow":
        pq.write_table(rayimg.scan(folder, **options), out)
    else:
        request.getfixturevalue("local_ray")
        rayimg.load(folder, pixels="none", **options).repartition(1).write_parquet(str(out))
    grid = [[left, top, left + 32, top + 32] for top in (0, 32) for left in (0, 32, 64)]
    stored = pq.read_table(out)
    assert stored["region"].to_pylist() == [*grid, [0, 0, 0, 0], *grid]
    again, expected = rayimg.read(stored, **options), rayimg.read(folder, **options)
    assert again.select(["image", "error", "region"]).equals(expected.select(["image", "error", "region"]))
    assert len(rayimg.scan(folder, exclude=out, **options)) == 0
    write(folder, {"b.png": data})  # its row stands for the whole file
    assert len(rayimg.scan(folder, exclude=out, **options)) == 0
    rest = rayimg.scan(folder, exclude=stored.filter(stored["error"].is_null()), **options)
    assert rest["region"].to_pylist() == grid
