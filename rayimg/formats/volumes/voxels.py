"""Read the block of voxels that follows, or lies beside, a NIfTI, NRRD or MetaImage header."""

import bz2
import gzip
import io
import re
import zlib
from dataclasses import dataclass
from math import prod
from typing import Literal

import imagecodecs
import numpy as np

from rayimg.errors import BadFile, Unusable, check_size
from rayimg.formats.file import File
from rayimg.formats.header import Header
from rayimg.formats.reading import DEFLATE_RATIO, check_claim

Encoding = Literal["raw", "gzip", "zlib", "bzip2", "text", "hex"]

# The most bytes of voxels that one byte can stand for. bzip2 has no useful bound.
_RATIOS = {"raw": 1, "hex": 1, "text": 8, "gzip": DEFLATE_RATIO, "zlib": DEFLATE_RATIO}
_CHUNK = 1 << 22
_MAX_HEADER_BYTES = 1 << 24
_NUMBERED = re.compile(r"(?P<pattern>[^%]*%\d{0,2}[di][^%]*?)((?:\s+-?\d+){3})(?:\s+\d+)?")


@dataclass(frozen=True, slots=True)
class Voxels:
    dtype: np.dtype  # as stored, in either byte order
    shape: tuple[int, ...]  # as stored, the slowest axis first
    encoding: Encoding
    files: tuple[str, ...] = ()  # data files, each with an equal share; none if the header's file has it all
    start: int = 0  # bytes to pass over before decoding; -1 when raw data is the end of its file
    lines: int = 0  # lines to pass over after `start`
    skip: int = 0  # bytes to pass over once decoded; -1 when the data is the last of them

    def __post_init__(self) -> None:
        if min(self.shape, default=0) < 1 or max(self.shape) >= 1 << 31:
            raise BadFile(f"its header gives the impossible size {self.shape[::-1]}")
        if min(self.start, self.skip) < -1 or self.lines < 0 or (self.start < 0 and self.encoding != "raw"):
            raise BadFile("its header does not say where the data starts")
        if self.files and prod(self.shape) % len(self.files):
            raise BadFile(
                f"its {len(self.files)} data files cannot share the size {self.shape[::-1]} equally"
            )

    def check_claim(self, file: File, header: Header, limit: int) -> None:
        if not self.files and self.encoding in _RATIOS:
            least = prod(self.shape) * self.dtype.itemsize // _RATIOS[self.encoding]
            check_claim(header, file.size, least, limit)

    def read(self, file: File, limit: int) -> np.ndarray:
        """Give the stored array, in native byte order."""
        if len(self.files) < 2:
            array = self._read_part(
                file.sibling(self.files[0]) if self.files else file, prod(self.shape), limit
            )
        else:
            array = np.empty(prod(self.shape), self.dtype)
            for name, part in zip(self.files, array.reshape(len(self.files), -1), strict=True):
                part[:] = self._read_part(file.sibling(name), len(part), limit)
        if not array.dtype.isnative:
            array = array.byteswap(inplace=array.flags.writeable).view(array.dtype.newbyteorder("="))
        return array.reshape(self.shape)

    def _read_part(self, file: File, count: int, limit: int) -> np.ndarray:
        check_size(file.size, limit, "its data file")
        size, start = count * self.dtype.itemsize, self.start
        if self.lines:
            stream = file.open()
            stream.seek(start)
            for _ in range(min(self.lines, file.size)):
                stream.readline()
            start = stream.tell()
        data: bytes | np.ndarray
        if self.encoding == "raw":
            start = max(file.size - size, start, 0) if -1 in (start, self.skip) else start + self.skip
            data = file.read_range(start, size)
        elif self.encoding in ("text", "hex"):
            text = file.read_range(start + max(self.skip, 0), file.size)
            try:
                if self.encoding == "hex":
                    data = bytes.fromhex(text.decode())
                else:
                    words = text.replace(b",", b" ").split()
                    data = np.array(words[:count], object).astype(self.dtype).view(np.uint8)
            except (ValueError, OverflowError) as error:
                raise BadFile(f"its text holds something other than {self.dtype.name}: {error}") from None
        else:
            packed = file.read_range(start, file.size)
            try:
                data = _inflate(packed, self.encoding, self.skip, size, limit)
            except (EOFError, OSError, zlib.error, imagecodecs.DeflateError) as error:
                raise BadFile(
                    f"its compressed data is cut short, damaged or of another size: {error}"
                ) from None
        if len(data) < size:
            raise BadFile(f"it is cut short: its data has {len(data):,} of {size:,} bytes")
        return np.frombuffer(data, self.dtype, count)


def _inflate(data: bytes, encoding: Encoding, skip: int, size: int, limit: int) -> np.ndarray:
    """Unpack up to `size` bytes after `skip`, however many the stream holds."""
    check_size(skip, limit, "the part before its data")
    gzipped = data.startswith(b"\x1f\x8b")
    # libdeflate is about twice as fast as zlib, but reads one gzip member, whose size ends the file.
    one_member = int.from_bytes(data[-4:], "little") == (skip + size) % (1 << 32)
    if encoding != "bzip2" and skip >= 0 and (one_member or not gzipped):
        decode = imagecodecs.gzip_decode if gzipped else imagecodecs.deflate_decode
        return np.frombuffer(decode(data, out=np.empty(skip + size, np.uint8).data), np.uint8)[skip:]

    stream = bz2.BZ2File(io.BytesIO(data)) if encoding == "bzip2" else gzip.GzipFile(fileobj=io.BytesIO(data))
    if skip < 0:
        skip = max(stream.seek(limit + size + 1) - size, 0)
        check_size(skip, limit, "the part before its data")
    stream.seek(skip)
    out, filled = np.empty(size, np.uint8), 0
    while count := stream.readinto(out[filled : filled + _CHUNK].data):
        filled += count
    stream.read(1 << 16)  # reaching the end checks the checksum
    return out[:filled]


def text_header(file: File, last_line: re.Pattern[bytes]) -> tuple[list[str], int]:
    """Give the lines up to the first match of `last_line`, or of the whole file, and where they end."""
    if b"\r" in file.head[:200] and b"\n" not in file.head[:200]:
        raise Unusable("its lines end in a bare carriage return; save it with LF or CRLF")
    data = file.head
    match = last_line.search(data)
    if not match and len(data) < file.size:
        data = file.read_range(0, _MAX_HEADER_BYTES)
        match = last_line.search(data)
        if not match and len(data) < file.size:
            raise BadFile(f"its header does not end within {_MAX_HEADER_BYTES:,} bytes")
    end = match.end() if match else len(data)
    return [line.strip() for line in data[:end].decode(errors="surrogateescape").split("\n")], end


def data_files(value: str, listed: list[str]) -> tuple[str, ...]:
    """Give the names meant by one name, by `LIST` and the lines after it, or by `slice%03d.raw 1 40 1`."""
    names: tuple[str, ...] = (value,)
    if value.split()[:1] == ["LIST"]:
        names = tuple(filter(None, listed))
    elif match := _NUMBERED.fullmatch(value):
        first, last, step = map(int, match[2].split())
        numbers = range(first, last + (1 if step > 0 else -1), step or 1)
        names = tuple(match["pattern"] % number for number in numbers) if len(numbers) <= 1 << 17 else ()
    if not (names and names[0]):
        raise BadFile(f"its header names no usable data file: {value!r}")
    return names
