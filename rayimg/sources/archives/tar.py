"""This module parses a tar from front to back, whether it is a file or a stream that cannot go back.

The standard library's tarfile spends as long on each header as we spend decoding a small photo.
"""

import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import IO, NamedTuple

import numpy as np

from rayimg.errors import BadFile
from rayimg.formats.file import HEAD_BYTES, File

# It takes a position, which never goes back, and a length. It may give more, but less only at the end.
Read = Callable[[int, int], bytes]

BLOCK = 512
_LARGEST_RECORD = 1 << 20  # of a long name, of extended attributes, or of a sparse file's map
_MOST_PADDING = 4 << 20  # tar pads to its record size, which is 10 KiB unless it is told otherwise
_PAX_KEYS = re.compile(rb" (?:path|linkpath|size|GNU\.sparse\.\w+)=")
_ONLY_A_TIME = [b"%d mtime=" % size for size in range(BLOCK + 1)]  # how the usual record of each size begins
_FILE, _PAX = b"0x"
_FILES, _LINKS = (b"0", b"\0", b"7", b"S"), (b"1", b"2")
_SPARSE_MAP = b"GNU.sparse.map"
_STREAM_BUFFER = 4 << 20
# The most to read at once, and the least data that is better skipped than read through.
_LOCAL_STEPS, _REMOTE_STEPS = (512 << 10, 48 << 10), (4 << 20, 256 << 10)


class TarMember(NamedTuple):
    name: str
    offset: int
    size: int  # of the data in the archive
    crc: int  # of the block before the data, which is usually the header
    link: str | None = None
    is_hard_link: bool = False  # its target starts from the archive's top, not from its own folder
    pieces: tuple[int, ...] = ()  # of a sparse file: offset and length of each, then the size and 0
    data: bytes | None = None


def compression(head: bytes) -> str | None:
    kinds = {b"\x1f\x8b\x08": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}
    return next((kind for magic, kind in kinds.items() if head.startswith(magic)), None)


def open_tar(archive: File) -> IO[bytes]:
    """Open the tar's plain bytes as a stream that is cheap to move forward in."""
    kind = compression(archive.head)
    if kind is None:
        return archive.open()
    stream: IO[bytes] = io.BufferedReader(archive.open(), _STREAM_BUFFER)  # type: ignore[type-var]
    return import_module(kind).open(stream)


def members(stream: IO[bytes], keep: int = 0) -> Iterator[TarMember]:
    """Give each file and link as soon as it is met, with the data of those under `keep` bytes.

    The stream need not seek. If it can, the caller may also read each file from it as it is given.
    """
    for run in runs(stream_reader(stream), keep, most=1):
        yield from run.members()


def stream_reader(stream: IO[bytes]) -> Read:
    """Read only what is asked for, so that the stream never has to go back."""
    at, can_seek = 0, stream.seekable()

    def read(position: int, length: int) -> bytes:
        nonlocal at
        if can_seek:
            at = stream.seek(position)
        while at < position and (skipped := stream.read(min(position - at, 1 << 20))):
            at += len(skipped)
        data = stream.read(length)
        at += len(data)
        return data

    return read


def file_reader(file: File, is_remote: bool) -> Read:
    """Read far ahead among small members, and only the headers of large ones."""
    most, far = _REMOTE_STEPS if is_remote else _LOCAL_STEPS
    least, step, end = HEAD_BYTES if is_remote else HEAD_BYTES // 8, HEAD_BYTES // 2, 0

    def read(position: int, length: int) -> bytes:
        nonlocal step, end
        step = least if position - end > far else min(2 * step, most)
        end = position + max(step, length)
        return file.read_range(position, end - position)

    return read


