"""The Loader's `normalize`: a pair for 8-bit pictures on the scale of 1, or `Normalize` for any pixels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from rayimg import checks
from rayimg.errors import Error
from rayimg.table.arrays import Layout
from rayimg.training.statistics import Statistics, measure

Line = tuple[np.ndarray, np.ndarray]  # a float32 scale and offset for each channel
Pair = tuple[Sequence[float], Sequence[float]]  # the mean and std of each channel
_LEAST_STD_OF_255 = 10


@dataclass(frozen=True)
class Normalize:
    """As a `Loader`'s `normalize`, this gives float32 `(value - mean) / std`, in the pixels' own units.

    >>> ct = rayimg.Normalize(mean=80, std=140, clip=(-200, 300))
    >>> mr = rayimg.Normalize(nonzero=True)  # each scan by its own statistics, and the background stays 0
    >>> next(iter(rayimg.Loader("imagesTr", 1, normalize=ct)))["image"].dtype
    dtype('float32')

    It is applied last, so `transform` and `augment` see the pixels' own units. A flat channel gives zeros,
    and NaN stays NaN.

    Args:
        mean, std: One number, or one for each channel. With neither, they are those of the whole image before
            it is resized, cut or padded, so all of its patches are scaled alike. For that, a `transform` is
            called once more, and a slide of over 16 megapixels is judged by a smaller level.
        clip: (low, high), or such a pair for each channel. Clipping comes first.
        nonzero: Leave zeros out of the statistics, and keep them zero.
    """

    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    clip: Sequence[float] | Sequence[Sequence[float]] | None = None
    nonzero: bool = False

    def __post_init__(self) -> None:
        if (self.mean is None) != (self.std is None):
            raise Error(
                "Normalize takes both `mean` and `std`, or neither for each picture's own. "
                "To leave one out, give mean=0 or std=1."
            )
        mean, std, clip = _numbers("mean", self.mean), _numbers("std", self.std), _limits(self.clip)
        if std and min(std) <= 0:
            raise checks.refuse("Normalize's std", self.std, "above 0")
        if len({len(one) for one in (mean, std, clip) if one} - {1}) > 1:
            raise Error("Normalize's `mean`, `std` and `clip` are for different numbers of channels.")
        checks.set_fields(self, mean=mean, std=std, clip=clip, nonzero=checks.flag("nonzero", self.nonzero))


def _floats(given: object) -> np.ndarray:
    try:
        return np.array(given, float)
    except (TypeError, ValueError):
        return np.empty(0)


def _numbers(name: str, given: object) -> tuple[float, ...] | None:
    if given is None:
        return None
    if not (values := np.atleast_1d(_floats(given))).size or values.ndim > 1 or not np.isfinite(values).all():
        raise checks.refuse(f"Normalize's {name}", given, "a number, or one for each channel")
    return tuple(values.tolist())


def _limits(given: object) -> tuple[tuple[float, ...], ...] | None:
    if given is None:
        return None
    if (pairs := np.atleast_2d(_floats(given))).shape[1:] != (2,) or not (pairs[:, 0] < pairs[:, 1]).all():
        raise checks.refuse("Normalize's clip", given, "(low, high), or such a pair for each channel")
    return tuple(map(tuple, pairs.tolist()))


class Scaling(ABC):
    """Turns a picture into float32. Its methods raise an `Error` for a picture that it was not made for."""

    is_always_a_line = False
    needs_statistics = False

    @abstractmethod
    def line(self, layout: Layout) -> Line | None:
        """Give what the decoder and the resizer can apply on their way, if that is all there is to do."""

    def measure(self, picture: np.ndarray) -> Statistics:
        raise NotImplementedError

    def apply(self, image: np.ndarray, out: np.ndarray, statistics: Statistics | None) -> None:
        """Fill `out`, for pixels that have no `line`."""
        raise NotImplementedError


def scaling_of(normalize: Any, channels: int | None) -> Scaling:
    """`channels` are those that `mode` gives, if that is the last word on them."""
    scaling = _InOwnUnits(normalize) if isinstance(normalize, Normalize) else _OnScaleOfOne(normalize)
    if channels and scaling.channels not in (None, channels):
        raise Error(
            f"`normalize` has {scaling.channels} values, but `mode` gives {channels} channels. "
            "Give one for each."
        )
    return scaling


def _check_channels(wanted: int | None, found: int) -> None:
    if wanted not in (None, found):
        raise Error(
            f"`normalize` has {wanted} values, but a picture has {found} channels. "
            "Give a mean and a std for each channel, and a `mode` if the pictures differ."
        )


class _OnScaleOfOne(Scaling):
    is_always_a_line = True

    def __init__(self, pair: object) -> None:
        values = _floats(pair)
        if (
            values.ndim != 2
            or len(values) != 2
            or not (values.size and np.isfinite(values).all() and values[1].all())
        ):
            wanted = (
                "a rayimg.Normalize, or (mean, std), each with a number for every channel, and no std of 0"
            )
            raise checks.refuse("normalize", pair, wanted)
        mean, std = values
        if np.abs(mean).max() > 1 or np.abs(std).max() >= _LEAST_STD_OF_255:
            raise Error(
                "normalize=(mean, std) divides the pixels by 255 first, and these numbers are for 0..255. "
                "Pass normalize=rayimg.Normalize(mean, std), or divide them by 255."
            )
        self.channels: int | None = len(mean)
        self._line = (1 / (255 * std)).astype(np.float32), (-mean / std).astype(np.float32)

    def line(self, layout: Layout) -> Line:
        if layout[1].char != "B":
            raise Error(
                f"`normalize` needs uint8 pixels, not {layout[1]}, if it is a pair. "
                "Pass normalize=rayimg.Normalize(), which takes any type."
            )
        _check_channels(self.channels, layout[0][-1])
        return self._line


class _InOwnUnits(Scaling):
    def __init__(self, given: Normalize) -> None:
        self._given, self.needs_statistics = given, given.mean is None
        counts = [len(np.array(one)) for one in (given.mean, given.std, given.clip) if one is not None]
        self.channels = max(counts) if max(counts, default=1) > 1 else None

    def line(self, layout: Layout) -> Line | None:
        given, channels = self._given, layout[0][-1]
        _check_channels(self.channels, channels)
        is_line = layout[1].char == "B" and not (self.needs_statistics or given.clip or given.nonzero)
        return _line(given, channels) if is_line else None

    def _clips(self, picture: np.ndarray) -> list[Any]:
        channels, clip = picture.shape[-1], self._given.clip
        _check_channels(self.channels, channels)
        if picture.dtype.kind == "c":
            raise Error("`normalize` takes no complex pixels. Make them real in `transform`.")
        return np.broadcast_to(clip, (channels, 2)).tolist() if clip else [None] * channels

    def measure(self, picture: np.ndarray) -> Statistics:
        clips = enumerate(self._clips(picture))
        return [measure(picture[..., channel], clip, self._given.nonzero) for channel, clip in clips]

    def apply(self, image: np.ndarray, out: np.ndarray, statistics: Statistics | None) -> None:
        clips = self._clips(image)
        if statistics is None:
            statistics = list(zip(*_constants(self._given, len(clips)).tolist(), strict=True))
        elif len(statistics) != len(clips):
            raise Error(
                f"Normalize measured {len(statistics)} channels of a picture, which then had {len(clips)}. "
                "Choose channels in `transform` and not in `augment`, or give it a mean and a std."
            )
        exact = np.result_type(image.dtype, np.float32)
        for channel, (clip, (mean, std)) in enumerate(zip(clips, statistics, strict=True)):
            stored, room = image[..., channel], out[..., channel]
            values = np.clip(stored, *clip, dtype=exact) if clip else stored
            np.subtract(values, mean, out=room, dtype=exact, casting="same_kind")
            room *= 1 / std if std else 0
            if self._given.nonzero:
                np.copyto(room, 0, where=(stored == 0) | (values == 0) if clip else stored == 0)


def _constants(given: Normalize, channels: int) -> np.ndarray:
    return np.array([np.broadcast_to(np.array(one), channels) for one in (given.mean, given.std)])


@lru_cache(64)
def _line(given: Normalize, channels: int) -> Line:
    mean, std = _constants(given, channels)
    return (1 / std).astype(np.float32), (-mean / std).astype(np.float32)
