"""Permuting and flipping a volume's axes, so that x, y and z grow towards named sides of the patient."""

from dataclasses import dataclass
from itertools import permutations, product

import numpy as np

from rayimg.features.volumes.grid import Grid, closest_axes
from rayimg.formats.geometry import vector
from rayimg.formats.header import Geometry

_SIDES = ("LR", "PA", "SI")  # towards which each of the patient's coordinates grows, and falls
CODES = frozenset("".join(code) for sides in permutations(_SIDES) for code in product(*sides))


@dataclass(frozen=True)
class Turn:
    """For the new x, y and z: which old axis each is, and whether it runs backwards."""

    axes: tuple[int, ...] = (0, 1, 2)
    flips: tuple[bool, ...] = (False, False, False)

    def view(self, array: np.ndarray) -> np.ndarray:
        """`array`, which is (D, H, W, C) after any other axes, turned without a copy."""
        moved = np.moveaxis(array, [-2 - axis for axis in self.axes], (-2, -3, -4))
        return np.flip(moved, tuple(-2 - axis for axis in range(3) if self.flips[axis]))

    def grid(self, grid: Grid) -> Grid:
        axes = tuple(
            grid.axes[axis].reversed() if flip else grid.axes[axis]
            for axis, flip in zip(self.axes, self.flips, strict=True)
        )
        return Grid(grid.origin, axes, grid.placed)

    def geometry(self, old: Geometry, turned: Grid) -> Geometry:
        """What is true of the turned grid. Uneven gaps void any spacing that they become part of."""
        x, y, z = turned.axes
        pixel_spacing = (x.spacing, y.spacing) if x.spacing and y.spacing else None
        spacing = (*pixel_spacing, z.spacing) if pixel_spacing and z.spacing else None
        positions = old.positions and tuple(map(vector, turned.first + z.offsets - z.offsets[0]))
        return Geometry(spacing, vector(turned.first), vector(turned.direction), positions, pixel_spacing)


def turn_towards(code: str, grid: Grid) -> Turn:
    """The turn after which each axis points as nearly as it can to its side in `code`."""
    direction = grid.direction
    nearest = closest_axes(direction)
    axes, flips = [], []
    for side in code:
        row, falls = divmod("".join(_SIDES).index(side), 2)
        axes.append(nearest[row])
        flips.append(bool(direction[row, nearest[row]] < 0) != bool(falls))
    return Turn(tuple(axes), tuple(flips))
