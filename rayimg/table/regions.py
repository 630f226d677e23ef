"""The column `region`, to and from an array of (rows, 4) edges. A row with no region has zeros."""

import numpy as np
import pyarrow as pa

from rayimg.table import columns
from rayimg.table.columns import as_floats, as_mask
from rayimg.table.schema import REGION


def region_column(edges: np.ndarray) -> pa.Array:
    """It has no nulls, since Arrow cannot read a null of this type back from Parquet."""
    values = columns.numbers(edges.ravel(), np.float64)
    return pa.Array.from_buffers(REGION, len(edges), [None], children=[values])


def edges_of(column: pa.ChunkedArray) -> np.ndarray:
    """A null counts as zeros. Raises Arrow's error unless each other row is four numbers."""
    present = columns.joined(column.drop_null().cast(REGION))
    edges = np.zeros((len(column), 4))
    edges[as_mask(column.is_valid())] = as_floats(present.flatten()).reshape(-1, 4)
    return edges
