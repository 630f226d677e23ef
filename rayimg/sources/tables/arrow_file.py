"""This module reads any rows of an uncompressed Arrow file without mapping it.

A map would kill the process if the file were cut short, and show other rows if it were rewritten. So Arrow
parses a hollow copy: private memory of the file's size that holds only the metadata. Its arrays say by their
addresses where their values lie in the file, and those are fetched by reads that check the file's version.
"""

import mmap
import os
import struct
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.errors import BadFile
from rayimg.formats.file import File
from rayimg.sources.storage.request import changed
from rayimg.sources.tables import cells
from rayimg.sources.tables.cells import Cell, Cells

_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # so that a file may be larger than memory
_CONTINUATION = b"\xff\xff\xff\xff"
_RECORD_BATCH = 3
_WIDTHS = {pa.binary(): "i4", pa.string(): "i4", pa.large_binary(): "i8", pa.large_string(): "i8"}
_VIEWS = (pa.binary_view(), pa.string_view())


class _NotPlain(Exception):
    """The file is compressed, or its framing is not as expected."""


class Layout:
    """It knows where the values of a file lie.

    Never look at the values of `batches`: `rows` gives the real ones.
    """

    def __init__(self, file: File) -> None:
        self.file = file
        memory = mmap.mmap(-1, file.size, mmap.MAP_PRIVATE | _NO_RESERVE)
        if hasattr(mmap, "MADV_NOHUGEPAGE"):  # or each message would take 2 MB
            memory.madvise(mmap.MADV_NOHUGEPAGE)
        self._memory, self._hollow = memory, pa.py_buffer(memory)
        if self._fill(0, 8).startswith(b"ARROW1"):
            for start in self._listed_messages():
                self._fill_message(start)
            reader = pa.ipc.open_file(self._hollow)
            self.batches = list(map(reader.get_batch, range(reader.num_record_batches)))
        else:
            start = 0
            while start < file.size:
                start = self._fill_message(start)
            self.batches = list(reader := pa.ipc.open_stream(self._hollow))
        self.schema: pa.Schema = reader.schema

    def place_of(self, address: int) -> int | None:
        """Give the place in the file of an address, or None if it lies outside the hollow copy."""
        place = address - self._hollow.address
        return place if 0 <= place < self.file.size else None

    def rows(self, array: pa.Array, start: int, stop: int, leave_values: bool = False) -> pa.Array:
        """Read some rows of a hollow array. With `leave_values`, its bytes and pixels stay hollow."""
        kind, count = array.type, stop - start
        if isinstance(array, pa.ExtensionArray):
            return pa.ExtensionArray.from_storage(kind, self.rows(array.storage, start, stop, leave_values))
        if pa.types.is_dictionary(kind):
            indices = self.rows(array.indices, start, stop)
            return pa.DictionaryArray.from_arrays(indices, array.dictionary, ordered=kind.ordered)
        if pa.types.is_null(kind) or not count:
            return pa.nulls(count, kind)
        valid, *own = array.buffers()[: None if kind in _VIEWS else kind.num_buffers]
        buffers, children = [self._bits(valid, start, stop) if array.null_count else None], None
        if pa.types.is_struct(kind):
            children = [
                self.rows(array.field(at), start, stop, leave_values and field.name != "shape")
                for at, field in enumerate(kind)
            ]
        elif pa.types.is_fixed_size_list(kind):
            children = [self.rows(array.values, start * kind.list_size, stop * kind.list_size, leave_values)]
        elif kind.num_fields:
            width = "i8" if pa.types.is_large_list(kind) else "i4"
            offsets, first, last = self._offsets(own[0], width, start, stop)
            buffers, children = [*buffers, offsets], [self.rows(array.values, first, last, leave_values)]
        elif kind in _WIDTHS:
            offsets, first, last = self._offsets(own[0], _WIDTHS[kind], start, stop)
            is_left = leave_values and kind in (pa.binary(), pa.large_binary())
            buffers += [offsets, self._part(own[1], first, last, is_left)]
        elif kind in _VIEWS:
            buffers += self._views(own, start, stop, leave_values and kind == pa.binary_view())
        elif pa.types.is_boolean(kind):
            buffers.append(self._bits(own[0], start, stop))
        else:
            buffers.append(self._part(own[0], start * kind.byte_width, stop * kind.byte_width, leave_values))
        return pa.Array.from_buffers(kind, count, buffers, children=children)

    def _part(self, buffer: pa.Buffer | None, start: int, stop: int, is_left: bool = False) -> pa.Buffer:
        if start == stop:
            return pa.py_buffer(b"")
        place = None if buffer is None else self.place_of(buffer.address)
        if buffer is None or place is None or not 0 <= start < stop <= buffer.size:
            raise BadFile("a column's values lie outside their buffer")
        if is_left:
            return buffer.slice(start, stop - start)
        return pa.py_buffer(self.file.read_range(place + start, stop - start))

    def _bits(self, buffer: pa.Buffer, start: int, stop: int) -> pa.Buffer:
        packed = np.frombuffer(self._part(buffer, start // 8, -(-stop // 8)), np.uint8)
        return pa.py_buffer(
            np.packbits(np.unpackbits(packed, bitorder="little")[start % 8 :], None, "little")
        )

    def _offsets(self, buffer: pa.Buffer, width: str, start: int, stop: int) -> tuple[pa.Buffer, int, int]:
        """Give the rows' offsets counted from 0, and the span of values that they stand for."""
        size = np.dtype(width).itemsize
        offsets = np.frombuffer(self._part(buffer, start * size, (stop + 1) * size), width)
        if offsets[0] < 0 or (offsets[1:] < offsets[:-1]).any():
            raise BadFile("a column's offsets are out of order")
        return pa.py_buffer(offsets - offsets[0]), int(offsets[0]), int(offsets[-1])

    def _views(self, own: list[pa.Buffer], start: int, stop: int, is_left: bool) -> Iterator[pa.Buffer]:
        """A view is a length, a prefix, a buffer's number and a place in it. Up to 12 bytes are inline."""
        views = np.frombuffer(self._part(own[0], 16 * start, 16 * stop), np.int32).reshape(-1, 4).copy()
        is_long, numbers = views[:, 0] > 12, views[:, 2].copy()
        parts: list[pa.Buffer] = []
        for number in np.unique(numbers[is_long]).tolist():
            if not 0 <= number < len(own) - 1:
                raise BadFile("a column names a buffer that it lacks")
            chosen = is_long & (numbers == number)
            places = views[chosen, 3].astype(np.int64)
            first, last = int(places.min()), int((places + views[chosen, 0]).max())
            views[chosen, 2], views[chosen, 3] = len(parts), places - first
            parts.append(self._part(own[1 + number], first, last, is_left))
        return iter([pa.py_buffer(views), *parts])

    def _fill(self, start: int, length: int) -> bytes:
        if not 0 <= start <= start + length <= self.file.size:
            raise _NotPlain
        self._memory[start : start + length] = data = self.file.read_range(start, length)
        return data

    def _listed_messages(self) -> Iterator[int]:
        """Give the places of the dictionaries and record batches, which a file's footer lists."""
        (length,) = struct.unpack_from("<i", self._fill(self.file.size - 10, 10))
        footer = self._fill(self.file.size - 10 - length, length)
        for field in (2, 3):
            if at := _field(footer, _follow(footer, 0), field):
                (count,) = struct.unpack_from("<I", footer, blocks := _follow(footer, at))
                yield from np.frombuffer(footer, "<i8", 3 * count, blocks + 4)[::3].tolist()

    def _fill_message(self, start: int) -> int:
        """Copy all of a message but for the body of a record batch, and give the place of the next."""
        mark, length = struct.unpack("<4si", self._fill(start, 8))
        if mark != _CONTINUATION:
            raise _NotPlain
        if not length:
            return self.file.size
        message = self._fill(start + 8, length)
        kind, header, body = (_field(message, _follow(message, 0), field) for field in (1, 2, 3))
        (size,) = struct.unpack_from("<Q", message, body) if body else (0,)
        if message[kind] != _RECORD_BATCH:
            self._fill(start + 8 + length, size)
        elif _field(message, _follow(message, header), 3):  # its compression
            raise _NotPlain
        return start + 8 + length + size


def layout_of(file: File) -> Layout | None:
    """Give None for a file that must be read from front to back, which also names any fault in it."""
    try:
        layout = Layout(file)
    except (_NotPlain, struct.error, pa.ArrowException, IndexError, ValueError, OSError):
        return None
    # Arrow has turned the values round, into memory of its own, if they were of the other byte order.
    parts = [part for batch in layout.batches[:1] for column in batch.columns for part in _own(column)]
    is_in_place = all(layout.place_of(part.address) is not None for part in parts if part and part.size)
    return layout if is_in_place and all(map(_is_known, layout.schema.types)) else None


def _own(column: pa.Array) -> list[pa.Buffer | None]:
    return (column.indices if pa.types.is_dictionary(column.type) else column).buffers()


def _is_known(kind: pa.DataType) -> bool:
    """Say whether `Layout.rows` can read this type."""
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    rare = (pa.UnionType, pa.RunEndEncodedType, pa.ListViewType, pa.LargeListViewType)
    return not isinstance(kind, rare) and all(_is_known(kind.field(at).type) for at in range(kind.num_fields))


def _follow(data: bytes, place: int) -> int:
    """Follow an offset in a FlatBuffer, which is the format of Arrow's metadata."""
    return place + struct.unpack_from("<I", data, place)[0]


def _field(data: bytes, table: int, number: int) -> int:
    """Give the place of a field of a FlatBuffer's table, or 0 if it is absent."""
    slots = table - struct.unpack_from("<i", data, table)[0]
    if 4 + 2 * number >= struct.unpack_from("<H", data, slots)[0]:
        return 0
    (offset,) = struct.unpack_from("<H", data, slots + 4 + 2 * number)
    return offset and table + offset


class StoredPixels:
    """This array is read only when it is decoded, so that it is still in the cache when it is resized."""

    __slots__ = ("_file", "_place", "_strides", "dtype", "flags", "nbytes", "shape")

    def __init__(self, file: File, place: int, hollow: np.ndarray) -> None:
        self._file, self._place, self._strides = file, place, hollow.strides
        self.shape, self.dtype, self.nbytes, self.flags = (
            hollow.shape,
            hollow.dtype,
            hollow.nbytes,
            hollow.flags,
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        data = self._file.read_range(self._place, self.nbytes)
        return np.ndarray(self.shape, self.dtype, data, 0, self._strides)


class StoredCells(Cells):
    def __init__(self, layout: Layout, name: str) -> None:
        super().__init__(
            pa.chunked_array([one[name] for one in layout.batches], layout.schema.field(name).type)
        )
        self._layout = layout

    def _read(self, found: list[Any]) -> list[Cell]:
        """Cells of bytes are found first, and then read with one opening of the file."""
        if tuple not in map(type, found):
            return found
        with open(self._layout.file.name, "rb", 0) as file:
            number = file.fileno()
            values = [os.pread(number, *one) if type(one) is tuple else one for one in found]
        self._layout.file.read_range(0, 1)  # this raises if the file is no longer the one that was listed
        if any(type(one) is tuple and len(value) < one[0] for one, value in zip(found, values, strict=True)):
            raise changed()
        return values

    def _slice(self, chunk: pa.Array, row: int) -> pa.Array:
        return self._layout.rows(chunk, row, row + 1)

    def _getter(self, chunk: pa.Array) -> Callable[[int], Any]:
        layout, file = self._layout, self._layout.file

        def get_whole(row: int) -> Cell:
            return cells.getter(layout.rows(chunk, row, row + 1))(0)

        if not _is_flat(chunk.type):
            return get_whole
        outline = layout.rows(chunk, 0, len(chunk), leave_values=True)
        if cells.is_encoded(chunk.type):
            data, paths = cells.bytes_and_paths(outline)
            return _bytes_getter(layout, data, paths)
        hollow_of = cells.getter(outline)

        if isinstance(stack := getattr(hollow_of, "__self__", None), np.ndarray):  # the rows are alike
            first, like = layout.place_of(stack.ctypes.data), stack[0]
            if first is not None:
                return lambda row: StoredPixels(file, first + row * like.nbytes, like)

        def get_pixels(row: int) -> Any:
            if not isinstance(hollow := hollow_of(row), np.ndarray):
                return hollow
            place = layout.place_of(hollow.__array_interface__["data"][0])
            return get_whole(row) if place is None else StoredPixels(file, place, hollow)

        return get_pixels


def _bytes_getter(layout: Layout, data: pa.Array, paths: pa.Array) -> Callable[[int], Any]:
    """Make a function from a row to the size and place of its bytes, or to a cell that needs no read."""
    buffer_of = cells.buffer_getter(data)

    def get(row: int) -> Any:
        if (buffer := buffer_of(row)) is None:
            return paths[row].as_py() or None
        place = layout.place_of(buffer.address)
        return buffer.to_pybytes() if place is None else (buffer.size, place)

    if data.type == pa.binary_view() or data.null_count or not (sizes := cells.lengths(data)).any():
        return get
    if (first := layout.place_of(data.buffers()[2].address)) is None:  # a dictionary's, which are in memory
        return get
    places = sizes.cumsum() - sizes + first
    return lambda row: (sizes.item(row), places.item(row))


def _is_flat(kind: pa.DataType, in_list: bool = False) -> bool:
    """Say whether each cell is one run of bytes, which a few numbers for each row describe."""
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    if pa.types.is_boolean(kind) or pa.types.is_fixed_size_binary(kind) or (is_list and in_list):
        return False
    return all(_is_flat(kind.field(at).type, in_list or is_list) for at in range(kind.num_fields))
