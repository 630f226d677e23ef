"""The values that fill what lies outside the scanned field, and are no measurements."""

from collections.abc import Sequence

import numpy as np

from rayimg.formats.dicom.dataset import DataSet
from rayimg.formats.dicom.header import Line, Padding, Stored
from rayimg.formats.dicom.lookup import Lookup
from rayimg.formats.rescale import stored_range

_INTEGER, _FLOAT, _DOUBLE = (0x00280120, 0x00280121), (0x00280122, 0x00280124), (0x00280123, 0x00280125)


def read_padding(body: DataSet, stored: Stored) -> Padding | None:
    """PixelPaddingValue and its range limit, as stored values."""
    if stored.dtype.kind == "f":
        tags, vr = (_FLOAT, b"FL") if stored.bits == 32 else (_DOUBLE, b"FD")
    else:
        tags, vr = _INTEGER, b"US"
    value = body.number(tags[0], vr)
    if value is None or not np.isfinite(value):
        return None
    limit = body.number(tags[1], vr)
    ends = [value, value if limit is None or not np.isfinite(limit) else limit]
    if stored.dtype.kind == "f":
        return Padding(*ends)
    # Writers mix up US and SS here, so the pixels' own sign decides.
    half = 0x8000 if stored.dtype.kind == "i" else 0
    value, limit = ((int(end) + half) % 0x10000 - half for end in ends)
    low, high = stored_range(stored.bits, bool(half))
    if max(value, limit) < low or min(value, limit) > high:
        return None
    return Padding(min(max(value, low), high), min(max(limit, low), high))


def decoded_padding(padding: Padding, step: Line | Lookup, dtype: np.dtype) -> np.ndarray:
    """The value and the limit after `step`, rounded as the pixels are."""
    ends = np.array(padding, np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        return (step(ends) if isinstance(step, Lookup) else ends * step[0] + step[1]).astype(dtype)


def nodata_value(
    padding: Padding | None, modality: Sequence[Line | Lookup], rescaled: bool, dtype: np.dtype
) -> float | None:
    """The padding value in decoded units; None if frames rescale it differently."""
    if padding is None:
        return None
    if not rescaled:
        return float(padding.value)
    steps = {step if isinstance(step, tuple) else id(step): step for step in modality}.values()
    values = {float(decoded_padding(padding, step, dtype)[0]) for step in steps}
    return values.pop() if len(values) == 1 else None
