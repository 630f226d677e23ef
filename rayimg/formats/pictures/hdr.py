"""Read Radiance HDR (RGBE)."""

import re

import numpy as np
from imagecodecs import RgbeError, rgbe_decode
from typing_extensions import override

from rayimg.errors import BadFile, NotAnImage, Unusable
from rayimg.formats import exif
from rayimg.formats.codec import Codec
from rayimg.formats.file import File
from rayimg.formats.header import Detailed
from rayimg.formats.reading import check_claim, picture_shape

_SIZE = re.compile(rb"\n\r?\n([-+][XY]) +(\d{1,10}) +([-+][XY]) +(\d{1,10}) *\r?\n")
# The order of the scan, as an EXIF orientation.
_SCANS = (b"-Y+X", b"-Y-X", b"+Y-X", b"+Y+X", b"+X-Y", b"-X-Y", b"-X+Y", b"+X+Y")
_ANALYZE = ((348).to_bytes(4, "little"), (348).to_bytes(4, "big"))

_Scan = tuple[int, tuple[int, int, int], int]  # where the pixels start, their stored shape, the orientation


class HdrCodec(Codec[Detailed[_Scan]]):
    @override
    def read_header(self, file: File) -> Detailed[_Scan]:
        head = file.head
        if not head.startswith(b"#?"):
            if head.startswith(_ANALYZE) or head[:256].isascii():
                raise NotAnImage("it is the header of some other data, such as ENVI or Analyze")
            raise BadFile(f"it is named as hdr but begins with {head[:16]!r}, which is no image format")
        match = _SIZE.search(head)
        if not match or match[1] + match[3] not in _SCANS:
            raise BadFile("its header is cut short or corrupt")
        if b"FORMAT=32-bit_rle_xyze" in head[: match.start()]:
            raise Unusable("its colours are XYZ, not RGB; convert it with Radiance's ra_xyze -r")
        orientation = 1 + _SCANS.index(match[1] + match[3])
        stored = picture_shape(int(match[2]), int(match[4]), 3)
        detail = match.end(), stored, orientation
        header = Detailed("hdr", exif.oriented_shape(stored, orientation), np.dtype("f4"), detail)
        # A run of 127 pixels takes eight bytes.
        check_claim(header, file.size, stored[0] * stored[1] // 16, self.spec.max_bytes)
        return header

    @override
    def decode(self, file: File, header: Detailed[_Scan]) -> np.ndarray:
        start, stored, orientation = header.detail
        # The library knows one scan order and few header lines, so it gets a header of ours.
        plain = b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y %d +X %d\n" % stored[:2]
        try:
            return exif.orient(rgbe_decode(plain + file.read()[start:]), orientation)
        except RgbeError as error:
            raise BadFile(f"it is cut short or corrupt ({error})") from error
