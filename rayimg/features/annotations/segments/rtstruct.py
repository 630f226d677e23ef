"""The contours of an RTSTRUCT, as labels.

A voxel is in a region if its centre is inside an odd number of the region's contours on its slice. That keeps
holes hollow, whether they are nested, cut as keyholes or marked CLOSEDPLANAR_XOR.
"""

from collections import defaultdict

import numpy as np

from rayimg.errors import BadFile, Unusable, check_size
from rayimg.features.annotations.segments.labels import Labels
from rayimg.features.volumes.grid import Grid, Slices
from rayimg.formats.dicom.dataset import DataSet
from rayimg.formats.geometry import ROUNDING_MM

ROIS, ROI_NUMBER, ROI_FRAME = 0x30060020, 0x30060022, 0x30060024
_ROI_CONTOURS, _CONTOURS, _REFERENCED_ROI = 0x30060039, 0x30060040, 0x30060084
_TYPE, _POINTS = 0x30060042, 0x30060050
_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_WITHOUT_INSIDE = ("POINT", "OPEN_PLANAR", "OPEN_NONPLANAR")
_FARTHEST_MM = 1e9


def paint_contours(
    labels: Labels, grid: Grid, body: DataSet, other_frames: frozenset[str], limit: int
) -> None:
    if _ROI_CONTOURS not in body.elements and ROIS in body.elements:
        raise BadFile("its RTSTRUCT is cut short: it ends before its contours")
    frames = {roi.number(ROI_NUMBER): roi.code(ROI_FRAME) for roi in body.items(ROIS)}
    regions: dict[int, list[DataSet]] = defaultdict(list)
    for item in body.items(_ROI_CONTOURS):
        number, contours = item.number(_REFERENCED_ROI), item.items(_CONTOURS)
        if contours and (number is None or number not in frames):
            raise BadFile("its RTSTRUCT has contours of an ROI that it does not list; export it again")
        if contours and number is not None and frames[number] not in other_frames:
            regions[int(number)] += contours

    slices, numbering = Slices(grid), labels.numbering
    size = np.array(grid.shape[:0:-1])
    for own, contours in sorted(regions.items()):
        own = own or len(numbering.own_names) - 1  # 0 is the background, so an ROI 0 is named last
        name, number = numbering.describe(own), numbering.numbers[own]
        if not number or not (outlines := _outlines(contours, name)):
            continue
        seen = False
        for index, polygons in _by_slice(outlines, slices, name).items():
            seen = seen or any((each.max(0) > -0.5).all() and (each.min(0) < size).all() for each in polygons)
            _fill(labels, labels.voxels[index], polygons, number, limit)
        if not seen:
            raise Unusable(
                f"ROI {name} of its RTSTRUCT does not overlap it: no contour lies on any of its slices. "
                "Check that they belong together and that the series is whole, or pick others with mask_names"
            )


def _outlines(contours: list[DataSet], name: str) -> list[np.ndarray]:
    """The (n, 3) points of each closed contour, less any repeat, which would cancel it.

    Points and open contours, such as an isocentre or an applicator's path, have no inside.
    """
    texts: dict[bytes, None] = {}
    for contour in contours:
        kind = contour.code(_TYPE)
        if kind in _CLOSED:
            texts[contour.raw(_POINTS).strip(b" \0")] = None
        elif kind not in _WITHOUT_INSIDE:
            raise BadFile(
                f"ROI {name} of its RTSTRUCT has a contour of the unknown type {kind[:20]!r}; export it again"
            )
    try:
        outlines = [
            np.fromiter(map(float, text.split(b"\\")), float).reshape(-1, 3) for text in texts if text
        ]
    except ValueError:
        outlines = [np.array(np.nan)]
    if not all(np.abs(points).max() < _FARTHEST_MM for points in outlines):
        raise BadFile(f"ROI {name} of its RTSTRUCT has a contour that is no list of points; export it again")
    return outlines


def _by_slice(outlines: list[np.ndarray], slices: Slices, name: str) -> dict[int, list[np.ndarray]]:
    """Each slice's polygons, as (x, y) in voxels. Contours that lie within no slice are left out."""
    near, reach = defaultdict(list), slices.half_thicknesses()
    for points in outlines:
        heights = points @ slices.normal
        low, high = heights.min(), heights.max()
        if high - low > 2 * slices.tolerance:
            raise BadFile(
                f"the contours of ROI {name} in its RTSTRUCT are not parallel to its slices; "
                "export them on this series"
            )
        offsets = ((low + high) / 2 - slices.heights).round(4)
        for index in np.flatnonzero((-reach <= offsets) & (offsets < reach)).tolist():
            near[index].append((offsets[index], points))
    polygons = {}
    for index, found in near.items():
        # Contours from a finer series may put two planes near one slice, and those would cancel.
        nearest = min(sorted(offset for offset, _ in found), key=abs)
        polygons[index] = [
            slices.in_voxels(points, index)
            for offset, points in found
            if abs(offset - nearest) <= 2 * ROUNDING_MM
        ]
    return polygons


def _fill(labels: Labels, plane: np.ndarray, polygons: list[np.ndarray], number: int, limit: int) -> None:
    """Find where each edge crosses each row of centres. In order, the crossings go in and out by turns."""
    height, width = plane.shape[:2]
    start = np.concatenate(polygons)
    end = np.concatenate([part for polygon in polygons for part in (polygon[1:], polygon[:1])])
    rising = (start[:, 1] < end[:, 1])[:, None]  # both sides of a keyhole must round alike
    (x0, y0), (x1, y1) = np.where(rising, start, end).T, np.where(rising, end, start).T
    top, bottom = (np.ceil(y).clip(0, height).astype(np.intp) for y in (y0, y1))
    counts = bottom - top
    if not (total := int(counts.sum())):
        return
    check_size(total * 8, limit, "the outline of an ROI")
    edge = np.repeat(np.arange(len(counts)), counts)
    row = np.arange(total) + (bottom - counts.cumsum())[edge]
    x = x0[edge] + (row - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    crossings = np.sort(row * width + np.ceil(x).clip(0, width).astype(np.intp))
    values = np.zeros(total - 1, plane.dtype)
    values[::2] = number
    labels.paint(plane.reshape(-1)[crossings[0] : crossings[-1]], values.repeat(np.diff(crossings)))
