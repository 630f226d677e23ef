"""`orient` and `resample` on arrays, and masks that go with them."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.interpolate import interp1d
from scipy.spatial.transform import Rotation

from rayimg.errors import BadFile
from rayimg.features.annotations.volume_masks import plan_mask
from rayimg.features.volumes import interpolate
from rayimg.features.volumes.orient import CODES
from rayimg.features.volumes.plan import plan_volume
from rayimg.formats.header import Geometry, Header
from rayimg.threads import Pool
from tests.features.volumes.grids import (
    OBLIQUE,
    STRAIGHT,
    TILTED,
    header_of,
    image_of,
    image_on,
    nearest_on,
    uneven_header,
    voxels_of,
)
from tests.features.volumes.making import noise

HALF = 0.5**0.5
DIAGONAL = np.array([[HALF, -HALF, 0], [HALF, HALF, 0], [0, 0, 1]])


def mask_on(layout, image):
    header = header_of(image)
    return plan_mask(header.shape, header.geometry, layout).apply(voxels_of(image))


@pytest.mark.parametrize("direction", [STRAIGHT, OBLIQUE, TILTED, DIAGONAL, DIAGONAL[::-1]])
def test_orient_agrees_with_simpleitk(direction):
    image = image_of(noise((4, 5, 6)), direction=direction)
    voxels = voxels_of(image)
    assert len(CODES) == 48
    for code in CODES:
        layout, expected = plan_volume(header_of(image), code, None), sitk.DICOMOrient(image, code)
        view = layout.apply(voxels)
        assert np.shares_memory(view, voxels)
        np.testing.assert_array_equal(view, voxels_of(expected), strict=True)
        np.testing.assert_array_equal(layout.apply(voxels, np.empty(layout.shape, voxels.dtype)), view)
        assert layout.geometry.spacing == expected.GetSpacing()
        assert layout.geometry.origin == pytest.approx(expected.GetOrigin())
        assert layout.geometry.direction == pytest.approx(expected.GetDirection())


def test_uneven_slices_keep_their_places_and_can_be_resampled_along_any_axis():
    header = uneven_header([0, 1, 2, 5, 6])
    voxels = noise(header.shape).astype("float32")
    flipped = plan_volume(header, "RPI", None).geometry
    assert flipped.positions == tuple((12.5, -20, z) for z in (6, 5, 2, 1, 0))
    assert (flipped.spacing, flipped.pixel_spacing) == (None, (0.5, 0.75))
    moved = plan_volume(header, "ILP", None).geometry
    assert (moved.spacing, moved.pixel_spacing, moved.origin) == (None, None, (10, -20, 6))

    layout = plan_volume(header, "ILP", (0.8, 0.5, 0.75))
    expected = interp1d([0, 1, 2, 5, 6], voxels, axis=0)(6 - 0.8 * np.arange(8))
    np.testing.assert_allclose(layout.apply(voxels), expected.transpose(1, 2, 0, 3), atol=0.01)


def test_orient_leaves_pictures_alone_and_refuses_what_it_cannot_place():
    assert not plan_volume(Header("png", (4, 5, 3), np.dtype("uint8")), "RAS", (1, 1, 1)).changes
    for geometry in (None, Geometry((1, 1, 1), None, None)):
        with pytest.raises(BadFile, match="cannot be oriented; drop orient="):
            plan_volume(Header("tiff", (3, 4, 5, 1), np.dtype("uint8"), geometry=geometry), "LPS", None)
    with pytest.raises(BadFile, match="out of order"):
        plan_volume(uneven_header([0, 2, 1]), "LPS", None)


@pytest.mark.parametrize(
    "dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "f4", "f8"]
)
def test_resampling_agrees_with_simpleitk(dtype):
    low, high = (-1e4, 1e4) if dtype[0] == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    image = image_of(noise((7, 9, 11), dtype, max(low, -(2**40)), min(high, 2**40)), direction=OBLIQUE)
    layout = plan_volume(header_of(image), "SAL", (0.83, 0.41, 1.27))
    exact = sitk.Resample(image, image_on(layout), sitk.Transform(), sitk.sitkLinear, 0, sitk.sitkFloat64)
    result = layout.apply(voxels_of(image))
    assert result.dtype == dtype
    assert np.abs(result - voxels_of(exact)).max() <= 0.5 + min(high, 2**40) * 4e-6
    nearest = layout.apply(voxels_of(image), interpolation="nearest")
    np.testing.assert_array_equal(nearest, nearest_on(image, image_on(layout)))


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
def test_strides_and_slabs_change_no_value(monkeypatch, interpolation):
    voxels = noise((2, 37, 70, 19, 3), "int16", -3, 9)
    header = replace(header_of(image_of(voxels[0, ..., 0])), shape=voxels.shape)
    layout = plan_volume(header, None, (0.7, 0.6, 1.5))
    for nodata in (None, -3):
        expected = layout.apply(voxels, interpolation=interpolation, nodata=nodata)
        with monkeypatch.context() as patch, Pool(2) as pool:
            patch.setattr(interpolate, "_SLAB_VOXELS", 1)
            for turn, order in enumerate(permutations(range(1, 5))):
                stored = np.flip(voxels, turn % 5).transpose(0, *order).copy()
                view = np.flip(stored.transpose(np.argsort((0, *order))), turn % 5)
                out = np.empty(layout.shape, "int16", order="CF"[turn % 2])
                layout.apply(view, out, interpolation=interpolation, nodata=nodata, share=pool.share)
                np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(("dtype", "nodata"), [("int16", -2000), ("float32", np.nan), ("float32", -3.4e38)])
def test_nodata_is_never_blended(dtype, nodata):
    voxels = noise((6, 9, 8), dtype, 100, 200)
    missing = noise(voxels.shape, seed=1) < 1000
    voxels[missing] = nodata
    layout = plan_volume(header_of(image_of(voxels)), "RAS", (0.25, 0.4, 0.7))
    result = layout.apply(voxels[..., None], nodata=nodata)
    missing = layout.apply(missing[..., None], interpolation="nearest")
    np.testing.assert_array_equal(result[missing], np.array(nodata, dtype))
    assert 100 <= result[~missing].min() < result[~missing].max() < 200
    assert (result != layout.apply(voxels[..., None], interpolation="nearest"))[~missing].mean() > 0.5


@pytest.mark.parametrize("direction", [STRAIGHT, STRAIGHT[[2, 0, 1]] * -1, OBLIQUE, TILTED])
@pytest.mark.parametrize("spacing", [None, (0.613, 0.577, 1.31)])
def test_a_mask_on_another_grid_agrees_with_simpleitk(direction, spacing):
    layout = plan_volume(header_of(image_of(noise((8, 12, 14)))), "PIR", spacing)
    mask = image_of(noise((7, 9, 8), "uint8", 1, 99), (0.431, 0.919, 1.117), direction, (12.31, -16.13, 35.7))
    result = mask_on(layout, mask)
    assert 0 < np.count_nonzero(result) < result.size
    np.testing.assert_array_equal(result, nearest_on(mask, image_on(layout)))


@pytest.mark.parametrize("seed", range(4))
def test_every_stored_orientation_gives_the_same_pair(seed):
    random = np.random.default_rng(seed)
    shape, spacing = random.integers(2, 12, 3), random.choice([0.4, 0.8, 2], 3)  # full of ties at 1 mm
    place = spacing, Rotation.random(rng=random).as_matrix() if seed else STRAIGHT, random.normal(0, 300, 3)
    image, mask = (image_of(noise(shape, "int16", seed=each), *place) for each in (1, 2))
    codes = sorted(CODES)
    wanted = str(random.choice(codes))
    first = plan_volume(header_of(image), wanted, (1, 1, 1))
    pair = first.apply(voxels_of(image)), first.apply(voxels_of(mask), interpolation="nearest")
    for code, mask_code in zip(codes, random.permutation(codes), strict=True):
        stored, stored_mask = sitk.DICOMOrient(image, code), sitk.DICOMOrient(mask, str(mask_code))
        stored_mask.SetOrigin(np.round(stored_mask.GetOrigin(), 2).tolist())  # as another program rounds it
        layout = plan_volume(header_of(stored), wanted, (1, 1, 1))
        np.testing.assert_array_equal(layout.apply(voxels_of(stored)), pair[0])
        np.testing.assert_array_equal(mask_on(layout, stored_mask), pair[1])
        assert layout.geometry.origin == pytest.approx(first.geometry.origin)
        assert layout.geometry.direction == pytest.approx(first.geometry.direction)


def test_masks_of_uneven_volumes_and_uneven_masks():
    header, labels = uneven_header([0, 1, 2, 5, 9]), noise((7, 5, 6), "uint8", 1, 99)
    even = image_of(labels, (0.5, 0.75, 1), origin=(10, -20, 0))
    expected = np.concatenate([labels[[0, 1, 2, 5]], labels[:1] * 0])[..., None]
    np.testing.assert_array_equal(mask_on(plan_volume(header, None, None), even), expected)
    np.testing.assert_array_equal(mask_on(plan_volume(header, "SPL", None), even), expected.swapaxes(0, 2))
    back = plan_mask(header.shape, header.geometry, plan_volume(header_of(even), None, None)).apply(expected)
    np.testing.assert_array_equal(back[..., 0], labels[[0, 1, 2, 2, 5, 5, 5]])


def test_a_time_series_takes_one_mask_or_one_for_each_time():
    image = image_of(noise((3, 4, 5), "uint8"))
    header, labels = header_of(image), voxels_of(image)
    layout = plan_volume(replace(header, shape=(2, *header.shape)), "RPS", None)
    np.testing.assert_array_equal(mask_on(layout, image), labels[:, :, ::-1])
    both = np.stack([labels, labels // 2])
    np.testing.assert_array_equal(
        plan_mask(both.shape, header.geometry, layout).apply(both), both[..., ::-1, :]
    )
    with pytest.raises(BadFile, match="3 time points, and it has 2"):
        plan_mask((3, *labels.shape), header.geometry, layout)


def test_a_mask_with_no_geometry_must_have_the_stored_size():
    image = image_of(noise((3, 4, 5), "uint8"))
    layout, labels = plan_volume(header_of(image), "SRA", (1, 1, 1)), voxels_of(image)
    np.testing.assert_array_equal(plan_mask(labels.shape, None, layout).apply(labels), mask_on(layout, image))
    with pytest.raises(BadFile, match="mask is 5 × 4 × 2 voxels and it is 5 × 4 × 3"):
        plan_mask((2, 4, 5, 1), None, layout)


@pytest.mark.parametrize("direction", [STRAIGHT, OBLIQUE])
def test_a_mask_elsewhere_is_refused(direction):
    layout = plan_volume(header_of(image_of(noise((3, 4, 5)))), None, (1, 1, 1))
    with pytest.raises(BadFile, match="does not overlap"):
        mask_on(layout, image_of(noise((3, 4, 5)), direction=direction, origin=(10, -20, 40)))


@pytest.mark.parametrize("code", ["LPS", "PRI"])
@pytest.mark.parametrize("spacing", [None, (0.7, 1, 0.9), (1, 1, 5)])
def test_a_volume_read_a_few_slices_at_a_time(monkeypatch, code, spacing):
    monkeypatch.setattr(interpolate, "_SLAB_VOXELS", 1)
    image, counts = image_of(noise((70, 5, 6))), []
    voxels, layout = voxels_of(image), plan_volume(header_of(image), code, spacing)

    def read(start, stop):
        counts.append(stop - start)
        return voxels[start:stop]

    assert layout.keeps_slices
    layout.apply_to_slices(read, out := np.empty(layout.shape, voxels.dtype))
    np.testing.assert_array_equal(out, layout.apply(voxels))
    assert max(counts) < 20


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
@pytest.mark.parametrize("dtype", ["int64", "float16", ">i2", "complex128"])
def test_the_rarer_types_are_resampled_as_floats_are(dtype, interpolation):
    voxels = noise((5, 6, 7, 1), "int16", 0, 50)
    layout = plan_volume(header_of(image_of(voxels[..., 0])), "RAS", (0.7, 0.6, 1.5))
    expected = layout.apply(voxels.astype(float), interpolation=interpolation)
    turn = 1 + 2j if dtype == "complex128" else 1
    result = layout.apply(voxels.astype(dtype) * turn, interpolation=interpolation)
    np.testing.assert_allclose(result, expected * turn, atol=0.51 if "i" in dtype else 0.02)
