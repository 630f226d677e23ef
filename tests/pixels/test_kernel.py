import numpy as np
import pytest

from rayimg.pixels import resize_fallback
from tests.pixels.cases import cases, resized

kernel = pytest.importorskip("rayimg.pixels.resize_kernel")


def run(resize_slice, array, size, box, filter, *more):
    out = np.empty((*size, array.shape[2]), array.dtype)
    resize_slice(array, out, array.dtype.kind, box, filter, True, False, None, None, *more)
    return out


@pytest.mark.parametrize("filter", range(3))
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_simd_equals_the_baseline_and_is_near_the_fallback(dtype, filter):
    for _, array, box, size in cases(60, dtype):
        fast, plain = (run(kernel.resize_slice, array, size, box, filter, simd) for simd in (True, False))
        np.testing.assert_array_equal(fast, plain)
        array = array // 2 + 64  # the two clip overshoot at different steps
        ours, theirs = (run(way.resize_slice, array, size, box, filter) for way in (kernel, resize_fallback))
        np.testing.assert_allclose(ours.astype(float), theirs, atol=2 if filter else 0)


def test_a_nan_reaches_only_the_results_that_weigh_it():
    array = np.ones((9, 9, 1), np.float32)
    array[4, 4] = np.nan
    assert np.isnan(resized(array, (3, 3))).sum() == 1
