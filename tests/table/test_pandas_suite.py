"""pandas' own tests of an extension type.

They compare cells with `==` and take the truth of that, so the pictures here have one pixel.
"""

import operator
import re

import numpy as np
import pandas as pd
import pytest
from pandas.tests.extension import base
from pandas.tests.extension.conftest import *  # noqa: F403 - fixtures

from rayimg.table.image_pandas import ImageDtype

pytestmark = pytest.mark.skipif(
    pd.__version__.startswith("2."), reason="these fixtures are for pandas 3's suite"
)


def cells(*values):
    return pd.array([value and np.full((1, 1, 1), value, np.uint8) for value in values], ImageDtype())


@pytest.fixture
def dtype():
    return ImageDtype()


@pytest.fixture
def data():
    return cells(*range(1, 11))


@pytest.fixture
def data_missing():
    return cells(None, 1)


@pytest.fixture
def data_for_sorting():
    return cells(2, 3, 1)


@pytest.fixture
def data_missing_for_sorting():
    return cells(2, None, 1)


@pytest.fixture
def data_for_grouping():
    return cells(2, 2, None, None, 1, 1, 2, 3)


@pytest.fixture(params=[operator.eq, operator.ne])
def comparison_op(request):
    return request.param


@pytest.fixture(params=[None, lambda values: values])
def sort_by_key(request):
    return request.param


CANNOT_APPLY = {
    "pandas takes a lone array for a sequence, before the image type is asked": r"""
        setitem_(sequence_broadcasts|mask|mask_boolean_array_with_na|integer_array|slice)\[True.*
        setitem_(i?loc_scalar_(mixed|multiple_homogoneous)|mask_broadcast.*|loc_iloc_slice|2d_values)
        (compare_scalar|arith_(series|frame)_with_scalar)\[.*
        fillna_(series|frame|(limit|copy)_(series|frame))
        series_constructor_scalar_with_index
        combine_le
    """,
    "a group is named after its key, and an array cannot be hashed": r"groupby_extension_(transform|apply.*)",
    "a missing picture is None, where a column of objects has NaN": r"unstack\[.*index[123]\]",
    "pictures are not numbers": r"plot_on_y_axis.*",
    "NumPy's functions apply to each picture, but the column has no operators": r"""
        invert
        unary_ufunc_dunder_equivalence.*
        arith_series_with_array.*
    """,
}


class TestImageType(base.ExtensionTests):
    @pytest.fixture(autouse=True)
    def _leave_out(self, request):
        for reason, patterns in CANNOT_APPLY.items():
            if any(re.fullmatch(f"test_{pattern}", request.node.name) for pattern in patterns.split()):
                pytest.skip(reason)

    def _cast_pointwise_result(self, op_name, obj, other, pointwise_result):
        """Two columns compare picture by picture, where two arrays compare pixel by pixel."""
        return pointwise_result.map(np.all).astype(bool)
