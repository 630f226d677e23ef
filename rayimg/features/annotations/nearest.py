"""Carrying labels from one grid to another by nearest neighbour, with 0 outside.

A voxel halfway between two takes the one further along its own axis, so the way in which the source is
stored makes no difference.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np

from rayimg.features.volumes.grid import TIE, Axis, Grid, closest_axes
from rayimg.features.volumes.interpolate import Share, fill_slabs, in_turn, pick
from rayimg.features.volumes.orient import Turn

_ROUNDING = 0.05  # of a voxel: how far apart the files of one grid may put it


@dataclass(frozen=True)
class Ruler:
    """Tells which voxel of an axis holds a place, given in millimetres along it."""

    centres: np.ndarray  # ascending
    order: np.ndarray  # the index of each centre
    step: float  # a voxel's width; with uneven gaps, the least
    reach: float | None  # beyond this from every centre is outside; None where the voxels touch
    is_even: bool

    @classmethod
    def along(cls, axis: Axis, thickness: float | None = None) -> Ruler:
        order = axis.centres.argsort()
        centres = axis.centres[order] - axis.centres[0]
        step = axis.spacing or thickness or (np.diff(centres).min() if len(axis) > 1 else 1.0)
        return cls(centres, order, step, thickness and thickness / 2, axis.spacing is not None)

    def place(self, millimetres: np.ndarray) -> np.ndarray:
        """In voxels from the lowest centre."""
        if self.is_even:
            return millimetres / self.step
        edged = np.pad(self.centres, 1, "reflect", reflect_type="odd")
        if self.reach or len(self.centres) == 1:
            edged[[0, -1]] = self.centres[0] - self.step, self.centres[-1] + self.step
        return np.interp(millimetres, edged, np.arange(-1, len(self.centres) + 1))

    def index(self, millimetres: np.ndarray) -> np.ndarray:
        """The voxel that holds each place, or -1."""
        count = len(self.centres)
        rank = np.clip(self.place(millimetres) + (1.5 + TIE), 0, count + 1).astype(np.intp)
        index: np.ndarray = np.concatenate([[-1], self.order, [-1]])[rank]
        if self.reach:
            # Neighbours touch even where rounding has put them a little too far apart.
            is_end = np.diff(self.centres, prepend=-np.inf, append=np.inf) > 2.2 * self.reach
            low = np.pad(np.where(is_end[:-1], self.centres - self.reach, -np.inf), 1)
            high = np.pad(np.where(is_end[1:], self.centres + self.reach, np.inf), 1)
            places = millimetres + TIE * self.step
            index[(places < low[rank]) | (places >= high[rank])] = -1
        return index


@dataclass(frozen=True)
class Picking:
    """For parallel axes: the turned source's index for each z, y and x of the target."""

    turn: Turn
    indices: list[np.ndarray]

    @property
    def overlaps(self) -> bool:
        return all((index >= 0).any() for index in self.indices)

    def fill(self, source: np.ndarray, out: np.ndarray, share: Share = in_turn) -> None:
        pick(self.turn.view(source), out, self.indices, share)


@dataclass(frozen=True)
class Mapping:
    """Where the voxels of a target lie in a source that is turned to point as nearly its way as it can."""

    turn: Turn
    rulers: list[Ruler]  # the turned source's x, y and z
    start: np.ndarray  # the target's first voxel, along the rulers
    offsets: list[np.ndarray]  # for the target's x, y and z: (n, 3) from there, along the rulers

    @classmethod
    def between(cls, source: Grid, target: Grid, thickness: float | None = None) -> Mapping:
        """With a `thickness`, the source's slices have that, and nothing lies between them."""
        cosines = np.linalg.solve(source.direction, target.direction).T
        axes = closest_axes(cosines)
        turn = Turn(tuple(axes), tuple(bool(cosines[new, old] < 0) for new, old in enumerate(axes)))
        source = turn.grid(source)
        inverse = np.linalg.inv(source.direction)
        rulers = [
            Ruler.along(axis, thickness if old == 2 else None)
            for axis, old in zip(source.axes, axes, strict=True)
        ]
        offsets = [(axis.offsets - axis.offsets[0]) @ inverse.T for axis in target.axes]
        return cls(turn, rulers, inverse @ (target.first - source.first), offsets)

    @property
    def is_parallel(self) -> bool:
        steps = [ruler.step for ruler in self.rulers]
        strays = np.array([np.abs(offsets).max(axis=0) for offsets in self.offsets]) / steps
        return bool((strays * (1 - np.eye(3))).max() <= _ROUNDING)

    @property
    def shares_voxels(self) -> bool:
        """Whether the two are parts of one grid, but for rounding."""
        if not self.is_parallel:
            return False
        for ruler, along in zip(self.rulers, self.along(), strict=True):
            place = ruler.place(along)[ruler.index(along) >= 0]
            whole = place.round()
            if not len(place) or (np.abs(place - whole) > _ROUNDING).any() or (np.diff(whole) != 1).any():
                return False
            if len(place) == 1 < max(len(along), len(ruler.centres)):  # one voxel shows no spacing
                return False
        return True

    def simplified(self) -> Picking | Mapping:
        """What fills the target fastest."""
        return self.picking() if self.is_parallel else self

    def picking(self) -> Picking:
        return Picking(self.turn, list(map(Ruler.index, self.rulers, self.along()))[::-1])

    def along(self) -> list[np.ndarray]:
        """For parallel axes: where the target's x, y and z lie along the rulers."""
        return [self.start[axis] + self.offsets[axis][:, axis] for axis in range(3)]

    @property
    def overlaps(self) -> bool:
        """Whether the boxes around the two meet: no face of either, and no pair of edges, parts them."""
        ends = [
            (ruler.centres[0] - ruler.step / 2, ruler.centres[-1] + ruler.step / 2) for ruler in self.rulers
        ]
        source = np.array(list(product(*ends)))
        tips = [offsets[np.linalg.norm(offsets, axis=1).argmax()] for offsets in self.offsets]
        target = self.start + np.array(list(product((0, 1), repeat=3))) @ tips
        edges = np.vstack([np.eye(3), tips])
        normals = np.cross(edges[:, None], edges).reshape(-1, 3).T
        ours, theirs = source @ normals, target @ normals
        return not ((ours.min(0) > theirs.max(0) + 1e-9) | (theirs.min(0) > ours.max(0) + 1e-9)).any()

    def fill(self, source: np.ndarray, out: np.ndarray, share: Share = in_turn) -> None:
        x, y, z = self.offsets
        plane = [self.start[axis] + np.add.outer(y[:, axis], x[:, axis]) for axis in range(3)]

        def fill_slab(volume: np.ndarray, slab: np.ndarray, slices: slice) -> None:
            for target, offset in zip(slab, z[slices], strict=True):
                i, j, k = (self.rulers[axis].index(plane[axis] + offset[axis]) for axis in range(3))
                target[...] = volume[k, j, i]
                target[(i | j | k) < 0] = 0

        fill_slabs(self.turn.view(source), out, fill_slab, share)
