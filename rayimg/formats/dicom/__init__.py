"""DICOM images.

Parsing is ours because it is the whole cost of a scan: pydicom builds an object for every element, under
the GIL. pydicom supplies the dictionary, character sets, frame boundaries and segmented palettes.
"""

from rayimg.formats.dicom.describe import read_header
from rayimg.formats.dicom.display import to_display
from rayimg.formats.dicom.pixels import decode, decode_into

__all__ = ["decode", "decode_into", "read_header", "to_display"]
