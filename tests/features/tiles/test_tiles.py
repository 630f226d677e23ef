"""`tiles` on pictures of every kind, through the verbs."""

import hashlib
import os

import numpy as np
import pyarrow as pa
import pytest
import tifffile
from PIL import Image

import rayimg
from rayimg import Tiles
from rayimg.formats.png import PngCodec
from tests.features.tiles.making import dicom, picture, set_tag, tiff


def arrays(table, name="image"):
    return rayimg.table.image.arrays(table[name].combine_chunks())


def regions(table):
    return table["region"].to_pylist()


def assert_cut_from(table, pixels, name="image", fill=0):
    padded = np.pad(pixels, ((0, 200), (0, 200), (0, 0)), constant_values=fill)
    assert len(table)
    for tile, region in zip(arrays(table, name), regions(table), strict=True):
        left, top, right, bottom = map(int, region)
        np.testing.assert_array_equal(tile, padded[top:bottom, left:right])


def png(path, pixels):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels.squeeze()).save(path)
    return path


def scaled(path, pixels, mpp=0.5, levels=(1, 4)):
    with tifffile.TiffWriter(path) as writer:
        for factor in levels:
            level = np.asarray(Image.fromarray(pixels).reduce(factor))
            resolution = {"resolution": (1e4 / mpp / factor,) * 2, "resolutionunit": "CENTIMETER"}
            writer.write(level, tile=(32, 32), subfiletype=int(factor > 1), metadata=None, **resolution)
    return path


