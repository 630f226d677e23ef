"""Tell what a row's values mean, by `photometric` and `nodata` or else by its channels."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rayimg.errors import Error, redact
from rayimg.results.cells import texts, values

MEANING_COLUMNS = ("photometric", "nodata")
_CHANNELS = {"gray": 1, "inverted": 1, "indexed": 1, "rgb": 3}


class Meaning(NamedTuple):
    kind: str  # gray, inverted, rgb, indexed or bands
    has_alpha: bool = False
    nodata: float | None = None

    @property
    def is_inverted(self) -> bool:
        return self.kind == "inverted"

    @property
    def photometric(self) -> str:
        return self.kind + "+alpha" * self.has_alpha


_USUAL: dict[tuple[str | None, int], Meaning] = {(kind, n): Meaning(kind) for kind, n in _CHANNELS.items()}


class Meanings:
    def __init__(self, batch: pa.RecordBatch) -> None:
        self._named, self._batch = texts(batch, "photometric"), batch
        self._nodata = [
            value if isinstance(value, int | float) and value == value else None
            for value in values(batch, "nodata")
        ]

    def of(self, row: int, array: np.ndarray) -> Meaning:
        """Tell what a row's `array` means. It may have other channels than the column names."""
        usual = _USUAL.get((self._named[row], array.shape[-1]))
        if usual and self._nodata[row] is None:
            return usual
        kind, plus, _ = (self._named[row] or "").partition("+alpha")
        channels, nodata = array.shape[-1], self._nodata[row]
        if _CHANNELS.get(kind) == channels - bool(plus) or (kind == "bands" and channels > 1):
            return Meaning(kind, bool(plus), nodata)
        if channels > _CHANNELS.get(kind, channels) and [channels] == values(
            self._batch.slice(row, 1), "channels"
        ):
            return Meaning("bands", bool(plus), nodata)
        return guessed(array)._replace(nodata=nodata)


def guessed(array: np.ndarray) -> Meaning:
    channels = array.shape[-1]
    has_alpha = channels in (2, 4) and array.dtype.kind == "u" and array.shape[:-3] in ((), (1,))
    return Meaning({1: "gray", 3: "rgb"}.get(channels - has_alpha, "bands"), has_alpha)


def turned(array: np.ndarray, meaning: Meaning, bits: int | None) -> tuple[np.ndarray, Meaning]:
    """Turn inverted, unsigned values within their `bits`, or else their type, so that 0 is black."""
    white = (1 << bits) - 1 if bits and not int(array[..., 0].max()) >> bits else np.iinfo(array.dtype).max
    result = array.copy()
    np.subtract(white, array[..., 0], out=result[..., 0])
    nodata = None if meaning.nodata is None else white - meaning.nodata
    return result, Meaning("gray", meaning.has_alpha, nodata)


class MaskNumbering:
    """Refuses rows in whose masks one number means two structures, or one structure has two numbers."""

    def __init__(self) -> None:
        self._seen: dict[int | str, tuple[int, str, str]] = {}  # by number and by name: both, and the path

    def check(self, mask_names: object, path: str) -> None:
        own: set[str] = set()
        for number, name in enumerate(mask_names if isinstance(mask_names, list) else ()):
            if not (number and isinstance(name, str) and name):
                continue
            folded = name.strip().casefold()
            for key in (number,) if folded in own else (number, folded):
                other_number, other_name, other = self._seen.setdefault(key, (number, name, path))
                if (other_number, other_name.strip().casefold()) != (number, folded):
                    raise Error(
                        f"The masks are numbered differently: {other_name!r} is {other_number} in "
                        f"{redact(other)}, and {name!r} is {number} in {redact(path)}. Read the series with "
                        "mask_names=[…], which numbers the structures alike in every row."
                    )
            own.add(folded)
