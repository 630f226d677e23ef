"""Read when and how each slice was acquired, which tells apart and orders the volumes of a series."""

import datetime
import math
import re
from functools import lru_cache

from rayimg.formats.dicom.dataset import DataSet
from rayimg.formats.dicom.frames import Frames
from rayimg.formats.dicom.header import Acquired

_IMAGE_TYPE, _DATE, _DATE_TIME, _TIME = 0x00080008, 0x00080022, 0x0008002A, 0x00080032
_PATIENT_ID, _ACQUISITION, _INSTANCE = 0x00100020, 0x00200012, 0x00200013
_ECHO_TIME, _INVERSION_TIME, _ECHO_NUMBERS, _FLIP_ANGLE = 0x00180081, 0x00180082, 0x00180086, 0x00181314
_B_VALUE, _GRADIENT = 0x00189087, 0x00189089
_TEMPORAL_POSITION, _TRIGGER_TIME, _REFERENCE_TIME = 0x00200100, 0x00181060, 0x00541300
_GE_IMAGE_TYPE, _PHILIPS_B_NUMBER, _PHILIPS_GRADIENT_NUMBER = 0x0043102F, 0x20051412, 0x20051413
_PHILIPS_VOLUME_NUMBER = 0x20051596
# The most trusted first. `frame_acquisitions` gives their counterparts in the same order.
_MARKS = (
    *(_ECHO_TIME, _IMAGE_TYPE, _INVERSION_TIME, _FLIP_ANGLE, _B_VALUE, _GRADIENT),
    *(_GE_IMAGE_TYPE, _PHILIPS_B_NUMBER, _PHILIPS_GRADIENT_NUMBER),
    *(_REFERENCE_TIME, _TRIGGER_TIME, _ACQUISITION, _TIME),
)
MARK_COUNT = len(_MARKS)

# Functional groups, each followed by the elements that are read from it.
_CONTENT = 0x00209111
_STACK, _TEMPORAL_INDEX, _FRAME_ACQUISITION, _DIMENSIONS = 0x00209056, 0x00209128, 0x00209156, 0x00209157
_FRAME_TIME = 0x00189074
_ECHO, _EFFECTIVE_ECHO_TIME = 0x00189114, 0x00189082
_MR_TYPE, _CT_TYPE, _FRAME_TYPE, _COMPLEX_PART = 0x00189226, 0x00189329, 0x00089007, 0x00089208
_MODIFIER, _INVERSION_TIMES = 0x00189115, 0x00189079
_CARDIAC, _TRIGGER_DELAY = 0x00189118, 0x00209153
_SEGMENT, _SEGMENT_NUMBER = 0x0062000A, 0x0062000B
_TIMING, _DIFFUSION, _GRADIENT_DIRECTION = 0x00189112, 0x00189117, 0x00189076
_CONVERTED = 0x00209171  # a classic slice's own elements, in a file that was converted from such slices

_CLOCK = re.compile(rb"(\d\d):?(\d\d)?:?(\d\d(?:\.\d*)?)?")


def slice_acquisition(body: DataSet) -> Acquired:
    """Read the acquisition of a classic file, which keeps everything at the top level."""
    raw = body.raw
    marks = tuple(map(raw, _MARKS))
    echo_time, image_type, _, _, b_value, _, _, b_number, direction, reference, trigger, acquisition, time = (
        marks
    )
    temporal, echo = _decimal(raw(_TEMPORAL_POSITION)), body.vector(_ECHO_NUMBERS)
    return Acquired(
        # Careless anonymisers give every patient's series one UID.
        always=(body.code(_PATIENT_ID), echo, repr(temporal), b"LOCALIZER" in image_type),
        if_repeated=marks,
        instance=_decimal(raw(_INSTANCE)),
        time=_seconds(raw(_DATE), time) if time else _moment(raw(_DATE_TIME)),
        temporal=temporal,
        sequence=(
            _decimal(acquisition),
            # In gated diffusion the trigger time is the heart's doing, and says nothing of the order.
            math.nan if b_value else _decimal(reference or trigger),
            _philips_volume(raw(_PHILIPS_VOLUME_NUMBER), b_number, direction),
            echo[0] if echo else _decimal(echo_time),
        ),
    )


