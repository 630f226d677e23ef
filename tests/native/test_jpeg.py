"""The lockstep decoder gives libjpeg-turbo's pixels and errors, and is really the one that is used."""

import random
import re
from itertools import product

import numpy as np
import pytest
import simplejpeg

import rayimg
from rayimg._native.jpeg import decode_jpegs, decode_tiles, has_lockstep
from rayimg._native.library import Targets, address, stored_picture, target
from tests.native.jpegs import SAMPLINGS, assorted, encode, picture, split_tables, turned
from tests.native.simd import limited_to
from tests.pictures import write

pytestmark = pytest.mark.skipif(not has_lockstep(), reason="this processor has no AVX2")

RANDOM_CROP = rayimg.RandomCrop(seed=1)
NORMALIZE = ((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))


def named(options):
    """A test's name must be the same in every process, so it cannot hold a function's address."""
    return re.sub(" at 0x[0-9a-f]+", "", str(options))


@pytest.fixture(params=["AVX2", "AVX-512"])
def each_width(request):
    with limited_to(request.param):
        yield


@pytest.fixture
def no_libjpeg(monkeypatch):
    def forbid():
        for name in (
            "jpeg.codec.decode_jpeg",
            "slides.jpeg_tiles.decode_jpeg",
            "dicom.compressed._whole_jpeg",
        ):
            monkeypatch.setattr(f"rayimg.formats.{name}", None)

    return forbid


