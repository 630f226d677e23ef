"""A label volume that regions are painted into, for SEG and RTSTRUCT alike."""

from collections.abc import Sequence

import numpy as np


def label_type(names: Sequence[str]) -> np.dtype:
    return np.min_scalar_type(max(len(names) - 1, 0))


class Labels:
    """Where regions overlap the higher number wins, and the first such pair is noted."""

    def __init__(self, shape: tuple[int, ...], names: Sequence[str]) -> None:
        self.voxels = np.zeros((*shape, 1), label_type(names))
        self.names = names
        self.warnings: list[str] = []
        self._overlapped = False

    def paint(self, part: np.ndarray, numbers: np.ndarray) -> None:
        """`part` is a view of the voxels, and `numbers` is 0 wherever it is to stay as it is."""
        if not self._overlapped and (clash := (np.minimum(part, numbers) > 0) & (part != numbers)).any():
            self._overlapped, first = True, clash.argmax()
            pair = " and ".join(map(self.describe, sorted([part.flat[first], numbers.flat[first]])))
            self.warnings.append(f"regions of its mask overlap, such as {pair}; there the higher number wins")
        np.maximum(part, numbers, out=part)

    def describe(self, number: int) -> str:
        return f"{number} ({self.names[number]!r})"