def frame_acquisitions(frames: Frames) -> list[Acquired]:
    """Read the acquisition of each frame of an enhanced file."""
    tags = (
        _CONVERTED,
        _CONTENT,
        _ECHO,
        _MR_TYPE,
        _CT_TYPE,
        _MODIFIER,
        _TIMING,
        _DIFFUSION,
        _CARDIAC,
        _SEGMENT,
    )
    groups = [frames.each(tag) for tag in tags]
    body = frames.body
    patient, usual = body.code(_PATIENT_ID), slice_acquisition(body)
    found = []
    for own, content, echo, mr, ct, modifier, timing, diffusion, cardiac, segment in zip(
        *groups, strict=True
    ):
        classic = usual if own is body else slice_acquisition(own)
        kind = mr.raw(_FRAME_TYPE) + mr.raw(_COMPLEX_PART) + ct.raw(_FRAME_TYPE)
        gradient = diffusion.first_item(_GRADIENT_DIRECTION) or diffusion
        marks = (
            *(echo.raw(_EFFECTIVE_ECHO_TIME), kind, modifier.raw(_INVERSION_TIMES), timing.raw(_FLIP_ANGLE)),
            *(diffusion.raw(_B_VALUE), gradient.raw(_GRADIENT), content.raw(_STACK), b"", b"", b""),
            *(cardiac.raw(_TRIGGER_DELAY), content.raw(_FRAME_ACQUISITION), content.raw(_FRAME_TIME)),
        )
        temporal = _either(content.number(_TEMPORAL_INDEX, b"UL"), classic.temporal)
        echoes = echo.vector(_ECHO_NUMBERS) or own.vector(_ECHO_NUMBERS)
        localiser = b"LOCALIZER" in kind + classic.if_repeated[1]
        acquisition, trigger, volume, echo_order = classic.sequence
        found.append(
            Acquired(
                always=(patient, echoes, repr(temporal), localiser, *segment.raw(_SEGMENT_NUMBER)),
                if_repeated=tuple(new or old for new, old in zip(marks, classic.if_repeated, strict=True)),
                instance=classic.instance,
                time=_moment(marks[-1]) if marks[-1] else classic.time,
                temporal=temporal,
                sequence=(
                    _either(content.number(_FRAME_ACQUISITION, b"US"), acquisition),
                    math.nan if marks[4] else _either(cardiac.number(_TRIGGER_DELAY, b"FD"), trigger),
                    _either(segment.number(_SEGMENT_NUMBER, b"US"), volume),
                    _either(echo.number(_EFFECTIVE_ECHO_TIME, b"FD"), echo_order),
                ),
                dimensions=content.vector(_DIMENSIONS, None, b"UL"),
            )
        )
    return found


def _philips_volume(number: bytes, b_number: bytes, direction: bytes) -> float:
    """Number a volume. Philips scrambles InstanceNumber, and before 5.6 numbers only b and direction."""
    return _decimal(number) if number else _decimal(b_number) * 65536 + _decimal(direction)


def _either(value: float | None, fallback: float) -> float:
    return fallback if value is None else float(value)


@lru_cache(maxsize=4096)
def _decimal(text: bytes) -> float:
    try:
        value = float(text.strip(b" \0"))
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def _moment(date_time: bytes) -> float:
    return _seconds(date_time[:8], date_time[8:])


@lru_cache(maxsize=4096)
def _seconds(date: bytes, time: bytes) -> float:
    """Count the seconds since the year 1, or since midnight if the date is absent."""
    if not (clock := _CLOCK.match(time.lstrip())):
        return math.nan
    hours, minutes, seconds = map(float, clock.groups(b"0"))
    try:
        day = datetime.date.fromisoformat(date.strip().replace(b".", b"").decode()).toordinal()
    except ValueError:
        day = 0
    return ((day * 24 + hours) * 60 + minutes) * 60 + seconds
