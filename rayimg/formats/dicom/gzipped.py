"""DICOM files that were gzipped one by one."""

import gzip
import zlib

from rayimg.errors import BadFile, check_size
from rayimg.formats.file import File

SIGNATURE = b"\x1f\x8b\x08"
_STEP = 1 << 20


def gunzip(file: File, size: int, strict: bool) -> bytes:
    """The first `size` bytes inside `file`. Unless `strict`, those that come before any damage."""
    parts, left = [], size
    try:
        with gzip.GzipFile(fileobj=file.open()) as stream:
            while left and (part := stream.read1(min(left, _STEP))):
                parts.append(part)
                left -= len(part)
            if strict:
                stream.read(_STEP)  # reach the checksum, past any trailing padding
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        if strict or not parts:
            raise BadFile(f"its gzip data is cut short or damaged: {error}") from None
    return b"".join(parts)


def gunzipped(file: File, limit: int, what: str) -> File:
    """All that `file` holds, as a file in memory."""
    data = gunzip(file, limit + 1, strict=True)
    check_size(len(data), limit, what)
    return File(file.name, data, len(data))
