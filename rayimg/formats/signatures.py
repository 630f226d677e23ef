"""The table of formats, and telling which one a file is in."""

import importlib
import re
from dataclasses import dataclass
from functools import cache
from types import ModuleType

from rayimg.errors import BadFile, NotAnImage
from rayimg.sources.file import File


@dataclass(frozen=True)
class Format:
    name: str  # also the name of its module in this package
    suffixes: str
    magic: bytes | None  # a pattern for the first bytes; None for a format that has no signature


# A DICOM data set with no preamble opens with an early element of group 2 or 8, in either byte order.
_BARE_DICOM = rb"[\x02\x08]\0[\0-\x20]\0(?:UL|UI|CS|OB|DA|[\0-\x80]\0\0\0)|\0\x08\0[\0-\x20](?:UL|UI|CS|DA)"

# The first match wins. DICOM leads because its preamble may be another format's header.
FORMATS = (
    Format("dicom", ".dcm .dicom .ima", rb".{128}DICM|" + _BARE_DICOM),
    Format("jpeg", ".jpg .jpeg .jpe .jfif .mpo", rb"\xff\xd8\xff"),
    Format("png", ".png .apng", rb"\x89PNG"),
    Format("nifti", ".nii .nii.gz", rb".{344}n[+i]1\0|.{4}n[+i]2\0|\x1f\x8b\x08"),
    Format("nrrd", ".nrrd .nhdr", rb"NRRD000"),
    Format("metaimage", ".mha .mhd", rb"(?:ObjectType *= *Image|NDims *= *\d)"),
)

_BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format.suffixes.split()}
IMAGE_SUFFIXES = tuple(_BY_SUFFIX)
_SIGNATURES = re.compile(
    b"|".join(b"(?P<%b>%b)" % (format.name.encode(), format.magic) for format in FORMATS if format.magic),
    re.DOTALL,
)


def identify(file: File) -> ModuleType:
    """The module that reads `file`: by its content, and by its name only where a format has no signature."""
    if match := _SIGNATURES.match(file.head):
        return format_module(match.lastgroup)
    name = file.name.lower()
    claimed = next((format for suffix, format in _BY_SUFFIX.items() if name.endswith(suffix)), None)
    if claimed is None:
        raise NotAnImage("it is in no image format")
    if not file.size:
        raise BadFile("the file is empty")
    if claimed.magic is None:
        return format_module(claimed.name)
    raise BadFile(
        f"it is named as {claimed.name} but begins with {file.head[:16]!r}, which is no image format"
    )


@cache
def format_module(name: str) -> ModuleType:
    return importlib.import_module(f"rayimg.formats.{name}")