def reference(data, factor=1):
    height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    sides = -(-height // factor), -(-width // factor)
    scale = {"min_height": sides[0], "min_width": sides[1]} if factor > 1 else {}
    return simplejpeg.decode_jpeg(data, "GRAY" if colours == "Gray" else "RGB", **scale)


def decoded(files, factor=1, **options):
    shape = reference(files[0]).shape
    outs = [np.empty((-(-shape[0] // factor), -(-shape[1] // factor), shape[2]), np.uint8) for _ in files]
    return [
        out if done else None
        for out, done in zip(outs, decode_tiles(files, outs, shape, factor, **options), strict=True)
    ]


def assert_same_pixels(files):
    shortest = min(reference(files[0]).shape[:2])
    for factor in (1, 2, 4, 8):
        for data, ours in zip(files, decoded(files, factor), strict=True):
            assert ours is not None
            if factor == 1 or shortest >= 8 * factor:  # simplejpeg takes a size, which must tell the factor
                assert np.array_equal(ours, reference(data, factor)), (ours.shape, factor)


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_every_size_and_scale(each_width, sampling):
    pixels = picture(160, 160)
    for height, width in [
        *product((1, 2, 7, 16, 17), range(1, 36)),
        *((side, 159 - side) for side in range(3, 159)),
    ]:
        assert_same_pixels([encode(pixels[:height, :width].copy(), sampling)])


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_every_quality_and_restart_interval(each_width, sampling):
    pixels = picture(67, 203, noise=30)
    assert_same_pixels(
        [encode(pixels, sampling, quality, quality % 29, optimize=quality % 2) for quality in range(1, 101)]
    )


def test_a_file_longer_than_a_lane_holds(each_width):
    assert_same_pixels(
        [encode(picture(300, 410, seed, noise=90), "444", 100, seed * 700) for seed in range(3)]
    )


def test_separate_tables_and_colours_that_the_container_knows():
    pixels = picture(40, 40)
    data = encode(pixels, "rgb", 95)
    tables, tile = split_tables(
        data.replace(b"Adobe", b"Other").replace(b"R\x11", b"\1\x11").replace(b"\3R", b"\3\1")
    )
    out = np.empty_like(pixels)
    assert decode_tiles([tile], [out], out.shape, is_rgb=True) == [False]
    assert decode_tiles([memoryview(tile)], [out], out.shape, tables=tables, is_rgb=True) == [True]
    np.testing.assert_array_equal(out, reference(data))


def test_a_file_borrows_no_tables_and_must_have_the_size_that_was_promised():
    sound = encode(picture(24, 24))
    others = [split_tables(sound)[1], encode(picture(24, 25)), encode(picture(24, 24), progressive=True), b""]
    assert [one is None for one in decoded([sound] * 5 + others)] == [False] * 5 + [True] * 4


def test_one_decode_fills_several_targets():
    data = encode(picture(120, 150))
    boxes, outs = [(5, 7, 20, 30), (90, 101, 20, 30)], np.empty((2, 20, 30, 3), np.uint8)
    targets = Targets([target(box, (20, 30, 3), outs.strides[1:]) for box in boxes], list(map(address, outs)))
    assert decode_jpegs([data], [stored_picture(120, 150, 3, 0, False, False, False)], targets).all()
    np.testing.assert_array_equal(outs, [reference(data)[y : y + 20, x : x + 30] for y, x, _, _ in boxes])


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    files = [*assorted(96, longest=330), encode(picture(300, 400, noise=60), "444", 95)]
    named = {f"a/{n:03}.jpg": turned(data, 1 + n // 6 % 8) for n, data in enumerate(files)}
    return write(tmp_path_factory.mktemp("photos"), named)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mode": "RGB"},
        {"mode": "L"},
        {"size": (9, 11)},
        {"size": (31, 25), "fit": "crop", "interpolation": "bilinear"},
        {"size": (40, 40), "fit": "pad", "mode": "RGB", "background": (9, 80, 200)},
        {"size": (20, 24), "fit": RANDOM_CROP},
        {"size": (150, 150), "fit": RANDOM_CROP, "interpolation": "nearest"},
        {"size": (16, 16), "transform": np.flipud},
        {"hashes": ["sha256"]},
    ],
    ids=named,
)
def test_read_takes_the_fast_route_to_the_same_rows(photos, no_libjpeg, options):
    with limited_to("none"):
        expected = rayimg.read(photos, **options)
    no_libjpeg()
    assert rayimg.read(photos, **options).equals(expected)


def test_pictures_too_large_to_wait_side_by_side_take_turns(tmp_path, no_libjpeg):
    large = encode(np.tile(picture(250, 250, noise=0), (10, 10, 1)), quality=20)
    write(tmp_path, {"a.jpg": large, "b.jpg": large, "c.jpg": encode(picture(30, 30))})
    options = {"size": (9, 9), "interpolation": "nearest", "threads": 1}  # so they are decoded whole
    with limited_to("none"):
        expected = rayimg.read(tmp_path, **options)
    no_libjpeg()
    assert rayimg.read(tmp_path, **options).equals(expected)


def test_a_small_file_cannot_claim_a_huge_picture():
    data = encode(picture(16, 16))
    at = data.index(b"\xff\xc0") + 5
    huge = data[:at] + (65000).to_bytes(2) * 2 + data[at + 4 :]
    out = np.empty((8, 8, 3), np.uint8)
    targets = Targets([target((0, 0, 65000, 65000), out.shape, out.strides)], [address(out)])
    assert not decode_jpegs([huge], [stored_picture(65000, 65000, 3, 0, False, False, False)], targets).any()


@pytest.mark.parametrize("fit", [RANDOM_CROP, "pad"], ids=named)
@pytest.mark.parametrize("more", [{}, {"normalize": NORMALIZE}, {"transform": np.flipud}], ids=named)
def test_the_loader_takes_the_fast_route_to_the_same_batches(photos, no_libjpeg, fit, more):
    def images():
        loader = rayimg.Loader(photos, 32, size=(28, 36), mode="RGB", fit=fit, **more)
        return np.concatenate([batch["image"] for batch in loader])

    with limited_to("none"):
        expected = images()
    no_libjpeg()
    np.testing.assert_array_equal(images(), expected, strict=True)


@pytest.mark.parametrize(
    "options", [{}, {"size": (8, 8), "fit": RANDOM_CROP}, {"pixels": "encoded", "verify": True}], ids=named
)
def test_damage_gives_the_same_errors_and_spares_the_other_lanes(tmp_path, options):
    chance, files = random.Random(0), []
    for data in assorted(120, seed=5):
        at, late = chance.randrange(2, len(data)), len(data) - chance.randint(3, 30)
        files += [data, data[:at], data[:late] + data[-2:], data[:-2] + b"spare" + data[-2:]]
        files += [data[:one] + bytes([chance.randrange(256)]) + data[one + 1 :] for one in (at, late)]
    write(tmp_path, {f"{n:03}.jpg": data for n, data in enumerate(files)})
    options = options | {"on_error": "record", "max_image_bytes": 1 << 20}
    with limited_to("none"):
        expected = rayimg.read(tmp_path, **options)
    assert rayimg.read(tmp_path, **options).equals(expected)
    errors = expected["error"].to_pylist()
    assert not any(errors[::6]) and all(errors[1::6])


@pytest.mark.parametrize("options", [{}, {"size": (40, 50)}], ids=named)
def test_the_corpus_gives_the_same_rows(corpus, options):
    paths = [
        str(path) for path in sorted(corpus.rglob("*")) if path.suffix in (".jpg", ".jpeg", ".mpo", ".dcm")
    ]
    with limited_to("none"):
        expected = rayimg.read(paths, on_error="record", **options)
    ours = rayimg.read(paths, on_error="record", **options)
    assert ours["error"] == expected["error"] and ours["image"] == expected["image"]


@pytest.mark.parametrize("side", [224, 240])
def test_slide_tiles_take_the_fast_route(corpus, no_libjpeg, tmp_path, side):
    slide = (corpus / "slides" / "CMU-1-Small-Region.svs").read_bytes()
    write(tmp_path, {"slow.svs": slide, "fast.svs": slide})
    with limited_to("none"):
        expected = rayimg.read(tmp_path / "slow.svs", tiles=rayimg.Tiles((side, side)))
    no_libjpeg()
    assert rayimg.read(tmp_path / "fast.svs", tiles=rayimg.Tiles((side, side)))["image"] == expected["image"]


def test_dicom_frames_take_the_fast_route(no_libjpeg):
    from pydicom.data import get_testdata_file

    names = ("examples_ybr_color.dcm", "SC_rgb_jpeg_dcmtk.dcm", "SC_rgb_dcmtk_+eb+cr.dcm")
    paths = [get_testdata_file(name, download=False) for name in names]
    with limited_to("none"):
        expected = rayimg.read(paths)
    no_libjpeg()
    assert rayimg.read(paths)["image"] == expected["image"]
