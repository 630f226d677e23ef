from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from PIL import Image

from rayimg.errors import BadFile
from rayimg.formats.codec import CodecSpec
from rayimg.formats.slides.reduced import read_reduced
from rayimg.formats.slides.regions import TileCache, read_regions
from rayimg.formats.tiff.slide import open_tiff
from rayimg.sources.storage.storage import Storage
from tests.features.tiles.making import LIMIT, grid, opened, picture, read, set_tag, tiff


@pytest.fixture
def slide(tmp_path):
    return tiff(tmp_path / "a.tif", picture(448, 896), tile=(32, 32), compression="jpeg")


def decodes_of(level):
    """Notes the stored size of each tile that is decoded, alone or with others."""
    sizes, alone, together = [], level.tiles.decode_into, level.tiles.decode_together

    def decode_together(tiles):
        found = together(tiles)
        sizes.extend(len(planes[0]) for planes, one in zip(tiles, found, strict=True) if one is not None)
        return found

    level.tiles.decode_into = lambda planes, *rest: (sizes.append(len(planes[0])), alone(planes, *rest))
    level.tiles.decode_together = decode_together
    return sizes


def test_any_windows_with_fill_outside(slide):
    file, pyramid = opened(slide)
    random = np.random.default_rng(0)
    boxes = np.hstack(
        [random.integers(-100, (500, 950), (200, 2)), random.integers(1, 90, (200, 2))]
    ).tolist()
    padded = np.pad(tifffile.imread(slide), ((200, 200), (200, 200), (0, 0)), constant_values=3)
    windows, faults = read(file, pyramid.levels[0], boxes, fill=3)
    assert not faults
    for window, (top, left, height, width) in zip(windows, boxes, strict=True):
        np.testing.assert_array_equal(window, padded[top + 200 :, left + 200 :][:height, :width])
    assert read(file, pyramid.levels[0], []) == ([], {})


def test_windows_on_the_grid_are_decoded_once_from_one_read(slide):
    file, pyramid = opened(slide)
    level, cache = pyramid.levels[0], TileCache()
    calls = decodes_of(level)
    file.fetches.clear()
    windows, _ = read(file, level, grid(level, 32), cache=cache)
    assert len(calls) == len(windows)
    assert (len(file.fetches), cache.nbytes) == (1, 0)


@pytest.mark.parametrize(("threads", "stride"), [(1, (28, 28)), (4, None)])
def test_straddling_runs_fetch_and_decode_each_tile_once(slide, threads, stride):
    file, pyramid = opened(slide)
    level, expected = pyramid.levels[0], tifffile.imread(slide)
    cache = TileCache(40 * level.tiles.nbytes if stride else LIMIT)  # a row is 28 tiles
    calls, boxes = decodes_of(level), grid(level, 28)
    file.fetches.clear()
    runs = [boxes[start : start + 5] for start in range(0, len(boxes), 5)]
    with ThreadPoolExecutor(threads) as pool:
        results = list(pool.map(lambda run: read(file, level, run, cache=cache, stride=stride)[0], runs))
    for window, (top, left, _, _) in zip((one for run in results for one in run), boxes, strict=True):
        np.testing.assert_array_equal(window, expected[top : top + 28, left : left + 28])
    assert len(calls) == 14 * 28
    assert sum(file.fetches) <= 1.2 * level.tiles.ranges(file)[1].sum()
    assert stride is None or cache.nbytes == 0


def test_scattered_windows_fetch_little_else_and_keep_little(slide):
    file, pyramid = opened(slide)
    level, cache = pyramid.levels[0], TileCache(20_000)
    calls, boxes = decodes_of(level), grid(level, 28)
    file.fetches.clear()
    read(file, level, np.random.default_rng(0).permutation(boxes)[:80].tolist(), cache=cache)
    assert sum(file.fetches) <= 1.2 * sum(calls)
    assert 0 < cache.nbytes <= 20_000


@pytest.mark.parametrize("size", [28, 32])
@pytest.mark.parametrize("compression", ["jpeg", "jpeg2000", "zlib", None])
@pytest.mark.parametrize("damage", ["shortened", "misplaced", "past the end"])
def test_a_bad_tile_fails_only_the_windows_that_touch_it(tmp_path, size, compression, damage):
    path = tiff(tmp_path / "a.tif", picture(96, 96), tile=(32, 32), compression=compression)
    tag, change = {
        "shortened": ("TileByteCounts", lambda count: count - 40),
        "misplaced": ("TileOffsets", lambda offset: 0),
        "past the end": ("TileOffsets", lambda offset: path.stat().st_size - 9),
    }[damage]
    set_tag(path, tag, lambda values: (*values[:4], change(values[4]), *values[5:]))
    file, pyramid = opened(path)
    _, faults = read(file, pyramid.levels[0], grid(pyramid.levels[0], size), cache=TileCache())
    assert sorted(faults) == ([4] if size == 32 else [4, 5, 7, 8])


