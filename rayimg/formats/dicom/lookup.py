"""Read the modality, VOI and palette lookup tables."""

from dataclasses import dataclass

import numpy as np

from rayimg.errors import BadFile, as_bad_file
from rayimg.formats.dicom.dataset import DataSet

_DESCRIPTOR, _DATA = 0x00283002, 0x00283006
_RED_DESCRIPTOR, _RED_DATA, _RED_SEGMENTS = 0x00281101, 0x00281201, 0x00281221  # green and blue follow each


@dataclass(frozen=True, slots=True)
class Lookup:
    table: np.ndarray  # an entry a row
    first: int  # the value that the first entry stands for
    bits: int

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.table.take(values.astype(np.int64) - self.first, axis=0, mode="clip")


def read_lookup(item: DataSet, signed: bool) -> Lookup:
    """Give the table in an item of a Modality LUT or VOI LUT sequence."""
    count, first, bits = _descriptor(item, _DESCRIPTOR, signed)
    return Lookup(_entries(item, _DATA, count), first, bits)


def read_palette(body: DataSet, signed: bool) -> Lookup:
    count, first, bits = _descriptor(body, _RED_DESCRIPTOR, signed)
    if _RED_DATA not in body.elements and _RED_SEGMENTS in body.elements:
        table = _segmented_palette(body, count, bits)
    else:
        table = np.column_stack([_entries(body, _RED_DATA + colour, count) for colour in range(3)])
    if bits <= 8 and table.itemsize == 2:  # 8-bit entries padded to words, in either half
        table = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
    return Lookup(table, first, table.itemsize * 8)


def _descriptor(data_set: DataSet, tag: int, signed: bool) -> tuple[int, int, int]:
    values = data_set.vector(tag, 3, b"SS" if signed else b"US")
    if not values or not 1 <= values[2] <= 16:
        raise BadFile("its lookup table has no sound descriptor")
    count, first, bits = map(int, values)
    return count & 0xFFFF or 1 << 16, first - (1 << 16) if signed and first >= 1 << 15 else first, bits


def _entries(data_set: DataSet, tag: int, count: int) -> np.ndarray:
    raw = data_set.raw(tag)
    if len(raw) >= 2 * count:
        return np.frombuffer(raw, data_set.order + "u2", count).astype(np.uint16)
    if len(raw) != count + count % 2:
        raise BadFile(f"its lookup table has {len(raw):,} bytes for {count:,} entries")
    return np.frombuffer(raw, data_set.order + "u2").astype("<u2").view(np.uint8)[:count]


def _segmented_palette(body: DataSet, count: int, bits: int) -> np.ndarray:
    from pydicom import Dataset
    from pydicom.dataset import FileMetaDataset
    from pydicom.pixels import apply_color_lut
    from pydicom.uid import ExplicitVRBigEndian, ExplicitVRLittleEndian

    palette = Dataset()
    palette.file_meta = FileMetaDataset()
    palette.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian if body.order == "<" else ExplicitVRBigEndian
    palette.add_new(_RED_DESCRIPTOR, "US", [count & 0xFFFF, 0, bits])
    for colour in range(3):
        palette.add_new(_RED_SEGMENTS + colour, "OW", body.raw(_RED_SEGMENTS + colour))
    try:
        table = apply_color_lut(np.arange(count, dtype=np.uint16), palette)
    except Exception as error:  # pydicom has many ways to fail here
        raise BadFile(f"its segmented palette is damaged ({as_bad_file(error)})") from None
    if table.shape != (count, 3):
        raise BadFile("its segmented palette lacks a colour")
    return table
