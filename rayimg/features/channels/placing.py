"""Put a channel on the grid of a row's first one, linearly: by geometry if both have it, else by scale."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import product

import numpy as np

from rayimg.errors import Unusable
from rayimg.features.annotations.nearest import Mapping, Ruler
from rayimg.features.volumes.grid import TIE, grid_of, volume_shape
from rayimg.features.volumes.interpolate import Blend, Share, fill_slabs, interpolate
from rayimg.features.volumes.orient import Turn
from rayimg.formats.header import Header

_ROUNDING = 2e-3  # of a voxel: files round their geometry, and a place this near to a centre is on it


@dataclass(frozen=True)
class _Parallel:
    """Each axis of the target runs along one of the source."""

    blends: list[Blend]  # z, y and x
    nodata: float | None
    turn: Turn = field(default_factory=Turn)
    outside: tuple[np.ndarray, ...] = ()  # for z, y and x, which places lie beyond the source

    def fill(self, source: np.ndarray, out: np.ndarray, share: Share) -> None:
        source, out = _as_volume(source), _as_volume(out)
        interpolate(self.turn.view(source), out, self.blends, self.nodata, share)
        if any(places.any() for places in self.outside):
            least = _least(source)
            for axis, places in enumerate(self.outside):
                np.moveaxis(out, axis - 4, 0)[places] = least


@dataclass(frozen=True)
class _Oblique:
    mapping: Mapping
    nodata: float | None

    def fill(self, source: np.ndarray, out: np.ndarray, share: Share) -> None:
        mapping, least = self.mapping, _least(source)
        x, y, z = mapping.offsets
        plane = mapping.start + y[:, None] + x

        def fill_slab(volume: np.ndarray, slab: np.ndarray, slices: slice) -> None:
            for target, offset in zip(slab, z[slices], strict=True):
                places = [ruler.place(plane[..., n] + offset[n]) for n, ruler in enumerate(mapping.rulers)]
                inside = ~np.any(list(map(_is_outside, mapping.rulers, places)), axis=0)
                blends = [
                    _blend(ruler, own[inside]) for ruler, own in zip(mapping.rulers, places, strict=True)
                ]
                values = self._sampled(volume, blends[::-1])
                target[...] = least
                target[inside] = values if target.dtype.kind in "fc" else np.rint(values)

        turned = np.ascontiguousarray(mapping.turn.view(_as_volume(source)))
        fill_slabs(turned, _as_volume(out), fill_slab, share)

    def _sampled(self, volume: np.ndarray, blends: list[Blend]) -> np.ndarray:
        """Blend the eight voxels around each point. Beside a `nodata` one, take the nearest whole."""
        _, height, width, channels = volume.shape
        voxels = volume.reshape(-1, channels)
        ends = [
            [(one.below * step, 1 - one.weight), (one.above * step, one.weight)]
            for one, step in zip(blends, (height * width, width, 1), strict=True)
        ]
        values = np.zeros((len(blends[0].weight), channels), np.result_type(volume, float))
        has_hole = np.zeros(values.shape, bool)
        for (k, by_z), (j, by_y), (i, by_x) in product(*ends):
            corner = voxels.take(k + j + i, axis=0)
            values += corner * (by_z * by_y * by_x)[:, None]
            if self.nodata is not None:
                has_hole |= (corner == self.nodata) | (corner != corner)
        if has_hole.any():
            return np.where(has_hole, volume[tuple(one.nearest for one in blends)], values)
        return values


Placing = _Parallel | _Oblique


def plan_placing(source: Header, target: Header) -> Placing | None:
    """Give None for a picture that is on the target's grid already."""
    if source.shape[:-4] != target.shape[:-4]:
        counts = [(1, 1, *one.shape)[-5] for one in (source, target)]
        raise Unusable(f"it has {counts[0]} time points, and the first has {counts[1]}; give them as many")
    sides, wanted = volume_shape(source.shape), volume_shape(target.shape)
    if sides == wanted and source.geometry == target.geometry:
        return None
    ours, theirs = grid_of(source.shape, source.geometry), grid_of(target.shape, target.geometry)
    if not (ours and ours.placed and theirs and theirs.placed):
        if (sides[0] == 1) != (wanted[0] == 1):
            raise Unusable("only one of it and the first is a volume; give pictures of one kind")
        return None if sides == wanted else _Parallel(list(map(_scaled, sides, wanted)), source.nodata)
    if not ours.axes[2].is_line:
        raise Unusable("its slices repeat a position or are not in line; save it as one even volume")
    mapping = Mapping.between(ours, theirs)
    strays = np.array([np.abs(offsets).max(axis=0) for offsets in mapping.offsets]) * (1 - np.eye(3))
    if (strays / [ruler.step for ruler in mapping.rulers]).max() > _ROUNDING:
        if not mapping.overlaps:
            raise _apart()
        return _Oblique(mapping, source.nodata)
    rulers = mapping.rulers[::-1]
    places = list(map(Ruler.place, rulers, mapping.along()[::-1]))
    outside, blends = tuple(map(_is_outside, rulers, places)), list(map(_blend, rulers, places))
    if any(one.all() for one in outside):
        raise _apart()
    is_same = sides == wanted and mapping.turn == Turn() and all(blend.is_none for blend in blends)
    if is_same and not any(one.any() for one in outside):
        return None
    return _Parallel(blends, source.nodata, mapping.turn, outside)


def _apart() -> Unusable:
    return Unusable("it does not overlap the first; check that they belong together, and register them")


def _is_outside(ruler: Ruler, places: np.ndarray) -> np.ndarray:
    return (places < -0.5 - TIE) | (places >= len(ruler.centres) - 0.5 - TIE)


def _blend(ruler: Ruler, places: np.ndarray) -> Blend:
    whole = places.round()
    blend = _between(np.where(np.abs(places - whole) <= _ROUNDING, whole, places), len(ruler.centres))
    return Blend(ruler.order[blend.below], ruler.order[blend.above], blend.weight)


def _scaled(old: int, new: int) -> Blend:
    """The two cover the same extent, from edge to edge."""
    return _between((np.arange(new) + 0.5) * old / new - 0.5, old)


def _between(places: np.ndarray, count: int) -> Blend:
    places = places.clip(0, count - 1)
    below = np.floor(places)
    return Blend(below.astype(np.intp), np.ceil(places).astype(np.intp), places - below)


def _as_volume(array: np.ndarray) -> np.ndarray:
    return array[None] if array.ndim == 3 else array


def _least(array: np.ndarray) -> np.ndarray:
    least: np.ndarray = np.fmin.reduce(array, axis=tuple(range(array.ndim - 1)))
    return least
