"""A label volume that regions are painted into, for SEG and RTSTRUCT alike."""

from collections.abc import Sequence

import numpy as np


def label_type(names: Sequence[str]) -> np.dtype:
    return np.min_scalar_type(max(len(names) - 1, 0))


class Numbering:
    """Maps the numbers that a file gives its regions to those of the mask. 0 leaves a region out."""

    def __init__(self, own_names: Sequence[str], wanted: Sequence[str] = ()) -> None:
        self.own_names = own_names
        if wanted:
            places = {folded(name): number for number, name in enumerate(wanted, 1)}
            self.names, numbers = ("", *wanted), [places.get(folded(name), 0) for name in own_names]
        else:
            self.names, numbers = tuple(own_names), list(range(len(own_names)))
        self.numbers = np.array(numbers, label_type(self.names))

    def describe(self, number: int) -> str:
        return f"{number} ({self.own_names[number]!r})"


def folded(name: str) -> str:
    return name.strip().casefold()


class Labels:
    """Where regions overlap, the one with fewer voxels wins, so that a body outline erases no tumour."""

    def __init__(self, shape: tuple[int, ...], numbering: Numbering) -> None:
        self.voxels = np.zeros((*shape, 1), numbering.numbers.dtype)
        self.numbering = numbering
        # For each overlap: a view of the voxels, a bit for each that is claimed again, and the new claims.
        self._claims: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def paint(self, part: np.ndarray, numbers: np.ndarray) -> None:
        """`part` is a view of the voxels, and `numbers` is 0 wherever it is to stay as it is."""
        clash = (np.minimum(part, numbers) > 0) & (part != numbers)
        if clash.any():
            self._claims.append((part, np.packbits(clash), np.minimum(part, numbers)[clash]))
        np.maximum(part, numbers, out=part)

    def settled(self) -> np.ndarray:
        """Give each overlap to its smallest region, or of equals to the higher number."""
        if self._claims:
            count = len(self.numbering.names)
            parts = [*self.voxels, *(numbers for _, _, numbers in self._claims)]
            sizes = np.sum([np.bincount(part[part > 0], minlength=count) for part in parts], axis=0)
            ranks = np.lexsort((-np.arange(count), sizes)).argsort()
            while self._claims:
                part, bits, numbers = self._claims.pop()
                clash = np.unpackbits(bits, count=part.size).view(bool).reshape(part.shape)
                held = part[clash]
                part[clash] = np.where(ranks[numbers] < ranks[held], numbers, held)
        return self.voxels
