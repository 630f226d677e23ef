"""This codec ties the parts of the DICOM reader together."""

import numpy as np
from typing_extensions import override

from rayimg.formats.codec import Codec
from rayimg.formats.dicom import describe, display, pixels
from rayimg.formats.dicom.header import DicomHeader
from rayimg.formats.file import File
from rayimg.formats.header import Header
from rayimg.formats.pyramid import Pyramid


class DicomCodec(Codec[DicomHeader]):
    @override
    def read_header(self, file: File) -> DicomHeader:
        return describe.read_header(file, self.spec)

    @override
    def decode(self, file: File, header: DicomHeader) -> np.ndarray:
        out = np.empty(header.shape, header.dtype)
        pixels.fill(out, file, header, self.spec.max_bytes)
        return out

    @override
    def decode_into(self, file: File, header: DicomHeader, out: memoryview) -> None:
        pixels.fill(np.ndarray(header.shape, header.dtype, out), file, header, self.spec.max_bytes)

    @override
    def open_slide(self, file: File, scene: int = 1) -> tuple[Header, Pyramid] | None:
        from rayimg.formats.dicom.slide import (
            open_slide,  # it loads the JPEG decoder, which a CT does not need
        )

        return open_slide(file, self.spec) if scene == 1 else None

    @override
    def to_display(
        self, array: np.ndarray, header: DicomHeader, window: tuple[float, float] | None = None
    ) -> np.ndarray:
        return display.to_display(array, header, window)
