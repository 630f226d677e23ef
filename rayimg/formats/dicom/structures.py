"""Opening DICOM files that are no images, such as structure sets."""

from contextlib import suppress

from rayimg.errors import BadFile, check_size
from rayimg.formats.dicom.container import MEDIA_CLASS, SOP_CLASS, Container, parse_head
from rayimg.formats.dicom.dataset import DataSet, Incomplete
from rayimg.formats.dicom.gzipped import SIGNATURE
from rayimg.formats.file import File

_CLASS_BYTES = 1024  # the class comes in the first few elements


def sop_class(file: File) -> str:
    """The UID of a file's class; empty if it is no DICOM file."""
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
    gzipped = file.head.startswith(SIGNATURE) and file.head[128:132] != b"DICM"
    return Container(DataSet(b"", True), DataSet(b"", True), gzipped=gzipped)
