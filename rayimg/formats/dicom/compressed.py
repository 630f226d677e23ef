"""Encapsulated pixel data. imagecodecs does the decoding, outside the GIL.

Each codestream's own header is held to the data set's before it is decoded, which bounds what is allocated.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, islice, pairwise
from math import prod
from typing import Any, NamedTuple

import imagecodecs
import numpy as np

from rayimg._native.jpeg import decode_tiles
from rayimg.errors import BadFile, Unusable
from rayimg.formats.dicom.fragments import SEQUENCE_END, items, joined_fragments
from rayimg.formats.dicom.header import Stored
from rayimg.formats.dicom.stored import keep_bits, ybr_to_rgb
from rayimg.formats.file import File
from rayimg.formats.jpeg.segments import FRAMES, segments
from rayimg.formats.samples import stored_range

_END_OF_IMAGE = b"\xff\xd9"
_LOSSLESS_JPEG, _JPEG_LS = 0xC3, 0xF7
_PREFIX = "1.2.840.10008.1.2."
_SEQUENTIAL = (_PREFIX + "4.50", _PREFIX + "4.51")
_MOST_TOGETHER, _MOST_BYTES_TOGETHER = 16, 16 << 20  # frames, and their pixels
_LOSSY = {_PREFIX + ending for ending in ("4.50", "4.51", "4.53", "4.55", "4.81", "4.91", "4.93", "4.203")}


def decoded_frames(file: File, stored: Stored, wanted: Sequence[int]) -> Iterator[np.ndarray]:
    """Each wanted frame's stored values, colour as RGB."""
    decoder = _DECODERS.get(stored.syntax.removeprefix(_PREFIX))
    if decoder is None:
        from pydicom import config
        from pydicom.uid import UID

        name = UID(stored.syntax, validation_mode=config.IGNORE).name
        raise Unusable(f"its transfer syntax {name!r} cannot be decoded; convert it to an uncompressed one")
    codestreams = _codestreams(file, stored, wanted)
    company = (
        max(1, min(_MOST_TOGETHER, _MOST_BYTES_TOGETHER // prod(stored.shape)))
        if stored.syntax in _SEQUENTIAL
        else 1
    )
    while some := list(islice(codestreams, company)):
        try:
            for codestream, values in zip(some, _by_lockstep(some, stored), strict=True):
                yield decoder(codestream, stored) if values is None else values
        except (RuntimeError, ValueError, IndexError, struct.error) as error:
            raise BadFile(f"its compressed pixel data is damaged: {error}") from None


def _codestreams(file: File, stored: Stored, wanted: Sequence[int]) -> Iterator[bytes]:
    if stored.extents is None:
        data = file.read_range(stored.start, file.size)
        stored.extents = _extents(data, stored.frames)  # the file's other volumes then read only their own
        runs = (data[slice(*stored.extents[frame])] for frame in wanted)
    else:
        extents = map(stored.extents.__getitem__, wanted)
        runs = (file.read_range(stored.start + start, stop - start) for start, stop in extents)
    return (bytes(joined_fragments(run)) for run in runs)


def _extents(data: bytes, count: int) -> list[tuple[int, int]]:
    """Where the items of each frame start and stop. `data` starts at the offset table."""
    fragments = items(data)
    if not (fragments and data.startswith(SEQUENCE_END, fragments[-1][1])):
        raise BadFile("it is cut short or damaged inside its compressed pixel data")
    frames = fragments[1:]
    if len(frames) > count == 1:
        frames = [(frames[0][0], frames[-1][1])]
    elif len(frames) > count:
        from pydicom.encaps import generate_fragmented_frames

        try:
            sizes = [
                sum(map(len, run)) + 8 * len(run)
                for run in generate_fragmented_frames(data, number_of_frames=count)
            ]
        except (ValueError, struct.error) as error:
            raise BadFile(f"its compressed pixel data is damaged: {error}") from None
        frames = list(pairwise(accumulate(sizes, initial=frames[0][0])))
    if len(frames) != count:
        raise BadFile(f"its pixel data holds {len(frames)} frames, not the {count} that it declares")
    return frames


def _check(stored: Stored, shape: tuple[int, int, int], precision: int) -> None:
    if shape != stored.shape or precision > stored.dtype.itemsize * 8:
        raise BadFile(
            f"its compressed pixel data is {shape} of {precision} bits, "
            f"but its header says {stored.shape} of {stored.bits_allocated}"
        )


def _finish(values: np.ndarray, stored: Stored, precision: int, is_ybr: bool) -> np.ndarray:
    """Give `values` the data set's type; a codestream's own sign and depth often differ from it."""
    values = values.reshape(stored.shape)
    if precision > stored.bits and stored.syntax in _LOSSY:
        # What lies above BitsStored here is the codec's overshoot, and masking would turn white to black.
        values = keep_bits(values, stored.dtype, precision).clip(
            *stored_range(stored.bits, stored.dtype.kind == "i")
        )
    else:
        values = keep_bits(values, stored.dtype, min(precision, stored.bits))
    return ybr_to_rgb(values, stored) if is_ybr else values


def _by_lockstep(codestreams: list[bytes], stored: Stored) -> list[np.ndarray | None]:
    """Decode the usual 8-bit JPEG frames together. The others give None."""
    kinds = {_jpeg_frame(data, stored) for data in codestreams} if stored.syntax in _SEQUENTIAL else ()
    if len(kinds) != 1 or (frame := next(iter(kinds))).precision != 8:
        return [None] * len(codestreams)
    outs = [np.empty(stored.shape, np.uint8) for _ in codestreams]
    done = decode_tiles(codestreams, outs, stored.shape, is_rgb=frame.is_rgb)
    is_ybr = stored.photometric.startswith("YBR") and stored.shape[2] != 3
    return [
        _finish(out, stored, max(8, stored.bits), is_ybr) if is_done else None
        for out, is_done in zip(outs, done, strict=True)
    ]


class _JpegFrame(NamedTuple):
    marker: int
    precision: int
    is_rgb: bool


def _jpeg_frame(data: bytes, stored: Stored) -> _JpegFrame:
    jfif = False
    for marker, start, _ in segments(data):
        if marker in FRAMES or marker == _JPEG_LS:
            break
        jfif |= data.startswith(b"JFIF", start + 4)
    else:
        raise BadFile("its JPEG data has no frame header")
    precision, height, width, samples = struct.unpack_from(">BHHB", data, start + 4)
    _check(stored, (height, width, samples), precision)
    # The codestream outranks PhotometricInterpretation, which converters forget to update.
    components = data[start + 10 : start + 10 + 3 * samples]
    is_ybr = stored.photometric.startswith("YBR") or jfif or len(set(components[1::3])) > 1
    return _JpegFrame(marker, precision, components[::3].upper() == b"RGB" or not is_ybr)


def _jpeg(data: bytes, stored: Stored) -> np.ndarray:
    """Any of the JPEG family, JPEG-LS included, told apart by the frame marker."""
    marker, precision, is_rgb = _jpeg_frame(data, stored)
    is_ybr = stored.photometric.startswith("YBR")
    if marker == _JPEG_LS:
        values = imagecodecs.jpegls_decode(data)
        if values.ndim == 3 and values.shape != stored.shape:
            values = values.transpose(1, 2, 0)
        return _finish(values, stored, precision, is_ybr)
    colours = {}
    if stored.shape[2] == 3:
        as_stored = is_rgb or marker == _LOSSLESS_JPEG  # libjpeg converts no colour in lossless data
        colours = {"colorspace": "RGB" if as_stored else "YCbCr", "outcolorspace": "RGB"}
        is_ybr &= marker == _LOSSLESS_JPEG
    return _finish(_whole_jpeg(data, precision, colours), stored, max(precision, stored.bits), is_ybr)


def _whole_jpeg(data: bytes, precision: int, colours: dict[str, Any]) -> np.ndarray:
    """libjpeg fills what is missing with mid-grey. A picture may really end in that, but then more data
    before its end marker changes nothing."""
    values = imagecodecs.jpeg8_decode(data, **colours)
    end = data.rfind(_END_OF_IMAGE)
    if end > 0 and (values[-1, -1] != 1 << precision - 1).all():
        return values
    longer = data[: end if end > 0 else None] + bytes(range(255)) + _END_OF_IMAGE
    if not np.array_equal(values, imagecodecs.jpeg8_decode(longer, **colours)):
        raise BadFile("its JPEG data is cut short")
    return values


def _jpeg_2000(data: bytes, stored: Stored) -> np.ndarray:
    start = data.index(b"\xff\x4f\xff\x51")  # past any JP2 boxes, whose colour notes do not bind DICOM
    right, bottom, left, top, samples, depth = struct.unpack_from(">4I16xHB", data, start + 8)
    precision = (depth & 0x7F) + 1
    _check(stored, (bottom - top, right - left, samples), precision)
    values = imagecodecs.jpeg2k_decode(data[start:], planar=False, numthreads=1)
    # The decoder undoes the codestream's own colour transform, which the coding style segment declares.
    # It also converts subsampled colours. Aperio's YCbCr tiles have no transform, yet are called YBR_ICT.
    is_ybr = stored.photometric.startswith(("YBR_FULL", "YBR_ICT")) and data[start + 46] == 1
    is_ybr = is_ybr and not data[data.index(b"\xff\x52", start + 42) + 8]
    return _finish(values, stored, precision, is_ybr)


def _rle(data: bytes, stored: Stored) -> np.ndarray:
    """A PackBits segment for each byte of each sample, the most significant first."""
    height, width, samples = stored.shape
    count, *starts = struct.unpack_from("<16I", data)
    if count != samples * stored.dtype.itemsize or stored.bits_allocated == 1:
        raise BadFile(
            f"its RLE data has {count} segments for {samples} samples of {stored.bits_allocated} bits"
        )
    planes = np.empty((height * width, samples, stored.dtype.itemsize), np.uint8)
    for index, (start, stop) in enumerate(zip(starts[:count], [*starts[1:count], len(data)], strict=True)):
        plane = imagecodecs.packbits_decode(data[start:stop], out=len(planes) + 256)  # encoders overrun
        if len(plane) < len(planes):
            raise BadFile("its RLE data is cut short")
        sample, byte = divmod(index, stored.dtype.itemsize)
        planes[:, sample, -1 - byte] = np.frombuffer(plane, np.uint8, len(planes))
    values = planes.view(stored.dtype.newbyteorder("<")).reshape(stored.shape)
    values = keep_bits(values, stored.dtype, stored.bits, stored.low_bit)
    return ybr_to_rgb(values, stored) if stored.photometric.startswith("YBR") else values


_DECODERS: dict[str, Callable[[bytes, Stored], np.ndarray]] = {
    **dict.fromkeys(["4.50", "4.51", "4.53", "4.55", "4.57", "4.70", "4.80", "4.81"], _jpeg),
    **dict.fromkeys(["4.90", "4.91", "4.92", "4.93", "4.201", "4.202", "4.203"], _jpeg_2000),
    "5": _rle,
}
