"""Read how a file stores its samples, check that it can hold them, and correct their bits and colour."""

from collections.abc import Sequence
from math import prod

import numpy as np

from rayimg.errors import BadFile, Unusable
from rayimg.formats.dicom.container import Container
from rayimg.formats.dicom.dataset import PIXEL_TAGS, UNDEFINED_LENGTH, DataSet
from rayimg.formats.dicom.header import Line, Padding, Stored
from rayimg.formats.dicom.lookup import Lookup
from rayimg.formats.reading import DEFLATE_RATIO
from rayimg.formats.samples import stored_range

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
_INTEGER, _FLOAT, _DOUBLE = (0x00280120, 0x00280121), (0x00280122, 0x00280124), (0x00280123, 0x00280125)
_YBR_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)
_PARTIAL_TO_FULL = np.array([255 / 219, 255 / 224, 255 / 224], np.float32)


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


def read_padding(body: DataSet, stored: Stored) -> Padding | None:
    """Read PixelPaddingValue and its range limit, as stored values."""
    if stored.dtype.kind == "f":
        tags, vr = (_FLOAT, b"FL") if stored.bits == 32 else (_DOUBLE, b"FD")
    else:
        tags, vr = _INTEGER, b"US"
    value = body.number(tags[0], vr)
    if value is None or not np.isfinite(value):
        return None
    limit = body.number(tags[1], vr)
    ends = [value, value if limit is None or not np.isfinite(limit) else limit]
    if stored.dtype.kind == "f":
        return Padding(*ends)
    # Writers mix up US and SS here, so the pixels' own sign decides.
    half = 0x8000 if stored.dtype.kind == "i" else 0
    value, limit = ((int(end) + half) % 0x10000 - half for end in ends)
    low, high = stored_range(stored.bits, bool(half))
    if max(value, limit) < low or min(value, limit) > high:
        return None
    return Padding(min(max(value, low), high), min(max(limit, low), high))


def decoded_padding(padding: Padding, step: Line | Lookup, dtype: np.dtype) -> np.ndarray:
    """Give the value and the limit after `step`, rounded as the pixels are."""
    ends = np.array(padding, np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        return (step(ends) if isinstance(step, Lookup) else ends * step[0] + step[1]).astype(dtype)


def nodata_value(
    padding: Padding | None, modality: Sequence[Line | Lookup], rescaled: bool, dtype: np.dtype
) -> float | None:
    """Give the padding value in decoded units; None if frames rescale it differently."""
    if padding is None:
        return None
    if not rescaled:
        return float(padding.value)
    steps = {step if isinstance(step, tuple) else id(step): step for step in modality}.values()
    values = {float(decoded_padding(padding, step, dtype)[0]) for step in steps}
    return values.pop() if len(values) == 1 else None


def keep_bits(values: np.ndarray, dtype: np.dtype, bits: int, low_bit: int = 0) -> np.ndarray:
    """Keep `bits` bits of each value, as `dtype`. The others may hold overlays or junk, not the sign."""
    if values.dtype != dtype:
        values = values.view(dtype) if values.itemsize == dtype.itemsize else values.astype(dtype)
    spare = dtype.itemsize * 8 - bits
    if not spare:
        return values
    if dtype.kind == "u" and not low_bit:
        return values & ((1 << bits) - 1)
    values = values << (spare - low_bit)
    values >>= spare
    return values


def ybr_to_rgb(frame: np.ndarray, stored: Stored) -> np.ndarray:
    middle = 1 << stored.bits - 1
    centred = frame - np.array([0, middle, middle], np.float32)
    if stored.photometric.startswith("YBR_PARTIAL"):
        centred[..., 0] -= middle / 8
        centred *= _PARTIAL_TO_FULL
    rgb = centred @ _YBR_TO_RGB
    rgb += 0.5
    return rgb.clip(0, 2 * middle - 1, out=rgb).astype(frame.dtype)
