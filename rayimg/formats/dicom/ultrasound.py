"""The pixel spacing of an ultrasound picture, which its regions give."""

import math

from rayimg.formats.dicom.dataset import DataSet
from rayimg.formats.header import Vector

REGIONS = 0x00186011
_SPATIAL_FORMAT, _UNITS, _DELTAS = 0x00186012, (0x00186024, 0x00186026), (0x0018602C, 0x0018602E)
_TWO_DIMENSIONAL, _CENTIMETRES = 1, 3


def region_spacing(body: DataSet) -> Vector | None:
    """(x, y) in millimetres, if the regions that show tissue agree on it. Traces have an axis of time."""
    spacings = [
        tuple(abs(region.number(tag, b"FD") or 0) * 10 for tag in _DELTAS)
        for region in body.items(REGIONS)
        if region.number(_SPATIAL_FORMAT, b"US") in (None, _TWO_DIMENSIONAL)
        and all(region.number(tag, b"US") == _CENTIMETRES for tag in _UNITS)
    ]
    if not spacings or not all(0 < length < math.inf for length in spacings[0]):
        return None
    pairs = (pair for spacing in spacings for pair in zip(spacing, spacings[0], strict=True))
    return spacings[0] if all(math.isclose(*pair, rel_tol=1e-4) for pair in pairs) else None
