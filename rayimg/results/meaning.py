"""What a row's values mean, from its `photometric` and `nodata`. Rows without them go by their channels."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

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
        """`array` has its channels last. The user may have given it others than the column speaks of."""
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


def turned(array: np.ndarray, meaning: Meaning) -> tuple[np.ndarray, Meaning]:
    """Inverted, unsigned values with white at the top of their type. Turning them again gives them back."""
    result = array.copy()
    np.invert(array[..., 0], out=result[..., 0])
    nodata = None if meaning.nodata is None else np.iinfo(array.dtype).max - meaning.nodata
    return result, Meaning("gray", meaning.has_alpha, nodata)
