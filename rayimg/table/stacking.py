"""The type in which pictures of differing types stack."""

from collections.abc import Collection

import numpy as np


def common_type(dtypes: Collection[np.dtype], are_measured: bool = False) -> np.dtype | None:
    """Give the type that holds the values of all these, or None if they should not be mixed.

    Scanners store the same units in types that differ. But 8-bit pictures beside 16-bit or float ones have
    another white, unless the caller knows that all `are_measured`.
    """
    common = np.result_type(*dtypes)
    if len(set(dtypes)) == 1:
        return common
    would_round = common.kind in "fc" and any(one.kind in "iu" and one.itemsize == 8 for one in dtypes)
    has_other_whites = any(one.char in "B?" for one in dtypes) and not any(one.kind == "i" for one in dtypes)
    return None if would_round or (has_other_whites and not are_measured) else common


def way_to_stack(first: tuple[tuple[int, ...], np.dtype], second: tuple[tuple[int, ...], np.dtype]) -> str:
    """Advise on two arrays with their channels last. `mode` is offered only where it loses no depth."""
    (shape, dtype), (other_shape, other_dtype) = first, second
    ways = []
    shape, other_shape = (one if len(one) > 2 else (*one, 1) for one in (shape, other_shape))
    if shape[-3:-1] != other_shape[-3:-1]:
        ways.append("size=(height, width)")
    if shape[-1] != other_shape[-1] and dtype == other_dtype == np.uint8:
        ways.append('mode="RGB"')
    elif shape[-1] != other_shape[-1] or shape[:-3] != other_shape[:-3]:
        ways.append("a `transform` that gives all one shape")
    elif not ways and first[0] != second[0]:
        ways.append("a `transform` that gives all the same axes")
    if common_type({dtype, other_dtype}) is None:
        ways.append("a `transform` that gives all one type and scale")
    return " and ".join(ways)
