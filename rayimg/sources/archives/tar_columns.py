"""Indexing a sound, plain tar of plain files straight into columns, as data sets' shards are.

Anything else, such as a link, a long name or damage, is left to tar_index.py, which is several times slower.
"""

import zlib
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.formats.file import HEAD_BYTES, File
from rayimg.sources import names
from rayimg.sources.archives.tar import BLOCK, PAX_KEYS
from rayimg.sources.entries import Entries, Entry, Packing
from rayimg.table import columns

_FILE, _FOLDER, _PAX = b"05x"
_MOST_PADDING = 1 << 20
_MOST_HEADERS = 4096  # held as Python objects
# The most to read at once, and the least data that is better skipped than read through.
_LOCAL_STEPS, _REMOTE_STEPS = (512 << 10, 48 << 10), (4 << 20, 256 << 10)


class _Unusual(Exception):
    pass


@dataclass
class _Headers:
    blocks: list[bytes] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    data: list[bytes | None] = field(default_factory=list)
    others: list[bytes] = field(default_factory=list)  # of folders and extended attributes

    def table(self) -> pa.Table:
        _checked(self.others)
        blocks = _checked(self.blocks)
        stored = np.ascontiguousarray(blocks[:, :100]).view("S100").ravel().tolist()
        if blocks[:, 345].any() or b"\0" in b"".join(stored):  # a name's prefix, or leftovers after its end
            raise _Unusual
        arrays = [columns.binaries(stored).cast(pa.string()), columns.binaries(self.data)]
        arrays += map(columns.numbers, (self.offsets, self.sizes, list(map(zlib.crc32, self.blocks))))
        return pa.Table.from_arrays(arrays, ["member", "data", "offset", "size", "crc"])


def tar_columns(file: File, archive: Entry, keep: int) -> Entries | None:
    """The members in code-point order, with the data of those under `keep` bytes. None if it is unusual."""
    try:
        table = pa.concat_tables(_walk(file, keep, names.is_url(archive.location)))
    except (_Unusual, ValueError):  # a number or a name that does not parse
        return None
    members = columns.joined(table["member"])
    if pc.starts_with(members, ".").true_count or pc.starts_with(members, "/").true_count:
        members = pc.replace_substring_regex(members, r"^(?:\.?/)+", "")
    if not len(members) or len(members.unique()) < len(members) or not pc.min(members).as_py():
        return None
    order = pc.sort_indices(members)
    members, table = members.take(order), table.drop_columns("member").take(order)
    scheme, outer, nothing = columns.strings(["tar://", f"::{archive.path}", ""])
    shared = Entries.of([archive._replace(packing=Packing.TAR)]).take(np.zeros(len(table), np.int64))
    arrays = {
        "path": pc.binary_join_element_wise(scheme, members, outer, nothing),
        "member": members,
        "packed_size": table["size"],
        **{name: shared.column(name) for name in ("location", "packing", "version")},
        **{name: table[name] for name in table.column_names if keep or name != "data"},
    }
    return Entries(pa.Table.from_arrays(list(arrays.values()), list(arrays)))


def _walk(file: File, keep: int, is_remote: bool) -> list[pa.Table]:
    most, far = _REMOTE_STEPS if is_remote else _LOCAL_STEPS
    least = HEAD_BYTES if is_remote else HEAD_BYTES // 8
    tables: list[pa.Table] = []
    headers, position, length = _Headers(), 0, HEAD_BYTES
    while True:
        window = file.read_range(position, length)
        step, is_end = _walk_window(window, position, keep, headers)
        position += step
        if is_end:
            if file.size - position > _MOST_PADDING or any(file.read_range(position, _MOST_PADDING)):
                raise _Unusual
            return [*tables, headers.table()]
        if not step:
            raise _Unusual
        length = least if step - len(window) > far else min(2 * length, most)
        if len(headers.blocks) > _MOST_HEADERS:
            tables.append(headers.table())
            headers = _Headers()


def _walk_window(window: bytes, position: int, keep: int, headers: _Headers) -> tuple[int, bool]:
    """Add the headers that lie in `window`. Gives the place of the next one, and whether that is the end."""
    at, end, records = 0, len(window), []
    while (start := at + BLOCK) <= end and window[at]:
        block = window[at:start]
        size, kind = int(block[124:135], 8), block[156]
        if size < 0 or kind not in (_FILE, _PAX, _FOLDER) or (size and kind == _FOLDER):
            raise _Unusual
        if start + size > end and (size < keep or kind == _PAX):
            break
        if kind == _FILE:
            headers.blocks.append(block)
            headers.offsets.append(position + start)
            headers.sizes.append(size)
            headers.data.append(window[start : start + size] if size < keep else None)
        else:
            headers.others.append(block)
            records.append(window[start : start + size])
        at = start + (size + BLOCK - 1 & -BLOCK)
    if PAX_KEYS.search(b"".join(records)):
        raise _Unusual
    return at, start <= end and not window[at]


def _checked(headers: list[bytes]) -> np.ndarray:
    """The headers as rows, if each has its checksum and a size of 11 digits."""
    blocks = np.frombuffer(b"".join(headers), np.uint8).reshape(-1, BLOCK)
    stated = blocks[:, 148:156].astype(np.int64)
    sums = blocks.sum(axis=1, dtype=np.uint32) - stated.sum(axis=1) + 8 * ord(" ")
    if ((stated[:, :6] - ord("0")) @ 8 ** np.arange(5, -1, -1) != sums).any() or (blocks[:, 135] > 32).any():
        raise _Unusual
    return blocks
