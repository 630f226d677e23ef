"""DICOM SEG and RTSTRUCT files: which series they outline, and the names of their regions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rayimg.errors import BadFile, NotAnImage, check_size
from rayimg.features.annotations.segments.labels import Labels, Numbering
from rayimg.features.annotations.segments.rtstruct import ROI_FRAME, ROI_NUMBER, ROIS, paint_contours
from rayimg.features.annotations.segments.seg import paint_segments
from rayimg.features.volumes.grid import grid_of, volume_shape
from rayimg.formats.dicom.container import SERIES_UID, Container, open_image, open_whole, sop_class
from rayimg.formats.dicom.dataset import DataSet
from rayimg.formats.dicom.tags import text_value
from rayimg.formats.file import File
from rayimg.formats.header import BadSlice, Header

_KINDS = {
    "1.2.840.10008.5.1.4.1.1.66.4": "SEG",
    "1.2.840.10008.5.1.4.1.1.66.7": "SEG",  # a label map
    "1.2.840.10008.5.1.4.1.1.481.3": "RTSTRUCT",
}
_FRAME_UID, _OWN_UID, _INSTANCE_UID = 0x00200052, 0x00080018, 0x00081155
_SEGMENTS, _SEGMENT_NUMBER, _SEGMENT_LABEL = 0x00620002, 0x00620004, 0x00620005
_SERIES, _OTHER_STUDIES, _INSTANCES = 0x00081115, 0x00081200, 0x0008114A
_SHARED, _PER_FRAME, _DERIVATIONS, _SOURCES = 0x52009229, 0x52009230, 0x00089124, 0x00082112
_RT_FRAMES, _RT_STUDIES, _RT_SERIES, _RT_IMAGES = 0x30060010, 0x30060012, 0x30060014, 0x30060016
_ROI_NAME, _ROI_CONTOURS, _CONTOURS = 0x30060026, 0x30060039, 0x30060040
_MAX_NUMBER = 1 << 20  # the list of names is as long as the highest number


class Identity(NamedTuple):
    """The UIDs by which a segmentation may refer to an image; empty where it has none."""

    series: str = ""
    instance: str = ""
    frame: str = ""


@dataclass(frozen=True, slots=True)
class Segmentation:
    kind: str  # "SEG" or "RTSTRUCT"
    names: tuple[str, ...]  # by segment or ROI number; "" where unused
    series_uids: frozenset[str]
    instance_uids: frozenset[str]  # only where it names no series
    frame_uids: frozenset[str]

    def numbering(self, wanted: Sequence[str]) -> Numbering:
        return Numbering(self.names, wanted)

    def holds_for(self, image: Identity) -> bool:
        """A SEG names every series that it refers to, but its positions hold only in its own frame."""
        return self.kind != "SEG" or not (image.frame and self.frame_uids) or image.frame in self.frame_uids

    @property
    def references(self) -> frozenset[str]:
        """The most exact UIDs that it gives for its images: many series share a frame of reference."""
        return self.series_uids or self.instance_uids or self.frame_uids

    def labels(self, file: File, volume: Header, numbering: Numbering, limit: int) -> np.ndarray:
        """The (D, H, W, 1) labels on the grid of a volume. Messages speak of that volume."""
        opened = _opened(file, limit)
        if not opened or _described(*opened) != self:
            raise BadFile(f"its {self.kind} changed while it was being read; read it again")
        grid, size = grid_of(volume.shape, volume.geometry), volume_shape(volume.shape)
        check_size(int(np.prod(size)) * numbering.numbers.itemsize, limit, "its mask")
        if not (grid and grid.placed):
            raise BadFile(f"it does not say where it lies, so its {self.kind} cannot be placed; drop masks=")
        labels, (_, found) = Labels(size, numbering), opened
        if self.kind == "SEG":
            paint_segments(labels, grid, file, found, limit)
        else:
            paint_contours(
                labels, grid, found.body, _other_frames(found.body, volume.series_uid or ""), limit
            )
        return labels.settled()


def read_segmentation(file: File, limit: int) -> Segmentation | None:
    """None for any other file, which costs a look at its head."""
    opened = _opened(file, limit)
    return _described(*opened) if opened else None


def _opened(file: File, limit: int) -> tuple[str, Container] | None:
    kind = _KINDS.get(sop_class(file))
    return (kind, (open_image if kind == "SEG" else open_whole)(file, limit)) if kind else None


def _described(kind: str, found: Container) -> Segmentation:
    body = found.body
    if kind == "SEG":
        names = _by_number(_names(body, _SEGMENTS, _SEGMENT_NUMBER, b"US", _SEGMENT_LABEL))
        series = body.items(_SERIES) + _within([body], _OTHER_STUDIES, _SERIES)
        images = [(_SERIES, _INSTANCES), (_SOURCES,), (_SHARED, _DERIVATIONS, _SOURCES)]
        images.append((_PER_FRAME, _DERIVATIONS, _SOURCES))
    else:
        rois = _names(body, ROIS, ROI_NUMBER, b"IS", _ROI_NAME)
        if 0 in rois:  # the mask's 0 is the background
            last = max(rois) + 1
            rois[last] = rois.pop(0)
        names = _by_number(rois)
        series = _within([body], _RT_FRAMES, _RT_STUDIES, _RT_SERIES)
        images = [(_RT_FRAMES, _RT_STUDIES, _RT_SERIES, _RT_IMAGES), (_ROI_CONTOURS, _CONTOURS, _RT_IMAGES)]
    series_uids = _uids(series, SERIES_UID)
    instances = [] if series_uids else [item for path in images for item in _within([body], *path)]
    frames = _uids([body, *body.items(_RT_FRAMES)], _FRAME_UID) | _uids(body.items(ROIS), ROI_FRAME)
    return Segmentation(kind, names, series_uids, _uids(instances, _INSTANCE_UID), frames)


def read_identity(file: File, limit: int) -> Identity:
    """A damaged image gives what it can, and is found out when it is read."""
    try:
        body = open_image(file, limit).body if sop_class(file) else None
    except (BadFile, NotAnImage) as error:
        return Identity(error.series_uid if isinstance(error, BadSlice) else "")
    return Identity(*map(body.code, (SERIES_UID, _OWN_UID, _FRAME_UID))) if body else Identity()


def _names(body: DataSet, regions: int, number_tag: int, vr: bytes, name_tag: int) -> dict[int, str]:
    names: dict[int, str] = {}
    for region in body.items(regions):
        number = region.number(number_tag, vr)
        if number is None or not 0 <= number <= _MAX_NUMBER or number % 1 or number in names:
            raise BadFile(
                f"its regions do not each have their own number from 0 to {_MAX_NUMBER:,}; export it again"
            )
        names[int(number)] = (name_tag in region.elements and text_value(region, name_tag, body)) or ""
    return names


def _by_number(names: dict[int, str]) -> tuple[str, ...]:
    return tuple(names.get(number, "") for number in range(max(names, default=0) + 1))


def _other_frames(body: DataSet, series_uid: str) -> frozenset[str]:
    """The frames of reference of an RTSTRUCT's other series, whose coordinates mean nothing in this one."""
    frames = body.items(_RT_FRAMES)
    own = [
        each for each in frames if series_uid in _uids(_within([each], _RT_STUDIES, _RT_SERIES), SERIES_UID)
    ]
    if not own and len(_uids(body.items(ROIS), ROI_FRAME)) > 1:
        raise BadFile("its RTSTRUCT mixes frames of reference; export one for this series alone")
    return _uids(frames, _FRAME_UID) - _uids(own, _FRAME_UID) if own else frozenset()


def _within(items: list[DataSet], *sequences: int) -> list[DataSet]:
    for tag in sequences:
        items = [inner for item in items for inner in item.items(tag)]
    return items


def _uids(items: list[DataSet], tag: int) -> frozenset[str]:
    return frozenset(item.code(tag) for item in items) - {""}
