"""Refuse the slide formats that rayimg does not read. Many pass for a TIFF or JPEG of a preview."""

import re
from typing import TYPE_CHECKING

from rayimg.errors import BadFile, Unusable
from rayimg.formats.file import File

if TYPE_CHECKING:
    from tifffile import TiffPage

_BY_SUFFIX = {
    ".mrxs": "3DHISTECH MIRAX",
    ".ndpi": "Hamamatsu NDPI",
    ".ndpis": "Hamamatsu NDPI",
    ".vms": "Hamamatsu VMS",
    ".vmu": "Hamamatsu VMU",
    ".czi": "Zeiss CZI",
    ".zvi": "Zeiss ZVI",
    ".scn": "Leica SCN",
    ".bif": "Ventana BIF",
    ".isyntax": "Philips iSyntax",
    ".i2syntax": "Philips iSyntax",
    ".vsi": "Olympus VSI",
    ".svslide": "Sakura SVSLIDE",
    ".kfb": "KFBIO KFB",
    ".sdpc": "Sqray SDPC",
}
VENDOR_SUFFIXES = tuple(_BY_SUFFIX)
_BY_CONTENT = {
    re.compile(rb"ZISRAWFILE"): "Zeiss CZI",
    re.compile(rb"\[Virtual Microscope Specimen\]"): "Hamamatsu VMS",
    re.compile(rb"\[Uncompressed Virtual Microscope Specimen\]"): "Hamamatsu VMU",
    re.compile(rb'(?:<\?xml[^>]{0,99}>\s{0,9})?<DataObject ObjectType="DPUfsImport"'): "Philips iSyntax",
}
_NDPI_FLAG, _XMP = 65420, 700


def refuse_vendor_file(file: File) -> None:
    """Refuse by the file's name or its first bytes."""
    vendor = _BY_SUFFIX.get("." + file.name.rpartition(".")[2].lower())
    vendor = vendor or next((name for magic, name in _BY_CONTENT.items() if magic.match(file.head)), None)
    if vendor:
        raise _refusal(vendor)


def refuse_vendor_tiff(first: "TiffPage") -> None:
    """Refuse by the first page's tags, whatever the file is called."""
    xmp = first.tags.valueof(_XMP)
    if _NDPI_FLAG in first.tags:
        raise _refusal("Hamamatsu NDPI")
    if "leica-microsystems.com/scn" in first.description[:1000] and not first.is_ome:
        raise _refusal("Leica SCN")
    if isinstance(xmp, bytes) and b"<iScan" in xmp:
        raise _refusal("Ventana BIF")
    if first.software.startswith("MedScan"):  # its tiles overlap
        raise _refusal("Trestle")


def _refusal(vendor: str) -> BadFile:
    return Unusable(
        f"it is a slide in the {vendor} format, which rayimg does not read; convert it to OME-TIFF or DICOM"
    )
