"""Open the file around a data set (preamble, meta information, gzip), and tell images from the rest."""

import gzip
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from rayimg.errors import BadFile, NotAnImage, Unusable, check_size
from rayimg.formats.dicom.dataset import PIXEL_TAGS, VRS, DataSet, Incomplete
from rayimg.formats.file import HEAD_BYTES, File
from rayimg.formats.header import BadSlice, UnusableSlice

_DEFLATED = ("1.2.840.10008.1.2.1.99", "1.2.840.10008.1.2.4.95", "1.2.840.10008.1.2.4.205")
_BIG_ENDIAN = "1.2.840.10008.1.2.2"
MEDIA_CLASS, _TRANSFER_SYNTAX, SOP_CLASS, _ROWS = 0x00020002, 0x00020010, 0x00080016, 0x00280010
SERIES_UID = 0x0020000E
_GZIP_HEAD = 1 << 14  # most headers fit, and inflating more would slow a scan

# Words in the names of the standard classes that always have pixels, and of those that never do.
_IMAGE_CLASSES = ("Image Storage", "Segmentation Storage", "Parametric Map", "Volume Storage", " Map Storage")
_OTHER_CLASSES = (
    *("Surface", "Spectroscopy", " SR ", "Directory", "Encapsulated", "Structure Set", "Waveform"),
    *(" Plan ", " Record ", "Presentation State", "Key Object", "Registration"),
)
_STANDARD_ROOT = "1.2.840.10008."
# Scanners put these among a series' slices, under its UID, some with Rows and even with PixelData.
_VENDOR_DATA = {
    "1.2.840.10008.5.1.4.1.1.66": "Raw Data Storage",
    "1.3.12.2.1107.5.9.1": "Siemens CSA Non-Image Storage",
    "1.3.46.670589.11.0.0.12.1": "Philips Private MR Spectrum Storage",
    "1.3.46.670589.11.0.0.12.2": "Philips Private MR Series Data Storage",
    "1.3.46.670589.11.0.0.12.4": "Philips Private MR Examcard Storage",
}
_GZIP = b"\x1f\x8b\x08"
_STEP = 1 << 20
_CLASS_BYTES = 1024  # the class comes in the first few elements


@dataclass(slots=True)
class Container:
    meta: DataSet
    body: DataSet
    syntax: str = ""
    deflated_from: int | None = None  # where the deflate stream starts; `body.data` is then its output
    gzipped: bool = False


def open_image(file: File, limit: int) -> Container:
    """Parse `file` up to its pixel data, fetching more than its head only if that is needed."""
    found = _unread(file)
    fault = None
    try:
        size = _GZIP_HEAD if found.gzipped else len(file.head)
        while not parse_head(found, file, size):
            check_size(size, limit, "its header")
            size = max(size, HEAD_BYTES) * 2
    except BadFile as error:
        fault = error
    sop_class = found.body.code(SOP_CLASS) or found.meta.code(MEDIA_CLASS)
    if not (fault or sop_class in _VENDOR_DATA or found.body.elements.keys().isdisjoint(PIXEL_TAGS)):
        return found

    name, has_pixels = _describe_class(sop_class)
    if has_pixels is None and _ROWS not in found.body.elements:
        if (
            not sop_class
            and not found.gzipped
            and file.head[128:132] != b"DICM"
            and not file.name.lower().endswith((".dcm", ".dicom", ".ima"))
        ):
            raise NotAnImage("it is in no image format")  # raw voxels can begin like a bare data set
        if sop_class and not fault:
            has_pixels = False
    if has_pixels is None and sop_class and not (fault or sop_class.startswith(_STANDARD_ROOT)):
        has_pixels = False  # a private class, and the file ends in good order with no pixel data
    if has_pixels is False:
        raise NotAnImage(f"it is a DICOM file with no image: {name}")
    raise in_series(fault or BadFile("it is cut short: it ends before its pixel data"), found.body)


def in_series(error: BadFile, body: DataSet) -> BadFile:
    """Mark `error` with its series if that shows, so that a bad file never passes for a missing slice."""
    if uid := body.code(SERIES_UID):
        error = (UnusableSlice if isinstance(error, Unusable) else BadSlice)(str(error))
        error.series_uid = uid
    return error


def inflate(data: bytes, size: int) -> bytes:
    """Give the first `size` bytes of a deflated data set, or as many as there are."""
    try:
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, size)
    except zlib.error as error:
        raise BadFile(f"its deflated data is damaged: {error}") from None


def parse_head(found: Container, file: File, size: int) -> bool:
    """Walk the first `size` bytes. False if they end before both the pixel data and the file do."""
    data = gunzip(file, size, strict=False) if found.gzipped else file.read_range(0, size)
    whole = len(data) < size if found.gzipped else len(data) == file.size
    try:
        start = 132 if data[128:132] == b"DICM" else 0
        found.meta = DataSet(data, data[start + 4 : start + 6] in VRS)
        start = found.meta.walk(start, len(data), last_group=2)
        found.syntax = found.meta.code(_TRANSFER_SYNTAX)
        if found.syntax in _DEFLATED:
            found.deflated_from = start
            data, start = inflate(data[start:], size), 0
            whole = whole and len(data) < size
        # Files misstate their syntax, or state none, so the first element decides.
        explicit = data[start + 4 : start + 6] in VRS
        big = found.syntax == _BIG_ENDIAN or (not found.syntax and data[start : start + 2] == b"\0\x08")
        found.body = DataSet(data, explicit, ">" if big else "<")
        found.body.walk(start, len(data))
    except Incomplete:
        if whole:
            raise
    if whole or not found.body.elements.keys().isdisjoint(PIXEL_TAGS):
        return True
    return _describe_class(found.meta.code(MEDIA_CLASS))[1] is False


@lru_cache(maxsize=256)
def _describe_class(uid: str) -> tuple[str, bool | None]:
    """Give a SOP class's name, and whether its files have pixels; None where that depends on the file."""
    if uid in _VENDOR_DATA:
        return _VENDOR_DATA[uid], False
    from pydicom import config
    from pydicom.uid import UID

    name = UID(uid, validation_mode=config.IGNORE).name
    if name != uid and any(word in name for word in _OTHER_CLASSES):
        return name, False
    return name, (name != uid and any(word in name for word in _IMAGE_CLASSES)) or None


def gunzip(file: File, size: int, strict: bool) -> bytes:
    """Unpack the first `size` bytes of `file`. Unless `strict`, stop quietly at any damage."""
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
    """Unpack all of `file` into a file in memory."""
    data = gunzip(file, limit + 1, strict=True)
    check_size(len(data), limit, what)
    return File(file.name, data, len(data))


def sop_class(file: File) -> str:
    """Give the UID of a file's class; empty if it is no DICOM file."""
    found = _unread(file)
    with suppress(BadFile):
        parse_head(found, file, _CLASS_BYTES)
    return found.body.code(SOP_CLASS) or found.meta.code(MEDIA_CLASS)


def open_whole(file: File, limit: int) -> Container:
    check_size(file.size, limit, "it")
    found = _unread(file)
    try:
        parse_head(found, file, limit + 1)
    except Incomplete:
        raise BadFile("it is cut short or damaged") from None
    check_size(len(found.body.data), limit, "what it holds")
    return found


def _unread(file: File) -> Container:
    gzipped = file.head.startswith(_GZIP) and file.head[128:132] != b"DICM"
    return Container(DataSet(b"", True), DataSet(b"", True), gzipped=gzipped)