@pytest.mark.parametrize("orientation", [1, 3])
def test_a_jpeg_tile_that_ends_early_is_not_filled_with_grey(tmp_path, orientation):
    tags = [(274, "H", 1, orientation)]
    path = tiff(tmp_path / "a.tif", picture(96, 96), tile=(32, 32), compression="jpeg", extratags=tags)
    data, page = bytearray(path.read_bytes()), tifffile.TiffFile(path).pages[0]
    end = page.dataoffsets[4] + page.databytecounts[4]
    data[end - 60 : end] = b"\xff\xd9" + bytes(58)
    path.write_bytes(data)
    file, pyramid = opened(path)
    assert list(read(file, pyramid.levels[0], grid(pyramid.levels[0], 32))[1]) == [4]


def test_a_failed_fetch_is_not_remembered(slide):
    file, pyramid = opened(slide)
    level, cache, fetch = pyramid.levels[0], TileCache(), file._fetch

    def down(start, stop):
        raise BadFile("the server is down")

    file._fetch = down
    assert "server" in str(read(file, level, [(5, 5, 9, 9)], cache=cache)[1][0])
    with pytest.raises(BadFile, match="server"):
        read_reduced(file, pyramid, 4, LIMIT, damaged=128)
    file._fetch = fetch
    assert not read(file, level, [(5, 5, 9, 9)], cache=cache)[1]


def test_the_limit_holds_for_what_is_decoded(slide):
    file, pyramid = opened(slide)
    out = np.empty((1, 9, 9, 3), "u1")
    assert not read_regions(file, pyramid.levels[0], [(0, 0, 9, 9)], out, 4000)
    with pytest.raises(BadFile, match="max_image_bytes"):
        read_regions(file, pyramid.levels[0], [(0, 0, 9, 9)], out, 3000)
    with pytest.raises(BadFile, match="max_image_bytes"):
        read_reduced(file, pyramid, 1, 100_000)


@pytest.mark.parametrize(("most", "factor"), [(1.5, 1), (4, 2), (7, 2), (50, 24)])
@pytest.mark.parametrize("layout", [{"tile": (64, 64)}, {"rowsperstrip": 16}])
def test_reduced_jpeg_is_the_average(tmp_path, most, factor, layout):
    pixels = picture(450, 896)
    file, pyramid = opened(tiff(tmp_path / "a.tif", pixels, compression="jpeg", **layout))
    small, height, width = read_reduced(file, pyramid, most, LIMIT)
    assert (height, width) == (450 / factor, 896 / factor)
    assert abs(small - np.asarray(Image.fromarray(pixels).reduce(factor), int)).mean() < 3


def test_reduced_in_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("rayimg.formats.slides.reduced._BLOCK_BYTES", 2000)
    pixels = picture(150, 200, 1, "f4")
    file, pyramid = opened(tiff(tmp_path / "a.tif", pixels[..., 0], tile=(16, 16)))
    means = pixels.reshape(30, 5, 40, 5, 1).mean((1, 3))
    np.testing.assert_allclose(read_reduced(file, pyramid, 10, LIMIT).pixels, means, rtol=1e-5)
    np.testing.assert_array_equal(read_reduced(file, pyramid, 10, LIMIT, True).pixels, pixels[2::5, 2::5])


def test_reduced_reads_the_smallest_level_that_is_large_enough(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for value, side in enumerate([403, 100, 25]):
            writer.write(np.full((side, side), value, "u1"), tile=(32, 32), subfiletype=int(value > 0))
    file, pyramid = opened(tmp_path / "a.tif")
    sides = [102, 101, 100, 26, 25]
    assert [read_reduced(file, pyramid, 403 / side, LIMIT).pixels.max() for side in sides] == [0, 0, 1, 1, 2]


def test_reduced_with_a_damaged_tile(slide):
    set_tag(slide, "TileByteCounts", lambda counts: (counts[0] - 40, *counts[1:]))
    file, pyramid = opened(slide)
    with pytest.raises(BadFile, match="stored tile 0"):
        read_reduced(file, pyramid, 4, LIMIT)
    marked = (read_reduced(file, pyramid, 4, LIMIT, damaged=200).pixels == 200).all(2)
    assert marked[:16, :16].all() and marked.sum() == 16 * 16


def test_over_http(http):
    path = tiff(http.folder / "a.tif", picture(896, 896), tile=(64, 64), compression="zlib")
    file = Storage({}).open(f"{http.url}/a.tif")
    level = open_tiff(file, CodecSpec()).levels[0]
    assert len(http.requests) == 1
    before, boxes = http.bytes_sent, [(300, left, 56, 56) for left in range(0, 896, 56)]
    windows, _ = read(file, level, boxes)
    np.testing.assert_array_equal(np.hstack(windows), tifffile.imread(path)[300:356])
    assert len(http.requests) == 2
    assert http.bytes_sent - before == sum(tifffile.TiffFile(path).pages[0].databytecounts[56:84])
