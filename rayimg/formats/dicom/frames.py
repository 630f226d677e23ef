"""Read what is known of each frame. An enhanced file keeps it in functional groups, others at the top."""

import math
from functools import lru_cache

import numpy as np

from rayimg.errors import BadFile
from rayimg.formats.dicom.dataset import DataSet
from rayimg.formats.geometry import from_positions, same_plane, vector
from rayimg.formats.header import Geometry, Vector

VALUE_TRANSFORM, FRAME_VOI = 0x00289145, 0x00289132
_SHARED, _PER_FRAME = 0x52009229, 0x52009230
_PLANE_POSITION, _PLANE_ORIENTATION, _PIXEL_MEASURES = 0x00209113, 0x00209116, 0x00289110
_FRAME_CONTENT, _IN_STACK_POSITION = 0x00209111, 0x00209057
_DETECTORS = 0x00540022  # where nuclear medicine keeps the place of a reconstruction
_POSITION, _ORIENTATION, _FRAME_OFFSETS = 0x00200032, 0x00200037, 0x3004000C
_THICKNESS, _SLICE_SPACING = 0x00180050, 0x00180088
_PIXEL_SPACINGS = (0x00280030, 0x00181164, 0x00182010, 0x30020011)  # in the patient, else at the detector
_INTERCEPT, _SLOPE, _DOSE_SCALING = 0x00281052, 0x00281053, 0x3004000E
REGIONS = 0x00186011
_SPATIAL_FORMAT, _UNITS, _DELTAS = 0x00186012, (0x00186024, 0x00186026), (0x0018602C, 0x0018602E)
_TWO_DIMENSIONAL, _CENTIMETRES = 1, 3


