"""A DICOM file's `Header`."""

from math import prod

import numpy as np

from rayimg.errors import BadFile
from rayimg.formats.dicom.container import SERIES_UID, Container, in_series, open_image
from rayimg.formats.dicom.dataset import PIXEL_TAGS, UNDEFINED_LENGTH, DataSet
from rayimg.formats.dicom.frames import FRAME_VOI, VALUE_TRANSFORM, Frames
from rayimg.formats.dicom.lookup import Lookup, read_lookup, read_palette
from rayimg.formats.dicom.notes import Acquired, Line, Notes, Stored, Window
from rayimg.formats.dicom.values import tag_values
from rayimg.formats.header import Header
from rayimg.formats.rescale import Range, rescaled_type, stored_range
from rayimg.options import Options
from rayimg.sources.file import File

_SAMPLES, _PHOTOMETRIC, _PLANAR, _FRAMES = 0x00280002, 0x00280004, 0x00280006, 0x00280008
_ROWS, _COLUMNS = 0x00280010, 0x00280011
_BITS_ALLOCATED, _BITS_STORED, _HIGH_BIT, _SIGNED = 0x00280100, 0x00280101, 0x00280102, 0x00280103
_WINDOW_CENTRE, _WINDOW_WIDTH, _WINDOW_FUNCTION = 0x00281050, 0x00281051, 0x00281056
_MODALITY_LUT, _VOI_LUT = 0x00283000, 0x00283010
_IMAGE_TYPE, _ACQUISITION_TIME, _INSTANCE = 0x00080008, 0x00080032, 0x00200013
_PATIENT_ID, _ECHO_NUMBERS, _TEMPORAL_POSITION = 0x00100020, 0x00180086, 0x00200100
# EchoTime, ImageType, InversionTime, FlipAngle, DiffusionBValue, DiffusionGradientOrientation,
# FrameReferenceTime, TriggerTime, AcquisitionNumber, AcquisitionTime
REPEAT_TAGS = (
    *(0x00180081, _IMAGE_TYPE, 0x00180082, 0x00181314, 0x00189087, 0x00189089),
    *(0x00541300, 0x00181060, 0x00200012, _ACQUISITION_TIME),
)
_IDENTITY = ((1.0, 0.0),)
_MAX_FRAMES = 1 << 20


def read_header(file: File, options: Options) -> Header:
    found = open_image(file, options.max_image_bytes)
    try:
        return _describe(found, file, options)
    except BadFile as error:
        raise in_series(error, found.body) from None


def _describe(found: Container, file: File, options: Options) -> Header:
    body, stored = found.body, _stored(found)
    if found.deflated_from is None and stored.frames > 8 * file.size:
        raise BadFile(f"it is too small to hold the {stored.frames:,} frames that it declares")
    frames, signed = Frames(body, stored.frames), stored.dtype.kind == "i"
    height, width, channels = stored.shape
    dtype, bits = stored.dtype, stored.bits
    palette = view = None
    modality: tuple[Line | Lookup, ...] = _IDENTITY
    value_range: Range | None = None if dtype.kind == "f" else stored_range(bits, signed)
    if stored.photometric == "PALETTE COLOR":
        palette = read_palette(body, signed)
        dtype, bits, channels = palette.table.dtype, palette.bits, 3
        value_range = stored_range(bits, False)
    elif channels == 1 and (options.rescale or options.mode):
        transform = frames.group(VALUE_TRANSFORM)[0]
        if item := transform.first_item(_MODALITY_LUT):
            table = read_lookup(item, signed)
            modality = (table,)
            if options.rescale:
                dtype, bits, value_range = table.table.dtype, table.bits, (0, int(table.table.max()))
        else:
            modality = lines = frames.rescale_lines()
            if options.rescale:
                dtype, value_range = rescaled_type(dtype, bits, set(lines))
                bits = bits if set(lines) == set(_IDENTITY) else 0
        if options.mode:
            view = _view(frames.group(FRAME_VOI)[0], signed or dtype.kind != "u")

    geometry, warning = frames.geometry() if options.geometry or options.resample else (None, None)
    if (
        stored.length
        and stored.length * 8 >= (stored.frames + 1) * prod(stored.shape) * stored.bits_allocated + 16
    ):
        warning = (
            f"its pixel data has room for more than the {stored.frames} frames declared; the rest is unread"
        )
    uid = body.code(SERIES_UID) or None
    acquired = _acquired(body, stored) if options.series else None
    return Header(
        "dicom",
        (height, width, channels) if stored.frames == 1 else (stored.frames, height, width, channels),
        dtype,
        Notes(stored, palette, modality, options.rescale, value_range, view, uid, acquired),
        bits=bits if dtype.kind == "u" and 0 < bits < dtype.itemsize * 8 else None,
        medical=True,
        geometry=geometry,
        tags=tag_values(found, options.tags) if options.tags else None,
        warning=warning,
    )


def _stored(found: Container) -> Stored:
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
            raise BadFile(f"it stores {bits} bits in samples of {allocated}, which cannot be read")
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
    )


def _view(data_set: DataSet, signed: bool) -> Window | Lookup | None:
    centre, width = data_set.number(_WINDOW_CENTRE), data_set.number(_WINDOW_WIDTH)
    if centre is not None and width is not None and width > 0:
        return Window(centre, width, data_set.code(_WINDOW_FUNCTION))
    item = data_set.first_item(_VOI_LUT)
    return read_lookup(item, signed) if item else None


def _acquired(body: DataSet, stored: Stored) -> Acquired:
    localiser = b"LOCALIZER" in body.raw(_IMAGE_TYPE)
    return Acquired(
        always=(
            body.code(_PATIENT_ID),  # careless anonymisers give every patient's series one UID
            body.vector(_ECHO_NUMBERS),
            body.number(_TEMPORAL_POSITION),
            localiser,
            stored.photometric == "MONOCHROME1",
        ),
        if_repeated=tuple(map(body.raw, REPEAT_TAGS)),
        instance=body.number(_INSTANCE),
        time=body.number(_ACQUISITION_TIME),
    )
