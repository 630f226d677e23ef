import numpy as np
import pytest

from benchmarks.slide_inputs import tissue_cells, write_slide
from rayimg.features.tiles.tissue import tissue_mask, tissue_shares
from rayimg.formats.slides.reduced import read_reduced
from tests.features.tiles.making import LIMIT, opened, whole

PINK = (225, 170, 205)


def noisy(colour):
    return np.random.default_rng(0).normal(colour, 2, (80, 80, 3)).clip(0, 255).astype("u1")


@pytest.mark.parametrize("glass", [(255, 255, 255), (243, 243, 243), (200, 200, 200), (235, 228, 215)])
@pytest.mark.parametrize("unscanned", [0, 255])
def test_tissue_on_any_glass(glass, unscanned):
    pixels, expected = noisy(glass), np.zeros((80, 80), bool)
    pixels[50:] = unscanned
    assert not tissue_mask(pixels).any()
    pixels[:30, :40], expected[:30, :40] = noisy(np.multiply(PINK, glass) / 255)[:30, :40], True
    np.testing.assert_array_equal(tissue_mask(pixels), expected)
    np.testing.assert_array_equal(tissue_mask(pixels.astype("u2") * 16, bits=12), expected)


@pytest.mark.parametrize("colour", [PINK, (240, 215, 230), (70, 40, 110), (120, 120, 120)])
def test_all_tissue(colour):
    assert tissue_mask(noisy(colour)).mean() > 0.99


def test_transparent_and_no_data_are_blank():
    pixels = np.array([[(*PINK, 255), (*PINK, 0), (90, 90, 90, 255)]], "u1")
    assert tissue_mask(pixels).tolist() == [[True, False, True]]
    assert tissue_mask(pixels[..., :3], nodata=90).tolist() == [[True, True, False]]


def test_shares_are_areas():
    random = np.random.default_rng(0)
    mask = random.random((20, 30)) < 0.4
    fine = np.pad(mask, (0, 9)).repeat(4, 0).repeat(4, 1)
    rows, columns = (np.arange(0, 4 * side, 7)[:, None] + (0, 13) for side in mask.shape)
    expected = [[fine[top:bottom, left:right].mean() for left, right in columns] for top, bottom in rows]
    np.testing.assert_allclose(tissue_shares(mask, rows / 4, columns / 4), expected, atol=1e-6)
    assert tissue_shares(np.ones((9, 9), bool), [(0.1, 7.3)], [(1 / 3, 5.7)]) == 1


def test_generated_slide_of_real_tissue(corpus, tmp_path):
    openslide = pytest.importorskip("openslide")
    path = write_slide(corpus / "slides/CMU-1-Small-Region.svs", tmp_path / "a.svs", 4096, tissue=0.25)
    file, pyramid = opened(path)
    expected = openslide.OpenSlide(path).read_region((0, 0), 1, (1024, 1024)).convert("RGB")
    np.testing.assert_array_equal(whole(file, pyramid.levels[1]), expected)
    small, height, _ = read_reduced(file, pyramid, 32, LIMIT)
    spans = (np.arange(16)[:, None] + (0, 1)) * height / 16
    kept = tissue_shares(tissue_mask(small), spans, spans) >= 0.5
    np.testing.assert_array_equal(kept, tissue_cells(4096, 0.25).repeat(4, 0).repeat(4, 1))


@pytest.mark.parametrize("pale", [(236, 224, 234), (222, 220, 222)])
def test_pale_tissue_beside_stained_tissue(pale):
    pixels = noisy(pale)
    pixels[:20], pixels[70:] = noisy(PINK)[:20], noisy((243, 243, 243))[70:]
    mask = tissue_mask(pixels)
    assert mask[:70].mean() > 0.8 and not mask[70:].any()


@pytest.mark.parametrize(("channels", "photometric"), [(1, "gray"), (2, "bands"), (3, "rgb"), (4, "bands")])
@pytest.mark.parametrize(("dtype", "ground", "signal"), [("u2", 400, 3000), ("u1", 9, 120), ("u1", 0, 120)])
def test_tissue_is_what_shines_in_fluorescence(channels, photometric, dtype, ground, signal):
    light, expected = np.full((80, 80, channels), ground), np.zeros((80, 80), bool)
    light[:30, :40, -1], expected[:30, :40] = signal, True
    pixels = np.random.default_rng(0).poisson(light).astype(dtype)
    assert (tissue_mask(pixels, photometric=photometric) == expected).mean() > 0.995
    if photometric == "bands":
        assert tissue_mask(pixels[30:], photometric=photometric).mean() < 0.005
