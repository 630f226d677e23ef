import numpy as np
import pytest

from rayimg._native.library import FILTERS, SIMD_NAMES
from rayimg._native.resize import resize_slice
from tests.native.simd import limited_to
from tests.pixels.cases import cases, resized


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_every_instruction_set_gives_the_same_bits(dtype, interpolation):
    for _, array, box, size in cases(60, dtype):
        outs = np.empty((len(SIMD_NAMES), *size, array.shape[2]), dtype)
        for name, out in zip(SIMD_NAMES, outs, strict=True):
            with limited_to(name):
                resize_slice(array, out, box, interpolation, flip=True)
            np.testing.assert_array_equal(out, outs[0])


def test_a_nan_reaches_only_the_results_that_weigh_it():
    array = np.ones((9, 9, 1), np.float32)
    array[4, 4] = np.nan
    assert np.isnan(resized(array, (3, 3))).sum() == 1


@pytest.mark.parametrize("name", SIMD_NAMES)
@pytest.mark.parametrize("width", [1, 31, 100])
def test_a_plain_crop_puts_its_channels_first(name, width):
    array = np.random.default_rng(0).integers(0, 256, (9, 110, 3), np.uint8)
    scale, offset, crop = np.float32([0.5, 2, -1]), np.float32([1, 0, 7]), array[2:7, 3 : 3 + width]
    for normalize, expected in ((None, crop), ((scale, offset), crop * scale + offset)):
        out = np.empty((3, 5, width), expected.dtype).transpose(1, 2, 0)
        with limited_to(name):
            resize_slice(array, out, (2, 3, 5, width), "bicubic", normalize=normalize)
        np.testing.assert_array_equal(out, expected)
