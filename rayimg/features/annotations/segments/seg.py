"""The frames of a DICOM SEG, as labels. They may come in any order, on any grid, with empty ones left out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from math import inf, prod

import numpy as np

from rayimg.errors import BadFile, Unusable, check_size
from rayimg.features.annotations.nearest import Mapping, Picking, Ruler
from rayimg.features.annotations.segments.labels import Labels
from rayimg.features.volumes.grid import Axis, Grid, Slices, grid_of
from rayimg.formats.dicom.container import Container, gunzipped
from rayimg.formats.dicom.dataset import DataSet
from rayimg.formats.dicom.frames import Frames
from rayimg.formats.dicom.pixels import stored_frames
from rayimg.formats.dicom.stored import check_capacity, read_stored
from rayimg.formats.file import File
from rayimg.formats.geometry import ROUNDING_MM, same_plane

_TYPE, _MAX_FRACTION, _IDENTIFICATION, _SEGMENT = 0x00620001, 0x0062000E, 0x0062000A, 0x0062000B
_PIXEL_MEASURES, _THICKNESS, _SLICE_SPACING = 0x00289110, 0x00180050, 0x00180088
_APART = "its SEG does not overlap it. Check that they belong together, and that the series is whole"

Marked = Iterable[tuple[int, np.ndarray]]  # the index and (H, W, 1) numbers of each frame that is not empty


@dataclass(frozen=True)
class _Planes:
    """Where the frames lie. Those of several segments may share a plane."""

    x: Axis
    y: Axis
    normal: np.ndarray
    origins: np.ndarray  # of each frame
    ranks: np.ndarray  # each frame's plane
    heights: np.ndarray  # of each plane, ascending along the normal
    spacing: float  # as declared, or 0
    thickness: float  # likewise

    @property
    def gap(self) -> float:
        return float(np.diff(self.heights).min(initial=inf))

    @property
    def step(self) -> float:
        """How much a frame stands for. The gaps alone do not tell, since empty frames may be left out."""
        if self.spacing:
            return min(self.spacing, self.gap)
        return self.thickness if 0 < self.thickness < self.gap / 1.5 else self.gap if self.gap < inf else 1.0

    def axis(self) -> Axis:
        return Axis(self.normal, np.outer(self.heights - self.heights[0], self.normal), None)


def paint_segments(labels: Labels, grid: Grid, file: File, found: Container, limit: int) -> None:
    stored = read_stored(found)
    check_capacity(stored, file.size)
    check_size(prod(stored.shape) * stored.dtype.itemsize, limit, "a frame of its SEG")
    if stored.shape[2] != 1 or stored.dtype.kind == "f":
        raise BadFile("its SEG does not hold one whole number a pixel; export it again")
    if stored.gzipped:
        file = gunzipped(file, limit, "what its SEG's gzip data holds")
    frames, slices = Frames(found.body, stored.frames), Slices(grid)
    planes = _planes(frames, stored.shape, slices.normal)
    marked = _marked(frames, stored_frames(file, stored, range(stored.frames)), labels)
    lean = sum(abs(axis.offsets[-1] @ planes.normal) for axis in grid.axes[:2])
    if lean <= slices.tolerance:
        _paint_slices(labels, slices, planes, marked)
    else:
        check_size(len(planes.heights) * prod(stored.shape) * labels.voxels.itemsize, limit, "its SEG")
        _paint_across(labels, grid, planes, marked)


def _planes(frames: Frames, shape: tuple[int, ...], upwards: np.ndarray) -> _Planes:
    planes = frames.planes()
    first = grid_of(shape, planes[0])
    if not (first and first.placed and same_plane(planes)):
        raise BadFile("the frames of its SEG are not parallel, or do not say where they lie; export it again")
    origins = np.broadcast_to(np.array([plane.origin for plane in planes]), (frames.count, 3))
    x, y, z = first.axes
    normal = z.direction if z.direction @ upwards >= 0 else -z.direction
    heights = origins @ normal
    ascending = np.sort(heights)
    levels = ascending[np.diff(ascending, prepend=-inf) > min(ROUNDING_MM, (x.spacing or inf) / 4)]
    measures = frames.group(_PIXEL_MEASURES)[0]
    spacing, thickness = (abs(measures.number(tag) or 0) for tag in (_SLICE_SPACING, _THICKNESS))
    return _Planes(
        x, y, normal, origins, levels.searchsorted(heights, "right") - 1, levels, spacing, thickness
    )


def _marked(frames: Frames, pixels: Iterator[np.ndarray], labels: Labels) -> Marked:
    kind, numbers = frames.body.code(_TYPE), labels.numbering.numbers
    if kind not in ("BINARY", "FRACTIONAL", "LABELMAP"):
        raise BadFile(f"its SEG is of the unknown type {kind[:20]!r}; export it as BINARY")
    least = -(-(frames.body.unsigned(_MAX_FRACTION) or 255) // 2) if kind == "FRACTIONAL" else 1
    segments: list[DataSet] = frames.each(_IDENTIFICATION)
    for index, frame in enumerate(pixels):
        highest = int(frame.max())
        if highest < least:
            continue
        number = highest if kind == "LABELMAP" else segments[index].unsigned(_SEGMENT)
        if not 0 < number < len(numbers) or (frame.dtype.kind == "i" and frame.min() < 0):
            raise BadFile(
                f"frame {index + 1} of its SEG is of a segment that it does not list; export it again"
            )
        if kind == "LABELMAP":
            yield index, numbers.take(frame)
        elif numbers[number]:
            yield index, (frame >= least) * numbers[number]


def _paint_slices(labels: Labels, slices: Slices, planes: _Planes, marked: Marked) -> None:
    """For frames that are parallel to the slices. Each has its own origin, as under a tilted gantry."""
    grid = slices.grid
    heights = slices.origins @ planes.normal
    nearest = Ruler.along(planes.axis(), _thickness(planes, heights, slices.tolerance)).index(
        heights - planes.heights[0]
    )
    within = (heights.min() <= planes.heights) & (planes.heights <= heights.max())
    endless = Axis.even(planes.normal, 1, 1e6)  # `nearest` has settled the depth

    @cache
    def sampling(shift: tuple[float, ...]) -> Picking | Mapping:
        frame = Grid(np.array(shift), (planes.x, planes.y, endless))
        return Mapping.between(frame, Grid(np.zeros(3), (*grid.axes[:2], endless))).simplified()

    def onto(frame: int) -> list[tuple[int, Picking | Mapping]]:
        indices = np.flatnonzero(nearest == planes.ranks[frame])
        shifts = planes.origins[frame] - slices.origins[indices]
        shifts -= np.outer(shifts @ planes.normal, planes.normal)
        return list(zip(indices.tolist(), map(sampling, map(tuple, shifts.round(6).tolist())), strict=True))

    overlaps = (each.overlaps for frame in range(len(planes.origins)) for _, each in onto(frame))
    if not (any(overlaps) if (nearest >= 0).any() else within.any()):
        raise Unusable(_APART)
    sampled = np.empty_like(labels.voxels[:1])
    for frame, numbers in marked:
        for index, each in onto(frame):
            each.fill(numbers[None], sampled)
            labels.paint(labels.voxels[index], sampled[0])


def _thickness(planes: _Planes, heights: np.ndarray, tolerance: float) -> float:
    """How thick to take the frames. One drawn on a slice marks only that, whatever it claims."""
    distances = np.abs(planes.heights[:, None] - heights).min(axis=1)
    between = (distances > tolerance) & (heights.min() < planes.heights) & (planes.heights < heights.max())
    if between.any() or distances.min() > tolerance:
        return planes.step
    spacing = planes.spacing or (planes.thickness if abs(planes.thickness - planes.gap) <= tolerance else 0)
    is_coarser = min(spacing, planes.gap) > 1.5 * np.diff(np.sort(heights)).max(initial=0)
    return planes.step if is_coarser else 2 * tolerance


def _paint_across(labels: Labels, grid: Grid, planes: _Planes, marked: Marked) -> None:
    """For frames that cut through the slices: stack them on their own grid, and sample that."""
    corners = planes.origins - np.outer(planes.origins @ planes.normal - planes.heights[0], planes.normal)
    if np.ptp(corners, axis=0).max() > 2 * ROUNDING_MM:
        raise BadFile("the frames of its SEG are neither in line nor on its slices; export it on this series")
    own = Grid(corners[0], (planes.x, planes.y, planes.axis()))
    mapping = Mapping.between(own, grid, planes.step)
    if not mapping.overlaps:
        raise Unusable(_APART)
    stack = Labels(own.shape, labels.numbering)
    for frame, numbers in marked:
        stack.paint(stack.voxels[planes.ranks[frame]], numbers)
    mapping.simplified().fill(stack.settled(), labels.voxels)
