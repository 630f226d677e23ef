"""Find where the frames of pixel data, and the fragments of each, lie in the file."""

import struct
import threading
from math import prod

import numpy as np

from rayimg.errors import BadFile
from rayimg.formats.dicom.dataset import DataSet
from rayimg.formats.dicom.header import Stored
from rayimg.formats.file import File
from rayimg.formats.pyramid import Bytes
from rayimg.formats.reading import read_exactly, unpack

_ITEM, SEQUENCE_END = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
_ITEM_HEADER = struct.Struct("<4sI")
_EXTENDED_OFFSETS = 0x7FE00001
_FRAME_STARTS = (b"\xff\xd8", b"\xff\x4f")  # JPEG and JPEG 2000
_CHUNK_BYTES = 4 << 20
_LARGE_FRAME = 1 << 18  # from here on, a read for each item's header costs less than reading everything


class FrameIndex:
    """Finds the frames when the first tile is read. With no offset table, that reads the whole file.

    The range of an encapsulated frame covers its items with their headers.
    """

    def __init__(self, body: DataSet, stored: Stored, frames: np.ndarray) -> None:
        self.frames = frames  # for each tile; -1 if it was never scanned
        self._stored = stored
        self._extended = body.raw(_EXTENDED_OFFSETS)
        self._ranges: tuple[np.ndarray, np.ndarray] | None = None
        self._lock = threading.Lock()

    def ranges(self, file: File) -> tuple[np.ndarray, np.ndarray]:
        with self._lock:
            if self._ranges is None:
                edges = self._encapsulated(file) if self._stored.length is None else self._native()
                # A table out of order must fail its tiles, not pass them off as never scanned.
                lengths = np.where(np.diff(edges) > 0, np.diff(edges), -1)
                lengths = np.where(self.frames >= 0, lengths[self.frames], 0)
                self._ranges = edges[self.frames, None], lengths[:, None]
            return self._ranges

    def _native(self) -> np.ndarray:
        stored, length = self._stored, self._stored.length or 0
        size = prod(stored.shape) * stored.dtype.itemsize
        if stored.photometric.endswith("_422") and length < size * stored.frames:
            size = size * 2 // 3
        if length < size * stored.frames:
            raise BadFile(f"its pixel data holds {length // size:,} of its {stored.frames:,} frames")
        return stored.start + size * np.arange(stored.frames + 1)

    def _encapsulated(self, file: File) -> np.ndarray:
        """Say where each frame starts, and where the last one stops."""
        count = self._stored.frames
        (table_bytes,) = unpack(file, "<4xI", self._stored.start)
        first = self._stored.start + 8 + table_bytes
        table = None
        if len(self._extended) == 8 * count:
            table = np.frombuffer(self._extended, "<i8")
        elif table_bytes == 4 * count:
            table = np.frombuffer(read_exactly(file, first - table_bytes, table_bytes), "<u4").astype(
                np.int64
            )
        if table is not None and table[0] == 0 and (np.diff(table) > 0).all():
            return np.append(first + table, _walk(file, first + int(table[-1]), 8)[0][-1])
        edges, starts, whole = _walk(file, first, 8 if file.size > count * _LARGE_FRAME else _CHUNK_BYTES)
        if whole and len(starts) == count:
            return np.array(edges)
        if whole and sum(starts) == count and starts[0]:
            return np.array(edges)[np.array([*starts, True])]
        if not whole and all(starts) and len(starts) <= count:  # the frames before the cut are sound
            return np.array(edges + edges[-1:] * (count - len(starts)))
        raise BadFile(
            f"it is cut short or damaged: its pixel data does not hold the {count:,} frames declared"
        )


def items(data: Bytes) -> list[tuple[int, int]]:
    """List where each item at the start of `data` starts and stops, with its tag and length."""
    found, start = [], 0
    while start + 8 <= len(data):
        tag, length = _ITEM_HEADER.unpack_from(data, start)
        if tag != _ITEM:
            break
        found.append((start, start := start + 8 + length))
    return found


def _walk(file: File, position: int, chunk: int) -> tuple[list[int], list[bool], bool]:
    """Give the edges of the items from `position` on, which of them begin a frame, and if they end well."""
    edges = [position]
    starts: list[bool] = []
    while True:
        data = file.read_range(base := edges[-1], chunk + 2)  # two bytes more show how the last item begins
        found = items(memoryview(data)[:chunk])
        edges += [base + stop for _, stop in found]
        starts += [data.startswith(_FRAME_STARTS, start + 8) for start, _ in found]
        if (is_whole := data.startswith(SEQUENCE_END, edges[-1] - base)) or not found:
            return edges, starts, is_whole


def joined_fragments(data: Bytes) -> Bytes:
    found = items(data)
    if not found or found[-1][1] != len(data):
        raise BadFile("it is not where the offset table says")
    return data[8:] if len(found) == 1 else b"".join(data[start + 8 : stop] for start, stop in found)
