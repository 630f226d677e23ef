"""The values that `fit` and `tiles` take: which part of a picture a row shows."""

import math
from dataclasses import dataclass
from typing import Literal

from rayimg import checks


def _set(instance: object, **values: object) -> None:
    for name, value in values.items():
        object.__setattr__(instance, name, value)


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
        _set(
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
        _set(self, fraction=checks.number(name, self.fraction, wanted, lambda share: 0 < share <= 1))


@dataclass(frozen=True)
class Tiles:
    """A row for each tile of each 2-D picture. `size` and `stride` are (height, width), in the tile's pixels.

    `mpp` is the tiles' scale in microns a pixel. `tissue` is the least share of a tile that must not be
    blank glass. `edge="pad"` keeps the partial tiles at the right and bottom.
    """

    __module__ = "rayimg"
    size: tuple[int, int] = (256, 256)
    stride: tuple[int, int] | None = None
    mpp: float | None = None
    tissue: float = 0.0
    edge: Literal["drop", "pad"] = "drop"

    def __post_init__(self) -> None:
        if self.stride is not None:
            _set(self, stride=checks.height_and_width("Tiles' stride", self.stride))
        if self.mpp is not None:
            wanted = "a positive number of microns"
            _set(self, mpp=checks.number("Tiles' mpp", self.mpp, wanted, lambda mpp: 0 < mpp < math.inf))
        _set(
            self,
            size=checks.height_and_width("Tiles' size", self.size),
            tissue=checks.number("Tiles' tissue", self.tissue, "a share from 0 to 1", lambda p: 0 <= p <= 1),
            edge=checks.one_of("drop", "pad")("Tiles' edge", self.edge),
        )


Fit = Literal["stretch", "crop", "pad", "inside"] | RandomCrop | CenterCrop
