"""Which part of a picture each `fit` shows, and where it goes in the result."""

from collections.abc import Sized
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, NamedTuple

import numpy as np

from rayimg import checks


@dataclass(frozen=True)
class RandomCrop:
    """As `fit`, this draws a crop like torchvision's `RandomResizedCrop`, and may mirror it.

    >>> table = rayimg.read("photos", size=64, fit=rayimg.RandomCrop(scale=(0.5, 1), seed=0))
    >>> table.column_names[-2:]
    ['region', 'flipped']

    Args:
        scale: The least and the greatest share of the image's area.
        ratio: The least and the greatest width over height.
        flip: The chance of mirroring left to right.
        seed: With one, a row's crop follows from the seed, the epoch and the row's `id`, on any number of
            threads or nodes. Without one, every pass draws anew.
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
    """As `fit`, this shows `fraction` of each side of what `fit="crop"` shows.

    The default is the usual 224 of 256. The column `region` says which part of the image that was.

    >>> validation = rayimg.Loader("photos", size=224, fit=rayimg.CenterCrop(0.875), mode="RGB")
    """

    __module__ = "rayimg"
    fraction: float = 0.875

    def __post_init__(self) -> None:
        name, wanted = "CenterCrop's fraction", "above 0 and at most 1"
        checks.set_fields(
            self, fraction=checks.number(name, self.fraction, wanted, lambda share: 0 < share <= 1)
        )


@dataclass(frozen=True)
class RandomPatch:
    """As `fit`, this cuts `size` out of an image or volume, with no resizing and no flip.

    A smaller image is padded. With two numbers as `size`, it cuts the same part of each slice of a volume.

    >>> patches = rayimg.RandomPatch(foreground=1 / 3, count=4)
    >>> loader = rayimg.Loader("imagesTr", 2, masks="labelsTr", size=(16, 16, 16), fit=patches)
    >>> next(iter(loader))["image"].shape
    (2, 1, 16, 16, 16)

    Args:
        foreground: The chance that a patch is centred, as nearly as it fits, on a random voxel of a random
            class of the mask. 0 is no class. Other patches lie anywhere.
        count: The rows that come from each decode. `batch_size`, `epoch_rows` and `len` count patches.
        seed: As for `RandomCrop`.
    """

    __module__ = "rayimg"
    foreground: float = 0.0
    count: int = 1
    seed: int | None = None

    def __post_init__(self) -> None:
        name, wanted = "RandomPatch's foreground", "a chance from 0 to 1"
        checks.set_fields(
            self,
            foreground=checks.number(name, self.foreground, wanted, lambda p: 0 <= p <= 1),
            count=checks.whole_number("RandomPatch's count", self.count),
            seed=None if self.seed is None else checks.whole_number("RandomPatch's seed", self.seed, 0),
        )


RandomFit = RandomCrop | RandomPatch
Fit = Literal["stretch", "crop", "pad", "inside"] | RandomCrop | CenterCrop | RandomPatch
FITS = ("stretch", "crop", "pad", "inside")
_size = checks.numbers(2, int, "(height, width), two positive whole numbers, or one for both")


def checked_fit(name: str, given: object) -> object:
    if not (isinstance(given, RandomFit | CenterCrop) or (isinstance(given, str) and given in FITS)):
        wanted = f"one of {', '.join(map(repr, FITS))}, a RandomCrop(…), a CenterCrop(…) or a RandomPatch(…)"
        raise checks.refuse(name, given, wanted)
    return given


def checked_size(name: str, given: object) -> object:
    is_one = isinstance(given, Integral) and not isinstance(given, bool) and int(given) > 0
    return _size(name, (given, given) if is_one else given)


def checked_sides(name: str, given: object) -> object:
    """Check a size that may also be a volume's."""
    if isinstance(given, Sized) and not isinstance(given, Integral) and len(given) > 2:
        return checks.numbers(3, int, "(height, width) or (depth, height, width), in whole numbers")(
            name, given
        )
    return checked_size(name, given)


