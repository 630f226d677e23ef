"""Which part of a picture each `fit` shows, and where it goes in the result."""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal, NamedTuple

import numpy as np

from rayimg import checks


@dataclass(frozen=True)
class RandomCrop:
    """A crop drawn as by torchvision's `RandomResizedCrop`, then mirrored left to right with chance `flip`.

    `scale` bounds its share of the picture's area, and `ratio` its width over its height. With a `seed`, a
    row's crop follows from the seed, the epoch and the row's `id`. Without one, every pass draws anew.
    """

    __module__ = "rayimg"
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip: float = 0.5
    seed: int | None = None

    def __post_init__(self) -> None:
        shares = checks.numbers(
            2, float, "(least, most), above 0 and at most 1", lambda a, b: 0 < a <= b <= 1
        )
        ratios = checks.numbers(2, float, "(least, most), two positive numbers", lambda a, b: 0 < a <= b)
        checks.set_fields(
            self,
            scale=shares("RandomCrop's scale", self.scale),
            ratio=ratios("RandomCrop's ratio", self.ratio),
            flip=checks.number("RandomCrop's flip", self.flip, "a chance from 0 to 1", lambda p: 0 <= p <= 1),
            seed=None if self.seed is None else checks.whole_number("RandomCrop's seed", self.seed, 0),
        )


@dataclass(frozen=True)
class CenterCrop:
    """Shows `fraction` of each side of what `fit="crop"` shows. 0.875 is the usual 224 of 256."""

    __module__ = "rayimg"
    fraction: float = 0.875

    def __post_init__(self) -> None:
        name, wanted = "CenterCrop's fraction", "above 0 and at most 1"
        checks.set_fields(
            self, fraction=checks.number(name, self.fraction, wanted, lambda share: 0 < share <= 1)
        )


Fit = Literal["stretch", "crop", "pad", "inside"] | RandomCrop | CenterCrop
FITS = ("stretch", "crop", "pad", "inside")
_size = checks.numbers(2, int, "(height, width), two positive whole numbers, or one for both")


def checked_fit(name: str, given: object) -> object:
    if not (isinstance(given, RandomCrop | CenterCrop) or (isinstance(given, str) and given in FITS)):
        wanted = f"one of {', '.join(map(repr, FITS))}, a RandomCrop(…) or a CenterCrop(…)"
        raise checks.refuse(name, given, wanted)
    return given


def checked_size(name: str, given: object) -> object:
    is_one = isinstance(given, Integral) and not isinstance(given, bool) and int(given) > 0
    return _size(name, (given, given) if is_one else given)


@dataclass(frozen=True, init=False)
class View:
    """One of a `Loader`'s `views`: `count` crops of each picture, which reach `size` by `fit`."""

    __module__ = "rayimg"
    size: tuple[int, int]
    fit: Fit
    count: int

    def __init__(self, size: int | tuple[int, int], fit: Fit = "crop", count: int = 1) -> None:
        checks.set_fields(
            self,
            size=checked_size("View's size", size),
            fit=checked_fit("View's fit", fit),
            count=checks.whole_number("View's count", count),
        )


class Box(NamedTuple):
    """A part of a picture, by the edges of its pixels, which need not be whole."""

    top: float
    left: float
    height: float
    width: float


class Placement(NamedTuple):
    box: Box  # the part of the source that is shown
    size: tuple[int, int]  # what it is resized to
    canvas: tuple[int, int]  # the result, which is larger only when padding
    flip: bool = False  # mirrored left to right

    @property
    def scale(self) -> tuple[float, float]:
        """Source pixels to one pixel of the result, down and across."""
        return self.box.height / self.size[0], self.box.width / self.size[1]

    @property
    def margin(self) -> tuple[int, int]:
        return (self.canvas[0] - self.size[0]) // 2, (self.canvas[1] - self.size[1]) // 2


def place(height: int, width: int, size: tuple[int, int], fit: str | CenterCrop) -> Placement:
    whole = Box(0, 0, height, width)
    if fit == "stretch":
        return Placement(whole, size, size)
    if fit == "crop" or isinstance(fit, CenterCrop):
        step = min(height / size[0], width / size[1]) * (fit.fraction if isinstance(fit, CenterCrop) else 1)
        rows, columns = min(height, step * size[0]), min(width, step * size[1])
        return Placement(Box((height - rows) / 2, (width - columns) / 2, rows, columns), size, size)
    zoom = min(size[0] / height, size[1] / width)
    if fit == "inside":
        zoom = min(zoom, 1)
    inner = max(1, round(height * zoom)), max(1, round(width * zoom))
    return Placement(whole, inner, size if fit == "pad" else inner)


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
