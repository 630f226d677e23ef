"""Blank frames, without paying for fresh pages each time."""

from math import prod
from typing import Any

import numpy as np

# malloc reuses smaller blocks by itself; larger ones are mostly never touched, and best left unmapped.
_POOLED_BYTES = range(1 << 25, 1 << 28)


def zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = prod(shape) * np.dtype(dtype).itemsize
    if size not in _POOLED_BYTES:
        return np.zeros(shape, dtype)
    import pyarrow as pa

    data = np.frombuffer(pa.allocate_buffer(size), np.uint8)
    data.fill(0)
    return data.view(dtype).reshape(shape)
