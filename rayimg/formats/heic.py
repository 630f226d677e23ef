"""HEIC: the primary picture. Its header is ours to read; its pixels need the `heic` extra."""

import io

import numpy as np
from typing_extensions import override

from rayimg.errors import Error, Unusable, require
from rayimg.formats import heif
from rayimg.formats.file import File
from rayimg.formats.header import Detailed
from rayimg.formats.samples import match_header


class HeicCodec(heif.HeifCodec):
    format = "heic"

    @override
    def decode(self, file: File, header: Detailed[heif.Picture]) -> np.ndarray:
        try:
            pi_heif = require("pi_heif", "heic", "decoding HEIC")
        except Error as error:
            raise Unusable(str(error)) from error
        self.check_decodable(file, header)
        # libheif crops, turns and mirrors it.
        image = pi_heif.open_heif(io.BytesIO(file.read()), convert_hdr_to_8bit=False, hdr_to_16bit=False)
        pixels = np.asarray(image).copy()  # the view does not keep its memory alive
        if header.shape[2] == 2 and pixels.shape[2:] == (4,):  # grey with alpha comes as RGBA
            pixels = pixels[..., ::3]
        return match_header(pixels, header.shape, header.dtype)
