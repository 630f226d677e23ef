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