class Run:
    """It holds consecutive members as columns, so that their headers are checked together."""

    def __init__(self) -> None:
        self.headers: list[bytes] = []
        self.offsets: list[int] = []
        self.sizes: list[int] = []
        self.data: list[bytes | None] = []
        self.unusual: dict[int, TarMember] = {}  # by place: those that their header alone does not describe
        self.passed: dict[int, bytes] = {}  # by position: the headers of attributes that do not concern us

    def names(self) -> list[bytes]:
        if not self.unusual:
            blocks = _as_rows(self.headers)
            stored = np.ascontiguousarray(blocks[:, :100]).view("S100").ravel().tolist()
            if not blocks[:, 345].any() and b"\0" not in b"".join(stored):  # no prefix, and no leftovers
                return stored
        return [member.name.encode(errors="surrogateescape") for member in self.members()]

    def members(self) -> Iterator[TarMember]:
        rows = zip(self.headers, self.offsets, self.sizes, self.data, strict=True)
        for place, (header, offset, size, data) in enumerate(rows):
            if unusual := self.unusual.get(place):
                yield unusual._replace(data=data)
            else:
                yield TarMember(_text(_name(header)), offset, size, zlib.crc32(header), None, False, (), data)

    def checked(self) -> Iterator["Run"]:
        """Give the run up to its first damaged header, and then raise for that header."""
        bad = [self.offsets[at] - BLOCK for at in _failing(self.headers) if at not in self.unusual]
        if failing := _failing(list(self.passed.values())):
            bad.append(list(self.passed)[failing[0]])
        if bad:
            count = sum(offset <= min(bad) for offset in self.offsets)
            del self.headers[count:], self.offsets[count:], self.sizes[count:], self.data[count:]
        if self.headers:
            yield self
        if bad:
            raise _damaged(min(bad))


def runs(
    read: Read,
    keep: int = 0,
    keeps: Callable[[int], bool] | None = None,
    most: int = 8192,
    spans: Iterable[int] = (),
    views_from: int = 1 << 62,
) -> Iterator[Run]:
    """Give the members, up to `most` at a time. Those before any damage are given before it raises.

    A member comes with its data if its size is under `keep`, or if `keeps` accepts its size. Each run ends
    sooner if such a member reaches past the next of `spans`, in bytes. Data of `views_from` bytes
    or more is a view of what was read, and no copy.
    """
    parser, has_more, spans = _Parser(read, keep, keeps, views_from), True, iter(spans)
    while has_more:
        run = Run()
        try:
            has_more = parser.fill(run, most, next(spans, 1 << 62))
        except Exception:
            yield from run.checked()  # a header that was still unchecked may be the true cause
            raise
        yield from run.checked()


def all_names(read: Read) -> Iterator[str]:
    """Give the name of each member, and then of each folder, which ends in a slash."""
    parser, has_more = _Parser(read, 0, None), True
    while has_more:
        has_more = parser.fill(run := Run(), 8192)
        yield from map(_text, run.names() if run.headers else ())
    yield from parser.folders


