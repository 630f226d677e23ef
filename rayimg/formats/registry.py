"""The table of formats, and telling which one a file is in."""

import importlib
import re
import zlib
from dataclasses import dataclass

from rayimg.errors import BadFile, NotAnImage, WebPage
from rayimg.formats.codec import ArrayCodec, Codec, CodecSpec
from rayimg.formats.file import File, PixelFile
from rayimg.formats.header import Header
from rayimg.formats.vendors import VENDOR_SUFFIXES, refuse_vendor_file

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
DETACHED_HEADER_SUFFIXES = (".mhd", ".nhdr", ".hdr")  # their pixels may be in a file beside them


@dataclass(frozen=True)
class Format:
    name: str
    codec: str  # its module in this package, and its class
    suffixes: str
    magic: bytes  # a pattern for the first bytes
    by_name: bool = False  # the codec also judges the files that have only its suffix


# The first match wins. DICOM leads because its preamble may be another format's header.
FORMATS = (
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
)

_BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format.suffixes.split()}
IMAGE_SUFFIXES = tuple(_BY_SUFFIX)
_SIGNATURES = re.compile(
    b"|".join(b"(?P<%b>%b)" % (format.name.encode(), format.magic) for format in FORMATS), re.DOTALL
)


def promises_image(name: str) -> bool:
    """A .jpg that holds no picture is damaged. A .dcm may be a valid report, so it is only skipped."""
    name = name.lower()
    return name.endswith(IMAGE_SUFFIXES) and not name.endswith((".dcm", ".dicom", ".ima", ".hdr"))


def image_suffix() -> re.Pattern[str]:
    return re.compile("(?:{})\\Z".format("|".join(map(re.escape, IMAGE_SUFFIXES))), re.IGNORECASE)


def is_image(head: bytes) -> bool:
    return _SIGNATURES.match(head) is not None


class Codecs:
    """A codec for each format, imported when the first file needs it."""

    def __init__(self, spec: CodecSpec) -> None:
        self.spec = spec
        self._loaded: dict[str, Codec[Header]] = {}
        self._arrays = ArrayCodec(spec)

    def identify(self, file: File) -> Codec[Header]:
        """The codec that reads `file`: by its content, and by its name only where that cannot tell."""
        if type(file) is PixelFile:
            return self._arrays
        if file.name[-9:].lower().endswith(VENDOR_SUFFIXES):  # many begin as a JPEG or TIFF of a preview
            refuse_vendor_file(file)
        match = _SIGNATURES.match(file.head)
        name = (match and match.lastgroup) or _format_by_name(file)
        if name == "nifti" and _is_gzipped_dicom(file):
            name = "dicom"
        return self._loaded.get(name) or self.named(name)

    def named(self, name: str) -> Codec[Header]:
        module, _, kind = next(format.codec for format in FORMATS if format.name == name).rpartition(".")
        codec = getattr(importlib.import_module(f"rayimg.formats.{module}"), kind)
        return self._loaded.setdefault(name, codec(self.spec))


def _is_gzipped_dicom(file: File) -> bool:
    if not file.head.startswith(b"\x1f\x8b"):
        return False
    try:
        inside = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(file.head, 132)
    except zlib.error:
        inside = b""
    if len(inside) < 132:  # damaged, so only its name can tell
        return file.name.lower().endswith((".dcm.gz", ".dicom.gz", ".ima.gz"))
    match = _SIGNATURES.match(inside)
    return match is not None and match.lastgroup == "dicom"


def _format_by_name(file: File) -> str:
    refuse_vendor_file(file)
    name = file.name.lower()
    claimed = next((format for suffix, format in _BY_SUFFIX.items() if name.endswith(suffix)), None)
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
