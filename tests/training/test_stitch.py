"""From a Loader's batches back to the grid of each file."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import rayimg
from rayimg import Loader, Tiles, stitch
from tests.features.tiles.volumes import GRIDS, MOVES, write_case
from tests.features.volumes.making import noise, write_slice

TILES = Tiles((8, 12, 10), stride=(5, 7, 10), edge="shift")
FINE = {"orient": "RAS", "resample": (0.35, 0.35, 0.35), "interpolation": "nearest"}


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def one_hot(image):
    return image == np.arange(4).reshape(-1, *[1] * (image.ndim - 2))


def images_of(stream):
    return rayimg.arrays(stream.read_all()["image"])


def assert_same_file(ours, theirs):
    ours, theirs = nibabel.load(ours), nibabel.load(theirs)
    assert_array_equal(ours.dataobj, theirs.dataobj)
    assert_allclose(ours.affine, theirs.affine, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"tiles": Tiles((24, 24, 24), 16, edge="shift"), **FINE},
        {"tiles": Tiles((12, 8, 8), 5, edge="pad"), "orient": "SPL"},
        {"tiles": TILES, "size": (16, 24, 20), "interpolation": "nearest"},
        {"size": (40, 40, 40), "fit": "pad", "interpolation": "nearest", "orient": "RAS"},
        {"size": (33, 39), "interpolation": "nearest"},
    ],
)
def test_an_identity_model_gives_back_each_mask(options):
    for grid in GRIDS:
        write_case(grid, grid)
    rayimg.save(stitch(Loader("labels", 5, **options), one_hot), "out", "nifti", name="{stem}")
    for grid in GRIDS:
        assert_same_file(f"out/{grid}.nii.gz", f"labels/{grid}.nii.gz")


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("spacing", [MOVES["resample"], (2, 2.3, 3)])
def test_scores_go_back_as_simpleitk_resamples_them(grid, spacing):
    image, _ = write_case("a", grid)
    moves = {"orient": "RAS", "resample": spacing}
    (row,) = rayimg.read("images", **moves).to_pylist()
    seen = sitk.GetImageFromArray(row["image"][..., 0].astype(np.float32))
    seen.SetOrigin(row["origin"]), seen.SetSpacing(row["spacing"]), seen.SetDirection(row["direction"])
    back = sitk.Resample(seen, image, sitk.Transform(), sitk.sitkLinear, useNearestNeighborExtrapolator=True)
    expected, loader = sitk.GetArrayFromImage(back), Loader("images", 3, tiles=TILES, **moves)
    (scores,) = images_of(stitch(loader, lambda image: image, scores=True))
    assert scores.dtype == np.float32
    assert_allclose(scores[..., 0], expected, atol=0.05)
    (classes,) = images_of(stitch(loader, lambda image: np.hstack([0 * image, image])))
    assert_array_equal(classes[..., 0][abs(expected) > 0.1], (expected > 0)[abs(expected) > 0.1])


def test_real_scans_come_back_on_their_own_grids(corpus):
    table = rayimg.scan(sorted(map(str, corpus.rglob("*.nii*"))), geometry=True, on_error="skip").to_pylist()
    fit = [row for row in table if row["origin"] and row["channels"] == 1 and row["dtype"][0] in "iuf"]
    small = [row for row in fit if 8 < row["depth"] * row["height"] * row["width"] < 300_000]
    scans = [row for row in small if nibabel.load(row["path"]).ndim == 3]
    assert len(scans) > 2
    for row in scans[:8]:
        source, spacing = nibabel.load(row["path"]), [0.45 * min(row["spacing"])] * 3
        if np.prod(np.divide(row["spacing"], spacing)) > 60:
            continue
        level = np.nanmean(source.get_fdata())
        options = {**FINE, "resample": spacing, "tiles": Tiles((48, 48, 48), 40, edge="shift")}
        rows = stitch(Loader(row["path"], 4, **options), lambda image, level=level: one_hot(image > level))
        saved = nibabel.load(rayimg.save(rows, "out", "nifti")["path"][0].as_py())
        assert_array_equal(saved.dataobj, np.asarray(source.dataobj) > level)
        assert_allclose(saved.affine, source.affine, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [{"tiles": Tiles(16, 9, edge="shift")}, {"tiles": Tiles(32, edge="pad")}, {"size": 150, "fit": "pad"}],
)
def test_flat_pictures_are_stitched_too(options):
    masks = [noise(shape, "uint8", 0, 4) for shape in ((20, 50), (13, 17))]
    for number, mask in enumerate(masks):
        Image.fromarray(mask).save(f"{number}.png")
    found = images_of(stitch(Loader(".", 3, interpolation="nearest", **options), one_hot))
    for classes, mask in zip(found, masks, strict=True):
        assert_array_equal(classes, mask[..., None], strict=True)


def test_overlaps_are_blended_with_gaussian_weights():
    Image.fromarray(noise((8, 12), "uint8")).save("a.png")
    loader = Loader("a.png", 2, tiles=Tiles(8, 4, edge="shift"))
    (scores,) = images_of(stitch(loader, lambda image: 0 * image + np.reshape([0, 1], (2, 1, 1, 1)), True))
    bell = np.exp(-((np.arange(8) - 3.5) ** 2) / 2)
    assert_allclose(scores[0, :, 0], [0] * 4 + [*bell[:4] / (bell[:4] + bell[4:])] + [1] * 4, rtol=1e-5)


def test_a_torch_module_needs_no_glue():
    torch = pytest.importorskip("torch")
    image, _ = write_case("a")
    model = torch.nn.Conv3d(1, 2, 1)
    (scores,) = images_of(stitch(Loader("images", 2, tiles=TILES), model, scores=True))
    weight, bias = (one.detach().numpy().ravel() for one in model.parameters())
    assert_allclose(scores, sitk.GetArrayFromImage(image)[..., None] * weight + bias, atol=1e-3)


def test_a_skipped_picture_gives_no_row():
    for name in "abc":
        write_case(name)
    Path("labels/b.nii.gz").write_bytes(Path("labels/b.nii.gz").read_bytes()[:-60])
    with pytest.warns(UserWarning, match="Skipped"):
        rows = stitch(Loader("labels", 3, tiles=TILES, on_error="skip"), one_hot).read_all()
    assert [Path(path).name for path in rows["path"].to_pylist()] == ["a.nii.gz", "c.nii.gz"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tiles": TILES, "shuffle": 0}, "has `shuffle`"),
        ({"tiles": TILES, "rank": 0, "world_size": 2}, "several ranks"),
        ({"tiles": TILES, "drop_last": True}, "drop_last"),
        ({"tiles": TILES, "augment": lambda sample, rng: sample}, "`augment`"),
        ({"tiles": Tiles((4, 4, 4))}, 'edge="drop"'),
        ({"tiles": Tiles((4, 4, 4), (4, 5, 4), edge="pad")}, "gaps"),
        ({"size": (4, 4, 4), "fit": "crop"}, "crops"),
        ({"size": 4, "fit": rayimg.RandomPatch()}, "crops"),
    ],
)
def test_a_loader_that_does_not_show_everything_is_refused(options, message):
    write_case("a")
    with pytest.raises(rayimg.Error, match=message):
        stitch(Loader("labels", 1, **options), one_hot)


@pytest.mark.parametrize(
    ("predict", "message"),
    [
        (lambda image: image, "scores=True"),
        (lambda image: one_hot(image)[..., 1:], r"shape \(2, K, 8, 12, 10\)"),
        (lambda image: {"out": image}, "no array"),
        (lambda image: one_hot(image) * np.nan, "NaN"),
        (lambda image: image.repeat(40, 1), "its prediction .* max_image_bytes"),
    ],
)
def test_scores_that_cannot_be_used_are_refused(predict, message):
    write_case("a")
    with pytest.raises(rayimg.Error, match=message):
        stitch(Loader("labels", 2, tiles=TILES, max_image_bytes=100_000), predict).read_all()


def test_a_table_that_lacks_tiles_is_refused():
    write_case("a")
    table = rayimg.scan("labels", tiles=TILES)
    with pytest.raises(rayimg.Error, match=r"a\.nii\.gz: its tiles leave part of it unseen"):
        stitch(Loader(table.slice(1), 2, tiles=TILES), one_hot).read_all()


def test_a_table_of_tiles_is_stitched_with_no_options():
    write_case("a")
    table = rayimg.scan("labels", tiles=Tiles((24, 24, 24), 16, edge="shift"), orient="SPL")
    (classes,) = images_of(stitch(Loader(table, 2), one_hot))
    assert_array_equal(classes[..., 0], np.asarray(nibabel.load("labels/a.nii.gz").dataobj).T)
    with pytest.raises(rayimg.Error, match="its tiles leave part of it unseen"):
        stitch(Loader(rayimg.scan("labels", tiles=TILES).slice(1), 2), one_hot).read_all()


@pytest.mark.filterwarnings("ignore:.*slice gaps are uneven")
def test_slices_with_uneven_gaps_keep_their_positions():
    Path("ct").mkdir()
    for z in (0, 2, 6):
        write_slice(Path(f"ct/{z}.dcm"), z)
    loader = Loader("ct", 2, series=True, tiles=TILES, resample=(1, 1, 1))
    assert stitch(loader, one_hot).read_all()["positions"].to_pylist() == [[[10, 20, z] for z in (0, 2, 6)]]


def test_a_series_comes_back_on_its_own_grid():
    Path("ct").mkdir()
    for z in range(4):
        write_slice(Path(f"ct/{z}.dcm"), 2 * z, z)
    loader = Loader("ct", 2, series=True, tiles=TILES, **FINE)
    saved = sitk.ReadImage(rayimg.save(stitch(loader, one_hot), "out", "nifti")["path"][0].as_py())
    source = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames("ct"))
    assert_array_equal(sitk.GetArrayFromImage(saved), sitk.GetArrayFromImage(source))
    for name in ("GetOrigin", "GetSpacing", "GetDirection"):
        assert_allclose(getattr(saved, name)(), getattr(source, name)(), atol=1e-5)


def test_a_time_axis_is_kept():
    labels = noise((13, 11, 9, 3), "uint8", 0, 4)
    nibabel.save(nibabel.Nifti1Image(labels, np.diag([1, -1, 1, 1])), "a.nii.gz")
    (classes,) = images_of(stitch(Loader("a.nii.gz", 8, tiles=TILES, **FINE), one_hot))
    assert_array_equal(classes[..., 0], labels.T)


def test_tiles_at_another_scale_come_back_at_full_size():
    mask = noise((10, 13), "uint8", 0, 4).repeat(2, 0).repeat(2, 1)
    tifffile.imwrite("a.tif", mask, tile=(16, 16), resolution=(20_000, 20_000), resolutionunit="CENTIMETER")
    loader = Loader("a.tif", 3, tiles=Tiles(8, 5, mpp=1, edge="shift"), interpolation="nearest")
    assert_array_equal(images_of(stitch(loader, one_hot))[0][..., 0], mask)
