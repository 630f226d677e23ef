"""Blending one picture's scores from its tiles, and taking them back to the grid of its file."""

from functools import lru_cache, reduce
from math import prod

import numpy as np

from rayimg.core.plan import Share
from rayimg.core.samples import Sample
from rayimg.errors import Unusable, check_size
from rayimg.features.tiles.patches import Patch
from rayimg.features.volumes.interpolate import Blend, interpolate
from rayimg.features.volumes.plan import plan_volume
from rayimg.options import Options
from rayimg.pixels.crop import Placement
from rayimg.pixels.patches import overlap

_SIGMA = 1 / 8  # of a tile's side, as in nnU-Net and MONAI
_SLAB_VOXELS = 1 << 18  # of the source, whose scores are made at a time


class Canvas:
    """Holds (K, …) scores on the grid that the picture has after `orient` and `resample`."""

    def __init__(self, first: Sample, classes: int, options: Options, keeps_scores: bool) -> None:
        picture, self._is_tiled, self._keeps_scores = first.image, bool(options.tiles), keeps_scores
        self.source = picture.source.header if isinstance(picture, Patch) else picture.file_header
        self._volume = plan_volume(self.source, options.orient, options.resample)
        self._sides = sides = self._volume.shape[:-1]
        best = np.min_scalar_type(classes - 1)
        self._layout = (classes, np.dtype(np.float32)) if keeps_scores else (1, best)
        result_bytes = prod(self.source.shape[:-1]) * self._layout[0] * self._layout[1].itemsize
        check_size(max(4 * classes * prod(sides), result_bytes), options.max_image_bytes, "its prediction")
        self._scores = np.zeros((classes, *sides), np.float32)
        self._weights = np.zeros(sides if self._is_tiled else 0, np.float32)

    def add(self, sample: Sample, scores: np.ndarray) -> None:
        picture, placement = sample.image, sample.plan.placement
        if len(scores) != len(self._scores):
            raise Unusable(f"`predict` gave it {len(self._scores)} classes and then {len(scores)}")
        if placement:
            scores = _unplaced(scores, placement)
        if not self._is_tiled:
            self._scores[...] = scores.reshape(self._scores.shape)
            return
        if isinstance(picture, Patch):
            corner = picture.corner
        else:  # with `mpp`, a tile has another scale than its picture
            assert picture.window
            top, left, height, width = picture.window
            corner = [round(top), round(left)]
            scores = _resized(scores, (round(top + height) - corner[0], round(left + width) - corner[1]))
        size = scores.shape[-len(corner) :]
        here, inside = overlap(self._sides[-len(corner) :], corner, size)
        weights, weighted = _gaussian(size)[inside], None
        self._weights[here] += weights
        for total, own in zip(self._scores, scores, strict=True):
            weighted = np.multiply(own[inside], weights, out=weighted)
            total[here] += weighted

    def on_source(self, share: Share) -> np.ndarray:
        """Give the classes or the scores, channels last, on the file's own grid. The canvas is used up."""
        scores, volume = self._scores, self._volume
        if self._is_tiled and not self._weights.all():
            raise Unusable(
                "its tiles leave part of it unseen; stitch all of them, with no `exclude` or filter"
            )
        if self._is_tiled and (self._keeps_scores or volume.resampled):  # else the best class is the same
            share(lambda total: np.divide(total, self._weights, out=total), list(scores))
        result = np.empty((*self.source.shape[:-1], self._layout[0]), self._layout[1])
        out = volume.turn.view(result) if volume.changes else result
        if result.ndim == 3:  # its rows serve as slices
            scores, out = scores[:, :, None], out[:, None]
        blends = volume.blends_back() if volume.resampled else None
        step = max(1, _SLAB_VOXELS // prod(out.shape[-3:-1]))

        def fill(start: int) -> None:
            slices = slice(start, start + step)
            target = out[..., slices, :, :, :]
            if blends:
                z, y, x = blends
                part = [Blend(z.below[slices], z.above[slices], z.weight[slices]), y, x]
                planes = np.empty((len(scores), *target.shape[:-1]), np.float32)
                for total, plane in zip(scores, planes, strict=True):
                    interpolate(total[..., None], plane[..., None], part, None)
            else:
                planes = scores[..., slices, :, :]
            target[...] = (
                np.moveaxis(planes, 0, -1) if self._keeps_scores else _best(planes, out.dtype)[..., None]
            )

        share(fill, range(0, out.shape[-4], step))
        return result


def _best(planes: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Give `argmax` of the first axis, which NumPy would copy to the end first."""
    highest, best = planes[0].copy(), np.zeros(planes.shape[1:], dtype)
    for number, plane in enumerate(planes[1:], 1):
        np.maximum(best, (plane > highest) * dtype.type(number), out=best)
        np.maximum(highest, plane, out=highest)
    if np.isnan(highest).any():
        raise Unusable("`predict` gave it scores that are NaN, so it has no best class")
    return best


@lru_cache(4)
def _gaussian(size: tuple[int, ...]) -> np.ndarray:
    """A model sees most around a tile's centre, so its scores count most there."""
    offsets = [(np.arange(side) - (side - 1) / 2) / (side * _SIGMA) for side in size]
    return reduce(np.multiply.outer, [np.exp(-(one**2) / 2) for one in offsets]).astype(np.float32)


def _unplaced(scores: np.ndarray, placement: Placement) -> np.ndarray:
    """Undo `size`, which showed all of the picture: drop the padding, and resize."""
    (top, left), (rows, columns) = placement.margin, placement.size
    scores, sides = scores[..., top : top + rows, left : left + columns], placement.box[2:]
    if slab := placement.slab:
        return _resized(scores[..., slab.margin : slab.margin + slab.size, :, :], (slab.depth, *sides))
    return _resized(scores, sides)


def _resized(scores: np.ndarray, sides: tuple[float, ...]) -> np.ndarray:
    """Resize the last axes linearly. Anti-aliasing would blur thin classes away."""
    shape = (*scores.shape[: -len(sides)], *map(round, sides))
    if shape == scores.shape:
        return scores
    out, blends = np.empty(shape, np.float32), []
    for old, new in zip(scores.shape[-3:], shape[-3:], strict=True):
        blends.append(Blend.at(((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)))
    interpolate(scores[..., None], out[..., None], blends, None)
    return out
