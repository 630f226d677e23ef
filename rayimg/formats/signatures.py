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
    magic: bytes  # a pattern for the first bytes
    by_name: bool = False  # the module also judges the files that have only its suffix


# A DICOM data set with no preamble opens with an early element of group 2 or 8, in either byte order.
_BARE_DICOM = rb"[\x02\x08]\0[\0-\x20]\0(?:UL|UI|CS|OB|DA|[\0-\x80]\0\0\0)|\0\x08\0[\0-\x20](?:UL|UI|CS|DA)"

# Where the signature is a few letters that a note might begin with, the fields after it must fit too.
_BMP = rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0"
_GIF = rb"GIF8[79]a(?![ -~\s]{7})"
_PNM = rb"P[1-6](?:(?:\s|#[^\r\n]*+)++\d++){2}[\s#]"
# TGA has no signature. This is its usual header: the type and palette, no offset, a size, the depth.
_TGA = (
    rb".(?:\0[\x02\x03\x0a\x0b]\0{5}|\x01[\x01\x09]\0\0..[\x10\x18\x20])\0{4}"
    rb"(?:(?!\0\0)..){2}[\x08\x10\x18\x20][\0\x01\x08\x20\x21\x28]"
)
# Videos share the container, so only these brands count.
_AVIF = rb".{4}ftyp(?:(?:mif[12]|msf1|miaf)(?:.{4}){1,8}?)?avi[fs]"
_HEIC = rb".{4}ftyp(?:he[iv][cxms]|mif[12]|msf1)"

# The first match wins. DICOM leads because its preamble may be another format's header.
FORMATS = (
    Format("dicom", ".dcm .dicom .ima", rb".{128}DICM|" + _BARE_DICOM),
    Format("jpeg", ".jpg .jpeg .jpe .jfif .mpo", rb"\xff\xd8\xff"),
    Format("png", ".png .apng", rb"\x89PNG"),
    Format("tiff", ".tif .tiff .btf .tf8", rb"II[*+]\0|MM\0[*+]"),
    Format("webp", ".webp", rb"RIFF.{4}WEBP"),
    Format("bmp", ".bmp", _BMP),
    Format("gif", ".gif", _GIF),
    Format("avif", ".avif", _AVIF),
    Format("heic", ".heic .heif .hif", _HEIC),
    Format("jxl", ".jxl", rb"\xff\x0a|\0\0\0\x0cJXL \r\n\x87\n"),
    Format("jpeg2000", ".jp2 .j2k .j2c .jpc .jpf .jpx", rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  \r\n\x87\n"),
    Format("pnm", ".pbm .pgm .ppm .pnm", _PNM),
    Format("sun", ".ras .sun", rb"\x59\xa6\x6a\x95"),
    Format("exr", ".exr", rb"v/1\x01"),
    Format("hdr", ".hdr .rgbe", rb"#\?(?:RADIANCE|RGBE)", by_name=True),
    Format("nifti", ".nii .nii.gz", rb".{344}n[+i]1\0|.{4}n[+i]2\0|\x1f\x8b\x08"),
    Format("nrrd", ".nrrd .nhdr", rb"NRRD000"),
    Format("metaimage", ".mha .mhd", rb"(?:ObjectType *= *Image|NDims *= *\d)"),
    Format("tga", ".tga", _TGA, by_name=True),
)

_BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format.suffixes.split()}
IMAGE_SUFFIXES = tuple(_BY_SUFFIX)
_SIGNATURES = re.compile(
    b"|".join(b"(?P<%b>%b)" % (format.name.encode(), format.magic) for format in FORMATS),
    re.DOTALL,
)


def identify(file: File) -> ModuleType:
    """The module that reads `file`: by its content, and by its name only where that cannot tell."""
    if match := _SIGNATURES.match(file.head):
        return format_module(match.lastgroup)
    name = file.name.lower()
    claimed = next((format for suffix, format in _BY_SUFFIX.items() if name.endswith(suffix)), None)
    if claimed is None:
        raise NotAnImage("it is in no image format")
    if not file.size:
        raise BadFile("the file is empty")
    if claimed.by_name:
        return format_module(claimed.name)
    raise BadFile(
        f"it is named as {claimed.name} but begins with {file.head[:16]!r}, which is no image format"
    )


@cache
def format_module(name: str) -> ModuleType:
    return importlib.import_module(f"rayimg.formats.{name}")
