"""Give class names their numbers. A number, once given, never changes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rayimg.errors import Error
from rayimg.hdf5.encode import cast

LABEL_DTYPE = np.dtype(np.int32)  # R has no wider integer
_LONGEST_GAP = 1_000_000  # /classes needs an empty name for each number that is skipped


class Classes:
    """The names in /classes, where "" stands for a number that has no name."""

    def __init__(self, path: str, names: list[str], labels: np.ndarray) -> None:
        self._path = path
        self.names = names
        self.numbers = {name: number for number, name in enumerate(names) if name}
        self._unnamed: set[int] = set()  # numbers that patches have but no name does
        self.note(labels)

    def note(self, labels: np.ndarray) -> None:
        """Keep new names off these numbers, or old patches would join the new class."""
        used = (int(number) for number in np.unique(labels[np.isfinite(labels) & (labels >= 0)]))
        self._unnamed.update(number for number in used if not self._name_of(number))

    def adopt(self, numbering: Mapping[str, int]) -> None:
        """Take a table's own numbers, if they all fit with those already given."""
        new = {name: number for name, number in numbering.items() if self.numbers.get(name) != number}
        limit = len(self.names) + len(new) + _LONGEST_GAP
        if len(set(new.values())) < len(new) or any(
            name in self.numbers
            or not 0 <= number < limit
            or self._name_of(number)
            or number in self._unnamed
            for name, number in new.items()
        ):
            return
        for name, number in new.items():
            self._give(name, number)

    def add(self, names: Iterable[str]) -> None:
        """Number the new names, in this order, after every number in use."""
        new = [name for name in names if name not in self.numbers]
        first = max(len(self.names), max(self._unnamed, default=-1) + 1) if new else 0
        if first > len(self.names) + _LONGEST_GAP:
            raise Error(
                f"{self._path} has integer labels up to {first - 1:,}, too high for names to follow. "
                "Pass integers."
            )
        for number, name in enumerate(new, first):
            self._give(name, number)

    def encode(self, labels: Any, count: int) -> np.ndarray:
        """Number the labels of `count` patches. They are names or integers: one each, or one for all."""
        if isinstance(labels, str | bytes) or (not isinstance(labels, Sequence) and np.ndim(labels) == 0):
            labels = [np.asarray(labels, object).item()] * count
        # As objects, or NumPy would turn the integers in a mixed list into text.
        values = np.array(labels, object) if isinstance(labels, Sequence) else np.asarray(labels)
        if values.shape not in ((count,), (count, 1)):
            raise Error(f"{self._path}: {count:,} patches need as many labels, not shape {values.shape}.")
        values = values.ravel()
        if values.dtype.kind in "biuf":
            return self._integers(values)
        items = [
            item.decode(errors="surrogateescape") if isinstance(item, bytes) else item
            for item in values.tolist()
        ]
        items = [-1 if item is None or item == "" else item for item in items]
        is_name = np.array([isinstance(item, str) for item in items], bool)
        names = [item for item in items if isinstance(item, str)]
        result = np.empty(count, LABEL_DTYPE)
        numbers = [item for item in items if not isinstance(item, str)]
        are_scalars = not any(isinstance(item, Sequence) or np.ndim(item) for item in numbers)
        result[~is_name] = self._integers(np.array(numbers) if are_scalars else values[~is_name])
        self.add(sorted(set(names)))
        result[is_name] = [self.numbers[name] for name in names]
        return result

    def _integers(self, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind not in "biuf":
            raise Error(f"{self._path}: labels must be names, 32-bit integers or None, not {values[0]!r}.")
        labels = cast(values, LABEL_DTYPE, f"{self._path}: a label")
        self.note(labels)
        return labels

    def _name_of(self, number: int) -> str:
        return self.names[number] if number < len(self.names) else ""

    def _give(self, name: str, number: int) -> None:
        if "\0" in name or name.encode(errors="replace").decode() != name:
            raise Error(f"{self._path}: the class name {name!r} cannot be stored as UTF-8 text. Rename it.")
        self.names.extend([""] * (number + 1 - len(self.names)))
        self.names[number], self.numbers[name] = name, number
