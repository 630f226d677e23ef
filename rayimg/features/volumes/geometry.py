"""Keeping geometry true when the pixels are resized, cropped or padded."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rayimg.core.plan import Plan
from rayimg.formats.geometry import vector
from rayimg.formats.header import Geometry


def result_geometry(plan: Plan) -> Geometry | None:
    geometry, placement = plan.geometry, plan.placement
    if not (geometry and placement):
        return geometry
    scale, margin = placement.scale, placement.margin
    offset = placement.box.top - margin[0] * scale[0], placement.box.left - margin[1] * scale[1]
    geometry = resized(geometry, scale, offset)
    if slab := placement.slab:
        step = slab.depth / slab.size
        geometry = resliced(geometry, step, slab.front - slab.margin * step, slab.canvas)
    return mirrored(geometry, placement.canvas[1]) if placement.flip else geometry


def part_geometry(geometry: Geometry, corner: Sequence[float], depth: int | None) -> Geometry:
    """Give the geometry of the patch at `corner`. With a `depth`, that is (z, y, x), and else (y, x)."""
    geometry = geometry if depth is None else resliced(geometry, 1, corner[0], depth)
    return resized(geometry, (1, 1), (corner[-2], corner[-1]))


def resliced(geometry: Geometry, scale: float, offset: float, count: int) -> Geometry:
    """Do as `resized` does, along z, for a result of `count` slices."""
    centres = offset + scale * (np.arange(count) + 0.5) - 0.5
    spacing = geometry.spacing and (*geometry.spacing[:2], geometry.spacing[2] * scale)
    if geometry.spacing and geometry.origin and geometry.direction:
        step = np.reshape(geometry.direction, (3, 3))[:, 2] * geometry.spacing[2]
        points = geometry.origin + np.outer(centres, step)
    elif geometry.positions and len(old := np.array(geometry.positions)) > 1:
        below = np.floor(centres).astype(int).clip(0, len(old) - 2)  # padding goes on with the last gap
        points = old[below] + (centres - below)[:, None] * (old[below + 1] - old[below])
    else:  # any move is by an unknown distance
        return replace(
            geometry, spacing=spacing, origin=None if centres[0] else geometry.origin, positions=None
        )
    positions = geometry.positions and tuple(map(tuple, points.tolist()))
    return replace(geometry, spacing=spacing, origin=vector(points[0]), positions=positions)


def resized(geometry: Geometry, scale: tuple[float, float], offset: tuple[float, float]) -> Geometry:
    """The geometry of slices whose edge coordinate e lay at `offset + scale * e`; both are (y, x).

    Pixel i spans the edges i to i + 1, and its position is that of its centre.
    """
    if scale == (1, 1) and offset == (0, 0):
        return geometry
    known = geometry.spacing or geometry.pixel_spacing
    if known is None:  # the first pixel has moved by an unknown distance
        return Geometry(None, None, geometry.direction)
    old, factor = np.array(known[:2]), np.array(scale[::-1])
    pixel_spacing = vector(old * factor)
    spacing = geometry.spacing and (*pixel_spacing, geometry.spacing[2])
    if geometry.direction is None:
        return Geometry(spacing, None, None, None, pixel_spacing)
    shift = np.reshape(geometry.direction, (3, 3))[:, :2] @ (
        old * (np.array(offset[::-1]) + (factor - 1) / 2)
    )
    origin = geometry.origin and vector(shift + geometry.origin)
    positions = geometry.positions and tuple(map(tuple, (shift + geometry.positions).tolist()))
    return Geometry(spacing, origin, geometry.direction, positions, pixel_spacing)


def mirrored(geometry: Geometry, width: int) -> Geometry:
    """The geometry of slices, `width` pixels wide, after a flip from left to right."""
    if geometry.direction is None:
        return replace(geometry, origin=None, positions=None)
    moved = resized(geometry, (1, 1), (0, width - 1))  # the last pixel comes first
    return replace(moved, direction=vector((np.reshape(geometry.direction, (3, 3)) * (-1, 1, 1)).ravel()))