WRITERS = {
    "png": lambda folder, pixels: png(folder / "a.png", pixels),
    "tiled": lambda folder, pixels: tiff(folder / "a.tif", pixels, tile=(32, 32), compression="zlib"),
    "striped": lambda folder, pixels: tiff(folder / "a.tif", pixels, rowsperstrip=7, compression="lzw"),
    "dicom": lambda folder, pixels: dicom(folder / "a.dcm", pixels),
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(
    ("tiles", "tops", "lefts"),
    [
        (Tiles((32, 32)), range(0, 119, 32), range(0, 169, 32)),
        (Tiles((40, 50), stride=(30, 70)), range(0, 111, 30), range(0, 151, 70)),
        (Tiles((64, 48), edge="pad"), range(0, 150, 64), range(0, 200, 48)),
    ],
)
def test_a_row_for_each_tile_row_by_row(tmp_path, kind, tiles, tops, lefts):
    path, (height, width) = WRITERS[kind](tmp_path, picture()), tiles.size
    table = rayimg.read(tmp_path, tiles=tiles)
    assert regions(table) == [[x, y, x + width, y + height] for y in tops for x in lefts]
    assert_cut_from(table, picture())
    own = {"id": 0, "width": 200, "height": 150, "depth": 1, "file_bytes": path.stat().st_size}
    assert table.select(list(own)).to_pylist() == [own] * len(table)
    assert rayimg.scan(tmp_path, tiles=tiles).equals(table.drop_columns("image"))


@pytest.mark.parametrize("mpp", [0.4, 0.7, 1.0, 2.0, 3.1])
def test_mpp_resizes_from_the_smallest_level_that_is_fine_enough(tmp_path, mpp):
    pixels = picture(400, 600)
    table = rayimg.read(scaled(tmp_path / "a.tif", pixels), tiles=Tiles((24, 32), mpp=mpp), geometry=True)
    span, factor = np.array([32, 24]) * mpp / 0.5, 4 if mpp >= 2 else 1
    assert len(table) == np.prod([600, 400] // span)
    level = Image.fromarray(pixels).reduce(factor)
    for tile, region in zip(arrays(table), np.array(regions(table)), strict=True):
        np.testing.assert_allclose(region[2:] - region[:2], span)
        assert (
            abs(tile - np.asarray(level.resize((32, 24), Image.BICUBIC, tuple(region / factor)), int)).max()
            <= 2
        )
    np.testing.assert_allclose(table["spacing"][3].as_py()[:2], [mpp / 1000] * 2)


def test_a_resized_tile_is_padded_past_the_picture(tmp_path):
    path = scaled(tmp_path / "a.tif", np.full((100, 101, 3), 90, "u1"))
    table = rayimg.read(path, tiles=Tiles((40, 40), mpp=0.75, edge="pad"), mode="RGB", background=(1, 2, 3))
    assert regions(table)[-1] == [60, 60, 120, 120]
    expected = np.broadcast_to(np.uint8([1, 2, 3]), (40, 40, 3)).copy()
    expected[:27, :27] = 90
    np.testing.assert_array_equal(arrays(table)[-1], expected)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_the_background_pads_pictures_of_any_channels(tmp_path, channels):
    path = png(tmp_path / "a.png", np.full((10, 10, channels), 255, "u1"))
    (tile,) = arrays(rayimg.read(path, tiles=Tiles((16, 16), edge="pad"), mode="RGB", background=(9, 8, 7)))
    assert (
        (tile[:10, :10] == 255).all() and (tile[10:] == (9, 8, 7)).all() and (tile[:, 10:] == (9, 8, 7)).all()
    )


@pytest.mark.parametrize("layout", [{"tile": (32, 32)}, {}])
def test_mode_maps_all_tiles_by_the_whole_pictures_range(tmp_path, layout):
    path = tiff(tmp_path / "a.tif", np.arange(96 * 96, dtype="f4").reshape(96, 96) - 50, **layout)
    (whole,) = arrays(rayimg.read(path, mode="L"))
    assert_cut_from(rayimg.read(path, tiles=Tiles((40, 40), edge="pad"), mode="L"), whole)


def test_size_transform_hashes_and_boxes_go_by_the_tile(tmp_path):
    path = WRITERS["tiled"](tmp_path, picture())
    source = pa.table({"path": [str(path)], "boxes": [[[70.0, 10, 90, 30]]], "patient": ["x"]})
    options = {"size": (32, 32), "transform": np.flipud, "hashes": ["sha256", "phash"], "boxes": "boxes"}
    table = rayimg.read(source, tiles=Tiles((64, 64)), **options)
    expected = Image.fromarray(picture()[:64, 64:128]).resize((32, 32), Image.BICUBIC)
    assert abs(arrays(table)[1] - np.asarray(expected, int)[::-1]).max() <= 2
    assert table["boxes"].to_pylist()[:2] == [[[32, 5, 32, 15]], [[3, 5, 13, 15]]]
    assert set(table["sha256"].to_pylist()) == {hashlib.sha256(path.read_bytes()).hexdigest()}
    assert len(table["phash"].unique()) > 1 and table["patient"].to_pylist() == ["x"] * 6


@pytest.mark.parametrize("kind", ["png", "tiled"])
def test_tissue_keeps_what_is_not_glass(tmp_path, kind):
    pixels = np.full((256, 256, 3), 240, "u1")
    pixels[64:128, 48:176] = 190, 90, 160
    path = WRITERS[kind](tmp_path, pixels)
    table = rayimg.read(path, tiles=Tiles((64, 64), tissue=0.5))
    assert regions(table) == [[64, 64, 128, 128], [128, 64, 192, 128]]
    assert table["tissue"].to_pylist() == [1, 0.75]
    again = rayimg.read(table.select(["path", "region"]), tiles=Tiles((64, 64), tissue=0.5))
    assert again.equals(table)
    assert not len(rayimg.read(WRITERS[kind](tmp_path, pixels[128:]), tiles=Tiles((64, 64), tissue=0.1)))


@pytest.mark.parametrize("kind", ["png", "tiled"])
@pytest.mark.parametrize("factor", [1, 4, 0.5])
def test_a_mask_of_any_scale(tmp_path, kind, factor):
    (tmp_path / "images").mkdir(), (tmp_path / "masks").mkdir()
    scaled(tmp_path / "images/a.tif", picture(160, 200))
    mask = np.random.default_rng(0).integers(1, 5, (int(160 / factor), int(200 / factor)), "u1")
    WRITERS[kind](tmp_path / "masks", mask)
    for mpp in (0.5, 1.5):
        table = rayimg.read(
            tmp_path / "images", masks=tmp_path / "masks", tiles=Tiles((24, 24), mpp=mpp, edge="pad")
        )
        padded = np.pad(mask, (0, 200))
        for tile, (left, top, _, _) in zip(arrays(table, "mask"), regions(table), strict=True):
            rows, columns = (
                ((edge + (np.arange(24) + 0.5) * mpp / 0.5) / factor).astype(int) for edge in (top, left)
            )
            np.testing.assert_array_equal(tile[..., 0], padded[rows][:, columns])


def test_bad_files_give_one_row_each(tmp_path):
    scaled(tmp_path / "a.tif", picture(64, 64))
    png(tmp_path / "b.png", picture())
    scaled(tmp_path / "c.tif", picture(64, 64), mpp=2)
    tiff(tmp_path / "d.tif", np.zeros((5, 40, 40), "u1"))
    (tmp_path / "e.svs").write_bytes(b"junk")
    Image.fromarray(picture()).save(tmp_path / "f.mrxs", "JPEG")
    (tmp_path / "notes.txt").write_text("notes")
    with pytest.warns(UserWarning, match="1 file that is not an image"):
        table = rayimg.read(tmp_path, tiles=Tiles((32, 64), mpp=0.5), on_error="record")
    causes = [None, None, "how many microns", "much coarser", "stack or volume", "no image format", "MIRAX"]
    for error, region, cause in zip(table["error"].to_pylist(), regions(table), causes, strict=True):
        assert (cause in error and region == [0, 0, 0, 0]) if cause else error is None


def test_a_bad_mask_gives_one_row(tmp_path):
    for name in "abc":
        png(tmp_path / f"images/{name}.png", picture())
    png(tmp_path / "masks/a.png", picture(50, 50, 1))
    png(tmp_path / "masks/c.png", picture(38, 50, 1))
    table = rayimg.read(
        tmp_path / "images", masks=tmp_path / "masks", tiles=Tiles((75, 200)), on_error="record"
    )
    aspect, missing, *sound = table["error"].to_pylist()
    assert "aspect" in aspect and "missing" in missing and sound == [None, None]


@pytest.mark.parametrize("tissue", [0, 0.1])
def test_a_corrupt_stored_tile_fails_only_its_windows(tmp_path, tissue):
    path = tiff(tmp_path / "a.tif", picture(96, 96), tile=(32, 32), compression="jpeg")
    set_tag(path, "TileByteCounts", lambda counts: (*counts[:4], counts[4] - 40, *counts[5:]))
    table = rayimg.read(path, tiles=Tiles((28, 28), tissue=tissue), on_error="record")
    assert [row for row, error in enumerate(table["error"].to_pylist()) if error] == [4, 5, 7, 8]


def test_limits(tmp_path):
    path = tiff(tmp_path / "a.tif", np.zeros((3000, 3000), "u1"), tile=(256, 256), compression="zlib")
    with pytest.raises(rayimg.Error, match="limit of 5,000,000"):
        rayimg.scan(path, tiles=Tiles(stride=(1, 1)))
    assert len(rayimg.read(path, tiles=Tiles(), max_image_bytes=70_000)) == 121
    with pytest.warns(UserWarning, match="smaller than a tile"):
        assert not len(rayimg.read(path, tiles=Tiles((4000, 9))))
    with pytest.raises(rayimg.Error, match="max_image_bytes"):
        rayimg.read(png(tmp_path / "a.png", picture()), tiles=Tiles((9, 9)), max_image_bytes=70_000)


@pytest.mark.parametrize("kind", ["png", "tiled"])
def test_a_picture_that_changed_since_it_was_indexed_is_bad(tmp_path, kind):
    path = WRITERS[kind](tmp_path, picture())
    stream = rayimg.stream(path, tiles=Tiles((64, 64)), on_error="record")
    WRITERS[kind](tmp_path, picture()[::-1])
    os.utime(path, (1, 1))
    assert all("changed" in error for error in stream.read_all()["error"].to_pylist())


def test_a_table_of_regions_reloads_exactly_those(tmp_path):
    scaled(tmp_path / "a.tif", picture(300, 300)), scaled(tmp_path / "b.tif", picture(300, 300)[::-1].copy())
    tiles, chosen = Tiles((32, 32), mpp=0.7), [3, 70, 1, 3, 40]
    table, listed = rayimg.read(tmp_path, tiles=tiles), rayimg.scan(tmp_path, tiles=tiles).take(chosen)
    assert rayimg.read(listed, tiles=tiles).equals(table.take(chosen))
    assert rayimg.read(listed.to_pandas(), tiles=tiles).equals(table.take(chosen))
    with pytest.raises(rayimg.Error, match="that the table was made with"):
        rayimg.read(listed, tiles=Tiles((32, 32), mpp=1))
    path = str(tmp_path / "a.tif")
    own = pa.table({"path": [path] * 3, "region": [[-3, 5, 29, 37], [900, 0, 932, 32], None]})
    table = rayimg.read(own, tiles=Tiles((32, 32)), on_error="record")
    np.testing.assert_array_equal(
        arrays(table)[0], np.pad(picture(300, 300)[5:37, :29], ((0, 0), (3, 0), (0, 0)))
    )
    assert [bool(error) for error in table["error"].to_pylist()] == [False, True, True]
    named = rayimg.scan(pa.table({"path": [path], "region": ["neck"]}), tiles=Tiles((150, 300)))
    assert named["source_region"].to_pylist() == ["neck"] * 2


@pytest.mark.parametrize("budget", [200_000, 1 << 30])
def test_shuffle_mixes_tiles_and_decodes_each_picture_once(tmp_path, monkeypatch, budget):
    for number in range(8):
        png(tmp_path / f"{number}.png", picture(96, 96) + number)
    monkeypatch.setattr("rayimg.features.tiles.order.MIXED_BYTES", budget)
    calls, decode = [], PngCodec.decode
    monkeypatch.setattr(PngCodec, "decode", lambda *arguments: (calls.append(1), decode(*arguments))[1])
    table = rayimg.read(tmp_path, tiles=Tiles((16, 16)), shuffle=1)
    assert len(calls) == 8
    ids = table["id"].to_numpy()
    assert len(set(ids[:50])) in ((8,) if budget > 1e6 else (3, 4, 5)) and (np.diff(ids) != 0).mean() > 0.6
    for number in range(8):
        assert_cut_from(table.filter(ids == number), picture(96, 96) + number)
    assert len({(number, *region) for number, region in zip(ids, regions(table), strict=True)}) == 8 * 36


def test_a_large_striped_picture_is_shuffled_in_bands(tmp_path, monkeypatch):
    monkeypatch.setattr("rayimg.features.tiles.order.MIXED_BYTES", 200_000)
    monkeypatch.setattr("rayimg.features.tiles.step.BAND_BYTES", 50_000)
    pixels = picture(1024, 256)
    table = rayimg.read(WRITERS["striped"](tmp_path, pixels), tiles=Tiles((16, 16)), shuffle=0)
    assert_cut_from(table, pixels)
    tops = [region[1] for region in regions(table)]
    assert len(tops) == 1024 and 4 < len(set(tops[:150])) < 20


def test_the_loader_gives_each_tile_once_an_epoch(tmp_path):
    WRITERS["tiled"](tmp_path, picture()), WRITERS["png"](tmp_path, picture())
    loader = rayimg.Loader(tmp_path, batch_size=16, tiles=Tiles((32, 32)), shuffle=0, columns=["region"])
    orders = []
    for _ in range(2):
        rows = [row for batch in loader for row in zip(batch["image"], batch["region"], strict=True)]
        for tile, region in rows:
            left, top, right, bottom = map(int, region)
            np.testing.assert_array_equal(tile.transpose(1, 2, 0), picture()[top:bottom, left:right])
        orders.append([tuple(region) for _, region in rows])
    assert len(orders[0]) == 48 and sorted(orders[0]) == sorted(orders[1]) and orders[0] != orders[1]


@pytest.mark.parametrize("size", [64, 56])
def test_over_http_little_but_the_tiles_is_fetched(http, size):
    pixels = picture(1344, 1344)
    path = tiff(http.folder / "a.tif", pixels, tile=(64, 64), compression="zlib")
    half = rayimg.scan(f"{http.url}/a.tif", tiles=Tiles((size, size)))
    half, before = half.slice(0, len(half) // 3), http.bytes_sent
    assert_cut_from(rayimg.read(half, tiles=Tiles((size, size))), pixels)
    assert http.bytes_sent - before < 1.3 * path.stat().st_size / 3 + (1 << 17)
    assert len(http.requests) < 16
