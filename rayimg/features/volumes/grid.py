"""Where every voxel of a volume lies. Unlike a `Geometry`, a grid may be uneven along any axis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rayimg.formats.geometry import ROUNDING_MM, off_line
from rayimg.formats.header import Geometry

TIE = 5e-5  # of a voxel: this close to halfway is halfway, since files round their geometry


@dataclass(frozen=True)
class Axis:
    direction: np.ndarray  # a unit vector
    offsets: np.ndarray  # (n, 3): from the grid's origin to each voxel along this axis
    spacing: float | None  # None where the gaps are uneven

    @classmethod
    def even(cls, direction: np.ndarray, count: int, spacing: float) -> Axis:
        return cls(direction, np.outer(np.arange(count) * spacing, direction), spacing)

    def __len__(self) -> int:
        return len(self.offsets)

    @property
    def centres(self) -> np.ndarray:
        """Millimetres along the axis."""
        centres: np.ndarray = self.offsets @ self.direction / (self.direction @ self.direction)
        return centres

    @property
    def is_line(self) -> bool:
        """Whether the voxels lie on the axis, no two in one place."""
        return self.spacing is not None or bool(
            off_line(self.offsets, self.direction) <= ROUNDING_MM
            and (np.diff(np.sort(self.centres)) >= 1e-4).all()
        )

    def reversed(self) -> Axis:
        return Axis(-self.direction, self.offsets[::-1], self.spacing)


@dataclass(frozen=True)
class Grid:
    """Voxel (i, j, k) lies at `origin + x.offsets[i] + y.offsets[j] + z.offsets[k]`."""

    origin: np.ndarray
    axes: tuple[Axis, ...]  # x, y, z
    placed: bool = True  # False where only the voxels' size is known, not their place in the patient

    @property
    def shape(self) -> tuple[int, ...]:
        """(D, H, W)"""
        return tuple(map(len, self.axes[::-1]))

    @property
    def direction(self) -> np.ndarray:
        return np.column_stack([axis.direction for axis in self.axes])

    @property
    def first(self) -> np.ndarray:
        """Where the first voxel lies."""
        first: np.ndarray = self.origin + sum(axis.offsets[0] for axis in self.axes)
        return first


class Slices:
    """A grid's slices as planes, for what is drawn on them."""

    def __init__(self, grid: Grid) -> None:
        x, y, z = grid.axes
        normal = np.cross(x.direction, y.direction)
        self.grid = grid
        self.normal = normal / np.copysign(np.linalg.norm(normal), normal @ z.direction)
        self.origins = grid.first + z.offsets - z.offsets[0]
        self.heights = self.origins @ self.normal
        gaps = np.diff(np.sort(self.heights))
        gap = gaps[gaps > 1e-4].min(initial=z.spacing or np.inf)
        self.tolerance = float(min(gap / 5, 0.5))  # millimetres from a plane that still count as on it
        self._to_voxels = np.linalg.pinv([axis.direction * (axis.spacing or 1) for axis in (x, y)])

    def half_thicknesses(self) -> np.ndarray:
        """How far each slice reaches: halfway to its nearer neighbour, so that a missing one leaves a gap."""
        distances = np.abs(self.heights[:, None] - self.heights)
        distances[distances <= 1e-4] = np.inf
        gaps = distances.min(axis=1)
        halves: np.ndarray = np.where(np.isinf(gaps), self.grid.axes[2].spacing or 1, gaps) / 2
        return halves.round(4)

    def in_voxels(self, points: np.ndarray, index: int) -> np.ndarray:
        """(x, y) of points on a slice, rounded so that one on a voxel's centre is exactly there."""
        places: np.ndarray = (points - self.origins[index]) @ self._to_voxels
        return places.round(6)


def volume_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """(D, H, W) of an image's shape, where a 2-D picture is one slice."""
    return (1, *shape)[-4:-1]


def grid_of(shape: tuple[int, ...], geometry: Geometry | None) -> Grid | None:
    """None unless the geometry says how far apart the voxels are."""
    in_plane = geometry and (geometry.spacing or geometry.pixel_spacing)
    if not geometry or not in_plane:
        return None
    depth, height, width = volume_shape(shape)
    x, y, z = np.reshape(geometry.direction, (3, 3)).T if geometry.direction else np.eye(3)
    origin = geometry.origin
    if geometry.spacing:
        slices = Axis.even(z, depth, geometry.spacing[2])
    elif geometry.positions and geometry.direction and len(geometry.positions) == depth:
        origin = geometry.positions[0]
        slices = Axis(z, np.subtract(geometry.positions, origin), None)
    else:
        return None
    axes = Axis.even(x, width, in_plane[0]), Axis.even(y, height, in_plane[1]), slices
    placed = bool(origin and geometry.direction and abs(np.cross(x, y) @ z) > 1e-3)
    return Grid(np.array(origin or (0.0, 0.0, 0.0)), axes, placed)


def closest_axes(cosines: np.ndarray) -> list[int]:
    """For each row of a 3 × 3 matrix, its own column: the largest entries choose first, as in ITK."""
    left, columns = np.abs(cosines), [0, 0, 0]
    for _ in range(3):
        row, column = divmod(8 - int(left.ravel()[::-1].argmax()), 3)  # the last of equals
        columns[row] = column
        left[row] = left[:, column] = -1
    return columns