class _Parser:
    def __init__(
        self, read: Read, keep: int, keeps: Callable[[int], bool] | None, views_from: int = 1 << 62
    ) -> None:
        self._read, self._keep, self._keeps, self._views_from = read, keep, keeps, views_from
        self._window, self._start = b"", 0  # what was read last, and its position
        self._position = 0  # of the next block to parse
        self.folders: list[str] = []
        self._overrides: dict[bytes, bytes] = {}  # for the next member, from the records before it

    def fill(self, run: Run, most: int, span: int = 1 << 62) -> bool:
        """Add up to `most` members to `run`, and say whether more may follow."""
        headers, offsets, sizes, data = run.headers, run.offsets, run.sizes, run.data
        keep, keeps, overrides = self._keep, self._keeps, self._overrides
        window, start, position = self._window, self._start, self._position
        passed, last, limit = run.passed, len(window) - BLOCK, position + span
        for _ in range(most):  # This loop is what a large shard costs, so it calls as little as it can.
            if (at := position - start) > last:
                self._position = position
                self._block()
                window, start = self._window, self._start
                at, last = position - start, len(window) - BLOCK
            header = window[at : (at := at + BLOCK)]
            try:
                size = int(header[124:135], 8) if header[135] <= 32 else -1
            except ValueError:
                size = -1
            kind = header[156]
            if (
                kind == _PAX
                and 0 <= size <= BLOCK
                and at <= last
                and (window.startswith(_ONLY_A_TIME[size], at) or not _PAX_KEYS.search(window, at, at + size))
            ):
                passed[position] = header
                position += 2 * BLOCK if size else BLOCK
                continue
            position += BLOCK
            if kind != _FILE or size < 0 or overrides:
                self._position = position
                if not (found := self._sound(header)):
                    return False
                member, header = self._unusual(found)
                window, start, position = self._window, self._start, self._position
                at, last = position - start, len(window) - BLOCK
                if not member:
                    continue
                run.unusual[len(headers)], size = member, member.size
            headers.append(header)
            offsets.append(position)
            sizes.append(size)
            data.append(None)  # so that the member is listed even if what follows raises
            if size < keep or (keeps and keeps(size)):
                if at + size > last:
                    self._bytes(position, size)
                    window, start = self._window, self._start
                    at, last = position - start, len(window) - BLOCK
                data[-1] = (window if size < self._views_from else memoryview(window))[at : at + size]  # type: ignore[assignment]
                if position + size > limit:
                    position += size + BLOCK - 1 & -BLOCK
                    break
            position += size + BLOCK - 1 & -BLOCK
        self._position = position
        return True

    def _bytes(self, position: int, length: int) -> bytes:
        at = position - self._start
        if at + length > len(self._window):
            self._window, self._start, at = self._read(position, length), position, 0
        return self._window[at : at + length]

    def _block(self, may_end: bool = False) -> bytes:
        block = self._bytes(self._position, BLOCK)
        self._position += BLOCK
        if len(block) < BLOCK and not may_end:
            raise BadFile("the tar archive is cut short")
        return block

    def _sound(self, header: bytes) -> bytes | None:
        """Check a header. Zeros end the tar, unless the header of another tar follows them.

        An unfinished download has zeros too: far more of them, or with the rest of some member after them.
        """
        if header.strip(b"\0"):
            if not _checks_out(header):
                raise _damaged(self._position - BLOCK)
            return header
        start = self._position - BLOCK
        while header and not header.strip(b"\0"):
            if self._position - start > _MOST_PADDING:
                raise _blank(start)
            header = self._block(may_end=True)
        self._overrides.clear()
        if len(header) == BLOCK and _checks_out(header):
            return header
        while header:  # other bytes may follow a tar, such as a signature
            if (header := self._block(may_end=True)).startswith(b"ustar", 257) and _checks_out(header):
                raise _blank(start)
        return None

    def _unusual(self, block: bytes) -> tuple[TarMember | None, bytes]:
        """Parse any header. Give its member, if it has one, and the block before the member's data."""
        kind, size, overrides = block[156:157], _number(block[124:136]), self._overrides
        if kind in b"xLK":
            if size > _LARGEST_RECORD:
                raise _damaged(self._position)
            record = self._bytes(self._position, size)
            if kind != b"x":
                overrides[b"path" if kind == b"L" else b"linkpath"] = record.rstrip(b"\0")
            elif _PAX_KEYS.search(record):
                overrides |= _pax_fields(record)
            self._position += size + BLOCK - 1 & -BLOCK
            return None, block
        if overrides.get(b"size", b"").isdigit():
            size = int(overrides[b"size"][:18])
        name = _text(overrides.get(b"GNU.sparse.name") or overrides.get(b"path") or _name(block))
        member, after_header = None, self._position
        if kind in _FILES:
            pieces: tuple[int, ...] = ()
            if kind == b"S" or b"GNU.sparse.size" in overrides or b"GNU.sparse.realsize" in overrides:
                pieces, block = _sparse_pieces(self._block, block, overrides)
                size -= 0 if kind == b"S" else self._position - after_header  # pax counts its map as data
                _check_pieces(pieces, size, self._position)
            member = TarMember(name, self._position, size, zlib.crc32(block), pieces=pieces)
        elif kind in _LINKS:
            target = _text(overrides.get(b"linkpath") or block[157:257].partition(b"\0")[0])
            member = TarMember(name, after_header, 0, 0, target, kind == b"1")
        elif kind == b"5":
            self.folders.append(name.rstrip("/") + "/")
        elif kind not in b"346":  # devices and folders have no data, whatever size they give
            self._position += size + BLOCK - 1 & -BLOCK
        overrides.clear()
        return member, block


