"""Read PBM, PGM and PPM, as bytes or as text."""

import re
from dataclasses import dataclass
from math import prod

import numpy as np
from typing_extensions import override

from rayimg.errors import BadFile, NotAnImage, check_size
from rayimg.formats import registry
from rayimg.formats.codec import Codec, CodecSpec
from rayimg.formats.file import File
from rayimg.formats.header import Detailed
from rayimg.formats.reading import cut_short, picture_shape
from rayimg.formats.samples import spread, unsigned_type

_NUMBER = rb"(?:\s|#[^\r\n]*+)++(\d{1,18}+)"
_HEADER = re.compile(rb"P(?:[14]%b%b|[2356]%b%b%b)(?:#[^\r\n]*+)?\s" % ((_NUMBER,) * 5))
_COMMENT = re.compile(rb"#[^\r\n]*")
_LAST_NUMBER = re.compile(rb"\d+\Z")
_SPACES = b" \t\n\r\v\f"
_PROSE = re.compile(rb"[^\0-\x08\x0e-\x1f]*")


@dataclass(slots=True)
class _Raster:
    start: int
    maximum: int
    bilevel: bool
    text: bool


class PnmCodec(Codec[Detailed[_Raster]]):
    @override
    def read_header(self, file: File) -> Detailed[_Raster]:
        try:
            return _parse(file, self.spec)
        except BadFile:
            # The signature is a word and two numbers, which a note may begin with.
            if not file.name.lower().endswith(registry.IMAGE_SUFFIXES) and _PROSE.fullmatch(file.head):
                raise NotAnImage("it is text") from None
            raise

    @override
    def decode(self, file: File, header: Detailed[_Raster]) -> np.ndarray:
        raster, data = header.detail, file.read()
        height, width, _ = header.shape
        count = prod(header.shape)
        if raster.text:
            samples = _numbers(data[raster.start :], raster.bilevel)[:count]
            if len(samples) < count:
                raise cut_short(file)
        elif raster.bilevel:
            packed = np.ndarray((height, (width + 7) // 8), np.uint8, data, raster.start)
            samples = np.unpackbits(packed, axis=1, count=width)
        else:
            samples = np.frombuffer(data, header.dtype.newbyteorder(">"), count, raster.start)
        if raster.maximum < np.iinfo(samples.dtype).max and samples.max() > raster.maximum:
            raise BadFile(f"it is corrupt: it holds {samples.max()}, though its maximum is {raster.maximum}")
        if raster.bilevel:  # the file has 1 for black
            samples = 1 - samples
        if raster.maximum < 255 and not self.spec.indices:
            samples = spread(samples, raster.maximum)
        return samples.astype(header.dtype, copy=False).reshape(header.shape)

    @override
    def to_display(
        self, array: np.ndarray, header: Detailed[_Raster], window: tuple[float, float] | None = None
    ) -> np.ndarray | None:
        """White is the file's own maximum, which need not fill a whole number of bits."""
        maximum = header.detail.maximum
        return None if window or maximum < 256 else spread(np.minimum(array, maximum), maximum)


def _parse(file: File, spec: CodecSpec) -> Detailed[_Raster]:
    match = _HEADER.match(file.head)
    if not match:
        raise BadFile("its header is cut short or corrupt")
    kind = int(file.head[1:2])
    width, height, maximum = (*(int(number) for number in match.groups() if number), 1)[:3]
    if not 0 < maximum < 1 << 16:
        raise BadFile(f"its header is corrupt: it claims samples up to {maximum}")
    raster = _Raster(match.end(), maximum, bilevel=kind in (1, 4), text=kind < 4)
    dtype, bits = unsigned_type(maximum.bit_length())
    header = Detailed(
        "pnm", picture_shape(height, width, 3 if kind in (3, 6) else 1), dtype, raster, bits=bits
    )
    if raster.text:
        _digits(file.head[raster.start :])
        last = _LAST_NUMBER.search(file.read_range(max(file.size - 6, 0), 6))
        if last and not raster.bilevel and 0 < 10 * int(last[0]) <= maximum:
            header.warning = "it does not end in a newline, so its last number may be cut short"
        least = prod(header.shape)
    else:
        least = height * ((width + 7) // 8) if raster.bilevel else header.nbytes
        # One byte should end the header, but Windows programs end every line with two.
        ending = file.head[raster.start - 1 : raster.start + 1]
        if ending == b"\r\n" and (ending in match[0] or file.size - raster.start == least + 1):
            raster.start += 1
    if file.size - raster.start < least:
        check_size(header.nbytes, spec.max_bytes, "the picture that it claims to hold")
        raise cut_short(file)
    return header


def _digits(text: bytes) -> bytes:
    text = _COMMENT.sub(b"", text).rstrip(b"\0\x1a")
    if stray := text.translate(None, _SPACES + b"0123456789"):
        raise BadFile(f"it is corrupt: there is {stray[:16]!r} among its numbers")
    return text


def _numbers(text: bytes, bilevel: bool) -> np.ndarray:
    text = _digits(text).strip()
    if bilevel:  # its digits need no spaces between them
        return np.frombuffer(text.translate(None, _SPACES), np.uint8) - ord("0")
    return np.fromstring(text, np.int64, sep=" ")
