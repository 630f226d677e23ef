"""How often each row is drawn."""

import numpy as np
import pyarrow as pa

from rayimg.core.samples import SampleTable
from rayimg.errors import Error, redact
from rayimg.table import columns


def weights_of(samples: SampleTable, name: str) -> np.ndarray:
    """Give each row's weight: from a column, or for "balanced" such that all classes weigh the same."""
    if not len(samples):
        return np.empty(0)
    if name == "balanced":
        return _balanced(samples)
    tables = [one for one in (samples.columns, samples.carried) if one is not None]
    if (column := next((one[name] for one in tables if name in one.column_names), None)) is None:
        known = [own for one in tables for own in one.column_names if not own.startswith("rayimg.")]
        raise Error(
            f"weights={redact(name)!r}: {samples.source} lists no such column, only {', '.join(known)}. "
            'Name one of numbers, or pass "balanced".'
        )
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    if not any(is_kind(column.type) for is_kind in kinds):
        raise Error(
            f'weights={name!r}: the column holds {column.type}. Name one of numbers, or pass "balanced".'
        )
    weights = np.full(len(column), np.nan)
    present = columns.joined(column.drop_null().cast(pa.float64(), safe=False))
    weights[columns.as_mask(column.is_valid())] = np.from_dlpack(present)
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise Error(
            f"weights={name!r}: {redact(samples.name_of(bad[0]))} has {column[bad[0]].as_py()}. "
            "Give each row a finite number, 0 or more."
        )
    if not weights.any():
        raise Error(f"weights={name!r}: all are 0, so no row could be drawn. Give some rows more.")
    return weights


def _balanced(samples: SampleTable) -> np.ndarray:
    """The rows that have no label count as one more class."""
    labels = columns.joined(samples.columns["label_id"])
    if labels.null_count == len(labels):
        raise Error(
            f'weights="balanced" needs labels, and {samples.source} has none. Put the pictures in class '
            "folders, or give the list a column `label`."
        )
    classes: np.ndarray = np.from_dlpack(labels.dictionary_encode("encode").indices)
    return 1 / np.bincount(classes)[classes]
