"""Some of a file's frames, as a header of their own that decodes only those."""

from collections.abc import Sequence
from dataclasses import replace

from rayimg.errors import Unusable
from rayimg.formats.dicom.describe import sample_type
from rayimg.formats.dicom.display import covering
from rayimg.formats.dicom.header import DicomHeader
from rayimg.formats.dicom.padding import nodata_value
from rayimg.formats.dicom.stored import surplus_warning


def choose_frames(header: DicomHeader, frames: Sequence[int]) -> DicomHeader:
    """These frames, counted from 0 and in this order, as a stack that `series_header` has yet to place."""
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
