"""A chunk of files and the places of their pixels, laid out as in targets.h."""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rayimg._native.library import address, pointers

FILTERS = {"nearest": 0, "bilinear": 1, "bicubic": 2}  # as resize.h numbers them

# Describes a picture as its file stores it: height, width, channels, start, and the steps to make it upright.
stored_picture = struct.Struct("4n3?0n").pack
NO_PICTURE = stored_picture(0, 0, 0, 0, False, False, False)

_WORTH_JOINING = 4096  # bytes of a mean file, whose copying takes less time than finding its address

_target = struct.Struct("5d6n2Pi2?0n").pack
_chunk = struct.Struct("2n6P").pack


def target(
    box: tuple[float, float, float, float],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    interpolation: str = "nearest",
    flip: bool = False,
    alpha: bool = False,
    most_reduced: float = 1,
    normalize: tuple[int, int] = (0, 0),
) -> bytes:
    """Describe one result of (H, W, C). `normalize` has the addresses of its scale and offset."""
    return _target(*box, most_reduced, *shape, *strides, *normalize, FILTERS[interpolation], flip, alpha)


class Targets(NamedTuple):
    """The results of a chunk of files: the same number for each file, in the files' order.

    Whoever makes this vouches that each address has room for its result, until decoding returns.
    """

    described: Sequence[bytes]  # each by `target`
    addresses: Sequence[int] | np.ndarray

    def fill(
        self, decode: Callable[..., None], files: Sequence[bytes], stored: Sequence[bytes], *more: object
    ) -> np.ndarray:
        """Have one of the library's decoders fill the results, and say for each file whether it did."""
        count = len(files)
        each = len(self.described) // count
        if not (each and each * count == len(self.described) == len(self.addresses) and count == len(stored)):
            raise ValueError("the targets do not fit the files")
        done, sizes = np.zeros(count, bool), np.fromiter(map(len, files), np.intp, count)
        if (ends := sizes.cumsum())[-1] < _WORTH_JOINING * count:
            joined = bytearray().join(files)
            starts = ends - sizes + address(joined)
        else:
            starts = np.frombuffer(pointers(files), np.intp)
        addresses = np.array(self.addresses, np.uintp)
        parts = starts, sizes, bytearray().join(stored), bytearray().join(self.described), addresses, done
        decode(_chunk(count, each, *map(address, parts)), *more)
        return done
