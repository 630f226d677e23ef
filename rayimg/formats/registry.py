"""The registry lists the formats, built in or added by a user, and tells which one a file is in."""

from __future__ import annotations

import importlib
import re
import zlib
from typing import TYPE_CHECKING, NamedTuple

from typing_extensions import override

from rayimg.errors import BadFile, Error, NotAnImage, WebPage
from rayimg.formats.file import File, PixelFile
from rayimg.formats.vendors import VENDOR_SUFFIXES, refuse_vendor_file

if TYPE_CHECKING:
    from rayimg.formats.codec import Codec, CodecSpec
    from rayimg.formats.header import Header


class Format(NamedTuple):
    name: str
    codec: str | type[Codec]  # rayimg's own are named by module and class, and imported when they are needed
    suffixes: str  # with spaces between them
    magic: bytes  # a pattern for the first bytes; empty if there is none
    by_name: bool = False  # the codec also judges the files that have only its suffix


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
_JPEG_2000 = rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  \r\n\x87\n"
_METAIMAGE = rb"(?i:ObjectType[ \t]*=[ \t]*Image|NDims[ \t]*=[ \t]*\d)"
_HTML = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|<\?xml[^>]*>|<!--.*?-->)*+"
    rb"<(?:!doctype\s+html|html|head|body|script|iframe|meta|title|style|link|h[12]|div|center|table|br|[abp])[\s>/]",
    re.IGNORECASE | re.DOTALL,
)


# The first match wins. DICOM leads because its preamble may be another format's header.
_BUILT_IN = (
    Format("dicom", "dicom.codec.DicomCodec", ".dcm .dicom .ima", rb".{128}DICM|" + _BARE_DICOM),
    Format("jpeg", "jpeg.codec.JpegCodec", ".jpg .jpeg .jpe .jfif .mpo", rb"\xff\xd8\xff"),
    Format("png", "png.PngCodec", ".png .apng", rb"\x89PNG"),
    Format("tiff", "tiff.codec.TiffCodec", ".tif .tiff .btf .tf8 .svs .ptif .qptiff", rb"II[*+]\0|MM\0[*+]"),
    Format("webp", "pictures.webp.WebpCodec", ".webp", rb"RIFF.{4}WEBP"),
    Format("bmp", "pictures.pillow.BmpCodec", ".bmp", _BMP),
    Format("gif", "pictures.gif.GifCodec", ".gif", _GIF),
    Format("avif", "pictures.heif.AvifCodec", ".avif", _AVIF),
    Format("heic", "pictures.heif.HeicCodec", ".heic .heif .hif", _HEIC),
    Format("jxl", "pictures.jxl.JxlCodec", ".jxl", rb"\xff\x0a|\0\0\0\x0cJXL \r\n\x87\n"),
    Format("jpeg2000", "pictures.jpeg2000.Jpeg2000Codec", ".jp2 .j2k .j2c .jpc .jpf .jpx", _JPEG_2000),
    Format("pnm", "pictures.pnm.PnmCodec", ".pbm .pgm .ppm .pnm", _PNM),
    Format("sun", "pictures.pillow.SunCodec", ".ras .sun", rb"\x59\xa6\x6a\x95"),
    Format("exr", "pictures.exr.ExrCodec", ".exr", rb"v/1\x01"),
    Format("hdr", "pictures.hdr.HdrCodec", ".hdr .rgbe", rb"#\?(?:RADIANCE|RGBE)", by_name=True),
    Format("nifti", "volumes.nifti.NiftiCodec", ".nii .nii.gz", rb".{344}n[+i]1\0|.{4}n[+i]2\0|\x1f\x8b\x08"),
    Format("nrrd", "volumes.nrrd.NrrdCodec", ".nrrd .nhdr", rb"NRRD000"),
    Format("metaimage", "volumes.metaimage.MetaImageCodec", ".mha .mhd", _METAIMAGE, by_name=True),
    Format("tga", "pictures.pillow.TgaCodec", ".tga", _TGA, by_name=True),
    Format("array", "codec.ArrayCodec", "", b""),
)

DETACHED_HEADER_SUFFIXES = (".mhd", ".nhdr", ".hdr")  # their pixels may be in a file beside them
_CONTAINERS = (
    ".zip .tar .tgz .tar.gz .tbz2 .tar.bz2 .txz .tar.xz .parquet .pq .arrow .csv .tsv .txt .json .jsonl"
)

# Registering a format changes these, so read them from this module each time.
FORMATS: dict[str, Format] = {}
IMAGE_SUFFIXES: tuple[str, ...] = ()
_added: tuple[Format, ...] = ()
_signatures = re.compile(b"")


def _install(new: tuple[Format, ...]) -> AddedFormats:
    """Put these formats among the added ones, each in the place of any with its name."""
    global IMAGE_SUFFIXES, _added, _signatures
    added = tuple({one.name: one for one in (*_added, *new)}.values())
    if added != _added or not FORMATS:
        *certain, guessed, cells = _BUILT_IN  # TGA has no signature, so it is tried last
        formats = (*certain, *added, guessed, cells)
        FORMATS.update({one.name: one for one in formats})
        IMAGE_SUFFIXES = tuple(suffix for one in formats for suffix in one.suffixes.split())
        patterns = (b"(?P<%b>%b)" % (one.name.encode(), one.magic) for one in formats if one.magic)
        _signatures, _added = re.compile(b"|".join(patterns), re.DOTALL), added
    return ADDED


