"""How a file stores its pixels, and whether it can hold what it declares."""

from math import prod

import numpy as np

from rayimg.errors import BadFile, Unusable
from rayimg.formats.dicom.container import Container
from rayimg.formats.dicom.dataset import PIXEL_TAGS, UNDEFINED_LENGTH
from rayimg.formats.dicom.header import Stored
from rayimg.formats.reading import DEFLATE_RATIO

_SAMPLES, _PHOTOMETRIC, _PLANAR, _FRAMES = 0x00280002, 0x00280004, 0x00280006, 0x00280008
_ROWS, _COLUMNS = 0x00280010, 0x00280011
_BITS_ALLOCATED, _BITS_STORED, _HIGH_BIT, _SIGNED = 0x00280100, 0x00280101, 0x00280102, 0x00280103
_MAX_FRAMES = 1 << 20
_SMALL = 1 << 25  # bytes that are harmless to allocate, so that decoding can say exactly what is wrong
# The most that each compression can shrink a frame. JPEG-LS and JPEG 2000 have next to no limit.
_RATIOS = {
    "1.2.840.10008.1.2.5": 64,
    **{f"1.2.840.10008.1.2.4.{number}": 4096 for number in (50, 51, 53, 55, 57, 70)},
}


def read_stored(found: Container) -> Stored:
    body = found.body
    tag = next(tag for tag in PIXEL_TAGS if tag in body.elements)
    vr, start, length = body.elements[tag]
    shape = body.unsigned(_ROWS), body.unsigned(_COLUMNS), body.unsigned(_SAMPLES, 1)
    if min(shape) < 1 or max(shape) > 0xFFFF or shape[2] > 4:
        raise BadFile(f"its Rows, Columns and SamplesPerPixel are {shape}, which is no image")
    frames = body.number(_FRAMES) or 1
    if not 0 < frames <= _MAX_FRAMES or frames % 1 or (body.code(_FRAMES) and body.number(_FRAMES) is None):
        raise BadFile(f"its NumberOfFrames is {body.code(_FRAMES)[:40]!r}, which is no count")

    if tag == PIXEL_TAGS[0]:
        allocated = body.unsigned(_BITS_ALLOCATED)
        if allocated == 12 and length == UNDEFINED_LENGTH:  # a codestream, so nothing is really packed
            allocated = 16
        bits = body.unsigned(_BITS_STORED) or allocated
        if allocated not in (1, 8, 16, 32, 64) or not 0 < bits <= allocated:
            raise Unusable(f"it stores {bits} bits in samples of {allocated}, which cannot be read")
        kind = "i" if body.unsigned(_SIGNED) and allocated > 1 else "u"
        low_bit = body.unsigned(_HIGH_BIT) + 1 - bits
    else:
        kind, low_bit = "f", 0
        allocated = bits = 32 if tag == PIXEL_TAGS[1] else 64
    photometric = body.code(_PHOTOMETRIC)
    if photometric.startswith("PALETTE") and shape[2] == 1:
        photometric = "PALETTE COLOR"
    elif photometric.startswith(("PALETTE", "YBR")) and (shape[2] != 3 or photometric.startswith("PALETTE")):
        raise BadFile(f"it is {photometric} but has {shape[2]} samples a pixel")
    return Stored(
        syntax=found.syntax,
        start=start,
        length=None if length == UNDEFINED_LENGTH else length,
        deflated_from=found.deflated_from,
        big_endian=body.order == ">",
        in_words=vr == b"OW",
        frames=int(frames),
        shape=shape,
        dtype=np.dtype(f"{kind}{max(allocated // 8, 1)}"),
        bits_allocated=allocated,
        bits=bits,
        low_bit=low_bit if 0 < low_bit <= allocated - bits else 0,
        planar=shape[2] > 1 and body.unsigned(_PLANAR) == 1,
        photometric=photometric,
        gzipped=found.gzipped,
    )


def check_capacity(stored: Stored, file_size: int) -> None:
    """Refuse a header that declares far more than the file's bytes can hold."""
    most = file_size * (DEFLATE_RATIO if stored.gzipped or stored.deflated_from is not None else 1)
    if stored.frames > 8 * most:
        raise BadFile(f"it is too small to hold the {stored.frames:,} frames that it declares")
    size = stored.frames * prod(stored.shape) * stored.bits_allocated // 8
    if size > _SMALL:
        ratio = _RATIOS.get(stored.syntax) if stored.length is None else 1.5  # which is for halved colour
        if ratio and size > most * ratio:
            raise BadFile(
                f"it is cut short or damaged: its {file_size:,} bytes cannot hold the {size:,} bytes of "
                "pixels that its header declares"
            )


def surplus_warning(stored: Stored) -> str | None:
    frame_bits = prod(stored.shape) * stored.bits_allocated
    if stored.length and stored.length * 8 >= (stored.frames + 1) * frame_bits + 16:
        return (
            f"its pixel data has room for more than the {stored.frames} frames declared; the rest is unread"
        )
    return None
