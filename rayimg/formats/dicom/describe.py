"""Make the `Header` of a DICOM file, or of some of its frames."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np

from rayimg.errors import BadFile, Unusable
from rayimg.formats.codec import CodecSpec
from rayimg.formats.dicom.acquisition import frame_acquisitions, slice_acquisition
from rayimg.formats.dicom.container import SERIES_UID, SOP_CLASS, Container, in_series, open_image
from rayimg.formats.dicom.dataset import DataSet
from rayimg.formats.dicom.display import covering
from rayimg.formats.dicom.frames import FRAME_VOI, VALUE_TRANSFORM, Frames
from rayimg.formats.dicom.header import DicomHeader, Line, Slice, Stored, Window
from rayimg.formats.dicom.lookup import Lookup, read_lookup, read_palette
from rayimg.formats.dicom.mosaic import is_mosaic, tile_planes
from rayimg.formats.dicom.stored import (
    check_capacity,
    nodata_value,
    read_padding,
    read_stored,
    surplus_warning,
)
from rayimg.formats.dicom.tags import Tags
from rayimg.formats.file import File
from rayimg.formats.header import Geometry
from rayimg.formats.samples import Range, rescaled_type, stored_range

_WINDOW_CENTRE, _WINDOW_WIDTH, _WINDOW_FUNCTION = 0x00281050, 0x00281051, 0x00281056
_MODALITY_LUT, _VOI_LUT = 0x00283000, 0x00283010
_INSTANCE_UID = 0x00080018
_SEGMENTATIONS = ("1.2.840.10008.5.1.4.1.1.66.4", "1.2.840.10008.5.1.4.1.1.66.7")
_IDENTITY = ((1.0, 0.0),)


def read_header(file: File, spec: CodecSpec) -> DicomHeader:
    return header_of(open_image(file, spec.max_bytes), file, spec)


def header_of(found: Container, file: File, spec: CodecSpec) -> DicomHeader:
    try:
        return _describe(found, file, spec)
    except BadFile as error:
        raise in_series(error, found.body) from None


def sample_type(
    stored: Stored, palette: Lookup | None, modality: Sequence[Line | Lookup], rescale: bool
) -> tuple[np.dtype, int | None, Range | None]:
    """Give the `dtype`, `bits` and `value_range` of the decoded pixels."""
    dtype, bits, first = stored.dtype, stored.bits, modality[0]
    value_range: Range | None
    if palette:
        dtype, bits, value_range = palette.table.dtype, palette.bits, stored_range(palette.bits, False)
    elif rescale and isinstance(first, Lookup):
        dtype, bits, value_range = first.table.dtype, first.bits, (0, int(first.table.max()))
    else:
        lines = {step for step in (modality if rescale else _IDENTITY) if isinstance(step, tuple)}
        dtype, value_range = rescaled_type(dtype, bits, lines)
        bits = bits if lines == {(1, 0)} else 0
    return dtype, bits if dtype.kind == "u" and 0 < bits < dtype.itemsize * 8 else None, value_range


def _describe(found: Container, file: File, spec: CodecSpec) -> DicomHeader:
    body, stored = found.body, read_stored(found)
    check_capacity(stored, file.size)
    frames, signed = Frames(body, stored.frames), stored.dtype.kind == "i"
    height, width, channels = stored.shape
    is_grey = channels == 1 and stored.photometric != "PALETTE COLOR"
    palette = None
    modality: tuple[Line | Lookup, ...] = _IDENTITY
    if stored.photometric == "PALETTE COLOR" and not spec.indices:
        palette, channels = read_palette(body, signed), 3
    elif is_grey and (spec.rescale or spec.display):
        item = frames.group(VALUE_TRANSFORM)[0].first_item(_MODALITY_LUT)
        modality = (read_lookup(item, signed),) if item else frames.rescale_lines()
    dtype, bits, value_range = sample_type(stored, palette, modality, spec.rescale)
    views: list[Window | Lookup | None] = [None]
    if is_grey and spec.display:
        sources = frames.group(FRAME_VOI)
        distinct = {source: _view(source, signed or dtype.kind != "u") for source in set(sources)}
        views = [distinct[source] for source in sources]

    geometry, warning = frames.geometry() if spec.geometry else (None, None)
    planes = frames.placed_planes() if spec.volumes else []
    if stored.frames == 1 and (spec.geometry or spec.volumes) and is_mosaic(body):
        if spec.volumes:
            planes, stored.mosaic_side = tile_planes(body, stored, frames.planes()[0])
            height, width = height // stored.mosaic_side, width // stored.mosaic_side
        geometry = geometry and Geometry(geometry.spacing, None, None, None, geometry.pixel_spacing)
    count = len(planes) or stored.frames
    padding = read_padding(body, stored) if is_grey else None
    header = DicomHeader(
        "dicom",
        (height, width, channels) if count == 1 else (count, height, width, channels),
        dtype,
        *(stored, palette, modality, spec.rescale, value_range, covering(views), padding),
        series_uid=body.code(SERIES_UID) or None,
        bits=bits,
        medical=True,
        photometric=_photometric(stored, channels),
        geometry=geometry,
        nodata=nodata_value(padding, modality, spec.rescale, dtype),
    )
    if count > 1 and body.code(SOP_CLASS) in _SEGMENTATIONS:
        header.is_segmentation = True
        header.geometry, warning = as_segmentation(geometry, warning)
    header.warning = surplus_warning(stored) or warning
    if planes:
        header.slices, header.instance_uid = _slices(frames, planes, views), body.raw(_INSTANCE_UID)
    if spec.tags:
        tags = Tags(found, frames, spec.tags)
        header.tags = tags.of_frame(0)
        if planes and stored.frames > 1 and tags.vary:
            header.frame_tags = tags.of_frame
    return header


def _photometric(stored: Stored, channels: int) -> str:
    if channels == 1:
        return {"MONOCHROME1": "inverted", "PALETTE COLOR": "indexed"}.get(stored.photometric, "gray")
    return "rgb" if channels == 3 and not stored.photometric.startswith("MONOCHROME") else "bands"


def as_segmentation(geometry: Geometry | None, warning: str | None) -> tuple[Geometry | None, str | None]:
    """Keep an uneven SEG from being resampled: it leaves out empty frames, so that would join its parts."""
    if not (geometry and warning):
        return geometry, warning
    return replace(geometry, pixel_spacing=None), (
        "it is a segmentation whose frames do not make one even volume, so spacing is null; put it beside "
        "its series and pass series=True, masks=True"
    )


def _slices(frames: Frames, planes: list[Geometry], views: list[Window | Lookup | None]) -> tuple[Slice, ...]:
    acquired = frame_acquisitions(frames) if frames.is_enhanced else [slice_acquisition(frames.body)]
    return tuple(map(Slice, planes, cycle(acquired), cycle(views)))


def _view(data_set: DataSet, signed: bool) -> Window | Lookup | None:
    centre, width = data_set.number(_WINDOW_CENTRE), data_set.number(_WINDOW_WIDTH)
    if centre is not None and width is not None and width > 0:
        return Window(centre, width, data_set.code(_WINDOW_FUNCTION))
    item = data_set.first_item(_VOI_LUT)
    return read_lookup(item, signed) if item else None


def choose_frames(header: DicomHeader, frames: Sequence[int]) -> DicomHeader:
    """Describe these frames, from 0 and in this order, as a stack that `series_header` has yet to place."""
    count = len(header.slices)
    if not count:
        raise Unusable("its frames have no positions of their own, so they cannot be chosen by number")
    if not 0 <= min(frames) <= max(frames) < count:
        raise Unusable(f"it has frames 1 to {count}, and others were asked for; scan it again")
    modality = header.modality
    dtype, bits, value_range = header.dtype, header.bits, header.value_range
    if len(modality) > 1:
        modality = tuple(modality[frame] for frame in frames)
        dtype, bits, value_range = sample_type(header.stored, header.palette, modality, header.rescaled)
    slices = tuple(header.slices[frame] for frame in frames)
    return replace(
        header,
        shape=(len(frames), *header.shape[-3:]),
        dtype=dtype,
        bits=bits,
        value_range=value_range,
        modality=modality,
        view=covering([one.view for one in slices]),
        nodata=nodata_value(header.padding, modality, header.rescaled, dtype),
        slices=slices,
        chosen=tuple(frames),
        geometry=None,
        tags=header.frame_tags(frames[0]) if header.frame_tags else header.tags,
        warning=surplus_warning(header.stored),
    )