class Frames:
    def __init__(self, body: DataSet, count: int) -> None:
        self.body = body
        self.count = count
        self.shared = body.first_item(_SHARED)
        self.is_enhanced = self.shared is not None or _PER_FRAME in body.elements
        self._own: list[DataSet] | None = None
        self._planes: list[Geometry] | None = None

    @property
    def own(self) -> list[DataSet]:
        """Give each frame's own functional groups."""
        if self._own is None:
            self._own = self.body.items(_PER_FRAME)
        return self._own

    def group(self, tag: int) -> list[DataSet]:
        """Give the data set that holds a functional group's elements: one for all frames, or one for each."""
        if not self.is_enhanced:
            return [self.body]
        common = (self.shared and self.shared.first_item(tag)) or self.body
        if not self._has_own(tag):
            return [common]
        own = self.own
        if len(own) < self.count:
            raise BadFile(f"it describes only {len(own)} of its {self.count} frames")
        parsed: dict[bytes, DataSet] = {}  # most groups repeat from frame to frame
        return [
            parsed.get(raw := item.raw(tag)) or parsed.setdefault(raw, item.first_item(tag) or common)
            for item in own[: self.count]
        ]

    def each(self, tag: int) -> list[DataSet]:
        """Do as `group` does, but always give one data set for each frame."""
        found = self.group(tag)
        return found * (self.count // len(found))

    def rescale_lines(self) -> tuple[tuple[float, float], ...]:
        """Give (slope, intercept): one pair for all frames, or one for each."""
        dose = _factor(self.body, _DOSE_SCALING, "DoseGridScaling", 1.0)
        if dose not in (0, 1):
            return ((dose, 0.0),)
        return tuple(
            # Some writers mean "none" by a slope of 0, which taken at its word would erase the image.
            (
                _factor(item, _SLOPE, "RescaleSlope", 1.0) or 1.0,
                _factor(item, _INTERCEPT, "RescaleIntercept", 0.0),
            )
            for item in self.group(VALUE_TRANSFORM)
        )

    def planes(self) -> list[Geometry]:
        """Say where the frames lie: one for all, or one for each."""
        if self._planes is None and not self.is_enhanced and _POSITION in self.body.elements:
            self._planes = [_plane(self.body, self.body, self.body)]
        elif self._planes is None:
            groups = [self.group(tag) for tag in (_PLANE_POSITION, _PLANE_ORIENTATION, _PIXEL_MEASURES)]
            if _POSITION not in groups[0][0].elements and len(detectors := self.body.items(_DETECTORS)) == 1:
                groups[:2] = detectors, detectors
            count = max(map(len, groups))
            sources = list(zip(*(group * (count // len(group)) for group in groups), strict=True))
            distinct = {source: _plane(*source) for source in set(sources)}
            self._planes = [distinct[source] for source in sources]
        return self._planes

    def placed_planes(self) -> list[Geometry]:
        """Say where each frame lies, if the file gives each one's position; otherwise none."""
        planes = self.planes()
        if not all(plane.origin for plane in planes):
            return []
        if self.count == 1 or self._has_own(_PLANE_POSITION):
            return planes
        # One slice at many times has its position among the shared groups.
        if self.shared and _PLANE_POSITION in self.shared.elements and self._has_own(_FRAME_CONTENT):
            numbers = {item.raw(_IN_STACK_POSITION) for item in self.group(_FRAME_CONTENT)}
            if len(numbers) == 1 and numbers != {b""}:
                return planes * (self.count // len(planes))
        return []

    def _has_own(self, tag: int) -> bool:
        return any(tag in item.elements for item in self.own)

    def geometry(self) -> tuple[Geometry | None, str | None]:
        """Say where the frames lie, in stored order, and a warning if they lie unevenly."""
        planes = self.planes()
        first = planes[0]
        if self.count == 1:
            return (first if first.origin or first.pixel_spacing else None), None

        positions = tuple(plane.origin for plane in planes if plane.origin)
        if not same_plane(planes):
            geometry = Geometry(None, first.origin, None, positions if len(positions) == self.count else None)
            return (
                geometry,
                "its frames differ in orientation or pixel spacing, so spacing and direction are null",
            )
        if placed := self.placed_planes():
            geometry, warning = from_positions(first, [plane.origin for plane in placed if plane.origin])
            return (
                geometry,
                warning and f"{warning}. To sort its frames into volumes, read the file with series=True",
            )
        step = self.group(_PIXEL_MEASURES)[0].number(_SLICE_SPACING)
        offsets = self.body.vector(_FRAME_OFFSETS, self.count)
        if first.origin and first.direction and (offsets or step):
            along = np.subtract(offsets, offsets[0]) if offsets else np.arange(self.count) * (step or 0)
            points = np.add(first.origin, np.outer(along, first.direction[2::3]))
            return from_positions(first, [vector(point) for point in points])
        spacing = (*first.pixel_spacing, abs(step)) if step and first.pixel_spacing else None
        return Geometry(spacing, first.origin, first.direction, None, first.pixel_spacing), None


def _factor(data_set: DataSet, tag: int, keyword: str, default: float) -> float:
    value = data_set.number(tag)
    if value is None and tag in data_set.elements and (text := data_set.code(tag)):
        raise BadFile(
            f"its {keyword} is {text[:40]!r}, which is no number; rescale=False gives stored values"
        )
    return default if value is None else float(value)


def _plane(position: DataSet, orientation: DataSet, measures: DataSet) -> Geometry:
    """Give one frame's geometry. Its third spacing places no voxel, so it is the nominal one."""
    spacing = pixel_spacing = None
    for tag in _PIXEL_SPACINGS:
        if (values := measures.vector(tag, 2)) and min(values) > 0:
            pixel_spacing = values[::-1]  # DICOM gives the distance between rows first
            depth = measures.number(_SLICE_SPACING) or measures.number(_THICKNESS) or 1.0
            spacing = (*pixel_spacing, abs(depth))
            break
    else:
        if REGIONS in measures.elements and (pixel_spacing := region_spacing(measures)):
            spacing = (*pixel_spacing, 1.0)
    origin, direction = position.vector(_POSITION, 3), _direction(orientation.vector(_ORIENTATION, 6))
    if not (origin and direction):
        return Geometry(spacing, None, None, None, pixel_spacing)
    return Geometry(spacing, origin, direction, (origin,), pixel_spacing)


@lru_cache(maxsize=256)
def _direction(cosines: Vector) -> Vector | None:
    lengths = math.hypot(*cosines[:3]), math.hypot(*cosines[3:])
    if not all(0.9 < length < 1.1 for length in lengths):
        return None
    across, down = np.divide(cosines[:3], lengths[0]), np.divide(cosines[3:], lengths[1])
    if abs(across @ down) > 0.1:
        return None
    normal = np.cross(across, down)
    return vector(np.column_stack([across, down, normal / np.linalg.norm(normal)]))


def region_spacing(body: DataSet) -> Vector | None:
    """Give an ultrasound's (x, y) in millimetres, if the regions that show tissue agree on it."""
    spacings = [
        tuple(abs(region.number(tag, b"FD") or 0) * 10 for tag in _DELTAS)
        for region in body.items(REGIONS)
        if region.number(_SPATIAL_FORMAT, b"US") in (None, _TWO_DIMENSIONAL)
        and all(region.number(tag, b"US") == _CENTIMETRES for tag in _UNITS)
    ]
    if not spacings or not all(0 < length < math.inf for length in spacings[0]):
        return None
    pairs = (pair for spacing in spacings for pair in zip(spacing, spacings[0], strict=True))
    return spacings[0] if all(math.isclose(*pair, rel_tol=1e-4) for pair in pairs) else None
