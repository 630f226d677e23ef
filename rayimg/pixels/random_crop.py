"""Drawing many random crops at once, each from its own key, so that threads and nodes make no difference."""

import numpy as np

from rayimg.crops import RandomCrop

_TRIES = 10  # as in torchvision, before the crop falls back to the middle
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_STEPS = np.arange(1, 2 * _TRIES + 4, dtype=np.uint64) * _GOLDEN


def draw_crops(
    crop: RandomCrop, seed: np.uint64, keys: np.ndarray, heights: np.ndarray, widths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each key, a row of top, left, height and width in whole pixels, and whether it is flipped."""
    streams = _mix(seed + _mix(keys.astype(np.uint64) * _GOLDEN))
    uniform = (_mix(streams[:, None] + _STEPS) >> np.uint64(11)) * 2.0**-53
    (least, most), (narrowest, widest) = crop.scale, crop.ratio
    areas = (heights * widths)[:, None] * (least + (most - least) * uniform[:, :_TRIES])
    ratios = narrowest * (widest / narrowest) ** uniform[:, _TRIES : 2 * _TRIES]
    tried = np.rint(np.sqrt([areas / ratios, areas * ratios]))  # heights, then widths
    whole = np.array([heights, widths], float)
    fits: np.ndarray = np.asarray(((tried > 0) & (tried <= whole[..., None])).all(axis=0))
    sides = tried[:, np.arange(len(keys)), fits.argmax(axis=1)]
    corners = np.floor((whole - sides + 1) * uniform[:, -3:-1].T)
    if (failed := ~fits.any(axis=1)).any():
        middle = np.clip(np.rint([widths / narrowest, heights * widest]), 1, whole)
        sides, corners = np.where(failed, middle, sides), np.where(failed, (whole - middle) // 2, corners)
    return np.concatenate([corners, sides]).T, uniform[:, -1] < crop.flip


def _mix(state: np.ndarray) -> np.ndarray:
    """SplitMix64's output function. NumPy's generators cannot be seeded for many rows at once."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