@dataclass(frozen=True, init=False)
class View:
    """One of a `Loader`'s `views` gives `count` crops of each image, which reach `size` by `fit`.

    All views are cut from one decode, and every crop is drawn on its own.

    >>> views = {"local": rayimg.View(96, rayimg.RandomCrop(scale=(0.05, 0.4)), count=8)}
    >>> next(iter(rayimg.Loader("photos", 16, views=views, mode="RGB")))["local"].shape
    (8, 16, 3, 96, 96)
    """

    __module__ = "rayimg"
    size: tuple[int, int]
    fit: Fit
    count: int

    def __init__(self, size: int | tuple[int, int], fit: Fit = "crop", count: int = 1) -> None:
        if isinstance(fit, RandomPatch):
            raise checks.refuse("View's fit", fit, "one that resizes; RandomPatch has a `count` of its own")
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


class Slab(NamedTuple):
    """What a placement does along a volume's depth."""

    front: float
    depth: float  # of the part that is shown
    size: int
    canvas: int

    @property
    def margin(self) -> int:
        return (self.canvas - self.size) // 2


class Placement(NamedTuple):
    box: Box  # the part of the source that is shown
    size: tuple[int, int]  # what it is resized to
    canvas: tuple[int, int]  # the result, which is larger only when padding
    flip: bool = False  # mirrored left to right
    slab: Slab | None = None  # None where each slice is placed by itself

    def shape_of(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Give the shape that pixels of this shape get."""
        sides = (self.slab.canvas, *self.canvas) if self.slab else self.canvas
        return (*shape[: -1 - len(sides)], *sides, shape[-1])

    @property
    def scale(self) -> tuple[float, float]:
        """Source pixels to one pixel of the result, down and across."""
        return self.box.height / self.size[0], self.box.width / self.size[1]

    @property
    def margin(self) -> tuple[int, int]:
        return (self.canvas[0] - self.size[0]) // 2, (self.canvas[1] - self.size[1]) // 2


def place(height: int, width: int, size: tuple[int, ...], fit: str | CenterCrop, depth: int = 1) -> Placement:
    """`depth` counts only if `size` has three numbers."""
    sides = (depth, height, width)[-len(size) :]
    pairs, shown, inner = list(zip(sides, size, strict=True)), list(map(float, sides)), size
    if fit == "crop" or isinstance(fit, CenterCrop):
        step = min(side / new for side, new in pairs) * (fit.fraction if isinstance(fit, CenterCrop) else 1)
        shown = [min(side, step * new) for side, new in pairs]
    elif fit != "stretch":
        zoom = min(new / side for side, new in pairs)
        inner = tuple(max(1, round(side * (min(zoom, 1) if fit == "inside" else zoom))) for side in sides)
    canvas = size if fit == "pad" else inner
    box = Box((height - shown[-2]) / 2, (width - shown[-1]) / 2, *shown[-2:])
    slab = Slab((depth - shown[0]) / 2, shown[0], inner[0], canvas[0]) if len(size) == 3 else None
    return Placement(box, (inner[-2], inner[-1]), (canvas[-2], canvas[-1]), False, slab)


_TRIES = 10  # as in torchvision, before the crop falls back to the middle
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def uniforms(seed: np.uint64, keys: np.ndarray, count: int) -> np.ndarray:
    """Draw `count` numbers from 0 to 1 for each key."""
    streams = _mix(seed + _mix(keys.astype(np.uint64) * _GOLDEN))
    steps = np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN
    return (_mix(streams[:, None] + steps) >> np.uint64(11)) * 2.0**-53


def draw_crops(
    crop: RandomCrop, seed: np.uint64, keys: np.ndarray, heights: np.ndarray, widths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each key, a row of top, left, height and width in whole pixels, and whether it is flipped."""
    uniform = uniforms(seed, keys, 2 * _TRIES + 3)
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
