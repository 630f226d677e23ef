"""`Normalize`, held to NumPy on whole pictures."""

import pickle

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import rayimg
from rayimg import Normalize

RANDOM = np.random.default_rng(0)
RAMP = np.linspace(0, 1, 24)[:, None, None]  # so that no part has the statistics of the whole
PHOTO = (RANDOM.integers(0, 256, (24, 32, 3)) * RAMP).astype("uint8")


def images(source, normalize, **options):
    batches = rayimg.Loader(source, 4, normalize=normalize, **options)
    stacked = np.concatenate([batch["image"] for batch in batches])
    assert normalize is None or stacked.dtype == np.float32
    return np.moveaxis(stacked, 1, -1)


def moments(whole):
    channels = whole.reshape(-1, whole.shape[-1]).astype(float)
    return np.nanmean(channels, 0), np.nanstd(channels, 0)


def put(folder, voxels):
    """Write (D, H, W, C) as a file for each channel, and give the options that read them."""
    for channel in range(voxels.shape[-1]):
        image = nibabel.Nifti1Image(voxels[..., channel].T, np.diag([1, 1.5, 2, 1]), dtype=voxels.dtype)
        nibabel.save(image, folder / f"a_{channel}.nii")
    return {"channels": [f"_{channel}" for channel in range(voxels.shape[-1])]}


def volume(dtype="int16"):
    return (RANDOM.integers(-100, 100, (6, 24, 10, 2)) * RAMP * (1, 0.3)).astype(dtype)


@pytest.fixture(params=["png", "jpg", "tif"])
def photo(tmp_path, request):
    Image.fromarray(PHOTO).save(path := tmp_path / f"a.{request.param}")
    return path


@pytest.mark.parametrize("dtype", ["int8", "int16", "int64", "float32", "float64"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"orient": "SLP", "resample": (1, 1, 1)},
        {"size": (8, 8), "fit": "crop", "orient": "LPS"},
        {"size": (8, 30, 12), "fit": "pad"},
        {"tiles": rayimg.Tiles((4, 8, 16), edge="shift"), "resample": (1, 2, 2)},
        {"size": (4, 4, 4), "fit": rayimg.RandomPatch(count=3, seed=1)},
    ],
    ids=str,
)
def test_a_volume_is_measured_whole(tmp_path, dtype, options):
    options = options | put(tmp_path, volume(dtype))
    whole = {name: options[name] for name in ("channels", "orient", "resample") if name in options}
    mean, std = moments(images(tmp_path, None, **whole))
    expected = (images(tmp_path, None, **options) - mean) / std
    assert_allclose(images(tmp_path, Normalize(), **options), expected, atol=1e-5)


@pytest.mark.parametrize("mode", [None, "L"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": (8, 8), "fit": rayimg.RandomCrop(seed=1)},
        {"size": (8, 8), "fit": rayimg.RandomPatch(seed=1)},
        {"tiles": rayimg.Tiles(10, edge="pad")},
        {"size": (40, 40), "fit": "pad", "augment": lambda sample, rng: sample},
    ],
    ids=lambda options: str(list(options)),
)
def test_a_photo_is_measured_whole_and_in_its_mode(photo, mode, options):
    mean, std = moments(images(photo, None, mode=mode))
    plain = images(photo, None, mode=mode, **options)
    assert_allclose(images(photo, Normalize(), mode=mode, **options), (plain - mean) / std, atol=0.03)
    assert_allclose(images(photo, Normalize(100, 50), mode=mode, **options), (plain - 100.0) / 50, atol=0.03)


@pytest.mark.parametrize("normalize", [Normalize(), Normalize(3, 2)], ids=str)
def test_views_share_the_statistics_of_their_picture(photo, normalize):
    views = {"small": rayimg.View((8, 8), rayimg.RandomCrop(seed=1), count=2)}
    mean, std = moments(images(photo, None)) if normalize.mean is None else (3.0, 2.0)
    (plain,), (scaled,) = (rayimg.Loader(photo, views=views, normalize=one) for one in (None, normalize))
    expected = (np.moveaxis(plain["small"], 2, -1) - mean) / std
    assert_allclose(np.moveaxis(scaled["small"], 2, -1), expected, atol=1e-4)


def test_statistics_are_in_the_units_that_a_transform_gives(photo):
    (image,) = images(photo, Normalize(), transform=lambda pixels: np.log1p(pixels[..., :2], dtype="float32"))
    assert_allclose(moments(image), [[0, 0], [1, 1]], atol=1e-5)


@pytest.mark.parametrize("clip", [None, (-20, 30), [(-20, 30), (2, np.inf)], (0, 9)], ids=str)
@pytest.mark.parametrize("nonzero", [False, True])
@pytest.mark.parametrize("constants", [(), ([1, 2], 4)], ids=str)
def test_clip_comes_first_and_zeros_stay_zero(tmp_path, clip, nonzero, constants):
    voxels = volume()
    clipped = np.clip(voxels, *np.transpose(clip)) if clip else voxels
    counted = np.where(nonzero & ((voxels == 0) | (clipped == 0)), np.nan, clipped)
    mean, std = constants or moments(counted)
    (image,) = images(tmp_path, Normalize(*constants, clip=clip, nonzero=nonzero), **put(tmp_path, voxels))
    assert_allclose(image, np.nan_to_num((counted - mean) / std), atol=1e-5)


@pytest.mark.parametrize("nonzero", [False, True])
def test_flat_channels_give_zeros_and_faint_ones_keep_their_contrast(tmp_path, nonzero):
    voxels = np.zeros((6, 24, 10, 4))
    voxels[..., 1], voxels[..., 2], voxels[..., 3] = 0.1, 1e9 + RANDOM.random((6, 24, 10)), 1 + RAMP[:, 0]
    voxels[0, 0, 0, 3] = np.nan
    (image,) = images(tmp_path, Normalize(nonzero=nonzero), **put(tmp_path, voxels))
    assert_array_equal(image[..., :2], 0)
    assert_allclose(moments(image[..., 2:]), [[0, 0], [1, 1]], atol=1e-4)


@pytest.mark.parametrize(
    "given",
    [
        {"mean": 1},
        {"mean": 1, "std": 0},
        {"mean": np.nan, "std": 1},
        {"mean": "a", "std": 1},
        {"mean": [1, 2], "std": [1, 2, 3]},
        {"clip": (2, 1)},
        {"clip": 3},
        {"nonzero": "yes"},
    ],
    ids=str,
)
def test_senseless_arguments_are_refused(given):
    with pytest.raises(rayimg.Error, match=r"Normalize|nonzero"):
        Normalize(**given)


def test_constants_must_fit_the_pictures(photo):
    with pytest.raises(rayimg.Error, match="2 values, but a picture has 3"):
        images(photo, Normalize(clip=[(0, 1), (0, 2)]))
    with pytest.raises(rayimg.Error, match=r"0\.\.255.*rayimg\.Normalize"):
        rayimg.Loader(photo, normalize=((103.5, 116.3, 123.7), (1, 1, 1)))


def test_a_loader_that_measures_can_be_sent_to_a_worker(photo):
    loader = pickle.loads(pickle.dumps(rayimg.Loader(photo, normalize=Normalize())))
    assert abs(next(iter(loader))["image"].mean()) < 1e-5
