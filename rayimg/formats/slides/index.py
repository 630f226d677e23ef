"""Read a slide's index and tiles with few fetches, and keep the indexes that were opened last."""

import io
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import BinaryIO

import numpy as np
from typing_extensions import override

from rayimg.errors import BadFile, as_bad_file
from rayimg.formats.codec import CodecSpec
from rayimg.formats.file import File
from rayimg.formats.pyramid import Bytes, DamagedTile, Pyramid
from rayimg.formats.reading import cut_short

_MOST_WASTE = 0.2  # bytes fetched only to join two ranges, as a share of those wanted
_READ_AHEAD = 1 << 12
_MOST_BYTES = 128 << 20
_LEAST_FILE_BYTES = 1 << 20
# Each use is one dict operation, so it needs no lock, which a fork might copy while it is held.
_kept: dict[tuple[object, ...], Pyramid] = {}


def read_ranges(file: File, offsets: np.ndarray, lengths: np.ndarray) -> list[Bytes | BadFile]:
    """Give the bytes of each range, or why there are none. Ranges may repeat and come in any order."""
    found: list[Bytes | BadFile] = [DamagedTile(str(cut_short(file)))] * len(offsets)
    inside = np.flatnonzero((offsets >= 0) & (lengths > 0) & (lengths <= file.size - offsets))
    for index in np.flatnonzero(lengths == 0).tolist():
        found[index] = b""
    if not len(inside):
        return found
    order = inside[np.argsort(offsets[inside], kind="stable")]
    starts, stops = offsets[order], offsets[order] + lengths[order]
    reach = np.maximum.accumulate(stops)
    gaps = np.maximum(starts[1:] - reach[:-1], 0)
    wanted = reach[-1] - starts[0] - gaps.sum()
    narrowest = np.argsort(gaps, kind="stable")
    cuts = np.sort(narrowest[np.cumsum(gaps[narrowest]) > _MOST_WASTE * wanted]) + 1
    ranges = list(zip(order.tolist(), starts.tolist(), stops.tolist(), strict=True))
    for first, last in zip([0, *cuts.tolist()], [*cuts.tolist(), len(order)], strict=True):
        base = ranges[first][1]
        try:
            data = memoryview(file.read_range(base, int(reach[last - 1]) - base))
        except (BadFile, OSError) as error:
            fault = as_bad_file(error)
            for index, _, _ in ranges[first:last]:
                found[index] = fault
        else:
            for index, start, stop in ranges[first:last]:
                found[index] = data[start - base : stop - base]
    return found


class IndexFile(File):
    """A file whose index is being parsed. A parser goes back and forth, so keep all that it has read."""

    __slots__ = ("_file", "_spans")

    def __init__(self, file: File) -> None:
        super().__init__(file.name, file.head, file.size, file.version)
        self._file = file
        self._spans: list[tuple[int, bytes]] = []

    @override
    def open(self) -> BinaryIO:
        """Give a stream with next to no buffer, since a large one would fetch tiles along with the index."""
        stream = super().open()
        return io.BufferedReader(stream.detach(), 64) if isinstance(stream, io.BufferedReader) else stream

    @override
    def release(self) -> None:
        """Let go of the file, since the parser's objects may outlive it."""
        self._file, self._spans, self.head = File(self.name, b"", 0), [], b""

    @override
    def _fetch(self, start: int, stop: int) -> bytes:
        for base, data in self._spans[:-65:-1]:
            if base <= start and stop <= base + len(data):
                return data[start - base : stop - base]
        data = self._file.read_range(start, stop - start + _READ_AHEAD)
        self._spans.append((start, data))
        return data[: stop - start]


def recent_or_opened(
    open_pyramid: Callable[..., Pyramid | None], file: File, spec: CodecSpec, *scene: int
) -> Pyramid | None:
    if file.size < _LEAST_FILE_BYTES or not file.shows_changes:
        return open_pyramid(file, spec, *scene)
    key = (
        file.name,
        file.size,
        file.version,
        scene,
        zlib.crc32(file.head[:4096]),
        replace(spec, tags=(), geometry=False),
    )
    pyramid = _kept.pop(key, None) or open_pyramid(file, spec, *scene)
    if pyramid:
        held = 0
        for other, one in reversed(_kept.copy().items()):
            held += one.index_bytes
            if held > _MOST_BYTES:
                _kept.pop(other, None)
        _kept[key] = pyramid
    return pyramid