class AddedFormats:
    """Whatever holds `ADDED` registers the user's formats in any process that unpickles it."""

    @override
    def __reduce__(self) -> tuple[object, ...]:
        return _install, (_added,)


ADDED = AddedFormats()
_install(())


def add(name: str, codec: type[Codec], suffixes: list[str], magic: bytes) -> None:
    """Add a format, or replace the one that was added under this name. A clash with any other is refused."""
    if name in {one.name for one in _BUILT_IN}:
        raise Error(f"rayimg has a format named {name!r} already. Choose another name.")
    others = tuple(one for one in _added if one.name != name)
    owners = [(f"the format {one.name!r}", one.suffixes) for one in (*_BUILT_IN, *others)]
    for owner, taken in (*owners, ("archives and tables", _CONTAINERS)):
        for new, old in ((new, old) for new in suffixes for old in taken.split()):
            if new.endswith(old) or old.endswith(new):
                raise Error(f"The suffix {new!r} clashes with {old!r} of {owner}. Go by `magic` instead.")
    # Each byte has an escape of one length, so one pattern starts with another only if their bytes do.
    pattern = b"".join(b"\\x%02x" % byte for byte in magic)
    rivals = [one for one in _BUILT_IN if one.magic and re.match(one.magic, magic, re.DOTALL)]
    rivals += [
        one
        for one in others
        if one.magic and (one.magic.startswith(pattern) or pattern.startswith(one.magic))
    ]
    if magic and rivals:
        raise Error(
            f"Files of the format {rivals[0].name!r} begin with {magic!r} too. Go by `suffixes` instead."
        )
    _install((Format(name, codec, " ".join(suffixes), pattern, by_name=not magic),))


def promises_image(name: str) -> bool:
    """Say whether such a file must hold a picture. A .jpg must, but a .dcm may be a valid report."""
    name = name.lower()
    return name.endswith(IMAGE_SUFFIXES) and not name.endswith((".dcm", ".dicom", ".ima", ".hdr"))


def image_suffix() -> re.Pattern[str]:
    return re.compile("(?:{})\\Z".format("|".join(map(re.escape, IMAGE_SUFFIXES))), re.IGNORECASE)


def is_image(head: bytes) -> bool:
    return _signatures.match(head) is not None


class Codecs:
    """A codec for each format, imported when the first file needs it."""

    def __init__(self, spec: CodecSpec) -> None:
        self.spec = spec
        self._loaded: dict[str, Codec[Header]] = {}

    def identify(self, file: File) -> Codec[Header]:
        """Give the codec that reads `file`: by its content, and by its name only where that cannot tell."""
        name = "array" if type(file) is PixelFile else (_added and _added_by_suffix(file)) or _format_of(file)
        return self._loaded.get(name) or self.named(name)

    def named(self, name: str) -> Codec[Header]:
        if isinstance(codec := FORMATS[name].codec, str):
            module, _, kind = codec.rpartition(".")
            codec = getattr(importlib.import_module(f"rayimg.formats.{module}"), kind)
        return self._loaded.setdefault(name, codec(self.spec))


def _added_by_suffix(file: File) -> str | None:
    """Let a user's format have the files with its suffix, even those that rayimg would read or refuse."""
    for one in _added:
        if file.name.lower().endswith(tuple(one.suffixes.split())) and re.match(one.magic, file.head):
            return one.name
    return None


def _format_of(file: File) -> str:
    match = _signatures.match(file.head)
    name = match and match.lastgroup
    # Many slides begin as a JPEG or TIFF of a preview.
    if file.name[-9:].lower().endswith(VENDOR_SUFFIXES) and all(one.name != name for one in _added):
        refuse_vendor_file(file)
    if name == "nifti" and _is_gzipped_dicom(file):
        return "dicom"
    return name or _format_by_name(file)


def _is_gzipped_dicom(file: File) -> bool:
    if not file.head.startswith(b"\x1f\x8b"):
        return False
    try:
        inside = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(file.head, 132)
    except zlib.error:
        inside = b""
    if len(inside) < 132:  # damaged, so only its name can tell
        return file.name.lower().endswith((".dcm.gz", ".dicom.gz", ".ima.gz"))
    match = _signatures.match(inside)
    return match is not None and match.lastgroup == "dicom"


def _format_by_name(file: File) -> str:
    refuse_vendor_file(file)
    name = file.name.lower()
    named = FORMATS.values() if name.endswith(IMAGE_SUFFIXES) else ()
    claimed = next((one for one in named if name.endswith(tuple(one.suffixes.split()))), None)
    if claimed is None and file.head.startswith((b"PAR1", b"ARROW1")):
        raise NotAnImage("it is a table; to read the pictures in it, name it or a glob of such files")
    if claimed is None:
        raise (WebPage if _HTML.match(file.head) else NotAnImage)("it is in no image format")
    if not file.size:
        raise BadFile("the file is empty")
    if claimed.by_name:
        return claimed.name
    raise BadFile(
        f"it is named as {claimed.name} but begins with {file.head[:16]!r}, which is no image format"
    )
