"""Unpack Siemens mosaics, which hold the slices of one volume as the tiles of one picture.

Only the private CSA header says how many tiles are slices, and which way they run.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rayimg.errors import BadFile, Unusable
from rayimg.formats.dicom.dataset import DataSet
from rayimg.formats.dicom.header import Stored
from rayimg.formats.geometry import vector
from rayimg.formats.header import Geometry

_IMAGE_TYPE, _SLICE_SPACING = 0x00080008, 0x00180088
_CREATOR = "SIEMENS CSA HEADER"
_COUNT, _NORMAL = b"NumberOfImagesInMosaic", b"SliceNormalVector"
_FIELD, _ITEM = struct.Struct("<64s12xI4x"), struct.Struct("<II8x")
_WAY_OUT = "export it again with its private tags, or drop series= to read it as one picture"


def is_mosaic(body: DataSet) -> bool:
    return b"MOSAIC" in body.raw(_IMAGE_TYPE)


def tile_planes(body: DataSet, stored: Stored, sheet: Geometry | None) -> tuple[list[Geometry], int]:
    """Say where each tile lies, and how many tiles make a side of the sheet."""
    count, normal = _read_csa(_csa_bytes(body))
    side = math.isqrt(count - 1) + 1
    height, width, _ = stored.shape
    if height % side or width % side:
        raise BadFile(f"it is a Siemens mosaic of {height} by {width} pixels, which {count} tiles do not fit")
    gap = abs(body.number(_SLICE_SPACING) or 0)
    if not (sheet and sheet.origin and sheet.direction and sheet.pixel_spacing and gap):
        raise Unusable(
            "it is a Siemens mosaic that lacks its position, orientation, PixelSpacing or "
            "SpacingBetweenSlices; drop series= to read it as one picture"
        )
    axes = np.reshape(sheet.direction, (3, 3))
    agreement = float(axes[:, 2] @ normal)
    if not 0.9 < abs(agreement) < 1.1:
        raise BadFile(f"it is a Siemens mosaic whose CSA header contradicts its orientation; {_WAY_OUT}")
    # The file's position is that of a slice as large as the sheet, with the first tile's centre.
    margins = np.array([width - width // side, height - height // side]) / 2
    corner = sheet.origin + axes[:, :2] @ (margins * sheet.pixel_spacing)
    origins = corner + np.outer(np.arange(count) * math.copysign(gap, agreement), axes[:, 2])
    if not np.isfinite(origins).all():
        raise BadFile("it is a Siemens mosaic whose position or spacing is out of range")
    return [replace(sheet, origin=origin, positions=(origin,)) for origin in map(vector, origins)], side


def tile(sheet: np.ndarray, side: int, index: int) -> np.ndarray:
    height, width = sheet.shape[0] // side, sheet.shape[1] // side
    row, column = divmod(index, side)
    return sheet[row * height : (row + 1) * height, column * width : (column + 1) * width]


def _csa_bytes(body: DataSet) -> bytes:
    # Anonymisers may drop the creator and keep the header, which is then in its usual block.
    block = next((block for block in range(0x10, 0x100) if body.code(0x00290000 | block) == _CREATOR), 0x10)
    if data := body.raw(0x00290010 | block << 8):
        return data
    raise Unusable(
        "it is a Siemens mosaic, and the private CSA header (0029,1010) that gives the number and order of "
        f"its slices is missing; {_WAY_OUT}"
    )


def _read_csa(data: bytes) -> tuple[int, list[float]]:
    """Give the number of slices and the direction in which they run."""
    found: dict[bytes, list[bytes]] = {}
    try:
        for name, values in _fields(data):
            if name in (_COUNT, _NORMAL):
                found[name] = [value.partition(b"\0")[0] for value in values]
                if len(found) == 2:
                    break
        count = int(found[_COUNT][0])
        x, y, z = map(float, found[_NORMAL][:3])
        if 0 < count <= 1 << 16:
            return count, [x, y, z]
    except (struct.error, LookupError, ValueError):
        pass
    raise Unusable(
        "it is a Siemens mosaic, and its private CSA header (0029,1010) does not give the number and order "
        f"of its slices; {_WAY_OUT}"
    )


def _fields(data: bytes) -> Iterator[tuple[bytes, list[bytes]]]:
    """Give each field's name and values. The first version of the header has no signature."""
    position = 16 if data.startswith(b"SV10") else 8
    for _ in range(int.from_bytes(data[position - 8 : position - 4], "little")):
        name, items = _FIELD.unpack_from(data, position)
        position += _FIELD.size
        values = []
        for _ in range(items):
            _, length = _ITEM.unpack_from(data, position)
            position += _ITEM.size
            values.append(data[position : position + length])
            position += length + -length % 4
        yield name.partition(b"\0")[0], values