def _as_rows(headers: list[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(headers), np.uint8).reshape(-1, BLOCK)


def _failing(headers: list[bytes]) -> list[int]:
    """Give the places of the headers whose checksums are wrong."""
    doubtful = list(range(len(headers)))
    if len(headers) > 32:  # NumPy clears at once all whose checksum is spelt in the usual six digits
        stated = (blocks := _as_rows(headers))[:, 148:156].astype(np.int64)
        sums = blocks.sum(axis=1, dtype=np.uint32) - stated.sum(axis=1) + 8 * ord(" ")
        doubtful = np.flatnonzero((stated[:, :6] - ord("0")) @ 8 ** np.arange(5, -1, -1) != sums).tolist()
    return [at for at in doubtful if not _checks_out(headers[at])]


def _damaged(position: int) -> BadFile:
    return BadFile(f"the tar archive is damaged at byte {position:,}" if position else "it is no archive")


def _blank(position: int) -> BadFile:
    return BadFile(
        f"the tar archive has zeros in place of members from byte {position:,}, as an unfinished download "
        "does; fetch it again"
    )


def _pax_fields(record: bytes) -> dict[bytes, bytes]:
    """Parse fields of the form "LENGTH KEY=VALUE\\n".

    The oldest sparse format repeats two keys, which become one map.
    """
    fields, numbers, start = {}, [], 0
    while (digits := record[start : start + 9].partition(b" ")[0]).isdigit() and int(digits):
        key, _, value = record[start + len(digits) + 1 : start + int(digits) - 1].partition(b"=")
        fields[key] = value
        if key in (b"GNU.sparse.offset", b"GNU.sparse.numbytes"):
            numbers.append(value)
        start += int(digits)
    return fields | {_SPARSE_MAP: b",".join(numbers)} if numbers else fields


def _sparse_pieces(
    next_block: Callable[[], bytes], block: bytes, fields: dict[bytes, bytes]
) -> tuple[tuple[int, ...], bytes]:
    """Read a sparse file's map. Give it with the last block before the data."""
    if block[156:157] == b"S":
        size, table, has_more = _number(block[483:495]), bytearray(block[386:482]), block[482]
        while has_more and len(table) < _LARGEST_RECORD:
            block = next_block()
            table += block[:504]
            has_more = block[504]
        numbers = [_number(bytes(table[at : at + 12])) for at in range(0, len(table), 12) if table[at]]
        return (*numbers, size, 0), block
    if b"GNU.sparse.realsize" in fields:  # the map is lines before the data, the first of them a count
        text = bytearray(block := next_block())
        count, lines = _decimal(block.partition(b"\n")[0]), block.count(b"\n")
        while lines <= 2 * count and len(text) < _LARGEST_RECORD:
            text += (block := next_block())
            lines += block.count(b"\n")
        words = [*bytes(text).split(b"\n")[1 : 1 + 2 * count], fields[b"GNU.sparse.realsize"]]
    else:
        words = [*filter(None, fields.get(_SPARSE_MAP, b"").split(b",")), fields[b"GNU.sparse.size"]]
    return (*map(_decimal, words), 0), block


def _check_pieces(pieces: tuple[int, ...], size: int, position: int) -> None:
    starts, lengths = pieces[::2], pieces[1::2]
    overlaps = (
        start + length > after for start, length, after in zip(starts, lengths, starts[1:], strict=False)
    )
    if len(pieces) % 2 or sum(lengths) != size or any(overlaps):
        raise _damaged(position)


def _checks_out(block: bytes) -> bool:
    # Adler-32's low half is one more than the sum of the bytes; the checksum's own field counts as spaces.
    field = block[148:156]
    total = (zlib.adler32(block) & 0xFFFF) - 1 - sum(field) + 8 * ord(" ")
    try:
        return (total - int(field.partition(b"\0")[0], 8)) % 65521 == 0
    except ValueError:
        return False


def _number(field: bytes) -> int:
    try:
        value = (
            int.from_bytes(field[1:])
            if field[0] == 0x80
            else int(field.partition(b"\0")[0].strip() or b"0", 8)
        )
    except ValueError:
        value = -1
    if not 0 <= value < 1 << 62:
        raise BadFile("the tar archive is damaged: a member's size is no number")
    return value


def _decimal(word: bytes) -> int:
    if not word.isdigit() or len(word) > 18:
        raise BadFile("the tar archive is damaged: a sparse member's map is not numbers")
    return int(word)


def _name(block: bytes) -> bytes:
    name = block[:100].partition(b"\0")[0]
    has_prefix = block[345] and block.startswith(b"ustar\0", 257)
    return block[345:500].partition(b"\0")[0] + b"/" + name if has_prefix else name


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")
