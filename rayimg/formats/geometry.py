"""Work out a `Geometry` from what files record: axis vectors, or a position for each slice."""

import re
from collections.abc import Sequence

import numpy as np

from rayimg.formats.header import Geometry, Vector

# Positions are text, often of two decimals. Each end of a gap is rounded, so equal gaps differ by this.
ROUNDING_MM = 0.0201
# How far direction cosines, and pixel spacings as a ratio, may differ among the slices of one volume.
PLANE_TOLERANCE = 1.1e-3
_MICRONS = {
    **dict.fromkeys(["µm", "μm", "um", "micron", "micrometer"], 1.0),
    **dict.fromkeys(["å", "angstrom"], 1e-4),
    **dict.fromkeys(["in", "inch", "inche"], 25400.0),
    **{"pm": 1e-6, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "dm": 1e5, "m": 1e6},
    **{"picometer": 1e-6, "nanometer": 1e-3, "millimeter": 1e3, "centimeter": 1e4, "meter": 1e6},
}
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")


def vector(values: np.ndarray) -> Vector:
    return tuple((values.ravel() + 0.0).tolist())  # adding zero turns -0.0 into 0.0


def from_axes(axes: np.ndarray, origin: np.ndarray) -> Geometry | None:
    """Place a volume by `axes`, which has a column for each axis: the step to the next voxel, in LPS mm."""
    lengths = np.linalg.norm(axes, axis=0)
    if not (np.isfinite(lengths).all() and lengths.all() and np.isfinite(origin).all()):
        return None
    direction = axes / lengths
    if len(lengths) == 2:
        normal = np.cross(*direction.T)
        if not normal.any():
            return None
        direction = np.column_stack([direction, normal / np.linalg.norm(normal)])
        lengths = np.append(lengths, 1.0)
    return Geometry(vector(lengths), vector(origin), vector(direction), pixel_spacing=vector(lengths[:2]))


def from_spacing(spacing: np.ndarray) -> Geometry | None:
    """Make the geometry of a file that gives the size of its voxels, but not their place."""
    if not (np.isfinite(spacing).all() and spacing.all()):
        return None
    lengths = vector(np.abs(spacing))
    return Geometry((*lengths, 1.0)[:3], None, None, pixel_spacing=lengths[:2])


def same_plane(slices: Sequence[Geometry]) -> bool:
    """Say whether slices agree in orientation and pixel spacing."""
    directions = {geometry.direction for geometry in slices}
    spacings = {geometry.pixel_spacing for geometry in slices}
    if (None in directions and len(directions) > 1) or (None in spacings and len(spacings) > 1):
        return False
    spreads = [0.0]
    if len(directions) > 1:
        spreads.append(np.ptp(np.reshape(list(directions), (-1, 3, 3))[..., :2], axis=0).max())
    if len(spacings) > 1:
        spreads.append(np.ptp(np.log(np.array(list(spacings))), axis=0).max())
    return max(spreads) <= PLANE_TOLERANCE * 1.001


def from_positions(first: Geometry, positions: Sequence[Vector]) -> tuple[Geometry, str | None]:
    """Stack slices that lie like `first` at two or more `positions`; with a warning if no spacing is true."""
    points = np.array(positions)
    direction = np.reshape(np.array(first.direction), (3, 3))
    offsets = points - points[0]
    farthest = offsets[np.linalg.norm(offsets, axis=1).argmax()]
    height = float(farthest @ direction[:, 2])
    tolerance = min(ROUNDING_MM, abs(height) / (len(points) - 1) / 4)  # a missing slice is never rounding
    if height < 0:
        direction[:, 2] *= -1
    if height and off_line(offsets, direction[:, 2]) > tolerance:
        leaning = farthest / np.linalg.norm(farthest)  # gantry tilt
        if off_line(offsets, leaning) <= ROUNDING_MM:
            direction[:, 2] = leaning

    along = offsets @ direction[:, 2]
    gaps = np.diff(along)
    gap = float(gaps.mean())
    drift = np.abs(along - gap * np.arange(len(points))).max()
    spacing = warning = None
    if off_line(offsets, direction[:, 2]) > ROUNDING_MM:
        warning = "its slices do not lie along one line, so spacing is null"
    elif gaps.min() <= tolerance:
        warning = "its slices repeat a position or are out of order, so spacing is null"
    elif max(np.ptp(gaps), drift) > tolerance * np.abs(direction[:, 2]).sum():  # rounding is per coordinate
        warning = (
            f"its slice gaps are uneven, from {gaps.min():.4g} to {gaps.max():.4g} mm, so a slice may be "
            "missing; spacing is null unless resample= makes the gaps even"
        )
    elif first.pixel_spacing:
        spacing = (*first.pixel_spacing, gap)
    return Geometry(spacing, positions[0], vector(direction), tuple(positions), first.pixel_spacing), warning


def off_line(offsets: np.ndarray, axis: np.ndarray) -> float:
    """Give the most that any coordinate of `offsets` strays from the line along the unit vector `axis`."""
    return float(np.abs(offsets - np.outer(offsets @ axis, axis)).max())


def microns_in(unit: str) -> float:
    """Give the length of a unit, however it is spelt or escaped. Raise KeyError if it is no length."""
    name = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), unit).strip().lower()
    return _MICRONS[name.replace("metre", "meter").removesuffix("s") if len(name) > 3 else name]


def millimetres_in(unit: str) -> float:
    """Give the length of a unit. A volume with an unknown unit is taken to be in millimetres."""
    try:
        return microns_in(unit) / 1000
    except KeyError:
        return 1.0
